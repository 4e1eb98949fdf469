"""Decoding many cases: in threads, and with one error that names every bad one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import TypeVar

from ensunc.errors import InputError, format_count, format_list, warn
from ensunc.inputs.images.cases import Case, Summary
from ensunc.inputs.images.decode_options import DecodeOptions
from ensunc.inputs.images.grouping import Grouping
from ensunc.inputs.images.pixels import Picture
from ensunc.inputs.images.scans import MissingExtra
from ensunc.inputs.images.stores import BITMAPS
from ensunc.inputs.items import same_transforms
from ensunc.inputs.prefetch import prefetch
from ensunc.measures.split import threads
from ensunc.progress import bar

# A volume can take a gigabyte while it is decoded.
_VOLUMES_AT_ONCE = 4
_Result = TypeVar("_Result")
Examined = tuple[Summary, list[Picture]]


def each_case(
    grouping: Grouping, work: Callable[[int], _Result], rows: Iterable[int]
) -> Iterator[_Result]:
    """Decoding leaves Python free, so files are read in threads, a few ahead."""
    if threads() == 1 or not grouping.files or not grouping.has_files:
        return map(work, rows)
    are_bitmaps = grouping.level == 0 and grouping.names[0].lower().endswith(BITMAPS)
    return prefetch(work, rows, threads() if are_bitmaps else min(threads(), _VOLUMES_AT_ONCE))


def pictures_of(
    grouping: Grouping, reading: DecodeOptions, row: int, size: int | None
) -> list[Picture]:
    try:
        return Case(grouping.contents(row), reading).pictures(size)
    except Exception as error:  # Each decoder has errors of its own.
        if not grouping.has_files or isinstance(error, MissingExtra):
            raise
        raise _unreadable({grouping.names[row]: _cause(error)}) from error


def examine(
    grouping: Grouping,
    reading: DecodeOptions,
    rows: Sequence[int],
    progress: bool,
    pictures: Callable[[Case], list[Picture]] = lambda case: [],
) -> Iterator[tuple[int, Examined]]:
    """Each good case's row, with its summary and any `pictures` from the same decoding."""

    def examined(row: int) -> Examined | str:
        try:
            with nullcontext() if grouping.repeatable else same_transforms():
                case = Case(grouping.contents(row), reading)
            return case.summary(), pictures(case)
        except MissingExtra:
            raise
        except Exception as error:
            return _cause(error)

    causes, with_four_channels, with_gaps = {}, [], []
    with bar(len(rows), "checking images", "image", progress) as shown:
        for row, outcome in zip(rows, each_case(grouping, examined, rows), strict=True):
            if isinstance(outcome, str):
                causes[grouping.names[row]] = outcome
            else:
                with_four_channels += [grouping.names[row]] * outcome[0].has_fourth_channel
                with_gaps += [grouping.names[row]] * outcome[0].has_gap
                yield row, outcome
            shown.update()
    if causes:
        raise _unreadable(causes)
    if with_gaps:
        warn(
            f"Slices seem to be missing from {format_count(len(with_gaps), 'case')} "
            f"({format_list(with_gaps, 3)}), whose positions have a gap. Copy them again."
        )
    if with_four_channels:
        warn(
            f"A fourth channel is left out of {format_count(len(with_four_channels), 'image')} "
            f"({format_list(with_four_channels, 3)}). If it is more than transparency, save it as a "
            "view of its case, or pass arrays to your own module."
        )


def _cause(error: Exception) -> str:
    return "not an image" if "cannot identify" in str(error) else str(error)


def _unreadable(causes: dict[str, str]) -> InputError:
    lines = "".join(f"\n  {name}: {cause}" for name, cause in causes.items())
    return InputError(
        f"{format_count(len(causes), 'image')} cannot be read. Mend or remove each:{lines}"
    )

"""Decode many cases in threads, and report every unreadable one in a single error."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar

from PIL import UnidentifiedImageError

from ensunc.errors import InputError, format_count, format_list, warn
from ensunc.inputs.images import bitmaps
from ensunc.inputs.images.cases import CaseDecoder, CaseSummary
from ensunc.inputs.images.decode_options import FORMAT_2, DecodeOptions
from ensunc.inputs.images.grouping import Grouping
from ensunc.inputs.images.pixels import DecodedImage
from ensunc.inputs.images.scans import MissingExtra
from ensunc.inputs.images.stores import is_dicom_name
from ensunc.inputs.items import fixed_torch_seed
from ensunc.inputs.prefetch import prefetch
from ensunc.measures.threads import threads
from ensunc.progress import bar

# A volume can take a gigabyte while it is decoded.
_MAX_THREADS_FOR_VOLUMES = 4
_MASK_NAME = re.compile(r"(?<![a-z])(masks?|seg|segmentations?|labels?|gt)(?![a-z])", re.IGNORECASE)
_Result = TypeVar("_Result")


class CheckedCase(NamedTuple):
    row: int
    summary: CaseSummary
    # Empty unless the pixels were asked for.
    views: list[DecodedImage]


def map_cases(
    grouping: Grouping, work: Callable[[int], _Result], rows: Iterable[int]
) -> Iterator[_Result]:
    """Apply `work` to each row in order. Files are read in threads, as decoders release the GIL."""
    if threads() == 1 or not grouping.files or not grouping.has_files:
        return map(work, rows)
    if grouping.level == 0 and grouping.names[0].lower().endswith(bitmaps.SUFFIXES):
        return prefetch(work, rows, threads())
    return prefetch(work, rows, min(threads(), _MAX_THREADS_FOR_VOLUMES))


def decode_case(
    grouping: Grouping, options: DecodeOptions, row: int, size: int | None
) -> list[DecodedImage]:
    try:
        return CaseDecoder(grouping.read_case(row), options).decode(size)
    except Exception as error:  # Each decoder has errors of its own.
        if not grouping.has_files or isinstance(error, MissingExtra):
            raise
        raise _unreadable_error({grouping.names[row]: _explain(error)}) from error


def check_cases(
    grouping: Grouping,
    options: DecodeOptions,
    rows: Sequence[int],
    progress: bool,
    size: int | None,
    keep_pixels: bool,
) -> Iterator[CheckedCase]:
    """Yield every readable case, and then raise one error that names all the others."""

    def check(row: int) -> CheckedCase | str:
        try:
            with nullcontext() if grouping.repeatable else fixed_torch_seed():
                decoder = CaseDecoder(grouping.read_case(row), options)
            summary = decoder.summarise()
            return CheckedCase(row, summary, decoder.decode(size) if keep_pixels else [])
        except MissingExtra:
            raise
        except Exception as error:
            return _explain(error)

    causes = {}
    summaries = []
    with bar(len(rows), "checking images", "image", progress) as progress_bar:
        for row, outcome in zip(rows, map_cases(grouping, check, rows), strict=True):
            if isinstance(outcome, str):
                causes[grouping.names[row]] = outcome
            else:
                summaries.append((grouping.names[row], outcome.summary))
                yield outcome
            progress_bar.update()
    if causes:
        raise _unreadable_error(causes)
    _warn_of_other_objects(summaries, options)
    _warn_of_masks(grouping, rows)
    if names := [name for name, summary in summaries if summary.has_missing_slices]:
        warn(
            f"Slices seem to be missing from {format_count(len(names), 'case')} "
            f"({format_list(names, 3)}), whose positions have a gap. Copy them again."
        )
    if names := [name for name, summary in summaries if summary.has_fourth_channel]:
        warn(
            f"A fourth channel is left out of {format_count(len(names), 'image')} "
            f"({format_list(names, 3)}). If it is more than transparency, save it as a view of "
            "its case, or pass arrays to your own module."
        )


def _warn_of_other_objects(
    summaries: list[tuple[str, CaseSummary]], options: DecodeOptions
) -> None:
    counts = Counter(kind for _, summary in summaries for kind in summary.other_objects)
    if not counts or options.dicom == "all":
        return
    names = [name for name, summary in summaries if summary.other_objects]
    kinds = format_list(f"{kind} ({count:,})" for kind, count in counts.most_common())
    found = (
        f"There are DICOM files that are not source images in {format_count(len(names), 'case')} "
        f"({format_list(names, 3)}): {kinds}."
    )
    if options.dicom == FORMAT_2:
        warn(
            f"{found} This model was begun by a release that took them for inputs, and still does. "
            "They can give the answer away, so train it again in a new folder."
        )
    else:
        warn(f"{found} They are left out. To read those with pixels too, give `dicom='all'`.")


def _warn_of_masks(grouping: Grouping, rows: Sequence[int]) -> None:
    """Only its name can tell that a PNG or NIfTI file beside a case's images is a mask."""
    masks = []
    for row in rows:
        if len(grouping.files[row]) > 1:
            names = [PurePosixPath(name).name for name in grouping.file_names(row)]
            named = [name for name in names if _MASK_NAME.search(name) and not is_dicom_name(name)]
            masks += named if len(named) < len(names) else []
    if masks:
        warn(
            f"{format_count(len(masks), 'file')} named like a mask, such as {masks[0]}, will be "
            "read as views of their cases. If they are the raters' outlines, they give the answer "
            "away, so move them elsewhere."
        )


def _explain(error: Exception) -> str:
    return "not an image" if isinstance(error, UnidentifiedImageError) else str(error)


def _unreadable_error(causes: dict[str, str]) -> InputError:
    lines = "".join(f"\n  {name}: {cause}" for name, cause in causes.items())
    return InputError(
        f"{format_count(len(causes), 'image')} cannot be read. Mend or remove each:{lines}"
    )

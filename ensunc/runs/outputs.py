"""Refusing an output that would take the place of an input, or of a run's own file."""

from collections.abc import Iterable
from pathlib import Path

from ensunc.errors import InputError
from ensunc.hints import PathLike
from ensunc.runs.folder import RunFolder
from ensunc.storage.files import file_digests


def check_output(out: PathLike, inputs: Iterable[PathLike] = (), but: Path | None = None) -> None:
    """`but` is the one path of a run that the caller is meant to write."""
    path = Path(out).expanduser().resolve()
    for given in inputs:
        if _is_among(path, Path(given).expanduser().resolve()):
            raise InputError(f"{out} is also an input, which would be lost. Give another --out.")
    if but is not None and path == but.expanduser().resolve():
        return
    for folder in map(RunFolder, (path, *path.parents)):
        if folder.is_run() and folder.holds(path):
            raise InputError(
                f"{out} belongs to the run folder {folder.path}, whose results would be "
                "overwritten. Give another --out."
            )


def _is_among(path: Path, given: Path) -> bool:
    """Whether it is the file given, a source of the run given, or one of a folder's kind."""
    if not path.is_file() or not given.exists():
        return False
    if given.is_file():
        return path.samefile(given)
    if plan := RunFolder(given).earlier_plan():
        return file_digests(path)[0] in plan.sources
    if given not in path.parents:
        return False
    return any(other != path for other in given.rglob(f"*{path.suffix}"))

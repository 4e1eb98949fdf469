"""Refuse an output that would take the place of an input, or of one of a run's own files."""

from collections.abc import Iterable
from pathlib import Path

from ensunc.config.toml import input_paths
from ensunc.errors import InputError
from ensunc.hints import PathLike
from ensunc.inputs.images.stores import SUFFIXES as IMAGE_SUFFIXES
from ensunc.runs.folder import RunFolder
from ensunc.storage.files import file_digests

# Results may be written again and again into a folder that also holds a run's images.
_RESULT_SUFFIXES = (".csv", ".nc", ".html", ".md", ".tex")


def check_output(out: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """`inputs` are files or folders. A run, or a file in it, stands for the run's inputs too."""
    path = _resolve(out)
    if path.is_file() and any(_is_input(path, _resolve(given)) for given in inputs):
        raise InputError(f"{out} is also an input, which would be lost. Give another `out`.")
    if path.is_file() and _is_audit_sheet(path):
        raise InputError(
            f"{out} is an audit's sample, whose grades would be lost. Give another `out`."
        )
    _require_unreserved(out, [path, *path.parents])


def _is_audit_sheet(file: Path) -> bool:
    with file.open("rb") as opened:
        return b"inclusion_probability" in opened.readline(1000)


def check_run_folder(out: PathLike) -> None:
    """A study may go on in its own folder, but may not be written among another's files."""
    _require_unreserved(out, _resolve(out).parents)


def _resolve(path: PathLike) -> Path:
    return Path(path).expanduser().resolve()


def _require_unreserved(out: PathLike, folders: Iterable[Path]) -> None:
    for folder in map(RunFolder, folders):
        if folder.is_run() and folder.reserves(_resolve(out)):
            raise InputError(
                f"{out} belongs to the run folder {folder.path}, whose results would be "
                "overwritten. Give another `out`."
            )


def _is_input(file: Path, given: Path) -> bool:
    if not given.is_dir():
        runs = [run for run in map(RunFolder, given.parents) if run.earlier_plan()]
        is_same = given.exists() and file.samefile(given)
        return is_same or any(_is_input_of_run(file, run) for run in runs)
    if RunFolder(given).earlier_plan():
        return _is_input_of_run(file, RunFolder(given))
    # In a folder of inputs, a file is taken for one of them if there are others of its kind.
    return given in file.parents and any(other != file for other in given.rglob(f"*{file.suffix}"))


def _is_input_of_run(file: Path, run: RunFolder) -> bool:
    if file_digests(file)[0] in run.plan.sources or file.name.lower().endswith(IMAGE_SUFFIXES):
        return True
    config_file = run.root / run.config_file.name
    named = input_paths(config_file) if config_file.exists() else []
    for path in map(_resolve, [*named, *(run.plan.images or ())]):
        if path.is_file() and file.samefile(path):
            return True
        if path in file.parents and file.suffix.lower() not in _RESULT_SUFFIXES:
            return True
    return False

"""Finding case ids among the names of files."""

import unicodedata
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

import numpy as np

from ensunc.data.labels import as_text, require_unique
from ensunc.errors import InputError, format_list
from ensunc.hints import ArrayLike
from ensunc.inputs.images.stores import BITMAPS, SUFFIXES


class MissingImages(InputError):
    def __init__(self, message: str, cases: set[str] | None = None) -> None:
        super().__init__(message)
        self.cases = cases or set()


def stem(name: str) -> str:
    suffix = next((suffix for suffix in SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)]


def _plain(name: str) -> str:
    # macOS stores accents in file names apart from their letters.
    return unicodedata.normalize("NFC", name.replace("\\", "/"))


def _finder(names: Sequence[str]) -> Callable[[str], list[int]]:
    """Which of these paths an id could be, with or without their folders and extension."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        parts = PurePosixPath(_plain(name)).parts
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            for key in {tail, stem(tail)}:
                exact.setdefault(key, []).append(position)
            loose.setdefault(stem(tail).casefold(), []).append(position)
    depth = [len(PurePosixPath(_plain(name)).parts) for name in names]

    def find(case: str) -> list[int]:
        parts = _plain(case).split("/")
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            candidates = exact.get(tail) or loose.get(stem(tail).casefold(), [])
            whole = [position for position in candidates if depth[position] == len(parts) - start]
            # An id may have more folders than the file's name has, but never different ones.
            if whole or (candidates and not start):
                return whole or candidates
        return []

    return find


def _require_one_each(
    ids: np.ndarray, matches: list[list[str]], names: Sequence[str], source: str
) -> None:
    if missing := [case for case, candidates in zip(ids, matches, strict=True) if not candidates]:
        raise MissingImages(
            f"{len(missing):,} of {len(ids):,} cases are missing from {source}: "
            f"{format_list(missing, 200)}. The names there look like {format_list(names[:3])}. Add the "
            "files, or remove those cases.",
            set(missing),
        )
    for case, candidates in zip(ids, matches, strict=True):
        if len(candidates) > 1:
            raise InputError(
                f"Case {case} could be any of {format_list(candidates)}. Put the folder or the "
                "extension in the id, or remove the spare files."
            )
    require_unique([each[0] for each in matches], "The files that different cases point to")


def locate_files(wanted: ArrayLike, names: Sequence[str], level: int) -> np.ndarray:
    """Each id's place among the names that images had when they were embedded at that level."""
    ids, find = as_text(wanted), _finder(names)
    matches = [find(case) for case in ids]
    for case, candidates in zip(ids, matches, strict=True):
        if not candidates and (inside := [name for name in names if f"/{case}/" in f"/{name}"]):
            below = f"/{inside[0]}".partition(f"/{case}/")[2].count("/") + 1
            raise InputError(
                f"Case {case} is a folder, and its parts were embedded as cases of their own. "
                f"Embed the images again with --case-level {level + below}."
            )
        if not candidates:
            break
    _require_one_each(ids, [[names[i] for i in each] for each in matches], names, "the features")
    return np.array([candidates[0] for candidates in matches], dtype=int)


def locate_cases(wanted: ArrayLike, names: Sequence[str]) -> tuple[list[str], list[list[int]]]:
    """Each id's file, or else its folder; and the places of the files in that."""
    ids, find_file = as_text(wanted), _finder(names)
    within: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        for folder in PurePosixPath(name).parents[:-1]:
            within.setdefault(str(folder), []).append(place)
    folders = list(within)
    find_folder, labels, files = _finder(folders), [], []
    for case in ids:
        places = find_file(case)
        # A picture that was exported beside its scan is the one that earlier versions read.
        places = [place for place in places if names[place].lower().endswith(BITMAPS)] or places
        if places:
            labels.append([names[place] for place in places])
            files.append(places)
        else:
            labels.append([folders[place] for place in find_folder(case)])
            files.append(within[labels[-1][0]] if labels[-1] else [])
    _require_one_each(ids, labels, names, "the images")
    require_unique([names[i] for each in files for i in each], "The files of different cases")
    return [each[0] for each in labels], files

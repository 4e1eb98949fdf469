"""Match case ids with the names of files and folders."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

import numpy as np

from ensunc.data.labels import as_text, require_unique
from ensunc.errors import InputError, format_argument, format_list
from ensunc.hints import ArrayLike
from ensunc.inputs.images import bitmaps
from ensunc.inputs.images.stores import SUFFIXES


class MissingImages(InputError):
    """Some `cases` have no file."""

    def __init__(self, message: str, cases: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.cases = set(cases)


def stem(name: str) -> str:
    """Remove the extension of an image, and leave any other dots alone."""
    suffix = next((suffix for suffix in SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)]


def _normalise_path(name: str) -> str:
    # macOS stores the accents in file names apart from their letters.
    return unicodedata.normalize("NFC", name.replace("\\", "/"))


class _PathIndex:
    """Finds the paths that an id could mean, with or without their folders and extension."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._caseless: dict[str, list[int]] = defaultdict(list)
        self._depths = []
        for position, path in enumerate(paths):
            parts = PurePosixPath(_normalise_path(path)).parts
            self._depths.append(len(parts))
            for start in range(len(parts)):
                tail = "/".join(parts[start:])
                for key in {tail, stem(tail)}:
                    self._exact[key].append(position)
                self._caseless[stem(tail).casefold()].append(position)

    def find(self, case: str) -> list[int]:
        parts = _normalise_path(case).split("/")
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            candidates = self._exact.get(tail) or self._caseless.get(stem(tail).casefold(), [])
            # An id may have more folders than the file's name has, but never different ones.
            whole_paths = [i for i in candidates if self._depths[i] == len(parts) - start]
            if whole_paths:
                return whole_paths
            if candidates and start == 0:
                return candidates
        return []


def _require_one_match_each(
    ids: np.ndarray, matches: list[list[str]], names: Sequence[str], source: str
) -> None:
    if missing := [case for case, candidates in zip(ids, matches, strict=True) if not candidates]:
        raise MissingImages(
            f"{len(missing):,} of {len(ids):,} cases are missing from {source}: "
            f"{format_list(missing, 200)}. The names there look like {format_list(names[:3])}. "
            "Add the files, or remove those cases.",
            missing,
        )
    for case, candidates in zip(ids, matches, strict=True):
        if len(candidates) > 1:
            raise InputError(
                f"Case {case} could be any of {format_list(candidates)}. Put the folder or the "
                "extension in the id, or remove the spare files."
            )
    require_unique([name for (name,) in matches], "The files that different cases point to")


def locate_embedded(cases: ArrayLike, names: Sequence[str], level: int) -> np.ndarray:
    """Find each case's row among the names of images that were embedded at this case level."""
    ids = as_text(cases)
    index = _PathIndex(names)
    matches = [index.find(case) for case in ids]
    if [] in matches:
        _require_not_a_folder(ids[matches.index([])], names, level)
    matched_names = [[names[row] for row in rows] for rows in matches]
    _require_one_match_each(ids, matched_names, names, "the features")
    return np.array([row for (row,) in matches], dtype=int)


def _require_not_a_folder(case: str, names: Sequence[str], level: int) -> None:
    for name in names:
        _, folder, inside = f"/{name}".partition(f"/{case}/")
        if folder:
            advice = format_argument("case_level", level + inside.count("/") + 1)
            raise InputError(
                f"Case {case} is a folder, and its parts were embedded as cases of their own. "
                f"Embed the images again with {advice}."
            )


def locate_cases(cases: ArrayLike, names: Sequence[str]) -> tuple[list[str], list[list[int]]]:
    """Find the file that is named like each case, or else the folder that is.

    Return the name of each case's file or folder, and the positions of its files in `names`.
    """
    ids = as_text(cases)
    rows_by_folder = defaultdict(list)
    for row, name in enumerate(names):
        for folder in PurePosixPath(name).parents[:-1]:
            rows_by_folder[str(folder)].append(row)
    folders = list(rows_by_folder)
    file_index = _PathIndex(names)
    folder_index = _PathIndex(folders)

    matches = []
    rows_by_case = []
    for case in ids:
        rows = file_index.find(case)
        # A bitmap beside a scan of the same name wins, since format 1 runs read only bitmaps.
        rows = [row for row in rows if names[row].lower().endswith(bitmaps.SUFFIXES)] or rows
        if rows:
            candidates = [names[row] for row in rows]
        else:
            candidates = [folders[position] for position in folder_index.find(case)]
            rows = rows_by_folder[candidates[0]] if candidates else []
        matches.append(candidates)
        rows_by_case.append(rows)
    _require_one_match_each(ids, matches, names, "the images")
    used = [names[row] for rows in rows_by_case for row in rows]
    require_unique(used, "The files of different cases")
    return [name for (name,) in matches], rows_by_case

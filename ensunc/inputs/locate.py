"""Finding case ids among the names of files."""

import unicodedata
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from ensunc.errors import InputError, listing
from ensunc.hints import ArrayLike
from ensunc.inputs.stores import SUFFIXES
from ensunc.labels import as_text, require_unique


class MissingImages(InputError):
    def __init__(self, message: str, cases: set[str] | None = None) -> None:
        super().__init__(message)
        self.cases = cases or set()


def stem(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(SUFFIXES) else name


def _plain(name: str) -> str:
    # macOS stores accents in file names apart from their letters.
    return unicodedata.normalize("NFC", name.replace("\\", "/"))


def locate_files(wanted: ArrayLike, names: Sequence[str], source: str) -> np.ndarray:
    """Find each id among file names, with or without their folders and extension."""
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

    ids = as_text(wanted)
    matches = [find(case) for case in ids]
    if missing := [case for case, candidates in zip(ids, matches, strict=True) if not candidates]:
        raise MissingImages(
            f"{len(missing):,} of {len(ids):,} cases are missing from {source}: "
            f"{listing(missing, 200)}. The names there look like {listing(names[:3])}. Add the "
            "files, or remove those cases.",
            set(missing),
        )
    for case, candidates in zip(ids, matches, strict=True):
        if len(candidates) > 1:
            raise InputError(
                f"Case {case} could be any of {listing(names[i] for i in candidates)}. Put the "
                "folder or the extension in the id, or remove the spare files."
            )
    positions = np.array([candidates[0] for candidates in matches], dtype=int)
    require_unique([names[i] for i in positions], "The files that different cases point to")
    return positions

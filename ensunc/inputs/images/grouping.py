"""`Grouping`: which files make up each case."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from ensunc.data.labels import as_text, require_unique
from ensunc.errors import InputError, format_count, format_list
from ensunc.hints import ArrayLike, Rows
from ensunc.inputs.images.dicom import same_study
from ensunc.inputs.images.locate import locate_cases, stem
from ensunc.inputs.images.pixels import require_within_limits
from ensunc.inputs.images.stores import Files, Store, is_dicom_name

# The level of cases whose files lie at several depths: the folders at the top.
TOP = -1


@dataclass(frozen=True)
class Grouping:
    """Each case's `files`, and the `names` of its file or folder.

    A case lies `level` folders above its files; None if a table says, or the cases are arrays.
    """

    stores: tuple[Store, ...]
    files: Sequence[Files]
    names: Sequence[str]
    level: int | None = None
    # Whether the user named the level, which matching with the grades then leaves alone.
    is_fixed: bool = False

    @classmethod
    def of(cls, stores: tuple[Store, ...], level: int | None) -> "Grouping":
        """By default each file is a case, but so is a subfolder with one DICOM study."""
        places = tuple((s, i) for s, store in enumerate(stores) for i in range(store.count))
        every = cls(stores, [(place,) for place in places], [_name(stores, p) for p in places])
        if not every.has_files:
            return every
        if len(set(every.names)) < len(places):  # As when each folder that is given is a case.
            for store in stores:
                store.prefix = f"{_given_name(store)}/"
        grouping = every.at_level(level)
        return replace(grouping, is_fixed=level is not None)

    @property
    def has_files(self) -> bool:
        return all(store.has_files for store in self.stores)

    @property
    def repeatable(self) -> bool:
        return all(store.repeatable for store in self.stores)

    def _singly(self) -> tuple[list[tuple[int, int]], list[str]]:
        places = [place for files in self.files for place in files]
        return places, [_name(self.stores, place) for place in places]

    def at_level(self, level: int | None) -> "Grouping":
        places, names = self._singly()
        paths = [PurePosixPath(name) for name in names]
        studies = self._folders_of_one_study(places, paths) if level is None else set()
        given = [_given_name(store) for store in self.stores]
        cases: dict[tuple[int, str], list[tuple[int, int]]] = {}
        for place, path in zip(places, paths, strict=True):
            in_series = is_dicom_name(path.name) and (place[0], path.parent) in studies
            above = int(in_series) if level is None else level
            kept = 1 if above == TOP else len(path.parts) - above
            name = "/".join(path.parts[: max(kept, 0)]) or given[place[0]]
            cases.setdefault((place[0], name), []).append(place)
        files = [self._in_order(each) for each in cases.values()]
        if level is None:
            level = int(len(files) < len(places))
        return Grouping(self.stores, files, [name for _, name in cases], level)

    def _in_order(self, places: list[tuple[int, int]]) -> Files:
        """By name, with slice 2 before slice 10."""

        def key(place: tuple[int, int]) -> str:
            return re.sub(r"\d+", lambda digits: digits[0].zfill(20), _name(self.stores, place))

        return tuple(sorted(places, key=key) if places[1:] else places)

    def as_in_training(self, level: int) -> "Grouping":
        """Files that lie higher up than in training could be one case or many: an error."""
        grouping = self.at_level(level)
        for name, files in zip(grouping.names, grouping.files, strict=True):
            names = [_name(self.stores, place) for place in files]
            depth = min(each.count("/") for each in names)
            if depth >= level or len(files) == 1:
                continue
            ends = (self.stores[store].content(index) for store, index in (files[0], files[-1]))
            if not all(map(is_dicom_name, names)) or not same_study(*ends):
                raise InputError(
                    f"In training, a case was a folder {format_count(level, 'level')} above its files, "
                    f"and {format_list(names, 3)} lie higher up in {name}. Say what a case is with "
                    f"--case-level (case_level=): {depth} for each "
                    f"{'folder' if depth else 'file'}, or {depth + 1} if they are all one case."
                )
        return grouping

    def _folders_of_one_study(
        self, places: list[tuple[int, int]], paths: list[PurePosixPath]
    ) -> set[tuple[int, PurePosixPath]]:
        """The subfolders whose first and last DICOM files are of one examination."""
        within: dict[tuple[int, PurePosixPath], list[int]] = {}
        for (store, index), path in zip(places, paths, strict=True):
            if is_dicom_name(path.name) and path.parent.name:
                within.setdefault((store, path.parent), []).append(index)
        return {
            (store, folder)
            for (store, folder), (first, *others) in within.items()
            if others and same_study(*map(self.stores[store].content, (first, others[-1])))
        }

    def take(self, rows: Rows) -> "Grouping":
        chosen = np.arange(len(self.files))[rows].tolist()
        return replace(
            self,
            files=[self.files[row] for row in chosen],
            names=[self.names[row] for row in chosen],
        )

    def matching(self, cases: ArrayLike) -> "Grouping":
        """A file that is named like a case is that case. Otherwise a folder is, with all in it."""
        if self.is_fixed or self.level is None:
            labels, rows = locate_cases(cases, self.names)
            files = [tuple(place for row in each for place in self.files[row]) for each in rows]
            return replace(self, files=files, names=labels)
        places, names = self._singly()
        labels, rows = locate_cases(cases, names)
        levels = {
            names[row].count("/") - label.count("/")
            for label, each in zip(labels, rows, strict=True)
            for row in each
        }
        files = [self._in_order([places[row] for row in each]) for each in rows]
        return Grouping(self.stores, files, labels, levels.pop() if len(levels) == 1 else TOP)

    def ids(self) -> np.ndarray | None:
        """Names without their extensions, and without their folders unless they then repeat."""
        if any(store.names is None for store in self.stores):
            return None
        ids = list(self.names)
        if self.level is not None:
            for shorten in (stem, lambda name: stem(name.rpartition("/")[2])):
                short = [shorten(name) for name in self.names]
                counts = Counter(short)
                ids = [s if counts[s] == 1 else long for s, long in zip(short, ids, strict=True)]
        require_unique(ids, "The images' names")
        return as_text(np.array(ids, dtype=object))

    def contents(self, row: int) -> dict[str, bytes | np.ndarray]:
        files = self.files[row]
        require_within_limits(len(files), 1, 1)
        return {_name(self.stores, (s, i)): self.stores[s].content(i) for s, i in files}


def _given_name(store: Store) -> str:
    return Path(store.location or "").name.removesuffix(".zip")


def _name(stores: tuple[Store, ...], place: tuple[int, int]) -> str:
    names = stores[place[0]].names
    return str(place[1]) if names is None else stores[place[0]].prefix + names[place[1]]

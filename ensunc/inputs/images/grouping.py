"""Decide which files make up each case: one file, or a folder of slices or views."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np

from ensunc.data.labels import as_text, require_unique
from ensunc.errors import InputError, format_argument, format_count, format_list
from ensunc.hints import ArrayLike, Rows
from ensunc.inputs.images.dicom import are_same_study
from ensunc.inputs.images.locate import locate_cases, stem
from ensunc.inputs.images.pixels import require_within_limits
from ensunc.inputs.images.stores import CaseFiles, FileIndex, Store, is_dicom_name

# The level of cases whose files lie at several depths: each top-level folder is a case.
_TOP_LEVEL = -1


@dataclass(frozen=True)
class Grouping:
    """The files of some stores, grouped into cases."""

    stores: tuple[Store, ...]
    # For each case, its files, and the name of its file or folder.
    files: Sequence[CaseFiles]
    names: Sequence[str]
    # How many folders above its files a case lies. None for arrays, and if a table lists the files.
    level: int | None = None
    # Whether the user chose the level, in which case matching with the grades leaves it alone.
    is_fixed: bool = False

    @classmethod
    def from_stores(cls, stores: tuple[Store, ...], level: int | None) -> "Grouping":
        """Without a `level`, each file is a case, except in a subfolder with one DICOM study."""
        files = [(number, i) for number, store in enumerate(stores) for i in range(store.count)]
        names = [_file_name(stores, file) for file in files]
        ungrouped = cls(stores, [(file,) for file in files], names)
        if not ungrouped.has_files:
            return ungrouped
        if len(set(names)) < len(names):  # As when each of the given folders is one case.
            for store in stores:
                store.prefix = f"{_store_name(store)}/"
        return replace(ungrouped._regroup(level), is_fixed=level is not None)

    @property
    def has_files(self) -> bool:
        return all(store.has_files for store in self.stores)

    @property
    def repeatable(self) -> bool:
        return all(store.repeatable for store in self.stores)

    def all_files(self) -> list[FileIndex]:
        return [file for files in self.files for file in files]

    def file_names(self, row: int) -> list[str]:
        return [self._name(file) for file in self.files[row]]

    @cached_property
    def has_dicom(self) -> bool:
        return self.has_files and any(is_dicom_name(self._name(x)) for x in self.all_files())

    def _name(self, file: FileIndex) -> str:
        return _file_name(self.stores, file)

    def _read(self, file: FileIndex) -> bytes | np.ndarray:
        store, index = file
        return self.stores[store].read(index)

    def _regroup(self, level: int | None) -> "Grouping":
        in_dicom_study = self._find_dicom_studies() if level is None else set()
        store_names = [_store_name(store) for store in self.stores]
        cases = defaultdict(list)
        for file in self.all_files():
            store, _ = file
            parts = PurePosixPath(self._name(file)).parts
            if level is None:
                case_parts = parts[:-1] if file in in_dicom_study else parts
            elif level == _TOP_LEVEL:
                case_parts = parts[:1]
            else:
                case_parts = parts[: max(len(parts) - level, 0)]
            cases[store, "/".join(case_parts) or store_names[store]].append(file)
        if level is None:
            level = 1 if any(len(files) > 1 for files in cases.values()) else 0
        grouped = [self._sort_naturally(files) for files in cases.values()]
        return Grouping(self.stores, grouped, [name for _, name in cases], level)

    def _find_dicom_studies(self) -> set[FileIndex]:
        """The DICOM files of each subfolder whose first and last belong to one examination."""
        by_folder = defaultdict(list)
        for file in self.all_files():
            store, _ = file
            path = PurePosixPath(self._name(file))
            if is_dicom_name(path.name) and path.parent.name:
                by_folder[store, path.parent].append(file)
        studies = [files for files in by_folder.values() if self._is_one_dicom_study(files)]
        return {file for files in studies for file in files}

    def _is_one_dicom_study(self, files: Sequence[FileIndex]) -> bool:
        return (
            len(files) > 1
            and all(is_dicom_name(self._name(file)) for file in files)
            and are_same_study(self._read(files[0]), self._read(files[-1]))
        )

    def _sort_naturally(self, files: list[FileIndex]) -> CaseFiles:
        """Sort by name, with slice 2 before slice 10."""

        def pad_numbers(file: FileIndex) -> str:
            return re.sub(r"\d+", lambda digits: digits[0].zfill(20), self._name(file))

        return tuple(sorted(files, key=pad_numbers) if len(files) > 1 else files)

    def regroup_as_in_training(self, level: int) -> "Grouping":
        """Refuse files that lie higher up than in training, as they could be one case or many."""
        grouping = self._regroup(level)
        for case, files in zip(grouping.names, grouping.files, strict=True):
            names = [self._name(file) for file in files]
            depth = min(name.count("/") for name in names)
            if depth < level and len(files) > 1 and not self._is_one_dicom_study(files):
                raise InputError(
                    f"In training, a case was a folder {format_count(level, 'level')} above its "
                    f"files, and {format_list(names, 3)} lie higher up in {case}. Say what a case "
                    f"is with {format_argument('case_level', depth)} for each "
                    f"{'folder' if depth else 'file'}, or {depth + 1} if they are all one case."
                )
        return grouping

    def take(self, rows: Rows) -> "Grouping":
        chosen = np.arange(len(self.files))[rows].tolist()
        return replace(
            self,
            files=[self.files[row] for row in chosen],
            names=[self.names[row] for row in chosen],
        )

    def match_cases(self, cases: ArrayLike) -> "Grouping":
        """Regroup by case ids. Each names a file, or else a folder with everything in it."""
        if self.is_fixed or self.level is None:
            case_names, rows_by_case = locate_cases(cases, self.names)
            grouped = [
                tuple(file for row in rows for file in self.files[row]) for rows in rows_by_case
            ]
            return replace(self, files=grouped, names=case_names)
        files = self.all_files()
        file_names = [self._name(file) for file in files]
        case_names, rows_by_case = locate_cases(cases, file_names)
        levels = {
            file_names[row].count("/") - case_name.count("/")
            for case_name, rows in zip(case_names, rows_by_case, strict=True)
            for row in rows
        }
        level = levels.pop() if len(levels) == 1 else _TOP_LEVEL
        grouped = [self._sort_naturally([files[row] for row in rows]) for rows in rows_by_case]
        return Grouping(self.stores, grouped, case_names, level)

    def infer_ids(self) -> np.ndarray | None:
        """Use each case's name, without its extension and folders as far as it stays unique."""
        if any(store.names is None for store in self.stores):
            return None
        ids = list(self.names)
        if self.level is not None:
            without_extension = [stem(name) for name in self.names]
            without_folders = [stem(name.rpartition("/")[2]) for name in self.names]
            for shorter in (without_extension, without_folders):
                counts = Counter(shorter)
                for row, name in enumerate(shorter):
                    if counts[name] == 1:
                        ids[row] = name
        require_unique(ids, "The images' names")
        return as_text(np.array(ids, dtype=object))

    def read_case(self, row: int) -> dict[str, bytes | np.ndarray]:
        """Read the bytes of a case's files, or its array, by name."""
        require_within_limits(frames=len(self.files[row]))
        return {self._name(file): self._read(file) for file in self.files[row]}


def _store_name(store: Store) -> str:
    return Path(store.location or "").name.removesuffix(".zip")


def _file_name(stores: tuple[Store, ...], file: FileIndex) -> str:
    number, index = file
    store = stores[number]
    return str(index) if store.names is None else store.prefix + store.names[index]

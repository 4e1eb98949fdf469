"""`Readings`: who gave which grade to which case, as positions, with a model's opinion."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Cells(NamedTuple):
    """Each `case` and `grade` that has a vote, in order of case.

    `starts` are the read cases' first cells, and `place` is a cell's case among those.
    """

    case: np.ndarray
    grade: np.ndarray
    starts: np.ndarray
    place: np.ndarray
    of_entry: np.ndarray
    of_cell: "csr_array"


@dataclass(frozen=True)
class Readings:
    """`count` readings for each entry of `case`, `rater` and `grade`.

    The rater `len(names)` stands for everyone without a name. `opinion` (case, grade) is a model's
    held-out prediction, and NaN where there is none. `values` are those of ordered grades.
    """

    case: np.ndarray
    rater: np.ndarray
    grade: np.ndarray
    count: np.ndarray
    names: np.ndarray
    opinion: np.ndarray
    values: np.ndarray | None

    @property
    def cases(self) -> int:
        return len(self.opinion)

    @property
    def grades(self) -> int:
        return self.opinion.shape[1]

    @property
    def raters(self) -> int:
        return len(self.names) + 1

    @cached_property
    def has_opinion(self) -> np.ndarray:
        return ~np.isnan(self.opinion[:, 0])

    @cached_property
    def per_case(self) -> np.ndarray:
        return np.bincount(self.case, self.count, self.cases)

    @cached_property
    def shared(self) -> np.ndarray:
        """Which entries are of cases that were read at least twice."""
        return self.per_case[self.case] > 1

    @cached_property
    def votes(self) -> np.ndarray:
        cells = np.bincount(self.case * self.grades + self.grade, self.count, self.opinion.size)
        return cells.reshape(self.opinion.shape)

    @cached_property
    def tally(self) -> "csr_array":
        """(case, rater and grade)."""
        return self.by_case(
            self.count, self.rater * self.grades + self.grade, self.raters * self.grades
        )

    @cached_property
    def of_case(self) -> "csr_array":
        """(case, entry), for sums over each case's readings."""
        return self.summing(self.case, self.cases)

    @cached_property
    def compared(self) -> np.ndarray:
        """Which raters read a case that has another reading."""
        return self.by_rater(self.shared) > 0

    @cached_property
    def cells(self) -> Cells:
        keys, cell = np.unique(self.case * self.grades + self.grade, return_inverse=True)
        case, grade = np.divmod(keys, self.grades)
        _, starts, place = np.unique(case, return_index=True, return_inverse=True)
        return Cells(case, grade, starts, place, cell, self.summing(cell, len(keys)))

    @cached_property
    def of_habit(self) -> "csr_array":
        """(rater and grade, entry)."""
        return self.summing(self.rater * self.grades + self.grade, self.raters * self.grades)

    @cached_property
    def leeway(self) -> np.ndarray:
        """How many of each rater's readings cannot tell their errors from their partner's.

        Those are of cases with two readings and no opinion, unless the partners are many.
        """
        pairs = self.only(((self.per_case == 2) & ~self.has_opinion)[self.case])
        read = pairs.by_case(pairs.count, pairs.rater, self.raters)
        met = (read.T @ read).tocoo()
        apart = met.row != met.col
        times, squares = (
            np.bincount(met.row[apart], met.data[apart] ** power, self.raters) for power in (1, 2)
        )
        partners = np.maximum(times, 1) ** 2 / np.maximum(squares, 1)
        return times / partners**2

    def summing(self, row: np.ndarray, rows: int) -> "csr_array":
        """(row, entry): sums a value of each entry over the readings of each row."""
        from scipy.sparse import csr_array

        return csr_array((self.count.astype(float), (row, np.arange(len(row)))), (rows, len(row)))

    def by_case(self, values: np.ndarray, column: np.ndarray, columns: int) -> "csr_array":
        from scipy.sparse import csr_array

        return csr_array((values.astype(float), (self.case, column)), (self.cases, columns))

    def by_rater(self, values: np.ndarray) -> np.ndarray:
        """The sum of a value over each rater's readings."""
        return np.bincount(self.rater, self.count * values, self.raters)

    def only(self, entries: np.ndarray) -> "Readings":
        """These entries, of the same cases."""
        case, rater, grade, count = (
            each[entries] for each in (self.case, self.rater, self.grade, self.count)
        )
        return replace(self, case=case, rater=rater, grade=grade, count=count)

    def of_cases(self, kept: np.ndarray) -> "Readings":
        """The cases that are true in `kept`."""
        some = self.only(kept[self.case])
        return replace(some, case=(np.cumsum(kept) - 1)[some.case], opinion=self.opinion[kept])

    def followed_by(self, other: "Readings") -> "Readings":
        """With further cases on the same scale. Raters of one name are one person."""
        names = np.union1d(self.names, other.names)
        raters = [
            np.append(np.searchsorted(names, each.names), len(names))[each.rater]
            for each in (self, other)
        ]
        return Readings(
            np.concatenate([self.case, other.case + self.cases]),
            np.concatenate(raters),
            np.concatenate([self.grade, other.grade]),
            np.concatenate([self.count, other.count]),
            names,
            np.concatenate([self.opinion, other.opinion]),
            self.values,
        )

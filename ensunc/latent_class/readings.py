"""The input of the latent class model: who gave which grade to which case, as indices."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Cells(NamedTuple):
    """The pairs of `case` and `grade` that have a vote, in order of case.

    Among the cases that were read, `starts` holds each one's first cell and `case_index` each
    cell's case. `entry_cell` is the cell of each entry of the readings, and `sum_by_cell` is a
    matrix (cell, entry) that sums over each cell's readings.
    """

    case: np.ndarray
    grade: np.ndarray
    starts: np.ndarray
    case_index: np.ndarray
    entry_cell: np.ndarray
    sum_by_cell: "csr_array"


@dataclass(frozen=True)
class Readings:
    """Parallel arrays of entries, each of which is `count` readings by a `rater` of a `case`.

    The rater `len(names)` stands for everyone without a name. `probability` (case, grade) holds a
    model's held-out probabilities, and NaN where there are none. `values` are the numeric values
    of the grades, if they are ordered.
    """

    case: np.ndarray
    rater: np.ndarray
    grade: np.ndarray
    count: np.ndarray
    names: np.ndarray
    probability: np.ndarray
    values: np.ndarray | None

    @property
    def cases(self) -> int:
        return len(self.probability)

    @property
    def grades(self) -> int:
        return self.probability.shape[1]

    @property
    def raters(self) -> int:
        return len(self.names) + 1

    @cached_property
    def has_prediction(self) -> np.ndarray:
        return ~np.isnan(self.probability[:, 0])

    @cached_property
    def per_case(self) -> np.ndarray:
        return np.bincount(self.case, self.count, self.cases)

    @cached_property
    def shared(self) -> np.ndarray:
        """Which entries are of cases that were read at least twice."""
        return self.per_case[self.case] > 1

    @cached_property
    def votes(self) -> np.ndarray:
        cells = np.bincount(self.case * self.grades + self.grade, self.count, self.probability.size)
        return cells.reshape(self.probability.shape)

    @cached_property
    def counts_by_rater_grade(self) -> "csr_array":
        """The number of readings, as a matrix (case, rater * grades + grade)."""
        return self.case_matrix(
            self.count, self.rater * self.grades + self.grade, self.raters * self.grades
        )

    @cached_property
    def of_case(self) -> "csr_array":
        """A matrix (case, entry) that sums over each case's readings."""
        return self._summing_matrix(self.case, self.cases)

    @cached_property
    def compared(self) -> np.ndarray:
        """Which raters read a case that has another reading."""
        return self.by_rater(self.shared) > 0

    @cached_property
    def cells(self) -> Cells:
        keys, cell = np.unique(self.case * self.grades + self.grade, return_inverse=True)
        case, grade = np.divmod(keys, self.grades)
        _, starts, case_index = np.unique(case, return_index=True, return_inverse=True)
        return Cells(case, grade, starts, case_index, cell, self._summing_matrix(cell, len(keys)))

    @cached_property
    def sum_by_rater_grade(self) -> "csr_array":
        """A matrix (rater * grades + grade, entry) that sums over each such pair's readings."""
        return self._summing_matrix(
            self.rater * self.grades + self.grade, self.raters * self.grades
        )

    @cached_property
    def confounded_readings(self) -> np.ndarray:
        """For each rater, how many readings cannot tell their errors from their partner's.

        When a case has two readings and no prediction, either rater may be the one who is wrong.
        The count is discounted for a rater who has many different partners.
        """
        pairs = self.only(((self.per_case == 2) & ~self.has_prediction)[self.case])
        read = pairs.case_matrix(pairs.count, pairs.rater, self.raters)
        pairings = (read.T @ read).tocoo()
        distinct = pairings.row != pairings.col
        n_pairings, squares = (
            np.bincount(pairings.row[distinct], pairings.data[distinct] ** power, self.raters)
            for power in (1, 2)
        )
        effective_partners = np.maximum(n_pairings, 1) ** 2 / np.maximum(squares, 1)
        return n_pairings / effective_partners**2

    def _summing_matrix(self, row: np.ndarray, rows: int) -> "csr_array":
        """A matrix (row, entry) that sums a value of each entry over each row's readings."""
        from scipy.sparse import csr_array

        return csr_array((self.count.astype(float), (row, np.arange(len(row)))), (rows, len(row)))

    def case_matrix(self, values: np.ndarray, column: np.ndarray, columns: int) -> "csr_array":
        from scipy.sparse import csr_array

        return csr_array((values.astype(float), (self.case, column)), (self.cases, columns))

    def by_rater(self, values: np.ndarray) -> np.ndarray:
        """The sum of a value over each rater's readings."""
        return np.bincount(self.rater, self.count * values, self.raters)

    def only(self, entries: np.ndarray) -> "Readings":
        """Keep these entries, and all the cases."""
        case, rater, grade, count = (
            part[entries] for part in (self.case, self.rater, self.grade, self.count)
        )
        return replace(self, case=case, rater=rater, grade=grade, count=count)

    def of_cases(self, kept: np.ndarray) -> "Readings":
        """Keep the cases that are true in `kept`."""
        selected = self.only(kept[self.case])
        return replace(
            selected, case=(np.cumsum(kept) - 1)[selected.case], probability=self.probability[kept]
        )

    def followed_by(self, other: "Readings") -> "Readings":
        """Append cases on the same scale. Raters with the same name are the same person."""
        names = np.union1d(self.names, other.names)
        raters = [
            np.append(np.searchsorted(names, part.names), len(names))[part.rater]
            for part in (self, other)
        ]
        return Readings(
            np.concatenate([self.case, other.case + self.cases]),
            np.concatenate(raters),
            np.concatenate([self.grade, other.grade]),
            np.concatenate([self.count, other.count]),
            names,
            np.concatenate([self.probability, other.probability]),
            self.values,
        )

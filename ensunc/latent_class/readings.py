"""The input of the latent class model: who gave which grade to which case, as indices."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Readings:
    """Parallel arrays of entries, each of which is `count` readings by a `rater` of a `case`.

    The rater `len(names)` stands for everyone without a name. `probability` (case, grade) holds a
    model's held-out probabilities, and NaN where there are none. `values` are the numeric values
    of the grades, if they are ordered. `adjudicated` holds each case's true grade, or -1
    where it is unknown.
    """

    case: np.ndarray
    rater: np.ndarray
    grade: np.ndarray
    count: np.ndarray
    names: np.ndarray
    probability: np.ndarray
    values: np.ndarray | None
    adjudicated: np.ndarray | None = None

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
    def case_and_rater(self) -> np.ndarray:
        """A number for each entry, which is the same if the case and the rater are."""
        return pd.factorize(self.case * self.raters + self.rater)[0]

    @cached_property
    def per_case_and_rater(self) -> np.ndarray:
        """For each entry, the readings of its case by the same person. Unnamed raters differ."""
        by_same_name = np.bincount(self.case_and_rater, self.count)[self.case_and_rater]
        return np.where(self.rater < len(self.names), by_same_name, 1)

    @cached_property
    def count_by_one_person(self) -> np.ndarray:
        """How much of each entry's `count` one person gave. Unnamed raters all differ."""
        return np.where(self.rater < len(self.names), self.count, 1)

    @property
    def has_rereads(self) -> bool:
        return bool((self.per_case_and_rater > 1).any())

    @cached_property
    def shared(self) -> np.ndarray:
        """Which entries are of cases that another rater read too."""
        return self.per_case[self.case] > self.per_case_and_rater + 1e-6

    @cached_property
    def is_alone(self) -> np.ndarray:
        """Which entries are by a named rater, of a case that no other rater read."""
        return ~self.shared & (self.rater < len(self.names))

    @cached_property
    def is_adjudicated(self) -> np.ndarray:
        return np.zeros(self.cases, bool) if self.adjudicated is None else self.adjudicated >= 0

    @cached_property
    def checked(self) -> np.ndarray:
        """Which cases have a reading that another rater or an adjudicator can confirm."""
        has_two_raters = np.bincount(self.case, self.shared, self.cases) > 0
        return has_two_raters | (self.is_adjudicated & (self.per_case > 0))

    @cached_property
    def known_grades(self) -> np.ndarray:
        """The probabilities (case, grade) of adjudicated cases, which are 0 or 1, and else NaN."""
        known = np.full(self.probability.shape, np.nan)
        if self.adjudicated is not None:
            known[self.is_adjudicated] = np.eye(self.grades)[self.adjudicated[self.is_adjudicated]]
        return known

    def given_adjudication(self, logs: np.ndarray) -> np.ndarray:
        """Rule out the other grades of adjudicated cases, in log probabilities (case, grade)."""
        return logs if self.adjudicated is None else np.where(self.known_grades == 0, -np.inf, logs)

    @cached_property
    def leading(self) -> np.ndarray:
        """Which grades (case, grade) have the most votes. For an unread case, all have."""
        return self.votes > self.votes.max(1, keepdims=True) - 1e-6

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
        return self.case_matrix(self.count, np.arange(len(self.case)), len(self.case))

    @cached_property
    def compared(self) -> np.ndarray:
        """Which raters read a case that another rater, or an adjudicator, graded too."""
        return self.by_rater(self.checked[self.case]) > 0

    @cached_property
    def confounded_readings(self) -> np.ndarray:
        """For each rater, how many readings cannot tell their errors from their partner's.

        When a case has two readings and no prediction, either rater may be the one who is wrong.
        The count is discounted for a rater who has many different partners.
        """
        has_third_view = self.has_prediction | self.is_adjudicated
        pairs = self.only(((self.per_case == 2) & ~has_third_view)[self.case])
        read = pairs.case_matrix(pairs.count, pairs.rater, self.raters)
        pairings = (read.T @ read).tocoo()
        distinct = pairings.row != pairings.col
        n_pairings, squares = (
            np.bincount(pairings.row[distinct], pairings.data[distinct] ** power, self.raters)
            for power in (1, 2)
        )
        effective_partners = np.maximum(n_pairings, 1) ** 2 / np.maximum(squares, 1)
        return n_pairings / effective_partners**2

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
            selected,
            case=(np.cumsum(kept) - 1)[selected.case],
            probability=self.probability[kept],
            adjudicated=None if self.adjudicated is None else self.adjudicated[kept],
        )

    def followed_by(self, other: "Readings") -> "Readings":
        """Append cases on the same scale. Raters with the same name are the same person."""
        names = np.union1d(self.names, other.names)
        raters = [
            np.append(np.searchsorted(names, part.names), len(names))[part.rater]
            for part in (self, other)
        ]
        adjudicated = np.concatenate(
            [
                np.full(each.cases, -1) if each.adjudicated is None else each.adjudicated
                for each in (self, other)
            ]
        )
        return Readings(
            np.concatenate([self.case, other.case + self.cases]),
            np.concatenate(raters),
            np.concatenate([self.grade, other.grade]),
            np.concatenate([self.count, other.count]),
            names,
            np.concatenate([self.probability, other.probability]),
            self.values,
            adjudicated if (adjudicated >= 0).any() else None,
        )

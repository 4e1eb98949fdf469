"""Hashes of the cases and groups that an ensemble was fitted on, to recognise them later.

The hashes do not anonymise: whoever holds a case or guesses an id can test whether it was used.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import xarray as xr

from ensunc.data.labels import as_text
from ensunc.data.marks import HASH_DIGITS, hash_groups, hash_name
from ensunc.errors import format_count, format_list, warn
from ensunc.inputs.adapt import LabelForm
from ensunc.inputs.images.locate import stem
from ensunc.storage.files import digest

# How a case was used, in increasing order of its influence on the ensemble.
USES = ("test", "validation", "train")
# For each kind of content, such as pixels or features, a list with a hash for each case.
Contents = list[list[str]]


@dataclass(frozen=True)
class Seen:
    """The cases and groups that an ensemble was trained or validated on.

    Two cases are the same if their content is equal and, where both have ids, their ids too.

    Attributes
    ----------
    train, validation
        A key for each case, separated by spaces. A key is the hash of the case's content, followed
        by the hash of its id if it has one.
    groups
        A hash for each of these cases' groups, separated by spaces.
    group_column
        The column of the grades that named the groups.
    table
        The hash of all the inputs, in their order.
    twins
        The rows of test cases whose content equals that of a training or validation case. If the
        same `table` comes back without ids, these rows are still known to be test cases.
    label_form
        The form of the ids, if the inputs carried them as text under another name than `case`.
    """

    train: str
    validation: str
    groups: str
    group_column: str | None
    table: str
    twins: list[int]
    label_form: LabelForm | None = None

    @classmethod
    def of(
        cls,
        contents: Contents,
        ids: np.ndarray | None,
        grades: xr.Dataset,
        label_form: LabelForm | None = None,
    ) -> "Seen":
        split = grades.split.values
        is_fitted = np.isin(split, ("train", "validation"))
        keys: dict[str, list[str]] = {"train": [], "validation": []}
        for hashes in contents:
            for row, content in enumerate(hashes):
                if is_fitted[row]:
                    id_hash = "" if ids is None else _id_hash(ids[row])
                    keys[split[row]].append(content[:HASH_DIGITS] + id_hash)
        first_hashes = contents[0] if contents else []
        fitted_contents = {content for row, content in enumerate(first_hashes) if is_fitted[row]}
        twins = [
            row
            for row, content in enumerate(first_hashes)
            if not is_fitted[row] and content in fitted_contents
        ]
        groups = as_text(grades.group.values[is_fitted] if "group" in grades else [])
        return cls(
            train=" ".join(keys["train"]),
            validation=" ".join(keys["validation"]),
            groups=" ".join(sorted(hash_groups(groups))),
            group_column=grades.attrs.get("columns", {}).get("group"),
            table=digest(contents[:1]),
            twins=twins,
            label_form=label_form,
        )

    @cached_property
    def _uses_by_content(self) -> dict[str, dict[str, int]]:
        """Map the hash of a content, and then the hash of an id or "", to an index in `USES`."""
        uses: dict[str, dict[str, int]] = defaultdict(dict)
        for use, keys in (("validation", self.validation), ("train", self.train)):
            for key in keys.split():
                uses[key[:HASH_DIGITS]][key[HASH_DIGITS:]] = USES.index(use)
        return dict(uses)

    def uses(self, contents: Contents, ids: np.ndarray | None) -> np.ndarray:
        """Return, for each case, the index in `USES` of how it was used."""
        uses = np.zeros(len(contents[0]), dtype=int)
        matched_without_id = np.zeros(len(uses), dtype=bool)
        for hashes in contents:
            for row, content in enumerate(hashes):
                use_by_id = self._uses_by_content.get(content[:HASH_DIGITS])
                if use_by_id is None:
                    continue
                if ids is None or "" in use_by_id:
                    use = max(use_by_id.values())
                    matched_without_id[row] = True
                else:
                    use = use_by_id.get(_id_hash(ids[row]), 0)
                uses[row] = max(uses[row], use)
        if self.twins and digest(contents[:1]) == self.table:
            test_rows = [row for row in self.twins if matched_without_id[row]]
            uses[test_rows] = USES.index("test")
        return uses

    def warn_of_near_misses(self, contents: Contents, ids: np.ndarray, new: np.ndarray) -> None:
        """Warn of `new` cases that share their id or their content with a fitted case."""
        fitted = self._uses_by_content
        fitted_ids = [id_hash for use_by_id in fitted.values() for id_hash in use_by_id]
        distinct_ids = set(fitted_ids)
        rows = np.flatnonzero(new)
        same_id = [ids[row] for row in rows if _id_hash(ids[row]) in distinct_ids]
        if same_id:
            warn(
                f"The ids of {format_count(len(same_id), 'case')} ({format_list(same_id, 3)}) "
                "were in training with other content, so they count as new. If they are "
                "training cases that were rounded or transformed, leave them out."
            )
        # Where training cases often share their content, a new case may well share it too.
        if len(fitted_ids) > 1.05 * len(fitted):
            return
        copies = [
            ids[row]
            for row in rows
            if any(hashes[row][:HASH_DIGITS] in fitted for hashes in contents)
        ]
        if copies:
            warn(
                f"The content of {format_count(len(copies), 'case')} ({format_list(copies, 3)}) "
                "was in training under other ids, so they count as new. If they are copies of "
                "training cases, leave them out."
            )


@lru_cache(1 << 17)  # Every ensemble of a study has the same ids.
def _id_hash(name: str) -> str:
    """Hash an id without its folders and extension, which an image's id may or may not have."""
    file_name = name.replace("\\", "/").rpartition("/")[2]
    return hash_name(stem(file_name or name))

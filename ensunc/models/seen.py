"""Hashes of the cases and groups that an ensemble was fitted on, to recognise them later.

The hashes do not anonymise: whoever holds a case or guesses an id can test whether it was used.
"""

from collections import defaultdict
from collections.abc import Iterator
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
# One or more fingerprints of each case's content, such as its pixels' and its features'.
Contents = list[list[str]]


@dataclass(frozen=True)
class Seen:
    """Two cases are the same if their content is equal and, where both have ids, their ids too.

    `train` and `validation` hold a key for each case, separated by spaces: the hash of its content,
    followed by the hash of its id if it has one. `groups` holds a hash for each group likewise.
    `table` is the hash of all the inputs, and `twins` are the rows of test cases whose content
    equals that of a fitted case. If the same table comes back without ids, these tell them apart.
    """

    train: str
    validation: str
    groups: str
    group_column: str | None
    table: str
    twins: list[int]
    # The form of the ids, if the inputs carried them as text under another name than `case`.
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
        keys: dict[str, list[str]] = {use: [] for use in USES}
        for row, content, name in _hash_cases(contents, ids):
            keys[split[row] if split[row] in USES else "test"].append(content + name)
        fitted = np.isin(split, USES[1:])
        first = contents[0] if contents else []
        known = {content for row, content in enumerate(first) if fitted[row]}
        groups = as_text(grades.group.values[fitted] if "group" in grades else [])
        return cls(
            train=" ".join(keys["train"]),
            validation=" ".join(keys["validation"]),
            groups=" ".join(sorted(hash_groups(groups))),
            group_column=grades.attrs.get("columns", {}).get("group"),
            table=digest(contents[:1]),
            twins=[
                row for row, content in enumerate(first) if not fitted[row] and content in known
            ],
            label_form=label_form,
        )

    @cached_property
    def _uses_by_id(self) -> dict[str, dict[str, int]]:
        """For each content, the use of each id that had it."""
        uses: dict[str, dict[str, int]] = defaultdict(dict)
        for use, keys in enumerate((self.validation, self.train), 1):
            for key in keys.split():
                uses[key[:HASH_DIGITS]][key[HASH_DIGITS:]] = use
        return dict(uses)

    def uses(self, contents: Contents, ids: np.ndarray | None) -> np.ndarray:
        """For each case, the index in `USES` of how it was used."""
        uses = np.zeros(len(contents[0]), dtype=int)
        by_content = np.zeros(len(uses), dtype=bool)
        for hashes in contents:
            for row, content in enumerate(hashes):
                known = self._uses_by_id.get(content[:HASH_DIGITS])
                if known is None:
                    continue
                if ids is None or "" in known:
                    use = max(known.values())
                    by_content[row] = True
                else:
                    use = known.get(_id_hash(ids[row]), 0)
                uses[row] = max(uses[row], use)
        if self.twins and digest(contents[:1]) == self.table:
            uses[[row for row in self.twins if by_content[row]]] = 0
        return uses

    def warn_of_near_misses(self, contents: Contents, ids: np.ndarray, new: np.ndarray) -> None:
        """Warn of `new` cases that share their id or their content with a fitted case."""
        known = self._uses_by_id
        rows = np.flatnonzero(new)
        names = {name for uses in known.values() for name in uses}
        same_id = [ids[row] for row in rows if _id_hash(ids[row]) in names]
        if same_id:
            warn(
                f"The ids of {format_count(len(same_id), 'case')} ({format_list(same_id, 3)}) "
                "were in training with other content, so they count as new. If they are "
                "training cases that were rounded or transformed, leave them out."
            )
        # Where training cases often share their content, a new case may well share it too.
        if sum(map(len, known.values())) > 1.05 * len(known):
            return
        copies = [ids[row] for row in rows if any(c[row][:HASH_DIGITS] in known for c in contents)]
        if copies:
            warn(
                f"The content of {format_count(len(copies), 'case')} ({format_list(copies, 3)}) "
                "was in training under other ids, so they count as new. If they are copies of "
                "training cases, leave them out."
            )


@lru_cache(1 << 17)  # Every ensemble of a study has the same ids.
def _id_hash(name: str) -> str:
    """An image's id may or may not have its folders and extension."""
    return hash_name(stem(name.replace("\\", "/").rpartition("/")[2] or name))


def _hash_cases(contents: Contents, ids: np.ndarray | None) -> Iterator[tuple[int, str, str]]:
    for hashes in contents:
        for row, content in enumerate(hashes):
            yield row, content[:HASH_DIGITS], "" if ids is None else _id_hash(ids[row])

"""`worklists`: deal the referred cases to named readers."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from difflib import get_close_matches

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.findings import datasets_of
from ensunc.data.labels import as_text, normalise_text, require_unique
from ensunc.errors import InputError, format_count, format_list, require_at_least, warn
from ensunc.grades.answers import MaskFiles, as_answers
from ensunc.grades.votes import readings
from ensunc.hints import Grades

Readings = Grades | MaskFiles | list[xr.Dataset | xr.DataTree]


def worklists(
    referrals: pd.DataFrame,
    readers: Mapping[str, int],
    *,
    given: Readings | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Give each referred case to one reader who has not read it, within each reader's capacity.

    As many cases as possible are given out, and the highest scores have priority. The work is
    shared in proportion to the capacities, as far as earlier readings allow.

    Parameters
    ----------
    referrals : pandas.DataFrame
        The list from `refer`.
    readers : dict of str to int
        Each reader's name, spelt as in the grades, with the most cases that they can take.
    given : xarray.Dataset, xarray.DataTree, table, path, Masks or list of datasets, optional
        The readings so far, which must name their raters. They are needed if any referred case
        has been read.
    seed : int, default 0
        The seed of the order within each reader's list.

    Returns
    -------
    pandas.DataFrame
        The columns `case` and `rater`, sorted by reader. Each reader's cases are in random order,
        and there are no scores or earlier grades, so that the second reading is blind. Cases that
        nobody could take get a warning, and are listed in ``attrs["unassigned"]``.

    Examples
    --------
    >>> listed = pd.DataFrame({"case": ["a", "b"], "refer": True})
    >>> first = pd.DataFrame({"case": ["a", "b"], "rater": ["Ann", "Bo"], "grade": [1, 2]})
    >>> worklists(listed, {"Ann": 5, "Bo": 5}, given=first).values.tolist()
    [['b', 'Ann'], ['a', 'Bo']]
    """
    if not isinstance(referrals, pd.DataFrame) or not {"case", "refer"} <= set(referrals):
        raise InputError("Give worklists the table that refer returns, with case and refer.")
    check_readers(readers)
    names = [str(name).strip() for name in readers]
    referred = referrals[referrals["refer"].astype(bool)]
    if "score" in referred:
        referred = referred.sort_values("score", ascending=False, kind="stable")
    cases = as_text(referred["case"].to_numpy())
    read_by = _raters_by_case(given)
    _require_known_raters(referred, cases, read_by)
    _check_spelling(names, {rater for raters in read_by.values() for rater in raters} - {""})

    keys = [normalise_text(name) for name in names]
    excluded = [set(map(normalise_text, read_by[case])) for case in cases]
    eligible = [[i for i, key in enumerate(keys) if key not in others] for others in excluded]
    lists = _assign(eligible, list(readers.values()))
    rng = np.random.default_rng(seed)
    rows = [
        (referred["case"].iloc[row], name)
        for name, of_reader in zip(names, lists, strict=True)
        for row in rng.permutation(sorted(of_reader))
    ]
    table = pd.DataFrame(rows, columns=["case", "rater"])
    left = np.delete(np.arange(len(cases)), [row for each in lists for row in each])
    table.attrs["unassigned"] = referred["case"].iloc[left].tolist()
    if len(left):
        advice = ", or raise a capacity" if any(eligible[row] for row in left) else ""
        warn(
            f"Nobody could take {format_count(len(left), 'referred case')}, because every reader "
            f"is full or has read the case already: {format_list(cases[left])}. Add a "
            f"reader{advice}."
        )
    return table


def check_readers(readers: Mapping[str, int]) -> None:
    if not isinstance(readers, Mapping) or not readers or not all(str(x).strip() for x in readers):
        raise InputError("Give each reader's name with a capacity, such as Ann=50 and Bo=30.")
    for name, capacity in readers.items():
        require_at_least(f"The capacity of {name}", capacity, 0)
    require_unique([normalise_text(str(name)) for name in readers], "The readers' names")


def _raters_by_case(given: Readings | None) -> dict[str, set[str]]:
    """An unnamed rater is ""."""
    sources: Sequence[object] = [] if given is None else [given]
    if isinstance(given, list) and all(isinstance(x, xr.Dataset | xr.DataTree) for x in given):
        sources = given
    read_by: dict[str, set[str]] = defaultdict(set)
    for source in sources:
        for grades in map(as_answers, datasets_of(source).values()):
            table = readings(grades)
            ids = as_text(grades["case"].values)[table["case"]]
            for case, rater in zip(ids, table["rater"], strict=True):
                read_by[case].add(rater)
    return read_by


def _require_known_raters(
    referred: pd.DataFrame, cases: np.ndarray, read_by: dict[str, set[str]]
) -> None:
    shows_grades = referred.get("grades", pd.Series("", referred.index)).fillna("") != ""
    unknown = [
        case
        for case, was_read in zip(cases, shows_grades, strict=True)
        if "" in read_by[case] or (was_read and not read_by[case])
    ]
    if unknown:
        raise InputError(
            f"It is not known who has read {format_list(unknown)}, so a case could go back to the "
            "same reader. Give the readings so far as `given`, in a table that names the raters."
        )


def _check_spelling(names: list[str], raters: set[str]) -> None:
    """A reader whose name is spelt otherwise than in the grades could get their own cases back."""
    known = {normalise_text(rater): rater for rater in sorted(raters)}
    listed = set(map(normalise_text, names))
    others = {key: rater for key, rater in known.items() if key not in listed}
    for name in names:
        key = normalise_text(name)
        if not others or key in known:
            continue
        similar = get_close_matches(key, others, cutoff=0.8)
        similar += [other for other in others if key in other.split() or other in key.split()]
        if similar:
            rater = others[similar[0]]
            raise InputError(
                f"{name} has no reading so far, but {rater} has. If they are one person, write "
                f"{rater}. If they are not, list {rater} too, with a capacity of 0."
            )
        warn(
            f"{name} has no reading so far, and so may be given any case. If they are one of "
            f"{format_list(others.values())}, spell the name as the grades do."
        )


def _assign(eligible: list[list[int]], capacities: list[int]) -> list[list[int]]:
    """Take the cases in order, and move earlier ones between readers if that makes room.

    This is bipartite matching by augmenting paths, so no case is dropped for a later one.
    """
    lists: list[list[int]] = [[] for _ in capacities]
    # Readers who are full, and can pass a case only to each other. They stay so.
    blocked: set[int] = set()

    def load(reader: int) -> float:
        return (len(lists[reader]) + 0.5) / capacities[reader] if capacities[reader] else np.inf

    for case, readers in enumerate(eligible):
        # For each reader who is reached: the case that they would take, and who has it now.
        takes: dict[int, tuple[int, int | None]] = {
            reader: (case, None) for reader in sorted(readers, key=load) if reader not in blocked
        }
        queue, free = deque(takes), None
        while queue:
            free = next((r for r in queue if len(lists[r]) < capacities[r]), None)
            if free is not None:
                break
            full = queue.popleft()
            for held in lists[full]:
                for reader in set(eligible[held]) - takes.keys() - blocked:
                    takes[reader] = (held, full)
                    queue.append(reader)
        if free is None:
            blocked |= takes.keys()
        while free is not None:
            moved, holder = takes[free]
            lists[free].append(moved)
            if holder is not None:
                lists[holder].remove(moved)
            free = holder
    return lists

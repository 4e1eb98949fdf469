"""Training, validation and test cases: stratified, and never dividing a group."""

from collections.abc import Mapping
from typing import cast

import numpy as np
import xarray as xr

from ensunc.data.findings import as_tree, findings_of
from ensunc.data.labels import as_text
from ensunc.errors import InputError, format_count, format_list, require_at_least
from ensunc.grades.findings import with_same_cases
from ensunc.grades.votes import as_grades, case_coords, group_codes, values_of
from ensunc.hints import Grades, Measure
from ensunc.measures.spread import is_high, pair_share, threshold_for, vote_spread

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1
SHARES_SPLIT = "shares_split"


def strata(grades: xr.Dataset, measure: str, threshold: float) -> np.ndarray:
    """0 for cases with one rater, 1 for low and 2 for high ones."""
    spread = vote_spread(grades.votes.values, measure, values_of(grades))
    return np.where(np.isnan(spread), 0, 1 + is_high(spread, threshold))


def _kinds(grades: xr.Dataset, measure: str, threshold: float) -> np.ndarray:
    """What a split is stratified by. Findings that share one must not each have their own."""
    if grades.attrs.get(SHARES_SPLIT):
        return np.zeros(grades.sizes["case"], dtype=int)
    return strata(grades, measure, threshold)


def all_findings(datasets: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Made-up votes to split by, which differ where a case is disputed on more findings than most.

    The datasets have the same cases.
    """
    first = next(iter(datasets.values()))
    shares = np.array([pair_share(ds.votes.values) for ds in datasets.values()])
    disputes = np.nansum(shares, axis=0)
    high = (disputes > 0) & (disputes >= np.median(disputes))
    votes = np.stack([np.where(np.isnan(shares).all(0) | high, 1, 2), high], axis=1)
    kept = [name for name in ("group", "split", "fold") if name in first]
    lead = first[kept].assign(votes=(("case", "grade"), votes), grade_value=("grade", [0.0, 1e6]))
    return lead.assign_coords(case_coords(first))


def with_split_of(lead: xr.Dataset, datasets: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    parts = {name: lead[name].variable for name in ("split", "fold") if name in lead}
    return {
        name: ds.drop_vars(["split", "fold"], errors="ignore")
        .assign(parts)
        .assign_coords(case_coords(lead))
        .assign_attrs({SHARES_SPLIT: True})
        for name, ds in datasets.items()
    }


def checked_findings(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    return with_same_cases({name: as_grades(ds) for name, ds in findings_of(tree).items()})


def assign_groups(
    groups: np.ndarray, kinds: np.ndarray, shares: list[float], seed: int
) -> np.ndarray:
    """Give each group to one part, so that the parts get their shares of each kind of case.

    Groups come in random order, the very large ones first, and each goes to the part that is
    furthest behind in the kinds that it holds. scikit-learn's StratifiedGroupKFold has equal parts
    only, and takes minutes on a million groups.
    """
    names, groups = np.unique(groups, return_inverse=True)
    if len(names) < len(shares):
        raise InputError(
            f"{format_count(len(names), 'group')} cannot fill {len(shares)} parts of a split, such as "
            "training and validation. Add data, use fewer --folds, or choose a finer --group."
        )
    held = np.zeros((len(names), kinds.max() + 1))
    np.add.at(held, (groups, kinds), 1)
    size = held.sum(1)
    held /= np.maximum(held.sum(0), 1)
    order = np.random.default_rng(seed).permutation(len(names))
    large = np.where(size > 0.1 * min(shares) * size.sum(), size, 0)
    order = order[np.argsort(-large[order], kind="stable")]
    got, part = np.zeros((len(shares), held.shape[1])), np.empty(len(names), dtype=int)
    wanted = np.array(shares)
    for group in order:
        part[group] = ((got + held[group] / 2) @ held[group] / wanted).argmin()
        got[part[group]] += held[group]
    for empty in np.setdiff1d(np.arange(len(shares)), part):
        donors = np.flatnonzero(part == np.bincount(part).argmax())
        part[donors[size[donors].argmin()]] = empty
    return part[groups]


def _companions(train: np.ndarray, groups: np.ndarray, kinds: np.ndarray, seed: int) -> np.ndarray:
    """If one huge group fills the training cases, the rows of other groups to validate on."""
    others = np.flatnonzero(~train)
    if len(set(groups[train])) > 1 or len(set(groups[others])) < 2:
        return others[:0]
    return others[assign_groups(groups[others], kinds[others], [2 / 3, 1 / 3], seed) == 1]


def with_validation(
    split: np.ndarray, groups: np.ndarray, kinds: np.ndarray, seed: int
) -> np.ndarray:
    """The split, with a tenth of its training groups set aside unless some already are."""
    split, train = split.astype(object), np.flatnonzero(split == "train")
    if not len(train):
        raise InputError("No graded case is marked 'train'. Correct the split column.")
    if "validation" not in split:
        shares = [1 - VALIDATION_SHARE, VALIDATION_SHARE]
        split[train[assign_groups(groups[train], kinds[train], shares, seed) == 1]] = "validation"
    return split


def check_groups(grades: xr.Dataset, part: str = "split") -> None:
    if "group" in grades:
        kinds = grades[["group", part]].to_dataframe().groupby("group")[part].nunique()
        if (kinds > 1).any():
            raise InputError(
                f"Groups {format_list(kinds.index[kinds > 1])} have cases in more than one {part}, so "
                f"the test would not be independent. Put each group in one {part}."
            )


def split_cases(
    grades: Grades,
    *,
    folds: int | None = None,
    measure: Measure = "disagree",
    threshold: float | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """The grades with a `split` (80/20, then a tenth of the 80 for validation) or a `fold`.

    Groups stay whole, and each part gets its share of high, low and single-rater cases. A split
    that the grades already have is kept. `Ensemble.fit` and `compare` both obey `split`. Several
    findings get one split.

    Args:
        grades: From `read_grades`, a table or its path, or integer votes (case, grade).
        folds: Deal the groups into this many folds, which `run_study` obeys.
        measure, threshold: What counts as high. By default "disagree" above 0.3.
        seed: Of the order in which groups are dealt.

    >>> split = split_cases([[2, 0], [1, 1]] * 50).split
    >>> [int((split == part).sum()) for part in ("train", "validation", "test")]
    [72, 8, 20]
    """
    if isinstance(grades, xr.DataTree) and grades.children:
        datasets = checked_findings(grades)
        lead = split_cases(all_findings(datasets), folds=folds, seed=seed)
        return cast(xr.Dataset, as_tree(with_split_of(lead, datasets)))
    grades = as_grades(grades)
    require_at_least("seed", seed, 0)
    groups, kinds = group_codes(grades), _kinds(grades, measure, threshold_for(measure, threshold))
    if folds is not None:
        require_at_least("folds", folds, 2)
        fold = assign_groups(groups, kinds, [1 / folds] * folds, seed).astype(np.int32)
        for alone in range(folds) if folds == 2 else ():  # Each is the other's training cases.
            fold[_companions(fold == alone, groups, kinds, seed)] = alone
        return grades.drop_vars("split", errors="ignore").assign(fold=("case", fold))
    if "split" in grades:
        check_groups(grades)
        split = as_text(grades.split.values)
    else:
        test = assign_groups(groups, kinds, [1 - TEST_SHARE, TEST_SHARE], seed) == 1
        split = np.where(test, "test", "train").astype(object)
        split[_companions(~test, groups, kinds, seed)] = "validation"
    return grades.assign(split=("case", with_validation(split, groups, kinds, seed)))


def fold_split(
    grades: xr.Dataset, fold: int, measure: str, threshold: float, seed: int
) -> xr.Dataset:
    """The split that tests on one fold.

    Validation groups come from the next fold alone, so no case validates twice.
    """
    every = grades.fold.values
    folds = int(every.max()) + 1
    split = np.where(every == fold, "test", "train").astype(object)
    pool = np.flatnonzero(every == (fold + 1) % folds)
    groups, share = group_codes(grades)[pool], VALIDATION_SHARE * (folds - 1)
    if share < 1 and (len(set(groups)) > 1 or folds == 2):
        kinds = _kinds(grades, measure, threshold)[pool]
        pool = pool[assign_groups(groups, kinds, [1 - share, share], seed) == 1]
    split[pool] = "validation"
    return grades.assign(split=("case", split))

"""Split cases for training, validation and testing, with stratification and whole groups."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from ensunc.data.findings import as_tree, findings_of
from ensunc.data.labels import as_text
from ensunc.errors import InputError, format_count, format_list, require_at_least
from ensunc.grades.answers import MaskFiles, as_answers, pair_disagreement
from ensunc.grades.findings import align_cases
from ensunc.grades.votes import (
    as_grades,
    case_coords,
    group_codes,
    holds_masks,
    holds_measurements,
    values_of,
)
from ensunc.hints import Grades, Measure
from ensunc.measures.differences import Moments
from ensunc.measures.spread import is_high, pair_share, threshold_for, vote_spread

_TEST_SHARE = 0.2
_VALIDATION_SHARE = 0.1
# This attribute marks the grades of a finding whose split was made jointly with other findings.
_SHARES_SPLIT = "shares_split"


def strata(grades: xr.Dataset, measure: str, threshold: float) -> np.ndarray:
    """Return 0 for cases with one rater, 1 for low disagreement and 2 for high disagreement."""
    if holds_masks(grades):  # Their disagreement has no usual threshold.
        spread = pair_disagreement(grades)
        threshold = float(np.median(np.nan_to_num(spread)))
    elif holds_measurements(grades):
        values = grades["reading_value"].values
        spread = Moments.of(values).variance / (np.nanvar(values) or 1)
        threshold = float(np.median(spread[spread >= 0])) if (spread >= 0).any() else 0.0
    else:
        spread = vote_spread(grades.votes.values, measure, values_of(grades))
    return np.where(np.isnan(spread), 0, 1 + is_high(spread, threshold))


def _split_strata(grades: xr.Dataset, measure: str, threshold: float) -> np.ndarray:
    """Return the strata to split by. Findings that share a split must not stratify separately."""
    if grades.attrs.get(_SHARES_SPLIT):
        return np.zeros(grades.sizes["case"], dtype=int)
    return strata(grades, measure, threshold)


def all_findings(datasets: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Build artificial grades by which to split several findings that have the same cases.

    A case gets two different votes if its total disagreement is at least the median, one vote if
    no finding was read twice, and otherwise two equal votes.
    """
    first = next(iter(datasets.values()))
    shares = np.array([pair_share(ds.votes.values) for ds in datasets.values()])
    disputes = np.nansum(shares, axis=0)
    high = (disputes > 0) & (disputes >= np.median(disputes))
    votes = np.stack([np.where(np.isnan(shares).all(0) | high, 1, 2), high], axis=1)
    kept = [name for name in ("group", "split", "fold") if name in first]
    # The values are far apart so that differing votes exceed any threshold on the variance.
    combined = first[kept].assign(
        votes=(("case", "grade"), votes), grade_value=("grade", [0.0, 1e6])
    )
    return combined.assign_coords(case_coords(first))


def with_split_of(
    combined: xr.Dataset, datasets: Mapping[str, xr.Dataset]
) -> dict[str, xr.Dataset]:
    parts = {name: combined[name].variable for name in ("split", "fold") if name in combined}
    return {
        name: ds.drop_vars(["split", "fold"], errors="ignore")
        .assign(parts)
        .assign_coords(case_coords(combined))
        .assign_attrs({_SHARES_SPLIT: True})
        for name, ds in datasets.items()
    }


def checked_findings(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    findings = findings_of(tree)
    if any(map(holds_measurements, findings.values())):
        raise InputError(
            "Measurements are split and learnt one at a time, and these are "
            f"{format_list(findings)}. Choose one, with `grade` or `where`."
        )
    return align_cases({name: as_grades(ds) for name, ds in findings.items()})


def _assign_groups(
    groups: np.ndarray, stratum: np.ndarray, shares: list[float], seed: int
) -> np.ndarray:
    """Assign each group to a part, so that each part gets its share of every stratum.

    Groups are taken in random order, except that very large ones come first. Each goes to the part
    that is furthest behind in the group's strata. scikit-learn's StratifiedGroupKFold only makes
    equal parts, and takes minutes on a million groups.
    """
    names, groups = np.unique(groups, return_inverse=True)
    if len(names) < len(shares):
        raise InputError(
            f"{format_count(len(names), 'group')} cannot fill {len(shares)} parts of a split, "
            "such as training and validation. Add data, use fewer `folds`, or choose a finer "
            "`group`."
        )
    contents = np.zeros((len(names), stratum.max() + 1))
    np.add.at(contents, (groups, stratum), 1)
    size = contents.sum(1)
    contents /= np.maximum(contents.sum(0), 1)
    order = np.random.default_rng(seed).permutation(len(names))
    large = np.where(size > 0.1 * min(shares) * size.sum(), size, 0)
    order = order[np.argsort(-large[order], kind="stable")]
    assigned = np.zeros((len(shares), contents.shape[1]))
    part = np.empty(len(names), dtype=int)
    wanted = np.array(shares)
    for group in order:
        part[group] = ((assigned + contents[group] / 2) @ contents[group] / wanted).argmin()
        assigned[part[group]] += contents[group]
    for empty in np.setdiff1d(np.arange(len(shares)), part):
        donors = np.flatnonzero(part == np.bincount(part).argmax())
        part[donors[size[donors].argmin()]] = empty
    return part[groups]


def _extra_validation_rows(
    train: np.ndarray, groups: np.ndarray, stratum: np.ndarray, seed: int
) -> np.ndarray:
    """If the training cases are all one group, choose rows of other groups to validate on."""
    others = np.flatnonzero(~train)
    if len(set(groups[train])) > 1 or len(set(groups[others])) < 2:
        return others[:0]
    return others[_assign_groups(groups[others], stratum[others], [2 / 3, 1 / 3], seed) == 1]


def with_validation(
    split: np.ndarray, groups: np.ndarray, stratum: np.ndarray, seed: int
) -> np.ndarray:
    """Set a tenth of the training cases aside for validation, unless some already are."""
    split = split.astype(object)
    train = np.flatnonzero(split == "train")
    if not len(train):
        raise InputError("No graded case is marked 'train'. Correct the split column.")
    if "validation" not in split:
        shares = [1 - _VALIDATION_SHARE, _VALIDATION_SHARE]
        split[train[_assign_groups(groups[train], stratum[train], shares, seed) == 1]] = (
            "validation"
        )
    return split


def check_groups(grades: xr.Dataset, part: str = "split") -> None:
    if "group" not in grades:
        return
    n_parts = grades[["group", part]].to_dataframe().groupby("group")[part].nunique()
    divided = n_parts.index[n_parts > 1]
    if len(divided):
        raise InputError(
            f"Groups {format_list(divided)} have cases in more than one {part}, so the test would "
            f"not be independent. Put each group in one {part}."
        )


def split_cases(
    grades: Grades | MaskFiles,
    *,
    folds: int | None = None,
    measure: Measure = "disagree",
    threshold: float | None = None,
    seed: int = 0,
) -> xr.Dataset | xr.DataTree:
    """Assign the cases to training, validation and testing, or to cross-validation folds.

    By default 20% of the cases are for testing, and a tenth of the rest for validation. A group is
    never divided, and each part gets its share of the cases with high disagreement, with low
    disagreement and with one rater. A split that the grades already have is kept. Several findings
    get one common split.

    Parameters
    ----------
    grades : xarray.Dataset, xarray.DataTree, pandas.DataFrame, path, array-like or Masks
        The result of `read_grades` or `read_masks`, a table or its path, or integer votes
        (case, grade). Masks and measurements are stratified by whether their disagreement is above
        the median.
    folds : int, optional
        Assign the groups to this many folds instead.
    measure : {"disagree", "variance", "entropy"}, default "disagree"
        The measure of disagreement to stratify by. See `disagreement`.
    threshold : float, optional
        Disagreement above this is high. By default it is 0.3, 2/9 or 0.7 for the three measures.
    seed : int, default 0
        The seed of the order in which groups are assigned.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        The grades with `split` (case), which is "train", "validation" or "test", and which
        `Ensemble.fit` and `compare` follow. With `folds` they have `fold` (case) instead, numbered
        from 0, which `run_study` follows.

    Examples
    --------
    >>> split = split_cases([[2, 0], [1, 1]] * 50).split
    >>> [int((split == part).sum()) for part in ("train", "validation", "test")]
    [72, 8, 20]
    """
    if isinstance(grades, xr.DataTree) and grades.children:
        datasets = checked_findings(grades)
        combined = split_dataset(all_findings(datasets), folds=folds, seed=seed)
        return as_tree(with_split_of(combined, datasets))
    return split_dataset(
        as_answers(grades), folds=folds, measure=measure, threshold=threshold, seed=seed
    )


def split_dataset(
    grades: xr.Dataset,
    *,
    folds: int | None = None,
    measure: Measure = "disagree",
    threshold: float | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """Do the work of `split_cases` for the grades of one finding."""
    require_at_least("seed", seed, 0)
    groups = group_codes(grades)
    stratum = _split_strata(grades, measure, threshold_for(measure, threshold))
    if folds is not None:
        require_at_least("folds", folds, 2)
        fold = _assign_groups(groups, stratum, [1 / folds] * folds, seed).astype(np.int32)
        if folds == 2:  # Each fold must then supply both training and validation cases.
            for number in range(folds):
                fold[_extra_validation_rows(fold == number, groups, stratum, seed)] = number
        return grades.drop_vars("split", errors="ignore").assign(fold=("case", fold))
    if "split" in grades:
        check_groups(grades)
        split = as_text(grades.split.values)
    else:
        test = _assign_groups(groups, stratum, [1 - _TEST_SHARE, _TEST_SHARE], seed) == 1
        split = np.where(test, "test", "train").astype(object)
        split[_extra_validation_rows(~test, groups, stratum, seed)] = "validation"
    return grades.assign(split=("case", with_validation(split, groups, stratum, seed)))


def fold_split(
    grades: xr.Dataset, fold: int, measure: str, threshold: float, seed: int
) -> xr.Dataset:
    """Return the grades with the split that tests on one fold.

    The validation groups all come from the next fold, so no case is used for validation twice.
    """
    fold_of_case = grades.fold.values
    folds = int(fold_of_case.max()) + 1
    split = np.where(fold_of_case == fold, "test", "train").astype(object)
    pool = np.flatnonzero(fold_of_case == (fold + 1) % folds)
    groups = group_codes(grades)[pool]
    share = _VALIDATION_SHARE * (folds - 1)
    if share < 1 and (len(set(groups)) > 1 or folds == 2):
        stratum = _split_strata(grades, measure, threshold)[pool]
        pool = pool[_assign_groups(groups, stratum, [1 - share, share], seed) == 1]
    split[pool] = "validation"
    return grades.assign(split=("case", split))

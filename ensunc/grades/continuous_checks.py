"""Tell from their values whether columns hold measurements, and whether those are alike."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from ensunc.data.labels import cell_text
from ensunc.errors import format_list, warn
from ensunc.grades.continuous import loose_numbers
from ensunc.grades.scale import (
    CONTINUOUS_ADVICE,
    Scale,
)

# Scales seldom have more grades than this.
_MANY_VALUES = 20
# Raters who differ by this factor may not use the same unit.
_OTHER_UNIT = 5


def unlike_columns(frame: pd.DataFrame, names: Sequence[str], others: Sequence[str]) -> list[str]:
    """List those of `names` that measure the same thing as none of the `others`.

    Two raters' values for a case usually lie nearer to each other than those of two cases do.
    """
    columns = {name: loose_numbers(frame[name]) for name in {*names, *others}}

    def are_alike(first: np.ndarray, second: np.ndarray) -> bool:
        both = np.isfinite(first + second)
        if not both.any():
            return False
        first, second = first[both], second[both]
        spread = min(np.ptp(np.quantile(values, [0.1, 0.9])) for values in (first, second))
        goes_together = np.mean((first - np.median(first)) * (second - np.median(second)) >= 0)
        return bool(np.median(abs(first - second)) <= spread and goes_together >= 2 / 3)

    return [
        name
        for name in names
        if not any(are_alike(columns[name], columns[x]) for x in others if x != name)
    ]


def has_many_numbers(labels: Iterable[object]) -> bool:
    values = loose_numbers(np.array([cell_text(label) for label in labels], dtype=object))
    return len(values) > _MANY_VALUES and bool(np.isfinite(values).mean() > 0.9)


def warn_if_continuous(scale: Scale, votes: np.ndarray) -> None:
    """Whole numbers may be the codes of categories, unless raters who differ stay close."""
    if not has_many_numbers(scale.labels):
        return
    values = np.nan_to_num(loose_numbers(np.array(scale.labels, dtype=object)))
    if all(label.isdigit() for label in scale.labels):
        disputed = votes[(votes > 0).sum(1) > 1]
        if not len(disputed):
            return
        ranks = np.argsort(np.argsort(values))
        shares = disputed / disputed.sum(1, keepdims=True)
        within = np.mean(shares @ ranks**2 - (shares @ ranks) ** 2)
        if within > 0.25 * np.cov(ranks, aweights=shares.mean(0), ddof=0):
            return
    warn(
        f"The grades take {len(scale.labels):,} values ({format_list(scale.labels, 3)}), and each "
        f"counts as a class of its own. {CONTINUOUS_ADVICE} You can also group them with `bins`."
    )


def warn_of_other_unit(case: np.ndarray, raters: np.ndarray, values: np.ndarray) -> None:
    """Warn if a rater's values are usually several times those of the others, or a fraction."""
    table = pd.DataFrame({"case": case, "rater": raters, "value": values})[values > 0]
    logs = np.log(table["value"])
    by_case = logs.groupby(table["case"])
    others = (by_case.transform("sum") - logs) / (by_case.transform("size") - 1)
    by_rater = (logs - others).dropna().groupby(table["rater"]).agg(["median", "size"])
    gaps = by_rater["median"][by_rater["size"] >= 5]
    if (values >= 0).all() and (gaps.abs() > np.log(_OTHER_UNIT)).any():
        rater = gaps.abs().idxmax()
        warn(
            f"The values of {rater} are typically {np.exp(gaps[rater]):.2g} times those of the "
            "other raters of the same cases. If they are in another unit, convert them."
        )

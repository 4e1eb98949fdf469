"""Every comparison that a set of ensembles and their grades allow."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from ensunc.evaluate.compare import judge
from ensunc.evaluate.finding import beats
from ensunc.evaluate.targets import NothingToPredict, leading_target
from ensunc.evaluate.trial import Trial, line_up, make_trial
from ensunc.grades.votes import states_order
from ensunc.measures.spread import MEASURES

# The score that a study keeps unless another beats it on validation cases beyond noise.
PREFERENCE = ("panel", "uvc", "dup")


@dataclass(frozen=True)
class Battery:
    """By target, the leading one first. `skipped` says why a target is absent."""

    trials: dict[str, Trial]
    tables: dict[str, xr.Dataset]
    skipped: dict[str, str]

    def frame(self) -> pd.DataFrame:
        columns = [
            "auc",
            "low",
            "high",
            "average_precision",
            "average_precision_low",
            "average_precision_high",
        ]
        frames = {target: table[columns].to_dataframe() for target, table in self.tables.items()}
        return pd.concat(frames, names=["target"]).reset_index()


def run_battery(
    scores: dict[str, Any], grades: Any, measure: str, threshold: float | None, seed: int = 0
) -> Battery:
    held_out = line_up(scores, grades)[1]
    ordered = "grade_value" in held_out
    targets = [
        leading_target(held_out, measure),
        "pairs",
        measure,
        *(m for m in MEASURES if ordered or m != "variance"),
        "second",
    ]
    targets += ["first_two"] * states_order(held_out)
    targets += ["majority", *["median"] * ordered] * ("adjudicated" in held_out)
    found = Battery({}, {}, {})
    for target in dict.fromkeys(targets):
        try:
            found.trials[target] = make_trial(
                scores, grades, target, threshold if target == measure else None
            )
        except NothingToPredict as error:
            found.skipped[target] = str(error)
        else:
            found.tables[target] = judge(found.trials[target], seed=seed)
    if not found.tables:
        raise NothingToPredict(next(iter(found.skipped.values())))
    return found


def default_score(names: Any) -> str:
    return next((name for name in PREFERENCE if name in names), next(iter(names)))


def pick(
    validation: dict[str, xr.Dataset],
    grades: xr.Dataset,
    target: str,
    threshold: float | None,
    seed: int,
) -> str:
    default = default_score(validation)
    unmarked = {name: ds.drop_vars("split") for name, ds in validation.items()}
    try:
        trial = make_trial(unmarked, grades, target, threshold, parts=False)
    except NothingToPredict:
        return default
    table = judge(trial, seed=seed)
    better = [name for name in validation if beats(table, name, default)]
    return max(better, key=lambda name: float(table.auc.sel(score=name)), default=default)

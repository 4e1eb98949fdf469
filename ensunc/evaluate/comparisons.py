"""Every comparison that a set of ensembles and their grades allow, and the choice of a score."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pandas as pd
import xarray as xr

from ensunc.analysis.rater_model import GradeModel
from ensunc.data.marks import without_marks
from ensunc.evaluate import decision
from ensunc.evaluate.align import HeldOut, align_held_out
from ensunc.evaluate.compare import auc_table
from ensunc.evaluate.quality import Classified
from ensunc.evaluate.repeats import widened
from ensunc.evaluate.scored import ScoredCases, score_cases
from ensunc.evaluate.targets import NothingToPredict, leading_target
from ensunc.grades.votes import states_order
from ensunc.measures.resample import RESAMPLES
from ensunc.measures.spread import MEASURES
from ensunc.wording.comparison import beats, finding

# The score that a study keeps unless another beats it on validation cases beyond noise.
_PREFERENCE = ("panel", "uvc", "dup")
_COLUMNS = [
    "auc",
    "low",
    "high",
    "average_precision",
    "average_precision_low",
    "average_precision_high",
]


@dataclass(frozen=True)
class Comparisons:
    """By target, the leading one first. `skipped` says why a target is absent.

    `qualities` are those of the ensembles that predict grades. Every interval allows for the
    `repeats`: the same comparisons after other splits and seeds.
    """

    held_out: HeldOut
    scored: dict[str, ScoredCases]
    tables: dict[str, xr.Dataset]
    skipped: dict[str, str]
    qualities: dict[str, xr.Dataset]
    repeats: Sequence["Comparisons"] = ()

    def caught(self, target: str, names: list[str]) -> xr.Dataset:
        others = [other.scored[target] for other in self.repeats if target in other.scored]
        again = [decision.caught(scored, names, resamples=0) for scored in others]
        return widened(decision.caught(self.scored[target], names), again)

    def quality_frame(self) -> pd.DataFrame:
        frames = {name: table.to_dataframe() for name, table in self.qualities.items()}
        if not frames:
            return pd.DataFrame(columns=["method", "metric", "value", "low", "high"])
        return pd.concat(frames, names=["method"]).reset_index()

    def frame(self) -> pd.DataFrame:
        frames = {target: table[_COLUMNS].to_dataframe() for target, table in self.tables.items()}
        return pd.concat(frames, names=["target"]).reset_index()


def compare_all(
    held_out: HeldOut,
    measure: str,
    threshold: float | None,
    seed: int = 0,
    repeats: Sequence[HeldOut] = (),
    resamples: int = RESAMPLES,
) -> Comparisons:
    scored, skipped = {}, {}
    for target in _targets(held_out.grades, measure):
        try:
            scored[target] = score_cases(held_out, target, threshold if target == measure else None)
        except NothingToPredict as error:
            skipped[target] = str(error)
    if not scored:
        raise NothingToPredict(next(iter(skipped.values())))
    others = []
    for repeat in repeats:
        with suppress(NothingToPredict):
            others.append(compare_all(repeat, measure, threshold, resamples=0))
    tables, qualities = {}, {}
    for target, cases in scored.items():
        again = [other.tables[target] for other in others if target in other.tables]
        table = widened(auc_table(cases, resamples, seed), again)
        tables[target] = table.assign_attrs(finding=finding(table))
    for name, model in held_out.models.items():
        if isinstance(model, GradeModel):
            table = Classified.of(held_out, name).table(resamples, seed)
            qualities[name] = widened(table, [other.qualities[name] for other in others])
    return Comparisons(held_out, scored, tables, skipped, qualities, others)


def _targets(grades: xr.Dataset, measure: str) -> list[str]:
    ordered = "grade_value" in grades
    measures = [name for name in MEASURES if ordered or name != "variance"]
    targets = [leading_target(grades, measure), "pairs", measure, *measures, "second"]
    if states_order(grades):
        targets.append("first_two")
    if "adjudicated" in grades:
        targets += ["majority", "median"] if ordered else ["majority"]
    return list(dict.fromkeys(targets))


def default_score(names: Collection[str]) -> str:
    return next((name for name in _PREFERENCE if name in names), next(iter(names)))


def choose_score(
    validation: dict[str, xr.Dataset],
    grades: xr.Dataset,
    target: str,
    threshold: float | None,
    seed: int,
) -> str:
    """The default score, unless another beats it on these validation cases beyond noise."""
    default = default_score(validation)
    unmarked = {name: without_marks(ds) for name, ds in validation.items()}
    held_out = align_held_out(unmarked, grades)
    models = {name: model.without_rater_habits() for name, model in held_out.models.items()}
    try:
        scored = score_cases(
            replace(held_out, sources=dict(models)), target, threshold, parts=False
        )
    except NothingToPredict:
        return default
    table = auc_table(scored, seed=seed)
    better = [name for name in validation if beats(table, name, default)]
    return max(better, key=lambda name: float(table.auc.sel(score=name)), default=default)

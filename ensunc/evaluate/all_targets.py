"""A study's comparisons: its ensembles against every target that the grades allow."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pandas as pd
import xarray as xr

from ensunc.data.marks import without_marks
from ensunc.evaluate import decision
from ensunc.evaluate.align import HeldOut, align_held_out
from ensunc.evaluate.compare import auc_table
from ensunc.evaluate.quality import HeldOutPredictions, held_out_predictions
from ensunc.evaluate.repeats import widened
from ensunc.evaluate.scored import ScoredCases, score_cases
from ensunc.evaluate.targets import MASK_TARGETS, NothingToPredict, leading_target
from ensunc.grades.answers import count_readings
from ensunc.grades.votes import holds_masks, holds_measurements, states_order
from ensunc.measures.resample import RESAMPLES
from ensunc.measures.significance import beats, value_at
from ensunc.measures.spread import MEASURES

_PREFERRED_SCORES = ("panel", "uvc", "dup")


@dataclass(frozen=True)
class Comparisons:
    """Scores and AUC tables by target, with the default target first.

    `skipped` says why a target is absent. `qualities` has the `quality` table of each ensemble that
    predicts the answers, and `predictions` what those are computed from. `repeats` are the same
    comparisons after training with other splits and seeds, and every interval includes the variance
    between them.
    """

    held_out: HeldOut
    scored: dict[str, ScoredCases]
    tables: dict[str, xr.Dataset]
    skipped: dict[str, str]
    qualities: dict[str, xr.Dataset]
    predictions: dict[str, HeldOutPredictions]
    repeats: Sequence["Comparisons"] = ()

    @property
    def target(self) -> str:
        """The main target."""
        return next(iter(self.tables))

    @property
    def table(self) -> xr.Dataset:
        return self.tables[self.target]

    def budget_curves(self, target: str, names: list[str]) -> xr.Dataset:
        repeated = [
            decision.budget_curves(repeat.scored[target], names, resamples=0)
            for repeat in self.repeats
            if target in repeat.scored
        ]
        return widened(decision.budget_curves(self.scored[target], names), repeated)

    def quality_frame(self) -> pd.DataFrame:
        frames = {name: table.to_dataframe() for name, table in self.qualities.items()}
        return pd.concat(frames, names=["method"]).reset_index()

    def frame(self) -> pd.DataFrame:
        """Tabulate the AUC and the average precision, with a row for each target and score."""
        frames = {
            target: table.drop_dims("versus").to_dataframe()
            for target, table in self.tables.items()
        }
        return pd.concat(frames, names=["target"]).reset_index()


def compare_all(
    held_out: HeldOut,
    measure: str,
    threshold: float | None,
    seed: int = 0,
    repeats: Sequence[HeldOut] = (),
    resamples: int = RESAMPLES,
    main: str | None = None,
) -> Comparisons:
    """Compare the scores on every target. `threshold` applies to the target `measure` alone.

    `main` is the target to put first. By default, the grades decide.
    """
    scored, skipped = {}, {}
    main = main or leading_target(held_out.grades, measure)
    for target in _available_targets(held_out.grades, measure, main):
        try:
            scored[target] = score_cases(held_out, target, threshold if target == measure else None)
        except NothingToPredict as error:
            skipped[target] = str(error)
    if not scored:
        raise NothingToPredict(next(iter(skipped.values())))
    other_runs = []
    for repeat in repeats:
        with suppress(NothingToPredict):
            other_runs.append(compare_all(repeat, measure, threshold, resamples=0))
    tables: dict[str, xr.Dataset] = {}
    qualities, predictions = {}, {}
    for target, cases in scored.items():
        # With two raters, every measure of the votes says only whether they differ.
        same = [name for name in tables if cases.target.is_same_event(scored[name].target)]
        if same and count_readings(held_out.grades).max() <= 2 and target != "second":
            skipped[target] = f"With two raters, it is the same event as {same[0]}."
            continue
        repeated = [run.tables[target] for run in other_runs if target in run.tables]
        tables[target] = widened(auc_table(cases, resamples, seed), repeated)
    for name, model in held_out.models.items():
        if model.uses_readings:
            predictions[name] = held_out_predictions(held_out, name, seed=seed)
            table = predictions[name].metrics(resamples, seed)
            qualities[name] = widened(table, [run.qualities[name] for run in other_runs])
    return Comparisons(held_out, scored, tables, skipped, qualities, predictions, other_runs)


def _available_targets(grades: xr.Dataset, measure: str, main: str) -> list[str]:
    if holds_masks(grades):
        return list(MASK_TARGETS)
    if holds_measurements(grades):
        return ["pairs", "second", "first_two"] if states_order(grades) else ["pairs", "second"]
    ordered = "grade_value" in grades
    measures = [name for name in MEASURES if ordered or name != "variance"]
    targets = [main, "pairs", measure, *measures, "second"]
    if states_order(grades):
        targets.append("first_two")
    if "adjudicated" in grades:
        targets += ["majority", "median"] if ordered else ["majority"]
    return list(dict.fromkeys(targets))


def default_score(names: Collection[str]) -> str:
    return next((name for name in _PREFERRED_SCORES if name in names), next(iter(names)))


def choose_score(
    validation: dict[str, xr.Dataset],
    grades: xr.Dataset,
    target: str,
    threshold: float | None,
    seed: int,
) -> str:
    """Choose the default score, unless another is significantly better on the validation cases."""
    default = default_score(validation)
    unmarked = {name: without_marks(ds) for name, ds in validation.items()}
    held_out = align_held_out(unmarked, grades)
    # The recorded rates of dispute for each rater were estimated partly on these very cases.
    models = {name: model.without_rater_effects() for name, model in held_out.models.items()}
    held_out = replace(held_out, sources=dict(models))
    try:
        scored = score_cases(held_out, target, threshold, with_entropy=False)
    except NothingToPredict:
        return default
    table = auc_table(scored, seed=seed)
    better = [name for name in validation if beats(table, name, default)]
    return max(better, key=lambda name: value_at(table, "auc", score=name), default=default)

"""From the predictions of a study's extra ensembles to its evidence."""

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.labels import locate
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.answer import DISTANCE, unfamiliar_table
from ensunc.evaluate.curve import curve_of
from ensunc.evaluate.repeats import widened
from ensunc.evaluate.targets import leading_target
from ensunc.measures.resample import RESAMPLES
from ensunc.study.arms import MAIN, Arm, Arms
from ensunc.study.evidence import Evidence
from ensunc.study.withhold import Kind, nearest_distance

# By an arm's name, the held-out predictions of each method that could be trained in it.
ArmResults = dict[str, dict[str, xr.Dataset]]


def judge_evidence(arms: Arms, results: ArmResults) -> Evidence:
    target, methods = leading_target(arms.grades, arms.plan.measure), arms.plan.methods
    repeats = [results[arm.name] for arm in arms.runs[1:] if list(results[arm.name]) == methods]
    withheld = None
    if arms.kind and arms.withheld and results[arms.withheld[0].name]:
        first, *others = (
            _withheld(arms, arm, arms.kind, results[arm.name], target)
            for arm in arms.withheld
            if results[arm.name]
        )
        withheld = widened(first, others).assign_attrs(kind=arms.kind.description)
        del withheld.attrs["finding"]
    return Evidence(_curve(arms, results, target) if arms.curve else None, withheld, repeats)


def _curve(arms: Arms, results: ArmResults, target: str) -> pd.DataFrame:
    tested = arms.grades.case.values[np.sort(np.concatenate(arms.judged.rows("test")))]
    frames = []
    for method, whole in results[MAIN].items():
        trained = [arm for arm in arms.curve if method in results[arm.name]]
        by_cases = {arm.training_cases: results[arm.name][method] for arm in trained}
        rows = locate(tested, whole.case.values, "the results")
        by_cases[arms.judged.training_cases] = whole.isel(case=rows)
        points = curve_of(by_cases, arms.grades, target, arms.plan.threshold)
        frames.append(points.assign(method=method))
    return pd.concat(frames, ignore_index=True)


def _withheld(
    arms: Arms, arm: Arm, kind: Kind, predictions: dict[str, xr.Dataset], target: str
) -> xr.Dataset:
    held_out, distance = align_held_out(predictions, arm.grades), np.empty(len(kind.cases))
    for train, test in zip(arm.rows("train"), arm.rows("test"), strict=True):
        distance[test] = nearest_distance(arms.points, train, test)
    rows = locate(held_out.grades.case.values, arm.grades.case.values, "the grades")
    resamples = RESAMPLES if arm is arms.withheld[0] else 0
    baseline = {DISTANCE: distance[rows]}
    return unfamiliar_table(
        held_out, kind.cases[rows], baseline, target, arm.plan.threshold, resamples
    )

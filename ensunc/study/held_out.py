"""Predict each stage's test cases as soon as it is trained, and pool the folds' predictions."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from ensunc.config.routing import BASE
from ensunc.data.labels import locate
from ensunc.data.maps import concat_maps, is_by_case
from ensunc.data.marks import OUT_OF_RANGE, SEEN_CASE, with_seen_groups
from ensunc.grades.votes import case_variables
from ensunc.inputs.base import Inputs
from ensunc.storage.files import digest
from ensunc.training.history import history_of
from ensunc.training.run import TrainedStage
from ensunc.training.saved import build_manifest
from ensunc.training.stages import MAIN, Stage

# These attributes of predictions differ from fold to fold.
_PER_FOLD = (
    *("temperatures", "epochs_trained", "validation", "data_digest"),
    *("rater_pairs", "rater_offsets"),
)


@dataclass(frozen=True)
class StageOutput:
    """What a study keeps of a trained stage, whose weights then need not stay in memory."""

    stage: Stage
    # A first stage has no predictions.
    test: xr.Dataset | None = None
    # Only stages of the main experiment have these three.
    validation: xr.Dataset | None = None
    history: xr.Dataset | None = None
    manifest: dict[str, object] | None = None


def predict_held_out(trained: TrainedStage, inputs: Inputs) -> StageOutput:
    stage, predictor = trained.stage, trained.predictor
    test = validation = None
    if stage.name != BASE:
        test = _with_cases(trained.predict("test"), "test", trained, inputs)
    if stage.experiment != MAIN:
        return StageOutput(stage, test)
    if stage.name != BASE and trained.validation is not None:
        validation = _with_cases(trained.validation, "validation", trained, inputs)
    history = history_of(predictor.members)
    return StageOutput(stage, test, validation, history, build_manifest(predictor))


def _with_cases(ds: xr.Dataset, part: str, trained: TrainedStage, inputs: Inputs) -> xr.Dataset:
    """Give the predictions of one part of the split their ids, their fold and their marks."""
    stage = trained.stage
    grades, rows = stage.targets.cases, stage.targets.rows(part)
    out_of_range = np.zeros(len(rows), dtype=bool)
    if stage.experiment == MAIN:
        out_of_range = trained.predictor.encoder.out_of_range(inputs.take(rows))
    variables = {"split": np.full(len(rows), part, dtype=object), OUT_OF_RANGE: out_of_range}
    if "fold" in grades:
        variables["fold"] = np.full(len(rows), stage.fold, dtype=np.int32)
    ds = ds.assign({name: ("case", values) for name, values in variables.items()})
    seen = np.full(len(rows), part != "test")
    return ds.assign_coords({"case": grades["case"].values[rows], SEEN_CASE: ("case", seen)})


def join_cases(parts: list[xr.Dataset]) -> xr.Dataset:
    maps = [name for name, variable in parts[0].variables.items() if is_by_case(variable)]
    joined = xr.concat(
        [part.drop_vars(maps) for part in parts],
        "case",
        data_vars="minimal",
        coords="minimal",
        compat="override",
        join="exact",
    )
    return joined.assign({name: concat_maps([x.variables[name] for x in parts]) for name in maps})


def pool_folds(folds: list[xr.Dataset], grades: xr.Dataset) -> xr.Dataset:
    """Join the folds' predictions in the order of the grades, and add the cases' columns."""
    ds = join_cases(folds)
    rows = locate(ds.case.values, grades.case.values, "the grades")
    columns = case_variables(grades.isel(case=np.sort(rows))).data_vars
    ds = ds.isel(case=np.argsort(rows))
    if not ds[OUT_OF_RANGE].any():
        ds = ds.drop_vars(OUT_OF_RANGE)
    ds = ds.assign({name: variable for name, variable in columns.items() if name not in ds})
    if "fold" in grades:
        by_fold = [
            {key: each.attrs[key] for key in _PER_FOLD if key in each.attrs} for each in folds
        ]
        ds.attrs = {key: value for key, value in ds.attrs.items() if key not in _PER_FOLD}
        ds = with_seen_groups(ds, frozenset())  # They too differ from fold to fold.
        data_digest = digest([attrs["data_digest"] for attrs in by_fold])
        ds.attrs |= {"folds": by_fold, "data_digest": data_digest}
    return ds

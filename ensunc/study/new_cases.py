"""What a finished study does with cases: predict them, and say which to refer."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
import xarray as xr

from ensunc.analysis.consensus_inputs import grade_model
from ensunc.analysis.rater_model import rater_model
from ensunc.data.findings import as_result
from ensunc.data.labels import positions
from ensunc.data.marks import SEEN_CASE
from ensunc.data.netcdf import appending, load
from ensunc.evaluate.comparisons import default_score
from ensunc.inputs.base import Inputs
from ensunc.inputs.multimodal import images_in
from ensunc.measures.spread import blocks
from ensunc.models.predictor import Predictor
from ensunc.objectives import objective_class
from ensunc.predictions.layout import DIMS, Layout
from ensunc.progress import bar
from ensunc.runs.folder import RunFolder
from ensunc.runs.outputs import check_output
from ensunc.study.gather import join_cases

BLOCK = 8192
# Predictions by finding, which is "" in a study of one, and then by method.
ByFinding = dict[str, dict[str, xr.Dataset]]


def predictions(
    predictors: dict[str, dict[str, Predictor]],
    inputs: Inputs,
    device: torch.device,
    progress: bool,
) -> Iterator[ByFinding]:
    """By finding and method, a block of cases at a time. A block is embedded once."""
    first = next(iter(next(iter(predictors.values())).values()))
    inputs = first.accept(inputs, progress)
    if progress and (images := images_in(inputs)):
        print(images.describe(), flush=True)
    with bar(len(inputs), "predicting", "case", progress) as shown:
        for rows in blocks(len(inputs), 1, BLOCK):
            block = inputs.take(rows)
            yield {
                finding: {
                    method: predictor.predict(block, device, progress, check=predictor is first)
                    for method, predictor in of_finding.items()
                }
                for finding, of_finding in predictors.items()
            }
            shown.update(len(block))


def write_predictions(every: Iterator[ByFinding], methods: list[str], out: Path) -> dict[str, Path]:
    paths = {method: out / f"{method}.nc" for method in methods}
    for path in (out, *paths.values()):
        check_output(path)
    with ExitStack() as files:
        append = {method: files.enter_context(appending(path)) for method, path in paths.items()}
        for block in every:
            for method in methods:
                append[method](
                    as_result({n: each[method] for n, each in block.items() if method in each})
                )
    return paths


def method_of(folder: RunFolder, asked: str | None, read: bool, for_promise: bool = False) -> str:
    """With folds, every test case had a say in the study's choice, so a promise cannot use it."""
    methods = folder.plan.methods
    if asked in methods:
        return str(asked)
    if for_promise and folder.plan.folds:
        of_grades = [
            name for name in methods if objective_class(name).layout is not Layout.LOW_HIGH
        ]
        return default_score((of_grades or methods) if read else methods)
    return folder.choice().method(read)


def reference(folder: RunFolder, method: str, for_new_cases: bool) -> xr.Dataset:
    """The cases that set cut-offs: predicted by the same members, which never trained on them."""
    ds = load(folder.validation(method))
    if for_new_cases and folder.plan.folds:
        ds = join_cases([_first_fold(part) for part in (ds, load(folder.held_out(method)))])
    return _with_readings(ds, folder.grades)


def test_cases(folder: RunFolder, method: str, for_new_cases: bool) -> xr.Dataset:
    """Those that the members which will refer have not even stopped on."""
    ds = load(folder.held_out(method))
    return _with_readings(
        _first_fold(ds) if for_new_cases and folder.plan.folds else ds, folder.grades
    )


def every_case(folder: RunFolder, method: str) -> xr.Dataset:
    """All the study's grades, with its held-out predictions. The other cases are marked as seen."""
    grades, held_out = folder.grades, grade_model(rater_model(load(folder.held_out(method))))
    rows = positions(grades["case"].values, held_out.ds["case"].values)
    probability = np.where(rows[:, None] < 0, 1 / held_out.mean.shape[1], held_out.mean[rows])
    ds = grades.assign(probability=(DIMS, probability[None])).assign_attrs(
        data_digest="", method="uvc"
    )
    return ds.assign_coords({"class": held_out.ds["class"].values, SEEN_CASE: ("case", rows < 0)})


def _first_fold(ds: xr.Dataset) -> xr.Dataset:
    return ds.isel(case=ds.fold.values == 0)


def _with_readings(ds: xr.Dataset, grades: xr.Dataset) -> xr.Dataset:
    return ds.assign(
        {name: v.variable for name, v in grades.data_vars.items() if v.dims == ("reading",)}
    )

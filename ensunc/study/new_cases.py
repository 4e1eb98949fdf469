"""What a finished study does with cases: predict them, and say which to refer."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import torch
import xarray as xr

from ensunc.findings import as_tree
from ensunc.grades.votes import select_cases
from ensunc.inputs.base import Inputs
from ensunc.inputs.several import images_in
from ensunc.measures.spread import blocks
from ensunc.models.predictor import Predictor
from ensunc.progress import bar
from ensunc.results.netcdf import appending, load
from ensunc.study.folder import RunFolder
from ensunc.study.gather import join_cases
from ensunc.study.outputs import check_output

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


def as_result(datasets: Mapping[str, xr.Dataset]) -> xr.Dataset | xr.DataTree:
    return datasets[""] if "" in datasets else as_tree(datasets)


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


def reference(folder: RunFolder, method: str, for_new_cases: bool) -> xr.Dataset:
    """The cases that set cut-offs: predicted by the same members, which never trained on them."""
    ds = load(folder.validation(method))
    if for_new_cases and folder.plan.folds:
        ds = join_cases(
            [part.isel(case=part.fold.values == 0) for part in (ds, load(folder.held_out(method)))]
        )
    readings = select_cases(folder.grades, ds.case.values)
    return ds.assign(
        {name: v.variable for name, v in readings.data_vars.items() if v.dims == ("reading",)}
    )

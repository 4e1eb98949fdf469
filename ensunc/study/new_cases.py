"""Predict new cases with a finished study's ensembles, a block of cases at a time."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import torch
import xarray as xr

from ensunc.data.findings import as_result
from ensunc.data.netcdf import appending
from ensunc.inputs.base import Inputs
from ensunc.inputs.multimodal import images_in
from ensunc.measures.spread import blocks
from ensunc.models.predictor import Predictor
from ensunc.progress import bar

BLOCK = 8192
# Both of these are by finding, and then by method.
Predictors = dict[str, dict[str, Predictor]]
Block = dict[str, dict[str, xr.Dataset]]


def first_predictor(predictors: Predictors) -> Predictor:
    """All of a study's ensembles read the same inputs, so any one of them can check these."""
    by_method = next(iter(predictors.values()))
    return next(iter(by_method.values()))


def predict_blocks(
    predictors: Predictors, inputs: Inputs, device: torch.device, progress: bool
) -> Iterator[Block]:
    """A block's images are embedded only once, for all the ensembles."""
    first = first_predictor(predictors)
    inputs = first.accept(inputs, progress)
    if progress and (images := images_in(inputs)):
        print(f"The inputs are {images.describe()}.", flush=True)
    with bar(len(inputs), "predicting", "case", progress) as shown:
        for rows in blocks(len(inputs), 1, BLOCK):
            cases = inputs.take(rows)
            block: Block = {finding: {} for finding in predictors}
            for finding, by_method in predictors.items():
                for method, predictor in by_method.items():
                    check = predictor is first
                    block[finding][method] = predictor.predict(cases, device, progress, check)
            yield block
            shown.update(len(cases))


def write_blocks(predicted: Iterator[Block], paths: dict[str, Path]) -> None:
    """`paths` has a file for each method."""
    with ExitStack() as files:
        append = {method: files.enter_context(appending(path)) for method, path in paths.items()}
        for block in predicted:
            for method in paths:
                by_finding = {name: each[method] for name, each in block.items() if method in each}
                append[method](as_result(by_finding))

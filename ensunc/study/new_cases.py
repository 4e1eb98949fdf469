"""Predict new cases with a finished study's ensembles, a block of cases at a time."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
import xarray as xr

from ensunc.analysis.maps import decompose_maps
from ensunc.data.findings import as_result
from ensunc.data.maps import MapStore, read_case
from ensunc.data.netcdf import appending, load_dataset
from ensunc.inputs.base import Inputs
from ensunc.inputs.images.collection import Images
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
    # Maps are kept on disk, and must all be padded to one shape.
    block_size = len(inputs) if first.settings.on_masks else BLOCK
    with bar(len(inputs), "predicting", "case", progress) as shown:
        for rows in blocks(len(inputs), 1, block_size):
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


def write_viewer_files(predictions: Path, images: Images) -> None:
    """Write a folder of files for each kind of map, beside the predictions of these images."""
    with load_dataset(predictions) as ds:
        store, structures = MapStore(), ds["class"].values[1:]
        folders = ["probability"]
        if len(structures) > 1:
            folders = [f"probability-{number}" for number in range(1, len(structures) + 1)]
        for row in range(ds.sizes["case"]):
            mean = read_case(ds.variables["probability"], row, ["member", "class"]).mean(0)
            store.append(
                mask=mean.argmax(0).astype(np.int8), **dict(zip(folders, mean[1:], strict=True))
            )
        maps = decompose_maps(ds, "entropy")[["aleatoric", "epistemic"]]
        for name in ("mask", *folders):
            maps[name] = store.variable(name, ["case"])
        for kind, values in maps.data_vars.items():
            images.write(values, predictions.parent / str(kind))

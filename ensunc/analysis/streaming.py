"""Decompose the predictions in files of any size, one block of cases at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.decompose import columns_to_keep, decompose_block, decompose_finding
from ensunc.data.findings import one_finding
from ensunc.data.marks import with_marks
from ensunc.data.netcdf import appending, case_blocks, lists_findings, open_lazily
from ensunc.errors import InputError
from ensunc.hints import Measure
from ensunc.predictions.dataset import as_predictions, predictions_only
from ensunc.predictions.layout import extra_dims
from ensunc.predictions.read import (
    NETCDF,
    as_dataset,
    is_native_format,
    netcdf_array,
    read_predictions,
)
from ensunc.predictions.regression import is_regression
from ensunc.storage.files import existing
from ensunc.storage.writing import atomic_write
from ensunc.tables.write import guarded


def _read_blocks(paths: Sequence[Path], options: dict[str, Any]) -> Iterator[xr.Dataset]:
    if len(paths) > 1 or "members" in options or paths[0].suffix.lower() not in NETCDF:
        yield one_finding(read_predictions(list(paths), **options))
        return
    with open_lazily(paths[0]) as ds:
        if is_regression(ds) and "variable" not in options:
            yield from case_blocks(ds, paths[0])
            return
        if is_native_format(ds, options.get("variable")):
            is_map = extra_dims(ds.probability)
            predictions = predictions_only(ds)
            predictions = predictions if is_map else as_predictions(predictions)
            yield from case_blocks(predictions.assign(columns_to_keep(ds, predictions)), paths[0])
            return
        array = netcdf_array(ds, paths[0], options.get("variable"), options.get("dims"))
        for block in case_blocks(array.to_dataset(), paths[0]):
            values = block[array.name]
            if "member" not in block.dims:
                values = values.expand_dims("member")
            yield as_dataset(values, paths[0], options.get("logits", False), options.get("classes"))


def has_findings(paths: Sequence[str], options: Mapping[str, object]) -> bool:
    if options.keys() & {"finding", "findings"}:
        return True
    path = existing(paths[0])
    if path.suffix.lower() not in NETCDF:
        return False
    with open_lazily(path) as ds:
        return lists_findings(ds) or "finding" in ds.dims


def decompose_files(
    paths: Sequence[str], out: str | None, measure: Measure | None, **options: Any
) -> tuple[int, pd.Series]:
    """Write the parts to a NetCDF or CSV file.

    Returns the number of cases, and the parts' means. Their `attrs` hold the `measure` and any
    `units`.
    """
    files = [existing(path) for path in paths]
    cases = 0
    sums = pd.Series(dtype=float)
    with ExitStack() as stack:
        csv_path = append = None
        if out and out.lower().endswith(".csv"):
            csv_path = stack.enter_context(atomic_write(out))
        elif out:
            append = stack.enter_context(appending(out))
        for block in _read_blocks(files, options):
            if "probability" not in block and not is_regression(block):
                raise InputError(
                    "Scores outside 0 to 1 can be ranked by `ensunc compare`, but not split. "
                    "Calibrate them, or drop those models."
                )
            if "case" not in block.coords:
                block = block.assign_coords(case=np.arange(cases, cases + block.sizes["case"]))
            map_dims = [] if is_regression(block) else extra_dims(block.probability)
            if map_dims and csv_path:
                raise InputError("Maps do not fit in a table. End the name of `out` with .nc.")
            if map_dims or not cases or is_regression(block):
                parts = decompose_finding(block, measure)
            else:
                parts = decompose_block(block, measure or "entropy")
            parts = with_marks(parts, block, even_if_none=True)  # Every block has the same columns.
            result = parts.assign(columns_to_keep(block, parts))
            if csv_path:
                columns = dict.fromkeys(["case", *result.data_vars, *result.coords])
                table = pd.DataFrame({name: result[name].values for name in columns})
                guarded(table).to_csv(csv_path, mode="a", header=not cases, index=False)
            elif append:
                append(result)
            cases += parts.sizes["case"]
            sums = sums.add(parts.mean(map_dims).sum().to_pandas(), fill_value=0)
        if not cases:
            raise InputError(f"{files[0]} holds no cases. Check that it is the right file.")
    means = sums[list(parts.data_vars)] / cases
    means.attrs = parts.attrs | parts["total"].attrs
    return cases, means

"""`ensunc decompose`: the split of a file of any size, a block of cases at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.decompose import decompose, unchecked_parts
from ensunc.data.marks import with_marks
from ensunc.data.netcdf import appending, case_blocks, lists_findings, open_lazily
from ensunc.errors import InputError
from ensunc.hints import Measure
from ensunc.predictions.dataset import as_predictions, predictions_only
from ensunc.predictions.layout import further_dims
from ensunc.predictions.read import NETCDF, as_dataset, is_own, netcdf_array, read_predictions
from ensunc.storage.files import existing
from ensunc.storage.writing import atomic_write
from ensunc.tables.write import guarded


def _pieces(paths: Sequence[Path], options: dict[str, Any]) -> Iterator[xr.Dataset]:
    if len(paths) > 1 or "members" in options or paths[0].suffix.lower() not in NETCDF:
        yield read_predictions(list(paths), **options)
        return
    with open_lazily(paths[0]) as ds:
        if is_own(ds, options.get("variable")):
            is_map = further_dims(ds.probability)
            own = predictions_only(ds)
            yield from case_blocks(own if is_map else as_predictions(own), paths[0])
            return
        array = netcdf_array(ds, paths[0], options.get("variable"), options.get("dims"))
        for piece in case_blocks(array.to_dataset(), paths[0]):
            block = (
                piece[array.name]
                if "member" in piece.dims
                else piece[array.name].expand_dims("member")
            )
            yield as_dataset(block, paths[0], options.get("logits", False), options.get("classes"))


def has_findings(paths: Sequence[str], options: Mapping[str, object]) -> bool:
    if options.keys() & {"finding", "findings"}:
        return True
    if (path := existing(paths[0])).suffix.lower() not in NETCDF:
        return False
    with open_lazily(path) as ds:
        return lists_findings(ds) or "finding" in ds.dims


def decompose_files(
    paths: Sequence[str], out: str | None, measure: Measure, **options: Any
) -> tuple[int, pd.Series]:
    """Write the parts to a NetCDF or CSV file. Returns the number of cases and the parts' means."""
    files = [existing(path) for path in paths]
    cases, sums = 0, pd.Series(dtype=float)
    with ExitStack() as stack:
        as_csv = bool(out and out.lower().endswith(".csv"))
        write: Any = out and stack.enter_context(atomic_write(out) if as_csv else appending(out))
        for piece in _pieces(files, options):
            if "probability" not in piece:
                raise InputError(
                    "Scores outside 0 to 1 can be ranked by `ensunc compare`, but not split. "
                    "Calibrate them, or drop those models."
                )
            if "case" not in piece.coords:
                piece = piece.assign_coords(case=np.arange(cases, cases + piece.sizes["case"]))
            further = further_dims(piece.probability)
            if further and as_csv:
                raise InputError("Maps do not fit in a table. End the name of --out with .nc.")
            checked = further or not cases
            parts = (
                decompose(piece, measure=measure) if checked else unchecked_parts(piece, measure)
            )
            parts = with_marks(parts, piece, even_if_none=True)  # Every block has the same columns.
            if as_csv:
                table = pd.DataFrame(
                    {
                        name: parts[name].values
                        for name in dict.fromkeys(["case", *parts.data_vars, *parts.coords])
                    }
                )
                guarded(table).to_csv(write, mode="a", header=not cases, index=False)
            elif write:
                write(parts)
            cases, sums = (
                cases + parts.sizes["case"],
                sums.add(parts.mean(further).sum().to_pandas(), fill_value=0),
            )
        if not cases:
            raise InputError(f"{files[0]} holds no cases. Check that it is the right file.")
    return cases, sums[list(parts.data_vars)] / cases

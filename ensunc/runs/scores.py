"""`scores.nc`: each held-out case's scores and uncertainty, for someone who has only xarray."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.regression_model import RegressionModel
from ensunc.data.findings import UNNAMED
from ensunc.data.netcdf import open_lazily, save
from ensunc.errors import InputError, warn
from ensunc.evaluate.align import HeldOut
from ensunc.evaluate.scored import case_score
from ensunc.grades.answers import count_readings, pair_disagreement, unit_of
from ensunc.grades.votes import case_columns_of, holds_masks, holds_measurements

_TITLE = "Disagreement scores and uncertainty of held-out cases"
_DESCRIPTIONS = {
    "score": "disagreement score before any reading; higher means more likely to be disputed",
    "total": "entropy of the mean prediction of the members",
    "aleatoric": "mean entropy of the members' predictions",
    "epistemic": "total minus aleatoric entropy",
    "pairs_differing": "observed share of the case's pairs of readings that differ",
    "readings": "number of readings",
    "recommended": "1 for the model that the study recommends for unread cases",
}


_FOR_MASKS = {name: text for name, text in _DESCRIPTIONS.items() if name != "pairs_differing"} | {
    "score": "expected 1 - IoU between two readers",
    "disagreement": "observed mean 1 - IoU between two readers",
}
_FOR_MEASUREMENTS = _DESCRIPTIONS | {
    "score": "chance that two readers differ by more than the tolerance",
    "predicted_value": "mean of the members' predicted means",
    "total": "variance of one reading",
    "aleatoric": "mean of the members' predicted variances",
    "epistemic": "variance of the members' predicted means",
}
_COMMENTS = {
    "grades": "uvc is a classifier, panel a model of several raters' votes, and dup predicts "
    "directly whether disagreement is high. The entropies of dup are about that prediction, and "
    "those of the others are about the grade.",
    "masks": "The entropies of uvc and panel are summed over the pixels, and divided by the "
    "predicted size plus 1. Those of dup are about its predicted disagreement.",
    "measurements": "The variances of uvc and panel are in the squared unit of the readings. dup "
    "predicts no value, and has the entropies of its predicted disagreement instead, in bits.",
}


def scores_of(held_out: HeldOut, target: str, threshold: float, recommended: str) -> xr.Dataset:
    """The dimension is "model", because xarray's `sel` takes "method" for an argument."""
    models, grades = held_out.models, held_out.grades
    by_method = {"score": [case_score(model, target, threshold) for model in models.values()]}
    for part in ("total", "aleatoric", "epistemic"):
        by_method[part] = [model.uncertainty[part] for model in models.values()]
    observed = "disagreement" if holds_masks(grades) else "pairs_differing"
    ds = xr.Dataset(
        {name: (("model", "case"), np.array(rows)) for name, rows in by_method.items()},
        {"model": np.array(list(models), dtype=object), "case": grades["case"].values},
    ).assign(
        {
            observed: ("case", pair_disagreement(grades)),
            "readings": ("case", count_readings(grades)),
            "recommended": ("model", [int(name == recommended) for name in models]),
        }
    )
    for name in case_columns_of(grades):
        ds[f"column_{name}" if name in (*ds.variables, "finding") else name] = grades[name].variable
    if holds_measurements(grades):
        means = [
            x.mean if isinstance(x, RegressionModel) else np.nan * x.score()
            for x in models.values()
        ]
        ds = ds.assign(predicted_value=(("model", "case"), np.array(means)))
        ds.attrs |= {"tolerance": grades.attrs["tolerance"], "unit": unit_of(grades)}
    return ds


def write_scores(by_finding: Mapping[str, xr.Dataset], path: Path) -> None:
    """Several findings get a dimension, and not a group each, so that `open_dataset` shows all."""
    if path.exists() and not _is_ours(path):
        warn(f"{path} holds something else, so the study's scores were not written there.")
        return
    ds = by_finding.get(UNNAMED)
    if ds is None:
        findings = pd.Index(list(by_finding), name="finding", dtype=object)
        computed = [each[list(_DESCRIPTIONS)] for each in by_finding.values()]
        ds = xr.concat(computed, findings, join="outer")
        first = next(iter(by_finding.values())).drop_vars(_DESCRIPTIONS).drop_dims("model")
        ds = ds.merge(first.reindex(case=ds["case"], fill_value=""))
    descriptions, comment = _DESCRIPTIONS, _COMMENTS["grades"]
    if "tolerance" in ds.attrs:
        descriptions, comment = _FOR_MEASUREMENTS, _COMMENTS["measurements"]
    elif "disagreement" in ds and "pairs_differing" not in ds:
        descriptions, comment = _FOR_MASKS, _COMMENTS["masks"]
    for name, description in descriptions.items():
        units = {"units": "bit"} if "entropy" in description else {}
        ds[name].attrs = {"long_name": description} | units
    save(ds.assign_attrs(title=_TITLE, comment=comment), path)


def _is_ours(path: Path) -> bool:
    try:
        with open_lazily(path) as ds:
            return ds.attrs.get("title") == _TITLE
    except InputError:
        return False

"""Measure how repeatable an ensemble's epistemic entropy is, and how well it is sized."""

import pandas as pd
import xarray as xr

from ensunc.analysis.rater_model import RaterModel
from ensunc.evaluate.align import HeldOut
from ensunc.evaluate.members import spearman, split_halves
from ensunc.grades.votes import holds_masks
from ensunc.measures.reliability import Reliability, Repeatability, Size
from ensunc.measures.significance import FEWEST_CASES, FEWEST_GROUPS


def reliability_of(
    held_out: HeldOut, reseeded: xr.Dataset | None = None, curve: pd.DataFrame | None = None
) -> Reliability | None:
    """Judge the classifier, if there is one with several members.

    `reseeded` holds its correlation with a second ensemble that has another seed.
    """
    method = held_out.classifier
    if method is None or held_out.models[method].ds.sizes["member"] < 2:
        return None
    model = held_out.models[method]
    if model.ds.sizes["case"] < FEWEST_CASES:
        repeatability = None
    elif reseeded is not None and method in reseeded:
        repeatability = Repeatability(float(reseeded[method]))
    else:
        repeatability = _from_halves(model)
    size = None if curve is None else _size(curve[curve["method"] == method])
    is_plain = model.record.diversity == "seeds" and not holds_masks(held_out.grades)
    return Reliability(method, repeatability, size, is_plain)


def _from_halves(model: RaterModel) -> Repeatability | None:
    """Step the halves' correlation up to the whole ensemble, by the Spearman-Brown formula.

    A variance from n members has n - 1 degrees of freedom, and those count as the length.
    """
    halves = split_halves(model)
    if halves is None:
        return None
    correlation = max(spearman(*(half.uncertainty["epistemic"] for half in halves)), 0.0)
    members = model.ds.sizes["member"]
    length = (members - 1) / (members / 2 - 1)
    return Repeatability(length * correlation / (1 + (length - 1) * correlation), from_halves=True)


def _size(points: pd.DataFrame) -> Size | None:
    if len(points) < 2 or points["groups"].min() < FEWEST_GROUPS:
        return None
    first, last = points.iloc[0], points.iloc[-1]
    return Size(
        fewest=int(first["cases"]),
        most=int(last["cases"]),
        epistemic=float(first["epistemic"] - last["epistemic"]),
        log_loss=float(first["log_loss_gain"]),
        log_loss_low=float(first["log_loss_gain_low"]),
        log_loss_high=float(first["log_loss_gain_high"]),
    )

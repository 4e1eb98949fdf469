"""How well each score finds out-of-distribution cases, of a kind that training left out."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from ensunc.evaluate.align import HeldOut
from ensunc.evaluate.compare import auc_table
from ensunc.evaluate.scored import ScoredCases, case_score, entropy_scores
from ensunc.evaluate.targets import Target
from ensunc.grades.votes import group_codes
from ensunc.measures.resample import RESAMPLES


def unfamiliar_table(
    held_out: HeldOut,
    unfamiliar: np.ndarray,
    baselines: Mapping[str, np.ndarray],
    target: str,
    threshold: float,
    resamples: int = RESAMPLES,
) -> xr.Dataset:
    """Compare scores by their AUC for the cases that the mask `unfamiliar` marks.

    Each ensemble is represented by its disagreement score for `target`, and by its entropies.
    """
    scores: dict[str, np.ndarray] = {}
    for name, model in held_out.models.items():
        scores[name] = case_score(model, target, threshold)
        scores |= entropy_scores(name, model)
    is_unfamiliar = Target(
        "unfamiliar",
        case=np.arange(len(unfamiliar)),
        positive=unfamiliar.astype(float),
        negative=(~unfamiliar).astype(float),
        group=group_codes(held_out.grades),
    )
    return auc_table(ScoredCases(is_unfamiliar, scores | dict(baselines), held_out), resamples)

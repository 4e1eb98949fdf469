"""How much an ensemble's results depend on which members it has, and on how many."""

import numpy as np
import pandas as pd

from ensunc.analysis.choose_model import disagreement_model
from ensunc.analysis.rater_model import RaterModel
from ensunc.evaluate.auc import Ranking
from ensunc.evaluate.scored import ScoredCases, case_score
from ensunc.evaluate.targets import Target

_MOST_SIZES = 6
# Each half needs two members to have any epistemic uncertainty.
FEWEST_FOR_HALVES = 4


def _select_members(model: RaterModel, members: slice) -> RaterModel:
    return disagreement_model(model.ds.isel(member=members))


def spearman(first: np.ndarray, second: np.ndarray) -> float:
    return float(pd.DataFrame(np.transpose([first, second])).corr("spearman").iloc[0, 1])


def split_halves(model: RaterModel) -> tuple[RaterModel, RaterModel] | None:
    """Return two independent halves of the ensemble, if it has any."""
    size = model.ds.sizes["member"]
    if size < FEWEST_FOR_HALVES or model.record.drawn_together:
        return None
    middle = size // 4 * 2  # Members 2k and 2k + 1 have related case weights, so stay together.
    return _select_members(model, slice(middle)), _select_members(model, slice(middle, None))


def split_half_correlation(model: RaterModel, target: Target) -> dict[str, float] | None:
    """Correlate two halves of the ensemble, by their scores and by their epistemic entropy."""
    halves = split_halves(model)
    if halves is None:
        return None
    return {
        "score": spearman(*(case_score(half, target.name, target.threshold) for half in halves)),
        "epistemic": spearman(*(half.uncertainty["epistemic"] for half in halves)),
    }


def auc_by_ensemble_size(scored: ScoredCases, score: str, classifier: str) -> pd.DataFrame:
    """Tabulate, for the first few members, the AUC of a score and of the epistemic entropy.

    The column `bits` is the mean epistemic entropy.
    """
    models = scored.held_out.models
    target = scored.target
    largest = min(models[name].ds.sizes["member"] for name in (score, classifier))
    sizes = np.unique(np.linspace(min(2, largest), largest, _MOST_SIZES).round().astype(int))

    def auc(by_case: np.ndarray) -> float:
        values = by_case[target.case]
        return Ranking.from_scores(values, target.positive, target.negative, target.group).auc()

    rows = []
    for size in sizes:
        scorer = _select_members(models[score], slice(size))
        scores = case_score(scorer, target.name, target.threshold)
        smaller = _select_members(models[classifier], slice(size))
        epistemic = smaller.uncertainty["epistemic"]
        rows.append((size, auc(scores), auc(epistemic), smaller.epistemic_bits.mean()))
    return pd.DataFrame(rows, columns=["members", "score", "epistemic", "bits"])

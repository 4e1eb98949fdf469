"""How far an ensemble's figures depend on which members it has, and on how many."""

import numpy as np
import pandas as pd

from ensunc.analysis.rater_model import RaterModel, rater_model
from ensunc.evaluate.auc import Ranked
from ensunc.evaluate.scored import ScoredCases, case_score

_MOST_SIZES = 6
# Each half needs two members to have an epistemic part.
FEWEST_FOR_HALVES = 4


def _some(model: RaterModel, members: slice) -> RaterModel:
    return rater_model(model.ds.isel(member=members))


def _rankings(model: RaterModel, scored: ScoredCases) -> dict[str, np.ndarray]:
    score = case_score(model, scored.target.name, scored.target.threshold)
    return {"score": score, "epistemic": model.entropy["epistemic"]}


def between_halves(model: RaterModel, scored: ScoredCases) -> dict[str, float] | None:
    """Spearman's correlation between two halves of the members, for the score and its epistemic."""
    members = model.ds.sizes["member"]
    if members < FEWEST_FOR_HALVES:
        return None
    cut = members // 4 * 2  # Even, since members 2k and 2k + 1 have related weights.
    first, second = (
        _rankings(_some(model, half), scored) for half in (slice(cut), slice(cut, None))
    )
    return {
        name: float(pd.DataFrame([first[name], second[name]]).T.corr("spearman").iloc[0, 1])
        for name in first
    }


def by_members(scored: ScoredCases, score: str, classifier: str) -> pd.DataFrame:
    """With the first few members: the AUC of a score and of the epistemic part, and its mean."""
    models, target = scored.held_out.models, scored.target
    most = min(models[name].ds.sizes["member"] for name in (score, classifier))

    def auc(values: np.ndarray) -> float:
        ranked = Ranked.of(values[target.case], target.positive, target.negative, target.group)
        return float(ranked.metrics(np.ones((1, target.groups)))[0, 0])

    rows = []
    for members in np.unique(np.linspace(min(2, most), most, _MOST_SIZES).round().astype(int)):
        scores = case_score(_some(models[score], slice(members)), target.name, target.threshold)
        epistemic = _some(models[classifier], slice(members)).entropy["epistemic"]
        rows.append((members, auc(scores), auc(epistemic), epistemic.mean()))
    return pd.DataFrame(rows, columns=["members", "score", "epistemic", "bits"])

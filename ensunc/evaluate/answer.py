"""The central question: is the raters' disagreement the same as the model's own uncertainty?"""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from ensunc.evaluate.align import HeldOut
from ensunc.evaluate.compare import auc_table
from ensunc.evaluate.scored import ScoredCases, case_score, entropy_scores
from ensunc.evaluate.targets import Target
from ensunc.grades.votes import group_codes
from ensunc.measures.resample import RESAMPLES
from ensunc.wording.comparison import beats, too_few

DISTANCE = "distance"


def unfamiliar_table(
    held_out: HeldOut,
    unfamiliar: np.ndarray,
    baselines: Mapping[str, np.ndarray],
    target: str,
    threshold: float,
    resamples: int = RESAMPLES,
) -> xr.Dataset:
    """How well each score, as it is for the `target`, finds the cases of a withheld kind."""
    scores: dict[str, np.ndarray] = {}
    for name, model in held_out.models.items():
        scores |= {name: case_score(model, target, threshold)} | entropy_scores(name, model)
    groups, cases = group_codes(held_out.grades), np.arange(len(unfamiliar))
    goal = Target("unfamiliar", cases, 1.0 * unfamiliar, 1.0 * ~unfamiliar, groups)
    return auc_table(ScoredCases(goal, scores | dict(baselines), held_out), resamples)


def answer(disputed: xr.Dataset, unfamiliar: xr.Dataset | None, score: str, epistemic: str) -> str:
    """The two comparisons of a disagreement score with epistemic uncertainty, in words."""
    sentences = [_better_at("disputed", disputed, score, epistemic)]
    if unfamiliar is not None:
        sentences.append(_better_at("unfamiliar", unfamiliar, score, epistemic))
        if beats(disputed, score, epistemic) and beats(unfamiliar, epistemic, score):
            sentences.insert(0, "Each is better at its own job.")
        if not too_few(unfamiliar) and unfamiliar.high.sel(score=epistemic) < 0.5:
            sentences.append(
                "The members even agree more on the unfamiliar cases than on the rest."
            )
        if beats(unfamiliar, DISTANCE, epistemic):
            distance = float(unfamiliar.auc.sel(score=DISTANCE))
            sentences.append(
                f"Plain distance from the training cases does better ({distance:.2f})."
            )
    return " ".join(sentences)


def _better_at(kind: str, table: xr.Dataset, score: str, epistemic: str) -> str:
    if too_few(table):
        return f"Too few were tested to say what finds {kind} cases; --folds would test more."
    names = {score: f"the disagreement score {score}", epistemic: "epistemic uncertainty"}
    first, second = sorted(names, key=lambda name: -float(table.auc.sel(score=name)))
    aucs = " against ".join(f"{float(table.auc.sel(score=name)):.2f}" for name in (first, second))
    start = f"{kind.capitalize()} cases are found"
    if not any(table.low.sel(score=name) > 0.5 for name in names):
        return f"{start} by neither {names[first]} nor {names[second]} beyond noise (AUC {aucs})."
    if beats(table, first, second):
        return f"{start} better by {names[first]} than by {names[second]} (AUC {aucs})."
    return f"{start} by {names[first]} and by {names[second]} alike, within noise (AUC {aucs})."

"""The score by which cases are referred, as `ensunc.score` gives it, in torch."""

from math import comb
from typing import cast

import torch
from torch import Tensor, nn

from ensunc.errors import InputError
from ensunc.hints import MeasureOrPairs
from ensunc.losses.base import spread_of
from ensunc.measures.mixture import high_histograms
from ensunc.measures.spread import need_order
from ensunc.models.mixtures import between_raters, disagreement_of, safe_log
from ensunc.models.predictor import Predictor
from ensunc.predictions.layout import Layout

_MOST_HISTOGRAMS = 20_000
_FORMULAS = {
    "pairs": "1 - sum(p ** 2)",
    "disagree": "1 - sum(p ** 2)",
    "entropy": "-sum(p * log2(p))",
    "variance": "sum(p * class_values ** 2) - sum(p * class_values) ** 2",
}


def score_formula(layout: Layout, measure: MeasureOrPairs) -> str | None:
    """Write the score in terms of p, the members' mean probability, if it is a function of p."""
    if layout is Layout.MIXTURE:
        return None
    return "p[1]" if layout is Layout.LOW_HIGH else _FORMULAS[measure]


class Score(nn.Module):
    def __init__(self, predictor: Predictor, measure: MeasureOrPairs) -> None:
        super().__init__()
        self.layout, self.measure = predictor.objective.layout, measure
        scale = predictor.objective.scale
        values = need_order(scale.value_array, measure) if measure == "variance" else None
        self.values = None if values is None else nn.Buffer(torch.tensor(values).float())
        if self.layout is not Layout.MIXTURE or measure == "pairs":
            return
        raters = cast(int, predictor.provenance["raters"])
        if comb(raters + scale.size - 1, raters) > _MOST_HISTOGRAMS:
            raise InputError(
                f"{raters} raters can share their votes among {scale.size} grades in too many ways "
                "for a module to add up. Use the method dup, or train with a smaller panel."
            )
        threshold = predictor.settings.high_threshold
        high, log_ways = high_histograms(raters, scale.size, measure, threshold, values)
        self.high = nn.Buffer(torch.tensor(high.T).float())
        self.log_ways = nn.Buffer(torch.tensor(log_ways).float())

    def forward(self, predicted: dict[str, Tensor]) -> Tensor:
        mean = predicted["probability"].mean(0)
        if self.layout is Layout.LOW_HIGH:
            return mean[:, 1]
        if self.layout is Layout.GRADES:
            if self.measure == "pairs":
                return disagreement_of(mean)
            return spread_of(mean, self.measure, self.values)
        if self.measure == "pairs":
            return between_raters(predicted)
        log_chances = safe_log(predicted["component_probability"]) @ self.high + self.log_ways
        return (predicted["component_weight"] * log_chances.exp().sum(-1)).sum(-1).mean(0)

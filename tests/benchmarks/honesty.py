"""Epistemic entropy against the true excess loss, and AUCs against their ceiling, on mixtures."""

import numpy as np
from scipy.special import rel_entr
from sklearn.metrics import roc_auc_score

import ensunc

SHAPES = [(3, 5), (5, 4), (10, 4), (3, 5), (5, 4)]


def epistemic_and_excess(cases, diversity):
    """In bits, each summed over five mixtures, for ten members and three raters."""
    sums = np.zeros(2)
    for seed, shape in enumerate(SHAPES):
        mixture = ensunc.GaussianMixture.random(*shape, seed=seed)
        model = ensunc.Ensemble(members=10, diversity=diversity, progress=False)
        new = mixture.sample(2000, seed=1)[0]
        ds = model.fit(*mixture.sample(cases, raters=3)).predict(new)
        best, mean = mixture.truth(new).probability.values[0], ds.probability.values.mean(0)
        sums += (
            ensunc.decompose(ds).epistemic.mean(),
            rel_entr(best, mean).sum(1).mean() / np.log(2),
        )
    return sums


def gaps_to_the_ceiling(method, diversity):
    for shape in SHAPES[:3]:
        mixture = ensunc.GaussianMixture.random(*shape)
        new, votes = mixture.sample(8000, seed=1)
        model = ensunc.Ensemble(method, threshold=0.5, diversity=diversity, progress=False)
        score = ensunc.score(model.fit(*mixture.sample(10_000)).predict(new))
        high, ceiling = (
            ensunc.disagreement(votes) > 0.5,
            ensunc.score(mixture.truth(new), threshold=0.5),
        )
        yield round(roc_auc_score(high, ceiling) - roc_auc_score(high, score), 4)


if __name__ == "__main__":
    for diversity in ("bootstrap", "seeds"):
        for cases in (300, 1000, 10_000):
            epistemic, excess = epistemic_and_excess(cases, diversity)
            print(
                f"{diversity}, {cases} cases: ratio {epistemic / excess:.2f}, excess {excess:.4f}"
            )
        for method in ("dup", "panel"):
            print(
                f"{diversity}, {method} under its ceiling by",
                *gaps_to_the_ceiling(method, diversity),
            )

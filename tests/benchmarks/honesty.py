"""Epistemic entropy on simulations whose truth is known, and AUCs against their ceiling."""

import warnings

import numpy as np
import xarray as xr
from scipy.special import expit, rel_entr
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import ensunc

SHAPES = [(3, 5), (5, 4), (10, 4), (3, 5), (5, 4)]


def epistemic_and_excess(cases, diversity):
    """In bits, each summed over five mixtures, for five members and three raters."""
    sums = np.zeros(2)
    for seed, shape in enumerate(SHAPES):
        mixture = ensunc.GaussianMixture.random(*shape, seed=seed)
        model = ensunc.Ensemble(diversity=diversity, progress=False)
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


def _entropy(model, x):
    return ensunc.decompose(model.predict(x)).epistemic.values


def repeatability(method, diversity):
    """The rank correlation between two seeds, on 1,000 cases of a mixture."""
    mixture = ensunc.GaussianMixture.random(5, 4)
    data, new = mixture.sample(1000, raters=3), mixture.sample(500, seed=1)[0]
    options = {"diversity": diversity, "progress": False}
    models = [ensunc.Ensemble(method, seed=seed, **options).fit(*data) for seed in (0, 1)]
    return spearmanr(*(_entropy(model, new) for model in models))[0]


def far_cases(method, diversity, width):
    """The AUC for cases that lie far out along the very direction that decides the grade."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, width)) + rng.normal(size=(1000, 1))
    share = expit(2 * x[:600].mean(1))
    votes = rng.multinomial(3, np.c_[share, 1 - share])
    model = ensunc.Ensemble(method, diversity=diversity, progress=False).fit(x[:600], votes)
    is_far = np.arange(400) % 2
    return roc_auc_score(is_far, _entropy(model, x[600:] + 8 * is_far[:, None]))


def useless_features(method, width, group_size):
    """The mean epistemic entropy where three raters always agree on what no feature shows.

    The cases of a group look alike, and have the same grade.
    """
    rng, group = np.random.default_rng(0), np.arange(5000) // group_size
    x = rng.normal(size=(5000, width))[group] + 0.5 * rng.normal(size=(5000, width))
    votes = 3 * np.eye(2, dtype=int)[rng.integers(2, size=5000)[group]]
    grades = xr.Dataset({"votes": (("case", "grade"), votes), "group": ("case", group)})
    model = ensunc.Ensemble(method, progress=False).fit(x[:4000], grades.isel(case=slice(4000)))
    return _entropy(model, x[4000:]).mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for design in ((10, 1), (384, 1), (384, 20)):
        print("useless", design, *(f"{useless_features(m, *design):.4f}" for m in ("uvc", "panel")))
    for diversity in ("laplace", "bootstrap", "seeds"):
        print(f"{diversity}:")
        for cases in (300, 1000, 10_000):
            epistemic, excess = epistemic_and_excess(cases, diversity)
            print(f"  {cases} cases: ratio {epistemic / excess:.2f}, excess {excess:.4f}")
        print(f"  two seeds {repeatability('uvc', diversity):.2f}")
        print("  far cases", *(f"{far_cases('uvc', diversity, width):.2f}" for width in (3, 200)))
        for method in ("dup", "panel"):
            print(f"  {method} under its ceiling by", *gaps_to_the_ceiling(method, diversity))

"""The Gaussian mixtures of Raghu et al. (2019), with their exact answers."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import xarray as xr

from ensunc.errors import InputError, require_at_least
from ensunc.hints import ArrayLike
from ensunc.measures.checks import softmax
from ensunc.measures.spread import blocks

_MOST_DIMENSIONS = 12


@dataclass(frozen=True)
class GaussianMixture:
    """Raters see a point o and grade it by the Gaussian it came from; the model sees only abs(o).

    Args:
        means: Those of the Gaussians (gaussian, dimension), which have unit variance.

    >>> mixture = GaussianMixture.random(dimensions=3, gaussians=5)
    >>> x, votes = mixture.sample(100)
    >>> x.shape, votes.shape, mixture.truth(x).sizes["component"]
    ((100, 3), (100, 5), 8)
    """

    means: ArrayLike

    @classmethod
    def random(cls, dimensions: int, gaussians: int, seed: int = 0) -> "GaussianMixture":
        """Equal weights, unit variance, and means drawn from N(0, 1 / dimensions).

        Args:
            dimensions, gaussians: How many features, and how many grades.
            seed: Of the means.
        """
        require_at_least("dimensions", dimensions, 1)
        require_at_least("gaussians", gaussians, 2)
        return cls(np.random.default_rng(seed).normal(0, dimensions**-0.5, (gaussians, dimensions)))

    def _log_density(self, o: np.ndarray) -> np.ndarray:
        """For each Gaussian, up to a term that depends on |o| alone."""
        means = np.asarray(self.means, dtype=float)
        return o @ means.T - (means**2).sum(1) / 2

    def sample(
        self, cases: int, raters: int | ArrayLike = 5, seed: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Features abs(o) (case, dimension) and simulated votes (case, grade).

        Args:
            cases: How many.
            raters: A number, or one for each case.
            seed: Of the cases and their votes.
        """
        rng, means = np.random.default_rng([seed, 1]), np.asarray(self.means, dtype=float)
        o = means[rng.integers(len(means), size=cases)] + rng.normal(size=(cases, means.shape[1]))
        return np.abs(o), rng.multinomial(np.asarray(raters), softmax(self._log_density(o)))

    def truth(self, x: np.ndarray, raters: int = 5) -> xr.Dataset:
        """The exact `panel` dataset: a component for each pattern of signs that o may have had.

        Its `score` is the ceiling for any model, and its `hidden` part is the true bias of UVC.

        Args:
            x: Features from `sample`.
            raters: The size of the panel that `score` is about.
        """
        if x.shape[1] > _MOST_DIMENSIONS:
            raise InputError(
                f"The exact answer sums 2^{x.shape[1]} terms. Use at most {_MOST_DIMENSIONS} "
                "dimensions."
            )
        signs = np.array(list(product((1, -1), repeat=x.shape[1])))
        joint = np.empty((len(x), len(signs), len(self.means)), dtype=np.float32)
        for block in blocks(len(x), joint[0].size):
            log_density = self._log_density(x[block, None] * signs)
            joint[block] = softmax(log_density.reshape(len(log_density), -1)).reshape(
                log_density.shape
            )
        weight, p = joint.sum(2), joint.sum(1, dtype=float)
        joint /= np.maximum(weight, np.float32(1e-37))[..., None]
        return xr.Dataset(
            {
                "probability": (("member", "case", "class"), p[None]),
                "component_weight": (("member", "case", "component"), weight[None]),
                "component_probability": (("member", "case", "component", "class"), joint[None]),
                "grade_value": ("grade", np.arange(len(self.means), dtype=float)),
            },
            attrs={"method": "panel", "raters": raters},
        )

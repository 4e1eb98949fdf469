"""The Gaussian mixtures of Raghu et al. (2019), with their exact answers."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import xarray as xr

from ensunc.errors import InputError, require_at_least
from ensunc.hints import ArrayLike
from ensunc.measures.checks import softmax
from ensunc.measures.spread import blocks

_MAX_DIMENSIONS = 12


@dataclass(frozen=True)
class GaussianMixture:
    """Simulated raters who see more than the model does (Raghu et al., 2019).

    A point o is drawn from a mixture of Gaussians with equal weights and unit variance. Raters see
    o, and draw their grade from the posterior over the Gaussians. The model sees only ``abs(o)``.

    Parameters
    ----------
    means : array_like
        The means of the Gaussians, as (gaussian, dimension).

    Examples
    --------
    >>> mixture = GaussianMixture.random(dimensions=3, gaussians=5)
    >>> x, votes = mixture.sample(100)
    >>> x.shape, votes.shape, mixture.truth(x).sizes["component"]
    ((100, 3), (100, 5), 8)
    """

    means: ArrayLike

    @classmethod
    def random(cls, dimensions: int, gaussians: int, seed: int = 0) -> "GaussianMixture":
        """Make a mixture whose means are drawn from N(0, 1 / dimensions).

        Parameters
        ----------
        dimensions : int
            The number of features.
        gaussians : int
            The number of Gaussians, which is also the number of grades.
        seed : int, default 0
            The seed of the means.

        Returns
        -------
        GaussianMixture
        """
        require_at_least("dimensions", dimensions, 1)
        require_at_least("gaussians", gaussians, 2)
        return cls(np.random.default_rng(seed).normal(0, dimensions**-0.5, (gaussians, dimensions)))

    def _log_density(self, o: np.ndarray) -> np.ndarray:
        """Each Gaussian's log density, up to a term that depends on |o| alone."""
        means = np.asarray(self.means, dtype=float)
        return o @ means.T - (means**2).sum(1) / 2

    def sample(
        self, cases: int, raters: int | ArrayLike = 5, seed: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw cases, and simulate the votes of their raters.

        Parameters
        ----------
        cases : int
            The number of cases.
        raters : int or array_like, default 5
            The number of raters, for all cases or for each.
        seed : int, default 0
            The seed of the cases and their votes.

        Returns
        -------
        x : numpy.ndarray
            The features ``abs(o)``, as (case, dimension).
        votes : numpy.ndarray
            The number of votes, as (case, grade).
        """
        rng = np.random.default_rng([seed, 1])
        means = np.asarray(self.means, dtype=float)
        o = means[rng.integers(len(means), size=cases)] + rng.normal(size=(cases, means.shape[1]))
        return np.abs(o), rng.multinomial(np.asarray(raters), softmax(self._log_density(o)))

    def truth(self, x: np.ndarray, raters: int = 5) -> xr.Dataset:
        """Compute the exact predictions, in the form of a `panel` dataset.

        Parameters
        ----------
        x : numpy.ndarray
            Features (case, dimension) from `sample`, with at most 12 dimensions.
        raters : int, default 5
            The size of the panel that `score` is about.

        Returns
        -------
        xarray.Dataset
            `probability` (member, case, class), `component_weight` (member, case, component) and
            `component_probability` (member, case, component, class), for one member. There is a
            component for each pattern of signs that o may have had.

        Notes
        -----
        No model can beat this dataset's `score`, and its `hidden` part is the true bias of UVC.
        """
        if x.shape[1] > _MAX_DIMENSIONS:
            raise InputError(
                f"The exact answer sums 2^{x.shape[1]} terms. Use at most {_MAX_DIMENSIONS} "
                "dimensions."
            )
        signs = np.array(list(product((1, -1), repeat=x.shape[1])))
        joint = np.empty((len(x), len(signs), len(self.means)), dtype=np.float32)
        for block in blocks(len(x), joint[0].size):
            log_density = self._log_density(x[block, None] * signs)
            posterior = softmax(log_density.reshape(len(log_density), -1))
            joint[block] = posterior.reshape(log_density.shape)
        weight = joint.sum(2)
        p = joint.sum(1, dtype=float)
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

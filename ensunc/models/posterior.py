"""`Posterior`: spreads the members' predictions as far as the training data leave them open.

Networks that differ only in their seeds end up nearly alike. So each member's outputs get one draw
from the posterior of a Gaussian process, which `training/laplace.py` fits. The members' mean stays
what the networks predicted, except that it is less sure far outside the training data.
"""

from dataclasses import dataclass, fields
from pathlib import Path

import torch
from torch import Tensor

from ensunc.config.settings import WIDE
from ensunc.measures.spread import blocks
from ensunc.models.mixtures import above_zero, disagreement_of, move_mixture, safe_log
from ensunc.models.tensors import State, read_state, write_state
from ensunc.storage.files import damaged

# A logit with this variance already makes each member nearly certain of a different class.
_MOST_VARIANCE = 25.0
# How fast the variance grows with distance. More would find unfamiliar cases a little better, and
# would tell less well which familiar ones are mispredicted.
_GROWTH = 1.5
# Members that happen to coincide for a case are not pulled apart without limit.
_MOST_SCALE = 10.0
_BALANCING_STEPS = 30
# Far from the data, up to this share of a prediction is spread evenly over the classes. That never
# changes the likeliest class, which matters because extreme cases are often the sickest.
_MOST_DOUBT = 0.25
# One or two strays must not hide unfamiliar cases, but a rare kind of case counts as familiar.
_CASES_BEYOND_EDGE = 2


@dataclass(frozen=True)
class Basis:
    """The process's basis functions: a constant, the inputs, and random Fourier features of them.

    Wide inputs are first folded into fewer columns (a count sketch), which keeps their distances.
    """

    # The column that each input is added to, and the factor that it is multiplied by.
    columns: Tensor
    factors: Tensor
    frequencies: Tensor
    phases: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        folded = x.new_zeros(x.shape[0], len(self.frequencies))
        folded = folded.scatter_add(1, self.columns.expand_as(x), x * self.factors)
        waves = torch.cos(folded @ self.frequencies.to(x) + self.phases)
        constant = folded.new_ones(x.shape[0], 1)
        return torch.cat([constant, folded, waves * (2 / len(self.phases)) ** 0.5], dim=1)


@dataclass(frozen=True)
class Distance:
    """How far a case lies from the centre of the training cases, in their standard deviations.

    It is the logarithm of the mean square of the leading `width` inputs, standardised.
    """

    width: int
    median: Tensor
    spread: Tensor
    # All but a few of the training cases are nearer than this.
    edge: Tensor
    # The variance grows with distance from here on.
    onset: Tensor

    @classmethod
    def fit(cls, x: Tensor, width: int) -> "Distance":
        logs = _log_mean_square(x[:, :width])
        median, upper = logs.quantile(logs.new_tensor([0.5, 0.84]))
        edge = logs.kthvalue(max(1, len(logs) - _CASES_BEYOND_EDGE)).values
        spread = (upper - median).clamp(min=0.05)
        edge = ((edge - median) / spread).clamp(min=2.5)
        # With few inputs, the process itself grows unsure away from the data. With many, every case
        # is far from all the others, and the process can hardly tell an unusual one from the rest.
        onset = edge.new_tensor(-1) if x.shape[1] >= WIDE else edge.clone()
        return cls(width, median, spread, edge, onset)

    def __call__(self, x: Tensor) -> Tensor:
        return (_log_mean_square(x[:, : self.width]) - self.median) / self.spread

    def factor(self, distance: Tensor) -> Tensor:
        """What the variance of a case at this distance is multiplied by."""
        return (_GROWTH * (distance - self.onset).clamp(0, 50)).exp()


def _log_mean_square(x: Tensor) -> Tensor:
    return (x.square().mean(1) + 0.01).log()


@dataclass(frozen=True)
class Posterior:
    basis: Basis
    distance: Distance
    # A square root of the covariance of the basis functions' coefficients.
    root: Tensor
    # Each member's standard normal draw (member, basis function, class).
    draws: Tensor

    def spread(self, predicted: dict[str, Tensor], x: Tensor) -> dict[str, Tensor]:
        """Change the variables (member, case, ...) that were predicted for the inputs `x`."""
        per_case = len(self.root) + sum(each[:, :1].numel() for each in predicted.values())
        pieces = [
            self.spread_block({name: each[:, rows] for name, each in predicted.items()}, x[rows])
            for rows in blocks(len(x), per_case, 1 << 21)
        ]
        return {name: torch.cat([piece[name] for piece in pieces], dim=1) for name in predicted}

    def spread_block(self, predicted: dict[str, Tensor], x: Tensor) -> dict[str, Tensor]:
        """Do so for cases that fit in memory together, in the precision of the predictions."""
        x = x.to(next(iter(predicted.values())))
        distance = self.distance(x)[:, None]
        loadings = self.basis(x) @ self.root.to(x)
        deviation = loadings.norm(dim=1, keepdim=True)
        variance = deviation**2 * self.distance.factor(distance)
        if "mean" in predicted:
            drawn = (loadings / deviation) @ self.draws.to(x)
            return _spread_means(predicted, drawn[..., 0], variance[:, 0])

        # Members cannot differ around a mean that is certain, which far from the data it often is.
        doubt = _MOST_DOUBT * (1 - (self.distance.edge - distance).clamp(max=0).exp())
        p = predicted["probability"]
        p = (1 - doubt) * p + doubt / p.shape[-1]
        logits, mean = safe_log(p), p.mean(0)

        variance = variance.clamp(max=_MOST_VARIANCE)
        drawn = (loadings / deviation * variance.sqrt()) @ self.draws.to(x)
        # A few draws would give each case too much or too little spread, by chance. So their
        # spread is scaled to what very many would have.
        expected = _spread_of(logits, mean) + variance * disagreement_of(mean)[:, None]
        moved = logits + drawn
        scale = (expected / above_zero(_spread_of(moved, mean))).sqrt()
        scale = scale.clamp(max=_MOST_SCALE)
        probability = _with_mean((moved - moved.mean(0)) * scale, mean)
        if "component_weight" not in predicted:
            return {"probability": probability}
        return move_mixture(predicted, probability)

    def tensors(self) -> State:
        named = {"root": self.root, "draws": self.draws} | vars(self.basis) | vars(self.distance)
        return {name: tensor for name, tensor in named.items() if name != "width"}

    @classmethod
    def from_tensors(cls, state: State, width: int) -> "Posterior":
        basis = Basis(*(state[field.name] for field in fields(Basis)))
        distance = Distance(width, *(state[field.name] for field in fields(Distance)[1:]))
        return cls(basis, distance, state["root"], state["draws"])

    def save(self, path: Path) -> None:
        write_state(path, self.tensors() | {"width": torch.tensor(self.distance.width)}, {})

    @classmethod
    def load(cls, path: Path) -> "Posterior":
        state, _ = read_state(path)
        try:
            return cls.from_tensors(state, int(state["width"]))
        except KeyError as error:
            raise damaged(path, f"it has no {error}") from error


def _spread_means(
    predicted: dict[str, Tensor], drawn: Tensor, variance: Tensor
) -> dict[str, Tensor]:
    """Add standard normal draws (member, case) to a measurement's means, for this `variance`.

    The networks' variances were fitted to their errors, so they hold the epistemic part already.
    It is taken out of them, up to half of what they do not ascribe to the raters.
    """
    means, variances = predicted["mean"], predicted["variance"]
    variance = variance.minimum(_MOST_VARIANCE * variances.mean(0))
    moved = means + drawn * variance.sqrt()
    epistemic = means.var(0, correction=0) + variance
    scale = (epistemic / above_zero(moved.var(0, correction=0))).sqrt()
    unexplained = variances - predicted.get("rater_variance", 0)
    return predicted | {
        "mean": means.mean(0) + (moved - moved.mean(0)) * scale,
        "variance": variances - variance.minimum(unexplained / 2),
    }


def _spread_of(logits: Tensor, mean: Tensor) -> Tensor:
    """Return twice the epistemic entropy (case, 1) that these logits give, to second order."""
    deviations = logits - logits.mean(0)
    deviations = deviations - (mean * deviations).sum(-1, keepdim=True)
    return (mean * deviations.square()).sum(-1, keepdim=True).mean(0)


def _with_mean(deviations: Tensor, mean: Tensor) -> Tensor:
    """Return the members' probabilities that have this mean, and logits that differ as given.

    Rows and columns are rescaled in turn, as in Sinkhorn's algorithm.
    """
    p = (safe_log(mean) + deviations).softmax(-1)
    for _ in range(_BALANCING_STEPS):
        p = p * (mean / above_zero(p.mean(0)))
        p = p / p.sum(-1, keepdim=True)
    return p

"""`Posterior`: spreads the members' predictions as far as the training data leave them open.

Networks that differ only in their seeds end up nearly alike. So each member's logits get one draw
from the posterior of a Gaussian process, which `training/laplace.py` fits. The members' mean stays
what the networks predicted, except for cases far outside the training data.
"""

from dataclasses import dataclass, fields
from pathlib import Path

import torch
from torch import Tensor

from ensunc.config.settings import WIDE
from ensunc.measures.spread import blocks
from ensunc.models.mixtures import TINY, between_raters, disagreement_of, move_mixture, safe_log
from ensunc.models.tensors import read_state, write_state
from ensunc.storage.files import damaged

# A logit with this variance already makes each member nearly certain of a different class.
_MOST_VARIANCE = 25.0
# How fast the variance grows with distance. More would find unfamiliar cases a little better, and
# would tell less well which familiar ones are mispredicted.
_GROWTH = 1.5
# Members that happen to coincide for a case are not pulled apart without limit.
_MOST_SCALE = 10.0
_BALANCING_STEPS = 30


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
        folded = x.new_zeros(len(x), len(self.frequencies))
        folded = folded.index_add(1, self.columns, x * self.factors).double()
        waves = torch.cos(folded @ self.frequencies.double() + self.phases)
        constant = folded.new_ones(len(x), 1)
        return torch.cat([constant, folded, waves * (2 / len(self.phases)) ** 0.5], dim=1)


@dataclass(frozen=True)
class Distance:
    """How far a case lies from the centre of the training cases, in their standard deviations.

    It is the logarithm of the mean square of the leading `width` inputs, standardised.
    """

    width: Tensor
    median: Tensor
    spread: Tensor
    # Nearly all the training cases are nearer than this.
    edge: Tensor
    # The variance grows with distance from here on.
    onset: Tensor

    @classmethod
    def fit(cls, x: Tensor, width: int) -> "Distance":
        logs = _log_mean_square(x[:, :width])
        median, upper, edge = logs.quantile(logs.new_tensor([0.5, 0.84, 0.995]))
        spread = (upper - median).clamp(min=0.05)
        edge = ((edge - median) / spread).clamp(min=2.5)
        # With few inputs, the process itself grows unsure away from the data. With many, every case
        # is far from all the others, and the process can hardly tell an unusual one from the rest.
        onset = edge.new_tensor(-1) if x.shape[1] >= WIDE else edge.clone()
        return cls(torch.tensor(width), median, spread, edge, onset)

    def __call__(self, x: Tensor) -> Tensor:
        return (_log_mean_square(x[:, : int(self.width)]) - self.median) / self.spread

    def factor(self, distance: Tensor) -> Tensor:
        """What the variance of a case at this distance is multiplied by."""
        return (_GROWTH * (distance - self.onset).clamp(0, 50)).exp()


def _log_mean_square(x: Tensor) -> Tensor:
    return (x.double().square().mean(1) + 0.01).log()


@dataclass(frozen=True)
class Posterior:
    basis: Basis
    distance: Distance
    # A square root of the covariance of the basis functions' coefficients.
    root: Tensor
    # Each member's standard normal draw (member, basis function, class).
    draws: Tensor
    # What predictions fall back to far from the data: the classes' shares in training and, for a
    # panel, the mean chance that two raters differ.
    shares: Tensor
    usual_disagreement: Tensor

    def spread(self, predicted: dict[str, Tensor], x: Tensor) -> dict[str, Tensor]:
        """Change the variables (member, case, ...) that were predicted for the inputs `x`."""
        per_case = len(self.root) + sum(each[:, :1].numel() for each in predicted.values())
        pieces = [
            self._spread({name: each[:, rows] for name, each in predicted.items()}, x[rows])
            for rows in blocks(len(x), per_case, 1 << 21)
        ]
        return {name: torch.cat([piece[name] for piece in pieces], dim=1) for name in predicted}

    def _spread(self, predicted: dict[str, Tensor], x: Tensor) -> dict[str, Tensor]:
        log_p = safe_log(predicted["probability"])
        distance = self.distance(x)[:, None]
        trust = (self.distance.edge - distance).clamp(max=0).exp()
        logits = trust * log_p + (1 - trust) * safe_log(self.shares)
        mean = logits.softmax(-1).mean(0)

        loadings = self.basis(x) @ self.root.double()
        deviation = loadings.norm(dim=1, keepdim=True)
        variance = (deviation**2 * self.distance.factor(distance)).clamp(max=_MOST_VARIANCE)
        drawn = (loadings / deviation * variance.sqrt()) @ self.draws.double()
        # A few draws would give each case too much or too little spread, by chance. So their
        # spread is scaled to what very many would have.
        expected = _spread_of(logits, mean) + variance * disagreement_of(mean)[:, None]
        moved = logits + drawn
        scale = (expected / _spread_of(moved, mean).clamp(min=TINY)).sqrt()
        scale = scale.clamp(max=_MOST_SCALE)
        probability = _with_mean((moved - moved.mean(0)) * scale, mean)
        if "component_weight" not in predicted:
            return {"probability": probability}
        disagreement = between_raters(predicted).lerp(self.usual_disagreement, 1 - trust[:, 0])
        return move_mixture(predicted, probability, disagreement)

    def save(self, path: Path) -> None:
        state = dict(vars(self))
        basis, distance = state.pop("basis"), state.pop("distance")
        write_state(path, state | vars(basis) | vars(distance), {})

    @classmethod
    def load(cls, path: Path) -> "Posterior":
        state, _ = read_state(path)
        try:
            basis = Basis(*(state[field.name] for field in fields(Basis)))
            distance = Distance(*(state[field.name] for field in fields(Distance)))
            return cls(basis, distance, *(state[field.name] for field in fields(cls)[2:]))
        except KeyError as error:
            raise damaged(path, f"it has no {error}") from error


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
        p = p * (mean / p.mean(0).clamp(min=TINY))
        p = p / p.sum(-1, keepdim=True)
    return p

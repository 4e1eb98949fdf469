"""`replay`: what each policy of reading would have got right, for each budget."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from ensunc.analysis.consensus_inputs import consensus_inputs, grade_model
from ensunc.data.findings import datasets_of, each_finding, is_tree
from ensunc.data.labels import locate_grades
from ensunc.errors import InputError
from ensunc.evaluate import policies
from ensunc.evaluate.align import HeldOut, align_held_out
from ensunc.evaluate.reference import (
    Deck,
    adjudicated_in,
    deal,
    majority,
    voters_in,
)
from ensunc.grades.votes import as_grades, as_readings, group_codes
from ensunc.hints import Grades, Predictions
from ensunc.latent_class.readings import Readings
from ensunc.measures.resample import RESAMPLES, Draws, bootstrap
from ensunc.wording.replay import MODEL, TWICE, saving, training_cost

BUDGETS = (1.0, 1.25, 1.5, 2.0, 3.0)


def replay(
    ds: Predictions,
    grades: Grades | None = None,
    budgets: Sequence[float] = BUDGETS,
    *,
    reference_raters: Sequence[str] | None = None,
    seed: int = 0,
) -> xr.Dataset:
    """Play held-out cases' recorded readings back, and judge the labels that each policy ends with.

    The policies are `random`; `twice`, which reads each case twice and arbitrates; `disagreement`;
    `epistemic`; and `label`, as in `refer`. All read every case once before any twice, and all get
    their labels from `consensus` on the played and the training readings. `model` reads nothing.

    The reference is the adjudicated grade or, without one, the majority of readings that are set
    aside. No reading that voted in it is played, and nothing is fitted to it.

    Args:
        ds: Predictions of the grades. Cases that they have seen are not played.
        grades: All grades, training cases included. By default the votes in `ds`.
        budgets: Mean readings a case.
        reference_raters: The raters who voted in the adjudicated grade or, if there is none, whose
            majority is the reference. By default any whose majority it plainly is.
        seed: Of the order of the readings, and of the intervals.

    Returns:
        By `policy` and `budget`: the labels' `error` with `low` and `high` of its 95% interval, the
        error that their confidence `stated`, the `majority_error` of the same readings without any
        model, and the `readings` a case that were spent. `over_twice` is the error minus that of
        `twice` in full, with its paired interval. `attrs["finding"]` says what the best policy
        saves, and `attrs["training"]` what the model's training cost.

    >>> from ensunc import GaussianMixture
    >>> mixture = GaussianMixture.random(3, 3)
    >>> x, votes = mixture.sample(300)
    >>> replay(mixture.truth(x), votes, [1, 2]).readings.sel(policy="label").values.tolist()
    [1.0, 2.0]
    """
    stops = _checked(budgets)
    if grades is not None and not is_tree(grades):
        grades = as_grades(grades)
    # A panel that voted did so on every finding, and together they show it best.
    graded = datasets_of(ds if grades is None else grades).values()
    with_votes = [
        as_grades(each) for each in graded if isinstance(each, xr.Dataset) and "votes" in each
    ]
    return _replay_each(ds, grades, stops, voters_in(with_votes, reference_raters), seed)


@each_finding
def _replay_each(
    ds: Predictions,
    grades: Grades | None,
    budgets: list[float],
    voters: list[str] | None,
    seed: int,
) -> xr.Dataset:
    return replay_held_out(align_held_out({MODEL: ds}, grades), MODEL, budgets, voters, seed)


def _checked(budgets: Sequence[float]) -> list[float]:
    try:
        values = np.unique(np.asarray(budgets, dtype=float))
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if not len(values) or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"budgets is {budgets!r}; give mean readings a case, such as 1, 1.5, 2.")
    return values.tolist()


def dealt(
    held_out: HeldOut, name: str, voters: list[str] | None, seed: int
) -> tuple[Deck, Readings, np.ndarray]:
    """The deck, the training cases' readings, and each grade's place in the model's classes."""
    model, grades = grade_model(held_out.models[name]), held_out.grades
    ballot = consensus_inputs(grades, model)
    place = locate_grades(grades["grade"].values, ballot.scale, "the predictions' classes")
    adjudicated = None if voters is None else adjudicated_in(grades)
    if adjudicated is not None:
        adjudicated = np.where(adjudicated >= 0, place[adjudicated], -1)
    training = as_readings(held_out.training)
    opinion = np.full((training.cases, len(ballot.scale)), np.nan)
    training = replace(training, grade=place[training.grade], opinion=opinion)
    classes = locate_grades(ballot.scale, model.ds["class"].values, "the predictions' classes")
    return deal(ballot.readings, adjudicated, voters, seed), training, classes


def replay_held_out(
    held_out: HeldOut,
    name: str,
    budgets: Sequence[float],
    voters: list[str] | None,
    seed: int,
    most_training: float = np.inf,
) -> xr.Dataset:
    """The habits are learnt with a sample of `most_training` cases, if there are more."""
    deck, training, classes = dealt(held_out, name, voters, seed)
    training = training.of_cases(
        np.random.default_rng(seed).permutation(training.cases) < most_training
    )
    model, judged = grade_model(held_out.models[name]), deck.judged
    once = policies.Labeller(deck, training)
    if min(budgets) >= 1:
        once.truth(judged.astype(int))
    # Each policy has a labeller of its own, so that none starts from what another has played.
    by_label = replace(once)
    every = {
        "random": policies.at_random(deck, seed),
        TWICE: policies.twice(deck, seed),
        "disagreement": policies.by_disagreement(deck, model, classes),
        "epistemic": policies.by_epistemic(model),
        "label": by_label.by_label,
    }
    if model.ds.sizes["member"] < 2:
        del every["epistemic"]
    outcomes: dict[str, list[np.ndarray]] = {}
    for policy, priority in every.items():
        labeller = by_label if policy == "label" else replace(once)
        stops = [*budgets, np.inf] if policy == TWICE else budgets
        outcomes[policy] = [
            _outcome(deck, labeller.posterior(taken), taken)
            for taken in policies.play(deck, priority, stops)
        ]
    usual = outcomes[TWICE].pop()
    alone = _outcome(deck, deck.readings.opinion, np.zeros(len(judged), dtype=int))
    outcomes[MODEL] = [alone] * len(budgets)
    table = _table(outcomes, usual, group_codes(held_out.grades)[judged], budgets, seed)
    table.attrs |= {"reference": deck.description, "training": training_cost(held_out)}
    return table.assign_attrs(finding=saving(table))


def _outcome(deck: Deck, posterior: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """For each judged case: its error, stated error, the majority's error and its readings."""
    label = posterior.argmax(1)
    right = deck.reference[np.arange(len(label)), label]
    by_majority = (majority(deck.played(taken).votes) * deck.reference).sum(1)
    by_majority[taken == 0] = np.nan
    return np.stack([1 - right, 1 - posterior.max(1), 1 - by_majority, taken])[:, deck.judged]


def _table(
    outcomes: dict[str, list[np.ndarray]],
    usual: np.ndarray,
    groups: np.ndarray,
    budgets: Sequence[float],
    seed: int,
) -> xr.Dataset:
    values = np.array(list(outcomes.values()))
    errors = np.vstack([values[:, :, 0].reshape(-1, len(groups)), usual[0]])
    draws = mean_draws(errors, groups, seed)
    error, extra = draws.estimate(lambda v: v[:-1]), draws.estimate(lambda v: v[:-1] - v[-1])
    columns = {
        "error": error.value,
        "low": error.low,
        "high": error.high,
        "stated": values[:, :, 1].mean(-1),
        "majority_error": values[:, :, 2].mean(-1),
        "readings": values[:, :, 3].mean(-1),
        "over_twice": extra.value,
        "over_twice_low": extra.low,
        "over_twice_high": extra.high,
    }
    return xr.Dataset(
        {
            name: (("policy", "budget"), each.reshape(values.shape[:2]))
            for name, each in columns.items()
        },
        {"policy": np.array(list(outcomes), dtype=object), "budget": list(budgets)},
        {"cases": len(groups), "twice_error": usual[0].mean(), "twice_readings": usual[3].mean()},
    )


def mean_draws(values: np.ndarray, groups: np.ndarray, seed: int) -> Draws:
    """The mean over cases of each row of values (row, case), with whole groups resampled."""
    codes = np.unique(groups, return_inverse=True)[1]
    sums, sizes = np.array([np.bincount(codes, row) for row in values]), np.bincount(codes)

    def means(counts: np.ndarray) -> np.ndarray:
        return sums @ counts.T / (counts @ sizes)

    return bootstrap(means, len(sizes), RESAMPLES, seed, 2_000_000 // len(sizes))

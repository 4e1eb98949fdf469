"""`replay`: how many labels each policy for spending readings would have got wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from ensunc.analysis.consensus_inputs import consensus_inputs, grade_model
from ensunc.analysis.rater_model import GradeModel
from ensunc.data.findings import datasets_of, each_finding, is_tree
from ensunc.data.labels import locate_grades
from ensunc.errors import InputError
from ensunc.evaluate import policies
from ensunc.evaluate.align import HeldOut, align_held_out
from ensunc.evaluate.reference import (
    ReadingPool,
    build_pool,
    majority_shares,
)
from ensunc.evaluate.reference_raters import resolve_reference_raters
from ensunc.evaluate.saving import with_saving
from ensunc.evaluate.targets import find_adjudicated, renumber
from ensunc.grades.votes import as_grades, as_readings, group_codes, reading_times
from ensunc.hints import Grades, Predictions
from ensunc.latent_class.readings import Readings
from ensunc.measures.resample import mean_draws
from ensunc.wording.replay import (
    MODEL,
    NO_MODEL,
    RANDOM,
    TWICE,
    describe_reference,
    describe_saving,
    describe_training_cost,
)

BUDGETS = (1.0, 1.25, 1.5, 2.0, 3.0)
MARGIN = 0.01


@dataclass(frozen=True)
class ReplayResult:
    """The numbers that `replay` returns, and where their reference came from."""

    table: xr.Dataset
    is_adjudicated: bool
    reference_raters: list[str]


class _Outcome(NamedTuple):
    """The result of one policy at one budget. Each field has a value for each judged case."""

    error: np.ndarray
    stated_error: np.ndarray
    majority_error: np.ndarray
    readings: np.ndarray


def replay(
    ds: Predictions,
    grades: Grades | None = None,
    budgets: Sequence[float] = BUDGETS,
    *,
    reference_raters: Sequence[str] | None = None,
    margin: float = MARGIN,
    seed: int = 0,
) -> xr.Dataset | xr.DataTree:
    """Replay the recorded readings of held-out cases under several policies, and judge the labels.

    A policy chooses which cases are read next: `random`; `twice`, which reads each case twice and
    arbitrates; and `disagreement`, `epistemic` and `label`, which prefer the cases with the most
    predicted disagreement, epistemic uncertainty and gain for the label (see `refer`). All read
    every case once before any twice, and all get their labels from `consensus` on the played and
    the training readings. There are two baselines: `no_model` is `label` without the predictions,
    and `model` reads nothing.

    Parameters
    ----------
    ds : Dataset, DataTree or array
        Predictions of the grades. Cases that the model has seen are not played.
    grades : Dataset, DataTree, DataFrame, path or array, optional
        All the grades, training cases included. By default, the votes in `ds`.
    budgets : sequence of float, default (1, 1.25, 1.5, 2, 3)
        The mean numbers of readings for each case at which the labels are judged.
    reference_raters : sequence of str, optional
        The raters who voted in the adjudicated grade or, if there is none, whose majority is the
        reference. By default, any raters whose majority the adjudicated grade clearly is.
    margin : float, default 0.01
        How many more wrong labels than double reading a cheaper policy may give, and still count as
        a saving. 0.01 is 1 percentage point. Choose it before looking at the result.
    seed : int, default 0
        The seed for the order of the readings, and for the intervals.

    Returns
    -------
    Dataset or DataTree
        By (`policy`, `budget`): `error`, the share of wrong labels, with the ends `low` and `high`
        of its 95% interval; `stated`, the error that the labels' confidence implies;
        `majority_error`, that of a plain majority of the same readings; `readings`, the mean number
        spent on a case; and `over_twice`, the error minus that of plain double reading with
        arbitration, with its paired interval. `over_twice_bound` is that interval's upper end after
        allowing for the choice among policies. All that depends on double reading is NaN if the
        data have too few readings to play it.

        `attrs["summary"]` gives the conclusion in words, and `attrs["finding"]` is an alias of it.
        The other attributes are `once_error`, `twice_error` and `twice_readings`, for plain single
        and double reading; `recorded_readings`, the mean number that could be played; `saving`, the
        share of the readings that is shown to be saved, or 0; its `saving_policy` and
        `saving_budget`; `model_helps` and `choice_helps`, which are 1 if that policy significantly
        beats `no_model` and `random`; the `reference`; and `training`, which says how many readings
        trained the model. Several findings give a tree with one such dataset for each.

    Raises
    ------
    InputError
        If the data have no independent reference for typical cases, or if the order of the readings
        matters and is unknown.

    Notes
    -----
    The reference is the adjudicated grade or, without one, the majority of readings that are set
    aside. No reading that voted in it is played, and nothing is fitted to it. Readings are played
    in the order that `read_grades` was given, or else at random, with any tie-break last.

    Examples
    --------
    >>> from ensunc import GaussianMixture
    >>> mixture = GaussianMixture.random(3, 3)
    >>> x, votes = mixture.sample(300)
    >>> replay(mixture.truth(x), votes, [1, 2]).readings.sel(policy="label").values.tolist()
    [1.0, 2.0]
    """
    budgets = _validate_budgets(budgets)
    if not 0 <= margin < 0.5:
        raise InputError(f"`margin` is {margin}. For 1 percentage point, give 0.01.")
    if grades is not None and not is_tree(grades):
        grades = as_grades(grades)
    # The same raters make the reference of every finding, so they are detected on all together.
    findings = [
        as_grades(finding)
        for finding in datasets_of(ds if grades is None else grades).values()
        if isinstance(finding, xr.Dataset) and "votes" in finding
    ]
    raters = resolve_reference_raters(findings, reference_raters)
    return _replay_finding(ds, grades, budgets, raters, margin, seed)


@each_finding
def _replay_finding(
    ds: Predictions,
    grades: Grades | None,
    budgets: list[float],
    reference_raters: list[str] | None,
    margin: float,
    seed: int,
) -> xr.Dataset | xr.DataTree:
    held_out = align_held_out({MODEL: ds}, None if grades is None else as_grades(grades))
    result = replay_held_out(held_out, MODEL, budgets, reference_raters, seed, margin)
    reference = describe_reference(result.is_adjudicated, result.reference_raters)
    summary = describe_saving(result.table, reference, result.is_adjudicated)
    return result.table.assign_attrs(
        reference=reference,
        training=describe_training_cost(held_out.grades, held_out.training),
        summary=summary,
        finding=summary,
    )


def _validate_budgets(budgets: Sequence[float]) -> list[float]:
    try:
        values = np.unique(np.asarray(budgets, dtype=float))
    except (TypeError, ValueError):
        values = np.array([])
    if not len(values) or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"`budgets` is {budgets!r}; give mean readings a case, such as 1, 1.5, 2.")
    return values.tolist()


def prepare_replay(
    held_out: HeldOut, name: str, reference_raters: list[str] | None, seed: int
) -> tuple[ReadingPool, Readings, GradeModel]:
    """Prepare a replay: the pool of readings, the training readings on its scale, and the model."""
    model = grade_model(held_out.models[name])
    grades = held_out.grades
    inputs = consensus_inputs(grades, model)
    in_scale = locate_grades(grades["grade"].values, inputs.scale, "the predictions' classes")
    adjudicated = None if reference_raters is None else find_adjudicated(grades)
    if adjudicated is not None:
        adjudicated = np.where(adjudicated >= 0, in_scale[adjudicated], -1)
    training = as_readings(held_out.training)
    no_predictions = np.full((training.cases, len(inputs.scale)), np.nan)
    training = replace(training, grade=in_scale[training.grade], probability=no_predictions)
    times = reading_times(grades)
    pool = build_pool(
        inputs.readings, times, inputs.scale, adjudicated, reference_raters or [], seed
    )
    return pool, training, model


def replay_held_out(
    held_out: HeldOut,
    name: str,
    budgets: Sequence[float],
    reference_raters: list[str] | None,
    seed: int,
    margin: float = MARGIN,
    most_training_cases: float = np.inf,
) -> ReplayResult:
    """Replay one finding with the model `name`.

    `reference_raters` comes from `resolve_reference_raters`. If there are more training cases than
    `most_training_cases`, a random sample of them is used to estimate the raters' accuracy.
    """
    pool, training, model = prepare_replay(held_out, name, reference_raters, seed)
    is_sampled = np.random.default_rng(seed).permutation(training.cases) < most_training_cases
    training = training.of_cases(is_sampled)
    with_model, without_model = (
        policies.Labeller(each, training) for each in (pool, pool.without_model())
    )
    once = pool.judged.astype(int)
    if min(budgets) >= 1:  # Every policy then starts with one reading of each case.
        with_model.fit(once)

    def run(start: policies.Labeller, policy: policies.Policy | None = None) -> list[_Outcome]:
        """Play a policy, or by default the labeller's own."""
        labeller = replace(start)  # So that no policy's fit starts from what another has read.
        rounds = policies.play(pool, policy or labeller.by_label, budgets)
        return [_judge_labels(pool, labeller.posterior(n_read), n_read) for n_read in rounds]

    not_played = _Outcome(*np.full((len(_Outcome._fields), pool.judged.sum()), np.nan))
    twice, twice_in_full = [not_played] * len(budgets), not_played
    if pool.allows_arbitration:
        double_reading = policies.double_reading_policy(pool, seed)
        twice = run(with_model, double_reading)
        twice_in_full = _judge_majority(pool, *policies.play(pool, double_reading, [np.inf]))
    outcomes = {
        RANDOM: run(with_model, policies.at_random(pool, seed)),
        TWICE: twice,
        "disagreement": run(with_model, policies.disagreement_policy(pool, model)),
    }
    if model.ds.sizes["member"] > 1:
        outcomes["epistemic"] = run(with_model, policies.epistemic_policy(model))
    outcomes["label"] = run(with_model)
    outcomes[NO_MODEL] = run(without_model)
    outcomes[MODEL] = [_judge_labels(pool, pool.readings.probability, 0 * once)] * len(budgets)
    groups = group_codes(held_out.grades)[pool.judged]
    table = _tabulate(outcomes, twice_in_full, groups, budgets, margin, seed).assign_attrs(
        once_error=_judge_majority(pool, once).error.mean(),
        recorded_readings=pool.readings.per_case[pool.judged].mean(),
    )
    return ReplayResult(table, pool.is_adjudicated, reference_raters or [])


def _judge_majority(pool: ReadingPool, n_read: np.ndarray) -> _Outcome:
    """Judge the plain majority of these readings, which owes nothing to any model."""
    outcome = _judge_labels(pool, majority_shares(pool.played(n_read).votes), n_read)
    return outcome._replace(error=outcome.majority_error)


def _judge_labels(pool: ReadingPool, posterior: np.ndarray, n_read: np.ndarray) -> _Outcome:
    correct = pool.reference[np.arange(len(posterior)), posterior.argmax(1)]
    majority_correct = (majority_shares(pool.played(n_read).votes) * pool.reference).sum(1)
    majority_correct[n_read == 0] = np.nan
    judged = pool.judged
    return _Outcome(
        error=1 - correct[judged],
        stated_error=1 - posterior.max(1)[judged],
        majority_error=1 - majority_correct[judged],
        readings=n_read[judged],
    )


def _tabulate(
    outcomes: dict[str, list[_Outcome]],
    twice_in_full: _Outcome,
    groups: np.ndarray,
    budgets: Sequence[float],
    margin: float,
    seed: int,
) -> xr.Dataset:
    cells = [outcome for by_budget in outcomes.values() for outcome in by_budget]
    # The baseline is the last row, so that it is resampled with the others.
    by_case, groups = np.array([cell.error for cell in (*cells, twice_in_full)]), renumber(groups)
    draws = mean_draws(by_case, groups, int(groups.max()) + 1, seed=seed)
    error = draws.estimate(lambda errors: errors[:-1])
    over_twice = draws.estimate(lambda errors: errors[:-1] - errors[-1])
    columns = {
        "error": error.value,
        "low": error.low,
        "high": error.high,
        "stated": np.mean([cell.stated_error for cell in cells], axis=1),
        "majority_error": np.mean([cell.majority_error for cell in cells], axis=1),
        "readings": np.mean([cell.readings for cell in cells], axis=1),
        "over_twice": over_twice.value,
        "over_twice_low": over_twice.low,
        "over_twice_high": over_twice.high,
    }
    shape = (len(outcomes), len(budgets))
    table = xr.Dataset(
        {name: (("policy", "budget"), values.reshape(shape)) for name, values in columns.items()},
        {"policy": np.array(list(outcomes), dtype=object), "budget": list(budgets)},
        {
            "cases": len(groups),
            "twice_error": twice_in_full.error.mean(),
            "twice_readings": twice_in_full.readings.mean(),
        },
    )
    errors = replace(draws, values=draws.values[:-1].reshape(*shape, -1))
    return with_saving(table, errors, draws.values[-1], margin)

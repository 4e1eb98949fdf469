import numpy as np
import pandas as pd
import pytest

import ensunc

METRICS = ["sensitivity", "specificity", "ppv", "npv"]


def by_counting(called, truth):
    right = called == truth
    return [right[part].mean() for part in (truth, ~truth, called, ~called)]


def simulated(rng, n=600, prevalence=0.3):
    """Grades 0 to 2, of which 1 and 2 are positive. `cautious` misses a third of the positives."""
    truth = rng.choice(3, n, p=[1 - prevalence, prevalence / 2, prevalence / 2])
    readings = {
        "cautious": np.where(rng.random(n) < 1 / 3, 0, truth),
        "eager": np.where(rng.random(n) < 0.2, 2, truth),
        "exact": truth,
    }
    logits = 2 * np.eye(3)[truth] + rng.normal(size=(n, 3))
    ds = ensunc.from_arrays(logits=logits[None], classes=[0, 1, 2], cases=range(n))
    return truth, pd.DataFrame(readings).assign(case=range(n)), ds


def read(table, **options):
    raters = ["cautious", "eager", "exact"]
    return ensunc.read_grades(table, raters=raters, classes=[0, 1, 2], **options)


def test_against_the_adjudicated_grade(rng):
    truth, table, ds = simulated(rng)
    result = ensunc.quality(ds, read(table.assign(adjudicated=truth)), cutoff=1).sel(metric=METRICS)
    called = ds.probability.values[0, :, 1:].sum(1) >= 0.5
    assert result.value.values == pytest.approx(by_counting(called, truth > 0))
    for rater in ("cautious", "eager"):
        expected = by_counting(table[rater].values > 0, truth > 0)
        assert result.rater_value.sel(rater=rater).values == pytest.approx(expected)
    assert result.attrs["reference"] == "the adjudicated grade"
    # A reader without a single error still gets an interval.
    assert (result.rater_low.sel(rater="exact") < 0.995).all()


def test_without_one_a_reader_is_compared_with_the_others_alone(rng):
    _, table, ds = simulated(rng)
    result = ensunc.quality(ds, read(table), cutoff=2, resamples=0).sel(metric=METRICS)
    others = np.concatenate([table.eager == 2, table.exact == 2])
    expected = by_counting(np.tile(table.cautious == 2, 2), others)
    assert result.rater_value.sel(rater="cautious").values == pytest.approx(expected)
    assert result.attrs["reference"] == "each reading in turn"


@pytest.mark.slow
def test_the_interval_of_a_rare_grade_covers_the_truth(rng):
    covered = 0
    for _ in range(60):
        truth, table, ds = simulated(rng, 300, prevalence=0.04)
        grades = read(table.assign(adjudicated=truth))
        result = ensunc.quality(ds, grades, cutoff=1, resamples=200)
        row = result.sel(metric="sensitivity", rater="cautious")
        covered += bool(row.rater_low <= 2 / 3 <= row.rater_high)
    assert covered >= 54


@pytest.mark.parametrize(("cutoff", "message"), [(0, "lowest grade"), (7, "7")])
def test_a_cutoff_that_divides_nothing_is_refused(rng, cutoff, message):
    _, table, ds = simulated(rng, 60)
    with pytest.raises(ensunc.InputError, match=message):
        ensunc.quality(ds, read(table), cutoff=cutoff)

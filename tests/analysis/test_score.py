from itertools import product

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ensunc
from ensunc.measures import mixture


def panel(weight, p, **attrs):
    weight, p = np.array(weight, dtype=float), np.array(p, dtype=float)
    variables = {
        "probability": (("member", "case", "class"), (weight[..., None] * p).sum(2)),
        "component_weight": (("member", "case", "component"), weight),
        "component_probability": (("member", "case", "component", "class"), p),
        "grade_value": ("grade", np.arange(p.shape[-1], dtype=float)),
    }
    return xr.Dataset(variables, attrs={"method": "panel"} | attrs)


@pytest.fixture
def parts(rng):
    return rng.dirichlet([1] * 4, (2, 6)), rng.dirichlet([0.5] * 3, (2, 6, 4))


@pytest.mark.parametrize("measure", ["disagree", "variance", "entropy"])
def test_score_sums_over_every_sequence_of_grades(parts, measure):
    (weight, p), threshold, naive = parts, 0.4, 0
    for grades in product(range(3), repeat=4):
        if ensunc.disagreement([np.bincount(grades, minlength=3)], measure=measure) > threshold:
            naive += (weight * p[..., grades].prod(-1)).sum(-1).mean(0)
    result = ensunc.score(panel(*parts), measure=measure, threshold=threshold, raters=4)
    np.testing.assert_allclose(result, naive)


def test_sampling_is_close_seeded_and_independent_of_the_batch(parts, monkeypatch):
    ds = panel(*parts, raters=9)
    exact = ensunc.score(ds)
    monkeypatch.setattr(mixture, "_MAX_HISTOGRAMS", 0)
    monkeypatch.setattr(mixture, "_MAX_PARTITIONED_PANEL", 0)
    sampled = ensunc.score(ds)
    assert 0 < np.abs(sampled - exact).max() < 0.03
    assert ensunc.score(ds.isel(case=[4])) == sampled[4]


def test_many_raters_and_grades(rng):
    ds = panel([[[1.0], [1.0]]], [[[np.eye(400)[0]], [np.full(400, 1 / 400)]]], raters=50)
    np.testing.assert_allclose(ensunc.score(ds), [0, 1])


def test_pairs_and_first_grade_formulas(parts):
    (weight, p), ds = parts, panel(*parts)
    np.testing.assert_allclose(
        ensunc.score(ds, measure="pairs"), 1 - (weight * (p**2).sum(-1)).sum(-1).mean(0)
    )
    first = p[..., 1]
    after = 1 - (weight * first**2).sum((0, 2)) / (weight * first).sum((0, 2))
    np.testing.assert_allclose(ensunc.score(ds, given=[[0, 1, 0]] * 6), after)
    evidence = weight * p[..., 0] * first**2
    after = 1 - (evidence * first).sum((0, 2)) / evidence.sum((0, 2))
    np.testing.assert_allclose(ensunc.score(ds, given=[[1, 2, 0]] * 6), after)
    crossing = (weight * first * p[..., 0]).sum((0, 2)) / (weight * first).sum((0, 2))
    np.testing.assert_allclose(ensunc.score(ds, given=[[0, 1, 0]] * 6, cutoff=1), crossing)


def test_hidden_is_the_bias_of_corollary_1(parts):
    (weight, p), ds = parts, panel(*parts)

    def variance(values):
        return ((weight * values**2).sum(-1) - (weight * values).sum(-1) ** 2).mean(0)

    np.testing.assert_allclose(ensunc.bias(ds), sum(variance(p[..., grade]) for grade in range(3)))
    np.testing.assert_allclose(ensunc.bias(ds, measure="variance"), variance(p @ np.arange(3)))
    result = ensunc.decompose(ds, measure="disagree")
    np.testing.assert_allclose(
        result.between_raters + result.hidden + result.epistemic, result.total
    )
    assert "hidden" not in ensunc.decompose(ds)


@pytest.mark.parametrize("measure", ["disagree", "variance"])
def test_measured_bias_matches_the_exact_one(measure):
    source = ensunc.GaussianMixture.random(3, 5)
    x, votes = source.sample(20_000, raters=2)
    exact, measured = (
        ensunc.bias(source.truth(x), grades, measure=measure) for grades in (None, votes)
    )
    assert abs(measured.mean() - exact.mean()) < 3 * measured.std() / 20_000**0.5 < exact.mean() / 2


def test_a_larger_panel_than_in_training_warns(parts):
    with pytest.warns(ensunc.EnsuncWarning, match="more than 3 raters"):
        ensunc.score(panel(*parts, raters_per_case={"1": 5, "3": 9}), raters=4)


def test_who_gave_the_grade_counts():
    rows = [
        (f"t{i}", rater, grade, "train")
        for i in range(100)
        for rater, grade in (
            ("strict", "yes" if i < 20 else "no"),
            ("keen", "yes" if i < 60 else "no"),
        )
    ]
    rows += [
        ("a", "strict", "yes", "test"),
        ("b", "keen", "yes", "test"),
        ("c", "new", "yes", "test"),
    ]
    given = ensunc.read_grades(pd.DataFrame(rows, columns=["case", "rater", "grade", "split"]))
    ds = ensunc.from_arrays(positive=[[0.6] * 3], cases=["a", "b", "c"], classes=["no", "yes"])
    strict, keen, new = ensunc.score(ds, given=given).values
    assert strict < new < keen and new == pytest.approx(0.4)


def test_dup_classes_are_found_by_name(tmp_path):
    ds = ensunc.from_arrays(positive=[[0.9]], method="dup")
    high_first = ds.sortby("class")
    ensunc.save(high_first, tmp_path / "dup.nc")
    for same in (
        high_first,
        ensunc.read_predictions(tmp_path / "dup.nc"),
        ensunc.combine([high_first, ds]),
        ensunc.from_arrays(high_first.probability, method="dup"),
        ensunc.from_arrays([[[0.9, 0.1]]], classes=["High", "Low"], method="dup"),
    ):
        assert ensunc.score(same).item() == pytest.approx(0.9)
    for unclear in (high_first.probability, high_first.drop_attrs()):
        with pytest.warns(ensunc.EnsuncWarning, match="taken for grades"):
            ensunc.score(unclear)


def test_panels_combine_only_if_their_scores_mean_the_same(parts):
    four = panel(*parts, raters=4, threshold=0.5)
    for other in ({"raters": 5}, {"threshold": 0.3}):
        with pytest.raises(ensunc.InputError, match=f"differ in {next(iter(other))}"):
            ensunc.combine([four, four.assign_attrs(other)])
    np.testing.assert_allclose(
        ensunc.score(ensunc.combine([panel(*parts), four])), ensunc.score(four)
    )
    with pytest.warns(ensunc.EnsuncWarning, match="records no size"):
        ensunc.score(panel(*parts))


@pytest.mark.parametrize("raters", [2, 3, 4, 7, 10])
@pytest.mark.parametrize(("measure", "threshold"), [("disagree", 0.3), ("entropy", 1.2)])
def test_many_grades_have_an_exact_panel_score(monkeypatch, rng, raters, measure, threshold):
    weight, p = rng.dirichlet([1] * 3, 20), rng.dirichlet([0.3] * 5, (20, 3))
    listed = mixture.chance_high(weight, p, raters, measure, threshold, None)
    monkeypatch.setattr(mixture, "_MAX_HISTOGRAMS", 0)
    closed = mixture.chance_high(weight, p, raters, measure, threshold, None)
    np.testing.assert_allclose(closed, listed, atol=1e-8)

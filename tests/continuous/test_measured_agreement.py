import warnings

import numpy as np
import pandas as pd
import pytest
from measured import read

import ensunc
from ensunc import EnsuncWarning, InputError

pytestmark = pytest.mark.filterwarnings("error::ensunc.EnsuncWarning")

# Table 2 of Shrout and Fleiss (1979), and the first readings in table 1 of Bland and Altman (1986).
JUDGES = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
WRIGHT = [494, 395, 516, 434, 476, 557, 413, 442, 650, 433, 417, 656, 267, 478, 178, 423, 427]
MINI = [512, 430, 520, 428, 500, 600, 364, 380, 658, 445, 432, 626, 260, 477, 259, 350, 451]
OFFSETS, ERRORS = np.array([-3.0, 0, 1, 2]), np.array([1.0, 2, 2, 3])


def panel(rng, cases, missing=0.0):
    """Return the cases' true values, and the readings of four raters."""
    truth = rng.normal(50, 6, cases)
    values = truth[:, None] + OFFSETS + ERRORS * rng.normal(size=(cases, 4))
    return truth, np.where(rng.random(values.shape) < missing, np.nan, values)


def as_long(values):
    case, rater = np.nonzero(~np.isnan(values))
    return pd.DataFrame({"case": case, "rater": rater, "value": values[case, rater]})


def test_published_tables():
    assert round(ensunc.agreement(read(JUDGES))["icc"].item(), 2) == 0.29
    unnamed = as_long(np.array(JUDGES, float)).drop(columns="rater")
    one_way = ensunc.agreement(ensunc.read_grades(unnamed, continuous=True))
    assert round(one_way["icc"].item(), 2) == 0.17
    assert np.isnan(one_way["icc_low"])  # Six cases are too few.
    flow = ensunc.agreement(read(np.transpose([WRIGHT, MINI])))
    assert flow.attrs["difference"] == "reader_1 minus reader_2"
    assert round(flow["bias"].item(), 1) == -2.1
    assert round((flow["upper_limit"] - flow["bias"]).item() / 1.96, 1) == 38.8
    assert flow["precision"].isnull().all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_against_pingouin_and_statsmodels(rng):
    import pingouin
    from statsmodels.formula.api import mixedlm, ols

    _, values = panel(rng, 60)
    table = pingouin.intraclass_corr(as_long(values), "case", "rater", "value")
    assert ensunc.agreement(read(values))["icc"] == pytest.approx(table["ICC"].iloc[1], abs=1e-9)

    values = rng.normal(0, 5, (120, 1)) + rng.normal(0, 2, 6) + rng.normal(0, 2, (120, 6))
    values[rng.permuted(np.arange(6) >= rng.integers(2, 6, (120, 1)), axis=1)] = np.nan
    ours, long = ensunc.agreement(read(values)), as_long(values).assign(everyone=1)
    effects = {"case": "0 + C(case)", "rater": "0 + C(rater)"}
    fit = mixedlm("value ~ 1", long, groups="everyone", vc_formula=effects).fit()
    assert ours["icc"] == pytest.approx(fit.vcomp[0] / (fit.vcomp.sum() + fit.scale), abs=0.02)
    offsets = ols("value ~ C(case) + C(rater, Sum)", long).fit().params.filter(like="rater")
    np.testing.assert_allclose(ours["offset"][:5], offsets, atol=1e-8)


def test_precision_is_grubbs_estimator(rng):
    values = panel(rng, 50)[1][:, 1:]
    a, b, c = values.T
    grubbs = [np.cov(x - y, x - z)[0, 1] for x, y, z in ((a, b, c), (b, a, c), (c, a, b))]
    np.testing.assert_allclose(ensunc.agreement(read(values))["precision"] ** 2, grubbs)


@pytest.mark.slow
def test_intervals_cover_the_truth_with_missing_readings_and_copies_in_groups(rng):
    warnings.simplefilter("ignore")  # A few of so many tables raise a false alarm.
    within = OFFSETS.var(ddof=1) + (ERRORS**2).mean()
    truth = {"icc": 36 / (36 + within), "offset": OFFSETS, "precision": ERRORS}
    truth["upper_limit"] = 1.96 * np.sqrt(2 * within)
    covered = {name: [] for name in truth}
    for _ in range(80):
        values = panel(rng, 80, missing=0.25)[1].repeat(3, axis=0)
        ds = ensunc.agreement(read(values, patient=np.arange(240) // 3), resamples=300)
        for name, value in truth.items():
            covered[name].append((ds[f"{name}_low"] <= value) & (value <= ds[f"{name}_high"]))
    for name, hits in covered.items():
        assert 0.88 <= np.mean(hits) < 1, name


def test_offsets_allow_for_who_read_which_cases(rng):
    truth, values = panel(rng, 2000)
    values[truth > 50, 0] = values[truth < 50, 3] = np.nan
    np.testing.assert_allclose(ensunc.agreement(read(values))["offset"], OFFSETS, atol=0.25)
    values[truth > 50, 1] = values[truth < 50, 2] = np.nan
    with pytest.warns(EnsuncWarning, match="2 sets that share no case"):
        ensunc.agreement(read(values), resamples=0)


def test_rereads_do_not_count_as_agreement_and_tie_breaks_are_noticed(rng):
    warnings.filterwarnings("ignore", ".*mistyped")
    values = panel(rng, 200)[1]
    long = as_long(values)
    with pytest.warns(EnsuncWarning, match="more than once"):
        twice = ensunc.read_grades(pd.concat([long, long[long["rater"] == 0]]), continuous=True)
    assert ensunc.agreement(twice)["icc"] == pytest.approx(ensunc.agreement(read(values))["icc"])
    once = ensunc.consensus(read(values))["value"]
    assert np.median(abs(ensunc.consensus(twice)["value"].values - once.values)) < 0.03
    values = rng.normal(50, 6, (400, 1)) + rng.normal(size=(400, 3))
    values[abs(values[:, 0] - values[:, 1]) < 2, 2] = np.nan
    with pytest.warns(EnsuncWarning, match="break ties"):
        ensunc.agreement(read(values), resamples=0)


@pytest.mark.parametrize("uneven", [0, 0.5])
def test_the_consensus_covers_the_truth_and_beats_the_mean(rng, uneven):
    truth, values = panel(rng, 3000, missing=0.4)
    errors = (values - truth[:, None] - OFFSETS) * np.exp(uneven * rng.normal(size=(3000, 1)))
    values = truth[:, None] + OFFSETS + errors
    ds = ensunc.consensus(read(values))
    for count in (1, 2, 4):
        rows = ds["readings"].values == count
        assert 0.925 < ((ds["low"] <= truth) & (truth <= ds["high"]))[rows].mean() < 0.975
    assert ds["value"][ds["readings"] == 0].isnull().all()
    plain = pd.DataFrame(values).mean(axis=1) - truth
    assert ((ds["value"] - truth) ** 2).mean() < 0.7 * (plain**2).mean()


def test_mistyped_values_are_listed_and_left_out(rng):
    truth, values = panel(rng, 150)
    assert not ensunc.consensus(read(values)).sizes["suspect"]
    values[1, 1:] = values[2, 2:] = values[3, 2:] = np.nan
    values[0, 2] += 30
    values[1, 0] *= 10
    values[2, 1] *= 1e6
    values[3, 0] -= 25
    ds = ensunc.consensus(read(values))
    listed = zip(*(ds[f"suspect_{x}"].values for x in ("case", "rater", "left_out")), strict=True)
    assert set(listed) == {
        ("c0", "reader_3", True),
        ("c1", "reader_1", False),  # It has no other reading.
        ("c2", "reader_2", True),
        ("c3", "reader_1", False),  # Either of these two could be the wrong one.
        ("c3", "reader_2", False),
    }
    np.testing.assert_allclose(ds["value"][[0, 2]], truth[[0, 2]], atol=3)
    np.testing.assert_allclose(ds["offset"], OFFSETS, atol=0.6)
    assert ds["low"][3] < np.nanmin(values[3]) < truth[3] < ds["high"][3]
    assert np.flatnonzero(ds["has_suspect"]).tolist() == [0, 1, 2, 3]
    assert "5 readings may be mistyped" in ds.attrs["summary"]
    with pytest.warns(EnsuncWarning, match="may be mistyped.*for case c2 by reader_2"):
        ensunc.agreement(read(values), resamples=0)


def test_nothing_depends_on_the_unit(rng):
    values = panel(rng, 100, missing=0.2)[1].round(1)
    values[0] = 50, 500, 51, 49
    first, second = (ensunc.consensus(read(x)) for x in (values, values * 1e-7 + 3e-5))
    for name in ("value", "low", "high"):
        np.testing.assert_allclose(first[name] * 1e-7 + 3e-5, second[name], rtol=1e-6)
    assert first["suspect_case"].values.tolist() == second["suspect_case"].values.tolist() == ["c0"]


def test_counts_stay_above_zero_and_adjudicated_values_are_kept(rng):
    counts = rng.poisson(rng.choice([0, 5, 9], (100, 1)) * [0.5, 1, 1.3])
    ds = read(counts, reference=["7.5"] + [""] * 99)
    assert ensunc.consensus(ds)["low"].min() == 0
    assert ensunc.consensus(ds, use_adjudicated=True)["value"][0] == 7.5


def test_single_readings_support_no_claim(rng):
    ds = read(np.column_stack([rng.normal(size=30), np.full(30, np.nan)]))
    with pytest.raises(InputError, match="no agreement to measure"):
        ensunc.agreement(ds)
    labels = ensunc.consensus(ds)
    assert labels["low"].isnull().all() and "no intervals" in labels.attrs["summary"]


def test_the_plot_shows_the_differences_and_the_limits(rng):
    values = panel(rng, 30)[1]
    ax = ensunc.plot.bland_altman(read(values), raters=["reader_4", "reader_1"])
    differences = values[:, 0] - values[:, 3]
    assert ax.get_ylabel() == "reader_1 minus reader_4"
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 1], differences)
    limits = differences.mean() + np.array([-1.96, 1.96, 0]) * differences.std(ddof=1)
    np.testing.assert_allclose([line.get_ydata()[0] for line in ax.lines], limits, atol=1e-3)


def test_intervals_and_suspects_allow_for_errors_that_grow_with_the_value(rng):
    truth = rng.lognormal(3, 1, 2000)
    readings = read(truth[:, None] * rng.normal(1, 0.15, (2000, 3)))
    ds = ensunc.consensus(readings)
    covered = ((ds["low"] <= truth) & (truth <= ds["high"])).values
    assert 0.92 < covered[truth > 60].mean() < 0.98 and 0.92 < covered[truth < 10].mean() < 0.98
    assert ds.sizes["suspect"] <= 1
    warnings.simplefilter("ignore")
    assert "differed more on values near" in ensunc.agreement(readings).attrs["uneven_spread"]
    assert "uneven_spread" not in ensunc.agreement(read(panel(rng, 2000)[1])).attrs

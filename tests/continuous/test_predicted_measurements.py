import numpy as np
import pytest
import torch
import xarray as xr
from measured import as_table, read, simulate
from scipy.stats import multivariate_normal, norm
from sklearn.metrics import roc_auc_score
from torch import nn

import ensunc
from ensunc import EnsuncWarning, InputError

pytestmark = pytest.mark.filterwarnings("error::ensunc.EnsuncWarning")

DATA = simulate(4000)
READINGS = read(DATA.values)


def perfect(data=DATA, **attrs):
    """Make the dataset of a panel model that knows the truth."""
    wobble = np.array([[-1e-3], [1e-3]])
    ds = ensunc.from_arrays(
        mean=data.mean + wobble,
        variance=np.tile(data.hidden + data.between, (2, 1)),
        cases=as_table(data.values)["case"],
    )
    ds["rater_variance"] = (("member", "case"), np.tile(data.between, (2, 1)))
    return ds.assign_attrs(method="panel", **attrs)


def test_the_law_of_total_variance(tmp_path, cli):
    ds = ensunc.from_arrays(mean=[[1, 5], [3, 5]], variance=[[1, 2], [3, 2]], cases=["a", "b"])
    expected = {"total": [3, 2], "aleatoric": [2, 2], "epistemic": [1, 0]}
    assert {name: x.values.tolist() for name, x in ensunc.decompose(ds).items()} == expected
    ensunc.save(ds, tmp_path / "mine.nc")
    assert "Mean variance over 2 cases:\ntotal          2.5" in cli(
        "decompose", tmp_path / "mine.nc"
    )
    ensunc.save(ds.assign(mean=ds["mean"].assign_attrs(units="mm")), tmp_path / "mm.nc")
    assert "Mean variance in mm^2 over" in cli("decompose", tmp_path / "mm.nc")
    joined = ensunc.combine([ds.isel(member=0), ds.isel(member=1, case=[1, 0])])
    assert ensunc.decompose(joined)["epistemic"].values.tolist() == [1, 0]
    parts = ensunc.decompose(perfect())
    np.testing.assert_allclose(parts["hidden"], DATA.hidden)
    np.testing.assert_allclose(parts["between_raters"], DATA.between)


@pytest.mark.parametrize("so_far", [0, 1, 2])
def test_the_scores_are_the_true_chances(so_far):
    data = simulate(40_000)
    given = read(np.where(np.arange(3) < so_far, data.values, np.nan)) if so_far else None
    scores = ensunc.score(perfect(data), tolerance=4, given=given).values
    differs = abs(data.values[:, 2] - data.values[:, : max(1, so_far)].mean(1)) > 4
    for rows in np.array_split(np.argsort(scores), 5):
        assert scores[rows].mean() == pytest.approx(differs[rows].mean(), abs=0.015)


def test_rounded_readings_get_a_continuity_correction():
    differs = (abs(np.diff(DATA.values[:, :2].round())) > 1).mean()
    score = ensunc.score(perfect(resolution=1.0), tolerance=1).mean()
    assert score == pytest.approx(differs, abs=0.02)
    assert ensunc.score(perfect(), tolerance=1).mean() > differs + 0.08


def test_compare_against_a_naive_auc():
    ds, first, second = perfect(), [0, 0, 1, 1, 2, 2], [1, 2, 0, 2, 0, 1]
    differs = (abs(DATA.values[:, first] - DATA.values[:, second]) > 4).ravel()
    table = ensunc.compare({"uvc": ds}, READINGS, tolerance=4, resamples=50)
    assert table["auc"].sel(score="uvc") == pytest.approx(
        roc_auc_score(differs, DATA.between.repeat(6))
    )
    assert "regression model" in table.attrs["summary"] and "more than 4." in table.attrs["summary"]
    assert 0.6 < table["auc"].sel(score="predicted_value") < table["auc"].sel(score="uvc")
    after = [
        ensunc.score(ds, tolerance=4, given=read(np.where(np.arange(3) == x, DATA.values, np.nan)))
        for x in range(3)
    ]
    table = ensunc.compare(ds, READINGS, tolerance=4, target="second", resamples=0)
    naive = roc_auc_score(differs, np.transpose(after)[:, first].ravel())
    assert table["auc"].sel(score="panel") == pytest.approx(naive)


def test_quality_against_sampling(rng):
    means, variances = rng.normal(size=(3, 40)), rng.uniform(0.5, 2, (3, 40))
    values = rng.normal(means.mean(0)[:, None], 1.3, (40, 2))
    values[::2, 1] = np.nan
    ds = ensunc.from_arrays(mean=means, variance=variances)
    table = ensunc.quality(ds, read(values))["value"].to_series()
    samples = rng.normal(means, np.sqrt(variances), (20_000, 3, 40)).reshape(-1, 40, 1)

    def mean(by_reading):
        return np.nanmean(np.where(np.isnan(values), np.nan, by_reading), axis=1).mean()

    crps = abs(samples - values).mean(0) - abs(samples - rng.permutation(samples)).mean(0) / 2
    low, high = np.quantile(samples, [0.05, 0.95], axis=0)
    errors = values - means.mean(0)[:, None]
    assert table["crps"] == pytest.approx(mean(crps), abs=0.003)
    assert table["coverage_90"] == pytest.approx(mean((low < values) & (values < high)), abs=0.013)
    assert table["mae"] == pytest.approx(mean(abs(errors)))
    assert table["rmse"] == pytest.approx(np.sqrt(mean(errors**2)))
    assert table["r2"] == pytest.approx(1 - mean(errors**2) / mean((values - mean(values)) ** 2))
    by_site = ensunc.quality(perfect(), read(DATA.values, site=["a", "b"] * 2000), by="site")
    np.testing.assert_allclose(by_site["value"].sel(metric="coverage_90"), 0.9, atol=0.015)


@pytest.mark.filterwarnings("ignore:.*validation")
@pytest.mark.parametrize("is_read", [False, True])
def test_referral_keeps_its_rate_and_its_limit_on_misses(is_read):
    new = simulate(4000, seed=1)
    ids = [f"new{row}" for row in range(4000)]
    ds = perfect(new, tolerance=1.0).assign_coords(case=ids)
    first = read(np.where([True, False, False], new.values, np.nan)).assign_coords(case=ids)
    options = {
        "given": first if is_read else None,
        "validation": perfect(tolerance=1.0).assign(reading_value=READINGS["reading_value"]),
        "tolerance": 4,
    }
    assert ensunc.refer(ds, rate="20%", **options)["refer"].mean() == pytest.approx(0.2, abs=0.025)
    table = ensunc.refer(ds, miss="20%", **options)
    assert "differ by more than 4" in table.attrs["promise"]
    assert (
        table.set_index("case")["grades"]["new0"] == f"{new.values[0, 0]:g} (reader_1)"
    ) == is_read
    referred = table.set_index("case")["refer"][ids].to_numpy()
    differs = abs(new.values[:, 0] - new.values[:, 1]) > 4
    assert differs[~referred].sum() / differs.sum() == pytest.approx(0.2, abs=0.04)


class MeanAndVariance(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(5, 2)

    def forward(self, x):
        mean, log_variance = self.linear(x).unbind(1)
        return mean, log_variance.exp()


def test_regression_networks():
    nets, x = [MeanAndVariance(), MeanAndVariance()], torch.randn(70, 5)
    ds = ensunc.from_models(nets, x, outputs="mean_variance")
    np.testing.assert_allclose(ds["variance"][1], nets[1](x)[1].detach(), rtol=1e-5)
    linear = [net.linear for net in nets]
    xr.testing.assert_allclose(ensunc.from_models(linear, x, outputs="mean_log_variance"), ds)
    with pytest.raises(InputError, match="apply exp first"):
        ensunc.from_models(linear, x, outputs="mean_variance")


def test_the_losses_are_log_likelihoods():
    values = np.array([[48.0, 55, 51], [60, np.nan, np.nan], [np.nan] * 3])
    torch.manual_seed(0)
    for loss in (
        ensunc.nn.MeasurementPanelLoss(DATA.values),
        ensunc.nn.MeasurementUVCLoss(READINGS),
    ):

        def naive(out, loss=loss):
            predicted, total = {k: x.numpy() for k, x in loss.predict(out).items()}, 0
            for case, row in enumerate(values[:2]):
                y, mean, variance = (
                    row[row > 0],
                    predicted["mean"][case],
                    predicted["variance"][case],
                )
                if "rater_variance" not in predicted:
                    total -= norm.logpdf(y, mean, variance**0.5).mean()
                    continue
                between = predicted["rater_variance"][case]
                covariance = variance - between + between * np.eye(len(y))
                total -= multivariate_normal.logpdf(y - mean, cov=covariance)
            return total / 3

        first, second = 0.3 * torch.randn(2, 3, loss.outputs, dtype=torch.float64)
        difference = (loss(first, values) - loss(second, values)).item()
        assert difference == pytest.approx(naive(first) - naive(second))
    tenths = torch.tensor([[0.3, 0.8, 0.9], [1, torch.nan, torch.nan]])
    targets = ensunc.nn.MeasurementDUPLoss(0.5).targets(tenths.double())
    np.testing.assert_allclose(targets, [[2 / 3, 1 / 3], [0, 0]])


def test_a_loop_of_ones_own():
    torch.manual_seed(0)
    loss = ensunc.nn.MeasurementPanelLoss(READINGS, tolerance=4)
    net, x = nn.Linear(5, loss.outputs), torch.tensor(DATA.x).float()
    optimizer, weights = (
        torch.optim.Adam(net.parameters(), 0.05),
        ensunc.nn.bootstrap_weights(READINGS),
    )
    for _ in range(100):
        optimizer.zero_grad()
        loss(net(x), READINGS["reading_value"], weights[0]).backward()
        optimizer.step()
    ds = ensunc.from_models(net, x, loss=loss)
    assert np.corrcoef(ensunc.score(ds), ensunc.score(perfect(), tolerance=4))[0, 1] > 0.9
    assert ds["mean"].mean() == pytest.approx(50, abs=1)


def test_slips_are_named():
    ds = perfect()
    with pytest.raises(InputError, match="Give that as `tolerance`"):
        ensunc.score(ds)
    with pytest.raises(InputError, match="Give that as `tolerance`"):
        ensunc.compare({"mine": DATA.between}, READINGS)
    with pytest.raises(InputError, match="at least 0"):
        ensunc.score(ds, tolerance=-1)
    with pytest.raises(InputError, match="`tolerance` is for measurements"):
        ensunc.score([[[0.5, 0.5]]], tolerance=1)
    with pytest.raises(InputError, match="needs both `mean` and `variance`"):
        ensunc.from_arrays(mean=[[1.0]])
    with pytest.raises(InputError, match="`continuous=True`"):
        ensunc.quality(ds, ensunc.read_grades(as_table(DATA.values), bins=[50]))
    with pytest.raises(InputError, match="tolerances 1.0, 2.0"):
        ensunc.compare({"a": perfect(tolerance=1.0), "b": perfect(tolerance=2.0)}, READINGS)
    with pytest.warns(EnsuncWarning, match="same unit"):
        ensunc.quality(ds, read(DATA.values / 10), resamples=0)
    with pytest.raises(InputError, match="only on predictions of grades"):
        ensunc.trust(ds)

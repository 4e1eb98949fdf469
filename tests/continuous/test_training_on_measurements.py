import html
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import TINY
from measured import as_table, read, simulate
from scipy.stats import norm
from torch import nn

import ensunc
from ensunc import EnsuncWarning, InputError

pytestmark = pytest.mark.slow

NEW = simulate(3000, seed=99)
SMALL = simulate(300)


def fit(method, data=SMALL, values=None, folder=None, **settings):
    readings = read(data.values if values is None else values)
    model = ensunc.Ensemble(method, progress=False, **settings)
    return model.fit(data.x, readings, folder=folder)


def test_the_panel_recovers_the_truth_from_mostly_single_readings():
    ds = fit("panel", simulate(4000, single=0.6), tolerance=4).predict(NEW.x)
    scores = {"panel": ds, "ceiling": 2 * norm.sf(4 / np.sqrt(2 * NEW.between))}
    aucs = ensunc.compare(scores, read(NEW.values), resamples=0)["auc"].to_series()
    assert aucs["panel"] > aucs["ceiling"] - 0.01
    parts = ensunc.decompose(ds).mean()
    assert parts["between_raters"] == pytest.approx(NEW.between.mean(), rel=0.2)
    assert parts["hidden"] == pytest.approx(NEW.hidden.mean(), rel=0.2)
    squared_error = ((ds["mean"].mean("member") - NEW.mean) ** 2).mean()
    assert 0.5 < parts["epistemic"] / squared_error < 2
    quality = ensunc.quality(ds, read(NEW.values), resamples=0)["value"]
    assert 0.87 < quality.sel(metric="coverage_90") < 0.93


@pytest.mark.parametrize("method", ["uvc", "dup", "panel"])
def test_the_unit_changes_nothing_and_a_saved_ensemble_is_the_same(method, tmp_path):
    values, settings = SMALL.values.round(1), {"members": 2, "epochs": 5}
    first = fit(method, values=values, **settings).predict(NEW.x)
    model = fit(method, values=values * 2.54e-6 + 0.01, folder=tmp_path, **settings)
    second = model.predict(NEW.x)
    assert second.attrs["tolerance"] == pytest.approx(first.attrs["tolerance"] * 2.54e-6)
    np.testing.assert_allclose(ensunc.score(first), ensunc.score(second), atol=1e-4)
    if method != "dup":
        assert second.attrs["resolution"] == pytest.approx(2.54e-7)
        for name, part in ensunc.decompose(first)[["total", "epistemic"]].items():
            np.testing.assert_allclose(ensunc.decompose(second)[name], part * 2.54e-6**2, rtol=1e-2)
    xr.testing.assert_identical(ensunc.Ensemble.load(tmp_path).predict(NEW.x), second)


@pytest.mark.parametrize("method", ["uvc", "panel"])
def test_mistyped_values_do_not_wreck_the_fit(method):
    data = simulate(600)
    split = np.where(np.arange(600) % 5 == 0, "validation", "train")
    values = data.values.copy()
    values[[1, 2, 5], 0] *= [10, 1e9, 100]

    def quality(values):
        model = ensunc.Ensemble(method, members=2, progress=False)
        ds = model.fit(data.x, read(values, split=split)).predict(NEW.x)
        crps = ensunc.quality(ds, read(NEW.values), resamples=0)["value"].sel(metric="crps")
        return [crps.item(), *ensunc.decompose(ds)[["total", "epistemic"]].mean().to_array().values]

    with pytest.warns(EnsuncWarning, match="3 readings may be mistyped"):
        with_typos = quality(values)
    assert (abs(np.divide(with_typos, quality(data.values)) - 1) < [0.03, 0.12, 0.3]).all()


@pytest.mark.parametrize("offsets", [[5, 0], [0, 4, -3], np.linspace(-4, 4, 30)])
def test_the_scores_allow_for_the_raters_offsets(offsets, rng):
    def with_offsets(data):
        is_read = rng.permuted(np.tile(np.arange(len(offsets)) < 2, (len(data.x), 1)), axis=1)
        return np.where(is_read, data.values + offsets, np.nan)

    train, test = simulate(1500, len(offsets)), simulate(6000, len(offsets), seed=1)
    ds = fit("panel", train, with_offsets(train), members=2, tolerance=4).predict(test.x)
    readings = read(with_offsets(test))
    differs = ensunc.disagreement(readings, tolerance=4).values
    between = ensunc.decompose(ds)["between_raters"].mean()
    assert between == pytest.approx(test.between.mean() + np.var(offsets), rel=0.15)
    for given in (None, readings.isel(slot=[0])):
        if given is not None and len(offsets) > 2:  # The first slot has the earlier of two columns.
            order = rng.permuted(np.tile([0, 1], (6000, 1)), axis=1)[:, :1]
            given = readings.isel(slot=xr.DataArray(order, dims=("case", "slot")))
        scores = ensunc.score(ds, given=given).values
        for rows in np.array_split(np.argsort(scores), 3):
            assert scores[rows].mean() == pytest.approx(differs[rows].mean(), abs=0.045)
    with pytest.warns(EnsuncWarning, match="name none of the raters"):
        ensunc.score(ds, given=given.drop_vars("reading_rater"))


def test_offsets_that_grow_with_the_value_do_not_hide_the_easy_cases(rng):
    x = rng.normal(size=(3000, 1))
    values = rng.poisson(np.exp(1 + x) * [0.3, 1, 1.7])
    model = ensunc.Ensemble("panel", members=2, tolerance=2, progress=False)
    scores = ensunc.score(model.fit(x[:1500], read(values[:1500])).predict(x[1500:])).values
    differs = ensunc.disagreement(read(values[1500:]), tolerance=2).values
    for rows in np.array_split(np.argsort(x[1500:, 0]), 4):
        assert scores[rows].mean() == pytest.approx(differs[rows].mean(), abs=0.13)


def test_single_readings_alone_give_only_a_regression():
    values = np.where([True, False, False], SMALL.values, np.nan)
    with pytest.raises(InputError, match="No training case has two readings"):
        fit("panel", values=values)
    ds = fit("uvc", values=values, members=2, epochs=3).predict(NEW.x)
    with pytest.raises(InputError, match="`tolerance`"):
        ensunc.score(ds)
    assert ensunc.refer(ds, tolerance=3, budget=7)["refer"].sum() == 7


def test_other_networks_and_a_separate_validation_set():
    def network(outputs):
        return nn.Sequential(nn.Linear(5, 16), nn.ReLU(), nn.Linear(16, outputs))

    options = {"members": 2, "network": network, "learning_rate": 0.02, "epochs": 20}
    held_out = simulate(80, raters=2, seed=1)
    ids = [f"v{row}" for row in range(80)]
    validation = (held_out.x, read(held_out.values).assign_coords(case=ids))
    for more in ({}, {"reads": "prelogits"}):
        model = ensunc.Ensemble("panel", progress=False, **options, **more)
        ds = model.fit(SMALL.x, read(SMALL.values), validation=validation).predict(NEW.x)
        assert np.corrcoef(ds["mean"].mean("member"), NEW.mean)[0, 1] > 0.85
        assert ds.attrs["validation"]["cases"] == 80
    with pytest.raises(InputError, match="cannot be exported"):
        model.module()
    with pytest.raises(InputError, match="cannot be trained with `threshold`"):
        fit("dup", threshold=0.5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("measured"), simulate(700, single=0.1)
    values = data.values.round(1) + np.array([0, 0, 3])
    values[3] = 51, 520, 53
    table = as_table(values, patient=np.arange(700) // 2, site=["north", "south"] * 350)
    table = table.melt(["case", "patient", "site"], var_name="rater").dropna()
    table["value"] = table["value"].map("{:g} mm".format)
    table["rater"] = table["rater"].replace("reader_3", "<b>Cy</b>")
    table.to_csv(folder / "readings.csv", index=False)
    features = pd.DataFrame(data.x, columns=list("abcde")).assign(leak=np.nanmean(values, axis=1))
    features.assign(case=as_table(values)["case"]).to_csv(folder / "features.csv", index=False)
    return folder


def text_of(path):
    return html.unescape(re.sub(r"<img[^>]*>|</?\w[^>]*>", "", path.read_text(encoding="utf-8")))


@pytest.mark.filterwarnings("default::ensunc.EnsuncWarning")
def test_a_study_from_the_command_line(folder, cli, monkeypatch):
    monkeypatch.chdir(folder)
    command = ["study", "readings.csv", "--features", "features.csv", "--out", "run"]
    command += ["--continuous", "--members", 2, "--folds", 0, "--epochs", 25]
    said = " ".join(cli(*command).split())
    assert "No --tolerance was given" in said and "520 for case c3 by reader_2" in said
    assert "The inputs are 5 features" in said and "classifier" not in said

    study = ensunc.Study("run", quiet=True)
    tolerance, grades = study.grades.attrs["tolerance"], study.grades
    training = ensunc.disagreement(grades, tolerance=tolerance)[grades["split"] == "train"]
    assert training.mean() == pytest.approx(0.245, abs=0.006)
    stored = pd.read_csv("run/comparison.csv", index_col=["target", "score"])["auc"]
    again = ensunc.compare(study.results, resamples=0)["auc"].to_series()
    np.testing.assert_allclose(again, stored["pairs"][again.index])
    assert stored["pairs", "panel"] > 0.65
    cases = pd.read_csv("run/cases.csv").query("split == 'test'")
    np.testing.assert_allclose(cases["panel"], ensunc.score(study.results["panel"]))
    with xr.open_dataset("run/scores.nc") as scores:
        np.testing.assert_allclose(scores["predicted_value"].sel(model="uvc"), cases["uvc_mean"])

    page = text_of(folder / "run/report.html")
    assert f"differ by more than {tolerance:g} mm" in page and "Would more training data" in page
    assert f"(ICC) was {ensunc.agreement(grades)['icc'].item():.3f}" in page
    assert "These figures may mislead. 1 reading" in page and "differed most was <b>Cy</b>" in page
    assert "<b>Cy</b>" in page and "Readings that may be mistyped" in page
    assert not re.search(r"classifier|the grade|\bnan\b|votes", page)

    assert "differs in tolerance" in cli(*command, "--tolerance", 5, fails=True)
    cli("report", "run", "--no-thumbnails", "--out", "shared.html")
    assert "c3" in page and "c3" not in text_of(folder / "shared.html")
    cli("report", "run", "--out", "tables.md")
    assert "Coverage of the 90% intervals" in (folder / "tables.md").read_text()
    said = cli("compare", "run/panel.nc", "run/dup.nc", "--tolerance", 3)
    assert "dup was trained for a tolerance of" in said and "by more than 3 mm" in said

    new = pd.DataFrame(NEW.x[:50], columns=list("abcde")).rename_axis("case")
    new.to_csv("new.csv")
    first = pd.DataFrame({"case": range(50), "rater": "reader_1", "value": NEW.values[:50, 0]})
    first.to_csv("first.csv", index=False)
    cli("predict", "run", "--features", "new.csv", "--out", "new")
    options = ["--features", "new.csv", "--grades", "first.csv", "--tolerance", 3]
    cli("refer", "run", *options, "--rate", "30%", "--out", "list.csv")
    first = ensunc.read_grades("first.csv", continuous=True)
    expected = ensunc.score(ensunc.load(f"new/{study.chosen['read']}.nc"), given=first, tolerance=3)
    np.testing.assert_allclose(pd.read_csv("list.csv").sort_values("case")["score"], expected)


@pytest.mark.filterwarnings("default::ensunc.EnsuncWarning")
def test_agreement_and_consensus_from_the_command_line(folder, cli, monkeypatch):
    monkeypatch.chdir(folder)
    assert "--continuous" in cli("grades", "readings.csv", fails=True)
    said = cli("grades", "readings.csv", "--continuous", "--by-rater", "raters.csv")
    assert "limits of agreement" in said and "Random error" in said
    assert len(pd.read_csv("raters.csv")["offset_low"].dropna()) == 3
    cli("consensus", "readings.csv", "--continuous", "--out", "values.csv", "--suspects", "odd.csv")
    assert pd.read_csv("values.csv", index_col="case")["value"]["c3"] == pytest.approx(52, abs=2)
    assert pd.read_csv("odd.csv")[["case", "value"]].values.tolist() == [["c3", 520]]


@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_useless_inputs_support_no_claim(tmp_path):
    options = {"members": 2, "folds": 2, "evidence": False, "quiet": True, "tolerance": 4}
    ensunc.run_study(read(SMALL.values), tmp_path, features=NEW.x[:300], **options)
    page = text_of(tmp_path / "report.html")
    assert "not significantly better than chance" in page and "No --tolerance" not in page
    assert "No reader was shown to measure much higher" in page


@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
@pytest.mark.parametrize("finetune", [False, True])
def test_a_study_of_images(pictures, tmp_path, rng, finetune):
    readings = read(rng.poisson(8, (120, 3))).assign_coords(case=[f"im{i}" for i in range(120)])
    options = TINY | {"folds": 0, "evidence": False, "quiet": True, "finetune": finetune}
    study = ensunc.run_study(
        readings, tmp_path, images=pictures / "images", methods=["panel"], **options
    )
    assert study.results["panel"]["mean"].mean() == pytest.approx(8, abs=2)
    assert re.search(r"score 0\.\d\d<br>\d+, \d+, \d+<", (tmp_path / "report.html").read_text())

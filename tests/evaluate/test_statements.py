"""Estimates and printed conclusions, on simulations whose truth is known."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import votes_for
from matplotlib.figure import Figure

import ensunc
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.all_targets import compare_all
from ensunc.evaluate.pooled import Contribution, mean_auc
from ensunc.wording import answers


def two_classes(p):
    return np.stack([1 - p, p], 1)[None]


@pytest.mark.slow
def test_calibration_is_denied_only_where_it_is_poor(rng):
    denied = []
    for sharpening in [1] * 30 + [2.5] * 5:
        logits = 1.5 * rng.normal(size=1000)
        given = rng.binomial(3, 1 / (1 + np.exp(-logits)))
        p = two_classes(1 / (1 + np.exp(-sharpening * logits)))
        table = ensunc.quality(p, np.stack([3 - given, given], 1), resamples=200)
        assert (table.low <= table.value).all() and (table.value <= table.high).all()
        denied.append(table.low.sel(metric="ece").item() > 0)
    assert sum(denied[:30]) <= 4 and all(denied[30:])


def test_a_target_that_cannot_occur_is_left_out_with_the_reason(rng):
    given = rng.binomial(np.r_[[3] * 280, [4] * 20], 0.5)
    raters = np.r_[[3] * 280, [4] * 20]
    grades = xr.Dataset({"votes": (("case", "grade"), np.stack([raters - given, given], 1))})
    grades = grades.assign_coords(grade=[0, 1], grade_value=("grade", [0.0, 1.0]))
    comparisons = compare_all(align_held_out({"mine": rng.random(300)}, grades), "disagree", 0.3)
    assert "variance" not in comparisons.tables
    assert "can never be above" in comparisons.skipped["variance"]


def test_two_raters_give_one_table_for_one_event(rng):
    grades = votes_for(rng.integers(2, size=200))
    comparisons = compare_all(align_held_out({"mine": rng.random(200)}, grades), "disagree", 0.3)
    assert list(comparisons.tables.keys() - {"second"}) == [comparisons.target]


def table_for(rng, n=800, **signals):
    high = rng.integers(2, size=n)
    scores = {name: signal * high + rng.normal(size=n) for name, signal in signals.items()}
    return ensunc.compare(scores, votes_for(high), resamples=200)


@pytest.mark.parametrize(
    ("signal", "said"),
    [(-0.4, "failed at this"), (0, "not significantly better than chance"), (2, "did this better")],
)
def test_what_was_found_on_unfamiliar_cases_is_what_is_said(rng, signal, said):
    table = table_for(rng, panel=-1, unsure=signal, distance=signal).assign_attrs(kind="scans")
    assert said in answers.describe_unfamiliar(table, "panel", "unsure")


@pytest.mark.parametrize(
    ("n", "signal", "predicted", "same"),
    [
        (800, 2, "Yes, well.", "Probably not. The disagreement score"),
        (3000, 0.35, "Yes, but only weakly.", "Probably not. The disagreement score"),
        (800, 0, "Not from these data", "This study cannot tell. Neither"),
        (30, 3, "This study cannot tell, because", "This study cannot tell, because"),
    ],
)
def test_verdicts_follow_the_truth(rng, n, signal, predicted, same):
    table = table_for(rng, n, panel=signal, unsure=0)
    assert answers.describe_prediction(table, "panel").startswith(predicted)
    assert answers.describe_unsure(table, "panel", "unsure").startswith(same)


def test_copies_of_a_finding_do_not_narrow_the_pooled_interval(rng):
    def part():
        high = rng.integers(2, size=300)
        held_out = align_held_out({"mine": high + rng.normal(size=300)}, votes_for(high))
        comparisons = compare_all(held_out, "disagree", 0.3, resamples=0)
        return Contribution(comparisons, comparisons.target, {"score": "mine"})

    parts = [part() for _ in range(4)]
    one, copies, pooled = mean_auc(parts[:1]), mean_auc(parts[:1] * 4), mean_auc(parts)
    assert (copies.high - copies.low).item() == pytest.approx((one.high - one.low).item())
    assert (pooled.high - pooled.low).item() < 0.65 * (one.high - one.low).item()
    aucs = [each.comparisons.table.auc.item() for each in parts]
    assert pooled.auc.item() == pytest.approx(np.mean(aucs))


def test_decompose_keeps_case_columns_and_can_be_drawn(run, cli, tmp_path):
    ds = run.results["uvc"]
    parts = ensunc.decompose(ds)
    assert (parts.site == ds.site).all()
    assert (ds.assign(total=parts.total).total == parts.total).all()
    assert ensunc.plot.split(parts, ax=Figure().subplots()).has_data()
    cli("decompose", run.folder / "uvc.nc", "--out", tmp_path / "parts.nc")
    assert (ensunc.load(tmp_path / "parts.nc").site == ds.site).all()
    cli("decompose", run.folder / "uvc.nc", "--out", tmp_path / "parts.csv")
    assert pd.read_csv(tmp_path / "parts.csv").site.tolist() == ds.site.values.tolist()


def test_advice_on_logits_and_maps_works_when_followed(rng):
    logits = rng.normal(size=(3, 40, 2))
    with pytest.raises(ensunc.InputError, match=r"ensunc.from_arrays\(logits=...\)"):
        ensunc.decompose(logits)
    assert ensunc.decompose(ensunc.from_arrays(logits=logits)).sizes["case"] == 40

    dims = ("member", "case", "class", "y", "x")
    ds = ensunc.from_arrays(logits=xr.DataArray(rng.normal(size=(3, 40, 2, 4, 4)), dims=dims))
    grades = votes_for(rng.integers(2, size=40))
    with pytest.raises(ensunc.InputError, match="maps over y, x") as error:
        ensunc.compare({"maps": ds}, grades)
    advice = str(error.value).partition("such as ")[2].removesuffix(".")
    assert 0 < ensunc.compare({"maps": eval(advice)}, grades).auc.item() < 1


def test_the_root_of_several_findings_says_how_to_open_it(rng, tmp_path):
    tree = ensunc.from_arrays(logits=rng.normal(size=(2, 5, 2)), findings=["a", "b"])
    ensunc.save(tree, tmp_path / "several.nc")
    with xr.open_dataset(tmp_path / "several.nc") as root:
        assert "xarray.open_dataset(path, group='a')" in root.attrs["how_to_open"]
    with xr.open_dataset(tmp_path / "several.nc", group="a") as one:
        assert "probability" in one


def test_the_better_of_the_two_is_named_only_if_significant(rng):
    def said(ours, unsure):
        return answers.describe_unsure(table_for(rng, dup=ours, e=unsure), "dup", "e")

    assert "less well than" in said(0, 2) and "show no difference" in said(1, 1)
    table = table_for(rng, dup=0, e=1, distance=3).assign_attrs(kind="scans")
    assert "measuring how unlike" in answers.describe_unfamiliar(table, "dup", "e")

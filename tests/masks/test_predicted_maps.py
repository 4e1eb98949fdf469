"""Scores, samples and quality of maps whose right answers are known. No network is trained."""

import pickle
import re

import numpy as np
import pytest
import torch
import xarray as xr
from outlines import shapes

import ensunc
from ensunc.data.maps import MapStore, concat_maps, read_case
from ensunc.measures.overlap import energy_distance, iou_distances, overlap, soft_dice


def naive_distance(a, b):
    return 1 - overlap(a, b, [1] * a.ndim).iou


def vote_maps(masks):
    """Two slightly different members, whose mean is each pixel's share of the votes."""
    share = masks.mean(1)
    change = 0.1 * share * (1 - share)
    return ensunc.from_arrays(positive=np.stack([share - change, share + change]))


@pytest.fixture(scope="module")
def truth():
    _, masks, _ = shapes(150, raters=43)
    return vote_maps(masks[:, 3:]), masks[:, :3]


@pytest.mark.parametrize("classes", [2, 4])
def test_distances_against_a_naive_version(rng, classes):
    masks = rng.integers(classes, size=(7, 2, 3, 4)) * (rng.random((7, 2, 3, 4)) < 0.2)
    masks[[1, 5]] = 0
    a, b = masks[:4], masks[4:]
    pairs = {
        (i, j): np.array([[naive_distance(x, y) for y in (a, b)[j]] for x in (a, b)[i]])
        for i, j in [(0, 1), (0, 0), (1, 1)]
    }
    np.testing.assert_allclose(iou_distances(a, b), pairs[0, 1])
    expected = 2 * pairs[0, 1].mean() - pairs[0, 0].mean() - pairs[1, 1].mean()
    assert energy_distance(a, b) == pytest.approx(expected)
    assert energy_distance(a, a) == pytest.approx(0)


def test_soft_dice_is_1_only_for_the_votes_themselves():
    shares = np.array([[0, 0.5, 1, 1]])
    assert soft_dice(shares, shares) == 1
    assert soft_dice(np.array([[0, 0, 1, 1.0]]), shares) == pytest.approx((3 * 0.8 + 2) / 5)
    assert soft_dice(0 * shares, 0 * shares) == 1


def test_lazy_maps_index_as_the_padded_array_does(rng):
    store, padded = MapStore(), np.full((2, 3, 2, 4, 5), np.nan)
    cases = [rng.random((2, *shape)) for shape in [(1, 4, 2), (2, 3, 5), (2, 4, 5)]]
    for row, values in enumerate(cases):
        store.append(p=values)
        padded[(slice(None), row, *map(slice, values.shape[1:]))] = values
    lazy = store.variable("p", ["member", "case"])
    whole = xr.Variable(lazy.dims, padded)
    choices = [1, [1, 0], slice(1, None), slice(None, None, -1), slice(None)]
    for _ in range(60):
        key = {dim: choices[rng.integers(len(choices))] for dim in lazy.dims}
        np.testing.assert_array_equal(lazy.isel(key).values, whole.isel(key).values)
    joined = pickle.loads(pickle.dumps(concat_maps([lazy.isel(case=[2]), lazy])))
    for row, values in enumerate([cases[2], *cases]):
        np.testing.assert_array_equal(read_case(joined, row, ["member"]), values)


def test_true_maps_give_the_true_amount_and_beat_the_baselines(truth):
    ds, masks = truth
    table = ensunc.compare({"mine": ds}, ensunc.read_masks(masks))
    mine = table.sel(score="mine")
    assert mine.expected_ratio_low < 1 < mine.expected_ratio_high < 1.15
    assert mine.spearman_low > 0.45
    assert (mine.difference_low.sel(versus=["predicted_size", "summed_entropy"]) > 0).all()
    observed = 1 - ensunc.agreement(ensunc.read_masks(masks), resamples=0).case_iou.to_series()
    scores = ensunc.score(ds).values
    assert mine.spearman == pytest.approx(
        np.corrcoef(observed.rank(), scores.argsort().argsort())[0, 1], abs=1e-3
    )
    assert table.threshold == pytest.approx(observed.median())
    second = ensunc.compare({"mine": ds}, ensunc.read_masks(masks), target="second")
    assert second.spearman.sel(score="mine") > mine.spearman


def test_a_useless_model_gets_no_credit(truth, tmp_path):
    ds, masks = truth
    useless = {"mine": ds.isel(case=np.random.default_rng(1).permutation(len(masks)))}
    table = ensunc.compare(useless, ensunc.read_masks(masks))
    assert table.summary.startswith("No score was significantly better than chance")
    page = ensunc.write_report(useless, ensunc.read_masks(masks), out=tmp_path / "a.html")
    assert "Not from these data" in page.read_text()


def test_quality_prefers_true_maps_to_sure_ones_and_to_wrong_ones(truth):
    ds, masks = truth
    masks = ensunc.read_masks(masks)
    sure = ensunc.from_arrays(
        positive=(ds.probability.mean("member")[:, 1] > 0.5).values[None] * 1.0
    )
    true, too_sure, wrong = (
        ensunc.quality(each, masks) for each in (ds, sure, ds.isel(case=slice(None, None, -1)))
    )
    assert true.high.sel(metric="ged") < too_sure.low.sel(metric="ged")
    assert too_sure.high.sel(metric="ged") < wrong.low.sel(metric="ged")
    assert true.low.sel(metric="soft_dice") > wrong.high.sel(metric="soft_dice")
    assert true.low.sel(metric="ece") == 0 and too_sure.low.sel(metric="ece") > 0.05


def test_subgroups_are_judged_on_their_own_cases(truth):
    ds, masks = truth
    sites = {"site": ("case", ["a", "b", "b"] * 50)}
    by_site = ensunc.read_masks(xr.DataArray(masks, sites, ("case", "rater", "y", "x")))
    alone = ds.isel(case=slice(None, None, 3)), ensunc.read_masks(masks[::3])
    assert ensunc.quality(ds, by_site, by="site").value.sel(
        site="a", metric="soft_dice"
    ) == pytest.approx(ensunc.quality(*alone).value.sel(metric="soft_dice").item())
    table = ensunc.compare(ds, by_site, by="site", threshold=0.2)
    assert table.auc.sel(site="a")[0] == ensunc.compare(*alone, threshold=0.2).auc[0]


def test_samples_are_fair_draws_whose_pixels_vary_together(rng):
    p = rng.dirichlet([1, 1, 1], size=(1, 1, 2, 3, 4)).transpose(0, 1, 5, 2, 3, 4)
    ds = ensunc.from_arrays(p)
    drawn = ensunc.sample_masks(ds, 200)
    assert drawn.dims == ("case", "sample", "z", "y", "x")
    for label in range(3):
        np.testing.assert_allclose((drawn == label).mean("sample"), p[0, :, label], atol=0.011)
    singles = [ensunc.sample_masks(ds, 1, seed=seed).values[0, 0] for seed in range(100)]
    assert abs((np.array(singles) == 0).mean(0) - p[0, 0, 0]).max() < 0.2
    a, b = singles[:2]
    assert (a >= b).all() or (a <= b).all()


def test_a_first_outline_changes_the_score_and_keeps_its_reader_away():
    disc = np.hypot(*(np.indices((9, 9)) - 4)) < 3
    ds = ensunc.from_arrays(
        positive=np.broadcast_to(disc * 1.0, (2, 3, 9, 9)), cases=["a", "b", "c"]
    )
    first = xr.DataArray(
        [[~disc & (np.indices((9, 9))[0] == 0)], [disc]],
        {"case": ["c", "a"], "rater": ["Ann"]},
        ("case", "rater", "y", "x"),
    )
    given = ensunc.read_masks(first)
    with pytest.warns(ensunc.EnsuncWarning, match="no outline yet of 1 case .b"):
        assert ensunc.score(ds, given=given).values.tolist() == [0, 0, 1]
        listed = ensunc.refer(ds, given=given, budget=1)
    assert listed.loc[0, ["case", "grades", "refer"]].tolist() == ["c", "outline (Ann)", True]
    assert ensunc.worklists(listed, {"Ann": 9, "Bo": 1}, given=given).rater.tolist() == ["Bo"]


def test_classes_are_matched_by_name(rng):
    masks = rng.integers(3, size=(12, 1, 4, 4)).repeat(2, axis=1)
    p = np.moveaxis(np.eye(3)[masks[:, 0]], -1, 1)[None]
    read = ensunc.read_masks(masks, classes=["liver", "tumour"])
    ds = ensunc.from_arrays(p[:, :, ::-1], classes=["tumour", "liver", "background"])
    assert ensunc.quality(ds, read).value.values.tolist() == [0, 1, 0]
    with pytest.raises(ensunc.InputError, match="Give both the same `classes`"):
        ensunc.quality(ensunc.from_arrays(p, classes=["background", "tumour", "cyst"]), read)


@pytest.mark.parametrize("channels", [1, 3])
def test_maps_from_the_users_own_networks(channels):
    torch.manual_seed(0)
    nets, x = [torch.nn.Conv2d(1, channels, 1) for _ in range(2)], torch.randn(70, 1, 5, 6)
    ds = ensunc.from_models(nets, x, cases=np.arange(70) + 100)
    out = torch.stack([net(x) for net in nets]).detach()
    expected = out.sigmoid()[:, :, 0] if channels == 1 else out.softmax(2)[:, :, -1]
    np.testing.assert_allclose(ds.probability.isel({"class": -1}), expected, atol=1e-6)
    assert ensunc.score(ds).case[0] == 100
    with_softmax = [
        torch.nn.Sequential(net, torch.nn.Softmax(1) if channels > 1 else torch.nn.Sigmoid())
        for net in nets
    ]
    np.testing.assert_allclose(
        ensunc.from_models(with_softmax, x).probability, ds.probability, atol=1e-6
    )


def test_wrong_uses_say_what_to_do(truth, tmp_path):
    ds, masks = truth
    read = ensunc.read_masks(masks)
    for call, message in [
        (lambda: ensunc.quality(ds.isel(x=slice(30)), read), "case 0 have 32 x 32 pixels, and its"),
        (lambda: ensunc.score(ds.assign(probability=3 * ds.probability)), "not probabilities"),
        (lambda: ensunc.score(ds, cutoff=1), "only for predictions of grades"),
        (lambda: ensunc.compare(ds, read, target="pairs"), "targets overlap and second"),
        (lambda: ensunc.compare({"a": np.full((2, 150, 2), 0.5)}, read), "are of grades"),
        (lambda: ensunc.compare(ds, masks), "Open them with read_masks"),
        (lambda: ensunc.refer(ds, given=read, rate="10%"), "within a `budget`"),
        (lambda: ensunc.refer(ds, miss="10%", validation=ds), "for grades and measurements"),
        (lambda: ensunc.replay(ds, read), "only on grades"),
        (lambda: ensunc.rank(ds, read), "only on grades"),
        (lambda: ensunc.sample_masks([[[0.5, 0.5]]]), "no maps"),
        (lambda: ensunc.draw_audit(ensunc.consensus(read)), "only on grades"),
        (lambda: ensunc.write_csv(ds, tmp_path / "a.csv"), "ensunc.save"),
        (lambda: ensunc.write_report(read), "run folder"),
        (lambda: ensunc.plot.maps(read), "Give predicted maps"),
        (lambda: ensunc.plot.maps(ensunc.consensus(read)), "probability"),
        (lambda: ensunc.embed(read, tmp_path / "a.npz"), "not images"),
    ]:
        with pytest.raises(ensunc.InputError, match=message):
            call()


def test_the_report_says_when_size_alone_does_better(rng, tmp_path):
    """Every rater errs by about a pixel, so small squares differ most. The model says otherwise."""
    distance = abs(np.indices((32, 32)) - 16).max(0)
    radius = rng.uniform(2, 12, (80, 1, 1))
    masks = distance < (radius + rng.normal(size=(3, 80, 1, 1))).swapaxes(0, 1)
    p = 1 / (1 + np.exp((distance - radius) / (radius**2 / 50)))
    ds = ensunc.from_arrays(positive=np.stack([p, p**1.1]))
    page = ensunc.write_report({"mine": ds}, ensunc.read_masks(masks), out=tmp_path / "a.html")
    assert re.search(r"alone gave an AUC of 0.\d+, which is significantly higher", page.read_text())


def test_maps_on_another_grid_or_with_swapped_classes_are_noticed(truth):
    p, masks = truth[0].probability.values, ensunc.read_masks(truth[1])
    with pytest.raises(ensunc.InputError, match="case 0 have 32 x 32 .* prediction has 16 x 16"):
        ensunc.compare(ensunc.from_arrays(p[..., ::2, ::2]), masks)
    with pytest.warns(ensunc.EnsuncWarning, match="class 0 is the background"):
        ensunc.compare(ensunc.from_arrays(p[:, :, ::-1]), masks, resamples=0)

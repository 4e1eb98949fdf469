"""Agreement between outlines, and their consensus, where the truth is known."""

import numpy as np
import pytest
import SimpleITK
import xarray as xr
from PIL import Image
from scipy.ndimage import binary_erosion
from scipy.spatial.distance import cdist

import ensunc
from ensunc.measures.overlap import overlap


def discs(radii, size=32):
    distance = np.hypot(*(np.indices((size, size)) - (size - 1) / 2))
    return (distance <= np.asarray(radii)[..., None, None]).astype(np.int8)


def named(masks, **coords):
    raters = {"rater": [f"r{i}" for i in range(masks.shape[1])]}
    array = xr.DataArray(masks, raters, ["case", "rater", "y", "x"])
    return ensunc.read_masks(array.assign_coords({k: ("case", v) for k, v in coords.items()}))


@pytest.mark.parametrize("shape", [(9, 7), (4, 6, 5), (1, 6, 5)])
def test_overlap_against_a_naive_version(rng, shape):
    first, second = rng.choice(3, (2, *shape), p=[0.2, 0.7, 0.1])
    spacing = rng.uniform(0.5, 3, len(shape))
    rows = []
    for a, b in ((first == label, second == label) for label in (1, 2)):
        edges = [x & ~binary_erosion(x.squeeze()).reshape(shape) for x in (a, b)]
        between = cdist(*(np.argwhere(edge) * spacing for edge in edges))
        nearest = np.concatenate([between.min(0), between.min(1)])
        dice = 2 * (a & b).sum() / (a.sum() + b.sum())
        rows.append([dice, (a & b).sum() / (a | b).sum(), nearest.mean()])
    assert overlap(first, second, spacing) == pytest.approx(np.mean(rows, axis=0))


def test_an_empty_mask_counts_and_a_missing_one_does_not():
    masks = discs([[5, 5, 0], [0, 0, 0], [5, 5, 5], [5, 0, 0]])
    masks[2, 2] = masks[3, 1:] = -1
    result = ensunc.agreement(named(masks))
    np.testing.assert_allclose(result.case_dice, [1 / 3, 1, 1, np.nan])
    np.testing.assert_allclose(result.case_surface_distance, [0, np.nan, 0, np.nan])
    assert result.iou == pytest.approx(7 / 9) and result.empty_pairs == 3 / 7
    assert result.readings.values.tolist() == [3, 3, 2] and np.isnan(result.dice_low)
    assert result.size_ratio.values.tolist() == pytest.approx([2.5 / 1.75, 2.5 / 1.75, 0])
    with pytest.raises(ensunc.InputError, match="No case has two masks"):
        ensunc.agreement(named(masks[3:]))


def test_a_small_drawer_is_found_whichever_cases_they_were_given(rng):
    radii = rng.uniform(5, 14, (60, 1))
    masks = discs(radii * [0.8, 1, 1, 1])
    masks[radii[:, 0] < 10, 0] = masks[radii[:, 0] > 9, 3] = -1
    result = ensunc.agreement(named(masks))
    assert result.size_ratio[0] == pytest.approx(0.64, abs=0.02) and result.size_ratio_high[0] < 0.7
    assert result.size_ratio[3] == pytest.approx(1)


def test_intervals_allow_for_groups(rng):
    def draw(patients):
        spread = rng.uniform(0, 0.4, (patients, 1)).repeat(4, 0)
        return discs(4 * (1 + spread * [-1, 1]), 12)

    pairs = draw(3000)
    truth = np.mean(2 * pairs[:, 0].sum((1, 2)) / pairs.sum((1, 2, 3)))
    results = [
        ensunc.agreement(named(draw(12), patient=np.arange(12).repeat(4)), resamples=200)
        for _ in range(30)
    ]
    assert np.mean([each.dice_low <= truth <= each.dice_high for each in results]) >= 0.85


@pytest.mark.parametrize("raters", [3, 5])
def test_staple_against_simpleitk(rng, raters):
    masks = discs(rng.normal(9, 1.5, (4, raters))) ^ (rng.random((4, raters, 32, 32)) < 0.04)
    labels = ensunc.consensus(named(masks))
    ours = np.where(labels.label == 1, labels.confidence, 1 - labels.confidence)
    for case, probability in zip(masks, ours, strict=True):
        staple = SimpleITK.STAPLEImageFilter()
        theirs = staple.Execute([SimpleITK.GetImageFromArray(x.astype(np.uint8)) for x in case])
        np.testing.assert_allclose(probability, SimpleITK.GetArrayFromImage(theirs), atol=1e-4)
    last = ensunc.consensus(named(masks[-1:])).confusion
    np.testing.assert_allclose(last[:, 1, 1], staple.GetSensitivity(), atol=1e-4)
    np.testing.assert_allclose(last[:, 0, 0], staple.GetSpecificity(), atol=1e-4)


def test_several_classes_with_unequal_raters_beat_the_majority(rng):
    truth = discs(rng.uniform(10, 14, 6)) + discs(rng.uniform(4, 8, 6))
    error = np.array([0.03, 0.03, 0.6, 0.6, 0.6])
    slips = rng.random((6, 5, 32, 32)) < error[:, None, None]
    masks = np.where(slips, rng.integers(3, size=slips.shape), truth[:, None])
    array = xr.DataArray(masks, {"rater": list("abcde")}, ["case", "rater", "y", "x"])
    labels = ensunc.consensus(ensunc.read_masks(array, classes=["organ", "tumour"]))
    wrong = (labels.label.values != truth).mean()
    assert (labels.majority == 2 - np.eye(3)[masks].sum(1)[..., ::-1].argmax(-1)).all()
    assert wrong < 0.5 * (labels.majority != truth).mean()
    assert wrong / 2 < 1 - labels.confidence.mean() < 2 * wrong
    assert labels.confusion[:, 2, 2].values == pytest.approx(1 - error * 2 / 3, abs=0.05)


def test_cases_of_any_size_and_with_few_masks_are_saved_and_written(tmp_path, rng):
    given = {"big": discs([3, 4, 6], 16), "two": discs([2, 4], 10), "none": discs([0, 0, 0], 8)}
    for case, masks in given.items():
        for rater, mask in enumerate(masks):
            (tmp_path / f"in/r{rater}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(mask.astype(np.uint8)).save(tmp_path / f"in/r{rater}/{case}.png")
    masks = ensunc.read_masks(tmp_path / "in")
    labels = ensunc.consensus(masks)
    two, none = labels.sel(case="two"), labels.sel(case="none")
    assert (two.label[:10, :10] == given["two"][1]).all() and (two.label[10:] == -1).all()
    assert two.confidence.isnull().all() and "holds for 1 case" in labels.summary
    assert (none.label[:8, :8] == 0).all() and (none.confidence[:8, :8] == 1).all()
    picked = labels.label.isel(case=[2, 0], y=5, x=[5, 1])
    assert picked.values.tolist() == labels.label.values[[2, 0]][:, 5][:, [5, 1]].tolist()
    ensunc.save(labels, tmp_path / "labels.nc")
    xr.testing.assert_equal(ensunc.load(tmp_path / "labels.nc"), labels)
    for name in ("label", "confidence"):
        for case, path in zip(masks.ids, masks.write(labels[name], tmp_path / name), strict=True):
            size = given[case].shape[-1]
            np.testing.assert_array_equal(
                Image.open(path), labels[name].sel(case=case)[:size, :size]
            )


@pytest.mark.slow
def test_the_experts_of_cfos(data):
    folder = data / "cfos"
    masks = ensunc.read_masks(folder / "masks", case_table=folder / "cases.csv", where="lab=wue1")
    result = ensunc.agreement(masks)
    assert len(masks) == 36 and result.dice == pytest.approx(0.587, abs=0.001)
    assert result.size_ratio_high.sel(rater="expert1") < 0.6
    found = ensunc.consensus(masks).confusion.sel(truth="foreground", grade="foreground")
    assert found.idxmin() == "expert1"


def test_the_summary_says_when_staple_draws_larger_than_the_majority():
    labels = ensunc.consensus(named(discs([[5, 6, 7, 9, 10]])))
    excess = (labels.label.sum() / labels.majority.sum() - 1).item()
    assert excess > 0.3 and f"marks {excess:.0%} more pixels" in labels.summary
    assert "STAPLE marks" not in ensunc.consensus(named(discs([[5, 6, 7]]))).summary


def test_a_single_slice_among_stacks_and_the_size_of_the_file(tmp_path):
    (tmp_path / "in/ann").mkdir(parents=True)
    page = Image.fromarray(discs(50, 512).astype(np.uint8))
    page.save(tmp_path / "in/ann/a.tif")
    page.save(tmp_path / "in/ann/b.tif", save_all=True, append_images=[page])
    masks = ensunc.read_masks(tmp_path / "in")
    labels = ensunc.consensus(masks)
    assert labels.label.max(["y", "x"]).values.tolist() == [[1, -1], [1, 1]]
    one, two = masks.write(labels.label, tmp_path / "out")
    assert np.array_equal(Image.open(one), page) and Image.open(two).n_frames == 2
    ensunc.save(labels, tmp_path / "labels.nc")
    assert (tmp_path / "labels.nc").stat().st_size < labels.nbytes / 20

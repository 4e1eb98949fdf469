"""Patches, tiles and losses, and ensembles that are trained on masks."""

import nibabel
import numpy as np
import pytest
import torch
from helpers import needs_torchscript
from outlines import shapes
from scans import source_image, volume_of, write_segmentation
from scipy.stats import spearmanr

import ensunc
from ensunc.config.settings import Settings
from ensunc.grades.answers import pair_disagreement
from ensunc.measures.overlap import energy_distance
from ensunc.models.tensors import MASKS
from ensunc.models.tiles import predict_in_tiles
from ensunc.objectives import build_objective
from ensunc.predictions.layout import GradeScale
from ensunc.training.augment import augmented
from ensunc.training.patches import cut_patches

IMAGES, DRAWN, _ = shapes(24)


class Brightness(torch.nn.Module):
    """Marks what is bright, however it is trained, so any fault of alignment shows."""

    def __init__(self, outputs):
        super().__init__()
        self.outputs, self.unused = outputs, torch.nn.Parameter(torch.zeros(1))

    def forward(self, x):
        logit = 60 * (x.mean(1, keepdim=True) - 0.5) + 4 + 0 * self.unused
        return torch.cat([0 * logit, logit, *[0 * logit] * (self.outputs - 2)], 1)


def fit(method="uvc", x=IMAGES, masks=DRAWN, folder=None, **settings):
    model = ensunc.Ensemble(method, **{"members": 2, "epochs": 2} | settings)
    return model.fit(x, ensunc.read_masks(masks), folder=folder)


@pytest.mark.parametrize("tile", [(4, 6), (16, 16), (2, 5, 3)])
def test_tiles_give_what_the_whole_image_would(tile):
    image = torch.rand(3, 3, 11, 13)
    joined = predict_in_tiles(lambda tiles: 2 * tiles[:, :2], image, tile, batch_size=5)
    torch.testing.assert_close(joined, 2 * image[:2])


@pytest.mark.parametrize("classes", [None, ["a", "b"]])
def test_patches_add_up_to_their_case(rng, classes):
    masks = np.zeros((3, 3, 40, 8, 24), np.int8)
    masks[:, :, 1:3, :, :16] = rng.integers(3 if classes else 2, size=(3, 3, 2, 8, 16))
    masks[1, 0], masks[2, 1:] = 0, -1
    answers = ensunc.read_masks(masks, classes=classes).to_answers()
    images = ensunc.read_images((masks[:, 0] * 100).astype(np.uint8))
    patches = cut_patches(images, answers, None, (3, 8, 8), progress=False)
    by_case = patches.table.to_dataframe().groupby("case")
    assert by_case.size().tolist() == [68] * 3
    np.testing.assert_allclose(by_case["weight"].sum(), 120)
    for case, rows in list(by_case)[:2]:
        mean = np.average(rows["disagreement"], weights=rows["disagreement_weight"])
        assert mean == pytest.approx(pair_disagreement(answers)[case])
    assert not by_case.get_group(2)["disagreement_weight"].any()
    batch = patches.batch(np.arange(len(patches)))
    np.testing.assert_allclose(batch["x"][:, 0] * 2.55, batch[MASKS][:, 0], atol=1e-5)
    assert (batch[MASKS][-68:, 1:] == -1).all()


def test_resized_patches_stay_on_their_masks():
    drawn = DRAWN[:, :, :, :27]
    images = ensunc.read_images(255 * drawn[:, 0].astype(np.uint8))
    answers = ensunc.read_masks(drawn).to_answers()
    batch = cut_patches(images, answers, 48, (1, 32, 32), False).batch(np.arange(96))
    assert ((batch["x"][:, 0] > 0.5) != batch[MASKS][:, 0]).mean() < 0.012


@pytest.mark.parametrize(
    "how", ["shift", "flip", "dihedral", lambda x, masks: (x.flip(-1), masks.flip(-1))]
)
@pytest.mark.parametrize("shape", [(16, 16), (2, 16, 16)])
def test_augmentation_moves_masks_with_their_images(how, shape):
    masks = torch.randint(3, (1, 6, 2, *shape)).float()
    masks[:, :3, 1] = -1
    moved = augmented({"x": masks[:, :, :1] / 2, MASKS: masks}, how)
    assert torch.equal(moved["x"] * 2, moved[MASKS][:, :, :1])
    assert not torch.equal(moved[MASKS], masks) and (moved[MASKS][:, :3, 1] == -1).all()


@pytest.mark.parametrize("classes", [2, 3])
def test_the_losses_against_their_definitions(rng, classes):
    """Hard components give the energy distance, and a missing mask changes nothing."""
    raters = torch.tensor(rng.integers(classes, size=(3, 30)))
    components = torch.tensor(rng.integers(classes, size=(4, 30)))
    logits = torch.randn(classes, 30)
    corrections = torch.cat([200.0 * (components >= label) - 100 for label in range(1, classes)])
    out = torch.cat([logits, torch.zeros(1, 30), corrections]).reshape(1, 1, -1, 5, 6)
    target = torch.cat([torch.tensor([2.0, 0, 0]), raters.ravel(), -torch.ones(30)])[None, None]
    uvc, panel = (
        build_objective(Settings(method=name, answers="masks", components=4), GradeScale(classes))
        for name in ("uvc", "panel")
    )
    logits[0] += 4
    cross_entropy = torch.nn.functional.cross_entropy(logits.expand(3, -1, -1), raters).item()
    assert uvc.loss(out[:, :, :classes], target).item() == pytest.approx(2 * cross_entropy)
    energy = (panel.loss(out, target).item() / 2 - 30 * cross_entropy) / 2
    between_raters = -energy_distance(np.zeros((1, 30), int), raters.numpy()) + 2
    expected = energy_distance(components.numpy(), raters.numpy()) + between_raters
    assert energy == pytest.approx(expected, abs=1e-3)
    assert torch.equal(panel.predict(out)["component_mask"][0, 0, :, 0].flatten(1), components)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["uvc", "dup", "panel"])
def test_each_method_learns_the_true_disagreement(method):
    images, masks, expected = shapes(360, truth=30)
    masks[:60, 1:] = -1  # Single readings must not pass for agreement.
    ds = fit(method, images[:300], masks[:300], members=1, epochs=20).predict(images[300:])
    scores = ensunc.score(ds).values
    assert spearmanr(scores, expected[300:])[0] > 0.9
    assert scores.mean() == pytest.approx(expected[300:].mean(), rel=0.15)
    if method != "dup":
        quality = ensunc.quality(ds, ensunc.read_masks(masks[300:])).value
        assert quality.sel(metric="ged") < 0.12 and quality.sel(metric="ece") < 0.04


@pytest.mark.parametrize("settings", [{}, {"image_size": 40, "patch_size": (16, 24)}])
def test_scans_of_any_size_and_orientation_return_to_their_grids(tmp_path, rng, settings):
    truths = {}
    for case, depth in enumerate([2, 3, 4, 3]):
        truth = np.zeros((depth, 20 + 4 * case, 20), np.uint8)
        truth[1:, 2:10, 4 + case : 16] = 1
        files = {"images": volume_of(255 * truth, (3, 2, 1)), "m/a": volume_of(truth, (3, 2, 1))}
        files["m/b"] = files["m/a"]
        for folder, image in files.items():
            turn = np.column_stack([rng.permutation(3), rng.choice([-1, 1], 3)])
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            image.as_reoriented(turn).to_filename(tmp_path / f"{folder}/p{case}.nii")
        truths[f"p{case}"] = truth
    images, masks = ensunc.read_images(tmp_path / "images"), ensunc.read_masks(tmp_path / "m")
    model = ensunc.Ensemble(network=Brightness, members=1, epochs=1, **settings).fit(images, masks)
    assert model.history.validation_loss < 0.02
    ensunc.save(model.predict(images), tmp_path / "maps.nc")
    ds = ensunc.load(tmp_path / "maps.nc").drop_vars(["split", "seen_case"])
    assert ensunc.quality(ds, masks).value.sel(metric="soft_dice") > 0.95
    marked = ds.probability.isel({"member": 0, "class": 1}) > 0.5
    for path in images.write(marked, tmp_path / "out"):
        written, image = nibabel.load(path), nibabel.load(tmp_path / "images" / path.stem)
        np.testing.assert_allclose(written.affine, image.affine)
        assert (written.get_fdata() != image.get_fdata() / 255).mean() < 0.01
    with pytest.warns(ensunc.EnsuncWarning, match="two members"):
        total = ensunc.decompose(ds).total
    assert total.notnull().sum(["z", "y", "x"]).values.tolist() == [x.size for x in truths.values()]

    shifted = volume_of(truths["p2"], (3, 2, 1)).slicer[:, :, :]
    shifted.affine[0, 3] += 1
    for rater in "ab":
        nibabel.Nifti1Image(shifted.dataobj, shifted.affine).to_filename(
            tmp_path / f"m/{rater}/p2.nii"
        )
    with pytest.raises(ensunc.InputError, match="case p2 have .* and its image has"):
        ensunc.Ensemble().fit(images, ensunc.read_masks(tmp_path / "m"))


@pytest.mark.parametrize("cosines", [[1, 0, 0, 0, 1, 0], [-1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, -1]])
def test_dicom_segmentations_lie_on_their_series(tmp_path, rng, cosines):
    truth = (rng.random((4, 5, 8, 12)) < 0.4).astype(np.uint8)
    truth[:, [0, 2]] = 0  # The segmentations leave these slices out.
    header = {"FrameOfReferenceUID": "1.2.9", "PixelSpacing": [1, 2], "SliceThickness": 3}
    header["ImageOrientationPatient"] = cosines
    corners = np.outer(3 * np.arange(5), np.cross(cosines[:3], cosines[3:])) + np.array([5, -7, 9])
    for case, labels in enumerate(truth):
        sources = [
            source_image(
                tmp_path / f"ct/{case}/{z}.dcm", labels[z], ImagePositionPatient=corner, **header
            )
            for z, corner in enumerate(corners.tolist())
        ]
        for rater in "ab":
            write_segmentation(tmp_path / f"m/{rater}/{case}.dcm", sources, labels, ["lesion"])
    images = ensunc.read_images(tmp_path / "ct", window=(0.5, 1))
    masks = ensunc.read_masks(tmp_path / "m")
    model = ensunc.Ensemble(network=Brightness, members=1, epochs=1, augment="none")
    assert model.fit(images, masks).history.validation_loss < 0.001
    ds = model.predict(images).drop_vars(["split", "seen_case"])
    assert ensunc.quality(ds, masks).value.sel(metric="soft_dice") == 1


@pytest.mark.slow
def test_two_structures_are_learnt():
    images, masks, _ = shapes(200)
    images = np.concatenate([images, images[::-1] // 2], -1)
    masks = np.concatenate([masks, 2 * masks[::-1]], -1)
    train, test = (ensunc.read_masks(x, classes=["bright", "dim"]) for x in np.split(masks, [160]))
    model = ensunc.Ensemble("panel", members=1, epochs=15, patch_size=(32, 64), batch_size=8)
    ds = model.fit(images[:160], train).predict(images[160:])
    assert ds["class"].values.tolist() == ["background", "bright", "dim"]
    quality = ensunc.quality(ds, test).value
    assert quality.sel(metric="soft_dice") > 0.8 and quality.sel(metric="ged") < 0.2
    assert ensunc.score(ds).mean() == pytest.approx(
        pair_disagreement(test.to_answers()).mean(), 0.2
    )


def test_masks_without_an_orientation_on_a_scan_get_a_warning(tmp_path):
    for case in range(4):
        volume_of(IMAGES[case : case + 2]).to_filename(tmp_path / f"{case}.nii")
    with pytest.warns(ensunc.EnsuncWarning, match="its masks do not state an orientation"):
        fit(x=tmp_path, masks=DRAWN[:4, :, None].repeat(2, 2), members=1, epochs=1)


@needs_torchscript
@pytest.mark.parametrize(("axes", "channels"), [(2, 1), (2, 3), (3, 1)])
def test_a_monai_network_is_trained_saved_and_loaded(tmp_path, axes, channels):
    from monai.networks.nets import UNet

    def network(outputs):
        return UNet(axes, channels, outputs, (4, 8), (2,))

    x = (IMAGES[:8, None].repeat(2, 1) - 100.0) / 50  # As if they had been standardised.
    model = fit("panel", x, DRAWN[:8, :, None].repeat(2, 2), tmp_path, network=network, epochs=1)
    assert model.settings["patch_size"] == (32,) * axes
    ds, loaded = model.predict(x), ensunc.Ensemble.load(tmp_path, network=network).predict(x)
    assert ds.probability.shape == (2, 8, 2, 2, 32, 32) and ds.seen_case.all()
    assert ds.equals(loaded)


def test_a_stopped_fit_resumes_to_the_same_members(tmp_path, monkeypatch, count_epochs):
    monkeypatch.setattr("ensunc.training.loop.CHECKPOINT_SECONDS", 0)

    def stop(epoch):
        if (epoch["member"], epoch["epoch"]) == (1, 2):
            raise KeyboardInterrupt

    model = ensunc.Ensemble("panel", members=2, epochs=3, diversity="bootstrap")
    with pytest.raises(KeyboardInterrupt):
        model.fit(IMAGES, ensunc.read_masks(DRAWN), folder=tmp_path, callback=stop)
    count_epochs.clear()
    resumed = model.fit(IMAGES, ensunc.read_masks(DRAWN), folder=tmp_path).predict(IMAGES)
    assert len(count_epochs) == 2
    assert resumed.equals(fit("panel", epochs=3, diversity="bootstrap").predict(IMAGES))
    with pytest.raises(ensunc.InputError, match="other data or settings"):
        model.fit(IMAGES, ensunc.read_masks(DRAWN[..., ::-1]), folder=tmp_path)


@pytest.mark.slow
def test_other_processes_train_the_same_members():
    alone, shared = (fit(jobs=jobs).predict(IMAGES).probability for jobs in (1, 2))
    np.testing.assert_allclose(shared, alone, atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"finetune": True}, "cannot be trained with `finetune`"),
        ({"method": "Disagree-P"}, "cannot be trained with Disagree-P"),
        ({"network": "resnet18"}, "one for each pixel"),
        ({"patch_size": (8, 8, 8)}, "can be 3-D"),
        ({"augment": lambda x: x}, r"must take \(images, masks\)"),
        ({"network": lambda outputs: torch.nn.Conv2d(3, outputs, 3)}, "logits of shape"),
        ({"network": lambda outputs: torch.nn.Conv2d(4, outputs, 1)}, "takes 4 channels"),
        ({"x": IMAGES[:, :30]}, "case 0 have 32 x 32 pixels, and its image has 30 x 32"),
        ({"x": IMAGES[:, 0]}, "one image or volume a case"),
        ({"x": ensunc.read_images(IMAGES, crop="centre")}, "not their masks"),
        ({"method": "panel", "masks": DRAWN[:, :1]}, "No training case has two masks"),
        ({"masks": 0 * DRAWN}, "Every training mask is empty"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ensunc.InputError, match=message):
        fit(**options)


def test_what_is_only_for_grades_or_for_masks_says_so():
    model = fit(members=1, epochs=1)
    for call in (model.module, lambda: ensunc.saliency({"a": model}, IMAGES[:1])):
        with pytest.raises(ensunc.InputError, match="trained on masks"):
            call()
    with pytest.raises(ensunc.InputError, match="cannot be trained with `patch_size`"):
        ensunc.Ensemble(patch_size=32).fit(np.eye(4), [[1, 1]] * 4)

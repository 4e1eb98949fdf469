"""`ensunc study` on masks, and the commands that follow it."""

import base64
import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from outlines import shapes
from PIL import Image

import ensunc
from ensunc.cli import main
from ensunc.masks.read import lists_masks

pytestmark = pytest.mark.slow
IMAGES, DRAWN, _ = shapes(260)
QUICK = {"members": 2, "epochs": 1, "quiet": True, "hidden": (4, 8)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("outlines"), []
    for case, (image, masks) in enumerate(zip(IMAGES, DRAWN, strict=True)):
        files = {f"{'images' if case < 250 else 'new'}/c{case}.png": image}
        for rater, mask in zip(
            ["Ann", "Bo", "<Cy>"][: 3 if case < 250 else 1], masks, strict=False
        ):
            name = f"{'masks' if case < 250 else 'first'}/{rater.strip('<>')}/c{case}.png"
            files[name] = mask > 0
            rows += [(f"c{case}", f"p{case // 2}", rater, name)] * (case < 250)
        for name, pixels in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / name)
    table = pd.DataFrame(rows, columns=["case", "patient", "rater", "path"])
    table.to_csv(folder / "masks.csv", index=False)
    words = ["study", folder / "masks.csv", "--images", folder / "images", "--out", folder / "run"]
    assert not main([*map(str, words), "--members", "2", "--epochs", "14"])
    return folder


def test_the_run_holds_what_the_public_functions_give(folder):
    study, masks = ensunc.Study(folder / "run"), ensunc.read_masks(folder / "masks.csv")
    assert (study.grades[["group", "split"]].to_pandas().groupby("group").nunique() == 1).all(
        axis=None
    )
    stored = pd.read_csv(folder / "run/comparison.csv").query("target == 'overlap'")
    table = ensunc.compare(study.results, masks)
    np.testing.assert_allclose(stored["spearman"], table.spearman)
    assert table.spearman.sel(score="panel") > 0.4
    ged = pd.read_csv(folder / "run/quality.csv").set_index(["method", "metric"]).value
    assert ged["panel", "ged"] == pytest.approx(
        ensunc.quality(study.results["panel"], masks).value[0]
    )
    cases = pd.read_csv(folder / "run/cases.csv", index_col="case")
    iou = ensunc.agreement(masks, resamples=0).case_iou.to_series()
    np.testing.assert_allclose(cases["disagreement"], 1 - iou[cases.index])
    scores = ensunc.load(folder / "run/scores.nc").score.sel(model="uvc").to_series()
    np.testing.assert_allclose(scores, ensunc.score(study.results["uvc"]))
    assert (folder / "run/uvc.nc").stat().st_size < study.results["uvc"].probability.nbytes / 2


def test_the_report_draws_each_readers_contour_on_the_cases_own_image(folder, cli, tmp_path):
    page = (folder / "run/report.html").read_text()
    words = re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL)
    assert not re.search(r"\bgrades?\b|kappa|\bnan\b", words) and "<Cy>" not in page
    assert "U-Net" in words and "&lt;Cy&gt;" in page
    shown = re.findall(r'png;base64,([^"]*)" alt="The readers\' contours on case c(\d+)', page)
    assert len(shown) == 6
    for data, case in shown:
        picture = np.asarray(Image.open(io.BytesIO(base64.b64decode(data))))
        is_grey = np.ptp(picture, axis=2) == 0
        assert (picture[..., 0] == np.kron(IMAGES[int(case)], np.ones((8, 8))))[is_grey].all()
        for colour, mask in zip([(230, 159, 0), (86, 180, 233)], DRAWN[int(case)], strict=False):
            on_contour = np.argwhere((picture == colour).all(2))
            assert np.ptp(on_contour[:, 0]) == pytest.approx(8 * mask.any(1).sum(), abs=9)
    cli("report", folder / "run", "--out", tmp_path / "again.html")
    assert (tmp_path / "again.html").read_text() == page
    cli("report", folder / "run", "--no-thumbnails", "--out", tmp_path / "plain.html")
    assert "image/png" not in (tmp_path / "plain.html").read_text()
    cli("report", folder / "run", "--out", tmp_path / "tables.md")
    assert "Generalised energy distance" in (tmp_path / "tables.md").read_text()


def test_new_cases_are_predicted_written_and_referred(folder, cli, tmp_path):
    run, new = folder / "run", ["--images", folder / "new"]
    cli("predict", run, *new, "--out", tmp_path, "--maps")
    ds = ensunc.load(tmp_path / "panel.nc")
    mean = ds.probability.sel(case="c255").mean("member")[1]
    np.testing.assert_allclose(Image.open(tmp_path / "probability/c255.tif"), mean, atol=1e-6)
    assert (np.asarray(Image.open(tmp_path / "mask/c255.png")) == (mean > 0.5)).all()
    cli("decompose", tmp_path / "panel.nc", "--out", tmp_path / "parts.nc")
    epistemic = ensunc.load(tmp_path / "parts.nc").epistemic.sel(case="c255")
    np.testing.assert_allclose(Image.open(tmp_path / "epistemic/c255.tif"), epistemic)

    out = ["--out", tmp_path / "list.csv", "--method", "panel"]
    cli("refer", run, *new, *out, "--rate", "30%")
    listed = pd.read_csv(tmp_path / "list.csv", index_col="case")
    np.testing.assert_allclose(listed.score, ensunc.score(ds).sel(case=listed.index))
    cutoff = np.quantile(ensunc.score(ensunc.load(run / "validation/panel.nc")), 0.7)
    assert listed.refer.sum() == pytest.approx((listed.score > cutoff).sum(), abs=1)
    lists = ["--readers", "Ann=5,Bo=5", "--worklists", tmp_path / "lists"]
    said = cli("refer", run, *new, *out, "--budget", "3", "--grades", folder / "first", *lists)
    assert "Ann has no case" in said and "Bo is to read 3" in said
    listed = pd.read_csv(tmp_path / "list.csv", index_col="case")
    given = ensunc.score(ds, given=ensunc.read_masks(folder / "first"))
    np.testing.assert_allclose(listed.score, given.sel(case=listed.index))


def test_the_other_commands_work_or_say_why_not(folder, cli, tmp_path):
    run, table = folder / "run", folder / "masks.csv"
    assert "mean Dice of 0.8" in cli("grades", table, "--by-rater", tmp_path / "raters.csv")
    assert "size_ratio" in pd.read_csv(tmp_path / "raters.csv")
    cli("consensus", folder / "masks", "--out", tmp_path / "labels.nc")
    assert ensunc.load(tmp_path / "labels.nc").label.shape == (250, 32, 32)
    assert "predicted_size" in cli("compare", run / "uvc.nc", run / "dup.nc", "--grades", table)
    for words, message in [
        (["consensus", table, "--out", tmp_path / "a.csv"], "End --out in .nc"),
        (["refer", run, "--miss", "10%", "--out", tmp_path / "a.csv"], "only for grades"),
        (["validate", run, "--grades", table, "--out", tmp_path / "v"], "only for grades"),
        (["replay", run], "only on grades"),
        (["export", run, "--out", tmp_path / "a.pt2"], "trained on masks"),
        (["study", table, "--out", tmp_path / "a"], "Give --images"),
    ]:
        assert message in cli(*words, fails=True)


def test_a_run_is_resumed_from_its_config_and_notices_changed_masks(
    folder, cli, tmp_path, count_epochs
):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "run/choice.json").unlink()
    cli("study", "--config", copy / "run/study.toml")
    assert not count_epochs
    assert (copy / "run/cases.csv").read_text() == (folder / "run/cases.csv").read_text()
    shutil.copy(copy / "masks/Ann/c1.png", copy / "masks/Ann/c0.png")
    assert "differs in the masks" in cli("study", "--config", copy / "run/study.toml", fails=True)


def test_folds_jobs_and_withheld_cases_of_unequal_size(tmp_path, cli):
    rows = []
    for case in range(60):
        width = 24 + case % 3 * 8
        files = {f"images/{case}.png": np.tile(IMAGES[case], 2)[:, :width]}
        for rater in range(2):
            files[f"{rater}-{case}.png"] = np.tile(DRAWN[case, rater], 2)[:, :width] > 0
            rows.append((case, "AB"[case % 4 == 0], tmp_path / f"{rater}-{case}.png"))
        for name, pixels in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / name)
    masks, run = pd.DataFrame(rows, columns=["case", "site", "path"]), tmp_path / "run"
    options = {"images": tmp_path / "images", "folds": 2, "withhold": "site=B", "methods": "panel"}
    ensunc.run_study(ensunc.read_masks(masks), run, prepare_only=True, **options, **QUICK)
    for member in range(2):
        cli("train", run, "--member", member)
    cli("gather", run)
    ds = ensunc.Study(run).results["panel"]
    widths = ds.probability[0, :, 0, 0].notnull().sum("x")
    assert widths.values.tolist() == [24 + int(case) % 3 * 8 for case in ds.case.values]
    assert "panel_epistemic" in pd.read_csv(run / "withheld.csv").score.values
    assert "site = B" in (run / "report.html").read_text()
    cli("study", "--config", run / "study.toml")


def test_a_mask_on_another_grid_leaves_no_run_behind(tmp_path):
    with pytest.raises(ensunc.InputError, match="case 0 have 32 x 32"):
        ensunc.run_study(ensunc.read_masks(DRAWN[:20]), tmp_path, images=IMAGES[:20, 1:], **QUICK)
    study = ensunc.run_study(
        ensunc.read_masks(DRAWN[:20]), tmp_path, images=IMAGES[:20], methods="dup", **QUICK
    )
    page = (study.folder / "report.html").read_text()
    assert "cannot tell" in page and "--folds 5" in page and "A low score " not in page
    assert re.search(r"predicted with an AUC of \d\.\d\d\.", page)


def test_each_structure_gets_a_map_for_a_viewer(tmp_path):
    drawn = DRAWN[:20] * np.repeat([1, 2], 16)
    masks = ensunc.read_masks(drawn, classes=["left", "right"])
    study = ensunc.run_study(masks, tmp_path / "run", images=IMAGES[:20], methods="uvc", **QUICK)
    ds = ensunc.load(study.predict(tmp_path / "new", images=IMAGES[20:22], maps=True)["uvc"])
    for number in (1, 2):
        written = Image.open(tmp_path / f"new/probability-{number}/1.tif")
        np.testing.assert_allclose(written, ds.probability[:, 1, number].mean("member"), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("case,rater,path\na,1,1.png\na,2,2.png", True),
        ("Case;Mask\na;1.nii.gz\na;2.nii.gz\nb;3.nii.gz", True),
        ("case,rater,path,grade\na,1,1.png,0\na,2,2.png,1", False),
        ("case,rater,path,birads\na,1,a.png,0\na,2,a.png,1\nb,1,b.png,1", False),
        ("case,mask,reader1,reader2\na,1.png,0,1\nb,2.png,1,1", False),
    ],
)
def test_a_table_of_grades_that_names_images_is_not_taken_for_masks(write, text, expected):
    assert lists_masks(write(text)) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, True),
        ({"README.txt": "Drawn in March, by two readers."}, True),
        ({"dataset.json": '{"labels": {"background": 0, "liver": 1}}'}, True),
        ({"ann.csv": "case,grade\na,0\nb,1", "bo.csv": "case,grade\na,1\nb,1"}, False),
    ],
)
def test_a_folder_of_grades_beside_images_is_not_taken_for_masks(tmp_path, files, expected):
    (tmp_path / "pictures").mkdir()
    Image.fromarray(IMAGES[0]).save(tmp_path / "pictures/a.png")
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert lists_masks(tmp_path) == expected

import ast
import re

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import ensunc


@pytest.fixture
def quick(tmp_path, cli):
    """Run a recipe's quick form, check its figures, and give its table."""

    def run(name, figures):
        cli("recipe", name, "--out", tmp_path, "--quick")
        assert sorted(path.stem for path in tmp_path.glob("*.png")) == figures
        return pd.read_csv(tmp_path / "table.csv")

    return run


@pytest.mark.slow
def test_gaussians_put_dup_between_uvc_and_the_ceiling(quick):
    table = quick("gaussians", ["two-gaussians"]).set_index(["mixture", "score"])
    line, space = table.loc["1d, 2G"], table.loc["3d, 5G"]
    assert line.value["dup"] == pytest.approx(line.value["ceiling"], abs=0.01)
    assert space.value["uvc"] + 0.03 < space.value["dup"] < space.high["ceiling"]
    gap = space.value["ceiling"] - space.value["dup"]
    assert space.value["ceiling minus dup"] == pytest.approx(gap) and gap < 0.06
    exact = space.value["bias in disagree, exact"]
    assert space.value["bias in disagree, measured"] == pytest.approx(exact, rel=0.4)
    assert abs(space.value["error of hidden: panel, half single"]) < exact / 4


@pytest.mark.slow
def test_blur_finds_the_disputes_that_blur_causes(quick, tmp_path):
    table = quick("blur", ["cifar10-figure4", "svhn-figure4"]).set_index(["data", "score"])
    for name in ("cifar10", "svhn"):
        rows, ds = table.loc[name], ensunc.load(tmp_path / f"{name}-dup.nc")
        disputed = ds.votes.max("grade") < 3
        assert not disputed[ds.blur == 0].any() and disputed[ds.blur == 3].mean() > 0.7
        assert rows.value["ceiling"] == pytest.approx(roc_auc_score(disputed, ds.blur))
        assert rows.value["dup"] == pytest.approx(roc_auc_score(disputed, ensunc.score(ds)))
        assert 0.6 < rows.value["dup"] < rows.value["ceiling"]


@pytest.mark.slow
def test_retina_reports_the_figures_of_its_held_out_predictions(quick, tmp_path):
    from ensunc.recipes.reproductions import cohort

    table = quick("retina", ["figure2", "figure5"]).set_index(["target", "score"]).value
    grades = ensunc.split_cases(cohort.cohort(150, (1, 3), 0)[1])
    ds = ensunc.load(tmp_path / "test/Variance-P.nc")
    assert set(grades.split.sel(case=ds.case).values) == {"test"}
    spread = ensunc.disagreement(grades, measure="variance").sel(case=ds.case).dropna("case")
    auc = roc_auc_score(spread > 0.2223, ensunc.score(ds).sel(case=spread.case))
    assert table["variance", "Variance-P"] == pytest.approx(auc)

    panel = cohort.cohort(60, (10, 12), 1)[1]
    shares = panel.votes / panel.votes.sum("grade")
    differing = (1 - shares.sel(grade=panel.adjudicated)).round(12)
    score = ensunc.score(ensunc.load(tmp_path / "adjudicated/Disagree-P.nc"))
    assert table["binary", "Disagree-P"] == pytest.approx(spearmanr(score, differing)[0])
    assert table["binary", "Disagree-P"] > 0.2
    assert table["binary", "2 raters"] < table["binary", "6 raters"] < 1
    assert {"entropy", "median_lowest", "referable", "wasserstein2"} <= set(table.index.levels[0])


@pytest.mark.slow
def test_entropy_gives_the_posts_table_and_the_aucs_of_its_file(quick, tmp_path):
    table = quick("entropy", ["curves", "shift"])
    np.testing.assert_allclose(table.epistemic_percent, [0, 1.6, 6.5, 15.5, 32.8], atol=0.05)
    assert pd.read_csv(tmp_path / "verdicts.csv").verdict.nunique() == 4
    shift = pd.read_csv(tmp_path / "shift.csv", index_col="score").value
    ds = ensunc.load(tmp_path / "shift.nc")
    for part, values in ensunc.decompose(ds).drop_vars("far").items():
        assert shift[part] == pytest.approx(roc_auc_score(ds.far, values))


def test_recipes_use_only_the_public_api():
    for path in (ROOT / "recipes").glob("*/*.py"):
        assert set(re.findall(r"\bensunc\.(\w+)", text := path.read_text())) <= {
            *ensunc.__all__,
            "recipes",
        }
        assert not [
            node
            for node in ast.walk(ast.parse(text))
            if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)
        ]


def test_without_a_data_folder_torchvision_downloads(tmp_path, monkeypatch):
    from types import SimpleNamespace

    from ensunc.recipes.reproductions import small_images
    from torchvision import datasets

    def cifar(root, train, download):
        assert (root, download) == (tmp_path, True)
        return SimpleNamespace(data=np.full((2, 32, 32, 3), 255, np.uint8), targets=[3, 4])

    monkeypatch.setattr(datasets, "CIFAR10", cifar)
    part = small_images.load(SimpleNamespace(quick=False, data=tmp_path), "cifar10", train=True)
    assert part.images.shape == (2, 3, 32, 32) and part.images.max() == 1


@pytest.mark.slow
def test_the_test_of_shift_on_a_backbone(tmp_path, cli):
    cli(
        "recipe",
        "entropy",
        "--out",
        tmp_path,
        "--quick",
        "--backbone",
        "--cases",
        100,
        "--diversity",
        "bootstrap",
    )
    ds = ensunc.load(tmp_path / "shift.nc")
    assert ds.attrs["shared_backbone"] and ds.attrs["settings"]["diversity"] == "bootstrap"
    assert ds.far.sum() == 100

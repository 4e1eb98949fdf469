import ast
import re

import pandas as pd
import pytest
from conftest import ROOT

import ensunc


@pytest.mark.parametrize(
    ("name", "figures", "column", "rows"),
    [
        (
            "gaussians",
            ["two-gaussians"],
            "score",
            ["uvc", "dup", "ceiling", "bias in variance, exact"],
        ),
        ("blur", ["cifar10-figure4", "svhn-figure4"], "score", ["uvc", "dup", "ceiling"]),
        (
            "retina",
            ["figure2", "figure5"],
            "target",
            ["variance", "entropy", "median_lowest", "referable", "wasserstein2"],
        ),
        ("entropy", ["curves", "shift"], "first", [0.8, 1.0]),
    ],
)
def test_quick_form(tmp_path, cli, name, figures, column, rows):
    cli("recipe", name, "--out", tmp_path / "out", "--quick")
    assert set(rows) <= set(pd.read_csv(tmp_path / "out/table.csv")[column])
    assert sorted(path.stem for path in tmp_path.glob("out/*.png")) == figures
    assert ensunc.decompose(ensunc.load(next(tmp_path.rglob("*.nc")))).total.notnull().all()


def test_recipes_use_only_the_public_api():
    for path in (ROOT / "recipes").glob("*.py"):
        assert set(re.findall(r"\bensunc\.(\w+)", text := path.read_text())) <= {
            *ensunc.__all__,
            "recipes",
        }
        assert not [
            node
            for node in ast.walk(ast.parse(text))
            if isinstance(node, ast.Attribute) and node.attr[0] == "_"
        ]


def test_without_a_data_folder_torchvision_downloads(tmp_path, monkeypatch):
    from types import SimpleNamespace

    import numpy as np
    from ensunc.recipes import small_images
    from torchvision import datasets

    def cifar(root, train, download):
        assert (root, download) == (tmp_path, True)
        return SimpleNamespace(data=np.full((2, 32, 32, 3), 255, np.uint8), targets=[3, 4])

    monkeypatch.setattr(datasets, "CIFAR10", cifar)
    part = small_images.load(SimpleNamespace(quick=False, data=tmp_path), "cifar10", train=True)
    assert part.images.shape == (2, 3, 32, 32) and part.images.max() == 1

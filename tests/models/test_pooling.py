"""A frozen backbone's blocks of features: their values, their file, and the choice among them."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from torch.nn import functional

import ensunc
from ensunc.encoders import blocks
from ensunc.inputs.features import Features
from ensunc.models.backbone import Backbone
from ensunc.models.pooling import PooledLayers

pytestmark = pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning")
RANDOM = {"network": "test_resnet", "weights": "none", "image_size": 64}


def test_a_transformers_blocks_are_those_of_timms_own_intermediate_layers():
    embedder = Backbone("test_vit", 144, {}, {"depth": 8}).module().eval().requires_grad_(False)
    images = torch.rand(2, 3, 144, 144)
    tokens, maps = embedder.body.forward_intermediates(embedder.normalise(images), [1, 3, 5])
    grids = [functional.layer_norm(each.movedim(1, -1), [64], eps=1e-6) for each in maps]
    grids.append(tokens[:, 1:].reshape(2, 9, 9, 64))
    expected = []
    for grid in grids:
        expected += [grid[:, 3:6, 3:6].mean((1, 2)), grid[:, 4, 4], grid.mean((1, 2))]
        expected.append(grid.flatten(1, 2).max(1).values)
    expected = [tokens[:, 0], expected.pop(12), *expected]
    torch.testing.assert_close(PooledLayers(embedder).blocks(images), expected)


@pytest.mark.parametrize(
    "name", ["test_resnet", "test_efficientnet", "test_convnext", "test_mambaout", "test_vit2"]
)
def test_other_architectures_give_blocks_as_wide_as_their_layers(name):
    embedder = Backbone(name, 64, {}).module().eval()
    widths = [block.shape[1] for block in PooledLayers(embedder).blocks(torch.rand(1, 3, 64, 64))]
    listed = [layer["num_chs"] for layer in embedder.body.feature_info]
    assert widths[2:-3] == np.repeat(listed[-4:-1], 4).tolist()


def test_a_file_holds_the_further_layers_in_half_the_space_and_loses_nothing(rng, tmp_path):
    images = rng.random((6, 64, 64, 3))
    whole = ensunc.embed(images, tmp_path / "whole.npz", **RANDOM)
    last = ensunc.embed(images, tmp_path / "last.npz", layers="last", **RANDOM)
    np.testing.assert_array_equal(ensunc.read_features(tmp_path / "whole.npz").values, whole.values)
    with np.load(tmp_path / "whole.npz") as stored:
        np.testing.assert_array_equal(stored["features"], last.values)
        assert stored["further_features"].dtype == np.float16
    assert ensunc.read_features(tmp_path / "last.npz").values.shape == (6, 192)


def test_features_of_the_last_layer_are_refused_by_a_model_of_several(rng):
    images, votes = rng.random((40, 64, 64, 3)), [[2, 0], [1, 1]] * 20
    model = ensunc.Ensemble(members=1, epochs=1).fit(ensunc.embed(images, **RANDOM), votes)
    with pytest.raises(ensunc.InputError, match="`layers='several'`"):
        model.predict(ensunc.embed(images, layers="last", **RANDOM))


def test_the_ridge_regressions_are_those_of_scikit_learn(rng):
    x, y, folds = rng.normal(size=(60, 8)), rng.normal(size=(60, 2)), np.arange(60) % 5
    scaled = (x - x.mean(0)) / x.std(0) / 8**0.5
    expected = cross_val_predict(Ridge(fit_intercept=False), scaled, y, cv=PredefinedSplit(folds))
    np.testing.assert_allclose(blocks._cross_validate(x, y, folds), expected)


def test_blocks_are_chosen_by_other_groups_of_the_training_cases(rng):
    """Block 1 tells the answer, 2 only names the group, and 3 tells it outside training alone."""
    groups, train = np.arange(1200) // 10, np.arange(800)
    answer = rng.normal(size=120)[groups] + 0.5 * rng.normal(size=1200)
    values = rng.normal(size=(1200, 4, 100))
    values[:, 1, :10] += 0.5 * answer[:, None]
    values[:, 2] = rng.normal(size=(120, 100))[groups]
    values[800:, 3] += answer[800:, None]
    features = Features(values.reshape(1200, -1), backbone={"blocks": [100] * 4})
    chosen = blocks.choose_blocks(features, blocks.Answers(answer[:, None], groups, train, "a"))
    assert chosen == [(0, 100, 0.09), (100, 200, 0.91)]


def test_a_small_mark_is_found_anywhere_without_a_hint(rng):
    images = 0.3 * rng.random((500, 64, 64, 3)) + 0.5 * rng.random((500, 1, 1, 3))
    marked = np.arange(500) % 2
    for image, (y, x) in zip(images[1::2], rng.integers(61, size=(250, 2)), strict=True):
        image[y : y + 3, x : x + 3] = [1, 0, 0]
    aucs = {}
    for layers in ("several", "last"):
        features = ensunc.embed(images, layers=layers, **RANDOM)
        train, test = features.take(np.arange(300)), features.take(np.arange(300, 500))
        model = ensunc.Ensemble(members=2).fit(train, np.eye(2, dtype=int)[marked[:300]])
        aucs[layers] = roc_auc_score(marked[300:], model.predict(test).probability.values[0, :, 1])
    assert aucs["several"] > 0.97 and aucs["last"] < 0.9, aucs

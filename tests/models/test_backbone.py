import numpy as np
import pytest
import torch

import ensunc
from ensunc.encoders import cache, embedding
from ensunc.models import pooling


@pytest.mark.slow
def test_images_are_embedded_once_in_batches_and_resumably(pictures, tmp_path, monkeypatch):
    forward, sizes = pooling.PooledLayers.forward, []

    def counted(self, images):
        if sum(sizes) == stop:
            raise KeyboardInterrupt
        sizes.append(len(images))
        return forward(self, images)

    monkeypatch.setattr(pooling.PooledLayers, "forward", counted)
    monkeypatch.setattr(embedding, "CHUNK_CASES", 40)
    options, stop = {"network": "test_resnet", "weights": "none", "image_size": 40}, 80
    with pytest.raises(KeyboardInterrupt):
        ensunc.embed(pictures / "images", tmp_path / "f.npz", **options)
    cache._cache.clear()
    stop = None
    ensunc.embed(pictures / "images", tmp_path / "f.npz", **options)
    # The second chunk had been computed, but not yet fetched, when the third was stopped.
    assert sizes == [40] * 4 and [path.name for path in tmp_path.iterdir()] == ["f.npz"]
    grades = ensunc.read_grades(pictures / "grades.csv")
    models = [
        ensunc.Ensemble(method, epochs=1, **options).fit(pictures / "images", grades)
        for method in ("uvc", "dup")
    ]
    assert sum(sizes) == 280
    from_file, from_images = (
        models[0].predict(x).probability for x in (tmp_path / "f.npz", pictures / "images")
    )
    np.testing.assert_allclose(from_file, from_images, atol=1e-5)


def test_weights_from_a_local_folder(pictures, tmp_path):
    import safetensors.torch
    import timm

    body = timm.create_model("test_resnet").eval()
    safetensors.torch.save_file(body.state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"architecture": "test_resnet"}')
    images = ensunc.read_images(pictures / "images").take([0])
    mean, std = (torch.tensor(body.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    x = (torch.tensor(images.read([0], 32)).permute(0, 3, 1, 2) - mean) / std
    expected = body.forward_head(body.forward_features(x), pre_logits=True).detach()
    for options in (
        {"network": tmp_path},
        {"network": "test_resnet", "weights": tmp_path / "model.safetensors"},
    ):
        features = ensunc.embed(images, image_size=32, **options).values
        np.testing.assert_allclose(features[:, : expected.shape[1]], expected, atol=1e-5)


@pytest.mark.slow
def test_dinov2_gives_the_features_of_its_reference_implementation():
    """The expected values are the pooled output of the same weights in `transformers`."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        hf_hub_download("facebook/dinov2-small", "model.safetensors")
    except LocalEntryNotFoundError:
        pytest.skip("needs the model hub")
    y, x = np.mgrid[:518, :518]
    image = np.uint8(np.stack([x, y, x * y], -1) % 256)
    features = ensunc.embed(image[None], image_size=518, precision="float32").values
    np.testing.assert_allclose(features[0, :4], [-3.3103, 1.1977, -1.7314, -2.9604], atol=0.01)

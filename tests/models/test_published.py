"""A hub model must be the network that its authors published."""

import json

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

import ensunc
from ensunc.config.settings import Settings
from ensunc.models.backbone import Backbone
from ensunc.models.published import load_backbone

IMAGES = np.random.default_rng(0).random((3, 32, 32, 3), dtype=np.float32)
MEAN, STD = [0.7, 0.5, 0.6], [0.2, 0.3, 0.1]
NORMALISED = torch.tensor((IMAGES - MEAN) / STD, dtype=torch.float32).permute(0, 3, 1, 2)


def features(network, **options):
    values = ensunc.embed(IMAGES, network=network, image_size=32, layers="last", **options).values
    return values[:, : values.shape[1] // 2]


def perturb_weights(model):
    torch.manual_seed(0)
    for parameter in model.requires_grad_(False).parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    return model.eval()


def test_a_timm_model_with_its_own_arguments_and_statistics(tmp_path):
    arguments = {"init_values": 1e-5, "depth": 2, "img_size": 32}
    model = perturb_weights(timm.create_model("test_vit", num_classes=0, **arguments))
    safetensors.torch.save_file(model.state_dict(), weights := tmp_path / "model.safetensors")
    config = {"architecture": "test_vit", "model_args": arguments, "num_classes": 0}
    config["pretrained_cfg"] = {"mean": MEAN, "std": STD, "tag": "theirs"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    # Older versions of timm's own loader read no safetensors from a folder.
    (pickled := tmp_path / "pickled").mkdir()
    (pickled / "config.json").write_text(json.dumps(config))
    torch.save(model.state_dict(), pickled / "pytorch_model.bin")
    reference = timm.create_model(f"local-dir:{pickled}", pretrained=True).eval()
    np.testing.assert_allclose(features(tmp_path), reference(NORMALISED).detach(), atol=1e-4)
    backbone = load_backbone(
        Settings(network=str(tmp_path), image_size=32), ensunc.read_images(IMAGES)
    )
    backbone.save(tmp_path / "stored")
    assert Backbone.load(tmp_path / "stored").identity == backbone.identity
    config["model_args"].pop("init_values")
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ensunc.InputError, match="weights that this architecture lacks.*ls1"):
        features(tmp_path, weights=weights)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["plain", "registers", "gated"])
def test_a_transformers_dinov2_of_any_shape(tmp_path, variant):
    import transformers

    name = "Dinov2WithRegisters" if variant == "registers" else "Dinov2"
    shape = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 3, "patch_size": 16}
    config = getattr(transformers, f"{name}Config")(
        image_size=80, use_swiglu_ffn=variant == "gated", **shape
    )
    model = perturb_weights(getattr(transformers, f"{name}Model")(config))
    model.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": MEAN, "image_std": STD})
    )
    np.testing.assert_allclose(features(tmp_path), model(NORMALISED).pooler_output, atol=1e-4)


def test_weights_as_training_scripts_save_them(tmp_path):
    state = timm.create_model("test_resnet").state_dict()
    torch.save(state, tmp_path / "plain.pt")
    wrapped = {f"module.{name}": values for name, values in state.items()}
    torch.save({"epoch": 3, "state_dict": wrapped}, tmp_path / "wrapped.pt")
    plain, other = (
        features("test_resnet", weights=tmp_path / f"{n}.pt") for n in ("plain", "wrapped")
    )
    np.testing.assert_array_equal(plain, other)


def test_a_gated_model_says_to_log_in(monkeypatch):
    import huggingface_hub
    from huggingface_hub.errors import GatedRepoError

    def refuse(*_):
        raise GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(ensunc.InputError, match="gated.*log in"):
        features("someone/model")


def test_random_weights_tell_images_apart():
    values = features("vit_small_patch14_dinov2", weights="none")
    assert (values.std(0) > 1e-3).mean() > 0.9

"""A `Predictor` to and from its folder: a manifest in JSON, and a file for each member."""

import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ensunc.config.settings import Settings
from ensunc.encoders.multimodal import MultimodalEncoder, steps_of
from ensunc.encoders.parent import ParentEncoder
from ensunc.encoders.table import TableEncoder
from ensunc.errors import warn
from ensunc.inputs.base import SOLE_PART
from ensunc.inputs.images.collection import Stacking
from ensunc.inputs.images.decode_options import DecodeOptions
from ensunc.inputs.scaling import FeatureScaler
from ensunc.models.backbone import Backbone
from ensunc.models.encoder import Encoder, IdentityEncoder
from ensunc.models.predictor import Predictor
from ensunc.models.probe import has_changed
from ensunc.models.seen import Seen
from ensunc.models.spec import Factory, NetworkSpec, network_source
from ensunc.models.store import MemberStore
from ensunc.objectives import objective_class
from ensunc.predictions.layout import GradeScale
from ensunc.storage.files import damaged
from ensunc.storage.manifests import read_json, write_json

FORMAT = 2
MANIFEST = "ensemble.json"
BASE = "base"
_TYPES = {
    "settings": dict,
    "grades": int,
    "labels": list | None,
    "values": list | None,
    "shape": list,
    "members": list,
    "fingerprint": str,
    "provenance": dict,
    "encoder": dict | None,
    "typical": float | None,
    "embedding": dict | None,
    "backbone": bool,
}


def backbone_of(predictor: Predictor) -> Backbone | None:
    for step in steps_of(predictor.preprocessing):
        if isinstance(step, TableEncoder) and step.backbone:
            return step.backbone
    return predictor.spec.source if isinstance(predictor.spec.source, Backbone) else None


def _stored(preprocessing: Encoder) -> dict[str, object]:
    if isinstance(preprocessing, IdentityEncoder):
        return asdict(preprocessing.reading) | {"stacking": preprocessing.stacking}
    if isinstance(preprocessing, TableEncoder):
        return {
            "encoder": asdict(preprocessing.encoder),
            "typical": preprocessing.typical,
            "embedding": preprocessing.embedding,
        }
    if isinstance(preprocessing, MultimodalEncoder):
        return {"joint": {name: _stored(part) for name, part in preprocessing.parts.items()}}
    return {}


def _restored(stored: Mapping[str, Any], settings: Settings, backbone: Backbone | None) -> Encoder:
    if joint := stored.get("joint"):
        parts = {name: _restored(part, settings, backbone) for name, part in joint.items()}
        return MultimodalEncoder(parts, settings.is_head)
    if stored.get("encoder"):
        embedding, typical = stored["embedding"], float(stored["typical"])
        embedder = backbone if embedding and settings.is_head else None
        return TableEncoder(
            FeatureScaler(**stored["encoder"]), typical, embedding, embedder, settings.precision
        )
    whole = IdentityEncoder.of(settings, backbone, DecodeOptions.stored_in(stored, "any"))
    return (
        replace(whole, stacking=Stacking(*stored["stacking"])) if stored.get("stacking") else whole
    )


def manifest_of(predictor: Predictor) -> dict[str, object]:
    scale, preprocessing = predictor.objective.scale, predictor.preprocessing
    manifest: dict[str, object] = dict.fromkeys(_TYPES) | {
        "settings": predictor.settings.shareable(),
        "grades": scale.size,
        "labels": scale.labels,
        "values": scale.values,
        "shape": predictor.spec.shape,
        "members": sorted(predictor.members),
        "fingerprint": predictor.fingerprint,
        "provenance": predictor.provenance,
        "backbone": backbone_of(predictor) is not None,
        "parts": predictor.spec.shapes,
        "integers": predictor.spec.integers,
        "seen": predictor.seen and asdict(predictor.seen),
    }
    return {"format": FORMAT} | manifest | _stored(preprocessing)


def write_manifest(predictor: Predictor, folder: Path) -> None:
    write_json(manifest_of(predictor), folder / MANIFEST)


def save_predictor(predictor: Predictor, folder: Path, alone: bool = False) -> None:
    """The manifest goes last, so an earlier ensemble here stays whole until this one is.

    `alone` leaves out the base and the backbone, which the caller keeps for several.
    """
    store = MemberStore(folder, predictor.fingerprint)
    if isinstance(predictor.preprocessing, ParentEncoder) and not alone:
        save_predictor(predictor.preprocessing.base, folder / BASE)
    if (backbone := backbone_of(predictor)) and not alone:
        backbone.save(store.path("backbone"))
    for member in predictor.members.values():
        store.put(member)
    write_manifest(predictor, folder)
    for stranger in store.strangers():
        stranger.unlink()


def load_predictor(
    folder: Path,
    factory: Factory | None = None,
    base: Predictor | None = None,
    backbone: Backbone | None = None,
) -> Predictor:
    """`base` and `backbone` are for a study, which keeps them apart from its ensembles."""
    path = folder / MANIFEST
    manifest = read_json(path, FORMAT, _TYPES)
    try:
        settings = Settings(**manifest["settings"]).as_first_release()
        seen = Seen(**manifest["seen"]) if manifest.get("seen") else None
        scale = GradeScale(manifest["grades"], manifest["labels"], manifest["values"])
        objective = objective_class(settings.method)(settings, scale)
        parts = manifest.get("parts") or {SOLE_PART: manifest["shape"]}
        shapes = {name: tuple(shape) for name, shape in parts.items()}
        indices, gains = [int(member) for member in manifest["members"]], objective.gains()
        if not indices:
            raise ValueError("it lacks its members")
    except (TypeError, ValueError) as error:
        raise damaged(path, error) from error
    if not re.fullmatch("[0-9a-f]+", str(manifest["fingerprint"])):
        raise damaged(path, "its fingerprint is not one")
    store = MemberStore(folder, manifest["fingerprint"])
    if manifest["backbone"] and backbone is None:
        backbone = Backbone.load(store.path("backbone"))

    preprocessing: Encoder
    if settings.reads_base:
        base = base or load_predictor(folder / BASE, factory)
        preprocessing = ParentEncoder(base, settings.reads == "prelogits")
    else:
        try:
            preprocessing = _restored(manifest, settings, backbone)
        except (TypeError, ValueError, KeyError) as error:
            raise damaged(path, error) from error
    source = network_source(settings, factory, backbone)
    spec = NetworkSpec(settings, shapes, gains, source, tuple(manifest.get("integers", ())))
    members = {member: store.get(member) for member in indices}
    first = members[indices[0]]
    if has_changed(spec, first.state, first.behaviour, training=False):
        warn(
            f"With the weights in {folder}, this network computes something else than it did in "
            "training. Pass the same code as network=."
        )
    provenance = manifest["provenance"]
    return Predictor(objective, preprocessing, spec, members, store.fingerprint, provenance, seen)

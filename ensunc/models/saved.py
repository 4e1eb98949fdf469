"""A `Predictor` to and from its folder: a manifest in JSON, and a file for each member."""

import re
from dataclasses import asdict
from pathlib import Path

from ensunc.errors import warn
from ensunc.files import damaged
from ensunc.inputs.base import SOLE_PART
from ensunc.inputs.encoding import Encoder
from ensunc.inputs.reading import Reading
from ensunc.manifests import read_json, write_json
from ensunc.models.backbone import Backbone
from ensunc.models.encoded import Encoded
from ensunc.models.predictor import Predictor
from ensunc.models.preprocessing import EndToEnd, Preprocessing
from ensunc.models.probe import has_changed
from ensunc.models.seen import Seen
from ensunc.models.spec import Factory, NetworkSpec, network_source
from ensunc.models.store import MemberStore
from ensunc.models.two_stage import FromBase
from ensunc.objectives import objective_class
from ensunc.results.layout import GradeScale
from ensunc.settings import Settings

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
    if isinstance(predictor.preprocessing, Encoded):
        return predictor.preprocessing.backbone
    return predictor.spec.source if isinstance(predictor.spec.source, Backbone) else None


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
    if isinstance(preprocessing, EndToEnd):
        manifest |= asdict(preprocessing.reading)
    if isinstance(preprocessing, Encoded):
        manifest["encoder"] = asdict(preprocessing.encoder)
        manifest["typical"] = preprocessing.typical
        manifest["embedding"] = preprocessing.embedding
    return {"format": FORMAT} | manifest


def write_manifest(predictor: Predictor, folder: Path) -> None:
    write_json(manifest_of(predictor), folder / MANIFEST)


def save_predictor(predictor: Predictor, folder: Path) -> None:
    """The manifest goes last, so an earlier ensemble here stays whole until this one is."""
    store = MemberStore(folder, predictor.fingerprint)
    if isinstance(predictor.preprocessing, FromBase):
        save_predictor(predictor.preprocessing.base, folder / BASE)
    if backbone := backbone_of(predictor):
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
        encoder = manifest["encoder"] and Encoder(**manifest["encoder"])
        scale = GradeScale(manifest["grades"], manifest["labels"], manifest["values"])
        objective = objective_class(settings.method)(settings, scale)
        parts = manifest.get("parts") or {SOLE_PART: manifest["shape"]}
        shapes = {name: tuple(shape) for name, shape in parts.items()}
        indices, gains = [int(member) for member in manifest["members"]], objective.gains()
        if not indices or (encoder and manifest["typical"] is None):
            raise ValueError("it lacks its members, or their scaling")
    except (TypeError, ValueError) as error:
        raise damaged(path, error) from error
    if not re.fullmatch("[0-9a-f]+", str(manifest["fingerprint"])):
        raise damaged(path, "its fingerprint is not one")
    store = MemberStore(folder, manifest["fingerprint"])
    if manifest["backbone"] and backbone is None:
        backbone = Backbone.load(store.path("backbone"))

    preprocessing: Preprocessing
    if settings.reads_base:
        base = base or load_predictor(folder / BASE, factory)
        preprocessing = FromBase(base, settings.reads == "prelogits")
    elif encoder:
        preprocessing = Encoded(
            encoder, manifest["typical"], manifest["embedding"], backbone, settings.precision
        )
    else:
        preprocessing = EndToEnd.of(settings, backbone, Reading.stored_in(manifest, "any"))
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

"""A `Predictor` to and from its folder: a manifest in JSON, and a file for each member."""

import re
from dataclasses import asdict
from pathlib import Path

from ensunc.files import damaged, read_json, write_json
from ensunc.inputs.base import SOLE_PART
from ensunc.inputs.encoding import Encoder
from ensunc.models.backbone import Backbone
from ensunc.models.predictor import Predictor
from ensunc.models.preprocessing import Encoded, EndToEnd, Preprocessing
from ensunc.models.spec import Factory, NetworkSpec, network_source
from ensunc.models.store import MemberStore
from ensunc.models.two_stage import FromBase
from ensunc.objectives import objective_class
from ensunc.results.layout import GradeScale
from ensunc.settings import Settings

FORMAT = 1
MANIFEST = "ensemble.json"
BASE = "base"
_KEYS = (
    *("settings", "grades", "labels", "values", "shape", "members", "fingerprint", "provenance"),
    *("encoder", "typical", "embedding", "backbone"),
)


def backbone_of(predictor: Predictor) -> Backbone | None:
    if isinstance(predictor.preprocessing, Encoded):
        return predictor.preprocessing.backbone
    return predictor.spec.source if isinstance(predictor.spec.source, Backbone) else None


def write_manifest(predictor: Predictor, folder: Path) -> None:
    scale, preprocessing = predictor.objective.scale, predictor.preprocessing
    manifest: dict[str, object] = dict.fromkeys(_KEYS) | {
        "settings": predictor.settings.shareable(),
        "grades": scale.size,
        "labels": scale.labels,
        "values": scale.values,
        "shape": predictor.spec.shape,
        "members": sorted(predictor.members),
        "fingerprint": predictor.fingerprint,
        "provenance": predictor.provenance,
        "backbone": backbone_of(predictor) is not None,
    }
    if list(predictor.spec.shapes) != [SOLE_PART]:
        manifest["parts"] = predictor.spec.shapes
    if isinstance(preprocessing, Encoded):
        manifest["encoder"] = asdict(preprocessing.encoder)
        manifest["typical"] = preprocessing.typical
        manifest["embedding"] = preprocessing.embedding
    write_json({"format": FORMAT} | manifest, folder / MANIFEST)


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
    manifest = read_json(path, FORMAT, _KEYS)
    try:
        settings = Settings(**manifest["settings"])
        encoder = manifest["encoder"] and Encoder(**manifest["encoder"])
        scale = GradeScale(manifest["grades"], manifest["labels"], manifest["values"])
        objective = objective_class(settings.method)(settings, scale)
        parts = manifest.get("parts") or {SOLE_PART: manifest["shape"]}
        shapes = {name: tuple(shape) for name, shape in parts.items()}
        indices, gains = [int(member) for member in manifest["members"]], objective.gains()
        provenance = dict(manifest["provenance"])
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
        preprocessing = EndToEnd.of(settings, backbone)
    return Predictor(
        objective,
        preprocessing,
        NetworkSpec(settings, shapes, gains, network_source(settings, factory, backbone)),
        {member: store.get(member) for member in indices},
        manifest["fingerprint"],
        provenance,
        None,
    )

"""Save and load ensembles. Each has a folder with `ensemble.json` and a file for each member."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from ensunc import compat
from ensunc.config.code import CUSTOM
from ensunc.config.routing import BASE
from ensunc.config.settings import Settings
from ensunc.data.findings import UNNAMED, folder_of
from ensunc.encoders.build import restore_encoder
from ensunc.encoders.parent import ParentEncoder
from ensunc.errors import InputError, warn
from ensunc.hints import NetworkFactory
from ensunc.models.backbone import Backbone
from ensunc.models.mask_predictor import predictor_class
from ensunc.models.posterior import Posterior
from ensunc.models.predictor import Predictor
from ensunc.models.probe import has_changed
from ensunc.models.seen import Seen
from ensunc.models.spec import NetworkSpec, network_source
from ensunc.models.store import MemberStore
from ensunc.objectives import build_objective
from ensunc.predictions.layout import GradeScale
from ensunc.predictions.regression import ContinuousScale
from ensunc.storage.files import damaged
from ensunc.storage.manifests import read_json, write_json

FORMAT = 3
MANIFEST = "ensemble.json"
# A folder of several findings has this list of them, and a folder for each.
_INDEX = "findings.json"
_SHARED_BACKBONE = "backbone.safetensors"
_INDEX_TYPES = {"graded": list, "trained": list, "base": bool, "backbone": bool}
_MANIFEST_TYPES = {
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


def build_manifest(predictor: Predictor) -> dict[str, object]:
    scale, settings = predictor.objective.scale, predictor.settings
    is_new = settings.mixture_gain == 0 or settings.diversity == "laplace"
    is_new |= settings.answers != "grades" or CUSTOM in (settings.optimizer, settings.schedule)
    return {
        # The lowest format that is read correctly, so that older versions open what they can.
        "format": FORMAT if is_new or predictor.encoder.fingerprinted else 2,
        **dict.fromkeys(_MANIFEST_TYPES),
        "settings": settings.without_paths().to_json(),
        "grades": scale.size,
        "labels": scale.labels,
        "values": scale.values,
        **({"continuous": asdict(scale.continuous)} if scale.continuous else {}),
        "shape": predictor.spec.shape,
        "members": sorted(predictor.members),
        "fingerprint": predictor.fingerprint,
        "provenance": predictor.provenance,
        "backbone": predictor.backbone is not None,
        "parts": predictor.spec.shapes,
        "integers": predictor.spec.integers,
        "seen": predictor.seen and asdict(predictor.seen),
        **predictor.encoder.to_json(),
    }


def finding_folder(folder: Path, graded: Sequence[str], finding: str) -> Path:
    """`graded` are the names of all the findings, trained or not, which number the folders."""
    return folder if finding == UNNAMED else folder_of(folder, graded, finding)


def require_same_findings(folder: Path, graded: Sequence[str]) -> None:
    """Refuse to mix an ensemble of one finding with one of several."""
    other_file, held = (
        (_INDEX, "several findings") if UNNAMED in graded else (MANIFEST, "one finding")
    )
    if (folder / other_file).exists():
        raise InputError(f"{folder} holds an ensemble of {held}. Use another folder.")


def save_ensembles(
    by_finding: Mapping[str, Predictor], graded: Sequence[str], folder: Path
) -> None:
    """Save each finding's ensemble, and only once any first stage and backbone that they share."""
    first = next(iter(by_finding.values()))
    if isinstance(first.encoder, ParentEncoder):
        save_ensembles({UNNAMED: first.encoder.parent}, [UNNAMED], folder / BASE)
    if first.backbone and UNNAMED in graded:
        first.backbone.save(MemberStore(folder, first.fingerprint).path("backbone"))
    elif first.backbone:
        first.backbone.save(folder / _SHARED_BACKBONE)
    for finding, predictor in by_finding.items():
        _save_members(predictor, finding_folder(folder, graded, finding))
    if UNNAMED not in graded:
        index = {"format": 2, "graded": list(graded), "trained": list(by_finding)}
        shared = {"base": first.settings.reads_base, "backbone": first.backbone is not None}
        write_json(index | shared, folder / _INDEX)


def _save_members(predictor: Predictor, folder: Path) -> None:
    """The manifest is written last, so an earlier ensemble here stays whole until this one is."""
    store = MemberStore(folder, predictor.fingerprint)
    for member in predictor.members.values():
        store.put(member)
    if predictor.posterior:
        predictor.posterior.save(store.posterior(len(predictor.members)))
    write_json(build_manifest(predictor), folder / MANIFEST)
    for path in store.mismatched_files():
        path.unlink()


def load_ensembles(
    folder: Path, network: NetworkFactory | None
) -> tuple[dict[str, Predictor], list[str]]:
    """Undo `save_ensembles`, and return its first two arguments."""
    if not (folder / _INDEX).exists():
        return {UNNAMED: load_predictor(folder, network)}, [UNNAMED]
    index = read_json(folder / _INDEX, FORMAT, _INDEX_TYPES)
    graded, trained = index["graded"], index["trained"]
    if not trained or not set(trained) <= set(graded):
        raise damaged(folder / _INDEX, "it lacks its findings")
    parent = load_predictor(folder / BASE, network) if index["base"] else None
    backbone = Backbone.load(folder / _SHARED_BACKBONE) if index["backbone"] else None
    by_finding = {
        finding: load_predictor(folder_of(folder, graded, finding), network, parent, backbone)
        for finding in trained
    }
    return by_finding, graded


def load_predictor(
    folder: Path,
    network: NetworkFactory | None = None,
    parent: Predictor | None = None,
    backbone: Backbone | None = None,
) -> Predictor:
    """A `parent` or a `backbone` that is needed and not given is read from the folder itself."""
    path = folder / MANIFEST
    manifest = compat.upgrade_manifest(read_json(path, FORMAT, _MANIFEST_TYPES))
    try:
        settings = Settings(**manifest["settings"])
        seen = Seen(**manifest["seen"]) if manifest["seen"] else None
        continuous = manifest.get("continuous") and ContinuousScale.from_json(
            manifest["continuous"]
        )
        scale = GradeScale(manifest["grades"], manifest["labels"], manifest["values"], continuous)
        objective = build_objective(settings, scale)
        shapes = {name: tuple(shape) for name, shape in manifest["parts"].items()}
        indices = [int(member) for member in manifest["members"]]
        if not indices:
            raise ValueError("it lacks its members")
        if not re.fullmatch("[0-9a-f]+", manifest["fingerprint"]):  # It becomes part of a path.
            raise ValueError("its fingerprint is not one")
    except (TypeError, ValueError, KeyError) as error:
        raise damaged(path, error) from error
    store = MemberStore(folder, manifest["fingerprint"])
    if manifest["backbone"] and backbone is None:
        backbone = Backbone.load(store.path("backbone"))
    if settings.reads_base and parent is None:
        parent = load_predictor(folder / BASE, network)
    try:
        encoder = restore_encoder(manifest, settings, backbone, parent)
    except (TypeError, ValueError, KeyError) as error:
        raise damaged(path, error) from error
    source = network_source(settings, network, backbone)
    spec = NetworkSpec(settings, shapes, objective.gains(), source, tuple(manifest["integers"]))
    members = {member: store.get(member) for member in indices}
    first = members[indices[0]]
    if has_changed(spec, first.state, first.probe_outputs, training=False):
        warn(
            f"With the weights in {folder}, this network computes something else than it did in "
            "training. Give the same code as `network`."
        )
    provenance = manifest["provenance"]
    predictor = predictor_class(settings)(
        objective, encoder, spec, members, store.fingerprint, provenance, seen
    )
    if predictor.needs_posterior:
        return replace(predictor, posterior=Posterior.load(store.posterior(len(members))))
    return predictor

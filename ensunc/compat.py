"""Everything that is known about earlier formats, so that the rest of the package knows none of it.

A run, an ensemble or a file of features is translated into today's types when it is opened. One
that is resumed goes on as it began, so what it is asked for is translated too.

Format 1 had plain scaling, members that differ only by their seeds, full decoding of JPEGs, and a
window over the whole range of a scan's type. Format 2 had bootstrapped members for every
network. Both read only a frozen backbone's last layer, left a scan's spacing and window out of its
fingerprint, and did not give every setting to the same stage as `config.routing` does.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ensunc.config.routing import StageSettings, histogram_classifier, route_settings
from ensunc.config.settings import Settings
from ensunc.config.study import StudyConfig
from ensunc.data.findings import UNNAMED
from ensunc.data.labels import cell_text, number
from ensunc.errors import warn
from ensunc.grades.shared_split import Findings
from ensunc.inputs.base import SOLE_PART, Inputs
from ensunc.inputs.features import Features
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.decode_options import FORMAT_2, DecodeOptions
from ensunc.inputs.images.windows import FULL, STORED
from ensunc.inputs.multimodal import MultimodalInputs, images_in, with_images
from ensunc.tables.cells import each_value

if TYPE_CHECKING:
    from ensunc.models.backbone import Backbone

# The format in which run folders are written today.
RUN_FORMAT = 3

# Settings that format 1 did not have, with the values that do what it did.
_FORMAT_1_SETTINGS: dict[str, Any] = {"scaling": "plain", "diversity": "seeds"}
_FORMAT_2_SETTINGS: dict[str, Any] = {"diversity": "bootstrap"}
_FORMAT_1_DECODING = {"decoding": "full", "window": FULL, "level": 0}
_FORMAT_2_DECODING = {"plane": "axial", "dicom": FORMAT_2}
# In format 1, these reached only the first stage of a two-stage study.
_FORMAT_1_FIRST_STAGE_ONLY = (
    "shortcut",
    "mixture_gain",
    "calibrate",
    "min_raters",
    "class_weights",
)
# In format 2, these did not reach the first stage that several findings share.
_FORMAT_2_SHARED_STAGE: dict[str, Any] = {
    "class_weights": None,
    "min_raters": 1,
    "calibrate": False,
}


# ---------------------------------------------------------------------------------------------
# Stored records


def upgrade_plan(stored: dict[str, Any]) -> dict[str, Any]:
    """Give the contents of a run's `settings.json` today's keys."""
    if stored["format"] == RUN_FORMAT:
        return stored
    settings = stored["options"] | {"members": stored["members"]}
    if stored["format"] == 1:
        settings |= _FORMAT_1_SETTINGS
    settings["diversity"] = settings.get("diversity") or _FORMAT_2_SETTINGS["diversity"]
    described = [line for line in stored["summary"] if line.startswith("Inputs: ")]
    return stored | {
        "first_format": stored["format"],
        "settings": settings,
        "decode_options": asdict(decode_options_in(stored)),
        "inputs": "".join(described).removeprefix("Inputs: ").removesuffix("."),
    }


def upgrade_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Give the contents of an `ensemble.json` today's keys and meanings."""
    settings = _FORMAT_1_SETTINGS | stored["settings"]
    if stored["format"] < 3 and settings.get("mixture_gain") == 0:
        settings["mixture_gain"] = 1.0  # These formats took 0 for 1.
    # Format 1 has no record of the seen cases, nor of the crop of a network trained end to end.
    absent: dict[str, Any] = {
        "parts": {SOLE_PART: stored["shape"]},
        "integers": [],
        "seen": None,
        "crop": "any",
    }
    return absent | stored | {"settings": settings}


def upgrade_checkpoint(progress: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept no history, so the losses of its epochs are unknown."""
    unknown = [[[np.nan, np.nan]] * progress["epoch"] for _ in progress["members"]]
    return {"history": unknown} | progress


def decode_options_in(record: Mapping[str, Any]) -> DecodeOptions:
    """Read how images were decoded, from a manifest or from the description of an embedding."""
    stored = {"crop": None, **_FORMAT_1_DECODING, **_FORMAT_2_DECODING, **record}
    return DecodeOptions(**{option.name: stored[option.name] for option in fields(DecodeOptions)})


def inputs_were_misplaced(run: Path, first_format: int) -> bool:
    """Format 2 put the inputs of any run at `PROJECT/findings/RUN` into PROJECT."""
    project = run.resolve().parent.parent
    if first_format != 2 or run.resolve().parent.name != "findings":
        return False
    names = ("features.npz", "backbone.safetensors", "models/base")
    is_in_run, is_in_project = (
        any((folder / name).exists() for name in names) for folder in (run, project)
    )
    return is_in_project and not is_in_run


# ---------------------------------------------------------------------------------------------
# Resuming a study, whose plan says which format it was begun in


def config_for_resuming(config: StudyConfig, first_format: int, has_images: bool) -> StudyConfig:
    """Give the options that are left unset the defaults that the study began with."""
    if first_format == RUN_FORMAT:
        return config
    if first_format == 2:
        return replace(config, **_where_unset(config, _FORMAT_2_SETTINGS))
    defaults = _FORMAT_1_SETTINGS | {"evidence": config.withhold is not None}
    if has_images:
        defaults |= {"decoding": "full", "window": FULL}
    return replace(config, **_where_unset(config, defaults))


def stages_for_resuming(
    routed: StageSettings, first_format: int, several_findings: bool
) -> StageSettings:
    if routed.first_stage is None:
        return routed
    if first_format == 1:
        by_method = {
            method: replace(heads.reset(*_FORMAT_1_FIRST_STAGE_ONLY), **_FORMAT_1_SETTINGS)
            for method, heads in routed.by_method.items()
        }
        return replace(routed, by_method=by_method)
    if first_format == 2 and several_findings:
        return replace(routed, first_stage=replace(routed.first_stage, **_FORMAT_2_SHARED_STAGE))
    return routed


def fewest_for_curve(fewest_today: int, first_format: int) -> int:
    """Earlier formats put points with as few as 16 training cases on a learning curve."""
    return fewest_today if first_format >= 3 else 16


def checks_repeatability(first_format: int) -> bool:
    """The jobs of an earlier release trained no ensemble with another seed."""
    return first_format >= 3


def features_for_resuming(inputs: Inputs, first_format: int) -> Inputs:
    """Features that were embedded anew have more layers than an earlier format read."""
    if first_format >= 3:
        return inputs
    if isinstance(inputs, MultimodalInputs):
        return inputs.map_parts(partial(features_for_resuming, first_format=first_format))
    return inputs.last_layer() if isinstance(inputs, Features) else inputs


def images_for_resuming(images: Images, first_format: int) -> Images:
    if first_format >= 3:
        return images
    if images.grouping.has_dicom and images.decode_options.dicom is None:
        options = replace(images.decode_options, dicom=FORMAT_2)
        if images.window_was_chosen:  # It is chosen again, from values that include any padding.
            options = replace(options, window=STORED if STORED in str(options.window) else None)
        changed = replace(images, decode_options=options, cache=None)
        images = changed.with_fitted_window() if images.window_was_chosen else changed
    return replace(images, digest_covers_headers=False)


def grades_for_resuming(findings: Findings, stored: Findings, first_format: int) -> Findings:
    """Format 1 ignored the grades' own folds, and took no group from an id of several columns."""
    if first_format > 1 or UNNAMED not in findings:
        return findings
    grades = findings[UNNAMED]
    columns = dict(grades.attrs.get("columns", {}))
    group_is_from_id = "group" in grades and columns.get("group") in columns.get("case", ())
    if group_is_from_id and "group" not in stored[UNNAMED]:
        warn(
            f"This study was split by case, so one {columns.pop('group')} can be in training and "
            "test cases alike, which flatters its results. A new `out` splits by that column."
        )
        grades = grades.drop_vars("group").assign_attrs(columns=columns)
    return {UNNAMED: grades.drop_vars("fold", errors="ignore")}


def backbone_for_resuming(fetched: "Backbone", stored_in: Path, first_format: int) -> "Backbone":
    """Format 1 ignored a published model's own configuration."""
    if first_format > 1 or not (fetched.arguments or fetched.statistics):
        return fetched
    stored = fetched.load(stored_in)
    if stored.arguments or stored.statistics:
        return fetched
    warn(
        f"This study began without the configuration of {fetched.architecture}, and goes on so. A "
        "new `out` uses the network as it was published."
    )
    return stored


def respell_case_columns(grades: xr.Dataset) -> xr.Dataset:
    """Spell numbers and dates in one way, since earlier readers kept forms such as "62.0"."""

    def respell(text: str) -> str:
        value = number(text) if "." in text else None
        if value is None:
            return text.removesuffix(" 00:00:00")
        return cell_text(value) if value.is_integer() else f"{value:.6g}"

    respelt = {
        name: variable.copy(data=each_value(variable.values, respell))
        for name, variable in grades.data_vars.items()
        if variable.dtype.kind == "O" and variable.ndim == 1 and name != "reading_case"
    }
    return grades.assign(respelt)


# ---------------------------------------------------------------------------------------------
# Resuming an ensemble, whose folder shows its format only through the members' fingerprints


@dataclass(frozen=True)
class Beginning:
    """One way in which the members in a folder may have been begun."""

    settings: Settings
    inputs: Inputs
    format: int
    # Settings that went into the fingerprint with another value than the one that took effect.
    fingerprinted: Mapping[str, object] = field(default_factory=dict)


def possible_beginnings(
    settings: Settings, inputs: Inputs, first_format: int
) -> Iterator[Beginning]:
    """Yield today's way first, then that of format 2, and then that of format 1."""
    if first_format == RUN_FORMAT:
        yield Beginning(settings, inputs, RUN_FORMAT)
    if settings.on_masks:  # No earlier format had them.
        return
    fingerprinted = {}
    if settings.mixture_gain == 0:
        fingerprinted["mixture_gain"] = settings.mixture_gain
        settings = replace(settings, mixture_gain=1.0)
    inputs = _change_images(inputs, partial(images_for_resuming, first_format=2))
    inputs = features_for_resuming(inputs, first_format=2)
    second = replace(settings, **_where_unset(settings, _FORMAT_2_SETTINGS))
    yield Beginning(second, inputs, 2, fingerprinted)
    first = replace(settings, **_where_unset(settings, _FORMAT_1_SETTINGS))
    yield Beginning(first, _change_images(inputs, _decoded_as_in_format_1), 1, fingerprinted)


def earlier_ensemble_stages(
    settings: Settings, several_findings: bool, on_images: bool
) -> StageSettings:
    """Return the two stages that `Ensemble.fit` trained in formats 1 and 2."""
    if not several_findings:
        return StageSettings(histogram_classifier(settings), {settings.method: settings})
    routed = route_settings(
        replace(settings, variant=None), [settings.method], two_stage=True, on_images=on_images
    )
    return stages_for_resuming(routed, first_format=2, several_findings=True)


def without_format_1_values(settings: Mapping[str, object]) -> dict[str, object]:
    """Drop settings that do what format 1 did, since its fingerprints could not mention them."""
    return {
        name: value for name, value in settings.items() if _FORMAT_1_SETTINGS.get(name) != value
    }


def trains_as_in_format_1(settings: Settings) -> bool:
    """Such members are trained by torch and not compiled, to keep the rounding that they had."""
    return all(getattr(settings, name) == value for name, value in _FORMAT_1_SETTINGS.items())


def _where_unset(options: object, values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if getattr(options, name) is None}


def _change_images(inputs: Inputs, change: Callable[[Images], Images]) -> Inputs:
    images = images_in(inputs)
    return inputs if images is None else with_images(inputs, change(images))


def _decoded_as_in_format_1(images: Images) -> Images:
    window = None if images.window_was_chosen else images.decode_options.window
    options = DecodeOptions(images.crop, images.decode_options.decoding or "full", window or FULL)
    return replace(images, decode_options=options, cache=None)

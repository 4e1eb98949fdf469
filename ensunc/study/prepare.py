"""A study's first stage: write what the later ones need, so that they need no network."""

from dataclasses import replace

import torch
import xarray as xr

from ensunc.config.settings import Settings
from ensunc.data.findings import as_tree, datasets_of
from ensunc.data.labels import cell_text, number
from ensunc.data.netcdf import save
from ensunc.encoders.embed import embed_to
from ensunc.errors import InputError, format_list, warn
from ensunc.inputs.base import Inputs
from ensunc.inputs.features import Features
from ensunc.inputs.images.collection import Images
from ensunc.inputs.leaks import warn_of_twins
from ensunc.inputs.multimodal import images_in, with_images
from ensunc.models.backbone import Backbone
from ensunc.models.published import fetch
from ensunc.runs.folder import RunFolder
from ensunc.runs.plan import Digests, StudyPlan
from ensunc.storage.files import digest
from ensunc.study.draft import Draft
from ensunc.study.inputs import study_parts
from ensunc.tables.cells import each_value

# What each finding's plan takes from that of all findings.
_SHARED = ("data", "images", "decoding", "window", "level", "sources")


def prepare(
    folder: RunFolder, draft: Draft, settings: Settings, device: torch.device, progress: bool
) -> Inputs:
    """The folder must be claimed. `settings` have the whole paths that the plan cuts short.

    Returns the inputs as the study reads them.
    """
    plan, inputs, backbone = draft.plan, draft.inputs, None
    if images := images_in(inputs):
        plan, images, backbone = _with_images(folder, plan, images, settings, progress)
        inputs = with_images(inputs, images)
    if progress and (lines := plan.summary[len(draft.plan.summary) :]):
        print(*lines, sep="\n", flush=True)
    plan = _with_digests(plan, draft.grades, inputs, backbone)
    if draft.findings and plan.data:
        graded = digest({name: _digest_of(each.grades) for name, each in draft.findings.items()})
        plan = replace(plan, data={**plan.data, "grades": graded})
    if folder.is_prepared():
        if plan.data and folder.plan.data and _same_grades(draft, folder.grades):
            plan = replace(plan, data={**plan.data, "grades": folder.plan.data["grades"]})
        if changed := plan.differences(folder.plan):
            if {"seed", "folds"} & set(changed):  # The grades hold the split, which these decide.
                changed = [name for name in changed if name != "the grades"]
            if images:
                images.remove_cache()
            raise InputError(
                f"{folder.path} holds a study that differs in {format_list(changed)}, and old members "
                "are never mixed with new ones. Give another --out, or delete that folder."
            )
    else:
        for file in (folder.features_file, folder.table_file):  # Of an attempt that was stopped.
            file.unlink(missing_ok=True)
        tree = {name: each.grades for name, each in draft.findings.items()}
        save(as_tree(tree) if tree else draft.grades, folder.grades_file)
        for part, file in zip(
            study_parts(inputs), (folder.features_file, folder.table_file), strict=False
        ):
            if isinstance(part, Features):
                part.save(file)
        if backbone and images:
            backbone.save(folder.backbone_file)
            if not plan.trains_backbone:
                embed_to(
                    folder.features_file, backbone, images, device, settings.precision, progress
                )
    for name, each in draft.findings.items():
        own = folder.of_finding(name, plan.findings)
        if not folder.is_prepared():
            save(each.grades, own.grades_file)
        own.write_plan(replace(each.plan, **{key: getattr(plan, key) for key in _SHARED}))
    folder.write_plan(plan)
    return inputs


def _with_images(
    folder: RunFolder, plan: StudyPlan, images: Images, settings: Settings, progress: bool
) -> tuple[StudyPlan, Images, Backbone | None]:
    backbone, lines = None, []
    if folder.is_prepared():
        images = images.read_as(replace(folder.plan.reading, crop="any"))
    if not plan.trains_on_images:
        images.check(progress)  # Before any download.
    if not plan.has_users_network:
        backbone = fetch(replace(settings, finetune=plan.trains_backbone), images)
        if folder.is_prepared() and folder.plan.format == 1 and folder.plan.has_backbone:
            backbone = _as_first_released(backbone, Backbone.load(folder.backbone_file), settings)
        lines.append(f"Backbone: {backbone.architecture} at {backbone.size} px.")
    images = images.resized(backbone.size if backbone else settings.image_size)
    if plan.trains_on_images and images.is_worth_caching:
        images = images.cached(folder.pixels_file, progress)
    images = images.with_fitted_window(progress)
    reading = images.decode_options_used()
    plan = replace(
        plan,
        images=images.locations(),
        decoding=reading.decoding,
        window=reading.window,
        level=reading.level,
    )
    return replace(plan, summary=plan.summary + lines + reading.describe()), images, backbone


def _as_first_released(fetched: Backbone, stored: Backbone, settings: Settings) -> Backbone:
    """That release passed over a model's own configuration. Its runs keep what they began with."""
    if (fetched.arguments or fetched.statistics) and not (stored.arguments or stored.statistics):
        warn(
            f"This study began without the configuration of {settings.network}, and goes on so. A "
            "new --out uses the network as it was published."
        )
        return stored
    return fetched


def _digest_of(grades: xr.Dataset) -> str:
    return digest(*(grades[name].values for name in sorted(map(str, grades.variables))))


def _same_grades(draft: Draft, stored: xr.Dataset) -> bool:
    """But for how numbers and dates are spelt, which an earlier version's reader may have kept."""

    def spelt_alike(text: str) -> str:
        value = number(text) if "." in text else None
        if value is None:
            return text.removesuffix(" 00:00:00")
        return cell_text(value) if value.is_integer() else f"{value:.6g}"

    def content(grades: xr.Dataset) -> str:
        texts = [
            name
            for name, each in grades.data_vars.items()
            if each.dtype.kind == "O" and name != "reading_case"
        ]
        return _digest_of(
            grades.assign(
                {
                    name: grades[name].copy(data=each_value(grades[name].values, spelt_alike))
                    for name in texts
                }
            )
        )

    drafted = {name: each.grades for name, each in draft.findings.items()} or {"": draft.grades}
    return list(map(content, drafted.values())) == list(map(content, datasets_of(stored).values()))


def _with_digests(
    plan: StudyPlan, grades: xr.Dataset, inputs: Inputs, backbone: Backbone | None
) -> StudyPlan:
    if pixels := inputs.pixel_hashes():
        warn_of_twins(pixels, grades)
    data: Digests = {
        "grades": _digest_of(grades),
        "inputs": inputs.digest(),
        "backbone": backbone.about if backbone else None,
    }
    if isinstance(inputs, Features) and inputs.residual is not None and plan.format > 1:
        data["residuals"] = digest(inputs.residual)
    return replace(plan, data=data)

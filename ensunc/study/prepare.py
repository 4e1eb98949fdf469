"""A study's first stage: write what the later ones need, so that they need no network."""

from dataclasses import replace

import torch
import xarray as xr

from ensunc.errors import InputError, listing
from ensunc.files import digest
from ensunc.inputs.features import Features
from ensunc.inputs.images import Images
from ensunc.inputs.leaks import warn_of_twins
from ensunc.models.backbone import Backbone, fetch
from ensunc.results.netcdf import save
from ensunc.settings import Settings
from ensunc.study.draft import Draft
from ensunc.study.embed import embed_to
from ensunc.study.folder import RunFolder
from ensunc.study.plan import Digests, StudyPlan


def prepare(
    folder: RunFolder, draft: Draft, settings: Settings, device: torch.device, progress: bool
) -> Images | None:
    """The folder must be claimed. `settings` have the whole paths that the plan cuts short.

    Returns any images, as the study reads them.
    """
    plan, inputs, backbone = draft.plan, draft.inputs, None
    if isinstance(inputs, Images):
        plan, inputs, backbone = _with_images(folder, plan, inputs, settings, progress)
    if progress and (lines := plan.summary[len(draft.plan.summary) :]):
        print(*lines, sep="\n", flush=True)
    plan = _with_digests(plan, draft.grades, inputs, backbone)
    if folder.is_prepared():
        if changed := plan.differences(folder.plan):
            if isinstance(inputs, Images):
                inputs.remove_cache()
            raise InputError(
                f"{folder.path} holds a study that differs in {listing(changed)}, and old members "
                "are never mixed with new ones. Give another --out, or delete that folder."
            )
    else:
        folder.features_file.unlink(missing_ok=True)  # Of an attempt that was stopped.
        save(draft.grades, folder.grades_file)
        if isinstance(inputs, Features):
            inputs.save(folder.features_file)
        elif backbone:
            backbone.save(folder.backbone_file)
            if not plan.trains_backbone:
                embed_to(
                    folder.features_file, backbone, inputs, device, settings.precision, progress
                )
    folder.write_plan(plan)
    return inputs if isinstance(inputs, Images) else None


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
        lines.append(f"Backbone: {backbone.architecture} at {backbone.size} px.")
    images = images.resized(backbone.size if backbone else settings.image_size)
    if plan.trains_on_images and images.is_worth_caching:
        images = images.cached(folder.pixels_file, progress)
    images = images.settled(progress)
    reading = images.record()
    plan = replace(
        plan, images=images.locations(), decoding=reading.decoding, window=reading.window
    )
    return replace(plan, summary=plan.summary + lines + reading.describe()), images, backbone


def _with_digests(
    plan: StudyPlan, grades: xr.Dataset, inputs: Features | Images, backbone: Backbone | None
) -> StudyPlan:
    if pixels := inputs.pixel_hashes():
        warn_of_twins(pixels, grades)
    data: Digests = {
        "grades": digest(*(grades[name].values for name in sorted(map(str, grades.variables)))),
        "inputs": inputs.digest(),
        "backbone": backbone.about if backbone else None,
    }
    if isinstance(inputs, Features) and inputs.residual is not None and plan.format > 1:
        data["residuals"] = digest(inputs.residual)
    return replace(plan, data=data)

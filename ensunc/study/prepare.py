"""A study's first stage: write what the later ones need, so that they need no network."""

from dataclasses import replace

import torch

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
) -> None:
    """The folder must be claimed. `settings` have the whole paths that the plan cuts short."""
    plan, backbone = _completed(draft, settings, progress)
    if folder.is_prepared():
        if changed := plan.differences(folder.plan):
            raise InputError(
                f"{folder.path} holds a study that differs in {listing(changed)}, and old members "
                "are never mixed with new ones. Give another --out, or delete that folder."
            )
    else:
        folder.features_file.unlink(missing_ok=True)  # Of an attempt that was stopped.
        save(draft.grades, folder.grades_file)
        if isinstance(draft.inputs, Features):
            draft.inputs.save(folder.features_file)
        elif backbone:
            backbone.save(folder.backbone_file)
            if not plan.trains_backbone:
                embed_to(
                    folder.features_file,
                    backbone,
                    draft.inputs,
                    device,
                    settings.precision,
                    progress,
                )
    folder.write_plan(plan)


def _completed(
    draft: Draft, settings: Settings, progress: bool
) -> tuple[StudyPlan, Backbone | None]:
    """The plan with the fingerprints of its data, and any backbone."""
    plan, grades, inputs, backbone = draft.plan, draft.grades, draft.inputs, None
    inputs.check(progress)
    if pixels := inputs.pixel_hashes():
        warn_of_twins(pixels, grades)
    if isinstance(inputs, Images):
        plan = replace(plan, images=inputs.locations())
        if not plan.has_users_network:
            backbone = fetch(replace(settings, finetune=plan.trains_backbone), inputs)
            line = f"Backbone: {backbone.architecture} at {backbone.size} px."
            plan = replace(plan, summary=[*plan.summary, line])
    data: Digests = {
        "grades": digest(*(grades[name].values for name in sorted(map(str, grades.variables)))),
        "inputs": inputs.digest(),
        "backbone": backbone.about if backbone else None,
    }
    if isinstance(inputs, Features) and inputs.residual is not None and plan.format > 1:
        data["residuals"] = digest(inputs.residual)
    return replace(plan, data=data), backbone

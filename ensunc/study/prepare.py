"""Write a study's grades, inputs and plan into its folder, so that any machine can train it."""

from dataclasses import replace

import xarray as xr

from ensunc import compat
from ensunc.config.study import StudyConfig
from ensunc.config.table import GradeTable
from ensunc.config.toml import write_config
from ensunc.data.findings import UNNAMED, as_result
from ensunc.data.maps import is_by_case
from ensunc.data.netcdf import save
from ensunc.encoders.embedding import embed_to_file
from ensunc.errors import InputError, format_list
from ensunc.grades.privacy import without_paths
from ensunc.grades.shared_split import Findings, as_findings
from ensunc.inputs.feature_files import FeatureTable
from ensunc.inputs.features import Features
from ensunc.inputs.leaks import warn_of_duplicates
from ensunc.inputs.multimodal import images_in, with_images
from ensunc.models.backbone import Backbone
from ensunc.report.summary import describe_images
from ensunc.runs.folder import RunFolder
from ensunc.runs.plan import Digests
from ensunc.storage.files import digest, paths_in
from ensunc.study.draft import Draft
from ensunc.study.inputs import input_parts
from ensunc.study.prepared import PreparedStudy
from ensunc.training.images import fetch_backbone, prepare_images
from ensunc.training.patches import each_aligned_case
from ensunc.training.workers import Workers


def prepare(draft: Draft, folder: RunFolder, workers: Workers) -> PreparedStudy:
    """The folder must be locked. Any study that it holds must be this same study."""
    earlier = folder.earlier_plan()
    draft, backbone = _prepare_images(draft, folder, workers.progress)
    draft = replace(draft, plan=replace(draft.plan, data=_digests(draft, backbone)))
    if workers.progress and (lines := describe_images(draft.plan)):
        print(*lines, sep="\n", flush=True)
    if pixel_hashes := draft.inputs.pixel_hashes():
        warn_of_duplicates(pixel_hashes, next(iter(draft.findings.values())))

    finding_folders = folder.finding_folders(draft.plan.findings)
    if earlier:
        _require_same_study(draft, folder)
    else:
        _write_inputs(draft, backbone, folder, workers)
        save(as_result(draft.findings), folder.grades_file)
    for name in draft.plan.findings:
        if not earlier:
            save(draft.findings[name], finding_folders[name].grades_file)
        finding_folders[name].write_plan(draft.plan_of(name))
    folder.write_plan(draft.plan)
    config = draft.config
    write_config(_repeatable(config, folder), folder.config_file)
    return PreparedStudy(folder, config.code, draft.inputs)


def _prepare_images(
    draft: Draft, folder: RunFolder, progress: bool
) -> tuple[Draft, Backbone | None]:
    """Fetch the backbone, check every image, and record how the images are decoded."""
    plan, earlier = draft.plan, folder.earlier_plan()
    images = images_in(draft.inputs)
    if images is None:
        return draft, None
    images = compat.images_for_resuming(images, plan.first_format)
    if earlier:  # Another crop is reported later, together with any other differences.
        images = images.read_as(replace(earlier.decode_options, crop="any"))
    # Unlike the plan's settings, those of the config have the whole paths of any local weights.
    settings = draft.config.settings.for_answers(plan.settings.answers)
    settings = replace(settings, finetune=plan.trains_backbone, reads="input")
    backbone = fetch_backbone(images, settings, progress)
    if backbone and earlier and earlier.backbone:
        backbone = compat.backbone_for_resuming(backbone, folder.backbone_file, plan.first_format)
    images = prepare_images(images, settings, backbone, folder.pixels_file, progress)
    if settings.on_masks:  # A mask on another grid is an error before anything is written.
        for _ in each_aligned_case(images, draft.findings[UNNAMED], "checking masks", progress):
            pass
    plan = replace(plan, images=images.locations(), decode_options=images.decode_options_used())
    return replace(draft, plan=plan, inputs=with_images(draft.inputs, images)), backbone


def _digests(draft: Draft, backbone: Backbone | None) -> Digests:
    inputs = draft.inputs
    digests: Digests = {
        "grades": _digest_grades(draft.findings),
        "inputs": inputs.digest(),
        "backbone": backbone.identity if backbone else None,
    }
    if isinstance(inputs, Features) and inputs.residual is not None:
        digests["residuals"] = digest(inputs.residual)
    return digests


def _digest_grades(findings: Findings) -> str:
    def digest_finding(grades: xr.Dataset) -> str:
        names = sorted(str(name) for name, x in grades.variables.items() if not is_by_case(x))
        return digest(*(grades[name].values for name in names))  # Masks have checksums.

    digests = {name: digest_finding(grades) for name, grades in findings.items()}
    return digests.get(UNNAMED) or digest(digests)


def _require_same_study(draft: Draft, folder: RunFolder) -> None:
    changed = draft.plan.differences(folder.plan)
    # The grades hold the split, so a change of these two would be reported twice.
    split_has_changed = "seed" in changed or "folds" in changed
    answers = f"the {draft.plan.settings.answers}"
    if answers in changed and (split_has_changed or _differ_in_spelling(draft, folder)):
        changed.remove(answers)
    if changed:
        if images := images_in(draft.inputs):
            images.remove_cache()
        raise InputError(
            f"{folder.path} holds a study that differs in {format_list(changed)}, and old members "
            "are never mixed with new ones. Give another `out`, or delete that folder."
        )


def _differ_in_spelling(draft: Draft, folder: RunFolder) -> bool:
    given, stored = (
        {name: compat.respell_case_columns(grades) for name, grades in findings.items()}
        for findings in (draft.findings, folder.grades_by_finding())
    )
    return _digest_grades(given) == _digest_grades(stored)


def _write_inputs(
    draft: Draft, backbone: Backbone | None, folder: RunFolder, workers: Workers
) -> None:
    """Store any features and the backbone. Images for a frozen backbone are stored as features."""
    files = (folder.features_file, folder.table_file)
    for file in files:  # An attempt that was stopped may have left one.
        file.unlink(missing_ok=True)
    for part, file in zip(input_parts(draft.inputs), files, strict=False):
        if isinstance(part, Features):
            part.save(file)
    images = images_in(draft.inputs)
    if backbone and images:
        backbone.save(folder.backbone_file)
        if not draft.plan.trains_backbone:
            device, precision = workers.local_device(), draft.plan.settings.precision
            embed_to_file(files[0], backbone, images, device, precision, workers.progress)


def _repeatable(config: StudyConfig, folder: RunFolder) -> StudyConfig:
    """Replace data that was given in memory by the run's own files, as far as it has them."""
    plan = folder.plan
    config = replace(config, out=folder.path, evidence=plan.evidence, folds=plan.folds)
    if not isinstance(config.grades, GradeTable) and not paths_in(config.grades):
        # Unlike the run's own grades, these have no split but the one that they came with.
        given = {name: without_paths(ds) for name, ds in as_findings(config.grades).items()}
        save(as_result(given), folder.given_file)
        config = replace(config, grades=folder.given_file)
    features = config.features
    if features is not None and not isinstance(features, FeatureTable) and not paths_in(features):
        stored = folder.features_file if config.images is None else folder.table_file
        if stored.exists():
            config = replace(config, features=stored)
    if plan.images and not paths_in(config.images):
        decoded = plan.decode_options
        config = replace(
            config,
            images=plan.images,
            crop=decoded.crop,  # type: ignore[arg-type]
            window=decoded.window,
            decoding=decoded.decoding,
            plane=decoded.plane,
            dicom="all" if decoded.dicom == "all" else None,
        )
    return config

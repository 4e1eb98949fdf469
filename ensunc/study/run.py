"""`run_study`: from grades and inputs to ensembles, results and a report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import xarray as xr

from ensunc.config.settings import Settings
from ensunc.errors import suggests_keywords, warn
from ensunc.grades.read import read_grades
from ensunc.grades.votes import as_grades
from ensunc.hints import (
    Augment,
    ClassWeights,
    Crop,
    Decoding,
    Device,
    Diversity,
    DupTarget,
    Grades,
    Measure,
    Method,
    Optimizer,
    PathLike,
    Precision,
    Reads,
    Scaling,
    Schedule,
    Window,
)
from ensunc.inputs.adapt import InputsLike
from ensunc.inputs.feature_files import FeatureTable
from ensunc.inputs.images.read import ImagesLike, as_images
from ensunc.models.spec import Factory
from ensunc.objectives import check_options
from ensunc.runs.folder import RunFolder
from ensunc.runs.outputs import check_output
from ensunc.storage.files import file_digests, paths_in
from ensunc.study.config import GradeTable, write_config
from ensunc.study.draft import as_first_released, draft_findings, draft_study, with_extras
from ensunc.study.inputs import are_pictures, study_inputs
from ensunc.study.members import Ensembles
from ensunc.study.prepare import prepare
from ensunc.study.stages import finish
from ensunc.study.study import Study, open_study
from ensunc.training.augment import AugmentFunction
from ensunc.training.fit import Fitter
from ensunc.training.history import Callback
from ensunc.training.setting_help import with_setting_help
from ensunc.training.workers import Workers


@suggests_keywords
@with_setting_help
def run_study(
    grades: Grades,
    out: PathLike,
    *,
    images: ImagesLike | None = None,
    features: InputsLike | None = None,
    crop: Crop | None = None,
    window: Window | None = None,
    decoding: Decoding | None = None,
    methods: Sequence[Method] | str = get_args(Method),
    folds: int | None = None,
    two_stage: bool = False,
    evidence: bool | None = None,
    withhold: str | None = None,
    repeats: int = 1,
    members: int = 5,
    seed: int = 0,
    diversity: Diversity | None = None,
    measure: Measure | None = None,
    threshold: float | None = None,
    raters: int | None = None,
    components: int | None = None,
    network: PathLike | Factory | None = None,
    weights: PathLike | None = None,
    finetune: bool | None = None,
    image_size: int | None = None,
    hidden: int | Sequence[int] | None = None,
    shortcut: bool | None = None,
    mixture_gain: float | None = None,
    epochs: int | None = None,
    patience: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    optimizer: Optimizer | None = None,
    schedule: Schedule | None = None,
    class_weights: ClassWeights | None = None,
    augment: Augment | AugmentFunction | None = None,
    precision: Precision | None = None,
    scaling: Scaling | None = None,
    calibrate: bool | None = None,
    min_raters: int | None = None,
    reads: Reads | None = None,
    target: DupTarget | None = None,
    regression: float | None = None,
    second_head: bool | None = None,
    device: Device | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    callback: Callback | None = None,
    prepare_only: bool = False,
    thumbnails: bool = True,
    quiet: bool = False,
) -> Study:
    """Train an ensemble for each method, compare them on held-out cases, and write a run folder.

    Called again, it carries on where it stopped, and trains only members that are missing. So does
    `ensunc study --config OUT/study.toml`. A setting left at None has its default.

    Args:
        grades: A table, the dataset from `read_grades`, or integer votes. With a tree of
            findings, one split and one embedding serve them all, and `finetune` trains one trunk.
        out: The run folder: new, empty, or this study's.
        images, features: The inputs, as `read_images` or `read_features` take them; one or
            both. `images` may be what `embed` made. Arrays that are no 2-D images, such as volumes,
            reach your own network unchanged, and so does a dict of them as `features`.
        crop: Keep a retina's disc ("fundus"), or the middle half of each side ("centre").
        window, decoding: As in `read_images`. The run keeps them for new cases.
        methods: Some of "uvc", "dup" and "panel", which `Ensemble` describes.
        folds: Predict every case from models that never saw its group. By default those of
            `split_cases`, or 5 when fewer than 2,000 cases have two raters; 0 forces one split.
        two_stage: The paper's route: train a classifier end to end, then each method as heads
            on its prelogits, member by member. The settings of the network and the optimiser are
            then the classifier's, and `hidden` is the heads'. Giving `reads` implies it.
        evidence: Train extra ensembles for a learning curve and a withheld kind of case. By
            default only for cheap members, which are heads on features or on a frozen backbone,
            and for a single finding.
        withhold: That kind, by a feature or a case column: "diameter_mm>15" or "site=B". By default
            the cases at one end of a leading principal component of the inputs.
        repeats: Run the study this many times, with other seeds and splits, and add their variance
            to the intervals. The figures and the ensembles stay those of the first run.
        {settings}
        callback: As in `Ensemble.fit`, with the `fold` too. Extra ensembles do not call it.
        prepare_only: Stop before training, for job arrays that call `Study.train`.
        thumbnails: False leaves all images out of the report.
        quiet: Print nothing, and show no progress.

    >>> from ensunc import GaussianMixture
    >>> x, votes = GaussianMixture.random(3, 5).sample(300)
    >>> study = run_study(votes, "run", features=x, members=2, epochs=2, folds=0, quiet=True)
    >>> list(study.results), (study.folder / "report.html").exists()
    (['uvc', 'dup', 'panel'], True)
    """
    arguments = dict(locals())
    settings = Settings.of("uvc", arguments)
    if isinstance(grades, GradeTable):
        grades = grades.grades
    workers, folder = Workers(device, jobs, scheduler, not quiet), RunFolder(out)
    local, factory = workers.local_device(), network if callable(network) else None
    asked = methods.split(",") if isinstance(methods, str) else list(methods)
    check_options(settings, asked)
    check_output(out, but=folder.path if folder.is_run() else None)
    pictures = images is not None and are_pictures(images, factory is not None)
    if images is not None and pictures:
        images = as_images(images, crop, window, decoding)
    for name, given in {"crop": crop, "window": window, "decoding": decoding}.items():
        if given is not None and not pictures:
            warn(f"{name} has no effect, since the inputs are not images. Leave it out.")
    inputs, earlier = study_inputs(images, features, factory is not None), folder.earlier_plan()
    two_stage = two_stage or settings.reads_base
    if paths_in(grades):  # A saved file may hold several findings.
        grades = read_grades(paths_in(grades))
    if isinstance(grades, xr.DataTree) and grades.children:
        draft = draft_findings(grades, inputs, settings, asked, folds, two_stage)
        graded = next(iter(draft.findings.values())).grades
    else:
        graded = as_grades(grades)
        if earlier and earlier.format == 1:
            graded = as_first_released(graded, folder.grades)
        draft = draft_study(graded, inputs, settings, asked, folds, two_stage, earlier)
    draft = with_extras(draft, evidence, withhold, repeats)
    tables = features.path if isinstance(features, FeatureTable) else features
    sources = [*graded.attrs.get("sources", ()), *file_digests(tables)]
    draft = replace(draft, plan=replace(draft.plan, sources=sources))
    if not quiet:
        hardware = workers.describe(small_heads=not draft.plan.trains_on_images)
        print(*draft.plan.summary, *draft.plan.notes, hardware, sep="\n", flush=True)
    with folder.claimed():
        prepared = prepare(folder, draft, settings, local, not quiet)
        write_config(folder, arguments)
        ensembles = Ensembles(folder, factory, prepared, augment if callable(augment) else None)
        if not prepare_only:
            finish(ensembles, Fitter(workers, callback=callback), thumbnails)
    return open_study(ensembles, device, quiet)

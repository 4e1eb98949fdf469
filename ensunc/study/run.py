"""`run_study`: from grades and inputs to ensembles, results and a report."""

from typing import Any

from ensunc.config.signatures import takes_options
from ensunc.config.study import StudyConfig
from ensunc.hints import Grades, PathLike
from ensunc.report.summary import describe_data
from ensunc.runs.folder import RunFolder
from ensunc.runs.outputs import check_run_folder
from ensunc.study.draft import draft_study
from ensunc.study.finish import finish_study
from ensunc.study.prepare import prepare
from ensunc.study.study import Study
from ensunc.training.workers import Workers


@takes_options(StudyConfig)
def run_study(grades: Grades, out: PathLike, **options: Any) -> Study:
    """Train an ensemble for each method, compare them on held-out cases, and write a run folder.

    If it is called again, it carries on where it stopped, and trains only the members that are
    missing. So does `ensunc study --config OUT/study.toml`. Several findings share one split and
    one backbone. A setting that is given as None has its default.

    Parameters
    ----------
    {parameters}

    Returns
    -------
    Study
        The run folder, opened to read its results, and to predict and refer new cases.

    Examples
    --------
    >>> from ensunc import GaussianMixture
    >>> x, votes = GaussianMixture.random(3, 5).sample(300)
    >>> study = run_study(votes, "run", features=x, members=2, epochs=2, folds=0, quiet=True)
    >>> list(study.results), (study.folder / "report.html").exists()
    (['uvc', 'dup', 'panel'], True)
    """
    config = StudyConfig(grades, out, **options)
    workers = Workers(config.device, config.jobs, config.scheduler, progress=not config.quiet)
    workers.local_device()  # A missing device is an error now, and not after reading the data.
    _ = config.code  # So is a network that cannot be imported.
    check_run_folder(out)
    folder = RunFolder(out)
    draft = draft_study(config, folder)
    if workers.progress:
        summary = describe_data(draft.plan, draft.findings)
        hardware = workers.describe(small_heads=draft.plan.trains_only_heads)
        print(*summary, *draft.plan.notes, hardware, sep="\n", flush=True)
    with folder.lock():
        prepared = prepare(draft, folder, workers)
        if not config.prepare_only:
            finish_study(prepared, workers, thumbnails=config.thumbnails, callback=config.callback)
    study = Study(out, device=config.device, quiet=config.quiet)
    study._prepared = prepared  # It has the user's code, and any inputs that are only in memory.
    return study

"""Turn the stages' predictions into each finding's results: a choice of score, and the evidence."""

from collections import defaultdict

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.choose_model import disagreement_model
from ensunc.config.routing import BASE
from ensunc.data.labels import locate
from ensunc.errors import prefix_messages
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.all_targets import choose_score
from ensunc.evaluate.curve import curve_of
from ensunc.evaluate.members import spearman
from ensunc.evaluate.out_of_distribution import unfamiliar_table
from ensunc.evaluate.repeats import widened
from ensunc.evaluate.targets import leading_target
from ensunc.measures.resample import RESAMPLES
from ensunc.measures.spread import MEASURES
from ensunc.runs.folder import Choice, RunFolder
from ensunc.runs.plan import StudyPlan
from ensunc.runs.results import Evidence, FindingResults
from ensunc.study.experiments import Experiment, Experiments
from ensunc.study.held_out import StageOutput, pool_folds
from ensunc.study.withhold import WithheldCases, nearest_distance

# For each experiment, the held-out predictions of each method that could be trained in it.
Predictions = dict[Experiment, dict[str, xr.Dataset]]


def evaluate(
    run: RunFolder, experiments: Experiments, outputs: list[StageOutput]
) -> dict[str, FindingResults]:
    results = {}
    for name, folder in run.findings.items():
        relevant = [out for out in outputs if out.stage.finding == name or out.stage.name == BASE]
        with prefix_messages(name):
            results[name] = _evaluate_finding(name, folder.plan, experiments, relevant)
    return results


def _evaluate_finding(
    finding: str, plan: StudyPlan, experiments: Experiments, outputs: list[StageOutput]
) -> FindingResults:
    main = experiments.main
    grades, threshold = main.findings[finding], plan.settings.high_threshold
    tested = {each: _pool(outputs, each, finding, "test") for each in experiments.all()}
    validation = _pool(outputs, main, finding, "validation")
    choice = _choose(validation, grades, plan)
    evidence = Evidence(
        curve=_learning_curve(experiments, tested, grades, choice.target, threshold),
        withheld=_withheld(experiments, tested, finding, choice.target, threshold),
        reseeded=_repeatability(experiments, tested),
        repeats=[
            tested[each] for each in experiments.repeats if list(tested[each]) == plan.methods
        ],
    )
    history = _history(outputs)
    return FindingResults(plan, grades, tested[main], validation, choice, evidence, history)


def _pool(
    outputs: list[StageOutput], experiment: Experiment, finding: str, part: str
) -> dict[str, xr.Dataset]:
    """Pool the predictions of each method that was trained in all of an experiment's folds."""
    by_method = defaultdict(list)
    for output in outputs:
        predictions = output.test if part == "test" else output.validation
        if output.stage.experiment == experiment.name and predictions is not None:
            by_method[output.stage.name].append(predictions)
    return {
        method: pool_folds(folds, experiment.findings[finding])
        for method, folds in by_method.items()
        if len(folds) == len(experiment.splits)
    }


def _choose(validation: dict[str, xr.Dataset], grades: xr.Dataset, plan: StudyPlan) -> Choice:
    """Choose the scores to recommend. The grades of the test cases have no say in it."""
    settings = plan.settings
    target = leading_target(grades, settings.measure)
    threshold = settings.threshold if target in MEASURES else None
    if "split" in grades:
        grades = grades.isel(case=grades.split.values != "test").drop_vars("split")
    scores = {"unread": choose_score(validation, grades, target, threshold, settings.seed)}
    classifiers = {
        method: ds for method, ds in validation.items() if disagreement_model(ds).uses_readings
    }
    if classifiers:
        scores["read"] = choose_score(classifiers, grades, "second", None, settings.seed)
    return Choice(target, scores)


def _history(outputs: list[StageOutput]) -> pd.DataFrame:
    frames = {
        (output.stage.name, output.stage.fold): output.history.to_dataframe(["member", "epoch"])
        for output in outputs
        if output.history is not None
    }
    return pd.concat(frames, names=["method", "fold"]).dropna().reset_index()


def _learning_curve(
    experiments: Experiments, tested: Predictions, grades: xr.Dataset, target: str, threshold: float
) -> pd.DataFrame | None:
    if not experiments.curve:
        return None
    # The curve ends at the main experiment, on the same test cases as its other points.
    whole = experiments.main.for_evidence()
    test_cases = grades.case.values[np.sort(np.concatenate(whole.rows("test")))]
    frames = []
    for method, ds in tested[experiments.main].items():
        trained = [each for each in experiments.curve if method in tested[each]]
        by_size = {each.training_cases: tested[each][method] for each in trained}
        rows = locate(test_cases, ds.case.values, "the results")
        by_size[whole.training_cases] = ds.isel(case=rows)
        frames.append(curve_of(by_size, grades, target, threshold).assign(method=method))
    return pd.concat(frames, ignore_index=True)


def _repeatability(experiments: Experiments, tested: Predictions) -> xr.Dataset | None:
    """Correlate the epistemic entropy with that of the ensemble that has another seed."""
    correlations = {}
    for experiment in experiments.reseeded:
        for method, second in tested[experiment].items():
            first = tested[experiments.main][method]
            first = first.isel(case=locate(second.case.values, first.case.values, "the results"))
            entropies = (disagreement_model(ds).uncertainty["epistemic"] for ds in (first, second))
            correlations[method] = spearman(*entropies)
    return xr.Dataset(correlations) if correlations else None


def _withheld(
    experiments: Experiments, tested: Predictions, finding: str, target: str, threshold: float
) -> xr.Dataset | None:
    """Compare the scores at finding the withheld cases. Repeats only widen the intervals."""
    withheld = experiments.withheld_cases
    if withheld is None or not tested[experiments.withheld[0]]:
        return None
    tables: list[xr.Dataset] = []
    for experiment in filter(tested.get, experiments.withheld):
        grades = experiment.findings[finding]
        held_out = align_held_out(tested[experiment], grades)
        rows = locate(held_out.grades.case.values, grades.case.values, "the grades")
        baseline = {"distance": _distances(experiment, withheld)[rows]}
        resamples = 0 if tables else RESAMPLES
        tables.append(
            unfamiliar_table(held_out, withheld.cases[rows], baseline, target, threshold, resamples)
        )
    return widened(tables[0], tables[1:]).assign_attrs(kind=withheld.description)


def _distances(experiment: Experiment, withheld: WithheldCases) -> np.ndarray:
    """Return each test case's distance to the nearest case that its fold trained on."""
    distances = np.empty(len(withheld.cases))
    for train, test in zip(experiment.rows("train"), experiment.rows("test"), strict=True):
        distances[test] = nearest_distance(withheld.points, train, test)
    return distances

"""A study's last stage: held-out predictions, the choice of score, and the tables."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
import xarray as xr

from ensunc.analysis.rater_model import GradeModel, rater_model
from ensunc.data.labels import locate
from ensunc.data.marks import OUT_OF_RANGE, SEEN_CASE, with_seen_groups
from ensunc.data.netcdf import save
from ensunc.evaluate.comparisons import Comparisons, choose_score
from ensunc.evaluate.scored import case_score, entropy_scores
from ensunc.evaluate.targets import leading_target
from ensunc.grades.votes import case_variables
from ensunc.measures.spread import pair_share
from ensunc.runs.folder import Choice, RunFolder
from ensunc.storage.files import digest
from ensunc.storage.manifests import write_json
from ensunc.study.arms import MAIN, Arm, Arms
from ensunc.study.judge import ArmResults, judge_evidence
from ensunc.study.members import Trained
from ensunc.tables.write import write_csv
from ensunc.training.history import history_of
from ensunc.training.saved import BASE, MANIFEST, manifest_of

_PER_FOLD = ("temperatures", "epochs_trained", "validation", "rater_pairs", "data_digest")


def join_cases(parts: list[xr.Dataset]) -> xr.Dataset:
    return xr.concat(
        parts, "case", data_vars="minimal", coords="minimal", compat="override", join="exact"
    )


def write_predictions(
    folder: RunFolder, arms: Arms, every: Iterable[Trained], device: torch.device
) -> None:
    """Nothing changes until all is trained, so a study that is stopped stays as it was."""
    tested: dict[tuple[Arm, str], list[xr.Dataset]] = defaultdict(list)
    validated, manifests, histories = defaultdict(list), {}, {}
    for trained in every:
        fitted, method, rows = trained.fitted, trained.method, trained.data.rows("test")
        if trained.arm.name == MAIN:
            manifests[folder.model(method, trained.fold)] = manifest_of(fitted.predictor)
            histories[method, trained.fold] = history_of(fitted.predictor.members)
        if method == BASE:
            continue
        held_out = fitted.predictor.dataset(fitted.prepared.take(rows), len(rows), None, device)
        tested[trained.arm, method].append(_labelled(held_out, trained, "test"))
        if trained.arm.name == MAIN and fitted.validation is not None:
            validated[method].append(_labelled(fitted.validation, trained, "validation"))
    results: ArmResults = defaultdict(dict)
    for (arm, method), folds in tested.items():
        if len(folds) == len(arm.splits):
            results[arm.name][method] = _pooled(folds, arm)
    validation = {method: _pooled(folds, arms.main) for method, folds in validated.items()}
    choice, evidence = _choose(folder, validation), judge_evidence(arms, results)

    folder.choice_file.unlink(missing_ok=True)  # Until it is back, the folder counts as unfinished.
    for place, manifest in manifests.items():
        write_json(manifest, place / MANIFEST)
    for method in folder.plan.methods:
        save(results[MAIN][method], folder.held_out(method))
        save(validation[method], folder.validation(method))
    frames = {key: history.to_dataframe(["member", "epoch"]) for key, history in histories.items()}
    write_csv(
        pd.concat(frames, names=["method", "fold"]).dropna().reset_index(), folder.history_file
    )
    evidence.write(folder)
    folder.write_choice(choice)


def _labelled(ds: xr.Dataset, trained: Trained, part: str) -> xr.Dataset:
    grades, rows = trained.data.grades, trained.data.rows(part)
    ds = ds.assign(split=("case", np.full(len(rows), part, dtype=object)))
    far = np.zeros(len(rows), dtype=bool)
    if trained.arm.name == MAIN:
        far = trained.fitted.predictor.preprocessing.out_of_range(trained.data.inputs.take(rows))
    ds[OUT_OF_RANGE] = ("case", far)
    if "fold" in grades:
        ds["fold"] = ("case", np.full(len(rows), trained.fold, dtype=np.int32))
    seen = ("case", np.full(len(rows), part != "test"))
    return ds.assign_coords({"case": grades.case.values[rows], SEEN_CASE: seen})


def _pooled(folds: list[xr.Dataset], arm: Arm) -> xr.Dataset:
    """The folds' predictions in the order of the grades, with the cases' variables."""
    grades, ds = arm.grades, join_cases(folds)
    rows = locate(ds.case.values, grades.case.values, "the grades")
    columns = case_variables(grades.isel(case=np.sort(rows))).data_vars
    ds = ds.isel(case=np.argsort(rows))
    if not ds[OUT_OF_RANGE].any():
        ds = ds.drop_vars(OUT_OF_RANGE)
    ds = ds.assign({name: variable for name, variable in columns.items() if name not in ds})
    if arm.plan.folds:
        each = [{key: fold.attrs[key] for key in _PER_FOLD if key in fold.attrs} for fold in folds]
        ds.attrs = {key: value for key, value in ds.attrs.items() if key not in _PER_FOLD}
        ds = with_seen_groups(ds, frozenset())  # They differ from fold to fold.
        ds.attrs |= {"folds": each, "data_digest": digest([fold["data_digest"] for fold in each])}
    return ds


def _choose(folder: RunFolder, validation: dict[str, xr.Dataset]) -> Choice:
    plan, grades = folder.plan, folder.grades
    if "split" in grades:
        grades = grades.isel(case=grades.split.values != "test").drop_vars("split")
    target = leading_target(folder.grades, plan.measure)
    threshold = None if target == "pairs" else plan.threshold
    scores = {"unread": choose_score(validation, grades, target, threshold, plan.seed)}
    of_grades = {
        name: ds for name, ds in validation.items() if isinstance(rater_model(ds), GradeModel)
    }
    if of_grades:
        scores["read"] = choose_score(of_grades, grades, "second", None, plan.seed)
    return Choice(target, scores)


def write_tables(folder: RunFolder, comparisons: Comparisons) -> None:
    grades, target = folder.grades, folder.choice().target
    votes, held_out = grades.votes.values, comparisons.held_out
    computed = {
        f"votes_{grade}": votes[:, place] for place, grade in enumerate(grades.grade.values)
    }
    computed["pairs_differing"] = pair_share(votes)
    rows = locate(held_out.grades.case.values, grades.case.values, "the grades")
    for name, model in held_out.models.items():
        scores = {name: case_score(model, target, folder.plan.threshold)}
        for key, values in (scores | entropy_scores(name, model)).items():
            computed[key] = np.full(len(votes), np.nan)
            computed[key][rows] = values
    columns: dict[str, object] = {"case": grades.case.values, "split": "test"}
    for column, variable in grades.data_vars.items():
        if variable.dims == ("case",):
            columns[f"column_{column}" if column in computed else str(column)] = variable.values
    write_csv(pd.DataFrame(columns | computed), folder.path / "cases.csv")
    write_csv(comparisons.frame(), folder.path / "comparison.csv")
    write_csv(comparisons.quality_frame(), folder.path / "quality.csv")

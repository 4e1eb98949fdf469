"""A study's last stage: held-out predictions, the choice of score, and the tables."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd
import torch
import xarray as xr

from ensunc.analysis.rater_model import GradeModel, rater_model
from ensunc.evaluate.comparisons import Comparisons, choose_score
from ensunc.evaluate.scored import case_score, entropy_scores
from ensunc.evaluate.targets import leading_target
from ensunc.files import digest
from ensunc.grades.votes import case_variables
from ensunc.labels import locate
from ensunc.manifests import write_json
from ensunc.measures.spread import pair_share
from ensunc.models.saved import BASE, MANIFEST, manifest_of
from ensunc.results.marks import OUT_OF_RANGE, SEEN_CASE, with_seen_groups
from ensunc.results.netcdf import save
from ensunc.study.folder import Choice, RunFolder
from ensunc.study.members import Trained
from ensunc.tables.write import write_csv

_PER_FOLD = ("temperatures", "epochs_trained", "validation", "rater_pairs", "data_digest")


def join_cases(parts: list[xr.Dataset]) -> xr.Dataset:
    return xr.concat(
        parts, "case", data_vars="minimal", coords="minimal", compat="override", join="exact"
    )


def write_predictions(folder: RunFolder, every: Iterable[Trained], device: torch.device) -> None:
    """Nothing changes until all is trained, so a study that is stopped stays as it was."""
    tested, validated, manifests = defaultdict(list), defaultdict(list), {}
    for trained in every:
        fitted, rows = trained.fitted, trained.data.rows("test")
        manifests[folder.model(trained.method, trained.fold)] = manifest_of(fitted.predictor)
        if trained.method == BASE:
            continue
        assert fitted.validation is not None
        held_out = fitted.predictor.dataset(fitted.prepared.take(rows), len(rows), None, device)
        tested[trained.method].append(_labelled(held_out, trained, "test"))
        validated[trained.method].append(_labelled(fitted.validation, trained, "validation"))
    folder.choice_file.unlink(missing_ok=True)  # Until it is back, the folder counts as unfinished.
    for place, manifest in manifests.items():
        write_json(manifest, place / MANIFEST)
    validation = {method: _pooled(folds, folder) for method, folds in validated.items()}
    for method in folder.plan.methods:
        save(_pooled(tested[method], folder), folder.held_out(method))
        save(validation[method], folder.validation(method))
    folder.write_choice(_choose(folder, validation))


def _labelled(ds: xr.Dataset, trained: Trained, part: str) -> xr.Dataset:
    grades, rows = trained.data.grades, trained.data.rows(part)
    ds = ds.assign(split=("case", np.full(len(rows), part, dtype=object)))
    inputs = trained.data.inputs.take(rows)
    ds[OUT_OF_RANGE] = ("case", trained.fitted.predictor.preprocessing.out_of_range(inputs))
    if "fold" in grades:
        ds["fold"] = ("case", np.full(len(rows), trained.fold, dtype=np.int32))
    seen = ("case", np.full(len(rows), part != "test"))
    return ds.assign_coords({"case": grades.case.values[rows], SEEN_CASE: seen})


def _pooled(folds: list[xr.Dataset], folder: RunFolder) -> xr.Dataset:
    """The folds' predictions in the order of the grades, with the cases' variables."""
    grades, ds = folder.grades, join_cases(folds)
    rows = locate(ds.case.values, grades.case.values, "the grades")
    columns = case_variables(grades.isel(case=np.sort(rows))).data_vars
    ds = ds.isel(case=np.argsort(rows))
    if not ds[OUT_OF_RANGE].any():
        ds = ds.drop_vars(OUT_OF_RANGE)
    ds = ds.assign({name: variable for name, variable in columns.items() if name not in ds})
    if folder.plan.folds:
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

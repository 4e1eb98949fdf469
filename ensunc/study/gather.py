"""A study's last stage: held-out predictions, the choice of score, and the tables."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.evaluate.battery import Battery, pick
from ensunc.evaluate.targets import leading_target
from ensunc.evaluate.trial import case_scores
from ensunc.files import digest, write_json
from ensunc.grades.votes import case_variables
from ensunc.labels import locate
from ensunc.measures.spread import pair_share
from ensunc.results.netcdf import save
from ensunc.study.folder import FORMAT, RunFolder
from ensunc.tables.write import write_csv
from ensunc.train.fit import Fitting
from ensunc.train.predict import predict

_PER_FOLD = ("temperatures", "epochs_trained", "validation", "rater_pairs", "data_digest")


def join_cases(parts: list[xr.Dataset]) -> xr.Dataset:
    return xr.concat(
        parts, "case", data_vars="minimal", coords="minimal", compat="override", join="exact"
    )


def _pooled(parts: list[xr.Dataset], folder: RunFolder) -> xr.Dataset:
    """The folds' predictions in the order of the grades, with the cases' own variables."""
    grades, ds = folder.grades, join_cases(parts)
    rows = locate(ds.case.values, grades.case.values, "the grades")
    ds, own = ds.isel(case=np.argsort(rows)), case_variables(grades.isel(case=np.sort(rows)))
    ds = ds.assign({name: variable for name, variable in own.data_vars.items() if name not in ds})
    if folder.settings["folds"]:
        folds = [{key: part.attrs[key] for key in _PER_FOLD if key in part.attrs} for part in parts]
        shared = {key: value for key, value in ds.attrs.items() if key not in _PER_FOLD}
        ds.attrs = shared | {
            "folds": folds,
            "data_digest": digest([fold["data_digest"] for fold in folds]),
        }
    return ds


def write_predictions(folder: RunFolder, fitted: Iterable[tuple[str, int, Fitting]]) -> None:
    parts: dict[tuple[str, str], list[xr.Dataset]] = {}
    for method, fold, fitting in fitted:
        for part in ("test", "validation"):
            rows = np.flatnonzero(fitting.grades.split.values == part)
            ds = predict(
                fitting.model,
                fitting.inputs.take(rows),
                fitting.workers.local_device(),
                check=False,
            )
            ds["split"] = ("case", np.full(len(rows), part, dtype=object))
            if folder.settings["folds"]:
                ds["fold"] = ("case", np.full(len(rows), fold, dtype=np.int32))
            parts.setdefault((method, part), []).append(
                ds.assign_coords(case=folder.grades.case.values[rows])
            )
    folder.choice_file.unlink(missing_ok=True)  # Until it is back, the folder counts as unfinished.
    validation = {}
    for method in folder.settings["methods"]:
        save(_pooled(parts[method, "test"], folder), folder.held_out(method))
        validation[method] = _pooled(parts[method, "validation"], folder)
        save(validation[method], folder.validation(method))
    write_json({"format": FORMAT} | _choose(folder, validation), folder.choice_file)


def _choose(folder: RunFolder, validation: dict[str, xr.Dataset]) -> dict[str, Any]:
    settings, grades = folder.settings, folder.grades
    if "split" in grades:
        grades = grades.isel(case=grades.split.values != "test").drop_vars("split")
    target = leading_target(folder.grades, settings["measure"])
    threshold = None if target == "pairs" else settings["threshold"]
    scores = {"unread": pick(validation, grades, target, threshold, settings["seed"])}
    if readers := {name: ds for name, ds in validation.items() if name != "dup"}:
        scores["read"] = pick(readers, grades, "second", None, settings["seed"])
    return {"target": target, "scores": scores}


def write_tables(folder: RunFolder, results: dict[str, xr.Dataset], battery: Battery) -> None:
    grades, target = folder.grades, folder.choice()["target"]
    votes = grades.votes.values
    columns = {"case": grades.case.values} | {
        str(n): v.values for n, v in grades.data_vars.items() if v.dims == ("case",)
    }
    computed = {
        f"votes_{grade}": counts for grade, counts in zip(grades.grade.values, votes.T, strict=True)
    }
    computed["pairs_differing"] = pair_share(votes)
    threshold = None if target == "pairs" else folder.settings["threshold"]
    for name, ds in results.items():
        rows = locate(ds.case.values, grades.case.values, "the grades")
        scores = case_scores(name, ds, grades.isel(case=rows), target, threshold, None, parts=True)
        for key, values in scores.items():
            computed[key] = np.full(len(votes), np.nan)
            computed[key][rows] = values
    columns = {
        f"column_{name}" if name in computed else name: values for name, values in columns.items()
    }
    write_csv(
        pd.DataFrame({"split": "test"} | columns | computed)[
            [*dict.fromkeys(["case", "split", *columns, *computed])]
        ],
        folder.path / "cases.csv",
    )
    write_csv(battery.frame(), folder.path / "comparison.csv")

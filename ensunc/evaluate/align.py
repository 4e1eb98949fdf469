"""Scores and grades on the same held-out cases."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.matching import class_places, grades_for
from ensunc.analysis.rater_model import GradeModel, RaterModel, rater_model
from ensunc.errors import InputError, warn
from ensunc.grades.votes import as_grades
from ensunc.hints import Grades, Predictions, Scores
from ensunc.labels import as_text, normalise_text, positions
from ensunc.results.dataset import as_predictions, marked, same_cases, to_numpy
from ensunc.results.layout import LOW_HIGH

Source = xr.Dataset | xr.DataArray


@dataclass(frozen=True)
class HeldOut:
    """Each source is a model or one number a case. `training` holds the other cases' grades."""

    sources: dict[str, RaterModel | np.ndarray]
    grades: xr.Dataset
    training: xr.Dataset

    @property
    def models(self) -> dict[str, RaterModel]:
        return {name: s for name, s in self.sources.items() if isinstance(s, RaterModel)}


def align_held_out(scores: Scores, grades: Grades | None) -> HeldOut:
    sources = _on_the_same_cases(_named_sources(scores))
    datasets = [source for source in sources.values() if isinstance(source, xr.Dataset)]
    if grades is None:
        grades = next((ds for ds in datasets if "votes" in ds), None)
    if grades is None:
        raise InputError("The predictions hold no votes. Pass the grades too (--grades).")
    every = as_grades(grades)
    graded = grades_for(sources[_leading(sources)], every)
    for ds in datasets:
        for name in ("group", "fold"):
            if name in ds and name not in graded:
                graded = graded.assign({name: ("case", ds[name].values)})
    keep = ~np.any([marked(s, "train", "validation") for s in (graded, *sources.values())], axis=0)
    if not keep.any():
        raise InputError(
            "Every case was used for training or validation, so none is left to judge on. Predict "
            "held-out cases; ensunc.split_cases sets some aside."
        )
    if not keep.all():
        graded = graded.isel(case=keep)
        sources = {name: source.isel(case=keep) for name, source in sources.items()}
    others = ~keep
    if "case" in every.coords:
        others = positions(every.case.values, graded.case.values) < 0
    return HeldOut(
        {name: _viewed(name, source, graded) for name, source in sources.items()},
        graded,
        every.isel(case=others & ~marked(every, "test")),
    )


def _named_sources(scores: Scores) -> dict[str, Source]:
    if isinstance(scores, xr.Dataset | xr.DataArray):
        scores = {scores.attrs.get("method", "score"): scores}
    if not isinstance(scores, Mapping) or not scores:
        raise InputError(
            "Give the scores as a dict of names, such as {'uvc': dataset, 'mine': array}."
        )
    sources: dict[str, Source] = {}
    for name, given in scores.items():
        source = _labelled(given)
        if isinstance(source, xr.Dataset) or "class" in source.dims:
            sources[str(name)] = as_predictions(source)
        elif set(source.dims) == {"member", "case"}:
            for place, member in enumerate(source["member"].values):
                sources[f"{name}_{member}"] = source.isel(member=place)
        elif source.dims == ("case",):
            sources[str(name)] = source
        else:
            raise InputError(
                f"The score {name} has the dimensions {source.dims}. Give it one, 'case'."
            )
    return sources


def _labelled(given: Predictions) -> Source:
    if isinstance(given, pd.Series) and not isinstance(given.index, pd.RangeIndex):
        return xr.DataArray(given.to_numpy(), {"case": given.index.to_numpy()}, "case")
    if isinstance(given, xr.Dataset) and "probability" not in given and "score" in given:
        return given["score"]
    if isinstance(given, xr.Dataset | xr.DataArray):
        return given
    values = to_numpy(given)
    return xr.DataArray(values, dims="case") if values.ndim == 1 else as_predictions(values)


def _leading(sources: dict[str, Source]) -> str:
    """The source whose order of cases the others take: the first with ids, if any has them."""
    return next((name for name, s in sources.items() if "case" in s.coords), next(iter(sources)))


def _on_the_same_cases(sources: dict[str, Source]) -> dict[str, Source]:
    # Only a source's held-out cases need to be in the others.
    if all("case" in source.coords for source in sources.values()):
        used = {
            case
            for source in sources.values()
            for case in as_text(source["case"].values[marked(source, "train", "validation")])
        }
        if used:
            sources = {
                name: source.isel(case=positions(source["case"].values, list(used)) < 0)
                for name, source in sources.items()
            }
    lead = _leading(sources)
    return {name: same_cases(source, sources[lead], name, lead) for name, source in sources.items()}


def _viewed(name: str, source: Source, grades: xr.Dataset) -> RaterModel | np.ndarray:
    if isinstance(source, xr.DataArray):
        return source.values.astype(float)
    model = rater_model(source, grades)
    native = model.record.trained_by_ensunc
    if isinstance(model, GradeModel):
        if not (native and "votes" in source):  # Otherwise a study joined these itself.
            _warn_if_no_better_than_chance(name, model, grades)
    elif not native and set(map(normalise_text, as_text(grades.grade.values))) == set(LOW_HIGH):
        warn(
            f"{name} is taken to predict low or high disagreement. If it predicts these grades, "
            "pass method='uvc' to from_arrays."
        )
    return model


def _warn_if_no_better_than_chance(name: str, model: GradeModel, grades: xr.Dataset) -> None:
    read = grades.votes.values.any(1)
    majority = class_places(model.ds, grades)[grades.votes.values.argmax(1)][read]
    p = model.mean[read]
    if len(p) < 20 or len(set(majority)) < 2:
        return
    # Probabilities and not their argmax, which on unbalanced grades can be the same everywhere.
    chosen = np.equal.outer(majority, np.arange(p.shape[1]))
    gain = ((p - p.mean(0)) * (chosen - chosen.mean(0))).sum(1)
    if gain.mean() <= 2 * gain.std() / np.sqrt(len(gain)):
        warn(
            f"The predictions of {name} match the majority grade no better than chance. Their "
            "classes or case ids may be mismatched with those of the grades."
        )

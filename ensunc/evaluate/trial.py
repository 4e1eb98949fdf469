"""Scores and grades lined up case by case, ready to be judged."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.decompose import PARTS, grades_for, parts_of, warn_about_members
from ensunc.analysis.given import after_one_reading, class_places, with_classes
from ensunc.analysis.score import score
from ensunc.errors import InputError, listing, warn
from ensunc.evaluate.auc import Ranked
from ensunc.evaluate.targets import PAIRED, Target, leading_target, make_target, raters_vary
from ensunc.grades.pairs import dispute_rates, pair_table, sides, with_rater
from ensunc.grades.votes import as_grades, group_codes, names_raters, values_of
from ensunc.labels import as_text, fold, require_unique
from ensunc.measures.spread import MEASURES, threshold_for
from ensunc.results.dataset import (
    DUP_CLASSES,
    as_predictions,
    class_values,
    marked,
    mean_prediction,
    method_of,
    same_cases,
    to_numpy,
)

Source = xr.Dataset | xr.DataArray
BASELINES = ("raters", "first_grade", "first_grade_rater")
_CROSS_FITS = 10


@dataclass(frozen=True)
class Trial:
    target: Target
    scores: dict[str, np.ndarray]
    grades: xr.Dataset

    def ranked(self, name: str) -> Ranked:
        return Ranked.of(
            self.scores[name], self.target.positive, self.target.negative, self.target.group
        )


def line_up(scores: Any, grades: Any) -> tuple[dict[str, Source], xr.Dataset, xr.Dataset]:
    """The sources and the grades on the same held-out cases, and the grades of training cases."""
    sources = _sources(scores)
    lead = next((name for name, s in sources.items() if "case" in s.coords), next(iter(sources)))
    # Only a source's own held-out cases need to be in the others.
    if all("case" in s.coords for s in sources.values()):
        used = np.concatenate(
            [as_text(s["case"].values[marked(s, "train", "validation")]) for s in sources.values()]
        )
        if len(used):
            sources = {
                n: s.isel(case=~pd.Index(as_text(s["case"].values)).isin(used))
                for n, s in sources.items()
            }
    sources = {name: same_cases(s, sources[lead], name, lead) for name, s in sources.items()}
    if grades is None:
        grades = next(
            (s for s in sources.values() if isinstance(s, xr.Dataset) and "votes" in s), None
        )
        if grades is None:
            raise InputError("The predictions hold no votes. Pass the grades too (--grades).")
    every = as_grades(grades)
    grades = grades_for(sources[lead], every)
    for name in ("group", "fold"):
        own = next(
            (s[name] for s in sources.values() if isinstance(s, xr.Dataset) and name in s), None
        )
        if name not in grades and own is not None:
            grades = grades.assign({name: ("case", own.values)})
    keep = ~np.any([marked(s, "train", "validation") for s in (grades, *sources.values())], axis=0)
    if not keep.any():
        raise InputError(
            "Every case was used for training or validation, so none is left to judge on. Predict "
            "held-out cases; ensunc.split_cases sets some aside."
        )
    if not keep.all():
        grades, sources = (
            grades.isel(case=keep),
            {name: s.isel(case=keep) for name, s in sources.items()},
        )
    if "case" in every.coords:
        rest = ~pd.Index(as_text(every.case.values)).isin(as_text(grades.case.values))
    else:
        rest = ~keep
    return sources, grades, every.isel(case=rest & ~marked(every, "test"))


def _sources(scores: Any) -> dict[str, Source]:
    if isinstance(scores, xr.Dataset | xr.DataArray):
        scores = {scores.attrs.get("method", "score"): scores}
    if not isinstance(scores, Mapping) or not scores:
        raise InputError(
            "Give the scores as a dict of names, such as {'uvc': dataset, 'mine': array}."
        )
    found: dict[str, Source] = {}
    for name, source in scores.items():
        if isinstance(source, pd.Series) and not isinstance(source.index, pd.RangeIndex):
            source = xr.DataArray(source.to_numpy(), {"case": source.index.to_numpy()}, "case")
        if isinstance(source, xr.Dataset) and "probability" not in source and "score" in source:
            source = source["score"]
        if not isinstance(source, xr.Dataset | xr.DataArray):
            values = to_numpy(source)
            source = (
                xr.DataArray(values, dims="case") if values.ndim == 1 else as_predictions(values)
            )
        if isinstance(source, xr.Dataset) or "class" in source.dims:
            found[str(name)] = as_predictions(source)
        elif set(source.dims) == {"member", "case"}:
            found |= {
                f"{name}_{m}": source.isel(member=i) for i, m in enumerate(source["member"].values)
            }
        elif source.dims == ("case",):
            found[str(name)] = source
        else:
            raise InputError(
                f"The score {name} has the dimensions {source.dims}. Give it one, 'case'."
            )
    return found


def case_scores(
    name: str,
    source: Source,
    grades: xr.Dataset,
    target: str,
    threshold: float | None,
    cutoff: Any,
    parts: bool,
) -> dict[str, np.ndarray]:
    """A source's score for this target and, for an ensemble, the parts of its entropy."""
    if isinstance(source, xr.DataArray):
        return {name: source.values.astype(float)}
    ds = source
    options: dict[str, Any] = {}
    if (method := method_of(ds)) != "dup":
        ds = with_classes(ds, grades)
        _warn_if_mismatched(name, ds, grades)
        if target in MEASURES:
            options = {"measure": target} | (
                {"threshold": threshold_for(target, threshold)} if method == "panel" else {}
            )
        elif target in PAIRED:
            options = {"measure": "pairs", "cutoff": cutoff}
    elif "data_digest" not in ds.attrs and set(map(fold, as_text(grades.grade.values))) == set(
        DUP_CLASSES
    ):
        warn(
            f"{name} is taken to predict low or high disagreement. If it predicts these grades, "
            "pass method='uvc' to from_arrays."
        )
    found = {name: score(ds, **options).values}
    if parts:
        warn_about_members(ds)
        split = parts_of(ds, "entropy", exact=True)
        found |= {f"{name}_{part}": split[part].values for part in PARTS}
    return found


def _warn_if_mismatched(name: str, ds: xr.Dataset, grades: xr.Dataset) -> None:
    if "data_digest" in ds.attrs and "votes" in ds:
        return  # A study joined these itself.
    read = grades.votes.values.any(1)
    majority = class_places(ds, grades)[grades.votes.values.argmax(1)][read]
    p = mean_prediction(ds)[read]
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


def make_trial(
    scores: Any,
    grades: Any,
    target: str | None = None,
    threshold: float | None = None,
    cutoff: Any = None,
    parts: bool = True,
) -> Trial:
    sources, grades, training = line_up(scores, grades)
    name = target or ("disagree" if threshold is not None else leading_target(grades))
    goal = make_target(grades, name, threshold, cutoff)
    found: list[tuple[str, np.ndarray]] = []
    rates = None if goal.first is None else _first_grade_rates(goal.first, grades, training, cutoff)
    for key, source in sources.items():
        own = {
            k: v[goal.case]
            for k, v in case_scores(key, source, grades, name, threshold, cutoff, parts).items()
        }
        if (
            rates
            and goal.first is not None
            and isinstance(source, xr.Dataset)
            and method_of(source) != "dup"
        ):
            ds = with_classes(source, grades)
            first = class_places(ds, grades)[goal.first["grade"]]
            own[key] = after_one_reading(
                ds, goal.case, first, sides(ds["class"].values, class_values(ds), cutoff)
            )
            own[key] = with_rater(own[key], *rates) if names_raters(grades) else own[key]
        found += own.items()
    if rates:
        found += zip(BASELINES[1 : 3 if names_raters(grades) else 2], rates, strict=False)
    if raters_vary(grades):
        found.append(("raters", grades.votes.values.sum(1)[goal.case].astype(float)))
    require_unique([key for key, _ in found], "The names of the scores and the baselines")
    for key, values in found:
        if np.isnan(values).any():
            cases = grades["case"].values[goal.case[np.isnan(values)]]
            raise InputError(
                f"The score {key} is NaN for the cases {listing(cases)}. Fill it in, or drop "
                "those cases."
            )
    return Trial(goal, dict(found), grades)


def _first_grade_rates(
    first: pd.DataFrame, grades: xr.Dataset, training: xr.Dataset, cutoff: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Rates of dispute from training cases or, without enough, from the other folds or groups."""
    labels = grades.grade.values
    side = sides(labels, values_of(grades), cutoff)
    if (
        "fold" not in grades
        and (training.votes.values.sum(1) > 1).sum() >= grades.sizes["case"] / 4
    ):
        return dispute_rates(pair_table(training), labels, side, first)
    part = grades.fold.values if "fold" in grades else group_codes(grades) % _CROSS_FITS
    rates = np.empty((2, len(first)))
    for own in np.unique(part):
        rows = part[first["case"]] == own
        rates[:, rows] = dispute_rates(
            pair_table(grades.isel(case=part != own)), labels, side, first[rows]
        )
    return rates[0], rates[1]

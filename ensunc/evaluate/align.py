"""Scores and grades on the same held-out cases."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.matching import class_places, grades_for
from ensunc.analysis.rater_model import GradeModel, RaterModel, rater_model
from ensunc.analysis.seen import marks_of
from ensunc.data.findings import lone_nodes
from ensunc.data.labels import as_text, normalise_text, positions
from ensunc.data.marks import marked, seen_cases, with_marks
from ensunc.errors import InputError, warn
from ensunc.grades.votes import as_grades
from ensunc.hints import Grades, Predictions, Scores
from ensunc.predictions.dataset import as_predictions, same_cases, to_numpy
from ensunc.predictions.layout import LOW_HIGH, Layout
from ensunc.wording.comparison import left_out_in_words

Source = xr.Dataset | xr.DataArray
_GRADES = "the grades"
_SAME_IDS = " If those are other groups with the same ids, give them different ids."


@dataclass(frozen=True)
class HeldOut:
    """Each source is a model or one number a case. `training` holds the other cases' grades.

    `left_out` counts the `seen_cases`; the `seen_group_cases`, which are new cases of seen groups;
    and the `not_test_cases`, which only the grades' split sets aside.
    """

    sources: dict[str, RaterModel | np.ndarray]
    grades: xr.Dataset
    training: xr.Dataset
    left_out: dict[str, int]

    @property
    def classifier(self) -> str | None:
        """The ensemble whose epistemic entropy stands for the model's own uncertainty."""
        ranks = {Layout.GRADES: 0, Layout.MIXTURE: 1, Layout.LOW_HIGH: 2}
        return min(self.models, key=lambda name: ranks[self.models[name].layout], default=None)

    @property
    def models(self) -> dict[str, RaterModel]:
        return {name: s for name, s in self.sources.items() if isinstance(s, RaterModel)}


def align_held_out(scores: Scores, grades: Grades | None) -> HeldOut:
    """Leaves out every case that a source has seen, or whose group it has."""
    every = None if grades is None else as_grades(grades)
    sources = _named_sources(lone_nodes({"scores": scores})["scores"], every)
    sources, every = _with_shared_ids(sources, _votes_in(sources) if every is None else every)
    sources, left_out = _unseen(sources, every)
    lead = next(iter(sources))
    sources = {name: same_cases(s, sources[lead], name, lead) for name, s in sources.items()}
    graded = grades_for(sources[lead], every)
    for source in sources.values():
        for name in ("group", "fold"):
            if isinstance(source, xr.Dataset) and name in source and name not in graded:
                graded = graded.assign({name: ("case", source[name].values)})
    others = positions(every.case.values, graded.case.values) < 0
    return HeldOut(
        {name: _viewed(name, source, graded) for name, source in sources.items()},
        graded,
        every.isel(case=others & ~marked(every, "test")),
        left_out,
    )


def _votes_in(sources: dict[str, Source]) -> xr.Dataset:
    for source in sources.values():
        if isinstance(source, xr.Dataset) and "votes" in source:
            return as_grades(source)
    raise InputError("The predictions hold no votes. Pass the grades too (--grades).")


def _with_shared_ids(
    sources: dict[str, Source], grades: xr.Dataset
) -> tuple[dict[str, Source], xr.Dataset]:
    """Whatever has no ids is in the order of the first source that has, or else of the grades."""
    everything: dict[str, Source] = sources | {_GRADES: grades}
    lead = next((name for name, s in everything.items() if "case" in s.coords), _GRADES)
    ids = everything[lead]["case"].values
    for name, source in everything.items():
        if "case" not in source.coords:
            same_cases(source, everything[lead], name, lead)
            everything[name] = source.assign_coords(case=ids)
    return everything, cast(xr.Dataset, everything.pop(_GRADES))


def _unseen(
    sources: dict[str, Source], grades: xr.Dataset
) -> tuple[dict[str, Source], dict[str, int]]:
    """The sources without what any of them has seen, which therefore need not be in the others."""
    trained_on = set(as_text(grades.case.values[seen_cases(grades)]))
    seen: set[str] = set()
    of_seen_groups: set[str] = set()
    set_aside: set[str] = set()
    for source in sources.values():
        ids, marks = source["case"].values, marks_of(source, grades, obey_split=True)
        seen.update(as_text(ids[marks.case]))
        if trained_on:
            set_aside.update(trained_on.intersection(as_text(ids)))
        if marks.group is not None:
            of_seen_groups.update(as_text(ids[marks.group]))
    left_out = {
        "seen_cases": len(seen),
        "seen_group_cases": len(of_seen_groups - seen - set_aside),
        "not_test_cases": len(set_aside - seen),
    }
    if dropped := list(seen | of_seen_groups | set_aside):
        sources = {
            name: source.isel(case=positions(source["case"].values, dropped) < 0)
            for name, source in sources.items()
        }
    advice = _SAME_IDS if left_out["seen_group_cases"] else ""
    if dropped and not any(source.sizes["case"] for source in sources.values()):
        raise InputError(
            f"Every case was used for training or validation, or its group was, so none is left "
            f"to judge on. {left_out_in_words(left_out)}{advice} Predict held-out cases; "
            "ensunc.split_cases sets some aside. Without ids, equal inputs count as one case."
        )
    if not trained_on.issuperset(dropped):  # More than the grades' split accounts for.
        warn(left_out_in_words(left_out) + advice)
    return sources, left_out


def _named_sources(scores: Scores, grades: xr.Dataset | None) -> dict[str, Source]:
    if isinstance(scores, xr.Dataset | xr.DataArray):
        scores = {scores.attrs.get("method", "score"): scores}
    if not isinstance(scores, Mapping) or not scores:
        raise InputError(
            "Give the scores as a dict of names, such as {'uvc': dataset, 'mine': array}."
        )
    sources: dict[str, Source] = {}
    for name, given in scores.items():
        source = _labelled(str(name), given, grades)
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


def _index_holds_ids(name: str, index: pd.Index, grades: xr.Dataset | None) -> bool:
    """A default index is taken for ids only if the grades have those ids."""
    if not isinstance(index, pd.RangeIndex):
        return True
    if grades is None or "case" not in grades.coords:
        return False
    rows = positions(index, grades.case.values)
    if (rows < 0).any():
        return False
    if index.name is None and not np.array_equal(rows, np.arange(len(rows))):
        warn(
            f"The index of {name} is matched with the case ids, which the grades have in another "
            "order. To match by position, pass its .values."
        )
    return True


def _labelled(name: str, given: Predictions, grades: xr.Dataset | None) -> Source:
    if isinstance(given, pd.Series) and _index_holds_ids(name, given.index, grades):
        return xr.DataArray(given.to_numpy(), {"case": given.index.to_numpy()}, "case")
    if isinstance(given, xr.Dataset) and "probability" not in given and "score" in given:
        return with_marks(given["score"], given)
    if isinstance(given, xr.Dataset | xr.DataArray):
        return given
    values = to_numpy(given)
    return xr.DataArray(values, dims="case") if values.ndim == 1 else as_predictions(values)


def _viewed(name: str, source: Source, grades: xr.Dataset) -> RaterModel | np.ndarray:
    if isinstance(source, xr.DataArray):
        return source.values.astype(float)
    model = rater_model(source, grades)
    native = model.record.trained_by_ensunc
    if isinstance(model, GradeModel):
        votes = np.zeros(model.mean.shape)
        votes[:, class_places(model.ds, grades)] = grades.votes.values
        model.check_classes(votes)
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

"""Match scores with grades, case by case, and keep the cases that no model was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar, cast

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.choose_model import disagreement_model
from ensunc.analysis.mask_model import MaskModel
from ensunc.analysis.matching import class_places, grades_for
from ensunc.analysis.rater_model import GradeModel, RaterModel
from ensunc.analysis.regression_model import RegressionModel
from ensunc.analysis.seen import marks_of
from ensunc.data.findings import leaves_to_datasets
from ensunc.data.labels import as_text, normalise_text, positions
from ensunc.data.marks import marked, seen_cases, with_marks
from ensunc.errors import InputError, format_list, warn
from ensunc.grades.answers import MaskFiles, as_answers, has_answers, unit_of
from ensunc.grades.votes import ONLY_FOR_MEASUREMENTS, holds_measurements
from ensunc.hints import Grades, Predictions, Scores
from ensunc.predictions.dataset import as_predictions, same_cases, to_numpy
from ensunc.predictions.layout import LOW_HIGH, Layout
from ensunc.wording.comparison import describe_left_out

# A source of scores is a dataset of predictions, or an array with one number for each case.
Source = xr.Dataset | xr.DataArray
_Labelled = TypeVar("_Labelled", bound=Source)
_GRADES = "the grades"


def choose_classifier(layouts: Mapping[str, Layout]) -> str | None:
    """Of these ensembles, prefer the first that predicts the grades directly."""
    preference = [Layout.GRADES, Layout.MIXTURE, Layout.LOW_HIGH]
    return min(layouts, key=lambda name: preference.index(layouts[name]), default=None)


@dataclass(frozen=True)
class HeldOut:
    """Sources of scores and `grades` for the same held-out cases, in the same order.

    `training` holds the grades of the other cases. `left_out` counts the cases that were dropped:
    `seen_cases` were trained on, `seen_group_cases` share a group with those, and `not_test_cases`
    are set aside only by the grades' split.
    """

    sources: dict[str, RaterModel | np.ndarray]
    grades: xr.Dataset
    training: xr.Dataset
    left_out: dict[str, int]

    @property
    def classifier(self) -> str | None:
        """The ensemble whose epistemic entropy stands for the model's own uncertainty."""
        return choose_classifier({name: model.layout for name, model in self.models.items()})

    @property
    def models(self) -> dict[str, RaterModel]:
        return {name: s for name, s in self.sources.items() if isinstance(s, RaterModel)}


def align_held_out(
    scores: Scores, grades: Grades | MaskFiles | None, tolerance: float | None = None
) -> HeldOut:
    """Align scores with grades, without the cases and groups that any source has seen.

    Measurements and their models all get one tolerance: this one, or else the one that they record.
    """
    scores = leaves_to_datasets({"scores": scores})["scores"]
    all_grades = None if grades is None else as_answers(grades)
    sources = _name_sources(scores, all_grades)
    if all_grades is None:
        all_grades = _find_votes(sources)
    if holds_measurements(all_grades):
        tolerance = _shared_tolerance(sources, all_grades) if tolerance is None else tolerance
        all_grades = all_grades.assign_attrs(tolerance=tolerance)
    elif tolerance is not None:
        raise InputError(ONLY_FOR_MEASUREMENTS)
    sources, all_grades = _share_case_ids(sources, all_grades)
    sources, left_out = _drop_seen_cases(sources, all_grades)
    first = next(iter(sources))
    sources = {name: same_cases(s, sources[first], name, first) for name, s in sources.items()}
    test_grades = grades_for(sources[first], all_grades)
    for source in sources.values():
        for name in ("group", "fold"):
            if isinstance(source, xr.Dataset) and name in source and name not in test_grades:
                test_grades = test_grades.assign({name: ("case", source[name].values)})
    not_held_out = positions(all_grades.case.values, test_grades.case.values) < 0
    return HeldOut(
        {name: _as_model_or_array(name, source, test_grades) for name, source in sources.items()},
        test_grades,
        all_grades.isel(case=not_held_out & ~marked(all_grades, "test")),
        left_out,
    )


def votes_by_class(model: GradeModel, grades: xr.Dataset) -> np.ndarray:
    """Arrange the votes (case, class) in the order of the model's classes."""
    votes = np.zeros(model.mean.shape)
    votes[:, class_places(model.ds, grades)] = grades.votes.values
    return votes


def _shared_tolerance(sources: dict[str, Source], measurements: xr.Dataset) -> float | None:
    recorded = {source.attrs.get("tolerance") for source in sources.values()} - {None}
    if len(recorded) > 1:
        raise InputError(
            f"The scores have the tolerances {format_list(sorted(map(str, recorded)))}. Choose "
            "one, with `tolerance`."
        )
    return recorded.pop() if recorded else measurements.attrs.get("tolerance")


def _find_votes(sources: dict[str, Source]) -> xr.Dataset:
    for source in sources.values():
        if isinstance(source, xr.Dataset) and has_answers(source):
            return as_answers(source)
    raise InputError("The predictions hold no votes or other readings. Pass those too (`grades`).")


def _share_case_ids(
    sources: dict[str, Source], grades: xr.Dataset
) -> tuple[dict[str, Source], xr.Dataset]:
    """Give whatever has no case ids those of the first source that has, or else the grades'."""
    with_ids = ((name, source) for name, source in sources.items() if "case" in source.coords)
    template_name, template = next(with_ids, (_GRADES, grades))

    def add_ids(name: str, data: _Labelled) -> _Labelled:
        if "case" in data.coords:
            return data
        same_cases(data, template, name, template_name)
        return cast(_Labelled, data.assign_coords(case=template["case"].values))

    sources = {name: add_ids(name, source) for name, source in sources.items()}
    return sources, add_ids(_GRADES, grades)


def _drop_seen_cases(
    sources: dict[str, Source], grades: xr.Dataset
) -> tuple[dict[str, Source], dict[str, int]]:
    """Drop the cases that any source has seen, so the other sources need not have them."""
    not_for_testing = set(as_text(grades.case.values[seen_cases(grades)]))
    seen: set[str] = set()
    in_seen_groups: set[str] = set()
    set_aside: set[str] = set()
    for source in sources.values():
        ids = source["case"].values
        marks = marks_of(source, grades, obey_split=True)
        seen.update(as_text(ids[marks.case]))
        if not_for_testing:
            set_aside.update(not_for_testing.intersection(as_text(ids)))
        if marks.group is not None:
            in_seen_groups.update(as_text(ids[marks.group]))
    left_out = {
        "seen_cases": len(seen),
        "seen_group_cases": len(in_seen_groups - seen - set_aside),
        "not_test_cases": len(set_aside - seen),
    }
    dropped = list(seen | in_seen_groups | set_aside)
    if not dropped:
        return sources, left_out
    sources = {
        name: source.isel(case=positions(source["case"].values, dropped) < 0)
        for name, source in sources.items()
    }
    message = describe_left_out(left_out)
    if left_out["seen_group_cases"]:
        message += " If those are other groups with the same ids, give them different ids."
    if not any(source.sizes["case"] for source in sources.values()):
        raise InputError(
            "Every case was used for training or validation, or its group was, so none is left "
            f"to judge on. {message} Predict held-out cases; ensunc.split_cases sets some aside. "
            "Without ids, equal inputs count as one case."
        )
    # Users expect to lose the cases that their own split sets aside, but no others.
    if not not_for_testing.issuperset(dropped):
        warn(message)
    return sources, left_out


def _name_sources(scores: Scores, grades: xr.Dataset | None) -> dict[str, Source]:
    if isinstance(scores, xr.Dataset | xr.DataArray):
        scores = {scores.attrs.get("method", "score"): scores}
    if not isinstance(scores, Mapping) or not scores:
        raise InputError(
            "Give the scores as a dict of names, such as {'uvc': dataset, 'mine': array}."
        )
    sources: dict[str, Source] = {}
    for name, score in scores.items():
        source = _to_xarray(str(name), score, grades)
        if isinstance(source, xr.Dataset) or "class" in source.dims:
            sources[str(name)] = disagreement_model(source).ds
        elif set(source.dims) == {"member", "case"}:
            for index, member in enumerate(source["member"].values):
                sources[f"{name}_{member}"] = source.isel(member=index)
        elif source.dims == ("case",):
            sources[str(name)] = source
        else:
            raise InputError(
                f"The score {name} has the dimensions {source.dims}. Give it one, 'case'."
            )
    return sources


def _index_holds_ids(name: str, index: pd.Index, grades: xr.Dataset | None) -> bool:
    """A default index (0, 1, 2, ...) counts as case ids only if the grades have those ids."""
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


def _to_xarray(name: str, score: Predictions, grades: xr.Dataset | None) -> Source:
    if isinstance(score, pd.Series) and _index_holds_ids(name, score.index, grades):
        return xr.DataArray(score.to_numpy(), {"case": score.index.to_numpy()}, "case")
    if isinstance(score, xr.Dataset) and "probability" not in score and "score" in score:
        return with_marks(score["score"], score)
    if isinstance(score, xr.Dataset | xr.DataArray):
        return score
    values = to_numpy(score)
    return xr.DataArray(values, dims="case") if values.ndim == 1 else as_predictions(values)


def _as_model_or_array(name: str, source: Source, grades: xr.Dataset) -> RaterModel | np.ndarray:
    """Wrap predictions as a model, and warn if they seem not to be about these grades."""
    if isinstance(source, xr.DataArray):
        return source.values.astype(float)
    model = disagreement_model(source, grades, grades.attrs.get("tolerance"))
    trained_by_ensunc = model.record.trained_by_ensunc
    if isinstance(model, GradeModel):
        model.check_classes(votes_by_class(model, grades))
        joined_by_a_study = trained_by_ensunc and "votes" in source
        if not joined_by_a_study:
            _warn_if_no_better_than_chance(name, model, grades)
    elif isinstance(model, MaskModel):
        model.check_masks(grades)
    elif isinstance(model, RegressionModel):
        model.check_readings(grades["reading_value"].values, unit_of(grades))
    elif not trained_by_ensunc and "votes" in grades:
        scale = set(map(normalise_text, as_text(grades.grade.values)))
        if scale == set(LOW_HIGH):
            warn(
                f"{name} is taken to predict low or high disagreement. If it predicts these "
                "grades, pass method='uvc' to from_arrays."
            )
    return model


def _warn_if_no_better_than_chance(name: str, model: GradeModel, grades: xr.Dataset) -> None:
    has_votes = grades.votes.values.any(1)
    majority = class_places(model.ds, grades)[grades.votes.values.argmax(1)][has_votes]
    p = model.mean[has_votes]
    if len(p) < 20 or len(set(majority)) < 2:
        return
    # Test the covariance of the probabilities with the majority grade. Accuracy would not do,
    # since with unbalanced grades a good model may predict the same grade for every case.
    one_hot = np.equal.outer(majority, np.arange(p.shape[1]))
    products = ((p - p.mean(0)) * (one_hot - one_hot.mean(0))).sum(1)
    if products.mean() <= 2 * products.std() / np.sqrt(len(products)):
        warn(
            f"The predictions of {name} match the majority grade no better than chance. Their "
            "classes or case ids may be mismatched with those of the grades."
        )

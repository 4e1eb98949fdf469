"""`score`: how likely each case is to need a second opinion."""

import numpy as np
import xarray as xr

from ensunc.analysis.rater_model import GradeModel, PanelModel, RaterModel, rater_model
from ensunc.data.findings import each_finding
from ensunc.data.marks import with_marks
from ensunc.errors import InputError, require_one_of
from ensunc.grades.votes import as_grades, case_coords
from ensunc.hints import Grade, Grades, MeasureOrPairs, Predictions
from ensunc.measures.spread import MEASURES


@each_finding
def score(
    ds: Predictions,
    *,
    measure: MeasureOrPairs | None = None,
    threshold: float | None = None,
    raters: int | None = None,
    given: Grades | None = None,
    cutoff: Grade | None = None,
    seed: int = 0,
) -> xr.DataArray:
    """Each case's score; higher means that raters are more likely to disagree.

    `uvc`: the measure of the members' mean prediction. `dup`: their mean probability of `high`.
    `panel`: the chance that the votes of `raters` raters have a measure above `threshold`.

    Args:
        ds: A dataset of predictions, or probabilities (member, case, class).
        measure, threshold, raters: By default those of training. The measure "pairs" is the
            chance that two raters differ.
        given: The grades so far. The score is then the chance that the next rater differs from
            the leading grade. After a single reading, who gave it counts too.
        cutoff: Count only differences across this grade, such as the first referable one.
        seed: For panels with too many possible histograms to sum, which are sampled.

    >>> score([[[0.5, 0.5], [0.9, 0.1]]]).values.round(2).tolist()
    [0.5, 0.18]
    >>> score([[[0.9, 0.1]]], given=[[0, 1]]).values.tolist()
    [0.9]
    """
    so_far = None if given is None else as_grades(given)
    model = rater_model(ds, so_far)
    values = scores_of(model, measure, so_far, cutoff, threshold, raters, seed)
    scores = xr.DataArray(values, dims="case", coords=case_coords(model.ds), name="score")
    return with_marks(scores, model.ds)


def scores_of(
    model: RaterModel,
    measure: MeasureOrPairs | None,
    given: xr.Dataset | None,
    cutoff: Grade | None,
    threshold: float | None = None,
    raters: int | None = None,
    seed: int = 0,
) -> np.ndarray:
    """The score that these options ask for, or an error if the model cannot give it."""
    require_one_of("measure", measure or model.measure, (*MEASURES, "pairs"))
    other_panel = raters is not None or threshold not in (None, model.record.threshold)
    if other_panel and not isinstance(model, PanelModel):
        raise InputError(
            "threshold and raters change a panel dataset's score only, and this is "
            f"{model.record.method}. Leave them out."
        )
    about_grades = given is not None or cutoff is not None
    if not isinstance(model, GradeModel):
        if about_grades or measure not in (None, model.measure, "pairs"):
            raise InputError(
                f"A dup dataset only says whether {model.measure} is high. For another measure, a "
                "first grade or a cut-off, use a uvc or panel dataset."
            )
        return model.score()
    if about_grades or measure == "pairs":
        if measure not in (None, "pairs") or threshold is not None or raters is not None:
            raise InputError(
                "With given or cutoff, the score is about two raters. Leave out measure, "
                "threshold and raters."
            )
        return model.two_differ(cutoff) if given is None else model.next_differs(given, cutoff)
    if isinstance(model, PanelModel):
        return model.score(measure, threshold, raters, seed)
    return model.score(measure)

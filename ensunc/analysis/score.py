"""Score each case by how likely raters are to disagree about it."""

import numpy as np
import xarray as xr

from ensunc.analysis.choose_model import disagreement_model
from ensunc.analysis.mask_model import MaskModel
from ensunc.analysis.rater_model import GradeModel, PanelModel, RaterModel
from ensunc.analysis.regression_model import RegressionModel
from ensunc.data.findings import each_finding
from ensunc.data.marks import with_marks
from ensunc.errors import InputError, require_one_of
from ensunc.grades.answers import MaskFiles, as_answers
from ensunc.grades.votes import case_coords
from ensunc.hints import Grade, Grades, MeasureOrPairs, Predictions
from ensunc.measures.spread import MEASURES


@each_finding
def score(
    ds: Predictions,
    *,
    measure: MeasureOrPairs | None = None,
    threshold: float | None = None,
    raters: int | None = None,
    given: Grades | MaskFiles | None = None,
    cutoff: Grade | None = None,
    seed: int = 0,
    tolerance: float | None = None,
) -> xr.DataArray | xr.DataTree:
    """Score each case. A higher score means that raters are more likely to disagree.

    Parameters
    ----------
    ds : xarray.Dataset, xarray.DataTree or array_like
        Predictions, or probabilities (member, case, class). They may also be maps.
    measure : {"disagree", "variance", "entropy", "pairs"}, optional
        The measure of disagreement, by default that of training. "pairs" is the chance that two
        raters differ.
    threshold : float, optional
        For a `panel` dataset, the measure is high above this. By default that of training.
    raters : int, optional
        For a `panel` dataset, the size of the panel. By default that of training.
    given : xarray.Dataset, xarray.DataTree, table, path, array_like or Masks, optional
        The grades so far. The score is then the chance that the next rater differs from the most
        frequent grade. After a single reading, it also depends on who gave that reading. For maps,
        these are the masks so far, and the score is the next rater's expected 1 - IoU with them.
        For measurements, it is the chance that the next one is beyond the tolerance from the mean
        of those so far.
    cutoff : grade, optional
        Count only differences across this grade, such as the first referable one.
    seed : int, default 0
        The seed for panels that have too many possible votes to sum over, which are sampled.
    tolerance : float, optional
        For measurements, the score is the chance that two raters differ by more than this, in the
        measurements' own unit. By default it is that of training.

    Returns
    -------
    xarray.DataArray or xarray.DataTree
        `score` along `case`. It is a probability, except that for `uvc` it is in the units of the
        measure. Several findings give a tree.

    Notes
    -----
    For a measure U, the score depends on the method:

    - `uvc`: ``U(mean of the members' predictions)``.
    - `dup`: the members' mean probability of high disagreement.
    - `panel`: ``P(U(votes) > threshold)``, for the votes of a panel of `raters` raters.

    On masks, every method's score is the expected 1 - IoU between two raters. `dup` and `panel`
    predict it directly. For `uvc` and for any other maps, it is that between two `sample_masks`.

    Examples
    --------
    >>> score([[[0.5, 0.5], [0.9, 0.1]]]).values.round(2).tolist()
    [0.5, 0.18]
    >>> score([[[0.9, 0.1]]], given=[[0, 1]]).values.tolist()
    [0.9]
    """
    grades = None if given is None else as_answers(given)
    model = disagreement_model(ds, grades, tolerance)
    values = compute_scores(model, measure, grades, cutoff, threshold, raters, seed)
    scores = xr.DataArray(values, dims="case", coords=case_coords(model.ds), name="score")
    if model.record.tolerance is not None:
        scores.attrs["tolerance"] = model.record.tolerance
    return with_marks(scores, model.ds)


def compute_scores(
    model: RaterModel,
    measure: MeasureOrPairs | None,
    given: xr.Dataset | None,
    cutoff: Grade | None,
    threshold: float | None = None,
    panel_size: int | None = None,
    seed: int = 0,
) -> np.ndarray:
    """The score that these options ask for, or an error if the model cannot give it."""
    require_one_of("measure", measure or model.measure, (*MEASURES, "pairs"))
    if isinstance(model, MaskModel | RegressionModel):
        if measure not in (None, "pairs") or (cutoff, threshold, panel_size) != (None, None, None):
            raise InputError(
                "`measure`, `cutoff`, `threshold` and `raters` are only for predictions of grades. "
                "Leave them out."
            )
        return model.score() if given is None else model.next_differs(given)
    changes_panel = panel_size is not None or threshold not in (None, model.record.threshold)
    if changes_panel and not isinstance(model, PanelModel):
        raise InputError(
            "`threshold` and `raters` change a panel dataset's score only, and this is "
            f"{model.record.method}. Leave them out."
        )
    needs_grades = given is not None or cutoff is not None
    if not isinstance(model, GradeModel):
        if needs_grades or measure not in (None, model.measure, "pairs"):
            raise InputError(
                "A dup dataset has only the score that it was trained on. For another measure, a "
                "first reading or a cut-off, use a uvc or panel dataset."
            )
        return model.score()
    if needs_grades or measure == "pairs":
        if measure not in (None, "pairs") or threshold is not None or panel_size is not None:
            raise InputError(
                "With `given` or `cutoff`, the score is about two raters. Leave out `measure`, "
                "`threshold` and `raters`."
            )
        return model.two_differ(cutoff) if given is None else model.next_differs(given, cutoff)
    if isinstance(model, PanelModel):
        return model.score(measure, threshold, panel_size, seed)
    return model.score(measure)

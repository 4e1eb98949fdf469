"""`agreement` and `consensus`, for raters' grades, measurements and outlines."""

import xarray as xr

from ensunc.analysis.consensus import consensus_beside
from ensunc.continuous.agreement import measurement_agreement
from ensunc.continuous.consensus import measurement_consensus
from ensunc.continuous.suspects import warn_of_suspects
from ensunc.data.findings import datasets_of, each_finding
from ensunc.errors import InputError, require_at_least
from ensunc.grades.agreement import grade_agreement, warn_of_tie_breaks
from ensunc.grades.answers import are_masks, as_answers, read_if_path
from ensunc.grades.votes import holds_measurements
from ensunc.hints import Grades, Predictions
from ensunc.masks.agreement import mask_agreement
from ensunc.masks.collection import Masks
from ensunc.masks.consensus import mask_consensus
from ensunc.measures.resample import RESAMPLES


def agreement(
    grades: Grades | Masks, *, resamples: int = RESAMPLES, seed: int = 0
) -> xr.Dataset | xr.DataTree:
    """Measure how well the raters agree, overall and for each named rater.

    Parameters
    ----------
    grades : Dataset, DataTree, DataFrame, path, array-like or Masks
        The result of `read_grades` or `read_masks`, a table or its path, or integer votes
        (case, grade).
    resamples : int, default 1000
        The number of bootstrap resamples of whole groups, for 95% confidence intervals. With 0,
        all intervals and `outlier` are left out.
    seed : int, default 0
        The seed of the resampling.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        The variables below, or a tree of such datasets for several findings. The ends of a
        variable's confidence interval are `NAME_low` and `NAME_high`.

        - `kappa`, `alpha`: Fleiss' kappa and Krippendorff's alpha.
        - `kappa_linear`, `kappa_quadratic`, `alpha_ordinal`, `alpha_interval`: their weighted
          forms, for ordered grades only.
        - `readings` (rater): the number of readings of cases that have another reading.
        - `agrees` (rater): the mean share of the case's other readings that give the same grade.
        - `confusion` (rater, truth, grade): the confusion matrix, as in `consensus`.
        - `accuracy` (rater): the estimated share of correct readings, adjusted for the cases that
          the rater was given.
        - `lean` (rater): how much higher than the average rater they grade, in the units of the
          scale, with the same adjustment.
        - `outlier` (rater): how they differ significantly from the median rater, or "".

        Masks give these instead. With fewer than ten groups, their intervals are NaN.

        - `dice`, `iou`, `surface_distance`: the mean over pairs of raters, and then over cases.
          Each case's own are `case_dice`, `case_iou` and `case_surface_distance`.
        - `rater_dice` (rater): their mean Dice with the other raters of their `readings`.
        - `size_ratio` (rater): the size of their outlines over that of the others' on the same
          cases.
        - ``attrs["empty_pairs"]``: the share of pairs in which both masks are empty. Such a pair
          has a Dice and an IoU of 1.

        Measurements give these, from each rater's first reading of a case. All but the first are
        in the measurements' unit. With fewer than ten groups, their intervals are NaN.

        - `icc`: the intraclass correlation ICC(2,1), or ICC(1,1) if the raters have no names.
        - `within_sd`: the standard deviation among the raters of one case.
        - `bias`, `lower_limit`, `upper_limit`: the mean difference between two readings, and
          Bland and Altman's 95% limits of agreement. With exactly two named raters,
          ``attrs["difference"]`` says who is subtracted from whom. Otherwise they are for any two
          raters in random order, so the bias is 0.
        - `offset` (rater): how much higher than the average rater they measure the same cases.
        - `precision` (rater): the standard deviation of their random error, so lower is better.
          It is NaN unless there are three raters, and ten `readings` of this one.

    Notes
    -----
    Each coefficient is `1 - observed / expected` distance between two readings, over the cases
    that have at least two. Kappa gives each case the same weight, and alpha each reading. If the
    coefficients are undefined they are NaN, and `attrs["undefined"]` gives the reason.

    Examples
    --------
    >>> round(float(agreement([[3, 0], [1, 1], [0, 2]]).alpha), 3)
    0.5
    """
    require_at_least("resamples", resamples, 0)
    if are_masks(grades):
        return mask_agreement(as_answers(grades), resamples, seed)
    return _agreement_of_readings(read_if_path(grades), resamples, seed)


@each_finding
def _agreement_of_readings(grades: Grades, resamples: int, seed: int) -> xr.Dataset | xr.DataTree:
    grades = as_answers(grades)
    if not holds_measurements(grades):
        return grade_agreement(grades, resamples, seed)
    warn_of_suspects(grades, "The agreement includes every reading, so correct any mistake.")
    advice = "the agreement. Keep only the readers of every case, with `raters` or `where`"
    warn_of_tie_breaks(grades, biased=advice)
    return measurement_agreement(grades, resamples, seed)


def consensus(
    grades: Grades | Masks, ds: Predictions | None = None, use_adjudicated: bool = False
) -> xr.Dataset | xr.DataTree:
    """Estimate each case's label from its readings, its raters' accuracy and a prediction.

    Parameters
    ----------
    grades : xarray.Dataset, xarray.DataTree, table, path, array_like or Masks
        The result of `read_grades` or `read_masks`, a table or its path, or integer votes
        (case, grade).
    ds : xarray.Dataset, xarray.DataTree or array_like, optional
        Predictions of the grades, for some or all of the cases. Those that are marked as seen in
        training do not count. Without predictions, only the readings decide.
    use_adjudicated : bool, default False
        Give each adjudicated case its adjudicated grade, and learn from those cases how accurate
        the raters and the model are. Such labels must not be judged against the same grades.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        Along `case` are the `label`, its `confidence` (a probability), the number of `readings`,
        `model_voted` where a prediction counted, any `group` and, with `use_adjudicated`,
        `is_adjudicated`. `posterior` is (case, grade).

        `confusion` (rater, truth, grade) holds the confusion matrices, and ``attrs["habits"]`` says
        whether they were "learnt" or "assumed". If there are rereads, `consistency` (rater) is the
        share of them in which the rater gave the same grade again.

        `overturned` counts the readings that differ from their label, by `cause`: "majority",
        "tie", "accuracy", "model" or "adjudication". Those readings lie along `suspect`, with the
        likeliest error first: `suspect_case`, `suspect_rater`, `suspect_grade`, `suspect_readings`,
        `suspect_chance` and `suspect_cause`.

        ``attrs["rules"]`` names any special rules that acted, and ``attrs["summary"]`` describes
        the labels in words. Several findings give a tree with one such dataset for each.

        Masks give the maps (case, [z,] y, x) `label` and `confidence`, and `majority` for a plain
        vote, with `readings`, `confusion` and the summary. A label is a class's position in
        `truth`. A case that is smaller than the largest is padded with -1 and NaN. The maps are
        kept in a temporary file, and read as they are needed.

        Measurements give each case's `value`, with the ends `low` and `high` of its 95% confidence
        interval, its `readings`, whether it `has_suspect`, and the `offset` (rater) that was
        subtracted. Readings that may be mistyped lie along `suspect`: `suspect_case`,
        `suspect_rater`, `suspect_value`, the median of the case's `suspect_other_readings`, and
        whether it was `suspect_left_out` of the value.

    Notes
    -----
    This is a latent class model (Dawid and Skene, 1979). Each case has a true grade, and each rater
    has a confusion matrix, which is shrunk toward the pooled one::

        P(truth | readings) ~ prior(truth) * product of confusion[rater, truth, grade]

    The prior is the share of each grade, or the prediction after it is recalibrated to the
    readings. Unless at least 30 cases were graded by two people, the raters' accuracy is unknown,
    and no majority or single reading is overturned. The confidence leaves out errors that all
    raters share; `audit` measures those.

    Masks are combined by STAPLE (Warfield, Zou and Wells, 2004), which is the same model for the
    pixels of one case. That takes three masks. With fewer, the label is whatever any rater marked,
    and the confidence is NaN.

    A measurement's value is the mean of its readings after the raters' offsets are subtracted, with
    more weight for the more precise raters. Its interval widens if the readings lie far apart.

    Examples
    --------
    >>> labels = consensus([[3, 0], [0, 3]] * 20 + [[1, 2]])
    >>> int(labels.label[-1]), int(labels.suspect_case[0]), bool(labels.model_voted.any())
    (1, 40, False)
    """
    if not are_masks(grades):
        grades = read_if_path(grades)
        findings = datasets_of(grades).values() if isinstance(grades, xr.DataTree) else [grades]
        if not any(map(holds_measurements, findings)):
            return consensus_beside(grades, ds, None, use_adjudicated)
        if ds is not None:
            raise InputError("Only the raters decide a measurement. Leave the predictions out.")
        return measurement_consensus(grades, use_adjudicated)
    if ds is not None or use_adjudicated:
        raise InputError("Only the raters decide a mask. Leave `ds` and `use_adjudicated` out.")
    return mask_consensus(as_answers(grades))

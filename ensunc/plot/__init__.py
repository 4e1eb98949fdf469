"""Figures for notebooks. Each draws on `ax`, or on a new figure, and returns what it drew on.

>>> roc({"mine": [0.1, 0.9]}, [[2, 0], [1, 1]]).figure.savefig("roc.png")
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ensunc.analysis.decompose import decompose_finding
from ensunc.analysis.matching import grades_for
from ensunc.analysis.rater_model import rater_model
from ensunc.continuous.agreement import measurement_agreement
from ensunc.data.findings import one_finding
from ensunc.data.labels import locate
from ensunc.errors import InputError, format_list
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.decision import budget_curves, calibration_bins
from ensunc.evaluate.quality import GradePredictions
from ensunc.evaluate.scored import score_cases
from ensunc.grades.votes import as_grades, holds_measurements, readings
from ensunc.hints import Grade, Grades, Measure, Predictions, Scores, TargetName
from ensunc.measures.resample import RESAMPLES
from ensunc.measures.spread import pair_share
from ensunc.plot.classifier import draw_confusion, draw_reliability, draw_risk_coverage
from ensunc.plot.measurements import draw_bland_altman
from ensunc.plot.policies import draw_replay
from ensunc.plot.scores import (
    draw_against_epistemic,
    draw_budget,
    draw_calibration,
    draw_roc,
    draw_split,
)
from ensunc.plot.segmentation import maps
from ensunc.plot.style import BLUE, add_legend, escape
from ensunc.plot.training import draw_history
from ensunc.predictions.dataset import as_predictions, same_cases
from ensunc.wording.names import method_names_for

__all__ = [
    "against_epistemic",
    "bland_altman",
    "budget",
    "calibration",
    "confusion",
    "history",
    "maps",
    "members",
    "reliability",
    "replay",
    "risk_coverage",
    "roc",
    "saliency",
    "split",
]


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(5.2, 4), layout="constrained")[1]
    return ax


def roc(
    scores: Scores,
    grades: Grades | None = None,
    *,
    target: TargetName | None = None,
    threshold: float | None = None,
    cutoff: Grade | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each score's ROC curve for finding the cases that raters disagree on.

    Parameters
    ----------
    scores : dict, Dataset or DataArray
        A dict from names to datasets of predictions or to one number for each case, as in
        `compare`.
    grades : Dataset, DataFrame, path or array, optional
        The raters' grades. By default, the votes that are stored with the predictions.
    target : str, optional
        What counts as disagreement. The choices and the default are those of `compare`.
    threshold : float, optional
        The value above which a measure is high, as in `compare`.
    cutoff : str or number, optional
        The first referable grade, as in `compare`.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = roc({"mine": [0.1, 0.2, 0.7, 0.9]}, [[2, 0], [2, 0], [1, 1], [1, 1]])
    >>> ax.get_ylabel()
    'sensitivity for disagreement'
    """
    held_out = align_held_out(scores, grades)
    scored = score_cases(held_out, target, threshold, cutoff, with_entropy=False)
    with method_names_for(held_out.grades):
        return draw_roc(_axes(ax), {name: scored.ranking(name) for name in scored.scores})


def budget(
    scores: Scores,
    grades: Grades | None = None,
    *,
    target: TargetName | None = None,
    threshold: float | None = None,
    cutoff: Grade | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the share of disagreements caught against the share of cases that are read again.

    Cases are read again from the highest score down. The shading is the 95% interval.

    Parameters
    ----------
    scores : dict, Dataset or DataArray
        A dict from names to datasets of predictions or to one number for each case, as in
        `compare`.
    grades : Dataset, DataFrame, path or array, optional
        The raters' grades. By default, the votes that are stored with the predictions.
    target : str, optional
        What counts as disagreement. The choices and the default are those of `compare`.
    threshold : float, optional
        The value above which a measure is high, as in `compare`.
    cutoff : str or number, optional
        The first referable grade, as in `compare`.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = budget({"mine": [0.1, 0.2, 0.7, 0.9]}, [[2, 0], [2, 0], [1, 1], [1, 1]])
    >>> ax.get_ylabel()
    'disagreements found'
    """
    held_out = align_held_out(scores, grades)
    scored = score_cases(held_out, target, threshold, cutoff, with_entropy=False)
    with method_names_for(held_out.grades):
        return draw_budget(_axes(ax), budget_curves(scored, list(scored.scores)))


def calibration(
    scores: Scores,
    grades: Grades | None = None,
    *,
    target: TargetName | None = "pairs",
    threshold: float | None = None,
    cutoff: Grade | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each score, read as a probability, against the observed rate of disagreement.

    Parameters
    ----------
    scores : dict, Dataset or DataArray
        A dict from names to datasets of predictions or to one number for each case, as in
        `compare`.
    grades : Dataset, DataFrame, path or array, optional
        The raters' grades. By default, the votes that are stored with the predictions.
    target : str, default "pairs"
        What counts as disagreement. The choices are those of `compare`.
    threshold : float, optional
        The value above which a measure is high, as in `compare`.
    cutoff : str or number, optional
        The first referable grade, as in `compare`.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = calibration({"mine": [0.1, 0.2, 0.7, 0.9]}, [[2, 0], [2, 0], [1, 1], [1, 1]])
    >>> ax.get_ylabel()
    'observed disagreement'
    """
    held_out = align_held_out(scores, grades)
    scored = score_cases(held_out, target, threshold, cutoff, with_entropy=False)
    names = scored.scores if "votes" in held_out.grades else held_out.sources
    bins = {name: calibration_bins(scored, name) for name in names if name != "raters"}
    with method_names_for(held_out.grades):
        return draw_calibration(_axes(ax), bins)


def against_epistemic(
    dup: Predictions, uvc: Predictions, grades: Grades | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot one ensemble's disagreement score against another's epistemic entropy.

    Parameters
    ----------
    dup : Dataset or array
        The predictions that give the score.
    uvc : Dataset or array
        The predictions that give the epistemic entropy, for the same cases.
    grades : Dataset, DataFrame, path or array, optional
        If given, each point is coloured by the share of its pairs of raters who differ.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> p = [[[0.9, 0.1], [0.5, 0.5]], [[0.7, 0.3], [0.4, 0.6]]]
    >>> against_epistemic(p, p).get_xlabel()
    'epistemic uncertainty (bits)'
    """
    model = rater_model(dup)
    uvc_same_cases = same_cases(as_predictions(uvc), model.ds, "the second dataset", "the first")
    disputed = None
    if grades is not None:
        disputed = pair_share(grades_for(model.ds, as_grades(grades)).votes.values)
    epistemic = decompose_finding(uvc_same_cases, "entropy").epistemic.values
    return draw_against_epistemic(
        _axes(ax), model.record.method, model.score(), epistemic, disputed
    )


def split(ds: Predictions, *, measure: Measure | None = None, ax: Axes | None = None) -> Axes:
    """Plot the sources of uncertainty as stacked areas, with cases sorted by their total.

    Parameters
    ----------
    ds : Dataset or array
        A dataset of predictions, probabilities (member, case, class), or the result of
        `decompose`, which has its own measure.
    measure : {"entropy", "disagree", "variance"}, optional
        The measure of uncertainty, as in `decompose`.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> split([[[0.9, 0.1], [0.5, 0.5]], [[0.7, 0.3], [0.4, 0.6]]]).get_ylabel()
    'entropy (bits)'
    """
    ds = one_finding(ds)
    if isinstance(ds, xr.Dataset) and "probability" not in ds and "epistemic" in ds:
        return draw_split(_axes(ax), ds)
    return draw_split(_axes(ax), decompose_finding(ds, measure))


def members(ds: Predictions, case: str | int, *, ax: Axes | None = None) -> Axes:
    """Plot each member's probabilities for one case as dots, over bars for their mean.

    Parameters
    ----------
    ds : Dataset or array
        A dataset of predictions, or probabilities (member, case, class).
    case : str or int
        The case's id, or its position if there are no ids.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> members([[[0.9, 0.1]], [[0.7, 0.3]]], 0).get_title()
    'case 0'
    """
    ds = as_predictions(ds)
    row = locate([case], ds["case"].values, "the predictions")[0]
    p = ds.probability.isel(case=row).values
    x = np.arange(p.shape[1])
    ax = _axes(ax)
    bars = ax.bar(x, p.mean(0), color="0.85")
    offsets = np.linspace(-0.25, 0.25, len(p))[:, None]
    dots = ax.scatter(x + offsets, p, s=18, color=BLUE, clip_on=False, zorder=3)
    labels = [escape(name) for name in ds["class"].values]
    ax.set_xticks(x, labels, rotation=45 if len(labels) > 5 else 0)
    ax.set(ylim=(0, 1), ylabel="probability")
    ax.set_title(escape(f"case {case}"), pad=22)
    add_legend(ax, [bars[0], dots], ["mean", "members"])
    return ax


def saliency(maps: xr.Dataset) -> Figure:
    """Show saliency maps, with a row for each image and a column for each method and score.

    Parameters
    ----------
    maps : Dataset
        The result of `ensunc.saliency`.

    Returns
    -------
    Figure
        A new figure.

    Examples
    --------
    >>> one = (("score", "case", "y", "x"), np.ones((1, 1, 4, 4)))
    >>> image = (("case", "y", "x", "colour"), np.ones((1, 4, 4, 3)))
    >>> len(saliency(xr.Dataset({"smoothgrad": one, "integrated": one, "image": image})).axes)
    3
    """
    from matplotlib import pyplot

    if "smoothgrad" not in maps:
        raise InputError("These are not saliency maps. Pass the result of ensunc.saliency.")
    columns = list(product(("smoothgrad", "integrated"), maps.score.values))
    n_rows, n_columns = maps.sizes["case"], len(columns) + 1
    size = (1.7 * n_columns, 1.7 * n_rows + 0.4)
    figure, axes = pyplot.subplots(
        n_rows, n_columns, figsize=size, squeeze=False, layout="constrained"
    )
    for case, row in enumerate(axes):
        row[0].imshow(maps.image[case].values.clip(0, 1))
        for ax, (method, score) in zip(row[1:], columns, strict=True):
            magnitude = np.abs(maps[method].sel(score=score)[case].values)
            ax.imshow(magnitude, cmap="magma", vmin=0, vmax=np.quantile(magnitude, 0.99))
            if case == 0:
                ax.set_title(f"{method}\n{escape(score)}", fontsize="medium")
        for ax in row:
            ax.set_axis_off()
    return figure


def _grade_predictions(ds: Predictions, grades: Grades | None) -> GradePredictions:
    return GradePredictions.from_held_out(align_held_out({"ds": ds}, grades), "ds")


def confusion(ds: Predictions, grades: Grades | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the confusion matrix: for each grade that raters gave, the shares of predicted grades.

    Parameters
    ----------
    ds : Dataset or array
        A `uvc` or `panel` dataset, or probabilities (member, case, class).
    grades : Dataset, DataFrame, path or array, optional
        The raters' grades. By default, the votes that are stored with the predictions.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> confusion([[[0.8, 0.2], [0.4, 0.6]]], [[2, 0], [1, 1]]).get_xlabel()
    'predicted grade'
    """
    return draw_confusion(_axes(ax), _grade_predictions(ds, grades))


def reliability(ds: Predictions, grades: Grades | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot accuracy against confidence in ten bins. A dot's size shows its share of the cases.

    Parameters
    ----------
    ds : Dataset or array
        A `uvc` or `panel` dataset, or probabilities (member, case, class).
    grades : Dataset, DataFrame, path or array, optional
        The raters' grades. By default, the votes that are stored with the predictions.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> reliability([[[0.8, 0.2], [0.4, 0.6]]], [[2, 0], [1, 1]]).get_xlabel()
    'probability of the predicted grade'
    """
    return draw_reliability(_axes(ax), {"the model": _grade_predictions(ds, grades)})


def risk_coverage(ds: Predictions, grades: Grades | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the error among the most confident cases, as their share grows.

    Parameters
    ----------
    ds : Dataset or array
        A `uvc` or `panel` dataset, or probabilities (member, case, class).
    grades : Dataset, DataFrame, path or array, optional
        The raters' grades. By default, the votes that are stored with the predictions.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> risk_coverage([[[0.8, 0.2], [0.4, 0.6]]], [[2, 0], [1, 1]]).get_xlabel()
    'share of cases graded, surest first'
    """
    return draw_risk_coverage(_axes(ax), {"the model": _grade_predictions(ds, grades)})


def history(losses: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plot each member's training and validation loss, with a dot on the epoch that it keeps.

    Parameters
    ----------
    losses : Dataset
        The `history` of a fitted `Ensemble`.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from ensunc import Ensemble, GaussianMixture
    >>> model = Ensemble(members=2, epochs=3).fit(*GaussianMixture.random(3, 5).sample(100))
    >>> history(model.history).get_xlabel()
    'epoch'
    """
    losses = one_finding(losses)
    if not isinstance(losses, xr.Dataset) or not losses.sizes.get("epoch"):
        raise InputError("There are no losses here. Pass model.history; format 1 stored none.")
    return draw_history(_axes(ax), losses)


def replay(played: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Plot each policy's share of wrong labels against the readings that it spends on a case.

    The shading is the 95% interval for the policy `label`.

    Parameters
    ----------
    played : Dataset
        The result of `ensunc.replay`, for one finding.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import ensunc
    >>> mixture = ensunc.GaussianMixture.random(3, 3)
    >>> x, votes = mixture.sample(100)
    >>> replay(ensunc.replay(mixture.truth(x), votes, [1, 2])).get_xlabel()
    'readings per case'
    """
    return draw_replay(_axes(ax), one_finding(played))


def bland_altman(
    measurements: xr.Dataset, *, raters: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the difference between two readings of a case against their mean.

    The lines are the mean difference and the 95% limits of agreement, as `agreement` gives them.
    The shading is their 95% confidence intervals. At most 4,000 pairs are drawn.

    Parameters
    ----------
    measurements : Dataset
        The result of `read_grades(continuous=True)`.
    raters : list of str, optional
        Compare only these raters, such as two of them. By default, every pair counts.
    ax : Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import ensunc, pandas as pd
    >>> table = pd.DataFrame({"case": [1, 2, 3], "Ann": [10, 21, 33], "Bo": [11, 20, 36]})
    >>> bland_altman(ensunc.read_grades(table, continuous=True)).get_ylabel()
    'Ann minus Bo'
    """
    ds = one_finding(measurements)
    if not holds_measurements(ds):
        raise InputError("This plot is of measurements. Read their table with `continuous=True`.")
    if raters is not None:
        known = sorted(set(readings(ds)["rater"]) - {""})
        if len(set(raters)) < 2 or not set(raters) <= set(known):
            raise InputError(f"Give `raters` two or more of the names {format_list(known, 30)}.")
        is_chosen = ds["reading_rater"].isin(list(raters))
        ds = ds.assign(reading_value=ds["reading_value"].where(is_chosen))
    return draw_bland_altman(_axes(ax), ds, measurement_agreement(ds, RESAMPLES, seed=0))

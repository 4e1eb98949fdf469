"""Figures for notebooks. Each draws on `ax`, or on a new figure, and returns what it drew on.

>>> roc({"mine": [0.1, 0.9]}, [[2, 0], [1, 1]]).figure.savefig("roc.png")
"""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ensunc.analysis.decompose import decompose
from ensunc.analysis.matching import grades_for
from ensunc.analysis.rater_model import rater_model
from ensunc.data.findings import one_finding
from ensunc.data.labels import locate
from ensunc.errors import InputError
from ensunc.evaluate import decision
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.quality import Classified
from ensunc.evaluate.scored import score_cases
from ensunc.grades.votes import as_grades, disagreement
from ensunc.hints import Grade, Grades, Measure, Predictions, Scores, TargetName
from ensunc.plot import classifier, draw, training
from ensunc.plot import policies as programme
from ensunc.plot.segmentation import maps
from ensunc.predictions.dataset import as_predictions, same_cases

__all__ = [
    "against_epistemic",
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
    """ROC curves.

    Args:
        scores, grades, target, threshold, cutoff: As in `compare`.
        ax: Where to draw. By default a new figure.

    >>> ax = roc({"mine": [0.1, 0.2, 0.7, 0.9]}, [[2, 0], [2, 0], [1, 1], [1, 1]])
    >>> ax.get_ylabel()
    'share of disagreements flagged'
    """
    scored = score_cases(align_held_out(scores, grades), target, threshold, cutoff, parts=False)
    return draw.roc(_axes(ax), scored, list(scored.scores))


def budget(
    scores: Scores,
    grades: Grades | None = None,
    *,
    target: TargetName | None = None,
    threshold: float | None = None,
    cutoff: Grade | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Disagreements caught against the share of cases read again, with 95% bands.

    Args:
        scores, grades, target, threshold, cutoff: As in `compare`.
        ax: Where to draw. By default a new figure.

    >>> ax = budget({"mine": [0.1, 0.2, 0.7, 0.9]}, [[2, 0], [2, 0], [1, 1], [1, 1]])
    >>> ax.get_ylabel()
    'disagreements caught'
    """
    scored = score_cases(align_held_out(scores, grades), target, threshold, cutoff, parts=False)
    return draw.budget(_axes(ax), decision.caught(scored, list(scored.scores)))


def calibration(
    scores: Scores,
    grades: Grades | None = None,
    *,
    target: TargetName | None = "pairs",
    threshold: float | None = None,
    cutoff: Grade | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Scores read as probabilities, against the rates in the votes.

    Args:
        scores, grades, target, threshold, cutoff: As in `compare`.
        ax: Where to draw. By default a new figure.

    >>> ax = calibration({"mine": [0.1, 0.2, 0.7, 0.9]}, [[2, 0], [2, 0], [1, 1], [1, 1]])
    >>> ax.get_ylabel()
    'observed in the votes'
    """
    scored = score_cases(align_held_out(scores, grades), target, threshold, cutoff, parts=False)
    bins = {name: decision.calibration(scored, name) for name in scored.scores if name != "raters"}
    return draw.calibration(_axes(ax), bins)


def against_epistemic(
    dup: Predictions, uvc: Predictions, grades: Grades | None = None, *, ax: Axes | None = None
) -> Axes:
    """One ensemble's score against another's epistemic entropy.

    Args:
        dup, uvc: The ensemble that gives the score, and the one that gives the entropy.
        grades: With them, points are coloured by the share of raters' pairs that differ.
        ax: Where to draw. By default a new figure.

    >>> p = [[[0.9, 0.1], [0.5, 0.5]], [[0.7, 0.3], [0.4, 0.6]]]
    >>> against_epistemic(p, p).get_xlabel()
    'epistemic entropy (bits)'
    """
    model = rater_model(dup)
    unsure = same_cases(as_predictions(uvc), model.ds, "the second dataset", "the first")
    disputed = None
    if grades is not None:
        disputed = disagreement(grades_for(model.ds, as_grades(grades)), measure="pairs").values
    epistemic = decompose(unsure).epistemic.values
    return draw.against_epistemic(
        _axes(ax), model.record.method, model.score(), epistemic, disputed
    )


def split(ds: Predictions, *, measure: Measure = "entropy", ax: Axes | None = None) -> Axes:
    """The sources of uncertainty, stacked, over cases sorted by their total.

    Args:
        ds, measure: As in `decompose`.
        ax: Where to draw. By default a new figure.

    >>> split([[[0.9, 0.1], [0.5, 0.5]], [[0.7, 0.3], [0.4, 0.6]]]).get_ylabel()
    'entropy (bits)'
    """
    ds = one_finding(ds)
    return draw.split(_axes(ax), decompose(ds, measure=measure))


def members(ds: Predictions, case: str | int, *, ax: Axes | None = None) -> Axes:
    """Each member's probabilities for one case, over their mean.

    Args:
        ds: A dataset of predictions, or probabilities (member, case, class).
        case: The case's id or, without ids, its position.
        ax: Where to draw. By default a new figure.

    >>> members([[[0.9, 0.1]], [[0.7, 0.3]]], 0).get_title()
    'case 0'
    """
    ds, ax = as_predictions(ds), _axes(ax)
    p = ds.probability.isel(case=locate([case], ds["case"].values, "the predictions")[0]).values
    place = np.arange(p.shape[1])
    bars = ax.bar(place, p.mean(0), color="0.85")
    offsets = np.linspace(-0.25, 0.25, len(p))[:, None]
    dots = ax.scatter(place + offsets, p, s=18, color="#0072B2", clip_on=False, zorder=3)
    ax.set_xticks(
        place,
        [draw.text(name) for name in ds["class"].values],
        rotation=45 if len(place) > 5 else 0,
    )
    ax.set(ylim=(0, 1), ylabel="probability")
    ax.set_title(draw.text(f"case {case}"), pad=22)
    draw.legend(ax, [bars[0], dots], ["mean", "members"])
    return ax


def saliency(maps: xr.Dataset) -> Figure:
    """A row for each image, with the scores' maps side by side.

    Args:
        maps: The result of `ensunc.saliency`.

    >>> one = (("score", "case", "y", "x"), np.ones((1, 1, 4, 4)))
    >>> image = (("case", "y", "x", "colour"), np.ones((1, 4, 4, 3)))
    >>> len(saliency(xr.Dataset({"smoothgrad": one, "integrated": one, "image": image})).axes)
    3
    """
    from matplotlib import pyplot

    if "smoothgrad" not in maps:
        raise InputError("These are not saliency maps. Pass the result of ensunc.saliency.")
    columns = [(kind, name) for kind in ("smoothgrad", "integrated") for name in maps.score.values]
    shape = maps.sizes["case"], len(columns) + 1
    figure, axes = pyplot.subplots(
        *shape, figsize=(1.7 * shape[1], 1.7 * shape[0] + 0.4), squeeze=False, layout="constrained"
    )
    for case, row in enumerate(axes):
        row[0].imshow(maps.image[case].values.clip(0, 1))
        for ax, (kind, name) in zip(row[1:], columns, strict=True):
            size = np.abs(maps[kind].sel(score=name)[case].values)
            ax.imshow(size, cmap="magma", vmin=0, vmax=np.quantile(size, 0.99))
            ax.set_title("" if case else f"{kind}\n{draw.text(name)}", fontsize="medium")
        for ax in row:
            ax.set_axis_off()
    return figure


def _classified(ds: Predictions, grades: Grades | None) -> Classified:
    return Classified.of(align_held_out({"ds": ds}, grades), "ds")


def confusion(ds: Predictions, grades: Grades | None = None, *, ax: Axes | None = None) -> Axes:
    """For each grade that readers gave, the shares of the grades that were predicted.

    Args:
        ds, grades: As in `quality`.
        ax: Where to draw. By default a new figure.

    >>> confusion([[[0.8, 0.2], [0.4, 0.6]]], [[2, 0], [1, 1]]).get_xlabel()
    'predicted grade'
    """
    return classifier.confusion(_axes(ax), _classified(ds, grades))


def reliability(ds: Predictions, grades: Grades | None = None, *, ax: Axes | None = None) -> Axes:
    """Accuracy against confidence, in ten bins. A dot's size shows its share of the cases.

    Args:
        ds, grades: As in `quality`.
        ax: Where to draw. By default a new figure.

    >>> reliability([[[0.8, 0.2], [0.4, 0.6]]], [[2, 0], [1, 1]]).get_xlabel()
    'confidence'
    """
    return classifier.reliability(_axes(ax), {"members' mean": _classified(ds, grades)})


def risk_coverage(ds: Predictions, grades: Grades | None = None, *, ax: Axes | None = None) -> Axes:
    """The error among the most confident cases, as their share grows.

    Args:
        ds, grades: As in `quality`.
        ax: Where to draw. By default a new figure.

    >>> risk_coverage([[[0.8, 0.2], [0.4, 0.6]]], [[2, 0], [1, 1]]).get_xlabel()
    'most confident cases'
    """
    return classifier.risk_coverage(_axes(ax), {"members' mean": _classified(ds, grades)})


def history(losses: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Each member's training and validation loss, with a dot on the epoch that it keeps.

    Args:
        losses: The `history` of a fitted `Ensemble`.
        ax: Where to draw. By default a new figure.

    >>> from ensunc import Ensemble, GaussianMixture
    >>> model = Ensemble(members=2, epochs=3).fit(*GaussianMixture.random(3, 5).sample(100))
    >>> history(model.history).get_xlabel()
    'epoch'
    """
    losses = one_finding(losses)
    if not isinstance(losses, xr.Dataset) or not losses.sizes.get("epoch"):
        raise InputError("There are no losses here. Pass model.history; format 1 stored none.")
    return training.history(_axes(ax), losses)


def replay(played: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Each policy's wrong labels against its readings a case. The band is the interval of `label`.

    Args:
        played: The result of `ensunc.replay`, for one finding.
        ax: Where to draw. By default a new figure.

    >>> import ensunc
    >>> mixture = ensunc.GaussianMixture.random(3, 3)
    >>> x, votes = mixture.sample(100)
    >>> replay(ensunc.replay(mixture.truth(x), votes, [1, 2])).get_xlabel()
    'readings a case'
    """
    return programme.replay(_axes(ax), one_finding(played))

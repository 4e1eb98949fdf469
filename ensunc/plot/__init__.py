"""Figures for notebooks. Each draws on `ax`, or on a new figure, and returns what it drew on."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ensunc.analysis.decompose import decompose, grades_for
from ensunc.analysis.score import score
from ensunc.errors import InputError
from ensunc.evaluate import decision
from ensunc.evaluate.trial import make_trial
from ensunc.grades.votes import as_grades, disagreement
from ensunc.labels import locate
from ensunc.plot import draw
from ensunc.results.dataset import as_predictions, method_of, same_cases

__all__ = ["against_epistemic", "budget", "calibration", "members", "roc", "saliency", "split"]


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(5.2, 4), layout="constrained")[1]
    return ax


def roc(scores: Any, grades: Any = None, *, ax: Axes | None = None, **target: Any) -> Axes:
    """ROC curves. `target`, `threshold` and `cutoff` are as in `compare`."""
    trial = make_trial(scores, grades, parts=False, **target)
    return draw.roc(_axes(ax), trial, list(trial.scores))


def budget(scores: Any, grades: Any = None, *, ax: Axes | None = None, **target: Any) -> Axes:
    """Disagreements caught against the share of cases read again, with 95% bands."""
    trial = make_trial(scores, grades, parts=False, **target)
    return draw.budget(_axes(ax), decision.caught(trial, list(trial.scores)))


def calibration(scores: Any, grades: Any = None, *, ax: Axes | None = None, **target: Any) -> Axes:
    """Scores read as probabilities, against the rates in the votes; by default for `pairs`."""
    trial = make_trial(scores, grades, target.pop("target", "pairs"), parts=False, **target)
    bins = {name: decision.calibration(trial, name) for name in trial.scores if name != "raters"}
    return draw.calibration(_axes(ax), bins)


def against_epistemic(dup: Any, uvc: Any, grades: Any = None, *, ax: Axes | None = None) -> Axes:
    """One ensemble's score against another's epistemic entropy, coloured by the votes if given."""
    dup = as_predictions(dup)
    uvc = same_cases(as_predictions(uvc), dup, "the second dataset", "the first")
    disputed = (
        None
        if grades is None
        else disagreement(grades_for(dup, as_grades(grades)), measure="pairs").values
    )
    return draw.against_epistemic(
        _axes(ax), method_of(dup), score(dup).values, decompose(uvc).epistemic.values, disputed
    )


def split(ds: Any, *, measure: str = "entropy", ax: Axes | None = None) -> Axes:
    """The sources of uncertainty, stacked, over cases sorted by their total."""
    return draw.split(_axes(ax), decompose(ds, measure=measure))


def members(ds: Any, case: Any, *, ax: Axes | None = None) -> Axes:
    """Each member's probabilities for one case, over their mean."""
    ds, ax = as_predictions(ds), _axes(ax)
    p = ds.probability.isel(case=locate([case], ds["case"].values, "the predictions")[0]).values
    place = np.arange(p.shape[1])
    ax.bar(place, p.mean(0), color="0.85", label="mean")
    offsets = np.linspace(-0.25, 0.25, len(p))[:, None]
    ax.scatter(place + offsets, p, s=18, color="#0072B2", label="members", clip_on=False, zorder=3)
    ax.set_xticks(
        place,
        [draw.text(name) for name in ds["class"].values],
        rotation=45 if len(place) > 5 else 0,
    )
    ax.set(ylim=(0, 1), ylabel="probability", title=draw.text(f"case {case}"))
    ax.legend(frameon=False)
    return ax


def saliency(maps: xr.Dataset) -> Figure:
    """A row for each image of `ensunc.saliency`, with the scores' maps side by side."""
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

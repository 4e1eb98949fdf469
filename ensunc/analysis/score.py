"""`score`: how likely each case is to need a second opinion."""

from typing import Any

import xarray as xr

from ensunc.analysis.given import chance_next_differs, chance_two_differ, with_classes
from ensunc.errors import InputError, at_least, one_of, warn
from ensunc.grades.pairs import sides
from ensunc.grades.votes import as_grades, case_coords
from ensunc.measures.mixture import chance_high
from ensunc.measures.spread import MEASURES, spread, threshold_for
from ensunc.results.dataset import (
    as_predictions,
    class_values,
    components,
    mean_prediction,
    method_of,
)


def score(
    ds: Any,
    *,
    measure: str | None = None,
    threshold: float | None = None,
    raters: int | None = None,
    given: Any = None,
    cutoff: Any = None,
    seed: int = 0,
) -> xr.DataArray:
    """Each case's score; higher means that raters are more likely to disagree.

    `uvc`: the measure of the members' mean prediction. `dup`: their mean probability of `high`.
    `panel`: the chance that the votes of `raters` raters have a measure above `threshold`.

    Args:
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
    ds = as_predictions(ds)
    method, own = method_of(ds), ds.attrs.get("measure", "disagree")
    one_of("measure", measure or own, (*MEASURES, "pairs"))
    if method != "panel" and (
        raters is not None or threshold not in (None, ds.attrs.get("threshold"))
    ):
        raise InputError(
            f"threshold and raters change a panel dataset's score only, and this is {method}. "
            "Leave them out."
        )
    if method == "dup":
        if given is not None or cutoff is not None or measure not in (None, own, "pairs"):
            raise InputError(
                f"A dup dataset only says whether {own} is high. For another measure, a first "
                "grade or a cut-off, use a uvc or panel dataset."
            )
        found = mean_prediction(ds)[:, 1]
    elif given is not None or cutoff is not None or measure == "pairs":
        if measure not in (None, "pairs") or threshold is not None or raters is not None:
            raise InputError(
                "With given or cutoff, the score is about two raters. Leave out measure, "
                "threshold and raters."
            )
        if given is not None:
            ds = with_classes(ds, given := as_grades(given))
        side = sides(ds["class"].values, class_values(ds), cutoff)
        found = (
            chance_two_differ(ds, side) if given is None else chance_next_differs(ds, given, side)
        )
    elif method == "uvc":
        found = spread(mean_prediction(ds), measure or own, class_values(ds))
    else:
        if threshold is None and measure in (None, own):
            threshold = ds.attrs.get("threshold")
        measure = measure or own
        found = chance_high(
            *components(ds),
            _panel_size(ds, raters),
            measure,
            threshold_for(measure, threshold),
            class_values(ds),
            seed,
        )
    return xr.DataArray(found, dims="case", coords=case_coords(ds), name="score")


def _panel_size(ds: xr.Dataset, raters: int | None) -> int:
    size = ds.attrs.get("raters", 2) if raters is None else raters
    at_least("raters", size, 2)
    most = max(map(int, ds.attrs.get("raters_per_case", {})), default=size)
    if size > most:
        warn(
            f"No training case had more than {most} raters, so the data does not determine how a "
            f"panel of {size} votes. Treat the score as an extrapolation."
        )
    return int(size)

"""Say for each prediction whether to trust it, and whether it is certain."""

import numpy as np
import xarray as xr

from ensunc.analysis.cutoffs import EPISTEMIC_QUANTILE, epistemic_cutoff
from ensunc.analysis.decompose import labelled_parts, warn_about_members
from ensunc.analysis.rater_model import rater_model
from ensunc.data.findings import each_finding
from ensunc.data.marks import OUT_OF_RANGE, flagged, with_marks
from ensunc.errors import InputError, warn
from ensunc.hints import Predictions

VERDICTS = ("trust: certain", "trust: uncertain", "distrust: certain", "distrust: uncertain")


@each_finding
def trust(
    ds: Predictions,
    *,
    aleatoric: float = 0.2,
    epistemic: float = EPISTEMIC_QUANTILE,
    validation: Predictions | None = None,
    epistemic_bits: float | None = None,
) -> xr.Dataset | xr.DataTree:
    """Give each case one of four verdicts: trusted or not, and certain or not.

    Parameters
    ----------
    ds : xarray.Dataset, xarray.DataTree or array_like
        Predictions, or probabilities (member, case, class).
    aleatoric : float, default 0.2
        Aleatoric entropy is high above this share of the largest possible entropy.
    epistemic : float, default 0.95
        Epistemic entropy is high above this quantile of the validation cases.
    validation : xarray.Dataset, xarray.DataTree or array_like, optional
        Predictions for validation cases. By default, these are the cases that `ds` marks, or the
        quantiles that it records.
    epistemic_bits : float, optional
        A fixed cut-off in bits, in place of the quantile.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        Along `case`: `verdict`, `trusted`, the parts of the entropy in bits as in `decompose`, the
        `predicted` class, and the `range` and `spread` (standard deviation) of that class's
        probability over members. `member_votes` (case, class) counts the members that predict each
        class. The attributes `aleatoric_cutoff` and `epistemic_cutoff` are in bits. Several
        findings give a tree with one such dataset for each.

    Notes
    -----
    A prediction is trusted if its epistemic entropy is low, and certain if its aleatoric entropy
    is low. A case with a feature far outside its range in training is never trusted.

    Examples
    --------
    >>> trust([[[1, 0], [1, 0]], [[1, 0], [0, 1]]], epistemic_bits=0.1).verdict.values.tolist()
    ['trust: certain', 'distrust: certain']
    """
    model = rater_model(ds)
    ds = model.ds
    if not 0 <= aleatoric <= 1:
        raise InputError(
            f"`aleatoric` is {aleatoric}. Give a share of the largest entropy, from 0 to 1."
        )
    warn_about_members(ds)
    parts = labelled_parts(model.uncertainty, model, "entropy")
    limit = epistemic_bits
    if limit is None:
        limit = epistemic_cutoff(model, validation, epistemic)
    if limit is None:
        limit = float(np.quantile(parts["epistemic"], epistemic))
        warn(
            f"There are no validation cases, so the top {1 - epistemic:.0%} of these cases are "
            "distrusted whatever they are like. Pass `validation` or `epistemic_bits`."
        )
    aleatoric_limit = aleatoric * float(np.log2(ds.sizes["class"]))
    distrusted = (parts["epistemic"].values > limit) | flagged(ds, OUT_OF_RANGE)
    verdict = 2 * distrusted + (parts["aleatoric"].values > aleatoric_limit)
    p = ds.probability.values
    predicted = model.mean.argmax(1)
    predicted_probability = p[:, np.arange(len(predicted)), predicted]
    votes = (p.argmax(2)[..., None] == np.arange(p.shape[2])).sum(0)
    verdicts = (
        parts.assign(
            verdict=("case", np.array(VERDICTS, dtype=object)[verdict]),
            trusted=("case", ~distrusted),
            predicted=("case", ds["class"].values[predicted]),
            member_votes=(("case", "class"), votes),
            range=("case", np.ptp(predicted_probability, axis=0)),
            spread=("case", predicted_probability.std(0)),
        )
        .assign_coords({"class": ds["class"].values})
        .assign_attrs(aleatoric_cutoff=aleatoric_limit, epistemic_cutoff=limit)
    )
    return with_marks(verdicts, ds)

"""`maps`: one case's uncertainty at every pixel."""

import xarray as xr
from matplotlib.figure import Figure

from ensunc.analysis.decompose import decompose
from ensunc.analysis.maps import PARTS
from ensunc.data.findings import one_finding
from ensunc.data.labels import locate
from ensunc.errors import InputError
from ensunc.plot.style import escape


def maps(ds: xr.Dataset | xr.DataArray, case: str | int | None = None) -> Figure:
    """Show one case's total, aleatoric and epistemic uncertainty side by side.

    For a volume, the slice with the most total uncertainty is shown.

    Parameters
    ----------
    ds : Dataset or DataArray
        Predictions with spatial dimensions such as y and x, or the result of `decompose` on them.
    case : str or int, optional
        The case's id, or its position if there are no ids. By default, the first case.

    Returns
    -------
    Figure
        A new figure with the three maps.

    Examples
    --------
    >>> import numpy as np
    >>> p = xr.DataArray(np.full((2, 1, 2, 8, 8), 0.5), dims=("member", "case", "class", "y", "x"))
    >>> maps(p).axes[2].get_title()
    'epistemic'
    """
    from matplotlib import pyplot

    ds = one_finding(ds)
    if not isinstance(ds, xr.Dataset | xr.DataArray):
        raise InputError("Give predicted maps, as from Ensemble.predict or from_arrays.")
    if "case" in ds.dims:
        row = 0 if case is None else locate([case], ds["case"].values, "the maps")[0]
        ds = ds.isel(case=[row])
    parts = ds if isinstance(ds, xr.Dataset) and "total" in ds else decompose(ds)
    if "case" in parts.dims:
        parts = parts.isel(case=0)
    parts = parts.compute()
    if parts["total"].ndim < 2:
        raise InputError("A map needs two further dimensions, such as y and x. Use plot.split.")
    *depth_dims, y_dim, x_dim = parts["total"].dims
    slice_index = parts["total"].sum([y_dim, x_dim]).argmax(depth_dims) if depth_dims else {}
    parts = parts.isel(slice_index)
    figure, axes = pyplot.subplots(1, 3, figsize=(11, 3.4), layout="constrained", sharey=True)
    measure = parts.attrs.get("measure", "entropy")
    for ax, name in zip(axes, PARTS, strict=True):
        # Epistemic uncertainty is usually far smaller, so it has a scale of its own.
        scale = parts["epistemic" if name == "epistemic" else "total"]
        image = ax.imshow(parts[name], vmin=0, vmax=float(scale.max()) or 1, cmap="magma")
        figure.colorbar(image, ax=ax, label="bits" if measure == "entropy" else measure)
        ax.set(title=name, xlabel=escape(x_dim))
    axes[0].set_ylabel(escape(y_dim))
    title = [f"case {parts['case'].item()}"] if "case" in parts.coords else []
    title += [f"{dim} {int(slice_index[dim])}" for dim in depth_dims]
    figure.suptitle(escape(", ".join(title)))
    return figure

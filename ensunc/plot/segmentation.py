"""`maps`: one case's uncertainty at every pixel."""

import xarray as xr
from matplotlib.figure import Figure

from ensunc.analysis.decompose import decompose
from ensunc.analysis.maps import PARTS
from ensunc.data.findings import one_finding
from ensunc.data.labels import locate
from ensunc.errors import InputError
from ensunc.plot import draw


def maps(ds: xr.Dataset | xr.DataArray, case: str | int | None = None) -> Figure:
    """Total, aleatoric and epistemic uncertainty side by side. Of a volume, its least sure slice.

    Args:
        ds: Predictions with further dimensions, or what `decompose` makes of them.
        case: Its id, or its position if there are no ids. By default the first.

    >>> import numpy as np
    >>> p = xr.DataArray(np.full((2, 1, 2, 8, 8), 0.5), dims=("member", "case", "class", "y", "x"))
    >>> maps(p).axes[2].get_title()
    'epistemic'
    """
    from matplotlib import pyplot

    ds = one_finding(ds)
    if "case" in ds.dims:
        row = 0 if case is None else locate([case], ds["case"].values, "the maps")[0]
        ds = ds.isel(case=[row])
    parts = ds if isinstance(ds, xr.Dataset) and "total" in ds else decompose(ds)
    parts = (parts.isel(case=0) if "case" in parts.dims else parts).compute()
    if parts["total"].ndim < 2:
        raise InputError("A map needs two further dimensions, such as y and x. Use plot.split.")
    *depths, down, across = parts["total"].dims
    where = parts["total"].sum([down, across]).argmax(depths) if depths else {}
    parts = parts.isel(where)
    figure, axes = pyplot.subplots(1, 3, figsize=(11, 3.4), layout="constrained", sharey=True)
    measure = parts.attrs.get("measure", "entropy")
    for ax, name in zip(axes, PARTS, strict=True):
        # Epistemic uncertainty is usually far smaller, so it has a scale of its own.
        top = float(parts["epistemic" if name == "epistemic" else "total"].max()) or 1
        shown = ax.imshow(parts[name], vmin=0, vmax=top, cmap="magma")
        figure.colorbar(shown, ax=ax, label="bits" if measure == "entropy" else measure)
        ax.set(title=name, xlabel=draw.text(across))
    axes[0].set_ylabel(draw.text(down))
    place = [f"case {parts['case'].item()}"] if "case" in parts.coords else []
    figure.suptitle(draw.text(", ".join(place + [f"{dim} {int(where[dim])}" for dim in depths])))
    return figure

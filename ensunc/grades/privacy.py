"""Keep file paths out of results, since results are shared and a path can name a person."""

import re

import xarray as xr

from ensunc.data.labels import as_text
from ensunc.errors import format_list, warn

_ABSOLUTE_PATH = re.compile(r"/[^/]+/|[A-Za-z]:[\\/]|\\\\|~/")


def without_paths(grades: xr.Dataset) -> xr.Dataset:
    """Drop the case columns that hold absolute paths. Ids that are paths only get a warning."""
    with_paths = {
        str(name)
        for name, variable in grades.variables.items()
        if variable.dims == ("case",)
        and variable.dtype.kind in "OU"
        and any(map(_ABSOLUTE_PATH.match, set(as_text(variable.values))))
    }
    if ids := {"case", "group"} & with_paths:
        warn(
            f"The {format_list(sorted(ids))} ids are absolute paths and will be in the results. "
            "Shorten them before sharing."
        )
    return grades.drop_vars(with_paths - ids)

"""What was read from a grades table, in words."""

import numpy as np
import xarray as xr

from ensunc.errors import listing
from ensunc.grades.agreement import agreement
from ensunc.grades.splits import strata
from ensunc.grades.votes import group_codes

_LAYOUTS = {"long": "a row per reading", "wide": "a column per rater", "counts": "counts per grade"}


def summarise(grades: xr.Dataset, measure: str, threshold: float) -> list[str]:
    votes = grades.votes.values
    raters, kinds = votes.sum(1), strata(grades, measure, threshold)
    lines = []
    if columns := dict(grades.attrs.get("columns", {})):
        layout = _LAYOUTS[columns.pop("layout")]
        roles = (f"{k} = {listing(np.atleast_1d(v), 12)}" for k, v in columns.items())
        lines.append(f"Layout: {layout}. Columns: {'; '.join(roles)}.")
    groups = f" in {group_codes(grades).max() + 1:,} groups" if "group" in grades else ""
    blanks = (
        f"; {n:,} blank cells are no reading" if (n := grades.attrs.get("blank_grades")) else ""
    )
    span = f"{raters.min()}" + (f" to {raters.max()}" if np.ptp(raters) else "")
    lines.append(f"{len(votes):,} cases{groups}, {raters.sum():,} readings, {span} a case{blanks}.")
    counts = (f"{g} ({n:,})" for g, n in zip(grades.grade.values, votes.sum(0), strict=True))
    order = "ordered" if "grade_value" in grades else "unordered"
    lines.append(f"Grades, {order}: {listing(counts, 12)}.")
    if several := int((kinds > 0).sum()):
        high = int((kinds == 2).sum())
        lines.append(
            f"High ({measure} above {threshold:.3g}): {high:,} of the {several:,} cases with two "
            "or "
            f"more raters, {high / several:.1%}."
        )
    agreed = agreement(grades)
    lines.append(
        f"Kappa and alpha are undefined: {agreed.attrs['undefined']}."
        if "undefined" in agreed.attrs
        else (
            f"Fleiss' kappa {float(agreed.kappa):.4f}, Krippendorff's alpha "
            f"{float(agreed.alpha):.4f}."
        )
    )
    return lines

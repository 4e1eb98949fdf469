"""What was read from a grades table, in words."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.errors import format_list
from ensunc.grades.agreement import overall_agreement
from ensunc.grades.raters import FEWEST_RATERS
from ensunc.grades.splits import strata
from ensunc.grades.votes import group_codes

_LAYOUTS = {"long": "a row per reading", "wide": "a column per rater", "counts": "counts per grade"}
_COEFFICIENTS = {
    "kappa": "Fleiss' kappa",
    "alpha": "Krippendorff's alpha",
    "kappa_linear": "Kappa with linear weights",
    "kappa_quadratic": "Kappa with quadratic weights",
    "alpha_ordinal": "Ordinal alpha",
    "alpha_interval": "Interval alpha",
}


def summarise(grades: xr.Dataset, measure: str, threshold: float) -> list[str]:
    votes = grades.votes.values
    raters, kinds = votes.sum(1), strata(grades, measure, threshold)
    lines = []
    if columns := dict(grades.attrs.get("columns", {})):
        layout = _LAYOUTS[columns.pop("layout")]
        roles = (f"{k} = {format_list(np.atleast_1d(v), 12)}" for k, v in columns.items())
        lines.append(f"Layout: {layout}. Columns: {'; '.join(roles)}.")
    groups = f" in {group_codes(grades).max() + 1:,} groups" if "group" in grades else ""
    blanks = (
        f"; {n:,} blank cells are no reading" if (n := grades.attrs.get("blank_grades")) else ""
    )
    span = f"{raters.min()}" + (f" to {raters.max()}" if np.ptp(raters) else "")
    lines.append(f"{len(votes):,} cases{groups}, {raters.sum():,} readings, {span} a case{blanks}.")
    counts = (f"{g} ({n:,})" for g, n in zip(grades.grade.values, votes.sum(0), strict=True))
    order = "ordered" if "grade_value" in grades else "unordered"
    lines.append(f"Grades, {order}: {format_list(counts, 12)}.")
    if several := int((kinds > 0).sum()):
        high = int((kinds == 2).sum())
        lines.append(
            f"High ({measure} above {threshold:.3g}): {high:,} of the {several:,} cases with two "
            "or "
            f"more raters, {high / several:.1%}."
        )
    agreed = overall_agreement(grades)
    lines.append(
        f"Kappa and alpha are undefined: {agreed.attrs['undefined']}."
        if "undefined" in agreed.attrs
        else (
            f"Fleiss' kappa {float(agreed.kappa):.4f}, Krippendorff's alpha "
            f"{float(agreed.alpha):.4f}."
        )
    )
    return lines


def with_ends(values: Mapping[str, float], name: str, style: str) -> str:
    """A figure of `agreement` and its interval, if it has one."""
    value, low, high = (float(values.get(name + end, np.nan)) for end in ("", "_low", "_high"))
    if np.isnan(value):
        return ""
    return f"{value:{style}}" + ("" if np.isnan(low) else f" ({low:{style}} to {high:{style}})")


def coefficients_in_words(agreed: xr.Dataset) -> dict[str, str]:
    values = {str(name): float(each) for name, each in agreed.data_vars.items() if not each.dims}
    return {
        label: with_ends(values, name, "z.3f")
        for name, label in _COEFFICIENTS.items()
        if name in values
    }


def rater_frame(agreed: xr.Dataset) -> pd.DataFrame:
    """A row for each rater."""
    names = [name for name, each in agreed.data_vars.items() if each.dims == ("rater",)]
    return agreed[names].to_dataframe() if names else pd.DataFrame()


def raters_in_words(agreed: xr.Dataset, most: int) -> pd.DataFrame:
    """The outliers and then the busiest raters, in the order of their names."""
    raters = rater_frame(agreed)
    if raters.empty:
        return raters
    raters["stands_out"] = raters.get("outlier", "") != ""
    shown = (
        raters.sort_values(["stands_out", "readings"], ascending=False, kind="stable")
        .head(most)
        .sort_index()
    )
    rows = shown.to_dict("records")
    columns = {
        "Readings": [f"{row['readings']:,.0f}" for row in rows],
        "Agrees with the rest": [f"{row['agrees']:.0%}" for row in rows],
        "Accuracy": [with_ends(row, "accuracy", ".0%") for row in rows],
        f"Lean toward {agreed.attrs.get('highest_grade')}": [
            with_ends(row, "lean", "+z.2f") for row in rows
        ],
        "Stands out": [row.get("outlier", "") for row in rows],
    }
    return pd.DataFrame(
        {label: cells for label, cells in columns.items() if any(cells)}, shown.index
    )


def outliers_in_words(agreed: xr.Dataset) -> str:
    if "no_habits" in agreed.attrs:
        return f"Raters' habits are not estimated: {agreed.attrs['no_habits']}."
    if "outlier" not in agreed:
        return (
            "There are too few groups to say whether a rater stands out."
            if "accuracy" in agreed
            else ""
        )
    if agreed.sizes["rater"] < FEWEST_RATERS:
        return "Two raters alone cannot show which of them is the more accurate, or the outlier."
    named = [f"{name} ({why})" for name, why in agreed["outlier"].to_series().items() if why]
    return (
        f"Beyond noise, these stand out from the median rater: {format_list(named, 10)}."
        if named
        else "No rater stands out beyond noise."
    )

"""Describe a table of grades, and the agreement of its raters, in sentences and tables."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.errors import format_list
from ensunc.grades.agreement import overall_agreement
from ensunc.grades.answers import count_readings
from ensunc.grades.raters import ACCURACY_GAP, FEWEST_RATERS, LEAN_GAP
from ensunc.grades.splits import strata
from ensunc.grades.votes import case_columns_of, group_codes
from ensunc.measures.spread import pair_share
from ensunc.wording.names import define_disputed, groups_noun

_LAYOUTS = {
    "long": "a row per reading",
    "wide": "a column per rater",
    "counts": "a column of counts for each grade",
}
_COEFFICIENTS = {
    "kappa": "Fleiss' kappa",
    "alpha": "Krippendorff's alpha",
    "kappa_linear": "Kappa with linear weights",
    "kappa_quadratic": "Kappa with quadratic weights",
    "alpha_ordinal": "Ordinal alpha",
    "alpha_interval": "Interval alpha",
}


def summarise(grades: xr.Dataset, measure: str, threshold: float) -> list[str]:
    """Describe the table's layout, size, scale and agreement, one line for each."""
    lines = [describe_layout(grades), describe_size(grades), _describe_scale(grades)]
    stratum = strata(grades, measure, threshold)
    if n_compared := int((stratum > 0).sum()):
        n_high = int((stratum == 2).sum())
        is_any_difference = n_high == (pair_share(grades.votes.values) > 0).sum()
        lines.append(
            f"Of the {n_compared:,} cases with two or more readings, {n_high:,} "
            f"({n_high / n_compared:.1%}) count as disputed. A case is disputed if "
            f"{define_disputed(measure, threshold, is_any_difference)}."
        )
    lines.append(_describe_agreement(overall_agreement(grades)))
    return list(filter(None, lines))


def describe_layout(grades: xr.Dataset) -> str:
    columns = dict(grades.attrs.get("columns", {}))
    if not columns:
        return ""
    layout = _LAYOUTS[columns.pop("layout")]
    roles = (f"{role} = {format_list(np.atleast_1d(names), 12)}" for role, names in columns.items())
    return f"The table has {layout}. Its columns were read as: {'; '.join(roles)}."


def account_for_the_rest(grades: xr.Dataset) -> list[str]:
    """Say what became of the table's columns and rows that are not readings."""
    roles = grades.attrs.get("columns", {})
    kept = [name for name in case_columns_of(grades) if name not in roles]
    lines = list(np.atleast_1d(grades.attrs.get("skipped", [])))
    if kept:
        lines.insert(0, f"These columns are kept, as facts about cases: {format_list(kept, 100)}.")
    return lines


def _describe_scale(grades: xr.Dataset) -> str:
    totals = zip(grades.grade.values, grades.votes.values.sum(0), strict=True)
    counts = (f"{grade} ({total:,})" for grade, total in totals)
    order = "are ordered" if "grade_value" in grades else "have no order"
    return (
        f"The grades {order}. With their numbers of readings, they are {format_list(counts, 12)}."
    )


def _describe_agreement(agreement: xr.Dataset) -> str:
    if "undefined" in agreement.attrs:
        return f"Kappa and alpha are undefined, because {agreement.attrs['undefined']}."
    kappa, alpha = float(agreement.kappa), float(agreement.alpha)
    return f"Fleiss' kappa is {kappa:.4f}, and Krippendorff's alpha is {alpha:.4f}."


def describe_size(grades: xr.Dataset) -> str:
    panel_size = count_readings(grades)
    text = f"There are {len(panel_size):,} cases"
    if "group" in grades:
        text += f" from {group_codes(grades).max() + 1:,} {groups_noun(grades)}"
    text += f", with {panel_size.sum():,} readings ({panel_size.min()}"
    if np.ptp(panel_size):
        text += f" to {panel_size.max()}"
    text += " per case)"
    if blanks := grades.attrs.get("blank_grades"):
        text += f". Cells that are blank or marked as missing ({blanks:,}) are not readings"
    return f"{text}."


def _format_estimate(values: Mapping[str, float], name: str, style: str) -> str:
    """Format a statistic from `agreement`, with its confidence interval if it has one."""
    value, low, high = (float(values.get(name + end, np.nan)) for end in ("", "_low", "_high"))
    if np.isnan(value):
        return ""
    if np.isnan(low):
        return f"{value:{style}}"
    return f"{value:{style}} ({low:{style}} to {high:{style}})"


def format_coefficients(agreement: xr.Dataset) -> dict[str, str]:
    values = {
        str(name): float(variable)
        for name, variable in agreement.data_vars.items()
        if not variable.dims
    }
    return {
        label: _format_estimate(values, name, "z.3f")
        for name, label in _COEFFICIENTS.items()
        if name in values
    }


def rater_frame(agreement: xr.Dataset) -> pd.DataFrame:
    """Return the per-rater statistics of `agreement` as a table with a row for each rater."""
    names = [name for name, variable in agreement.data_vars.items() if variable.dims == ("rater",)]
    return agreement[names].to_dataframe() if names else pd.DataFrame()


def format_raters(agreement: xr.Dataset, most: int) -> pd.DataFrame:
    """Format up to `most` raters, sorted by name. Outliers and the busiest raters are chosen."""
    raters = rater_frame(agreement)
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
        "Agrees with the others": [f"{row['agrees']:.0%}" for row in rows],
        "Accuracy": [_format_estimate(row, "accuracy", ".0%") for row in rows],
        f"Bias toward {agreement.attrs.get('highest_grade')}": [
            _format_estimate(row, "lean", "+z.2f") for row in rows
        ],
        "Stands out": [row.get("outlier", "") for row in rows],
    }
    filled = {label: cells for label, cells in columns.items() if any(cells)}
    return pd.DataFrame(filled, shown.index)


def describe_outliers(agreement: xr.Dataset) -> str:
    if "no_habits" in agreement.attrs:
        return f"The readers' accuracy is not estimated, because {agreement.attrs['no_habits']}."
    if "outlier" not in agreement and "accuracy" in agreement:
        return "There are too few groups to say whether a reader stands out."
    if "outlier" not in agreement:
        return ""
    if agreement.sizes["rater"] < FEWEST_RATERS:
        return "Two readers alone cannot show which of them is the more accurate, or the outlier."
    outliers = [
        f"{name} ({reason})" for name, reason in agreement["outlier"].to_series().items() if reason
    ]
    text = (
        "No reader differs from the typical one both significantly and by more than "
        f"{100 * ACCURACY_GAP:g} points in accuracy or {LEAN_GAP:g} grades in bias."
    )
    if outliers:
        text = (
            f"These readers differ significantly from the typical one: {format_list(outliers, 10)}."
        )
    if "lean" not in agreement:
        return text
    lean = agreement["lean"].to_series()
    return (
        f"The most biased toward {agreement.attrs['highest_grade']} is {lean.idxmax()}, and the "
        f"least is {lean.idxmin()}, with a gap of {lean.max() - lean.min():.2f} grades. {text}"
    )


def describe_standouts(agreement: xr.Dataset) -> str:
    """Count the readers who stand out, without naming them. The result is empty if none does."""
    count = int((agreement["outlier"] != "").sum()) if "outlier" in agreement else 0
    if not count:
        return ""
    return (
        f"{count:,} of the {agreement.sizes['rater']:,} readers differed significantly from the "
        "rest, in accuracy or in how high they graded. The details below name them."
    )

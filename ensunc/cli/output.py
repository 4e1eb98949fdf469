"""A command's results as lines and tables, for one finding or for several."""

from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd
import xarray as xr

import ensunc
from ensunc.data.findings import datasets_of
from ensunc.errors import prefix_messages, warn
from ensunc.grades.votes import readings
from ensunc.predictions.read import NETCDF
from ensunc.tables.write import join_findings
from ensunc.wording import grades as summary
from ensunc.wording import measurements
from ensunc.wording import tables as typeset
from ensunc.wording.comparison import describe_left_out
from ensunc.wording.names import is_source
from ensunc.wording.subgroups import describe_subgroups, subgroup_frame

Result = xr.Dataset | xr.DataTree
_MOST_RATERS = 12


def write_result(
    result: Result, as_table: Callable[[xr.Dataset], pd.DataFrame], out: str | None
) -> None:
    """Write in the format that the name's suffix asks for. Any other name gets a CSV table."""
    if out is None:
        return
    if is_netcdf(out):
        ensunc.save(result, out)
    elif out.lower().endswith(typeset.SUFFIXES):
        ensunc.write_table(result, out)
    else:
        frames = {name: as_table(ds) for name, ds in datasets_of(result).items()}
        write_as_csv(join_findings(frames), out)


def write_referrals(referrals: pd.DataFrame, out: str) -> None:
    if is_netcdf(out):
        ds = xr.Dataset.from_dataframe(referrals.set_index("case"))
        ensunc.save(ds.assign_attrs(referrals.attrs), out)
    else:
        write_as_csv(referrals, out)


def is_netcdf(out: str) -> bool:
    return Path(out).suffix.lower() in NETCDF


def write_as_csv(table: pd.DataFrame, out: str) -> None:
    if Path(out).suffix.lower() not in ("", ".csv", ".txt"):
        warn(f"{out} is written as CSV, whatever its name says. End the name with .csv or .nc.")
    ensunc.write_csv(table, out)


def print_each(result: Result, lines: Callable[[xr.Dataset], Iterable[str]]) -> None:
    """Print the lines of each finding, under its name if there are several."""
    for name, ds in datasets_of(result).items():
        with prefix_messages(name):
            heading = [f"\n{name}"] if name else []
            print(*heading, *lines(ds), sep="\n")


def ranking_lines(result: xr.Dataset) -> list[str]:
    return [
        result.drop_dims("raters").to_dataframe().round(3).to_string(),
        "The column worth is the number of readers who would rank the cases as well as the score.",
        *filter(None, [describe_left_out(result.attrs)]),
    ]


def subgroup_lines(result: xr.Dataset) -> list[str]:
    """Show a table for each score that was given, and not for the parts of its entropy."""
    lines = []
    for score in result["score"].values:
        if is_source(score):
            table = subgroup_frame(result, score).to_string()
            lines += [
                f"{score}, with 95% confidence intervals:",
                table,
                describe_subgroups(result, score),
                "",
            ]
    return lines


def comparison_table(result: xr.Dataset) -> pd.DataFrame:
    frame = (
        result.drop_dims([dim for dim in result.dims if str(dim).startswith("versus")])
        .to_dataframe()
        .reset_index()
    )
    frame.insert(0, "target", result.attrs["target"])
    return frame


def votes_table(grades: xr.Dataset) -> pd.DataFrame:
    columns = [f"votes_{grade}" for grade in grades.grade.values]
    frame = pd.DataFrame(grades.votes.values, columns=columns, copy=False)
    frame.insert(0, "case", grades.case.values)
    return frame


def agreement_lines(agreement: xr.Dataset) -> list[str]:
    if "undefined" in agreement.attrs:
        return []
    lines = [f"{label}: {value}" for label, value in summary.format_coefficients(agreement).items()]
    raters = summary.format_raters(agreement, _MOST_RATERS)
    if not raters.empty:
        lines += [raters.rename_axis(None).to_string(), summary.describe_outliers(agreement)]
    return ["With 95% confidence intervals:", *lines]


def measurements_table(ds: xr.Dataset) -> pd.DataFrame:
    table = readings(ds)[["case", "rater", "value"]]
    return table.assign(case=ds["case"].values[table["case"]])


def measurement_agreement_lines(agreement: xr.Dataset) -> list[str]:
    lines = [measurements.describe_icc(agreement), measurements.describe_limits(agreement)]
    raters = measurements.readers_table(agreement, _MOST_RATERS)
    if not raters.empty:
        lines += [raters.rename_axis(None).to_string(), measurements.DEFINE_RATER_EFFECTS]
    return lines

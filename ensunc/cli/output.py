"""A command's results as lines and tables, for one finding or for several."""

from collections.abc import Callable, Iterable

import pandas as pd
import xarray as xr

import ensunc
from ensunc.data.findings import datasets_of
from ensunc.errors import prefix_messages
from ensunc.wording import grades as summary
from ensunc.wording import tables as typeset
from ensunc.wording.comparison import left_out_in_words

_MOST_RATERS = 12


def write_result(
    ds: xr.Dataset, table: Callable[[xr.Dataset], pd.DataFrame], out: str | None
) -> None:
    """By its suffix, or else as its table in CSV, with a column `finding` if there are several."""
    if out and out.endswith(".nc"):
        ensunc.save(ds, out)
    elif out and out.lower().endswith(typeset.SUFFIXES):
        ensunc.write_table(ds, out)
    elif out:
        frames = {name: table(each) for name, each in datasets_of(ds).items()}
        joined = (
            frames.get("") if "" in frames else pd.concat(frames, names=["finding"]).reset_index(0)
        )
        ensunc.write_csv(joined, out)


def print_each(ds: xr.Dataset, lines: Callable[[xr.Dataset], Iterable[str]]) -> None:
    for name, each in datasets_of(ds).items():
        with prefix_messages(name):
            print(*[f"\n{name}"] * bool(name), *lines(each), sep="\n")


def ranking_lines(judged: xr.Dataset) -> list[str]:
    return [
        judged.drop_dims("raters").to_dataframe().round(3).to_string(),
        "worth: the number of raters who rank the cases as well.",
        *filter(None, [left_out_in_words(judged.attrs)]),
    ]


def comparison_table(judged: xr.Dataset) -> pd.DataFrame:
    frame = judged.drop_dims("versus").to_dataframe().reset_index()
    frame.insert(0, "target", judged.attrs["target"])
    return frame


def votes_table(graded: xr.Dataset) -> pd.DataFrame:
    columns = [f"votes_{grade}" for grade in graded.grade.values]
    frame = pd.DataFrame(graded.votes.values, columns=columns, copy=False)
    frame.insert(0, "case", graded.case.values)
    return frame


def agreement_lines(agreed: xr.Dataset) -> list[str]:
    if "undefined" in agreed.attrs:
        return []
    lines = [f"{label}: {value}" for label, value in summary.coefficients_in_words(agreed).items()]
    raters = summary.raters_in_words(agreed, _MOST_RATERS)
    if not raters.empty:
        lines += [raters.rename_axis(None).to_string(), summary.outliers_in_words(agreed)]
    return ["With 95% intervals:", *lines]

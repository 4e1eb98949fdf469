"""`write_table`: results as Markdown or LaTeX tables, with special characters escaped."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.findings import UNNAMED, datasets_of
from ensunc.errors import InputError
from ensunc.hints import PathLike
from ensunc.measures.significance import has_enough_cases
from ensunc.storage.writing import atomic_write
from ensunc.wording.names import DIAGNOSTIC_METRICS, METRICS, in_cell, metric_style

SUFFIXES = (".md", ".tex")
_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}",
} | {mark: "\\" + mark for mark in "&%$#_{}"}  # fmt: skip
_MARKDOWN_SPECIAL = re.compile(r"[\\`*_{}\[\]<>()#|!~&$@:]")
# The kind of statistic in each column, which decides how many cases it needs.
_STATISTICS = {"AUC": "auc", "Average precision": "auc", "Referral rate": "rate", "Value": "rate"}
_ESTIMATE = re.compile(r"(-?\d+(\.\d+)?|n/a)( \(\S+ to \S+\))?")


def write_table(
    result: xr.Dataset | xr.DataTree | Mapping[str, xr.Dataset], path: PathLike
) -> None:
    r"""Write the result of `compare` or `quality` for a paper, with its 95% intervals.

    Parameters
    ----------
    result : Dataset, DataTree or dict
        One result, or a dict of several under their names, such as each method's `quality`.
    path : str or path
        The file to write. End it in .md for Markdown, or in .tex for a LaTeX tabular that needs no
        package.

    Examples
    --------
    >>> import ensunc
    >>> write_table(ensunc.compare({"a_b": [0, 1] * 30}, [[2, 0], [1, 1]] * 30), "auc.tex")
    >>> print(open("auc.tex").read().splitlines()[4])
    disagree & a\_b & 1.000 (1.000 to 1.000) & 1.000 (1.000 to 1.000) \\
    """
    if isinstance(result, Mapping) and not isinstance(result, xr.Dataset | xr.DataTree):
        table = named_table(result, "Name")
    else:
        table = table_of(result)
    write_tables([table], path)


def named_table(results: Mapping[str, xr.Dataset | xr.DataTree], column: str) -> pd.DataFrame:
    """Stack the tables of several results, with their names in a first `column`."""
    tables = {name: table_of(result) for name, result in results.items()}
    return pd.concat(tables, names=[column]).reset_index(0)


def table_of(result: xr.Dataset | xr.DataTree) -> pd.DataFrame:
    """Format a result of `compare` or `quality` as a table of text."""
    tables = {name: _format_finding(ds) for name, ds in datasets_of(result).items()}
    if UNNAMED in tables:
        return tables[UNNAMED]
    return pd.concat(tables, names=["Finding"]).reset_index(0)


def _format_finding(result: object) -> pd.DataFrame:
    if isinstance(result, xr.Dataset) and (by := result.attrs.get("by")) in result.dims:
        return _format_subgroups(result, str(by))
    if isinstance(result, xr.Dataset) and "metric" in result.dims:
        return _format_quality(result)
    if not isinstance(result, xr.Dataset) or "average_precision" not in result:
        raise InputError(
            "Only results of compare and quality are written as Markdown or LaTeX. Write others "
            "as CSV."
        )
    table = pd.DataFrame(
        {
            "Target": result.attrs["target"],
            "Score": result["score"].values,
            "AUC": _format_estimates(result, "auc"),
            "Average precision": _format_estimates(
                result, "average_precision", "average_precision_"
            ),
        }
    )
    if "spearman" in result:
        table["Rank correlation"] = _format_estimates(result, "spearman", "spearman_")
    if "referral_rate" in result:
        table["Referral rate"] = _format_estimates(result, "referral_rate", "referral_rate_")
    return table


def _format_subgroups(result: xr.Dataset, by: str) -> pd.DataFrame:
    """Withhold the same figures as the report does."""
    tables = {}
    for row, level in enumerate(result[by].values):
        table = _format_finding(result.isel({by: row}))
        for column, statistic in _STATISTICS.items():
            if column in table and not has_enough_cases(result, statistic)[row]:
                table[column] = "too few cases"
        table.insert(0, "Cases", f"{int(result['cases'][row]):,}")
        tables[level] = table
    return pd.concat(tables, names=[by]).reset_index(0)


def _metric_names(result: xr.Dataset) -> list[str]:
    positive = " or ".join(np.atleast_1d(result.attrs.get("positive", [])))
    return [
        f"{METRICS[name]} for {positive}" if name in DIAGNOSTIC_METRICS else METRICS[name]
        for name in result["metric"].values
    ]


def _format_quality(result: xr.Dataset) -> pd.DataFrame:
    table = pd.DataFrame(
        {"Metric": _metric_names(result), "Value": _format_estimates(result, "value")}
    )
    if "rater" not in result.dims:
        return table
    tables = [table.assign(Reader="model")]
    for rater in result["rater"].values:
        own = result.sel(rater=rater).dropna("metric", subset=["rater_value"])
        values = _format_estimates(own, "rater_value", "rater_")
        tables.append(
            pd.DataFrame({"Metric": _metric_names(own), "Value": values, "Reader": rater})
        )
    return pd.concat(tables)[["Reader", "Metric", "Value"]]


def _format_estimates(result: xr.Dataset, name: str, prefix: str = "") -> list[str]:
    columns = [result[key].values for key in (name, f"{prefix}low", f"{prefix}high")]
    metrics = result["metric"].values if "metric" in result.dims else [""] * len(columns[0])
    rows = zip(metrics, *columns, strict=True)
    return [in_cell(row, metric_style(metric, row[0])) for metric, *row in rows]


def write_tables(tables: list[pd.DataFrame], path: PathLike) -> None:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path} names no kind of table. End it in .md or .tex.")
    typeset = _to_markdown if suffix == ".md" else _to_latex
    text = "\n".join(typeset(_single_line_cells(table)) for table in tables)
    with atomic_write(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def _single_line_cells(table: pd.DataFrame) -> list[list[str]]:
    """Return the header and the rows as text without line breaks, which would end a row."""
    rows = [table.columns, *table.to_numpy()]
    return [[" ".join(str(cell).split()) for cell in row] for row in rows]


def _to_markdown(rows: list[list[str]]) -> str:
    def escape(cell: str) -> str:
        return cell if _ESTIMATE.fullmatch(cell) else _MARKDOWN_SPECIAL.sub(r"\\\g<0>", cell)

    header, *body = (f"| {' | '.join(map(escape, row))} |\n" for row in rows)
    return header + "|---" * len(rows[0]) + "|\n" + "".join(body)


def _to_latex(rows: list[list[str]]) -> str:
    header, *body = (
        " & ".join(cell.translate(str.maketrans(_LATEX_ESCAPES)) for cell in row) + r" \\"
        for row in rows
    )
    begin = rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])

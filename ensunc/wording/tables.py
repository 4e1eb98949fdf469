"""`write_table`: results as Markdown or LaTeX, in which users' text stays text."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import xarray as xr

from ensunc.data.findings import datasets_of
from ensunc.errors import InputError
from ensunc.hints import PathLike
from ensunc.storage.writing import atomic_write

SUFFIXES = (".md", ".tex")
_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}",
} | {mark: "\\" + mark for mark in "&%$#_{}"}  # fmt: skip
_MARKDOWN = re.compile(r"[\\`*_{}\[\]<>()#|!~&$@:]")
_FIGURE = re.compile(r"(-?\d\.\d+|n/a)( \(\S+ to \S+\))?")


def write_table(
    result: xr.Dataset | xr.DataTree | Mapping[str, xr.Dataset], path: PathLike
) -> None:
    r"""Write the result of `compare` or `quality` for a paper, with its 95% intervals.

    Args:
        result: One, or several under their names, such as each method's `quality`.
        path: Ending in .md for Markdown, or in .tex for a LaTeX tabular, which needs no package.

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
    return pd.concat(
        {name: table_of(each) for name, each in results.items()}, names=[column]
    ).reset_index(0)


def table_of(result: xr.Dataset | xr.DataTree) -> pd.DataFrame:
    tables = {name: _of_finding(each) for name, each in datasets_of(result).items()}
    return tables[""] if "" in tables else pd.concat(tables, names=["Finding"]).reset_index(0)


def _of_finding(result: object) -> pd.DataFrame:
    if isinstance(result, xr.Dataset) and "metric" in result.dims:
        return pd.DataFrame({"Metric": result["metric"].values, "Value": _figures(result, "value")})
    if not isinstance(result, xr.Dataset) or "average_precision" not in result:
        raise InputError(
            "Only results of compare and quality are written as Markdown or LaTeX. Write others "
            "as CSV."
        )
    return pd.DataFrame(
        {
            "Target": result.attrs["target"],
            "Score": result["score"].values,
            "AUC": _figures(result, "auc"),
            "Average precision": _figures(result, "average_precision", "average_precision_"),
        }
    )


def _figures(result: xr.Dataset, name: str, prefix: str = "") -> list[str]:
    rows = zip(
        *(result[key].values for key in (name, f"{prefix}low", f"{prefix}high")), strict=True
    )
    return [
        "n/a"
        if pd.isna(value)
        else f"{value:z.3f}" + f" ({low:z.3f} to {high:z.3f})" * bool(pd.notna(low))
        for value, low, high in rows
    ]


def write_tables(tables: list[pd.DataFrame], path: PathLike) -> None:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path} names no kind of table. End it in .md or .tex.")
    typeset = _markdown if suffix == ".md" else _latex
    # A line break would end a row.
    grids = [
        [[" ".join(str(cell).split()) for cell in row] for row in (each.columns, *each.to_numpy())]
        for each in tables
    ]
    with atomic_write(path) as temporary:
        temporary.write_text("\n".join(map(typeset, grids)), encoding="utf-8")


def _markdown(rows: list[list[str]]) -> str:
    def escaped(cell: str) -> str:
        return cell if _FIGURE.fullmatch(cell) else _MARKDOWN.sub(r"\\\g<0>", cell)

    header, *body = (f"| {' | '.join(map(escaped, row))} |\n" for row in rows)
    return header + "|---" * len(rows[0]) + "|\n" + "".join(body)


def _latex(rows: list[list[str]]) -> str:
    header, *body = (
        " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in rows
    )
    begin = rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])

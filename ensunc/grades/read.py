"""`read_grades`: a table of raters' grades as a dataset of votes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
import xarray as xr

from ensunc import limits
from ensunc.errors import InputError, concerning, listing, muted, warn
from ensunc.files import file_digests
from ensunc.findings import as_tree, for_finding, require_findings
from ensunc.grades.case_columns import align_adjudicated, case_variables, read_adjudicated
from ensunc.grades.findings import tables_by_finding, with_same_cases
from ensunc.grades.layouts import COUNT_PREFIX, Roles, find_roles, read_counts, unstack
from ensunc.grades.scale import NoGrades, Scale, find_scale
from ensunc.grades.sources import Places, Tables, gather_tables
from ensunc.hints import Grade, TableLayout
from ensunc.labels import normalise_text, number
from ensunc.tables import columns as named
from ensunc.tables.columns import Columns
from ensunc.tables.read import Table, Where, each_value, read_table, select_rows


def read_grades(
    table: Tables,
    *,
    layout: TableLayout | None = None,
    case: Columns = None,
    rater: str | None = None,
    grade: str | None = None,
    raters: Columns = None,
    group: str | None = None,
    adjudicated: Table | None = None,
    split: str | None = None,
    order: str | None = None,
    finding: str | None = None,
    findings: Columns = None,
    classes: Sequence[Grade] | Mapping[str, Sequence[Grade]] | None = None,
    ordered: bool | Mapping[str, bool] | None = None,
    bins: Sequence[float] | Mapping[str, Sequence[float]] | None = None,
    missing: Sequence[Grade] = (),
    where: Where = None,
    header: bool | None = None,
    sheet: str | None = None,
) -> xr.Dataset:
    """Read a CSV, TSV or XLSX file, a DataFrame, or a list or folder with a file per rater.

    Columns with usual names are found without being named; `attrs["columns"]` says which.

    Args:
        table: The path or DataFrame, or several.
        layout: "long" (a row per reading), "wide" (a column per rater) or "counts".
        case: The id column, or several to be joined by "_".
        rater, grade, order: In a long table: who read, what they said, and when.
        raters: The columns of grades in a wide table, or of counts.
        group: The column of patients or slides, which never span two splits. Without one, it is
            the first column of an id of several.
        adjudicated: The column of reference grades, or a separate table of them.
        split: A column of "train", "validation" and "test".
        finding, findings: For several findings: the column that says which a row is about, or the
            columns of grades, one for each. The result is then a DataTree, and `classes`, `ordered`
            and `bins` may be dicts by finding, with "*" for the others.
        classes: The whole scale. With `ordered=True`, from lowest to highest.
        ordered: By default numbers are ordered and words are not.
        bins: Cut points that turn scores into grades; each belongs to the grade above it.
        missing: Further cells that mean "no reading".
        where: Rows to keep, as {"finding": "Edema"} or "finding=Edema".
        header, sheet: Whether there is a header row, and which Excel sheet to read.

    Returns:
        `votes` (case, grade), `grade_value`, the case columns, and each reading as
        `reading_case`, `reading_grade`, `reading_rater` and `reading_order`.

    >>> table = pd.DataFrame({"case": ["a", "a", "b"], "grade": ["Mild", "none", "mild"]})
    >>> read_grades(table).votes.values.tolist()
    [[1, 1], [1, 0]]
    """
    frame = select_rows(gather_tables(table, header, sheet, rater), where)
    frame.attrs["digests"] = file_digests(table)
    columns = {"rater": rater, "group": group, "split": split, "order": order}
    read = partial(
        _graded, layout=layout, case=case, raters=raters, columns=columns, missing=missing
    )
    scales = {"--classes": classes, "--ordered": ordered, "--bins": bins}
    if finding is None and findings is None:
        if by_name := [flag for flag, option in scales.items() if isinstance(option, Mapping)]:
            raise InputError(f"{by_name[0]} names findings. Give --finding or --findings too.")
        return read(frame, grade, adjudicated, where, *scales.values())  # type: ignore[arg-type]
    reference = (
        read_table(adjudicated)
        if adjudicated is not None and _is_table(adjudicated, frame)
        else adjudicated
    )
    parts, datasets = tables_by_finding(frame, finding, findings, grade, reference), {}
    for flag, option in scales.items():
        require_findings(option, list(parts), flag)
    for name, part in parts.items():
        scale = [for_finding(option, name) for option in scales.values()]
        with concerning(name):
            try:
                ds = read(part.frame, part.grade, part.adjudicated, where, *scale)  # type: ignore[arg-type]
            except NoGrades:
                warn("It has no readings, and is left out.")
                continue
        ds.attrs["columns"]["finding"] = name  # So that no feature of that name is used.
        datasets[name] = ds.assign_attrs(finding_column=finding)
    if not datasets:
        raise NoGrades("The table holds no grades. Check --finding and --grade, or --findings.")
    return cast(xr.Dataset, as_tree(with_same_cases(datasets)))


def _graded(
    frame: pd.DataFrame,
    grade: str | None,
    adjudicated: Table | None,
    where: Where,
    classes: Sequence[Grade] | None,
    ordered: bool | None,
    bins: Sequence[float] | None,
    *,
    layout: TableLayout | None,
    case: Columns,
    raters: Columns,
    columns: Mapping[str, str | None],
    missing: Sequence[Grade],
) -> xr.Dataset:
    if isinstance(classes, str):
        classes = classes.split(",")
    apart = _is_table(adjudicated, frame)
    others = {**columns, "adjudicated": None if apart else cast(str | None, adjudicated)}
    roles = find_roles(
        frame,
        layout,
        case,
        grade,
        raters,
        others,
        classes,
    )
    row_case, ids = pd.factorize(named.case_ids(frame, roles.case))
    _check_letter_case(ids, frame)
    reference = read_adjudicated(adjudicated, roles, where) if apart else None
    if apart:
        roles.adjudicated = None

    if roles.layout == "counts":
        names = np.array(
            [
                COUNT_PREFIX.sub("", n, count=1) if COUNT_PREFIX.match(n) else n
                for n in roles.grades
            ],
            dtype=object,
        )
        words = all(number(name) is None for name in names)
        scale = find_scale(
            names, list(names) if classes is None and words else classes, ordered, bins, missing
        )
        votes, readings, blanks = _counted(frame, roles, scale, names), {}, 0
    else:
        row, cells, who = unstack(frame, roles)
        try:
            scale = find_scale(cells, classes, ordered, bins, missing)
            codes = scale.codes(cells, Places(frame, row))
        except InputError:
            if who is not None:  # If these are several findings, that is the better advice.
                with muted():
                    _check_repeats(frame.iloc[row], roles, row_case[row], who)
            raise
        read = codes >= 0
        blanks, row, codes = int((~read).sum()), row[read], codes[read]
        votes = _no_votes(len(ids), scale)
        np.add.at(votes, (row_case[row], codes), 1)
        readings = {
            "reading_case": ids[row_case[row]],
            "reading_grade": np.array(scale.labels, dtype=object)[codes],
            "reading_order": _order(frame.iloc[row], roles, row_case[row]),
        }
        if who is not None:
            readings["reading_rater"] = who[read]
            _check_repeats(frame.iloc[row], roles, row_case[row], who[read])
        elif len(ids) and roles.layout == "long":
            _check_pooled(frame, roles)

    variables = case_variables(frame, roles, row_case, ids, scale)
    if reference is not None:
        variables["adjudicated"] = align_adjudicated(reference, ids, scale)
    ds = xr.Dataset(
        {"votes": (("case", "grade"), votes)}
        | {name: ("case", values) for name, values in variables.items()}
        | {name: ("reading", values) for name, values in readings.items()},
        coords={"case": ids, "grade": np.array(scale.labels, dtype=object)},
        attrs={"columns": {k: v for k, v in asdict(roles).items() if v}, "blank_grades": blanks},
    )
    if sources := frame.attrs["digests"] + (file_digests(adjudicated) if apart else []):
        ds.attrs["sources"] = sources
    if scale.values is not None:
        ds["grade_value"] = ("grade", scale.values)
    if bins is not None:
        ds.attrs["bins"] = [float(cut) for cut in bins]
    return ds


def _is_table(adjudicated: Table | None, frame: pd.DataFrame) -> bool:
    if not isinstance(adjudicated, str):
        return adjudicated is not None
    like_a_file = os.path.exists(adjudicated) or adjudicated.endswith((".csv", ".tsv", ".xlsx"))
    return like_a_file and adjudicated not in frame.columns


def _no_votes(cases: int, scale: Scale) -> np.ndarray:
    if cases * len(scale.labels) > limits.VOTE_CELLS:
        raise InputError(
            f"{cases:,} cases by {len(scale.labels):,} grades is past the limit of "
            f"{limits.VOTE_CELLS:,} counts. Check --grade, or group scores with --bins."
        )
    return np.zeros((cases, len(scale.labels)), dtype=np.int32)


def _counted(frame: pd.DataFrame, roles: Roles, scale: Scale, names: np.ndarray) -> np.ndarray:
    votes = _no_votes(len(frame), scale)
    header = frame.iloc[:1].set_axis(["of headers"])
    codes = scale.codes(names, Places(header, np.zeros(len(names), dtype=int)))
    for code, counts in zip(codes, read_counts(frame, roles.grades).T, strict=True):
        if code >= 0:
            votes[:, code] += counts
    return votes


def _check_letter_case(ids: np.ndarray, frame: pd.DataFrame) -> None:
    alike = pd.Index([text.casefold() for text in ids], dtype=object).duplicated(keep=False)
    if alike.any():
        raise InputError(
            f"{named.source(frame)} has case ids that differ only in letter case: "
            f"{listing(sorted(ids[alike], key=normalise_text))}. Spell each case one way, or "
            "rename different cases."
        )


def _order(rows: pd.DataFrame, roles: Roles, case: np.ndarray) -> np.ndarray:
    """Each reading's place among those of its case, from 1: as stated, or else as listed."""
    when = np.zeros(len(rows))
    if roles.order:
        cells = rows[roles.order]
        when = each_value(cells, number, float)
        if np.isnan(when).all():
            dates = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
            when = dates.rank().to_numpy()
        if np.isnan(when).any():
            row = int(np.isnan(when).argmax())
            raise InputError(
                f'{Places(rows)[row]}: {roles.order} "{cells.iloc[row]}" cannot be put in order. '
                "Use numbers, or dates such as 2024-05-31 14:00."
            )
    return pd.Series(when).groupby(case).rank(method="first").to_numpy(dtype=np.int32)


def _check_repeats(rows: pd.DataFrame, roles: Roles, case: np.ndarray, who: np.ndarray) -> None:
    again = pd.DataFrame({"case": case, "rater": who}).duplicated(keep=False).to_numpy() & (
        who != ""
    )
    if not again.any() or roles.rater is None:
        return
    apart = named.telling_apart(rows, [*roles.case, roles.rater], roles.grades)
    if again.mean() > 0.5 and apart and roles.order not in apart:
        raise InputError(
            f"In {named.source(rows)}, most raters grade the same case on several rows. "
            f"{named.advice(rows, roles.case, apart)} If they are repeated readings of one "
            f"question, give --order {apart[0]}."
        )
    warn(
        f"{named.source(rows)}, rows {listing(rows.index[again])}: a rater graded the same case "
        "more than once. Every reading is kept."
    )


def _check_pooled(frame: pd.DataFrame, roles: Roles) -> None:
    """With no rater named, a column that tells a case's rows apart may be raters or questions."""
    pooled = not roles.order and frame.duplicated(roles.case).any()
    if pooled and (apart := named.telling_apart(frame, roles.case, roles.taken())):
        warn(
            f"Each row of {named.source(frame)} counts as one reading, whatever its "
            f"{apart[0]}. If that column names raters, give --rater {apart[0]}; if it names "
            "different questions, choose one with --where."
        )

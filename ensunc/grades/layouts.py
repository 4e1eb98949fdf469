"""Each layout of a grades table, brought to named cases with their readings in rows or columns."""

import re
from collections import Counter
from dataclasses import replace
from typing import get_args

import numpy as np
import pandas as pd

from ensunc.data.labels import as_text, normalise_text, number
from ensunc.errors import InputError, format_list, require_one_of, warn
from ensunc.grades.ids import ROW, first_holds_grades, with_ids
from ensunc.grades.roles import Asked, Roles, flag_value, free_columns, grade_keys
from ensunc.hints import TableLayout
from ensunc.tables import columns as named
from ensunc.tables.cells import NO_VALUE, check_size, each_value
from ensunc.tables.columns import FIRST_UNNAMED, RATER_COLUMN, source

LAYOUTS = get_args(TableLayout)
# Not 1.000 or 1,000, which is also how a spreadsheet shows the count 1.
_THOUSANDS = re.compile(r"(?!\d+[.,]000$)[1-9]\d{0,2}([.,\s]\d{3})+")
LIKE_A_CASE = re.compile(
    r"(case|image|img|item|scan|patient|subject|sample|slide|lesion|nodule|q)[\W_]*\d.*"
    r"|.*\.(png|jpe?g|tiff?|dcm|nii(\.gz)?)"
)
_COUNTS = ("count", "n", "freq", "frequency", "votes")
_OF_PEOPLE, _OF_GRADES = set(named.PEOPLE.split()), set(named.USUAL["grade"])
_OF_ROLES = {*_OF_PEOPLE, *_OF_GRADES, "id", "name", "initials", "by"}


def arranged(frame: pd.DataFrame, asked: Asked) -> tuple[pd.DataFrame, Asked]:
    """The table with a column of ids, in the layout long, wide or counts."""
    if asked.layout is not None:
        require_one_of("layout", asked.layout, LAYOUTS)
    as_long = replace(asked, layout="long", rater="rater", grade="grade", raters=None)
    if asked.layout == "transposed":
        return _from_transposed(frame, asked), replace(as_long, case="case")
    if (repeated := _repeated_by_count(frame, asked)) is not frame:
        frame, asked = (
            repeated,
            replace(asked, layout=None if asked.layout == "counts" else asked.layout),
        )
    frame, asked = with_ids(frame, asked)
    is_settled = asked.raters is not None or asked.grade is not None or asked.layout == "counts"
    if not is_settled and (pairs := _pairs(frame)):
        return _from_pairs(frame, pairs), replace(as_long, case=asked.case)
    return frame, asked


def _from_transposed(frame: pd.DataFrame, asked: Asked) -> pd.DataFrame:
    """A row for each rater, and a column for each case. Without a header, cases are 0, 1, ..."""
    if asked.grade is not None or asked.case is not None:
        raise InputError(
            "With --layout transposed, the headers are the cases. Leave --case and --grade out; "
            "--raters picks columns."
        )
    rater = named.role_column(frame, "rater", asked.rater)
    if rater is None and not first_holds_grades(frame):
        rater = frame.columns[0]
    others = frame.columns.drop([rater, *frame.attrs.get("bookkeeping", ())], errors="ignore")
    # A case may be named final_3.png, but not "comment" or "mean".
    free = set(free_columns(frame, []))
    cases = [name for name in others if name in free or LIKE_A_CASE.fullmatch(name.lower())]
    if asked.raters is not None:
        cases = named.columns(frame, asked.raters, "--raters")
    else:
        _check_all_are_cases(frame, cases)
    named.require_single(frame, cases)
    ids = cases if frame.attrs["has_header"] else as_text(range(len(cases)))
    who = frame[rater].to_numpy(dtype=object) if rater else as_text(range(1, len(frame) + 1))
    readings = {
        "case": np.tile(np.array(ids, dtype=object), len(frame)),
        "rater": who.repeat(len(cases)),
        "grade": frame[cases].to_numpy(dtype=object).ravel(),
    }
    long = pd.DataFrame(readings, frame.index.repeat(len(cases)), dtype=object)
    long.attrs = frame.attrs | {"repeated": {}, "orders": _order_of(frame, cases)}
    return long


def _check_all_are_cases(frame: pd.DataFrame, cases: list[str]) -> None:
    """A column about the raters, such as their specialty, shares no value with the others."""
    keys = {name: grade_keys(frame[name]) for name in cases}
    times = Counter(key for each in keys.values() for key in each)
    odd = [
        name
        for name in cases
        if keys[name] and not re.search(r"\d", name) and all(times[key] == 1 for key in keys[name])
    ]
    if 0 < len(odd) < len(cases):
        rest = [name for name in cases if name not in odd]
        warn(
            f"In {source(frame)}, {format_list(odd)} counts as a case, but holds no grade that "
            "another has. If it is about the raters, name the cases' columns with --raters "
            f"{flag_value(rest) if len(rest) <= 20 else 'A,B,...'}, and the raters' with --rater."
        )


def _repeated_by_count(frame: pd.DataFrame, asked: Asked) -> pd.DataFrame:
    """A row of `case, grade, n` is so many readings, and of `rater1, rater2, n` so many cases."""
    count = next((name for name in frame.columns if named.key(name) in _COUNTS), None)
    if (
        count is None
        or asked.rater
        or named.usual_column(frame, "rater")
        or not frame[count].str.isdigit().all()
    ):
        return frame
    has_ids = asked.case is not None or named.usual_case(frame)
    if has_ids:
        case = named.case_columns(frame, asked.case)
        grade = named.role_column(frame, "grade", asked.grade, [count])
        # A case's number of raters is the same on all its rows, where a grade's count is not.
        if (
            grade in (None, count)
            or frame.duplicated([*case, grade]).any()
            or frame.groupby(case)[count].nunique().max() < 2
        ):
            return frame
    elif frame.drop(columns=count).duplicated().any() or not all(
        RATER_COLUMN.fullmatch(normalise_text(name)) for name in free_columns(frame, [count])
    ):
        return frame
    times = read_counts(frame, [count])[:, 0]
    check_size(source(frame), cells=int(times.sum()) * frame.shape[1])
    rows = frame.drop(columns=count).iloc[np.arange(len(frame)).repeat(times)]
    if has_ids:
        return rows
    rows = rows.drop(columns=FIRST_UNNAMED, errors="ignore")
    return rows.assign(**{ROW: as_text(range(len(rows)))})


def _order_of(frame: pd.DataFrame, columns: list[str]) -> dict[str, list[str]]:
    order = stated_order(frame, columns)
    return {"grade": order} if order else {}


def stated_order(frame: pd.DataFrame, columns: list[str]) -> list[str] | None:
    """That of ordered categories. Each column's must be a part of the longest."""
    orders = [frame.attrs["orders"][name] for name in columns if name in frame.attrs["orders"]]
    longest = max(orders, key=len, default=None)
    if any(order != [label for label in longest or () if label in order] for order in orders):
        raise InputError(
            f"The raters' columns of {source(frame)} have different ordered categories. Give the "
            "scale with --classes (classes=)."
        )
    return longest


def _pairs(frame: pd.DataFrame) -> list[tuple[str, str]]:
    """Columns such as reader_1 and grade_1, which say who gave each of a case's grades."""
    slots: dict[tuple[str, ...], dict[bool, list[str]]] = {}
    for name in frame.columns:
        words = re.findall(r"[^\W\d_]+|\d+", normalise_text(name))
        slot = tuple(word for word in words if word not in _OF_ROLES)
        if slot and set(words) & (_OF_PEOPLE | _OF_GRADES):
            slots.setdefault(slot, {}).setdefault(bool(set(words) & _OF_GRADES), []).append(name)
    pairs = [
        (kinds[False][0], kinds[True][0])
        for kinds in slots.values()
        if list(map(len, kinds.values())) == [1, 1]
    ]
    if len(pairs) < 2:
        return []
    # Two readers of one case are other people, where two grades are often the same.
    first, second = (frame[rater] for rater, _ in pairs[:2])
    both = (first != "") & (second != "")
    return [] if (first == second)[both].mean() > 0.2 else pairs


def _from_pairs(frame: pd.DataFrame, pairs: list[tuple[str, str]]) -> pd.DataFrame:
    raters, grades = (list(each) for each in zip(*pairs, strict=True))
    named.require_single(frame, raters + grades)
    rest = frame.drop(columns=raters + grades).rename(
        columns={"rater": "rater_", "grade": "grade_"}
    )
    long = rest.iloc[np.arange(len(frame)).repeat(len(pairs))].assign(
        rater=frame[raters].to_numpy(dtype=object).ravel(),
        grade=frame[grades].to_numpy(dtype=object).ravel(),
    )
    long.attrs = frame.attrs | {"orders": _order_of(frame, grades)}
    return long


def unstack(frame: pd.DataFrame, roles: Roles) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """For each cell that could hold a grade: its row's position, its text and its rater."""
    cells = frame[roles.grades].to_numpy(dtype=object).ravel()
    row = np.repeat(np.arange(len(frame)), len(roles.grades))
    if roles.layout == "wide":
        return row, cells, np.tile(np.array(roles.grades, dtype=object), len(frame))
    return row, cells, one_spelling(frame[roles.rater]) if roles.rater else None


def one_spelling(cells: pd.Series) -> np.ndarray:
    """Names of people or groups, with those that differ only in letter case made the same."""
    spelling: dict[str, str] = {}
    for text in pd.Series(cells).value_counts().index:
        spelling.setdefault(normalise_text(text), text)
    return each_value(cells, lambda text: spelling[normalise_text(text)])


def read_counts(frame: pd.DataFrame, names: list[str]) -> np.ndarray:
    def count(text: str) -> float:
        whole = re.sub(r"\D", "", text) if _THOUSANDS.fullmatch(text) else text
        value = 0 if normalise_text(text) in NO_VALUE else number(whole)
        return value if value is not None and 0 <= value < 2**31 and value % 1 == 0 else -1

    counts = np.stack([each_value(frame[name], count, np.int64) for name in names], axis=1)
    if (counts < 0).any():
        row, place = np.argwhere(counts < 0)[0]
        raise InputError(
            f'{source(frame)}, row {frame.index[row]}: "{frame[names[place]].iloc[row]}" under '
            f"{names[place]} is not a count. Correct it, or name the count columns with --raters."
        )
    return counts

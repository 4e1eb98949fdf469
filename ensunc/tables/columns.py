"""Finding columns by the names that people usually give them."""

import re
import shlex
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from ensunc.data.labels import normalise_text
from ensunc.errors import InputError, format_list

Columns = str | Sequence[str] | None
FIRST_UNNAMED = "unnamed 1"
PEOPLE = (
    "rater reader annotator grader observer expert doctor radiologist pathologist worker labeler "
    "labeller reviewer coder judge"
)


def _with_ids(nouns: str) -> list[str]:
    return [noun + end for noun in nouns.split() for end in ("", "id", "name", "number", "no")]


# In order of preference, without case, spaces or punctuation.
USUAL = {
    "case": [*_with_ids("case image img file item sample scan"), "id", "uid", "targetid", "path"],
    "rater": _with_ids(PEOPLE),
    "grade": ["grade", "label", "rating", "diagnosis", "class", "score", "answer", "annotation"],
    "group": _with_ids("group patient subject participant slide"),
    "adjudicated": ["adjudicated", "adjudicatedgrade", "reference", "truth", "groundtruth", "gold"],
    "split": ["split"],
    "order": ["order", "readingorder", "readorder", "readingnumber", "round"],
    "member": ["member", "model", "network", "seed"],
}
# Only where nothing else could be the id, since these are also names of questions and features.
_LAST_RESORT = _with_ids("task unit hit lesion nodule study exam record")
_EVERY = {name for names in USUAL.values() for name in names}
RATER_COLUMN = re.compile(
    rf"(?:{PEOPLE.replace(' ', '|')}|label|rating|dr|r)"
    r"(?:[\s_.#-]*\d+|[\s_.-]+[a-z])(?![a-z\d])(.*)"
)
DERIVED_COLUMN = re.compile(
    r"majority|consensus|comment|remark|\bnotes?\b|^(total|mean|median|final|average|(sd|std)$)"
    r"|[\W_]totals?$"
)


def key(name: str) -> str:
    return re.sub(r"[\W_]", "", normalise_text(name))


def is_usual(name: str) -> bool:
    return key(name) in _EVERY or RATER_COLUMN.fullmatch(normalise_text(name)) is not None


def source(frame: pd.DataFrame) -> str:
    return frame.attrs.get("source", "the table")


def column(frame: pd.DataFrame, name: str, flag: str) -> str:
    """The column that the user named, whatever its letter case and spacing."""
    for same in (str, normalise_text, key):
        if matches := [other for other in frame.columns if same(other) == same(str(name))]:
            return matches[0]
    raise InputError(
        f"{source(frame)} has no column {str(name)!r}. Give {flag} one of "
        f"{format_list(frame.columns, 30)}."
    )


def columns(frame: pd.DataFrame, names: str | Sequence[str], flag: str) -> list[str]:
    if isinstance(names, str | int):
        names = [names] if names in frame.columns else str(names).split(",")
    return [column(frame, name, flag) for name in names]


def usual_column(frame: pd.DataFrame, role: str, taken: Collection[str] = ()) -> str | None:
    free = {key(str(name)): name for name in frame.columns if name not in taken}
    return next((free[name] for name in USUAL[role] if name in free), None)


def role_column(
    frame: pd.DataFrame, role: str, name: str | None, taken: Collection[str] = ()
) -> str | None:
    return usual_column(frame, role, taken) if name is None else column(frame, name, f"--{role}")


def usual_case(frame: pd.DataFrame) -> str | None:
    last_resort = (name for name in frame.columns if key(name) in _LAST_RESORT)
    return usual_column(frame, "case") or usual_column(frame, "group") or next(last_resort, None)


def case_columns(frame: pd.DataFrame, names: Columns, or_usual: bool = False) -> list[str]:
    """With `or_usual`, the names were meant for the grades, and this table may have its own."""
    if names is not None:
        try:
            return columns(frame, names, "--case")
        except InputError:
            if not or_usual or not usual_column(frame, "case"):
                raise
    name = usual_case(frame)
    if name is None and frame.columns[0] in ("1", FIRST_UNNAMED):
        name = frame.columns[0]
    if name is None:
        raise no_case_column(frame)
    return [name]


def no_case_column(frame: pd.DataFrame, otherwise: str = "") -> InputError:
    return InputError(
        f"No column of {source(frame)} is named like a case id. Name it with --case; the columns "
        f"are {format_list(frame.columns, 30)}.{otherwise}"
    )


def require_single(frame: pd.DataFrame, used: Collection[str]) -> None:
    if repeated := [name for each, name in frame.attrs.get("repeated", {}).items() if each in used]:
        raise InputError(f"{source(frame)} has two columns named {repeated[0]}. Rename one.")


def case_ids(frame: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Each row's id. The parts of an id of several columns are joined by an underscore."""
    require_single(frame, names)
    parts = frame[list(names)]
    if (blank := (parts == "").any(axis=1)).any():
        raise InputError(
            f"{source(frame)}, row {format_list(frame.index[blank])}: the case id "
            f"({format_list(names)}) is blank. Fill it in on every row, or delete the row."
        )
    ids = parts.iloc[:, 0].to_numpy(dtype=object)
    for name in names[1:]:
        ids = ids + "_" + parts[name].to_numpy(dtype=object)
    if len(names) > 1 and len(set(ids)) != len(parts.drop_duplicates()):
        raise InputError(
            f"{source(frame)}: joining {format_list(names)} with '_' gives two cases the same id. "
            "Add one column that holds the whole id."
        )
    return ids


def telling_apart(frame: pd.DataFrame, names: Sequence[str], skip: Collection[str]) -> list[str]:
    """The columns that make each row unique beside `names`, fewest distinct values first."""
    base = frame.groupby(list(names), sort=False).ngroup().to_numpy()
    distinct_values = {}
    for name in frame.columns:
        if name not in names and name not in skip:
            codes, distinct = pd.factorize(frame[name])
            if len(distinct) < len(frame) and pd.Index(base * len(distinct) + codes).is_unique:
                distinct_values[name] = len(distinct)
    return sorted(distinct_values, key=distinct_values.__getitem__)


def advice(frame: pd.DataFrame, names: Sequence[str], apart: Sequence[str]) -> str:
    case, where = ",".join([*names, apart[0]]), f"{apart[0]}={frame[apart[0]].iloc[0]}"
    return (
        f"The rows differ in {format_list(apart, 3)}: make it part of the id with --case "
        f"{shlex.quote(case)}, or choose rows with --where {shlex.quote(where)}. If they are "
        f"several findings, give --finding {shlex.quote(apart[0])}."
    )


def require_one_row_per_case(
    frame: pd.DataFrame, names: Sequence[str], skip: Collection[str] = ()
) -> None:
    repeated = frame.duplicated(list(names), keep=False)
    if not repeated.any():
        return
    first = frame.loc[repeated, list(names)].iloc[0]
    rows = frame.index[(frame[list(names)] == first).all(axis=1)]
    apart = telling_apart(frame, names, skip)
    fix = (
        "If they are several readings of it, name the column of grades with --grade, and of "
        "raters with --rater. Otherwise delete or rename the repeats."
    )
    raise InputError(
        f"{source(frame)} should have a row per case, but {'_'.join(first)} is on rows "
        f"{format_list(rows)}. {advice(frame, names, apart) if apart else fix}"
    )

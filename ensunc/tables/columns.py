"""Find a table's columns, by the names that the user gave or that such columns usually have."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from ensunc.data.labels import normalise_text
from ensunc.errors import InputError, format_argument, format_list

Columns = str | Sequence[str] | None
FIRST_UNNAMED = "unnamed 1"
RATER_NOUNS = (
    "rater reader annotator grader observer expert doctor radiologist pathologist worker labeler "
    "labeller reviewer coder judge"
)


def _with_id_suffixes(nouns: str) -> list[str]:
    return [
        noun + suffix for noun in nouns.split() for suffix in ("", "id", "name", "number", "no")
    ]


# The usual names for each role, in order of preference and in the form that `key` returns.
USUAL = {
    "case": [
        *_with_id_suffixes("case image img file item sample scan"),
        "id",
        "uid",
        "targetid",
        "path",
    ],
    "rater": _with_id_suffixes(RATER_NOUNS),
    "grade": ["grade", "label", "rating", "diagnosis", "class", "score", "answer", "annotation"],
    "group": _with_id_suffixes("group patient subject participant slide"),
    "adjudicated": ["adjudicated", "adjudicatedgrade", "reference", "truth", "groundtruth", "gold"],
    "split": ["split"],
    "order": ["order", "readingorder", "readorder", "readingnumber", "round"],
    "member": ["member", "model", "network", "seed"],
}
# These can also name questions and features, so they are the id only if no other column is.
_FALLBACK_CASE_NAMES = _with_id_suffixes("task unit hit lesion nodule study exam record")
_ALL_USUAL = {name for names in USUAL.values() for name in names}
# One rater's column, such as "reader_1" or "Dr A". The group captures the rest of the name.
RATER_COLUMN = re.compile(
    rf"(?:{RATER_NOUNS.replace(' ', '|')}|label|rating|dr|r)"
    r"(?:[\s_.#-]*\d+|[\s_.-]+[a-z])(?![a-z\d])(.*)"
)
# A column that is named as if it summarised or commented on the readings.
DERIVED_COLUMN = re.compile(
    r"majority|consensus|comment|remark|\bnotes?\b|^(total|mean|median|final|average|(sd|std)$)"
    r"|[\W_]totals?$"
)


def key(name: str) -> str:
    """Reduce a column's name to its letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", normalise_text(name))


def is_usual(name: str) -> bool:
    return key(name) in _ALL_USUAL or RATER_COLUMN.fullmatch(normalise_text(name)) is not None


def source(frame: pd.DataFrame) -> str:
    return frame.attrs.get("source", "the table")


def describe_row(frame: pd.DataFrame, position: int) -> str:
    return f"{source(frame)}, row {frame.index[position]}"


def format_columns(argument: str, names: Sequence[str]) -> str:
    """Write an argument that names these columns, for use in a message."""
    return format_argument(argument, names[0] if len(names) == 1 else list(names))


def format_condition(frame: pd.DataFrame, name: str) -> str:
    """Write a `where` argument that selects a column's first value, for use in a message."""
    return format_argument("where", f"{name}={frame[name].iloc[0]}")


def find_column(frame: pd.DataFrame, name: str, argument: str) -> str:
    """Find the column that the user named, whatever its letter case and spacing.

    `argument` is where the user named it, written as it should appear in an error message.
    """
    for normalise in (str, normalise_text, key):
        for candidate in frame.columns:
            if normalise(candidate) == normalise(str(name)):
                return candidate
    raise InputError(
        f"{source(frame)} has no column {str(name)!r}. Give {argument} one of "
        f"{format_list(frame.columns, 30)}."
    )


def split_names(names: str | Sequence[str], whole: Collection[str]) -> list[str]:
    r"""In one string that is not in `whole`, commas separate names, and `\,` is a comma in one."""
    if not isinstance(names, str | int):
        return [str(name) for name in names]
    if names in whole:
        return [names]
    return [name.replace("\\,", ",") for name in re.split(r"(?<!\\),", str(names))]


def columns(frame: pd.DataFrame, names: str | Sequence[str], argument: str) -> list[str]:
    return [find_column(frame, name, argument) for name in split_names(names, frame.columns)]


def usual_column(frame: pd.DataFrame, role: str, taken: Collection[str] = ()) -> str | None:
    by_key = {key(str(name)): name for name in frame.columns if name not in taken}
    return next((by_key[name] for name in USUAL[role] if name in by_key), None)


def find_role_column(
    frame: pd.DataFrame, role: str, name: str | None, taken: Collection[str] = ()
) -> str | None:
    if name is None:
        return usual_column(frame, role, taken)
    return find_column(frame, name, f"`{role}`")


def find_usual_case(frame: pd.DataFrame) -> str | None:
    fallbacks = (name for name in frame.columns if key(name) in _FALLBACK_CASE_NAMES)
    return usual_column(frame, "case") or usual_column(frame, "group") or next(fallbacks, None)


def case_columns(frame: pd.DataFrame, names: Columns, or_usual: bool = False) -> list[str]:
    """Find the columns that hold the case id.

    With `or_usual`, a column with a usual name will do if the table lacks `names`. That suits a
    table that accompanies the grades, since the user gave `names` for the grades.
    """
    if names is not None:
        try:
            return columns(frame, names, "`case`")
        except InputError:
            if not or_usual or not usual_column(frame, "case"):
                raise
    name = find_usual_case(frame)
    if name is None and frame.columns[0] in ("1", FIRST_UNNAMED):
        name = frame.columns[0]
    if name is None:
        raise no_case_column_error(frame, " Or rename that column to case." if or_usual else "")
    return [name]


def matching_id_columns(frame: pd.DataFrame, names: Sequence[str], ids: np.ndarray) -> list[str]:
    """Find the ids in a table that accompanies the grades: by their `names`, or by their values."""
    by_key = {key(name): name for name in frame.columns}
    if names and all(key(name) in by_key for name in names):
        return [by_key[key(name)] for name in names]
    usual = usual_column(frame, "case")
    if usual and frame[usual].isin(ids).any():
        return [usual]
    matching = [
        name
        for name in frame.columns
        if frame[name].is_unique and frame[name].isin(ids).mean() > 0.5
    ]
    if len(matching) == 1:
        return matching
    if named := find_usual_case(frame):
        return [named]
    raise InputError(
        f"It is not clear which column of {source(frame)} holds the ids of the graded cases, such "
        f"as {format_list(ids[:2])}. Rename one of {format_list(frame.columns, 30)} to case."
    )


def no_case_column_error(frame: pd.DataFrame, otherwise: str = "") -> InputError:
    return InputError(
        f"No column of {source(frame)} is named like a case id. Name it with `case`; the columns "
        f"are {format_list(frame.columns, 30)}.{otherwise}"
    )


def require_single(frame: pd.DataFrame, used: Collection[str]) -> None:
    """Refuse to use a column whose header appears twice in the file."""
    for name, header in frame.attrs.get("repeated", {}).items():
        if name in used:
            raise InputError(f"{source(frame)} has two columns named {header}. Rename one.")


def case_ids(frame: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Return each row's case id. The parts of an id of several columns are joined by "_"."""
    require_single(frame, names)
    parts = frame[list(names)]
    blank = parts.eq("").any(axis=1)
    if blank.any():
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


def distinguishing_columns(
    frame: pd.DataFrame, names: Sequence[str], skip: Collection[str]
) -> list[str]:
    """List the columns that, with `names`, make every row unique. The coarsest comes first."""
    id_codes = frame.groupby(list(names), sort=False).ngroup().to_numpy()
    n_distinct = {}
    for name in frame.columns:
        if name not in names and name not in skip:
            codes, distinct = pd.factorize(frame[name])
            if len(distinct) < len(frame) and pd.Index(id_codes * len(distinct) + codes).is_unique:
                n_distinct[name] = len(distinct)
    return sorted(n_distinct, key=n_distinct.__getitem__)


def advise_on_repeats(
    frame: pd.DataFrame, names: Sequence[str], distinguishing: Sequence[str]
) -> str:
    """Say how to read a table in which the id in `names` repeats, but other columns differ."""
    best = distinguishing[0]
    return (
        f"The rows differ in {format_list(distinguishing, 3)}: make it part of the id with "
        f"{format_columns('case', [*names, best])}, or choose rows with "
        f"{format_condition(frame, best)}. If they are several findings, give "
        f"{format_argument('finding', best)}."
    )


def require_one_row_per_case(
    frame: pd.DataFrame, names: Sequence[str], skip: Collection[str] = ()
) -> None:
    repeated = frame.duplicated(list(names), keep=False)
    if not repeated.any():
        return
    first_id = frame.loc[repeated, list(names)].iloc[0]
    rows = frame.index[(frame[list(names)] == first_id).all(axis=1)]
    if distinguishing := distinguishing_columns(frame, names, skip):
        advice = advise_on_repeats(frame, names, distinguishing)
    else:
        advice = (
            "If they are several readings of it, name the column of grades with `grade`, and of "
            "raters with `rater`. Otherwise delete or rename the repeats."
        )
    raise InputError(
        f"{source(frame)} should have a row per case, but {'_'.join(first_id)} is on rows "
        f"{format_list(rows)}. {advice}"
    )

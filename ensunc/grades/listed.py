"""Turn answers that are listed or nested within cells into readings, whichever tool wrote them."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd

from ensunc.data.labels import grade_key, normalise_text, number
from ensunc.errors import InputError, format_argument, format_list, warn
from ensunc.grades.roles import ColumnOptions
from ensunc.tables.cells import each_value
from ensunc.tables.columns import (
    RATER_COLUMN,
    Columns,
    format_columns,
    is_usual,
    key,
    source,
    split_names,
    usual_column,
)
from ensunc.tables.nested import (
    ANSWER_NAMES,
    RATER_NAMES,
    SEPARATOR,
    as_cell,
    chosen_labels,
    expand_lists,
    has_intervals,
    is_named_like,
    is_region,
    list_columns,
    parse_cell,
    region_error,
    singular,
)

Lists = dict[str, list[list[object]]]
# Among this many lists of readings, two raters would have agreed at least once.
_ENOUGH_LISTS = 10


class Listed(NamedTuple):
    """A table with a row for each listed reading, and the columns that came from the lists."""

    frame: pd.DataFrame
    rater: str | None
    answers: list[str]


def expand_readings(
    frame: pd.DataFrame, requested: ColumnOptions, findings: Columns, is_one_of_several: bool
) -> Listed:
    """Give each reading in a case's list a row of its own. Any other table is left as it is."""
    lists: Lists = {}
    if requested.raters is None and requested.layout in (None, "long"):
        frame = _with_brackets(frame)
        lists = _choose_lists(frame, requested.grade, findings)
    if not lists:
        return Listed(frame, None, [])
    questions = [name for name in lists if _names_own_raters(name, lists)]
    if len(questions) > 1:
        return _expand_each_question(frame, lists, questions)
    named = next((name for name in lists if key(name) == key(requested.grade or "")), None)
    return _expand(frame, lists, named, is_one_of_several)


def _expand(
    frame: pd.DataFrame, lists: Lists, named: str | None, is_one_of_several: bool
) -> Listed:
    rows, added = expand_lists(frame, lists, keep=named)
    raters = list(filter(_is_rater, added))
    if not raters:
        for name, column in lists.items():
            _check_are_readings(frame, name, column, is_one_of_several)
    answers = [name for name in added if name not in raters and _is_answer(name)]
    answers = answers or [name for name in added if name in lists and name not in raters]
    if named and named not in rows and len(answers) == 1:  # It named a list of records.
        rows, answers = rows.rename(columns={answers[0]: named}), [named]
    return Listed(rows, next(iter(raters), None), answers)


def _expand_each_question(frame: pd.DataFrame, lists: Lists, questions: list[str]) -> Listed:
    """Each question lists its own raters, in its own order, so each gets rows of its own."""
    parts = []
    for question in questions:
        own = {name: x for name, x in lists.items() if f"{name}.".startswith(f"{question}.")}
        rows, rater, _ = _expand(frame.drop(columns=list(lists.keys() - own)), own, question, False)
        parts.append(rows.rename(columns={rater: "annotator"}))
    rows = pd.concat(parts).fillna("")
    rows.attrs = frame.attrs
    return Listed(rows, "annotator", questions)


def _names_own_raters(name: str, lists: Lists) -> bool:
    inner = [other for other in lists if other.startswith(f"{name}.")]
    entry = next((entries[0] for entries in lists[name] if entries), None)
    return any(map(_is_rater, [*inner, *(entry if isinstance(entry, dict) else ())]))


def _is_rater(name: str) -> bool:
    return is_named_like(name.rpartition(".")[2], RATER_NAMES)


def _is_answer(name: str) -> bool:
    return is_named_like(name.rpartition(".")[2], (*ANSWER_NAMES, "value"))


def _choose_lists(frame: pd.DataFrame, grade: str | None, findings: Columns) -> Lists:
    """Choose the list of readings, and the lists that run beside it, such as that of the raters."""
    lists = list_columns(frame)
    plain = [name for name in frame.columns if name not in lists]
    wanted = {key(name) for name in split_names(findings or [grade or ""], frame.columns)}
    if not lists or wanted & set(map(key, plain)):
        return {}
    of_raters = [
        name for name in lists if _is_rater(name) and not name.startswith(_with_dots(list(lists)))
    ]
    chosen = [name for name in lists if key(name) in wanted]
    if not chosen:
        if sum(bool(RATER_COLUMN.fullmatch(normalise_text(name))) for name in frame.columns) > 1:
            return {}
        chosen = [name for name in lists if is_named_like(name, ANSWER_NAMES)]
        chosen = chosen or [name for name in of_raters if _holds_records(lists[name])]
        chosen = [name for name in chosen if not name.startswith(_with_dots(chosen))]
        if findings and not any(_holds_records(lists[name]) for name in chosen):
            return {}  # The findings are among the labels in the lists.
        if chosen and not (grade or findings) and (own := usual_column(frame[plain], "grade")):
            _warn_of_two_grades(frame, own, chosen[0])
            return {}
    others = [name for name in lists if name not in of_raters]
    is_alone = frame.attrs["has_records"] or of_raters or all(map(is_usual, plain))
    if not chosen and len(others) == 1 and is_alone and not usual_column(frame[plain], "grade"):
        chosen = others
    beside = [name for name in lists if name in of_raters or name.startswith(_with_dots(chosen))]
    return {name: lists[name] for name in chosen + beside} if chosen else {}


def _with_dots(names: list[str]) -> tuple[str, ...]:
    return tuple(f"{name}." for name in names)


def _holds_records(column: list[list[object]]) -> bool:
    return any(isinstance(entry, dict) for entries in column for entry in entries)


def _warn_of_two_grades(frame: pd.DataFrame, own: str, listed: str) -> None:
    warn(
        f"In {source(frame)}, the grades are taken from {own}, and not from the lists in {listed}. "
        f"If those are the readings, give {format_argument('grade', listed)}. If they are not, "
        f"give {format_argument('grade', own)}."
    )


def _check_are_readings(
    frame: pd.DataFrame, name: str, column: list[list[object]], is_one_of_several: bool
) -> None:
    """A list that names no raters could also be one rater's regions, or their several labels."""
    if any(is_region(entry) for entries in column for entry in entries):
        raise region_error(f"The column {name} of {source(frame)}")
    if _holds_records(column):
        return
    several = [list(map(as_cell, entries)) for entries in column if len(entries) > 1]
    _warn_of_counts(frame, name, several)
    if not several or any(len(set(labels)) < len(labels) for labels in several):
        return
    labels = sorted({as_cell(entry) for entries in column for entry in entries})
    advice = format_columns("findings", labels) if len(labels) <= 20 else "them as `findings`"
    message = (
        f"The lists in {name} of {source(frame)} seem to be one rater's several labels, and not "
        f"several readings. To grade each label as present or absent, give {advice}."
    )
    if is_one_of_several or usual_column(frame, "rater"):
        raise InputError(message)
    if len(several) >= _ENOUGH_LISTS:
        warn(f"{message} For now, each label counts as a reading.")


def _warn_of_counts(frame: pd.DataFrame, name: str, lists: list[list[str]]) -> None:
    if len(lists) < _ENOUGH_LISTS or not all(x.isdecimal() for items in lists for x in items):
        return
    shapes = {(len(items), sum(map(int, items))) for items in lists}
    if len(shapes) == 1 and len({tuple(items) for items in lists}) > 1:
        warn(
            f"The lists in {name} of {source(frame)} count as readings, though all have the same "
            "sum. If they are counts of votes, give each count a column, such as count_mild."
        )


def _with_brackets(frame: pd.DataFrame) -> pd.DataFrame:
    """Make lists of cells such as 0,0,1 under a name such as annotations, if they are lists."""
    parts = {
        name: [SEPARATOR.split(text) if text else [] for text in frame[name]]
        for name in frame.columns
        if singular(name) != name and not frame[name].str.startswith(("[", "{")).any()
    }
    sizes = {name: list(map(len, column)) for name, column in parts.items()}
    of_raters = [name for name in parts if is_named_like(name, RATER_NAMES)]
    listed: dict[str, list[str]] = {}
    for name in parts.keys() - set(of_raters):
        if max(sizes[name]) < 2:
            continue
        beside = [other for other in of_raters if sizes[other] == sizes[name]]
        are_numbers = all(number(part) is not None for cell in parts[name] for part in cell)
        if beside or (are_numbers and any(number(text) is None for text in frame[name] if text)):
            listed |= {each: list(map(json.dumps, parts[each])) for each in (name, *beside)}
        elif are_numbers:
            warn(
                f"In {source(frame)}, the commas in {name} are taken for decimal marks. If they "
                "separate readings, put each list in square brackets. If not, rename the column "
                f"to {singular(name)}."
            )
    return frame.assign(**listed)


def with_column_per_question(frame: pd.DataFrame, name: str) -> tuple[pd.DataFrame, list[str]]:
    """Replace a column that holds a rater's answers to several questions by one for each."""
    rows = []
    for value in map(parse_cell, frame[name]):
        answers: dict[str, list[object]] = {}
        for part in value if isinstance(value, list) else [value]:
            if not isinstance(part, dict):
                continue
            question = part.get("from_name") or part.get("task")
            named = {question: part.get("value")} if question and "value" in part else part
            for question, answer in named.items():
                answers.setdefault(str(question), []).append(answer)
        rows.append(answers)
    questions = list(dict.fromkeys(question for answers in rows for question in answers))
    frame = frame.drop(columns=name)
    frame = frame.rename(columns={question: f"data.{question}" for question in questions})
    cells = {q: [as_cell(answers.get(q)) for answers in rows] for q in questions}
    return frame.assign(**cells), questions


def with_column_per_label(frame: pd.DataFrame, findings: Columns) -> pd.DataFrame:
    """If the findings are labels within lists, give each a column: 1 if it is listed, else 0."""
    wanted = split_names(findings or [], frame.columns)
    if not wanted or set(map(key, wanted)) & set(map(key, frame.columns)):
        return frame
    for name in frame.columns:
        try:
            chosen = {text: _labels_in(text, name) for text in frame[name].unique()}
        except InputError:
            continue
        found = sorted(set().union(*chosen.values()))
        if not any(grade_key(label) in found for label in wanted):
            continue
        if absent := [label for label in wanted if grade_key(label) not in found]:
            raise InputError(
                f"No list in {name} of {source(frame)} has {format_list(absent)}. Give `findings` "
                f"some of {format_list(found, 30)}."
            )
        cells = {
            label: [str(int(grade_key(label) in chosen[x])) if x else "" for x in frame[name]]
            for label in wanted
        }
        return frame.drop(columns=name).assign(**cells)
    return frame


def _labels_in(text: str, column: str) -> set[str]:
    value = parse_cell(text)
    labels = SEPARATOR.split(value) if isinstance(value, str) else chosen_labels(value, column)
    return set(map(grade_key, labels)) - {""}


def unwrap_answers(cells: np.ndarray, where: str, keep: set[str]) -> np.ndarray:
    """Take each answer out of its JSON, unless it is in `keep`. Several choices form one grade."""
    codes, distinct = pd.factorize(cells)
    if not any(text.startswith(("[", "{")) for text in distinct) or has_intervals(distinct):
        return cells

    def unwrap(text: str) -> str:
        return (
            text if text in keep else "; ".join(sorted(set(chosen_labels(parse_cell(text), where))))
        )

    return each_value(distinct, unwrap)[codes]

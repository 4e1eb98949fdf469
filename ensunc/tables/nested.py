"""Read the lists and records that a table holds within its cells, as JSON or as Python prints them.

A list is either the readings of a case, which become rows, or one rater's answer.
"""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from ensunc.data.labels import cell_text
from ensunc.errors import InputError, format_list
from ensunc.storage import limits
from ensunc.tables.cells import check_size, strip_cell
from ensunc.tables.columns import USUAL, describe_row, key, source

ANSWER_NAMES = (*USUAL["grade"], "reading", "vote", "judgment", "response", "completion")
RATER_NAMES = (*USUAL["rater"], "user", "userid", "username")
# The fields under which tools put the answer itself, and those that mark a box, a point or a span.
_ANSWER_FIELDS = ("choices", "rating", "number", "taxonomy", "text", "label", "choice", "value")
_REGION_FIELDS = {"x", "left", "points", "vertices", "rle", "bbox", "start", "start_offset"}
# What people and tools put between the items of a list that has no brackets.
SEPARATOR = re.compile(r"\s*[,;|#]\s*")
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s'"\[\]{},:]+|\S""")
_NUMPY_SCALAR = re.compile(r"""np\.\w+\(('[^']*'|"[^"]*"|[^()]*)\)""")
_BRACKETED = re.compile(r"\[.*\]|\{.*\}", re.DOTALL)
_INTERVAL = re.compile(r"\([^,]+,[^,]+[\])]|\[[^,]+,[^,]+\)")


def require_shallow(value: object, name: str) -> None:
    containers = [value] if isinstance(value, dict | list) else []
    for _ in range(limits.JSON_DEPTH):
        contents = (outer.values() if isinstance(outer, dict) else outer for outer in containers)
        containers = [x for x in chain.from_iterable(contents) if isinstance(x, dict | list)]
    if containers:
        raise too_deep_error(name)


def too_deep_error(name: str) -> InputError:
    return InputError(f"{name} is nested past the limit of {limits.JSON_DEPTH} levels. Flatten it.")


def parse_cell(text: str) -> object:
    """Return the list or the record in a cell. Any other text is returned as it is."""
    if not _BRACKETED.fullmatch(text):
        return text
    try:
        try:
            value = json.loads(text, parse_float=str, parse_int=str)
        except ValueError:
            value = ast.literal_eval(_with_commas(text))
    except (ValueError, SyntaxError, TypeError):
        return text
    except (RecursionError, MemoryError):
        raise too_deep_error("A cell") from None
    require_shallow(value, "A cell")
    return value if isinstance(value, list | dict) else text


def _with_commas(text: str) -> str:
    """NumPy prints a list without commas, and Python would join the texts in ['no' 'yes']."""
    text = _NUMPY_SCALAR.sub(r"\1", text)
    tokens = ["None" if token == "nan" else token for token in _TOKEN.findall(text)]
    if "..." in tokens:  # NumPy leaves out the middle of a long list.
        raise ValueError("This list is not whole.")
    return "".join(
        token if before in "[{,:" or token in "]},:" else f",{token}"
        for before, token in zip(["[", *tokens], tokens, strict=False)
    )


def as_cell(value: object) -> str:
    if isinstance(value, dict | list | tuple | np.ndarray):
        return json.dumps(value, default=_as_json, ensure_ascii=False)
    return cell_text(value)


def _as_json(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else cell_text(value)


def flatten(record: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Name inner fields as in data.image. A field such as grades: {"Ann": 1} stays whole."""
    for name, value in record.items():
        if isinstance(value, dict) and not _maps_raters(str(name), value):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _maps_raters(name: str, value: Mapping[str, object]) -> bool:
    """It does not if it holds lists of records, or parallel lists of labels and raters."""
    lists = {field: x for field, x in value.items() if isinstance(x, list | np.ndarray) and len(x)}
    is_structure = any(
        isinstance(x[0], dict) or is_named_like(field, (*ANSWER_NAMES, *RATER_NAMES))
        for field, x in lists.items()
    )
    return singular(name) != name and not is_structure


def singular(name: str) -> str:
    is_plural = name[-1:] in "sS" and key(name[:-1]) in (*ANSWER_NAMES, *RATER_NAMES)
    return name[:-1] if is_plural else name


def is_named_like(column: str, names: Sequence[str]) -> bool:
    """Whether a column has one of these names, or its plural, or is like label.responses."""
    return any(key(singular(part)) in names for part in column.split("."))


def has_intervals(texts: Iterable[str]) -> bool:
    """Beside (25,50], the cell [0,25] is a range and not a list."""
    return any(map(_INTERVAL.fullmatch, texts))


def list_columns(frame: pd.DataFrame) -> dict[str, list[list[object]]]:
    """Parse the columns that hold lists. A single value beside lists is a list of one."""
    columns = {}
    for name in frame.columns:
        texts = set(frame[name].tolist())
        if not any(text.startswith(("[", "{")) for text in texts):
            continue
        if has_intervals(texts):
            continue
        values = {text: parse_cell(text) for text in texts}
        kinds = (list, dict) if singular(name) != name else list
        if any(isinstance(value, kinds) for value in values.values()):
            columns[name] = [_as_entries(values[text]) for text in frame[name]]
    return columns


def _as_entries(value: object) -> list[object]:
    if isinstance(value, dict):
        return [{"rater": rater, "grade": grade} for rater, grade in value.items()]
    if isinstance(value, list):
        return value
    return [value] if value else []


def expand_lists(
    frame: pd.DataFrame, lists: Mapping[str, list[list[object]]], keep: str | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """Give each entry of these parallel lists a row, and return the new columns' names too.

    A list of records gives a column for each field. Any other list gives one column, under its
    name in the singular, unless that is taken or the name is `keep`.
    """
    lengths = np.array([[len(entries) for entries in column] for column in lists.values()])
    longest = lengths.max(0)
    if (uneven := ((lengths != longest) & (lengths > 0)).any(0)).any():
        raise InputError(
            f"{describe_row(frame, int(uneven.argmax()))}: {format_list(lists)} differ in length. "
            "Give each reading an entry in all, or choose one question with `grade`."
        )
    repeats = np.maximum(longest, 1)
    check_size(source(frame), cells=int(repeats.sum()) * frame.shape[1])
    rows = frame.drop(columns=list(lists)).iloc[np.arange(len(frame)).repeat(repeats)]
    added: dict[str, list[str]] = {}
    for name, column in lists.items():
        padded = (entries or [None] * count for entries, count in zip(column, repeats, strict=True))
        records = [_as_record(entry) for entry in chain.from_iterable(padded)]
        fields = dict.fromkeys(chain.from_iterable(records)) or {"": None}
        check_size(source(frame), cells=len(rows) * (rows.shape[1] + len(added) + len(fields)))
        for field in fields:
            own = f"{name}.{field}" if field else name
            short = field or singular(name)
            is_free = short not in rows and short not in added and (field or name != keep)
            cells = [strip_cell(as_cell(record.get(field))) for record in records]
            added[short if is_free else own] = cells
    expanded = pd.concat([rows, pd.DataFrame(added, rows.index, dtype=object)], axis=1)
    expanded.attrs = frame.attrs
    return expanded, list(added)


def _as_record(entry: object) -> dict[str, object]:
    if isinstance(entry, dict):
        return dict(flatten(entry))
    return {} if entry is None else {"": entry}


def is_region(value: object) -> bool:
    """Whether this is a box, a point or an outline, or a span such as [0, 5, "drug"]."""
    if isinstance(value, dict):
        return bool(_REGION_FIELDS & value.keys())
    return isinstance(value, list) and len(value) > 2 and cell_text(value[0]).isdigit()


def region_error(where: str) -> InputError:
    return InputError(
        f"{where} holds regions, such as boxes or spans, which are not grades. Name a column with "
        "one answer for the whole case as `grade`, or make one, such as the number of regions."
    )


def chosen_labels(value: object, where: str) -> list[str]:
    """Return what a rater chose, from inside whatever a tool has wrapped around it."""
    if isinstance(value, list):
        if any(map(is_region, value)):
            raise region_error(where)
        return [label for item in value for label in chosen_labels(item, where)]
    if not isinstance(value, dict):
        return [text] if (text := cell_text(value)) else []
    if is_region(value):
        raise region_error(where)
    if value and all(isinstance(is_chosen, bool) for is_chosen in value.values()):
        return [str(label) for label, is_chosen in value.items() if is_chosen]
    field = next((name for name in _ANSWER_FIELDS if name in value), None)
    if field == "taxonomy":
        return [" / ".join(chosen_labels(path, where)) for path in value[field]]
    if field is None and len(value) > 1:
        raise InputError(
            f"{where} holds a record with the fields {format_list(value)}, and not one grade. Give "
            "each field a column, and name the one that you want with `grade`."
        )
    return chosen_labels(value[field] if field else list(value.values()), where)

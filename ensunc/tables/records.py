"""Read JSON and JSON Lines. A record becomes one row, or one row for each reading that it lists."""

import json
from collections.abc import Iterator, Mapping
from itertools import chain

from ensunc.data.labels import cell_text
from ensunc.errors import InputError, format_list
from ensunc.storage import limits
from ensunc.storage.files import damaged
from ensunc.tables.cells import Cells, check_size
from ensunc.tables.columns import USUAL, key

Record = Mapping[str, object]
_READING_FIELDS = (
    *USUAL["grade"],
    *USUAL["rater"],
    "reading",
    "vote",
    "judgment",
    "response",
    "completion",
)


def read_json(name: str, text: str) -> Cells:
    check_size(name, cells=text.count(","))
    try:
        values = _parse_values(text)
    except json.JSONDecodeError as error:
        raise damaged(name, f"line {error.lineno}: {error.msg}") from error
    except RecursionError:
        raise _too_deep_error(name) from None
    if _is_too_deep(values):
        raise _too_deep_error(name)
    items = values if len(values) > 1 else _rows_of(values[0])
    if all(isinstance(item, dict) for item in items):
        return records_to_cells(name, [item for item in items if isinstance(item, dict)])
    if not all(isinstance(item, list) for item in items):
        raise InputError(
            f"{name} holds no table. Give a list of records, or a record on each line."
        )
    return Cells([list(map(_as_cell, item)) for item in items if isinstance(item, list)])


def _is_too_deep(values: list[object]) -> bool:
    containers = [value for value in values if isinstance(value, dict | list)]
    for _ in range(limits.JSON_DEPTH):
        contents = (outer.values() if isinstance(outer, dict) else outer for outer in containers)
        containers = [
            inner for inner in chain.from_iterable(contents) if isinstance(inner, dict | list)
        ]
    return bool(containers)


def _too_deep_error(name: str) -> InputError:
    return InputError(f"{name} is nested past the limit of {limits.JSON_DEPTH} levels. Flatten it.")


def _parse_values(text: str) -> list[object]:
    """Parse one JSON value, or one on each line. Numbers are kept as the text that was written."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str)
    values = []
    position = 0
    text = text.rstrip()
    while position < len(text):
        while text[position].isspace():
            position += 1
        value, position = decoder.raw_decode(text, position)
        values.append(value)
    return values


def _rows_of(value: object) -> list[object]:
    """Return the rows of a JSON value in any orientation that pandas writes, or keyed by case."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return [value["columns"], *value["data"]]
    items = list(value.values())
    is_by_column = any(key(name) in (*USUAL["case"], *USUAL["group"]) for name in value)
    record_lists = [
        item for item in items if isinstance(item, list) and item and isinstance(item[0], dict)
    ]
    if len(record_lists) == 1 and not is_by_column:
        return record_lists[0]
    if not all(isinstance(item, dict | list) for item in items):
        return [value]
    if not is_by_column:
        return [
            {"case": name} | (item if isinstance(item, dict) else {"grades": item})
            for name, item in value.items()
        ]
    rows: dict[object, dict[str, object]] = {}
    for name, column in value.items():
        for row, cell in column.items() if isinstance(column, dict) else enumerate(column):
            rows.setdefault(row, {})[name] = cell
    return list(rows.values())


def records_to_cells(name: str, records: list[Record]) -> Cells:
    reading_fields = _find_reading_fields(records)
    rows: list[Record] = []
    columns: dict[str, None] = {}
    for number, record in enumerate(records, 1):
        for row in _expand_record(record, reading_fields, f"{name}, record {number}"):
            rows.append(row)
            columns |= dict.fromkeys(row)
            check_size(name, cells=len(rows) * len(columns))
    body = [[_as_cell(row.get(column)) for column in columns] for row in rows]
    return Cells([list(columns), *body], header=True)


def _find_reading_fields(records: list[Record]) -> list[str]:
    """Find the fields that hold one entry for each reading of a case."""
    fields = {(name, type(value)) for record in records for name, value in record.items()}
    lists = sorted({name for name, type_ in fields if type_ is list})
    if named_lists := [name for name in lists if key(_singular(name)) in _READING_FIELDS]:
        return named_lists
    # A dict under a plural name, such as "grades", maps each rater to a grade.
    if by_rater := [name for name, type_ in fields if type_ is dict and _singular(name) != name]:
        return [min(by_rater)]
    has_grade = any(key(name) in USUAL["grade"] for name, _ in fields)
    return lists if len(lists) == 1 and not has_grade else []


def _singular(name: str) -> str:
    return name[:-1] if name[-1:] in "sS" and key(name[:-1]) in _READING_FIELDS else name


def _expand_record(record: Record, reading_fields: list[str], location: str) -> Iterator[Record]:
    """Yield a row for each of a record's readings, repeating the record's other fields."""
    shared = dict(
        _flatten({name: value for name, value in record.items() if name not in reading_fields})
    )
    lists = {name: _as_readings(record.get(name)) for name in reading_fields}
    lengths = {len(entries) for entries in lists.values()} - {0}
    if len(lengths) > 1:
        raise InputError(
            f"{location}: {format_list(reading_fields)} differ in length. Give each reading an "
            "entry in all."
        )
    for position in range(max(lengths, default=1)):
        row = dict(shared)
        for name, entries in lists.items():
            if not entries:
                continue
            entry = entries[position]
            if isinstance(entry, dict):
                for field, value in _flatten(entry):
                    row[f"{name}.{field}" if field in shared else field] = value
            else:
                row[name if _singular(name) in shared else _singular(name)] = entry
        yield row


def _as_readings(value: object) -> list[object]:
    if isinstance(value, dict):
        return [{"rater": rater, "grade": grade} for rater, grade in value.items()]
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _flatten(record: Record, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _as_cell(value: object) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, default=str, ensure_ascii=False)
    return cell_text(value)

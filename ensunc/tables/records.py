"""Read JSON and JSON Lines. A record becomes a row, and any list in it stays within one cell."""

import json
from collections.abc import Mapping, Sequence
from itertools import chain

from ensunc.errors import InputError
from ensunc.storage.files import damaged
from ensunc.tables.cells import Cells, check_size
from ensunc.tables.columns import USUAL, key
from ensunc.tables.nested import as_cell, flatten, require_shallow, too_deep_error


def read_json(name: str, text: str) -> Cells:
    check_size(name, cells=text.count(","))
    try:
        values = _parse_values(text)
    except json.JSONDecodeError as error:
        raise damaged(name, f"line {error.lineno}: {error.msg}") from error
    except RecursionError:
        raise too_deep_error(name) from None
    require_shallow(values, name)
    items = values if len(values) > 1 else _rows_of(values[0])
    if all(isinstance(item, dict) for item in items):
        return records_to_cells(name, [item for item in items if isinstance(item, dict)])
    if not all(isinstance(item, list) for item in items):
        raise InputError(
            f"{name} holds no table. Give a list of records, or a record on each line."
        )
    return Cells([list(map(as_cell, item)) for item in items if isinstance(item, list)])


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


def records_to_cells(name: str, records: Sequence[Mapping[str, object]]) -> Cells:
    rows = [dict(flatten(record)) for record in records]
    columns = list(dict.fromkeys(chain.from_iterable(rows)))
    check_size(name, cells=len(rows) * len(columns))
    body = [[as_cell(row.get(column)) for column in columns] for row in rows]
    return Cells([columns, *body], header=True, has_records=True)

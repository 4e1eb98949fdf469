"""JSON and JSON Lines: records as rows, with a row for each reading in a record's list."""

import json
from collections.abc import Iterator, Mapping

from ensunc.data.labels import cell_text
from ensunc.errors import InputError, format_list
from ensunc.storage import limits
from ensunc.storage.files import damaged
from ensunc.tables.cells import Cells, check_size
from ensunc.tables.columns import USUAL, key

Record = Mapping[str, object]
_OF_READINGS = (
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
        values = _values(text)
    except json.JSONDecodeError as error:
        raise damaged(name, f"line {error.lineno}: {error.msg}") from error
    except RecursionError:
        raise _too_deep(name) from None
    level = values
    for _ in range(limits.JSON_DEPTH):
        level = [
            inner
            for outer in level
            for inner in (
                outer.values()
                if isinstance(outer, dict)
                else outer
                if isinstance(outer, list)
                else ()
            )
            if isinstance(inner, dict | list)
        ]
    if level:
        raise _too_deep(name)
    items = values if len(values) > 1 else _items(values[0])
    if all(isinstance(item, dict) for item in items):
        return from_records(name, [item for item in items if isinstance(item, dict)])
    if not all(isinstance(item, list) for item in items):
        raise InputError(
            f"{name} holds no table. Give a list of records, or a record on each line."
        )
    return Cells([list(map(_text, item)) for item in items if isinstance(item, list)])


def _too_deep(name: str) -> InputError:
    return InputError(f"{name} is nested past the limit of {limits.JSON_DEPTH} levels. Flatten it.")


def _values(text: str) -> list[object]:
    """One, or one for each line. Numbers stay as they are written."""
    decoder, values, place = json.JSONDecoder(parse_float=str, parse_int=str), [], 0
    text = text.rstrip()
    while place < len(text):
        while text[place].isspace():
            place += 1
        value, place = decoder.raw_decode(text, place)
        values.append(value)
    return values


def _items(value: object) -> list[object]:
    """The rows of one JSON value, in any of the forms that pandas writes, or keyed by case."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return [value["columns"], *value["data"]]
    inner = list(value.values())
    is_by_column = any(key(name) in (*USUAL["case"], *USUAL["group"]) for name in value)
    lists = [
        each for each in inner if isinstance(each, list) and each and isinstance(each[0], dict)
    ]
    if len(lists) == 1 and not is_by_column:
        return lists[0]
    if not all(isinstance(each, dict | list) for each in inner):
        return [value]
    if not is_by_column:
        return [
            {"case": name} | (each if isinstance(each, dict) else {"grades": each})
            for name, each in value.items()
        ]
    rows: dict[object, dict[str, object]] = {}
    for name, column in value.items():
        for row, cell in column.items() if isinstance(column, dict) else enumerate(column):
            rows.setdefault(row, {})[name] = cell
    return list(rows.values())


def from_records(name: str, records: list[Record]) -> Cells:
    lists = _lists_of_readings(records)
    rows: list[Record] = []
    columns: dict[str, None] = {}
    for number, record in enumerate(records, 1):
        for row in _readings(record, lists, f"{name}, record {number}"):
            rows.append(row)
            columns |= dict.fromkeys(row)
            check_size(name, cells=len(rows) * len(columns))
    return Cells(
        [list(columns), *([_text(row.get(column)) for column in columns] for row in rows)], True
    )


def _lists_of_readings(records: list[Record]) -> list[str]:
    """Those named like grades or raters; or the only list, where nothing else holds the grade."""
    kinds = {(name, type(value)) for record in records for name, value in record.items()}
    lists = sorted({name for name, kind in kinds if kind is list})
    by_rater = sorted({name for name, kind in kinds if kind is dict and _singular(name) != name})
    named = [name for name in lists if key(_singular(name)) in _OF_READINGS] or by_rater[:1]
    has_grade = any(key(name) in USUAL["grade"] for name, _ in kinds)
    return named or (lists if len(lists) == 1 and not has_grade else [])


def _singular(name: str) -> str:
    return name[:-1] if name[-1:] in "sS" and key(name[:-1]) in _OF_READINGS else name


def _readings(record: Record, lists: list[str], place: str) -> Iterator[Record]:
    shared = dict(_flat({name: value for name, value in record.items() if name not in lists}))
    items = {name: _as_items(record.get(name)) for name in lists}
    lengths = {len(each) for each in items.values()} - {0}
    if len(lengths) > 1:
        raise InputError(
            f"{place}: {format_list(lists)} differ in length. Give each reading an entry in all."
        )
    for turn in range(max(lengths, default=1)):
        row = dict(shared)
        for name, each in items.items():
            if each and isinstance(item := each[turn], dict):
                row |= {
                    f"{name}.{field}" if field in shared else field: value
                    for field, value in _flat(item)
                }
            elif each:
                row[name if _singular(name) in shared else _singular(name)] = item
        yield row


def _as_items(value: object) -> list[object]:
    if isinstance(value, dict):
        return [{"rater": rater, "grade": grade} for rater, grade in value.items()]
    return value if isinstance(value, list) else [value] * (value is not None)


def _flat(record: Record, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _text(value: object) -> str:
    return (
        json.dumps(value, default=str, ensure_ascii=False)
        if isinstance(value, dict | list)
        else cell_text(value)
    )

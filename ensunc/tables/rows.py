"""A file's cells as rows of text, whatever its encoding, delimiter or program."""

import codecs
import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path

from ensunc import limits
from ensunc.errors import InputError, listing
from ensunc.files import damaged, open_zip
from ensunc.labels import cell_text

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_DELIMITERS = "\t;,|"


def read_rows(path: Path, sheet: str | None = None) -> list[list[str]]:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a CSV, TSV or XLSX file.")
    if path.stat().st_size > limits.TABLE_BYTES:
        raise _too_large(path)
    raw = path.read_bytes()
    if raw.startswith(b"PK\x03\x04") or path.suffix.lower() == ".xlsx":
        return _excel(path, raw, sheet)
    if raw.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or locked Excel file. Save it as XLSX or CSV.")
    return _delimited(path, _decode(path, raw))


def _too_large(path: Path) -> InputError:
    return InputError(
        f"{path} is past the limit of {limits.TABLE_BYTES >> 30} GiB or {limits.TABLE_CELLS:,} "
        "cells for a table. Drop unused columns, or save features as NPZ."
    )


def _decode(path: Path, raw: bytes) -> str:
    encodings = [name for mark, name in _MARKS if raw.startswith(mark)][:1]
    head = raw[:2000]
    if not encodings and head.count(0) > len(head) / 4:
        encodings = ["utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = raw.decode(encoding).rstrip("\x1a").replace("\ufeff", "")
        except UnicodeDecodeError:
            continue
        if not re.search(r"[\x00-\x08]", text):
            return text
    raise InputError(
        f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8 or XLSX."
    )


def _delimiter(text: str) -> str:
    def fit(delimiter: str) -> tuple[float, int]:
        lines = io.StringIO(text[:500_000], newline="")
        try:
            rows = list(islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 200))
        except csv.Error:
            return 0, 0
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            return 0, 0
        # Ties go to the earlier delimiter: commas may be decimal marks, semicolons never are.
        return max(widths.values()), -_DELIMITERS.index(delimiter)

    return max(_DELIMITERS, key=fit)


def _delimited(path: Path, text: str) -> list[list[str]]:
    if declared := re.match(r'"?sep=(.)"?[^\S\r\n]*(?=[\r\n])', text):
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = _delimiter(text)
    if text.count(delimiter) + text.count("\n") > limits.TABLE_CELLS:
        raise _too_large(path)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = list(reader)
    except csv.Error as error:
        raise damaged(path, f"near line {reader.line_num}: {error}") from error
    if (
        rows
        and rows[-1]
        and text.count('"') % 2
        and f'"{rows[-1][-1]}' in text[-len(rows[-1][-1]) - 1 :]
    ):
        raise InputError(f"{path}, row {len(rows)}: a quote is never closed. Close or remove it.")
    return rows


def _excel(path: Path, raw: bytes, sheet: str | None) -> list[list[str]]:
    import openpyxl

    open_zip(path, limits.TABLE_BYTES).close()
    sheets: dict[str, list[list[str]]] = {}
    cells = 0
    try:
        book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True)
        for page in book.worksheets:
            if page.title != sheet and (sheet is not None or page.sheet_state != "visible"):
                continue
            page.reset_dimensions()  # Some programs record the wrong size, which would cut rows.
            sheets[page.title] = []
            for row in page.iter_rows():
                sheets[page.title].append([_shown(cell) for cell in row])
                if (cells := cells + max(1, len(row))) > limits.TABLE_CELLS:
                    raise _too_large(path)
    except InputError:
        raise
    except Exception as error:  # openpyxl lets through whatever its XML and zip readers raise.
        raise damaged(path, error) from error
    # A sheet of notes has a single column.
    tables = [n for n, rows in sheets.items() if sum(sum(map(bool, r)) > 1 for r in rows) > 1]
    if len(sheets) == 1:
        return next(iter(sheets.values()))
    if len(tables) != 1:
        raise InputError(
            f"{path} has {len(tables)} tables where one was expected. Choose from its sheets "
            f"({listing(book.sheetnames)}) with --sheet, or save that sheet alone."
        )
    return sheets[tables[0]]


def _shown(cell: object) -> str:
    value, style = getattr(cell, "value", None), getattr(cell, "number_format", None) or ""
    text = cell_text(value)
    # An id typed as 007 is stored as 7 with the format 000.
    return text.zfill(len(style)) if text.isdigit() and set(style) == {"0"} else text

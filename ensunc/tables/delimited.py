"""Read CSV and similar text files, detecting their delimiter."""

import csv
import io
import json
import re
from collections import Counter
from itertools import islice

from ensunc.errors import InputError
from ensunc.storage import limits
from ensunc.storage.files import damaged
from ensunc.tables.cells import Cells, check_size

_DELIMITERS = "\t;,|"


def decode(name: str, raw: bytes) -> str:
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(raw, user_encodings=[json.detect_encoding(raw), "cp1252"])
    text = decoded.unicode_markup or ""
    is_known = str(decoded.original_encoding).startswith(("utf", "cp1252"))
    is_garbled = not is_known or decoded.contains_replacement_characters
    if text and (is_garbled or re.search(r"[\x00-\x08]", text)):
        raise InputError(
            f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8 or XLSX."
        )
    return text.rstrip("\x1a").replace("\ufeff", "")


def _detect_delimiter(text: str) -> str:
    """Choose the delimiter that gives the most rows the same number of cells."""

    def consistency(delimiter: str) -> tuple[float, int]:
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

    return max(_DELIMITERS, key=consistency)


def read_delimited(name: str, text: str) -> Cells:
    # This limit applies to the whole process, so it must never be lowered.
    csv.field_size_limit(max(csv.field_size_limit(), limits.TABLE_BYTES))
    if declared := re.match(r'"?sep=(.)"?[^\S\r\n]*(?=[\r\n])', text):
        delimiter = declared[1]
        text = text[declared.end() :]
    else:
        delimiter = _detect_delimiter(text)
    check_size(name, cells=text.count(delimiter) + text.count("\n"))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = list(reader)
    except csv.Error as error:
        raise damaged(name, f"near line {reader.line_num}: {error}") from error
    # After an unclosed quote, the csv module reads the rest of the file as one cell.
    if rows and rows[-1] and text.count('"') % 2 and text.endswith(f'"{rows[-1][-1]}'):
        raise InputError(f"{name}, row {len(rows)}: a quote is never closed. Close or remove it.")
    return Cells(rows)

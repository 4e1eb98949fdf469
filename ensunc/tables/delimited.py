"""Read CSV and similar text files, detecting their encoding and delimiter."""

import codecs
import csv
import io
import re
from collections import Counter
from itertools import islice

from ensunc.errors import InputError
from ensunc.storage import limits
from ensunc.storage.files import damaged
from ensunc.tables.cells import Cells, check_size

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_DELIMITERS = "\t;,|"


def _candidate_encodings(raw: bytes) -> list[str]:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if raw.startswith(mark):
            return [encoding]
    head = raw[:2000]
    if head.count(0) > len(head) / 4:  # In UTF-16, every other byte of Latin text is zero.
        return ["utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"]
    return ["utf-8", "cp1252"]


def decode(name: str, raw: bytes) -> str:
    for encoding in _candidate_encodings(raw):
        try:
            text = raw.decode(encoding).rstrip("\x1a").replace("\ufeff", "")
        except UnicodeDecodeError:
            continue
        if not re.search(r"[\x00-\x08]", text):
            return text
    raise InputError(
        f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8 or XLSX."
    )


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

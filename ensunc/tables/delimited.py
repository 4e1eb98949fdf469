"""Text files, whatever their encoding and delimiter."""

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

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_DELIMITERS = "\t;,|"


def decode(name: str, raw: bytes) -> str:
    encodings = [codec for mark, codec in _MARKS if raw.startswith(mark)][:1]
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
        f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8 or XLSX."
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


def read_delimited(name: str, text: str) -> Cells:
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.TABLE_BYTES))
    if declared := re.match(r'"?sep=(.)"?[^\S\r\n]*(?=[\r\n])', text):
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = _delimiter(text)
    check_size(name, cells=text.count(delimiter) + text.count("\n"))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = list(reader)
    except csv.Error as error:
        raise damaged(name, f"near line {reader.line_num}: {error}") from error
    if (
        rows
        and rows[-1]
        and text.count('"') % 2
        and f'"{rows[-1][-1]}' in text[-len(rows[-1][-1]) - 1 :]
    ):
        raise InputError(f"{name}, row {len(rows)}: a quote is never closed. Close or remove it.")
    return Cells(rows)

"""From a file to its cells: unpack it, then tell its format by what it holds."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO, cast

from ensunc.errors import InputError
from ensunc.storage import limits
from ensunc.storage.files import damaged
from ensunc.tables.cells import Cells, check_size
from ensunc.tables.delimited import decode, read_delimited
from ensunc.tables.excel import read_excel
from ensunc.tables.frames import read_parquet
from ensunc.tables.records import read_json

FORMATS = "CSV, TSV, XLSX, JSON or Parquet"
_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson", ".parquet")
_PACKED = re.compile(r"\.(gz|bz2|xz)$|(?<=\.csv|\.tsv)\.zip$", re.IGNORECASE)
_STREAMS: dict[bytes, Callable[[io.BytesIO], object]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ZIP = b"PK\x03\x04"
_BROKEN = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_JSON = re.compile(r'\s*(\{\s*"|\[\s*[\[{\]"\d])')


def is_table(path: object, or_text: bool = False) -> bool:
    """By its name, which must not be that of a hidden file or of a spreadsheet's lock."""
    name = _PACKED.sub("", Path(str(path)).name).lower()
    return name.endswith(_SUFFIXES + (".txt",) * or_text) and not name.startswith((".", "~"))


def stem(name: str) -> str:
    return PurePosixPath(_PACKED.sub("", name)).stem


def read_cells(path: Path, sheet: str | None) -> dict[str, Cells]:
    """By name. Only a zip can hold several tables."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a {FORMATS} file.")
    check_size(str(path), size=path.stat().st_size)
    tables, cells = {}, 0
    for name, raw in _unpacked(path.name, path.read_bytes()).items():
        tables[name] = _cells(name, raw, sheet)
        check_size(path.name, cells=(cells := cells + sum(map(len, tables[name].rows))))
    return tables


def _unpacked(name: str, raw: bytes) -> dict[str, bytes]:
    try:
        for mark, opener in _STREAMS.items():
            if raw.startswith(mark):
                raw = cast(IO[bytes], opener(io.BytesIO(raw))).read(limits.TABLE_BYTES + 1)
                check_size(name, size=len(raw))
                return {name: raw}
        if not raw.startswith(_ZIP) or _is_workbook(name, raw):
            return {name: raw}
        archive = zipfile.ZipFile(io.BytesIO(raw))
        inside = [
            each for each in archive.namelist() if not each.endswith("/") and "__MACOSX" not in each
        ]
        tables = [each for each in inside if is_table(each)] or [
            each for each in inside if is_table(each, True)
        ]
        if not tables and len(inside) != 1:
            raise InputError(f"{name} holds no {FORMATS} file. Give the table itself.")
        return {each: archive.read(each) for each in sorted(tables or inside)}
    except _BROKEN as error:
        raise damaged(name, error) from error


def _is_workbook(name: str, raw: bytes) -> bool:
    """Of a zip, which must not unpack to more than a table may hold."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(raw))
    except _BROKEN as error:
        raise damaged(name, error) from error
    check_size(name, size=sum(entry.file_size for entry in archive.infolist()))
    return "[Content_Types].xml" in archive.namelist()


def _cells(name: str, raw: bytes, sheet: str | None) -> Cells:
    if raw.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old or locked Excel file. Save it as XLSX or CSV.")
    if (raw.startswith(_ZIP) and _is_workbook(name, raw)) or name.lower().endswith(".xlsx"):
        return read_excel(name, raw, sheet)
    if raw.startswith((_ZIP, *_STREAMS)):
        raise InputError(f"{name} is packed twice, past the limit of once. Unpack it.")
    if raw.startswith(b"PAR1") and b"\0" in raw[:200]:
        return read_parquet(name, raw)
    text = decode(name, raw)
    named_so = "json" in _PACKED.sub("", name).lower().rpartition(".")[2]
    if text.strip() and (named_so or (_JSON.match(text) and text.rstrip()[-1] in "]}")):
        return read_json(name, text)
    return read_delimited(name, text)

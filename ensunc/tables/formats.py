"""Decompress a file, detect its format from its content, and read its cells."""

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

from ensunc.errors import InputError, format_list
from ensunc.storage import limits
from ensunc.storage.files import damaged
from ensunc.tables.cells import Cells, check_size
from ensunc.tables.delimited import decode, read_delimited
from ensunc.tables.excel import read_excel
from ensunc.tables.frames import read_parquet
from ensunc.tables.records import read_json
from ensunc.tables.skipped import note_skipped

FORMAT_NAMES = "CSV, TSV, XLSX, JSON or Parquet"
_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson", ".parquet")
_COMPRESSED_SUFFIX = re.compile(r"\.(gz|bz2|xz)$|(?<=\.csv|\.tsv)\.zip$", re.IGNORECASE)
_DECOMPRESSORS: dict[bytes, Callable[[io.BytesIO], object]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ZIP_SIGNATURE = b"PK\x03\x04"
_ARCHIVE_ERRORS = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[\[{\]"\d])')


def is_table(path: object, or_text: bool = False) -> bool:
    """Whether a file is named like a table. Hidden files and spreadsheets' lock files are not."""
    name = _COMPRESSED_SUFFIX.sub("", Path(str(path)).name).lower()
    suffixes = (*_SUFFIXES, ".txt") if or_text else _SUFFIXES
    return name.endswith(suffixes) and not name.startswith((".", "~"))


def choose_tables(names: list[str]) -> list[str]:
    """Pick an archive's tables. Label Studio's storage names each annotation by a bare number."""
    tables = [name for name in names if is_table(name)]
    texts = [name for name in names if is_table(name, or_text=True)]
    return tables or texts or [name for name in names if PurePosixPath(name).name.isdigit()]


def note_other_files(place: str, names: list[str], tables: list[str]) -> None:
    if others := sorted(set(names) - set(tables)):
        note_skipped(f"These other files in {place} are not read: {format_list(others, 5)}.")


def stem(name: str) -> str:
    return PurePosixPath(_COMPRESSED_SUFFIX.sub("", name)).stem


def read_cells(path: Path, sheet: str | None) -> dict[str, Cells]:
    """Read a file's tables, by name. Only a zip can hold more than one."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a {FORMAT_NAMES} file.")
    check_size(str(path), size=path.stat().st_size)
    tables = {}
    cells = 0
    for name, raw in _unpack(path.name, path.read_bytes()).items():
        tables[name] = _parse(name, raw, sheet)
        cells += sum(map(len, tables[name].rows))
        check_size(path.name, cells=cells)
    return tables


def _unpack(name: str, raw: bytes) -> dict[str, bytes]:
    try:
        for signature, opener in _DECOMPRESSORS.items():
            if raw.startswith(signature):
                raw = cast(IO[bytes], opener(io.BytesIO(raw))).read(limits.TABLE_BYTES + 1)
                check_size(name, size=len(raw))
                return {name: raw}
        if not raw.startswith(_ZIP_SIGNATURE) or _is_workbook(name, raw):
            return {name: raw}
        archive = zipfile.ZipFile(io.BytesIO(raw))
        entries = [
            entry
            for entry in archive.namelist()
            if not entry.endswith("/") and "__MACOSX" not in entry
        ]
        tables = choose_tables(entries)
        if not tables and len(entries) != 1:
            raise InputError(f"{name} holds no {FORMAT_NAMES} file. Give the table itself.")
        note_other_files(name, entries, tables or entries)
        return {entry: archive.read(entry) for entry in sorted(tables or entries)}
    except _ARCHIVE_ERRORS as error:
        raise damaged(name, error) from error


def _is_workbook(name: str, raw: bytes) -> bool:
    """Whether a zip is an XLSX file. It also checks the size that the zip unpacks to."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(raw))
    except _ARCHIVE_ERRORS as error:
        raise damaged(name, error) from error
    check_size(name, size=sum(entry.file_size for entry in archive.infolist()))
    return "[Content_Types].xml" in archive.namelist()


def _parse(name: str, raw: bytes, sheet: str | None) -> Cells:
    if not raw:
        return Cells([])
    if raw.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old or locked Excel file. Save it as XLSX or CSV.")
    if (raw.startswith(_ZIP_SIGNATURE) and _is_workbook(name, raw)) or name.lower().endswith(
        ".xlsx"
    ):
        return read_excel(name, raw, sheet)
    if raw.startswith((_ZIP_SIGNATURE, *_DECOMPRESSORS)):
        raise InputError(f"{name} is packed twice, past the limit of once. Unpack it.")
    if raw.startswith(b"PAR1") and b"\0" in raw[:200]:
        return read_parquet(name, raw)
    text = decode(name, raw)
    named_json = "json" in _COMPRESSED_SUFFIX.sub("", name).lower().rpartition(".")[2]
    looks_like_json = _JSON_START.match(text) and text.rstrip()[-1] in "]}"
    if looks_like_json or (named_json and text.strip()):
        return read_json(name, text)
    return read_delimited(name, text)

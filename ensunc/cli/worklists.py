"""The files of `ensunc refer --readers`: one for each reader, to be filled in and read back."""

import argparse
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from ensunc.config.values import parse_list
from ensunc.data.labels import require_unique
from ensunc.errors import InputError, format_count
from ensunc.referral.worklists import check_readers
from ensunc.runs.outputs import check_output
from ensunc.tables.write import write_csv


def parse_readers(text: str) -> dict[str, int]:
    pairs = [item.rpartition("=") for item in parse_list(text)]
    readers = {name.strip(): count.strip() for name, _, count in pairs}
    if len(readers) < len(pairs) or not all(x and y.isdecimal() for x, y in readers.items()):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a list of different names with their capacities, such as Ann=50,Bo=30"
        )
    return {name: int(count) for name, count in readers.items()}


def worklist_files(readers: Mapping[str, int] | None, folder: str | None) -> dict[str, Path]:
    """Name each reader's file, and make sure that none would replace one that is filled in."""
    if readers is None and folder is None:
        return {}
    if readers is None or folder is None:
        raise InputError("Give both --readers Ann=50,Bo=30 and --worklists FOLDER, or neither.")
    check_readers(readers)
    stems = {name: re.sub(r"[^\w -]", "_", name) for name in readers}
    require_unique([stem.casefold() for stem in stems.values()], "The readers' file names")
    files = {name: Path(folder).expanduser() / f"{stem}.csv" for name, stem in stems.items()}
    for file in files.values():
        check_output(file)
        if file.exists():
            raise InputError(
                f"{file} exists, and may hold a reader's grades. Give --worklists a new folder."
            )
    return files


def write_worklists(table: pd.DataFrame, files: Mapping[str, Path], columns: Sequence[str]) -> None:
    """`columns` are left empty, for the reader's grades."""
    for reader, file in files.items():
        rows = table[table["rater"] == reader]
        if len(rows):
            write_csv(rows.assign(**dict.fromkeys(columns, "")), file)
            print(f"{reader} is to read {format_count(len(rows), 'case')}, listed in {file}.")
        else:
            print(f"{reader} has no case to read.")

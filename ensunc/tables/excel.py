"""XLSX workbooks."""

import io
import re
import zipfile
from typing import TYPE_CHECKING

from ensunc.data.labels import cell_text
from ensunc.errors import InputError, format_list, warn
from ensunc.storage.files import damaged
from ensunc.tables.cells import Cells, check_size

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

# openpyxl's fast reader tells neither how far the values reach, nor of merges and formulas.
_FILLED = re.compile(rb'<(?:\w+:)?c\b[^<>]*?\br="([A-Z]+)(\d+)"[^<>]*(?<!/)>(?!</)')
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(rb'<c r="(\w+)"([^<>]*)><f\b[^<>]*>(?:[^<]*</f>)?(?:<v>([^<]*))?')
# Columns further right are moved up to these, so that one far cell costs nothing.
_IN_PLACE = 256


def read_excel(name: str, raw: bytes, sheet: str | None) -> Cells:
    import openpyxl

    sheets: dict[str, list[list[str]]] = {}
    uncalculated: dict[str, list[str]] = {}
    cells = 0
    try:
        book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True)
        archive = zipfile.ZipFile(io.BytesIO(raw))
        for page in book.worksheets:
            if page.title == sheet or (sheet is None and page.sheet_state == "visible"):
                xml = archive.read(page._worksheet_path)
                sheets[page.title] = _rows(name, page, xml, cells)
                cells += sum(map(len, sheets[page.title]))
                uncalculated[page.title] = _uncalculated(
                    xml, bool(book.calculation and book.calculation.fullCalcOnLoad)
                )
    except InputError:
        raise
    except Exception as error:  # openpyxl lets through whatever its XML and zip readers raise.
        raise damaged(name, error) from error
    # A sheet of notes has a single column.
    tables = [
        n
        for n, rows in sheets.items()
        if len(sheets) == 1 or sum(sum(map(bool, r)) > 1 for r in rows) > 1
    ]
    if len(tables) != 1:
        raise InputError(
            f"{name} has {len(tables)} tables where one was expected. Choose from its sheets "
            f"({format_list(book.sheetnames)}) with --sheet, or save that sheet alone."
        )
    if formulas := uncalculated[tables[0]]:
        warn(
            f"{name} holds no results for the formulas in {format_list(formulas, 4)}, which are read "
            "as blank or 0. Open it in a spreadsheet and save it again."
        )
    return Cells(sheets[tables[0]])


def _rows(name: str, page: "ReadOnlyWorksheet", xml: bytes, earlier_cells: int) -> list[list[str]]:
    from openpyxl.utils import column_index_from_string, range_boundaries

    letters, height = set(), 0
    for cell in _FILLED.finditer(xml):
        letters.add(cell[1])
        height = max(height, int(cell[2]))
    filled = {column_index_from_string(each.decode()) - 1 for each in letters}
    width = max(filled, default=-1) + 1
    kept = sorted(filled | set(range(min(width, _IN_PLACE))))
    page.reset_dimensions()  # Some programs record the wrong size, which would cut rows.
    rows, cells = [], earlier_cells
    check_size(name, cells=cells + height * len(kept))
    for row in page.iter_rows(max_row=height or None, max_col=width or None):
        rows.append([_shown(cell) for cell in ([row[j] for j in kept] if kept and row else row)])
        check_size(name, cells=(cells := cells + max(1, len(rows[-1]))))
    for merged in _MERGED.findall(xml):
        left, top, _, bottom = range_boundaries(merged.decode())
        if left <= min(width, _IN_PLACE):
            check_size(name, cells=(cells := cells + min(bottom, height) - top))
            for below in rows[top:bottom]:  # A cell that spans rows holds for each of them.
                below[left - 1] = rows[top - 1][left - 1]
    return rows


def _uncalculated(xml: bytes, written_by_a_program: bool) -> list[str]:
    """Programs that write formulas store no result, or 0 for them all."""
    formulas = _FORMULA.findall(xml)
    all_zero = written_by_a_program and all(value == b"0" for *_, value in formulas)
    return [
        cell.decode()
        for cell, kind, value in formulas
        if all_zero or not (value or b't="str"' in kind)
    ]


def _shown(cell: object) -> str:
    value, style = getattr(cell, "value", None), getattr(cell, "number_format", None) or ""
    text = cell_text(value)
    # An id typed as 007 is stored as 7 with the format 000.
    return text.zfill(len(style)) if text.isdigit() and set(style) == {"0"} else text

"""Read the table in an XLSX workbook."""

import io
import re
import zipfile
from typing import TYPE_CHECKING

from ensunc.data.labels import cell_text
from ensunc.errors import InputError, format_list, warn
from ensunc.storage.files import damaged
from ensunc.tables.cells import Cells, check_size
from ensunc.tables.skipped import note_skipped

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

# openpyxl's read-only mode does not report filled cells, merges or formulas, so we search the XML.
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\b[^<>]*?\br="([A-Z]+)(\d+)"[^<>]*(?<!/)>(?!</)')
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(rb'<c r="(\w+)"([^<>]*)><f\b[^<>]*>(?:[^<]*</f>)?(?:<v>([^<]*))?')
# Empty columns past this one are dropped, so that one distant cell does not make the table huge.
_FIXED_COLUMNS = 256


def read_excel(name: str, raw: bytes, sheet: str | None) -> Cells:
    import openpyxl

    sheets: dict[str, list[list[str]]] = {}
    uncalculated: dict[str, list[str]] = {}
    cells = 0
    try:
        book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True)
        archive = zipfile.ZipFile(io.BytesIO(raw))
        for worksheet in book.worksheets:
            if worksheet.title == sheet or (sheet is None and worksheet.sheet_state == "visible"):
                xml = archive.read(worksheet._worksheet_path)
                sheets[worksheet.title] = _read_rows(name, worksheet, xml, cells)
                cells += sum(map(len, sheets[worksheet.title]))
                uncalculated[worksheet.title] = _uncalculated_cells(
                    xml, bool(book.calculation and book.calculation.fullCalcOnLoad)
                )
    except InputError:
        raise
    except Exception as error:  # openpyxl lets through whatever its XML and zip readers raise.
        raise damaged(name, error) from error
    tables = [title for title, rows in sheets.items() if len(sheets) == 1 or _is_tabular(rows)]
    if len(tables) != 1:
        raise InputError(
            f"{name} has {len(tables)} tables where one was expected. Choose from its sheets "
            f"({format_list(book.sheetnames)}) with `sheet`, or save that sheet alone."
        )
    if others := [title for title in book.sheetnames if title != tables[0]]:
        note_skipped(
            f"Only the sheet {tables[0]} of {name} is read, and not {format_list(others)}."
        )
    if formulas := uncalculated[tables[0]]:
        warn(
            f"{name} holds no results for the formulas in {format_list(formulas, 4)}, which are "
            "read as blank or 0. Open it in a spreadsheet and save it again."
        )
    return Cells(sheets[tables[0]])


def _is_tabular(rows: list[list[str]]) -> bool:
    """Whether at least two rows have several cells. A sheet of notes has a single column."""
    return sum(sum(map(bool, row)) > 1 for row in rows) > 1


def _read_rows(
    name: str, worksheet: "ReadOnlyWorksheet", xml: bytes, earlier_cells: int
) -> list[list[str]]:
    from openpyxl.utils import column_index_from_string, range_boundaries

    column_letters = set()
    height = 0
    for match in _FILLED_CELL.finditer(xml):
        column_letters.add(match[1])
        height = max(height, int(match[2]))
    filled = {column_index_from_string(letters.decode()) - 1 for letters in column_letters}
    width = max(filled, default=-1) + 1
    kept = sorted(filled | set(range(min(width, _FIXED_COLUMNS))))
    worksheet.reset_dimensions()  # Some programs record the wrong size, which would cut rows.
    check_size(name, cells=earlier_cells + height * len(kept))
    rows = []
    cells = earlier_cells
    for row in worksheet.iter_rows(max_row=height or None, max_col=width or None):
        if kept and row:
            row = [row[column] for column in kept]
        rows.append([_displayed_text(cell) for cell in row])
        cells += max(1, len(row))
        check_size(name, cells=cells)
    for merged in _MERGED.findall(xml):
        left, top, _, bottom = range_boundaries(merged.decode())
        if left <= min(width, _FIXED_COLUMNS):
            cells += min(bottom, height) - top
            check_size(name, cells=cells)
            for below in rows[top:bottom]:  # A merged cell's value applies to each of its rows.
                below[left - 1] = rows[top - 1][left - 1]
    return rows


def _uncalculated_cells(xml: bytes, written_by_a_program: bool) -> list[str]:
    """List the formulas without a result. Some programs store none, and others store 0 for all."""
    formulas = _FORMULA.findall(xml)
    all_zero = written_by_a_program and all(value == b"0" for *_, value in formulas)
    return [
        cell.decode()
        for cell, attributes, value in formulas
        if all_zero or not (value or b't="str"' in attributes)
    ]


def _displayed_text(cell: object) -> str:
    text = cell_text(getattr(cell, "value", None))
    style = getattr(cell, "number_format", None) or ""
    # An id typed as 007 is stored as 7 with the format 000.
    return text.zfill(len(style)) if text.isdigit() and set(style) == {"0"} else text

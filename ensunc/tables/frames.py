"""Read DataFrames and Parquet files as the cells of the CSV file that pandas would write."""

import io
import re

import numpy as np
import pandas as pd

from ensunc.data.labels import as_text, cell_text
from ensunc.errors import InputError
from ensunc.storage.files import damaged
from ensunc.tables.cells import Cells, check_size
from ensunc.tables.records import records_to_cells

# What pandas calls a column without a header.
_UNNAMED = re.compile(r"Unnamed: \d+(_level_\d+)?")


def frame_to_cells(name: str, frame: pd.DataFrame) -> Cells:
    index = frame.index
    names = [_header_text(column) for column in frame.columns]
    columns = [frame.iloc[:, position] for position in range(len(names))]
    if index.names != [None] or not index.equals(pd.RangeIndex(len(index))):
        for level, label in reversed(list(enumerate(index.names))):
            if label is None or label not in frame.columns:
                names.insert(0, _header_text(label))
                columns.insert(0, index.get_level_values(level).to_series())
    check_size(name, cells=len(frame) * len(names))
    if any(map(_holds_lists, columns)):
        rows = zip(*columns, strict=True)
        return records_to_cells(name, [dict(zip(names, row, strict=True)) for row in rows])
    orders = {
        label: list(as_text(column.cat.categories))
        for label, column in zip(names, columns, strict=True)
        if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered
    }
    grid = np.empty((len(frame) + 1, len(names)), dtype=object)
    for position, column in enumerate(columns):
        grid[0, position], grid[1:, position] = names[position], _column_text(column)
    return Cells(grid, header=True, orders=orders)


def _header_text(label: object) -> str:
    parts = (cell_text(part) for part in (label if isinstance(label, tuple) else [label]))
    return " ".join(part for part in parts if part and not _UNNAMED.fullmatch(part))


def _holds_lists(column: pd.Series) -> bool:
    return column.dtype == object and isinstance(
        next(iter(column.dropna()), None), list | tuple | dict | np.ndarray
    )


def _column_text(column: pd.Series) -> np.ndarray:
    """Format a column as pandas writes it: dates without 00:00, float32 without extra digits."""
    if column.dtype.kind in "iub" or isinstance(column.dtype, pd.StringDtype):
        codes, distinct = pd.factorize(column, use_na_sentinel=False)  # Far fewer than the rows.
        return as_text(np.asarray(distinct, dtype=object))[codes]
    if column.dtype.kind == "f" and column.dtype.itemsize < 8:
        column = column.astype(str).where(column.notna()).astype(float)
    elif column.dtype.kind in "Mm":
        column = column.astype(str).where(column.notna())
    return as_text(column.to_numpy(dtype=object))


def read_parquet(name: str, raw: bytes) -> Cells:
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(io.BytesIO(raw))
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        check_size(
            name,
            cells=sum(chunk.num_values for chunk in chunks),
            size=sum(chunk.total_uncompressed_size for chunk in chunks),
        )
        # A long text that is stored once can appear in every row, so check again while reading.
        batches = []
        size = 0
        for batch in file.iter_batches(512):
            batches.append(batch)
            size += batch.nbytes
            check_size(name, size=size)
        frame = pyarrow.Table.from_batches(batches, file.schema_arrow).to_pandas(
            integer_object_nulls=True
        )
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise damaged(name, error) from error
    return frame_to_cells(name, frame)

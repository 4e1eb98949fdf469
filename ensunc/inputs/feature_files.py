"""`read_features`: read the features of cases from a table or a NumPy file."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ensunc.data.labels import as_text, normalise_text
from ensunc.errors import InputError, format_list
from ensunc.hints import PathLike
from ensunc.inputs.features import FURTHER, JSON_FIELDS, Features, as_categories, build_features
from ensunc.inputs.images.stores import ID_ARRAYS
from ensunc.storage import limits
from ensunc.storage.files import existing, read_arrays
from ensunc.tables import columns as named
from ensunc.tables.numbers import decimal_mark, numbers
from ensunc.tables.read import Table, Where, read_table, select_rows

# Columns with names like these hold ids, grades, splits or notes, and are never features.
_ROLES = ("case", "rater", "group", "adjudicated", "split")
_RESERVED_NAMES = {"grade", "label", "fold", "index"}.union(*(named.USUAL[role] for role in _ROLES))
_RESERVED_PREFIXES = ("unnamed", "majority", "consensus", "comment", "remark", "note")
_RESERVED_SUFFIXES = ("_id", " id")


def read_features(
    table: Table, *, case: named.Columns = None, where: Where = None, sheet: str | None = None
) -> Features:
    """Read features from a table with a row for each case, or from a NumPy file.

    Columns that are named like ids, groups, splits or grades are not used as features. Blanks and
    categories are kept, and `Ensemble.fit` handles them.

    Parameters
    ----------
    table : path or pandas.DataFrame
        The table, or an NPY or NPZ file. An NPZ file holds the arrays ``features`` and ``case``.
    case : str or list of str, optional
        The column of case ids, or several columns to be joined with "_". The default is a column
        with a usual name, such as "case" or "id".
    where : dict or str, optional
        The rows to keep, as ``{"site": "north"}`` or ``"site=north"``.
    sheet : str, optional
        The sheet to read, if an Excel file has several.

    Returns
    -------
    Features
        ``values`` has the shape (case, feature). ``ids`` and ``columns`` label its axes, and
        ``left_out`` lists the columns that were not used.

    Examples
    --------
    >>> table = pd.DataFrame({"case": ["a", "b"], "size": [1.5, None], "grade": [1, 2]})
    >>> read_features(table).columns
    ['size']
    """
    return load_features(table, case, where, sheet)


@dataclass(frozen=True)
class FeatureTable:
    """A table that is not read until a trained model says which of its columns are categorical."""

    path: PathLike
    case: named.Columns = None
    where: Where = None

    def read(self, categorical: Collection[str]) -> Features:
        return load_features(self.path, self.case, self.where, categorical=categorical)


def load_features(
    table: Table,
    case: named.Columns = None,
    where: Where = None,
    sheet: str | None = None,
    categorical: Collection[str] = (),
) -> Features:
    """Read as `read_features` does, with some columns known to be `categorical`."""
    if not isinstance(table, pd.DataFrame) and existing(table).suffix in (".npz", ".npy"):
        return _read_numpy(table)
    frame = select_rows(read_table(table, sheet=sheet), where, only_present=True)
    has_id_column = named.usual_column(frame, "case") or named.usual_column(frame, "group")
    if not isinstance(table, pd.DataFrame) or case is not None or has_id_column:
        id_columns = named.case_columns(frame, case, or_usual=True)
        named.require_one_row_per_case(frame, id_columns)
        return _parse_columns(frame, id_columns, named.case_ids(frame, id_columns), categorical)

    # The DataFrame's index holds the ids, unless it is unnamed integers, which may be positions.
    index = table.index[frame.index - 1]  # `read_table` numbers the rows from 1.
    if index.name is None and index.dtype.kind == "i":
        features = _parse_columns(frame, [], None, categorical)
        return replace(features, row_labels=index.to_numpy() if index.is_unique else None)
    id_columns = [] if index.name is None else [str(index.name)]
    return _parse_columns(frame, id_columns, as_text(index), categorical)


def _parse_columns(
    frame: pd.DataFrame, id_columns: list[str], ids: np.ndarray | None, categorical: Collection[str]
) -> Features:
    mark = decimal_mark(frame.drop(columns=id_columns))
    categorical = set(map(normalise_text, categorical))
    max_categories = min(limits.CATEGORIES, max(20, len(frame) // 2))
    columns = {}
    categories = {}
    high_cardinality = []
    for name in frame.columns:
        if name in id_columns or _is_reserved(name):
            continue
        values = None if normalise_text(name) in categorical else numbers(frame, name, mark)
        if values is None:
            codes, levels = pd.factorize(as_categories(frame[name]), sort=True)
            if len(levels) > max_categories:
                high_cardinality.append(name)
                continue
            values = np.where(codes < 0, np.nan, codes)
            categories[name] = list(levels)
        columns[name] = values
    named.require_single(frame, columns)
    if columns:
        features = build_features(np.stack(list(columns.values()), axis=1), ids)
    elif high_cardinality:  # A trained model may still know these columns' categories.
        features = Features(np.empty((len(frame), 0), np.float32), ids)
    else:
        raise InputError(
            f"{named.source(frame)} has no feature columns beside ids and grades. Add some."
        )
    fractional = [name for name, values in columns.items() if (values % 1 > 0).any()]
    return replace(
        features,
        columns=list(columns),
        categories=categories,
        left_out=[name for name in frame.columns if name not in columns and name not in id_columns],
        cells={name: frame[name].to_numpy(dtype=object) for name in frame.columns.drop(fractional)},
        high_cardinality=high_cardinality,
    )


def _is_reserved(name: str) -> bool:
    text = normalise_text(name)
    # "rater2" is a rater's column, but "r2" and "r_max" are more likely to be measurements.
    is_abbreviated = text[1:].lstrip("_ .-")[:1].isdigit() or text.startswith("r_")
    if named.RATER_COLUMN.fullmatch(text) and not is_abbreviated:
        return True
    return (
        named.key(name) in _RESERVED_NAMES
        or text.startswith(_RESERVED_PREFIXES)
        or text.endswith(_RESERVED_SUFFIXES)
    )


def _read_numpy(path: PathLike) -> Features:
    arrays = read_arrays(path)
    names = [name for name, values in arrays.items() if values.ndim >= 2]
    if "features" in arrays:
        names = ["features"]
    if len(names) != 1:
        raise InputError(
            f"{path} holds {format_list(arrays)}. Name the (case, feature) array 'features'."
        )
    ids = next((arrays[name] for name in ID_ARRAYS if name in arrays), None)
    values = arrays[names[0]]
    if FURTHER in arrays:
        values = np.hstack([values, arrays[FURTHER]])
    features = build_features(values, ids)
    if "about" not in arrays:
        return features
    about = json.loads(str(arrays["about"]))
    return replace(
        features,
        **{name: about[name] for name in JSON_FIELDS},
        files=as_text(arrays["files"]) if "files" in arrays else None,
        pixels=arrays.get("pixels"),
        residual=arrays.get("residual"),
    )

"""`read_features`: features from a table or a NumPy file."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ensunc.data.labels import as_text, normalise_text
from ensunc.errors import InputError, format_list
from ensunc.hints import PathLike
from ensunc.inputs.features import Features, as_words, from_numbers
from ensunc.inputs.images.stores import ID_ARRAYS
from ensunc.storage import limits
from ensunc.storage.files import existing, read_arrays
from ensunc.tables import columns as named
from ensunc.tables.numbers import decimal_mark, numbers
from ensunc.tables.read import Table, Where, read_table, select_rows

_ROLES = ("case", "rater", "group", "adjudicated", "split")
_NEVER = {name for role in _ROLES for name in named.USUAL[role]} | {
    "grade",
    "label",
    "fold",
    "index",
}


def read_features(
    table: Table, *, case: named.Columns = None, where: Where = None, sheet: str | None = None
) -> Features:
    """Read a table or a DataFrame with a row per case, or a NumPy file.

    An NPZ holds `features` and `case`. Columns named like ids, groups, splits or grades are left
    out, and listed in `.left_out`. Blanks and words are kept for `Ensemble.fit` to handle.

    Args:
        table: The path or DataFrame.
        case: The id column, or several to be joined by "_". By default one with a usual name.
        where: Rows to keep, as {"site": "north"} or "site=north".
        sheet: The Excel sheet, if there are several.

    >>> table = pd.DataFrame({"case": ["a", "b"], "size": [1.5, None], "grade": [1, 2]})
    >>> read_features(table).columns
    ['size']
    """
    return features_in(table, case, where, sheet)


def features_in(
    table: Table,
    case: named.Columns = None,
    where: Where = None,
    sheet: str | None = None,
    words: Collection[str] = (),
) -> Features:
    """`read_features`, where the columns `words` are known to hold categories."""
    if not isinstance(table, pd.DataFrame) and existing(table).suffix in (".npz", ".npy"):
        return _from_numpy(table)
    frame = select_rows(read_table(table, sheet=sheet), where, only_present=True)
    keys, ids, row_labels = _ids_of(table, frame, case)
    mark, worded = decimal_mark(frame.drop(columns=keys)), set(map(normalise_text, words))
    by_name, categories, too_varied = {}, {}, []
    for name in frame.columns:
        if name in keys or _never_a_feature(name):
            continue
        values = None if normalise_text(name) in worded else numbers(frame, name, mark)
        if values is None:
            codes, levels = pd.factorize(as_words(frame[name]), sort=True)
            if len(levels) > min(limits.CATEGORIES, max(20, len(frame) // 2)):
                too_varied.append(name)
                continue
            values, categories[name] = np.where(codes < 0, np.nan, codes), list(levels)
        by_name[name] = values
    named.require_single(frame, by_name)
    if not by_name and not too_varied:
        raise InputError(
            f"{named.source(frame)} has no feature columns beside ids and grades. Add some."
        )
    features = Features(np.empty((len(frame), 0), np.float32), ids)
    if by_name:
        features = from_numbers(np.stack(list(by_name.values()), axis=1), ids)
    fractions = [name for name, values in by_name.items() if (values % 1 > 0).any()]
    return replace(
        features,
        columns=list(by_name),
        categories=categories,
        left_out=[name for name in frame.columns if name not in by_name and name not in keys],
        cells={name: frame[name].to_numpy(dtype=object) for name in frame.columns.drop(fractions)},
        row_labels=row_labels,
        too_varied=too_varied,
    )


def _ids_of(
    table: Table, frame: pd.DataFrame, case: named.Columns
) -> tuple[list[str], np.ndarray | None, np.ndarray | None]:
    """The columns of ids, the ids, and without any the numeric index of a DataFrame."""
    usual = named.usual_column(frame, "case") or named.usual_column(frame, "group")
    if not isinstance(table, pd.DataFrame) or case is not None or usual:
        keys = named.case_columns(frame, case, or_usual=True)
        named.require_one_row_per_case(frame, keys)
        return keys, named.case_ids(frame, keys), None
    index = table.index[frame.index - 1]
    if index.name is not None:
        return [str(index.name)], as_text(index), None
    if index.dtype.kind != "i":
        return [], as_text(index), None
    return [], None, index.to_numpy() if index.is_unique else None


def _never_a_feature(name: str) -> bool:
    text = normalise_text(name)
    person = (
        named.RATER_COLUMN.fullmatch(text)
        and not text[1:].lstrip("_ .-")[:1].isdigit()
        and not text.startswith("r_")
    )
    derived = text.startswith(
        ("unnamed", "majority", "consensus", "comment", "remark", "note")
    ) or text.endswith(("_id", " id"))
    return named.key(name) in _NEVER or bool(person) or derived


def _from_numpy(path: PathLike) -> Features:
    arrays = read_arrays(path)
    names = [key for key, values in arrays.items() if values.ndim >= 2]
    if "features" not in arrays and len(names) != 1:
        raise InputError(
            f"{path} holds {format_list(arrays)}. Name the (case, feature) array 'features'."
        )
    ids = next((arrays[key] for key in ID_ARRAYS if key in arrays), None)
    features = from_numbers(arrays["features" if "features" in arrays else names[0]], ids)
    if "about" not in arrays:
        return features
    about = json.loads(str(arrays["about"]))
    return replace(
        features,
        **{key: about[key] for key in ("columns", "categories", "left_out", "backbone")},
        files=as_text(arrays["files"]) if "files" in arrays else None,
        pixels=arrays.get("pixels"),
        residual=arrays.get("residual"),
    )


@dataclass(frozen=True)
class FeatureTable:
    """A table that is read only once it is known which of its columns hold categories."""

    path: PathLike
    case: named.Columns = None
    where: Where = None

    def read(self, words: Collection[str]) -> Features:
        return features_in(self.path, self.case, self.where, words=words)

"""Put the inputs of one set of cases after those of another, such as a validation set."""

from dataclasses import dataclass, replace

import numpy as np

from ensunc.data.labels import grade_key, normalise_text
from ensunc.errors import InputError, format_list
from ensunc.hints import Rows
from ensunc.inputs.base import Inputs, Parts
from ensunc.inputs.features import Features, decode_categories
from ensunc.inputs.images.collection import Images
from ensunc.inputs.multimodal import MultimodalInputs

_SAME_FORM = "Give the validation inputs in the same form as those of training."


def join_inputs(first: Inputs, second: Inputs) -> Inputs:
    ids = _joined(first.ids, second.ids)
    match first, second:
        case MultimodalInputs(parts=a), MultimodalInputs(parts=b) if a.keys() == b.keys():
            return MultimodalInputs.of({name: join_inputs(a[name], b[name]) for name in a})
        case Images(), Images():
            return _join_images(first, second, ids)
        case Features(), Features():
            return _join_features(first, second, ids)
    kinds = MultimodalInputs | Images | Features
    are_plain = not isinstance(first, kinds) and not isinstance(second, kinds)
    if are_plain and _shapes(first) == _shapes(second):
        return Joined(first, second, np.arange(len(first) + len(second)), ids)
    raise InputError(
        f"Training has {first.describe()}, and `validation` has {second.describe()}. {_SAME_FORM}"
    )


def _joined(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    return None if first is None or second is None else np.concatenate([first, second])


def _shapes(inputs: Inputs) -> dict[str, tuple[int, ...]]:
    return {name: part.shape[1:] for name, part in inputs.batch(np.arange(1)).items()}


@dataclass(frozen=True)
class Joined(Inputs):
    """Two sets of arrays or items, each read from its own source. `rows` count through both."""

    first: Inputs
    second: Inputs
    rows: np.ndarray
    ids: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Rows) -> "Joined":
        return replace(self, rows=self.rows[rows], ids=None if self.ids is None else self.ids[rows])

    def _locate(self, rows: np.ndarray) -> list[tuple[Inputs, np.ndarray]]:
        """Return each source that has any of these rows, with its own positions of them."""
        positions, count = self.rows[rows], len(self.first)
        sources = [
            (self.first, positions[positions < count]),
            (self.second, positions[positions >= count] - count),
        ]
        return [(source, own) for source, own in sources if len(own)]

    def _restore_order(self, rows: np.ndarray) -> np.ndarray:
        return np.argsort(np.argsort(self.rows[rows] >= len(self.first), kind="stable"))

    def batch(self, rows: np.ndarray) -> Parts:
        batches = [source.batch(own) for source, own in self._locate(rows)]
        order = self._restore_order(rows)
        return {name: np.concatenate([b[name] for b in batches])[order] for name in batches[0]}

    def row_hashes(self) -> list[str]:
        rows = np.arange(len(self))
        hashes = [h for source, own in self._locate(rows) for h in source.take(own).row_hashes()]
        return [hashes[row] for row in self._restore_order(rows)]

    def varies(self, row: int) -> bool:
        ((source, own),) = self._locate(np.array([row]))
        return source.varies(int(own[0]))


def _join_images(first: Images, second: Images, ids: np.ndarray | None) -> Images:
    second.decode_options.inherit_from(first.decode_options)  # It refuses another crop or window.
    a, b = first.grouping, second.grouping
    moved = [tuple((store + len(a.stores), index) for store, index in files) for files in b.files]
    grouping = replace(
        a, stores=a.stores + b.stores, files=[*a.files, *moved], names=[*a.names, *b.names]
    )
    return replace(first, grouping=grouping, ids=ids, row_labels=None, is_matched=True)


def _join_features(first: Features, second: Features, ids: np.ndarray | None) -> Features:
    if first.backbone != second.backbone:
        raise InputError(
            "The features of `validation` were not embedded as those of training were. Embed both "
            "with the same settings."
        )
    columns = _matching_columns(first, second)
    values = second.values[:, columns]
    categories = dict(first.categories)
    for j, name in enumerate(first.columns or ()):
        second_name = (second.columns or ())[columns[j]]
        if (name in first.categories) != (second_name in second.categories):
            raise InputError(
                f"{name} holds words in only one of training and `validation`. Correct it."
            )
        if name in first.categories:
            levels = second.categories[second_name]
            categories[name], values[:, j] = _recode(values[:, j], levels, categories[name])
    residual = None
    if first.residual is not None or second.residual is not None:
        residual = np.concatenate([_residual(first), _residual(second)[:, columns]])
    texts = {name: _joined(text, second.column_text(name)) for name, text in first.cells.items()}
    return replace(
        first,
        values=np.concatenate([first.values, values]),
        ids=ids,
        categories=categories,
        files=None,
        pixels=_joined(first.pixels, second.pixels),
        residual=residual,
        cells={name: text for name, text in texts.items() if text is not None},
        row_labels=None,
    )


def _recode(codes: np.ndarray, levels: list[str], known: list[str]) -> tuple[list[str], np.ndarray]:
    """Add any new `levels` to the `known` ones, and number the `codes` by that longer list."""
    by_key = {grade_key(level): level for level in known}
    for level in levels:
        by_key.setdefault(grade_key(level), level)
    places = {key: place for place, key in enumerate(by_key)}
    words = decode_categories(codes, levels)
    return list(by_key.values()), np.array([places[grade_key(w)] if w else np.nan for w in words])


def _matching_columns(first: Features, second: Features) -> list[int]:
    """Return the position in `second` of each column of `first`."""
    width = first.values.shape[1]
    if first.columns is None and second.columns is None and second.values.shape[1] == width:
        return list(range(width))
    if first.columns is None or second.columns is None:
        raise InputError(
            f"Training has {first.describe()}, and `validation` has {second.describe()}. "
            + _SAME_FORM
        )
    positions = {normalise_text(name): j for j, name in enumerate(second.columns)}
    if missing := [name for name in first.columns if normalise_text(name) not in positions]:
        raise InputError(f"The features of `validation` lack {format_list(missing)}. Add them.")
    return [positions[normalise_text(name)] for name in first.columns]


def _residual(features: Features) -> np.ndarray:
    return np.zeros_like(features.values) if features.residual is None else features.residual

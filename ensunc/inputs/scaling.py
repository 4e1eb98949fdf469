"""Features as a network wants them, by statistics of the training cases alone."""

from dataclasses import dataclass, field

import numpy as np

from ensunc.data.labels import grade_key, normalise_text
from ensunc.errors import InputError, NothingToLearn, format_list
from ensunc.inputs.base import hash_rows
from ensunc.inputs.features import Features, as_words
from ensunc.inputs.outliers import GAP, NEGATIVE_CODES, range_without_outliers

# From this many on, unnamed features are taken to share their unit, as an embedding's do.
_WIDE = 128
# The range of a feature, in standard deviations to each side, where none was stored.
_ASSUMED_RANGE = 10


@dataclass(frozen=True)
class FeatureScaler:
    """Standardises numbers, marks and fills blanks, spreads words one-hot and drops constants.

    `numeric`, `blank` and `precise` are places among the training columns. `centre`, `scale`,
    `low` and `high` have an entry for each numeric column, and `blank_share` for each with blanks.
    A `precise` column varies too little beside its size for float32. With `robust`, strays are
    blanks.
    """

    columns: list[str] | None
    width: int
    numeric: list[int]
    centre: list[float]
    scale: list[float]
    blank: list[int]
    levels: dict[str, list[str]]
    low: list[float] | None = None
    high: list[float] | None = None
    blank_share: list[float] | None = None
    precise: list[int] = field(default_factory=list)
    robust: bool = False

    @classmethod
    def fit(cls, features: Features, rows: np.ndarray, robust: bool = False) -> "FeatureScaler":
        training, names = features.take(rows), features.columns
        values = training.values
        words = np.array([name in features.categories for name in names or [""] * values.shape[1]])
        low, high = _ranges(training, ~words & robust)
        if robust:
            for j in range(values.shape[1]):
                exact = training.exact(j)
                values[(exact < low[j]) | (exact > high[j]), j] = np.nan
        known = ~np.isnan(values)
        centre, scale = _moments(values, known)
        varies = (np.fmax.reduce(values) > np.fmin.reduce(values)) & (scale.astype(np.float32) > 0)
        precise = []
        if robust and training.residual is not None:
            step = np.spacing(np.fmax(abs(low), abs(high)).astype(np.float32))
            precise = np.flatnonzero((high > low) & (step > 1e-3 * scale)).tolist()
        for j in precise:
            exact = training.exact(j)[known[:, j]]
            centre[j], scale[j], varies[j] = exact.mean(), exact.std(), True
        levels = {
            name: [
                features.categories[name][int(code)] for code in np.unique(values[known[:, j], j])
            ]
            for j, name in enumerate(names or ())
            if words[j] and varies[j]
        }
        numeric = np.flatnonzero(varies & ~words)
        blank = np.flatnonzero(known.any(0) & ~known.all(0))
        if not len(numeric) and not len(blank) and not levels:
            raise NothingToLearn(
                "Every feature is constant in the training cases. Check the features."
            )
        return cls(
            columns=names,
            width=values.shape[1],
            numeric=numeric.tolist(),
            centre=centre[numeric].tolist(),
            scale=scale[numeric].tolist(),
            blank=blank.tolist(),
            levels=levels,
            low=low[numeric].tolist(),
            high=high[numeric].tolist(),
            blank_share=(1 - known.mean(0))[blank].tolist(),
            precise=precise,
            robust=robust,
        )

    def __call__(self, features: Features) -> np.ndarray:
        numbers, blank = self._standardised(features), self.blanks(features)
        if self.robust:
            strays = self.beyond(features, GAP)
            numbers[strays] = np.nan
            blank[:, self.numeric] |= strays
        parts = [np.nan_to_num(numbers, copy=False), blank[:, self.blank]]
        for name, levels in self.levels.items():
            parts.append(self.level_of(features, name)[:, None] == np.arange(len(levels)))
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _standardised(self, features: Features) -> np.ndarray:
        places = self.places(features)
        centre, scale = np.array(self.centre, np.float32), np.array(self.scale, np.float32)
        numbers = (features.values.take(places[self.numeric], axis=1) - centre) / scale
        for j in self.precise:
            i = self.numeric.index(j)
            numbers[:, i] = (features.exact(places[j]) - self.centre[i]) / self.scale[i]
        return numbers

    def blanks(self, features: Features) -> np.ndarray:
        """(case, training column)."""
        places = self.places(features)
        blank = np.zeros((len(features), self.width), dtype=bool)
        if features.values.size:
            blank = np.isnan(features.values).take(places, axis=1) & (places >= 0)
        for name in self.levels:
            blank[:, (self.columns or []).index(name)] = self.words(features, name) == ""
        return blank

    def beyond(self, features: Features, ranges: float) -> np.ndarray:
        """Which values (case, numeric column) lie this many of its ranges outside a column's.

        A code such as -999 always does, in a column that is never negative.
        """
        centre, scale = np.array(self.centre), np.array(self.scale)
        low = centre - _ASSUMED_RANGE * scale if self.low is None else np.array(self.low)
        high = centre + _ASSUMED_RANGE * scale if self.high is None else np.array(self.high)
        reach = ranges * _widths(low, high, self.columns is None)
        numbers = self._standardised(features)
        below, above = ((limit - centre) / scale for limit in (low - reach, high + reach))
        coded = np.isin(features.values[:, self.places(features)[self.numeric]], NEGATIVE_CODES)
        return (numbers < below) | (numbers > above) | (coded & (low >= 0))

    def words(self, features: Features, name: str) -> np.ndarray:
        """Each case's category in a column that held words in training; "" where it is blank."""
        if (cells := features.text(name)) is not None:
            return np.array([word or "" for word in as_words(cells)], dtype=object)
        place = self.places(features)[(self.columns or []).index(name)]
        values = features.values[:, place]
        categories = features.categories.get(features.columns[place]) if features.columns else None
        if categories is None:  # A batch in which these words all happen to be numbers, or blank.
            return np.array([grade_key(value) for value in features.exact(place).tolist()], object)
        keys = np.array([*map(grade_key, categories), ""], dtype=object)
        return keys[np.nan_to_num(values, nan=-1).astype(int)]

    def level_of(self, features: Features, name: str) -> np.ndarray:
        """Each case's place among a column's training categories, or -1."""
        places = {grade_key(level): place for place, level in enumerate(self.levels[name])}
        return np.array([places.get(word, -1) for word in self.words(features, name)], dtype=int)

    def row_hashes(self, features: Features) -> list[str]:
        """Of the columns in use alone, so that a case is known in any table that holds it."""
        numbers = features.values.take(self.places(features)[self.numeric], axis=1)
        precise = [self.numeric.index(j) for j in self.precise]
        parts = [numbers, self._standardised(features)[:, precise] if precise else numbers[:, :0]]
        parts += [self.level_of(features, name)[:, None] for name in self.levels]
        parts.append(self.blanks(features)[:, self.blank])
        content = np.concatenate(parts, axis=1, dtype=np.float32)
        return hash_rows(np.nan_to_num(content, nan=np.inf) + 0)  # One blank, and one zero.

    def places(self, features: Features) -> np.ndarray:
        """Where each training column is in `features`, or -1: by name if both have names."""
        if self.columns is None or features.columns is None:
            if features.values.shape[1] != self.width:
                raise InputError(
                    f"The model was trained on {self.width} features and these cases have "
                    f"{features.values.shape[1]}. Give the same features."
                )
            return np.arange(self.width)
        have = {normalise_text(name): j for j, name in enumerate(features.columns)}
        worded = set(map(normalise_text, (*features.categories, *features.too_varied)))
        numbers = [self.columns[j] for j in self.numeric]
        if changed := [name for name in numbers if normalise_text(name) in worded]:
            raise InputError(
                f"{format_list(changed)} held numbers in training and now holds words. Correct it."
            )
        used = {*numbers, *(self.columns[j] for j in self.blank), *self.levels}
        if missing := sorted(name for name in used if normalise_text(name) not in {*have, *worded}):
            raise InputError(
                f"The features lack {format_list(missing)}, used in training. Add them."
            )
        return np.array([have.get(normalise_text(name), -1) for name in self.columns])

    def name(self, column: int) -> str:
        return self.columns[column] if self.columns else f"feature {column}"


def _moments(values: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = np.maximum(known.sum(0), 1)
    centre = np.nansum(values, 0, dtype=float) / count
    with np.errstate(over="ignore"):
        squares = (values - centre.astype(np.float32)) ** 2
    scale = np.sqrt(np.nansum(squares, 0, dtype=float) / count)
    # float32 cannot hold the squares of these, such as a dead unit's 1e-33.
    far = (scale < 1e-15) | (scale > 1e15)
    scale[far] = np.sqrt(np.nansum((values[:, far] - centre[far]) ** 2, 0) / count[far])
    return centre, scale


def _ranges(training: Features, without_strays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's lowest and highest value; for some columns, of those that are no strays."""
    lowest, highest = (f.reduce(training.values).astype(float) for f in (np.fmin, np.fmax))
    low, high = lowest.copy(), highest.copy()
    for j in np.flatnonzero(without_strays).tolist():
        exact = training.exact(j)
        lowest[j], highest[j] = np.fmin.reduce(exact), np.fmax.reduce(exact)
        low[j], high[j] = range_without_outliers(exact)
    reach = GAP * _widths(low, high, training.columns is None)
    return (
        np.where((lowest < low - reach) | np.isin(lowest, NEGATIVE_CODES), low, lowest),
        np.where(highest > high + reach, high, highest),
    )


def _widths(low: np.ndarray, high: np.ndarray, unnamed: bool) -> np.ndarray:
    """A unit of an embedding that hardly fired in training may fire as much as the others."""
    widths = high - low
    return np.fmax(widths, np.nanmedian(widths)) if unnamed and len(widths) >= _WIDE else widths

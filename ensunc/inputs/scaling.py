"""`FeatureScaler`: prepare features for a network, using statistics of the training cases alone."""

from dataclasses import dataclass, field

import numpy as np

from ensunc.data.labels import grade_key, normalise_text
from ensunc.errors import InputError, NothingToLearn, format_list
from ensunc.inputs.base import hash_rows
from ensunc.inputs.features import Features, as_categories, decode_categories
from ensunc.inputs.outliers import NEGATIVE_CODES, OUTLIER_MARGIN, range_without_outliers

# This many unnamed features or more are taken to be an embedding, and so to share one scale.
_MIN_EMBEDDING_WIDTH = 128
# Format 1 does not record ranges. They are taken as this many standard deviations to each side.
_ASSUMED_RANGE = 10


@dataclass(frozen=True)
class FeatureScaler:
    """Standardises numbers, fills and flags blanks, one-hot encodes categories, drops constants.

    Saved ensembles store these fields by name.
    """

    # The names and the number of the training columns.
    columns: list[str] | None
    width: int
    # The indices of the numeric columns that vary, with the mean and standard deviation of each.
    numeric: list[int]
    centre: list[float]
    scale: list[float]
    # The indices of the columns that have some blanks. Each gets an indicator column.
    blank: list[int]
    # The categories of each categorical column.
    levels: dict[str, list[str]]
    # The range of each column in `numeric`, and the share of blanks in each column in `blank`.
    low: list[float] | None = None
    high: list[float] | None = None
    blank_share: list[float] | None = None
    # The indices of columns, such as timestamps, that vary too little for float32 to resolve.
    precise: list[int] = field(default_factory=list)
    # Whether outliers are treated as blanks.
    robust: bool = False

    @classmethod
    def fit(cls, features: Features, rows: np.ndarray, robust: bool = False) -> "FeatureScaler":
        training = features.take(rows)
        values = training.values
        width = values.shape[1]
        categorical = {
            j: name for j, name in enumerate(features.columns or ()) if name in features.categories
        }
        is_numeric = ~np.isin(np.arange(width), list(categorical))
        low, high = _find_ranges(training, ignore_outliers=is_numeric & robust)
        if robust:
            for j in range(width):
                exact = training.exact(j)
                values[(exact < low[j]) | (exact > high[j]), j] = np.nan
        known = ~np.isnan(values)
        centre, scale = _mean_and_std(values, known)
        varies = (np.fmax.reduce(values) > np.fmin.reduce(values)) & (scale.astype(np.float32) > 0)

        precise = []
        if robust and training.residual is not None:
            resolution = np.spacing(np.fmax(abs(low), abs(high)).astype(np.float32))
            precise = np.flatnonzero((high > low) & (resolution > 1e-3 * scale)).tolist()
        for j in precise:
            exact = training.exact(j)[known[:, j]]
            centre[j] = exact.mean()
            scale[j] = exact.std()
            varies[j] = True

        levels = {}
        for j, name in categorical.items():
            if varies[j]:
                codes = np.unique(values[known[:, j], j])
                levels[name] = decode_categories(codes, features.categories[name]).tolist()
        numeric = np.flatnonzero(varies & is_numeric)
        blank = np.flatnonzero(known.any(0) & ~known.all(0))
        if not len(numeric) and not len(blank) and not levels:
            raise NothingToLearn(
                "Every feature is constant in the training cases. Check the features."
            )
        return cls(
            columns=features.columns,
            width=width,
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
        """Return the standardised numbers, the indicators of blanks and the one-hot categories."""
        numbers = self._standardise(features)
        has_blanks = self.blank or self.robust
        blanks = self.find_blanks(features) if has_blanks else np.zeros((len(features), 0), bool)
        if self.robust:
            outliers = self.outside_range(features, OUTLIER_MARGIN)
            numbers[outliers] = np.nan
            blanks[:, self.numeric] |= outliers
        if not np.isfinite(numbers).all():
            np.nan_to_num(numbers, copy=False)
        parts = [numbers, blanks[:, self.blank]]
        for name, levels in self.levels.items():
            parts.append(self.encode_categories(features, name)[:, None] == np.arange(len(levels)))
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _numeric_values(self, features: Features) -> np.ndarray:
        return features.values.take(self.locate_columns(features)[self.numeric], axis=1)

    def _standardise(self, features: Features) -> np.ndarray:
        centre = np.array(self.centre, np.float32)
        scale = np.array(self.scale, np.float32)
        numbers = (self._numeric_values(features) - centre) / scale
        positions = self.locate_columns(features)
        for j in self.precise:
            i = self.numeric.index(j)
            numbers[:, i] = (features.exact(positions[j]) - self.centre[i]) / self.scale[i]
        return numbers

    def find_blanks(self, features: Features) -> np.ndarray:
        """Flag the blank cells, as (case, training column)."""
        positions = self.locate_columns(features)
        blanks = np.zeros((len(features), self.width), dtype=bool)
        if features.values.size:
            blanks = np.isnan(features.values).take(positions, axis=1) & (positions >= 0)
        for name in self.levels:
            blanks[:, self.column_index(name)] = self.read_categories(features, name) == ""
        return blanks

    def outside_range(self, features: Features, ranges: float) -> np.ndarray:
        """Flag values (case, numeric column) outside the training range by `ranges` times its size.

        A code such as -999 is always flagged, in a column that was never negative in training.
        """
        centre = np.array(self.centre)
        scale = np.array(self.scale)
        lowest, highest, has_codes = self.limits(ranges)
        numbers = self._standardise(features)
        too_low = numbers < (lowest - centre) / scale
        too_high = numbers > (highest - centre) / scale
        is_code = np.isin(self._numeric_values(features), NEGATIVE_CODES)
        return too_low | too_high | (is_code & has_codes)

    def limits(self, ranges: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each numeric column's widened range, and whether it was never negative."""
        centre = np.array(self.centre)
        scale = np.array(self.scale)
        low = centre - _ASSUMED_RANGE * scale if self.low is None else np.array(self.low)
        high = centre + _ASSUMED_RANGE * scale if self.high is None else np.array(self.high)
        allowance = ranges * _range_widths(low, high, is_unnamed=self.columns is None)
        return low - allowance, high + allowance, low >= 0

    def read_categories(self, features: Features, name: str) -> np.ndarray:
        """Each case's category in a column that was categorical in training. A blank is ""."""
        cells = features.column_text(name)
        if cells is not None:
            return np.array([category or "" for category in as_categories(cells)], dtype=object)
        j = self.locate_columns(features)[self.column_index(name)]
        categories = features.categories.get(features.columns[j]) if features.columns else None
        if categories is None:  # In these cases the categories all happen to be numbers, or blank.
            return np.array([grade_key(value) for value in features.exact(j).tolist()], object)
        return decode_categories(features.values[:, j], list(map(grade_key, categories)))

    def encode_categories(self, features: Features, name: str) -> np.ndarray:
        """Each case's index among a column's training categories, or -1 if it is none of them."""
        codes = {grade_key(level): code for code, level in enumerate(self.levels[name])}
        categories = self.read_categories(features, name)
        return np.array([codes.get(category, -1) for category in categories], dtype=int)

    def row_hashes(self, features: Features) -> list[str]:
        """Hash only the columns in use, so that a case is recognised in any table that holds it."""
        parts = [self._numeric_values(features)]
        if self.precise:
            precise = [self.numeric.index(j) for j in self.precise]
            parts.append(self._standardise(features)[:, precise])
        parts += [self.encode_categories(features, name)[:, None] for name in self.levels]
        parts.append(self.find_blanks(features)[:, self.blank])
        content = np.concatenate(parts, axis=1, dtype=np.float32)
        # NaN and zero each have several bit patterns. Adding 0 turns -0.0 into 0.0.
        return hash_rows(np.nan_to_num(content, nan=np.inf) + 0)

    def locate_columns(self, features: Features) -> np.ndarray:
        """Each training column's index in `features`, or -1. Names are used if both have them."""
        if self.columns is None or features.columns is None:
            if features.values.shape[1] != self.width:
                hint = " If they come from `embed`, try `layers='last'`."
                is_wider_embedding = features.values.shape[1] > self.width >= _MIN_EMBEDDING_WIDTH
                raise InputError(
                    f"The model was trained on {self.width} features and these cases have "
                    f"{features.values.shape[1]}. Give the same features."
                    + (hint if is_wider_embedding else "")
                )
            return np.arange(self.width)
        positions = {normalise_text(name): j for j, name in enumerate(features.columns)}
        text_columns = set(map(normalise_text, (*features.categories, *features.high_cardinality)))
        numeric_names = [self.columns[j] for j in self.numeric]
        if changed := [name for name in numeric_names if normalise_text(name) in text_columns]:
            raise InputError(
                f"{format_list(changed)} held numbers in training and now holds words. Correct it."
            )
        used = {*numeric_names, *(self.columns[j] for j in self.blank), *self.levels}
        present = text_columns.union(positions)
        if missing := sorted(name for name in used if normalise_text(name) not in present):
            raise InputError(
                f"The features lack {format_list(missing)}, used in training. Add them."
            )
        return np.array([positions.get(normalise_text(name), -1) for name in self.columns])

    def column_index(self, name: str) -> int:
        return (self.columns or []).index(name)

    def name(self, column: int) -> str:
        return self.columns[column] if self.columns else f"feature {column}"


def _mean_and_std(values: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = np.maximum(known.sum(0), 1)
    mean = np.nansum(values, 0, dtype=float) / count
    with np.errstate(over="ignore"):
        squares = (values - mean.astype(np.float32)) ** 2
    std = np.sqrt(np.nansum(squares, 0, dtype=float) / count)
    # Squares underflow or overflow in float32 at extreme scales, such as a dead unit's 1e-33.
    extreme = (std < 1e-15) | (std > 1e15)
    std[extreme] = np.sqrt(np.nansum((values[:, extreme] - mean[extreme]) ** 2, 0) / count[extreme])
    return mean, std


def _find_ranges(training: Features, ignore_outliers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's lowest and highest value. `ignore_outliers` has a boolean for each column."""
    minimum = np.fmin.reduce(training.values).astype(float)
    maximum = np.fmax.reduce(training.values).astype(float)
    low = minimum.copy()
    high = maximum.copy()
    for j in np.flatnonzero(ignore_outliers).tolist():
        exact = training.exact(j)
        minimum[j] = np.fmin.reduce(exact)
        maximum[j] = np.fmax.reduce(exact)
        low[j], high[j] = range_without_outliers(exact)
    allowance = OUTLIER_MARGIN * _range_widths(low, high, is_unnamed=training.columns is None)
    has_low_outlier = (minimum < low - allowance) | np.isin(minimum, NEGATIVE_CODES)
    has_high_outlier = maximum > high + allowance
    return np.where(has_low_outlier, low, minimum), np.where(has_high_outlier, high, maximum)


def _range_widths(low: np.ndarray, high: np.ndarray, is_unnamed: bool) -> np.ndarray:
    widths = high - low
    if is_unnamed and len(widths) >= _MIN_EMBEDDING_WIDTH:
        # A unit of an embedding that hardly fired in training may fire as much as the others.
        return np.fmax(widths, np.nanmedian(widths))
    return widths

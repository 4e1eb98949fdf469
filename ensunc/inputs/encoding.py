"""Features as a network wants them, by statistics of the training cases alone."""

from dataclasses import dataclass

import numpy as np

from ensunc.errors import InputError, listing
from ensunc.inputs.features import Features
from ensunc.labels import grade_key, normalise_text


@dataclass(frozen=True)
class Encoder:
    """Standardises numbers, marks and fills blanks, spreads words one-hot and drops constants."""

    columns: list[str] | None
    width: int
    numeric: list[int]
    centre: list[float]
    scale: list[float]
    blank: list[int]
    levels: dict[str, list[str]]

    @classmethod
    def fit(cls, features: Features, rows: np.ndarray) -> "Encoder":
        values, columns = features.values[rows], features.columns
        known = ~np.isnan(values)
        count = np.maximum(known.sum(0), 1)
        centre = np.nansum(values, 0, dtype=float) / count
        scale = np.sqrt(
            np.nansum((values - centre.astype(np.float32)) ** 2, 0, dtype=float) / count
        )
        varies = np.where(known, values, -np.inf).max(0) > np.where(known, values, np.inf).min(0)
        words = np.array([name in features.categories for name in columns or [""] * len(centre)])
        levels = {
            name: [
                features.categories[name][int(code)] for code in np.unique(values[known[:, j], j])
            ]
            for j, name in enumerate(columns or ())
            if words[j] and varies[j]
        }
        numeric, blank = (
            np.flatnonzero(varies & ~words),
            np.flatnonzero(known.any(0) & ~known.all(0)),
        )
        if not len(numeric) and not len(blank) and not levels:
            raise InputError("Every feature is constant in the training cases. Check the features.")
        return cls(
            columns,
            values.shape[1],
            numeric.tolist(),
            centre[numeric].tolist(),
            scale[numeric].tolist(),
            blank.tolist(),
            levels,
        )

    def __call__(self, features: Features) -> np.ndarray:
        place = self._places(features)
        values, names = features.values, features.columns or []
        numbers = (values[:, place[self.numeric]] - np.array(self.centre, np.float32)) / np.array(
            self.scale, np.float32
        )
        parts: list[np.ndarray] = [
            np.nan_to_num(numbers, copy=False),
            np.isnan(values[:, place[self.blank]]),
        ]
        for name, levels in self.levels.items():
            j = place[(self.columns or []).index(name)]
            words = features.categories.get(names[j]) if names else None
            if words is None:  # A batch in which these words all happen to be numbers, or blank.
                text = np.array([grade_key(float(value)) for value in values[:, j]])
            else:
                text = np.array([*map(grade_key, words), ""])[
                    np.nan_to_num(values[:, j], nan=-1).astype(int)
                ]
            parts.append(text[:, None] == np.array([grade_key(level) for level in levels]))
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _places(self, features: Features) -> np.ndarray:
        """Where each training column is in `features`: by name if both have names."""
        if self.columns is None or features.columns is None:
            if features.values.shape[1] != self.width:
                raise InputError(
                    f"The model was trained on {self.width} features and these cases have "
                    f"{features.values.shape[1]}. Give the same features."
                )
            return np.arange(self.width)
        have = {normalise_text(name): j for j, name in enumerate(features.columns)}
        used = {self.columns[j] for j in (*self.numeric, *self.blank)} | set(self.levels)
        if missing := sorted(name for name in used if normalise_text(name) not in have):
            raise InputError(f"The features lack {listing(missing)}, used in training. Add them.")
        worded = set(map(normalise_text, features.categories))
        if changed := [
            self.columns[j] for j in self.numeric if normalise_text(self.columns[j]) in worded
        ]:
            raise InputError(
                f"{listing(changed)} held numbers in training and now holds words. Correct it."
            )
        return np.array([have.get(normalise_text(name), 0) for name in self.columns])

"""Warn of outliers in training, and of new cases whose features differ from the training cases'."""

from collections import Counter

import numpy as np

from ensunc.errors import format_count, format_list, warn
from ensunc.inputs.features import Features
from ensunc.inputs.outliers import OUTLIER_MARGIN
from ensunc.inputs.scaling import FeatureScaler

# A score is doubtful if a value lies outside its training range by this many times that range.
FAR = 1
_MAX_FEATURES_LISTED = 5


def warn_of_outliers(scaler: FeatureScaler, features: Features) -> None:
    """Warn of the values among the training cases that are treated as blanks."""
    outliers = scaler.outside_range(features, OUTLIER_MARGIN)
    if scaler.robust and outliers.any():
        warn(
            "Values far from the rest of their feature are taken for blanks: "
            f"{_describe_values(scaler, features, outliers)}. Correct them or, if they are real, "
            "transform the feature or use `scaling='plain'`."
        )


def warn_of_changes(scaler: FeatureScaler, features: Features) -> None:
    """Warn of new cases with far values, unknown categories or unusually many blanks."""
    out_of_range = scaler.outside_range(features, FAR)
    if out_of_range.any():
        warn(
            "Values lie far outside their range in training, so their cases' scores are doubtful: "
            f"{_describe_values(scaler, features, out_of_range)}. Correct them, or leave them "
            "blank."
        )
    for name, levels in scaler.levels.items():
        categories = scaler.read_categories(features, name)
        is_unknown = (scaler.encode_categories(features, name) < 0) & (categories != "")
        unknown = [
            f'"{category}" in {format_count(count, "case")}'
            for category, count in Counter(categories[is_unknown]).most_common()
        ]
        if unknown:
            warn(
                f"Column {name} has values that no training case had: {format_list(unknown, 5)}. "
                f"They count as none of {format_list(levels)}; correct any that are respelt."
            )
    if often_blank := _describe_new_blanks(scaler, features):
        warn(
            f"Features are blank more often than in training: {format_list(often_blank)}. Their "
            "scores rest on the other features. Fill them in if you can."
        )


def _describe_values(scaler: FeatureScaler, features: Features, flagged: np.ndarray) -> str:
    """List the values that are `flagged` (case, numeric column) by column, with their cases."""
    positions = scaler.locate_columns(features)
    lines = []
    for i in np.flatnonzero(flagged.any(0)):
        column = scaler.numeric[i]
        rows = np.flatnonzero(flagged[:, i])
        values = dict.fromkeys(f"{value:g}" for value in features.values[rows, positions[column]])
        cases = rows if features.ids is None else features.ids[rows]
        lines.append(
            f"{scaler.name(column)} is {format_list(values, 3)} in "
            f"{format_count(len(rows), 'case')} ({format_list(cases, 3)})"
        )
    if len(lines) > _MAX_FEATURES_LISTED:
        lines[_MAX_FEATURES_LISTED:] = [f"and {len(lines) - _MAX_FEATURES_LISTED:,} more features"]
    return "; ".join(lines)


def _describe_new_blanks(scaler: FeatureScaler, features: Features) -> list[str]:
    """List the columns with more blanks than in training, by four binomial standard deviations."""
    cases = len(features)
    counts = scaler.find_blanks(features).sum(0)
    training_shares = np.zeros(scaler.width)
    training_shares[scaler.blank] = scaler.blank_share or 0.5  # Format 1 does not record them.
    categorical = map(scaler.column_index, scaler.levels)
    lines = []
    for column in sorted({*scaler.numeric, *scaler.blank, *categorical}):
        share = training_shares[column]
        if counts[column] > share * cases + 4 * np.sqrt(share * (1 - share) * cases):
            lines.append(
                f"{scaler.name(column)} in {counts[column]:,} of {format_count(cases, 'case')}"
            )
    return lines

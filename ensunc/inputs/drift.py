"""Warnings of features that do not mean what the training cases' did."""

from collections import Counter

import numpy as np

from ensunc.errors import format_count, format_list, warn
from ensunc.inputs.features import Features
from ensunc.inputs.outliers import GAP
from ensunc.inputs.scaling import FeatureScaler

# A value this many of its column's ranges outside that range makes a score doubtful.
FAR = 1


def warn_of_outliers(encoder: FeatureScaler, features: Features) -> None:
    """For the cases of a fit."""
    if where := _where(encoder, features, encoder.beyond(features, GAP) & encoder.robust):
        warn(
            f"Values far from the rest of their feature are taken for blanks: {where}. Correct "
            "them or, if they are real, transform the feature or use --scaling plain (scaling=)."
        )


def warn_of_changes(encoder: FeatureScaler, features: Features) -> None:
    """For new cases."""
    if where := _where(encoder, features, encoder.beyond(features, FAR)):
        warn(
            f"Values lie far outside their range in training, so their cases' scores are "
            f"doubtful: {where}. Correct them, or leave them blank."
        )
    for name in encoder.levels:
        words = encoder.words(features, name)
        unknown = Counter(words[(encoder.level_of(features, name) < 0) & (words != "")])
        if unknown:
            values = (f'"{word}" in {format_count(n, "case")}' for word, n in unknown.most_common())
            warn(
                f"Column {name} has values that no training case had: {format_list(values, 5)}. They "
                f"count as none of {format_list(encoder.levels[name])}; correct any that are respelt."
            )
    if columns := _newly_blank(encoder, features):
        warn(
            f"Features are blank more often than in training: {format_list(columns)}. Their scores "
            "rest on the other features. Fill them in if you can."
        )


def _where(encoder: FeatureScaler, features: Features, chosen: np.ndarray) -> str:
    """The chosen values (case, numeric column) by column, with their cases."""
    places, lines = encoder.places(features), []
    for i in np.flatnonzero(chosen.any(0)):
        rows, column = np.flatnonzero(chosen[:, i]), encoder.numeric[i]
        values = dict.fromkeys(f"{value:g}" for value in features.values[rows, places[column]])
        cases = format_list(rows if features.ids is None else features.ids[rows], 3)
        lines.append(
            f"{encoder.name(column)} is {format_list(values, 3)} in {format_count(len(rows), 'case')} "
            f"({cases})"
        )
    more = f"; and {len(lines) - 5:,} more features" if len(lines) > 5 else ""
    return "; ".join(lines[:5]) + more


def _newly_blank(encoder: FeatureScaler, features: Features) -> list[str]:
    counts, cases = encoder.blanks(features).sum(0), len(features)
    shares = dict(
        zip(encoder.blank, encoder.blank_share or [0.5] * len(encoder.blank), strict=True)
    )
    worded = [(encoder.columns or []).index(name) for name in encoder.levels]
    lines = []
    for column in sorted({*encoder.numeric, *encoder.blank, *worded}):
        share = shares.get(column, 0.0)
        usual = share * cases + 4 * np.sqrt(share * (1 - share) * cases)
        if counts[column] > usual:
            lines.append(
                f"{encoder.name(column)} in {counts[column]:,} of {format_count(cases, 'case')}"
            )
    return lines

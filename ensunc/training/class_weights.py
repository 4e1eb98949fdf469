"""A setting's class weights as a number for each class that a method predicts."""

from collections.abc import Mapping

import numpy as np

from ensunc.data.labels import grade_key
from ensunc.errors import InputError, format_list
from ensunc.objectives.base import Objective
from ensunc.predictions.layout import LOW_HIGH, Layout


def class_weights(objective: Objective, targets: np.ndarray) -> np.ndarray | None:
    """Scaled so that the training cases, which have these `targets`, weigh 1 on average."""
    asked = objective.settings.class_weights
    if asked is None:
        return None
    shares = objective.class_shares(targets).sum(0)
    shares = shares / shares.sum()
    grades = objective.scale.labels or [str(place) for place in range(objective.scale.size)]
    classes = list(LOW_HIGH) if objective.layout is Layout.LOW_HIGH else grades
    if isinstance(asked, str):
        weights = 1 / np.where(shares > 0, shares, shares.max())
    elif isinstance(asked, Mapping):
        # One dict serves a whole study, so it may name another method's classes.
        by_key = {grade_key(name): weight for name, weight in asked.items()}
        if unknown := by_key.keys() - {*map(grade_key, grades), *LOW_HIGH}:
            raise InputError(
                f"class_weights names {format_list(sorted(unknown))}. Use the grades "
                f"({format_list(grades)}), or for dup low and high."
            )
        weights = np.array([by_key.get(grade_key(name), 1.0) for name in classes])
    elif len(asked) == len(classes):
        weights = np.array(asked)
    else:
        raise InputError(
            f"There are {len(asked)} class_weights, and {objective.settings.method} has the "
            f"classes {format_list(classes)}. Give one each, or give them by name."
        )
    return weights / (shares @ weights)

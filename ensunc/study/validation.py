"""A study's separate validation set, which may also hold its test cases."""

from collections.abc import Mapping
from functools import partial
from typing import cast

import numpy as np
import xarray as xr

from ensunc.config.settings import Settings
from ensunc.config.study import StudyConfig
from ensunc.errors import InputError
from ensunc.grades.shared_split import Findings, as_findings, split_together
from ensunc.inputs.adapt import InputsLike, categorical_columns
from ensunc.inputs.base import Inputs
from ensunc.inputs.images.read import ImagesLike
from ensunc.inputs.validation import require_pair, warn_if_random, with_validation_set
from ensunc.study.inputs import read_inputs
from ensunc.study.splits import split_anew


def add_validation_set(
    config: StudyConfig, inputs: Inputs, findings: Findings
) -> tuple[Inputs, Findings]:
    """If no case is marked for testing, a fifth of the training groups is."""
    assert config.validation is not None
    require_pair(config.validation)
    x, grades = config.validation
    held_out_inputs, held_out = _read_like(inputs, x, config), as_findings(grades)
    of_first_finding = [next(iter(each.values())) for each in (findings, held_out)]
    if not any("split" in ds and "test" in ds["split"].values for ds in of_first_finding):
        findings = split_together(findings, partial(_add_test_cases, settings=config.settings))
    return with_validation_set(inputs, findings, held_out_inputs, held_out, may_test=True)


def _read_like(training: Inputs, x: InputsLike, config: StudyConfig) -> Inputs:
    kinds = [name for name in ("images", "features") if getattr(config, name) is not None]
    given = {kinds[0]: x} if len(kinds) == 1 else x
    if not isinstance(given, Mapping) or set(given) != set(kinds):
        raise InputError(
            "The study has images and features, so give the inputs of `validation` as "
            '{"images": ..., "features": ...}.'
        )
    images, is_custom = cast(ImagesLike | None, given.get("images")), config.settings.is_custom
    return read_inputs(images, given.get("features"), is_custom, categorical_columns(training))


def _add_test_cases(grades: xr.Dataset, settings: Settings) -> xr.Dataset:
    grades = split_anew(grades.drop_vars(["split", "fold"], errors="ignore"), 0, settings)
    parts = grades["split"].values
    return grades.assign(split=("case", np.where(parts == "validation", "train", parts)))


def warn_if_held_out_vary(inputs: Inputs, grades: xr.Dataset) -> None:
    split = grades["split"].values if "split" in grades else np.full(len(inputs), "test")
    rows = [np.flatnonzero(split == part)[:4] for part in ("test", "validation")]
    warn_if_random(
        inputs,
        np.concatenate(rows),
        "Held-out cases are then transformed too, which distorts the results. Give the transforms "
        "as `augment`, or give the validation and test cases as `validation`, in a Dataset "
        "without them.",
    )

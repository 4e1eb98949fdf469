"""A separate validation set, and a warning for held-out inputs that are transformed at random."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import xarray as xr

from ensunc.data.labels import as_text
from ensunc.errors import InputError, prefix_messages, warn
from ensunc.grades.joined import join_findings, joined_ids
from ensunc.grades.shared_split import Findings
from ensunc.inputs.adapt import select_graded
from ensunc.inputs.base import Inputs
from ensunc.inputs.joined import join_inputs

_CASES_TO_TRY = 8
_SHARED_BY_CHANCE = 0.05


def require_pair(validation: object) -> None:
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise InputError(
            "`validation` must be a pair (inputs, grades), each in the form that training has. To "
            "set aside some of the same inputs, give the grades a column split."
        )


def refuse_validation_set(validation: object) -> None:
    if validation is not None:
        raise InputError(
            "`validation` cannot be used with masks. Give all the cases together, with a column "
            "split that says train or validation."
        )


def with_validation_set(
    inputs: Inputs,
    findings: Findings,
    held_out_inputs: Inputs,
    held_out: Findings,
    may_test: bool = False,
) -> tuple[Inputs, Findings]:
    """Append the validation set. With `may_test`, its cases that are marked "test" stay so."""
    inputs = select_graded(inputs, next(iter(findings.values())))
    with prefix_messages("`validation`"):
        held_out_inputs = select_graded(held_out_inputs, next(iter(held_out.values())))
    if inputs.ids is not None and held_out_inputs.ids is not None:
        joined_ids(inputs.ids, held_out_inputs.ids)

    def as_training(grades: xr.Dataset) -> xr.Dataset:
        return grades.assign(split=("case", _split_of(grades, "train")))

    def as_held_out(grades: xr.Dataset) -> xr.Dataset:
        is_test = (_split_of(grades, "validation") == "test") & may_test
        return grades.assign(split=("case", as_text(np.where(is_test, "test", "validation"))))

    joined = join_findings(
        {name: as_training(grades) for name, grades in findings.items()},
        {name: as_held_out(grades) for name, grades in held_out.items()},
    )
    joined_inputs = join_inputs(inputs, held_out_inputs)
    if "case" not in next(iter(joined.values())).coords:
        _require_new_content(inputs, held_out_inputs)
    return joined_inputs, joined


def _require_new_content(training: Inputs, held_out: Inputs) -> None:
    """Inputs that take few values are equal by chance, about as often as they are in training."""
    counts = Counter(training.row_hashes())
    by_chance = sum(count for count in counts.values() if count > 1) / len(training)
    shared = sum(content in counts for content in held_out.row_hashes())
    if shared > (2 * by_chance + _SHARED_BY_CHANCE) * len(held_out):
        raise InputError(
            f"{shared:,} of the {len(held_out):,} cases of `validation` have the same inputs as a "
            "training case. Remove them from one set or, if they are other cases, give both ids."
        )


def _split_of(grades: xr.Dataset, default: str) -> np.ndarray:
    return as_text(
        grades["split"].values if "split" in grades else [default] * grades.sizes["case"]
    )


def warn_if_random(inputs: Inputs, rows: Sequence[int] | np.ndarray, advice: str) -> None:
    """`rows` are cases that are to be predicted, and so should be the same at every reading."""
    if any(inputs.varies(int(row)) for row in rows[:_CASES_TO_TRY]):
        warn(f"The Dataset gives other values each time an item is read. {advice}")

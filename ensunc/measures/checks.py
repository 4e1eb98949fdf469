"""Check and normalise arrays of probabilities."""

from collections.abc import Sequence

import numpy as np

from ensunc.errors import InputError

Names = Sequence[object] | np.ndarray | None


def sum_tolerance(classes: int) -> float:
    """How far from 1 a row may sum: what rounding to two decimals can do, up to 0.1."""
    return min(0.1, 0.005 * classes + 0.006)


def place(member: int, case: int, members: Names, cases: Names) -> str:
    member_name = member if members is None else members[member]
    case_name = case if cases is None else cases[case]
    return f"member {member_name}, case {case_name}"


def row_sums(p: np.ndarray, members: Names, cases: Names) -> np.ndarray:
    """The sums of a (member, case, class) array, after checking that it holds probabilities."""
    sums = np.einsum("mnc->mn", p, dtype=float)
    bad = ~(np.abs(sums - 1) <= sum_tolerance(p.shape[-1]))
    if not bad.any() and not (p.size and p.min() < 0):
        return sums
    member, case = np.argwhere(bad | (p < 0).any(-1))[0]
    row = p[member, case]
    location = place(member, case, members, cases)
    if not np.isfinite(row).all():
        raise InputError(
            f"The prediction of {location} is NaN or infinite. Repair or drop that member or case."
        )
    raise InputError(
        f"The values of {location} run from {row.min():.3g} to {row.max():.3g} and sum to "
        f"{row.sum():.3g}, so they are not probabilities. If they are logits, convert them "
        "with ensunc.from_arrays(logits=...), or read their file with `logits=True`. Also check "
        "that the axes are (member, case, class), followed by any axes of pixels."
    )


def normalised(p: np.ndarray, members: Names, cases: Names) -> np.ndarray:
    """A float64 copy whose rows sum to 1."""
    return p / row_sums(p, members, cases)[..., None]


def softmax(logits: np.ndarray) -> np.ndarray:
    shifted = np.exp(logits - logits.max(-1, keepdims=True))
    return shifted / shifted.sum(-1, keepdims=True)


def identical_members(p: np.ndarray) -> list[list[int]]:
    """Sets of members whose predictions are identical."""
    by_sample: dict[bytes, list[int]] = {}
    for member in range(len(p)):
        by_sample.setdefault(p[member, :: max(1, p.shape[1] // 32)].tobytes(), []).append(member)
    sets = [
        [first, *(other for other in rest if np.array_equal(p[first], p[other]))]
        for first, *rest in by_sample.values()
    ]
    return [identical for identical in sets if len(identical) > 1]

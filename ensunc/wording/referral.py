"""The sentence that states what a referral list guarantees about missed disputes."""

from collections.abc import Sequence

from ensunc.errors import format_count
from ensunc.wording.names import TARGETS


def describe_guarantee(
    *,
    miss: float,
    groups: int,
    share_referred: float,
    targets: Sequence[str],
    unread_cases: int,
    tolerance: float | None,
) -> str:
    """`groups` and `share_referred` describe the cases that the cut-off was calibrated on."""
    outcomes = " or ".join(TARGETS.get(name, name) for name in dict.fromkeys(targets))
    if tolerance is not None:
        outcomes = f"two measurements differ by more than {tolerance:.4g}"
    text = (
        f"On average, this threshold misses at most {100 * miss:g}% of disagreements, where a "
        f"disagreement means that {outcomes}. A single batch can miss more. The threshold was set "
        f"on {groups:,} patients or other groups, and refers {share_referred:.0%} of their cases. "
        "The guarantee holds for new groups like those, none of which has more disagreements than "
        "the most among them."
    )
    if unread_cases:
        text += (
            f" The list also refers {format_count(unread_cases, 'case')} without a first reading."
        )
    return text

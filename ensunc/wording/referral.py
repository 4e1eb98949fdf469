"""The sentence that states what a referral list guarantees about missed disputes."""

from collections.abc import Sequence

from ensunc.errors import format_count


def describe_guarantee(
    *, miss: float, groups: int, share_referred: float, targets: Sequence[str], unread_cases: int
) -> str:
    """`groups` and `share_referred` describe the cases that the cut-off was calibrated on."""
    text = (
        f"In new groups like the {groups:,} that set the cut-off, with no more disputes each than "
        f"the most among them, this misses on average at most {100 * miss:g}% of disputes "
        f"({', '.join(dict.fromkeys(targets))}). It takes {share_referred:.0%} of their cases. A "
        "single batch can miss more."
    )
    if unread_cases:
        text += f" Referred too: {format_count(unread_cases, 'case')} without a first reading."
    return text

import numpy as np
import xarray as xr

import ensunc
from ensunc.evaluate.all_targets import choose_score


def test_the_default_score_is_replaced_only_by_a_significantly_better_one(rng):
    high = rng.random(300) < 0.5
    grades = xr.Dataset({"votes": (("case", "grade"), np.stack([2 - high, high], 1))})

    def choice(signal):
        scores = {"panel": 0.3 * high + rng.random(300), "dup": signal * high + rng.random(300)}
        sets = {
            n: ensunc.from_arrays(positive=[s / 2], method="dup").assign(
                split=("case", ["validation"] * 300)
            )
            for n, s in scores.items()
        }
        return choose_score(sets, grades, "disagree", None, 0)

    assert (choice(0.32), choice(0.8)) == ("panel", "dup")

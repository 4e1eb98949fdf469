import numpy as np
import pytest
from helpers import MIXTURE, votes_for
from matplotlib.figure import Figure

import ensunc
from ensunc.evaluate import decision
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.scored import score_cases


def test_budget_curve_and_split_panel_auc(rng):
    high = np.arange(100) < 20
    curves = decision.budget_curves(
        score_cases(align_held_out({"best": high, "flat": np.ones(100)}, votes_for(high))),
        ["best", "flat"],
    )
    np.testing.assert_allclose(curves.caught.sel(budget=[0.1, 0.2]), [[0.5, 1], [0.1, 0.2]])
    votes = rng.multinomial(40, rng.dirichlet([0.2, 0.2], 300))
    half = decision.split_panel_auc(
        score_cases(align_held_out({"s": rng.random(300)}, votes), "pairs"), "s"
    )
    assert (
        half["raters_auc"] > 0.8
        and abs(half["score_auc"] - 0.5) < 0.07
        and half["panel_size"] == 20
    )


@pytest.mark.parametrize(
    ("panel_size", "target"),
    [(5, "disagree"), (5, "pairs"), ([2, 2, 3, 4, 5], "pairs"), ([2, 2, 3, 4, 5], "disagree")],
)
def test_the_exact_model_is_calibrated(panel_size, target):
    x, votes = MIXTURE.sample(20_000, np.resize(panel_size, 20_000))
    exact = MIXTURE.truth(x, raters=np.min(panel_size).item())
    ax = ensunc.plot.calibration({"exact": exact}, votes, target=target, ax=Figure().subplots())
    predicted, observed = ax.lines[1].get_data()
    assert np.ptp(predicted) > 0.05
    np.testing.assert_allclose(observed, predicted, atol=0.025)

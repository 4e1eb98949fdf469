import numpy as np
import pytest
from matplotlib import pyplot

import ensunc
from ensunc import plot


def test_plots_draw_the_numbers_and_keep_text_as_text(run):
    results = run.results
    scores = {"_$a^$": results["dup"]}
    x, y = plot.roc(scores).lines[1].get_data()
    assert (np.diff(x) * (y[1:] + y[:-1]) / 2).sum() == pytest.approx(ensunc.compare(scores).auc[0])
    assert len(plot.budget(scores).get_legend().texts) == 3
    assert len(plot.calibration(results).lines) == 4
    points = (
        plot.against_epistemic(results["dup"], results["uvc"], run.grades)
        .collections[0]
        .get_offsets()
    )
    np.testing.assert_allclose(np.sort(points[:, 1]), np.sort(ensunc.score(results["dup"])))
    assert len(plot.split(results["panel"], measure="disagree").collections) == 3
    ds = results["uvc"].isel(case=[0]).assign_coords(case=["$a^$"])
    heights = [bar.get_height() for bar in plot.members(ds, "$a^$").patches]
    np.testing.assert_allclose(heights, ds.probability.mean("member")[0])
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()
    pyplot.close("all")


def test_no_legend_covers_data(run):
    results = run.results
    ds = results["uvc"]
    for ax in (
        *(draw(results) for draw in (plot.roc, plot.budget, plot.calibration)),
        *(draw(ds) for draw in (plot.split, plot.reliability, plot.risk_coverage)),
        plot.members(ds, ds.case.values[-1]),
    ):
        ax.figure.canvas.draw()
        assert not ax.get_legend().get_window_extent().overlaps(ax.get_window_extent())
    pyplot.close("all")

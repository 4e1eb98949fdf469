import os
import shutil

import numpy as np
import pytest
from matplotlib import pyplot

import ensunc

BROWSER = os.environ.get("ENSUNC_BROWSER") or next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)


@pytest.mark.skipif(
    not BROWSER and not os.environ.get("CI"), reason="needs Chromium: set ENSUNC_BROWSER"
)
def test_in_a_browser(run):
    from playwright.sync_api import sync_playwright

    requests = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto((run.folder / "report.html").as_uri())
        page.locator("summary").first.click()
        for width in (1280, 375):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(
            "document.images.length > 5 && [...document.images].every(i => i.naturalWidth)"
        )
        assert "against 10% at random" in page.locator(".lead").first.inner_text()
        assert page.locator("script, i").count() == 0
        text = page.inner_text("body")
    for words in (
        "<script>alert(1)</script>",
        "<i>r1</i>",
        "<b>low</b>",
        "luck of training",
        "Fleiss",
        "not a medical device",
    ):
        assert words in text
    assert len([url for url in requests if not url.startswith("data:")]) == 1


def test_a_report_of_ones_own_scores(run, tmp_path):
    scores = {"$a^$": run.results["uvc"], "<u>mine</u>": ensunc.score(run.results["dup"])}
    page = ensunc.write_report(scores, run.grades, out=tmp_path / "r.html", by="site").read_text()
    assert "&lt;u&gt;mine" in page and "<u>" not in page and "north" in page
    with pytest.raises(ValueError, match="no case column"):
        ensunc.write_report(run.folder, out=tmp_path / "r.html", by="scanner")


def test_plots_draw_the_numbers_and_keep_text_as_text(run):
    found, plot = run.results, ensunc.plot
    scores = {"_$a^$": found["dup"]}
    x, y = plot.roc(scores).lines[1].get_data()
    assert (np.diff(x) * (y[1:] + y[:-1]) / 2).sum() == pytest.approx(ensunc.compare(scores).auc[0])
    assert len(plot.budget(scores).get_legend().texts) == 3
    assert len(plot.calibration(found).lines) == 4
    points = (
        plot.against_epistemic(found["dup"], found["uvc"], run.grades).collections[0].get_offsets()
    )
    np.testing.assert_allclose(np.sort(points[:, 1]), np.sort(ensunc.score(found["dup"])))
    assert len(plot.split(found["panel"], measure="disagree").collections) == 3
    ds = found["uvc"].isel(case=[0]).assign_coords(case=["$a^$"])
    heights = [bar.get_height() for bar in plot.members(ds, "$a^$").patches]
    np.testing.assert_allclose(heights, ds.probability.mean("member")[0])
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()
    pyplot.close("all")

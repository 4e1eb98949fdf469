import os
import shutil

import pytest
from helpers import votes_for
from matplotlib.figure import Figure

import ensunc
from ensunc.report import pictures

BROWSER = os.environ.get("ENSUNC_BROWSER") or next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)


@pytest.mark.slow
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
        assert page.locator("#central tr").count() == 6 and "Unfamiliar" in page.inner_text(
            "#answer"
        )
        assert "curve" in page.inner_text("#advice") or "improving" in page.inner_text("#advice")
        assert "uvc_epistemic" in page.inner_text("body") and "dup_total" not in page.inner_text(
            "body"
        )
        page.locator("summary").first.click()
        assert "dup_total" in page.inner_text("body")
        for width in (1280, 375):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(
            "document.images.length > 5 && [...document.images].every(i => i.naturalWidth)"
        )
        assert "against 10% at random" in page.locator(".lead").first.inner_text()
        assert page.locator("script, i").count() == 0
        text = page.inner_text("body")
    for expected in (
        "<script>alert(1)</script>",
        "<i>r1</i>",
        "<b>low</b>",
        "luck of training",
        "Fleiss",
        "not a medical device",
    ):
        assert expected in text
    assert len([url for url in requests if not url.startswith("data:")]) == 1


@pytest.mark.slow
@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_a_report_of_ones_own_scores(run, tmp_path):
    scores = {"$a^$": run.results["uvc"], "<u>mine</u>": ensunc.score(run.results["dup"])}
    page = ensunc.write_report(scores, run.grades, out=tmp_path / "r.html", by="site").read_text()
    assert "&lt;u&gt;mine" in page and "<u>" not in page and "north" in page
    with pytest.raises(ValueError, match="no case column"):
        ensunc.write_report(run.folder, out=tmp_path / "r.html", by="scanner")


def test_margins_are_those_of_tight_layout():
    scores, votes = {"a long name": [0.1, 0.9]}, [[2, 0], [1, 1]]
    ours, theirs = (ensunc.plot.roc(scores, votes, ax=Figure().subplots()) for _ in range(2))
    pictures._fit_margins(ours.figure)
    theirs.figure.tight_layout(pad=0.4)
    assert ours.get_position().bounds == pytest.approx(theirs.get_position().bounds)


@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_columns_past_the_thirtieth_are_named_and_can_be_asked_for(tmp_path, rng):
    high = rng.integers(2, size=60)
    grades = votes_for(high, **{f"flag{i}": rng.integers(2, size=60) for i in range(33)})
    page = ensunc.write_report({"mine": high}, grades, out=tmp_path / "a.html").read_text()
    assert "<th>flag29</th>" in page and "<th>flag30</th>" not in page
    assert "3 further columns" in page and "flag30, flag31, flag32" in page
    asked = ensunc.write_report({"mine": high}, grades, out=tmp_path / "a.html", by="flag32")
    assert "<th>flag32</th>" in asked.read_text()

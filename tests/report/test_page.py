import html
import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import votes_for
from matplotlib.figure import Figure

import ensunc
from ensunc.report import pictures
from ensunc.wording.answers import QUESTIONS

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
        assert page.locator("h2").all_inner_texts()[:5] == [
            f"{number}. {question}" for number, question in enumerate(QUESTIONS, 1)
        ]
        assert page.locator(".answer > figure > img:visible").count() >= 4
        visible = page.inner_text("body")
        assert 600 < len(visible.split()) < 1200
        assert not re.search(r"\b(uvc|dup|noise|withheld|aleatoric)\b", visible)
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        for width in (1280, 375):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(
            "document.images.length > 5 && [...document.images].every(i => i.naturalWidth)"
        )
        assert "a random 10% would hold 10%" in page.inner_text("#question-4 .lead")
        assert page.locator("script, i").count() == 0
        text = page.inner_text("body")
    for expected in (
        "<script>alert(1)</script>",
        "<i>r1</i>",
        "<b>low</b>",
        "chance in training",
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


def shown_text(page):
    """The words that a reader sees before they unfold anything."""
    page = re.sub(r"<style>.*?</style>", "", page, flags=re.DOTALL)
    innermost = r"<details[^>]*>\s*<summary>([^<]*)</summary>(?:(?!<details).)*?</details>"
    while "<details" in page:
        page = re.sub(innermost, r" \1 ", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


@pytest.mark.slow
def test_the_same_study_gives_the_same_bytes_and_its_own_figures(run, tmp_path):
    page = ensunc.write_report(run.folder, out=tmp_path / "again.html").read_text("utf-8")
    assert page == (run.folder / "report.html").read_text("utf-8")
    text, method = shown_text(page), run.chosen["unread"]
    table = ensunc.compare({method: run.results[method]}, run.grades).sel(score=method)
    assert f"an AUC of {table.auc:.2f} (95% CI {table.low:.2f} to {table.high:.2f})" in text
    votes = run.grades.votes.values[run.grades.votes.values.sum(1) > 1]
    size = votes.sum(1)
    differ = 1 - (votes * (votes - 1)).sum(1) / (size * (size - 1))
    assert f"gave different grades in {differ.mean():.0%} (" in text
    for setting in ("900 cases from 300 patients", "ensemble of 2 networks", "at most 30 epochs"):
        assert setting in text.partition("Methods We analysed")[2]


@pytest.mark.slow
@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_useless_features_get_no_claim_and_no_advice(tmp_path, rng):
    votes = rng.multinomial(3, rng.dirichlet([1, 1, 1], 2500))
    options = {"methods": ["uvc"], "members": 2, "quiet": True}
    ensunc.run_study(votes, tmp_path, features=rng.normal(size=(2500, 30)), **options)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Not from these data" in page and "Reread the cases" not in page
    assert "cannot show whether more cases would help" in page and "should help" not in page


@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
@pytest.mark.parametrize(("rate", "advice"), [(0.2, "Reread the cases"), (0.8, "gains little")])
def test_rereading_is_advised_only_if_it_gains_much(rate, advice, tmp_path, rng):
    high = 1 * (rng.random(1000) < rate)
    page = ensunc.write_report({"mine": high}, votes_for(high), out=tmp_path / "r.html").read_text()
    assert advice in page and "that had more readings" not in page


@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_tie_breaks_get_one_caution(tmp_path, rng):
    first_two = rng.multinomial(2, [0.7, 0.3], 600)
    third = rng.multinomial(1, [0.7, 0.3], 600) * (first_two.max(1) == 1)[:, None]
    ensunc.write_report({"mine": rng.random(600)}, first_two + third, out=tmp_path / "r.html")
    assert shown_text((tmp_path / "r.html").read_text()).count("that had more readings.") == 1


@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_many_findings_get_one_pooled_answer(tmp_path, rng):
    names, logits = [f"sign{i}" for i in range(12)], 2 * rng.normal(size=(300, 12))
    seen = 1 * (logits.repeat(3, 0) > rng.logistic(size=(900, 12)))
    table = pd.DataFrame(seen, columns=names).assign(case=np.arange(300).repeat(3))
    grades = ensunc.read_grades(table, findings=names)
    members = logits + rng.normal(size=(3, 300, 12))
    tree = ensunc.from_arrays(logits=members, findings=names, cases=range(300))
    page = ensunc.write_report({"mine": tree}, grades, out=tmp_path / "r.html").read_text("utf-8")
    compared = ensunc.compare({"mine": tree}, grades, resamples=0)
    mean = np.mean([compared[name].auc.sel(score="mine") for name in names])
    text = shown_text(page)
    assert f"a mean AUC of {mean:.2f} (95% CI" in text and len(text.split()) < 2000

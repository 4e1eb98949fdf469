import numpy as np
import pandas as pd
import pytest
import xarray as xr
from designs import Design
from scipy.special import expit
from scipy.stats import binomtest

import ensunc
from ensunc.measures.survey import priority_sample, weighted_proportion


def overconfident(cases=3000, per_group=1, seed=0):
    """Labels with several times the errors that they state, and their true grades by case."""
    rng = np.random.default_rng(seed)
    group = np.arange(cases) // per_group
    log_odds = rng.normal(-5, 2, cases // per_group)[group]
    is_wrong = (rng.random(cases // per_group)[group]) < expit(0.6 * log_odds)
    label = rng.choice(["no", "yes"], cases).astype(object)
    labels = xr.Dataset(
        {"label": ("case", label), "confidence": ("case", expit(-log_odds))},
        {"case": [f"{case:05}" for case in range(cases)], "grade": ["no", "yes"]},
    )
    truth = np.where(is_wrong == (label == "no"), "yes", "no")
    return labels.assign(group=("case", group)), pd.Series(truth, labels.case.values)


LABELS, TRUTH = overconfident()


def filled(labels=LABELS, truth=TRUTH, **options):
    sample = ensunc.draw_audit(labels, **options)
    return sample.assign(adjudicated=truth[sample["case"]].to_numpy())


def test_weights_undo_the_unequal_chances(rng):
    size, value = rng.gamma(0.5, size=300) + 0.01, rng.random(300)
    samples = [priority_sample(size, 60, seed) for seed in range(3000)]
    totals = [np.sum((value * size**0.5)[rows] / chances) for rows, chances in samples]
    assert np.mean(totals) == pytest.approx(np.sum(value * size**0.5), rel=0.01)


@pytest.mark.parametrize("wrong", [0, 7, 200])
def test_a_simple_sample_gets_the_exact_binomial_interval(wrong):
    found = weighted_proportion(np.arange(200) < wrong, np.ones(200), np.arange(200))
    assert found.interval == pytest.approx(binomtest(wrong, 200).proportion_ci(), abs=5e-4)


def test_the_sample_is_blind_favours_doubt_and_grows_without_losing_cases():
    sample = ensunc.draw_audit(LABELS)
    assert list(sample) == ["case", "inclusion_probability"] and sample["case"].nunique() == 200
    assert (1 - LABELS.confidence.sel(case=sample["case"].values)).mean() > 2 * (
        1 - LABELS.confidence
    ).mean()
    larger = ensunc.draw_audit(LABELS.isel(case=slice(None, None, -1)), 400)
    assert larger["case"][:200].tolist() == sample["case"].tolist()


def test_the_estimate_covers_the_truth_and_the_confidence_is_corrected():
    is_wrong = LABELS.label.values != TRUTH.to_numpy()
    audits = [ensunc.audit(LABELS, filled(seed=seed)) for seed in range(60)]
    assert np.mean([each.low <= is_wrong.mean() <= each.high for each in audits]) >= 0.92
    assert np.mean([each.error for each in audits]) == pytest.approx(is_wrong.mean(), rel=0.1)
    assert audits[0].stated < 0.5 * is_wrong.mean() and "significantly more" in audits[0].summary
    doubt = np.mean([1 - each.confidence.values for each in audits], axis=0)
    for half in (doubt > np.median(doubt), doubt <= np.median(doubt)):
        assert doubt[half].mean() == pytest.approx(is_wrong[half].mean(), rel=0.45)


def test_errors_that_come_in_groups_widen_the_interval():
    labels, truth = overconfident(1000, per_group=25)
    sample = filled(labels, truth)
    grouped, alone = (ensunc.audit(each, sample) for each in (labels, labels.drop_vars("group")))
    assert grouped.error == alone.error and grouped.high - grouped.low > 1.4 * (
        alone.high - alone.low
    )


def test_skipping_the_doubtful_cases_does_not_flatter_the_labels(rng):
    sample = filled(budget=900)
    whole = ensunc.audit(LABELS, sample)
    is_doubtful = sample["inclusion_probability"] >= sample["inclusion_probability"].quantile(2 / 3)
    is_skipped = is_doubtful & (rng.random(900) < 0.7)
    part = ensunc.audit(LABELS, sample.assign(adjudicated=sample.adjudicated.mask(is_skipped)))
    assert part.skipped == is_skipped.sum() and "skipped cases" in part.summary
    assert float(part.error) == pytest.approx(float(whole.error), rel=0.12)
    assert part.error_if_skipped_wrong > part.high
    with pytest.raises(ensunc.InputError, match="were all skipped"):
        ensunc.audit(LABELS, sample.assign(adjudicated=sample.adjudicated.mask(~is_doubtful)))


def test_the_further_cases_give_the_wanted_precision():
    widths = []
    for seed in range(8):
        more = int(ensunc.audit(LABELS, filled(seed=seed), precision=0.025).more_cases)
        larger = ensunc.audit(LABELS, filled(budget=200 + more, seed=seed))
        widths.append((larger.high - larger.low) / 2)
    assert np.mean(widths) == pytest.approx(0.025, rel=0.15)


def test_a_sample_without_errors_proves_no_certainty():
    result = ensunc.audit(LABELS, filled(truth=LABELS.label.to_series()))
    assert result.error == 0 and 0.018 < result.high < 0.05 and (result.confidence < 1).all()


def test_a_sheet_as_a_spreadsheet_saves_it(tmp_path):
    sample = filled()
    sample.loc[:2, "adjudicated"] = ""
    expected = ensunc.audit(LABELS, sample)
    saved = pd.DataFrame(
        {
            "Case": sample["case"].astype(int),
            "Inclusion probability": sample["inclusion_probability"].round(9),
            "Adjudicated ": ["?", "N/A", None, *(sample["adjudicated"][3:].str.title() + " ")],
            "Notes": "seen; twice",
        }
    ).sort_values("Case")
    saved.to_csv(tmp_path / "s.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    saved.to_excel(tmp_path / "s.xlsx", index=False)
    for name in ("s.csv", "s.xlsx"):
        xr.testing.assert_allclose(ensunc.audit(LABELS, tmp_path / name), expected, atol=1e-5)
    with pytest.warns(ensunc.EnsuncWarning, match="so few decimals"):
        ensunc.audit(LABELS, sample.round(2))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("adjudicated", "yse", 'row 4: "yse" is not one of the grades no, yes'),
        ("case", "other", "the labels have no case other"),
        ("inclusion_probability", "0", "too few decimals"),
        ("inclusion_probability", "", "Give a probability"),
    ],
)
def test_a_spoilt_cell_is_named(column, value, message):
    sample = filled().astype(str)
    sample.loc[3, column] = value
    with pytest.raises(ensunc.InputError, match=message):
        ensunc.audit(LABELS, sample)


def test_a_sample_that_does_not_fit_the_labels_is_refused():
    sample = filled()
    more = LABELS.assign_coords(case=[f"new{case}" for case in range(3000)])
    for labels, sheet, message in [
        (LABELS, sample.assign(case=np.sort(sample["case"])), "do not fit these labels"),
        (xr.concat([LABELS, more], "case"), sample, "not as many as were drawn"),
        (LABELS, sample.assign(sample_size=200)[1:], "Restore any deleted rows"),
    ]:
        with pytest.raises(ensunc.InputError, match=message):
            ensunc.audit(labels, sheet)


def test_labels_that_used_the_adjudicators_grades_are_not_judged_by_them(tmp_path):
    drawn = Design(cases=300).draw(0)
    grades, truth = drawn.grades(), pd.Series(drawn.truth, np.arange(300).astype(str))
    sample = filled(ensunc.consensus(grades), truth, budget=50)
    told = ensunc.read_grades(drawn.table.drop(columns="turn"), adjudicated=sample)
    labels = ensunc.consensus(told, use_adjudicated=True)
    with pytest.raises(ensunc.InputError, match="have an adjudicated label"):
        ensunc.audit(labels, sample)
    ensunc.save(labels, tmp_path / "labels.nc")
    assert not ensunc.draw_audit(tmp_path / "labels.nc", 100)["case"].isin(sample["case"]).any()


def test_the_commands_audit_several_findings_in_two_rounds(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    drawn = {"a": Design(cases=400).draw(0), "b": Design(cases=400, grades=3).draw(1)}
    table = pd.concat([each.table.assign(finding=name) for name, each in drawn.items()])
    table.assign(patient=table["case"] // 2).drop(columns="turn").to_csv("g.csv", index=False)
    cli("consensus", "g.csv", "--finding", "finding", "--out", "labels.csv")

    def fill_in(name):
        sheet = pd.read_csv(name)
        truth = [
            drawn[each].truth[case] for each, case in zip(sheet.finding, sheet.case, strict=True)
        ]
        sheet.assign(adjudicated=truth).to_csv(name, index=False)

    cli("audit", "labels.csv", "--budget", 60, "--out", "first.csv")
    fill_in("first.csv")
    assert "would be lost" in cli("audit", "labels.csv", "--out", "first.csv", fails=True)
    again = ["consensus", "g.csv", "--finding", "finding", "--out", "first.csv"]
    assert "grades would be lost" in cli(*again, fails=True)
    more = ["audit", "labels.csv", "--budget", 100, "--sample", "first.csv", "--out", "second.csv"]
    assert "same labels and --seed" in cli(*more, "--seed", 1, fails=True)
    assert "of which 40 need a grade" in cli(*more)
    fill_in("second.csv")
    said = cli("audit", "labels.csv", "--sample", "second.csv", "--out", "audited.csv")
    labels = ensunc.consensus(ensunc.read_grades("g.csv", finding="finding"))
    result, written = ensunc.audit(labels, "second.csv"), pd.read_csv("audited.csv")
    for name in drawn:
        assert result[name].attrs["summary"] in said
        rows = written[written.finding == name]
        assert rows.confidence.to_numpy() == pytest.approx(result[name].confidence.values, abs=1e-5)

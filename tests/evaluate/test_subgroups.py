import numpy as np
import pytest
from helpers import votes_for
from sklearn.metrics import roc_auc_score

import ensunc


def cohort(rng, n=1200, signal=(1.5, 1.5, 1.5), shift=(0, 0, 0)):
    """Three cases a patient, each at any of three sites. `signal` is how good the score is."""
    site = rng.integers(3, size=n)
    high = (rng.normal(size=n) + rng.normal(size=n // 3).repeat(3) > 0.5).astype(int)
    score = np.take(signal, site) * high + np.take(shift, site) + rng.normal(size=n)
    names = np.array(["north", "south", "west"], dtype=object)
    return score, high, votes_for(high, site=names[site], group=np.arange(n) // 3)


def test_each_subgroup_has_its_own_auc_and_share_of_the_referrals(rng):
    score, high, grades = cohort(rng, signal=(2, 2, 0), shift=(1, 0, 0))
    table = ensunc.compare({"mine": score}, grades, by="site", budget="20%").sel(score="mine")
    for site in ("north", "south", "west"):
        here, row = grades.site.values == site, table.sel(site=site)
        assert row.auc == pytest.approx(roc_auc_score(high[here], score[here]))
        assert row.referral_rate == pytest.approx((score[here] > np.quantile(score, 0.8)).mean())
        assert (row.cases, row.base_rate) == (here.sum(), pytest.approx(high[here].mean()))
    gap = table.sel(site="south", versus_site="west")
    assert gap.auc_difference == pytest.approx(gap.auc - table.auc.sel(site="west"))
    assert 0.3 < gap.auc_difference_low < gap.auc_difference < gap.auc_difference_high
    summary = table.attrs["summary"]
    assert 'worse where site is "west"' in summary and 'those where site is "north"' in summary


@pytest.mark.slow
def test_equal_subgroups_are_seldom_called_different(rng):
    claims, covered = 0, 0
    for _ in range(60):
        score, _, grades = cohort(rng, 600)
        table = ensunc.compare({"mine": score}, grades, by="site", resamples=300)
        claims += "did not do equally well" in table.attrs["summary"]
        gap = table.sel(score="mine", site="north", versus_site="south")
        covered += bool(gap.auc_difference_low < 0 < gap.auc_difference_high)
    assert claims <= 7 and covered >= 53


def test_a_tiny_subgroup_is_not_judged_and_blanks_and_numbers_get_levels(rng):
    score, high, grades = cohort(rng)
    rare = np.where(np.arange(1200) < 12, "", "usual").astype(object)
    score[:12] = -9 * high[:12]
    grades = grades.assign(kind=("case", rare), age=("case", rng.integers(20, 90, 1200)))
    table = ensunc.compare({"mine": score}, grades, by="kind")
    assert table.kind.values.tolist() == ["usual", "(blank)"]
    assert "Too few subgroups" in table.attrs["summary"]
    by_age = ensunc.compare({"mine": score}, grades, by="age", resamples=0)
    assert by_age.sizes["age"] == 4 and by_age.age[0].item().startswith("20 to ")
    with pytest.raises(ensunc.InputError, match="no case column sex.*site.*To add a column"):
        ensunc.compare({"mine": score}, grades, by="sex")


def test_a_constant_score_refers_every_subgroup_alike(rng):
    _, _, grades = cohort(rng)
    table = ensunc.compare({"flat": np.ones(1200)}, grades, by="site", resamples=0)
    assert table.referral_rate.values == pytest.approx(0.1)


def test_quality_by_subgroup_is_that_of_each_part(rng):
    score, _, grades = cohort(rng, signal=(2, 2, 0))
    p = 0.5 / (1 + np.exp(-score))
    p = np.stack([1 - p, p], 1)[None]
    table = ensunc.quality(p, grades, by="site", resamples=50)
    here = grades.site.values == "west"
    alone = ensunc.quality(p[:, here], grades.isel(case=here), resamples=0)
    assert table.value.sel(site="west").values == pytest.approx(alone.value.values)
    assert table.difference_low.sel(site="west", versus_site="north", metric="log_loss") > 0


def test_the_command_prints_and_writes_subgroups(run, cli, tmp_path):
    said = cli("compare", run.folder / "panel.nc", "--by", "site", "--out", tmp_path / "by.csv")
    assert "north" in said and "Referred" in said
    assert "referral_rate_high" in (tmp_path / "by.csv").read_text()


def test_a_table_for_a_paper_withholds_small_subgroups(rng, tmp_path):
    high = rng.integers(2, size=209)
    site = np.array(["North"] * 150 + ["north"] * 50 + ["South"] * 9)
    result = ensunc.compare({"mine": rng.random(209)}, votes_for(high, site=site), by="site")
    ensunc.write_table(result, tmp_path / "table.md")
    _, _, north, south = (tmp_path / "table.md").read_text().splitlines()
    assert north.startswith("| North | 200 |") and "too few" not in north
    assert south.count("too few cases") == 3

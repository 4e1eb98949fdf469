import re

import numpy as np
import pytest
import xarray as xr
from simulated import clustered

import ensunc

pytestmark = pytest.mark.filterwarnings("ignore:Epistemic uncertainty needs")


def missed_and_total(listed, disputes):
    not_referred = listed["case"].values[~listed["refer"]]
    return disputes.sel(case=not_referred).sum().item(), disputes.sum().item()


def predictions(ds):
    return ds.drop_vars("votes")


def test_the_miss_rate_is_controlled_with_correlated_cases():
    sums = np.zeros(2)
    for seed in range(60):
        new = clustered(200, 2 * seed)
        listed = ensunc.refer(predictions(new), miss="10%", validation=clustered(200, 2 * seed + 1))
        sums += missed_and_total(listed, ensunc.disagreement(new) > 0.3)
    assert 0.06 < sums[0] / sums[1] < 0.1


def test_the_cut_off_is_the_highest_that_controls_the_risk():
    cases = clustered(100, 0)
    listed = ensunc.refer(clustered(5, 1), miss=0.2, measure="pairs", validation=cases)
    score, disputes = (
        ensunc.score(cases, measure="pairs"),
        ensunc.disagreement(cases, measure="pairs"),
    )
    worst = 0.8 * disputes.to_series().groupby(cases.group.values).sum().max()
    keeps = [
        cut for cut in score.values if disputes[score < cut].sum() + worst <= 0.2 * disputes.sum()
    ]
    assert listed.attrs["cutoff"] == pytest.approx(max(keeps))
    assert f"refers {float((score >= max(keeps)).mean()):.0%}" in listed.attrs["promise"]


def test_too_few_groups_are_told_how_many_are_needed():
    with pytest.raises(ensunc.InputError, match="needs about") as error:
        ensunc.refer(clustered(5, 1), miss="5%", validation=clustered(25, 0))
    needed, smallest = re.search(r"about (\d+) .* at least (\d+%)", str(error.value)).groups()
    ensunc.refer(clustered(5, 1), miss="5%", validation=clustered(int(int(needed) * 2), 2))
    ensunc.refer(clustered(5, 1), miss=smallest, validation=clustered(25, 0))


def test_cases_that_stopped_training_do_not_qualify():
    cases = clustered(300, 0)
    stopped = cases.assign(split=("case", np.where(cases.group % 2, "validation", "test")))
    with pytest.warns(ensunc.EnsuncWarning, match="cut-off leaves out"):
        cutoff = ensunc.refer(clustered(5, 1), miss=0.1, validation=stopped).attrs["cutoff"]
    tested = cases.isel(case=cases.group % 2 == 0)
    assert cutoff == ensunc.refer(clustered(5, 1), miss=0.1, validation=tested).attrs["cutoff"]
    for validation in (None, stopped.isel(case=cases.group % 2 == 1), predictions(cases)):
        with pytest.raises(ensunc.InputError, match="never saw"):
            ensunc.refer(cases, miss=0.1, validation=validation)


def test_after_a_first_reading_and_with_the_votes_among_the_grades(rng):
    new, cases = clustered(3000, 0), clustered(1500, 1)
    first = (rng.random(new.sizes["case"]) < new.votes.values[:, 1] / 3).astype(int)
    read = new[["votes", "group"]].assign(votes=(("case", "grade"), np.eye(2, dtype=int)[first]))
    differs = new.votes.isel(grade=xr.DataArray(1 - first, dims="case")) / 2
    given = xr.concat([read, cases[["votes", "group"]]], "case")
    listed = ensunc.refer(
        predictions(new), miss=0.1, given=given, validation=cases[["probability"]]
    )
    assert (
        0.075 < np.divide(*missed_and_total(listed, differs)) < 0.115
        and "second" in listed.attrs["promise"]
    )
    unread = ensunc.refer(
        predictions(new),
        miss=0.1,
        given=cases[["votes", "group"]],
        validation=cases[["probability"]],
    )
    assert unread.attrs == ensunc.refer(predictions(new), miss=0.1, validation=cases).attrs


def test_several_findings_miss_that_share_of_all_their_disputes():
    def tree(seed):
        ds = clustered(2000, seed)
        other = ds.roll(case=7).assign(group=ds.group)
        return xr.DataTree.from_dict({"a": ds, "b": other})

    new = tree(0)
    listed = ensunc.refer(new, miss=0.1, measure="pairs", validation=tree(1))
    disputes = sum(ensunc.disagreement(new[name], measure="pairs") for name in "ab")
    assert 0.075 < np.divide(*missed_and_total(listed, disputes)) < 0.115

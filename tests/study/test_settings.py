"""What a study is asked for is obeyed, or refused clearly."""

import numpy as np
import pytest
from helpers import VOTES, X

import ensunc

pytestmark = pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")


@pytest.fixture
def study(tmp_path):
    def study(grades=VOTES, **settings):
        options = {
            "members": 2,
            "epochs": 2,
            "threshold": 0.5,
            "folds": 0,
            "quiet": True,
            "evidence": False,
        }
        return ensunc.run_study(grades, tmp_path, features=X, **options | settings)

    return study


def test_the_grades_folds(study):
    grades = ensunc.split_cases(VOTES, folds=3, seed=5)
    ds = study(grades, folds=None, methods=["uvc"]).results["uvc"]
    np.testing.assert_array_equal(ds.fold, grades.fold)


def test_folds_that_divide_a_group(study):
    grades = ensunc.split_cases(VOTES, folds=3).assign(group=("case", np.arange(400) // 10))
    with pytest.raises(ensunc.InputError, match="more than one fold"):
        study(grades, folds=None)


def test_both_stages_obey_calibrate_and_min_raters(study):
    for ds in study(two_stage=True, calibrate=False, min_raters=2).results.values():
        assert ds.attrs["temperatures"] == [1, 1] and list(ds.attrs["raters_per_case"]) == ["5"]


@pytest.mark.parametrize("reads", ["input", "prelogits", "logits"])
@pytest.mark.slow
def test_reads_and_the_options_of_dup(study, reads):
    results = study(reads=reads, target="soft", methods=["uvc", "dup"]).results
    settings = [ds.attrs["settings"] for ds in results.values()]
    assert [(s["reads"], s["target"]) for s in settings] == [(reads, "binary"), (reads, "soft")]


def test_the_options_of_a_method_that_is_not_trained(study):
    with pytest.raises(ensunc.InputError, match="target: these are options of dup"):
        study(target="soft", methods=["uvc"])

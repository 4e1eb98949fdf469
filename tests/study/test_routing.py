"""The same keywords train the same models, however they are asked for."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import NEW, VOTES, X, fitted

import ensunc
from ensunc.config.settings import TRAINING_OPTIONS
from ensunc.storage.files import digest

pytestmark = [
    pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning"),
    pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals"),
]
SETTINGS = {
    "reads": "prelogits",
    "members": 2,
    "seed": 3,
    "threshold": 0.5,
    "hidden": (6,),
    "shortcut": False,
    "epochs": 3,
    "batch_size": 50,
    "learning_rate": 0.02,
    "schedule": "cosine",
    "calibrate": False,
    "min_raters": 2,
    "class_weights": "balanced",
}
STUDY = {"features": X, "methods": ["uvc"], "evidence": False, "quiet": True}


def stored_settings(folder):
    settings = json.loads((folder / "ensemble.json").read_text())["settings"]
    return {name: value for name, value in settings.items() if name in TRAINING_OPTIONS}


@pytest.mark.slow
def test_two_stages_get_the_same_settings_in_an_ensemble_and_in_any_study(tmp_path):
    grades = ensunc.split_cases(VOTES, threshold=0.5)
    tree = xr.DataTree.from_dict({"a": grades, "b": grades})
    model = ensunc.Ensemble("uvc", **SETTINGS).fit(X, grades, folder=tmp_path / "ensemble")
    ensunc.Ensemble("uvc", **SETTINGS).fit(X, tree, folder=tmp_path / "ensembles")
    study = ensunc.run_study(grades, tmp_path / "one", **STUDY, **SETTINGS)
    ensunc.run_study(tree, tmp_path / "several", **STUDY, **SETTINGS)

    first_stages = ["ensemble/base", "ensembles/base", "one/models/base", "several/models/base"]
    first, *others = (stored_settings(tmp_path / path) for path in first_stages)
    assert others == [first] * 3
    assert (first["learning_rate"], first["min_raters"], first["hidden"]) == (0.02, 2, [64, 64])
    heads = [
        "ensemble",
        "ensembles/findings/1-a",
        "one/models/uvc",
        "several/findings/1-a/models/uvc",
    ]
    first, *others = (stored_settings(tmp_path / path) for path in heads)
    assert others == [first] * 3
    assert (first["learning_rate"], first["min_raters"], first["hidden"]) == (0.003, 2, [6])

    of_study = ensunc.load(study.predict(tmp_path / "new", features=NEW)["uvc"])
    np.testing.assert_allclose(model.predict(NEW).probability, of_study.probability, atol=1e-6)


def test_a_mixture_gain_of_0_is_not_taken_for_1(tmp_path):
    models = {gain: fitted("panel", mixture_gain=gain) for gain in (0, 1)}
    assert models[0].settings["mixture_gain"] == 0
    none, full = (models[gain].predict(NEW).probability for gain in models)
    assert np.isfinite(none).all() and abs(none - full).max() > 0.01
    assert models[0]._only_predictor().spec.gains.count(0) > 0
    models[0].save(tmp_path)
    xr.testing.assert_equal(ensunc.Ensemble.load(tmp_path).predict(NEW).probability, none)


@pytest.mark.slow
def test_findings_with_awkward_names_can_withhold_by_a_case_column(tmp_path, rng):
    """One finding lacks some cases, so it alone does not know every case's site."""
    names, case = ["e\u0301panchement", "long" * 75], np.arange(240).repeat(3)
    x = rng.normal(size=(240, 2)) + 3 * (np.arange(240) % 4 == 0)[:, None]
    table = pd.DataFrame({"case": case, "site": np.where(case % 4 == 0, "B", "A")})
    parts = [
        table.assign(finding=name, grade=1 * (x[case, i] > rng.logistic(size=len(case))))
        for i, name in enumerate(names)
    ]
    grades = ensunc.read_grades(pd.concat([parts[0][60:], parts[1]]), finding="finding")
    features = pd.DataFrame(x, columns=["a", "b"]).assign(case=range(240))
    options = STUDY | {
        "features": features,
        "members": 2,
        "epochs": 3,
        "folds": 0,
        "evidence": None,
    }
    study = ensunc.run_study(grades, tmp_path, withhold="site=B", **options)

    withheld = pd.read_csv(tmp_path / "withheld.csv")
    assert withheld.finding.nunique() == 2
    assert (withheld[withheld.score == "distance"].auc > 0.9).all()
    at_b = study.grades[names[1]].site.values == "B"
    assert at_b.sum() == 60
    assert len(list(tmp_path.glob(f"findings/*/models/extra/withheld-{digest(at_b)[:8]}"))) == 2
    reopened = ensunc.Study(tmp_path)
    assert list(reopened.results["uvc"].children) == list(grades.children)
    assert reopened.refer(budget=3).refer.sum() == 3

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.calibration import calibration_curve

import ensunc


@pytest.fixture
def data(rng):
    p = rng.dirichlet([1, 1, 1], (2, 300))
    return p, rng.multinomial(rng.integers(1, 5, 300), p[0])


def test_against_scikit_learn_on_single_readings(data):
    members, votes = data
    case, grade = np.nonzero(votes)
    p, weight = members.mean(0), votes[case, grade] / votes.sum(1)[case]
    right = votes[np.arange(300), p.argmax(1)] / votes.sum(1)
    bins = np.minimum(10 * p.max(1), 9).astype(int)
    errors = (1 - right)[np.argsort(-p.max(1))]
    expected = {
        "accuracy": metrics.accuracy_score(grade, p.argmax(1)[case], sample_weight=weight),
        "log_loss": metrics.log_loss(grade, p[case], sample_weight=weight) / np.log(2),
        "brier": sum(
            metrics.brier_score_loss(grade == g, p[case, g], sample_weight=weight) for g in range(3)
        ),
        "ece": sum(abs((p.max(1) - right)[bins == b].sum()) for b in range(10)) / 300,
        "auc": metrics.roc_auc_score(grade, p[case], sample_weight=weight, multi_class="ovr"),
        "aurc": (errors.cumsum() / np.arange(1, 301)).mean(),
    }
    table = ensunc.quality(members, votes)
    assert table.value.to_series().to_dict() == pytest.approx(expected)
    assert ((table.low < table.value) & (table.value < table.high)).drop_sel(metric="ece").all()
    image = ensunc.plot.confusion(members, votes, ax=Figure().subplots()).images[0]
    confusion = metrics.confusion_matrix(
        grade, p.argmax(1)[case], sample_weight=weight, normalize="true"
    )
    np.testing.assert_allclose(image.get_array(), confusion)


def test_the_reliability_and_risk_plots(data):
    p, grade = data[0].mean(0), data[1].argmax(1)
    votes, right = np.eye(3, dtype=int)[grade], p.argmax(1) == grade
    line = ensunc.plot.reliability(data[0], votes, ax=Figure().subplots()).lines[1]
    np.testing.assert_allclose(line.get_data()[::-1], calibration_curve(right, p.max(1), n_bins=10))
    coverage, risk = (
        ensunc.plot.risk_coverage(data[0], votes, ax=Figure().subplots()).lines[0].get_data()
    )
    assert risk[coverage == 1] == pytest.approx(1 - right.mean())


def test_intervals_resample_groups(data):
    members, votes = data
    copies = xr.Dataset(
        {
            "votes": (("case", "grade"), votes.repeat(4, 0)),
            "group": ("case", np.arange(1200) // 4 + 1000),
        }
    )
    xr.testing.assert_allclose(
        ensunc.quality(members.repeat(4, 1), copies), ensunc.quality(members, votes)
    )


def test_classes_are_matched_by_name_and_seen_and_unread_cases_are_left_out(data):
    members, votes = data
    ds = ensunc.from_arrays(members, classes=list("abc")).isel({"class": [2, 0, 1]})
    ds["split"] = ("case", ["train"] * 100 + ["test"] * 200)
    grades = xr.Dataset(
        {"votes": (("case", "grade"), votes * (np.arange(300) < 250)[:, None])},
        {"grade": list("abc")},
    )
    with pytest.warns(ensunc.EnsuncWarning, match="100 cases seen"):
        table = ensunc.quality(ds, grades)
    np.testing.assert_allclose(
        table.value, ensunc.quality(members[:, 100:250], votes[100:250]).value
    )
    with pytest.raises(ensunc.InputError, match="uvc or panel"):
        ensunc.quality(ensunc.from_arrays(positive=[[0.5]], method="dup"), [[1, 1]])

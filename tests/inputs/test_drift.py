"""Outliers and other mistakes in features, both in training and in new cases."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import ensunc
from ensunc.inputs.outliers import range_without_outliers


def simulate_clinic(cases, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "case": [f"{seed}-{i}" for i in range(cases)],
            "size": rng.normal(size=cases),
            "age": rng.normal(size=cases),
            "site": rng.choice(["north", "south"], cases),
            "ward": [f"w{i % 40}" for i in range(cases)],
        }
    )
    high = (table["size"] + rng.normal(size=cases) > 0).to_numpy(dtype=int)
    return table, np.stack([2 - high, high], 1)


TABLE, VOTES = simulate_clinic(1500, seed=0)
NEW, NEW_VOTES = simulate_clinic(600, seed=1)


def fit(table, **settings):
    return ensunc.Ensemble("dup", members=2, epochs=6, **settings).fit(table, VOTES)


def auc(model, new=NEW):
    return roc_auc_score(NEW_VOTES[:, 1], ensunc.score(model.predict(new)))


def with_missing_code(table, rows):
    return table.assign(size=table["size"].mask(table.index.isin(rows), -999))


@pytest.fixture(scope="module")
def model():
    return fit(TABLE)


def test_ordinary_cases_get_no_warning(recwarn):
    assert "out_of_range" not in fit(TABLE).predict(NEW) and not recwarn


def test_a_respelt_category_is_named(model):
    new = NEW.assign(site=NEW.site.replace("south", "South clinic"))
    count = (NEW.site == "south").sum()
    with pytest.warns(ensunc.EnsuncWarning, match=f'site .* "south clinic" in {count} cases'):
        model.predict(new)


@pytest.mark.parametrize("column", ["size", "site"])
def test_a_blank_feature_is_named(model, column):
    with pytest.warns(ensunc.EnsuncWarning, match=f"blank .* {column} in 600 of 600 cases"):
        model.predict(NEW.assign(**{column: np.nan}))


@pytest.mark.parametrize("scaling", ["robust", "plain"])
def test_a_far_value_in_a_new_case_is_doubtful(model, tmp_path, scaling):
    if scaling == "plain":
        model = fit(TABLE, scaling=scaling)
    with pytest.warns(ensunc.EnsuncWarning, match=r"size is -999 in 1 case \(1-7\)"):
        ensunc.save(model.predict(with_missing_code(NEW, [7])), tmp_path / "new.nc")
    ds = ensunc.load(tmp_path / "new.nc")
    assert ds.out_of_range.sum() == 1 and not ensunc.trust(ds).trusted.sel(case="1-7")
    case = ensunc.refer(ds, budget=1).set_index("case").loc["1-7"]
    assert case.doubtful and (case.epistemic < 0.1) == (scaling == "robust")


@pytest.mark.parametrize("rows", [[7], range(0, 1500, 10), range(0, 1500, 3)])
def test_far_codes_in_training_cost_no_auc(model, rows):
    with pytest.warns(ensunc.EnsuncWarning, match=f"size is -999 in {len(rows)} case"):
        assert auc(fit(with_missing_code(TABLE, rows))) > auc(model) - 0.02 > 0.75


def test_plain_scaling_keeps_far_values():
    assert auc(fit(with_missing_code(TABLE, range(0, 1500, 10)), scaling="plain")) < 0.65


@pytest.mark.filterwarnings("ignore:The list leaves out")
@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.slow
@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_a_large_offset_costs_no_auc(tmp_path, as_array):
    table, new = (frame.assign(size=1.7e9 + 10 * frame["size"]) for frame in (TABLE, NEW))
    if as_array:
        table, new = (frame[["size", "age"]].to_numpy() for frame in (table, new))
    options = {
        "methods": ["dup"],
        "members": 2,
        "epochs": 6,
        "folds": 0,
        "quiet": True,
        "evidence": False,
    }
    study = ensunc.run_study(VOTES, tmp_path, features=table, **options)
    ds = ensunc.load(study.predict(tmp_path / "new", features=new)["dup"])
    assert roc_auc_score(NEW_VOTES[:, 1], ensunc.score(ds)) > 0.78 and not ds.seen_case.any()
    assert len(study.refer(features=table, budget=1)) == 300


def test_few_cases_with_many_categories(model, recwarn):
    expected = model.predict(NEW).probability[:, :40]
    for few in (NEW[:40], ensunc.read_features(NEW[:40])):
        np.testing.assert_allclose(model.predict(few).probability, expected, atol=1e-6)
    assert not recwarn


def test_categories_that_are_mostly_numbers_in_a_batch():
    stages = np.resize(["1", "2", "3a", "3b", "3c"], 1500)
    model = fit(TABLE.assign(stage=stages))
    new = NEW.assign(stage=stages[:600])
    expected = model.predict(new).probability[:, :3]
    np.testing.assert_allclose(model.predict(new[:3]).probability, expected, atol=1e-6)


@given(
    st.integers(0, 1000), st.integers(100, 400), st.sampled_from([-999, 9999]), st.integers(0, 20)
)
def test_missing_codes_are_outliers_and_ordinary_values_are_not(seed, cases, code, count):
    rng = np.random.default_rng(seed)
    for values in (
        rng.normal(size=cases),
        rng.exponential(size=cases),
        rng.integers(2, size=cases),
        rng.uniform(20, 90, cases) * (np.arange(cases) % 5 == 0),
    ):
        with_codes = np.concatenate([values, [code] * count, [np.nan]])
        assert range_without_outliers(with_codes) == (values.min(), values.max())


@pytest.mark.parametrize(
    "codes", [[-999] * 5 + [-9999] * 4, [-999] * 5 + [-99] * 4, [-999] * 600, [0] * 40]
)
def test_several_codes_and_common_ones(rng, codes):
    values = rng.normal(60, 1 if 0 in codes else 10, 400)
    assert range_without_outliers(np.append(values, codes)) == (values.min(), values.max())


def test_a_negative_code_is_found_in_a_widely_spread_positive_feature():
    table, new = (frame.assign(size=1000 * np.exp(frame["size"])) for frame in (TABLE, NEW))
    with pytest.warns(ensunc.EnsuncWarning, match="taken for blanks: size is -999 in 50 cases"):
        model = fit(with_missing_code(table, range(50)))
    with pytest.warns(ensunc.EnsuncWarning, match="size is -999 in 1 case"):
        assert model.predict(with_missing_code(new, [7])).out_of_range[7]


def test_a_far_level_of_a_discrete_feature_is_not_an_outlier():
    assert range_without_outliers(np.repeat([1, 1.25, 5], [50, 40, 10])) == (1, 5)


@pytest.mark.parametrize("size", [1e-33, 1e25])
def test_a_feature_whose_square_float32_cannot_hold(rng, size):
    x = rng.normal(size=(600, 2))
    votes = np.where(x[:, :1] > 0, [1, 1], [2, 0])
    x[:, 0] *= size
    ds = ensunc.Ensemble("dup", members=2, epochs=10).fit(x[:400], votes[:400]).predict(x[400:])
    assert ensunc.compare({"dup": ds}, votes[400:]).auc.sel(score="dup") > 0.95

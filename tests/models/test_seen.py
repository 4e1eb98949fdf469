"""On pure noise, an ensemble that has learnt its cases by heart scores 0.5 by every route."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from helpers import TINY
from sklearn.metrics import roc_auc_score

import ensunc

pytestmark = pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning")
CASES = 600
RNG = np.random.default_rng(0)
X, HIGH = RNG.normal(size=(CASES, 60)), RNG.random(CASES) < 0.5
IDS = np.array([f"c{i}" for i in range(CASES)])
PATIENTS = np.array([f"p{i // 2}" for i in range(CASES)])
TABLE = pd.DataFrame(X).add_prefix("f").assign(case=IDS)
READINGS = pd.DataFrame({"case": IDS, "patient": PATIENTS, "rater1": 0, "rater2": HIGH * 1})
GRADES = ensunc.read_grades(READINGS)
SPLIT = ensunc.split_cases(GRADES)
TEST = SPLIT.split.values == "test"
BY_HEART = {
    "diversity": "seeds",
    "members": 2,
    "epochs": 12,
    "learning_rate": 0.03,
    "calibrate": False,
}


@pytest.fixture(scope="module")
def model():
    return ensunc.Ensemble("dup", **BY_HEART).fit(TABLE, SPLIT)


@pytest.fixture(scope="module")
def predicted(model):
    """The model's predictions for every case. Tests must not change them."""
    ds = model.predict(TABLE)
    assert roc_auc_score(HIGH, ensunc.score(ds)) > 0.62
    return ds


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    out = tmp_path_factory.mktemp("noise")
    return ensunc.run_study(
        SPLIT, out, features=TABLE, methods=["dup"], quiet=True, evidence=False, **BY_HEART
    )


def assert_judged_on_test_cases(scores, grades=GRADES, cases=None):
    table = ensunc.compare({"a": scores}, grades, resamples=0)
    assert table.attrs["cases"] == (cases or TEST.sum())
    assert table.attrs["seen_cases"] > 400 and "seen in training" in table.attrs["finding"]
    assert abs(table.auc.sel(score="a") - 0.5) < 0.12


def through_a_file(result, tmp_path):
    ensunc.save(result, tmp_path / "result.nc")
    return ensunc.load(tmp_path / "result.nc")


ROUTES = {
    "as it is": lambda ds, _: ds,
    "score": lambda ds, _: ensunc.score(ds),
    "arithmetic": lambda ds, _: 2 * ensunc.score(ds) - 1,
    "probability": lambda ds, _: ds.probability,
    "from_arrays": lambda ds, _: ensunc.from_arrays(ds.probability),
    "by hand": lambda ds, _: ds.probability.sel({"class": "high"}).mean("member"),
    "decompose": lambda ds, _: ensunc.decompose(ds).total,
    "lazily": lambda ds, _: ensunc.decompose(ds.chunk(case=100)).total,
    "trust": lambda ds, _: ensunc.trust(ds).spread,
    "combine": lambda ds, _: ensunc.combine([ds.drop_vars(["split", "seen_case"]), ds]),
    "saved predictions": through_a_file,
    "saved score": lambda ds, folder: through_a_file(ensunc.score(ds), folder),
    "saved parts": lambda ds, folder: through_a_file(ensunc.decompose(ds), folder).total,
}


@pytest.mark.parametrize("route", ROUTES)
def test_every_result_carries_the_mark(predicted, tmp_path, route):
    assert_judged_on_test_cases(ROUTES[route](predicted, tmp_path))


def test_the_command_line_keeps_the_mark(predicted, tmp_path, cli):
    ensunc.save(predicted, path := tmp_path / "dup.nc")
    READINGS.to_csv(tmp_path / "grades.csv", index=False)
    for flags in ((), ("--variable", "probability")):
        said = cli("compare", path, "--grades", tmp_path / "grades.csv", *flags)
        assert f"{(~TEST).sum()} cases seen in training" in said
    cli("decompose", path, "--out", tmp_path / "parts.csv")
    assert list(pd.read_csv(tmp_path / "parts.csv").seen_case) == list(~TEST)
    cli("decompose", path, "--out", tmp_path / "parts.nc")
    assert_judged_on_test_cases(ensunc.load(tmp_path / "parts.nc").total)


def test_a_marked_score_can_join_its_dataset_and_its_grades(predicted):
    score = ensunc.score(predicted)
    for dataset in (predicted, SPLIT):
        assert dataset.assign(score=score).split.equals(dataset.assign(other=score).split)
    assert ensunc.decompose(predicted).to_dataframe().mean().total > 0


def test_a_saved_ensemble_remembers_and_stores_no_ids(model, tmp_path):
    model.save(tmp_path)
    assert_judged_on_test_cases(ensunc.Ensemble.load(tmp_path).predict(TABLE))
    stored = (tmp_path / "ensemble.json").read_text()
    assert "p150" not in stored and '"c150' not in stored and " c150 " not in stored


def test_cases_are_known_in_any_order_and_table(model, tmp_path):
    shuffled = TABLE.sample(frac=1, random_state=0).iloc[:, ::-1].assign(extra=1.5)
    shuffled.to_csv(tmp_path / "x.csv", index=False)
    assert_judged_on_test_cases(model.predict(tmp_path / "x.csv"))
    assert_judged_on_test_cases(model.predict(X.astype(np.float32)))


@pytest.mark.parametrize("network", [None, lambda outputs: torch.nn.Linear(60, outputs)])
@pytest.mark.parametrize("grades", [SPLIT, SPLIT[["votes", "split"]].drop_vars("case")])
def test_a_bare_array_is_known_by_content(network, grades):
    model = ensunc.Ensemble("dup", network=network, **BY_HEART).fit(X, grades)
    for x in (X[1:], torch.utils.data.TensorDataset(torch.tensor(X[1:]).float())):
        assert_judged_on_test_cases(model.predict(x, cases=IDS[1:]), cases=TEST[1:].sum())


def test_with_ids_on_both_sides_both_must_match_and_one_alone_warns(model):
    with pytest.warns(ensunc.EnsuncWarning, match="content of 480 cases .* under other ids"):
        assert "split" not in model.predict(TABLE.assign(case=np.char.add("new ", IDS)))
    with pytest.warns(ensunc.EnsuncWarning, match="ids of 480 cases .* with other content"):
        assert "split" not in model.predict(TABLE.round(4))


def test_equal_inputs_are_told_apart_by_ids_or_by_their_place_in_the_same_table():
    few = (X[:, :2] > 0).astype(float)
    model = ensunc.Ensemble("dup", members=2, epochs=1).fit(few, SPLIT)
    for ds in (model.predict(few), model.predict(few[::-1], cases=IDS[::-1]).sel(case=IDS)):
        assert list(ds.seen_case.values) == list(~TEST)
    with pytest.raises(ensunc.InputError, match="Without ids, equal inputs count as one case"):
        ensunc.refer(model.predict(few[TEST]), budget=1)


def test_categories_are_known_by_their_words():
    table = TABLE[["case", "f0"]].assign(site=np.resize(["a", "b", "c"], CASES))
    model = ensunc.Ensemble("dup", members=2, epochs=1).fit(table, SPLIT)
    assert list(model.predict(table[2::3]).seen_case.values) == list(~TEST[2::3])


def test_a_head_remembers_what_its_base_saw(tmp_path):
    base = ensunc.Ensemble("uvc", **BY_HEART).fit(TABLE, SPLIT)
    other = ensunc.split_cases(GRADES, seed=1)
    with pytest.warns(ensunc.EnsuncWarning, match="base was trained on"):
        ensunc.Ensemble("dup", base=base, members=2, epochs=3).fit(TABLE, other).save(tmp_path)
    ds = ensunc.Ensemble.load(tmp_path).predict(TABLE)
    unseen = TEST & (other.split.values == "test")
    assert ensunc.compare(ds, other, resamples=0).attrs["cases"] == unseen.sum() < TEST.sum()


@pytest.mark.parametrize("settings", [{}, pytest.param({"finetune": True}, marks=pytest.mark.slow)])
def test_images_are_known_by_their_pixels_under_any_form_of_their_name(pictures, settings):
    table = pd.read_csv(pictures / "grades.csv")
    grades = ensunc.split_cases(
        ensunc.read_grades(table.assign(image_id="x/" + table.image_id + ".png"))
    )
    model = ensunc.Ensemble(**TINY | settings).fit(pictures / "images", grades)
    sources = [pictures / "images"]
    if not settings:
        options = {key: TINY[key] for key in ("network", "weights", "image_size")}
        sources.append(ensunc.embed(pictures / "images", **options))
    for source in sources:
        ds = model.predict(source).sel(case=table.image_id.to_numpy(dtype=object))
        assert list(ds.split.values) == list(grades.split.values)


def test_a_study_marks_its_own_cases(study, tmp_path, cli):
    assert_judged_on_test_cases(ensunc.load(study.predict(tmp_path, features=TABLE)["dup"]))
    TABLE.to_csv(tmp_path / "x.csv", index=False)
    flags = ("--features", tmp_path / "x.csv", "--budget", 5, "--out", tmp_path / "list.csv")
    assert f"leaves out {(~TEST).sum()} cases" in cli("refer", study.folder, *flags)
    assert set(pd.read_csv(tmp_path / "list.csv").case) == set(IDS[TEST])


@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_a_study_without_ids_knows_its_cases_under_any(tmp_path):
    options = {
        "methods": ["dup"],
        "members": 2,
        "epochs": 1,
        "folds": 0,
        "quiet": True,
        "evidence": False,
    }
    study = ensunc.run_study(GRADES.votes.values, tmp_path, features=X, **options)
    assert len(study.refer(features=TABLE, budget=1)) == (study.grades.split == "test").sum()


@pytest.fixture(scope="module")
def returning():
    """New cases of every patient, and their grades."""
    rng, ids = np.random.default_rng(1), np.char.add("later ", IDS)
    table = pd.DataFrame(rng.normal(size=X.shape)).add_prefix("f").assign(case=ids)
    return table, ensunc.read_grades(READINGS.assign(case=ids))


@pytest.fixture(scope="module")
def predicted_returning(model, returning):
    """Predictions for those new cases, and for one that was seen in training."""
    return model.predict(pd.concat([returning[0], TABLE[~TEST][:1]]))


@pytest.mark.parametrize(
    "route",
    [
        "as it is",
        "score",
        "saved predictions",
        "saved score",
        "saved parts",
        "combine",
        "probability",
        "from_arrays",
        "trust",
    ],
)
def test_compare_leaves_out_a_returning_patients_cases(
    predicted_returning, returning, tmp_path, route
):
    _, grades = returning
    scores = ROUTES[route](predicted_returning, tmp_path)
    with pytest.warns(
        ensunc.EnsuncWarning,
        match=f"{(~TEST).sum()} new cases whose patient or other group was seen",
    ):
        table = ensunc.compare({"a": scores}, grades, resamples=0)
    assert (table.attrs["cases"], table.attrs["seen_group_cases"]) == (TEST.sum(), (~TEST).sum())


def test_groups_are_worked_out_from_the_grades_if_training_had_none():
    model = ensunc.Ensemble("dup", members=2, epochs=1).fit(TABLE[:301], GRADES.votes[:301])
    table = ensunc.compare(model.predict(TABLE), GRADES, resamples=0)
    assert (table.attrs["cases"], table.attrs["seen_group_cases"]) == (298, 1)


def test_refer_keeps_and_marks_a_returning_patients_cases(study, returning):
    new, grades = returning
    for options in ({"features": new, "given": grades}, {"features": new.assign(patient=PATIENTS)}):
        with pytest.warns(ensunc.EnsuncWarning, match=f"keeps {(~TEST).sum()} new cases"):
            listed = study.refer(budget=5, **options)
        assert list(listed.set_index("case").seen_group[new.case]) == list(~TEST)
    assert "seen_group" not in study.refer(budget=5, features=new)


def test_a_few_marked_validation_cases_do_not_set_the_cut_offs(model):
    rows = [*np.flatnonzero(TEST), *np.flatnonzero(SPLIT.split == "validation")[:2]]
    with_two, without = (model.predict(TABLE.iloc[chosen]) for chosen in (rows, rows[:-2]))
    assert len({ensunc.refer(ds, rate=0.2).attrs["cutoff"] for ds in (with_two, without)}) == 1


def test_batches_with_and_without_seen_cases_can_be_joined(model):
    batches = [model.predict(TABLE[TEST]), model.predict(TABLE[~TEST])]
    assert_judged_on_test_cases(xr.concat(batches, "case", data_vars="all"))


def test_another_cohorts_split_is_obeyed_but_not_called_seen(model, returning):
    new, grades = returning
    grades = ensunc.split_cases(grades.assign(group="other " + grades.group))
    table = ensunc.compare(ds := model.predict(new), grades, resamples=0)
    assert [table.attrs[key] for key in ("seen_cases", "not_test_cases")] == [0, 480]
    assert not ensunc.refer(ds, given=grades, budget=1).seen_group.any()


def test_groups_are_known_as_floats_and_under_another_usual_name(returning):
    numbers = np.arange(CASES) // 2
    model = ensunc.Ensemble("dup", members=1, epochs=1).fit(
        TABLE, ensunc.read_grades(READINGS.assign(patient=numbers))
    )
    assert model.predict(
        returning[0].assign(Patient_ID=[f"{n}.0" for n in numbers])
    ).seen_group.all()


def test_a_file_opened_by_xarray_keeps_its_record(predicted, tmp_path):
    ensunc.save(predicted, tmp_path / "dup.nc")
    with xr.open_dataset(tmp_path / "dup.nc") as ds:
        assert_judged_on_test_cases(ds)
        assert ensunc.refer(ds, rate=0.2).equals(ensunc.refer(predicted, rate=0.2))


def test_training_cases_given_as_validation_warn(model, predicted):
    with pytest.warns(ensunc.EnsuncWarning, match="hold 432 training cases"):
        ensunc.refer(model.predict(TABLE[TEST]), rate=0.2, validation=predicted)

"""Several findings a case, from tables to one report and one list."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from helpers import TINY
from scipy.special import expit

import ensunc
from ensunc.config.settings import Settings
from ensunc.inputs.adapt import match_to_grades
from ensunc.objectives import objective_class
from ensunc.objectives.trunk import concatenate_votes
from ensunc.predictions.layout import GradeScale

pytestmark = pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
SHAPE = "<b>Shape/kind"
NAMES = ["size", "finding <b>Shape_kind", "never"]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Simulated raters differ on size where `a` is high, and on shape where `b` is."""
    folder, rng, cases = tmp_path_factory.mktemp("findings"), np.random.default_rng(0), 600
    x, case = rng.normal(size=(cases, 2)), np.arange(cases).repeat(3)
    unsure = rng.random((len(case), 2)) < expit(3 * x[case] - 1)
    wide = pd.DataFrame(
        {"case": [f"{i:03d}" for i in case], "patient": case // 2, "rater": [1, 2, 3] * cases}
    )
    wide["size"] = np.where(unsure[:, 0], rng.integers(1, 4, len(case)), 1)
    wide[SHAPE] = np.where(unsure[:, 1], rng.choice(["round", "flat"], len(case)), "round")
    wide.loc[case % 5 == 0, SHAPE], wide["never"] = "", 0
    wide.to_csv(folder / "wide.csv", index=False)
    long = wide.melt(["case", "patient", "rater"], var_name="question", value_name="grade")
    long[long.grade != ""].to_csv(folder / "long.csv", index=False)
    features = pd.DataFrame(x, columns=["a", "b"]).assign(case=wide.case.unique())
    features.to_csv(folder / "features.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def grades(tables):
    return ensunc.read_grades(tables / "long.csv", finding="question")


def test_long_and_wide_tables_agree_with_each_finding_alone(tables, grades, tmp_path):
    wide = ensunc.read_grades(tables / "wide.csv", findings=["size", SHAPE, "never"])
    assert list(grades.children) == list(wide.children) == NAMES
    agreement = ensunc.agreement(grades, resamples=0)
    for name, column in zip(NAMES, ("size", SHAPE), strict=False):
        alone = ensunc.read_grades(tables / "wide.csv", grade=column)
        for tree in (grades, wide):
            xr.testing.assert_equal(
                tree[name].to_dataset()[["votes", "group"]], alone[["votes", "group"]]
            )
        assert agreement[name].kappa == ensunc.agreement(alone, resamples=0).kappa
    ensunc.save(grades, tmp_path / "a.nc")
    xr.testing.assert_equal(ensunc.load(tmp_path / "a.nc"), grades)
    assert xr.open_datatree(tmp_path / "a.nc").attrs["ensunc_format"] == 2
    split = ensunc.split_cases(grades)
    assert all((split[name].split == split["size"].split).all() for name in NAMES)
    with pytest.raises(ensunc.InputError, match="`finding='question'`"):
        ensunc.read_grades(tables / "long.csv")


def test_a_finding_is_one_however_it_is_typed(write):
    table = write("case,finding,grade\na,Edema,1\na,edema.,0\nb, EDEMA,1\nb,Edema,1\n")
    assert ensunc.read_grades(table, finding="finding")["Edema"].votes.sum() == 4


def test_flags_name_a_finding(tables, cli, tmp_path):
    long = pd.read_csv(tables / "long.csv", dtype=str)
    long[long.case < "030"].to_csv(tmp_path / "few.csv", index=False)
    words = ["grades", tmp_path / "few.csv", "--finding", "question", "--classes", "Size=1,2,3,4"]
    said = cli(
        *words, "--no-ordered", "size", "--classes", f"{SHAPE}=round,flat", "--ordered", SHAPE
    )
    assert "have no order. With their numbers of readings, they are 1 (" in said and "4 (0)" in said
    assert "are ordered. With their numbers of readings, they are round" in said
    assert "--classes names sise" in cli(*words, "--classes", "sise=1,2", fails=True)
    assert "size: " in cli(*words[:4], "--classes", "1,2", fails=True)


@pytest.mark.slow
def test_a_study(tables, grades, tmp_path, cli):
    run, features = tmp_path / "run", tables / "features.csv"
    words = ["study", tables / "long.csv", "--finding", "question", "--features", features]
    words += ["--out", run, "--members", 2, "--folds", 2, "--methods", "uvc,panel"]
    assert "never is left out" in cli(*words, "--prepare")
    cli("train", run, "--member", 1)
    cli(*words)
    tree, aucs = ensunc.load(run / "panel.nc"), pd.read_csv(run / "comparison.csv")
    assert list(tree.children) == NAMES[:2] and (tree["size"].fold == tree[NAMES[1]].fold).all()
    validation = ensunc.load(run / "validation/uvc.nc")
    assert list(validation["size"].case) == list(validation[NAMES[1]].case)
    first = aucs[aucs.score == "panel"].drop_duplicates("finding")
    again = ensunc.compare({"panel": tree}, grades)
    assert (first.auc > 0.65).all()
    np.testing.assert_allclose(
        first.auc, [again[name].auc.sel(score="panel") for name in NAMES[:2]]
    )
    assert pd.read_csv(run / "cases.csv", dtype=str).case[7] == "007"
    page = (run / "report.html").read_text()
    assert (
        page.count('class="finding"') == 2
        and "<b>Shape" not in page
        and f"{first.auc.iloc[1]:.3f}" in page
    )

    new = pd.DataFrame(
        {"case": ["calm", "size", "shape", "both"], "a": [-2, 2, -2, 2], "b": [-2, -2, 2, 2]}
    )
    listed = ensunc.Study(run).refer(features=new, budget=1).set_index("case")
    assert list(listed.index[[0, 3]]) == ["both", "calm"] and listed.refer.sum() == 1
    assert listed.findings["size"] == "size" and listed.findings["shape"] == NAMES[1]
    assert listed.findings["both"].count(";") == 1
    np.testing.assert_allclose(listed.score, listed.filter(like="score_").sum(axis=1))
    firsts = pd.read_csv(tables / "long.csv", dtype=str).query("rater == '1'")
    firsts.to_csv(tmp_path / "first.csv", index=False)
    for more in ([], ["--grades", tmp_path / "first.csv"]):
        cli("refer", run, "--rate", "30%", "--out", tmp_path / "list.csv", *more)
        listed = pd.read_csv(tmp_path / "list.csv")
        assert len(listed) == 600 and 0.2 < listed.refer.mean() < 0.4
    assert listed.grades.str.match(r"size: \d \(1\)").all()
    refer = ["refer", run, "--budget", 5, "--out", tmp_path / "list.csv"]
    cli(*refer, "--findings", "size", "--grades", tmp_path / "first.csv", "--cutoff", "size=2")
    assert list(pd.read_csv(tmp_path / "list.csv").filter(like="score_")) == ["score_size"]
    assert "names sise" in cli(*refer, "--findings", "sise", fails=True)
    assert "give --findings" in cli(*refer, "--where", "question=size", fails=True)
    cli("refer", run / "findings/1-size", *refer[2:], "--grades", tmp_path / "first.csv")
    cli("predict", run, "--features", features, "--out", tmp_path / "new")
    assert "size" in cli("decompose", tmp_path / "new/uvc.nc", "--out", tmp_path / "parts.csv")
    assert pd.read_csv(tmp_path / "parts.csv").groupby("finding").size().tolist() == [600, 600]


def test_an_ensemble(tables, grades, tmp_path):
    split, features = ensunc.split_cases(grades), tables / "features.csv"
    with pytest.warns(ensunc.EnsuncWarning, match="never: .* left out"):
        model = ensunc.Ensemble(members=2, epochs=5).fit(features, split, folder=tmp_path)
    tree = ensunc.Ensemble.load(tmp_path).predict(features)
    alone = ensunc.Ensemble(members=2, epochs=5).fit(features, split["size"]).predict(features)
    xr.testing.assert_equal(tree["size"].to_dataset(), alone)
    assert list(model.history.children) == NAMES[:2]
    assert len(ensunc.refer(tree, rate="10%")) == (split["size"].split == "test").sum()
    assert ensunc.compare({"a": ensunc.score(tree)}, split)["size"].auc[0] > 0.65
    with pytest.raises(ensunc.InputError, match="several findings in grades, and not in scores"):
        ensunc.compare(alone, split)


@pytest.mark.slow
def test_fine_tuning_shares_one_trunk(pictures, tmp_path, count_epochs):
    one = ensunc.read_grades(pictures / "grades.csv")
    tree = xr.DataTree.from_dict({"a": one, "b": one.isel(case=slice(10, None))})
    options = TINY | {"members": 1, "epochs": 1, "finetune": True, "folds": 0, "methods": "uvc"}
    study = ensunc.run_study(tree, tmp_path, images=pictures / "images", quiet=True, **options)
    assert sum(not each.settings.is_head for each in count_epochs) == 1
    predicted = ensunc.load(
        ensunc.Study(tmp_path).predict(tmp_path / "new", images=pictures / "images")["uvc"]
    )
    held_out = study.results["uvc"]["b"].probability
    np.testing.assert_allclose(
        predicted["b"].probability.sel(case=held_out.case), held_out, atol=1e-4
    )


def test_the_trunk_has_a_softmax_for_each_finding():
    findings = [
        xr.Dataset({"votes": (("case", "grade"), v)}) for v in ([[1, 1]], [[0, 0, 0]], [[3, 0, 0]])
    ]
    joined = concatenate_votes(findings)
    trunk = objective_class("trunk")(Settings(), GradeScale.of(joined))
    loss = trunk.loss(torch.zeros(1, 1, 8), torch.tensor(trunk.targets(joined, [0]))[None])
    assert loss.item() == pytest.approx((np.log(2) + np.log(3)) / 3)


def test_sigmoids_are_never_softmaxed_across_findings(tmp_path, rng):
    logits, names = rng.normal(size=(2, 30, 3)), ["a", "b", "c"]
    array = xr.DataArray(logits, {"finding": names}, ("member", "case", "finding"), "score")
    long = array.to_dataframe().reset_index()
    long.to_csv(tmp_path / "long.csv", index=False)
    long.pivot(index=["member", "case"], columns="finding", values="score").to_csv(
        tmp_path / "wide.csv"
    )
    np.save(tmp_path / "a.npy", logits), array.to_netcdf(tmp_path / "a.nc")
    trees = [
        ensunc.from_arrays(logits=logits, findings=names),
        ensunc.from_arrays(expit(logits), findings=names),
        ensunc.from_arrays(logits=array),
        ensunc.read_predictions(tmp_path / "long.csv", finding="finding", logits=True),
        ensunc.read_predictions(tmp_path / "wide.csv", findings=names, logits=True),
        ensunc.read_predictions(tmp_path / "a.npy", findings=names, logits=True),
        ensunc.read_predictions(tmp_path / "a.nc", logits=True),
        ensunc.from_models(torch.nn.Identity(), torch.tensor(logits[0]), findings=names),
    ]
    for tree in trees:
        np.testing.assert_allclose(tree["b"].probability[0, :, 1], expit(logits[0, :, 1]))
    p = expit(logits).mean(0)
    listed = ensunc.refer(trees[0], budget=1).sort_values("case")
    np.testing.assert_allclose(listed.score, (2 * p * (1 - p)).sum(1))


def test_findings_that_do_not_match_are_named(tables, grades, rng):
    cases = grades["size"].case.values
    tree = ensunc.from_arrays(
        rng.random((2, 600, 2)), findings=["never", "absent"], cases=cases, classes=[0, 1]
    )
    with pytest.warns(ensunc.EnsuncWarning, match="no finding absent, which counts as unread"):
        assert ensunc.refer(tree, budget=1, given=grades, enough=3).empty
    with pytest.raises(ensunc.InputError, match="Lay it out like the grades"):
        ensunc.read_grades(tables / "wide.csv", findings="size", adjudicated=tables / "long.csv")
    labelled = xr.DataArray([[[0.1, 0.9]]], {"finding": ["a", "b"]}, ("member", "case", "finding"))
    assert ensunc.from_arrays(labelled, findings=["b", "a"])["a"].probability[0, 0, 1] == 0.1
    features = pd.read_csv(tables / "features.csv", dtype={"case": str}).assign(
        Size=rng.random(600)
    )
    assert match_to_grades(ensunc.read_features(features), grades["size"].to_dataset()).columns == [
        "a",
        "b",
    ]

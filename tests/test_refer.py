import numpy as np
import pandas as pd
import pytest

import ensunc

DS = ensunc.from_arrays(
    positive=[[0.5, 0.1, 0.3, 0.0], [0.5, 0.1, 0.4, 0.6]], cases=list("abcd"), classes=["no", "yes"]
)


@pytest.mark.parametrize(
    ("budget", "referred"),
    [("50%", "ac"), (0.25, "a"), (3, "acd"), ("1", "a"), ("0%", ""), (99, "acdb")],
)
def test_budget(budget, referred):
    listed = ensunc.refer(DS, budget=budget)
    assert "".join(listed.case[listed.refer]) == referred and listed.score.is_monotonic_decreasing
    assert list(listed.columns[:3]) == ["case", "score", "refer"] and list(
        listed.case[listed.doubtful]
    ) == ["d"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"budget": "110%"},
        {"budget": 2.5},
        {"rate": 10},
        {"rate": 0.1},
        {"budget": 1, "rate": 0.1},
    ],
)
def test_unclear_amounts(options):
    with pytest.raises(ensunc.InputError, match="budget|rate"):
        ensunc.refer(DS, **options)


def test_grades_so_far_and_enough():
    table = pd.DataFrame(
        {"case": list("aabcd"), "rater": list("xyxxy"), "grade": ["no", "no", "yes", "no", "no"]}
    )
    listed = ensunc.refer(DS, budget=1, given=ensunc.read_grades(table), enough=2)
    assert listed.iloc[0, :4].tolist() == [
        "b",
        pytest.approx(0.9),
        True,
        "yes (x)",
    ] and "a" not in set(listed.case)


def test_a_rate_holds_on_new_cases_and_for_one_at_a_time(tmp_path):
    mixture = ensunc.GaussianMixture.random(3, 5)
    x, votes = mixture.sample(12_500)
    study = ensunc.run_study(
        votes,
        tmp_path,
        features=x,
        threshold=0.5,
        members=2,
        epochs=3,
        methods=["panel"],
        quiet=True,
    )
    assert (study.grades.split == "validation").sum() == 1000
    new, first = mixture.sample(10_000, raters=1, seed=7)
    for given in (None, first):
        listed = study.refer(features=new, rate="10%", given=given).set_index("case")
        assert 0.08 <= listed.refer.mean() <= 0.12
        for case in listed.index[[0, 5000]]:
            alone = study.refer(
                features=new[[case]], rate="10%", given=None if given is None else given[[case]]
            )
            assert alone.refer[0] == listed.refer[case]
    path = study.predict(tmp_path / "new", features=new)["panel"]
    assert 0.08 <= ensunc.refer(ensunc.load(path), rate=0.1).refer.mean() <= 0.12


def test_the_command_line(run, clinic, tmp_path, cli, write):
    out = ("--out", tmp_path / "list.csv")

    def listed():
        return pd.read_csv(out[1], dtype={"case": str}, keep_default_na=False)

    cli("refer", run.folder, "--budget", "10%", *out)
    assert (
        len(listed()) == run.results["panel"].sizes["case"]
        and listed().refer.sum() == len(listed()) // 10
    )
    cli("refer", run.folder, "--budget", 5, "--enough", 3, *out)
    assert 5 < len(listed()) < run.results["panel"].sizes["case"] / 2
    first = write("case,rater,grade\n=1+1,r2,=mid\n007,r3,<b>low</b>\n")
    said = cli(
        "refer",
        run.folder,
        "--features",
        clinic / "features.csv",
        "--rate",
        "10%",
        "--grades",
        first,
        *out,
    )
    assert "898 cases have no grade yet" in said
    assert listed().set_index("case").grades["'=1+1"] == "'=mid (r2)"
    cli("refer", run.folder / "dup.nc", "--budget", 7, *out)
    assert listed().refer.sum() == 7
    far = pd.DataFrame(
        np.random.default_rng(0).normal(6, 1, (50, 3)), columns=list("abc")
    ).rename_axis("case")
    far.to_csv(tmp_path / "far.csv")
    assert "unlike the training data" in cli(
        "refer", run.folder, "--features", tmp_path / "far.csv", "--budget", 1, *out
    )

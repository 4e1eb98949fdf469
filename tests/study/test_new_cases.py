import numpy as np
import pandas as pd
import pytest

import ensunc


@pytest.mark.slow
@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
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
        evidence=False,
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

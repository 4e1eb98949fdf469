"""A study's own `study.toml` asks for the same study again, whatever the study was given."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st

import ensunc
from ensunc.cli import main
from ensunc.cli.parser import parse
from ensunc.config.study import StudyConfig, keywords_from_flags
from ensunc.config.table import GradeTable
from ensunc.config.toml import write_config

pytestmark = pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning")
NAMES = st.text("ab 0=,\\<>*\"'é-", min_size=1, max_size=6)
WEIGHTS = st.floats(0.1, 9)
SETTINGS = st.fixed_dictionaries(
    {},
    optional={
        "members": st.integers(2, 9),
        "threshold": st.floats(0.1, 0.5),
        "raters": st.integers(2, 5),
        "hidden": st.integers(1, 9) | st.lists(st.integers(1, 9), max_size=2),
        "shortcut": st.booleans(),
        "calibrate": st.booleans(),
        "mixture_gain": st.sampled_from([0, 0.5]),
        "learning_rate": st.floats(1e-9, 1),
        "optimizer": st.sampled_from(["adam", "sgd"]),
        "network": st.sampled_from(["resnet18", "timm/resnet18.a1_in1k"]),
        "weights": st.just("none"),
        "class_weights": st.just("balanced")
        | st.lists(WEIGHTS, min_size=2, max_size=3)
        | st.dictionaries(NAMES, WEIGHTS, min_size=1, max_size=2),
        "methods": st.sampled_from([["dup"], ["panel", "uvc"], "uvc,dup"]),
        "folds": st.integers(0, 5),
        "withhold": NAMES,
        "thumbnails": st.booleans(),
    },
)
SCALES = st.lists(NAMES, min_size=1, max_size=3)
TABLE_OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "findings": SCALES,
        "classes": SCALES | st.dictionaries(NAMES, SCALES, min_size=1, max_size=2),
        "ordered": st.booleans() | st.dictionaries(NAMES, st.booleans(), min_size=1, max_size=2),
        "missing": SCALES,
        "adjudicated": NAMES,
        "where": st.dictionaries(NAMES, SCALES, min_size=1, max_size=2),
        "bins": st.lists(WEIGHTS, min_size=1, max_size=3),
    },
)


@settings(max_examples=60)
@given(SETTINGS, TABLE_OPTIONS)
@example({"class_weights": [1, 3]}, {"findings": ["a, b", "c"], "classes": ["0=none", "1=some"]})
def test_a_written_config_is_read_back_as_it_was(options, table_options):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (folder / "grades.csv").touch()
        (folder / "scans").mkdir()
        table = GradeTable([folder / "grades.csv"], table_options)
        config = StudyConfig(table, folder / "run", images=folder / "scans", **options)
        write_config(config, folder / "run/study.toml")
        args = parse(["study", "--config", str(folder / "run/study.toml")])
    again = StudyConfig(**keywords_from_flags(args))
    assert again.settings == config.settings and again.method_names == config.method_names
    for name in ("folds", "withhold", "thumbnails"):
        assert getattr(again, name) == getattr(config, name)
    assert again.grades == GradeTable([str(folder / "grades.csv")], table_options)
    assert (again.out, again.images) == (str(folder / "run"), [str(folder / "scans")])


@pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
def test_an_awkward_study_under_a_link_is_repeated(tmp_path, rng, monkeypatch):
    """The link leads deeper than it lies, and a folder has the name of the reference column."""
    (tmp_path / "disk/deep/runs").mkdir(parents=True)
    (tmp_path / "runs").symlink_to(tmp_path / "disk/deep/runs")
    (tmp_path / "models").mkdir()
    monkeypatch.chdir(tmp_path)
    scale, case = np.array(["0=none", "1=some"]), np.arange(100).repeat(2)
    table = pd.DataFrame({"case": case, "models": scale[case % 2]})
    parts = [table.assign(finding=name, grade=rng.choice(scale, 200)) for name in ("a, b", "c")]
    pd.concat(parts).to_csv("grades.csv", index=False)
    pd.DataFrame({"case": range(100), "x": rng.normal(size=100)}).to_csv("x.csv", index=False)
    words = ["study", "grades.csv", "--features", "x.csv", "--out", "runs/first", "--prepare"]
    words += ["--finding", "finding", "--no-ordered", r"a\, b", "--classes", "*=0=none,1=some"]
    assert main([*words, "--adjudicated", "models", "--class-weights", "1,3"]) == 0
    (tmp_path / "runs/first/models").mkdir()

    monkeypatch.chdir(tmp_path / "disk")
    repeat = ["study", "--config", str(tmp_path / "runs/first/study.toml"), "--prepare"]
    assert main(repeat) == 0 and main([*repeat, "--out", "second"]) == 0
    first, second = ensunc.Study(tmp_path / "runs/first"), ensunc.Study("second")
    assert list(second.grades.children) == ["a, b", "c"] and "adjudicated" in second.grades["c"]
    xr.testing.assert_equal(first.grades, second.grades)
    assert first._run.plan == second._run.plan
    assert second._run.plan.settings.class_weights == [1, 3]


def test_false_in_quotes_is_not_taken_for_true(write, cli):
    config = write(
        'grades = "a.csv"\nout = "run"\nfinding = "f"\nordered = {b = "false"}', "a.toml"
    )
    assert "true or false, without quotes" in cli("study", "--config", config, fails=True)


def test_a_link_to_a_runs_config_names_the_runs_own_inputs(run, clinic, tmp_path):
    (tmp_path / "link.toml").symlink_to(run.folder / "study.toml")
    args = parse(["study", "--config", str(tmp_path / "link.toml")])
    assert Path(args["features"]).samefile(clinic / "features.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("evidence = true\nno-evidence = true", "sets no-evidence twice"),
        ("learning_rate = 0.1\nlearning-rate = 0.2", "sets learning-rate twice"),
        ('grades = "moved.csv"\nout = "run"', "paths count from its own folder"),
    ],
)
def test_a_config_that_cannot_be_followed_says_why(write, cli, text, message):
    assert message in cli("study", "--config", write(text, "study.toml"), fails=True)

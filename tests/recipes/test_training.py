import runpy
import sys

import pytest
import xarray as xr
from ensunc.recipes import read_config
from helpers import needs_torchscript

import ensunc
from ensunc.cli.recipes import REPRODUCTIONS, TRAINING_RECIPES

pytestmark = pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")


def assert_learnt(out):
    """Every method must find the disputes of the simulation, whose best AUC is about 0.87."""
    grades = ensunc.read_grades(out.with_name(f"{out.name}-simulated") / "grades.csv")
    files = [path for path in out.glob("*.nc") if path.stem in ("uvc", "dup", "panel")]
    table = ensunc.compare({path.stem: ensunc.load(path) for path in files}, grades)
    assert len(files) >= 2 and list(out.glob("comparison.*"))
    assert table.attrs["cases"] < 60
    assert table.auc.sel(score=[path.stem for path in files]).min() > 0.65


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", ["frozen", pytest.param("volumes", marks=needs_torchscript), "text", "text --finetune"]
)
def test_the_quick_form_learns(words, tmp_path, cli):
    cli("recipe", *words.split(), "--quick", "--out", tmp_path / "out")
    assert_learnt(tmp_path / "out")


@pytest.mark.slow
def test_a_job_array_gives_what_one_process_does(tmp_path, cli):
    flags = ("recipe", "finetune", "--quick", "--out")
    cli(*flags, tmp_path / "whole")
    assert_learnt(tmp_path / "whole")
    for step in ("prepare", "train --member 1", "train --member 0", "gather"):
        cli(*flags, tmp_path / "array", "--methods", "dup", "--step", *step.split())
    whole, array = (ensunc.load(tmp_path / name / "dup.nc") for name in ("whole", "array"))
    xr.testing.assert_equal(array, whole)


@pytest.mark.slow
def test_a_copy_runs_with_its_edits(tmp_path, cli, monkeypatch):
    cli("recipe", "loop", "--copy", tmp_path / "mine")
    config = tmp_path / "mine/loop.toml"
    edited = config.read_text().replace('out = ""', 'out = "out"').replace("size = 3", "size = 2")
    config.write_text(edited)
    assert "would be lost" in cli("recipe", "loop", "--copy", tmp_path / "mine", fails=True)
    monkeypatch.setattr(sys, "argv", ["loop.py", "--quick"])
    runpy.run_path(str(tmp_path / "mine/loop.py"), run_name="__main__")
    assert ensunc.load(tmp_path / "mine/out/panel.nc").attrs["raters"] == 2
    assert_learnt(tmp_path / "mine/out")


def test_the_list_names_every_recipe(cli):
    said = cli("recipe")
    assert all(f"  {name} " in said for name in (*TRAINING_RECIPES, *REPRODUCTIONS))


DEFAULTS = 'grades = ""\nout = "a"\nepochs = 1\nrate = 0.1\nseed = 0\n[quick]\nepochs = 3\nseed = 3'


def test_flags_override_quick_which_overrides_the_files(write, tmp_path):
    script = write(DEFAULTS, "mine.toml").with_suffix(".py")
    other = write('grades = "g.csv"\nepochs = 2\nrate = 1\n[table]\ngroup = "p"', "sub/other.toml")
    flags = ["--config", str(other), "--quick", "--seed", "4", "--where", "site=B"]
    assert vars(read_config(script, flags)) == {
        "grades": tmp_path / "sub/g.csv",
        "out": tmp_path / "a",
        "epochs": 3,
        "rate": 1,
        "seed": 4,
        "table": {"group": "p", "where": ["site=B"]},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 2", "Use epochs"),
        ('epochs = "2"', "Give a whole number"),
        ("[table]\npatient = 1", "keywords of read_grades"),
        ("epochs = 2", "Give --grades"),
        ("epochs: 2", "is not TOML"),
    ],
)
def test_mistakes_in_a_config(write, text, message):
    script = write(DEFAULTS, "mine.toml").with_suffix(".py")
    with pytest.raises(ensunc.InputError, match=message):
        read_config(script, ["--config", str(write(text, "other.toml"))])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed = 0", 'seed = 0\ngroup = "site"', r"Move it under \[table\]"),
        ("epochs = 100", "epoch = 100", "lacks the key epochs"),
        ("rate = 3e-3", 'rate = "3e-3"', "Give a number"),
        ("rate = 1e-2", "rate = 1e-2\nmember = 9", "Use members"),
    ],
)
def test_mistakes_in_a_copy(tmp_path, cli, old, new, message):
    cli("recipe", "loop", "--copy", tmp_path)
    config = tmp_path / "loop.toml"
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(ensunc.InputError, match=message):
        read_config(tmp_path / "loop.py", ["--quick", "--out", str(tmp_path / "out")])


def test_an_unused_key_is_named_and_a_quick_run_replaces_nothing(tmp_path, cli, write):
    cli("recipe", "loop", "--copy", tmp_path)
    config = tmp_path / "loop.toml"
    config.write_text(config.read_text().replace("decay = 0.5", "decay = 0\nmember = 9"))
    flags = ["--weight-decay", "0.1", "--quick", "--out", str(tmp_path / "out")]
    with pytest.warns(ensunc.EnsuncWarning, match="does not seem to use the key member"):
        assert read_config(tmp_path / "loop.py", flags).weight_decay == 0.1
    write("Real results", "out/comparison.md")
    assert "would replace" in cli("recipe", "loop", *flags, fails=True)

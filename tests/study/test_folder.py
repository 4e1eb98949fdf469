"""A run folder is never overwritten, mixed up or misread."""

import json
import shutil

import pytest

import ensunc
from ensunc.training.run import _train_stage

pytestmark = [
    pytest.mark.filterwarnings("ignore::ensunc.EnsuncWarning"),
    pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals"),
]


@pytest.fixture
def copy(run, clinic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("grades.csv", "features.csv"):
        shutil.copy(clinic / name, name)
    shutil.copytree(run.folder, "run")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "predict run --features features.csv --out run/validation",
        "predict run --features features.csv --out run/models/../validation/",
        "refer run --budget 1 --out run/cases.csv",
        "refer run --budget 1 --features features.csv --out link.csv",
        "refer run/uvc.nc --budget 1 --out run/settings.json",
        "compare run/uvc.nc --out run/dup.nc",
        "compare run/uvc.nc --grades grades.csv --out grades.csv",
        "decompose run/uvc.nc --out run/validation/uvc.nc",
        "grades grades.csv --out run/grades.nc",
        "grades . --out grades.csv",
        "embed --images . --out run/features.npz",
        "report run --out run/comparison.csv",
        "study grades.csv --features features.csv --out run/validation/again",
    ],
)
def test_an_output_onto_a_runs_file_or_an_input_is_refused(copy, cli, command):
    (copy / "link.csv").hardlink_to("features.csv")
    before = contents(copy)
    assert "Give another --out" in cli(*command.split(), fails=True)
    assert contents(copy) == before


def test_other_outputs_may_lie_in_a_run(copy, cli):
    for _ in range(2):
        cli("refer", "run", "--budget", 1, "--out", "run/list.csv")
        cli("predict", "run", "--features", "features.csv", "--out", "run/new")
    assert (copy / "run/list.csv").exists() and (copy / "run/new/dup.nc").exists()


def test_a_study_stopped_while_it_gains_members_stays_as_it_was(copy, monkeypatch):
    before = ensunc.Study("run").refer(features="features.csv", rate="10%", method="uvc")

    def stopping(stage, *rest):
        if stage.settings.method == "dup":
            raise KeyboardInterrupt
        return _train_stage(stage, *rest)

    monkeypatch.setattr("ensunc.training.run._train_stage", stopping)
    with pytest.raises(KeyboardInterrupt):
        ensunc.run_study(
            "grades.csv", "run", features="features.csv", members=3, epochs=30, folds=0
        )
    assert len(list(copy.glob("run/models/uvc/member-*"))) == 3
    with pytest.warns(ensunc.EnsuncWarning, match="the earlier 2 are used"):
        after = ensunc.Study("run").refer(features="features.csv", rate="10%", method="uvc")
    assert after.equals(before)


def test_members_that_do_not_match_the_cut_offs_are_refused(copy):
    path = copy / "run/validation/uvc.nc"
    ensunc.save(ensunc.load(path).isel(member=[0]), path)
    with pytest.raises(ensunc.InputError, match="cut-offs are those of 1"):
        ensunc.Study("run").refer(features="features.csv", budget=1, method="uvc")


@pytest.mark.parametrize(
    ("file", "after"),
    [
        ("models/panel/member-0.*", b"temperature"),
        ("models/panel/ensemble.json", b'"score"'),
        ("models/panel/ensemble.json", b'"centre"'),
        ("validation/panel.nc", b'"epistemic": ['),
        ("settings.json", b'"threshold"'),
    ],
)
def test_one_flipped_bit_is_damage(copy, file, after):
    (path,) = (copy / "run").glob(file)
    stored = bytearray(path.read_bytes())
    stored[stored.index(b".", stored.index(after)) + 1] ^= 1
    path.write_bytes(stored)
    with pytest.raises(ensunc.InputError, match="damaged"):
        ensunc.Study("run").refer(features="features.csv", rate="10%", method="panel")


def test_the_place_of_the_images_may_be_edited(copy):
    path = copy / "run/settings.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"images": ["elsewhere"]}))
    assert ensunc.Study("run").chosen["unread"]


@pytest.mark.parametrize("table", ["grades.csv", "features.csv"])
def test_the_tables_that_a_run_was_made_from_are_not_overwritten(copy, cli, table):
    assert "would be lost" in cli("refer", "run", "--budget", 1, "--out", table, fails=True)


def test_another_ensemble_saved_into_a_run_is_refused(copy):
    ensunc.Ensemble("dup", members=2, epochs=1).fit("features.csv", "grades.csv").save(
        "run/models/dup"
    )
    with pytest.raises(ensunc.InputError, match="not trained on this study's cases"):
        ensunc.Study("run").refer(features="features.csv", budget=1, method="dup")

import gc
import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

# Tests run side by side; more threads would only fight over the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")
# As in the ensunc command: each full collection would walk through all of torch's objects.
gc.set_threshold(50_000)

import ensunc
from ensunc.cli import main
from ensunc.report import raters as report_raters

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
ROOT = Path(__file__).parent.parent


@pytest.hookimpl(tryfirst=True)  # xdist reads the marks in its own hook of this name.
def pytest_collection_modifyitems(items):
    """With `--dist loadgroup`, tests that share a fixture go to the one worker that builds it."""
    for item in items:
        definitions = item._fixtureinfo.name2fixturedefs.values()
        if "run" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("run"))
        elif any(each[-1].scope == "module" for each in definitions):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}"))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture
def cli(capsys):
    def run(*words, fails=False):
        code = main([str(word) for word in words])
        said = capsys.readouterr()
        assert bool(code) == fails, said.err
        return said.out + said.err

    return run


@pytest.fixture(scope="session")
def data():
    if "ENSUNC_DATA" not in os.environ:
        pytest.skip("needs the public data sets: set ENSUNC_DATA")
    return Path(os.environ["ENSUNC_DATA"])


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """Simulated grades and features: 1 to 3 named raters, patients, sites and awkward text."""
    folder, rng, n = tmp_path_factory.mktemp("clinic"), np.random.default_rng(1), 900
    x = rng.normal(size=(n, 3))
    ids = np.array(
        ["007", "07", "7", "NA", "=1+1", "<b>x</b>", "$a^$", "../x"]
        + [f"c{i}" for i in range(8, n)]
    )
    case = np.arange(n).repeat(rng.choice([1, 2, 3], n, p=[0.1, 0.3, 0.6]))
    rater = pd.Series(case).groupby(case).cumcount().to_numpy()
    seen = x[case, 0] + 0.3 * rater + rng.normal(size=len(case)) * 0.5 * np.exp(x[case, 1])
    grades = {
        "case": ids[case],
        "patient": case // 3,
        "rater": np.array(["<i>r1</i>", "r2", "r3"])[rater],
        "grade": np.array(["<b>low</b>", "=mid", "$high^$"])[np.digitize(seen, [-0.7, 1])],
        "site": np.array(["<script>alert(1)</script>", "north"])[case // 3 % 2],
        "source": [f"/home/someone/{i}.png" for i in case],
    }
    pd.DataFrame(grades).to_csv(folder / "grades.csv", index=False)
    features = pd.DataFrame(x, columns=["a", "b", "c"]).assign(case=ids, patient=np.arange(n) // 3)
    features.sample(frac=1, random_state=0).to_csv(folder / "features.csv", index=False)
    return folder


@pytest.fixture(scope="session")
def run(clinic):
    """A finished study of the clinic. Tests must not change it."""
    options = {
        "features": clinic / "features.csv",
        "members": 2,
        "epochs": 30,
        "folds": 0,
        "quiet": True,
    }
    return ensunc.run_study(clinic / "grades.csv", clinic / "run", **options)


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """A folder of small images whose brightness decides simulated votes."""
    from PIL import Image

    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(2)
    (folder / "images").mkdir()
    light = rng.random(120)
    for i, own in enumerate(light):
        pixels = 200 * own + rng.integers(50, size=(24 + i % 3, 24, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / "images" / f"im{i}.png")
    grades = (rng.random((120, 3)) < light[:, None]).astype(int)
    table = pd.DataFrame(grades, columns=["rater1", "rater2", "rater3"])
    table.assign(image_id=[f"im{i}" for i in range(120)]).to_csv(folder / "grades.csv", index=False)
    return folder


@pytest.fixture
def count_epochs(monkeypatch):
    """A list that gains an entry for each epoch that is trained."""
    from ensunc.training.trainer import Trainer

    steps, epochs = Trainer.steps, []
    monkeypatch.setattr(Trainer, "steps", lambda run: (epochs.append(run), steps(run))[1])
    return epochs


@pytest.fixture
def stub_report_figures_replay_and_rater_intervals(monkeypatch):
    """Leave out the parts of a report that take longer than most studies here.

    Shared fixtures, such as `run`, are built before this one, so their reports are whole.
    """
    monkeypatch.setattr("ensunc.report.page.render_figure", lambda picture: "")
    monkeypatch.setattr(report_raters, "_MOST_CELLS", 0)
    monkeypatch.setattr(
        "ensunc.report.finding.grade_agreement", partial(ensunc.agreement, resamples=0)
    )

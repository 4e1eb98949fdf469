"""Whole jobs beside earlier releases, each in its own process. Real data needs ENSUNC_DATA."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from timing import report, timed

HERE = Path(__file__).resolve().parent
RELEASES = {"first": "133cf7d", "second": "cb20a0d"}
SCRATCH = tempfile.TemporaryDirectory()


@cache
def _source(side):
    if side == "now":
        return HERE.parent.parent
    archive = subprocess.check_output(["git", "archive", RELEASES[side]], cwd=HERE.parent.parent)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(Path(SCRATCH.name, side))
    return Path(SCRATCH.name, side)


def _job(side, name, *words, **env):
    """The figures of a function in jobs.py, with the process's `whole` time."""
    env = os.environ | {"PYTHONPATH": str(_source(side))} | env
    command = [sys.executable, HERE / "jobs.py", name, *map(str, words)]
    with tempfile.TemporaryDirectory() as folder:
        whole, said = timed(partial(subprocess.check_output, command, env=env, cwd=folder))
    return json.loads(said.splitlines()[-1]) | {"whole": whole}


def _both(work, key, name, *words, **env):
    now, release = (_job(side, name, *words, **env) for side in ("now", "first"))
    others = {k: f"{now[k]:.4g} / {release[k]:.4g}" for k in now if k not in (key, "whole")}
    report(work, now=now[key], release=release[key], ratio=release[key] / now[key], **others)
    return now


def _lidc():
    """The table, and a tenth of its patients."""
    folder = Path(os.environ["ENSUNC_DATA"], "lidc")
    grades = pd.read_csv(folder / "grades.csv")
    tenth = grades[grades.patient.isin(grades.patient.unique()[::10])]
    tenth.to_csv(small := Path(SCRATCH.name, "tenth.csv"), index=False)
    _job("now", "command", "demo")  # Compiles, once for each installation.
    return {"lidc": folder / "grades.csv", "a tenth": small}, folder / "features.csv"


def lidc_members(device):
    tables, features = _lidc()
    for name, grades in tables.items():
        now = _both(f"75 members, {name}", "seconds", "members", grades, features)
        peer = _job("now", "scikit_learn", grades, features)
        report("  scikit-learn", **peer, ratio=peer["seconds"] / now["seconds"])


def second_release(device):
    """The median times of default studies, on both sides in turn."""
    tables, features = _lidc()
    _job("second", "command", "demo")
    for name, grades in tables.items():
        seconds = {"now": [], "second": []}
        for _ in range(3):
            for side, times in seconds.items():
                words = ["study", grades, "--features", features, "--out", "run"]
                times.append(_job(side, "command", *words)["whole"])
        now, second = (float(np.median(each)) for each in seconds.values())
        report(f"study, {name}", now=now, second=second, ratio=now / second)


def demo(device):
    with tempfile.TemporaryDirectory() as empty:
        for name in ("first run", "later runs"):
            _both(f"demo, {name}", "whole", "command", "demo", NUMBA_CACHE_DIR=empty)


def panel_score(device):
    for classes in (1000, 100):
        _both(f"panel score, {classes} classes", "milliseconds", "panel_score", classes)


def _photographs(count, side):
    """Simulated retinas with grain, about 0.7 MB each at 2,000 px, and their grades."""
    folder, rng = Path(SCRATCH.name, f"{count}-{side}"), np.random.default_rng(0)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    y, x = np.mgrid[:side, :side] / side - 0.5
    disc, grain = (x**2 + y**2 < 0.22)[..., None], rng.integers(12, size=(side, side, 3))
    light = rng.random(count)
    for number in range(count):
        colours = 60 + 100 * light[number] + rng.integers(80, size=(40, 40, 3))
        pixels = np.asarray(Image.fromarray(np.uint8(colours)).resize((side, side)))
        picture = Image.fromarray(np.uint8(pixels + grain) * disc)
        picture.save(folder / f"images/{number}.jpg", quality=90)
    grades = pd.DataFrame(1 * (rng.random((count, 3)) < light[:, None])).add_prefix("rater")
    grades.rename_axis("case").to_csv(folder / "grades.csv")
    return folder


def photographs(device):
    for count in (100, 10):
        folder = _photographs(count, 2000) / "images"
        for crop in ("", "fundus"):
            work = f"{count} photographs {crop}"
            _both(f"{work}, one core", "milliseconds", "read", folder, crop, OMP_NUM_THREADS="1")
            report("  every core", **_job("now", "read", folder, crop))


def decodings(device):
    for count in (60, 600):
        folder = _photographs(count, 600)
        flags = "--finetune --network test_resnet --weights none --image-size 96 --folds 5"
        flags += " --members 1 --epochs 2 --methods uvc --out run"
        words = ["study", folder / "grades.csv", "--images", folder / "images", *flags.split()]
        _both(f"fine-tuning, {count} images", "whole", "decodings", count, *words)


def wide_report(device):
    for cases in (3000, 300):
        for side in ("now", "first"):
            few, many = (_job(side, "report", cases, columns)["seconds"] for columns in (30, 300))
            report(f"report, {cases} cases, {side}", few=few, many=many, ratio=many / few)


def many_grades(device):
    for cases in (100_000, 10_000):
        rng, row = np.random.default_rng(0), np.arange(3 * cases)
        own = rng.integers(1000, size=cases)[row // 3]
        grade = np.where(rng.random(len(row)) < 0.7, own, rng.integers(1000, size=len(row)))
        table = pd.DataFrame({"case": row // 3, "rater": row % 30, "grade": grade})
        table.to_csv(path := Path(SCRATCH.name, "many.csv"), index=False)
        _both(f"grades, {cases} cases", "megabytes", "command", "grades", path)


def findings(device):
    """Nine against one, both on today's code and with its defaults."""
    for count in (600, 60):
        folder, rng = _photographs(count, 128), np.random.default_rng(0)
        one = pd.read_csv(folder / "grades.csv")
        share, raters = one.filter(like="rater").mean(axis=1).to_numpy(), list(one)[1:]
        each = [
            one.assign(finding=f"f{i}", **{r: 1 * (rng.random(count) < share) for r in raters})
            for i in range(9)
        ]
        pd.concat(each).to_csv(folder / "nine.csv", index=False)
        words = ["--images", folder / "images", "--out", "run"]
        single = _job("now", "command", "study", folder / "grades.csv", *words)["whole"]
        nine = _job("now", "command", "study", folder / "nine.csv", "--finding", "finding", *words)
        report(
            f"findings, {count} images",
            one=single,
            nine=nine["whole"],
            ratio=nine["whole"] / single,
        )

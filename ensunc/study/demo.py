"""`ensunc demo`: a study of simulated raters, from ordinary CSV files."""

import numpy as np
import pandas as pd

from ensunc.errors import InputError
from ensunc.hints import Device, PathLike
from ensunc.simulate import GaussianMixture
from ensunc.study.folder import RunFolder
from ensunc.study.outputs import check_output
from ensunc.study.run import run_study
from ensunc.study.study import Study
from ensunc.tables.write import write_csv

_CASES, _RATERS = 5000, 5


def demo(out: PathLike, device: Device | None = None) -> Study:
    """The paper's mixture of five Gaussians in three dimensions, at its threshold of 0.5."""
    x, votes = GaussianMixture.random(dimensions=3, gaussians=5).sample(_CASES, _RATERS)
    cases = np.array([f"case{number:04d}" for number in range(_CASES)])
    given = np.repeat(np.tile(list("ABCDE"), _CASES), votes.ravel()).reshape(_CASES, _RATERS)
    given = np.random.default_rng(0).permuted(given, axis=1)
    raters = np.tile([f"simulated{number + 1}" for number in range(_RATERS)], _CASES)
    tables = {
        "grades.csv": pd.DataFrame(
            {"case": cases.repeat(_RATERS), "rater": raters, "grade": given.ravel()}
        ),
        "features.csv": pd.DataFrame(
            {"case": cases} | {f"x{j + 1}": x[:, j].round(5) for j in range(3)}
        ),
    }
    folder = RunFolder(out)
    check_output(out, but=folder.path if folder.is_run() else None)
    with folder.claimed():
        for name, table in tables.items():
            if not folder.is_prepared() and not (folder.path / name).exists():
                write_csv(table, folder.path / name)
            elif not (folder.path / name).exists():
                raise InputError(f"{folder.path} holds another study. Give --out a new folder.")
    return run_study(
        folder.path / "grades.csv",
        out,
        features=folder.path / "features.csv",
        threshold=0.5,
        device=device,
    )

"""`ensunc demo`: a study of a simulated clinic, from ordinary CSV files."""

from typing import Any, cast

from ensunc.cli.clinic import GRADES, clinic
from ensunc.errors import InputError
from ensunc.grades.read import read_grades
from ensunc.hints import Device, Grades, PathLike
from ensunc.runs.folder import RunFolder
from ensunc.runs.outputs import check_output
from ensunc.study.config import GradeTable
from ensunc.study.run import run_study
from ensunc.study.study import Study
from ensunc.tables.write import write_csv


def demo(out: PathLike, device: Device | None = None) -> Study:
    folder = RunFolder(out)
    grades, features = folder.path / "grades.csv", folder.path / "features.csv"
    check_output(out, but=folder.path if folder.is_run() else None)
    with folder.claimed():
        earlier = folder.earlier_plan()
        for path, table in zip((grades, features), clinic(), strict=True):
            if earlier and not path.exists():
                raise InputError(f"{folder.path} holds another study. Give --out a new folder.")
            if not path.exists():
                write_csv(table, path)
    if earlier and earlier.format == 1:  # The first release's demo has tables of its own.
        return run_study(grades, out, features=features, threshold=earlier.threshold, device=device)
    scale: dict[str, Any] = {"classes": GRADES, "ordered": True}
    graded = cast(Grades, GradeTable(read_grades(grades, **scale), [grades], scale))
    return run_study(graded, out, features=features, withhold="diameter_mm>15", device=device)

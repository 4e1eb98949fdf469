"""`ensunc demo`: a study of a simulated clinic, from ordinary CSV files."""

from ensunc.cli.clinic import GRADES, clinic
from ensunc.config.table import GradeTable
from ensunc.errors import InputError
from ensunc.hints import Device, PathLike
from ensunc.runs.folder import RunFolder
from ensunc.runs.outputs import check_run_folder
from ensunc.study.run import run_study
from ensunc.study.study import Study
from ensunc.tables.write import write_csv


def demo(out: PathLike, device: Device | None = None) -> Study:
    folder = RunFolder(out)
    paths = [folder.path / f"{name}.csv" for name in ("grades", "features", "reference")]
    grades, features, reference = paths
    check_run_folder(out)
    with folder.lock():
        earlier = folder.earlier_plan()
        if earlier and not (grades.exists() and features.exists()):
            raise InputError(f"{folder.path} holds another study. Give `out` a new folder.")
        for path, table in zip(paths, clinic(), strict=True):
            if not earlier and not path.exists():
                write_csv(table, path)
    if earlier and earlier.first_format == 1:  # That release's demo wrote other tables.
        threshold = earlier.settings.threshold
        return run_study(grades, out, features=features, threshold=threshold, device=device)
    options: dict[str, object] = {"classes": GRADES, "ordered": True}
    if reference.exists():  # A demo that the second release began has none.
        options["adjudicated"] = reference
    table = GradeTable([grades], options)
    return run_study(table, out, features=features, withhold="diameter_mm>15", device=device)

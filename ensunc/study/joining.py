"""The results of each finding's own study, as the trees and tables of the study of them all."""

from pathlib import Path

import pandas as pd

from ensunc.data.findings import as_tree
from ensunc.data.netcdf import load, save
from ensunc.runs.folder import RunFolder
from ensunc.tables.write import unguard, write_csv

_TABLES = ("comparison", "quality", "cases", "history", "curve", "withheld")


def join_findings(folder: RunFolder) -> None:
    findings = folder.findings
    for method in folder.plan.methods:
        trained = {name: each for name, each in findings.items() if method in each.plan.methods}
        for file in (RunFolder.held_out, RunFolder.validation):
            tree = as_tree({name: load(file(each, method)) for name, each in trained.items()})
            save(tree, file(folder, method))
    for table in (f"{name}.csv" for name in _TABLES):
        paths = {name: each.path / table for name, each in findings.items()}
        frames = {name: _cells(path) for name, path in paths.items() if path.exists()}
        if frames:
            joined = pd.concat(frames, names=["finding"]).reset_index(0)
            write_csv(joined, folder.path / table)
        else:
            (folder.path / table).unlink(missing_ok=True)
    folder.write_choice(next(iter(findings.values())).choice())


def _cells(path: Path) -> pd.DataFrame:
    """As text, so that ids such as 007 stay as they are."""
    frame = pd.read_csv(path, dtype=str, keep_default_na=False).map(unguard).rename(columns=unguard)
    return frame.rename(columns={"finding": "column_finding"})

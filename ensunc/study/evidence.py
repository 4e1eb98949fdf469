"""`Evidence`: what a study's extra ensembles showed, and its files."""

from collections import defaultdict
from dataclasses import dataclass, field

import pandas as pd
import xarray as xr

from ensunc.data.netcdf import load, save
from ensunc.evaluate import curve
from ensunc.runs.folder import RunFolder
from ensunc.tables.write import write_csv


@dataclass(frozen=True)
class Evidence:
    """`repeats` hold each method's held-out predictions in the later runs."""

    curve: pd.DataFrame | None = None
    withheld: xr.Dataset | None = None
    repeats: list[dict[str, xr.Dataset]] = field(default_factory=list)

    def write(self, folder: RunFolder) -> None:
        """In the place of any earlier evidence, which would describe other members."""
        for name in ("curve", "withheld"):
            if (folder.evidence / f"{name}.nc").exists():
                (folder.path / f"{name}.csv").unlink(missing_ok=True)
                (folder.evidence / f"{name}.nc").unlink()
        for path in folder.evidence.glob("repeat-*.nc"):
            path.unlink()
        if self.curve is not None:
            save(self.curve.rename_axis("point").to_xarray(), folder.evidence / "curve.nc")
            write_csv(self.curve[curve.COLUMNS], folder.path / "curve.csv")
        if self.withheld is not None:
            save(self.withheld, folder.evidence / "withheld.nc")
            frame = self.withheld[["auc", "low", "high"]].to_dataframe().reset_index()
            write_csv(frame, folder.path / "withheld.csv")
        for number, results in enumerate(self.repeats, 1):
            for method, ds in results.items():
                save(ds, folder.evidence / f"repeat-{number}-{method}.nc")

    @classmethod
    def read(cls, folder: RunFolder) -> "Evidence":
        curve_file, withheld_file = (
            folder.evidence / f"{name}.nc" for name in ("curve", "withheld")
        )
        repeats: dict[str, dict[str, xr.Dataset]] = defaultdict(dict)
        for path in sorted(folder.evidence.glob("repeat-*-*.nc")):
            _, number, method = path.stem.split("-", 2)
            repeats[number][method] = load(path)
        return cls(
            load(curve_file).to_dataframe() if curve_file.exists() else None,
            load(withheld_file) if withheld_file.exists() else None,
            list(repeats.values()),
        )

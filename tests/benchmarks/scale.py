"""Time and memory of the command line on large files."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import report, timed

import ensunc
from ensunc.data.netcdf import appending

# The peak of the command's own memory; ru_maxrss would include its parent's. Linux only.
_MEASURED = (
    "import sys; from ensunc.cli import main; assert not main(sys.argv[1:]);"
    "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
)


def _command(work, *words):
    seconds, said = timed(
        partial(subprocess.check_output, [sys.executable, "-c", _MEASURED, *map(str, words)])
    )
    report(work, seconds=seconds, peak_megabytes=int(said.split()[-1]) / 1000)


def big_file(device):
    p = np.random.default_rng(0).dirichlet([1] * 5, (10, 200_000)).astype(np.float32)
    for blocks in (10, 100):
        with tempfile.TemporaryDirectory() as folder:
            with appending(path := Path(folder, "big.nc")) as append:
                for block in range(blocks):
                    append(
                        ensunc.from_arrays(p, cases=[f"c{block}-{i}" for i in range(p.shape[1])])
                    )
            _command(
                f"decompose {path.stat().st_size / 1e9:.2f} GB",
                "decompose",
                path,
                "--out",
                Path(folder, "parts.nc"),
            )


def big_table(device):
    for readings in (100_000, 1_000_000):
        row = np.arange(readings)
        table = {
            "case": row // 4,
            "patient": row // 8,
            "rater": row % 40,
            "grade": np.random.default_rng(0).integers(5, size=readings),
        }
        with tempfile.TemporaryDirectory() as folder:
            pd.DataFrame(table).to_csv(path := Path(folder, "grades.csv"), index=False)
            _command(f"grades {readings}", "grades", path)

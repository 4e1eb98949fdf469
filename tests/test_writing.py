"""Writing files when the process is killed, the pipe is closed or the disk is full."""

import os
import subprocess
import sys

import pandas as pd
import pytest
import xarray as xr

import ensunc
from ensunc.storage.writing import atomic_write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and resource limits")


def run_python(script, **options):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **options)


@pytest.mark.slow
def test_a_killed_writers_files_are_swept_and_a_live_ones_are_not(tmp_path):
    run_python(
        "import os; from ensunc.data.netcdf import appending\n"
        f"with appending({str(tmp_path / 'uvc.nc')!r}): os.kill(os.getpid(), 9)"
    )
    assert len(list(tmp_path.iterdir())) == 1
    with atomic_write(tmp_path / "slow.txt") as temporary:
        temporary.write_text("whole")
        ensunc.write_csv(pd.DataFrame({"a": [1]}), tmp_path / "list.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["list.csv", "slow.txt"]


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.slow
def test_a_closed_pipe_does_not_stop_the_output_file(tmp_path, unbuffered):
    (tmp_path / "grades.csv").write_text("case,rater_1,rater_2\na,1,1\nb,1,2\nc,2,2\n")
    read, write = os.pipe()
    os.close(read)
    arguments = ["grades", tmp_path / "grades.csv", "--out", tmp_path / "votes.csv"]
    process = subprocess.run(
        [sys.executable, "-m", "ensunc", *arguments],
        stdout=write,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
    )
    os.close(write)
    assert (process.returncode, process.stderr) == (0, b"") and len(pd.read_csv(arguments[-1])) == 3


@pytest.mark.slow
def test_a_full_disk_names_the_path_and_keeps_the_old_file(tmp_path):
    old = ensunc.from_arrays([[[0.2, 0.8], [0.5, 0.5]]], cases=["a", "b"])
    ensunc.save(old, tmp_path / "old.nc")
    script = """
import ensunc, numpy, pandas, resource, signal
table = pandas.DataFrame(numpy.random.rand(9999, 3)).rename_axis("case")
numpy.savez_compressed("packed.npz", images=numpy.zeros((99, 99, 99), "uint8"))
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
for write in (
    lambda: ensunc.write_csv(table, "list.csv"),
    lambda: ensunc.read_features(table).save("features.npz"),
    lambda: ensunc.save(ensunc.from_arrays(positive=numpy.zeros((9, 99999))), "old.nc"),
    lambda: ensunc.read_images("packed.npz"),
):
    try:
        write()
    except OSError as error:
        print(error)
"""
    errors = run_python(script, cwd=tmp_path).stdout
    for name in ("list.csv", "features.npz", "old.nc"):
        assert f"{name} could not be written" in errors
    assert "TMPDIR" in errors
    assert sorted(path.name for path in tmp_path.iterdir()) == ["old.nc", "packed.npz"]
    xr.testing.assert_equal(ensunc.load(tmp_path / "old.nc"), old)


@pytest.mark.slow
def test_compiled_code_is_cached_in_the_users_folder(tmp_path):
    script = (
        "import numba, numpy; from ensunc.measures.compiled import _plogp;"
        "_plogp(numpy.float32(0.5)); assert not numba.config.CACHE_DIR"
    )
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    run_python(script, env=env, check=True)
    assert list(tmp_path.glob("ensunc/numba/**/*_plogp*.nbi"))

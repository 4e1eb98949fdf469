"""Clusters' file systems without locks, and Windows."""

import errno
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import xarray as xr

import ensunc
from ensunc.data import netcdf_access
from ensunc.data.netcdf import appending
from ensunc.models.tensors import read_state, write_state
from ensunc.storage.writing import locked

DATASET = ensunc.from_arrays([[[0.2, 0.8], [0.5, 0.5]], [[0.3, 0.7], [0.6, 0.4]]], cases=["a", "é"])


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_locks_a_marker_guards_and_is_named(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with (
        locked(tmp_path / "lock", "working"),
        pytest.raises(ensunc.InputError, match="left .*lock.marker: delete"),
        locked(tmp_path / "lock", "working", seconds=0),
    ):
        pass
    with locked(tmp_path / "lock", "working"):
        assert (tmp_path / "lock.marker").exists()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc") or sys.platform != "linux", reason="needs cc on Linux")
def test_without_locks_files_are_written_and_read(tmp_path):
    source = "#include <errno.h>\nint flock(int file, int how) { errno = ENOLCK; return -1; }"
    library = tmp_path / "no-locks.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-o", library, "-"], input=source, text=True)
    ensunc.save(DATASET, tmp_path / "a.nc")
    command = [sys.executable, "-m", "ensunc", "decompose", "a.nc", "--out", "b.nc"]
    env = os.environ | {"LD_PRELOAD": str(library)}
    subprocess.run(command, cwd=tmp_path, env=env, check=True)
    env["HDF5_USE_FILE_LOCKING"] = "TRUE"
    stderr = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stderr
    assert "without locks. Set HDF5_USE_FILE_LOCKING=FALSE" in stderr
    xr.testing.assert_allclose(ensunc.load(tmp_path / "b.nc"), ensunc.decompose(DATASET))


def test_windows_paths_with_any_letters(tmp_path, monkeypatch):
    monkeypatch.setattr(netcdf_access, "_WINDOWS", True)
    with appending(path := tmp_path / "Zoë" / "résultat.nc") as append:
        append(DATASET.isel(case=[0]))
        append(DATASET.isel(case=[1]))
    xr.testing.assert_equal(ensunc.load(path), DATASET)
    with (
        netcdf_access.readable_path(path) as source,
        netcdf_access.create_netcdf(path.with_name("é.nc")) as written,
    ):
        assert str(source).isascii() and written.filepath().isascii()
    ensunc.save(DATASET.isel(case=[1]), path)
    assert ensunc.load(path).sizes["case"] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_checkpoint_that_was_read_is_no_longer_mapped(tmp_path):
    write_state(path := tmp_path / "checkpoint.safetensors", {"a": torch.ones(1000)}, {})
    state, _ = read_state(path)
    assert str(path) not in Path("/proc/self/maps").read_text() and state["a"].sum() == 1000

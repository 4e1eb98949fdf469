import shutil
import subprocess
import sys

import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import ensunc

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)


@pytest.fixture
def ds(rng):
    return ensunc.from_arrays(
        rng.dirichlet([1] * 3, (2, 4)), cases=["007", "07", "7", "NA"], classes=["x", "y", "z"]
    )


@given(
    st.lists(TEXT, min_size=1, max_size=5, unique=True)
    | st.lists(st.integers(0, 99), min_size=1, max_size=5, unique=True),
    VALUES,
    st.sampled_from([np.float32, float]),
)
def test_round_trip(tmp_path_factory, ids, setting, dtype):
    p = np.random.default_rng(0).dirichlet([1, 1], (2, len(ids))).astype(dtype)
    ds = ensunc.from_arrays(p, cases=ids).assign_attrs(setting=setting)
    ds["flag"] = ("case", np.arange(len(ids)) % 2 == 0)
    ensunc.save(ds, path := tmp_path_factory.mktemp("trip") / "a.nc")
    back = ensunc.load(path)
    xr.testing.assert_equal(back, ds)
    assert back.probability.dtype == dtype and back.flag.dtype == bool
    assert back.attrs["setting"] == setting and type(back.attrs["setting"]) is type(setting)


def test_plain_xarray_reads_it_and_no_id_is_cut(ds, tmp_path):
    ensunc.save(ds, path := tmp_path / "a.nc")
    with xr.open_dataset(path) as plain:
        assert list(plain.case.values) == ["007", "07", "7", "NA"]
        longer = xr.concat([plain, plain.isel(case=[0]).assign_coords(case=["a1000000"])], "case")
        ensunc.save(longer, path)  # The old file is still open.
    assert ensunc.load(path).case.values[-1] == "a1000000"


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_full_disk_keeps_the_old_file(ds, tmp_path):
    ensunc.save(ds, path := tmp_path / "a.nc")
    script = (
        "import ensunc, numpy, resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN);"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000));"
        f"ensunc.save(ensunc.from_arrays(positive=numpy.zeros((9, 99999))), {str(path)!r})"
    )
    assert (
        "could not be written"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
    xr.testing.assert_equal(ensunc.load(path), ds)
    assert list(tmp_path.iterdir()) == [path]


def test_damaged_and_newer_files(ds, tmp_path):
    ensunc.save(ds, path := tmp_path / "a.nc")
    whole = path.read_bytes()
    place = whole.index(ds.probability.values.tobytes())
    for broken in (
        b"",
        b"text",
        whole[: len(whole) // 2],
        whole[:place] + b"\1\2\3" + whole[place + 3 :],
    ):
        (tmp_path / "b.nc").write_bytes(broken)
        with pytest.raises(ensunc.InputError, match="damaged"):
            ensunc.load(tmp_path / "b.nc")
    with netCDF4.Dataset(path, "a") as file:
        file.ensunc_format = 3
    with pytest.raises(ensunc.InputError, match="Upgrade"):
        ensunc.load(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["panel.nc", "dup.nc", "grades.nc"])
def test_files_pass_a_cf_checker(run, tmp_path, name):
    from compliance_checker.runner import CheckSuite, ComplianceChecker

    CheckSuite.load_all_available_checkers()
    report = tmp_path / "report.txt"
    passed, crashed = ComplianceChecker.run_checker(
        str(run.folder / name), ["cf:1.11"], 0, "normal", output_filename=str(report)
    )
    assert passed and not crashed, report.read_text()


@pytest.mark.skipif(not shutil.which("ncdump"), reason="needs ncdump")
def test_ncdump(run):
    assert '"=1+1"' in subprocess.check_output(["ncdump", run.folder / "grades.nc"], text=True)
    assert "probability(member, case, class)" in subprocess.check_output(
        ["ncdump", run.folder / "panel.nc"], text=True
    )

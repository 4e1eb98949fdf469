import json
import shutil
import subprocess
from functools import cached_property
from operator import attrgetter
from typing import get_args, get_type_hints

import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import ensunc
from ensunc.data import netcdf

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


def test_damaged_and_newer_files(ds, tmp_path):
    ensunc.save(ds, path := tmp_path / "a.nc")
    whole = path.read_bytes()
    offset = whole.index(ds.probability.values.tobytes())
    for broken in (
        b"",
        b"text",
        whole[: len(whole) // 2],
        whole[:offset] + b"\1\2\3" + whole[offset + 3 :],
    ):
        (tmp_path / "b.nc").write_bytes(broken)
        with pytest.raises(ensunc.InputError, match="damaged"):
            ensunc.load(tmp_path / "b.nc")
    with netCDF4.Dataset(path, "a") as file:
        file.ensunc_format = 4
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


DECOMPOSED = "e\u0301panchement"
AWKWARD_NAMES = {
    "decomposed": [DECOMPOSED, "oedema"],
    "composed and decomposed": [DECOMPOSED, "\xe9panchement"],
    "one byte too long": ["x" * 256],
    "long, with different ends": ["é" * 150 + "b", "é" * 150 + "a"],
    "like a numbered group": ["finding_2", DECOMPOSED, "finding_3"],
    "illegal in NetCDF": ["a\x7fb", "_a", "a ", "..", "a\ud800"],
}


def tree_of(names, cases=("a", "b")):
    children = {}
    for number, name in enumerate(names):
        scores = [number + ord(case) / 1000 for case in cases]
        children[name] = xr.DataTree(xr.Dataset({"score": ("case", scores)}, {"case": list(cases)}))
    return xr.DataTree(children=children)


def assert_same_findings(loaded, expected):
    assert list(loaded.children) == list(expected.children)
    for name, node in expected.children.items():
        xr.testing.assert_equal(loaded.children[name].to_dataset(), node.to_dataset())


@pytest.mark.parametrize("names", AWKWARD_NAMES.values(), ids=AWKWARD_NAMES)
def test_any_finding_name_survives_saving_and_appending(tmp_path, names):
    ensunc.save(tree_of(names), tmp_path / "saved.nc")
    with netcdf.appending(tmp_path / "appended.nc") as append:
        append(tree_of(names, "a"))
        append(tree_of(names, "b"))
    for file in ("saved.nc", "appended.nc"):
        for chunks in (None, {"case": 2}):
            loaded = ensunc.load(tmp_path / file, chunks=chunks)
            assert_same_findings(loaded, tree_of(names))
            assert loaded.attrs["ensunc_format"] == 3 and "ensunc_groups" not in loaded.attrs


def test_ordinary_names_keep_the_earlier_formats(ds, tmp_path):
    names = ["\xe9panchement", "x" * 255, "Pleural effusion (left)", "finding_1"]
    ensunc.save(tree_of(names), tmp_path / "tree.nc")
    with netCDF4.Dataset(tmp_path / "tree.nc") as file:
        assert file.ensunc_format == 2 and list(file.groups) == names
        assert "ensunc_groups" not in file.ncattrs()
    ensunc.save(ds, tmp_path / "one.nc")
    assert ensunc.load(tmp_path / "one.nc").attrs["ensunc_format"] == 1


def test_a_format_2_file_with_a_decomposed_name_opens(tmp_path):
    path = tmp_path / "old.nc"
    ensunc.save(tree_of(["\xe9panchement"]), path)
    with netCDF4.Dataset(path, "a") as file:  # Only the group's name was normalised.
        file.ensunc_findings = json.dumps([DECOMPOSED])
    assert_same_findings(ensunc.load(path), tree_of([DECOMPOSED]))


def test_awkward_names_of_variables_and_attributes(tmp_path):
    path = tmp_path / "a.nc"
    with pytest.raises(ensunc.InputError, match="cannot hold a variable"):
        ensunc.save(xr.Dataset({"x" * 256: ("case", [1])}), path)
    ensunc.save(xr.Dataset(attrs={DECOMPOSED: [1, None]}), path)
    assert ensunc.load(path).attrs["\xe9panchement"] == [1, None]


def test_conventions_are_stored_only_at_the_root(tmp_path):
    path = tmp_path / "a.nc"
    tree = tree_of(["plain", "custom"])
    tree["custom"].attrs = {"Conventions": "CF-1.11, ACDD-1.3", "external_variables": "area"}
    for _ in range(2):  # A tree that was loaded has the attribute on every node.
        ensunc.save(tree, path)
        with netCDF4.Dataset(path) as file:
            assert file.Conventions == "CF-1.11" and file.ensunc_format == 2
            for group in file.groups.values():
                assert not {"Conventions", "external_variables"} & set(group.ncattrs())
        tree = ensunc.load(path)
        assert tree["plain"].attrs == tree.attrs
        assert tree["custom"].attrs == tree.attrs | {
            "Conventions": "CF-1.11, ACDD-1.3",
            "external_variables": "area",
        }


def test_load_dataset_refuses_a_tree(ds, tmp_path):
    ensunc.save(ds, tmp_path / "one.nc")
    xr.testing.assert_equal(netcdf.load_dataset(tmp_path / "one.nc"), ds)
    ensunc.save(tree_of(["size", "shape"]), tmp_path / "tree.nc")
    with pytest.raises(ensunc.InputError, match="holds the findings size, shape"):
        netcdf.load_dataset(tmp_path / "tree.nc")


@pytest.mark.parametrize(
    "name",
    [
        "Ensemble.history",
        "Ensemble.predict",
        "Study.consensus",
        "Study.grades",
        "Study.results",
        "agreement",
        "bias",
        "combine",
        "compare",
        "consensus",
        "decompose",
        "disagreement",
        "from_arrays",
        "from_models",
        "load",
        "quality",
        "rank",
        "read_grades",
        "read_predictions",
        "replay",
        "score",
        "split_cases",
        "trust",
    ],
)
def test_functions_that_can_return_a_tree_say_so(name):
    function = attrgetter(name)(ensunc)
    if isinstance(function, property):
        function = function.fget
    elif isinstance(function, cached_property):
        function = function.func
    returned = get_type_hints(function)["return"]
    if name == "Study.results":  # It has a result for each method.
        _, returned = get_args(returned)
    assert xr.DataTree in get_args(returned)

import json

import numpy as np
import pandas as pd
import pytest
from measured import as_table, read, simulate

import ensunc
from ensunc import EnsuncWarning, InputError

pytestmark = pytest.mark.filterwarnings("error::ensunc.EnsuncWarning")

VALUES = simulate(40).values.round(2)
VALUES[3, 1] = np.nan
WIDE = pd.DataFrame(VALUES, pd.Index([f"c{i}" for i in range(40)], name="case"), ["Al", "Bo", "Cy"])
LONG = WIDE.reset_index().melt("case", var_name="rater", value_name="diameter").dropna()


def by_rater(ds):
    table = ds[["reading_value", "reading_rater"]].to_dataframe().dropna().reset_index()
    table = table.pivot_table("reading_value", "case", "reading_rater")
    return table.loc[ds["case"].values].to_numpy()


def as_pairs(path):
    table = pd.DataFrame({"case": WIDE.index})
    for number, name in enumerate(WIDE, 1):
        table[f"reader_{number}"], table[f"score_{number}"] = name, WIDE[name].to_numpy()
    table.to_csv(path, index=False)


def as_lists(path):
    rows = [
        {"id": case, "annotations": [{"rater": k, "value": v} for k, v in row.dropna().items()]}
        for case, row in WIDE.iterrows()
    ]
    path.write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize(
    ("name", "save", "options"),
    [
        ("long.csv", lambda path: LONG.to_csv(path, index=False), {}),
        ("wide.csv", WIDE.to_csv, {}),
        ("wide.xlsx", WIDE.to_excel, {}),
        ("wide.parquet", WIDE.to_parquet, {}),
        ("german.csv", lambda path: WIDE.to_csv(path, sep=";", decimal=","), {}),
        ("no-ids.csv", lambda path: WIDE.to_csv(path, index=False), {"layout": "wide"}),
        ("bare.csv", lambda path: WIDE.to_csv(path, index=False, header=False), {"layout": "wide"}),
        ("turned.csv", WIDE.T.to_csv, {"layout": "transposed"}),
        (
            "bare-turned.csv",
            lambda path: WIDE.T.to_csv(path, index=False, header=False),
            {"layout": "transposed"},
        ),
        ("pairs.csv", as_pairs, {}),
        ("lists.jsonl", as_lists, {}),
    ],
)
def test_every_layout_gives_the_same_values(tmp_path, name, save, options):
    save(tmp_path / name)
    ds = ensunc.read_grades(tmp_path / name, continuous=True, **options)
    np.testing.assert_array_equal(by_rater(ds), VALUES)


def test_counts_of_values_and_several_findings(write):
    path = write("case,1.5,2.5\na,2,1\nb,0,1\n")
    counts = ensunc.read_grades(path, layout="counts", continuous=True)
    np.testing.assert_array_equal(counts["reading_value"], [[1.5, 1.5, 2.5], [2.5, np.nan, np.nan]])
    table = LONG.assign(area=LONG["diameter"] * 10)
    tree = ensunc.read_grades(table, findings=["diameter", "area"], continuous=True)
    agreement = ensunc.agreement(tree, resamples=0)
    assert agreement["area"]["within_sd"] == pytest.approx(10 * agreement["diameter"]["within_sd"])
    assert set(ensunc.consensus(tree).children) == {"diameter", "area"}
    with pytest.raises(InputError, match="one at a time"):
        ensunc.split_cases(tree)


def test_readings_keep_their_order_and_their_unit(write, tmp_path):
    path = write('case,rater,order,value\na,x,2,"1,200.5 mm"\na,y,1,3mm\nb,x,1,-\nb,y,2,4 mm\n')
    ds = ensunc.read_grades(path, continuous=True)
    np.testing.assert_array_equal(ds["reading_value"], [[3, 1200.5], [4, np.nan]])
    assert ds["reading_rater"].values.tolist() == [["y", "x"], ["y", ""]]
    ensunc.save(ds, tmp_path / "saved.nc")
    assert ensunc.read_grades(tmp_path / "saved.nc")["reading_value"].attrs["units"] == "mm"
    percent = ensunc.read_grades(write("case,value\na,55%\na,60 %\n"), continuous=True)
    assert percent["reading_value"].values.tolist() == [[55, 60]]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("1.2 cm", 'row 4: "1.2 cm" is unlike most of the values, which have the unit mm'),
        ("12", "unlike most of the values"),
        ("<5 mm", 'row 4: "<5 mm" is not a number'),
        ("inf", "is not a number"),
        ('"1,200 mm"', "decimals or thousands"),
    ],
)
def test_a_cell_that_could_be_misread_is_named(write, cell, message):
    with pytest.raises(InputError, match=message):
        ensunc.read_grades(write(f"case,value\na,10 mm\na,11 mm\nb,{cell}\n"), continuous=True)


def test_other_numeric_columns_are_not_taken_for_raters(rng):
    with pytest.raises(InputError, match="Name them with `raters`"):
        ensunc.read_grades(WIDE.assign(age=rng.normal(50, 9, 40)), continuous=True)
    assert read(VALUES, age=rng.normal(50, 9, 40)).sizes["slot"] == 3
    with pytest.warns(EnsuncWarning, match="senior holds grades like"):
        read(VALUES, senior=VALUES[:, 0] + rng.normal(size=40))
    with pytest.warns(EnsuncWarning, match="-999 counts as"):
        read(np.nan_to_num(VALUES, nan=-999))


@pytest.mark.parametrize(
    "table",
    [
        LONG,
        WIDE,
        WIDE.round(),
        as_table(VALUES.round()),
        LONG.assign(diameter=LONG["diameter"].astype(str) + " mm"),
        as_table(simulate(900).values),
    ],
)
def test_a_plainly_continuous_table_names_the_option(table):
    with pytest.raises((InputError, EnsuncWarning), match="`continuous=True`"):
        ensunc.read_grades(table)


def test_many_categories_are_not_called_continuous(rng):
    codes = np.repeat(rng.integers(100, size=(300, 1)), 3, axis=1)
    codes[::3, 0] = rng.integers(100, size=100)
    assert ensunc.read_grades(as_table(codes)).sizes["grade"] > 90


def test_a_difference_that_equals_the_tolerance_is_agreement():
    for unit in (1, 1e-6, 25.4):
        ds = read(np.array([[0.3, 0.8, np.nan], [4.4, 4.9, 5.0], [1, np.nan, np.nan]]) * unit)
        shares = ensunc.disagreement(ds, tolerance=0.5 * unit)
        np.testing.assert_allclose(shares, [0, 1 / 3, np.nan])


def test_what_is_only_for_grades_says_so():
    with pytest.raises(InputError, match="leave out `classes`"):
        ensunc.read_grades(LONG, continuous=True, bins=[50])
    with pytest.raises(InputError, match="works only on grades"):
        ensunc.nn.UVCLoss(read(VALUES))
    values = ensunc.consensus(read(VALUES))
    for labels in (values, values["value"].to_dataframe()):
        with pytest.raises(InputError, match="an audit works only on grades"):
            ensunc.draw_audit(labels)


def test_a_rater_with_another_unit_is_noticed():
    table = LONG.assign(unit="mm")
    assert ensunc.read_grades(table, continuous=True)["reading_value"].attrs["units"] == "mm"
    table.loc[table["rater"] == "Cy", "unit"] = "cm"
    with pytest.raises(InputError, match="the column unit holds mm, cm"):
        ensunc.read_grades(table, continuous=True)
    with pytest.warns(EnsuncWarning, match="reader_3 are typically 0.1 times"):
        read(VALUES * [1, 1, 0.1])


def test_a_fact_about_the_case_is_not_taken_for_the_measurement_in_silence():
    assert ensunc.read_grades(LONG.assign(label="x"), continuous=True)["reading_value"].max() > 50
    with pytest.warns(EnsuncWarning, match="never differ in grade"):
        ensunc.read_grades(LONG.assign(grade=LONG["case"].str.len()), continuous=True)

import pandas as pd
import pytest
import xarray as xr
from markdown_it import MarkdownIt

import ensunc
from ensunc.cli.flags import COMMANDS
from ensunc.cli.parser import parse
from ensunc.config.settings import TRAINING_OPTIONS
from ensunc.inputs.images.windows import normalise_window
from ensunc.tables.read import conditions

pytestmark = pytest.mark.usefixtures("stub_report_figures_replay_and_rater_intervals")
QUICK = ["--members", 2, "--epochs", 3, "--folds", 0, "--no-evidence", "--methods", "panel"]


def same_results(first, second):
    for name in ("comparison.csv", "cases.csv"):
        assert (first / name).read_bytes() == (second / name).read_bytes()


def meaning(args):
    """A file and the flags give these two in different forms, and the library reads both."""
    return args | {"where": conditions(args["where"]), "window": normalise_window(args["window"])}


def test_a_config_is_its_flags_and_flags_override_it(write, tmp_path):
    path = write(
        """
        grades = ["a.csv", "b.csv"]
        images = "scans"
        out = "run"
        finding = "finding"
        where = {site = ["a", "b"]}
        classes = {"*" = [1, 2], shape = ["round", "oval"]}
        ordered = {"*" = true, shape = false}
        missing = [-99, -98]
        window = [[-600, 1500], "bone"]
        class_weights = {high = 2}
        learning-rate = 1e-3
        hidden = []
        evidence = false
        finetune = true
        thumbnails = false
        network = "resnet18"
        """,
        "deep/study.toml",
    )
    at = tmp_path / "deep"
    for name in ("a.csv", "b.csv", "scans"):
        (at / name).touch()
    flags = (
        f"study {at}/a.csv {at}/b.csv --images {at}/scans --out {at}/run --finding finding "
        "--where site=a --where site=b --classes 1,2 --classes shape=round,oval --ordered "
        "--no-ordered shape --missing -99,-98 --window -600,1500 bone --class-weights high=2 "
        "--learning-rate 0.001 --hidden= --no-evidence --finetune --no-thumbnails --network "
        "resnet18"
    )
    stored = parse(["study", "--config", str(path)])
    assert meaning(stored) == meaning(parse(flags.split()))
    changed = parse(["study", "c.csv", f"--config={path}", "--where", "site=c", "--evidence"])
    assert changed == stored | {"grades": ["c.csv"], "where": ["site=c"], "evidence": True}


def test_a_comma_in_a_list_stays(write):
    write("", "a.csv")
    path = write('grades = "a.csv"\nout = "run"\nclasses = ["none", "mild, focal"]', "study.toml")
    assert parse(["study", "--config", str(path)])["classes"] == ["none", "mild, focal"]


def test_every_setting_has_a_flag():
    _, own, groups = COMMANDS["study"]
    flags = {flag[2:].replace("-", "_") for each in (own, *groups.values()) for flag in each}
    assert set(TRAINING_OPTIONS) <= flags


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("membres = 2", "Use one of members"),
        ("out = run", "not TOML"),
        ('finetune = "yes"', "true or false"),
        ("seed = 1", "gives grades, out"),
        ("seed = 1.5", "study.toml, seed is 1.5. Give a whole number"),
        ("[training]", "section [training]"),
    ],
)
def test_unclear_configs(write, cli, text, said):
    assert said in cli("study", "--config", write(text, "study.toml"), fails=True)


@pytest.mark.slow
def test_a_studys_config_repeats_it(clinic, tmp_path, cli, count_epochs):
    first, second = tmp_path / "first", tmp_path / "second"
    flags = ["--seed", 3, "--where", "site=north", "--hidden", "8", "--panel-size", 2, *QUICK]
    cli(
        "study",
        clinic / "grades.csv",
        "--features",
        clinic / "features.csv",
        "--out",
        first,
        *flags,
    )
    assert str(tmp_path) not in (first / "study.toml").read_text()
    count_epochs.clear()
    cli("study", "--config", first / "study.toml")
    assert not count_epochs
    cli("study", "--config", first / "study.toml", "--out", second)
    same_results(first, second)


@pytest.mark.slow
def test_so_does_that_of_a_study_from_memory(tmp_path, cli):
    x, votes = ensunc.GaussianMixture.random(3, 3).sample(200)
    options = {
        "members": 2,
        "epochs": 2,
        "folds": 2,
        "evidence": False,
        "quiet": True,
        "methods": ["uvc"],
    }
    ensunc.run_study(votes, tmp_path / "a", features=x, optimizer="sgd", calibrate=False, **options)
    cli("study", "--config", tmp_path / "a/study.toml", "--out", tmp_path / "b")
    same_results(tmp_path / "a", tmp_path / "b")
    cli("study", "--config", tmp_path / "a/study.toml")
    ensunc.run_study(votes, tmp_path / "c", features=x, augment=abs, prepare_only=True, **options)
    assert "augment from Python" in cli("study", "--config", tmp_path / "c/study.toml", fails=True)


def test_a_study_whose_numbers_were_spelt_otherwise_goes_on(clinic, tmp_path):
    grades = ensunc.read_grades(clinic / "grades.csv")
    options = {"features": clinic / "features.csv", "prepare_only": True, "quiet": True}
    for age in ("62.0", "62"):
        ensunc.run_study(grades.assign(age=xr.full_like(grades.site, age)), tmp_path, **options)
    with pytest.raises(ensunc.InputError, match="differs in the grades"):
        ensunc.run_study(grades.assign(age=xr.full_like(grades.site, "63")), tmp_path, **options)


def test_users_text_stays_text_in_tables(tmp_path):
    name = "a|b <i>*x*</i> [l](u) $_&%#{}~^\\\n`c`"
    result = ensunc.compare({name: [0, 1] * 30}, [[2, 0], [1, 1]] * 30)
    for suffix in ("md", "tex"):
        ensunc.write_table(result, tmp_path / f"table.{suffix}")
    tokens = MarkdownIt().enable("table").parse((tmp_path / "table.md").read_text())
    cells = [
        [(part.type, part.content) for part in each.children] for each in tokens if each.children
    ]
    assert len(cells) == 8 and cells[5] == [("text", name.replace("\n", " "))]
    assert (
        r"a\textbar{}b \textless{}i\textgreater{}{*}x{*}\textless{}/i\textgreater{} {[}l](u) "
        r"\$\_\&\%\#\{\}\textasciitilde{}\textasciicircum{}\textbackslash{} `c` & 1.000"
    ) in (tmp_path / "table.tex").read_text()


def test_a_runs_tables_have_its_figures(run, cli, tmp_path):
    cli("report", run.folder, "--out", tmp_path / "tables.md")
    cli("compare", run.folder / "panel.nc", "--out", tmp_path / "auc.tex")
    auc = pd.read_csv(run.folder / "comparison.csv", index_col=["target", "score"]).loc[
        "pairs", "panel"
    ]
    loss = pd.read_csv(run.folder / "quality.csv", index_col=["method", "metric"]).loc[
        "uvc", "log_loss"
    ]
    figure = f"{auc.auc:.3f} ({auc.low:.3f} to {auc.high:.3f})"
    assert f"pairs & panel & {figure}" in (tmp_path / "auc.tex").read_text()
    for row in (
        f"| pairs | panel | {figure}",
        f"| uvc | Log loss, in bits | {loss.value:.3f} ({loss.low:.3f}",
    ):
        assert row in (tmp_path / "tables.md").read_text()

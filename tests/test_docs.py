import doctest
import importlib
import pkgutil
import re
import shlex
import shutil
import subprocess

import pandas as pd
import pytest
from conftest import ROOT

import ensunc
from ensunc.cli.flags import build_parser

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_docstring_examples():
    names = [module.name for module in pkgutil.walk_packages(ensunc.__path__, "ensunc.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 20 and not any(
        result.failed for result in results
    )


@pytest.mark.slow
def test_python_examples(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    cli("demo", "--out", "demo")
    examples = [block for page in PAGES for block in blocks(page, "python")]
    assert len(examples) >= 2
    for example in examples:
        exec(example, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for block in blocks(page, "sh"):
        for command in re.findall(r"^ensunc (.*)", block.replace("\\\n", " "), re.MULTILINE):
            words = shlex.split(command, comments=True)
            assert build_parser().parse_args(words).command == words[0]
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists()


def test_the_reference_covers_every_public_name():
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in ensunc.__all__ if f"`{name}`" not in reference] == ["__version__"]


@pytest.mark.slow
def test_the_tutorial(tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert pd.read_csv(tmp_path / "list.csv").refer.sum() == 80
    assert (
        sum(
            "image/png" in out.get("data", ())
            for cell in notebook.cells
            for out in cell.get("outputs", ())
        )
        == 3
    )


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R with ncdf4")
@pytest.mark.slow
def test_the_r_example(run):
    (script,) = blocks(ROOT / "docs/file-format.md", "r")
    said = subprocess.check_output(["Rscript", "-e", script], cwd=run.folder, text=True)
    mean = run.results["uvc"].probability.mean("member")[0]
    row = next(line.split() for line in said.splitlines() if line.split()[0] == mean.case.item())
    assert list(map(float, row[1:])) == pytest.approx(mean.values, rel=1e-4)

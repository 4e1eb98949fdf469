"""What users rely on from one release to the next, and the layout that keeps imports light."""

import argparse
import ast
import graphlib
import importlib
import inspect
import re
import subprocess
import sys
import tomllib
import typing
from unittest import mock

import pytest
from conftest import ROOT
from helpers import HAS_TORCHSCRIPT

import ensunc
from ensunc import hints
from ensunc.cli.parser import build_parser
from ensunc.cli.recipes import REPRODUCTIONS, TRAINING_RECIPES
from ensunc.config.settings import TRAINING_OPTIONS
from ensunc.config.variants import VARIANTS

FORMAT1 = ROOT / "tests/format1"
# A part is a package or a module at the top of ensunc. It may import from its own row and from
# earlier rows, and no imports may form a cycle.
LAYERS = [
    "version hints errors progress",
    "storage measures",
    "data tables latent_class simulate",
    "grades predictions wording",
    "inputs masks continuous analysis",
    "config compat evaluate referral",
    "losses objectives runs plot",
    "models encoders export report",
    "training",
    "study nn",
    "__init__",
    "cli __main__",
]
ROW = {part: row for row, parts in enumerate(LAYERS) for part in parts.split()}


def public_things():
    things = {name: getattr(ensunc, name) for name in ensunc.__all__}
    things |= {f"plot.{name}": getattr(ensunc.plot, name) for name in ensunc.plot.__all__}
    things |= {f"nn.{name}": getattr(ensunc.nn, name) for name in ensunc.nn.__all__}
    things["recipes.read_config"] = importlib.import_module("ensunc.recipes").read_config
    for name in ("Ensemble", "Study", "GaussianMixture"):
        things |= {
            f"{name}.{key}": getattr(things[name], key)
            for key in dir(things[name])
            if key[0] != "_"
        }
    return things


def command_parsers():
    """Yield each command with its parser. Some flags exist only with several findings."""
    for several_findings in (False, True):
        actions = build_parser(several_findings)._actions
        yield from next(action for action in actions if action.dest == "command").choices.items()
    for name in (*REPRODUCTIONS, *TRAINING_RECIPES):
        if name == "volumes" and not HAS_TORCHSCRIPT:
            continue
        folder = "reproductions" if name in REPRODUCTIONS else "training"
        main = importlib.import_module(f"ensunc.recipes.{folder}.{name}").main
        with (
            mock.patch.object(
                argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
            ) as parse_args,
            pytest.raises(SystemExit),
        ):
            main([])
        yield f"recipe {name}", parse_args.call_args.args[0]


def public_surface():
    for name, thing in public_things().items():
        yield name
        if callable(thing) and not name.endswith(("Error", "Warning")):
            for place, argument in enumerate(inspect.signature(thing).parameters.values()):
                if argument.name != "self" and argument.kind != argument.VAR_KEYWORD:
                    how = "=" if argument.kind == argument.KEYWORD_ONLY else f" at {place}"
                    yield f"{name}({argument.name}{how})"
    yield from (f"setting {name}" for name in TRAINING_OPTIONS)
    yield from (f"variant {name}" for name in VARIANTS)
    for command, parser in command_parsers():
        for action in parser._actions:
            if action.dest != "help":
                for flag in action.option_strings or [action.dest]:
                    yield f"ensunc {command} {flag}"


def test_the_public_names_and_flags():
    promised = set((ROOT / "tests/public.txt").read_text().splitlines())
    if not HAS_TORCHSCRIPT:
        promised = {line for line in promised if "recipe volumes" not in line}
    present = set(public_surface())
    if lost := sorted(promised - present):
        pytest.fail("Restore these, since public.txt never loses a line:\n" + "\n".join(lost))
    if new := sorted(present - promised):
        pytest.fail("Add these lines to tests/public.txt:\n" + "\n".join(new))


def described_parameters(docstring):
    """Return the names in a numpydoc Parameters section that have a description under them."""
    _, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    section = dict(zip(sections[::2], sections[1::2], strict=True)).get("Parameters", "")
    entries = re.findall(r"^(\*?\w+(?:, \w+)*)(?: : .+)?\n    \S", section, re.MULTILINE)
    return {name.lstrip("*") for entry in entries for name in entry.split(", ")}


@pytest.mark.parametrize("name", [name for name in public_things() if name != "__version__"])
def test_help_is_enough(name):
    """Every argument is spelt out, typed and described, and every name has an example."""
    thing = public_things()[name]
    text = inspect.getdoc(thing)
    assert ">>>" in text or name.startswith(("Ensemble.", "Study.", "GaussianMixture."))
    if callable(thing) and not name.endswith(("Error", "Warning")):
        arguments = dict(inspect.signature(thing).parameters)
        arguments.pop("self", None)
        assert described_parameters(text) == set(arguments)
        for argument in arguments.values():
            assert argument.kind != argument.VAR_KEYWORD
            assert argument.annotation not in (argument.empty, typing.Any)


def test_ensembles_and_studies_take_every_setting_and_variant():
    for function in (ensunc.Ensemble, ensunc.run_study):
        assert set(TRAINING_OPTIONS) <= set(inspect.signature(function).parameters)
    assert set(typing.get_args(hints.Variant)) == set(VARIANTS)


def nodes_that_run(node):
    """Walk a syntax tree, into functions too, but not into `if TYPE_CHECKING:`."""
    yield node
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) in (
        "TYPE_CHECKING",
        "typing.TYPE_CHECKING",
    )
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from nodes_that_run(child)


def read_imports(folder):
    """Map each module of the package in this folder to those of its modules that it imports."""
    files = {path.relative_to(folder.parent): path for path in sorted(folder.rglob("*.py"))}
    names = {file: ".".join(file.with_suffix("").parts).removesuffix(".__init__") for file in files}
    modules, graph = set(names.values()), {}
    for file, path in files.items():
        imported = set()
        for node in nodes_that_run(ast.parse(path.read_bytes())):
            match node:
                case ast.Import():
                    imported |= {alias.name for alias in node.names}
                case ast.ImportFrom():
                    package = file.parts[: -node.level] if node.level else ()
                    source = ".".join(filter(None, [*package, node.module]))
                    for alias in node.names:  # Each is either a module or a name in one.
                        submodule = f"{source}.{alias.name}"
                        imported.add(submodule if submodule in modules else source)
                case ast.Call(
                    ast.Name("import_module") | ast.Attribute(attr="import_module"),
                    [ast.Constant(name)],
                ):
                    imported.add(name)
        graph[names[file]] = imported & modules
    return graph


def part_of(module):
    return module.split(".")[1] if "." in module else "__init__"


def between_parts(imports):
    graph = {part_of(module): set() for module in imports}
    for module, imported in imports.items():
        graph[part_of(module)] |= set(map(part_of, imported)) - {part_of(module)}
    return graph


def from_later_rows(imports):
    return [
        f"{module} imports {other}"
        for module, imported in imports.items()
        for other in sorted(imported)
        if ROW[part_of(other)] > ROW[part_of(module)]
    ]


def find_cycle(graph):
    """Return a cycle in which each node imports the next, or an empty list."""
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


@pytest.fixture(scope="module")
def imports():
    return read_imports(ROOT / "ensunc")


def test_every_part_is_in_one_layer(imports):
    assert sorted(between_parts(imports)) == sorted(" ".join(LAYERS).split())


def test_no_part_imports_from_a_later_row(imports):
    assert from_later_rows(imports) == []


def test_parts_form_no_cycle(imports):
    assert find_cycle(between_parts(imports)) == []


def test_modules_form_no_cycle(imports):
    assert find_cycle(imports) == []


@pytest.mark.parametrize(
    ("code", "faults"),
    [
        ("from ensunc.errors import InputError", set()),
        ("if TYPE_CHECKING:\n    from ensunc.tables.a import x", set()),
        ("if TYPE_CHECKING:\n    pass\nelse:\n    import ensunc.study", {"row"}),
        ("from ensunc import study", {"row"}),
        ("from ensunc import load", {"row"}),
        ("import_module('ensunc.study')", {"row"}),
        ("import ensunc.tables.b", {"parts"}),
        ("def f():\n    from ensunc.tables import a", {"parts", "modules"}),
        ("from . import b", {"modules"}),
    ],
)
def test_the_checks_of_imports_find_faults(write, tmp_path, code, faults):
    for name in ("__init__", "errors", "study/__init__", "tables/b"):
        write("", f"ensunc/{name}.py")
    for name in ("data/b", "tables/a"):
        write("from ensunc.data.a import x", f"ensunc/{name}.py")
    write(code, "ensunc/data/a.py")
    imports = read_imports(tmp_path / "ensunc")
    found = {
        "row": from_later_rows(imports),
        "parts": find_cycle(between_parts(imports)),
        "modules": find_cycle(imports),
    }
    assert {name for name in found if found[name]} == faults


def test_analysis_loads_no_torch_matplotlib_or_compiler():
    script = (
        "import ensunc, sys; from ensunc.cli import main;"
        f"path = {str(FORMAT1 / 'run/panel.nc')!r}; ds = ensunc.load(path);"
        "ensunc.compare({'a': ds}); ensunc.trust(ds); ensunc.refer(ds, budget=1); "
        "main(['decompose', path]);"
        "assert not {'torch', 'matplotlib', 'numba'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_wheel_lists_every_package():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    folders = {path.parent.relative_to(ROOT) for path in ROOT.glob("ensunc/**/*.py")}
    packages = {".".join(folder.parts) for folder in folders}
    assert packages <= set(settings["tool"]["setuptools"]["packages"])

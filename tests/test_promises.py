"""What users rely on from one release to the next, and the layout that keeps imports light."""

import inspect
import pkgutil
import re
import subprocess
import sys
import typing
from dataclasses import fields

import pytest
from conftest import ROOT

import ensunc
from ensunc import hints
from ensunc.cli.flags import COMMANDS, RECIPES
from ensunc.config.settings import OPTIONS, Settings
from ensunc.config.variants import VARIANTS

FORMAT1 = ROOT / "tests/format1"
LAYERS = [
    "version hints errors limits labels files writing manifests progress findings",
    "measures tables",
    "truth",
    "grades results inputs simulate",
    "analysis variants settings",
    "evaluate objectives",
    "models",
    "train plot",
    "report",
    "study",
    "cli __init__ __main__",
]


def public_things():
    things = {name: getattr(ensunc, name) for name in ensunc.__all__}
    things |= {f"plot.{name}": getattr(ensunc.plot, name) for name in ensunc.plot.__all__}
    for name in ("Ensemble", "Study", "GaussianMixture"):
        things |= {
            f"{name}.{key}": getattr(things[name], key)
            for key in dir(things[name])
            if key[0] != "_"
        }
    return things


def public_surface():
    for name, thing in public_things().items():
        yield name
        if callable(thing) and not name.endswith(("Error", "Warning")):
            for place, argument in enumerate(inspect.signature(thing).parameters.values()):
                if argument.name != "self" and argument.kind != argument.VAR_KEYWORD:
                    how = "=" if argument.kind == argument.KEYWORD_ONLY else f" at {place}"
                    yield f"{name}({argument.name}{how})"
    yield from (f"setting {field.name}" for field in fields(Settings)[2:])
    yield from (f"variant {name}" for name in VARIANTS)
    for command, (_, own, groups) in COMMANDS.items():
        yield from (
            f"ensunc {command} {flag}" for flags in (own, *groups.values()) for flag in flags
        )
    common = (ROOT / "recipes/common.py").read_text()
    for name in RECIPES:
        text = common + (ROOT / f"recipes/{name}.py").read_text()
        flags = re.findall(r'(?:add|add_argument)\(\s*"(--[\w-]+)"', text) + ["--data"] * (
            "add_data_flag" in text
        )
        yield from (f"ensunc recipe {name} {flag}" for flag in flags)


def test_the_public_names_and_flags():
    assert set(public_surface()) == set((ROOT / "tests/public.txt").read_text().splitlines())


@pytest.mark.parametrize("name", [name for name in public_things() if name != "__version__"])
def test_help_is_enough(name):
    """Every argument is spelt out, typed and described, and every name has an example."""
    thing = public_things()[name]
    text = inspect.getdoc(thing)
    assert ">>>" in text or name.startswith(("Ensemble.", "Study.", "GaussianMixture."))
    if callable(thing) and not name.endswith(("Error", "Warning")):
        described = text.partition("Args:")[2].partition("Returns:")[0]
        entries = re.findall(r"^    ([\w, ]+):", described, re.MULTILINE)
        arguments = dict(inspect.signature(thing).parameters)
        arguments.pop("self", None)
        assert set(", ".join(entries).split(", ")) == set(arguments)
        for argument in arguments.values():
            assert argument.kind != argument.VAR_KEYWORD
            assert argument.annotation not in (argument.empty, typing.Any)


def test_ensembles_and_studies_take_every_setting_and_variant():
    for function in (ensunc.Ensemble, ensunc.run_study):
        assert set(OPTIONS) <= set(inspect.signature(function).parameters)
    assert set(typing.get_args(hints.Variant)) == set(VARIANTS)


@pytest.mark.parametrize("layer", range(len(LAYERS)))
def test_imports_point_upwards(layer):
    allowed = set(" ".join(LAYERS[: layer + 1]).split())
    for part in LAYERS[layer].split():
        for path in [*(ROOT / "ensunc").glob(f"{part}.py"), *(ROOT / "ensunc" / part).glob("*.py")]:
            assert (
                set(
                    re.findall(
                        r"^\s*from ensunc\.(\w+)", path.read_text(encoding="utf-8"), re.MULTILINE
                    )
                )
                <= allowed
            ), path


def test_every_part_is_in_a_layer():
    parts = {module.name for module in pkgutil.iter_modules(ensunc.__path__)} | {"__init__"}
    assert parts == set(" ".join(LAYERS).split())


def test_analysis_loads_no_torch_matplotlib_or_compiler():
    script = (
        "import ensunc, sys; from ensunc.cli import main;"
        f"path = {str(FORMAT1 / 'run/panel.nc')!r}; ds = ensunc.load(path);"
        "ensunc.compare({'a': ds}); ensunc.trust(ds); ensunc.refer(ds, budget=1); "
        "main(['decompose', path]);"
        "assert not {'torch', 'matplotlib', 'numba'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0

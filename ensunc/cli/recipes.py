"""`ensunc recipe`: list the recipes, run one, or copy one out for editing."""

import argparse
import shutil
from importlib import import_module
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from ensunc.errors import InputError


class Recipe(NamedTuple):
    summary: str
    # The extra of ensunc that it needs, and the packages that this installs.
    extra: str | None = None
    packages: tuple[str, ...] = ()


TRAINING_RECIPES = {
    "frozen": Recipe("Train small heads on a frozen image backbone. This is the quickest."),
    "finetune": Recipe("Fine-tune an image network, on one GPU or as a Slurm job array."),
    "loop": Recipe("Train on a table of features, in a plain PyTorch loop with ensunc.nn."),
    "volumes": Recipe(
        "Train a 3-D MONAI network on scans, in Lightning.", "lightning", ("lightning", "monai")
    ),
    "masks": Recipe("Train segmentation ensembles on several raters' masks."),
    "text": Recipe("Train on texts, with a Hugging Face encoder.", "text", ("transformers",)),
}
REPRODUCTIONS = {
    "gaussians": Recipe("Gaussian mixtures, beside their exact ceiling (Raghu et al.)."),
    "blur": Recipe("Blurred CIFAR-10 and SVHN images (Raghu et al.)."),
    "retina": Recipe("The protocol for retinal photographs (Raghu et al.)."),
    "entropy": Recipe("Aleatoric and epistemic entropy, and whether they find unfamiliar images."),
}


def list_recipes() -> None:
    headings = {
        "To train on your own data:": TRAINING_RECIPES,
        "To reproduce published experiments:": REPRODUCTIONS,
    }
    for heading, recipes in headings.items():
        print(heading, *(f"  {name:11}{each.summary}" for name, each in recipes.items()), sep="\n")
    print(
        "\nensunc recipe NAME --help             lists a recipe's settings",
        "ensunc recipe NAME --quick --out DIR  tries it on simulated data",
        "ensunc recipe NAME --copy DIR         copies a training recipe, for you to edit",
        sep="\n",
    )


def run_recipe(name: str, flags: list[str]) -> None:
    parser = argparse.ArgumentParser(f"ensunc recipe {name}", add_help=False, allow_abbrev=False)
    parser.add_argument("--copy", metavar="DIR")
    given, others = parser.parse_known_args(flags)
    if given.copy is not None:
        _copy(name, Path(given.copy).expanduser(), others)
    elif name in TRAINING_RECIPES:
        recipe = TRAINING_RECIPES[name]
        if missing := [package for package in recipe.packages if not find_spec(package)]:
            raise InputError(
                f"This recipe needs {missing[0]}. Install ensunc with the extra [{recipe.extra}]."
            )
        import_module(f"ensunc.recipes.training.{name}").main(flags)
    else:
        import_module(f"ensunc.recipes.reproductions.{name}").main(flags)


def _copy(name: str, folder: Path, other_flags: list[str]) -> None:
    if name not in TRAINING_RECIPES:
        raise InputError(f"{name} is a reproduction. Copy one of {', '.join(TRAINING_RECIPES)}.")
    if other_flags:
        raise InputError(f"Copying takes no {other_flags[0]}. Give it when you run the copy.")
    script, config = (folder / f"{name}{suffix}" for suffix in (".py", ".toml"))
    if present := [path for path in (script, config) if path.exists()]:
        raise InputError(f"{present[0]} exists, and would be lost. Copy to another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for path in (script, config):
        shutil.copyfile(str(files("ensunc.recipes.training") / path.name), path)
    print(f"Wrote {script} and {config}. Fill in the config, and run: python {script}")

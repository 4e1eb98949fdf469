"""Scripts on the public API. `ensunc recipe` lists them, runs them and copies them."""

from ensunc.cli.recipe_config import read_config

__all__ = ["read_config"]
# The reproductions can also be imported from here, such as `ensunc.recipes.gaussians`.
__path__.append(f"{__path__[0]}/reproductions")

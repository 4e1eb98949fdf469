"""Deep ensembles for labels that experts disagree about.

Importing this loads neither torch nor matplotlib; the names that need them load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ensunc.analysis.consensus import consensus
from ensunc.analysis.decompose import bias, decompose
from ensunc.analysis.refer import refer
from ensunc.analysis.score import score
from ensunc.analysis.trust import trust
from ensunc.errors import EnsuncWarning, InputError
from ensunc.evaluate.compare import compare
from ensunc.evaluate.quality import quality
from ensunc.evaluate.ranking import rank
from ensunc.evaluate.replay import replay
from ensunc.evaluate.typeset import write_table
from ensunc.grades.agreement import agreement
from ensunc.grades.read import read_grades
from ensunc.grades.splits import split_cases
from ensunc.grades.votes import disagreement
from ensunc.results.arrays import from_arrays
from ensunc.results.combine import combine
from ensunc.results.foreign import read_predictions
from ensunc.results.netcdf import load, save
from ensunc.simulate import GaussianMixture
from ensunc.tables.write import write_csv
from ensunc.version import __version__

if TYPE_CHECKING:
    from ensunc import plot
    from ensunc.inputs.feature_files import read_features
    from ensunc.inputs.image_files import read_images
    from ensunc.models.foreign import from_models
    from ensunc.study.embed import embed
    from ensunc.study.page import write_report
    from ensunc.study.run import run_study
    from ensunc.study.study import Study
    from ensunc.train.ensemble import Ensemble
    from ensunc.train.saliency import saliency

_LAZY = {
    "read_features": "inputs.feature_files",
    "read_images": "inputs.image_files",
    "from_models": "models.foreign",
    "embed": "study.embed",
    "write_report": "study.page",
    "Study": "study.study",
    "run_study": "study.run",
    "Ensemble": "train.ensemble",
    "saliency": "train.saliency",
}

__all__ = [
    "Ensemble",
    "EnsuncWarning",
    "GaussianMixture",
    "InputError",
    "Study",
    "__version__",
    "agreement",
    "bias",
    "combine",
    "compare",
    "consensus",
    "decompose",
    "disagreement",
    "embed",
    "from_arrays",
    "from_models",
    "load",
    "plot",
    "quality",
    "rank",
    "read_features",
    "read_grades",
    "read_images",
    "read_predictions",
    "refer",
    "replay",
    "run_study",
    "saliency",
    "save",
    "score",
    "split_cases",
    "trust",
    "write_csv",
    "write_report",
    "write_table",
]


def __getattr__(name: str) -> object:
    if name == "plot":
        return import_module("ensunc.plot")
    if name in _LAZY:
        return getattr(import_module(f"ensunc.{_LAZY[name]}"), name)
    raise AttributeError(f"module 'ensunc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

"""Deep ensembles for labels that experts disagree about.

Importing this loads neither torch nor matplotlib; the names that need them load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ensunc.analysis.decompose import bias, decompose
from ensunc.analysis.sample_masks import sample_masks
from ensunc.analysis.score import score
from ensunc.analysis.trust import trust
from ensunc.data.netcdf import load, save
from ensunc.errors import EnsuncWarning, InputError
from ensunc.evaluate.audit import audit, draw_audit
from ensunc.evaluate.compare import compare
from ensunc.evaluate.quality import quality
from ensunc.evaluate.ranking import rank
from ensunc.evaluate.raters import agreement, consensus
from ensunc.evaluate.replay import replay
from ensunc.grades.read import read_grades
from ensunc.grades.splits import split_cases
from ensunc.grades.votes import disagreement
from ensunc.masks.read import read_masks
from ensunc.predictions.arrays import from_arrays
from ensunc.predictions.combine import combine
from ensunc.predictions.read import read_predictions
from ensunc.referral.refer import refer
from ensunc.referral.worklists import worklists
from ensunc.simulate import GaussianMixture
from ensunc.tables.write import write_csv
from ensunc.version import __version__
from ensunc.wording.tables import write_table

if TYPE_CHECKING:
    from ensunc import nn, plot
    from ensunc.encoders.embed import embed
    from ensunc.inputs.feature_files import read_features
    from ensunc.inputs.images.read import read_images
    from ensunc.models.from_models import from_models
    from ensunc.report.write import write_report
    from ensunc.study.run import run_study
    from ensunc.study.study import Study
    from ensunc.training.ensemble import Ensemble
    from ensunc.training.saliency import saliency

_LAZY = {
    "read_features": "inputs.feature_files",
    "read_images": "inputs.images.read",
    "from_models": "models.from_models",
    "embed": "encoders.embed",
    "write_report": "report.write",
    "Study": "study.study",
    "run_study": "study.run",
    "Ensemble": "training.ensemble",
    "saliency": "training.saliency",
}

__all__ = [
    "Ensemble",
    "EnsuncWarning",
    "GaussianMixture",
    "InputError",
    "Study",
    "__version__",
    "agreement",
    "audit",
    "bias",
    "combine",
    "compare",
    "consensus",
    "decompose",
    "disagreement",
    "draw_audit",
    "embed",
    "from_arrays",
    "from_models",
    "load",
    "nn",
    "plot",
    "quality",
    "rank",
    "read_features",
    "read_grades",
    "read_images",
    "read_masks",
    "read_predictions",
    "refer",
    "replay",
    "run_study",
    "saliency",
    "sample_masks",
    "save",
    "score",
    "split_cases",
    "trust",
    "worklists",
    "write_csv",
    "write_report",
    "write_table",
]


def __getattr__(name: str) -> object:
    if name in ("nn", "plot"):
        return import_module(f"ensunc.{name}")
    if name in _LAZY:
        return getattr(import_module(f"ensunc.{_LAZY[name]}"), name)
    raise AttributeError(f"module 'ensunc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

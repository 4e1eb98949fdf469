"""The parts of the page on the readings themselves: the raters, and where to spend them."""

import xarray as xr

from ensunc.analysis.rater_model import GradeModel
from ensunc.errors import NothingToJudge, suppress_warnings
from ensunc.evaluate.align import HeldOut
from ensunc.evaluate.reference import voters_in
from ensunc.evaluate.replay import replay_held_out
from ensunc.grades.agreement import agreement
from ensunc.plot import policies as programme
from ensunc.report.pictures import figure
from ensunc.report.sections import Section
from ensunc.wording import grades as summary

_MOST_RATERS = 30
_MOST_MATRICES, _MOST_GRADES_SHOWN = 12, 10
_BUDGETS = (1, 1.25, 1.5, 2)
# Past these, a replay would take longer than the rest of the report.
_MOST_CELLS, _MOST_GRADES, _MOST_TRAINING_CASES = 100_000, 50, 3000


def raters(grades: xr.Dataset) -> Section:
    agreed = agreement(grades)
    shown = summary.raters_in_words(agreed, _MOST_RATERS)
    matrices = {}
    if "confusion" in agreed and agreed.sizes["grade"] <= _MOST_GRADES_SHOWN:
        names = [name for name in shown.index if name][:_MOST_MATRICES]
        matrices = {name: agreed["confusion"].sel(rater=name).to_pandas() for name in names}
    return agreed.attrs | {
        "kappa": float(agreed.kappa),
        "coefficients": summary.coefficients_in_words(agreed),
        "count": agreed.sizes.get("rater", 0),
        "each": shown,
        "outliers": summary.outliers_in_words(agreed),
        "matrices": matrices,
    }


def replay(held_out: HeldOut, name: str, grades: xr.Dataset) -> Section:
    if not isinstance(held_out.models.get(name), GradeModel):
        return {}
    if held_out.grades.votes.size > _MOST_CELLS or grades.sizes["grade"] > _MOST_GRADES:
        return {
            "skipped": "These are too many cases or grades to replay here; `ensunc replay` does it."
        }
    try:
        with suppress_warnings():  # The page itself says what the reference is.
            played = replay_held_out(
                held_out, name, _BUDGETS, voters_in([grades], None), 0, _MOST_TRAINING_CASES
            )
    except NothingToJudge as error:
        return {"skipped": str(error)}
    return played.attrs | {
        "model": name,
        "figure": figure(programme.replay, played),
        "budgets": played["budget"].values.tolist(),
        "rows": {
            str(policy): played.sel(policy=policy).to_dataframe().to_dict("records")
            for policy in played["policy"].values
        },
    }

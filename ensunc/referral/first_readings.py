"""Score validation cases as if they had been read only once.

New cases are referred after a first reading, so a cut-off has to come from scores of that kind.
Each reading of a validation case takes a turn as its first.
"""

import pandas as pd
import xarray as xr

from ensunc.analysis.matching import with_grades
from ensunc.analysis.rater_model import GradeModel, rater_model
from ensunc.analysis.regression_model import regression_model
from ensunc.data.findings import UNNAMED
from ensunc.data.labels import as_text
from ensunc.errors import InputError
from ensunc.grades.answers import has_answers
from ensunc.grades.pairs import disputed, disputed_measurements, sides
from ensunc.grades.votes import as_grades, names_raters, readings, values_of
from ensunc.hints import Grade
from ensunc.predictions.regression import is_regression

# With several findings, each validation case's first reading is drawn this many times.
DRAWS = 12


def score_first_readings(
    cases: xr.Dataset, given: xr.Dataset, cutoff: Grade | None
) -> pd.DataFrame:
    """A row for each reading, with its `case`, its `rater` and the `score` after it alone.

    `weight` is its share of the case's readings, and `disputes` is the share of the case's other
    readings that differ from it.
    """
    if not has_answers(cases):
        cases = with_grades(cases, given)
    if is_regression(cases):
        first = disputed_measurements(cases).rename(columns={"share": "disputes"})
        if not names_raters(given):
            first["rater"] = ""
        scores = regression_model(cases).after_one_reading(first)
        return first.assign(case=cases["case"].values[first["case"]], score=scores)
    grades = as_grades(cases)
    model = rater_model(cases, grades)
    if not isinstance(model, GradeModel):
        raise InputError(
            "The validation predictions come from a dup ensemble. Use the same ensemble for both."
        )
    first = readings(grades)
    panel_size = grades.votes.values.sum(1)[first["case"]]
    side = sides(grades["grade"].values, values_of(grades), cutoff)
    first.loc[panel_size > 1, "disputes"] = disputed(grades, side)["share"].to_numpy()
    first = model.in_classes(first, grades)
    if not names_raters(given):
        first["rater"] = ""
    scores = model.after_one_reading(first, cutoff, model.training_rates(given, first, cutoff))
    return first.assign(
        case=cases["case"].values[first["case"]], score=scores, weight=first["count"] / panel_size
    )


def sum_over_findings(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Add up the findings' tables by `case` and `draw`, for the cases that all of them have.

    A table's rows are the possible first readings of each case, whose `weight` sums to 1. They are
    drawn in order of `rater`, so that one draw is the same rater's reading in every finding.
    """
    if UNNAMED in tables:
        return tables[UNNAMED]
    drawn = []
    for table in tables.values():
        table = table.sample(frac=1, random_state=0).sort_values("rater", kind="stable")
        cumulative_weight = table.groupby("case")["weight"].cumsum()
        table = table.drop(columns=["rater", "weight"]).assign(case=as_text(table["case"]))
        for draw in range(DRAWS):
            chosen = table[cumulative_weight > (draw + 0.5) / DRAWS].drop_duplicates("case")
            drawn.append(chosen.assign(draw=draw))
    by_draw = pd.concat(drawn).groupby(["case", "draw"])
    sums = by_draw.sum(numeric_only=True, min_count=1)[by_draw.size() == len(tables)].reset_index()
    if sums.empty:
        raise InputError("The findings share no validation case. Give them one split.")
    return sums.assign(weight=1 / DRAWS)

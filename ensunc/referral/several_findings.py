"""Join the referral lists of the findings, by adding up each case's scores."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ensunc.analysis.rater_model import GradeModel, PanelModel
from ensunc.data.findings import UNNAMED
from ensunc.data.marks import SEEN_GROUP, seen_cases
from ensunc.errors import InputError, format_count, format_list, warn
from ensunc.referral.request import Request, Requests, map_findings

# The column `findings` names those whose score is at least this share of the case's highest.
_NAMED_SHARE = 0.5
_MAX_NAMED = 3


def use_probability_scores(requests: Requests) -> Requests:
    """Choose measures whose scores are probabilities, since only those add up over findings."""
    if UNNAMED in requests:
        return requests
    any_given = any(request.given is not None for request in requests.values())

    def choose_measure(request: Request) -> Request:
        model, measure = request.model, request.measure
        if not isinstance(model, GradeModel):
            return request
        is_classifier = not isinstance(model, PanelModel)
        if is_classifier and measure not in (None, "pairs", "disagree"):
            raise InputError(
                f"A score of {measure} is not a probability, so it cannot be added over findings. "
                "Leave out `measure`."
            )
        if measure is None and (is_classifier or any_given):
            return replace(request, measure="pairs")
        return request

    return map_findings(choose_measure, requests)


def join_disagreement_tables(tables: dict[str, pd.DataFrame], requests: Requests) -> pd.DataFrame:
    """A case is left out if the ensemble of any finding saw it."""
    datasets = [request.model.ds for request in requests.values()]
    seen = {case for ds in datasets for case in ds["case"].values[seen_cases(ds)]}
    cases = pd.unique(np.concatenate([ds["case"].values for ds in datasets]))
    wide = _concatenate_votes(tables)
    wide = wide.loc[[case for case in cases if case in wide.index and case not in seen]]
    incomplete = wide.index[_by_finding(wide, "score").isna().any(axis=1)]
    if len(incomplete):
        warn(
            f"Some finding has no prediction for {format_count(len(incomplete), 'case')} "
            f"({format_list(incomplete, 3)}), whose scores are then too low. Add them."
        )
    table, is_named = _first_columns(wide, list(tables))
    table["epistemic"] = _by_finding(wide, "epistemic").sum(axis=1).to_numpy()
    table["doubtful"] = (_flags(wide, "doubtful") & is_named).any(1)
    if any(SEEN_GROUP in finding_table for finding_table in tables.values()):
        table[SEEN_GROUP] = _flags(wide, SEEN_GROUP).any(1)
    table = _append_by_finding(table, wide, "score")
    in_seen_groups = int(np.sum(table.get(SEEN_GROUP, 0)))
    table.attrs = {"seen_cases": len(seen), "seen_group_cases": in_seen_groups}
    return table


def join_label_tables(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """One reading covers all of a case's findings, so their gains add up."""
    if UNNAMED in tables:
        return tables[UNNAMED]
    wide = _concatenate_votes(tables)
    table, _ = _first_columns(wide, list(tables))
    table["readings"] = _by_finding(wide, "readings").max(axis=1).to_numpy(dtype=int)
    table["model_voted"] = _flags(wide, "model_voted").any(1)
    return _append_by_finding(table, wide, "label", "confidence", "score")


def _concatenate_votes(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """One table, indexed by case, whose columns are (finding, column)."""
    return pd.concat({name: table.set_index("case") for name, table in tables.items()}, axis=1)


def _by_finding(wide: pd.DataFrame, column: str) -> pd.DataFrame:
    return pd.DataFrame(wide.xs(column, axis=1, level=1))


def _flags(wide: pd.DataFrame, column: str) -> np.ndarray:
    """Booleans (case, finding), which are False where a finding lacks the case."""
    return _by_finding(wide, column).eq(True).to_numpy()


def _append_by_finding(table: pd.DataFrame, wide: pd.DataFrame, *columns: str) -> pd.DataFrame:
    parts = [
        _by_finding(wide, column).add_prefix(f"{column}_").reset_index(drop=True)
        for column in columns
    ]
    return pd.concat([table, *parts], axis=1)


def _first_columns(wide: pd.DataFrame, findings: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """The columns that every joint list starts with, and a mask (case, finding) of those named."""
    names = np.array(findings, object)
    scores = _by_finding(wide, "score").fillna(0).to_numpy(float)
    top = np.argsort(-scores, axis=1, kind="stable")[:, :_MAX_NAMED]
    top_scores = np.take_along_axis(scores, top, 1)
    matters = (top_scores >= _NAMED_SHARE * top_scores[:, :1]) & (top_scores > 0)
    is_named = np.zeros(scores.shape, dtype=bool)
    np.put_along_axis(is_named, top, matters, 1)
    grades = [
        " | ".join(f"{name}: {text}" for name, text in zip(names, row, strict=True) if text)
        for row in _by_finding(wide, "grades").fillna("").to_numpy()
    ]
    columns = {
        "case": wide.index,
        "score": scores.sum(1),
        "refer": False,
        "findings": ["; ".join(names[row[mask]]) for row, mask in zip(top, matters, strict=True)],
        "grades": grades,
    }
    return pd.DataFrame(columns), is_named

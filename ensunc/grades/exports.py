"""Annotation tools' exports. Each is a function that knows its tool's table, or gives None."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

import numpy as np
import pandas as pd

from ensunc.data.labels import cell_text
from ensunc.errors import InputError, format_count, format_list, warn
from ensunc.grades.roles import Asked, flag_value
from ensunc.tables import columns as named
from ensunc.tables.cells import each_value


@dataclass(frozen=True)
class Export:
    """A table with its tool's columns for the case, the rater and the `answers`.

    `unwanted` are the values, by column, of rows that the tool itself marks as bad.
    """

    frame: pd.DataFrame
    case: str | None = None
    rater: str | None = None
    answers: list[str] = field(default_factory=list)
    unwanted: dict[str, set[str]] = field(default_factory=dict)
    # Whether every installation numbers its users from 1.
    local_raters: bool = False

    def filled_in(self, asked: Asked, of_findings: bool) -> Asked:
        """With the tool's columns wherever the user named none."""
        asked = replace(asked, case=asked.case or self.case)
        if asked.layout != "transposed" and (asked.raters is not None or self.case is None):
            return asked
        asked = replace(asked, rater=asked.rater or self.rater)
        if asked.grade or of_findings or not self.answers:
            return asked
        usual = [
            name
            for name in self.answers
            if named.key(name.rpartition("Answer.")[2]) in (*named.USUAL["grade"], "choice")
        ]
        answers = usual or [
            name for name in self.answers if not named.DERIVED_COLUMN.search(name.lower())
        ]
        if len(answers) != 1:
            raise InputError(
                f"{named.source(self.frame)} has several answers. Give --grade one of "
                f"{format_list(self.answers, 30)}, or --findings several of them."
            )
        return replace(asked, grade=answers[0])

    def warn_of_unwanted(self, frame: pd.DataFrame) -> None:
        for name, values in self.unwanted.items():
            bad = frame[name].str.lower().isin(values) if name in frame else np.False_
            if bad.any() and not bad.all():
                kept = " ".join(
                    f"--where {flag_value([f'{name}={value}'])}"
                    for value in frame[name][~bad].unique()
                )
                warn(
                    f"In {named.source(frame)}, {format_count(int(bad.sum()), 'row')} with {name} "
                    f"{format_list(frame[name][bad].unique())} count like the others. To leave them "
                    f"out, give {kept}."
                )


def _varying(frame: pd.DataFrame, case: str, names: list[str]) -> list[str]:
    """Answers differ among a case's rows or, failing that, take fewer values than the cases."""
    usual = [name for name in names if named.key(name) in (*named.USUAL["grade"], "choice")]
    disputed = [name for name in names if frame.groupby(case)[name].nunique().max() > 1]
    few = [name for name in names if 1 < frame[name].nunique() < frame[case].nunique()]
    return usual or disputed or few or names


def mechanical_turk(frame: pd.DataFrame) -> Export | None:
    if not {"HITId", "WorkerId"} <= set(frame.columns):
        return None
    answers = [name for name in frame.columns if name.startswith("Answer")]
    case = named.usual_column(frame, "case") or "HITId"
    return Export(frame, case, "WorkerId", answers, {"AssignmentStatus": {"rejected"}})


def crowdflower(frame: pd.DataFrame) -> Export | None:
    """Also Figure Eight and Appen. Its `_id` is that of a judgment, not of a case."""
    if not {"_unit_id", "_worker_id"} <= set(frame.columns):
        return None
    own = [
        name
        for name in frame.columns
        if not name.startswith("_") and not name.endswith(("_gold", "_gold_reason"))
    ]
    answers = [name for name in own if f"{name}_gold" in frame] or _varying(frame, "_unit_id", own)
    case = named.usual_column(frame[own], "case") or "_unit_id"
    return Export(frame, case, "_worker_id", answers, {"_tainted": {"true"}})


def toloka(frame: pd.DataFrame) -> Export | None:
    shown, answers = (
        [name for name in frame.columns if name.startswith(kind)] for kind in ("INPUT:", "OUTPUT:")
    )
    if not shown or "ASSIGNMENT:worker_id" not in frame:
        return None
    # With several inputs, such as a pair of images, only the task says what a case is.
    case = shown[0] if len(shown) == 1 else "ASSIGNMENT:task_id"
    return Export(frame, case, "ASSIGNMENT:worker_id", answers, {"ASSIGNMENT:status": {"rejected"}})


_OF_QUALTRICS = re.compile(
    r"StartDate|EndDate|Status|IPAddress|Progress|Duration \(in seconds\)|Finished|RecordedDate"
    r"|ResponseId|Recipient\w+|External\w*Reference|Location\w+|DistributionChannel|UserLanguage|Q_\D\w+"
    r"|SC\d+|.+_DO(_.+)?|.+_TEXT"
)


def qualtrics(frame: pd.DataFrame) -> Export | None:
    """A row is one response: to one case if a question names it, and otherwise to them all."""
    if "ResponseId" not in frame:
        return None
    frame.attrs["bookkeeping"] = list(filter(_OF_QUALTRICS.fullmatch, frame.columns))
    unwanted = {"Status": {"survey preview", "survey test", "spam", "1", "2", "8"}}
    return Export(frame, None, named.usual_column(frame, "rater") or "ResponseId", [], unwanted)


_OF_LABEL_STUDIO = {
    "id",
    "annotator",
    "annotation_id",
    "created_at",
    "updated_at",
    "lead_time",
    "agreement",
    "history",
    "was_cancelled",
}
_STORED = re.compile(r"/data/upload/(?:\d+/)?(?:[0-9a-f]{8}-)?|/data/local-files/\?d=")
_FILE = re.compile(r"(/data/|\w+://).*|.*\.\w{3,4}")


def label_studio(frame: pd.DataFrame) -> Export | None:
    """Its CSV and JSON-MIN have a row for each annotation. Its full JSON is brought to that."""
    answers = None
    if "result" in frame and any(name.startswith("data.") for name in frame.columns):
        frame, answers = _from_tasks(frame)
    elif not {"annotator", "annotation_id"} <= set(frame.columns):
        return None
    if (
        "was_cancelled" in frame
        and (cancelled := frame["was_cancelled"].str.lower() == "true").any()
    ):
        warn(
            f"In {named.source(frame)}, {format_count(int(cancelled.sum()), 'annotation')} that the "
            "rater cancelled are skipped."
        )
        frame = frame[~cancelled]
    own = [name for name in frame.columns if name not in _OF_LABEL_STUDIO]
    shown = [name for name in own if name not in (answers or ())]
    files = [name for name in shown if frame[name].str.fullmatch(_FILE).all()]
    case = named.usual_column(frame[shown], "case") or next(
        iter(files), "text" if "text" in shown else "id"
    )
    if case not in frame:
        return None
    ids = each_value(
        frame[case], lambda text: unquote(_STORED.sub("", text)) if _STORED.match(text) else text
    )
    if len(set(ids)) < frame[case].nunique():
        warn(
            f"In {named.source(frame)}, uploads of the same name count as one case. If they are "
            "different ones, give --case id."
        )
    answers = answers or _varying(
        frame, case, [name for name in own if name != case and name not in files]
    )
    frame = frame.assign(
        **{case: ids}, **{name: each_value(frame[name], _answer) for name in answers}
    )
    return Export(frame, case, "annotator", answers, local_raters=True)


def _from_tasks(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    answers: list[dict[str, list[object]]] = []
    for text in frame["result"]:
        answers.append({})
        for part in json.loads(text) if text.startswith("[") else ():
            if isinstance(part, dict):
                answers[-1].setdefault(str(part.get("from_name")), []).append(part.get("value"))
    names = list(dict.fromkeys(name for each in answers for name in each))
    data = {
        name.removeprefix("data."): frame[name]
        for name in frame.columns
        if name.startswith("data.")
    }
    columns = {f"data.{name}" if name in names else name: cells for name, cells in data.items()}
    columns |= {
        name: [json.dumps(each[name]) if name in each else "" for each in answers] for name in names
    }
    sources = {
        "id": ["id"],
        "annotator": ["completed_by.email", "completed_by.id", "completed_by"],
        "created_at": ["annotations.created_at", "created_at"],
        "was_cancelled": ["was_cancelled", "skipped"],
    }
    for name, candidates in sources.items():
        columns.setdefault(name, next((frame[each] for each in candidates if each in frame), ""))
    flat = pd.DataFrame(columns, frame.index, dtype=object)
    flat.attrs = frame.attrs
    return flat, names


def _answer(text: str) -> str:
    """A choice, rating, number or taxonomy as plain text. Several choices are one grade."""
    try:
        value = json.loads(text) if text.startswith(("[", "{")) else None
    except (ValueError, RecursionError):
        return text
    parts = value if isinstance(value, list) else [value]
    chosen = [
        part[kind]
        for part in parts
        if isinstance(part, dict)
        for kind in ("choices", "rating", "number", "taxonomy", "text")
        if kind in part
    ]
    flat = [item for each in chosen for item in (each if isinstance(each, list) else [each])]
    words = [
        " / ".join(map(cell_text, item)) if isinstance(item, list) else cell_text(item)
        for item in flat
    ]
    return "; ".join(sorted(set(words))) if chosen else text


_TOOLS: list[Callable[[pd.DataFrame], Export | None]] = [
    label_studio,
    mechanical_turk,
    crowdflower,
    toloka,
    qualtrics,
]


def as_export(frame: pd.DataFrame) -> Export:
    return next(filter(None, (tool(frame) for tool in _TOOLS)), Export(frame))

"""Recognise the files that annotation tools export, and find their cases, raters and answers.

Each tool has a function that returns an `Export` for that tool's table, and None for any other.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

import numpy as np
import pandas as pd

from ensunc.data.labels import cell_text
from ensunc.errors import InputError, format_argument, format_count, format_list, warn
from ensunc.grades.roles import ColumnOptions
from ensunc.tables.cells import each_value
from ensunc.tables.columns import DERIVED_COLUMN, USUAL, key, source, usual_column

_ANSWER_NAMES = (*USUAL["grade"], "choice")


@dataclass(frozen=True)
class Export:
    """A table, with the columns in which its tool puts the case, the rater and the answers.

    `unwanted` maps a column to the values with which the tool marks a bad row, such as "rejected".
    """

    frame: pd.DataFrame
    case: str | None = None
    rater: str | None = None
    answers: list[str] = field(default_factory=list)
    unwanted: dict[str, set[str]] = field(default_factory=dict)
    # Whether each installation numbers its users from 1, so that two files can reuse a number.
    local_raters: bool = False

    def fill_in_options(self, requested: ColumnOptions, has_findings: bool) -> ColumnOptions:
        """Use the tool's columns wherever the user named none."""
        requested = replace(requested, case=requested.case or self.case)
        if requested.layout != "transposed" and (requested.raters is not None or self.case is None):
            return requested
        requested = replace(requested, rater=requested.rater or self.rater)
        if requested.grade or has_findings or not self.answers:
            return requested
        usual = [
            name for name in self.answers if key(name.rpartition("Answer.")[2]) in _ANSWER_NAMES
        ]
        answers = usual or [
            name for name in self.answers if not DERIVED_COLUMN.search(name.lower())
        ]
        if len(answers) != 1:
            raise InputError(
                f"{source(self.frame)} has several answers. Give `grade` one of "
                f"{format_list(self.answers, 30)}, or `findings` several of them."
            )
        return replace(requested, grade=answers[0])

    def warn_of_unwanted(self, frame: pd.DataFrame) -> None:
        for name, values in self.unwanted.items():
            bad = frame[name].str.lower().isin(values) if name in frame else np.False_
            if not bad.any() or bad.all():
                continue
            kept = [f"{name}={value}" for value in frame[name][~bad].unique()]
            advice = format_argument("where", kept[0])
            if len(kept) > 1:  # The flag is repeated, whereas the Python argument takes a list.
                advice = f"`where` each of {', '.join(map(repr, kept))}"
            warn(
                f"In {source(frame)}, {format_count(int(bad.sum()), 'row')} with {name} "
                f"{format_list(frame[name][bad].unique())} count like the others. To leave them "
                f"out, give {advice}."
            )


def _likely_answers(frame: pd.DataFrame, case: str, names: list[str]) -> list[str]:
    """Guess the answer columns: by name, by varying within a case, or by having few values."""
    usual = [name for name in names if key(name) in _ANSWER_NAMES]
    disputed = [name for name in names if frame.groupby(case)[name].nunique().max() > 1]
    few = [name for name in names if 1 < frame[name].nunique() < frame[case].nunique()]
    return usual or disputed or few or names


def _read_mechanical_turk(frame: pd.DataFrame) -> Export | None:
    if not {"HITId", "WorkerId"} <= set(frame.columns):
        return None
    answers = [name for name in frame.columns if name.startswith("Answer")]
    case = usual_column(frame, "case") or "HITId"
    return Export(frame, case, "WorkerId", answers, {"AssignmentStatus": {"rejected"}})


def _read_crowdflower(frame: pd.DataFrame) -> Export | None:
    """This also covers Figure Eight and Appen. The column `_id` names a judgment, not a case."""
    if not {"_unit_id", "_worker_id"} <= set(frame.columns):
        return None
    task_columns = [
        name
        for name in frame.columns
        if not name.startswith("_") and not name.endswith(("_gold", "_gold_reason"))
    ]
    with_gold = [name for name in task_columns if f"{name}_gold" in frame]
    answers = with_gold or _likely_answers(frame, "_unit_id", task_columns)
    case = usual_column(frame[task_columns], "case") or "_unit_id"
    return Export(frame, case, "_worker_id", answers, {"_tainted": {"true"}})


def _read_toloka(frame: pd.DataFrame) -> Export | None:
    inputs = [name for name in frame.columns if name.startswith("INPUT:")]
    answers = [name for name in frame.columns if name.startswith("OUTPUT:")]
    if not inputs or "ASSIGNMENT:worker_id" not in frame:
        return None
    # With several inputs, such as a pair of images, only the task says what a case is.
    case = inputs[0] if len(inputs) == 1 else "ASSIGNMENT:task_id"
    return Export(frame, case, "ASSIGNMENT:worker_id", answers, {"ASSIGNMENT:status": {"rejected"}})


_QUALTRICS_METADATA = re.compile(
    r"StartDate|EndDate|Status|IPAddress|Progress|Duration \(in seconds\)|Finished|RecordedDate"
    r"|ResponseId|Recipient\w+|External\w*Reference|Location\w+|DistributionChannel"
    r"|UserLanguage|Q_\D\w+|SC\d+|.+_DO(_.+)?|.+_TEXT"
)


def _read_qualtrics(frame: pd.DataFrame) -> Export | None:
    """A row is one response. It is about one case if a column names the case, else about all."""
    if "ResponseId" not in frame:
        return None
    frame.attrs["bookkeeping"] = list(filter(_QUALTRICS_METADATA.fullmatch, frame.columns))
    unwanted = {"Status": {"survey preview", "survey test", "spam", "1", "2", "8"}}
    return Export(frame, None, usual_column(frame, "rater") or "ResponseId", [], unwanted)


_LABEL_STUDIO_METADATA = {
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
_UPLOAD_PREFIX = re.compile(r"/data/upload/(?:\d+/)?(?:[0-9a-f]{8}-)?|/data/local-files/\?d=")
_FILE_PATH = re.compile(r"(/data/|\w+://).*|.*\.\w{3,4}")


def _read_label_studio(frame: pd.DataFrame) -> Export | None:
    """The CSV and JSON-MIN exports have a row per annotation. Full JSON is flattened to that."""
    answers: list[str] = []
    if "result" in frame and any(name.startswith("data.") for name in frame.columns):
        frame, answers = _flatten_tasks(frame)
    elif not {"annotator", "annotation_id"} <= set(frame.columns):
        return None
    frame = _drop_cancelled(frame)
    task_columns = [name for name in frame.columns if name not in _LABEL_STUDIO_METADATA]
    inputs = [name for name in task_columns if name not in answers]
    files = [name for name in inputs if frame[name].str.fullmatch(_FILE_PATH).all()]
    fallback = "text" if "text" in inputs else "id"
    case = usual_column(frame[inputs], "case") or next(iter(files), fallback)
    if case not in frame:
        return None
    ids = each_value(frame[case], _uploaded_name)
    if len(set(ids)) < frame[case].nunique():
        warn(
            f"In {source(frame)}, uploads of the same name count as one case. If they are "
            "different ones, give `case='id'`."
        )
    if not answers:
        candidates = [name for name in task_columns if name != case and name not in files]
        answers = _likely_answers(frame, case, candidates)
    answer_cells = {name: each_value(frame[name], _answer_text) for name in answers}
    frame = frame.assign(**{case: ids}, **answer_cells)
    return Export(frame, case, "annotator", answers, local_raters=True)


def _drop_cancelled(frame: pd.DataFrame) -> pd.DataFrame:
    if "was_cancelled" not in frame:
        return frame
    cancelled = frame["was_cancelled"].str.lower() == "true"
    if not cancelled.any():
        return frame
    warn(
        f"In {source(frame)}, {format_count(int(cancelled.sum()), 'annotation')} that the rater "
        "cancelled are skipped."
    )
    return frame[~cancelled]


def _uploaded_name(path: str) -> str:
    """Remove the folder and the random prefix that Label Studio adds to a file's name."""
    return unquote(_UPLOAD_PREFIX.sub("", path)) if _UPLOAD_PREFIX.match(path) else path


def _flatten_tasks(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    answers: list[dict[str, list[object]]] = []
    for text in frame["result"]:
        answers.append({})
        for part in json.loads(text) if text.startswith("[") else ():
            if isinstance(part, dict):
                answers[-1].setdefault(str(part.get("from_name")), []).append(part.get("value"))
    names = list(dict.fromkeys(name for answer in answers for name in answer))
    data = {
        name.removeprefix("data."): frame[name]
        for name in frame.columns
        if name.startswith("data.")
    }
    cells_by_name = {
        f"data.{name}" if name in names else name: cells for name, cells in data.items()
    }
    cells_by_name |= {
        name: [json.dumps(answer[name]) if name in answer else "" for answer in answers]
        for name in names
    }
    sources = {
        "id": ["id"],
        "annotator": ["completed_by.email", "completed_by.id", "completed_by"],
        "created_at": ["annotations.created_at", "created_at"],
        "was_cancelled": ["was_cancelled", "skipped"],
    }
    for name, candidates in sources.items():
        present = (frame[candidate] for candidate in candidates if candidate in frame)
        cells_by_name.setdefault(name, next(present, ""))
    flat = pd.DataFrame(cells_by_name, frame.index, dtype=object)
    flat.attrs = frame.attrs
    return flat, names


def _answer_text(text: str) -> str:
    """Convert a choice, rating, number or taxonomy to text. Several choices form one grade."""
    try:
        value = json.loads(text) if text.startswith(("[", "{")) else None
    except (ValueError, RecursionError):
        return text
    parts = value if isinstance(value, list) else [value]
    chosen = [
        part[control]
        for part in parts
        if isinstance(part, dict)
        for control in ("choices", "rating", "number", "taxonomy", "text")
        if control in part
    ]
    flat = [
        item for choice in chosen for item in (choice if isinstance(choice, list) else [choice])
    ]
    labels = [
        " / ".join(map(cell_text, item)) if isinstance(item, list) else cell_text(item)
        for item in flat
    ]
    return "; ".join(sorted(set(labels))) if chosen else text


_TOOLS: list[Callable[[pd.DataFrame], Export | None]] = [
    _read_label_studio,
    _read_mechanical_turk,
    _read_crowdflower,
    _read_toloka,
    _read_qualtrics,
]


def recognise_export(frame: pd.DataFrame) -> Export:
    return next(filter(None, (tool(frame) for tool in _TOOLS)), Export(frame))

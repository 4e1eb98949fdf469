"""Recognise the files that annotation tools export, and find their cases, raters and answers.

Each tool has a function that returns an `Export` for that tool's table, and None for any other.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

import numpy as np
import pandas as pd

from ensunc.errors import InputError, format_argument, format_count, format_list, warn
from ensunc.grades.listed import expand_readings, with_column_per_question
from ensunc.grades.roles import ColumnOptions
from ensunc.tables.cells import each_value
from ensunc.tables.columns import (
    DERIVED_COLUMN,
    USUAL,
    Columns,
    format_condition,
    key,
    source,
    usual_column,
)
from ensunc.tables.nested import expand_lists, list_columns
from ensunc.tables.skipped import note_columns, note_skipped

_ANSWER_NAMES = (*USUAL["grade"], "choice")


@dataclass(frozen=True)
class Export:
    """A table, with the columns in which its tool puts the case, the rater and the answers.

    `unwanted` maps a column to a pattern for the marks of a bad row, such as "rejected".
    """

    frame: pd.DataFrame
    case: str | None = None
    rater: str | None = None
    answers: list[str] = field(default_factory=list)
    unwanted: dict[str, str] = field(default_factory=dict)
    # Whether each installation numbers its users from 1, so that two files can reuse a number.
    local_raters: bool = False
    # A column whose different values mean that different questions were asked.
    project: str | None = None

    def fill_in_options(self, requested: ColumnOptions, has_findings: bool) -> ColumnOptions:
        """Use the tool's columns wherever the user named none."""
        requested = replace(requested, case=requested.case or self.case)
        is_long = requested.raters is None and (self.case or self.answers)
        if requested.layout != "transposed" and not is_long:
            return requested
        requested = replace(requested, rater=requested.rater or self.rater)
        if requested.grade or has_findings or not self.answers:
            return requested
        usual = [
            name
            for name in self.answers
            if key(re.sub("(?i)^answer[.]", "", name)) in _ANSWER_NAMES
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

    def warn_of_unwanted(self, frame: pd.DataFrame, finding: str | None) -> None:
        project = self.project or ""
        if project in frame and finding is None and frame[project].nunique() > 1:
            warn(
                f"{source(frame)} pools the answers to every {project}. Choose one with "
                f"{format_condition(frame, project)}, or give "
                f"{format_argument('finding', project)}."
            )
        for name, pattern in self.unwanted.items():
            bad = frame[name].str.fullmatch(pattern, case=False) if name in frame else np.False_
            if not bad.any():
                continue
            if bad.all():
                warn(
                    f"Every row of {source(frame)} has {name} {format_list(frame[name].unique())}."
                )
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
    names = {name.lower(): name for name in frame.columns}
    if not {"hitid", "workerid"} <= names.keys():
        return None
    case = usual_column(frame, "case") or names["hitid"]
    answers = [name for lower, name in names.items() if lower.startswith("answer")]
    if nested := names.get("answer.taskanswers"):
        frame, questions = with_column_per_question(frame, nested)
        answers = [name for name in answers if name != nested] + questions
    unwanted = {names.get("assignmentstatus", ""): "rejected"}
    return Export(frame, case, names["workerid"], answers, unwanted)


def _read_zooniverse(frame: pd.DataFrame) -> Export | None:
    if not {"subject_ids", "user_name", "annotations"} <= set(frame.columns):
        return None
    frame, questions = with_column_per_question(frame, "annotations")
    case = usual_column(frame, "case") or "subject_ids"
    return Export(frame, case, "user_name", questions, project="workflow_id")


def _read_prodigy(frame: pd.DataFrame) -> Export | None:
    """`label` is the question, and `answer` says yes or no to it. Choices are in `accept`."""
    if not {"_input_hash", "answer"} <= set(frame.columns):
        return None
    rater = next((name for name in ("_annotator_id", "_session_id") if name in frame), None)
    answer, unwanted = ("accept", "ignore|reject") if "accept" in frame else ("answer", "ignore")
    case = usual_column(frame, "case") or "_input_hash"
    return Export(frame, case, rater, [answer], {"answer": unwanted}, project="label")


def _offer_references(names: list[str]) -> None:
    if names:
        note_skipped(
            f"The known answers in {format_list(names)} are not readings. They are the reference "
            f"if you give {format_argument('adjudicated', names[0])}."
        )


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
    _offer_references([f"{name}_gold" for name in with_gold])
    return Export(frame, case, "_worker_id", answers, {"_tainted": "true"})


def _read_toloka(frame: pd.DataFrame) -> Export | None:
    inputs = [name for name in frame.columns if name.startswith("INPUT:")]
    answers = [name for name in frame.columns if name.startswith("OUTPUT:")]
    if not inputs or "ASSIGNMENT:worker_id" not in frame:
        return None
    # With several inputs, such as a pair of images, only the task says what a case is.
    case = inputs[0] if len(inputs) == 1 else "ASSIGNMENT:task_id"
    _offer_references([name for name in frame.columns if name.startswith("GOLDEN:")])
    return Export(frame, case, "ASSIGNMENT:worker_id", answers, {"ASSIGNMENT:status": "rejected"})


_QUALTRICS_METADATA = re.compile(
    r"StartDate|EndDate|Status|IPAddress|Progress|Duration \(in seconds\)|Finished|RecordedDate"
    r"|ResponseId|Recipient\w+|External\w*Reference|Location\w+|DistributionChannel"
    r"|UserLanguage|Q_\D\w+|SC\d+|.+_DO(_.+)?|.+_TEXT"
    r"|.+_(First Click|Last Click|Page Submit|Click Count)"
    r"|.+_(Browser|Version|Operating System|Resolution)"
)


def _read_qualtrics(frame: pd.DataFrame) -> Export | None:
    """A row is one response. It is about one case if a column names the case, else about all."""
    if "ResponseId" not in frame:
        return None
    frame.attrs["bookkeeping"] = list(filter(_QUALTRICS_METADATA.fullmatch, frame.columns))
    unwanted = {"Status": "1|2|8|9|12|17|.*(preview|test|spam).*"}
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
_TASK_DATA = re.compile(r"(task\.)?data\.")
_FILE_PATH = re.compile(r"(/data/|\w+://).*|.*\.\w{3,4}")


def is_label_studio_json(frame: pd.DataFrame) -> bool:
    has_answers = {"annotations", "completions", "result"} & set(frame.columns)
    return bool(has_answers) and any(map(_TASK_DATA.match, frame.columns))


def _read_label_studio(frame: pd.DataFrame) -> Export | None:
    """The CSV and JSON-MIN exports have a row per annotation. Full JSON is flattened to that."""
    answers: list[str] = []
    if is_label_studio_json(frame):
        listed = list_columns(frame.filter(["annotations", "completions"]))
        tasks = expand_lists(frame, listed)[0] if listed else frame
        if "result" in tasks:
            frame, answers = with_column_per_question(_as_in_csv(tasks), "result")
    if not answers and not {"annotator", "annotation_id"} <= set(frame.columns):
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
    return Export(frame.assign(**{case: ids}), case, "annotator", answers, local_raters=True)


def _drop_cancelled(frame: pd.DataFrame) -> pd.DataFrame:
    if "was_cancelled" not in frame:
        return frame
    cancelled = frame["was_cancelled"].str.lower() == "true"
    if cancelled.any():
        count = format_count(int(cancelled.sum()), "annotation")
        note_skipped(
            f"In {source(frame)}, {count} that raters cancelled are skipped.", is_doubtful=True
        )
    return frame[~cancelled]


def _uploaded_name(path: str) -> str:
    """Remove the folder and the random prefix that Label Studio adds to a file's name."""
    return unquote(_UPLOAD_PREFIX.sub("", path)) if _UPLOAD_PREFIX.match(path) else path


def _as_in_csv(tasks: pd.DataFrame) -> pd.DataFrame:
    """Name the columns of Label Studio's full JSON as its CSV export does."""
    names = {name: _TASK_DATA.sub("", name) for name in tasks.columns if _TASK_DATA.match(name)}
    sources = {
        "result": ["result"],
        "id": ["task.id", "id"],
        "annotator": ["completed_by.email", "completed_by.id", "completed_by"],
        "created_at": ["annotations.created_at", "created_at"],
        "was_cancelled": ["was_cancelled", "skipped"],
    }
    for name, candidates in sources.items():
        present = [candidate for candidate in candidates if candidate in tasks]
        if present and name not in names.values():
            names[present[0]] = name
    unused = [name for name in tasks.columns if name not in names]
    note_columns(unused, "that is Label Studio's own bookkeeping")
    frame = tasks[list(names)].rename(columns=names)
    return frame.assign(**{name: "" for name in sources if name not in frame})


_TOOLS: list[Callable[[pd.DataFrame], Export | None]] = [
    _read_label_studio,
    _read_mechanical_turk,
    _read_zooniverse,
    _read_prodigy,
    _read_crowdflower,
    _read_toloka,
    _read_qualtrics,
]


def recognise_export(
    frame: pd.DataFrame, requested: ColumnOptions, findings: Columns, is_one_of_several: bool
) -> Export:
    """A table from no known tool may still list each case's readings, as Argilla's does."""
    if export := next(filter(None, (tool(frame) for tool in _TOOLS)), None):
        return export
    rows, rater, answers = expand_readings(frame, requested, findings, is_one_of_several)
    statuses = [name for name in rows.columns if answers and name.rpartition(".")[2] == "status"]
    return Export(rows, None, rater, answers, dict.fromkeys(statuses, "discarded|draft"))

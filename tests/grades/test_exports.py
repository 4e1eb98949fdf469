"""Answers that are listed or nested within cells, as annotation tools write them."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import follow, readings_of

import ensunc

pytestmark = pytest.mark.filterwarnings("error::ensunc.EnsuncWarning")
READINGS = [("a", "u1", "no"), ("a", "u2", "yes"), ("b", "u1", "no"), ("b", "u2", "no")]
BY_CASE = {"a": ["no", "yes"], "b": ["no", "no"]}
USERS = ["u1", "u2"]


def lines(records):
    return "\n".join(map(json.dumps, records))


def csv(records):
    return pd.DataFrame(records).to_csv(index=False)


def flat_argilla(convert=list):
    return [
        {
            "id": case,
            "text": "Is it?",
            "label.responses": convert(grades),
            "label.responses.users": convert(USERS),
            "label.responses.status": convert(["submitted"] * 2),
            "label.suggestion": "yes",
        }
        for case, grades in BY_CASE.items()
    ]


def responses(grades, users=USERS):
    return [{"user_id": user, "value": grade} for user, grade in zip(users, grades, strict=True)]


def turk(answer, case="HITId", rater="WorkerId", column="Answer.taskAnswers"):
    return csv({case: c, rater: u, column: json.dumps(answer(g))} for c, u, g in READINGS)


def zooniverse(value):
    return csv(
        {
            "classification_id": number,
            "user_name": user,
            "annotations": json.dumps([{"task": "T0", "task_label": "Is it?", "value": value(x)}]),
            "subject_ids": case,
        }
        for number, (case, user, x) in enumerate(READINGS)
    )


def stored_annotation(number, case, user, value):
    return {
        "id": number,
        "result": [{"from_name": "seen", "type": "choices", "value": value}],
        "completed_by": {"id": 1, "email": user},
        "task": {"id": ord(case), "data": {"image_id": case}, "comment_authors": []},
        "was_cancelled": False,
    }


SAME_READINGS = {
    "argilla.jsonl": lines(flat_argilla()),
    "argilla.csv": csv(flat_argilla()),
    "as numpy prints.csv": csv(flat_argilla(np.array)),
    "as numpy 2 prints.csv": csv(flat_argilla(lambda items: list(np.array(items)))),
    "parallel.jsonl": lines(
        {"id": c, "annotators": {"label": x, "annotator_id": USERS}} for c, x in BY_CASE.items()
    ),
    "under annotators.json": json.dumps(
        {c: {"annotators": responses(x), "tokens": list("abc")} for c, x in BY_CASE.items()}
    ),
    "prodigy.jsonl": lines(
        {"_input_hash": c, "_annotator_id": u, "accept": [g], "answer": "accept"}
        for c, u, g in READINGS
    ),
    "records.jsonl": lines({"id": c, "label": responses(x)} for c, x in BY_CASE.items()),
    "records.csv": csv({"id": c, "label": responses(x)} for c, x in BY_CASE.items()),
    "by question.json": json.dumps(
        [{"id": c, "responses": {"seen": responses(x)}} for c, x in BY_CASE.items()]
    ),
    "commas.csv": csv(
        {"id": c, "annotators": "u1,u2", "annotations": ",".join(x)} for c, x in BY_CASE.items()
    ),
    "keyed.json": json.dumps(
        {c: {"annotators": "u1, u2", "annotations": ",".join(x)} for c, x in BY_CASE.items()}
    ),
    "by rater.csv": csv(
        {"id": c, "grades": dict(zip(USERS, x, strict=True))} for c, x in BY_CASE.items()
    ),
    "classifier.csv": turk(lambda grade: [{"category": {"label": grade}}]),
    "radio.csv": turk(lambda grade: [{"seen": {"yes": grade == "yes", "no": grade == "no"}}]),
    "upper.csv": turk(lambda grade: [{"seen": grade}], "HITID", "WORKERID", "ANSWER.TASKANSWERS"),
    "zooniverse.csv": zooniverse(str),
    "wrapped.csv": csv({"case": c, "rater": u, "grade": {"choices": [g]}} for c, u, g in READINGS),
    "lists of one.csv": csv({"case": c, "rater": u, "grade": [g]} for c, u, g in READINGS),
}


@pytest.mark.parametrize("name", SAME_READINGS)
def test_every_tool_gives_the_same_readings(write, name):
    assert readings_of(ensunc.read_grades(write(SAME_READINGS[name], name))) == READINGS


def test_parallel_lists_within_a_record_of_a_parquet_file(tmp_path):
    records = [{"label": grades, "annotator_id": USERS} for grades in BY_CASE.values()]
    pd.DataFrame({"id": list(BY_CASE), "annotators": records}).to_parquet(tmp_path / "a.parquet")
    assert readings_of(ensunc.read_grades(tmp_path / "a.parquet")) == READINGS


@pytest.mark.parametrize("suffix", ["", ".json"])
def test_label_studios_storage_has_a_file_for_each_annotation(write, suffix):
    for number, (case, user, grade) in enumerate(READINGS):
        annotation = stored_annotation(number, case, user, {"choices": [grade]})
        path = write(json.dumps(annotation), f"export/{number}{suffix}")
    assert readings_of(ensunc.read_grades(path.parent)) == READINGS


BOX = {"x": 1, "y": 2, "width": 3, "height": 4, "rectanglelabels": ["nodule"]}
REGIONS = {
    "boxes.json": json.dumps([stored_annotation(1, "a", "u1", BOX)]),
    "spans.csv": csv(
        [{"id": 1, "annotator": 1, "annotation_id": 1, "label": [{"start": 0, "text": "x"}]}]
    ),
    "turk.csv": turk(lambda _: [{"result": {"boundingBoxes": [{"left": 1, "label": "x"}]}}]),
    "zooniverse.csv": zooniverse(lambda _: [BOX]),
    "doccano.jsonl": lines([{"id": 1, "text": "x", "label": [[0, 5, "drug"]]}]),
}


@pytest.mark.parametrize("name", REGIONS)
def test_regions_are_not_grades(write, name):
    with pytest.raises(ensunc.InputError, match="holds regions"):
        ensunc.read_grades(write(REGIONS[name], name))


def test_one_raters_several_labels_become_findings(write):
    for user, labels in {"ann": (["AF", "ST"], []), "bo": (["AF"], ["ST"])}.items():
        records = ({"id": i, "text": "x", "label": each} for i, each in enumerate(labels))
        path = write(lines(records), f"all/{user}.jsonl")
    tree = follow(path.parent, "findings")
    assert tree["AF"].votes.values.tolist() == [[0, 2], [2, 0]]
    assert readings_of(tree["ST"]) == [
        ("0", "ann", "1"),
        ("0", "bo", "0"),
        ("1", "ann", "0"),
        ("1", "bo", "1"),
    ]


def test_a_list_beside_a_summary_or_another_question_is_chosen_by_name(write):
    records = [
        {"id": case, "label": "no", "labels": grades, "annotators": USERS}
        for case, grades in BY_CASE.items()
    ]
    assert readings_of(follow(write(lines(records)), "grade")) == READINGS
    assert follow(write(lines(records)), "grade", 1).votes.sum() == 2
    records = [
        {"id": case, "responses": {"seen": responses(x), "clear": responses("12", USERS[::-1])}}
        for case, x in BY_CASE.items()
    ]
    path = write(lines(records))
    with pytest.raises(ensunc.InputError, match="`grade` one of responses.seen, responses.clear"):
        ensunc.read_grades(path)
    assert readings_of(ensunc.read_grades(path, grade="responses.seen")) == READINGS


def test_numbers_between_commas_are_never_taken_for_a_decimal_in_silence(write):
    grades = ensunc.read_grades(write('id,annotations\na,"0,0,1"\nb,"0,1"\n'))
    assert grades.votes.values.tolist() == [[2, 1], [1, 1]]
    with pytest.raises(ensunc.EnsuncWarning, match="decimal marks.*square brackets"):
        ensunc.read_grades(write('id,annotations\na,"0,1"\nb,"1,1"\n'))
    grades = ensunc.read_grades(write('id,annotations\na,"[0,1]"\nb,"[1,1]"\n'))
    assert grades.votes.values.tolist() == [[1, 1], [0, 2]]


@pytest.mark.parametrize("odd", ["mild;severe", "0,0,1", "[mild, very severe]", '{"label": "mil'])
def test_a_grade_that_looks_like_a_list_is_named_unless_it_is_a_class(odd):
    table = pd.DataFrame({"case": list("abc"), "grade": ["mild", "severe", odd]})
    with pytest.raises(ensunc.EnsuncWarning, match="looks like a list"):
        ensunc.read_grades(table)
    assert ensunc.read_grades(table, classes=list(table.grade)).votes.values.trace() == 3


def test_ranges_and_lists_that_are_not_readings_are_left_alone(write):
    grades = ensunc.read_grades(write('case,grade\na,"[0,25]"\na,"(25,50]"\n'))
    assert list(grades.grade.values) == ["(25,50]", "[0,25]"]
    table = 'case,ann,bo,box\na,x,y,"[1, 2, 3, 4]"\nb,y,y,"[1, 2, 3, 5]"\n'
    assert ensunc.read_grades(write(table), raters="ann,bo").votes.sum() == 4
    table = 'case,rater_1,rater_2,annotations\na,1,2,"[1, 2, 3]"\nb,1,1,[]\n'
    assert ensunc.read_grades(write(table)).votes.sum() == 4


@pytest.mark.parametrize("status", [1, 9, 12, 17, "Offline Survey Preview"])
def test_qualtrics_timing_is_no_case_and_previews_are_named(write, status):
    survey = {"ResponseId": [*USERS, "u3"], "Status": [0, 0, status], "a": ["no", "yes", "no"]}
    survey |= {"b": "no", "Q2_First Click": [1.5, 2, 3], "Q2_Click Count": 1}
    grades = follow(write(csv(survey)), "where", layout="transposed")
    assert readings_of(grades) == READINGS and "Q2_Click Count" in str(grades.skipped)


def test_tolokas_known_answers_are_offered_as_the_reference(write):
    columns = ["INPUT:image", "ASSIGNMENT:worker_id", "OUTPUT:result"]
    table = pd.DataFrame(READINGS, columns=columns).assign(
        **{"GOLDEN:result": ["", "", "no", "no"]}
    )
    (reference,) = re.findall("`adjudicated='(.*?)'`", " ".join(ensunc.read_grades(table).skipped))
    assert ensunc.read_grades(table, adjudicated=reference).adjudicated.values.tolist() == [
        "",
        "no",
    ]


def test_questions_that_list_their_raters_in_other_orders_are_findings(write):
    records = [
        {"id": case, "responses": {"seen": responses(x), "clear": responses("2", USERS[1:])}}
        for case, x in BY_CASE.items()
    ]
    tree = ensunc.read_grades(write(lines(records)), findings="responses.seen,responses.clear")
    assert readings_of(tree["responses.seen"]) == READINGS
    assert readings_of(tree["responses.clear"]) == [("a", "u2", "2"), ("b", "u2", "2")]


def test_answers_to_different_workflows_are_not_pooled_in_silence(write):
    table = pd.read_csv(write(zooniverse(str)))
    both = pd.concat([table.assign(workflow_id=1), table.assign(workflow_id=2, user_name="u3")])
    assert readings_of(follow(both, "where")) == READINGS


def test_lists_that_are_counts_or_are_cut_short_are_named():
    with pytest.raises(ensunc.EnsuncWarning, match="same sum"):
        ensunc.read_grades(pd.DataFrame({"id": range(12), "votes": [[0, 1, 2], [3, 0, 0]] * 6}))
    with pytest.raises(ensunc.InputError, match="shortened"):
        ensunc.read_grades(pd.DataFrame({"id": [1, 2], "votes": ["[1 1]", str(np.ones(2000))]}))

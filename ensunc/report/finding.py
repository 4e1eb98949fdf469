"""`FindingReport`: the five answers for one finding, and the results that they rest on."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.data.findings import UNNAMED, one_finding
from ensunc.errors import InputError, format_list
from ensunc.evaluate.all_targets import Comparisons
from ensunc.evaluate.compare import subgroup_table
from ensunc.evaluate.decision import rates_by_fifth
from ensunc.evaluate.pooled import disagreement_rates
from ensunc.evaluate.reliability import reliability_of
from ensunc.evaluate.scored import ScoredCases
from ensunc.evaluate.subgroups import columns_with_few_values
from ensunc.grades.agreement import grade_agreement
from ensunc.grades.answers import kind_of
from ensunc.hints import Grade
from ensunc.inputs.images.collection import Images
from ensunc.measures.reliability import Reliability
from ensunc.measures.resample import RESAMPLES
from ensunc.measures.significance import judged_subgroups, subgroup_gaps
from ensunc.measures.spread import pair_share
from ensunc.plot.scores import draw_roc
from ensunc.plot.summary import Row, draw_fifths, draw_forest, draw_reader_pairs, draw_rereading
from ensunc.report.pictures import Picture
from ensunc.report.raters import Replayed, replay_for_report
from ensunc.runs.results import Evidence
from ensunc.wording import answers, cautions
from ensunc.wording.answers import BUDGET, Interval
from ensunc.wording.comparison import auc_of, caveat
from ensunc.wording.grades import describe_standouts
from ensunc.wording.names import HOW_METHODS_WORK
from ensunc.wording.subgroups import describe_auc_gap, describe_rate_gap, largest_significant_gap

_MOST_COLUMNS = 30
_SUBGROUP_RESAMPLES = 400
SCORE, UNSURE = "disagreement score", "model's own uncertainty"
REREADING_CAPTION = (
    "The share of disagreements that is found when cases are reread from the highest score down. "
    "The shading is the 95% confidence interval."
)


@dataclass(frozen=True)
class Answer:
    """`lead` answers the question by itself. Empty paragraphs and bullets are not shown."""

    lead: str
    paragraphs: list[str] = field(default_factory=list)
    bullets: list[str] = field(default_factory=list)
    picture: Picture | None = None


def fifths_picture(rates: np.ndarray, target: str) -> Picture:
    label = "two readers differ" if target == "pairs" else "disputed"
    caption = "How often the readers disagreed, from the lowest scores to the highest."
    return Picture(draw_fifths, (rates, label), caption)


def caught_in_budget(curves: xr.Dataset) -> Interval:
    row = curves.isel(score=0).sel(budget=BUDGET)
    return float(row["caught"]), float(row["low"]), float(row["high"])


@dataclass(frozen=True)
class FindingReport:
    # The template of the folded parts, what each method does, and what the classifier predicts.
    details: ClassVar[str] = "details.html"
    how_methods_work: ClassVar[dict[str, str]] = HOW_METHODS_WORK
    predicted: ClassVar[str] = "the grade"

    comparisons: Comparisons
    # The grades of every case, and not only of the test cases.
    grades: xr.Dataset
    # The recommended score before any reading, under "unread", and after the first, under "read".
    chosen: dict[str, str]
    # Lines that describe the data, and notes on anything that was left out.
    summary: list[str]
    notes: list[str] = field(default_factory=list)
    evidence: Evidence = field(default_factory=Evidence)
    history: pd.DataFrame | None = None
    images: Images | None = None
    # A page that is meant for sharing has no case ids.
    names_cases: bool = True
    # The columns to break the results down by, and the lowest positive grade, if they were named.
    by: list[str] | None = None
    cutoff: Grade | None = None

    def __post_init__(self) -> None:
        if self.cutoff is not None and (kind := kind_of(self.grades)) != "grades":
            raise InputError(f"`cutoff` is for grades, and these are {kind}. Leave it out.")

    @property
    def table(self) -> xr.Dataset:
        return self.comparisons.table

    @property
    def scored(self) -> ScoredCases:
        return self.comparisons.scored[self.comparisons.target]

    @property
    def score(self) -> str:
        return self.chosen["unread"]

    @property
    def after_first(self) -> xr.Dataset | None:
        """The comparison once a first grade is known, if some model can make use of that."""
        return self.comparisons.tables.get("second") if "read" in self.chosen else None

    @cached_property
    def reliability(self) -> Reliability | None:
        evidence = self.evidence
        return reliability_of(self.comparisons.held_out, evidence.reseeded, evidence.curve)

    @property
    def epistemic(self) -> str:
        return f"{self.comparisons.held_out.classifier}_epistemic"

    @cached_property
    def agreement(self) -> xr.Dataset:
        return one_finding(grade_agreement(self.grades))

    @cached_property
    def replayed(self) -> Replayed:
        return replay_for_report(self.comparisons.held_out, self.chosen.get("read"), self.grades)

    @cached_property
    def rereading(self) -> dict[str, xr.Dataset]:
        """The curves of disagreements caught, before any reading and after the first."""
        curves = {"unread": self.comparisons.budget_curves(self.comparisons.target, [self.score])}
        if self.after_first is not None:
            curves["read"] = self.comparisons.budget_curves("second", [self.chosen["read"]])
        return curves

    @property
    def further_columns(self) -> list[str]:
        return [] if self.by else columns_with_few_values(self.scored.grades)[_MOST_COLUMNS:]

    @cached_property
    def subgroups(self) -> list[xr.Dataset]:
        scored = self.scored
        columns = (
            columns_with_few_values(scored.grades)[:_MOST_COLUMNS] if self.by is None else self.by
        )
        alone = ScoredCases(scored.target, {self.score: scored.scores[self.score]}, scored.held_out)
        resamples = RESAMPLES if self.by else _SUBGROUP_RESAMPLES
        return [subgroup_table(alone, column, BUDGET, resamples) for column in columns]

    def subgroup_comparisons(self, name: str) -> int:
        return sum(len(subgroup_gaps(table, name, self.score)) for table in self.subgroups)

    @property
    def outcome(self) -> str:
        target = self.scored.target
        differs = pair_share(self.scored.grades["votes"].values)[target.case] > 0
        is_any_difference = np.array_equal(target.positive > 0, differs)
        return answers.name_outcome(target.name, target.threshold, is_any_difference)

    @property
    def depends_on_readings(self) -> bool:
        return cautions.depends_on_readings(self.grades, self.table, self.score)

    def describe_readings(self) -> str:
        scale = answers.some_of([str(grade) for grade in self.grades["grade"].values], 10)
        return f"Readers gave each case a grade, and the possible grades were {scale}."

    def format_readings(self, row: int) -> str:
        """Write what the readers said of one test case, for the gallery."""
        votes, labels = self.scored.grades["votes"].values[row], self.scored.grades["grade"].values
        order = np.argsort(-votes, kind="stable")
        return format_list([f'{votes[x]} said "{labels[x]}"' for x in order if votes[x]], 5)

    def gallery_images(self, cases: np.ndarray) -> Images:
        assert self.images is not None
        if self.images.ids is None:
            raise InputError(
                "The gallery's images have no ids. Give them with read_images(images, cases=)."
            )
        return self.images.select(cases)

    @cached_property
    def answers(self) -> list[Answer]:
        return [
            self._disagreement(),
            self._prediction(),
            self._unsure(),
            self._rereading(),
            self._cautions(),
        ]

    def _disagreement(self) -> Answer:
        _, (rate, low, high) = disagreement_rates({UNNAMED: self.grades})
        interval = (float(rate), float(low), float(high))
        lead, *more = answers.describe_disagreement(self.grades, interval, self.agreement)
        caption = (
            "Each row takes the readings with one grade, and shows what other readers said of the "
            "same cases. The diagonal is agreement."
        )
        picture = Picture(draw_reader_pairs, (self.grades,), caption) if more else None
        return Answer(lead, [" ".join(more), describe_standouts(self.agreement)], picture=picture)

    def _prediction(self) -> Answer:
        methods = list(self.comparisons.held_out.sources)
        paragraphs = [
            answers.define_auc(self.outcome),
            answers.describe_recommended(self.table, self.score, methods, self.how_methods_work),
        ]
        curves = {"before any reading": (self.scored, self.score)}
        if self.after_first is not None:
            read = self.chosen["read"]
            paragraphs.append(self._describe_after_first(self.after_first, read))
            curves["after the first reading"] = (self.comparisons.scored["second"], read)
        rankings = {label: scored.ranking(name) for label, (scored, name) in curves.items()}
        caption = "An ROC curve for each task in the text. The dotted line is chance."
        lead = answers.describe_prediction(self.table, self.score)
        return Answer(lead, paragraphs, picture=Picture(draw_roc, (rankings,), caption))

    def _describe_after_first(self, table: xr.Dataset, score: str) -> str:
        return answers.describe_after_first(table, score)

    def _unsure(self) -> Answer:
        reliability = self.reliability
        if reliability is None:
            return Answer(
                "This report cannot tell. A model's own uncertainty is measured by how much "
                "several networks differ, and these scores do not come from several."
            )
        members = self.comparisons.held_out.models[reliability.method].ds.sizes["member"]
        is_direct = reliability.method == "dup"
        paragraphs = [answers.define_unsure(members, "disputes" if is_direct else self.predicted)]
        lead = answers.describe_unsure(self.table, self.score, self.epistemic, reliability)
        if reliability.ranks_poorly:
            return Answer(lead, paragraphs)
        tasks, withheld = {"Finding disagreements": self.table}, self.evidence.withheld
        if withheld is not None and {self.score, self.epistemic} <= set(withheld["score"].values):
            paragraphs.append(answers.describe_unfamiliar(withheld, self.score, self.epistemic))
            tasks["Finding unfamiliar cases"] = withheld
        rows = []
        for task, table in tasks.items():
            rows += [Row(task), Row(SCORE, auc_of(table, self.score))]
            rows.append(Row(UNSURE, auc_of(table, self.epistemic), is_contrast=True))
        caption = "AUCs with their 95% confidence intervals. The dotted line is chance."
        return Answer(lead, paragraphs, picture=Picture(draw_forest, (rows,), caption))

    def _rereading(self) -> Answer:
        curves, what = self.rereading, answers.what_is_caught(self.comparisons.target)
        lead = answers.describe_rereading(self.table, caught_in_budget(curves["unread"]), what)
        gains = [answers.describe_ceiling(self.table.attrs["base_rate"], what)]
        if self.after_first is not None:
            caught = caught_in_budget(curves["read"])
            gains.append(answers.describe_rereading_after_first(self.after_first, caught))
        picture = Picture(draw_rereading, (curves,), REREADING_CAPTION)
        return Answer(
            lead, [" ".join(gains).strip(), self._describe_final_labels()], picture=picture
        )

    def _describe_final_labels(self) -> str:
        return self.replayed.headline

    def _cautions(self) -> Answer:
        fifths = rates_by_fifth(self.scored, self.score)
        picture = fifths_picture(fifths, self.comparisons.target)
        differences, unequal = self.subgroup_cautions()
        if unequal is not None:
            levels = unequal[unequal.attrs["by"]].values[judged_subgroups(unequal)]
            by = unequal.attrs["by"]
            rows = [Row(level, auc_of(unequal.sel({by: level}), self.score)) for level in levels]
            caption = f"The AUC for disagreement by {by}, with 95% confidence intervals."
            picture = Picture(draw_forest, (rows,), caption)
        target, base_rate = self.comparisons.target, self.table.attrs["base_rate"]
        too_few = cautions.describe_too_few(self.table)
        lead, *bullets = filter(
            None,
            [
                too_few,
                *differences,
                "" if too_few else cautions.describe_missed(fifths[0], base_rate, target),
                cautions.describe_groups(self.grades),
                cautions.describe_number_of_readings([UNNAMED] if self.depends_on_readings else []),
                cautions.describe_epistemic([self.reliability] if self.reliability else []),
                *self.notes,
                cautions.NOT_ERROR,
                caveat(self.table),
            ],
        )
        return Answer(lead, bullets=bullets, picture=picture)

    def subgroup_cautions(self, findings: int = 1) -> tuple[list[str], xr.Dataset | None]:
        """Describe the first significant difference in AUC, and the first in referral rate.

        Significance allows for every comparison of subgroups that the report makes.
        """
        sentences, unequal = [], None
        for name, describe in (("auc", describe_auc_gap), ("referral_rate", describe_rate_gap)):
            count = findings * self.subgroup_comparisons(name)
            for table in self.subgroups:
                if gap := largest_significant_gap(table, name, self.score, count):
                    sentences.append(describe(table, self.score, gap))
                    unequal = table if name == "auc" else unequal
                    break
        return sentences, unequal

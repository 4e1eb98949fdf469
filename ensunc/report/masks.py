"""`MaskReport`: the five answers when the readers drew outlines."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ensunc.analysis.mask_model import MaskModel
from ensunc.evaluate.decision import calibration_bins
from ensunc.evaluate.mask_quality import MaskPredictions
from ensunc.grades.answers import count_readings, pair_disagreement
from ensunc.masks.agreement import mask_agreement
from ensunc.measures.resample import RESAMPLES
from ensunc.measures.significance import estimate_of
from ensunc.plot.scores import draw_calibration
from ensunc.plot.summary import draw_disagreement
from ensunc.report.contours import CasePictures, draw_case
from ensunc.report.finding import Answer, FindingReport
from ensunc.report.pictures import Picture
from ensunc.wording import mask_answers, names
from ensunc.wording.comparison import format_auc, headline_scores
from ensunc.wording.names import capitalised, in_cell, score_label

_EXAMPLES = 3


class Example(NamedTuple):
    case: str
    score: float
    disagreement: float
    readers: int
    empty: int
    pictures: CasePictures


class MaskReport(FindingReport):
    details = "mask_details.html"
    how_methods_work = mask_answers.HOW_METHODS_WORK
    predicted = "the outlines"

    @cached_property
    def agreement(self) -> xr.Dataset:
        return mask_agreement(self.grades, RESAMPLES, seed=0)

    @property
    def outcome(self) -> str:
        return mask_answers.name_outcome(self.table.attrs["threshold"])

    def describe_readings(self) -> str:
        structures = self.grades["grade"].values[1:].tolist()
        if structures == ["foreground"]:
            return "Readers outlined a structure in each case."
        return f"Readers outlined these in each case: {names.joined(list(map(str, structures)))}."

    def _disagreement(self) -> Answer:
        agreement = self.agreement
        definition = f"{mask_answers.DEFINE_OVERLAP} {mask_answers.describe_empty(agreement)}"
        caption = "How much the readers disagreed on each case."
        picture = Picture(draw_disagreement, (pair_disagreement(self.grades),), caption)
        paragraphs = [definition, mask_answers.describe_sizes(agreement)]
        return Answer(mask_answers.describe_overlap(agreement), paragraphs, picture=picture)

    def _describe_after_first(self, table: xr.Dataset, score: str) -> str:
        return mask_answers.describe_after_first(table, score)

    def _prediction(self) -> Answer:
        answer = super()._prediction()
        definition, recommended, *after_first = answer.paragraphs
        amount = " ".join(
            describe(self.table, self.score)
            for describe in (mask_answers.describe_correlation, mask_answers.describe_amount)
        )
        return replace(answer, paragraphs=[definition, recommended, amount, *after_first])

    def _describe_final_labels(self) -> str:
        return ""

    def readers_table(self) -> pd.DataFrame:
        return mask_answers.readers_table(self.agreement)

    def score_table(self) -> pd.DataFrame:
        table, held_out = self.table, self.comparisons.held_out
        rows = {
            capitalised(score_label(name)): {
                "Name in files": name,
                "AUC": format_auc(table, name),
                "Rank correlation": in_cell(estimate_of(table, "spearman", score=name)),
                "Predicted over observed": in_cell(
                    estimate_of(table, "expected_ratio", score=name), ".2f"
                ),
            }
            for name in headline_scores(table, held_out.models, held_out.classifier)
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Score")

    def calibration_pictures(self) -> list[Picture]:
        comparisons = self.comparisons
        by_case = {
            name: calibration_bins(self.scored, name) for name in comparisons.held_out.models
        }
        by_pixel = {
            name: each.reliability()
            for name, each in comparisons.predictions.items()
            if isinstance(each, MaskPredictions)
        }
        panels = [
            (by_case, "disagreement", "The disagreement on whole cases, grouped by their score."),
            (by_pixel, "share of readers", "The share of readers who marked a pixel."),
        ]
        return [
            Picture(draw_calibration, (bins, f"predicted {what}", f"observed {what}"), caption)
            for bins, what, caption in panels
            if bins and not any(table.empty for table in bins.values())
        ]

    def examples(self) -> dict[str, list[Example]]:
        """Draw the test cases with the highest scores, and those with the lowest."""
        held_out = self.comparisons.held_out
        model = held_out.models.get(self.chosen.get("read", ""))
        if self.images is None or not isinstance(model, MaskModel):
            return {}
        masks, scores = held_out.grades, self.scored.scores[self.score]
        order = np.argsort(scores, kind="stable")
        count = min(_EXAMPLES, len(order) // 2)
        items = np.concatenate([order[::-1][:count], order[:count]])
        rows = self.scored.target.case[items]
        images = self.gallery_images(masks["case"].values[rows])
        examples = [
            Example(
                masks["case"].values[row],
                scores[item],
                pair_disagreement(masks)[row],
                count_readings(masks)[row],
                (masks["mask_size"].values[row] == 0).sum(),
                draw_case(images.whole(position)[0], model, masks, row),
            )
            for position, (item, row) in enumerate(zip(items, rows, strict=True))
        ]
        return {"The highest scores": examples[:count], "The lowest scores": examples[count:]}

"""What changed between a study's own test cases and an external cohort."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ensunc.analysis.cutoffs import EPISTEMIC_QUANTILE
from ensunc.analysis.rater_model import GradeModel
from ensunc.analysis.score import compute_scores
from ensunc.evaluate.align import HeldOut
from ensunc.evaluate.auc import bootstrap_auc
from ensunc.evaluate.quality import METRICS, GradePredictions
from ensunc.evaluate.scored import score_cases
from ensunc.evaluate.targets import NothingToPredict, renumber
from ensunc.grades.votes import group_codes
from ensunc.hints import Grade, MeasureOrPairs
from ensunc.measures.resample import RESAMPLES, Draws, mean_draws
from ensunc.measures.significance import FEWEST_CASES, FEWEST_GROUPS
from ensunc.measures.spread import pair_share
from ensunc.wording.names import DIAGNOSTIC_METRICS


@dataclass(frozen=True)
class Rules:
    """What the study settled on, which is applied unchanged to both sets of cases."""

    # The recommended methods for unread cases and for those with a reading, as in `Choice`.
    scores: dict[str, str]
    measure: MeasureOrPairs | None
    # Cases that score above the threshold are referred.
    threshold: float
    cutoff: Grade | None


def changes(study: HeldOut, external: HeldOut, rules: Rules) -> pd.DataFrame:
    """Tabulate each measure in both sets, and its change, with 95% intervals.

    The two sets have different patients, so they are resampled independently. A measure is left
    out if either set has too few cases for it.
    """
    target = shared_target(study, external)
    before, after = (
        _measure(cases, rules, target, seed) for seed, cases in enumerate((study, external))
    )
    rows = {}
    for name in (name for name in before if name in after):
        a, b = before[name], after[name]
        sides = {
            "study": a,
            "external": b,
            "change": Draws(b.values - a.values, min(a.groups, b.groups)),
        }
        rows[name] = {
            f"{side}{end}": float(value)
            for side, draws in sides.items()
            for end, value in zip(("", "_low", "_high"), draws.estimate(), strict=True)
        }
    columns = [
        side + end for side in ("study", "external", "change") for end in ("", "_low", "_high")
    ]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
    return table.rename_axis("measure").reset_index()


def shared_target(study: HeldOut, external: HeldOut) -> str:
    """A threshold on the votes means the same in both sets only if their panels are as large."""
    sizes = np.concatenate([each.grades["votes"].values.sum(1) for each in (study, external)])
    measure = next(iter(study.models.values())).measure
    return measure if len(np.unique(sizes[sizes > 1])) == 1 else "pairs"


def _measure(cases: HeldOut, rules: Rules, target: str, seed: int) -> dict[str, Draws]:
    model = cases.models[rules.scores["unread"]]
    group = renumber(group_codes(cases.grades))
    disputed = pair_share(cases.grades["votes"].values)
    is_reread = (~np.isnan(disputed)).astype(float)
    disputed = np.nan_to_num(disputed)
    referred = compute_scores(model, rules.measure, None, None) > rules.threshold
    measures = {}

    def add_mean(name: str, values: np.ndarray, weights: np.ndarray) -> None:
        counted = weights > 0
        groups = len(np.unique(group[counted]))
        if counted.sum() >= FEWEST_CASES and groups >= FEWEST_GROUPS:
            draws = mean_draws(values[None], group, int(group.max()) + 1, weights, seed=seed)
            measures[name] = Draws(draws.values[0], groups)

    add_mean("disagreement", disputed, is_reread)
    if isinstance(model, GradeModel):
        add_mean("predicted_disagreement", model.two_differ(), is_reread)
    measures |= _aucs(cases, rules, target, seed)
    add_mean("referred", referred, np.ones(len(group)))
    add_mean("caught", referred, disputed)
    classifier = cases.models[str(cases.classifier)]
    limit = classifier.record.epistemic_quantile(EPISTEMIC_QUANTILE)
    if limit is not None and classifier.ds.sizes["member"] > 1:
        add_mean("unfamiliar", classifier.uncertainty["epistemic"] > limit, np.ones(len(group)))
    if "read" in rules.scores and len(group) >= FEWEST_CASES and group.max() + 1 >= FEWEST_GROUPS:
        predictions = GradePredictions.from_held_out(cases, rules.scores["read"], rules.cutoff)
        draws = predictions.draws(RESAMPLES, seed)
        names = (*METRICS, *DIAGNOSTIC_METRICS)
        for name, values in zip(names, draws.values, strict=False):
            if name in ("accuracy", "sensitivity", "specificity"):
                measures[name] = Draws(values, draws.groups)
    return measures


def _aucs(cases: HeldOut, rules: Rules, target: str, seed: int) -> dict[str, Draws]:
    wanted = {"auc": (target, rules.scores["unread"])}
    if "read" in rules.scores:
        wanted["auc_after_first"] = ("second", rules.scores["read"])
    aucs = {}
    for name, (target, score) in wanted.items():
        threshold = (
            cases.models[score].record.threshold if target not in ("pairs", "second") else None
        )
        try:
            scored = score_cases(cases, target, threshold, with_entropy=False)
        except NothingToPredict:
            continue
        counts = scored.target.counts
        fewest = min(counts["disputed"], counts["undisputed"])
        if fewest >= FEWEST_CASES and counts["groups"] >= FEWEST_GROUPS:
            draws = bootstrap_auc([scored.ranking(score)], scored.target.groups, RESAMPLES, seed)
            aucs[name] = Draws(draws.values[0, 0], draws.groups)
    return aucs

"""The Methods paragraph, written from a run's real settings so that it could go into a paper."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from ensunc.errors import format_count
from ensunc.grades.answers import kind_of
from ensunc.grades.votes import group_codes, names_raters
from ensunc.report import mask_methods, measurement_methods
from ensunc.report.finding import FindingReport
from ensunc.report.several import shared_outcome
from ensunc.runs.plan import StudyPlan
from ensunc.version import __version__
from ensunc.wording.names import groups_noun, joined, score_label, score_phrase

_METHODS = {
    "uvc": "a classifier of the grades (uncertainty via classification, UVC)",
    "dup": "a predictor of disagreement (direct uncertainty prediction, DUP)",
    "panel": "a mixture-of-multinomials model of each case's votes (the panel model)",
}
# These modules word the parts that differ for answers other than grades.
_OTHER_ANSWERS = {"masks": mask_methods, "measurements": measurement_methods}
_DIVERSITY = {
    "laplace": "with weights sampled from an approximate posterior (Laplace approximation)",
    "bootstrap": "each trained with its own Bayesian bootstrap weights",
    "seeds": "differing in their random seeds",
}
_OPTIMISERS = {"adam": "AdamW", "sgd": "SGD with momentum"}


def write_methods(
    reports: Mapping[str, FindingReport], plan: StudyPlan | None, is_external: bool = False
) -> str:
    """`plan` is None for scores that did not come from a study."""
    first = next(iter(reports.values()))
    sentences = [_describe_data(reports)]
    if plan and is_external:
        sentences.append(
            "Models that had been trained in an earlier study, and its referral threshold, were "
            "applied to these cases without any change."
        )
    elif plan:
        sentences.append(_describe_split(plan, first.grades, is_stratified=len(reports) == 1))
    if plan:
        sentences += _describe_models(plan, reports)
    sentences += _describe_statistics(reports)
    if is_external:
        sentences.append("Changes from the earlier study came from resampling both sets of cases.")
    seed = f", with the random seed {plan.settings.seed}" if plan else ""
    return " ".join([*sentences, f"All analyses used ensunc {__version__}{seed}."])


def write_further_methods(reports: Mapping[str, FindingReport]) -> str:
    """Describe those of the other analyses that this report has."""
    first = next(iter(reports.values()), None)
    other = _OTHER_ANSWERS.get(kind_of(first.grades)) if first else None
    sentences = other.write_further_methods(first) if other else _describe_agreement(reports)
    if any(each.after_first is not None for each in reports.values()):
        sentences.append(
            "We also predicted whether a second reading would differ from a known first one, and "
            "compared that with predictions from the first reading alone."
        )
    withheld = next((each.evidence.withheld for each in reports.values()), None)
    if withheld is not None:
        sentences.append(
            f"To test the detection of unfamiliar cases, we trained the models again without "
            f"{withheld.attrs['kind']}."
        )
    if first and not other:
        sentences += _describe_replay(reports)
    if any(each.subgroups for each in reports.values()):
        sentences.append("Comparisons of subgroups were corrected by Bonferroni's method.")
    return " ".join(sentences)


def _describe_agreement(reports: Mapping[str, FindingReport]) -> list[str]:
    sentences = [
        "Agreement was measured on all cases with at least two readings, by the share of pairs of "
        "readings that differed and by Fleiss' kappa."
    ]
    if any("accuracy" in each.agreement for each in reports.values()):
        sentences.append(
            "Each reader's accuracy and bias were estimated with a latent class model, with "
            "jackknife confidence intervals."
        )
    return sentences


def _describe_replay(reports: Mapping[str, FindingReport]) -> list[str]:
    sentences = []
    if replayed := [each.replayed for each in reports.values() if each.replayed.table is not None]:
        sentences.append(
            "We simulated strategies for rereading by revealing the recorded readings one at a "
            f"time, and judged their labels against {replayed[0].reference}."
        )
    if any(each.saving is not None for each in replayed):
        sentences.append(
            "They were compared with double reading and arbitration, with a non-inferiority margin "
            "of 1 percentage point and simultaneous bootstrap bounds."
        )
    return sentences


def _describe_data(reports: Mapping[str, FindingReport]) -> str:
    all_grades = [report.grades for report in reports.values()]
    first = all_grades[0]
    text = f"We analysed {first.sizes['case']:,} cases"
    if noun := groups_noun(first):
        text += f" from {group_codes(first).max() + 1:,} {noun}"
    if other := _OTHER_ANSWERS.get(kind_of(first)):
        return f"{text}, each with {other.describe_readings(first)}."
    sizes = np.concatenate([grades["votes"].values.sum(1) for grades in all_grades])
    fewest, most = sizes[sizes > 0].min(), sizes.max()
    readings = format_count(most, "reading") if fewest == most else f"{fewest} to {most} readings"
    if len(reports) > 1:
        return f"{text}, each with {readings} of each of {len(reports)} findings."
    if names_raters(first):
        readings += f" by a pool of {len(set(first['reading_rater'].values) - {''}):,} readers"
    order = "ordered grades" if "grade_value" in first else "categories"
    return f"{text}, each with {readings}, on a scale of {first.sizes['grade']} {order}."


def _describe_split(plan: StudyPlan, grades: xr.Dataset, is_stratified: bool) -> str:
    noun = groups_noun(grades)
    together = f", keeping all the cases of a {noun.removesuffix('s')} together" if noun else ""
    if plan.folds:
        given = " with predefined folds" if plan.split_given else ""
        return (
            f"Every case was predicted by {plan.folds}-fold cross-validation{given}{together}. "
            "Some cases of each training set served as validation cases."
        )
    counts = [
        f"{(grades['split'] == part).sum().item():,}" for part in ("train", "validation", "test")
    ]
    how = "A random split, stratified by disagreement," if is_stratified else "A random split"
    if plan.split_given:
        how = "A predefined split"
    return (
        f"{how} gave {counts[0]} training, {counts[1]} validation and {counts[2]} test "
        f"cases{together}."
    )


def _describe_models(plan: StudyPlan, reports: Mapping[str, FindingReport]) -> list[str]:
    first = next(iter(reports.values()))
    ds = next(iter(first.comparisons.held_out.models.values())).ds
    settings = ds.attrs["settings"]
    other = _OTHER_ANSWERS.get(plan.settings.answers)
    described = other.METHODS if other else _METHODS
    methods = joined([described.get(name, f"the method {name}") for name in plan.methods])
    source = (
        " UVC and DUP follow Raghu et al. (ICML 2019)."
        if {"uvc", "dup"} <= set(plan.methods) and not other
        else ""
    )
    diversity = _DIVERSITY[settings.get("diversity") or "seeds"]
    members = ds.sizes["member"]
    ensemble = f"an ensemble of {members} networks, {diversity}" if members > 1 else "one network"
    sentences = [
        _describe_inputs(plan, ds.attrs),
        f"We trained {methods}.{source}",
        f"{'Each' if len(plan.methods) > 1 else 'It'} was {ensemble}.",
        _describe_training(plan, settings),
    ]
    if len(plan.methods) > 1:
        chosen = joined(sorted({score_phrase(each.score) for each in reports.values()}))
        each_finding = " for each finding" if len(reports) > 1 else ""
        sentences.append(
            f"The method to report was chosen{each_finding} on the validation cases: {chosen}."
        )
    return sentences


def _describe_inputs(plan: StudyPlan, attrs: Mapping[str, Any]) -> str:
    if plan.settings.on_masks:
        return mask_methods.describe_inputs(attrs["settings"], plan.settings.is_custom)
    backbone = plan.backbone or attrs.get("backbone")
    with_table = " A table of further features was added." if ". With " in plan.inputs else ""
    if plan.settings.is_custom:
        return "The inputs were read by a network of our own design."
    if not backbone:
        return (
            f"The inputs were {plan.inputs.partition(':')[0]}, standardised on the training cases."
        )
    crops = {"centre": "cropped to their centre and ", "fundus": "cropped to the fundus and "}
    crop = crops.get(str(plan.decode_options.crop), "")
    images = f"Images were {crop}resized to {backbone['size']} pixels"
    network = f"the network {backbone['architecture']}"
    if plan.trains_backbone:
        return f"{images}, and {network} was fine-tuned on them.{with_table}"
    return (
        f"{images}, and turned into features by {network}, whose weights stayed fixed.{with_table}"
    )


def _describe_training(plan: StudyPlan, settings: Mapping[str, Any]) -> str:
    text = ""
    if plan.two_stage:
        first = score_label("uvc")
        text = f"A {first} was trained first, and these networks read its representation. "
    has_head = plan.two_stage or not (plan.settings.is_custom or plan.settings.on_masks)
    if settings["hidden"] and has_head:
        layers = format_count(len(settings["hidden"]), "hidden layer")
        widths = [str(width) for width in settings["hidden"]]
        text += (
            f"They had {layers} of {joined(widths if len(set(widths)) > 1 else widths[:1])} units. "
        )
    optimiser = "a custom optimiser"
    if settings["optimizer"] in _OPTIMISERS:
        optimiser = (
            f"{_OPTIMISERS[settings['optimizer']]} (learning rate {settings['learning_rate']:g})"
        )
    if settings.get("schedule", "constant") != "constant":
        optimiser += f" and a {settings['schedule']} schedule"
    return (
        f"{text}They were trained with {optimiser} for at most {settings['epochs']} epochs, with "
        "early stopping on the validation cases."
    )


def _describe_statistics(reports: Mapping[str, FindingReport]) -> list[str]:
    first = next(iter(reports.values()))
    sentences = [f"The task was to predict whether {shared_outcome(reports)}."]
    other = _OTHER_ANSWERS.get(kind_of(first.grades))
    if first.reliability and other and first.reliability.method != "dup":
        sentences.append(other.EPISTEMIC)
    elif first.reliability:
        sentences.append(
            "Epistemic uncertainty was the entropy of the networks' mean prediction, minus the "
            "mean of their entropies."
        )
    unit = groups_noun(first.grades) or "cases"
    pooled = ", and averaged over findings with equal weights" if len(reports) > 1 else ""
    repeats = first.table.attrs.get("repeats")
    widened = f", and widened by the variance between {repeats} training runs" if repeats else ""
    sentences.append(
        f"AUCs were computed on the test cases{pooled}. Their 95% confidence intervals came from "
        f"{first.table.attrs['resamples']:,} bootstrap resamples of {unit}{widened}."
    )
    return sentences

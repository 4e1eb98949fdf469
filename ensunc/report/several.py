"""The five answers for several findings together, from their pooled results."""

from collections.abc import Mapping

from ensunc.evaluate.decision import rates_by_fifth
from ensunc.evaluate.pooled import (
    Contribution,
    disagreement_rates,
    mean_auc,
    summed_budget,
    summed_scores,
)
from ensunc.measures.reliability import may_judge_epistemic
from ensunc.measures.significance import beats_chance, has_reliable_intervals
from ensunc.plot.summary import (
    Row,
    draw_forest,
    draw_paired,
    draw_rates,
    draw_rereading,
)
from ensunc.report.finding import (
    REREADING_CAPTION,
    SCORE,
    UNSURE,
    Answer,
    FindingReport,
    caught_in_budget,
    fifths_picture,
)
from ensunc.report.pictures import Picture
from ensunc.wording import answers, cautions
from ensunc.wording.comparison import auc_of, caveat
from ensunc.wording.replay import describe_savings_by_finding

Reports = Mapping[str, FindingReport]
_TOO_FEW = "This study cannot tell, because no finding has enough disputed and undisputed cases."


def pooled_answers(reports: Reports, notes: list[str]) -> list[Answer]:
    judged = {name: each for name, each in reports.items() if has_reliable_intervals(each.table)}
    return [
        _disagreement(reports),
        _prediction(reports, judged) if judged else Answer(_TOO_FEW),
        _unsure(judged) if judged else Answer(_TOO_FEW),
        _rereading(reports, judged) if judged else Answer(_TOO_FEW),
        _cautions(reports, notes),
    ]


def shared_outcome(reports: Reports) -> str:
    outcomes = {report.outcome for report in reports.values()}
    return outcomes.pop() if len(outcomes) == 1 else "readers disagree on a finding"


def _scores(reports: Reports) -> list[Contribution]:
    return [
        Contribution(each.comparisons, each.comparisons.target, {"score": each.score})
        for each in reports.values()
    ]


def _disagreement(reports: Reports) -> Answer:
    by_finding, (mean, low, high) = disagreement_rates({k: x.grades for k, x in reports.items()})
    rates = dict(zip(reports, by_finding.value.tolist(), strict=True))
    agreements = [each.agreement for each in reports.values()]
    kappas = [float(each["kappa"]) for each in agreements if "undefined" not in each.attrs]
    lead, *more = answers.describe_findings_disagreement(
        rates, (float(mean), float(low), float(high)), kappas
    )
    caption = "How often two readers differed on each finding, with 95% confidence intervals."
    return Answer(
        lead, more, picture=Picture(draw_rates, (list(reports), by_finding), caption, len(rates))
    )


def _prediction(reports: Reports, judged: Reports) -> Answer:
    pooled = mean_auc(_scores(judged))
    aucs = {name: auc_of(each.table, each.score) for name, each in judged.items()}
    at_chance = [name for name, each in judged.items() if not beats_chance(each.table, each.score)]
    too_few = [name for name in reports if name not in judged]
    values = {name: auc[0] for name, auc in aucs.items()}
    paragraphs = [
        answers.define_auc(shared_outcome(judged)),
        answers.describe_range(values, at_chance, too_few),
        answers.describe_methods_used([each.score for each in judged.values()]),
    ]
    after_first = [
        Contribution(each.comparisons, "second", {"score": each.chosen["read"], **_baselines(each)})
        for each in judged.values()
        if each.after_first is not None
    ]
    if len(after_first) == len(judged) and len({len(part.scores) for part in after_first}) == 1:
        paragraphs.append(answers.describe_after_first(mean_auc(after_first), "score"))
    rows = [Row(name, aucs[name]) for name in sorted(aucs, key=lambda name: -values[name])]
    rows.append(Row("mean of the findings", auc_of(pooled, "score"), is_pooled=True))
    caption = (
        "The AUC for disagreement before any reading, with 95% confidence intervals. The dotted "
        "line is chance."
    )
    picture = Picture(draw_forest, (rows,), caption, len(rows))
    return Answer(answers.describe_findings_prediction(pooled), paragraphs, picture=picture)


def _baselines(report: FindingReport) -> dict[str, str]:
    scores = report.comparisons.scored["second"].scores
    return {name: name for name in ("first_grade", "first_grade_rater") if name in scores}


def _unsure(judged: Reports) -> Answer:
    usable = {name: each for name, each in judged.items() if may_judge_epistemic(each.reliability)}
    if not usable:
        return next(iter(judged.values())).answers[2]
    parts = [
        Contribution(x.comparisons, x.comparisons.target, {"score": x.score, "unsure": x.epistemic})
        for x in usable.values()
    ]
    first = next(iter(usable.values()))
    lead = answers.describe_unsure(mean_auc(parts), "score", "unsure", first.reliability)
    paragraphs = [first.answers[2].paragraphs[0]]
    if left_out := [name for name in judged if name not in usable]:
        named = answers.some_of(left_out)
        paragraphs.append(f"This leaves out {named}, where that uncertainty is not repeatable.")
    pairs = [
        (auc_of(x.table, x.epistemic)[0], auc_of(x.table, x.score)[0]) for x in usable.values()
    ]
    caption = (
        "Each dot is a finding. Above the dotted line, the disagreement score found its "
        "disagreements better than the model's own uncertainty did."
    )
    labels = (f"AUC of the {UNSURE}", f"AUC of the {SCORE}")
    return Answer(lead, paragraphs, picture=Picture(draw_paired, (pairs, *labels), caption))


def _rereading(reports: Reports, judged: Reports) -> Answer:
    parts = _scores(reports)
    curves = summed_budget(parts)
    table = next(iter(judged.values())).table
    lead = answers.describe_rereading(table, caught_in_budget(curves), "disagreements")
    base_rate = float(summed_scores(parts).target.positive.mean())
    paragraphs = [
        "A reader looks at a whole case, so each case is ranked by the sum of its scores for all "
        f"the findings. {answers.describe_ceiling(base_rate, 'disagreements')}",
        describe_savings_by_finding({name: x.replayed.saving for name, x in reports.items()}),
    ]
    picture = Picture(draw_rereading, ({"unread": curves},), REREADING_CAPTION)
    return Answer(lead, paragraphs, picture=picture)


def _cautions(reports: Reports, notes: list[str]) -> Answer:
    summed = summed_scores(_scores(reports))
    fifths = rates_by_fifth(summed, "score")
    first = next(iter(reports.values()))
    overall = float(summed.target.positive.mean())
    lead = cautions.describe_missed(fifths[0], overall, first.comparisons.target, "findings")
    unequal = [
        name for name, x in reports.items() if x.subgroup_cautions(len(reports))[1] is not None
    ]
    by_readings = [name for name, x in reports.items() if x.depends_on_readings]
    bullets = [
        cautions.describe_unequal_findings(unequal),
        cautions.describe_groups(first.grades),
        cautions.describe_number_of_readings(by_readings),
        cautions.describe_epistemic([x.reliability for x in reports.values() if x.reliability]),
        *notes,
        cautions.SEVERAL_FINDINGS,
        cautions.NOT_ERROR,
        caveat(first.table),
    ]
    return Answer(lead, bullets=bullets, picture=fifths_picture(fifths, first.comparisons.target))

"""A study's stages in order, as `run_study` and `Study` both go through them."""

from contextlib import closing

import pandas as pd

from ensunc.errors import prefix_messages
from ensunc.evaluate.answer import answer
from ensunc.report.sections import overview
from ensunc.study import gather, joining, page
from ensunc.study.members import Ensembles
from ensunc.training.fit import Fitter
from ensunc.wording.comparison import as_lines, caveat, headline_scores


def finish(ensembles: Ensembles, fitter: Fitter, thumbnails: bool) -> None:
    """Train what the fitter may, then write the results. The folder must be claimed."""
    folder, workers, judged = ensembles.folder, fitter.workers, {}
    with closing(workers):
        for name, each in ensembles.each.items():
            with prefix_messages(name), closing(each.fit(fitter)) as trained:
                gather.write_predictions(each.folder, each.arms, trained, workers.local_device())
                if name:  # Until all findings are joined again, the whole counts as unfinished.
                    folder.choice_file.unlink(missing_ok=True)
                judged[name] = page.Judged.of(each.folder)
                gather.write_tables(each.folder, judged[name].comparisons)
    if folder.findings:
        joining.join_findings(folder)
    images = next(iter(ensembles.each.values())).images
    gallery = page.gallery_of(folder, images) if thumbnails else None
    path = page.report_run(folder, judged, folder.report_file, gallery)
    if images:
        images.remove_cache()  # A finished run holds no pixels.
    if workers.progress:
        lines = _overview(judged) if folder.findings else _summary(judged[""])
        print("", *lines, f"Report: {path}", sep="\n")


def _overview(judged: dict[str, page.Judged]) -> list[str]:
    rows = {
        name: overview(each.comparisons, each.folder.choice().scores)
        for name, each in judged.items()
    }
    labels = {
        "target": "target",
        "score": "score",
        "auc": "AUC (95% interval)",
        "second": "after a first grade",
    }
    table = pd.DataFrame(rows).T[list(labels)].rename(columns=labels)
    first = next(iter(judged.values())).comparisons
    return [table.to_string(), caveat(next(iter(first.tables.values())))]


def _summary(judged: page.Judged) -> list[str]:
    comparisons, evidence, choice = judged.comparisons, judged.evidence, judged.folder.choice()
    table, held_out = next(iter(comparisons.tables.values())), comparisons.held_out
    lines = as_lines(table.sel(score=headline_scores(table, held_out.models, held_out.classifier)))
    if evidence.withheld is not None:
        epistemic = f"{held_out.classifier}_epistemic"
        lines.append(f"\nExtra ensembles were trained without {evidence.withheld.attrs['kind']}.")
        lines.append(answer(table, evidence.withheld, choice.scores["unread"], epistemic))
    return [*lines, caveat(table)]

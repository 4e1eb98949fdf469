"""A study's stages in order, as `run_study` and `Study` both go through them."""

from collections.abc import Collection
from contextlib import closing

import numpy as np

from ensunc.errors import InputError
from ensunc.evaluate.answer import answer
from ensunc.evaluate.comparisons import Comparisons
from ensunc.evaluate.wording import as_lines, caveat, headline_scores
from ensunc.hints import Crop
from ensunc.inputs.adapt import InputsLike, as_inputs, features_or_images
from ensunc.inputs.features import Features
from ensunc.inputs.image_files import ImagesLike, as_images
from ensunc.inputs.images import Images
from ensunc.study import gather, page
from ensunc.study.evidence import Evidence
from ensunc.study.folder import Choice
from ensunc.study.members import Ensembles
from ensunc.train.fit import Fitter


def study_inputs(
    images: ImagesLike | None,
    features: InputsLike | None,
    crop: Crop | None = None,
    words: Collection[str] = (),
) -> Features | Images:
    if images is not None and features is None:
        return as_images(images, crop)
    if images is not None or features is None:
        raise InputError("Give the inputs as either images (--images) or features (--features).")
    given = as_inputs(features, words)
    if len(given.batch(np.arange(1))) > 1:
        raise InputError(
            "A study takes one row of features a case. For several parts, use Ensemble."
        )
    inputs = features_or_images(given)
    if isinstance(inputs, Images):
        raise InputError("These features are images. Give them as --images.")
    return inputs


def finish(ensembles: Ensembles, fitter: Fitter, thumbnails: bool) -> None:
    """Train what the fitter may, then write the results. The folder must be claimed."""
    folder, workers = ensembles.folder, fitter.workers
    with closing(workers), closing(ensembles.fit(fitter)) as trained:
        gather.write_predictions(folder, ensembles.arms, trained, workers.local_device())
    evidence = Evidence.read(folder)
    comparisons = page.compare_run(folder, evidence)
    gather.write_tables(folder, comparisons)
    images = ensembles.inputs if isinstance(ensembles.inputs, Images) else ensembles.images
    gallery = page.gallery_of(folder, images) if thumbnails else None
    path = page.report_run(folder, comparisons, evidence, folder.report_file, gallery)
    if images:
        images.remove_cache()  # A finished run holds no pixels.
    if workers.progress:
        print("", *_summary(comparisons, evidence, folder.choice()), f"Report: {path}", sep="\n")


def _summary(comparisons: Comparisons, evidence: Evidence, choice: Choice) -> list[str]:
    table, held_out = next(iter(comparisons.tables.values())), comparisons.held_out
    lines = as_lines(table.sel(score=headline_scores(table, held_out.models, held_out.classifier)))
    if evidence.withheld is not None:
        epistemic = f"{held_out.classifier}_epistemic"
        lines.append(f"\nExtra ensembles were trained without {evidence.withheld.attrs['kind']}.")
        lines.append(answer(table, evidence.withheld, choice.scores["unread"], epistemic))
    return [*lines, caveat(table)]

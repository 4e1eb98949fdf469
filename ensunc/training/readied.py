"""Images made ready for one call of `Ensemble.fit`."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from ensunc.config.settings import CUSTOM, Settings
from ensunc.inputs.images.pixel_cache import PIXELS
from ensunc.inputs.multimodal import images_in, with_images
from ensunc.models.published import fetch
from ensunc.training.data import TrainingData
from ensunc.training.untrained import Foundation
from ensunc.training.workers import Workers


@contextmanager
def readied(
    settings: Settings,
    data: TrainingData,
    foundation: Foundation,
    folder: Path | None,
    workers: Workers,
) -> Iterator[tuple[TrainingData, Foundation]]:
    """With their window settled and, where every epoch reads them, cached for the while."""
    images = images_in(data.inputs)
    with ExitStack() as cleanup:
        if images is not None:
            if not settings.is_head:
                settings.check_suits(images=True)
                backbone = None if settings.network == CUSTOM else fetch(settings, images)
                foundation = replace(foundation, backbone=backbone)
                images = images.resized(backbone.size if backbone else settings.image_size)
                if images.is_worth_caching:
                    place = folder or Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
                    images = images.cached(place / PIXELS, workers.progress)
                    cleanup.callback(images.remove_cache)
            asked, images = images.reading.window, images.with_fitted_window(workers.progress)
            if workers.progress and images.reading.window != asked:
                print(*images.decode_options_used().describe())
            data = replace(data, inputs=with_images(data.inputs, images))
        yield data, foundation

"""Get images ready for training: fetch their backbone, then resize, cache and window them."""

from pathlib import Path

from ensunc.config.settings import Settings
from ensunc.inputs.images.collection import Images
from ensunc.models.backbone import Backbone
from ensunc.models.published import load_backbone


def fetch_backbone(images: Images, settings: Settings, progress: bool) -> Backbone | None:
    """`settings` are those of the stage that reads the images. Masks and own networks need none."""
    settings.check_suits(images=True)
    if settings.is_custom or settings.on_masks:
        return None
    if settings.is_head:  # So that a bad file is reported before anything is downloaded.
        images.check(progress)
    return load_backbone(settings, images)


def prepare_images(
    images: Images, settings: Settings, backbone: Backbone | None, cache: Path, progress: bool
) -> Images:
    """Where every epoch reads the images again, their resized pixels are kept in `cache`."""
    if settings.on_masks:  # Their patches are kept instead.
        return images.with_fitted_window(progress)
    images = images.resized(backbone.size if backbone else settings.image_size)
    if not settings.is_head and images.is_worth_caching:
        images = images.cached(cache, progress)
    return images.with_fitted_window(progress)

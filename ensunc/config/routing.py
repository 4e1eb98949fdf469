"""Which settings reach which stage. `Ensemble` and a study both go through `route_settings`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ensunc.config.settings import TRAINING_OPTIONS, Settings

# The name of the first of two stages, in folders and in tables.
BASE = "base"
# A variant (see `variants.py`) is a fixed recipe from Raghu et al. (2019). Only these settings
# reach its first stage as well as its heads; in all others, the first stage keeps the recipe.
_SHARED_BY_VARIANTS = (
    *("members", "seed", "diversity", "epochs", "patience"),
    *("network", "weights", "image_size", "precision", "scaling"),
)


@dataclass(frozen=True)
class StageSettings:
    """The settings of each method's ensemble, and of any classifier that is trained before them."""

    first_stage: Settings | None
    by_method: dict[str, Settings]


def needs_two_stages(settings: Settings, several_findings: bool) -> bool:
    """Several findings share one fine-tuned backbone, so each of them is a head on it."""
    return settings.reads_base or (several_findings and settings.finetune)


def route_settings(
    settings: Settings, methods: Sequence[str], *, two_stage: bool, on_images: bool
) -> StageSettings:
    """Share the settings out between the stages, as the `stage` of each option says."""
    settings.check_diversity(two_stage)
    if not two_stage:
        first_stage, second_stage = None, settings
    elif settings.variant and settings.reads_base:
        first_stage, second_stage = histogram_classifier(settings), settings
    else:
        settings = replace(settings, variant=None)
        first_stage = replace(settings.reset(*_only_in("second")), method="uvc", finetune=on_images)
        reads = settings.reads if settings.reads_base else "prelogits"
        second_stage = replace(settings.reset(*_only_in("first")), reads=reads)
    if first_stage and first_stage.diversity is None:  # Each head inherits its member's weights.
        first_stage = replace(first_stage, diversity="bootstrap")
    by_method = {method: replace(second_stage, method=method) for method in methods}
    return StageSettings(first_stage, by_method)


def histogram_classifier(settings: Settings) -> Settings:
    """Return the settings of the paper's first stage, Histogram-E2E, for these heads."""
    shared = {name: getattr(settings, name) for name in _SHARED_BY_VARIANTS}
    return replace(Settings.from_options("Histogram-E2E", {}), **shared)


def _only_in(stage: str) -> list[str]:
    return [name for name, each in TRAINING_OPTIONS.items() if each.option.stage == stage]

"""`Ensemble`: K networks from independent seeds, for one method."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ensunc.errors import InputError
from ensunc.files import PathLike, existing
from ensunc.grades.votes import as_grades
from ensunc.inputs.features import Features
from ensunc.train.adapt import Inputs, adapt, matched, row_hashes
from ensunc.train.fit import Fitting
from ensunc.train.model import Model
from ensunc.train.networks import Factory
from ensunc.train.predict import predict
from ensunc.train.settings import Settings, network_name
from ensunc.train.shelf import Shelf
from ensunc.train.workers import Workers

_OF_THE_BASE = (
    "members",
    "seed",
    "network",
    "weights",
    "image_size",
    "precision",
    "epochs",
    "patience",
)


class Ensemble:
    """A deep ensemble that learns from raters' votes.

    Each member stops early on validation groups, where `uvc` and `dup` members also get a
    temperature. docs/api.md lists the further `settings`, such as `finetune` and `epochs`.

    Args:
        method: "uvc", "dup", "panel", or one of the paper's variants, such as "Disagree-PC".
        members, seed: How many members, and the seed from which each one's own is derived.
        measure, threshold: What counts as high disagreement.
        network: By default a perceptron on features, and a head on frozen DINOv2 for images. Or
            a timm name, hub id or folder; or a function from the number of outputs to a new module.
        base: For variants that read prelogits or logits, the fitted ensemble that gives them.
            Without one, a Histogram-E2E is trained first.
        device: By default CUDA, MPS or the CPU, whichever is there.
        jobs: Processes to train in. By default one for each GPU, or one.
        scheduler: The address of a Dask scheduler to train on.

    >>> from ensunc import GaussianMixture
    >>> x, votes = GaussianMixture.random(3, 5).sample(300)
    >>> model = Ensemble("dup", members=2, threshold=0.5, epochs=3).fit(x[:250], votes[:250])
    >>> dict(model.predict(x[250:]).sizes)
    {'member': 2, 'case': 50, 'class': 2}
    """

    def __init__(
        self,
        method: str = "uvc",
        *,
        members: int = 5,
        seed: int = 0,
        measure: str | None = None,
        threshold: float | None = None,
        network: PathLike | Factory | None = None,
        base: "Ensemble | None" = None,
        device: Any = None,
        jobs: int | None = None,
        scheduler: str | None = None,
        progress: bool = True,
        **settings: Any,
    ) -> None:
        self._factory, name = network if callable(network) else None, network_name(network)
        if base is not None and Settings.of(method, **settings).reads == "input":
            if "reads" in settings or method not in ("uvc", "dup", "panel"):
                raise InputError(
                    f"{method} reads the input itself, so it has no base. Leave base out."
                )
            settings["reads"] = "prelogits"
        self._settings = Settings.of(
            method,
            members=members,
            seed=seed,
            measure=measure,
            threshold=threshold,
            network=name,
            **settings,
        )
        self._base, self._progress = base, progress
        self._workers = Workers(device, jobs, scheduler)
        self._model: Model | None = None
        self._seen: dict[tuple[Any, str], str] = {}
        self._workers.local_device()

    def __repr__(self) -> str:
        settings, done = self._settings, len(self._model.members) if self._model else 0
        return (
            f"Ensemble({settings.variant or settings.method!r}, {done} of {settings.members} "
            "members trained)"
        )

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting; after `fit`, with the defaults that the data called for."""
        return asdict(self._model.settings if self._model else self._settings)

    def _trained(self) -> Model:
        if self._model is None or not self._model.members:
            raise InputError("This ensemble is not trained. Call fit or Ensemble.load first.")
        return self._model

    def _adapt(self, x: Any, cases: Any = None) -> Inputs:
        custom = self._base._factory if self._base else self._factory
        return adapt(x, custom is not None, cases)

    def fit(self, x: Any, grades: Any, *, folder: PathLike | None = None) -> "Ensemble":
        """Train on inputs and their grades, matched by case id, or by position without ids.

        Args:
            x: An array, tensor, DataFrame or torch Dataset; the path of a table, an NPZ, a zip or
                a folder of images; or the result of `read_features` or `read_images`.
            grades: From `read_grades`, or integer votes (case, grade). A `split` is obeyed;
                without validation cases, a tenth of the groups is set aside.
            folder: Where to checkpoint and save. A second call carries on from there.
        """
        grades = as_grades(grades)
        inputs = matched(self._adapt(x), grades)
        place = None if folder is None else Path(folder).expanduser()
        with closing(self._workers):
            fitting = Fitting.of(
                self._settings,
                inputs,
                grades,
                self._workers,
                self._progress,
                self._factory,
                self._fit_base(inputs, grades, place),
            )
            self._model = model = fitting.model
            fitting.train(place)
        if place and model.backbone:
            model.backbone.save(Shelf(place, model.fingerprint).path("backbone"))
        split = fitting.grades.split.values
        self._seen = {
            key: part for key, part in zip(_keys(inputs), split, strict=True) if part != "test"
        }
        return self

    def _fit_base(self, inputs: Inputs, grades: xr.Dataset, folder: Path | None) -> Model | None:
        settings = self._settings
        if settings.reads == "input":
            return None
        if self._base is None:
            own = Settings.of(
                "Histogram-E2E", **{name: getattr(settings, name) for name in _OF_THE_BASE}
            )
            base = Fitting.of(
                own, inputs, grades, self._workers, self._progress, self._factory
            ).train(folder and folder / "base")
        elif len((base := self._base._trained()).members) < settings.members:
            raise InputError(
                f"Each head reads its own base member, and the base has {len(base.members)}. "
                "Lower members."
            )
        if folder:
            base.save(folder / "base")
        return base

    def predict(self, x: Any, *, cases: Any = None) -> xr.Dataset:
        """Every member's probabilities for these inputs, which take `cases` as ids if given.

        Cases that this object was fitted on are marked in `split`, so `compare` leaves them out.
        """
        model, inputs = self._trained(), self._adapt(x)
        ds = predict(
            model, self._adapt(inputs, cases), self._workers.local_device(), self._progress
        )
        if isinstance(inputs, Features) and model.encoder and model.encoder.columns:
            inputs = inputs.without(set(inputs.columns or ()) - set(model.encoder.columns))
        split = [self._seen.get(key, "test") for key in _keys(inputs)] if self._seen else []
        if set(split) - {"test"}:
            ds["split"] = ("case", np.array(split, dtype=object))
        return ds

    def save(self, folder: PathLike) -> None:
        """Write settings as JSON and weights as safetensors, the backbone's included."""
        self._trained().save(Path(folder).expanduser())

    @classmethod
    def load(
        cls, folder: PathLike, *, network: Factory | None = None, device: Any = None
    ) -> "Ensemble":
        """Read a saved ensemble. No code is loaded, so a network of your own is passed again."""
        model = Model.load(existing(folder), network)
        found = cls(network=network, device=device)
        found._settings, found._model = model.settings, model
        return found


def _keys(inputs: Inputs) -> Iterable[tuple[Any, str]]:
    """A case is the same one if both its id, or else its position, and its content are."""
    return zip(
        range(len(inputs)) if inputs.ids is None else inputs.ids, row_hashes(inputs), strict=True
    )

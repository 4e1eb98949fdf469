"""`Study`: a run folder, opened to train, gather, predict and refer."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pandas as pd
import xarray as xr

from ensunc.analysis.refer import Amount, parse_amount, refer
from ensunc.errors import at_least, one_of
from ensunc.hints import Device, Grade, Grades, MeasureOrPairs, Method, PathLike
from ensunc.inputs.adapt import InputsLike
from ensunc.inputs.image_files import ImagesLike
from ensunc.models.device import choose_device
from ensunc.models.saved import write_manifest
from ensunc.models.spec import Factory
from ensunc.results.netcdf import load
from ensunc.study import new_cases
from ensunc.study.arms import MAIN
from ensunc.study.folder import RunFolder
from ensunc.study.gather import join_cases
from ensunc.study.members import Ensembles
from ensunc.study.stages import finish, study_inputs
from ensunc.train.augment import AugmentFunction
from ensunc.train.fit import Fitter
from ensunc.train.workers import Workers


class Study:
    """A run folder. `run_study` makes one; this opens it to train, gather, predict and refer.

    Args:
        folder: The `out` of a study.
        network, augment: The functions of your own that the study was made with, if any.
        device: By default CUDA, MPS or the CPU, if there.
        quiet: Print nothing, and show no progress.

    >>> from ensunc import GaussianMixture, run_study
    >>> x, votes = GaussianMixture.random(3, 5).sample(300)
    >>> options = {"methods": ["panel"], "members": 2, "epochs": 2, "folds": 0, "quiet": True}
    >>> _ = run_study(votes[:250], "prepared", features=x[:250], prepare_only=True, **options)
    >>> study = Study("prepared", quiet=True)
    >>> study.train()
    >>> study.gather()
    >>> study.predict("new", features=x[250:])["panel"].name
    'panel.nc'
    >>> int(study.refer(features=x[250:], budget="10%").refer.sum())
    5
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        network: Factory | None = None,
        augment: AugmentFunction | None = None,
        device: Device | None = None,
        quiet: bool = False,
    ) -> None:
        self._folder = RunFolder(folder)
        self._ensembles = Ensembles(self._folder, network, augment=augment)
        self._device, self._progress = device, not quiet
        self._methods = self._folder.plan.methods
        self.folder: Path = self._folder.path

    def __repr__(self) -> str:
        return f"Study({str(self.folder)!r})"

    @property
    def grades(self) -> xr.Dataset:
        """The grades, with their `split` or `fold`."""
        return self._folder.grades

    @property
    def results(self) -> dict[str, xr.Dataset]:
        """Each method's predictions for held-out cases, ready for `compare`."""
        return self._folder.results()

    @property
    def chosen(self) -> dict[str, str]:
        """The method that `refer` uses for "unread" cases, and for those already "read"."""
        return self._folder.choice().scores

    def train(
        self, member: int | None = None, *, jobs: int | None = None, scheduler: str | None = None
    ) -> None:
        """Train what is missing.

        Args:
            member: Only this member, from 0, of each method and fold. By default all.
            jobs, scheduler: As in `run_study`.
        """
        if member is not None:
            at_least("member", member, 0)
            one_of("member", member, range(self._folder.plan.members))
        with closing(Workers(self._device, jobs, scheduler, self._progress)) as workers:
            if self._progress:
                print(workers.describe(not self._folder.plan.trains_on_images), flush=True)
            fitter = Fitter(workers, None if member is None else [member])
            for trained in self._ensembles.fit(fitter):
                # A finished study's ensembles change only with its cut-offs, in `gather`.
                whole = member is None and trained.arm.name == MAIN
                if whole and not self._folder.choice_file.exists():
                    place = self._folder.model(trained.method, trained.fold)
                    write_manifest(trained.fitted.predictor, place)

    def gather(self, *, thumbnails: bool = True) -> None:
        """Write the NetCDF files, the tables and the report, once every member is trained.

        Args:
            thumbnails: False leaves all images out of the report.
        """
        workers = Workers(self._device, progress=self._progress)
        with self._folder.claimed():
            finish(self._ensembles, Fitter(workers, resume_only=True), thumbnails)

    def _predict(
        self, methods: list[str], images: ImagesLike | None, features: InputsLike | None
    ) -> Iterator[dict[str, xr.Dataset]]:
        predictors = self._ensembles.load(methods)
        words = predictors[methods[0]].preprocessing.words
        inputs = study_inputs(images, features, self._folder.plan.crop, words)
        return new_cases.predictions(
            predictors, inputs, choose_device(self._device), self._progress
        )

    def predict(
        self, out: PathLike, *, images: ImagesLike | None = None, features: InputsLike | None = None
    ) -> dict[str, Path]:
        """Write a NetCDF file for each method, a block of cases at a time, and give their paths.

        Cases that the ensembles were trained on are marked, as by `Ensemble.predict`.

        Args:
            out: The folder for the files.
            images, features: The cases, as `read_images` or `read_features` take them. Give one.
        """
        blocks = self._predict(self._methods, images, features)
        return new_cases.write_predictions(blocks, self._methods, Path(out).expanduser())

    def refer(
        self,
        *,
        images: ImagesLike | None = None,
        features: InputsLike | None = None,
        method: Method | None = None,
        budget: Amount | None = None,
        rate: Amount | None = None,
        measure: MeasureOrPairs | None = None,
        given: Grades | None = None,
        cutoff: Grade | None = None,
        enough: int | None = None,
    ) -> pd.DataFrame:
        """The list of `ensunc.refer`, with the study's cut-offs. Give `budget` or `rate`.

        Args:
            images, features: New cases; any that were trained on are left out. Without either,
                the study's held-out cases are ranked.
            method: Whose score to use. By default the study's choice, as in `chosen`.
            budget: Refer the top share ("10%", 0.1) or count (50) of these cases.
            rate: Refer scores above the cut-off that this share of validation cases exceeds.
            measure: As in `score`. By default the study's leading target.
            given: The grades so far. The score is then the chance that the next rater differs.
            cutoff: Count only differences across this grade, such as the first referable one.
            enough: Leave out cases that already have this many readings.
        """
        choice, new = self._folder.choice(), images is not None or features is not None
        parse_amount(budget, rate)  # Before any image is read.
        about_pairs = given is not None or cutoff is not None
        name = method or choice.scores["unread"]
        if about_pairs and method is None:
            name = choice.scores.get("read", name)
        one_of("method", name, self._methods)
        if new:
            ds = join_cases([block[name] for block in self._predict([name], images, features)])
        else:
            ds = load(self._folder.held_out(name))
        if choice.target == "pairs" and not about_pairs and measure is None:
            measure = "pairs"
        table = refer(
            ds,
            budget=budget,
            rate=rate,
            measure=measure,
            given=given,
            cutoff=cutoff,
            enough=enough,
            validation=new_cases.reference(self._folder, name, new),
        )
        table.attrs["method"] = name
        return table


def open_study(ensembles: Ensembles, device: Device | None, quiet: bool) -> Study:
    """The study of ensembles whose images may be in memory alone."""
    study = Study(ensembles.folder.path, device=device, quiet=quiet)
    study._ensembles = ensembles
    return study

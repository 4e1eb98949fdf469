"""`Study`: a run folder, opened to train, gather, predict and refer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

import pandas as pd
import xarray as xr

from ensunc.analysis.consensus import consensus_beside
from ensunc.data.findings import as_result, for_finding, only
from ensunc.data.netcdf import load
from ensunc.errors import InputError, prefix_messages, require_at_least, require_one_of
from ensunc.hints import Device, Goal, Grade, Grades, MeasureOrPairs, Method, PathLike
from ensunc.inputs.adapt import InputsLike
from ensunc.inputs.images.read import ImagesLike
from ensunc.models.device import choose_device
from ensunc.models.spec import Factory
from ensunc.referral.disagreement import Amount
from ensunc.referral.refer import check_request, refer
from ensunc.runs.folder import RunFolder
from ensunc.study import new_cases
from ensunc.study.arms import MAIN
from ensunc.study.gather import join_cases
from ensunc.study.inputs import study_inputs
from ensunc.study.members import Ensembles
from ensunc.study.stages import finish
from ensunc.training.augment import AugmentFunction
from ensunc.training.fit import Fitter
from ensunc.training.saved import write_manifest
from ensunc.training.workers import Workers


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
        """The grades, with their `split` or `fold`; a tree if there are several findings."""
        return self._folder.grades

    @property
    def results(self) -> dict[str, xr.Dataset]:
        """Each method's predictions for held-out cases, ready for `compare`."""
        return self._folder.results()

    @property
    def chosen(self) -> dict[str, str]:
        """The method that `refer` uses for "unread" cases, and for those already "read".

        With several findings, the keys are "FINDING: unread" and "FINDING: read".
        """
        scores, findings = self._folder.choice().scores, self._folder.findings.items()
        each = {f"{n}: {k}": v for n, folder in findings for k, v in folder.choice().scores.items()}
        return each or scores

    def train(
        self, member: int | None = None, *, jobs: int | None = None, scheduler: str | None = None
    ) -> None:
        """Train what is missing.

        Args:
            member: Only this member, from 0, of each method and fold. By default all.
            jobs, scheduler: As in `run_study`.
        """
        if member is not None:
            require_at_least("member", member, 0)
            require_one_of("member", member, range(self._folder.plan.members))
        with closing(Workers(self._device, jobs, scheduler, self._progress)) as workers:
            if self._progress:
                print(workers.describe(not self._folder.plan.trains_on_images), flush=True)
            fitter = Fitter(workers, None if member is None else [member])
            for name, each in self._ensembles.each.items():
                with prefix_messages(name), closing(each.fit(fitter)) as every:
                    for trained in every:
                        # A finished study's ensembles change only with its cut-offs, in `gather`.
                        whole = member is None and trained.arm.name == MAIN
                        if whole and not each.folder.choice_file.exists():
                            place = each.folder.model(trained.method, trained.fold)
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
        self, methods: dict[str, list[str]], images: ImagesLike | None, features: InputsLike | None
    ) -> Iterator[new_cases.ByFinding]:
        """`methods` are by finding."""
        self._folder.choice()
        predictors = {name: self._ensembles.each[name].load(its) for name, its in methods.items()}
        words = next(iter(next(iter(predictors.values())).values())).preprocessing.words
        inputs = study_inputs(images, features, self._folder.plan.has_users_network, words)
        device = choose_device(self._device)
        return new_cases.predictions(predictors, inputs, device, self._progress)

    def predict(
        self, out: PathLike, *, images: ImagesLike | None = None, features: InputsLike | None = None
    ) -> dict[str, Path]:
        """Write a NetCDF file for each method, a block of cases at a time, and give their paths.

        Cases that the ensembles were trained on are marked, as by `Ensemble.predict`.

        Args:
            out: The folder for the files.
            images, features: The cases, as `read_images` or `read_features` take them.
        """
        methods = {name: each.folder.plan.methods for name, each in self._ensembles.each.items()}
        blocks = self._predict(methods, images, features)
        return new_cases.write_predictions(blocks, self._methods, Path(out).expanduser())

    def _predicted(
        self, methods: dict[str, str], images: ImagesLike | None, features: InputsLike | None
    ) -> dict[str, xr.Dataset]:
        """By finding, that method's predictions of new cases, or else of the held-out ones."""
        if images is None and features is None:
            return {
                name: load(self._ensembles.each[name].folder.held_out(m))
                for name, m in methods.items()
            }
        blocks = list(self._predict({name: [m] for name, m in methods.items()}, images, features))
        return {
            name: join_cases([block[name][m] for block in blocks]) for name, m in methods.items()
        }

    def _folders(self, findings: Sequence[str] | None, method: str | None) -> dict[str, RunFolder]:
        self._folder.choice()
        if method is not None:
            require_one_of("method", method, self._methods)
        if findings is not None and not self._folder.findings:
            raise InputError("This study is of one finding. Leave findings out.")
        return only(self._folder.findings, findings) or {"": self._folder}

    def refer(
        self,
        *,
        images: ImagesLike | None = None,
        features: InputsLike | None = None,
        method: Method | None = None,
        budget: Amount | None = None,
        rate: Amount | None = None,
        miss: Amount | None = None,
        goal: Goal = "disagreement",
        measure: MeasureOrPairs | None = None,
        given: Grades | None = None,
        cutoff: Grade | Mapping[str, Grade] | None = None,
        enough: int | None = None,
        findings: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """The list of `ensunc.refer`, with the study's cut-offs. Give `budget`, `rate` or `miss`.

        Args:
            images, features: New cases; any that were trained on are left out. Without either,
                the study's held-out cases are ranked.
            method: Whose score to use. By default the study's choice, as in `chosen`.
            budget: Refer the top share ("10%", 0.1) or count (50) of these cases.
            rate: Refer scores above the cut-off that this share of validation cases exceeds.
            miss: Refer as few as will miss this share of disputes, going by the study's test cases.
            goal: "disagreement", or "label": where more readings would improve the final label. The
                study's own readings then add to what is learnt of the raters.
            measure: As in `score`. By default the study's leading target.
            given: The grades so far. The score is then the chance that the next rater differs.
            cutoff: Count only differences across this grade, such as the first referable one.
            enough: Leave out cases that already have this many readings.
            findings: Of a study of several, those that count. By default all.
        """
        folders = self._folders(findings, method)
        check_request(budget, rate, miss, goal, measure, cutoff)  # Before any image is read.
        new = images is not None or features is not None
        methods, references = {}, {}
        measures: dict[str, MeasureOrPairs | None] = {}
        for name, folder in folders.items():
            read = goal == "label" or given is not None or for_finding(cutoff, name) is not None
            methods[name] = new_cases.method_of(folder, method, read, for_promise=miss is not None)
            is_pairs = folder.choice().target == "pairs" and not read and measure is None
            measures[name] = "pairs" if is_pairs else measure
            if goal == "label":
                references[name] = new_cases.every_case(folder, methods[name])
            elif miss is not None:
                references[name] = new_cases.test_cases(folder, methods[name], new)
            else:
                references[name] = new_cases.reference(folder, methods[name], new)
        if goal == "label" and not new:
            given = self.grades if given is None else given
            predicted = references
        else:
            predicted = self._predicted(methods, images, features)
        table = refer(
            as_result(predicted),
            budget=budget,
            rate=rate,
            miss=miss,
            goal=goal,
            measure=None if goal == "label" else measures.get("", measures),
            given=given,
            cutoff=cutoff,
            enough=enough,
            validation=as_result(references),
        )
        table.attrs["method"] = ", ".join(dict.fromkeys(methods.values()))
        return table

    def consensus(
        self,
        grades: Grades | None = None,
        *,
        images: ImagesLike | None = None,
        features: InputsLike | None = None,
    ) -> xr.Dataset:
        """The labels of `ensunc.consensus`, with what the study's readings show of the raters.

        Args:
            grades: By default the study's own.
            images, features: Those of new cases. Without either, the model has a vote on the
                study's held-out cases alone.
        """
        folders = self._folders(None, None)
        methods = {name: new_cases.method_of(each, None, True) for name, each in folders.items()}
        earlier = {
            name: new_cases.every_case(each, methods[name]) for name, each in folders.items()
        }
        new = images is not None or features is not None
        predicted = self._predicted(methods, images, features) if new else earlier
        return consensus_beside(
            self.grades if grades is None else grades,
            as_result(predicted),
            as_result(earlier),
        )


def open_study(ensembles: Ensembles, device: Device | None, quiet: bool) -> Study:
    """The study of ensembles whose images may be in memory alone."""
    study = Study(ensembles.folder.path, device=device, quiet=quiet)
    study._ensembles = ensembles
    return study

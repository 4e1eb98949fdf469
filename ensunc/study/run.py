"""`Study` and `run_study`: from grades and inputs to ensembles, results and a report."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from ensunc.analysis.refer import parse_amount, refer
from ensunc.errors import InputError, at_least, one_of
from ensunc.evaluate.finding import CAVEAT, as_lines
from ensunc.files import PathLike
from ensunc.grades.votes import as_grades
from ensunc.inputs.features import Features
from ensunc.inputs.images import Images
from ensunc.results.dataset import METHODS
from ensunc.results.netcdf import load
from ensunc.study import gather, new_cases, page, prepare
from ensunc.study.embed import as_images
from ensunc.study.folder import RunFolder
from ensunc.study.members import Ensembles
from ensunc.train.adapt import adapt
from ensunc.train.device import choose_device
from ensunc.train.networks import Factory
from ensunc.train.settings import Settings, network_name
from ensunc.train.workers import Workers


def _inputs(images: Any, features: Any, crop: str | None) -> Features | Images:
    if (images is None) == (features is None):
        raise InputError("Give the inputs as either images (--images) or features (--features).")
    if images is not None:
        return as_images(images, crop)
    found = adapt(features, custom=False)
    if not isinstance(found, Features):
        raise InputError("These features are images. Give them as --images.")
    return found


class Study:
    """A run folder. `run_study` makes one; this opens it to train, gather, predict and refer.

    `network` is needed only if the study was made with a function of your own.
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        network: Factory | None = None,
        device: Any = None,
        quiet: bool = False,
    ) -> None:
        self._folder = RunFolder(folder)
        self._ensembles = Ensembles(self._folder, network)
        self._device, self._quiet = device, quiet
        self.folder: Path = self._folder.path
        self._methods: list[str] = self._folder.settings["methods"]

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
        return self._folder.choice()["scores"]

    def train(
        self, member: int | None = None, *, jobs: int | None = None, scheduler: str | None = None
    ) -> None:
        """Train what is missing: every member, or one member of each method and fold."""
        if member is not None:
            at_least("member", member, 0)
            one_of("member", member, range(self._folder.settings["members"]))
        with closing(Workers(self._device, jobs, scheduler)) as workers:
            for _ in self._ensembles.fit(
                workers, not self._quiet, None if member is None else [member]
            ):
                pass

    def gather(self, *, thumbnails: bool = True) -> None:
        """Write the NetCDF files, the tables and the report, once every member is trained."""
        with self._folder.claimed():
            self._finish(Workers(self._device), thumbnails, resume_only=True)

    def _finish(self, workers: Workers, thumbnails: bool, resume_only: bool) -> None:
        folder = self._folder
        with closing(workers):
            gather.write_predictions(
                folder, self._ensembles.fit(workers, not self._quiet, resume_only=resume_only)
            )
        results = folder.results()
        battery = page.judge_run(folder, results)
        gather.write_tables(folder, results, battery)
        path = page.report_run(
            folder, results, battery, None, self._ensembles.given, thumbnails, None
        )
        if not self._quiet:
            print(
                "",
                *as_lines(next(iter(battery.tables.values()))),
                CAVEAT,
                f"Report: {path}",
                sep="\n",
            )

    def _predict(self, methods: list[str], images: Any, features: Any) -> Any:
        inputs = _inputs(images, features, self._folder.settings["crop"])
        return new_cases.predictions(
            self._ensembles.load(methods), inputs, choose_device(self._device), not self._quiet
        )

    def predict(
        self, out: PathLike, *, images: Any = None, features: Any = None
    ) -> dict[str, Path]:
        """Write a NetCDF file for each method into the folder `out`, a block of cases at a time."""
        methods = self._methods
        return new_cases.write_predictions(
            self._predict(methods, images, features), methods, Path(out).expanduser()
        )

    def refer(
        self, *, images: Any = None, features: Any = None, method: str | None = None, **options: Any
    ) -> pd.DataFrame:
        """`ensunc.refer` for new cases or, without inputs, for the study's held-out cases."""
        choice, new = self._folder.choice(), images is not None or features is not None
        for name in ("budget", "rate"):
            if options.get(name) is not None:
                parse_amount(options[name], name)  # Before any image is read.
        about_pairs = options.get("given") is not None or options.get("cutoff") is not None
        method = method or choice["scores"].get("read" if about_pairs else "unread", "dup")
        one_of("method", method, self._methods)
        if new:
            ds = gather.join_cases(
                [block[method] for block in self._predict([method], images, features)]
            )
        else:
            ds = load(self._folder.held_out(method))
        if choice["target"] == "pairs" and not about_pairs and options.get("measure") is None:
            options["measure"] = "pairs"
        table = refer(ds, validation=new_cases.reference(self._folder, method, new), **options)
        table.attrs["method"] = method
        return table


def run_study(
    grades: Any,
    out: PathLike,
    *,
    images: Any = None,
    features: Any = None,
    methods: Sequence[str] = METHODS,
    folds: int | None = None,
    two_stage: bool = False,
    crop: str | None = None,
    network: PathLike | Factory | None = None,
    prepare_only: bool = False,
    thumbnails: bool = True,
    device: Any = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Study:
    """Train an ensemble for each method, compare them on held-out cases, and write a run folder.

    Called again, it carries on where it stopped, and trains only members that are missing.

    Args:
        grades: A table, the dataset from `read_grades`, or integer votes.
        images, features: The inputs, as `read_images` or `read_features` take them.
        folds: Predict every case from models that never saw its group. By default 5 when fewer
            than 2,000 cases have two raters; 0 forces one split.
        two_stage: The paper's route: train a classifier end to end, then each method as heads
            on its prelogits, member by member.
        prepare_only: Stop before training, for job arrays that call `Study.train`.
        settings: Those of `Ensemble`, such as `members`, `seed`, `measure` and `finetune`.
    """
    chosen = Settings.of("uvc", network=network_name(network), **settings)
    workers, folder = Workers(device, jobs, scheduler), RunFolder(out)
    local = workers.local_device()
    methods = methods.split(",") if isinstance(methods, str) else methods
    cases, inputs, found = prepare.plan(
        as_grades(grades), _inputs(images, features, crop), chosen, methods, folds, two_stage
    )
    if not quiet:
        print(*found["summary"], *found["notes"], sep="\n", flush=True)
    with folder.claimed():
        prepare.prepare(folder, cases, inputs, found, chosen, local, not quiet)
        study = Study(
            out, network=network if callable(network) else None, device=local, quiet=quiet
        )
        study._ensembles.given = inputs if isinstance(inputs, Images) else None
        if not prepare_only:
            study._finish(workers, thumbnails, resume_only=False)
    return study

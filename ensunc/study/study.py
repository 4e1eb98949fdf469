"""`Study`: the public class that opens a run folder, to train, gather, predict and refer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
import xarray as xr
from torch import nn

from ensunc.analysis.consensus import consensus_beside
from ensunc.config.code import UserCode
from ensunc.data.findings import UNNAMED, as_result, for_finding, select_findings
from ensunc.data.netcdf import load, load_dataset
from ensunc.errors import InputError, require_at_least, require_one_of, warn
from ensunc.export.files import check_export_path, export
from ensunc.export.module import EnsembleModule
from ensunc.grades.answers import MaskFiles
from ensunc.hints import (
    AugmentFunction,
    Device,
    Goal,
    Grade,
    Grades,
    MeasureOrPairs,
    Method,
    NetworkFactory,
    OptimizerFactory,
    PathLike,
    ScheduleFactory,
)
from ensunc.inputs.adapt import InputsLike, select_graded
from ensunc.inputs.base import Inputs
from ensunc.inputs.images.read import ImagesLike
from ensunc.inputs.multimodal import images_in
from ensunc.models.device import choose_device
from ensunc.referral.disagreement import Amount
from ensunc.referral.refer import check_request, refer
from ensunc.referral.request import parse_amount
from ensunc.referral.risk_control import NOT_FOR_MASKS
from ensunc.runs.folder import RunFolder
from ensunc.runs.outputs import check_output
from ensunc.storage.files import as_list, paths_in
from ensunc.study import deploy, new_cases, reference
from ensunc.study.draft import with_labels
from ensunc.study.external import ValidationRequest, check_outputs, external_findings, validate
from ensunc.study.finish import finish_study, train_members
from ensunc.study.held_out import join_cases
from ensunc.study.inputs import read_inputs
from ensunc.study.prepared import PreparedStudy
from ensunc.training.workers import Workers


class Study:
    """A run folder that `run_study` made, opened to train, gather, predict and refer.

    Parameters
    ----------
    folder : path
        The `out` of a study.
    network : callable or str, optional
        The network of your own that the study was made with, if any: itself, or its name as
        "package.module:function". Code is never stored.
    augment, optimizer, schedule : callable, optional
        Any functions of your own that the study was made with. Only `train` and `gather` need them.
    device : str or torch.device, optional
        The default is a GPU if there is one.
    quiet : bool, default False
        Print nothing, and show no progress.

    Examples
    --------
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
        network: NetworkFactory | str | None = None,
        augment: AugmentFunction | None = None,
        optimizer: OptimizerFactory | None = None,
        schedule: ScheduleFactory | None = None,
        device: Device | None = None,
        quiet: bool = False,
    ) -> None:
        self._run = RunFolder(folder)
        self._methods = self._run.plan.methods
        steps = {"augment": augment, "optimizer": optimizer, "schedule": schedule}
        if network is not None and not self._run.plan.settings.is_custom:
            warn("`network` has no effect, since this study has no network of your own.")
        self._prepared = PreparedStudy(self._run, UserCode.among({"network": network, **steps}))
        self._device, self._progress = device, not quiet
        self.folder: Path = self._run.path

    def __repr__(self) -> str:
        return f"Study({str(self.folder)!r})"

    @property
    def grades(self) -> xr.Dataset | xr.DataTree:
        """The grades, with their `split` or `fold`. Several findings give a tree."""
        return as_result(self._run.grades_by_finding())

    @property
    def results(self) -> dict[str, xr.Dataset | xr.DataTree]:
        """Each method's predictions for the held-out cases, in a form that `compare` takes."""
        self._run.require_finished()
        return {method: load(self._run.held_out(method)) for method in self._methods}

    @property
    def chosen(self) -> dict[str, str]:
        """The method that `refer` uses for "unread" cases, and for those that have been "read".

        With several findings, the keys are "FINDING: unread" and "FINDING: read".
        """
        self._run.require_finished()
        return {
            f"{finding}: {cases}" if finding else cases: method
            for finding, folder in self._run.findings.items()
            for cases, method in folder.choice().scores.items()
        }

    def train(
        self, member: int | None = None, *, jobs: int | None = None, scheduler: str | None = None
    ) -> None:
        """Train the members that are missing.

        Parameters
        ----------
        member : int, optional
            Train only this member, counted from 0, of each method and fold.
        jobs : int, optional
            The number of processes to train in. The default is one for each GPU, or else one.
        scheduler : str, optional
            The address of a Dask scheduler to train on.
        """
        plan = self._run.plan
        if member is not None:
            require_at_least("member", member, 0)
            require_one_of("member", member, range(plan.settings.members))
        workers = Workers(self._device, jobs, scheduler, self._progress)
        if self._progress:
            print(workers.describe(plan.trains_only_heads), flush=True)
        train_members(self._whole_study(), workers, member)

    def gather(self, *, thumbnails: bool = True) -> None:
        """Write the NetCDF files, the tables and the report, once every member is trained.

        Parameters
        ----------
        thumbnails : bool, default True
            False leaves all images out of the report.
        """
        study, workers = self._whole_study(), Workers(self._device, progress=self._progress)
        with study.folder.lock():
            finish_study(study, workers, thumbnails=thumbnails, may_train=False)

    def predict(
        self,
        out: PathLike,
        *,
        images: ImagesLike | None = None,
        features: InputsLike | None = None,
        maps: bool = False,
    ) -> dict[str, Path]:
        """Predict new cases, and write a NetCDF file for each method.

        The cases are read a block at a time. Any that the ensembles were trained on are marked, as
        they are by `Ensemble.predict`.

        Parameters
        ----------
        out : path
            The folder for the files.
        images : path, list of paths, array or the result of read_images, optional
            The cases' images, if the study had images.
        features : path, DataFrame, array or the result of read_features, optional
            The cases' features, if the study had features.
        maps : bool, default False
            For a study of masks, also write each case's predicted mask and maps as files for a
            viewer, in subfolders of `out`. A scan gives NIfTI, and any other image PNG or TIFF.

        Returns
        -------
        dict of str to pathlib.Path
            Each method's file, with its `probability` (member, case, class).
        """
        paths = {method: Path(out).expanduser() / f"{method}.nc" for method in self._methods}
        for path in (out, *paths.values()):
            check_output(path, [self.folder, *paths_in(features)])
        methods = {name: folder.plan.methods for name, folder in self._run.findings.items()}
        if maps and not (self._run.plan.settings.on_masks and "read" in self.chosen):
            raise InputError("`maps` needs a study of masks with uvc or panel. Leave it out.")
        predictors, inputs = self._open(methods, images, features)
        device = choose_device(self._device)
        blocks = new_cases.predict_blocks(predictors, inputs, device, self._progress)
        new_cases.write_blocks(blocks, paths)
        if maps:
            accepted = images_in(new_cases.first_predictor(predictors).encoder.accept(inputs))
            assert accepted is not None
            new_cases.write_viewer_files(paths[self.chosen["read"]], accepted)
        return paths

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
        given: Grades | MaskFiles | None = None,
        cutoff: Grade | Mapping[str, Grade] | None = None,
        enough: int | None = None,
        findings: Sequence[str] | None = None,
        tolerance: float | None = None,
    ) -> pd.DataFrame:
        """List the cases that need another reading. Give one of `budget`, `rate` and `miss`.

        Parameters
        ----------
        images, features : optional
            New cases, as in `predict`. Any that were trained on are left out. Without either, the
            study's own held-out cases are ranked.
        method : {"uvc", "dup", "panel"}, optional
            Whose score to use. The default is the study's choice, which `chosen` shows.
        budget : str, float or int, optional
            Refer this share ("10%" or 0.1), or this number (50), of the cases.
        rate : str or float, optional
            Refer the cases above the cut-off that this share of the validation cases exceeds.
        miss : str or float, optional
            Refer as few cases as possible, while missing no more than this share of the disputes
            on average. The cut-off is set on the study's test cases.
        goal : {"disagreement", "label"}, default "disagreement"
            Find the cases that raters will dispute, or those whose final label would gain most
            from another reading. For the label, the study's readings help to model the raters.
        measure : {"pairs", "disagree", "variance", "entropy"}, optional
            As in `score`. The default is the study's main target.
        given : Dataset, DataTree, DataFrame, path or Masks, optional
            The grades or masks so far. The score is then about how the next rater differs.
        cutoff : grade or dict by finding, optional
            Count only differences across this grade, such as the first referable one.
        enough : int, optional
            Leave out the cases that already have this many readings.
        findings : list of str, optional
            The findings that count, in a study of several. The default is all of them.
        tolerance : float, optional
            For measurements, a dispute is a difference of more than this. The default is the
            study's own.

        Returns
        -------
        pandas.DataFrame
            The table of `ensunc.refer`, with a row for each case and the highest score first.
        """
        folders = self._finding_folders(findings)
        if method is not None:
            require_one_of("method", method, self._methods)
        check_request(budget, rate, miss, goal, measure, cutoff)  # Before any image is read.
        if miss is not None and self._run.plan.settings.on_masks:
            raise InputError(NOT_FOR_MASKS)
        if goal == "label":
            self._require_grades("A model's votes on a label", "Leave `goal` out.")
        are_new = images is not None or features is not None
        methods, references = {}, {}
        measures: dict[str, MeasureOrPairs | None] = {}
        for name, folder in folders.items():
            read = goal == "label" or given is not None or for_finding(cutoff, name) is not None
            read |= tolerance not in (None, folder.plan.settings.tolerance)  # dup has only its own.
            methods[name] = reference.choose_method(folder, method, read, for_miss=miss is not None)
            measures[name] = measure if read or measure else reference.default_measure(folder)
            if goal == "label":
                references[name] = reference.all_cases(folder, methods[name])
            elif miss is not None:
                references[name] = reference.test_cases(folder, methods[name], are_new)
            else:
                references[name] = reference.untrained_cases(folder, methods[name], are_new)
        if are_new:
            predicted = self._predict(methods, images, features)
        elif goal == "label":
            given = self.grades if given is None else given
            predicted = references
        else:
            predicted = {
                name: load_dataset(folders[name].held_out(m)) for name, m in methods.items()
            }
        table = refer(
            as_result(predicted),
            budget=budget,
            rate=rate,
            miss=miss,
            goal=goal,
            measure=None if goal == "label" else measures.get(UNNAMED, measures),
            given=given,
            cutoff=cutoff,
            enough=enough,
            validation=as_result(references),
            tolerance=tolerance,
        )
        table.attrs["method"] = ", ".join(dict.fromkeys(methods.values()))
        return table

    def consensus(
        self,
        grades: Grades | None = None,
        *,
        images: ImagesLike | None = None,
        features: InputsLike | None = None,
        use_adjudicated: bool = False,
    ) -> xr.Dataset | xr.DataTree:
        """Give each case its final label, using what the study's readings show of the raters.

        Parameters
        ----------
        grades : Dataset, DataTree, DataFrame or path, optional
            The readings. The default is the study's own.
        images, features : optional
            The inputs of new cases, as in `predict`. Without either, the model has a vote only on
            the study's held-out cases.
        use_adjudicated : bool, default False
            Use the adjudicated grades that `grades` have, as `ensunc.consensus` does.

        Returns
        -------
        Dataset or DataTree
            The result of `ensunc.consensus`, with each case's `label` and `confidence`.
        """
        self._require_grades("A model's votes on a label", "Use `consensus` without the run.")
        methods, study_cases = {}, {}
        for name, folder in self._finding_folders(None).items():
            methods[name] = reference.choose_method(folder, None, read=True)
            study_cases[name] = reference.all_cases(folder, methods[name])
        are_new = images is not None or features is not None
        predicted = self._predict(methods, images, features) if are_new else study_cases
        grades = self.grades if grades is None else grades
        return consensus_beside(
            grades, as_result(predicted), as_result(study_cases), use_adjudicated
        )

    def validate(
        self,
        grades: Grades,
        out: PathLike,
        *,
        images: ImagesLike | None = None,
        features: InputsLike | None = None,
        rate: Amount = "10%",
        cutoff: Grade | Mapping[str, Grade] | None = None,
        by: Sequence[str] | str | None = None,
        thumbnails: bool = True,
    ) -> pd.DataFrame:
        """Apply the study's models and threshold to an external cohort, and report what changed.

        Nothing is trained or tuned again. Cases that the models were trained on, and other cases
        of the same patients, are left out with a warning.

        Parameters
        ----------
        grades : Dataset, DataTree, DataFrame or path
            The cohort's grades, on the study's scale.
        out : path
            The folder for report.html, changes.csv and a NetCDF file for each method.
        images, features : optional
            The cohort's inputs, as in `predict`.
        rate : str or float, default "10%"
            The threshold that is tested is the one that refers this share of the study's
            validation cases.
        cutoff : grade or dict by finding, optional
            The lowest grade that counts as positive, for the sensitivity and the specificity.
        by : str or list of str, optional
            The case columns that define subgroups, as in `write_report`.
        thumbnails : bool, default True
            False leaves all images out of the report.

        Returns
        -------
        pandas.DataFrame
            A row for each `measure`, with its value in the `study`, its value in the `external`
            cohort and the `change`. Each of the three has its 95% interval in `NAME_low` and
            `NAME_high`. A measure is left out if either set has too few cases for it.
        """
        self._run.require_finished()
        self._require_grades(
            "External validation reports", "Predict the cohort, and give that to write_report."
        )
        parse_amount(None, rate)
        columns = None if by is None else as_list(by)
        request = ValidationRequest(Path(out).expanduser(), rate, cutoff, columns)
        inputs_named = [*paths_in(grades), *paths_in(images), *paths_in(features)]
        check_outputs(self._run, request.out, inputs_named)
        findings = external_findings(self._run, grades)
        methods = {name: self._run.findings[name].plan.methods for name in findings}
        predictors, inputs = self._open(methods, images, features)
        findings, inputs = with_labels(
            findings, select_graded(inputs, next(iter(findings.values())))
        )
        blocks = new_cases.predict_blocks(
            predictors, inputs, choose_device(self._device), self._progress
        )
        gallery = images_in(inputs) if thumbnails else None
        gallery = gallery and gallery.read_as(self._run.plan.decode_options)
        changes, lines = validate(self._run, findings, blocks, gallery, request)
        if self._progress:
            print(*lines, f"The full report is in {request.out / 'report.html'}.", sep="\n")
        return changes

    def module(
        self, method: Method | None = None, *, finding: str | None = None, score: bool = False
    ) -> nn.Module:
        """Build one torch module that predicts as `predict` does, like `Ensemble.module`.

        Parameters
        ----------
        method : {"uvc", "dup", "panel"}, optional
            Whose ensemble to use. The default is the study's choice for unread cases.
        finding : str, optional
            Which finding to predict, if there are several.
        score : bool, default False
            Also return each case's score for referral, as a second output.

        Returns
        -------
        torch.nn.Module
            It maps a tensor of inputs to `probability` (member, case, class).
        """
        chosen = deploy.choose_ensemble(self._prepared, method, finding)
        return EnsembleModule(chosen.predictor, chosen.measure if score else None)

    def export(
        self,
        out: PathLike,
        method: Method | None = None,
        *,
        finding: str | None = None,
        score: bool = False,
        rate: Amount = "10%",
    ) -> Path:
        """Write `module` to a file that torch or ONNX Runtime can run without ensunc.

        Parameters
        ----------
        out : path
            The file to write, ending in .pt2 for `torch.export.load`, or in .onnx.
        method : {"uvc", "dup", "panel"}, optional
            Whose ensemble to use. The default is the study's choice for unread cases.
        finding : str, optional
            Which finding to predict, if there are several.
        score : bool, default False
            Also return each case's score for referral, as a second output.
        rate : str or float, default "10%"
            The referral threshold is the score that this share of the validation cases exceeds.

        Returns
        -------
        pathlib.Path
            A JSON file beside the model, with the class names, the form of the inputs and the
            referral threshold.
        """
        path = check_export_path(out)
        chosen = deploy.choose_ensemble(self._prepared, method, finding)
        rule = deploy.referral_rule(chosen.folder, chosen.method, rate)
        return export(chosen.predictor, path, chosen.finding, rule, score)

    def _require_grades(self, what: str, advice: str) -> None:
        if (kind := self._run.plan.settings.answers) != "grades":
            raise InputError(f"{what} are only for grades, and this study is of {kind}. {advice}")

    def _whole_study(self) -> PreparedStudy:
        """The folder of one of several findings is trained together with the others."""
        if self._run.plan.finding is None:
            return self._prepared
        return replace(self._prepared, folder=RunFolder(self._run.root))

    def _finding_folders(self, findings: Sequence[str] | None) -> dict[str, RunFolder]:
        self._run.require_finished()
        if findings is not None and UNNAMED in self._run.findings:
            raise InputError("This study is of one finding. Leave `findings` out.")
        return select_findings(self._run.findings, findings)

    def _open(
        self, methods: dict[str, list[str]], images: ImagesLike | None, features: InputsLike | None
    ) -> tuple[new_cases.Predictors, Inputs]:
        """Load the ensembles of each finding's `methods`, and read new cases for them."""
        self._run.require_finished()
        predictors = {name: self._prepared.load_predictors(name, methods[name]) for name in methods}
        categorical = new_cases.first_predictor(predictors).encoder.categorical_columns
        is_custom = self._run.plan.settings.is_custom and not self._run.plan.settings.on_masks
        return predictors, read_inputs(images, features, is_custom, categorical)

    def _predict(
        self, methods: dict[str, str], images: ImagesLike | None, features: InputsLike | None
    ) -> dict[str, xr.Dataset]:
        """Predict each finding with one method."""
        wanted = {name: [method] for name, method in methods.items()}
        predictors, inputs = self._open(wanted, images, features)
        device = choose_device(self._device)
        blocks = list(new_cases.predict_blocks(predictors, inputs, device, self._progress))
        return {
            name: join_cases([block[name][method] for block in blocks])
            for name, method in methods.items()
        }

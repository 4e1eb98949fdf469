"""`Ensemble`: the public class that trains, saves, loads and applies one method's ensemble."""

from collections.abc import Collection
from dataclasses import KW_ONLY, asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import xarray as xr
from torch import nn

from ensunc.config.code import UserCode
from ensunc.config.options import Option
from ensunc.config.settings import Settings
from ensunc.config.signatures import describe_parameters, init_takes_options
from ensunc.config.training import HardwareOptions, TrainingOptions
from ensunc.config.values import ValueType
from ensunc.config.variants import VARIANTS
from ensunc.data.findings import UNNAMED, as_result, choose_finding
from ensunc.data.labels import as_text
from ensunc.data.marks import without_empty_marks
from ensunc.errors import InputError, require_one_of, warn
from ensunc.export.files import ReferralRule, check_export_path, export
from ensunc.export.module import EnsembleModule
from ensunc.grades.answers import kind_of
from ensunc.grades.shared_split import as_findings
from ensunc.hints import (
    ArrayLike,
    Callback,
    Device,
    Grades,
    Method,
    NetworkFactory,
    PathLike,
    Variant,
)
from ensunc.inputs.adapt import (
    InputsLike,
    as_inputs,
    as_whole_images,
    categorical_columns,
    for_built_in_networks,
    label_form,
    match_to_grades,
    window_for_floats,
    with_cases,
)
from ensunc.inputs.base import Inputs
from ensunc.inputs.images.read import as_images
from ensunc.inputs.validation import (
    refuse_validation_set,
    require_pair,
    warn_if_random,
    with_validation_set,
)
from ensunc.masks.collection import Masks
from ensunc.masks.read import lists_masks, read_masks
from ensunc.models.predictor import Predictor
from ensunc.objectives import check_method_options, method_names
from ensunc.referral.request import Amount, parse_amount
from ensunc.storage.files import existing
from ensunc.training.data import TrainingInputs
from ensunc.training.fit import fit_ensembles
from ensunc.training.history import history_of
from ensunc.training.saved import load_ensembles, require_same_findings, save_ensembles
from ensunc.training.workers import Workers


@dataclass(frozen=True)
class EnsembleOptions(TrainingOptions, HardwareOptions):
    method: Annotated[
        Method | Variant,
        Option(
            '"uvc" classifies the grades, "dup" predicts whether disagreement is high, and "panel" '
            "models the votes of several raters. The name of one of the variants of Raghu et al. "
            'such as "Disagree-P" chooses a method, and changes the defaults below.',
            ValueType("str"),
        ),
    ] = "uvc"
    _: KW_ONLY
    base: Annotated[
        "Ensemble | None",
        Option(
            "A fitted ensemble whose prelogits or logits the members read. Members that read "
            "those and have no base get one that is trained first.",
            ValueType("Ensemble"),
        ),
    ] = None
    progress: Annotated[bool, Option("Show progress bars, in a terminal or a notebook.")] = True


class Ensemble:
    """A deep ensemble that learns from raters' grades, measurements or masks.

    Each member stops early on validation groups, where `uvc` and `dup` members also get a
    temperature. A setting that is given as None has its default.

    Parameters
    ----------
    {parameters}

    References
    ----------
    Raghu et al. (2019). Direct uncertainty prediction for medical second opinions.

    Examples
    --------
    >>> from ensunc import GaussianMixture
    >>> x, votes = GaussianMixture.random(3, 5).sample(300)
    >>> model = Ensemble("dup", members=2, threshold=0.5, epochs=3).fit(x[:250], votes[:250])
    >>> dict(model.predict(x[250:]).sizes)
    {'member': 2, 'case': 50, 'class': 2}
    """

    __doc__ = describe_parameters(__doc__, EnsembleOptions)

    @init_takes_options(EnsembleOptions)
    def __init__(self, method: Method | Variant = "uvc", **given: Any) -> None:
        require_one_of("method", method, (*method_names(), *VARIANTS))
        options = EnsembleOptions(method, **given)
        settings = Settings.from_options(method, given)
        if options.base is not None and not settings.reads_base:
            if "reads" in given or settings.variant:
                raise InputError(
                    f"{method} reads the input itself, so it has no base. Leave base out."
                )
            settings = replace(settings, reads="prelogits")
        check_method_options(settings, [settings.method])
        self._settings = settings
        self._base = options.base
        self._code = UserCode.among(given)
        self._workers = Workers(options.device, options.jobs, options.scheduler, options.progress)
        self._workers.local_device()  # A missing device is an error now, and not after reading.
        # Each finding's trained ensemble, and the names of all findings, trained or left out.
        self._predictors: dict[str, Predictor] = {}
        self._graded: list[str] = []

    def __repr__(self) -> str:
        trained = max((len(each.members) for each in self._predictors.values()), default=0)
        settings = self._settings
        return f"Ensemble({settings.name!r}, {trained} of {settings.members} members trained)"

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting by name. After `fit`, they include the defaults that suit the network."""
        trained = [predictor.settings for predictor in self._predictors.values()]
        return asdict(trained[0] if trained else self._settings)

    @property
    def history(self) -> xr.Dataset | xr.DataTree:
        """The `train_loss` and `validation_loss` (member, epoch), NaN once a member has stopped.

        The losses are in nats, with each member's own weights for the cases. `best_epoch` is the
        epoch whose weights a member keeps. Several findings give a tree.
        """
        trained = self._trained_predictors()
        return as_result({name: history_of(each.members) for name, each in trained.items()})

    def fit(
        self,
        x: InputsLike,
        grades: Grades | Masks,
        *,
        cases: ArrayLike | None = None,
        folder: PathLike | None = None,
        callback: Callback | None = None,
        validation: tuple[InputsLike, Grades] | None = None,
    ) -> "Ensemble":
        """Train on inputs and their grades, matched by case id or, without ids, by position.

        Parameters
        ----------
        x : array, DataFrame, torch Dataset, path or dict
            The inputs, or the result of `read_features` or `read_images`. A path names a table,
            an NPZ file, a zip or a folder of images. A Dataset's items may be dicts, with the
            input as `image` or `x` and its id as `case`. A dict such as
            {"image": scans, "table": clinical} gives each case several inputs.
        grades : Dataset, DataTree, DataFrame, path, array or Masks
            The result of `read_grades` or `read_masks`, or integer votes (case, grade). A `split`
            is obeyed. If there are no validation cases, a tenth of the groups is set aside. A tree
            of findings gives an ensemble for each, all with the same split and the same backbone.
        cases : array, optional
            The ids of inputs that have none.
        folder : path, optional
            Where to write checkpoints and save the ensemble. A second call carries on from there.
        callback : callable, optional
            Called after each epoch of each member, with a dict of `method`, `member`, `epoch`,
            `train_loss` and `validation_loss`, and for several findings the `finding`. For
            members that are trained in other processes, the calls come when they finish.
        validation : tuple, optional
            A separate validation set as (inputs, grades), each in the form of `x` and `grades`.
            No training case is then set aside. Use it if `x` is a Dataset with random transforms.

        Returns
        -------
        Ensemble
            This ensemble, trained.
        """
        base = self._base_predictor()
        findings = as_findings(read_masks(grades) if lists_masks(grades) else grades)
        settings = self._settings.for_answers(kind_of(next(iter(findings.values()))))
        if settings.on_masks:
            refuse_validation_set(validation)
            images = as_whole_images(with_cases(as_inputs(x), cases))
            inputs: Inputs = as_images(images, window=window_for_floats(x))
        else:
            inputs = self._read(x, cases, base.encoder.categorical_columns if base else ())
        self._settings.warn_of_ignored(inputs.from_images, self._settings.reads_base)
        form = label_form(inputs, next(iter(findings.values())))
        if validation is not None:
            require_pair(validation)
            held_out = self._read(validation[0], None, categorical_columns(inputs))
            inputs, findings = with_validation_set(
                inputs, findings, held_out, as_findings(validation[1])
            )
        for finding in findings.values():
            inputs = match_to_grades(inputs, finding)
        first = next(iter(findings.values()))
        ids = as_text(first.case.values) if "case" in first.coords else inputs.ids
        data = TrainingInputs(inputs, ids, None, self._code, form)
        path = None if folder is None else Path(folder).expanduser()
        if path:
            require_same_findings(path, list(findings))
        self._predictors = fit_ensembles(
            settings, findings, data, base, path, self._workers, callback
        )
        self._graded = list(findings)
        if path:
            self.save(path)
        return self

    def predict(self, x: InputsLike, *, cases: ArrayLike | None = None) -> xr.Dataset | xr.DataTree:
        """Give every member's probabilities for these inputs.

        Parameters
        ----------
        x : array, DataFrame, torch Dataset, path or dict
            The inputs, as in `fit`. Images get the crop and the window that they had in training.
        cases : array, optional
            The ids of inputs that have none.

        Returns
        -------
        Dataset or DataTree
            The `probability` (member, case, class), or a tree of these for several findings.
            After training on masks, `uvc` and `panel` give it the further dimensions ([z,] y, x),
            on each image's own grid. It is kept in a temporary file, and read as it is needed.
            After training on measurements, those two give `mean` and `variance` (member, case).

        Notes
        -----
        Cases that the ensemble or its base was fitted on are marked in `split` and `seen_case`,
        so `compare` and `refer` leave them out. A case is recognised by its content and, where
        both sides have ids, by its id.
        """
        predictors = self._trained_predictors()
        first = next(iter(predictors.values()))
        device, progress = self._workers.local_device(), self._workers.progress
        inputs = with_cases(as_inputs(x, first.encoder.categorical_columns), cases)
        inputs = first.accept(inputs, progress)
        warn_if_random(inputs, range(len(inputs)), "Predict from one without random transforms.")
        results = {}
        for finding, predictor in predictors.items():
            predictions = predictor.predict(inputs, device, progress, check=predictor is first)
            results[finding] = without_empty_marks(predictions)
        return as_result(results)

    def module(self, *, finding: str | None = None, score: bool = False) -> nn.Module:
        """Build one torch module with the preprocessing, the members and their temperatures.

        Parameters
        ----------
        finding : str, optional
            Which finding to predict, if there are several.
        score : bool, default False
            Also return each case's score for referral, as a second output.

        Returns
        -------
        torch.nn.Module
            It maps a tensor of inputs to `probability` (member, case, class), in float32. It is in
            evaluation mode, on the CPU. Features are (case, feature), as they were in the table.
            Images are (case, 3, height, width), of any size, in uint8 or from 0 to 1. Several
            kinds of input are several tensors. See Exporting a model in the manual.
        """
        predictors = self._trained_predictors()
        predictor = predictors[choose_finding(predictors, finding)]
        return EnsembleModule(predictor, predictor.settings.measure if score else None)

    def export(
        self,
        out: PathLike,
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
        path, predictors = check_export_path(out), self._trained_predictors()
        name = choose_finding(predictors, finding)
        rule = ReferralRule.from_saved_quantiles(predictors[name], parse_amount(None, rate))
        return export(predictors[name], path, name, rule, score)

    def save(self, folder: PathLike) -> None:
        """Write the settings as JSON, and the weights of members and backbone as safetensors.

        Parameters
        ----------
        folder : path
            Where to write. An ensemble that is there is replaced only once this one is whole.
        """
        path = Path(folder).expanduser()
        predictors = self._trained_predictors()
        require_same_findings(path, self._graded)
        save_ensembles(predictors, self._graded, path)

    @classmethod
    def load(
        cls,
        folder: PathLike,
        *,
        network: NetworkFactory | str | None = None,
        device: Device | None = None,
    ) -> "Ensemble":
        """Read a saved ensemble.

        Parameters
        ----------
        folder : path
            A folder that `save` or `fit` wrote.
        network : callable or str, optional
            Code is never saved, so a network of your own has to be passed again, itself or as
            "package.module:function".
        device : str or torch.device, optional
            Where to predict. The default is a GPU if there is one.

        Returns
        -------
        Ensemble
            The trained ensemble.
        """
        ensemble = cls(network=network, device=device)
        ensemble._predictors, ensemble._graded = load_ensembles(
            existing(folder), ensemble._code.network
        )
        first = next(iter(ensemble._predictors.values()))
        ensemble._settings = first.settings
        if first.seen is None:
            warn(
                f"{folder} was saved without a record of its training cases, so its predictions "
                "will not mark them. Predict only held-out cases, or fit it again with folder= "
                "and the same data, which adds the record and trains nothing."
            )
        return ensemble

    def _read(self, x: InputsLike, cases: ArrayLike | None, categorical: Collection[str]) -> Inputs:
        """Read inputs for training, in the form that the members or their base take."""
        inputs = with_cases(as_inputs(x, categorical), cases)
        if base := self._base_predictor():
            return base.encoder.accept(inputs)
        return inputs if self._code.network else for_built_in_networks(inputs)

    def _trained_predictors(self) -> dict[str, Predictor]:
        if not self._predictors:
            raise InputError("This ensemble is not trained. Call fit or Ensemble.load first.")
        return self._predictors

    def _only_predictor(self) -> Predictor:
        if UNNAMED not in self._trained_predictors():
            raise InputError("This ensemble is of several findings. Fit one on a single finding.")
        return self._predictors[UNNAMED]

    def _base_predictor(self) -> Predictor | None:
        if self._base is None:
            return None
        base = self._base._only_predictor()
        if len(base.members) < self._settings.members:
            raise InputError(
                f"Each head reads its own base member, and the base has {len(base.members)}. "
                "Lower members."
            )
        return base

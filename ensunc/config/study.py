"""`StudyConfig`: everything that a study is asked for, from keywords, flags or a TOML file."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Annotated, Any, get_args

from ensunc.config.code import UserCode
from ensunc.config.options import Option, check_options, declarations
from ensunc.config.settings import Settings
from ensunc.config.table import GradeTable, TableOptions
from ensunc.config.training import HardwareOptions, TrainingOptions
from ensunc.config.values import CALLABLE, LIST, PATH, PATHS, WINDOW, ValueType
from ensunc.errors import InputError
from ensunc.hints import (
    Callback,
    Crop,
    Decoding,
    DicomObjects,
    Grades,
    Method,
    PathLike,
    Plane,
    Window,
)
from ensunc.inputs.adapt import InputsLike
from ensunc.inputs.feature_files import FeatureTable
from ensunc.inputs.images.read import ImagesLike
from ensunc.masks.collection import Masks


@dataclass(frozen=True)
class StudyConfig(TrainingOptions, HardwareOptions):
    grades: Annotated[
        Grades | GradeTable | Masks,
        Option(
            "The raters' grades: a CSV, XLSX, JSON or Parquet table, or a file for each rater. Or "
            "their masks, as a table of case, rater and path, or a folder for each rater. In "
            "Python they may also be the result of read_grades or read_masks, or integer votes.",
            PATHS,
            python_type="path, DataFrame, Dataset, DataTree, array or Masks",
        ),
    ]
    out: Annotated[
        PathLike, Option("The run folder, which must be new, empty or this study's own.", PATH)
    ]
    _: KW_ONLY
    images: Annotated[
        ImagesLike | None,
        Option(
            "Folders, zips or NPZ files of images or scans, a table of case and path, or the "
            "features that embed made. Arrays that are not 2-D images, such as volumes, reach "
            "your own network unchanged.",
            PATHS,
            python_type="path, list of paths, array or the result of read_images",
        ),
    ] = None
    features: Annotated[
        InputsLike | None,
        Option(
            "A table or an NPZ file with a row for each case, alone or beside the images. A dict "
            "of arrays reaches your own network unchanged.",
            PATH,
            python_type="path, DataFrame, array, dict or the result of read_features",
        ),
    ] = None
    validation: Annotated[
        tuple[InputsLike, Grades] | None,
        Option(
            "A separate validation set as (inputs, grades), such as a Dataset without random "
            "transforms. If the study has both images and features, its inputs are a dict with "
            'those two keys. Any of its cases whose split is "test" are test cases.',
            ValueType("tuple"),
        ),
    ] = None
    crop: Annotated[
        Crop | None,
        Option('Keep a retina\'s disc ("fundus"), or the middle half of each side ("centre").'),
    ] = None
    window: Annotated[
        Window | None,
        Option(
            "For scans, the values that are shown: a name such as lung, bone or brain, or a "
            "centre and a width such as 40,400. Up to three become channels. The default is a "
            "file's own window, or else one that suits all the images.",
            WINDOW,
        ),
    ] = None
    decoding: Annotated[
        Decoding | None,
        Option('"fast", the default, decodes large JPEGs at a reduced size, and "full" whole.'),
    ] = None
    plane: Annotated[
        Plane | None,
        Option(
            'Volumes become "axial" slices by default, or keep the plane they were "acquired" in.'
        ),
    ] = None
    dicom: Annotated[
        DicomObjects | None,
        Option(
            'By default only "source" images are read. "all" adds DICOM files such as '
            "segmentations and localizers, which can give the answer away."
        ),
    ] = None
    methods: Annotated[
        Sequence[Method] | str, Option("The methods to train and compare.", LIST)
    ] = get_args(Method)
    folds: Annotated[
        int | None,
        Option(
            "Predict every case by cross-validation with this many folds, or give 0 for a single "
            "split. The default is any split or folds that the grades have, or else 5 folds if "
            "fewer than 2,000 cases have two readings. Masks get a single split.",
            lowest=0,
        ),
    ] = None
    two_stage: Annotated[
        bool,
        Option(
            "Train a classifier end to end, and then each method as heads on its last hidden "
            "layer. The settings of the network and the optimiser then go to the classifier."
        ),
    ] = False
    evidence: Annotated[
        bool | None,
        Option(
            "Train extra ensembles for a learning curve, and for a test of whether uncertainty "
            "finds a kind of case that was left out of training. By default this is done for a "
            "single finding, on features or on a frozen backbone."
        ),
    ] = None
    withhold: Annotated[
        str | None,
        Option(
            'The kind of case to withhold, by a feature or a case column, such as "diameter_mm>15" '
            'or "site=B". The default is the cases at one end of a principal component of the '
            "inputs."
        ),
    ] = None
    repeats: Annotated[
        int,
        Option(
            "Run the study this many times, with other seeds and splits, and add the variance "
            "between the runs to the intervals. The figures stay those of the first run.",
            lowest=1,
        ),
    ] = 1
    thumbnails: Annotated[bool, Option("Show examples of the images in the report.")] = True
    prepare_only: Annotated[
        bool,
        Option(
            "Stop before training, so that the members can be trained in separate jobs.",
            key="prepare",
            recorded=False,
        ),
    ] = False
    callback: Annotated[
        Callback | None,
        Option(
            "Called after each epoch as in Ensemble.fit, with the fold too. The extra ensembles "
            "do not call it.",
            CALLABLE,
            recorded=False,
        ),
    ] = None
    quiet: Annotated[
        bool, Option("Print nothing, and show no progress.", ValueType("bool"), recorded=False)
    ] = False

    def __post_init__(self) -> None:
        check_options(self)
        if not self.method_names:
            raise InputError("No method was asked for. Name one.")
        if self.validation is not None and self.folds:
            raise InputError(
                "Cross-validation chooses its own validation cases. Give either `folds` or "
                "`validation`."
            )
        if self.withhold is not None and self.evidence is False:
            raise InputError(
                "`withhold` is part of the evidence, which `evidence=False` turns off. Give one."
            )
        if self.withhold is not None and self.members < 2:
            raise InputError("`withhold` tests how members differ. Give `members` of at least 2.")

    @cached_property
    def settings(self) -> Settings:
        return Settings.from_options("uvc", vars(self))

    @cached_property
    def code(self) -> UserCode:
        return UserCode.among(vars(self))

    @property
    def method_names(self) -> list[str]:
        names = self.methods.split(",") if isinstance(self.methods, str) else self.methods
        return list(dict.fromkeys(names))


def keywords_from_flags(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the values of flags, or of a TOML file's keys, into the keywords of `StudyConfig`."""
    table = {key: values[key] for key in declarations(TableOptions) if key in values}
    keywords = {
        name: values[declaration.key]
        for name, declaration in declarations(StudyConfig).items()
        if declaration.key in values
    }
    keywords["grades"] = GradeTable(values["grades"], table)
    if "features" in values:
        keywords["features"] = FeatureTable(
            values["features"], table.get("case"), table.get("where")
        )
    return keywords

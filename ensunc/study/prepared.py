"""`PreparedStudy`: a run folder, opened to get its inputs, its backbone and its ensembles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ensunc import compat
from ensunc.analysis.rater_model import read_record
from ensunc.config.code import UserCode
from ensunc.config.routing import BASE
from ensunc.data.labels import as_text
from ensunc.data.netcdf import open_lazily
from ensunc.errors import InputError, warn
from ensunc.grades.shared_split import Findings
from ensunc.inputs.base import Inputs
from ensunc.inputs.feature_files import read_features
from ensunc.inputs.images.collection import Images
from ensunc.inputs.images.read import read_images
from ensunc.inputs.multimodal import IMAGE, TABLE, MultimodalInputs, images_in
from ensunc.models.backbone import Backbone
from ensunc.models.predictor import Predictor
from ensunc.models.seen import Seen
from ensunc.predictions.layout import Layout
from ensunc.runs.folder import RunFolder
from ensunc.storage.files import damaged
from ensunc.storage.writing import locked
from ensunc.study.inputs import input_parts
from ensunc.study.splits import each_split
from ensunc.training.data import TrainingInputs
from ensunc.training.saved import load_predictor

# How long a job waits for another job to write the cache of pixels.
_CACHING_SECONDS = 4 * 3600


@dataclass(frozen=True)
class PreparedStudy:
    folder: RunFolder
    code: UserCode
    # The inputs that the study has just been called with, which need not be in any file.
    given: Inputs | None = None

    @cached_property
    def findings(self) -> Findings:
        return self.folder.grades_by_finding()

    @cached_property
    def backbone(self) -> Backbone | None:
        return Backbone.load(self.folder.backbone_file) if self.folder.plan.backbone else None

    @property
    def has_features(self) -> bool:
        """Whether the members read stored features, and not images or other arrays."""
        return self.folder.features_file.exists()

    @cached_property
    def inputs(self) -> Inputs:
        folder, plan = self.folder, self.folder.plan
        inputs: Inputs
        if self.has_features:
            inputs = replace(read_features(folder.features_file), files=None)
        elif self.given is not None:
            inputs = input_parts(self.given)[0]
        else:
            inputs = self._read_images()
        if folder.table_file.exists():
            inputs = MultimodalInputs.of({IMAGE: inputs, TABLE: read_features(folder.table_file)})
        # The plan's digest is of the images, and says nothing of the features made from them.
        were_embedded = plan.backbone and self.has_features
        if not were_embedded and (plan.data is None or inputs.digest() != plan.data["inputs"]):
            if images := images_in(inputs):
                images.remove_cache()
            raise InputError(
                f"The inputs have changed since {folder.path} was prepared. Restore them, or "
                "start a new study."
            )
        return inputs

    def _read_images(self) -> Images:
        folder, plan = self.folder, self.folder.plan
        if not plan.images:
            raise InputError(
                f"{folder.path} holds neither features nor the place of its images. Run the study "
                "again."
            )
        cases = next(iter(self.findings.values())).case.values
        images = compat.images_for_resuming(read_images(plan.images), plan.first_format)
        images = images.select(cases).read_as(plan.decode_options).resized(plan.image_size)
        if plan.settings.on_masks or not images.is_worth_caching:
            return images
        # In a job array, the first job writes a cache that is missing, and the others wait for it.
        with locked(folder.path / ".pixels.lock", "reading the images", _CACHING_SECONDS):
            return images.cached(folder.pixels_file, trusted=True)

    @property
    def images(self) -> Images | None:
        """Any images that have been read already, for the report's gallery."""
        images = images_in(self.inputs)
        return images_in(self.given) if images is None and self.given is not None else images

    @cached_property
    def training_inputs(self) -> TrainingInputs:
        plan = self.folder.plan
        cases = next(iter(self.findings.values())).case.values
        return TrainingInputs(
            self.inputs,
            ids=as_text(cases) if plan.has_ids else None,
            backbone=None if self.has_features else self.backbone,
            code=self.code,
            first_format=plan.first_format,
        )

    @cached_property
    def _first_stage(self) -> Predictor | None:
        if not self.folder.plan.two_stage:
            return None
        return load_predictor(self.folder.ensemble(BASE, 0), self.code.network, None, self.backbone)

    def load_predictors(self, finding: str, methods: Sequence[str]) -> dict[str, Predictor]:
        """Load the ensembles that predict new cases. With folds, these are the first fold's."""
        folder = self.folder.findings[finding]
        folder.require_finished()
        predictors = {}
        for method in methods:
            path = folder.ensemble(method, 0)
            predictor = load_predictor(path, self.code.network, self._first_stage, self.backbone)
            _check_members(folder, method, predictor)
            seen = predictor.seen or self._seen_cases(folder, predictor)
            predictors[method] = replace(predictor, seen=seen)
        return predictors

    def _seen_cases(self, folder: RunFolder, predictor: Predictor) -> Seen:
        """Make the record of its training cases for an ensemble that was stored without one."""
        parts = each_split(folder.grades, folder.plan.settings)[0]
        grades, encoder = folder.grades.assign(split=("case", parts)), predictor.encoder
        try:
            hashes = encoder.case_hashes(encoder.accept(self.inputs))
        except InputError as error:
            warn(f"The study's own cases cannot be recognised, only their groups. {error}")
            return Seen.of([], None, grades)
        return Seen.of(hashes, self.training_inputs.ids, grades)


def _check_members(folder: RunFolder, method: str, predictor: Predictor) -> None:
    """Make sure that these are the members whose predictions set the study's cut-offs."""
    members, planned = len(predictor.members), folder.plan.settings.members
    with open_lazily(folder.validation(method)) as validation:
        validated, record = validation.sizes["member"], read_record(validation, Layout.GRADES)
    if predictor.provenance.get("data_digest") != record.data_digests[0]:
        raise damaged(folder.ensemble(method, 0), "it was not trained on this study's cases")
    if members != validated:
        raise InputError(
            f"The study in {folder.path} was stopped while its members changed: {method} has "
            f"{members}, and its cut-offs are those of {validated}. Run it again."
        )
    if members != planned:
        warn(
            f"The study in {folder.path} has not finished its change to {planned} members, so "
            f"the earlier {members} are used. Run it again to finish."
        )

"""Write an ensemble for `torch.export` or ONNX, with a description of it in JSON beside it."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch.export import Dim, ExportedProgram

from ensunc.analysis.record import LEVELS, SavedQuantiles
from ensunc.errors import InputError, warn
from ensunc.export.module import EnsembleModule
from ensunc.export.score import score_formula
from ensunc.hints import MeasureOrPairs, PathLike
from ensunc.models.encoder import ModuleInput
from ensunc.models.predictor import Predictor
from ensunc.predictions.layout import LOW_HIGH, Layout
from ensunc.referral.rate import warn_if_few_cases
from ensunc.runs.outputs import check_output
from ensunc.storage.files import to_json
from ensunc.storage.writing import atomic_write
from ensunc.version import __version__

# Export would take a size of 0 or 1 for a constant, and two equal sizes for one variable.
_EXAMPLE_SIZES = {"case": 2, "frame": 5, "height": 67, "width": 71}


@dataclass(frozen=True)
class ReferralRule:
    """Refer a case if its score is above the threshold, as this share of held-out cases was."""

    measure: MeasureOrPairs
    rate: float
    threshold: float | None

    @classmethod
    def from_saved_quantiles(cls, predictor: Predictor, rate: float) -> "ReferralRule":
        saved = cast(SavedQuantiles | None, predictor.provenance.get("validation"))
        if saved is None:
            warn("This ensemble records no validation scores, so it has no referral threshold.")
            return cls(predictor.settings.measure, rate, None)
        warn_if_few_cases(saved["cases"], rate)
        threshold = float(np.interp(1 - rate, LEVELS, saved["score"]))
        return cls(predictor.settings.measure, rate, threshold)


def check_export_path(out: PathLike) -> Path:
    path = Path(out).expanduser()
    if path.suffix not in (".pt2", ".onnx"):
        raise InputError(f"`out` is {out}. End its name in .pt2 for torch, or in .onnx for ONNX.")
    if path.suffix == ".onnx" and not find_spec("onnxscript"):
        raise InputError("Writing ONNX needs onnxscript. Install ensunc with the extra [onnx].")
    check_output(path)
    return path


def export(predictor: Predictor, path: Path, finding: str, rule: ReferralRule, score: bool) -> Path:
    """Return the path of the description."""
    module = EnsembleModule(predictor, rule.measure if score else None)
    description = _describe(predictor, module, finding, rule)
    beside = path.with_name(f"{path.name}.json")
    with atomic_write(beside) as json_file, atomic_write(path) as model_file, _quietly():
        json_file.write_text(to_json(description, indent=2) + "\n", encoding="utf-8")
        try:
            _write(module, model_file, as_onnx=path.suffix == ".onnx")
        except (RuntimeError, TypeError, AssertionError) as error:
            raise InputError(
                f"torch could not export this network: {str(error).splitlines()[0]} A network "
                "whose steps depend on the values or the number of its inputs has to be rewritten "
                "for export. In Python, module() needs no such change."
            ) from error
    if module.objective.layout is Layout.MIXTURE and not score:
        warn(
            "The panel method's score cannot be computed from its probabilities. To refer cases "
            "with this file, export it with `score=True`, which adds the score as a second output."
        )
    return beside


def _write(module: EnsembleModule, file: Path, as_onnx: bool) -> None:
    program = _trace(module)
    if not as_onnx:
        with file.open("wb") as opened:
            torch.export.save(program, opened)
        return
    converted = torch.onnx.export(
        program,
        dynamo=True,
        verbose=False,
        input_names=[each.name for each in module.inputs],
        output_names=["probability", "score"] if module.score else ["probability"],
    )
    assert converted is not None
    file.write_bytes(converted.model_proto.SerializeToString())


def _trace(module: EnsembleModule) -> ExportedProgram:
    examples, free_axes = [], []
    for each in module.inputs:
        shape = ("case", *each.shape)
        sizes = [_EXAMPLE_SIZES[side] if isinstance(side, str) else side for side in shape]
        examples.append(torch.ones(sizes, dtype=each.dtype))
        free_axes.append({i: Dim.DYNAMIC for i, side in enumerate(shape) if isinstance(side, str)})
    program = torch.export.export(
        module, tuple(examples), dynamic_shapes=(tuple(free_axes),), strict=False
    )
    for node in program.graph.nodes:  # A trace holds the paths of files, which can name a person.
        node.meta.pop("stack_trace", None)
    return program


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the notices that torch's exporters give about their own workings."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            yield
    finally:
        logger.setLevel(level)


def _describe(
    predictor: Predictor, module: EnsembleModule, finding: str, rule: ReferralRule
) -> dict[str, object]:
    settings, layout = predictor.settings, predictor.objective.layout
    scale = predictor.objective.scale
    grades = scale.labels or [str(grade) for grade in range(scale.size)]
    is_direct = layout is Layout.LOW_HIGH
    outputs = {"probability": ["member", "case", "class"]}
    formula = score_formula(layout, rule.measure)
    if module.score:
        outputs["score"] = ["case"]
    return {
        "ensunc": __version__,
        "method": settings.method,
        "finding": finding or None,
        "members": len(predictor.members),
        "classes": LOW_HIGH if is_direct else grades,
        "class_values": None if is_direct else scale.values,
        "high_disagreement": {"measure": settings.measure, "above": settings.threshold},
        "inputs": [_describe_input(each) for each in module.inputs],
        "outputs": outputs,
        "referral": {
            "rule": "Refer a case if its score is above the threshold.",
            "score": "the output score" if module.score else _in_words(formula),
            "threshold": rule.threshold,
            "rate": rule.rate,
        },
    }


def _in_words(formula: str | None) -> str:
    if formula is None:
        return "It cannot be computed from probability. Export the model again with its score."
    return f"{formula}, where p is the mean of probability over the members"


def _describe_input(each: ModuleInput) -> dict[str, object]:
    described: dict[str, object] = {
        "name": each.name,
        "dtype": str(each.dtype).removeprefix("torch."),
        "shape": ["case", *each.shape],
        "values": each.description,
    }
    if each.columns:
        described |= {"columns": each.columns, "categories": each.categories}
    if each.decode_options:
        crop = each.decode_options.crop
        described |= {
            "resized_inside_to": each.image_size,
            "crop_inside": crop if crop == "centre" else None,
            "crop_beforehand": crop if crop == "fundus" else None,
            "window_beforehand": each.decode_options.window,
        }
    return described

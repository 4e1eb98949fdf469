"""Small simulated data sets, on which the training recipes run with `--quick`."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from ensunc.tables.write import write_csv

_CASES = 240
_RATERS = 3
_WORDS = ("absent", "unlikely", "possible", "equivocal", "suspected", "probable", "certain")


def simulate(kind: str, folder: Path) -> dict[str, Path | str]:
    """Write grades and inputs of one kind, and return their places by a recipe's keys.

    Each case has a severity, which its input shows. Raters differ where it is near the middle.
    """
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    cases = [f"case{number}" for number in range(_CASES)]
    severity = rng.random(_CASES)
    if kind == "masks":
        return _simulate_masks(cases, severity, folder)
    seen = severity.repeat(_RATERS) + 0.15 * rng.normal(size=_CASES * _RATERS)
    readings = {
        "case": np.repeat(cases, _RATERS),
        "rater": np.tile(np.arange(_RATERS), _CASES),
        "grade": (seen > 0.5).astype(int),
    }
    places: dict[str, Path | str] = {"grades": folder / "grades.csv"}
    write_csv(pd.DataFrame(readings), places["grades"])
    print(f"The grades and the inputs are simulated, and are in {folder}.")
    if kind == "features":
        table = pd.DataFrame({"case": cases, "size": severity, "age": rng.normal(60, 10, _CASES)})
        write_csv(table, folder / "features.csv")
        return places | {"features": folder / "features.csv"}
    if kind == "texts":
        texts = [f"a nodule is {_WORDS[int(each * len(_WORDS))]}" for each in severity]
        write_csv(pd.DataFrame({"case": cases, "text": texts}), folder / "texts.csv")
        _write_encoder(folder / "encoder")
        return places | {"texts": folder / "texts.csv", "encoder": str(folder / "encoder")}
    for case, brightness in zip(cases, severity, strict=True):
        slices = [f"{case}/{z}.png" for z in range(4)] if kind == "volumes" else [f"{case}.png"]
        for name in slices:
            pixels = 40 * rng.random((16, 16))
            pixels[4:12, 4:12] += 200 * brightness
            (folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / "images" / name)
    return places | {"images": folder / "images"}


def _simulate_masks(cases: list[str], blur: np.ndarray, folder: Path) -> dict[str, Path | str]:
    """Each image is a disc. The more blurred its edge is, the more the raters' circles differ."""
    rng = np.random.default_rng(0)
    distance = np.hypot(*(np.indices((32, 32)) - 16))
    for case, width in zip(cases, 0.2 + 2 * blur, strict=True):
        radius = rng.uniform(6, 10)
        files = {f"images/{case}.png": 1 / (1 + np.exp((distance - radius) / width))}
        for rater in range(_RATERS):
            files[f"masks/simulated{rater}/{case}.png"] = distance < rng.normal(radius, width)
        for name, pixels in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((255 * pixels).astype(np.uint8)).save(folder / name)
    print(f"The masks and the images are simulated, and are in {folder}.")
    return {"masks": folder / "masks", "images": folder / "images"}


def _write_encoder(folder: Path) -> None:
    """Write a tiny BERT with random weights, so that nothing has to be downloaded."""
    import transformers

    from ensunc.models.device import CPU
    from ensunc.models.seeds import seeded

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "nodule", "is", *_WORDS]
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=16,
        intermediate_size=16,
        num_attention_heads=2,
        num_hidden_layers=1,
    )
    with seeded(0, CPU):
        transformers.BertModel(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words), encoding="utf-8")

"""The figures of docs/masks.md: python masks.py DATA"""

import io
import sys
import tempfile
import time
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.ndimage import gaussian_filter

import ensunc


def describe(name, masks):
    start = time.perf_counter()
    result, labels = ensunc.agreement(masks), ensunc.consensus(masks)
    print(f"{name}: {len(masks)} cases, {time.perf_counter() - start:.0f} s")
    for key in ("dice", "iou", "surface_distance"):
        print(key, *(f"{result[key + end].item():.3f}" for end in ("", "_low", "_high")))
    if "rater" in result.dims:
        print(result[["size_ratio", "size_ratio_low", "size_ratio_high"]].to_pandas().round(2))
    print(labels.summary)


def lidc(source, folder):
    """Save each reader's stack as the pages of a TIFF. A reader who saw no nodule is left out."""
    cases, rows = pd.read_csv(source / "cases.csv"), []
    with zipfile.ZipFile(source / "masks.zip") as archive:
        for case in cases.itertuples():
            for reader in range(1, case.n_readers + 1):
                name = f"{case.case}_{reader}"
                stack = np.asarray(Image.open(io.BytesIO(archive.read(f"{name}.png"))))
                first, *rest = map(Image.fromarray, stack.reshape(-1, 64, 64))
                first.save(folder / f"{name}.tif", save_all=True, append_images=rest)
                rows.append((case.case, case.patient, folder / f"{name}.tif"))
    table = pd.DataFrame(rows, columns=["case", "patient", "path"])
    return ensunc.read_masks(table[table.duplicated("case", keep=False)])


def wavering_discs(cases, wobbles, rng, size=64):
    """Return true discs, and outlines that stray from them smoothly by `wobbles` pixels."""
    radius = np.hypot(*(np.indices((size, size)) - size / 2))
    depth = rng.uniform(6, 14, (cases, 1, 1, 1)) - radius
    noise = gaussian_filter(rng.normal(size=(cases, len(wobbles), size, size)), (0, 0, 4, 4))
    return depth[:, 0] > 0, depth + noise / noise.std() * np.reshape(wobbles, (-1, 1, 1)) > 0


def against_the_majority():
    for wobbles in ([2] * 3, [2] * 5, [0.5, 0.5, 4, 4, 4]):
        truth, masks = wavering_discs(200, wobbles, np.random.default_rng(0))
        labels = ensunc.consensus(ensunc.read_masks(masks)).load()
        for name, found in {
            "STAPLE": labels.label.values == 1,
            "vote": labels.majority.values == 1,
        }.items():
            dice = 2 * (found & truth).sum((1, 2)) / (found.sum((1, 2)) + truth.sum((1, 2)))
            print(wobbles, name, f"Dice {dice.mean():.3f}, size {found.sum() / truth.sum():.2f}")
        wrong = (labels.label.values != truth).sum() / (1 - labels.confidence.values).sum()
        print(f"  {wrong:.1f} times as many wrong pixels as the confidence implies")


def memory(folder):
    _, masks = wavering_discs(1, [2] * 3, np.random.default_rng(0), size=512)
    for cases in (50, 50, 500):  # The first run pays for the imports.
        for rater, mask in enumerate(masks[0]):
            (folder / f"{cases}/{rater}").mkdir(parents=True, exist_ok=True)
            for case in range(cases):
                Image.fromarray(mask).save(folder / f"{cases}/{rater}/{case}.png")
        tracemalloc.start()
        read = ensunc.read_masks(folder / str(cases))
        ensunc.agreement(read)
        ensunc.save(ensunc.consensus(read), folder / "labels.nc")
        peak, size = tracemalloc.get_traced_memory()[1], (folder / "labels.nc").stat().st_size
        print(f"{cases} cases: a peak of {peak / 1e6:.0f} MB, and a file of {size / 1e6:.1f} MB")
        tracemalloc.stop()


if __name__ == "__main__":
    data = Path(sys.argv[1])
    cases = data / "cfos/cases.csv"
    describe("cfos", ensunc.read_masks(data / "cfos/masks", case_table=cases, where="lab=wue1"))
    against_the_majority()
    with tempfile.TemporaryDirectory() as scratch:
        memory(Path(scratch))
        describe("lidc_crops", lidc(data / "lidc_crops", Path(scratch)))

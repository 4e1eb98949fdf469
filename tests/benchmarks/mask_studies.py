"""The figures of trained models in docs/mask-models.md: python mask_studies.py NAME DATA FOLDER

NAME is lidc, cfos, shapes or memory. A study that FOLDER holds already is not trained again.
"""

import io
import resource
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import ensunc
from ensunc.analysis.mask_model import SAMPLES, mask_model
from ensunc.measures.overlap import energy_distance

sys.path.insert(0, str(Path(__file__).parent.parent))
from outlines import shapes


def save(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def timed_study(masks, out, **options):
    if not (out / "choice.json").exists():
        start = time.perf_counter()
        ensunc.run_study(masks, out, **options)
        print(f"The study took {(time.perf_counter() - start) / 60:.1f} minutes.")
    return ensunc.Study(out, quiet=True)


def describe(study):
    table = pd.read_csv(study.folder / "comparison.csv")
    names = ["target", "score", "auc", "spearman", "spearman_low", "spearman_high"]
    names += ["expected_ratio", "expected_ratio_low", "expected_ratio_high"]
    print(table[names].round(3).to_string(), pd.read_csv(study.folder / "quality.csv"), sep="\n")


def write_lidc_slices(source, folder):
    """Each slice is a case. A reader who did not outline the nodule there has an empty mask."""
    rows = []
    with (
        zipfile.ZipFile(source / "images.zip") as images,
        zipfile.ZipFile(source / "masks.zip") as masks,
    ):

        def slices(archive, name):
            return np.asarray(Image.open(io.BytesIO(archive.read(name)))).reshape(-1, 64, 64)

        for case in pd.read_csv(source / "cases.csv").itertuples():
            for z, pixels in enumerate(slices(images, f"{case.case}.jpg")):
                save(pixels, folder / f"images/{case.case}-{z}.png")
            for slot in range(1, 5):
                for z, mask in enumerate(slices(masks, f"{case.case}_{slot}.png")):
                    rows.append((f"{case.case}-{z}", case.patient, f"{slot}/{case.case}-{z}.png"))
                    save(mask, folder / rows[-1][2])
    pd.DataFrame(rows, columns=["case", "patient", "path"]).to_csv(
        folder / "masks.csv", index=False
    )


def lidc(data, folder):
    if not (folder / "masks.csv").exists():
        write_lidc_slices(data / "lidc_crops", folder)
    study = timed_study(folder / "masks.csv", folder / "run", images=folder / "images")
    describe(study)
    masks = study.grades.sel(case=study.results["uvc"]["case"].values)
    distances, rng = {}, np.random.default_rng(0)
    for method in ("uvc", "panel"):
        model = mask_model(study.results[method])
        for row in range(masks.sizes["case"]):
            mean = model.probability(row).mean(0)
            drawn = model.rater_masks(row, masks, row)
            for how, samples in {
                "systematic": model.sample(row, mean, SAMPLES, 0),
                "independent": model.draw(row, mean, rng.random(SAMPLES)),
            }.items():
                distances.setdefault((how, method), []).append(energy_distance(samples, drawn))
    distances = pd.DataFrame(distances)
    print(distances.mean())
    for how in ("systematic", "independent"):
        by_patient = (distances[how, "panel"] - distances[how, "uvc"]).groupby(
            masks["group"].values
        )
        sums, counts = by_patient.sum().to_numpy(), by_patient.size().to_numpy()
        picks = rng.integers(len(sums), size=(1000, len(sums)))
        ends = np.quantile(sums[picks].sum(1) / counts[picks].sum(1), [0.025, 0.975])
        print(how, f"panel - uvc: {sums.sum() / counts.sum():.3f}", ends.round(3), len(sums))


def cfos(data, folder):
    """Train on one laboratory. Each image is stretched between two of its own percentiles."""
    source, cases = data / "cfos", pd.read_csv(data / "cfos/cases.csv", index_col="case")
    for case in cases.index:
        pixels = np.asarray(Image.open(source / f"images/{case}.png"), float)
        low, high = np.percentile(pixels, [1, 99.9])
        save(
            (255 * ((pixels - low) / (high - low)).clip(0, 1)).astype(np.uint8),
            folder / f"images/{case}.png",
        )
    masks = ensunc.read_masks(source / "masks", case_table=source / "cases.csv", where="lab=wue1")
    study = timed_study(masks, folder / "run", images=folder / "images", methods="uvc,panel")
    describe(study)
    others = ensunc.read_images(folder / "images").select(cases.index[cases["lab"] != "wue1"])
    for method, path in study.predict(folder / "others", images=others).items():
        parts = [study.results[method], ensunc.load(path)]
        tables = pd.concat(ensunc.refer(ds, budget=1) for ds in parts).set_index("case")
        labs = cases["lab"][tables.index]
        aucs = {
            x: round(roc_auc_score(labs != "wue1", tables[x]), 2) for x in ("epistemic", "score")
        }
        print(method, aucs, tables["epistemic"].groupby(labs).mean().round(4).to_dict())
        print(labs.value_counts().to_dict())


def simulated(data, folder):
    images, masks, expected = shapes(1000, truth=100)
    study = timed_study(ensunc.read_masks(masks), folder / "run", images=images)
    describe(study)
    cases = pd.read_csv(study.folder / "cases.csv").assign(truth=expected).dropna()
    for name in ("truth", "uvc", "dup", "panel"):
        with_raters, with_truth = (
            spearmanr(cases[name], cases[x])[0] for x in ("disagreement", "truth")
        )
        ratio = cases[name].mean() / cases["truth"].mean()
        print(f"{name}: {with_raters:.3f} with the raters, {with_truth:.3f} with the truth", ratio)


def memory(data, folder):
    """Each study is a process of its own, and the larger comes last, since the peak is shared."""
    for count in (100, 1000):
        for start in range(0, count, 100):
            images, masks, _ = shapes(100, seed=start, size=128)
            for case, (image, drawn) in enumerate(zip(images, masks, strict=True), start):
                save(image, folder / f"{count}/images/{case}.png")
                for rater, mask in enumerate(drawn):
                    save(mask > 0, folder / f"{count}/masks/{rater}/{case}.png")
        command = ["study", "masks", "--images", "images", "--out", "run", "--epochs", "1"]
        subprocess.run(
            [sys.executable, "-m", "ensunc", *command],
            cwd=folder / str(count),
            check=True,
            capture_output=True,
        )
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        print(f"{count} cases: a peak of {peak:.0f} MiB")


if __name__ == "__main__":
    benchmarks = {"lidc": lidc, "cfos": cfos, "shapes": simulated, "memory": memory}
    benchmarks[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))

"""How these fixtures were made, from simulated data, by the second release (commit cb20a0d).

They stand for what users stored with that release, so they are never made again. The tests take
the arguments of the studies and of the ensembles from here.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import ensunc

TABLE = {"features": "features.csv", "members": 2, "hidden": (4,), "epochs": 6}
ONE_SPLIT = {"folds": 0, "evidence": False}
IMAGES = ONE_SPLIT | {"network": "test_efficientnet", "image_size": 32, "epochs": 2, "members": 1}
FROZEN = IMAGES | {"weights": "weights.safetensors", "hidden": (2,)}
# Each route to two-stage training shared these out between the stages in its own way.
ROUTED = {"learning_rate": 0.01, "batch_size": 16, "min_raters": 2, "class_weights": "balanced"}
STUDIES = {
    "evidence": TABLE | {"folds": 0, "methods": ["uvc", "dup"], "withhold": "site=B", "repeats": 2},
    "folds": TABLE | {"folds": 2, "methods": ["panel"], "evidence": False},
    "findings": TABLE | ONE_SPLIT | {"methods": ["uvc", "panel"]},
    "findings-two-stage": TABLE | ONE_SPLIT | ROUTED | {"methods": ["dup"], "two_stage": True},
    "frozen": FROZEN | {"images": "images.npz", "crop": "centre", "methods": ["panel"]},
    "volumes": FROZEN | {"images": "volumes.zip", "features": "features.csv", "methods": ["uvc"]},
    "tuned": IMAGES
    | {"images": "volumes.zip", "weights": "none", "finetune": True, "methods": ["uvc"]},
    "two-stage": IMAGES
    | ROUTED
    | {"images": "images.npz", "weights": "none", "two_stage": True, "hidden": (2,)}
    | {"methods": ["dup"]},
    "stopped": TABLE | ONE_SPLIT | {"epochs": 12, "patience": 12, "methods": ["dup", "panel"]},
}
HEADS = {"members": 2, "hidden": (4,), "epochs": 4}
ENSEMBLES = {
    "ensemble": HEADS | {"method": "panel"},
    "ensemble-two-stage": HEADS | ROUTED | {"method": "dup", "reads": "logits"},
    "ensemble-variant": HEADS | {"method": "Disagree-LR"},
    "findings-ensemble": HEADS | {"method": "uvc"},
    "findings-ensemble-two-stage": HEADS | ROUTED | {"method": "dup", "reads": "logits"},
    "findings-ensemble-variant": HEADS | {"method": "Disagree-LR"},
}
CONFIG = """\
grades = "findings.csv"
features = "features.csv"
out = "configured"
findings = ["size", "shape"]
where = {site = ["A", "B"]}
classes = {"*" = [0, 1, 2], shape = ["round", "oval"]}
ordered = {"*" = true, shape = false}
class_weights = {high = 2}
methods = "dup,uvc"
learning-rate = 1e-2
hidden = "4,3"
members = 2
epochs = 4
folds = 0
panel-size = 2
no-calibrate = true
thumbnails = false
"""


def grades_of(name):
    if name.startswith("findings"):
        return ensunc.read_grades("findings.csv", findings=["size", "shape"])
    return "grades.csv"


def study(name, out, **changes):
    """Run or resume a study, in a folder that holds the inputs."""
    options = STUDIES[name] | changes
    if "images" in options:
        images = ensunc.read_images(options["images"])
        images.grouping.stores[0].location = Path(options["images"])  # So that the run can move.
        options["images"] = images
    return ensunc.run_study(grades_of(name), out, quiet=True, device="cpu", **options)


def fit(name, folder, **changes):
    model = ensunc.Ensemble(**ENSEMBLES[name] | changes, device="cpu")
    return model.fit("features.csv", grades_of(name), folder=folder)


def new_cases(name):
    options = STUDIES[name]
    return {kind: f"new-{options[kind]}" for kind in ("images", "features") if kind in options}


def probabilities(result):
    """Those of every finding, side by side."""
    each = result.children.values() if hasattr(result, "children") else [result]
    return np.concatenate([ds["probability"].values for ds in each], axis=-1)


def predict(run, name, out):
    paths = run.predict(out, **new_cases(name))
    return np.concatenate([probabilities(ensunc.load(path)) for path in paths.values()], axis=-1)


def write_weights():
    import safetensors.torch

    weights = safetensors.torch.load_file("../format1/frozen/backbone.safetensors")
    safetensors.torch.save_file(weights, "weights.safetensors")


def write_inputs():
    import zipfile

    import nibabel

    rng, count, old = np.random.default_rng(0), 130, 120
    ids, severity = np.array([f"c{i}" for i in range(count)]), rng.normal(size=count)
    seen = severity.repeat(3) + rng.normal(0, 0.6, 3 * count)
    readings = pd.DataFrame(
        {
            "case": ids.repeat(3),
            "patient": np.arange(count).repeat(3) // 2,
            "site": np.where(np.arange(count).repeat(3) % 5, "A", "B"),
            "rater": ["r1", "r2", "r3"] * count,
            "size": np.digitize(seen, [-0.5, 0.5]),
            "shape": np.where(seen + rng.normal(size=3 * count) > 0, "round", "oval"),
        }
    )[: 3 * old]
    readings = readings[(readings.rater == "r1") | (readings.index // 3 % 7 > 0)]
    readings.to_csv("findings.csv", index=False)
    one_finding = readings.drop(columns="shape").rename(columns={"size": "grade"})
    one_finding.to_csv("grades.csv", index=False)
    features = pd.DataFrame(
        {"case": ids, "a": severity, "b": rng.normal(size=count)}
        | {"kind": rng.choice(["p", "q", ""], count)}
    ).round(3)
    light = 100 + 30 * severity[:, None, None, None]
    images = (light + rng.integers(60, size=(count, 8, 8, 3))).clip(0, 255).astype(np.uint8)
    for prefix, rows in {"": slice(old), "new-": slice(old, None)}.items():
        features[rows].to_csv(f"{prefix}features.csv", index=False)
        np.savez_compressed(f"{prefix}images.npz", images=images[rows], case=ids[rows])
        with zipfile.ZipFile(f"{prefix}volumes.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for case, voxels in zip(ids[rows], images[rows], strict=True):
                volume = nibabel.Nifti1Image(4 * voxels.astype(np.int16), np.diag([1, 1.5, 2, 1]))
                archive.writestr(f"{case}.nii", volume.to_bytes())
    Path("typed.toml").write_text(CONFIG)


def stop_in_mid_training():
    from ensunc.train import loop, trainer

    steps = trainer.Trainer.steps

    def stopping(run):
        if run.settings.method == "panel" and run.progress.epoch == 6:
            raise KeyboardInterrupt
        return steps(run)

    loop.CHECKPOINT_SECONDS, trainer.Trainer.steps = 0, stopping
    try:
        study("stopped", "stopped")
    except KeyboardInterrupt:
        loop.CHECKPOINT_SECONDS, trainer.Trainer.steps = 10, steps


def main(scratch):
    from ensunc.cli import main

    write_inputs()
    write_weights()
    stop_in_mid_training()
    expected = {}
    for name, options in STUDIES.items():
        run = study(name, scratch / name if name == "stopped" else name)
        listed = run.refer(rate="30%", **new_cases(name)).sort_values("case")
        expected[f"{name} score"] = listed.score.to_numpy()
        expected[f"{name} refer"] = listed.refer.to_numpy()
        expected[f"{name} auc"] = pd.read_csv(run.folder / "comparison.csv").auc.to_numpy()
        (run.folder / "report.html").unlink()
        larger = shutil.copytree(run.folder, scratch / f"larger-{name}")
        larger = study(name, larger, members=options["members"] + 1)
        expected[name] = predict(larger, name, scratch / "new")
    for name in ENSEMBLES:
        fit(name, name)
        larger = fit(name, shutil.copytree(name, scratch / name), members=3)
        expected[name] = probabilities(larger.predict("new-features.csv"))
    assert not main(["study", "--config", "typed.toml", "--out", str(scratch / "configured")])
    expected["typed auc"] = pd.read_csv(scratch / "configured/comparison.csv").auc.to_numpy()
    np.savez_compressed("expected.npz", **expected)
    Path("weights.safetensors").unlink()
    for lock in Path().rglob("*.lock"):
        lock.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))

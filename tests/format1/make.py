"""How the fixtures beside `run` and `result.nc` were made, from simulated data, by commit 133cf7d.

They stand for what users stored with that release, so they are never made again. The tests take
the studies' arguments from here.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

import ensunc

TINY = {"network": "test_efficientnet", "image_size": 32, "folds": 0, "epochs": 3}
TABLE = {"features": "features.csv", "members": 2, "hidden": (4,)}
STUDIES = {
    "folds": TABLE | {"folds": 2, "epochs": 10, "methods": ["uvc"]},
    "frozen": TINY
    | {"weights": "weights.safetensors", "crop": "centre", "members": 2, "hidden": (2,)}
    | {"methods": ["panel"]},
    "tuned": TINY | {"weights": "none", "finetune": True, "members": 1, "methods": ["uvc"]},
    # That release gave calibrate and min_raters to the first stage alone.
    "two-stage": TINY
    | {"weights": "none", "two_stage": True, "members": 1, "hidden": (2,), "methods": ["dup"]}
    | {"calibrate": False, "min_raters": 2},
    "stopped": TABLE | {"folds": 0, "epochs": 12, "patience": 12, "methods": ["dup", "panel"]},
}
OWN = {"members": 2, "epochs": 3}


class Network(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, outputs)

    def forward(self, x):
        return self.last(self.norm(self.first(x)).tanh())


def network(outputs):
    return Network(outputs)


def study(name, out, **changes):
    """Run or resume a study, in a folder that holds the inputs."""
    options = STUDIES[name] | changes
    if "features" not in options:
        options["images"] = ensunc.read_images("images.npz")
        (store,) = getattr(options["images"], "grouping", options["images"]).stores
        store.location = Path("images.npz")  # So that the run can move.
    return ensunc.run_study("grades.csv", out, quiet=True, device="cpu", **options)


def new_cases(name):
    return {"features": "new.csv"} if "features" in STUDIES[name] else {"images": "new.npz"}


def own_data():
    x, votes = ensunc.GaussianMixture([[1, 0, 0], [0, 1, 0], [0, 0, 1]]).sample(70)
    return x[:60], votes[:60], x[60:]


def write_inputs():
    import safetensors.torch
    import timm

    rng = np.random.default_rng(0)
    ids, severity = np.array([f"c{i}" for i in range(70)]), rng.normal(size=70)
    given = np.digitize(severity[:, None] + rng.normal(0, 0.6, (70, 3)), [-0.5, 0.5])
    grades = pd.DataFrame(given, columns=["rater1", "rater2", "rater3"])
    grades.assign(case=ids, patient=np.arange(70) // 2)[:60].to_csv("grades.csv", index=False)
    # A far code and a large offset: a run keeps the scaling that it was begun with.
    features = pd.DataFrame(
        {
            "case": ids,
            "a": severity.round(3),
            "b": np.where(np.arange(70) % 12 == 5, -999, rng.normal(size=70).round(3)),
            "time": 1.7e9 + rng.integers(600, size=70),
            "kind": rng.choice(["p", "q", ""], 70),
        }
    )
    features[:60].to_csv("features.csv", index=False)
    features[60:].to_csv("new.csv", index=False)
    light = 100 + 30 * severity[:, None, None, None]
    images = (light + rng.integers(60, size=(70, 8, 8, 3))).clip(0, 255).astype(np.uint8)
    np.savez_compressed("images.npz", images=images[:60], case=ids[:60])
    np.savez_compressed("new.npz", images=images[60:], case=ids[60:])
    torch.manual_seed(0)
    body = timm.create_model(TINY["network"], num_classes=0)
    for _ in range(60):  # Batch statistics, without which random weights give constant features.
        body(torch.randn(8, 3, 32, 32))
    safetensors.torch.save_file(body.state_dict(), "weights.safetensors")


def stop_in_mid_training():
    from ensunc.train import loop

    steps = loop.Run.steps

    def stopping(run):
        if run.settings.method == "panel" and run.record["epoch"] == 6:
            raise KeyboardInterrupt
        return steps(run)

    loop.CHECKPOINT_SECONDS, loop.Run.steps = 0, stopping
    try:
        study("stopped", "stopped")
    except KeyboardInterrupt:
        loop.Run.steps = steps


def main(scratch):
    write_inputs()
    stop_in_mid_training()
    expected = {}
    for name in STUDIES:
        run = study(name, scratch / name if name == "stopped" else name)
        for method, path in run.predict(scratch / "new", **new_cases(name)).items():
            expected[f"{name} {method}"] = ensunc.load(path).probability.values
        listed = run.refer(rate="30%", **new_cases(name)).sort_values("case")
        expected[f"{name} score"] = listed.score.to_numpy()
        expected[f"{name} refer"] = listed.refer.to_numpy()
        expected[f"{name} auc"] = pd.read_csv(run.folder / "comparison.csv").auc.to_numpy()
        (run.folder / "report.html").unlink()
    x, votes, new = own_data()
    model = ensunc.Ensemble("panel", network=network, **OWN).fit(x, votes, folder="own-network")
    expected["own-network"] = model.predict(new).probability.values
    np.savez_compressed("expected.npz", **expected)
    Path("weights.safetensors").unlink()  # The frozen run holds them as its backbone.
    for lock in Path().rglob("*.lock"):
        lock.unlink()

"""Jobs that run on the current code and on earlier releases. Each prints its figures as JSON."""

import json
import sys
import time
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import ensunc

METHODS = ("uvc", "dup", "panel")


def _peak():
    """Linux only."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def command(*words):
    cli, sys.argv[1:] = import_module("ensunc.cli"), words
    assert not getattr(cli, "run", cli.main)()
    figures = {"megabytes": _peak()}
    for path in Path().glob("*/comparison.csv"):
        aucs = pd.read_csv(path).drop_duplicates("score").set_index("score").auc
        figures |= {name: aucs[name] for name in METHODS if name in aucs}
    return figures


def _prepared(grades, features):
    options = {"evidence": False} if hasattr(ensunc, "quality") else {}
    return ensunc.run_study(grades, "run", features=features, prepare_only=True, **options)


def members(grades, features):
    study = _prepared(grades, features)
    ensunc.Ensemble(epochs=1).fit(*ensunc.GaussianMixture.random(3, 3).sample(200))  # Imports.
    started = time.perf_counter()
    study.train()
    seconds = time.perf_counter() - started
    study.gather()
    aucs = ensunc.compare(study.results, study.grades, resamples=0).auc
    return {"seconds": seconds} | {name: aucs.sel(score=name).item() for name in METHODS}


def scikit_learn(grades, features):
    """The same folds, layers, batches, rate and patience. It has no panel, so that is a classifier.

    A case's label is one of its readings, drawn for each member: a row per reading would be slower.
    """
    from sklearn.neural_network import MLPClassifier

    graded, rng = _prepared(grades, features).grades, np.random.default_rng(0)
    x = pd.read_csv(features, index_col="case").loc[graded.case.values].to_numpy(np.float32)
    votes, high = graded.votes.values, ensunc.disagreement(graded).values
    shares, scores = votes / votes.sum(1, keepdims=True), np.zeros((3, len(x), votes.shape[1]))
    options = {"batch_size": 64, "learning_rate_init": 3e-3, "early_stopping": True}
    started = time.perf_counter()
    for fold in range(5):
        test = graded.fold.values == fold
        z = (x - x[~test].mean(0)) / x[~test].std(0)
        for place, method in enumerate(METHODS):
            for member in range(5):
                y, rows = rng.multinomial(1, shares).argmax(1), ~test
                if method == "dup":
                    y, rows = 1 * (high > 0.3), rows & ~np.isnan(high)
                net = MLPClassifier((64, 64), random_state=5 * place + member, **options)
                p = net.fit(z[rows], y[rows]).predict_proba(z[test])
                scores[place][np.ix_(test, net.classes_)] += p / 5
    seconds = time.perf_counter() - started
    named = {"uvc": 1 - (scores[0] ** 2).sum(1), "dup": scores[1, :, 1]}
    aucs = ensunc.compare(named, graded, resamples=0).auc
    return {"seconds": seconds} | {name: aucs.sel(score=name).item() for name in named}


def panel_score(classes):
    rng, cases = np.random.default_rng(0), 100
    weight = rng.dirichlet(np.ones(8), (5, cases))
    p = rng.dirichlet(np.full(int(classes), 1 / int(classes)), (5, cases, 8))
    ds = ensunc.from_arrays((weight[..., None] * p).sum(2)).assign(
        component_weight=(("member", "case", "component"), weight),
        component_probability=(("member", "case", "component", "class"), p),
    )
    started = time.perf_counter()
    score = ensunc.score(ds.assign_attrs(method="panel", raters=3))
    return {
        "milliseconds": 1000 * (time.perf_counter() - started) / cases,
        "mean": score.mean().item(),
    }


def read(folder, crop):
    images = ensunc.read_images(folder, crop=crop or None)
    started = time.perf_counter()
    images.digest()
    for start in range(0, len(images), 10):
        images.read(range(start, start + 10), 224)
    return {"milliseconds": 1000 * (time.perf_counter() - started) / len(images)}


def decodings(count, *words):
    from PIL import ImageFile

    load, decoded = ImageFile.ImageFile.load, []

    def counting(image):
        decoded.extend([1] * bool(image.tile))
        return load(image)

    ImageFile.ImageFile.load = counting
    return command(*words) | {"decodings_an_image": len(decoded) / int(count)}


def report(cases, columns):
    rng, cases = np.random.default_rng(0), int(cases)
    p = rng.dirichlet([1, 1, 1], (3, cases))
    flags = {f"flag{i}": ("case", rng.choice(list("abcd"), cases)) for i in range(int(columns))}
    grades = xr.Dataset({"votes": (("case", "grade"), rng.multinomial(3, p[0]))} | flags)
    write = ensunc.write_report
    started = time.perf_counter()
    write({"mine": ensunc.from_arrays(p)}, grades, out="report.html")
    return {"seconds": time.perf_counter() - started}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))

"""The figures of docs/results.md, from runs named SET-SEED: python real.py RUNS SET [SET ...]"""

import sys
import warnings
from pathlib import Path

import pandas as pd
from scipy.stats import spearmanr

import ensunc


def figures(run):
    aucs = pd.read_csv(run / "comparison.csv")
    keys = [column for column in ("finding", "target", "score") if column in aucs]
    parts = [aucs.set_index(aucs[keys].agg(" ".join, axis=1)).auc]
    if (run / "withheld.csv").exists():
        parts.append(
            pd.read_csv(run / "withheld.csv", index_col="score").auc.add_prefix("withheld ")
        )
        parts.append(pd.read_csv(run / "epistemic.csv", index_col="check").value)
        for method, curve in pd.read_csv(run / "curve.csv").groupby("method"):
            first, last = (curve.iloc[row, 1:].astype(float) for row in (0, -1))
            fall = first - last
            own = {"fall": fall.log_loss, "ratio": fall.epistemic / fall.log_loss}
            parts.append(pd.Series(own | dict(last)).add_prefix(f"curve {method} "))
    return pd.concat(parts)


def two_seeds(run, method):
    """Unlike the study's own check, each seed here also sets its own validation cases aside."""
    grades, features = ensunc.Study(run).grades, ensunc.read_features(run / "features.npz")
    is_test = (grades.fold == 0 if "fold" in grades else grades.split == "test").values
    training = grades.isel(case=~is_test).drop_vars(["split", "fold"], errors="ignore")
    entropies = []
    for seed in (0, 1):
        model = ensunc.Ensemble(method, seed=seed, progress=False).fit(features, training)
        ds = model.predict(features.select(grades.case.values[is_test]))
        entropies.append(ensunc.decompose(ds).epistemic)
    return spearmanr(*entropies)[0]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[2:]:
        runs = sorted(Path(sys.argv[1]).glob(f"{name}-[0-9]"))
        table = pd.DataFrame({run.name: figures(run) for run in runs})
        print(table.assign(mean=table.mean(axis=1)).round(3).to_string())
        if (runs[0] / "epistemic.csv").exists():
            for method in ("uvc", "dup", "panel"):
                print(f"{name}, {method}, two seeds: {two_seeds(runs[0], method):.2f}", flush=True)

"""The figures in docs/measurements.md: python measurements.py NAME DATA FOLDER

NAME is simulated, usts or cfos. Whatever FOLDER holds already is not computed again.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy.stats import norm, pearsonr

import ensunc
from ensunc.measures.differences import Moments

sys.path.insert(0, str(Path(__file__).parent.parent))
from measured import read, simulate

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TOLERANCE = 1.0


def simulated_run(cases, single, features, seed):
    train = simulate(cases, seed=seed, features=features, single=single)
    test = simulate(10_000, seed=1000 + seed, features=features)
    readings = read(test.values)
    models = {
        method: ensunc.Ensemble(method, tolerance=4, seed=seed, progress=False)
        .fit(train.x, read(train.values))
        .predict(test.x)
        for method in ("uvc", "dup", "panel")
    }
    ceiling = 2 * norm.sf(4 / np.sqrt(2 * test.between))
    aucs = ensunc.compare(models | {"ceiling": ceiling}, readings, resamples=0)["auc"].to_series()
    row = {f"auc_{name}": aucs[name] for name in ("ceiling", *models)}
    parts = ensunc.decompose(models["panel"])
    for name, truth in (("between_raters", test.between), ("hidden", test.hidden)):
        row[f"{name}_ratio"] = parts[name].values.mean() / truth.mean()
        row[f"{name}_case_error"] = np.median(abs(parts[name].values / truth - 1))
    for method in ("uvc", "panel"):
        ds = models[method]
        squared_error = np.mean((ds["mean"].values.mean(0) - test.mean) ** 2)
        row[f"epistemic_{method}"] = ensunc.decompose(ds)["epistemic"].values.mean() / squared_error
        table = ensunc.quality(ds, readings, resamples=0)
        row[f"coverage_{method}"] = table["value"].sel(metric="coverage_90").item()
    return row


def simulated(data, folder, seeds=range(10, 15)):
    for design in ((5000, 0, 5), (5000, 0.8, 5), (500, 0, 5), (1000, 0, 40)):
        runs = pd.DataFrame([simulated_run(*design, seed) for seed in seeds])
        print("Cases, share read once, features:", design)
        print(runs.agg(["mean", "min", "max"]).T.round(3))


def embed_sentences(texts):
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER)
    order, rows = np.argsort([len(text) for text in texts]), []
    for start in range(0, len(texts), 64):
        chunk = [texts[row] for row in order[start : start + 64]]
        tokens = tokenizer(
            chunk, padding=True, truncation=True, max_length=128, return_tensors="pt"
        )
        with torch.no_grad():
            states, mask = model(**tokens).last_hidden_state, tokens["attention_mask"][..., None]
        rows.append(((states * mask).sum(1) / mask.sum(1)).numpy())
    return np.concatenate(rows)[np.argsort(order)]


def read_usts(data, folder):
    """Take subset C with its own split, and without the four raters by whom it was selected."""
    texts = pd.read_csv(data / "usts/texts.csv").query("subset == 'C'")
    texts = texts.sort_values("split", key=lambda x: x.map({"test": 0, "dev": 1, "train": 2}))
    texts = texts.drop_duplicates(["text1", "text2"]).sort_index()
    if not (file := folder / "sentences.npy").exists():
        np.save(file, [embed_sentences(texts[name].tolist()) for name in ("text1", "text2")])
    first, second = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in np.load(file))
    features = np.hstack([abs(first - second), first * second])
    # A pair may also recur with its texts swapped.
    is_new = ~pd.DataFrame(features)[::-1].duplicated()[::-1].to_numpy()
    texts, features = texts[is_new], features[is_new]
    table = pd.read_csv(data / "usts/grades.csv").merge(texts[["case", "split"]])
    features = pd.DataFrame(features, pd.Index(texts["case"], name="case")).add_prefix("x")
    return ensunc.read_features(features), table


def binned_score(ds, centres):
    """Return the chance that two readings fall into bins whose centres differ by too much."""
    is_far = (abs(centres[:, None] - centres) > TOLERANCE + 1e-9).astype(float)
    if "component_weight" not in ds:
        p = ds["probability"].values.mean(0)
        return np.einsum("ca,ab,cb->c", p, is_far, p)
    p = ds["component_probability"].values
    return (ds["component_weight"].values * ((p @ is_far) * p).sum(-1)).sum(-1).mean(0)


def usts(data, folder):
    features, everyone = read_usts(data, folder)
    table = everyone[everyone["rater"] <= "c15"]
    readings = ensunc.read_grades(table, continuous=True)
    study = ensunc.run_study(readings, folder / "run", features=features, tolerance=TOLERANCE)
    scores = {part: {} for part in ("validation", "test")}
    for method, ds in study.results.items():
        scores["test"][method] = ensunc.score(ds).to_series()
        of_validation = ensunc.load(study.folder / f"validation/{method}.nc")
        scores["validation"][method] = ensunc.score(of_validation).to_series()
    held_out = {part: each["panel"].index for part, each in scores.items()}
    for bins in (3, 5, 10, 17, 51):
        cuts = np.linspace(-0.05, 5.05, bins + 1)[1:-1]
        grades = ensunc.read_grades(table, bins=cuts)
        centres = table["grade"].groupby(np.searchsorted(cuts, table["grade"], "right")).mean()
        centres = centres.reindex(range(bins)).ffill()
        high = float(ensunc.disagreement(grades, measure="variance").median())
        for method in ("uvc", "dup", "panel"):
            options = {"measure": "variance", "threshold": high} if method == "dup" else {}
            model = ensunc.Ensemble(method, progress=False, **options)
            model.fit(features, grades, folder=folder / f"binned/{method}-{bins}")
            for part, cases in held_out.items():
                ds = model.predict(features.select(cases.to_numpy()))
                score = ensunc.score(ds) if method == "dup" else binned_score(ds, centres.values)
                scores[part][f"{method} in {bins} bins"] = pd.Series(np.asarray(score), cases)
    unsplit = readings.drop_vars("split")
    tables = {part: ensunc.compare(scores[part], unsplit, tolerance=TOLERANCE) for part in scores}
    aucs = pd.DataFrame({part: each["auc"].to_series() for part, each in tables.items()})
    best = aucs["validation"].filter(like="bins").idxmax()
    print(aucs.round(4), f"The best binned model on the validation cases is {best}.", sep="\n")
    names = ["auc", "low", "high", "difference", "difference_low", "difference_high"]
    shown = tables["test"][names].sel(versus=best, score=[*study.results, best])
    print(shown.to_dataframe().round(4).to_string())
    for name, source in (("15 raters", table), ("19 raters", everyone)):
        values = source.pivot_table("grade", "case", "rater").loc[held_out["test"]].to_numpy()
        observed, panel = Moments.of(values), study.results["panel"]
        predicted = ensunc.decompose(panel)["between_raters"].values
        correlation = pearsonr(predicted, observed.variance)
        with_mean = pearsonr(panel["mean"].values.mean(0), observed.mean).statistic
        print(name, correlation.statistic, correlation.confidence_interval(), "mean:", with_mean)
    print(pd.read_csv(study.folder / "quality.csv").round(3))


def cfos(data, folder):
    """Each tile of 128 pixels is a case, and the tiles of one image stay together."""
    counts = data / "cfos/tile-counts.csv"
    (folder / "tiles").mkdir(exist_ok=True)
    for case in pd.read_csv(counts)["case"].unique():
        top, left = 128 * int(case[-3]), 128 * int(case[-1])
        with Image.open(data / f"cfos/images/{case[:-5]}.png") as image:
            image.crop((left, top, left + 128, top + 128)).save(folder / f"tiles/{case}.png")
    readings = ensunc.read_grades(counts, continuous=True)
    study = ensunc.run_study(readings, folder / "run", images=folder / "tiles")
    for name in ("comparison", "quality"):
        print(pd.read_csv(study.folder / f"{name}.csv").round(3).to_string())


if __name__ == "__main__":
    warnings.simplefilter("default", ensunc.EnsuncWarning)
    out = Path(sys.argv[3])
    out.mkdir(parents=True, exist_ok=True)
    {"simulated": simulated, "usts": usts, "cfos": cfos}[sys.argv[1]](Path(sys.argv[2]), out)

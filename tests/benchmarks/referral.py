"""Final labels against majority vote, crowd-kit and cleanlab, on the same predictions.

python referral.py [simulated real miss speed] --runs RUNS, with the data in ENSUNC_DATA.
"""

import argparse
import contextlib
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from timing import peak_bytes, report, timed

import ensunc
from ensunc.evaluate import policies
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.replay import mean_draws, prepare_replay
from ensunc.grades.votes import group_codes

sys.path.append(str(Path(__file__).parents[1]))
from simulated import clustered, simulate

BUDGETS = [1.25, 1.5, 2, 3]
MODELS = ["drnet", "hieupham", "ihil", "jfaboy", "ngango3", "sensexdr", "uestc", "yww211"]
# The relations with a kappa above 0.25. Three others, and these images, served to choose defaults.
RELATIONS = ["treats", "causes", "prevents"]
DEVELOPMENT_IMAGES = 3000


def simulated(runs):
    designs = {
        "8 raters, 3 readings, 3 grades": {},
        "8 raters, 1 to 3 readings": {"readings": [1, 1, 1, 2, 3]},
        "8 raters, 2 grades": {"grades": 2, "accuracy": (0.6, 0.95)},
        "20 raters, 10 grades": {"grades": 10, "raters": 20},
        "1,000 raters, 5 readings, 4 grades": {"grades": 4, "raters": 1000, "readings": 5},
    }
    for name, design in designs.items():
        for with_model in (False, True):
            figures = []
            for seed in range(10, 15):
                made = simulate(10_000, seed=seed, **design)
                labels = ensunc.consensus(made.grades, made.ds if with_model else None)
                answers = {
                    "exact": made.exact(with_model).argmax(1),
                    "ensunc": labels.label.astype(int),
                    "majority": made.grades.votes.values.argmax(1),
                    "dawid_skene": peers.dawid_skene(made.table).sort_index(),
                }
                right = {
                    key: np.mean(np.asarray(each) == made.truth) for key, each in answers.items()
                }
                figures.append(right | {"confidence": float(labels.confidence.mean())})
            print(
                name, "with a model" * with_model, pd.DataFrame(figures).mean().round(4).to_dict()
            )


def real_sets(runs):
    """By data set, each finding's predictions, grades and the raters who are never played."""
    data = Path(os.environ["ENSUNC_DATA"])
    study = ensunc.Study(runs / "cifar10n")
    original = ensunc.read_grades(
        data / "cifar10n/grades.csv", adjudicated=data / "cifar10n/cases.csv"
    )
    yield "cifar10n", [(study.results["panel"], original.assign(split=study.grades.split), [])]
    grades = ensunc.read_grades(
        data / "cifar10h/counts.csv", layout="counts", adjudicated=data / "cifar10h/cases.csv"
    )
    ds = ensunc.read_predictions(
        data / "cifar10_predictions/probs.npz", classes=grades.grade.values
    )
    tested = {"case": slice(DEVELOPMENT_IMAGES, None)}
    yield "cifar10h", [(ds.isel(tested), grades.isel(tested), [])]
    by_finding = {"finding": "finding"}
    grades = ensunc.read_grades(
        data / "chexpert/grades.csv", adjudicated=data / "chexpert/reference.csv", **by_finding
    )
    ds = ensunc.read_predictions(data / "chexpert/models.csv", members=MODELS, **by_finding)
    voters = ["bc1", "bc2", "bc3", "bc5", "bc7"]
    yield "chexpert", [(ds[name], grades[name], voters) for name in ds.children]
    study = ensunc.Study(runs / "medrelex")
    yield "medrelex", [(study.results["panel"][name], study.grades[name], []) for name in RELATIONS]


def errors_of(ds, grades, voters, seed, rivals):
    """Each case's error (budget, case) by method, and its group."""
    held_out = align_held_out({"model": ds}, grades)
    pool, training, _ = prepare_replay(held_out, "model", voters, seed)
    labels = rivals(pool, training, BUDGETS, seed)
    labeller = policies.Labeller(pool, training)
    at_random = policies.play(pool, policies.at_random(pool, seed), BUDGETS)
    ours = [labeller.posterior(taken) for taken in policies.play(pool, labeller.by_label, BUDGETS)]
    labels["ensunc"] = np.argmax(ours, axis=2)
    labeller = policies.Labeller(pool, training)
    labels["ensunc, read at random"] = [labeller.posterior(taken).argmax(1) for taken in at_random]
    labels["model alone"] = [pool.readings.probability.argmax(1)] * len(BUDGETS)
    rows = np.arange(pool.readings.cases)
    errors = {name: 1 - pool.reference[rows, np.array(each)] for name, each in labels.items()}
    errors["stated by ensunc"] = 1 - np.max(ours, axis=2)
    groups = group_codes(held_out.grades)[pool.judged]
    return {name: each[:, pool.judged] for name, each in errors.items()}, groups


def real(runs, sets=real_sets, rivals=peers.every_label):
    for name, findings in sets(runs):
        seeds = range(1 if name == "medrelex" else 3)  # cleanlab is slow with hundreds of raters.
        played = [errors_of(*finding, seed, rivals) for finding in findings for seed in seeds]
        groups = np.concatenate([groups for _, groups in played])
        errors = {key: np.hstack([each[key] for each, _ in played]) for key in played[0][0]}
        table = pd.DataFrame({key: each.mean(1) for key, each in errors.items()}, BUDGETS).T
        print(name, (100 * table).round(2).to_string(), sep="\n")
        best = table.drop(
            [key for key in table.index if "ensunc" in key] + ["model alone"]
        ).idxmin()
        gaps = [errors["ensunc"][row] - errors[peer][row] for row, peer in enumerate(best)]
        for peer, gap in zip(
            best, np.transpose(mean_draws(np.array(gaps), groups, 0).estimate()), strict=True
        ):
            print("  minus {}: {:+.2f} ({:+.2f} to {:+.2f})".format(peer, *100 * gap), flush=True)


def missed_share(ds, validation, alpha="10%"):
    """Of the pairs of raters who differ, and the share of cases that is referred."""
    listed = ensunc.refer(ds, miss=alpha, measure="pairs", validation=validation)
    disputes = (
        ensunc.disagreement(ds, measure="pairs").sel(case=listed["case"].values).fillna(0).values
    )
    return disputes[~listed["refer"]].sum(), disputes.sum(), listed["refer"].mean()


def miss(runs):
    def summarise(name, trials):
        missed, disputes, referred = np.transpose(trials)
        low, high = np.quantile(missed / disputes, [0.05, 0.95])
        report(
            name, missed=missed.sum() / disputes.sum(), low=low, high=high, referred=referred.mean()
        )

    for groups in (100, 300, 1000):
        trials = [
            missed_share(clustered(300, 2 * seed), clustered(groups, 2 * seed + 1))
            for seed in range(200)
        ]
        summarise(f"{groups} simulated groups", trials)
    rng = np.random.default_rng(0)
    for name in ("lidc", "amibr", "cifar10n", "cifar10h"):
        ds = ensunc.Study(runs / name).results["panel"]
        if "fold" in ds:
            ds = ds.isel(case=ds.fold.values == 0)
        groups = group_codes(ds)
        for alpha in ("10%", "20%"):
            trials = []
            for _ in range(200):
                half = (rng.permutation(groups.max() + 1) % 2 == 0)[groups]
                with contextlib.suppress(ensunc.InputError):  # Too few groups.
                    trials.append(missed_share(ds.isel(case=half), ds.isel(case=~half), alpha))
            if trials:
                summarise(
                    f"{name}, {groups.max() + 1} groups, {alpha}, {len(trials)} halvings", trials
                )


def speed(runs):
    for cases in (20_000, 200_000):
        made = simulate(cases, raters=5000, readings=5, grades=5, accuracy=(0.4, 0.95))
        reading, grades = timed(lambda made=made: made.grades)
        seconds, labels = timed(lambda grades=grades: ensunc.consensus(grades), 2)
        theirs, answers = timed(lambda made=made: peers.dawid_skene(made.table))
        report(
            f"{len(made.table):,} readings",
            ensunc=seconds,
            read_grades=reading,
            crowd_kit=theirs,
            ratio=theirs / seconds,
            megabytes=peak_bytes(lambda grades=grades: ensunc.consensus(grades)) >> 20,
            errors=np.mean(labels.label.values.astype(int) != made.truth),
            their_errors=np.mean(answers.sort_index() != made.truth),
        )


if __name__ == "__main__":
    known = {each.__name__: each for each in (simulated, real, miss, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(known))
    parser.add_argument("--runs", type=Path, default="runs", help="the studies of docs/results.md")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.names or known:
        known[name](args.runs)

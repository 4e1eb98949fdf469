"""Final labels, their audit and the replay's claims, against other libraries and known truths.

python labels.py [simulated designs real audits savings speed] --runs RUNS, with ENSUNC_DATA set.
"""

import argparse
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import xarray as xr
from timing import peak_bytes, report, timed

import ensunc
from ensunc.evaluate import policies
from ensunc.evaluate.align import align_held_out
from ensunc.evaluate.replay import prepare_replay
from ensunc.evaluate.targets import renumber
from ensunc.grades.votes import group_codes
from ensunc.measures.resample import mean_draws

sys.path.append(str(Path(__file__).parents[1]))
from designs import Design
from simulated import simulate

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


def designs(runs, seeds=range(10_000, 11_000)):
    """Random designs, none of which served to develop the model."""
    rows = []
    for seed in seeds:
        drawn = Design.random(seed).draw(seed)
        labels = ensunc.consensus(drawn.grades(), drawn.ds)
        errors = drawn.errors(labels.label)
        theirs = drawn.errors(peers.dawid_skene(drawn.table.drop(columns="turn")).sort_index())
        noise = np.sqrt(len(theirs) * theirs.var() + 1)
        rows.append(
            vars(drawn.design)
            | {
                "ensunc": errors.mean(),
                "majority": drawn.majority_errors.mean(),
                "dawid_skene": theirs.mean(),
                "over_majority": drawn.excess_over_majority(labels.label),
                "with_ties": drawn.excess_over_majority(labels.label, with_ties=True),
                "over_dawid_skene": (errors - theirs).sum() / noise,
                "dawid_skene_over_majority": (theirs - drawn.majority_errors).sum() / noise,
                "assumed": labels.attrs["habits"] == "assumed",
            }
        )
    table = pd.DataFrame(rows)
    print(table.groupby("errors")[["ensunc", "majority", "dawid_skene"]].mean().round(4))
    print("all", table[["ensunc", "majority", "dawid_skene"]].mean().round(4).to_dict())
    for column in ("over_majority", "with_ties", "over_dawid_skene", "dawid_skene_over_majority"):
        behind = table[table[column] > 3]
        print(f"{column}: {len(behind)} of {len(table)} are 3 standard errors behind")
        print(behind.nlargest(12, column).round(3).to_string())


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


def errors_of(ds, grades, voters, seed):
    """Each case's error (budget, case) by method, and its group."""
    held_out = align_held_out({"model": ds}, grades)
    pool, training, _ = prepare_replay(held_out, "model", voters, seed)
    labels = peers.every_label(pool, training, BUDGETS, seed)
    labeller = policies.Labeller(pool, training)
    ours = [labeller.posterior(taken) for taken in policies.play(pool, labeller.by_label, BUDGETS)]
    labels["ensunc"] = np.argmax(ours, axis=2)
    labeller = policies.Labeller(pool, training)
    at_random = policies.play(pool, policies.at_random(pool, seed), BUDGETS)
    labels["ensunc, read at random"] = [labeller.posterior(taken).argmax(1) for taken in at_random]
    rows = np.arange(pool.readings.cases)
    errors = {name: 1 - pool.reference[rows, np.array(each)] for name, each in labels.items()}
    errors["stated by ensunc"] = 1 - np.max(ours, axis=2)
    groups = group_codes(held_out.grades)[pool.judged]
    return {name: each[:, pool.judged] for name, each in errors.items()}, groups


def real(runs):
    for name, findings in real_sets(runs):
        seeds = range(1 if name == "medrelex" else 3)  # cleanlab is slow with hundreds of raters.
        played = [errors_of(*finding, seed) for finding in findings for seed in seeds]
        groups = np.concatenate([groups for _, groups in played])
        errors = {key: np.hstack([each[key] for each, _ in played]) for key in played[0][0]}
        table = pd.DataFrame({key: each.mean(1) for key, each in errors.items()}, BUDGETS).T
        print(name, (100 * table).round(2).to_string(), sep="\n")
        best = table.drop([key for key in table.index if "ensunc" in key]).idxmin()
        gaps = [errors["ensunc"][row] - errors[peer][row] for row, peer in enumerate(best)]
        numbers = renumber(groups)
        estimates = np.transpose(mean_draws(np.array(gaps), numbers, numbers.max() + 1).estimate())
        for peer, gap in zip(best, estimates, strict=True):
            print("  minus {}: {:+.2f} ({:+.2f} to {:+.2f})".format(peer, *100 * gap), flush=True)


def labels_and_reference(ds, grades, voters):
    """The labels at two readings a case, and one reference grade for each."""
    held_out = align_held_out({"model": ds}, grades)
    pool, training, _ = prepare_replay(held_out, "model", voters, 0)
    labeller = policies.Labeller(pool, training)
    (taken,) = policies.play(pool, labeller.by_label, [2])
    posterior = labeller.posterior(taken)[pool.judged]
    tie_break = np.random.default_rng(0).random(pool.reference.shape) / 100
    variables = {
        "label": posterior.argmax(1),
        "confidence": posterior.max(1),
        "group": group_codes(held_out.grades)[pool.judged],
    }
    labels = xr.Dataset({name: ("case", values) for name, values in variables.items()})
    reference = (pool.reference + tie_break).argmax(1)[pool.judged]
    return labels.assign_coords(grade=range(posterior.shape[1])), reference


def audits(runs, draws=200):
    for name, findings in real_sets(runs):
        rows = []
        for finding in findings:
            labels, reference = labels_and_reference(*finding)
            true = np.mean(labels.label.values != reference)
            for seed in range(draws):
                sample = ensunc.draw_audit(labels, 200, seed)
                result = ensunc.audit(labels, sample.assign(adjudicated=reference[sample["case"]]))
                rows.append(
                    {
                        "true": true,
                        "before": float(result.stated),
                        "after": float(1 - result.confidence.mean()),
                        "width": float(result.high - result.low),
                        "covered": bool(result.low <= true <= result.high),
                    }
                )
        table = pd.DataFrame(rows)
        report(name, **table.mean(), lowest_coverage=table.groupby("true").covered.mean().min())


def savings(runs, simulations=200):
    """How often a saving is claimed, and how often a useless model is credited with it."""
    rng, claims = np.random.default_rng(0), []
    for seed in range(simulations):
        design = Design(
            cases=int(rng.choice([300, 1000])),
            grades=int(rng.choice([2, 3])),
            prevalence=rng.choice([0.05, 0.3, 0.5]),
            readings=4,
            accuracy=rng.choice([0.8, 0.9, 0.95]),
            errors=rng.choice(["equal", "unequal", "shared", "threshold"]),
            signal=0,
            calibration=rng.choice(["right", "sharp", "flat", "shifted"]),
        )
        drawn = design.draw(seed)
        played = ensunc.replay(
            drawn.ds,
            drawn.grades(reference=True),
            [1, 1.25, 1.5, 2],
            reference_raters=[],
            margin=0.02,
        )
        claims.append({"saving": played.saving > 0, "model_helps": played.model_helps})
    report(f"a useless model, {simulations} simulations", **pd.DataFrame(claims).mean())


def speed(runs):
    for cases in (20_000, 200_000):
        made = simulate(cases, raters=5000, readings=5, grades=5, accuracy=(0.4, 0.95))
        seconds, labels = timed(lambda made=made: ensunc.consensus(made.grades), 2)
        theirs, answers = timed(lambda made=made: peers.dawid_skene(made.table), 2)
        report(
            f"{len(made.table):,} readings",
            ensunc=seconds,
            crowd_kit=theirs,
            ratio=theirs / seconds,
            megabytes=peak_bytes(lambda made=made: ensunc.consensus(made.grades)) >> 20,
            errors=np.mean(labels.label.values.astype(int) != made.truth),
            their_errors=np.mean(answers.sort_index() != made.truth),
        )


if __name__ == "__main__":
    known = {each.__name__: each for each in (simulated, designs, real, audits, savings, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(known))
    parser.add_argument("--runs", type=Path, default="runs", help="the studies of docs/results.md")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.names or known:
        known[name](args.runs)

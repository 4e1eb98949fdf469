"""The share of disputes that `refer(miss=...)` misses: python referral.py --runs RUNS"""

import argparse
import contextlib
import sys
import warnings
from pathlib import Path

import numpy as np
from timing import report

import ensunc
from ensunc.grades.votes import group_codes

sys.path.append(str(Path(__file__).parents[1]))
from simulated import clustered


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
        ds = ensunc.Study(runs / f"{name}-0").results["panel"]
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default="runs", help="the studies of docs/results.md")
    warnings.simplefilter("ignore")
    miss(parser.parse_args().runs)

"""decompose, compare and import, beside their peers."""

import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import joblib
import numpy as np
import torch
from scipy.stats import entropy
from timing import peak_bytes, report, timed

import ensunc
from ensunc.measures.resample import group_counts, interval
from ensunc.measures.threads import threads


def _peers(p):
    """Each gives epistemic entropy in nats, from the layout that suits it, made beforehand."""
    tensor, entr = torch.from_numpy(p), torch.special.entr
    found = {
        "scipy": lambda: entropy(p.mean(0), axis=-1) - entropy(p, axis=-1).mean(0),
        "torch": lambda: entr(tensor.mean(0)).sum(-1) - entr(tensor).sum(-1).mean(0),
    }
    if not (find_spec("baal") and find_spec("torch_uncertainty")):
        sys.exit("The peers are missing. Install the extra [benchmark].")
    from baal.active.heuristics import BALD
    from torch_uncertainty.metrics import MutualInformation

    by_case, members_last = (
        tensor.transpose(0, 1).contiguous(),
        np.ascontiguousarray(p.transpose(1, 2, 0)),
    )

    def torch_uncertainty():
        metric = MutualInformation(reduction="none")
        metric.update(by_case)
        return metric.compute()

    return found | {
        "baal": lambda: BALD().compute_score(members_last),
        "TorchUncertainty": torch_uncertainty,
    }


def decompose(device):
    for shape in ((10, 1_000_000, 5), (10, 100_000, 5), (10, 5_000, 1_000), (10, 500, 1_000)):
        p = (3 * torch.randn(shape, generator=torch.Generator().manual_seed(0))).softmax(-1).numpy()
        ours = partial(ensunc.decompose, ensunc.from_arrays(p))
        first, parts = timed(ours)
        seconds, peers = timed(ours, 15)[0], {}
        for name, peer in _peers(p).items():
            peers[name], theirs = timed(peer, 3)
            np.testing.assert_allclose(np.asarray(theirs) / np.log(2), parts.epistemic, atol=1e-3)
        exact = ensunc.decompose(p.astype(float))
        read = min(timed(whole.sum, 15)[0] for whole in (p, torch.from_numpy(p)))
        report(
            f"decompose {shape}",
            seconds=seconds,
            first_call=first,
            **peers,
            times_faster=min(peers.values()) / seconds,
            reads=seconds / read,
            error=float(abs(parts - exact).to_dataarray().max()),
            extra_memory_share=peak_bytes(ours) / p.nbytes,
        )


def _loop(high, scores, counts):
    from sklearn.metrics import roc_auc_score

    return [[roc_auc_score(high, score, sample_weight=own) for own in counts] for score in scores]


def compare(device):
    for cases in (100_000, 10_000):
        rng = np.random.default_rng(0)
        high = rng.random(cases) < 0.3
        scores = {f"s{i}": high * i / 5 + rng.normal(size=cases) for i in range(6)}
        ours = partial(ensunc.compare, scores, np.stack([2 - high, high], 1))
        first, table = timed(ours)
        jobs = (
            joblib.delayed(_loop)(high, list(scores.values()), counts)
            for counts in group_counts(cases, 1000, 0, 50)
        )
        loop, found = timed(partial(joblib.Parallel(threads()), jobs))
        np.testing.assert_allclose(
            interval(np.concatenate(found, 1)[:, 1:], cases), [table.low, table.high]
        )
        seconds = timed(ours, 3)[0]
        report(
            f"compare {cases}",
            seconds=seconds,
            first_call=first,
            loop=loop,
            times_faster=loop / seconds,
            megabytes=peak_bytes(ours) / 1e6,
        )


def imports(device):
    best = {"xarray": np.inf, "ensunc": np.inf}
    for name in list(best) * 10:
        best[name] = min(
            best[name],
            timed(partial(subprocess.check_call, [sys.executable, "-c", f"import {name}"]))[0],
        )
    report("import", **best, ratio=best["ensunc"] / best["xarray"])

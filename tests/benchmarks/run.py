"""Run the benchmarks of docs/performance.md: all of them, or those named."""

import argparse
import warnings

import analysis
import release
import scale
import torch
import training

from ensunc.measures.threads import threads
from ensunc.models.device import choose_device

BENCHMARKS = [
    analysis.decompose,
    analysis.compare,
    analysis.imports,
    training.heads,
    training.study,
    training.pipeline,
    scale.big_file,
    scale.big_table,
    release.lidc_members,
    release.second_release,
    release.demo,
    release.panel_score,
    release.photographs,
    release.decodings,
    release.wide_report,
    release.many_grades,
    release.findings,
]

if __name__ == "__main__":
    known = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(known))
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(threads())
    print(f"{threads()} threads, torch {torch.__version__}, {args.device}")
    for name in args.names or known:
        known[name](choose_device(args.device))

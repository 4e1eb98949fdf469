"""Timing and reporting, shared by the benchmarks."""

import time
import tracemalloc


def timed(function, repeats=1):
    """The best time of several calls, and the last result."""
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        best = min(best, time.perf_counter() - start)
    return best, result


def peak_bytes(function):
    """The most that Python and NumPy hold during a call, beyond what they held before."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def report(work, **figures):
    shown = (
        f"{k.replace('_', ' ')} {v:.3g}" if isinstance(v, float) else f"{k} {v}"
        for k, v in figures.items()
    )
    print(f"{work}: {', '.join(shown)}", flush=True)

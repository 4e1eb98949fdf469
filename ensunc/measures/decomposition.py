"""Decompose a measure of uncertainty into total, aleatoric and epistemic parts."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ensunc.measures.checks import Names, normalised, sum_tolerance
from ensunc.measures.spread import blocks, spread
from ensunc.measures.threads import threads

# Below this many values NumPy is done before the compiler has loaded.
COMPILED_FROM = 4_000_000


def decompose_array(
    p: np.ndarray,
    measure: str,
    values: np.ndarray | None = None,
    members: Names = None,
    cases: Names = None,
    exact: bool = False,
) -> np.ndarray:
    """Total, aleatoric and epistemic, as rows, of a (member, case, class) array.

    Entropy of a large float32 array is right to 1e-5, unless `exact` asks for float64 throughout.
    """
    parts = np.empty((3, p.shape[1]))
    large = measure == "entropy" and p.dtype == np.float32 and p.size >= COMPILED_FROM
    if large and not exact and _compiled_entropy(p, parts):
        return parts
    # Input that the compiled kernel refused also comes here, where the error names the bad value.
    for block in blocks(p.shape[1], len(p) * p.shape[2]):
        names = range(p.shape[1])[block] if cases is None else cases[block]
        q = normalised(p[:, block], members, names)
        parts[0, block] = spread(q.mean(0), measure, values)
        parts[1, block] = np.minimum(spread(q, measure, values).mean(0), parts[0, block])
    np.subtract(parts[0], parts[1], out=parts[2])
    return parts


def _compiled_entropy(p: np.ndarray, parts: np.ndarray) -> bool:
    from ensunc.measures import compiled

    members, cases, classes = p.shape
    kernel = compiled.few_classes if classes <= compiled.FEW_CLASSES else compiled.many_classes
    tolerance = sum_tolerance(classes)
    sums = np.empty(0, np.float32 if members <= 16 else float)  # Long float32 sums drift.

    def run(block: slice) -> bool:
        if p.flags.c_contiguous:
            piece, start = p, block.start
        else:
            piece, start = np.ascontiguousarray(p[:, block]), 0
        flat = piece.reshape(members, -1)
        flat.flags.writeable = False  # One compiled version then serves read-only input too.
        return kernel(flat, classes, start, tolerance, sums, *parts[:, block])

    with ThreadPoolExecutor(threads()) as pool:
        return all(pool.map(run, blocks(cases, members * classes, cells=1 << 21)))

"""How many threads the package's own parallel work may use."""

import os


def threads() -> int:
    """Return OMP_NUM_THREADS if it is set, and otherwise the cores that this process may use."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdigit() and int(requested):
        return int(requested)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

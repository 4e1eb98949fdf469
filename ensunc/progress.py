"""Progress bars, in terminals and notebooks but not in log files."""

import sys
import warnings
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm


def bar(total: int, description: str, unit: str, show: bool = True) -> "tqdm":
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Without ipywidgets, tqdm complains and falls back.
        from tqdm.auto import tqdm

    interactive = "ipykernel" in sys.modules or sys.stderr.isatty()
    return tqdm(
        total=total,
        desc=description,
        unit=unit,
        leave=False,
        miniters=0,
        disable=not (show and interactive),
    )

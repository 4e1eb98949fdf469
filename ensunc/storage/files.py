"""Find and read files that may be damaged, and compute fingerprints of their content."""

import hashlib
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ensunc.errors import InputError
from ensunc.hints import PathLike
from ensunc.storage import limits


def as_list(given: object) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def paths_in(given: object) -> list[PathLike]:
    """Return a path, or a list of paths, as a list. Anything else gives an empty list."""
    items = as_list(given)
    paths: list[PathLike] = [item for item in items if isinstance(item, str | os.PathLike)]
    return paths if len(paths) == len(items) else []


def existing(path: PathLike) -> Path:
    """Expand `~` in a path, and check that the path exists."""
    expanded = Path(path).expanduser()
    if not expanded.exists():
        raise InputError(f"{expanded} does not exist. Check the path.")
    return expanded


def to_json(value: object, indent: int | None = None) -> str:
    def convert(item: object) -> object:
        if isinstance(item, np.ndarray | np.generic):
            return item.tolist()
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        raise InputError(f"A {type(item).__name__} cannot be saved. Use text, numbers or lists.")

    return json.dumps(value, default=convert, indent=indent)


def damaged(path: PathLike, cause: object) -> InputError:
    return InputError(
        f"{path} is damaged, cut short or of another kind ({cause}). Copy or write it again."
    )


def open_zip(path: PathLike) -> zipfile.ZipFile:
    """Open a zip, NPZ or XLSX file, unless it would unpack to an implausible size."""
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise damaged(path, error) from error
    size = sum(entry.file_size for entry in archive.infolist())
    plausible_size = max(2**30, limits.PACKING_RATIO * os.path.getsize(path))
    limit = min(limits.UNPACKED_BYTES, plausible_size)
    if size > limit:
        archive.close()
        raise InputError(
            f"{path} unpacks to {size / 2**30:,.1f} GiB, past the limit of {limit / 2**30:,.1f} "
            "GiB for this file. If that is right, unpack it yourself or split it."
        )
    return archive


def read_arrays(path: PathLike, only: tuple[str, ...] | None = None) -> dict[str, np.ndarray]:
    """Read the arrays of an .npy or .npz file. Pickled objects can run code, and are refused."""
    file = existing(path)
    if zipfile.is_zipfile(file):
        open_zip(path).close()  # This checks the unpacked size.
    try:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"array": loaded}
        with loaded:
            return {key: loaded[key] for key in loaded.files if only is None or key in only}
    except Exception as error:  # Each decompressor raises different errors.
        if "allow_pickle" in str(error) and "Object" in str(error):
            raise InputError(
                f"{path} holds pickled objects, which could run code. Save ids as text, with "
                "np.asarray(ids, dtype=str)."
            ) from error
        raise damaged(path, str(error).split(".")[0]) from error


def file_digests(given: object) -> list[str]:
    """Return a fingerprint of each of these files, and of each file in these folders."""
    files: list[Path] = []
    for name in paths_in(given):
        path = Path(name).expanduser()
        files.extend(path.iterdir() if path.is_dir() else [path])
    digests = []
    for file in filter(Path.is_file, files):
        with open(file, "rb") as opened:  # The size and the first MiB are enough to identify it.
            head = np.frombuffer(opened.read(1 << 20), np.uint8)
        digests.append(digest(file.stat().st_size, head))
    return digests


def digest(*parts: object) -> str:
    """Return a short fingerprint of arrays and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind in "biuf":
            state.update(f"{part.dtype}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            state.update(to_json(part).encode())
    return state.hexdigest()[:20]

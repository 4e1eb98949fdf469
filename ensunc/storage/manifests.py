"""Read and write the JSON files of runs and ensembles, which have a format and a checksum."""

import json
from collections.abc import Mapping
from types import UnionType
from typing import Any

import numpy as np

from ensunc.errors import InputError
from ensunc.hints import PathLike
from ensunc.storage.files import damaged, digest, existing, to_json
from ensunc.storage.writing import atomic_write

_CHECKSUM = "checksum"
# Users may correct the path of their images by hand, so the checksum leaves it out.
_NOT_IN_CHECKSUM = (_CHECKSUM, "images")


def _checksum(stored: Mapping[str, object]) -> str:
    return digest({key: stored[key] for key in sorted(stored) if key not in _NOT_IN_CHECKSUM})


def write_json(value: Mapping[str, object], path: PathLike) -> None:
    stored = json.loads(to_json(value))
    stored[_CHECKSUM] = _checksum(stored)
    with atomic_write(path) as temporary:
        temporary.write_text(to_json(stored, indent=1), encoding="utf-8")


def check_format(stored: object, known: int, path: PathLike) -> None:
    if not isinstance(stored, int | np.integer) or stored < 1:
        raise damaged(path, f"its format version is {stored!r}")
    if stored > known:
        raise InputError(
            f"{path} has format {stored}, and this ensunc reads up to {known}. Upgrade ensunc."
        )


def read_json(
    path: PathLike, known_format: int, types: Mapping[str, type | UnionType | tuple[type, ...]]
) -> dict[str, Any]:
    """Read a file, and check that it has each key of `types` with a value of that type."""
    try:
        stored = json.loads(existing(path).read_text(encoding="utf-8"))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise damaged(path, error) from error
    check_format(stored.get("format") if isinstance(stored, dict) else None, known_format, path)
    needs_checksum = _CHECKSUM in stored or stored["format"] > 1
    if needs_checksum and stored.get(_CHECKSUM) != _checksum(stored):
        raise damaged(path, "its checksum is wrong")
    for key, expected in types.items():
        if key not in stored:
            raise damaged(path, f"it lacks {key!r}")
        if not isinstance(stored[key], expected):
            raise damaged(path, f"its {key} is {str(stored[key])[:40]}")
    return stored

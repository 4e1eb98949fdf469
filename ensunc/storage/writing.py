"""Write files atomically, clean up after killed writers, and lock against other processes."""

import errno
import os
import platform
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ensunc.errors import InputError
from ensunc.hints import PathLike
from ensunc.storage.files import digest

TEMPORARY = ".ensunc-tmp"
_ABANDONED_SECONDS = 24 * 3600
# The errors of a file system without locks. Cray's gives 524.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL, 524)
# The errors of a full disk or quota.
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block finishes without an error."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give the name of a file to write.")
    writer = f"{_machine_id()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
    temporary = target.with_name(f".{target.name[:100]}.{writer}{TEMPORARY}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned_files(target.parent)
        yield temporary
        with open(temporary, "rb+") as written:
            os.fsync(written.fileno())
        os.replace(temporary, target)
    except OSError as error:
        # An error from a full disk names no file. NumPy's has no errno either, only this text.
        disk_is_full = error.errno in DISK_FULL or "requested and" in str(error)
        if disk_is_full or error.filename in (temporary, str(temporary)):
            raise write_error(target, error.strerror or error) from error
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_error(path: PathLike, cause: object) -> OSError:
    return OSError(
        f"{path} could not be written ({cause}); an earlier file of that name is unchanged. "
        "Check the free space and permissions."
    )


def _machine_id() -> str:
    return digest(platform.node())[:6]


def remove_abandoned_files(folder: Path) -> None:
    """Remove the temporary files of writers that were killed."""
    for path in folder.glob(f".*{TEMPORARY}"):
        with suppress(OSError):
            if _is_abandoned(path):
                path.unlink()


def _is_abandoned(path: Path) -> bool:
    """Whether the process that `atomic_write` named in this temporary file has ended."""
    writer = path.name.removesuffix(TEMPORARY).rpartition(".")[2]
    machine, _, rest = writer.partition("-")
    process = rest.partition("-")[0]
    if not process.isdigit():  # In format 1, the name does not identify the writer.
        return True
    if machine != _machine_id() or os.name != "posix":  # The process cannot be looked up.
        return time.time() - path.stat().st_mtime > _ABANDONED_SECONDS
    try:
        os.kill(int(process), 0)  # Signal 0 only checks that the process exists.
    except ProcessLookupError:
        return True
    return False


@contextmanager
def locked(path: Path, doing: str, seconds: float = 1) -> Iterator[None]:
    """Hold a lock that the operating system drops when the process dies, however it dies.

    A file system without locks gets a marker file, which a killed process leaves behind.
    """
    import filelock

    path.touch()
    needs_marker = not has_locks(path)
    lock = filelock.SoftFileLock(f"{path}.marker") if needs_marker else filelock.FileLock(path)
    try:
        lock.acquire(timeout=seconds)
    except filelock.Timeout:
        message = f"Another process is {doing}. Wait for it, or stop it."
        if needs_marker:
            message += (
                f" If none is running, a killed one has left {lock.lock_file}: delete that file."
            )
        raise InputError(message) from None
    try:
        yield
    finally:
        lock.release()


def has_locks(file: Path) -> bool:
    """Whether the file's file system supports `flock`. On some clusters it does not."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        with open(file, "rb") as opened:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in _NO_LOCKS
    return True

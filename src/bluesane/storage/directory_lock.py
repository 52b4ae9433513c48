"""The lock that gives a directory one writer, among threads, processes and machines."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from bluesane._util.atomic_io import is_link_or_special
from bluesane.errors import BluesaneError

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

LOCK = ".lock"
_WINDOWS_LOCK_OFFSET = 2**30  # a locked range is unreadable, so it is beyond what a copy of the file reads

# The descriptors that hold this process's locks, by directory.
_lock_descriptors: dict[str, list[int]] = {}


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """The lock is released however the process ends. Some network drives do not support it.

    The directory's own lock excludes this machine's processes even if the lock file is replaced. The file's lock
    also excludes other machines.
    """
    key = os.path.normcase(directory.resolve())
    descriptors: list[int] = []
    if _lock_descriptors.setdefault(key, descriptors) is not descriptors:
        raise BluesaneError(f"another thread or call is writing to {directory}")

    def lock_path(path: Path, flags: int) -> None:
        descriptors.append(os.open(path, flags, 0o666))
        if not _try_lock(descriptors[-1]):
            raise BluesaneError(f"another process is writing to {directory}")

    try:
        try:
            if sys.platform != "win32":
                lock_path(directory, os.O_RDONLY)
            if is_link_or_special(directory / LOCK):
                (directory / LOCK).unlink()
            lock_path(directory / LOCK, os.O_WRONLY | os.O_CREAT)
        except OSError as error:
            raise BluesaneError(f"cannot write to {directory}: {error.strerror}") from None
        yield
    finally:
        while descriptors:
            _release_lock(descriptors.pop())
        _lock_descriptors.pop(key, None)


def _try_lock(descriptor: int) -> bool:
    """Return False only if another process holds the lock."""
    try:
        if sys.platform == "win32":
            os.lseek(descriptor, _WINDOWS_LOCK_OFFSET, os.SEEK_SET)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:  # a `lockf` lock would be released by closing any descriptor of the file, as a copy does
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True


def _release_lock(descriptor: int) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # a process that native code forked may share the descriptor
            fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


def _close_inherited_locks() -> None:
    """Close a forked child's descriptors, which would hold the locks after its parent is killed."""
    for descriptors in _lock_descriptors.values():
        while descriptors:
            os.close(descriptors.pop())
    _lock_descriptors.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_inherited_locks)

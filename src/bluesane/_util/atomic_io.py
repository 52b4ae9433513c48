"""Atomic file writes, which survive a crash, a full disk, and another program that has the file open.

On Windows and on network drives, an open file cannot be replaced, and may not be writable. Its new content then goes
to a pending file beside it, which bluesane reads instead until it can be committed.

Only `write_atomically` follows a link, since its path is one that the user named. The other functions never modify a
file through a symbolic or hard link, which a directory from elsewhere may contain.
"""

import contextlib
import errno
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import BinaryIO

from bluesane.errors import BluesaneError, log_warning

PathLike = str | os.PathLike[str]

PENDING_SUFFIX = ".bluesane-pending"
STAGING = ".bluesane-new.part"  # the directory of files that replace others together
COMMIT_MARKER = ".committed"  # once it exists in STAGING, the files there are the latest
REMOVED_SUFFIX = ".removed"  # of a tombstone in STAGING
LOCKED_REASON = "another program has it open"
RETRY_SECONDS = 0.2
RETRIES_BEFORE_WARNING = 10
_SHARING_VIOLATION = 32

# Called with each file's path and new content, before the file is replaced.
write_observer: ContextVar[Callable[[Path, bytes], None] | None] = ContextVar("write_observer", default=None)


def write_atomically(path: PathLike, data: bytes, *, may_defer: bool = False) -> None:
    """Replace the content of the user's `path`, which may be a link or a device. See `replace_file` for `may_defer`."""
    target = Path(path).resolve()  # so that a symbolic link stays valid
    if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
        Path(path).write_bytes(data)
        return
    with report_errors_as(path):
        replace_file(target, data, may_defer=may_defer and not os.path.islink(path))


def replace_file(path: Path, data: bytes, *, may_defer: bool = False, sync: bool = True) -> None:
    """Replace `path` itself, even if it is a link. If it is locked, `may_defer` writes a pending file."""
    if observer := write_observer.get():
        observer(path, data)
    with report_errors_as(path), use_temporary_file(path) as temporary:
        with open(temporary, "xb", opener=partial(os.open, mode=_get_permissions(path))) as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        if may_defer:
            move_file(temporary, path)
        else:
            commit_temporary_file(temporary, path)


@contextlib.contextmanager
def use_temporary_file(path: Path) -> Iterator[Path]:
    """Yield an unused path beside `path`, and delete its file on exit."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_native_id()}.part")
    _delete(temporary)  # the name is predictable, so a link may have it
    try:
        yield temporary
    finally:
        with contextlib.suppress(OSError):
            _delete(temporary)


def commit_temporary_file(temporary: Path, path: Path) -> None:
    """Move `temporary` to `path`. Raise PermissionError if `path` is locked."""
    _copy_permissions(path, temporary)
    if not _try_replace(temporary, path):
        raise PermissionError(errno.EACCES, LOCKED_REASON, os.fspath(path))
    _delete(_get_pending_path(path))


def write_in_place(path: str, data: bytes) -> None:
    """Write `path` without the flush to disk that truncating or replacing a file causes, if its size is unchanged."""

    def write_content() -> None:
        with open(path, "r+b") as file:
            file.write(data)

    status = _read_status(path)
    is_reusable = status and _is_unshared(status) and status.st_size == len(data) and _find_writable(path) == path
    if not (is_reusable and try_unless_locked(write_content, path)):
        replace_file(Path(path), data, may_defer=True, sync=False)


def open_to_append(path: PathLike) -> BinaryIO:
    """Open `path`, or its pending file, for appending and reading. A hard link is first replaced by a copy."""
    latest = _find_writable(path)
    if is_link_or_special(latest):
        check_appendable(latest)
        replace_file(Path(path), Path(latest).read_bytes(), may_defer=True)
        latest = _find_writable(path)
    try:
        return open(latest, "a+b")
    except OSError as error:
        if not is_lock_error(error, latest):
            raise
    if latest != (pending := _get_pending_path(path)):
        _retry_while_locked(lambda: replace_file(Path(pending), Path(path).read_bytes()), path)
    _retry_while_locked(lambda: open(pending, "ab").close(), pending)
    return open_to_append(path)


def check_appendable(path: PathLike) -> None:
    """Reject a symbolic link. Replacing it by a copy could put a private file in a directory that is shared."""
    if (status := _read_status(path)) and not stat.S_ISREG(status.st_mode):
        file_type = "a symbolic link" if stat.S_ISLNK(status.st_mode) else "not a regular file"
        raise BluesaneError(f"cannot append to {path}, which is {file_type}; replace it with a regular file")


def is_link_or_special(path: PathLike) -> bool:
    """Return whether `path` exists, and is anything but a regular file with one name."""
    return (status := _read_status(path)) is not None and not _is_unshared(status)


def move_file(source: Path, target: Path) -> None:
    """Move `source` to `target`, or to its pending file if `target` is locked."""
    _copy_permissions(target, source, stat.S_IWUSR)  # a journal must remain appendable
    pending = _get_pending_path(target)
    if _find_writable(target) == pending or not try_unless_locked(partial(os.replace, source, target), target):
        _retry_while_locked(partial(os.replace, source, pending), pending)
        _try_replace(pending, target)


def remove_file(path: Path) -> bool:
    """Delete `path` and its pending file. Return False if another program has locked either."""
    return _delete(_get_pending_path(path)) and _delete(path)


def resolve_pending(path: PathLike) -> str:
    """Return the file that has the latest content of `path`. It does not exist if `path` is due to be removed."""
    directory, name = os.path.split(path)
    if has_committed_files(directory):
        staged = os.path.join(directory, STAGING, name)
        if os.path.isfile(staged) or os.path.isfile(staged + REMOVED_SUFFIX):
            return staged
    return _find_writable(path)


def has_committed_files(directory: PathLike) -> bool:
    """Return whether the staging directory of `directory` is complete, and its files have yet to be moved."""
    staging = os.path.join(directory, STAGING)
    return os.path.isfile(os.path.join(staging, COMMIT_MARKER)) and not is_directory_link(staging)


def is_directory_link(path: PathLike) -> bool:
    return os.path.islink(path) or os.path.isjunction(path)


def is_saved_file(path: PathLike) -> bool:
    """Return whether `path` is a file, counting pending and committed changes."""
    return os.path.isfile(resolve_pending(path)) or os.path.isfile(resolve_pending(path))  # a writer may have moved it


def read_latest(path: PathLike, size: int = -1) -> bytes:
    """Return the latest content of `path`, or its first `size` bytes."""
    with contextlib.suppress(FileNotFoundError), open(resolve_pending(path), "rb") as file:
        return file.read(size)
    with open(resolve_pending(path), "rb") as file:  # a writer may have moved it
        return file.read(size)


def is_entry_name(name: str) -> bool:
    """Return whether `name` refers to an entry within a directory, and not to that directory or another."""
    return name not in ("", os.curdir, os.pardir) and Path(name).name == name


@contextlib.contextmanager
def commit_pending_on_exit(directory: Path) -> Iterator[None]:
    """On exit, move each pending file in `directory` to its target, unless that is still locked."""
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # a pending file that remains is still read
            for name in os.listdir(directory):
                target_name = name.removesuffix(PENDING_SUFFIX)
                is_pending = target_name != name and is_entry_name(target_name) and (directory / name).is_file()
                if is_pending and not _try_replace(directory / name, path := directory / target_name):
                    log_warning(f"{path} is out of date, since {LOCKED_REASON}; bluesane reads {name} instead")


def try_unless_locked(action: Callable[[], object], path: PathLike) -> bool:
    """Call `action`, and return False if it fails because another program has locked `path`."""
    try:
        action()
    except OSError as error:
        if not is_lock_error(error, path):
            raise
        return False
    return True


def is_locked(path: Path) -> bool:
    """Return whether another program, such as a spreadsheet, prevents writing to `path`."""
    try:
        if path.is_file() and not is_link_or_special(path):
            open(path, "ab").close()
    except OSError as error:
        return is_lock_error(error, path)
    return False


def is_lock_error(error: OSError, path: PathLike) -> bool:
    """Return whether `error` is caused by another program's lock, and not by missing permissions."""
    return getattr(error, "winerror", None) == _SHARING_VIOLATION or (
        error.errno in (errno.EACCES, errno.EBUSY)
        and os.path.isfile(path)
        and all(os.access(entry, os.W_OK) for entry in (path, Path(path).parent))
    )


@contextlib.contextmanager
def report_errors_as(path: PathLike) -> Iterator[None]:
    """Make an OSError name `path`. Otherwise it names no file if the disk is full, or names a temporary file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _get_pending_path(path: PathLike) -> str:
    return os.fspath(path) + PENDING_SUFFIX


def _find_writable(path: PathLike) -> str:
    """Return the pending file of `path` if it has one, and otherwise `path`."""
    return pending if os.path.isfile(pending := _get_pending_path(path)) else os.fspath(path)


def _read_status(path: PathLike) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None


def _is_unshared(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_nlink <= 1


def _get_permissions(path: Path) -> int:
    """Return the permissions of the regular file at `path`, or those of a new file before the umask applies."""
    status = _read_status(path)
    return status.st_mode & 0o777 if status and stat.S_ISREG(status.st_mode) else 0o666


def _copy_permissions(source: Path, target: Path, extra_bits: int = 0) -> None:
    if os.path.isfile(source) and not os.path.islink(source):
        with contextlib.suppress(OSError):  # CIFS and vfat reject chmod
            target.chmod(_get_permissions(source) | extra_bits)


def _try_replace(source: PathLike, target: Path) -> bool:
    """Replace `target`, or else copy over it, which a program that only reads it allows."""
    if try_unless_locked(partial(os.replace, source, target), target):
        return True
    if is_link_or_special(target):
        return False
    import shutil  # slow to import, and rarely needed

    if is_copied := try_unless_locked(partial(shutil.copyfile, source, target), target):
        _delete(source)
    return is_copied


def _delete(path: PathLike) -> bool:
    return not os.path.lexists(path) or try_unless_locked(partial(os.unlink, path), path)


def _retry_while_locked(action: Callable[[], object], path: PathLike) -> None:
    """Repeat `action` until it succeeds. The lock usually belongs to a virus scanner or a backup, and is brief."""
    retry_count = 0
    while not try_unless_locked(action, path):
        time.sleep(RETRY_SECONDS)
        if (retry_count := retry_count + 1) == RETRIES_BEFORE_WARNING:
            log_warning(f"waiting for {path}, since {LOCKED_REASON}")

"""The log in a run's or study's directory, which receives what a JavaSANE domain prints.

The file is created by the first write. Workers append to it too, so each write opens it again.
"""

import contextlib
import itertools
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TextIO

LOG_NAME = "domain.log"
HEADER = b"# What the domain printed. Written by bluesane.\n"
BUFFER_CHARACTERS = 2**13
_NULL_PATH = Path(os.devnull)
_OPEN_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT
for _name in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"):
    _OPEN_FLAGS |= getattr(os, _name, 0)

# The process id excludes a forked worker, which would otherwise keep the value that it inherited.
_active_log: ContextVar[tuple[int, Path] | None] = ContextVar("active_log", default=None)
_active_writer: ContextVar[_LogWriter | None] = ContextVar("active_writer", default=None)
_router_lock = threading.Lock()
_router_user_count = 0


def get_log_path() -> Path | None:
    """Return the log of the directory that this thread is writing, or None."""
    active = _active_log.get()
    return active[1] if active is not None and active[0] == os.getpid() else None


def is_log(path: Path) -> bool:
    """Return whether `path` is a log that bluesane wrote, and not a link or a user's file."""
    if not (path.match("domain*.log") and os.path.lexists(path) and _is_unlinked_file(path.lstat())):
        return False
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read(len(HEADER)) == HEADER
    return False


def _is_unlinked_file(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_nlink <= 1


def use_log(directory: Path) -> contextlib.AbstractContextManager[None]:
    """Within the block, `get_log_path` returns the log of `directory`."""
    return _use_log_path(_choose_log_path(directory))


def discard_log() -> contextlib.AbstractContextManager[None]:
    """Within the block, what a domain prints is discarded."""
    return _use_log_path(_NULL_PATH)


@contextlib.contextmanager
def _use_log_path(path: Path) -> Iterator[None]:
    previous = _active_log.get()
    _active_log.set((os.getpid(), path))
    try:
        yield
    finally:
        _active_log.set(previous)


@contextlib.contextmanager
def replace_log(directory: Path, keeps_previous_results: Callable[[], bool]) -> Iterator[None]:
    """Start a new log. The previous one returns if, on exit, the results that it belongs to were not replaced."""
    path = _choose_log_path(directory)
    previous = path.with_stem(f"{path.stem}.previous")
    if not path.exists() or (os.path.lexists(previous) and not is_log(previous)):
        yield
        return
    path.replace(previous)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if keeps_previous_results():
                previous.replace(path)
            else:
                previous.unlink()


def _choose_log_path(directory: Path) -> Path:
    """Return domain.log, or domain-2.log and so on if that is a link or a user's file."""
    names = itertools.chain([LOG_NAME], (f"domain-{number}.log" for number in itertools.count(2)))
    return next(path for name in names if not os.path.lexists(path := directory / name) or is_log(path))


def append_to_log(path: Path, data: bytes) -> None:
    """Append `data` in one write. If the log cannot be written, as on another machine, `data` goes to stderr."""
    if not data or path == _NULL_PATH:
        return
    try:
        if path.is_symlink():  # Windows has no O_NOFOLLOW
            raise OSError
        with open(os.open(path, _OPEN_FLAGS, 0o666), "ab", buffering=0) as file:
            if not _is_unlinked_file(status := os.fstat(file.fileno())):
                raise OSError
            file.write(data if status.st_size else HEADER + data)
    except OSError:
        stream = sys.stderr.original if isinstance(sys.stderr, _Router) else sys.stderr
        stream.write(data.decode(errors="replace"))


class _LogWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._parts: list[str] = []
        self._size = 0

    def write(self, text: str) -> int:
        self._parts.append(text)
        self._size += len(text)
        if self._size >= BUFFER_CHARACTERS and text.endswith("\n"):
            self.flush()
        return len(text)

    def flush(self) -> None:
        text = "".join(self._parts)
        self._parts = []
        self._size = 0
        append_to_log(self._path, text.encode(errors="backslashreplace"))


class _Router:
    """A standard stream that writes to the calling thread's log, if it has one."""

    def __init__(self, original: TextIO) -> None:
        self.original = original

    def write(self, text: str) -> int:
        return (_active_writer.get() or self.original).write(text)

    def flush(self) -> None:
        (_active_writer.get() or self.original).flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)


@contextlib.contextmanager
def redirect_to_log(path: Path | None) -> Iterator[None]:
    """Send this thread's `sys.stdout` and `sys.stderr` to the log at `path`, unless that is None.

    `contextlib.redirect_stdout` would also redirect other threads, which may be running other tasks.
    """
    if path is None:
        yield
        return
    writer = _LogWriter(path)
    token = _active_writer.set(writer)
    _update_routers(+1)
    try:
        yield
    finally:
        _update_routers(-1)
        _active_writer.reset(token)
        writer.flush()


def _update_routers(user_count_change: int) -> None:
    global _router_user_count
    with _router_lock:
        _router_user_count += user_count_change
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            original = stream.original if isinstance(stream, _Router) else stream
            setattr(sys, name, _Router(original) if _router_user_count and original is not None else original)

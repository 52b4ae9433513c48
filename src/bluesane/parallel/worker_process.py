"""How a local worker process starts: whether it can be forked, its environment, and its signal handlers."""

import faulthandler
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, chdir, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

PARENT_POLL_INTERVAL = 0.2  # seconds
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PR_SET_PDEATHSIG = 1
_STDERR_FILENO = 2


def can_start_workers() -> bool:
    """Return False in a daemonic process, such as a worker of Dask or `multiprocessing.Pool`: it has no children."""
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is None or not multiprocessing.current_process().daemon


def is_worker_process() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and multiprocessing.parent_process() is not None


def can_fork() -> bool:
    """Return whether this process has no thread whose locks a fork would inherit, and is not itself a worker."""
    if sys.platform != "linux" or threading.active_count() > 1 or is_worker_process():
        return False
    with suppress(OSError):
        return b"/libjvm.so" not in Path("/proc/self/maps").read_bytes()  # `threading` does not count a JVM's threads
    return False


def make_import_environment() -> dict[str, str]:
    """Return the variables under which a new interpreter searches no directory that this one does not."""
    entries = map(os.path.abspath, os.environ["PYTHONPATH"].split(os.pathsep)) if os.environ.get("PYTHONPATH") else ()
    return {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(entry for entry in entries if entry in sys.path)}


def hide_working_directory() -> AbstractContextManager[None]:
    """Within the block, a new interpreter does not import from the working directory, even under the option -E."""
    return chdir(os.path.dirname(os.__file__)) if _ignores_safe_path_variable() else nullcontext()


def _ignores_safe_path_variable() -> bool:
    return bool(sys.flags.ignore_environment and not sys.flags.safe_path)


def start_resource_trackers() -> None:
    """Start the helper processes of loky. It would start them with the working directory on their import path."""
    import multiprocessing.resource_tracker

    import loky.backend.resource_tracker

    environment = make_import_environment()
    original = {name: os.environ.get(name) for name in environment}
    try:
        _update_environment(environment)
        with hide_working_directory():
            loky.backend.resource_tracker.ensure_running()
            if os.name == "posix":
                multiprocessing.resource_tracker.ensure_running()
    finally:
        _update_environment(original)


def _update_environment(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def defer_stop_signals() -> Iterator[None]:
    """Block SIGINT and SIGTERM. A new process inherits the mask, until `initialize_worker` clears it."""
    if sys.platform == "win32":
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class ParentState(NamedTuple):
    """What a worker needs to know of the process that starts it."""

    pid: int
    is_main_thread: bool
    import_path: list[str]
    environment: Mapping[str, str | None]  # the variables that `make_import_environment` overrides
    hidden_directory: str | None  # the working directory, if `hide_working_directory` leaves it

    @classmethod
    def capture(cls) -> ParentState:
        environment = {name: os.environ.get(name) for name in make_import_environment()}
        directory = os.getcwd() if _ignores_safe_path_variable() else None
        is_main_thread = threading.current_thread() is threading.main_thread()
        return cls(os.getpid(), is_main_thread, list(sys.path), environment, directory)


def initialize_worker(parent: ParentState) -> None:
    """Import as the parent does, leave Ctrl-C to it, exit quietly on SIGTERM, and do not outlive it."""
    from loky import process_executor

    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf  # or loky replaces a worker that grows, and its state is lost
    sys.path[:] = parent.import_path
    if parent.hidden_directory is not None:
        os.chdir(parent.hidden_directory)
    _update_environment(parent.environment)  # for the processes that a task starts
    if "PYTHONFAULTHANDLER" not in os.environ:
        faulthandler.enable(_STDERR_FILENO)  # loky would pass `sys.stderr`, which has no descriptor if it is redirected
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # a fork inherits its parent's handler
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    if sys.platform == "linux" and parent.is_main_thread:
        import ctypes

        # This kills even a task that holds the GIL. It follows the thread that started the worker, not its process.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    threading.Thread(target=_exit_with_parent, args=(parent.pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    if sys.platform == "win32":  # where an orphan's parent id does not change
        import _winapi

        _winapi.WaitForSingleObject(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent_pid), _winapi.INFINITE)
    else:
        while os.getppid() == parent_pid:
            time.sleep(PARENT_POLL_INTERVAL)
    os._exit(1)

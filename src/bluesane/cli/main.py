"""The `bluesane` command. Each subcommand is a module with `configure(parser)` and `execute(arguments) -> status`."""

import argparse
import contextlib
import gc
import importlib
import io
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from bluesane._version import __version__
from bluesane.cli import EXIT_INTERRUPTED, EXIT_USER_ERROR
from bluesane.errors import BluesaneError, is_user_error, make_unknown_name_error

COMMANDS = {
    "run": "evolve a network for a task",
    "resume": "resume a saved run, study or replication",
    "compare": "compare algorithms or settings over many seeds and tasks",
    "report": "make tables of saved studies, and of other programs' results",
    "replicate": "repeat a paper's experiments",
    "javasane": "run as JavaSANE 1.2 does",
    "play": "record and animate one episode of policies or other controllers",
    "evaluate": "score policies or other controllers on held-out episodes",
    "plot": "draw a saved run or study",
    "export": "write a policy as JSON, ONNX, C or JavaSANE's .bin",
    "list": "show the tasks, the algorithms and their settings",
    "info": "show the version, kernel variant and threads",
}
SIGTERM_DEBOUNCE_SECONDS = 5  # a second SIGTERM within this time is the copy sent to the process group
BLAS_TIMEOUT_VARIABLE = "OPENBLAS_THREAD_TIMEOUT"  # an idle thread spins for 2 ** value cycles before it sleeps
BLAS_TIMEOUT = "22"  # about 2 ms; by default each thread spins for a tenth of a second as soon as NumPy is imported


class Parser(argparse.ArgumentParser):
    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        """Add the argument through its group, since the parser would import what formats help text to check it."""
        group = self._optionals if names[0].startswith("-") else self._positionals
        return group.add_argument(*names, **options)

    def error(self, message: str) -> NoReturn:
        raise BluesaneError(f"{message} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller; the next file opened would get its descriptor
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a user's label may not be encodable in the locale
    try:
        with _handle_sigterm():
            status = _run_command(list(sys.argv[1:] if argv is None else argv), owns_process=argv is None)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        print("bluesane: interrupted", file=sys.stderr)
        return EXIT_INTERRUPTED
    except BluesaneError as error:
        message = str(error)
    except (OSError, MemoryError) as error:
        if is_user_error(error):
            raise
        if isinstance(error, BrokenPipeError):  # as in `bluesane list | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        if isinstance(error, MemoryError):
            message = "out of memory; try a smaller population or hidden layer"
        else:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    print(f"bluesane: error: {message}", file=sys.stderr)
    return EXIT_USER_ERROR


@contextlib.contextmanager
def _handle_sigterm() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGTERM, which clusters send, unless the caller ignores or handles the signal."""
    owner_pid = os.getpid()
    ignore_until = 0.0

    def raise_interrupt(signal_number: int, frame: object) -> None:
        nonlocal ignore_until
        if os.getpid() != owner_pid:  # a process that a task forked must terminate
            signal.signal(signal_number, signal.SIG_DFL)
            signal.raise_signal(signal_number)
        elif time.monotonic() >= ignore_until:
            ignore_until = time.monotonic() + SIGTERM_DEBOUNCE_SECONDS
            raise KeyboardInterrupt

    with contextlib.ExitStack() as stack:
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            with contextlib.suppress(ValueError):  # only the main thread can have a handler
                stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, raise_interrupt))
        yield


@contextlib.contextmanager
def _reduce_import_cost() -> Iterator[None]:
    """Exclude the imported modules from garbage collection, and shorten the busy-wait of NumPy's BLAS threads."""
    with contextlib.ExitStack() as stack:
        if BLAS_TIMEOUT_VARIABLE not in os.environ:
            os.environ[BLAS_TIMEOUT_VARIABLE] = BLAS_TIMEOUT
            stack.callback(os.environ.pop, BLAS_TIMEOUT_VARIABLE)  # OpenBLAS has read it; no child process inherits it
        gc.disable()  # modules are never garbage, and scanning them costs a tenth of a short run
        stack.callback(gc.enable)
        yield
        gc.freeze()


def _run_command(argv: list[str], *, owns_process: bool) -> int:
    name = argv[0] if argv else "--help"
    if name in ("-h", "--help", "help"):
        commands = "".join(f"  {command:<11}{summary}\n" for command, summary in COMMANDS.items())
        print(f"usage: bluesane COMMAND [--help] ...\n\n{commands}\nTry: bluesane run double-pole")
        return 0
    if name == "--version":
        print(f"bluesane {__version__}")
        return 0
    if name not in COMMANDS:
        raise make_unknown_name_error("command", name, COMMANDS)
    with _reduce_import_cost() if owns_process else contextlib.nullcontext():
        command = importlib.import_module(f"bluesane.cli.{name}")
    parser = Parser(prog=f"bluesane {name}", description=COMMANDS[name], allow_abbrev=False)
    command.configure(parser)
    status: int = command.execute(parser.parse_intermixed_args(argv[1:]))
    return status

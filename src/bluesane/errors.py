"""The error that bad input raises, and the wording that errors and notices share."""

import importlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType


class BluesaneError(ValueError):
    """A mistake in the user's input. The message names the cause."""


class PoolUnavailableError(BluesaneError):
    """The scheduler or its last worker is gone, so no call can finish."""


class BudgetExhaustedError(Exception):
    """No further episode may start."""


def make_unknown_name_error(category: str, name: object, known: Iterable[str]) -> BluesaneError:
    """Return the error for a name that is not among the `known` ones, which suggests the nearest of them."""
    import difflib

    options = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), options, n=1, cutoff=0.5)
    hint = f"did you mean {options[nearest[0]]!r}?" if nearest else f"choose from {', '.join(options.values())}"
    return BluesaneError(f"unknown {category} {name!r}; {hint}")


def import_extra(module: str, extra: str | None, package: str | None = None) -> ModuleType:
    """Import an optional dependency, or say how to install it. `package` is its name for pip, if that differs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = package or module.partition(".")[0]
        alternative = f", or install bluesane with its [{extra}] extra" if extra else ""
        raise BluesaneError(f"this needs {package}: run `pip install {package}`{alternative}") from error


def attach_to_error(error: BaseException, **values: object) -> None:
    """Let an exception carry values, such as the results so far. They are pickled with it, as from a worker."""
    vars(error).update(values)


def log_warning(message: str) -> None:
    """Log a message. `warnings.warn` is not used, since a filter could make it raise between two writes."""
    import logging

    logging.getLogger("bluesane").warning("bluesane: %s", message)


def format_resume_hint(directory: str | os.PathLike[str]) -> str:
    """Return the command that resumes `directory`, quoted for this system's shell."""
    import shlex

    argument = os.fspath(directory)
    argument = os.path.join(os.curdir, argument) if argument.startswith("-") else argument
    if sys.platform != "win32":
        argument = shlex.quote(argument)
    elif re.search(r"[^\w.:/\\-]", argument):  # neither cmd nor Python would remove single quotes
        argument = '"{}"'.format(re.sub(r"\\+$", "/", argument))  # a last backslash would escape the quote
    return f"go on with `bluesane resume {argument}`"


@contextmanager
def mark_user_errors() -> Iterator[None]:
    """Mark the exceptions of a user's code, so that the command line shows their tracebacks."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, BluesaneError):
            attach_to_error(error, is_user_error=True)
        raise


def is_user_error(error: BaseException) -> bool:
    return getattr(error, "is_user_error", False)

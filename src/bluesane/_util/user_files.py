"""Executing a user's Python file."""

import atexit
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from bluesane.errors import BluesaneError, mark_user_errors

FILE_MODULE = "__bluesane_task__"


def run_file(path: str) -> Mapping[str, Any]:
    """Return the names that a file defines. Like a script it can import files beside it, but it is not `__main__`."""
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise BluesaneError(f"there is no file {path}")
    add_to_import_path(str(file.parent))
    module = sys.modules[FILE_MODULE] = ModuleType(FILE_MODULE)  # dataclasses look it up there
    module.__file__ = str(file)
    names = vars(module)
    # Kept until exit, and then cleared as a module is: the cycle collector would close open logs without a flush.
    atexit.register(names.clear)
    try:
        with mark_user_errors():
            exec(compile(file.read_bytes(), file, "exec"), names)
    finally:
        sys.modules.pop(FILE_MODULE, None)  # so that cloudpickle sends the file's functions to workers by value
    return names


def add_to_import_path(directory: str) -> None:
    if directory not in sys.path:
        sys.path.insert(0, directory)

"""What both paths need to know of a user's source: locations, names and helper functions."""

import inspect
import linecache
import os
import sys
from typing import Any

_PACKAGE_DIRECTORY = os.path.dirname(__file__)
_STANDARD_DIRECTORY = os.path.dirname(inspect.__file__)
RANDOM_MODULES = ("numpy.random", "random")


def is_user_location(location: Any) -> bool:
    """Return whether a numba `Loc` is outside this package."""
    return not location.filename.startswith(_PACKAGE_DIRECTORY)


def format_location(filename: str, line: int) -> str:
    text = linecache.getline(filename, line).strip()
    return f"{os.path.basename(filename)}, line {line}" + (f": {text}" if text else "")


def get_python_function(value: Any) -> Any:
    """Return the Python function of a plain or `numba.njit` function, and otherwise None."""
    function = value.py_func if type(value).__name__ == "CPUDispatcher" else value
    return function if inspect.isfunction(function) else None


def get_variable_name(function_ir: Any, variable: Any) -> str:
    """Return the name in the source of a variable of numba's IR."""
    if not variable.is_temp:
        return str(variable.unversioned_name)
    definition = function_ir._definitions[variable.name][0]
    if type(definition).__name__ in ("Global", "FreeVar"):
        return str(definition.name)
    return str(definition.attr) if getattr(definition, "op", None) == "getattr" else "an array"


def format_exception(exception_type: type, arguments: Any) -> str:
    text = " ".join(argument for argument in arguments or () if isinstance(argument, str))
    return f"{exception_type.__name__}: {text}" if text else exception_type.__name__


def is_library_member(value: Any) -> bool:
    """Return whether a module, a function or a class belongs to Python itself, NumPy, SciPy or numba."""
    # A name proves nothing: a user's file may have that of a standard module, and `functools.wraps` copies one.
    name = str(value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None))
    if inspect.ismodule(value):
        is_genuine = sys.modules.get(name) is value
    elif inspect.isfunction(value):
        name = str(value.__globals__.get("__name__"))
        is_genuine = value.__globals__ is getattr(sys.modules.get(name), "__dict__", None)
    elif isinstance(value, type):
        is_genuine = getattr(sys.modules.get(name), value.__name__, None) is value
    else:
        is_genuine = True
    package = name.partition(".")[0]
    if package in sys.stdlib_module_names:
        path = getattr(sys.modules.get(package), "__file__", None)
        return is_genuine and (path is None or not path.endswith(".py") or path.startswith(_STANDARD_DIRECTORY))
    return is_genuine and package in ("numpy", "scipy", "numba")

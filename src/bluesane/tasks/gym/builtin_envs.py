"""Detects whether an environment runs only the unmodified code of Gymnasium and of this package."""

import functools
import importlib.util
import inspect
import io
import sys
import types
from typing import Any

import cloudpickle
import numpy as np

# The packages that a pickle of Gymnasium's own environments and wrappers refers to.
_LIBRARIES = {"gymnasium", "bluesane", "numpy", "cloudpickle", "builtins", "collections", "functools", "types"}
_RENDERING_MODULE = "gymnasium.wrappers.rendering"  # its wrappers open windows and write files
MAX_DEPTH = 8  # of nested containers, which may be cyclic


class _ModuleCollector(cloudpickle.Pickler):  # type: ignore[misc]
    """Collects the module names of the classes and functions that an object refers to."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.module_names: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if inspect.isclass(value) or inspect.isroutine(value):
            self.module_names.add(getattr(value, "__module__", None) or "builtins")
        return super().reducer_override(value)


def is_builtin_code(*values: Any) -> bool:
    """Return whether the pickle of `values` holds no user code, and a new process would import the same code."""
    collector = _ModuleCollector()
    try:
        collector.dump(values)
    except Exception:  # a user's object may raise anything
        return False
    names = collector.module_names
    if _RENDERING_MODULE in names or any(name.partition(".")[0] not in _LIBRARIES for name in names):
        return False
    return all(_is_module_unmodified(name) for name in names if name.startswith(("gymnasium.envs.", "gymnasium.wrap")))


def describe_value(value: Any, depth: int = 0) -> Any:
    """Return a comparable form of data or of a function. Any other object is represented by its type's name."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, int | float | str | bytes | None):
        return value if value == value else "nan"
    if depth < MAX_DEPTH:
        if isinstance(value, list | tuple):
            return [describe_value(item, depth + 1) for item in value]
        if isinstance(value, dict):
            return {key: describe_value(item, depth + 1) for key, item in value.items()}
        if inspect.isfunction(value):
            cells = () if hasattr(value, "registry") else value.__closure__ or ()  # singledispatch holds a cache
            closure = [cell.cell_contents for cell in cells if cell != types.CellType()]
            return value.__code__, describe_value([value.__defaults__, closure], depth + 1)
    return (type(value).__qualname__,)


def _is_module_unmodified(name: str) -> bool:
    """Detect an assignment to a constant, function or class attribute, which a new process would not see."""
    actual = _describe_module(sys.modules[name])
    return all(actual.get(key) == value for key, value in _describe_original_module(name).items())


@functools.cache
def _describe_original_module(name: str) -> dict[str, Any]:
    if name == "gymnasium.envs.registration":  # its registry is meant to change, and a task has its own entry
        return {}
    spec: Any = sys.modules[name].__spec__
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return _describe_module(module)


def _describe_module(module: Any) -> dict[str, Any]:
    def describe_member(value: Any) -> Any:
        if not inspect.isclass(value):
            return describe_value(value)
        members = {key: member for key, member in vars(value).items() if key == "__init__" or not key.startswith("__")}
        return value.__qualname__, describe_value(members if value.__module__ == module.__name__ else None)

    return {name: describe_member(value) for name, value in vars(module).items() if not name.startswith("__")}

"""A digest of all that a function's compiled code depends on: its bytecode, its helpers and its constants."""

import dis
import enum
import hashlib
import inspect
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from bluesane.tasks.compiled.source import get_python_function, is_library_member

_ATOM_TYPES = (type(None), type(...), bool, int, float, complex, str, bytes, range, slice, np.dtype)


class _OpaqueValueError(Exception):
    """A value has state that cannot be read."""


def compute_fingerprint(function: Any) -> str | None:
    """Return the digest, or None if the function refers to a value whose state cannot be read."""
    names: set[str] = set()
    while True:  # a helper that is found late may name another attribute of a module that was found early
        hasher = _Hasher(names)
        try:
            hasher.add(function)
        except _OpaqueValueError, RecursionError:
            return None
        if hasher.found_names <= names:
            return hasher.digest.hexdigest()
        names |= hasher.found_names


class _Hasher:
    """Of modules, classes and instances, it reads the attributes in `names`: those that some bytecode mentions."""

    def __init__(self, names: set[str]) -> None:
        self.names = sorted(names)
        self.found_names: set[str] = set()
        self.digest = hashlib.sha256()
        self._visited: dict[int, tuple[int, Any]] = {}

    def _add_text(self, *parts: Any) -> None:
        self.digest.update(repr(parts).encode(errors="backslashreplace"))

    def _add_items(self, items: Iterable[Any]) -> None:
        for item in items:
            self.add(item)
        self._add_text("end")

    def _add_attributes(self, namespace: Any, names: Iterable[str]) -> None:
        self._add_items(part for name in names if name in namespace for part in (name, namespace[name]))

    def add(self, value: Any) -> None:
        self._add_text(type(value).__qualname__)
        if type(value) in _ATOM_TYPES or isinstance(value, np.dtype):
            self._add_text(value)
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            self._add_text(value.dtype, value.shape, value.strides)
            self.digest.update(value.tobytes())
        elif type(value) in (tuple, list):
            self._add_items(value)
        elif type(value) in (set, frozenset):
            self._add_items(sorted(value, key=repr))
        elif id(value) in self._visited:
            self._add_text(self._visited[id(value)][0])
        else:
            self._visited[id(value)] = len(self._visited), value
            self._add_object(value)

    def _add_object(self, value: Any) -> None:
        function = get_python_function(value)
        if isinstance(value, types.CodeType):
            self._add_code(value)
        elif function is not None and function is not value:
            signatures = [] if value._can_compile else value.nopython_signatures
            self._add_text(signatures, value.locals)
            self.add(function)
        elif inspect.ismodule(value):
            self._add_text(value.__name__)
            namespace = vars(value)
            if is_library_member(value):  # such as scipy.constants, whose values are revised
                namespace = {name: item for name, item in namespace.items() if isinstance(item, float)}
            self._add_attributes(namespace, self.names)
        elif inspect.ismethod(value):
            self._add_items([value.__func__, value.__self__])
        elif isinstance(value, type | np.ufunc | type(np.sum)) or inspect.isroutine(value):
            self._add_definition(value)
        elif isinstance(value, dict | types.MappingProxyType):
            self._add_items(value.items())
        elif isinstance(value, tuple):
            self._add_items([type(value), getattr(value, "_fields", None), *value])
        elif isinstance(value, enum.Enum):
            self._add_items([value.name, value.value])
        elif isinstance(value, property):
            self.add(value.fget)
        elif type(value).__module__.startswith("numba.core.types"):
            self._add_text(value)
        elif type(value).__name__ not in ("_tuplegetter", "member_descriptor"):  # the instance has these values
            self._add_instance(value)

    def _add_code(self, code: types.CodeType) -> None:
        self.found_names.update(code.co_names)
        self._add_text(code.co_code, code.co_exceptiontable, code.co_flags, code.co_argcount, code.co_kwonlyargcount)
        self._add_text(code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
        self._add_text(code.co_name, code.co_filename, code.co_firstlineno, code.co_linetable)  # errors quote lines
        self._add_items(code.co_consts)

    def _add_definition(self, value: Any) -> None:
        if isinstance(value, staticmethod | classmethod):
            self.add(value.__func__)
        elif is_library_member(value) and not getattr(value, "__closure__", None):
            self._add_text(value.__module__ if hasattr(value, "__module__") else "", value.__name__)
            if not (inspect.ismodule(owner := getattr(value, "__self__", None)) or owner is None):
                self.add(owner)
        elif isinstance(value, type):
            self._add_items([value.__name__, getattr(value, "_fields", None), getattr(value, "_field_defaults", None)])
            special_names = ("__getitem__", "__iter__", "__len__", "__bool__", "__getattr__", "__contains__")
            self._add_attributes(vars(value), [*self.names, *special_names])
            self._add_items(value.__bases__)
        elif inspect.isfunction(value):
            self._add_items([value.__code__, value.__defaults__, value.__kwdefaults__])
            self._add_items(_read_cell(cell) for cell in value.__closure__ or ())
            self._add_attributes(value.__globals__, _list_global_names(value.__code__))
        else:
            raise _OpaqueValueError

    def _add_instance(self, value: Any) -> None:
        bases = [base for base in type(value).__mro__ if base not in (object, types.SimpleNamespace)]
        if any(map(is_library_member, bases)) or not all(map(_is_python_class, bases)):
            raise _OpaqueValueError
        self.add(type(value))
        self._add_attributes(getattr(value, "__dict__", {}), self.names)
        slots = {name for base in bases for name in getattr(base, "__slots__", ())}
        self._add_items(getattr(value, name, None) for name in self.names if name in slots)


def _is_python_class(cls: type) -> bool:
    """An instance of an extension type may have state that is in neither its `__dict__` nor its slots."""
    return any(name in vars(cls) for name in ("__firstlineno__", "__dict__", "__slots__"))


def _read_cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it is not assigned yet
        raise _OpaqueValueError from None


def _list_global_names(code: types.CodeType) -> list[str]:
    names = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    nested = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return names + [name for constant in nested for name in _list_global_names(constant)]

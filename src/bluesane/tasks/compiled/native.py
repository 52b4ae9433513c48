"""A user's compiled function: its address in this process, and how it is pickled."""

import ctypes
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from bluesane.errors import BluesaneError, import_extra

_DOUBLE_POINTER = ctypes.POINTER(ctypes.c_double)
_EQUIVALENT_TYPES = {ctypes.c_void_p: _DOUBLE_POINTER, ctypes.c_int64: ctypes.c_uint64}  # passed in the same way
_compiled_cache: dict[bytes, NativeFunction] = {}  # a worker compiles a function once, however often it is sent


class Signature(NamedTuple):
    """The signature of a function in plugin.pxd."""

    name: str
    numba: str
    cython: str  # a pattern for the name of a capsule
    arguments: tuple[Any, ...]


RESET = Signature(
    "reset",
    "int32(CPointer(float64), CPointer(float64), uint64)",
    r"int \(double \*, double \*, [\w ]+\)",
    (_DOUBLE_POINTER, _DOUBLE_POINTER, ctypes.c_uint64),
)
STEP = Signature(
    "step",
    "int32(CPointer(float64), CPointer(float64), CPointer(float64), CPointer(float64))",
    r"int \(double \*, double( const)? \*, double \*, double \*\)",
    (_DOUBLE_POINTER,) * 4,
)
SIGNATURES = {signature.name: signature for signature in (RESET, STEP)}


class NativeFunction:
    """Wraps a numba cfunc, a ctypes function, a Cython capsule or an address."""

    def __init__(self, function: Any, role: str) -> None:
        self.role = role
        self.token = os.urandom(16)
        signature = SIGNATURES[role]
        self.function = function  # keeps the code alive
        self.address = _get_address(function, signature)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NativeFunction) and other.address == self.address

    def __hash__(self) -> int:
        return self.address

    def __repr__(self) -> str:
        return f"<compiled {self.role} function>"

    def __deepcopy__(self, memo: Any) -> NativeFunction:
        return self

    def __reduce__(self) -> tuple[Callable[..., NativeFunction], tuple[Any, ...]]:
        function = self.function
        if hasattr(function, "_pyfunc"):
            options = {**function._compiler.targetoptions, "locals": function._compiler.locals}
            return _compile_cached, (function._pyfunc, function._sig, options, self.role, self.token)
        if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
            for owner in (function._objects or {}).values():
                if isinstance(owner, ctypes.CDLL) and hasattr(function, "__name__"):
                    return _load_from_library, (owner._name, function.__name__, self.role)
        for module_name, module in list(sys.modules.items()):
            for name, capsule in getattr(module, "__dict__", {}).get("__pyx_capi__", {}).items():
                if capsule is function:
                    return _load_from_module, (module_name, name, self.role)
        raise BluesaneError(
            f"{self.role} is only an address, which is invalid in another process; use one job, "
            "or give a numba function, a function of a ctypes.CDLL or a Cython capsule"
        )


def _get_address(function: Any, signature: Signature) -> int:
    name = signature.name
    address = function
    function = getattr(function, "ctypes", function)  # a numba cfunc has a ctypes wrapper
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        argtypes = function.argtypes
        is_compatible = (
            argtypes is None or tuple(_EQUIVALENT_TYPES.get(ctype, ctype) for ctype in argtypes) == signature.arguments
        )
        if not is_compatible or function.restype not in (ctypes.c_int, ctypes.c_int64):
            raise BluesaneError(f"{name} must have the signature {signature.numba}")
        address = ctypes.cast(function, ctypes.c_void_p).value
    elif type(function).__name__ == "PyCapsule":
        declared = _bind_python_api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(function)
        if not re.fullmatch(signature.cython, (declared or b"").decode()):
            raise BluesaneError(f"{name} must be declared as {name}_function is in bluesane/plugin.pxd")
        get_pointer = _bind_python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = get_pointer(function, declared)
    # No system maps code into its first page, so a small number is a mistake.
    if not isinstance(address, int) or not 4096 <= address <= 2 * sys.maxsize:
        raise BluesaneError(
            f"{name} must be a Python, numba or ctypes function, a Cython capsule or an address, got {function!r}"
        )
    return address


def _bind_python_api(name: str, *types: Any) -> Any:
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


def _compile_cached(function: Any, signature: Any, options: dict[str, Any], role: str, token: bytes) -> NativeFunction:
    if token not in _compiled_cache:
        _compiled_cache[token] = NativeFunction(
            import_extra("numba", "numba").cfunc(signature, **options)(function), role
        )
    return _compiled_cache[token]


def _load_from_library(path: str, name: str, role: str) -> NativeFunction:
    return NativeFunction(getattr(ctypes.CDLL(path), name), role)


def _load_from_module(module: str, name: str, role: str) -> NativeFunction:
    return NativeFunction(pkgutil.resolve_name(f"{module}:__pyx_capi__")[name], role)

"""A user's Python function, and the programs that are compiled from it or loaded from a cache."""

import ctypes
import functools
import hashlib
import pickle
from typing import Any

from bluesane.errors import import_extra
from bluesane.tasks.compiled import cache, source
from bluesane.tasks.compiled.fingerprint import compute_fingerprint
from bluesane.tasks.compiled.interface import VECTOR_SYMBOL, Artifact, Interface, list_optional_arguments

MAX_LOADED_COUNT = 64


class _ExceptionRecord(ctypes.Structure):
    """The start of numba's record of a raised exception."""

    _fields_ = (("address", ctypes.c_void_p), ("size", ctypes.c_int32))


class Program:
    """Machine code in this process. `vector_address` is 0 if it has no vector form."""

    def __init__(self, artifact: Artifact, role: str, library: Any = None) -> None:
        self.artifact = artifact
        self._library = library or _load_library(artifact)  # keeps the code alive
        self.address: int = self._library.get_pointer_to_function(artifact.symbol)
        is_vectorized = role == "step" and artifact.scalar_reason is None
        self.vector_address: int = self._library.get_pointer_to_function(VECTOR_SYMBOL) if is_vectorized else 0

    def describe_error(self, status: int) -> str:
        """Return the message for a negative `status` that this program has returned."""
        if self.artifact.scalar_reason is None:
            return self.artifact.messages[-1 - status]
        record = _ExceptionRecord.from_address(-status)
        exception_type, arguments, location = pickle.loads(ctypes.string_at(record.address, record.size))
        text = source.format_exception(exception_type, arguments).removeprefix("IndexError: ")
        return f"{text}, at {source.format_location(*location[1:])}" if location else text


def _load_library(artifact: Artifact) -> Any:
    """Each object file gets its own engine, since numba's symbols are unique only within one process."""
    from bluesane.tasks.compiled.machine_code import ObjectCode

    if artifact.scalar_reason is not None:
        from numba.core import registry
        from numba.core.runtime.nrt import rtsys

        rtsys.initialize(registry.cpu_target.target_context)  # defines the symbols that it imports
    return ObjectCode(artifact.code)


def _compile_program(function: Any, interface: Interface) -> Program:
    from bluesane.tasks.compiled.machine_code import VECTOR_WIDTH, compile_module
    from bluesane.tasks.compiled.tracing.entry import trace_function
    from bluesane.tasks.compiled.tracing.graph import UnsupportedError

    try:
        text, messages = trace_function(function, interface, VECTOR_WIDTH)
    except UnsupportedError as error:
        reason = str(error)
    else:
        return Program(Artifact(compile_module(text), messages), interface.role)
    from bluesane.tasks.compiled.fallback.entry import compile_with_numba

    artifact, library = compile_with_numba(function, interface, reason)
    return Program(artifact, interface.role, library)


class PythonFunction:
    """A plain or `numba.njit` function. A program keeps the values that its globals had when it was compiled."""

    def __init__(self, function: Any, role: str) -> None:
        self.function = function
        self.role = role
        self.optional_arguments = list_optional_arguments(function, role)
        self._fingerprint = compute_fingerprint(function)
        self._programs: dict[Interface, Program] = {}
        self._received: dict[tuple[Interface, str], Artifact] = {}  # from the process that pickled it, by toolchain

    def get_program(self, interface: Interface) -> Program:
        if interface not in self._programs:
            import_extra("numba", "numba")
            self._programs[interface] = self._find_program(interface)
        return self._programs[interface]

    def _find_program(self, interface: Interface) -> Program:
        toolchain = cache.describe_toolchain()
        if artifact := self._received.get((interface, toolchain)):
            return _load_program(artifact, self.role)
        fingerprint = compute_fingerprint(self.function)  # a global may have changed since this object was made
        if fingerprint is None:
            return _compile_program(self.function, interface)
        key = hashlib.sha256(repr((fingerprint, interface, toolchain)).encode()).hexdigest()
        if artifact := cache.read_artifact(key):
            return _load_program(artifact, self.role)
        program = _compile_program(self.function, interface)
        if program.artifact.code:
            cache.write_artifact(key, program.artifact)
        return program

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PythonFunction):
            return False
        return self._fingerprint == other._fingerprint if self._fingerprint else self.function is other.function

    def __hash__(self) -> int:
        return hash(self._fingerprint)

    def __repr__(self) -> str:
        return f"<compiled {self.role} function>"

    def __deepcopy__(self, memo: Any) -> PythonFunction:
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A worker on an equal processor runs the same code, even if its import of the user's module differs."""
        toolchain = cache.describe_toolchain()
        artifacts = {(key, toolchain): each.artifact for key, each in self._programs.items() if each.artifact.code}
        return vars(self) | {"_programs": {}, "_received": artifacts}


@functools.lru_cache(maxsize=MAX_LOADED_COUNT)
def _load_program(artifact: Artifact, role: str) -> Program:
    """A worker loads a program once, however often it is sent."""
    return Program(artifact, role)

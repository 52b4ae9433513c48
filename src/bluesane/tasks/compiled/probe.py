"""Trial calls of a simulator, which find its faults when the task is made."""

import ctypes
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.errors import BluesaneError
from bluesane.tasks.compiled.python_function import Program

GUARD_SIZE = 4096  # sentinel values after each array, which must not change
SENTINEL = np.nextafter(0, 1)  # harmless to read, and an unlikely result of arithmetic
RESET_FAILURE = "reset did not return 1"


class EntryPoint(NamedTuple):
    """A `reset` or a `step` in this process. It has a `program` if it was generated from Python."""

    address: int
    program: Program | None

    def call(self, *arguments: Any, parameters: FloatArray) -> int:
        """Call it with arrays for its pointers."""
        arguments += (parameters,) if self.program else ()
        values = [
            ctypes.c_uint64(each) if isinstance(each, int) else ctypes.c_void_p(each.ctypes.data) for each in arguments
        ]
        result_type = ctypes.c_int64 if self.program else ctypes.c_int
        return int(ctypes.CFUNCTYPE(result_type, *map(type, values))(self.address)(*values))

    def make_error(self, cause: str, status: int) -> BluesaneError:
        if self.program and status < 0:
            cause = self.program.describe_error(status)
        elif not self.program and "return" in cause:
            cause += " (a numba cfunc that raises an exception returns 0)"
        return BluesaneError(f"the compiled simulator failed: {cause}")


def probe_simulator(
    reset: EntryPoint,
    step: EntryPoint,
    sizes: tuple[int, int],
    action: FloatArray,
    parameters: FloatArray,
    seeds: Iterable[int],
    has_generator: bool,
) -> tuple[bool, float]:
    """Return whether `reset` depends on the seed, and the seconds that a step takes.

    `sizes` are those of the state and the observation. Overruns are detected on padded arrays.
    """
    limits = dict(zip(("state_size", "n_inputs", "one reward"), (*sizes, 1), strict=True))
    state, observation, reward = arrays = [np.full(size + GUARD_SIZE, SENTINEL) for size in limits.values()]
    starts = set()
    for seed in seeds:
        state[:-GUARD_SIZE] = observation[:-GUARD_SIZE] = reward[0] = 0
        if has_generator:
            state.view(np.uint64)[sizes[0]] = seed
        if (status := reset.call(state, observation, seed, parameters=parameters)) != 1:
            raise reset.make_error(RESET_FAILURE, status)
        starts.add(state[:-GUARD_SIZE].tobytes() + observation.tobytes())
        if len(starts) > 1:
            break
    padded_action = np.concatenate([action, np.zeros(GUARD_SIZE)])
    start_time = time.perf_counter()
    status = step.call(state, padded_action, observation, reward, parameters=parameters)
    step_seconds = time.perf_counter() - start_time
    if has_generator:
        state[sizes[0]] = SENTINEL
    for (name, size), array in zip(limits.items(), arrays, strict=True):
        if (written := np.flatnonzero(array[size:] != SENTINEL)).size:
            raise step.make_error(f"it wrote at index {size + written[-1]}, beyond {name} ({size})", 0)
    if step.program and status < 0 and "out of bounds" in step.program.describe_error(status):
        raise step.make_error("", status)
    return len(starts) > 1, step_seconds

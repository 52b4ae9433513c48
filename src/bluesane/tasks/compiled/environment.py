"""Stepping a compiled simulator from Python, with the scalar calling convention of the kernel's plugin.pxi."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane._util.limits import MAX_SEED
from bluesane.settings.validation import validate_value
from bluesane.tasks.compiled.probe import RESET_FAILURE
from bluesane.tasks.compiled.task import CompiledTask


class CompiledEnvironment:
    """An adapter with Gymnasium's `reset` and `step`, but no time limit. `state` is a view of the current state."""

    def __init__(self, task: CompiledTask) -> None:
        self.task = task
        self._reset_entry, self._step_entry = task._entry_points
        self._parameters = np.array(task._parameter_values, np.float64)
        self._row = np.zeros(task.state_size + 1)  # the state, then that of its random generator
        self.state = self._row[:-1]
        self._action = np.zeros(task.n_outputs)
        self._observation = np.zeros(task.n_inputs)
        self._reward = np.zeros(1)
        self._call_step = self._bind_step()

    def reset(self, *, seed: int) -> tuple[FloatArray, dict[str, Any]]:
        seed = validate_value("seed", seed, int, 0, MAX_SEED)
        self.state.fill(0)
        self._row.view(np.uint64)[-1] = seed
        self._observation.fill(0)
        status = self._reset_entry.call(self._row, self._observation, seed, parameters=self._parameters)
        if status != CompiledTask.RUNNING:
            raise self._reset_entry.make_error(RESET_FAILURE, status)
        self._check_observation()
        return self._observation.copy(), {}

    def step(self, action: Any) -> tuple[FloatArray, float, bool, bool, dict[str, Any]]:
        if self.task.discrete:  # the compiled step takes the index of the largest value
            self._action.fill(0)
            self._action[action] = 1
        else:
            self._action[:] = action
        self._observation.fill(0)
        self._reward.fill(0)
        status = self._call_step()
        if status == CompiledTask.RUNNING:
            self._check_observation()
        elif status != CompiledTask.ENDED:
            raise self._step_entry.make_error("step returned neither 1 nor 2", status)
        return self._observation.copy(), self._reward.item(), status == CompiledTask.ENDED, False, {}

    def _bind_step(self) -> Callable[[], int]:
        """Convert the pointers once, since that costs more than a typical step."""
        address, program = self._step_entry
        arrays = [self._row, self._action, self._observation, self._reward, *[self._parameters] * bool(program)]
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64 if program else ctypes.c_int, *[ctypes.c_void_p] * len(arrays))
        return partial(prototype(address), *(ctypes.c_void_p(array.ctypes.data) for array in arrays))

    def _check_observation(self) -> None:
        if np.count_nonzero(np.isfinite(self._observation)) < self._observation.size:  # faster than `all`
            raise self._step_entry.make_error("an observation was NaN or infinite", CompiledTask.RUNNING)

"""Stepping a classic or planar task from Python."""

from typing import Any

import numpy as np

from bluesane.tasks.classic.base import ClassicTask


class ClassicEnvironment:
    """An adapter with Gymnasium's `reset` and `step`, but no time limit. `state` and `action` are the latest."""

    def __init__(self, task: ClassicTask) -> None:
        self.task = task
        self.reset(seed=0)

    def reset(self, *, seed: int) -> tuple[Any, dict[str, Any]]:
        self.state = self.task.start(seed)
        self.action = None
        return self.task.observe(self.state), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """`action` must be valid. The checks of `ClassicTask.step` would cost ten times as much as the step."""
        dynamics = self.task._dynamics
        next_state, reward, terminated = dynamics.step(self.state, np.array(action, np.float64, ndmin=1))
        self.state = np.array(next_state)
        self.action = action
        return np.array(dynamics.observe(self.state), self.task.observation_dtype), reward, terminated, False, {}

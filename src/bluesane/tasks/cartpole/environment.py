"""Stepping a cart-pole from Python, with rewards that add up to its fitness."""

from collections import deque
from typing import Any

from bluesane._backend import core
from bluesane._util.arrays import FloatArray
from bluesane.tasks.cartpole.task import CartPole


class CartPoleEnvironment:
    """An adapter with Gymnasium's `reset` and `step`. `state` is the current state."""

    def __init__(self, task: CartPole) -> None:
        self.task = task
        self.reset(seed=0)

    def reset(self, *, seed: int) -> tuple[FloatArray, dict[str, Any]]:
        self.state: FloatArray = self.task.start_states(seed)[0]
        self._step_count = 0
        self._recent_states: deque[FloatArray] = deque(maxlen=core.SWING_STEPS)
        return self.task.observe(self.state), {}

    def step(self, action: FloatArray) -> tuple[FloatArray, float, bool, bool, dict[str, Any]]:
        self.state, terminated = self.task.step(self.state, action)
        self._step_count += 1
        truncated = self._step_count >= self.task.episode_steps
        reward = self._compute_damped_reward(terminated or truncated) if self.task.damping else 1.0
        return self.task.observe(self.state), reward, terminated, truncated, {}

    def _compute_damped_reward(self, is_last: bool) -> float:
        """Return this step's increment of Gruau's fitness."""
        self._recent_states.append(self.state.copy())
        previous_fitness = core.compute_gruau_fitness(self._step_count - 1, self.task.max_steps)
        last_states = self._recent_states if is_last else ()
        return core.compute_gruau_fitness(self._step_count, self.task.max_steps, last_states) - previous_fitness

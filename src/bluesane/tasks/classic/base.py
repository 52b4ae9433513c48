"""The base class of the classic tasks. A subclass adds its settings, its bounds, and its `Dynamics` in the kernel."""

import dataclasses
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bluesane._backend import SimulatorSpec, core
from bluesane._util.arrays import FloatArray
from bluesane._util.limits import MAX_SEED
from bluesane.errors import BluesaneError
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.networks.scaling import Maps, make_linear_map, make_range_map
from bluesane.networks.spaces import Box, Discrete
from bluesane.settings.fields import copy_with, get_setting_fields, is_default, setting, transient
from bluesane.settings.validation import validate_value
from bluesane.tasks.base import Task, TaskTraits
from bluesane.tasks.episodic import MAX_EPISODES, NOISY_EPISODES, SimulatedTask, make_rollout_scores
from bluesane.tasks.gym.spaces import BoundedSpace, compute_input_map
from bluesane.tasks.scores import Scores

# Settings within these keep every task's arithmetic finite.
SMALL, LARGE = 1e-3, 100.0


def define_start_bound(*values: float) -> tuple[float, ...]:
    """Return the setting `start_low` or `start_high`, with the default `values`."""
    return setting(values, "starts are uniform from start_low to start_high", low=-LARGE, high=LARGE)


class Step(NamedTuple):
    """The result of an action.

    Args:
        state: The next state.
        reward: The reward for this step.
        terminated: Whether the episode has ended, ignoring the time limit.
    """

    state: FloatArray
    reward: float
    terminated: bool


@dataclass(frozen=True, kw_only=True)
class ClassicTask(SimulatedTask):
    """A compiled equivalent of a Gymnasium environment, with its equations, starts, rewards and spaces."""

    goal: float | None = setting(None, "the mean return that solves the task; by default the standard one, if any")
    noisy: bool = field(default=True, init=False)
    episodes: int | None = setting(None, "episodes averaged in a fitness; by default 2", low=1, high=MAX_EPISODES)  # type: ignore[assignment]
    start_low: tuple[float, ...] = define_start_bound()
    start_high: tuple[float, ...] = define_start_bound()

    _action_range: tuple[FloatArray, FloatArray] = field(init=False, repr=False, compare=False)

    dynamics_class: ClassVar[type[core.Dynamics]]  # takes the settings that a subclass adds to those above
    reward_threshold: ClassVar[float | None]  # the default goal
    state_names: ClassVar[tuple[str, ...]]
    observation_dtype: ClassVar[Literal["float32", "float64"]] = "float32"
    default_budget = 50_000

    def __post_init__(self) -> None:
        super().__post_init__()
        dynamics = self._dynamics
        self._validate_start_bounds()
        max_action = np.full(dynamics.n_outputs, self._get_max_action())
        self._set_derived(
            n_inputs=dynamics.n_inputs,
            n_outputs=dynamics.n_outputs,
            _action_range=(-max_action, max_action),
            episodes=self.episodes or NOISY_EPISODES,
            goal=self.reward_threshold if self.goal is None and self._is_standard() else self.goal,
        )

    @transient
    def observation_space(self) -> Box:
        """The space of a policy's observations, as in Gymnasium."""
        return Box((self.n_inputs,), self.observation_dtype)

    @transient
    def action_space(self) -> Box | Discrete:
        """The space of a policy's actions, as in Gymnasium."""
        return Discrete(self.n_outputs) if self._dynamics.is_discrete else Box((self.n_outputs,), "float32")

    def start(self, seed: int) -> FloatArray:
        """Return the state in which Gymnasium's `reset` leaves the environment, given this `seed`."""
        state: FloatArray = self._sample_starts([validate_value("seed", seed, int, 0, MAX_SEED)])[0]
        return state

    def observe(self, state: ArrayLike) -> NDArray[np.floating]:
        """Return a policy's observation of a `state`."""
        return np.array(self._dynamics.observe(self._validate_state(state)), self.observation_dtype)

    def step(self, state: ArrayLike, action: Any) -> Step:
        """Take an `action`, as a policy returns it, in a `state`, and return the resulting `Step`."""
        if isinstance(action, np.ndarray | list | tuple) and np.size(action) == 1:
            action = np.asarray(action).item()
        if self._dynamics.is_discrete:
            action = validate_value("action", action, int, 0, self.n_outputs - 1)
        else:
            action = validate_value("action", action, tuple[float, ...], -1e38, 1e38)
            if len(action) != self.n_outputs:
                raise BluesaneError(
                    f"action must have {self.n_outputs} value{'s' * (self.n_outputs > 1)}, got {len(action)}"
                )
        action = np.array(action, np.float64, ndmin=1)
        next_state, reward, ended = self._dynamics.step(self._validate_state(state), action)
        return Step(np.array(next_state), reward, ended)

    def run_episodes(self, networks: Networks, seeds: list[int], threads: int | None) -> Scores:
        rollout = self._simulate(networks, self._dynamics.prepare_starts(self._sample_starts(seeds)), threads)
        return make_rollout_scores(rollout)

    def _define_simulator(self, form: Form) -> SimulatorSpec:
        maps = self.policy_maps(form)
        key = type(self), repr(self._get_physics_settings()), maps.inputs.tobytes(), maps.outputs.tobytes()
        return SimulatorSpec(key, partial(core.ClassicSimulator, self._dynamics, maps.inputs, maps.outputs))

    def _define_traits(self) -> TaskTraits:
        return super()._define_traits()._replace(can_defer_episodes=True)

    def _define_maps(self, form: Form) -> Maps:
        low, high = np.array(self._get_observation_bounds(), np.float32).astype(np.float64)
        inputs = make_linear_map(
            *compute_input_map(BoundedSpace(self.observation_space, low, high), np.empty(0)), self.n_inputs
        )
        outputs = make_range_map(form._replace(n_outputs=self.n_outputs), *self._action_range)
        return Maps(inputs, outputs, self.observation_space, self.action_space)

    def _copy_with_output_range(self, low: FloatArray, high: FloatArray) -> Task:
        return copy_with(self, _action_range=(low, high))

    def easier(self, difficulty: float) -> Self | None:
        difficulty = validate_value("difficulty", difficulty, float, 0, 1)
        easiest = self._get_easiest_settings()
        if not easiest or difficulty == 1:
            return self if easiest else None
        interpolated = {
            name: (easy + difficulty * np.subtract(getattr(self, name), easy)).tolist()
            for name, easy in easiest.items()
        }
        return self.replace(goal=self.goal, **interpolated)

    @abstractmethod
    def _get_observation_bounds(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Return Gymnasium's minimum and maximum observations, or typical values where it has no bound."""

    def _get_max_action(self) -> float:
        return 1.0

    def _get_easiest_settings(self) -> dict[str, Any]:
        """Return the settings at difficulty 0, if the task has easier variants. The others are interpolated."""
        return {}

    def _validate_start_bounds(self) -> None:
        for name in ("start_low", "start_high"):
            self._validate_state(getattr(self, name), name)
        if np.greater(self.start_low, self.start_high).any():
            raise BluesaneError(f"start_low must not exceed start_high, got {self.start_low} and {self.start_high}")

    def _sample_starts(self, seeds: list[int]) -> FloatArray:
        return core.sample_uniform(seeds, len(self.start_low), self._start_bounds)

    def _validate_state(self, values: ArrayLike, name: str = "state") -> FloatArray:
        state = np.array(validate_value(name, values, tuple[float, ...]), np.float64)
        if len(state) != len(self.state_names) or not np.isfinite(state).all():
            raise BluesaneError(
                f"{name} must be {len(self.state_names)} finite numbers ({', '.join(self.state_names)}), got {values!r}"
            )
        return state

    def _get_physics_settings(self) -> dict[str, float]:
        base_names = {item.name for item in dataclasses.fields(ClassicTask)}
        return {item.name: getattr(self, item.name) for item in get_setting_fields(self) if item.name not in base_names}

    def _is_standard(self) -> bool:
        """Return whether its episodes are Gymnasium's, so that the default goal applies."""
        names = {"max_steps", "start_low", "start_high", *self._get_physics_settings()}
        return all(is_default(self, item) for item in get_setting_fields(self) if item.name in names)

    @transient
    def _dynamics(self) -> core.Dynamics:
        return self.dynamics_class(**self._get_physics_settings())

    @transient
    def _start_bounds(self) -> tuple[tuple[float, float], ...]:
        return tuple(zip(self.start_low, self.start_high, strict=True))

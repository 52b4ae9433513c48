"""A cart that balances one or two poles (Wieland 1991)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bluesane._backend import SimulatorSpec, core
from bluesane._util.arrays import FloatArray
from bluesane._util.limits import MAX_STEPS, check_array_size
from bluesane.errors import BluesaneError
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.networks.scaling import Maps, make_linear_map
from bluesane.parallel.episode_batching import dispatch_rollout
from bluesane.settings.fields import copy_with, setting, transient
from bluesane.settings.validation import validate_value
from bluesane.tasks.base import Task, TaskTraits, validate_networks, validate_threads
from bluesane.tasks.cartpole.start_box import GOAL_FRACTIONS, StartBox, ValidationBox
from bluesane.tasks.scores import Scores, record_partial_scores

# Within these, no constant of the kernel's rescaled equations can overflow.
TINY, HUGE = 1e-9, 1e6
MAX_EASIER_STEPS = 1000  # enough to show that a network solves an easier variant
EASIER_CACHE_SIZE = 512

STANDARD_FRACTIONS = (0.05, 0.25, 0.5, 0.75, 0.95)  # of each range, from its lower bound
STANDARD_RANGES = (2.16, 1.35, 0.06283152, 0.15009752)
STANDARD_STEPS = 1000
STANDARD_TRACK_LIMIT = 2.4  # m, for which the ranges are defined

STATE_NAMES = ("x", "x_dot", "theta1", "omega1", "theta2", "omega2")
# As in ESP-Java: the cart's position over 4.8 m, angles over 0.52 rad, velocities over 2.
STATE_SCALES = (1 / 4.8, 0.5, 1 / 0.52, 0.5, 1 / 0.52, 0.5)


@dataclass(frozen=True, kw_only=True)
class CartPole(Task, self_contained=True):
    """A cart that balances one or two poles. The defaults are those of `double-pole`.

    Fitness is the number of control steps taken, the failing one included. Only a cart that never fails solves the
    task, and not one that fails on the last step. A state is x, x', then each pole's angle and angular velocity.

    With `random_starts`, fitness is the mean of those steps over random starts, for at most 1,000 steps each. A run
    widens the box from which they are drawn, and selects its champion on held-out starts.

    Args:
        force_range: The minimum and the maximum force that outputs span, if that is not within `max_force`.

    Example:
        >>> task = bs.CartPole(half_lengths=(0.5,))
        >>> state, fallen = task.step(task.start_states()[0], force=2.0)
        >>> state.shape, fallen
        ((4,), False)
    """

    half_lengths: tuple[float, ...] = setting((0.5, 0.05), "half length of each pole, m", low=TINY, high=HUGE)
    pole_masses: tuple[float, ...] | None = setting(
        None, "mass of each pole, kg; by default 0.1 and 0.01", low=TINY, high=HUGE
    )
    cart_mass: float = setting(1.0, "mass of the cart, kg", low=TINY, high=HUGE)
    gravity: float = setting(-9.8, "acceleration of gravity, m/s^2; negative is downward", low=-HUGE, high=HUGE)
    cart_friction: float = setting(0.0005, "Coulomb friction on the track, N", low=0, high=HUGE)
    hinge_friction: float = setting(2e-6, "viscous friction in each hinge, N m s", low=0, high=HUGE)
    max_force: float = setting(10.0, "the force at either end of the output's range, N", low=0, high=HUGE)
    least_force: float = setting(10 / 256, "a smaller force is raised to this, N", low=0, high=HUGE)
    time_step: float = setting(0.01, "length of each of a control step's two Runge-Kutta steps, s", low=TINY, high=HUGE)
    track_limit: float = setting(2.4, "the cart fails this far from the centre, m", low=TINY)
    angle_limit: float = setting(math.radians(36), "a pole fails beyond this angle, rad", low=TINY, high=HUGE)
    start_angle: float = setting(math.radians(4), "the first pole's angle at the start, rad", low=-HUGE, high=HUGE)
    start: tuple[float, ...] | None = setting(
        None, "a complete start state, which overrides start_angle", low=-HUGE, high=HUGE
    )
    velocities: bool = setting(True, "whether networks observe the velocities")
    max_steps: int = setting(100_000, "control steps in a full episode", low=1, high=MAX_STEPS)
    new_half_lengths: tuple[float, ...] | None = setting(
        None, "half lengths in the new situation, m; by default 1.25 and 0.8 times half_lengths", low=TINY, high=HUGE
    )
    random_starts: bool = setting(False, "whether to train from a widening box of starts, for a more robust policy")
    goal_fraction: float | None = setting(
        None,
        "with random_starts, a solution lasts this fraction of its held-out episodes; "
        f"by default {GOAL_FRACTIONS[True]}, or {GOAL_FRACTIONS[False]} without velocities",
        low=0,
        high=1,
    )
    force_range: tuple[float, ...] | None = field(default=None, repr=False)

    n_outputs = 1
    symmetric = True
    default_budget = 500_000
    damping = False
    _start_box = None  # type: StartBox | None  # an annotation would make this a field

    def __post_init__(self) -> None:
        super().__post_init__()
        pole_count = len(self.half_lengths)
        if pole_count not in (1, 2):
            raise BluesaneError(f"half_lengths must have one or two values, got {pole_count}")
        for name, size in [("pole_masses", pole_count), ("new_half_lengths", pole_count), ("start", self.state_size)]:
            values = getattr(self, name)
            if values is not None and len(values) != size:
                raise BluesaneError(f"{name} must have {size} values for {pole_count} poles, got {len(values)}")
        if self.least_force > self.max_force:
            raise BluesaneError(f"least_force ({self.least_force}) must not exceed max_force ({self.max_force})")
        self._set_derived(
            n_inputs=len(self.input_scales),
            needs_memory=not self.velocities,
            goal=None if self.damping else float(self.max_steps),
        )
        if self.goal_fraction is not None and not self.random_starts:
            raise BluesaneError(f"goal_fraction={self.goal_fraction} requires random_starts=true")
        if self.random_starts and (box := self._make_start_box()):
            self._set_derived(_start_box=box, episodes=box.episode_count, noisy=True, damping=False, goal=None)

    def _define_traits(self) -> TaskTraits:
        traits = super()._define_traits()._replace(max_episode_steps=self.max_steps, can_defer_episodes=True)
        if (box := self._start_box) is None:
            return traits
        validation_task = None if box.is_validation else self._make_validation_task(box)
        return box.adapt_traits(traits)._replace(validation_task=validation_task)

    def _make_start_box(self) -> StartBox | None:
        """Return the standard ranges, reduced for a shorter track or a narrower angle limit."""
        track_ratio = min(self.track_limit / STANDARD_TRACK_LIMIT, 1)
        angle_ratio = min(self.angle_limit / (2 * STANDARD_RANGES[2]), 1)
        # The distance that a cart needs to stop grows with the square of its speed.
        ranges = np.multiply(STANDARD_RANGES, [track_ratio, math.sqrt(track_ratio), angle_ratio, angle_ratio])
        return StartBox(self._default_state, tuple(ranges.tolist()), min(self.max_steps, STANDARD_STEPS))

    def _make_validation_task(self, box: StartBox) -> CartPole:
        fraction = GOAL_FRACTIONS[self.velocities] if self.goal_fraction is None else self.goal_fraction
        box = ValidationBox(box.default_start, box.ranges, box.max_steps, default_start_steps=self._solution_steps)
        return copy_with(self, _start_box=box, episodes=box.episode_count, noisy=True, goal=fraction * box.max_steps)

    def copy_with_start_width(self, width: float) -> CartPole:
        """Return this task with its random starts at a `width` from 0, the default start alone, to 1, the full box."""
        if self._start_box is None:
            raise BluesaneError(f"a start width of {width} requires random_starts=true")
        box = replace(self._start_box, width=validate_value("width", width, float, 0, 1))
        goal = None if width else float(box.max_steps)
        return copy_with(self, _start_box=box, episodes=box.episode_count, noisy=width > 0, goal=goal)

    @property
    def episode_steps(self) -> int:
        """The maximum steps in an episode: `max_steps`, but at most 1,000 with `random_starts`."""
        return self._start_box.max_steps if self._start_box else self.max_steps

    @property
    def _solution_steps(self) -> int:
        """The steps that a solution survives from the default start."""
        return self.max_steps

    @property
    def _default_state(self) -> tuple[float, ...]:
        return self.start or (0, 0, self.start_angle, 0, 0, 0)[: self.state_size]

    @property
    def state_size(self) -> int:
        """The number of values in a state."""
        return 2 + 2 * len(self.half_lengths)

    @property
    def masses(self) -> tuple[float, ...]:
        """The mass of each pole, once the default has been applied."""
        return self.pole_masses or (0.1, 0.01)[: len(self.half_lengths)]

    @transient
    def input_scales(self) -> tuple[float, ...]:
        """The factor by which each observed value becomes a network's input."""
        return STATE_SCALES[: self.state_size : 1 if self.velocities else 2]

    def start_states(self, seed: int = 0) -> FloatArray:
        """Return the states, as [episode, variable], from which networks start under a generation's `seed`."""
        return self._start_box.sample_starts(seed) if self._start_box else np.array([self._default_state], np.float64)

    def observe(self, state: FloatArray) -> FloatArray:
        """Return a policy's observation of a `state`."""
        return state[..., :: 1 if self.velocities else 2].copy()

    def step(self, state: ArrayLike, force: float | FloatArray) -> tuple[FloatArray, bool]:
        """Take one control step.

        Args:
            state: The state before it.
            force: The force on the cart, in newtons. It is clipped to `max_force`.

        Returns:
            The next state, and whether that is beyond a limit.
        """
        next_state = self._validate_states(np.asarray(state)[None])[0]
        if isinstance(force, np.ndarray) and force.size == 1:  # as a policy returns it
            force = force.item()
        return next_state, self._physics.step(next_state, validate_value("force", force, float))

    def measure(self, networks: Networks, seed: int, threads: int | None) -> Scores:
        if self._start_box:
            return self._start_box.measure(partial(self._measure_survival, networks, threads=threads), seed)
        starts, is_wide = self._default_start
        scores, steps = self._run_from_starts(networks, starts, is_wide, self.max_steps, self.damping, threads)
        fitness = scores.ravel()
        if self.damping or steps < self.max_steps:
            return Scores(fitness, steps)
        misses = fitness == self.max_steps
        return Scores(np.minimum(fitness, self.max_steps), steps, near_misses=misses if misses.any() else None)

    def run_episodes(self, networks: Networks, seeds: list[int], threads: int | None) -> Scores:
        if self._start_box:
            return self._start_box.run_episodes(partial(self._measure_survival, networks, threads=threads), seeds)
        return super().run_episodes(networks, seeds, threads)

    def survival(
        self, networks: Networks, starts: ArrayLike, max_steps: int | None = None, threads: int | None = None
    ) -> FloatArray:
        """Return the steps that each of the `networks` survives from each of the `starts`, as [network, start].

        An episode ends after `max_steps`, which is by default the task's. The episodes run on `threads` threads.
        """
        return np.minimum(self._measure_survival(networks, starts, max_steps, threads)[0], max_steps or self.max_steps)

    def standard_starts(self) -> FloatArray:
        """Return Gruau's 625 starts: a grid of five values each of x, x', and the first pole's angle and velocity."""
        starts = np.zeros((len(STANDARD_FRACTIONS) ** 4, self.state_size))
        fractions = np.take(STANDARD_FRACTIONS, np.indices([len(STANDARD_FRACTIONS)] * 4).reshape(4, -1).T)
        starts[:, :4] = (2 * fractions - 1) * STANDARD_RANGES
        return starts

    def standard_starts_held(self, network: Networks, threads: int | None = None) -> int:
        """Count the standard starts from which one `network` survives 1,000 steps, using `threads` threads."""
        durations, _ = self._measure_survival(network, self.standard_starts(), STANDARD_STEPS, threads)
        return int(np.count_nonzero(durations > STANDARD_STEPS))

    def _measure_survival(
        self, networks: Networks, starts: ArrayLike, max_steps: int | None, threads: int | None
    ) -> tuple[FloatArray, int]:
        validate_networks(self, networks)
        states = self._validate_states(starts)
        check_array_size(len(networks) * len(states), "these episodes")
        limit = self.max_steps if max_steps is None else validate_value("max_steps", max_steps, int, 1, MAX_STEPS)
        is_wide = self._needs_wide_kernel(states)
        return self._run_from_starts(networks, states, is_wide, limit, False, validate_threads(threads))

    def policy_maps(self, form: Form) -> Maps:
        forces = form.output_map(*self.force_range or (-self.max_force, self.max_force))
        return Maps(make_linear_map(self.input_scales, 0, self.n_inputs), make_linear_map(*forces, 1))

    def _copy_with_output_range(self, low: FloatArray, high: FloatArray) -> Task:
        return self.replace(force_range=(low[0], high[0]))

    def new_situation(self) -> CartPole:
        return self._new_situation

    @transient
    def _new_situation(self) -> CartPole:
        scaled_lengths = tuple(length * factor for length, factor in zip(self.half_lengths, (1.25, 0.8), strict=False))
        return self.replace(half_lengths=self.new_half_lengths or np.clip(scaled_lengths, TINY, HUGE))

    def easier(self, difficulty: float) -> CartPole:
        """Return this task at a `difficulty` from 0 to 1. Similar poles are hard, so at 0 their ratio is ten to one."""
        difficulty = validate_value("difficulty", difficulty, float, 0, 1)
        return self if difficulty == 1 else self._make_easier_task_cached(difficulty)

    @transient
    def _make_easier_task_cached(self) -> Callable[[float], CartPole]:
        """The runs of a study request the same difficulties."""
        return lru_cache(maxsize=EASIER_CACHE_SIZE)(self._make_easier_task)

    def _make_easier_task(self, difficulty: float) -> CartPole:
        fraction = 1 - (1 - difficulty) ** 2  # it changes slowest near 1, where the task is hardest

        def interpolate(target: tuple[float, ...], easy: tuple[float, ...]) -> tuple[float, ...]:
            return tuple(a * (b / a) ** fraction for a, b in zip(easy, target, strict=False))

        order = 1 if self.half_lengths[0] >= self.half_lengths[-1] else -1
        return self.replace(
            half_lengths=interpolate(self.half_lengths, CartPole.half_lengths[::order]),
            pole_masses=interpolate(self.masses, (0.1, 0.01)[::order]),
            max_steps=min(self.max_steps, MAX_EASIER_STEPS),
        )

    def _validate_states(self, values: ArrayLike) -> FloatArray:
        states = np.array(values, np.float64, order="C")
        if states.ndim != 2 or states.shape[1] != self.state_size or not np.isfinite(states).all():
            raise BluesaneError(
                f"a state must be {self.state_size} finite numbers ({', '.join(STATE_NAMES[: self.state_size])}), "
                f"got {np.array2string(states.squeeze(), threshold=12)}"
            )
        return states

    def _run_from_starts(
        self, networks: Networks, starts: FloatArray, is_wide: bool, max_steps: int, damping: bool, threads: int | None
    ) -> tuple[FloatArray, int]:
        key = networks.form.activation, is_wide, damping
        if (simulator := self._simulators.get(key)) is None:
            simulator = self._simulators[key] = self._define_simulator(networks.form, is_wide, damping)
        # A cart that never fails scores one more than a cart that fails on the last step.
        rollout = core.Rollout(networks.batch, starts, max_steps if damping else max_steps + 1)
        scores = rollout.scores
        try:
            dispatch_rollout(rollout, simulator, threads)
        except KeyboardInterrupt as interrupt:
            returns = scores if damping else np.minimum(scores, max_steps)
            record_partial_scores(interrupt, [Scores(returns.mean(axis=1), 0 if damping else int(np.nansum(returns)))])
            raise
        steps = rollout.steps
        if steps > max_steps and not damping:
            steps -= int(np.count_nonzero(scores > max_steps))
        return scores, steps

    def _define_simulator(self, form: Form, is_wide: bool, damping: bool) -> SimulatorSpec:
        scale, offset = form.output_map(*self.force_range or (-self.max_force, self.max_force))
        arguments = self.input_scales, scale, offset, is_wide, damping
        key = repr((self._get_physics_settings(), arguments))
        return SimulatorSpec(key, partial(core.CartSimulator, self._physics, *arguments))

    def _needs_wide_kernel(self, starts: FloatArray) -> bool:
        """Return whether a pole could pass pi / 4, the limit of the small-angle sine, in a step that it survives."""
        period = 2 * self.time_step
        poles_mass = sum(self.masses)
        shortest = min(self.half_lengths)
        # Light poles at most double the cart's acceleration, and a pole deviates from its chord by under a T^2 / 4.
        acceleration = 2 * (self.max_force + self.cart_friction + poles_mass * abs(self.gravity)) / self.cart_mass
        deviation = 0.75 * (acceleration + abs(self.gravity)) / shortest * period**2 / 4
        angle, omega = np.abs(starts[:, 2:]).reshape(-1, 2).max(axis=0, initial=0).tolist()
        return bool(
            self.force_range is not None  # only the wide kernel clips the force
            or max(self.angle_limit, angle) + deviation > math.pi / 4
            or 6 * self.angle_limit * poles_mass > self.cart_mass
            or self.hinge_friction * period > 0.1 * min(self.masses) * shortest**2
            or omega * period > 0.1
            or poles_mass * max(self.half_lengths) * omega**2 > acceleration * self.cart_mass / 10
        )

    @transient
    def _default_start(self) -> tuple[FloatArray, bool]:
        starts = self.start_states()
        return starts, self._needs_wide_kernel(starts)

    @transient
    def _simulators(self) -> dict[tuple[str, bool, bool], SimulatorSpec]:
        return {}

    @transient
    def _physics(self) -> core.CartPhysics:
        return core.CartPhysics(**self._get_physics_settings())

    def _get_physics_settings(self) -> dict[str, Any]:
        return {
            "half_lengths": self.half_lengths,
            "pole_masses": self.masses,
            "cart_mass": self.cart_mass,
            "gravity": self.gravity,
            "cart_friction": self.cart_friction,
            "hinge_friction": self.hinge_friction,
            "max_force": self.max_force,
            "min_force": self.least_force,
            "time_step": self.time_step,
            "track_limit": self.track_limit,
            "angle_limit": self.angle_limit,
        }


class Episode(NamedTuple):
    """One episode of a policy on a cart-pole, recorded step by step."""

    task: CartPole
    states: FloatArray  # [steps + 1, variable], including the start
    forces: FloatArray  # [steps], N, the policy's outputs before the force limits apply
    failed: bool

    @property
    def times(self) -> FloatArray:
        """The time of each state, in seconds."""
        return np.arange(len(self.states), dtype=np.float64) * (2 * self.task.time_step)

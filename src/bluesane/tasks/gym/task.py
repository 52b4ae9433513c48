"""A task given by a Gymnasium environment."""

import inspect
import math
import pickle
import time
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from bluesane._backend import MAX_THREADS, get_default_thread_count
from bluesane._util.arrays import FloatArray
from bluesane._util.deadline import current_deadline
from bluesane._util.limits import MAX_STEPS, check_array_size
from bluesane.errors import BluesaneError, mark_user_errors
from bluesane.networks.action_masks import count_flags
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.networks.policy import Policy
from bluesane.networks.scaling import (
    OBSERVATION_ERRORS,
    Maps,
    MaskSource,
    make_linear_map,
    make_observation_error,
    make_range_map,
)
from bluesane.networks.spaces import Space
from bluesane.settings.fields import copy_with, setting, transient
from bluesane.tasks.base import Task, TaskTraits, validate_networks
from bluesane.tasks.episodic import MAX_EPISODES, NOISY_EPISODES, PythonTask
from bluesane.tasks.gym import env_checks, registration, rollout, spaces, thresholds
from bluesane.tasks.gym.auto_parallel import AutoParallelizer
from bluesane.tasks.gym.builtin_envs import is_builtin_code
from bluesane.tasks.gym.env_factory import EnvHandle, copy_options, is_env_instance, make_environment, open_environment
from bluesane.tasks.gym.mask_tracking import (
    OBEYED_MODES,
    MaskEnforcer,
    MaskMode,
    MaskTracker,
    find_mask_mode,
)
from bluesane.tasks.gym.rollout import ENDLESS_LIMIT, ENV_LOCK
from bluesane.tasks.gym.step_limit import StepLimitProbe
from bluesane.tasks.gym.vector_rollout import VectorEnvRunner
from bluesane.tasks.scores import Scores

DEFAULT_BUDGET = 30_000
# Where observations are all discrete, episodes are cheap and returns take few values, so one return is a poor estimate.
TABULAR_EPISODES = 10
TABULAR_BUDGET = 100_000
SAMPLE_EPISODES, SAMPLE_STEPS = 10, 100  # of random actions, to estimate the scale of unbounded observations
PROBE_ACTION_COUNT = 6  # probed after the idle action, where there is no time limit
MIN_VECTOR_EPISODES = 6  # episodes; a step of a vector environment costs several scalar steps


@dataclass(frozen=True)
class GymTask(PythonTask):
    """A task whose fitness is a Gymnasium environment's mean return. Episodes run in sequence, as in a plain loop.

    Args:
        env: An id, a function that makes an environment, or an environment, which is used as it is and
            never closed. An environment that the task makes is closed when the task is garbage-collected.

    Example:
        >>> task = bs.GymTask("Pendulum-v1", options={"g": 5.0}, goal=-200)
        >>> task.n_inputs, task.n_outputs
        (3, 1)
    """

    env: Any
    _: KW_ONLY
    options: dict[str, Any] | None = setting(None, "keywords for making the environment; one is set as env.KEY")
    goal: float | None = setting(None, "the mean return that solves the task; by default the reward threshold")
    max_steps: int | None = setting(
        None, "the maximum steps in an episode; by default the time limit", low=1, high=MAX_STEPS
    )
    noisy: bool | None = setting(
        None, "whether fitness varies randomly; by default, unless the metadata says deterministic"
    )  # type: ignore[assignment]
    episodes: int | None = setting(
        None,
        "episodes per fitness; by default 2, or 10 if all observations are discrete",
        low=1,
        high=MAX_EPISODES,
    )  # type: ignore[assignment]
    input_scale: tuple[float, ...] | None = setting(
        None, "a factor on each flattened observation, instead of standardising"
    )
    action_reach: float | None = setting(
        None, "the size of the largest action whose bound is missing or huge; by default 1", low=1e-300, high=1e30
    )
    action_masks: bool | None = setting(
        None, "whether to obey the environment's action masks; by default, if it has any"
    )
    vector: bool = setting(True, "whether to use the vector entry point of an id, if it gives the same episodes")
    jobs: int | None = setting(
        None, "worker processes; by default all cores, for a slow id of Gymnasium's own", low=-1, high=MAX_THREADS
    )

    if TYPE_CHECKING:  # read from the environment
        observation_space: Space = field(init=False)
        action_space: Space = field(init=False)
        action_range: tuple[FloatArray, FloatArray] = field(init=False)
        input_map: FloatArray = field(init=False)
        time_limit: int | None = field(init=False)
        _mask_mode: MaskMode = field(init=False)
        _limit_probe: StepLimitProbe = field(init=False)
    # Entries of Gymnasium's registry are pickled with the task, since a worker may not have registered their ids.
    _registration = None  # of the task's id
    _dependencies = ()  # those that a factory may look up

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_derived(options=copy_options(self.options))
        if isinstance(self.env, str):
            identifier = self.env.removeprefix("gym:")
            self._set_derived(env=identifier, loaded_from=f"gym:{identifier}")
        with mark_user_errors(), ENV_LOCK:
            handle = self._env_handle
            try:
                self._inspect_environment(handle.env)
            except BaseException:
                handle.close()
                raise

    def _inspect_environment(self, env: Any) -> None:
        """Validate `env`, and derive the task's attributes from it."""
        env_checks.reject_normalizing_wrappers(env)
        rollout.reset_env(env, 0)  # an environment may define its spaces only then
        observations = spaces.read_space(env, "observation")
        actions = spaces.read_space(env, "action")
        env_checks.reject_stateful_wrappers(env)
        mask_mode = self._select_mask_mode(env, actions.space)
        noisy = not env.metadata.get("deterministic") if self.noisy is None else self.noisy
        is_discrete = spaces.is_tabular(observations.space)
        default_episodes = TABULAR_EPISODES if is_discrete else NOISY_EPISODES
        self._set_derived(
            _registration=registration.find_registration(env) if isinstance(self.env, str) else None,
            _dependencies=() if env is self.env else registration.find_dependencies(env),
            observation_space=observations.space,
            action_space=actions.space,
            action_range=spaces.compute_action_range(actions, self.action_reach or 1.0),
            action_reach=self.action_reach or (None if spaces.has_ambiguous_bounds(actions) else 1.0),
            _mask_mode=mask_mode,
            action_masks=mask_mode in OBEYED_MODES,
            n_inputs=observations.space.size,
            n_outputs=actions.space.size,
            time_limit=min(filter(None, (self.max_steps, env_checks.get_time_limit(env))), default=None),
            noisy=noisy,
            episodes=self.episodes or (default_episodes if noisy else 1),
            default_budget=TABULAR_BUDGET if is_discrete else DEFAULT_BUDGET,
        )
        if self.goal is None:
            self._set_derived(goal=self._find_reward_threshold(env))
        scaling: tuple[Any, Any] = self.input_scale, 0.0
        if self.input_scale is None:
            samples = np.empty(0) if observations.is_bounded.all() else self._sample_observations(env)
            scaling = spaces.compute_input_map(observations, samples)
        self._set_derived(
            input_map=make_linear_map(*scaling, self.n_inputs), _limit_probe=self._make_limit_probe(*self.action_range)
        )

    def _select_mask_mode(self, env: Any, actions: Space) -> MaskMode:
        has_choices = count_flags(actions) > 0
        if self.action_masks and not has_choices:
            raise BluesaneError(f"action_masks=True needs discrete actions, got the action space {env.action_space}")
        if self.action_masks is False or not has_choices:
            return "ignored"
        return find_mask_mode(env) if self.action_masks or env_checks.has_action_masks(env) else "undetected"

    def _find_reward_threshold(self, env: Any) -> float | None:
        if self._registration is None:
            return thresholds.find_instance_threshold(env, self.time_limit)
        return thresholds.find_id_threshold(env, self._registration, self.options or {}, self.max_steps)

    @property
    def step_limit(self) -> int:
        """The maximum number of steps in an episode."""
        if self.time_limit:
            return self.time_limit
        with mark_user_errors(), ENV_LOCK:
            return self._limit_probe.find_limit(self._env_handle.env).steps

    @property
    def is_builtin_env(self) -> bool:
        """Whether only Gymnasium's or bluesane's unmodified code runs, so that worker processes are safe by default."""
        if type(self) is not GymTask or (callable(self.env) and not inspect.isclass(self.env)):
            return False
        with ENV_LOCK:
            env = self._env_handle.env
            classes = [cls for layer in (*env_checks.iter_wrappers(env), env.unwrapped) for cls in type(layer).__mro__]
            classes = [cls for cls in classes if cls.__module__ not in ("typing", "abc")]
            entry_point = self._registration and registration.load_entry_point(self._registration.entry_point)
            values = self.env, self.options, self._registration, entry_point
            return is_builtin_code(classes) and is_builtin_code(*values) and self._is_picklable

    def _define_traits(self) -> TaskTraits:
        normalized_inputs = spaces.find_continuous_inputs(self.observation_space) if self.input_scale is None else None
        traits = super()._define_traits()._replace(may_return_loss=False)  # the sign of a reward is conventional
        return traits._replace(max_episode_steps=self.time_limit, normalized_inputs=normalized_inputs)

    def make_environment(self, **options: Any) -> Any:
        """Create an environment like the task's, with further `options`. A task given an instance returns that."""
        if is_env_instance(self.env):
            return self.env
        with mark_user_errors(), ENV_LOCK, registration.register_temporarily(self._dependencies):
            return make_environment(self._registration or self.env, (self.options or {}) | options, self.max_steps)

    def track_action_masks(self, env: Any) -> MaskTracker:
        """Return a wrapper of `env`, whose `action_mask` is the mask that the task obeys in the current state."""
        return MaskTracker(env, self._mask_mode)

    def policy(self, network: Networks) -> Policy:
        if not self.action_masks:
            return super().policy(network)
        validate_networks(self, network)
        source: MaskSource = "observation" if self._mask_mode == "observation" else "argument"
        return Policy.from_maps(network, self.policy_maps(network.form), source)

    def policy_maps(self, form: Form) -> Maps:
        if self.action_reach is None:  # not raised earlier, so that a setting can still fix it
            raise BluesaneError(
                f"the environment's action bounds exceed {spaces.MAX_RANGE:,.0f}, which may stand for no bound; "
                "set action_reach to the size of the largest useful action"
            )
        return Maps(self.input_map, make_range_map(form, *self.action_range), self.observation_space, self.action_space)

    def shortened(self, steps: int) -> Task:
        shared = {
            "_env_handle": self._env_handle,
            "_parallelizer": self._parallelizer,
            "_vector_runner": self._vector_runner,
        }
        if self.time_limit or steps > ENDLESS_LIMIT.steps:  # no probe gives a shorter limit
            steps = min(steps, self.step_limit)
        return copy_with(self, time_limit=steps, goal=None, loaded_from=None, **shared)

    def _copy_with_output_range(self, low: FloatArray, high: FloatArray) -> Task:
        return copy_with(
            self, action_range=(low, high), action_reach=1.0, _limit_probe=self._make_limit_probe(low, high)
        )

    def run_episodes(self, networks: Networks, seeds: list[int], threads: int | None) -> Scores:
        if self.jobs is not None or not self._may_start_workers or self._select_runner(networks, seeds):
            return super().run_episodes(networks, seeds, threads)
        episode_count = len(networks) * len(seeds)
        workers = threads or get_default_thread_count()
        start_time = time.perf_counter()
        is_parallel = self._parallelizer.should_use_workers(self, episode_count, workers, _compute_fingerprint)
        if is_parallel:
            scores = self.run_on_workers(workers, networks, seeds)
        else:
            scores = super().run_episodes(networks, seeds, 1)
        self._parallelizer.record_batch(episode_count, start_time, workers if is_parallel else 1)
        return scores

    def run_on_workers(self, jobs: int, networks: Networks, seeds: list[int]) -> Scores:
        if not self.time_limit and current_deadline.get() < math.inf:  # a worker's own probe would have no timeout
            with mark_user_errors(), ENV_LOCK:
                self._limit_probe.find_limit(self._env_handle.env)
        return super().run_on_workers(jobs, networks, seeds)

    def run_in_process(self, networks: Networks, seeds: list[int]) -> Scores:
        check_array_size(len(networks) * len(seeds) * 3 * self.n_inputs, "the moments of these episodes")
        with ENV_LOCK:
            maps = self.policy_maps(networks.form)
            if runner := self._select_runner(networks, seeds):
                return rollout.run_in_lanes(runner, networks, seeds, maps, self.step_limit)
            return self._run_sequentially(networks, seeds, maps)

    def _run_sequentially(self, networks: Networks, seeds: list[int], maps: Maps) -> Scores:
        env = self._env_handle.env
        return rollout.run_sequentially(env, networks, seeds, maps, self.time_limit, self._limit_probe, self._mask_mode)

    def __getstate__(self) -> dict[str, Any]:
        if not self._is_picklable:
            raise pickle.PicklingError("a copy of env would lose your changes; pass a function that creates it")
        return super().__getstate__() | {
            "_registration": self._registration and registration.resolve_entry_points(self._registration),
            "_dependencies": tuple(map(registration.resolve_entry_points, self._dependencies)),
        }

    def _select_runner(self, networks: Networks, seeds: list[int]) -> VectorEnvRunner | None:
        return self._vector_runner if len(networks) * len(seeds) >= MIN_VECTOR_EPISODES else None

    def _sample_observations(self, env: Any) -> FloatArray:
        """Return the observations under a fixed sequence of random actions."""
        rng = np.random.default_rng(0)
        low, high = self.action_range
        rows = []

        def select_action(observation: Any) -> Any:
            try:
                rows.append(np.asarray_chkfinite(self.observation_space.encode([observation])).copy())
            except OBSERVATION_ERRORS as error:
                raise make_observation_error(error) from None
            return self.action_space.decode_action(rng.uniform(low, high))

        env = MaskEnforcer(env) if self.action_masks else env
        for seed in range(SAMPLE_EPISODES):
            rollout.run_episode(env, select_action, seed, min(SAMPLE_STEPS, self.time_limit or SAMPLE_STEPS))
        return np.concatenate(rows)

    def _make_idle_action(self, low: FloatArray, high: FloatArray) -> Any:
        return self.action_space.decode_action(np.mean([low, high], axis=0))

    def _make_limit_probe(self, low: FloatArray, high: FloatArray) -> StepLimitProbe:
        outputs = np.random.default_rng(0).uniform(low, high, (PROBE_ACTION_COUNT, len(low)))
        actions = [self._make_idle_action(low, high), *map(self.action_space.decode_action, outputs)]
        return StepLimitProbe(actions, bool(self.action_masks))

    def _has_usable_vector_entry_point(self) -> bool:
        """A vector entry point has none of the wrappers, and Gymnasium's own has none of a user's changes."""
        entry_point = self._registration and self._registration.vector_entry_point
        if not (entry_point and env_checks.has_only_default_wrappers(self._env_handle.env)):
            return False
        name = entry_point if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
        return not name.startswith("gymnasium.") or self.is_builtin_env

    @transient
    def _env_handle(self) -> EnvHandle:
        with ENV_LOCK, registration.register_temporarily(self._dependencies):
            return open_environment(self._registration or self.env, self.options or {}, self.max_steps)

    @transient
    def _parallelizer(self) -> AutoParallelizer:
        return AutoParallelizer()

    @transient
    def _may_start_workers(self) -> bool:
        return self._registration is not None and self.is_builtin_env

    @transient
    def _is_picklable(self) -> bool:
        with ENV_LOCK:
            return not is_env_instance(self.env) or env_checks.can_pickle_losslessly(self.env)

    @transient
    def _vector_runner(self) -> VectorEnvRunner | None:
        """The runner of the id's vector entry point, if a trial shows that it gives the same scores."""
        if not (self.vector and self.time_limit and self._has_usable_vector_entry_point()):
            return None
        form = Form(self.n_inputs, self.n_outputs, bias=True)
        networks = Networks.from_vectors(form, 2, np.random.default_rng(0).normal(size=(3, form.dimension(2))))
        # A deadline would stop the trial, and its partial scores would be taken for the run's.
        with mark_user_errors(), ENV_LOCK, current_deadline.set(math.inf):
            env = self._env_handle.env
            maps = self.policy_maps(form)
            idle_action = self._make_idle_action(*self.action_range)
            runner = rollout.make_vector_runner(env, maps, self.time_limit, idle_action, self._mask_mode)
            if runner is None:
                return None
            expected = self._run_sequentially(networks, [0, 1], maps)
            actual = rollout.run_in_lanes(runner, networks, [0, 1], maps, self.time_limit)
            return runner if rollout.are_scores_equal(expected, actual) else None


def _compute_fingerprint(task: GymTask) -> FloatArray | None:
    with ENV_LOCK:
        return env_checks.record_trace(task._env_handle.env) if env_checks.is_repeatable(task._env_handle.env) else None

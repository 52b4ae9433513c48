"""Rollouts of a batch of networks in one environment."""

import inspect
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from bluesane._backend import core
from bluesane._util.arrays import BoolArray, IndexArray
from bluesane._util.deadline import current_deadline
from bluesane.errors import BluesaneError, BudgetExhaustedError, import_extra
from bluesane.networks.action_masks import MASK_KEY, get_mask_layout
from bluesane.networks.batch import Networks
from bluesane.networks.scaling import (
    OBSERVATION_ERRORS,
    Actor,
    Maps,
    make_actor,
    make_mask_error,
    make_observation_error,
)
from bluesane.networks.spaces import Array, Discrete, MultiDiscrete, Space
from bluesane.tasks.gym.env_factory import RESET_ADVICE, STEP_ADVICE
from bluesane.tasks.gym.mask_tracking import OBEYED_MODES, MaskMode, MaskTracker, check_no_mask
from bluesane.tasks.gym.vector_rollout import MAX_LANES, VectorEnvRunner
from bluesane.tasks.scores import Scores, make_episode_scores, record_partial_scores

STALL_STEPS = 1000  # between checks for an episode that produces no new observations
MAX_CHUNK_WEIGHTS = 2**22  # each episode in a lane has its own copy of its network

# Two environments may share one simulator, so threads use them one at a time. Under the GIL that costs little.
ENV_LOCK = threading.RLock()


class StepLimit(NamedTuple):
    """The conditions under which an unfinished episode is truncated."""

    steps: int
    # Only without a time limit: from this step on, an episode is also truncated if its observations only repeat.
    stall_check_start: int | None = None


# The limit of an environment that never ends an episode. No probed limit truncates an episode sooner.
ENDLESS_LIMIT = StepLimit(5000, 0)


class LimitProbe(Protocol):
    latest_limit: StepLimit

    def find_limit(self, env: Any) -> StepLimit: ...


class Episode(NamedTuple):
    total_reward: float
    steps: int
    ended: bool  # by the environment


def run_episode(env: Any, actor: Actor, seed: int, steps: int, *, rejects_masks: bool = False) -> Episode:
    return _run_steps(env, actor, reset_env(env, seed), steps, 0.0, rejects_masks)[0]


def run_unbounded_episode(
    env: Any, actor: Actor, seed: int, limit: StepLimit, space: Space, *, rejects_masks: bool = False
) -> Episode:
    """Run an episode that may never end, in chunks. Truncate it after a chunk that ends in repeated observations."""
    seen: set[bytes | int] = set()
    last_novel_step = step_count = 0

    def track_and_act(observation: Any) -> Any:
        nonlocal last_novel_step, step_count
        action = actor(observation)
        step_count += 1
        key = observation if type(observation) is int else space.encode([observation]).tobytes()
        if key not in seen:
            seen.add(key)
            last_novel_step = step_count
        return action

    total = 0.0
    observation = reset_env(env, seed)
    while True:
        chunk_steps = min(STALL_STEPS, limit.steps - step_count)
        (total, _, ended), observation = _run_steps(env, track_and_act, observation, chunk_steps, total, rejects_masks)
        is_stalled = step_count >= (limit.stall_check_start or 0) and step_count - last_novel_step >= STALL_STEPS // 2
        if ended or is_stalled or step_count >= limit.steps:
            return Episode(total, step_count, ended)


def _run_steps(
    env: Any, actor: Actor, observation: Any, steps: int, total: float, rejects_masks: bool
) -> tuple[Episode, Any]:
    step = env.step
    for step_count in range(1, steps + 1):
        try:
            observation, reward, terminated, truncated, info = step(actor(observation))
        except ValueError as error:  # a wrapper may have unpacked the four values first
            if "expected 5, got 4" in str(error):
                raise BluesaneError(f"step returns four values, as in the old Gym API; {STEP_ADVICE}") from None
            raise
        total += reward if type(reward) is float else _to_reward(reward)
        if terminated or truncated:
            return Episode(total, step_count, True), observation
        if rejects_masks and info and MASK_KEY in info:
            check_no_mask(info)
    return Episode(total, steps, False), observation


def reset_env(env: Any, seed: int) -> Any:
    try:
        result = env.reset(seed=seed)
    except TypeError as error:
        if "unexpected keyword argument" in str(error) and _lacks_reset_keywords(env):
            raise BluesaneError(f"reset lacks seed or options, as in the old Gym API; {RESET_ADVICE}") from None
        raise
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict | None)):
        raise BluesaneError(f"reset returns only an observation, as in the old Gym API; {RESET_ADVICE}")
    return result[0]


def _lacks_reset_keywords(env: Any) -> bool:
    """Return whether the `reset` of `env`, or of an environment that it wraps, rejects `seed` or `options`."""
    try:
        inspect.signature(env.reset).bind(seed=0, options=None)
    except TypeError:
        return True
    return env is not env.unwrapped and hasattr(env, "env") and _lacks_reset_keywords(env.env)


def _to_reward(reward: Any) -> float:
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except TypeError, ValueError:
        raise BluesaneError(f"the environment's reward must be one number, got {reward!r}") from None


def run_sequentially(
    env: Any,
    networks: Networks,
    seeds: list[int],
    maps: Maps,
    max_steps: int | None,
    probe: LimitProbe,
    mask_mode: MaskMode,
) -> Scores:
    """Run one episode after another, as a user's own loop would.

    Without `max_steps`, the `probe` runs only once an episode seems endless.
    """
    limit = probe.latest_limit
    observations, actions = _get_spaces(maps)
    returns = np.empty((len(networks), len(seeds)))
    moments = np.empty((len(networks), len(seeds), 3, networks.form.n_inputs))
    episode_moments = np.empty((1, *moments.shape[2:]))
    steps = truncated_count = index = 0
    deadline = current_deadline.get()
    tracker = MaskTracker(env, mask_mode) if mask_mode in OBEYED_MODES else None
    stepped_env = tracker or env
    rejects_masks = mask_mode == "undetected"
    try:
        for index in range(len(networks)):
            if index and time.perf_counter() > deadline:  # episodes can be far longer than those that sized the batch
                raise BudgetExhaustedError
            activator = core.Activator(networks.batch, index, 1, maps.inputs, maps.outputs, episode_moments)
            actor = make_actor(activator, observations, actions, is_env=True)
            if tracker:
                actor = partial(_select_allowed_action, actor, tracker)
            run_unbounded = partial(run_unbounded_episode, stepped_env, actor, rejects_masks=rejects_masks)
            for seed_index, seed in enumerate(seeds):
                activator.reset()
                episode_moments.fill(0)
                if max_steps:
                    episode = run_episode(stepped_env, actor, seed, max_steps, rejects_masks=rejects_masks)
                else:
                    episode = run_unbounded(seed, limit, observations)
                    if not episode.ended and limit != (limit := probe.find_limit(env)):
                        episode_moments.fill(0)  # the episode was truncated too early, so it is discarded
                        activator.reset()
                        episode = run_unbounded(seed, limit, observations)
                    truncated_count += not episode.ended
                returns[index, seed_index], moments[index, seed_index] = episode.total_reward, episode_moments[0]
                steps += episode.steps
    except BaseException as error:
        record_partial_scores(error, [Scores(returns[:index].mean(axis=1), steps, cut=truncated_count)])
        raise
    return make_episode_scores(returns, steps, moments, truncated_count)


def _select_allowed_action(actor: Callable[[Any, Any], Any], tracker: MaskTracker, observation: Any) -> Any:
    return actor(observation, tracker.action_mask)


def run_in_lanes(runner: VectorEnvRunner, networks: Networks, seeds: list[int], maps: Maps, max_steps: int) -> Scores:
    """Run the episodes in the lanes of a vector environment."""
    observations, actions = _get_spaces(maps)
    shape = len(networks), len(seeds)
    returns = np.empty(len(networks) * len(seeds))
    moments = np.zeros((len(returns), 3, networks.form.n_inputs))
    steps = 0
    chunk_size = min(max(MAX_CHUNK_WEIGHTS // networks.form.dimension(networks.hidden), 1), MAX_LANES)
    for start in range(0, len(returns), chunk_size):
        chunk = np.arange(start, min(start + chunk_size, len(returns)))
        network_indices, seed_indices = np.divmod(chunk, len(seeds))
        chunk_moments = moments[start : start + chunk_size]
        activator = core.Activator(networks[network_indices].batch, 0, len(chunk), *maps[:2], chunk_moments)
        actor = partial(_select_actions, activator, observations, actions)
        returns[chunk], step_count = runner.run_episodes(actor, [seeds[i] for i in seed_indices], max_steps)
        steps += step_count
    return make_episode_scores(returns.reshape(shape), steps, moments.reshape(*shape, *moments.shape[1:]))


def _get_spaces(maps: Maps) -> tuple[Space, Space]:
    return cast(Space, maps.observation_space), cast(Space, maps.action_space)


def _select_actions(
    activator: core.Activator,
    observations: Space,
    actions: Space,
    batch: Any,
    lanes: IndexArray,
    allowed: BoolArray | None,
) -> Any:
    try:
        outputs = activator(observations.encode(batch), lanes)
    except OBSERVATION_ERRORS as error:
        raise make_observation_error(error) from None
    if allowed is not None:
        layout = get_mask_layout(actions)
        try:
            layout.apply(outputs, layout.check_choices(allowed))
        except BluesaneError as error:
            raise make_mask_error(error) from None
    return actions.decode(outputs)


def make_vector_runner(
    env: Any, maps: Maps, max_steps: int, idle_action: Any, mask_mode: MaskMode
) -> VectorEnvRunner | None:
    """Return a runner for the vector entry point of `env`, if it can be seeded by lane."""
    if not all(isinstance(space, Array | Discrete | MultiDiscrete) for space in _get_spaces(maps)):
        return None
    make_vec = import_extra("gymnasium", "gym").make_vec
    make = partial(make_vec, env.unwrapped.spec, vectorization_mode="vector_entry_point", max_episode_steps=max_steps)
    runner = VectorEnvRunner(make, idle_action, mask_mode, _get_spaces(maps)[1])
    return runner if runner.choose_seeding() else None


def are_scores_equal(expected: Scores, actual: Scores) -> bool:
    """Compare the scores of `run_sequentially` with those of `run_in_lanes`."""
    has_same_moments = np.allclose(np.asarray(expected.moments), np.asarray(actual.moments), 1e-9, 1e-9)
    return has_same_moments and expected.steps == actual.steps and np.array_equal(expected.fitness, actual.fitness)

"""Checks of an environment before a run: its time limit, its state between episodes, and whether it can be copied."""

import contextlib
import copy
import inspect
import itertools
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.errors import BluesaneError, import_extra
from bluesane.networks.scaling import OBSERVATION_ERRORS, make_observation_error
from bluesane.tasks.gym.builtin_envs import describe_value
from bluesane.tasks.gym.mask_tracking import MaskEnforcer
from bluesane.tasks.gym.rollout import run_episode
from bluesane.tasks.gym.spaces import is_supported

TRACE_STEPS = 20
DRIFT_TRACE_COUNT = 8
_PASSTHROUGH_WRAPPERS = (
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "RecordVideo", "HumanRendering"),
    *("RenderCollection", "FrameStackObservation", "TimeAwareObservation", "DelayObservation"),
)
_STATEFUL_MESSAGE = (
    "learns as it goes, and what it learns cannot be saved with a policy. Remove it: a run normalizes "
    "observations by itself, and needs no scaling of rewards"
)


def iter_wrappers(env: Any) -> Iterator[Any]:
    while env is not env.unwrapped and hasattr(env, "env"):
        yield env
        env = env.env


def get_passthrough_types() -> tuple[Any, ...]:
    """Return Gymnasium's wrappers that define `step`, but change no reward and keep no state between episodes."""
    return tuple(getattr(import_extra("gymnasium.wrappers", "gym"), name) for name in _PASSTHROUGH_WRAPPERS)


def has_only_default_wrappers(env: Any) -> bool:
    """Return whether each wrapper is one that `gymnasium.make` adds by itself, and a vector environment can omit."""
    wrappers = import_extra("gymnasium.wrappers", "gym")
    default_types = wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker
    return all(type(wrapper) in default_types for wrapper in iter_wrappers(env))


def list_time_limits(env: Any) -> list[int]:
    layers = [*iter_wrappers(env), env.unwrapped]
    limits = (inspect.getattr_static(layer, "_max_episode_steps", None) for layer in layers)
    return [int(limit) for limit in limits if isinstance(limit, int | np.integer) and limit > 0]


def get_time_limit(env: Any) -> int | None:
    """Return the shortest time limit that a wrapper sets, if any."""
    return min(list_time_limits(env), default=None)


def has_equal_attributes(env: Any, reference: Any) -> bool:
    """Return whether `env` has the data and methods of `reference`, except for those that change as it is used."""
    expected = _describe_attributes(reference)
    if _can_trace(reference):
        record_trace(reference)
    repeated = _describe_attributes(reference)
    actual = _describe_attributes(env)
    return all(actual.get(name) == value for name, value in expected.items() if repeated.get(name) == value)


def _describe_attributes(env: Any) -> dict[str, Any]:
    env.reset(seed=0)
    members = ((name, inspect.getattr_static(env, name)) for name in dir(env) if not name.startswith(("render", "__")))
    return {name: describe_value(value) for name, value in members if value is not None}


def record_trace(env: Any, seed: int = 0) -> FloatArray:
    """Return the observations and the return that `seed` gives, under a fixed sequence of random actions."""
    flatten = import_extra("gymnasium.spaces", "gym").flatten
    actions = copy.deepcopy(env.action_space)
    actions.seed(seed)
    numbers: list[Any] = []

    def select_action(observation: Any) -> Any:
        try:
            numbers.append(np.array(flatten(env.observation_space, observation), np.float64))
        except OBSERVATION_ERRORS as error:
            raise make_observation_error(error) from None
        return actions.sample()

    episode = run_episode(MaskEnforcer(env), select_action, seed, TRACE_STEPS)
    return np.concatenate([*numbers, [episode.total_reward]])


def has_action_masks(env: Any) -> bool:
    """Return whether `env` declares masks, or has one in `info` within a few steps of random actions."""
    enforcer = MaskEnforcer(env)
    if enforcer.mode != "info":
        return True
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    run_episode(enforcer, lambda _: actions.sample(), 0, TRACE_STEPS)
    return enforcer.has_seen_mask


def is_repeatable(env: Any) -> bool:
    """Return whether an episode depends only on its seed and actions."""
    first, _, repeat = record_trace(env), record_trace(env, 1), record_trace(env)
    return _is_equal(first, repeat)


def reject_normalizing_wrappers(env: Any) -> None:
    """Raise if one of Gymnasium's wrappers updates running statistics. This neither resets nor steps `env`."""
    for wrapper in iter_wrappers(env):
        if inspect.getattr_static(wrapper, "_update_running_mean", False):
            raise BluesaneError(f"the wrapper {type(wrapper).__name__} {_STATEFUL_MESSAGE}")


def reject_stateful_wrappers(env: Any) -> None:
    """Raise if a wrapper learns across episodes. Repeated traces then drift or converge, whereas noise is random."""
    added = [layer for layer in iter_wrappers(env) if type(layer) not in get_passthrough_types()]
    if not added or _is_equal(first := record_trace(env), second := record_trace(env)):
        return
    traces = [first, second, *(record_trace(env) for _ in range(DRIFT_TRACE_COUNT - 2))]
    if len(set(map(len, traces))) > 1:
        return
    changes = np.diff(traces, axis=0)
    converges = not changes[1:].any() and np.count_nonzero(changes[0]) > len(first) / 4
    drifts = all(a @ b > np.linalg.norm(a) * np.linalg.norm(b) / 2 for a, b in itertools.pairwise(changes[1:]))
    if (converges or drifts) and (not _can_trace(env.unwrapped) or is_repeatable(env.unwrapped)):
        raise BluesaneError(f"the wrapper {' or '.join(type(layer).__name__ for layer in added)} {_STATEFUL_MESSAGE}")


def can_pickle_losslessly(env: Any) -> bool:
    """Detect changes that pickling would lose: an `EzPickle` is rebuilt from its constructor's arguments."""
    if not isinstance(env.unwrapped, import_extra("gymnasium", "gym").utils.EzPickle):
        return True
    with contextlib.closing(pickle.loads(pickle.dumps(env.unwrapped))) as env_copy:
        if not has_equal_attributes(env.unwrapped, env_copy):
            return False
        return not _can_trace(env_copy) or _is_equal(record_trace(env_copy), record_trace(env.unwrapped))


def _can_trace(env: Any) -> bool:
    """An environment's own spaces may be unsupported, if a wrapper replaces them."""
    return is_supported(env.observation_space, "observation") and is_supported(env.action_space, "action")


def _is_equal(first: FloatArray, second: FloatArray) -> bool:
    return np.array_equal(first, second, equal_nan=True)

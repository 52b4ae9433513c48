"""Decides whether a registered reward threshold applies to an environment."""

import contextlib
import inspect
import re
import warnings
from collections.abc import Mapping
from typing import Any

from bluesane.errors import import_extra
from bluesane.tasks.gym import env_checks
from bluesane.tasks.gym.builtin_envs import describe_value
from bluesane.tasks.gym.registration import get_registry, load_entry_point

_MAKE_KEYWORDS = ("render_mode", "max_episode_steps", "disable_env_checker")  # they do not change a step's reward


def find_id_threshold(env: Any, registration: Any, options: Mapping[str, Any], max_steps: int | None) -> float | None:
    """Return the threshold for `env`, which was just created from `registration` with `options` and `max_steps`."""
    spec = _find_matching_spec(env, registration, registration.kwargs | options)
    if spec is None or spec.reward_threshold is None:
        return None
    if _describe_wrapper_specs(spec) != _describe_wrapper_specs(registration):
        return None
    limits = env_checks.list_time_limits(env)
    actual_limit = min(filter(None, [*limits, max_steps]), default=None)
    # gymnasium.make adds one of the limits; any other comes from the entry point or a registered wrapper.
    added_limit = options.get("max_episode_steps", max_steps) or registration.max_episode_steps
    if added_limit in limits:
        limits.remove(added_limit)
    expected_limit = min(filter(None, [*limits, spec.max_episode_steps]), default=None)
    return float(spec.reward_threshold) if actual_limit == expected_limit else None


def find_instance_threshold(env: Any, limit: int | None) -> float | None:
    """Return the threshold for `env` under this step `limit`, if it equals a new environment of its registration."""
    env_spec = env.unwrapped.spec
    spec = env_spec and _find_matching_spec(env, env_spec, env_spec.kwargs)
    if spec is None or spec.reward_threshold is None:
        return None
    with warnings.catch_warnings(action="ignore"):
        reference = import_extra("gymnasium", "gym").make(spec, disable_env_checker=True)
    with contextlib.closing(reference):
        is_equal = (
            env_checks.get_time_limit(reference) == limit
            and _describe_reward_wrappers(reference) == _describe_reward_wrappers(env)
            and env_checks.has_equal_attributes(env.unwrapped, reference.unwrapped)
        )
    return float(spec.reward_threshold) if is_equal else None


def _find_matching_spec(env: Any, env_spec: Any, keywords: Mapping[str, Any]) -> Any:
    """Return the registration of this entry point and these `keywords`, which can turn one id into another."""
    specs = [spec for spec in get_registry().values() if spec.entry_point == env_spec.entry_point]
    if not specs:
        return None
    defaults = _get_defaults(type(env.unwrapped)) | _get_defaults(load_entry_point(env_spec.entry_point))
    expected = _describe_keywords(defaults | dict(keywords))
    specs.sort(key=lambda spec: spec.id != env_spec.id)
    return next((spec for spec in specs if _describe_keywords(defaults | spec.kwargs) == expected), None)


def _get_defaults(function: Any) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}


def _describe_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _describe_keyword(value) for name, value in keywords.items() if name not in _MAKE_KEYWORDS}


def _describe_keyword(value: Any) -> Any:
    """Gymnasium copies keywords, so an object is compared by its attributes and its text, without addresses."""
    if isinstance(value, int | float):
        return value
    return describe_value([value, getattr(value, "__dict__", None)]), re.sub(r" at 0x\w+", "", repr(value))


def _describe_wrapper_specs(spec: Any) -> list[Any]:
    return [(wrapper.entry_point, _describe_keywords(wrapper.kwargs or {})) for wrapper in spec.additional_wrappers]


def _describe_reward_wrappers(env: Any) -> list[Any]:
    """Return the class name and recorded arguments of each wrapper that may change rewards or end episodes."""
    gymnasium = import_extra("gymnasium", "gym")
    passthrough_types = [gymnasium.Wrapper, gymnasium.ObservationWrapper, gymnasium.ActionWrapper]
    passthrough_steps = [cls.step for cls in (*passthrough_types, *env_checks.get_passthrough_types())]
    return [
        (type(wrapper).__qualname__, describe_value(vars(wrapper).get("_saved_kwargs")))
        for wrapper in env_checks.iter_wrappers(env)
        if getattr(wrapper.step, "__func__", None) not in passthrough_steps
    ]

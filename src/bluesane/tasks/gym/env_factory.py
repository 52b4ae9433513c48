"""Creation and closing of a task's environment."""

import gc
import inspect
import weakref
from collections.abc import Mapping
from multiprocessing.util import Finalize
from typing import Any

import numpy as np

from bluesane.errors import BluesaneError, import_extra

RESET_ADVICE = "define reset(self, *, seed=None, options=None), and return (observation, info)"
STEP_ADVICE = "return (observation, reward, terminated, truncated, info) from step"

_OWNERS: weakref.WeakValueDictionary[int, EnvHandle] = weakref.WeakValueDictionary()  # by id(env.unwrapped)


class EnvHandle:
    """Holds an environment. If `is_owned`, it is closed when the handle is finalized or the process exits."""

    def __init__(self, env: Any, *, is_owned: bool) -> None:
        self.env = env
        # A factory may return one environment to several tasks, and it must stay open for the last of them.
        self._owner = _OWNERS.get(id(env.unwrapped))
        self._finalizer = None
        if is_owned and self._owner is None:
            _OWNERS[id(env.unwrapped)] = self
            # Unlike weakref.finalize, this does nothing in a forked child, which would close its parent's simulator.
            self._finalizer = Finalize(self, _close_env, (env,), exitpriority=0)

    def close(self) -> None:
        """Close the environment now, if this handle owns it."""
        if self._finalizer is not None:
            self._finalizer()


def _close_env(env: Any) -> None:
    env.close()
    # Gymnasium's CartPoleVectorEnv overrides close, and so skips the close_extras of a subclass.
    vector_type = import_extra("gymnasium.vector", "gym").VectorEnv
    if isinstance(env, vector_type) and type(env).close.__module__.startswith("gymnasium.envs."):
        vector_type.close(env)


def is_env_instance(source: Any) -> bool:
    return isinstance(source, import_extra("gymnasium", "gym").Env)


def open_environment(source: Any, options: Mapping[str, Any], max_steps: int | None) -> EnvHandle:
    """Call `make_environment`. The handle owns the environment, unless that existed before the call."""
    gymnasium = import_extra("gymnasium", "gym")
    existing_envs = []
    if callable(source) and (not inspect.isclass(source) or issubclass(source, gymnasium.Wrapper)):
        existing_envs = [value for value in gc.get_objects() if issubclass(type(value), gymnasium.Env)]
    env = make_environment(source, options, max_steps)
    return EnvHandle(env, is_owned=env is not source and not any(env.unwrapped is other for other in existing_envs))


def make_environment(source: Any, options: Mapping[str, Any], max_steps: int | None) -> Any:
    """Create an environment from an id, a registration or a factory. An instance is returned unchanged."""
    gymnasium = import_extra("gymnasium", "gym")
    if isinstance(source, str | gymnasium.envs.registration.EnvSpec):
        return _make_registered(gymnasium, source, options, max_steps)
    if callable(source) and not is_env_instance(source):
        env = source(**options)
    elif options:
        raise BluesaneError("options are for making an environment, so give an id or a function, not an environment")
    else:
        env = source
    if is_env_instance(env):
        return env
    if isinstance(env, gymnasium.vector.VectorEnv):
        if env is not source:
            _close_env(env)
        raise BluesaneError(
            f"env is a vector environment ({type(env).__name__}), but a task needs a single one; "
            "pass its id, or a function that makes one environment"
        )
    if callable(getattr(env, "reset", None)) and callable(getattr(env, "step", None)):
        raise BluesaneError(
            f"{type(env).__name__} is not a gymnasium.Env, and may follow the old Gym API; {_suggest_port(env)}"
        )
    raise BluesaneError(f"expected a Gymnasium id, an environment or a function that makes one, got {env!r}")


def _suggest_port(env: Any) -> str:
    """Shimmy converts only the spaces of the package `gym`, and has an adapter for each way of seeding."""
    if any(cls.__module__.startswith("gym.") for cls in type(getattr(env, "action_space", None)).__mro__):
        base_env = getattr(env, "unwrapped", env)
        if hasattr(base_env, "seed"):
            return "wrap it in shimmy.GymV21CompatibilityV0(env=env)"
        if "seed" in inspect.signature(base_env.reset).parameters:
            return "wrap it in shimmy.GymV26CompatibilityV0(env=env)"
    return f"subclass gymnasium.Env, use gymnasium.spaces, {RESET_ADVICE}; {STEP_ADVICE}"


def copy_options(value: Any) -> Any:
    """Copy nested containers and arrays. Any other object is shared, since it may be a simulator or a connection."""
    if type(value) is dict:
        return {key: copy_options(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(copy_options, value))
    return value.copy() if isinstance(value, np.ndarray | set) else value


def _make_registered(gymnasium: Any, source: Any, options: Mapping[str, Any], max_steps: int | None) -> Any:
    name = getattr(source, "id", source)
    if isinstance(source, str) and source.startswith("bluesane/"):
        source = f"bluesane.envs:{source}"
    try:
        env = gymnasium.make(source, **{"max_episode_steps": max_steps, "disable_env_checker": True, **options})
    except (gymnasium.error.Error, ImportError) as error:
        raise BluesaneError(f"cannot make the environment {name!r}: {error}") from error
    except (TypeError, ValueError, AssertionError, LookupError) as error:
        if not options:
            raise
        cause = str(error).partition(" was raised from")[0]
        raise BluesaneError(f"cannot make the environment {name!r} with {dict(options)}: {cause}") from error
    _reject_strings_for_numbers(name, env, options)
    return env


def _reject_strings_for_numbers(name: str, env: Any, options: Mapping[str, Any]) -> None:
    """Check `options`, since an environment would fail only in its first step, or treat any string as true."""
    for key, parameter in inspect.signature(type(env.unwrapped)).parameters.items():
        if isinstance(options.get(key), str) and isinstance(parameter.default, int | float):
            env.close()
            raise BluesaneError(f"{name}'s {key} takes a value such as {parameter.default!r}, got {options[key]!r}")

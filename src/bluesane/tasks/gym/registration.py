"""The entries of Gymnasium's registry that a worker process needs to create a task's environment."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from bluesane.errors import import_extra


def get_registry() -> dict[str, Any]:
    registry: dict[str, Any] = import_extra("gymnasium", "gym").registry
    return registry


def load_entry_point(entry_point: Any) -> Any:
    """Return the class or function that an `entry_point` is or names."""
    if isinstance(entry_point, str):
        return import_extra("gymnasium.envs.registration", "gym").load_env_creator(entry_point)
    return entry_point


def find_registration(env: Any) -> Any:
    """Return the registry's entry for the id of `env`, if any.

    `env.spec` cannot recreate `env`: it also lists the wrappers that the entry point adds, and `gymnasium.make`
    rejects those whose keywords hold a function or an array.
    """
    spec = get_registry().get(getattr(env.unwrapped.spec, "id", ""))
    return spec and dataclasses.replace(spec, kwargs=dict(spec.kwargs))


def find_dependencies(env: Any) -> tuple[Any, ...]:
    """Return the entries that a factory of `env` may look up by id: that of its id, and those of its class."""
    cls = type(env.unwrapped)
    env_id = getattr(env.unwrapped.spec, "id", None)
    entry_points = cls, f"{cls.__module__}:{cls.__name__}"
    return tuple(spec for spec in get_registry().values() if spec.id == env_id or spec.entry_point in entry_points)


def resolve_entry_points(spec: Any) -> Any:
    """Replace the names in `spec` by objects, which can be pickled even if a worker cannot import their module."""
    wrappers = tuple(map(_resolve_wrapper, spec.additional_wrappers))
    return dataclasses.replace(spec, entry_point=load_entry_point(spec.entry_point), additional_wrappers=wrappers)


def _resolve_wrapper(spec: Any) -> Any:
    """A wrapper's entry point must be a string, so its class becomes a keyword of `apply_wrapper`."""
    if spec.kwargs is None or spec.entry_point.startswith(("gymnasium.", f"{__name__}:")):
        return spec
    keywords = {"wrapper": load_entry_point(spec.entry_point), "options": spec.kwargs}
    return dataclasses.replace(spec, entry_point=f"{__name__}:{apply_wrapper.__name__}", kwargs=keywords)


def apply_wrapper(env: Any, wrapper: Any, options: dict[str, Any]) -> Any:
    return wrapper(env=env, **options)


@contextlib.contextmanager
def register_temporarily(specs: Sequence[Any]) -> Iterator[None]:
    """Within the block, the registry holds these `specs`."""
    registry = get_registry()
    previous_specs: list[Any] = [registry.get(spec.id) for spec in specs]
    registry.update({spec.id: spec for spec in specs})
    try:
        yield
    finally:
        for spec, previous_spec in zip(specs, previous_specs, strict=True):
            if spec is not registry.get(spec.id, False):  # the block has registered the id itself
                continue
            if previous_spec is None:
                del registry[spec.id]
            else:
                registry[spec.id] = previous_spec

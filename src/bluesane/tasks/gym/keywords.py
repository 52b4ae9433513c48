"""The keyword arguments with which a task creates its environment, and changes to entries of those that are dicts."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from bluesane.errors import BluesaneError
from bluesane.tasks.base import Task
from bluesane.tasks.gym.registration import load_entry_point
from bluesane.tasks.gym.task import GymTask


def get_default_keywords(task: Task) -> dict[str, Any]:
    """Return the keywords' values without the task's `options`: the registered ones, or else the factory's defaults."""
    if not isinstance(task, GymTask):
        return {}
    spec = task._registration
    factory = load_entry_point(spec.entry_point) if spec else task.env
    if not callable(factory):  # an environment instance has no factory
        return {}
    parameters = inspect.signature(factory).parameters.values()
    defaults = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    return defaults | (spec.kwargs if spec else {})


def apply_keywords(task: Task, options: Mapping[str, Any], assignments: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Return `options` after the `assignments`. A key such as config.reward changes one entry, and keeps the others."""
    result = dict(options)
    for key, value in assignments:
        current = get_default_keywords(task) | result if "." in key else {}
        name, *path = [key] if key in current else key.split(".")
        if not all((name, *path)):
            raise BluesaneError(f"a keyword is written env.KEYWORD or env.KEYWORD.ENTRY, got {'env.' + key!r}")
        result[name] = _replace_entry(current.get(name), path, value, f"env.{name}")
    return result


def _replace_entry(container: Any, path: Sequence[str], value: Any, name: str) -> Any:
    """Return a copy of `container`, which `name` denotes in errors, with `value` at `path`."""
    if not path:
        return value
    if not isinstance(container, Mapping | None):
        raise BluesaneError(f"cannot set {name}.{'.'.join(path)}: {name} is not a dict, but {container!r}")
    entries = dict(container or {})
    key = next((key for key in entries if str(key) == path[0]), path[0])  # an existing key may be an integer
    return entries | {key: _replace_entry(entries.get(key), path[1:], value, f"{name}.{key}")}

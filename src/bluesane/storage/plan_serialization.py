"""Plans as plain data. Deserializing builds only bluesane's components, unless the data is trusted."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from bluesane.algorithms.base import Algorithm
from bluesane.blueprints.base import Blueprint
from bluesane.errors import BluesaneError
from bluesane.evolution.plan import Plan
from bluesane.networks.policy import Policy
from bluesane.registry.components import TASKS, find_component_class, get_component_name, get_task
from bluesane.registry.presets import resolve_algorithm
from bluesane.registry.user_modules import load_algorithm, split_name
from bluesane.settings.fields import NamedSettings, Settings, copy_with, get_setting_fields, is_default
from bluesane.settings.parsing import is_file_name
from bluesane.storage.json_codec import decode, encode
from bluesane.storage.migrations import migrate_document
from bluesane.storage.task_change_detection import check_same_source, describe_entry_source, describe_source
from bluesane.storage.trust import check_name, check_setting, is_code_reference
from bluesane.tasks.base import Task
from bluesane.tasks.scaling import SPACE_NAMES, find_space_difference

Data = dict[str, Any]

_UNSAVED = {"unsaved": True}  # replaces a setting whose value is code
EXECUTION_SETTINGS = ("jobs", "vector", "copies")  # these never affect results
SOURCE_KEYS = ("source", "entry_source")  # of the named file or module, and of a Gymnasium entry point


class DeserializationError(BluesaneError):
    """A component cannot be rebuilt from data. The arguments are its class name and its role."""

    def __str__(self) -> str:
        return self.format_message(f"pass it again in Python, as {self.args[1]}=...")

    def format_message(self, remedy: str) -> str:
        class_name, role = self.args
        alternative = ", or name it with --task" if role == "task" else ""
        return f"its {class_name} cannot be rebuilt from data; {remedy}{alternative}"


def serialize_plan(plan: Plan) -> Data:
    return {
        "task": serialize_component(plan.task),
        "algorithm": serialize_component(plan.algorithm),
        "blueprints": [serialize_component(blueprint) for blueprint in plan.blueprints],
        "limits": _serialize_settings(plan),
    } | ({} if plan.start is None else {"start": plan.start.to_data()})


def deserialize_plan(
    data: Data,
    *,
    trusted: bool = False,
    task: Task | str | None = None,
    algorithm: Algorithm | str | None = None,
    blueprints: Iterable[Blueprint] | None = None,
) -> Plan:
    """Rebuild a plan. Components that are passed must match `data`. `trusted` allows importing the code it names."""
    blueprint_count = len(data["blueprints"])
    given_blueprints: list[Blueprint | None] = [None] * blueprint_count if blueprints is None else list(blueprints)
    if len(given_blueprints) != blueprint_count:
        raise BluesaneError(f"it was saved with {blueprint_count} blueprints, not {len(given_blueprints)}")
    task = deserialize_task(data["task"], trusted=trusted, task=task)
    saved_algorithm = migrate_document("component", data["algorithm"])
    if isinstance(algorithm, str) and is_file_name(algorithm):
        algorithm = _load_named_algorithm(algorithm, saved_algorithm, trusted)
    elif algorithm is not None:
        algorithm = resolve_algorithm(task, algorithm)[0]
    return Plan(
        task=task,
        algorithm=_build_component(saved_algorithm, "algorithm", algorithm, trusted),
        blueprints=tuple(
            _build_component(migrate_document("component", saved), "blueprints", given, trusted)
            for saved, given in zip(data["blueprints"], given_blueprints, strict=True)
        ),
        start=Policy.from_data(data["start"]) if "start" in data else None,
        **data["limits"],
    )


def deserialize_task(
    data: Data, *, trusted: bool = False, task: Task | str | None = None, allow_edits: bool = False
) -> Task:
    """Rebuild a task. `allow_edits` accepts changed source code, for callers that add nothing to the results."""
    data = migrate_document("component", data)
    if allow_edits:
        data = {key: value for key, value in data.items() if key not in SOURCE_KEYS}
    built = (
        _load_named_task(task, data, trusted)
        if isinstance(task, str)
        else _build_component(data, "task", task, trusted)
    )
    shape = [built.n_inputs, built.n_outputs]
    if shape != data["shape"]:
        inputs, outputs = data["shape"]
        raise BluesaneError(f"its task had {inputs} inputs and {outputs} outputs, not {shape[0]} and {shape[1]}")
    return built


def serialize_component(component: Settings) -> Data:
    data: Data = {"class": get_component_name(type(component))}
    if isinstance(component, NamedSettings) and (name := component.loaded_from) is not None:
        data["name"] = name
        if is_file_name(name):
            data["path"] = os.path.abspath(os.path.expanduser(name))
        if isinstance(component, Task) and (digests := component.traits.source_digests):
            data["source"] = {"attribute": "", "files": {key: [digest] for key, digest in digests.items()}}
        elif is_code_reference(name) and (source := describe_source(name, is_task=isinstance(component, Task))):
            data["source"] = source
    if isinstance(component, Task):
        if environment := _describe_environment(component):
            data["environment"] = environment
        if data["class"] == "GymTask":
            data["spaces"] = {name: getattr(component, name).to_data() for name in SPACE_NAMES}
            if source := describe_entry_source(getattr(component, "env", None)):
                data["entry_source"] = source
        data["shape"] = [component.n_inputs, component.n_outputs]
        # An explicit value may behave differently from the same value as a default.
        data["chosen"] = [field.name for field in get_setting_fields(component) if not is_default(component, field)]
    return data | {"settings": _serialize_settings(component)}


def _describe_environment(task: Task) -> Data | None:
    """Return the values that identify the task's Gymnasium environment, if it has one."""
    env = getattr(task, "env", None) if get_component_name(type(task)) == "GymTask" else None
    if isinstance(env, str):
        return {"id": env}
    spec = getattr(env, "spec", None)
    if not isinstance(getattr(spec, "id", None), str) or spec is None:
        return None
    options = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    return {"id": spec.id, "time limit": spec.max_episode_steps, "options": _serialize_value(options)}


def _serialize_settings(component: Settings) -> Data:
    return {field.name: _serialize_value(getattr(component, field.name)) for field in get_setting_fields(component)}


def _serialize_value(value: Any) -> Any:
    if isinstance(value, Settings):
        return serialize_component(value)
    if isinstance(value, Mapping):
        try:
            return {"data": encode(dict(value))}
        except BluesaneError:
            return _UNSAVED
    if isinstance(value, tuple | list):
        items = [_serialize_value(item) for item in value]
        return _UNSAVED if any(isinstance(item, dict) for item in items) else items
    return value if value is None or isinstance(value, str | int | float) else _UNSAVED


def _build_component(data: Data, role: str, given: Settings | None, trusted: bool) -> Any:
    if given is not None:
        if not isinstance(given, Settings):
            raise BluesaneError(f"{given!r} cannot be its {role}")
        if isinstance(given, Task) and not given.self_contained:
            names = [
                name
                for name in _list_default_settings(given)
                if data["pins_defaults"] or name in data["added_settings"]
            ]
            given = _apply_saved_settings(given, data, names, trusted) if names else given
        _check_same_component(data, given, role)
        return given
    if "name" in data:
        if role == "algorithm":
            return _load_named_algorithm(check_name(_find_algorithm_file(data), role, trusted), data, trusted)
        source = check_name(data.get("path") or data["name"], role, trusted)
        # The next save vouches for this name, so it must lead to what was loaded.
        is_same_path = is_file_name(source) and os.path.abspath(data["name"]) == source
        return copy_with(_load_named_task(source, data, trusted), loaded_from=data["name"] if is_same_path else source)
    cls = find_component_class(data["class"])
    if cls is None or not cls.self_contained or _UNSAVED in data["settings"].values():
        raise DeserializationError(data["class"], role)
    return cls(**{key: _deserialize_value(value, role, trusted) for key, value in data["settings"].items()})


def _deserialize_value(value: Any, role: str, trusted: bool) -> Any:
    if not isinstance(value, dict):
        return value
    return decode(value["data"]) if "data" in value else _build_component(value, role, None, trusted)


def _restore_settings[T: Settings](component: T, saved: Data, keys: Iterable[str], trusted: bool) -> T:
    """Return `component` with the plain `saved` values of these `keys`."""
    values = {key: _deserialize_value(saved[key], key, False) for key in keys}
    return component.replace(**{key: check_setting(component, key, value, trusted) for key, value in values.items()})


def _is_plain(value: Any) -> bool:
    return not isinstance(value, dict) or "data" in value


def _load_named_task(name: str, data: Data, trusted: bool) -> Task:
    """Load the task `name` with the saved settings, unless `name` is a different built-in task."""
    task = get_task(name)
    check_same_identity(data, serialize_component(task), "task")
    saved_name = data.get("name", "").lower()
    if name.lower() == saved_name or (name.lower() not in TASKS and saved_name not in TASKS):
        task = copy_with(_apply_saved_settings(task, data, data["settings"], trusted), loaded_from=name)
        # The source digests already cover the settings whose values are code.
        code = {k: v for k, v in _serialize_settings(task).items() if not (_is_plain(v) or is_component(v))}
        data = data | {"settings": {key: code.get(key, value) for key, value in data["settings"].items()}}
    _check_same_component(data, task, "task")
    return task


def _find_algorithm_file(data: Data) -> str:
    """Return the algorithm's given name if that leads to its file or if the file has moved, and otherwise its path."""
    name: str = data["name"]
    path: str = data.get("path", name)
    has_moved = not os.path.isfile(split_name(path)[0]) and os.path.isfile(split_name(name)[0])
    return name if os.path.abspath(name) == path or has_moved else path


def _load_named_algorithm(name: str, data: Data, trusted: bool) -> Algorithm:
    """Load the algorithm in the file `name` with the saved settings. A changed file is not run."""
    if "source" in data and (source := describe_source(name, is_task=False)):
        check_same_source(data["source"], source, name, "algorithm")
    algorithm = load_algorithm(name)
    current, saved = _serialize_settings(algorithm), data["settings"]
    changed = [key for key in current if key in saved and current[key] != saved[key] and _is_plain(saved[key])]
    if changed:
        algorithm = copy_with(_restore_settings(algorithm, saved, changed, trusted), loaded_from=name)
    _check_same_component(data, algorithm, "algorithm")
    return algorithm


def _apply_saved_settings(task: Task, data: Data, names: Iterable[str], trusted: bool) -> Task:
    """Return `task` with the saved values of the settings `names`. Derived settings remain derived."""
    current, saved = _serialize_settings(task), data["settings"]
    keys = [key for key in names if all(key in values and _is_plain(values[key]) for values in (current, saved))]
    defaults = _list_default_settings(task)
    explicit = [key for key in keys if key in data["chosen"]]
    changed = task
    changes = [key for key in explicit if key in defaults or current[key] != saved[key]]
    while True:
        if changes:
            changed = _restore_settings(task, saved, changes, trusted)
        current = _serialize_settings(changed)
        if not (mismatched := [key for key in keys if current[key] != saved[key] and key not in changes]):
            return changed
        changes += mismatched


def _list_default_settings(task: Task) -> list[str]:
    return [field.name for field in get_setting_fields(task) if is_default(task, field)]


def is_component(value: Any) -> bool:
    return isinstance(value, dict) and "class" in value


def check_same_identity(saved: Data, given: Data, role: str) -> None:
    expected, actual = (data["class"].rpartition(".")[2] for data in (saved, given))
    if expected != actual:
        raise BluesaneError(f"its {role} was a {expected}, not a {actual}")
    saved_env, given_env = saved.get("environment", {}), given.get("environment", {})
    for key in saved_env:
        if key in given_env and saved_env[key] != given_env[key]:
            expected, actual = _format_value(saved_env[key]), _format_value(given_env[key])
            raise BluesaneError(f"its environment had the {key} {expected}, not {actual}")
    if "source" in saved and "source" in given:
        check_same_source(saved["source"], given["source"], given["name"], role)
    if "entry_source" in saved and "entry_source" in given:
        check_same_source(saved["entry_source"], given["entry_source"], "its entry point:", role)


def find_spaces_difference(first: Data, second: Data) -> tuple[str, str, str] | None:
    """Return the first difference between the spaces that two serialized tasks both have, with its two values."""
    names = SPACE_NAMES if "spaces" in first and "spaces" in second else ()
    differences = (find_space_difference(first["spaces"][name], second["spaces"][name], name) for name in names)
    return next(filter(None, differences), None)


def _check_same_component(saved: Data, given: Settings, role: str) -> None:
    data = serialize_component(given)
    check_same_identity(saved, data, role)
    names = [item.get("name", "") for item in (saved, data)]
    hint = f": its {role} was {names[0]}, not {names[1]}" if all(names) and names[0] != names[1] else ""
    defaults = _get_default_settings(given) if saved["omits_only_defaults"] else {}
    for key, value in (defaults | saved["settings"]).items():
        actual = data["settings"].get(key)
        if is_component(value) and is_component(actual):
            _check_same_component(value, getattr(given, key), key)
        elif value != actual and key not in EXECUTION_SETTINGS:
            change = f"{key}={_format_value(value)}, not {_format_value(actual)}"
            raise BluesaneError(f"its {type(given).__name__} had {change}{hint}")
    if difference := find_spaces_difference(saved, data):  # last, since a setting may change a space
        raise BluesaneError("its environment's {} was {}, not {}".format(*difference))


def _format_value(value: Any) -> str:
    return repr(value.get("data", value) if isinstance(value, dict) else value)


def _get_default_settings(component: Settings) -> Data:
    """Return the defaults to assume for settings that the data lacks. A default of None may be a derived value."""
    return {
        field.name: _serialize_value(field.default)
        for field in get_setting_fields(component)
        if isinstance(field.default, str | int | float | tuple)
        or (field.default is None and isinstance(value := getattr(component, field.name), Mapping) and value)
    }


def check_same_plan(saved: Data, plan: Plan) -> None:
    rebuilt = deserialize_plan(saved, task=plan.task, algorithm=plan.algorithm, blueprints=plan.blueprints)
    if saved.get("start") != (plan.start and plan.start.to_data()):
        raise BluesaneError("it had another start")
    if _serialize_settings(rebuilt) != _serialize_settings(plan):
        raise BluesaneError(f"its limits were {_serialize_settings(rebuilt)}, not {_serialize_settings(plan)}")

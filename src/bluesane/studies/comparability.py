"""Checking that two arms of a study solve the same problem, without which they cannot be ranked."""

import hashlib
import itertools
import json
import pickle
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from bluesane.registry.components import find_component_class
from bluesane.settings.fields import get_declaring_class, get_field_values, get_setting_fields
from bluesane.settings.parsing import format_value
from bluesane.storage.plan_serialization import (
    EXECUTION_SETTINGS,
    SOURCE_KEYS,
    Data,
    find_spaces_difference,
    is_component,
    serialize_component,
)
from bluesane.storage.study_rows import TASK_ID
from bluesane.storage.task_change_detection import describe_source_change
from bluesane.storage.trust import is_library_id
from bluesane.tasks import probe
from bluesane.tasks.base import Task

# Task settings that affect the search, but not what a policy must do.
SEARCH_SETTINGS = (
    *EXECUTION_SETTINGS,
    *("episodes", "input_scale", "input_offset", "symmetric"),
    *("needs_memory", "new_half_lengths", "batch", "standardise"),
)
TASK_ID_LIMIT = 10**9  # a spreadsheet keeps every digit of such an integer


def compute_task_codes(tasks: Sequence[Task]) -> list[int]:
    """Return, for each task, the index of the first one that is equal in what data omits, such as a function."""
    sources = [serialize_component(task).get("source") for task in tasks]
    codes: list[int] = []
    for index, (task, source) in enumerate(zip(tasks, sources, strict=True)):
        matches = {i for i in set(codes) if _is_same_source(sources[i], source) or _has_same_code(tasks[i], task)}
        codes.append(min(matches, default=index))
    return codes


def describe_task_mismatch(first_arm: Data, second_arm: Data) -> str | None:
    """Describe how the tasks of two manifest arms differ, or return None. Merged arms also have an `origin`."""
    if first_arm.get("relative") or second_arm.get("relative"):
        return "each arm meets only its own opponents"
    first, second = first_arm["plan"]["task"], second_arm["plan"]["task"]
    names = [task.get("name") or task["class"] for task in (first, second)]
    environment_ids = [task.get("environment", {}).get("id") for task in (first, second)]
    if first["class"] != second["class"] or environment_ids[0] != environment_ids[1]:
        return " and ".join(names)
    first_settings, second_settings = map(_complete_settings, (first, second))
    shared = [key for key in first_settings if key in second_settings and key not in SEARCH_SETTINGS]
    if changed := [key for key in shared if first_settings[key] != second_settings[key]]:
        return ", ".join(changed) if names[0] == names[1] else " and ".join(names)
    if first_arm.get("origin") != second_arm.get("origin"):  # task codes are comparable only within one study
        return describe_fingerprint_mismatch(first_arm, second_arm)
    return "code" if first_arm["task_code"] != second_arm["task_code"] or first["shape"] != second["shape"] else None


def _complete_settings(component: Data) -> Data:
    """Return the saved settings of `component`. A switch of a built-in class that they lack was off."""
    cls = find_component_class(component["class"])
    switches = {field.name: False for field in get_setting_fields(cls) if field.default is False} if cls else {}
    return {**switches, **component["settings"]}


def describe_fingerprint_mismatch(first_arm: Data, second_arm: Data) -> str | None:
    """Return why the tasks of two studies' arms, whose settings agree, are not shown to be equal, or None."""
    first, second = first_arm["plan"]["task"], second_arm["plan"]["task"]
    if first["shape"] != second["shape"] or _has_different_source(first, second):
        return "code"
    if difference := find_spaces_difference(first, second):
        return difference[0]
    prints = [arm.get("fingerprint") for arm in (first_arm, second_arm)]
    if prints[0] is None or prints[1] is None:
        if all(map(_is_library_task, (first_arm, second_arm))):
            return None
        return "unknown, since a study has no fingerprint; `bluesane resume` adds one"
    return _compare_fingerprints(prints[0], prints[1])


def _is_library_task(arm: Data) -> bool:
    task = arm["plan"]["task"]
    if task["class"] == "GymTask":
        environment = task.get("environment", {})  # an instance, which may have been altered, has more keys
        return environment.keys() == {"id"} and is_library_id(environment["id"])
    if cls := find_component_class(task["class"]):
        return bool(cls.self_contained)
    return bool(task["class"] == "bluesane.javasane.domains.PoleDomain")  # the one built-in task with no short name


def _compare_fingerprints(first: Data, second: Data) -> str | None:
    if first == second and (first.get("data") or "library" in first):
        return None
    if "library" in first or "library" in second:
        return "registration"
    scores = [np.array(each["scores"], np.float64, ndmin=2) for each in (first, second) if each["scores"] is not None]
    if len(scores) == 2 and not probe.is_same_behaviour(scores[0], scores[1]):
        return "scores of fixed networks"
    # Bytecode differs between versions of Python.
    if (
        first["python"] == second["python"]
        and None not in (first["code"], second["code"])
        and first["code"] != second["code"]
    ):
        return "code"
    if (_is_conclusive(first) and _is_conclusive(second)) or first["data"] == second["data"] is not None:
        return None
    return "code or data"


def _is_conclusive(fingerprint: Data) -> bool:
    """Return whether the probe scores would show a small change: they are repeatable, and depend on the network."""
    if fingerprint["scores"] is None:
        return False
    scores = np.array(fingerprint["scores"], np.float64, ndmin=2)
    by_task = scores[0].reshape(-1, len(probe.WEIGHT_SCALES))
    return probe.is_repeatable(scores) and bool((by_task != by_task[:, :1]).any(axis=1).all())


def assign_task_ids(arms: Sequence[Data]) -> list[Data]:
    """Return one study's `arms`, each with a `task_id`. Within a task's label, equal ids mean equal tasks."""
    result: list[Data] = []
    groups: list[Data] = []  # the first arm of each
    for arm in arms:
        peers = [other for other in groups if other["task"] == arm["task"]]
        match = next((other for other in peers if describe_task_mismatch(other, arm) is None), None)
        task_id = arm.get(TASK_ID, match[TASK_ID] if match else None)
        if task_id is None:
            task_id = _compute_task_id(arm, arms)
            while any(other[TASK_ID] == task_id for other in peers):
                task_id += 1
        result.append(arm | {TASK_ID: task_id})
        groups += result[-1:] * (match is None)
    return result


def _compute_task_id(arm: Data, study: Sequence[Data]) -> int:
    """Hash what `describe_task_mismatch` compares. Unlike that, a hash allows for neither noise nor every rounding."""
    task = arm["plan"]["task"]
    saved = _complete_settings(task)
    settings = {key: value for key, value in saved.items() if key not in SEARCH_SETTINGS and value is not None}
    values = [task["class"], task.get("environment", {}).get("id"), task["shape"], settings]
    values.append(arm["label"] if arm.get("relative") else None)
    fingerprint = arm.get("fingerprint", {})
    is_known = _is_library_task(arm)
    if "scores" in fingerprint:
        is_conclusive = _is_conclusive(fingerprint)
        scores = [f"{score:.7g}" for row in fingerprint["scores"] or () for score in row]
        values += [task.get("spaces"), scores, fingerprint["code" if is_conclusive else "data"]]
        is_known = is_conclusive or fingerprint["data"] is not None
    if not is_known:  # then only this study has the id
        values.append([[each["label"], each["first_seed"]] for each in study])
    digest = hashlib.sha256(json.dumps(values, sort_keys=True, default=repr).encode()).digest()
    return int.from_bytes(digest) % TASK_ID_LIMIT


def describe_plan_difference(first: Any, second: Any, name: str = "plan") -> str | None:
    """Describe the first difference between two saved plans, ignoring where their components were loaded from."""
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second) and dict in map(type, first):
        return next(filter(None, map(describe_plan_difference, first, second, itertools.repeat(name))), None)
    if not (isinstance(first, dict) and isinstance(second, dict)):
        if first == second:
            return None
        return f"{name} is {_format_setting(first)} in one and {_format_setting(second)} in the other"
    if is_component(first) and _has_different_source(first, second):
        return f"the {name}'s code is not the same"
    if is_component(first) and is_component(second):
        first, second = (each | {"settings": _complete_settings(each)} for each in (first, second))
    ignored = (
        ("name", "path", "chosen", "spaces", *SOURCE_KEYS)
        if is_component(first)
        else EXECUTION_SETTINGS * (name == "task")
    )
    for key in dict.fromkeys([*first, *second]):
        inner_name = name if key in ("class", "settings", "data") else key
        if key not in ignored and (difference := describe_plan_difference(first.get(key), second.get(key), inner_name)):
            return difference
    return None


def _format_setting(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_format_setting, value))[:80] or "none"
    return str(value.get("class", "given")) if isinstance(value, dict) else format_value(value)


def _has_different_source(first: Data, second: Data) -> bool:
    return any(key in first and key in second and not _is_same_source(first[key], second[key]) for key in SOURCE_KEYS)


def _is_same_source(first: Data | None, second: Data | None) -> bool:
    return first is not None and second is not None and describe_source_change(first, second, "") is None


def _has_same_code(first: Task, second: Task) -> bool:
    if type(first) is not type(second):
        return False
    left, right = get_unserialized_values(first), get_unserialized_values(second)
    return left.keys() == right.keys() and all(_is_same_value(value, right[name]) for name, value in left.items())


def get_unserialized_values(task: Task) -> dict[str, Any]:
    values = get_field_values(task)
    if type(task).__init__ is not get_declaring_class(type(task)).__init__:  # it may keep anything in attributes
        values = task.__getstate__()
    ignored = {field.name for field in get_setting_fields(task) if not callable(values.get(field.name))}
    ignored |= {field.name for field in fields(task) if not field.compare}
    ignored |= {"_unset_fields", "loaded_from", *SEARCH_SETTINGS}
    return {name: value for name, value in values.items() if name not in ignored}


def _is_same_value(first: Any, second: Any) -> bool:
    if first is second:
        return True
    import cloudpickle

    try:
        return bool(cloudpickle.dumps(first) == cloudpickle.dumps(second))
    except pickle.PicklingError, TypeError, ValueError, AttributeError:
        return False

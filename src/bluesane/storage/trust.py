"""What a directory from elsewhere may load. Each check takes the very value that is about to be used."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, get_origin

from bluesane.errors import BluesaneError, import_extra
from bluesane.settings.fields import Settings, get_field_type, get_setting_fields
from bluesane.settings.parsing import is_file_name

_INERT_NAME = re.compile(r"(gym:)?[\w ./+-]*", re.IGNORECASE)  # in gym:module:Env-v0, Gymnasium imports the module
_WORD = re.compile(r"\w*")
_NUMERIC_ASSIGNMENT = re.compile(r"\w+=([-+]?[\d.]+(e[-+]?\d+)?|true|false)", re.IGNORECASE)
_LIBRARY_PACKAGES = ("gymnasium", "bluesane")


def is_code_reference(name: str) -> bool:
    """Return whether loading `name` may run user code: whether it is anything but a built-in name or `gym:ID`."""
    return is_file_name(name) or not _INERT_NAME.fullmatch(name)


def check_name(name: str, role: str, trusted: bool) -> str:
    """Return `name`, if it may be loaded as the task, the algorithm or a setting that `role` names."""
    if not trusted and (role == "algorithm" or is_code_reference(name)):
        remedy = "; or name the task with --task" if role == "task" else ""
        raise BluesaneError(
            f"it names the code {name!r}, and was not written here. "
            f"To run that code, add --trust (in Python, trust=True){remedy}"
        )
    return name


def check_setting(component: Settings, key: str, value: Any, trusted: bool) -> Any:
    """Return `value`, if it may replace the setting `key` of a loaded `component`.

    User code may take any string for a module, a classpath or a pickle, so only strings of known use are accepted.
    """
    if trusted or component.self_contained:
        return value
    field = next(field for field in get_setting_fields(component) if field.name == key)
    if get_origin(get_field_type(component, field)) is Literal:
        return value
    current = getattr(component, key)
    if isinstance(value, Mapping) and isinstance(current, Mapping | None):  # the keys are names of keywords
        strings = {(name, string) for name, item in value.items() for string in iter_strings(item)}
        strings -= {(name, string) for name, item in (current or {}).items() for string in iter_strings(item)}
    else:
        strings = {(key, string) for string in iter_strings(value)} - {(key, each) for each in iter_strings(current)}
    for name, string in sorted(strings, key=str):
        is_constant = key == "constants" and _NUMERIC_ASSIGNMENT.fullmatch(string)
        is_library_option = key == "options" and _WORD.fullmatch(string) and has_library_environment(component)
        if not (is_constant or is_library_option):
            raise BluesaneError(
                f"it sets {name} to {string!r}, which may name code, and was not written here. "
                "To use that value, add --trust (in Python, trust=True)"
            )
    return value


def iter_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from iter_strings(item)


def find_registration(identifier: object) -> Any:
    """Return Gymnasium's `EnvSpec` for an id, or None. It imports no module that the id names."""
    if not isinstance(identifier, str):
        return None
    try:
        gymnasium = import_extra("gymnasium", "gym")
    except BluesaneError:
        return None
    return gymnasium.registry.get(identifier.rpartition(":")[2])


def is_library_id(identifier: object) -> bool:
    """Return whether a Gymnasium id runs only Gymnasium's code or this package's."""
    if not isinstance(identifier, str) or ":" in identifier:
        return False
    spec = find_registration(identifier)
    if spec is None:
        return identifier.startswith("bluesane/")  # registered on first use
    entry_point = spec.entry_point if isinstance(spec.entry_point, str) else getattr(spec.entry_point, "__module__", "")
    return entry_point.partition(".")[0] in _LIBRARY_PACKAGES and not spec.additional_wrappers


def has_library_environment(task: object) -> bool:
    return type(task).__module__.partition(".")[0] == "bluesane" and is_library_id(getattr(task, "env", None))

"""Settings as people type them: KEY=VALUE, and ALGORITHM:KEY=VALUE,KEY=VALUE."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any

from bluesane.errors import BluesaneError

KEYWORD_PREFIX = "env."  # of a setting that is one of a Gymnasium task's `options`
PARAMETER_PREFIX = "parameters."  # of one of a compiled task's `parameters`

_LITERALS = {"true": True, "false": False, "none": None}
_BRACKETED = r"[\[(][^\[\]()]*[\])]"

# FILE.py[:attribute][:KEY=VALUE,...], but not a preset whose setting is a file.
_FILE_AND_SETTINGS = r"(?![\w +-]+:[\w. -]+=)(.*?\.(?i:py)(?::\w+)?)(?::(.*))?"


def parse_algorithm(text: str) -> tuple[str, dict[str, Any]]:
    """Return an algorithm's name and its settings."""
    text = text.strip()
    if re.fullmatch(_FILE_AND_SETTINGS, text):
        name, assignments = split_file_settings(text)
    else:
        name, _, assignments = text.partition(":")
        name = name.strip().lower()
    return name, parse_setting_list(assignments)


def split_file_settings(text: str) -> tuple[str, str]:
    """Return FILE.py[:attribute] and the assignments that follow it. Any other `text` has none."""
    match = re.fullmatch(_FILE_AND_SETTINGS, text)
    return (match[1], match[2] or "") if match else (text, "")


def parse_setting_list(text: str) -> dict[str, Any]:
    """Parse KEY=VALUE,KEY=VALUE. A comma that no KEY= follows belongs to a list."""
    parts: list[str] = []
    for part in re.split(r",(?=[^,=]*=)", text):
        if parts and parts[-1].count("{") > parts[-1].count("}"):  # the comma is within a dict
            parts[-1] += f",{part}"
        else:
            parts.append(part)
    return parse_settings(filter(str.strip, parts))


def is_file_name(name: str) -> bool:
    return name.lower().endswith((".py", ".java")) or ".py:" in name.lower()


def normalize_key(given: str) -> str:
    return str(given).strip().lower().replace("-", "_")


def get_setting_name(key: str) -> str:
    """Return `key` without its component's prefix. A keyword or a parameter keeps its path and its case."""
    prefix, _, path = key.strip().partition(".")
    if normalize_key(prefix) == "task" and "." in path:
        return get_setting_name(path)
    if (prefix := f"{normalize_key(prefix)}.") in (KEYWORD_PREFIX, PARAMETER_PREFIX) and path:
        return prefix + path
    return normalize_key(key).rpartition(".")[2]


def format_value(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(format_value, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def parse_settings(assignments: Iterable[str]) -> dict[str, Any]:
    settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise BluesaneError(f"a setting is written KEY=VALUE, got {assignment!r}")
        settings[key.strip()] = parse_value(text)
    return settings


def parse_value(text: str) -> Any:
    """Parse a number, true, false, none, a string, a dict, or a comma-separated list. A nested list takes brackets."""
    text = text.strip()
    if re.match(r"\[?\s*\{(\s*\}|[^{}]*[:=])", text):
        return _parse_dicts(text)
    if re.fullmatch(rf"{_BRACKETED}(\s*,\s*{_BRACKETED})+", text):
        return [parse_value(item) for item in re.findall(_BRACKETED, text)]
    if "," in text or text.startswith(("[", "(")):
        return [parse_value(item) for item in text.strip("[]()").split(",") if item.strip()]
    for number_type in (int, float):
        with contextlib.suppress(ValueError):
            return number_type(text)
    return _LITERALS.get(text.lower(), text.strip("'\""))


def _parse_dicts(text: str) -> Any:
    """Parse a dict, or a list of them, that is written as in JSON, Python or TOML."""
    import ast
    import json
    import tomllib

    for parse in (json.loads, ast.literal_eval, lambda source: tomllib.loads(f"value = {source}")["value"]):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            items = parse(f"[{text}]")
            return items[0] if len(items) == 1 else items
    raise BluesaneError(f'a dict is written {{size = 3, mode = "hard"}} or as JSON, got {text[:200]!r}')

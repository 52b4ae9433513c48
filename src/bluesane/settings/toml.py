"""A run or a study in a TOML file. Its keys are the arguments of `compare` and `evolve`."""

import os
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bluesane._util.atomic_io import PathLike
from bluesane.errors import BluesaneError, make_unknown_name_error
from bluesane.settings.parsing import KEYWORD_PREFIX, PARAMETER_PREFIX, is_file_name, normalize_key, parse_algorithm
from bluesane.settings.validation import validate_value

MAX_CHARACTERS = 2**20
_KEY_TYPES: dict[str, type] = {
    "task": str,
    "algorithms": list,
    "runs": int,
    "seed": int,
    "generations": int,
    "max_evaluations": int,
    "max_total_steps": int,
    "max_seconds": float,
    "stop_when_solved": bool,
    "threads": int,
    "jobs": int,
    "settings": dict,
    "vary": dict,
    "baseline": str,
    "measure": str,
}
_SYNONYMS = {"algorithm": "algorithms", "set": "settings", "tasks": "task"}


def read_config(path: PathLike) -> dict[str, Any]:
    """Read a study from a TOML file.

    Args:
        path: The file. A task's `FILE.py` is found from the file's own directory.

    Returns:
        Keyword arguments for `compare`.
    """
    try:
        with open(path, encoding="utf-8-sig") as file:
            content = file.read(MAX_CHARACTERS + 1)
        if len(content) > MAX_CHARACTERS:
            raise BluesaneError(f"it is larger than {MAX_CHARACTERS:,} characters")
        config = _parse_table(tomllib.loads(content))
    except UnicodeDecodeError:
        raise BluesaneError(f"cannot read {path}: TOML must be saved as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise BluesaneError(f"cannot read {path}: {error}") from None

    def resolve_task_path(task: str) -> str:
        return str(Path(path).parent / task) if is_file_name(task) else task

    if (task := config.get("task")) is not None:
        config["task"] = resolve_task_path(task) if isinstance(task, str) else list(map(resolve_task_path, task))
    for index, arm in enumerate(config.get("algorithms", ())):
        config["algorithms"][index] = _resolve_algorithm_path(Path(path).parent, arm)
    return config


def _resolve_algorithm_path(directory: Path, arm: Any) -> Any:
    """An algorithm's FILE.py is found as a task's is."""
    if isinstance(arm, dict):
        return arm | {key: _resolve_algorithm_path(directory, arm[key]) for key in arm.keys() & {"name", "algorithm"}}
    return os.path.join(directory, arm) if isinstance(arm, str) and is_file_name(parse_algorithm(arm)[0]) else arm


def _parse_table(table: Mapping[str, Any]) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for given, value in table.items():
        key = _SYNONYMS.get(normalize_key(given), normalize_key(given))
        if key not in _KEY_TYPES:
            hint = "" if isinstance(value, dict) else " (an algorithm's or a task's settings go under [settings])"
            raise BluesaneError(f"{make_unknown_name_error('key', given, _KEY_TYPES)}{hint}")
        if key in config:
            raise BluesaneError(f"{key} is given twice")
        if key == "algorithms":
            config[key] = [_parse_arm(arm) for arm in (value if isinstance(value, list) else [value])]
        elif key == "task" and isinstance(value, list):
            config[key] = [validate_value(key, task, str).strip() for task in value]
        elif _KEY_TYPES[key] is dict:
            config[key] = _parse_settings(validate_value(key, value, dict))
        else:
            config[key] = validate_value(key, value.strip() if isinstance(value, str) else value, _KEY_TYPES[key])
    return config


def _parse_arm(arm: Any) -> str | dict[str, Any]:
    if not isinstance(arm, str | dict):
        raise BluesaneError(f"an algorithm is a name or a table, got {arm!r}")
    return (
        arm if isinstance(arm, str) else {key.removeprefix("settings."): v for key, v in _parse_settings(arm).items()}
    )


def _parse_settings(table: Mapping[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in _flatten_table(table):
        if key in settings:
            raise BluesaneError(f"{key} is given twice")
        settings[key] = _normalize_label(value) if key == "label" else _decode_none(value)
    return settings


def _normalize_label(value: Any) -> str:
    """Labels that look the same are equal."""
    return unicodedata.normalize("NFC", " ".join(str(value).split()))


def _decode_none(value: Any) -> Any:
    """TOML has no null."""
    if isinstance(value, list):
        return [_decode_none(item) for item in value]
    if isinstance(value, dict):
        return {key: _decode_none(item) for key, item in value.items()}
    return None if isinstance(value, str) and value.lower() == "none" else value


def _flatten_table(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads task.gravity = 1 as a table within a table."""
    for key, value in table.items():
        name = prefix + key.strip()
        if not isinstance(value, dict):
            yield _normalize_setting_key(name), value
        elif _match_keyword(name) and (not value or any("." in entry for entry in value)):
            yield _normalize_setting_key(name), value  # no dotted key can express this dict
        else:
            yield from _flatten_table(value, f"{name}.")


def _match_keyword(name: str) -> re.Match[str] | None:
    """Split the name of an environment's keyword into its prefix, the keyword, and the path of an entry."""
    return re.fullmatch(rf"((?:settings\.)?{re.escape(KEYWORD_PREFIX)})([^.]+)(.*)", name, re.IGNORECASE | re.DOTALL)


def _normalize_setting_key(name: str) -> str:
    """The names of keywords and parameters are case-sensitive, and a dict's keys may also have hyphens."""
    if match := _match_keyword(name):
        return match[1].lower() + match[2].replace("-", "_") + match[3]
    prefix, dot, last = name.rpartition(".")
    is_parameter = normalize_key(prefix + dot).endswith(PARAMETER_PREFIX)
    return normalize_key(prefix + dot) + (last if is_parameter else normalize_key(last))

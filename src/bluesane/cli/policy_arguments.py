"""The controllers and the task of a command that takes saved runs, policy files or users' controllers."""

import argparse
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from bluesane._util.atomic_io import is_saved_file
from bluesane.cli.options import add_set_option, add_trust_option
from bluesane.errors import BluesaneError
from bluesane.registry.components import get_task
from bluesane.registry.presets import make_plan
from bluesane.settings.parsing import KEYWORD_PREFIX, parse_settings
from bluesane.storage.layout import RESULT, RUN_FILES
from bluesane.storage.run_store import SavedRun, describe_task_change, load_run
from bluesane.studies.controllers import find_controller, get_controller_file, make_controller_names
from bluesane.tasks.base import Task


class Selection(NamedTuple):
    controllers: dict[str, Callable[..., Any]]  # by name
    task: Task  # with --set applied
    directory: Path | None  # of the first saved run


def add_controller_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="CONTROLLER",
        help="the --out directory of `run`, a policy, or FILE.py:attribute[:KEY=VALUE,...]; several share episodes",
    )
    parser.add_argument("--task", help="another task, such as double-pole or gym:ID (default: the first run's)")
    add_set_option(parser)
    add_trust_option(parser)


def load_selection(arguments: argparse.Namespace, *, detect_change: bool = False) -> Selection:
    """With `detect_change`, warn if the run's own task is no longer the one that it evolved on."""
    sources: list[str] = arguments.sources
    controllers = dict(zip(make_controller_names(sources), map(find_controller, sources), strict=True))
    run = _find_first_run(sources, arguments.trust)
    task = arguments.task
    if run and not task:
        task = run.task()
        if detect_change and (change := describe_task_change(run, task)):
            warnings.warn(f"{change}; these scores are on the task as it is now", stacklevel=2)
    task = apply_task_settings(task or _load_controller_task(sources), parse_settings(arguments.set))
    return Selection(controllers, task, run.folder if run else None)


def apply_task_settings(task: Task | str, settings: Mapping[str, Any]) -> Task:
    return make_plan(task, "sane", settings={_to_task_key(key): value for key, value in settings.items()}).task


def _find_first_run(sources: list[str], trust: bool) -> SavedRun | None:
    for path in map(Path, sources):
        if path.is_dir() or (path.name in RUN_FILES and is_saved_file(path.with_name(RESULT))):
            return load_run(path, trust=trust)
    return None


def _load_controller_task(sources: list[str]) -> Task:
    """Return the task that is defined beside the first controller in a Python file."""
    path = next(filter(None, map(get_controller_file, sources)), None)
    if path is None:
        raise BluesaneError(f"the policy file {sources[0]} does not name its task; add one, as in --task double-pole")
    try:
        return get_task(path)
    except BluesaneError as error:
        raise BluesaneError(f"{error}; or name the task, as in --task double-pole") from None


def _to_task_key(key: str) -> str:
    return key if key.lower().startswith((KEYWORD_PREFIX, "task.")) else f"task.{key}"

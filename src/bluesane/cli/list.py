"""The `bluesane list` command."""

import argparse
import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from bluesane._util.user_files import run_file
from bluesane.algorithms.base import Algorithm
from bluesane.cli.options import TASK_HELP
from bluesane.errors import make_unknown_name_error
from bluesane.registry.components import GYM_EQUIVALENTS, TASKS, find_component_class, get_task, is_task_name
from bluesane.registry.presets import ALGORITHMS, BLUEPRINTS, list_components, make_plan
from bluesane.registry.user_modules import find_algorithm, find_task, is_algorithm_reference, split_name
from bluesane.settings.fields import Settings, get_setting_fields
from bluesane.settings.parsing import format_value, normalize_key
from bluesane.tasks.base import Task, validate_task

if TYPE_CHECKING:
    pass


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help=f"an algorithm, a blueprint or a task to describe ({TASK_HELP})")


def execute(arguments: argparse.Namespace) -> int:
    name = arguments.name
    if name is None:
        compiled = 'classic control and MuJoCo tasks (compiled; with "gym:" in front, Gymnasium\'s own)'
        blueprints = "blueprints (add one to an algorithm's name, as in esp+difficulty)"
        tables: dict[str, Mapping[str, Any]]
        tables = {"tasks": TASKS, compiled: GYM_EQUIVALENTS, "algorithms": ALGORITHMS, blueprints: BLUEPRINTS}
        for title, table in tables.items():
            print(f"{title}:", *(f"  {key:<26}{entry.summary}" for key, entry in table.items()), "", sep="\n")
        print("`bluesane list NAME` shows the settings that --set can change. NAME may also be gym:ID or FILE.py.")
    elif (key := normalize_key(name)) in BLUEPRINTS:
        _print_settings(key, find_component_class(BLUEPRINTS[key].blueprint)())
    elif (path := split_name(name)[0]).lower().endswith(".py"):
        namespace = run_file(path)
        if is_algorithm_reference(namespace, name):
            _print_algorithm(find_algorithm(namespace, name))
        else:
            _print_task(find_task(namespace, name))
    elif name.partition("+")[0].lower() in ALGORITHMS:
        _print_algorithm(name)
    elif is_task_name(name):
        _print_task(get_task(name))
    else:
        raise make_unknown_name_error("task or algorithm", name, [*TASKS, *GYM_EQUIVALENTS, *ALGORITHMS, *BLUEPRINTS])
    return 0


def _print_algorithm(algorithm: Algorithm | str) -> None:
    for prefix, component in list_components(make_plan("double-pole", algorithm)):
        if prefix != "task":
            _print_settings(prefix, component)


def _print_settings(prefix: str, component: Settings) -> None:
    print(f"{prefix}:")
    for field in get_setting_fields(component):
        value = getattr(component, field.name)
        if field.name == "parameters" and isinstance(value, dict):
            print(*(f"  parameters.{name}={format_value(item)}\n" for name, item in value.items()), sep="", end="")
        else:
            print(f"  {f'{field.name}={format_value(value)}':<30} {field.metadata['doc']}")


def _print_task(task: Task) -> None:
    from bluesane.tasks.compiled.task import CompiledTask
    from bluesane.tasks.gym.keywords import get_default_keywords
    from bluesane.tasks.gym.task import GymTask

    validate_task(task)
    inputs, outputs = f"inputs: {task.n_inputs:,}", f"outputs: {task.n_outputs:,}"
    keywords = {}
    if isinstance(task, GymTask):
        with contextlib.closing(task.make_environment()) as env:
            env.reset(seed=0)  # an environment may define its spaces only here
            inputs += f", from {_describe_space(env.observation_space)}"
            outputs += f", for {_describe_space(env.action_space)}"
        keywords = get_default_keywords(task) | (task.options or {})
        keywords.pop("render_mode", None)
    print(inputs, outputs, sep="\n")
    if isinstance(task, CompiledTask):
        print("step: " + (f"scalar, because {task.scalar_reason}" if task.scalar_reason else "vectorised"))
    _print_settings("task", task)
    if keywords:
        print("env (these names are case-sensitive):")
        _print_keywords("env", keywords)


def _print_keywords(prefix: str, keywords: Mapping[Any, Any]) -> None:
    for key, value in keywords.items():
        if value and isinstance(value, Mapping):
            _print_keywords(f"{prefix}.{key}", value)
        else:
            print(f"  {prefix}.{key}={format_value(value)}")


def _describe_space(space: Any) -> str:
    """Return the type and shape of `space`, without a box's bounds, which can fill a page."""
    type_name = type(space).__name__
    return f"a {type_name} of shape {list(space.shape)}" if space.shape else f"a {type_name}"

"""Users' tasks and algorithms: `gym:ID`, `module:attribute`, `FILE.py[:attribute]` and JavaSANE's domains."""

import importlib
import inspect
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from bluesane._util.user_files import FILE_MODULE, add_to_import_path, run_file
from bluesane.algorithms.base import Algorithm, Population
from bluesane.errors import BluesaneError, make_unknown_name_error, mark_user_errors
from bluesane.settings.fields import copy_with
from bluesane.tasks.base import Task

DEFAULT_ATTRIBUTE = "task"
DOMAIN_FUNCTION = "evaluate_net"


def load_task(name: str) -> Task:
    """The attribute is a task or a Gymnasium environment, or a function or class that makes one."""
    scheme, _, identifier = name.partition(":")
    if scheme.lower() == "gym":
        return _make_gym_task(identifier)
    source, _ = split_name(name)
    if source.lower().endswith(".java"):
        return _make_domain_task(source)
    return find_task(run_file(source) if source.lower().endswith(".py") else vars(_import_module(source)), name)


def find_task(names: Mapping[str, Any], name: str) -> Task:
    """Return the task that `name` refers to, among the `names` that its file or module defines."""
    source, attribute = split_name(name)
    is_file = source.lower().endswith(".py")
    tasks = [key for key, value in names.items() if isinstance(value, Task)]
    is_only_choice = not (attribute or tasks or DEFAULT_ATTRIBUTE in names)
    if is_file and callable(names.get(DOMAIN_FUNCTION)) and (is_only_choice or attribute == DOMAIN_FUNCTION):
        functions = {key: names.get(key) for key in (DOMAIN_FUNCTION, "evaluate_new_situation")}
        return _make_domain_task(source, **functions)
    if not attribute:
        if DEFAULT_ATTRIBUTE not in names and len(tasks) != 1:
            choice = f", or choose one of {', '.join(tasks)} as in {source}:{tasks[0]}" if tasks else ""
            raise BluesaneError(f"{source} must define `{DEFAULT_ATTRIBUTE}`, such as a bluesane.FunctionTask{choice}")
        attribute = DEFAULT_ATTRIBUTE if DEFAULT_ATTRIBUTE in names else tasks[0]
    if attribute not in names:
        raise make_unknown_name_error(
            f"attribute of {source}", attribute, [key for key in names if not key.startswith("_")]
        )
    return coerce_to_task(names[attribute], f"{source}:{attribute}")


def split_name(name: str) -> tuple[str, str]:
    """Return the file or module, and the attribute if one is named."""
    source, _, attribute = (name, "", "") if name.lower().endswith((".py", ".java")) else name.rpartition(":")
    return source, attribute


def _import_module(module: str) -> Any:
    if not all(part.isidentifier() for part in module.split(".")):
        raise BluesaneError(f"{module!r} is neither the name of a module nor a .py file")
    add_to_import_path(os.getcwd())
    importlib.invalidate_caches()
    with mark_user_errors():
        try:
            return importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise  # the module's own import failed
            raise BluesaneError(f"there is no module {module!r}, installed or in the current directory") from None


def coerce_to_task(given: Any, name: str) -> Task:
    """Accept a task, a Gymnasium environment, or a factory of either. Errors call it `name`."""
    result = given
    if callable(given) and not isinstance(given, Task):
        try:
            inspect.signature(given).bind()
        except TypeError, ValueError:
            raise BluesaneError(
                f"{name} needs arguments; wrap a fitness function in FunctionTask(fitness, n_inputs, n_outputs)"
            ) from None
        with mark_user_errors():
            result = given()
    if isinstance(result, Task):
        return result
    if all(callable(getattr(result, method, None)) for method in ("reset", "step")):
        return _make_gym_task(given)
    raise BluesaneError(f"{name} must give a task or a Gymnasium environment, got type {type(result).__name__}")


def _make_domain_task(path: str, **functions: Any) -> Task:
    from bluesane.javasane.task import JavaDomainTask, PythonDomainTask

    path = os.path.abspath(os.path.expanduser(path))
    return PythonDomainTask(path=path, **functions) if functions else JavaDomainTask(path=path)


def _make_gym_task(environment: Any) -> Task:
    from bluesane.tasks.gym.task import GymTask

    return GymTask(environment)


def load_algorithm(name: str) -> Algorithm:
    """The attribute is an algorithm, or a class or function that makes one. A file with only one need not name it."""
    path, _ = split_name(name)
    if not path.lower().endswith(".py"):
        raise BluesaneError(f"an algorithm of your own is named as FILE.py:attribute, got {name!r}")
    return find_algorithm(run_file(path), name)


def is_algorithm_reference(names: Mapping[str, Any], name: str) -> bool:
    """Tell an algorithm's file from a task's. One that defines `task` is a task's, unless `name` has an attribute."""
    attribute = split_name(name)[1] or (DEFAULT_ATTRIBUTE if DEFAULT_ATTRIBUTE in names else None)
    values = [names.get(attribute)] if attribute else names.values()
    return any(isinstance(value, Algorithm) or _is_algorithm_class(value) for value in values)


def find_algorithm(defined: Mapping[str, Any], name: str) -> Algorithm:
    """Return the algorithm that `name` refers to, among the names that its file defines."""
    path, attribute = split_name(name)
    names = {key: value for key, value in defined.items() if not key.startswith("__")}
    if not attribute:
        instances = [key for key, value in names.items() if isinstance(value, Algorithm)]
        found = instances or [key for key, value in names.items() if _is_algorithm_class(value)]
        if not found:
            raise BluesaneError(f"{path} defines no bluesane.Algorithm")
        if len(found) > 1:
            raise BluesaneError(f"{path} has the algorithms {', '.join(found)}; choose one, as in {path}:{found[0]}")
        attribute = found[0]
    if attribute not in names:
        raise make_unknown_name_error(f"attribute of {path}", attribute, names)
    return copy_with(_coerce_to_algorithm(names[attribute], f"{path}:{attribute}"), loaded_from=name)


def _is_algorithm_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Algorithm) and value.__module__ == FILE_MODULE


def _coerce_to_algorithm(given: Any, name: str) -> Algorithm:
    if isinstance(given, type) and issubclass(given, Population):
        raise BluesaneError(f"{name} is a Population; name the Algorithm whose `populate` makes it")
    if inspect.isabstract(given):
        raise BluesaneError(f"{name} must define {' and '.join(sorted(given.__abstractmethods__))}")
    if callable(given) and not isinstance(given, Algorithm):
        factory: Any = given
        try:
            # A class's own signature would be that of `Settings.__new__`, which takes anything.
            inspect.signature(partial(factory.__init__, None) if isinstance(given, type) else factory).bind()
        except TypeError, ValueError:
            raise BluesaneError(f"{name} needs arguments; give them defaults, or name an instance") from None
        with mark_user_errors():
            given = given()
    if not isinstance(given, Algorithm):
        raise BluesaneError(f"{name} must give a bluesane.Algorithm, got type {type(given).__name__}")
    return given

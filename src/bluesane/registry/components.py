"""The built-in components, by the names that users, presets and saved runs give them."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from bluesane.errors import BluesaneError, make_unknown_name_error
from bluesane.settings.fields import copy_with
from bluesane.settings.parsing import is_file_name
from bluesane.tasks.base import Task
from bluesane.tasks.cartpole.presets import CART_POLES

_MODULES = {
    "SANE": "bluesane.algorithms.sane",
    "HierarchicalSANE": "bluesane.algorithms.hierarchical",
    "ESSANE": "bluesane.algorithms.es_sane.population",
    "ESP": "bluesane.algorithms.esp",
    "CMA": "bluesane.algorithms.cma.population",
    "CoSyNE": "bluesane.algorithms.cosyne",
    "NEAT": "bluesane.algorithms.neat.population",
    "EuSANE": "bluesane.algorithms.eusane",
    "EANT": "bluesane.algorithms.eant",
    "IncrementalAdaptation": "bluesane.algorithms.incremental",
    "JavaSANE": "bluesane.javasane.algorithm",
    "SizeBlueprint": "bluesane.blueprints.size",
    "RandomSizeBlueprint": "bluesane.blueprints.size",
    "GrowthBlueprint": "bluesane.blueprints.growth",
    "RedundancyBlueprint": "bluesane.blueprints.growth",
    "StructureBlueprint": "bluesane.blueprints.structure",
    "DifficultyBlueprint": "bluesane.blueprints.difficulty",
    "EpisodeBlueprint": "bluesane.blueprints.episodes",
    "SurvivalBlueprint": "bluesane.blueprints.survival",
    "CartPole": "bluesane.tasks.cartpole.task",
    "DampedCartPole": "bluesane.tasks.cartpole.variants",
    "RandomStartCartPole": "bluesane.tasks.cartpole.variants",
    "ClassicCartPole": "bluesane.tasks.classic.cartpole",
    "Acrobot": "bluesane.tasks.classic.acrobot",
    "MountainCar": "bluesane.tasks.classic.mountain_car",
    "ContinuousMountainCar": "bluesane.tasks.classic.mountain_car",
    "Pendulum": "bluesane.tasks.classic.pendulum",
    "Hopper": "bluesane.tasks.planar.locomotion",
    "Walker2d": "bluesane.tasks.planar.locomotion",
    "HalfCheetah": "bluesane.tasks.planar.locomotion",
    "Swimmer": "bluesane.tasks.planar.locomotion",
    "InvertedPendulum": "bluesane.tasks.planar.pendulums",
    "InvertedDoublePendulum": "bluesane.tasks.planar.pendulums",
    "FunctionTask": "bluesane.tasks.function",
    "GymTask": "bluesane.tasks.gym.task",
    "CompiledTask": "bluesane.tasks.compiled.task",
}


class NamedTask(NamedTuple):
    summary: str
    make: Callable[[], Task]


def find_component_class(name: str) -> Any:
    """Return the built-in class of that name, or None. Only its own module is imported, to start quickly."""
    return getattr(importlib.import_module(_MODULES[name]), name) if name in _MODULES else None


def get_component_name(cls: type) -> str:
    """A user's class is named with its module, so that it is never mistaken for a built-in one."""
    return cls.__name__ if find_component_class(cls.__name__) is cls else f"{cls.__module__}.{cls.__name__}"


def _define_task(summary: str, class_name: str) -> NamedTask:
    return NamedTask(summary, lambda: find_component_class(class_name)())


TASKS = {name: NamedTask(*preset) for name, preset in CART_POLES.items()}
CLASSIC_TASKS = {  # compiled equivalents of Gymnasium's environments, by their ids
    "CartPole-v1": _define_task("one pole, pushed left or right", "ClassicCartPole"),
    "Acrobot-v1": _define_task("two links, swung up by the elbow", "Acrobot"),
    "MountainCar-v0": _define_task("a weak car in a valley", "MountainCar"),
    "MountainCarContinuous-v0": _define_task("that car with a throttle, and fuel to save", "ContinuousMountainCar"),
    "Pendulum-v1": _define_task("a rod, swung up and held", "Pendulum"),
}
PLANAR_TASKS = {  # likewise, of its MuJoCo environments
    "Hopper-v5": _define_task("one leg that hops", "Hopper"),
    "Walker2d-v5": _define_task("two legs that walk", "Walker2d"),
    "HalfCheetah-v5": _define_task("a two-legged cat that runs", "HalfCheetah"),
    "Swimmer-v5": _define_task("three links in a viscous fluid", "Swimmer"),
    "InvertedPendulum-v5": _define_task("a pole on a cart, with a continuous force", "InvertedPendulum"),
    "InvertedDoublePendulum-v5": _define_task("a jointed pole on a cart", "InvertedDoublePendulum"),
}
GYM_EQUIVALENTS = CLASSIC_TASKS | PLANAR_TASKS
_BY_LOWER_CASE = {name.lower(): entry for name, entry in (TASKS | GYM_EQUIVALENTS).items()}


def is_task_name(name: str) -> bool:
    """Return whether `get_task` would accept this name, or would give the most specific error for it."""
    return name.lower() in _BY_LOWER_CASE or _is_external_name(name) or _is_gym_id(name)


def find_compiled_equivalent(name: object) -> str | None:
    """Return the name of the compiled task that runs the same episodes as `gym:ID`, if there is one."""
    scheme, _, identifier = str(name).partition(":")
    return identifier if scheme.lower() == "gym" and identifier in GYM_EQUIVALENTS else None


def get_task(name: object) -> Task:
    """Find or make a task.

    Args:
        name: A name from `bluesane list`, `gym:ID`, `FILE.py`, `FILE.py:attribute`, `module:attribute` or a JavaSANE
            domain's file. A Gymnasium environment, or a function that makes one, is accepted too.

    Returns:
        The task. Its `replace` gives a copy with other settings.

    Example:
        >>> task = bs.get_task("double-pole").replace(max_steps=1000)
        >>> task.n_inputs, task.n_outputs, task.goal
        (6, 1, 1000.0)
    """
    if not isinstance(name, str):
        from bluesane.registry.user_modules import coerce_to_task

        return coerce_to_task(name, "the task")
    if _is_external_name(name):
        from bluesane.registry.user_modules import load_task

        task = load_task(name)
    elif name.lower() in _BY_LOWER_CASE:
        task = _BY_LOWER_CASE[name.lower()].make()
    elif _is_gym_id(name):
        raise BluesaneError(f"unknown task {name!r}; for a Gymnasium environment, write gym:{name}")
    else:
        raise make_unknown_name_error("task", name, [*TASKS, *GYM_EQUIVALENTS])
    return copy_with(task, loaded_from=name)


def _is_external_name(name: str) -> bool:
    return ":" in name or is_file_name(name)


def _is_gym_id(name: str) -> bool:
    return name.rpartition("-v")[2].isdigit()

"""The published algorithms as combinations of components, and plans made from names and settings."""

import dataclasses
import typing
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from bluesane.algorithms.base import Algorithm
from bluesane.blueprints.base import Blueprint
from bluesane.errors import BluesaneError, make_unknown_name_error
from bluesane.evolution.plan import Plan
from bluesane.registry.components import find_component_class, get_task
from bluesane.settings.fields import Settings, get_field_type, get_setting_fields, is_default
from bluesane.settings.parsing import KEYWORD_PREFIX, PARAMETER_PREFIX, is_file_name, normalize_key
from bluesane.settings.validation import validate_value
from bluesane.tasks.base import Task
from bluesane.tasks.cartpole.task import CartPole


def list_components(plan: Plan) -> list[tuple[str, Settings]]:
    """Return each component with its prefix, in the order in which a setting without a prefix is looked up."""
    blueprints = [(blueprint.key, blueprint) for blueprint in plan.blueprints]
    return [("algorithm", plan.algorithm), *blueprints, ("task", plan.task), ("run", plan)]


def apply_settings(plan: Plan, *layers: Mapping[str, Any]) -> Plan:
    """Apply settings such as {"hidden": 8, "size.max_hidden": 20}. A later layer wins, however each spells a name."""
    components = list_components(plan)
    owners: dict[str, tuple[int, dataclasses.Field[Any]]] = {}
    for index, (prefix, component) in enumerate(components):
        for field in get_setting_fields(component):
            owners.setdefault(field.name, (index, field))
            owners.setdefault(f"{prefix}.{field.name}", (index, field))
    values: dict[tuple[int, dataclasses.Field[Any]], Any] = {}
    keywords: list[tuple[str, Any]] = []  # in order, since one may replace a dict that another has changed
    parameters: dict[str, Any] = {}
    for layer in layers:
        if not isinstance(layer, Mapping):
            raise BluesaneError(f"settings must be a dict, such as {{'hidden': 8}}, got {layer!r}")
        layer_values = {}
        for given, value in layer.items():
            key = normalize_key(given)
            if key.startswith(KEYWORD_PREFIX) and "task.options" in owners:
                keywords.append((str(given).strip()[len(KEYWORD_PREFIX) :], value))  # names keep their case
                continue
            if key.removeprefix("task.").startswith(PARAMETER_PREFIX):
                parameters[_find_parameter(plan.task, given)] = value
                continue
            if key.startswith(KEYWORD_PREFIX) and key not in owners:
                task_settings = ", ".join(field.name for field in get_setting_fields(plan.task))
                raise BluesaneError(f"{given} is a keyword for a gym:ID task; this task's settings are {task_settings}")
            if "." in key and key.partition(".")[0] not in (prefixes := [each for each, _ in components]):
                raise BluesaneError(f"unknown setting {given!r}: this run's components are {', '.join(prefixes)}")
            if key not in owners:
                raise _make_unknown_setting_error(
                    plan.task, given, [known for known in owners if ("." in known) == ("." in key)]
                )
            if owners[key] in layer_values:
                raise BluesaneError(f"the setting {owners[key][1].name} is given twice")
            layer_values[owners[key]] = value
        values |= layer_values

    def get_entries(key: str) -> dict[str, Any]:
        entries = values.get(owners[key], getattr(plan.task, owners[key][1].name))
        return validate_value(key, entries, dict[str, Any] | None) or {}

    if keywords:
        from bluesane.tasks.gym.keywords import apply_keywords

        values[owners["task.options"]] = apply_keywords(plan.task, get_entries("task.options"), keywords)
    if parameters:
        values[owners["task.parameters"]] = get_entries("task.parameters") | parameters
    if not values:
        return plan
    changes: list[dict[str, Any]] = [{} for _ in components]
    for (index, field), value in values.items():
        is_task_name = isinstance(value, str) and _is_task_type(get_field_type(components[index][1], field))
        changes[index][field.name] = get_task(value) if is_task_name else value
    algorithm, *blueprints, task = (
        component.replace(**changed) if changed else component
        for (_, component), changed in zip(components[:-1], changes, strict=False)
    )
    return plan.replace(algorithm=algorithm, blueprints=blueprints, task=task, **changes[-1])


def _make_unknown_setting_error(task: Task, given: str, known: list[str]) -> BluesaneError:
    name = str(given).strip().removeprefix("task.")
    if name in _list_parameters(task):
        return BluesaneError(f"unknown setting {given!r}; did you mean '{PARAMETER_PREFIX}{name}'?")
    if (name := normalize_key(name)) in (field.name for field in dataclasses.fields(task) if field.init):
        return BluesaneError(f"{name} is not a setting; change it in the call that makes the {type(task).__name__}")
    return make_unknown_name_error("setting", given, known)


def _list_parameters(task: Task) -> list[str]:
    parameters = getattr(task, "parameters", None)
    is_setting = isinstance(parameters, dict) and "parameters" in (field.name for field in get_setting_fields(task))
    return list(parameters or ()) if is_setting else []


def _find_parameter(task: Task, given: str) -> str:
    """Return the name of the task's parameter that a setting such as parameters.mass names. Case matters."""
    name = str(given).strip().rpartition(".")[2].replace("-", "_")
    if not (parameters := _list_parameters(task)):
        raise BluesaneError(f"{given} needs a CompiledTask with parameters, but this task has none")
    if name not in parameters:
        raise make_unknown_name_error("parameter", name, parameters)
    return name


def _is_task_type(field_type: Any) -> bool:
    """Return whether a string given for a setting of this type can only be a task's name."""
    options = (field_type, *typing.get_args(field_type))
    return str not in options and any(isinstance(option, type) and issubclass(option, Task) for option in options)


class Preset(NamedTuple):
    """It holds class names, so that a run imports only what it uses."""

    summary: str
    algorithm: str
    blueprints: tuple[str, ...] = ()


ALGORITHMS = {
    "sane": Preset("neurons tried in random teams (Lowell's figure 1)", "SANE"),
    "bluesane": Preset("sane with the thesis's size blueprint (Lowell's figure 2)", "SANE", ("SizeBlueprint",)),
    "hierarchical-sane": Preset("neurons and teams evolve side by side (Moriarty)", "HierarchicalSANE"),
    "javasane": Preset("JavaSANE 1.2's evolution, draw for draw: logistic, with no bias or recurrence", "JavaSANE"),
    "blue-javasane": Preset("javasane with the thesis's size blueprint", "JavaSANE", ("SizeBlueprint",)),
    "es-sane": Preset("self-adaptive weights and evolved connections (Rezaee)", "ESSANE"),
    "esp": Preset("a subpopulation for each hidden neuron (Gomez and Miikkulainen)", "ESP"),
    "blue-esp": Preset("esp with the thesis's size blueprint", "ESP", ("SizeBlueprint",)),
    "eusane": Preset("teams built from which neurons did well together (our reading of Polani)", "EuSANE"),
    "blue-eusane": Preset("eusane with the redundancy blueprint", "EuSANE", ("RedundancyBlueprint",)),
    "cosyne": Preset("a subpopulation for each weight (Gomez, Schmidhuber and Miikkulainen)", "CoSyNE"),
    "neat": Preset("topologies grow from the smallest, in species (Stanley and Miikkulainen)", "NEAT"),
    "blue-neat": Preset(
        "neat with structure and difficulty blueprints", "NEAT", ("StructureBlueprint", "DifficultyBlueprint")
    ),
    "eant": Preset("structures grow when CMA-ES on their weights stagnates (Siebel and Sommer)", "EANT"),
    "blueprint-only": Preset(
        "one network that changes under stress, with no evolution", "IncrementalAdaptation", ("GrowthBlueprint",)
    ),
    "cma": Preset("CMA-ES on a network of fixed size; linear, unless hidden is set", "CMA"),
    "blue-cma": Preset(
        "CMA-ES from a linear network, with growth, difficulty, episode and survival blueprints",
        "CMA",
        ("GrowthBlueprint", "DifficultyBlueprint", "EpisodeBlueprint", "SurvivalBlueprint"),
    ),
}


class NamedBlueprint(NamedTuple):
    summary: str
    blueprint: str


BLUEPRINTS = {  # by their keys
    "growth": NamedBlueprint("adds a neuron when the search stalls, and prunes unused ones", "GrowthBlueprint"),
    "redundancy": NamedBlueprint("growth, paced for symbiotic algorithms: prunes early", "RedundancyBlueprint"),
    "difficulty": NamedBlueprint("trains on an easier task when the search stalls", "DifficultyBlueprint"),
    "episode": NamedBlueprint("starts with short episodes, and lengthens them", "EpisodeBlueprint"),
    "survival": NamedBlueprint("keeps the search from standing still, or from ending early", "SurvivalBlueprint"),
    "structure": NamedBlueprint("changes how fast neat's networks grow and shrink", "StructureBlueprint"),
    "size": NamedBlueprint("the thesis's: grows when fitness falls, and shrinks on overfitting", "SizeBlueprint"),
    "random_size": NamedBlueprint("resizes at random, as a control", "RandomSizeBlueprint"),
}


def find_preset(name: str) -> Preset:
    """An algorithm's name may be followed by more blueprints, as in esp+difficulty."""
    first, *added = name.split("+")
    if first.strip().lower() not in ALGORITHMS:
        raise make_unknown_name_error("algorithm", first, ALGORITHMS)
    preset = ALGORITHMS[first.strip().lower()]
    for key in map(normalize_key, added):
        if key not in BLUEPRINTS:
            raise make_unknown_name_error("blueprint", key, BLUEPRINTS)
        if BLUEPRINTS[key].blueprint in preset.blueprints:
            raise BluesaneError(f"{name} would have the {key} blueprint twice")
        preset = preset._replace(blueprints=(*preset.blueprints, BLUEPRINTS[key].blueprint))
    return preset


def make_preset_components(name: str) -> tuple[Algorithm, tuple[Blueprint, ...]]:
    preset = find_preset(name)
    return find_component_class(preset.algorithm)(), tuple(
        find_component_class(component)() for component in preset.blueprints
    )


def resolve_algorithm(task: Task, given: Algorithm | str) -> tuple[Algorithm, tuple[Blueprint, ...]]:
    """Return a preset's components, or an algorithm alone, with the defaults that the task declares for it."""
    if isinstance(given, str) and is_file_name(given):
        from bluesane.registry.user_modules import load_algorithm

        given = load_algorithm(given)
    algorithm, blueprints = make_preset_components(given) if isinstance(given, str) else (given, ())
    if not isinstance(algorithm, Algorithm):  # the plan will reject it
        return algorithm, blueprints
    if (get_defaults := task.traits.get_algorithm_defaults) is None:
        return algorithm, blueprints
    defaults = get_defaults(find_preset(given).algorithm if isinstance(given, str) else None)
    names = [
        field.name for field in get_setting_fields(algorithm) if field.name in defaults and is_default(algorithm, field)
    ]
    return algorithm.replace(**{name: defaults[name] for name in names}) if names else algorithm, blueprints


def choose_default_algorithm(task: Task, *layers: Mapping[str, Any]) -> str:
    """Return `bluesane` for a cart-pole that shows its velocities under these settings, and otherwise `blue-cma`."""
    if not isinstance(task, CartPole):
        return "blue-cma"
    given = (item for layer in layers if isinstance(layer, Mapping) for item in layer.items())
    velocities = [value for key, value in given if normalize_key(key).removeprefix("task.") == "velocities"]
    return "bluesane" if [task.velocities, *velocities][-1] else "blue-cma"


def make_plan(
    task: Task | str,
    algorithm: Algorithm | str | None = None,
    *,
    blueprints: Iterable[Blueprint] | None = None,
    settings: Mapping[str, Any] | None = None,
    **limits: Any,
) -> Plan:
    """Collect all that determines a run, for `Run` or as an arm of `compare`.

    Args:
        task: A task, its name, or a Gymnasium environment.
        algorithm: An algorithm, its name or `FILE.py:attribute`; by default one that suits the task. A name may add
            blueprints, as "esp+difficulty" does.
        blueprints: The blueprints to use, instead of those that come with the algorithm's name.
        settings: Changes to any component, by name.
        limits: The other fields of `Plan`, such as `generations`, and `start` as a `Policy`.

    Returns:
        The plan. Nothing has been run yet.
    """
    task = task if isinstance(task, Task) else get_task(task)
    if algorithm is None:
        algorithm = choose_default_algorithm(task, settings or {})
    algorithm, preset_blueprints = resolve_algorithm(task, algorithm)
    plan = Plan(
        task=task,
        algorithm=algorithm,
        blueprints=preset_blueprints if blueprints is None else _to_blueprint_tuple(blueprints),
        **limits,
    )
    return apply_settings(plan, settings) if settings else plan


def _to_blueprint_tuple(blueprints: Any) -> tuple[Any, ...]:
    """One blueprint stands for a list of one. The plan rejects anything that is not a blueprint."""
    return tuple(blueprints) if isinstance(blueprints, Iterable) and not isinstance(blueprints, str) else (blueprints,)

"""The arms of a study: the plans that it compares on each task, and their labels."""

import contextlib
import dataclasses
import itertools
import math
import numbers
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from bluesane._util.limits import MAX_RUNS, MAX_SEED
from bluesane.algorithms.base import Algorithm
from bluesane.errors import BluesaneError
from bluesane.evolution.plan import Plan
from bluesane.evolution.run import Run
from bluesane.registry.components import get_task
from bluesane.registry.presets import apply_settings, choose_default_algorithm, make_plan
from bluesane.settings.parsing import format_value, parse_algorithm
from bluesane.settings.validation import validate_value
from bluesane.tasks.base import Task, get_validation_task, is_solvable

if TYPE_CHECKING:  # `bluesane run` imports this module, so only the functions that need storage import it
    from bluesane.storage.plan_serialization import Data

# "esp", "esp:hidden=8", an object, or {"name": "esp", "label": "wide", "hidden": 8}
Choice = str | Algorithm | Plan | Mapping[str, Any]
Tasks = Task | str | Sequence[Task | str] | Mapping[str, Task | str]

MAX_ARMS = 100  # on one task
MAX_TASKS = 100
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Arm(NamedTuple):
    """One of the plans that a study compares."""

    label: str
    plan: Plan
    first_seed: int
    runs: int
    task: str  # the label of its task; arms are compared only if they share it
    base: str = ""  # its label without the varied settings, if there are any
    varied: Mapping[str, Any] = MappingProxyType({})
    keeps_history: bool = True


def make_arms(
    tasks: Tasks,
    algorithms: Choice | Iterable[Choice] | None,
    shared: Sequence[Mapping[str, Any]],
    vary: Mapping[str, Iterable[Any]],
    runs: int,
    seed: int,
) -> list[Arm]:
    """Return an arm for each combination of task, algorithm and values in `vary`."""
    from bluesane.storage.plan_serialization import serialize_component
    from bluesane.storage.study_rows import make_task_label

    choices = None if algorithms is None else _list_choices(algorithms)
    variants = expand_variants(vary)
    if not 1 <= (count := (1 if choices is None else len(choices)) * len(variants)) <= MAX_ARMS:
        raise BluesaneError(f"algorithms and vary must give 1 to {MAX_ARMS} arms, got {count:,}")
    labeled = _resolve_tasks(tasks)
    arms = []
    for name, task in labeled:
        default = choose_default_algorithm(task, *shared)
        seen = Counter[str]()
        task_arms = []
        unpacked = [unpack_choice(choice, default) for choice in choices or [default]]
        for base, chosen, settings in unpacked:
            if len(labeled) > 1 and isinstance(chosen, Plan):
                raise BluesaneError(f"{base} is a Plan, which has its own task, so it cannot be run on several")
            for variant in variants:
                separator = "," if re.search(":.*=", base) else ":"
                label = base + separator + _format_assignments(variant) if variant else base
                # An arm that is repeated gets the next seeds, as a control.
                first_seed = seed + runs * seen[label]
                suffix = _make_suffix(label, seen)
                with prefix_errors_with_arm(label, name if len(labeled) > 1 else None):
                    plan = chosen if isinstance(chosen, Plan) else make_plan(task, chosen)
                    plan = apply_settings(plan, *shared, settings, variant)
                varied = {str(key).strip(): _as_cell(value) for key, value in variant.items()}
                task_arms.append(Arm(label + suffix, plan, first_seed, runs, "", base + suffix, varied))
        name = name or make_task_label(serialize_component(arm.plan.task) for arm in task_arms)
        arms += [arm._replace(task=name) for arm in task_arms]
    return arms


def check_arms(arms: Sequence[Arm]) -> None:
    """Validate every arm before the first run starts."""
    if len({(arm.task, arm.label) for arm in arms}) < len(arms):
        raise BluesaneError("each arm of a study needs a label of its own")
    has_many_tasks = len({arm.task for arm in arms}) > 1
    for arm in arms:
        validate_value("runs", arm.runs, int, 1, MAX_RUNS)
        with prefix_errors_with_arm(validate_label(arm.label), validate_label(arm.task) if has_many_tasks else None):
            Run(arm.plan, validate_value("seed", arm.first_seed, int, 0, MAX_SEED - arm.runs + 1))


def validate_label(label: object) -> str:
    if not isinstance(label, str) or not label.strip() or _CONTROL_CHARACTERS.search(label):
        raise BluesaneError(f"a label must be one line of text, got {label!r}")
    return label


@contextlib.contextmanager
def prefix_errors_with_arm(label: str, task: str | None) -> Iterator[None]:
    try:
        yield
    except BluesaneError as error:
        raise BluesaneError(f"{label}{f' on {task}' if task else ''}: {error}") from None


def serialize_arms(arms: Sequence[Arm], stage: int = 0) -> list[Data]:
    """Return manifest entries. Among a task's arms, those that run the same code have the same `task_code`."""
    from bluesane.storage.plan_serialization import serialize_plan
    from bluesane.studies.comparability import compute_task_codes

    codes = {
        task: iter(compute_task_codes([arm.plan.task for arm in arms if arm.task == task]))
        for task in {arm.task for arm in arms}
    }
    return [
        {"label": arm.label, "task": arm.task, "base": arm.base or arm.label, "varied": dict(arm.varied)}
        | {"first_seed": arm.first_seed, "runs": arm.runs, "stage": stage, "task_code": next(codes[arm.task])}
        | {"plan": serialize_plan(arm.plan)}
        | ({"relative": True} if get_validation_task(arm.plan.task).relative else {})
        | ({} if is_solvable(get_validation_task(arm.plan.task)) else {"goalless": True})
        for arm in arms
    ]


def deserialize_arm(data: Data, plan: Plan) -> Arm:
    return Arm(plan=plan, **{key: data[key] for key in ("label", "first_seed", "runs", "task", "base", "varied")})


def unpack_choice(choice: Choice, default: str) -> tuple[str, str | Algorithm | Plan, dict[str, Any]]:
    """Return the label, algorithm and settings of `choice`. `default` is for a dict that names no algorithm."""
    if isinstance(choice, str):
        name, settings = parse_algorithm(choice)
        return unpack_choice({"name": name, **settings}, default)
    if isinstance(choice, Algorithm | Plan):
        return _describe(choice), choice, {}
    if not isinstance(choice, Mapping):
        raise BluesaneError(f"an algorithm must be a name, an Algorithm, a Plan or a dict of settings, got {choice!r}")
    settings = dict(choice)
    chosen, label = settings.pop("name", None) or settings.pop("algorithm", default), settings.pop("label", None)
    if isinstance(chosen, str):
        chosen, inner = parse_algorithm(chosen)
        base, settings = chosen, inner | settings
    else:
        base, chosen, inner = unpack_choice(chosen, default)
        base, settings = base.partition(":")[0] if inner else base, inner | settings
    default_label = f"{base}:{_format_assignments(settings)}" if settings else base
    return default_label if label is None else str(label), chosen, settings


def _resolve_tasks(given: Tasks) -> list[tuple[str, Task]]:
    """Return (label, task) pairs. A single task gets no label, since its arms may be plans with other tasks."""
    from bluesane.storage.plan_serialization import serialize_component
    from bluesane.storage.study_rows import make_task_label

    listed = list(
        given.values() if isinstance(given, Mapping) else given if isinstance(given, list | tuple) else [given]
    )
    if not 1 <= len(listed) <= MAX_TASKS:
        raise BluesaneError(f"a study must have 1 to {MAX_TASKS} tasks, got {len(listed):,}")
    tasks = [task if isinstance(task, Task) else get_task(task) for task in listed]
    if isinstance(given, Mapping):
        labels = list(map(validate_label, given))
    else:
        for name, count in Counter(name.casefold() for name in listed if isinstance(name, str)).items():
            if count > 1:
                raise BluesaneError(f"the task {name} is given twice")
        labels = [make_task_label([serialize_component(task)]) for task in tasks] if len(tasks) > 1 else [""]
    seen = Counter[str]()
    return [(label + _make_suffix(label.casefold(), seen), task) for label, task in zip(labels, tasks, strict=True)]


def _make_suffix(label: str, seen: Counter[str]) -> str:
    """Count a use of `label`, and return the suffix that distinguishes it from earlier uses."""
    seen[label] += 1
    return f" ({seen[label]})" * (seen[label] > 1)


def _as_cell(value: Any) -> Any:
    """Convert a varied value to a number, boolean or string. JSON has no infinity, so that becomes a string."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value in (math.inf, -math.inf):
        return value if isinstance(value, bool) else format_value(value)
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _list_choices(algorithms: Choice | Iterable[Choice]) -> list[Choice]:
    if isinstance(algorithms, Mapping):
        return [{"name": choice, "label": label} for label, choice in algorithms.items()]
    return list(algorithms) if isinstance(algorithms, Iterable) and not isinstance(algorithms, str) else [algorithms]


def expand_variants(vary: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
    values = [list(v) if isinstance(v, Iterable) and not isinstance(v, str | Mapping) else [v] for v in vary.values()]
    if not 1 <= (count := math.prod(map(len, values))) <= MAX_ARMS:
        raise BluesaneError(f"vary must give 1 to {MAX_ARMS} combinations, got {count:,}")
    return [dict(zip(vary, combination, strict=True)) for combination in itertools.product(*values)]


def _format_assignments(settings: Mapping[str, Any]) -> str:
    return ",".join(f"{key}={format_value(value)}" for key, value in settings.items())


def _describe(chosen: Algorithm | Plan) -> str:
    components = [chosen.algorithm, *chosen.blueprints] if isinstance(chosen, Plan) else [chosen]
    names = []
    for component in components:
        values = {field: getattr(component, field.name) for field in dataclasses.fields(component)}
        changed = {
            field.name: value if isinstance(value, str | float | int | tuple | None) else type(value).__name__
            for field, value in values.items()
            if value != field.default
        }
        names.append(type(component).__name__ + (f"({_format_assignments(changed)})" if changed else ""))
    return "+".join(names)

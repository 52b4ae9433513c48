"""What a saved study records of a user-defined task, so that it can be compared with others without running code.

A fingerprint has the task's probe `scores`, a digest of its `code`, and a digest of that code with all its `data`.
"""

import contextlib
import dis
import hashlib
import json
import pickle
import random
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from bluesane.errors import BluesaneError
from bluesane.storage.plan_serialization import EXECUTION_SETTINGS, Data
from bluesane.storage.score_checks import FOREIGN_TOLERANCE
from bluesane.storage.task_change_detection import CHANGE_REMEDY, is_installed_path
from bluesane.storage.trust import find_registration, has_library_environment
from bluesane.studies.comparability import assign_task_ids, get_unserialized_values
from bluesane.tasks import probe
from bluesane.tasks.base import Task

_DIGEST_LENGTH = 32
_RANDOM_SOURCES = (np.random.Generator, np.random.RandomState, random.Random)  # their state is not the task's


def add_fingerprints(arms: Sequence[Data], tasks: Sequence[Task]) -> list[Data]:
    """Return the manifest entries `arms`, with a `task_id`, and a `fingerprint` where their `tasks` run user code."""
    fingerprints: dict[str, Data] = {}
    result = []
    for arm, task in zip(arms, tasks, strict=True):
        if not task.self_contained and "fingerprint" not in arm:
            key = _make_task_key(arm)
            fingerprints[key] = fingerprints.get(key) or _make_fingerprint(task)
            arm = arm | {"fingerprint": fingerprints[key]}
        result.append(arm)
    return assign_task_ids(result)


def check_fingerprints(arms: Sequence[Data], tasks: Sequence[Task], is_exact: bool) -> None:
    """Raise BluesaneError if one of the `tasks` no longer gives the probe scores that its arm has saved.

    `is_exact` means that they were saved with the current arithmetic.
    """
    tolerance = probe.TOLERANCE if is_exact else FOREIGN_TOLERANCE
    distinct = {_make_task_key(arm): (arm, task) for arm, task in zip(arms, tasks, strict=True)}
    for arm, task in distinct.values():
        saved = arm.get("fingerprint", {}).get("scores")
        if saved is None or task.relative:  # its opponents may change as it runs
            continue
        if task.traits.max_episode_steps and not is_exact:  # a simulator may amplify a rounding error without bound
            continue
        expected = np.array(saved, np.float64, ndmin=2)
        actual = probe.score_probe(task)
        if actual is not None and not probe.is_close(expected, actual, tolerance):
            actual = probe.collect_rounds(partial(probe.score_probe, task), actual)
        if actual is not None and not probe.is_same_behaviour(expected, actual, tolerance):
            raise BluesaneError(
                f"the task has changed: fixed networks no longer get their saved scores, {CHANGE_REMEDY}"
            )


def _make_task_key(arm: Data) -> str:
    """Return a string that arms share if one probe serves them all."""
    task = arm["plan"]["task"]
    settings = {key: value for key, value in task["settings"].items() if key not in EXECUTION_SETTINGS}
    return json.dumps([arm["task"], arm["task_code"], task["class"], task.get("environment"), settings], default=repr)


def _make_fingerprint(task: Task) -> Data:
    spec = find_registration(getattr(task, "env", None))
    if has_library_environment(task):
        registration = spec and [spec.id, sorted(spec.kwargs.items()), spec.max_episode_steps]
        return {"library": hashlib.sha256(repr(registration).encode()).hexdigest()[:_DIGEST_LENGTH]}
    values: list[Any] = [dict(task.traits.source_digests)]
    if not task.traits.source_digests:
        values = [type(task), get_unserialized_values(task)]
    if spec is not None:
        values += [_resolve_entry_point(spec.entry_point), spec.kwargs, spec.max_episode_steps]
        values += [(_resolve_entry_point(each.entry_point), each.kwargs) for each in spec.additional_wrappers]
    digests = _DigestPickler().compute_digests(values)  # first, since a call may change the task's data
    # Digests identify a Java domain, whose evaluations may take seconds each.
    noisy_rounds = probe.MIN_ROUNDS if task.traits.source_digests else probe.NOISY_ROUNDS
    scores = (
        probe.collect_rounds(partial(probe.score_probe, task), None, noisy_rounds) if probe.needs_probe(task) else None
    )
    return digests | {"python": sys.implementation.cache_tag, "scores": None if scores is None else scores.tolist()}


def _resolve_entry_point(entry_point: Any) -> Any:
    if not isinstance(entry_point, str):
        return entry_point
    module, _, attribute = entry_point.partition(":")
    return getattr(sys.modules.get(module), attribute, entry_point)


class _DigestPickler(pickle.Pickler):
    """Hashes a value with the user-defined code that it reaches, whatever that code's file, name and line numbers."""

    def __init__(self) -> None:
        self._data_hash = hashlib.sha256()
        self._code_hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, Any]] = {}  # the object is kept, so that its id is not reused
        super().__init__(SimpleNamespace(write=self._data_hash.update), protocol=5)
        self.fast = True  # without a memo, equal values have equal bytes whether or not they are shared

    def compute_digests(self, value: Any) -> Data:
        """Return no digests if `value` holds something that cannot be inspected, such as a socket."""
        with contextlib.suppress(Exception):  # a user's `__reduce__` may raise anything
            self.dump(value)
            hashes = {"code": self._code_hash, "data": self._data_hash}
            return {name: each.hexdigest()[:_DIGEST_LENGTH] for name, each in hashes.items()}
        return {"code": None, "data": None}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _RANDOM_SOURCES):
            return str, ("random",)
        if isinstance(value, ModuleType):
            return str, (value.__name__,)
        if isinstance(value, type | FunctionType) and _is_installed(value.__module__):
            if isinstance(value, type) or "<" not in value.__qualname__:
                return NotImplemented  # by name
        elif not isinstance(value, type | FunctionType):
            is_compiled = type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__")
            return (list, ([value.__wrapped__],)) if is_compiled else NotImplemented
        if id(value) in self._seen:
            return int, (self._seen[id(value)][0],)
        self._seen[id(value)] = len(self._seen), value
        return list, (self._describe_class(value) if isinstance(value, type) else self._describe_function(value),)

    def _describe_class(self, cls: type) -> list[Any]:
        members = (
            (
                name,
                getattr(member, "fget", None) or getattr(member, "func", None) or getattr(member, "__func__", member),
            )
            for name, member in vars(cls).items()
            if not name.startswith(("__", "_abc_")) or name in ("__init__", "__post_init__", "__call__")
        )
        return [*cls.__bases__, *members]

    def _describe_function(self, function: FunctionType) -> list[Any]:
        codes = list(_iter_code(function.__code__))
        names = sorted({name for code in codes for name in code.co_names})
        variables = {name: function.__globals__[name] for name in names if name in function.__globals__}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # an empty cell
                variables[name] = cell.cell_contents
        # A variable that the function assigns, such as a counter, is its state and not a parameter.
        for instruction in (each for code in codes for each in dis.get_instructions(code)):
            if instruction.opname in ("STORE_GLOBAL", "STORE_DEREF"):
                variables.pop(instruction.argval, None)
        values = [*variables.values(), *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for module in [each for each in values if isinstance(each, ModuleType) and not _is_installed(each.__name__)]:
            values += [vars(module)[name] for name in names if name in vars(module)]
        description = [
            [code.co_code, code.co_names, [_format_constant(each) for each in code.co_consts]] for code in codes
        ]
        self._code_hash.update(repr([description, [each for each in values if type(each) in (int, float)]]).encode())
        return [description, values]


def _iter_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_code(constant)


def _format_constant(constant: Any) -> str:
    if isinstance(constant, frozenset):  # its order differs between processes
        return repr(sorted(map(repr, constant)))
    return "" if isinstance(constant, CodeType) else repr(constant)


def _is_installed(module_name: str | None) -> bool:
    """Return whether a module belongs to Python, to this package or to an installed library."""
    package = (module_name or "").partition(".")[0]
    if package == "bluesane" or package in sys.stdlib_module_names - {"__main__"}:
        return True
    return is_installed_path(getattr(sys.modules.get(package), "__file__", None) or "")

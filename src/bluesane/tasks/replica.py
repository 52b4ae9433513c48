"""Copies of tasks on workers, and the check that each copy behaves as the caller's task does."""

import os
import textwrap
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from bluesane._util.arrays import FloatArray
from bluesane.networks.batch import Networks
from bluesane.parallel.executors import Payload, WorkerMismatchError, WorkerPool
from bluesane.parallel.module_state import ConstantName, describe_constants, find_constants
from bluesane.parallel.serialization import serialize
from bluesane.settings.fields import copy_with, is_self_contained
from bluesane.tasks.base import Task
from bluesane.tasks.probe import WEIGHT_SCALES, collect_rounds, is_close, needs_probe, score_probe, verify_behaviour

MAX_VALUE_LENGTH = 80  # characters, in a message


class _Probe(NamedTuple):
    networks: Networks | None  # None for the fixed probe networks
    scores: FloatArray  # [round, network]


class _Reference(NamedTuple):
    """The caller's behaviour, which each worker must reproduce before its first call."""

    probes: dict[int, _Probe]  # by the index of the task
    constants: dict[ConstantName, str]


class Replica:
    """A `value` that each worker unpickles once: a task, or an object that holds the `tasks`.

    Raises `pickle.PicklingError`. After `measure_reference`, a call raises `WorkerMismatchError` on a worker whose
    copy differs.
    """

    def __init__(self, value: object, tasks: Sequence[Task]) -> None:
        self.value = value
        self.tasks = [task for task in tasks if needs_probe(task)]
        self.reference: _Reference | None = None
        self._payload = Payload(os.urandom(16), serialize((value, self.tasks)))

    def submit[T](self, pool: WorkerPool, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Call `function(value, *arguments)` on a worker's copy of the value."""
        return pool.submit_cached(_call_if_equal, self._payload, _make_copy, self.reference, function, *arguments)

    def measure_reference(
        self, pool: WorkerPool, sample_networks: Callable[[Task], Networks], *, measure_noise: bool
    ) -> None:
        """Probe the tasks in this process, after one worker has, so that a task that crashes ends only the worker.

        Args:
            pool: The workers.
            sample_networks: Returns networks of the run's form, for a task that rejects the fixed ones.
            measure_noise: Whether to repeat the probes even if that worker's scores are equal.
        """
        if is_self_contained(self.value):
            return
        worker_rounds, names = pool.wait_for_result(pool.submit_cached(_inspect_copy, self._payload, _make_copy))
        constants = describe_constants(names)
        probes = {}
        for index, (task, actual) in enumerate(zip(self.tasks, worker_rounds, strict=True)):
            networks = None
            expected = score_probe(task)
            if expected is None and actual is None:
                networks = sample_networks(task)[: len(WEIGHT_SCALES)]
                expected = score_probe(task, networks)
            elif expected is None and pool.is_local:  # a cluster may have a simulator that the caller lacks
                raise WorkerMismatchError("it raises an exception only in the calling process")
            if expected is not None and (measure_noise or actual is None or not is_close(expected, actual)):
                expected = collect_rounds(partial(score_probe, task, networks), expected)
            if expected is not None:
                probes[index] = _Probe(networks, expected)
        # An attribute that the task itself changes, such as a counter, is expected to differ.
        self.reference = _Reference(probes, dict(constants.items() & describe_constants(names).items()))


def format_mismatch(error: WorkerMismatchError, *, is_fatal: bool) -> str:
    outcome = "" if is_fatal else ", so it runs in one process"
    return (
        f"the task differs in a worker ({error}){outcome}. A worker imports modules again: pass settings as "
        "arguments, and give each process its own simulator"
    )


@dataclass
class _WorkerCopy:
    value: object
    tasks: list[Task]
    is_verified: bool = False

    @cached_property
    def first_rounds(self) -> list[FloatArray | None]:
        return list(map(score_probe, self.tasks))

    def find_difference(self, reference: _Reference) -> str | None:
        has_equal_scores = all(self._has_equal_scores(index, probe) for index, probe in reference.probes.items())
        for name, actual in describe_constants(reference.constants).items():  # the probes may have imported modules
            if actual != (expected := reference.constants[name]):
                actual, expected = (textwrap.shorten(text, MAX_VALUE_LENGTH) for text in (actual, expected))
                return f"{'.'.join(name)} is {actual} there, not {expected}"
        return None if has_equal_scores else "the same networks get other scores there"

    def _has_equal_scores(self, index: int, probe: _Probe) -> bool:
        first_round = self.first_rounds[index]
        if probe.networks is None and first_round is not None and is_close(probe.scores[:1], first_round):
            return True
        return verify_behaviour(lambda: None, partial(score_probe, self.tasks[index], probe.networks), probe.scores)


def _make_copy(contents: tuple[object, list[Task]]) -> _WorkerCopy:
    value, tasks = contents
    if isinstance(value, Task) and value.traits.uses_workers:
        task = copy_with(value, jobs=1)
        return _WorkerCopy(task, [task] * len(tasks))
    return _WorkerCopy(value, tasks)


def _inspect_copy(copy: _WorkerCopy) -> tuple[list[FloatArray | None], list[ConstantName]]:
    return copy.first_rounds, find_constants()


def _call_if_equal[T](
    copy: _WorkerCopy, reference: _Reference | None, function: Callable[..., T], *arguments: Any
) -> T:
    if reference is not None and not copy.is_verified:
        if difference := copy.find_difference(reference):
            raise WorkerMismatchError(difference)
        copy.is_verified = True
    return function(copy.value, *arguments)

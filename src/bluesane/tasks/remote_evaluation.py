"""Distributes the episodes of a batch over worker processes, local or on a cluster."""

import math
import pickle
import warnings
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from bluesane._util.deadline import current_deadline
from bluesane.errors import BluesaneError, is_user_error
from bluesane.networks.batch import Networks
from bluesane.parallel.executors import (
    CACHE_SIZE,
    WorkerMismatchError,
    WorkerPool,
    get_shared_pool,
    stop_local_workers as stop_local_workers,
)
from bluesane.parallel.module_state import describe_constants, hash_module_bindings
from bluesane.parallel.serialization import compute_checksum
from bluesane.parallel.worker_process import can_start_workers
from bluesane.tasks.base import Task, score_networks
from bluesane.tasks.replica import Replica, format_mismatch
from bluesane.tasks.scores import Scores, concatenate_scores, record_partial_scores

CHUNKS_PER_WORKER = 8  # so that one slow chunk does not leave the other workers idle


class _TaskReplica(Replica):
    """A task's replica, which is stale once the caller changes anything that the task may read."""

    def __init__(self, task: Task) -> None:
        try:
            super().__init__(task, [task])
        except pickle.PicklingError as error:
            raise BluesaneError(f"the task cannot be pickled ({error}); with jobs=1 it runs in this process") from error
        self.measured_pool: weakref.ref[WorkerPool] | None = None
        self.is_rejected = False  # by local workers
        self._has_changed = False
        self._is_pickle_stable = compute_checksum(task) == compute_checksum(task)
        self.record_state()

    def record_state(self) -> None:
        self._state = self._read_state()

    def is_stale(self) -> bool:
        self._has_changed = self._has_changed or self._read_state() != self._state
        return self._has_changed

    def _read_state(self) -> object:
        constants = describe_constants(self.reference.constants) if self.reference else None
        return self._is_pickle_stable and compute_checksum(self.value), hash_module_bindings(), constants


_replicas: list[_TaskReplica] = []  # newest first


def _find_replica(task: Task) -> _TaskReplica | None:
    return next((replica for replica in _replicas if replica.value is task), None)


def _add_replica(task: Task) -> _TaskReplica:
    replica = _TaskReplica(task)
    _replicas[:] = [replica, *(other for other in _replicas if other.value is not task)][:CACHE_SIZE]
    return replica


def _get_current_replica(task: Task) -> _TaskReplica:
    replica = _find_replica(task)
    return _add_replica(task) if replica is None or replica.is_stale() else replica


@contextmanager
def keep_replicas() -> Iterator[None]:
    """Run a task in this process. What it changes meanwhile is its own state, for which workers keep their copies."""
    replicas = [replica for replica in _replicas if not replica.is_stale()]
    yield
    for replica in replicas:
        replica.record_state()


class RemoteEvaluator:
    """Scores networks on a pool. An episode depends only on its network and seed, so any worker can run it."""

    def __init__(self, pool: WorkerPool, *, should_verify: bool = True) -> None:
        self.pool = pool
        self._should_verify = should_verify

    def score(self, task: Task, networks: Networks, seed: int) -> Scores:
        calls = [(score_networks, chunk, seed, 1) for chunk in self._split_batch(task, networks)]
        return self._gather(task, networks, calls, 0)

    def run_episodes(self, task: Task, networks: Networks, seeds: list[int]) -> Scores:
        if len(networks) == 1:  # a champion's test
            calls = [(_run_episodes, networks, seeds[chunk]) for chunk in self._make_slices(len(seeds))]
            return self._gather(task, networks, calls, 1)
        calls = [(_run_episodes, chunk, seeds) for chunk in self._split_batch(task, networks)]
        return self._gather(task, networks, calls, 0)

    def submit[T](self, function: Callable[..., T], task: Task, *arguments: Any) -> Future[T]:
        """Call `function(task, *arguments)` on a worker's cached copy of `task`."""
        return (_find_replica(task) or _add_replica(task)).submit(self.pool, function, *arguments)

    def _split_batch(self, task: Task, networks: Networks) -> list[Networks]:
        # A run detects a function that compares its networks by passing it a pair, so a pair is never split.
        if task.relative or (task.traits.receives_batch and len(networks) == 2):
            return [networks]
        return [networks[chunk] for chunk in self._make_slices(len(networks))]

    def _make_slices(self, count: int) -> list[slice]:
        size = -(-count // (self.pool.worker_count * CHUNKS_PER_WORKER))
        return [slice(start, start + size) for start in range(0, count, size)]

    def _gather(self, task: Task, networks: Networks, calls: list[tuple[Any, ...]], axis: int) -> Scores:
        """Run the `calls` on verified workers. A difference may be noise, so it is measured before it is raised."""
        try:
            try:
                return self._run_calls(self._prepare_replica(task, networks, measure_noise=False), calls, axis)
            except WorkerMismatchError:
                return self._run_calls(self._prepare_replica(task, networks, measure_noise=True), calls, axis)
        except WorkerMismatchError as error:
            if self.pool.is_local and self._should_verify:
                raise
            raise BluesaneError(format_mismatch(error, is_fatal=True)) from None
        except self.pool.crash_error_type as error:
            if is_user_error(error):
                raise
            raise BluesaneError("a worker process died; with jobs=1 the task runs in this process") from error

    def _prepare_replica(self, task: Task, networks: Networks, *, measure_noise: bool) -> Replica:
        if not self._should_verify:  # the caller passes a new object when the workers need a new copy
            return _find_replica(task) or _add_replica(task)
        replica = _get_current_replica(task)
        is_measured = replica.measured_pool is not None and replica.measured_pool() is self.pool
        if measure_noise or not is_measured:
            with keep_replicas(), current_deadline.set(math.inf):  # a truncated probe would look like a difference
                replica.measure_reference(self.pool, lambda _: networks, measure_noise=measure_noise)
            replica.measured_pool = weakref.ref(self.pool)
        return replica

    def _run_calls(self, replica: Replica, calls: list[tuple[Any, ...]], axis: int) -> Scores:
        results: list[Scores] = []
        futures: list[Future[Scores]] = []
        try:
            futures += (replica.submit(self.pool, *call) for call in calls)
            for future in futures:
                results.append(self.pool.wait_for_result(future))
        except BaseException as error:
            self.pool.cancel(futures)
            record_partial_scores(error, results)
            raise
        return concatenate_scores(results, axis)


@contextmanager
def use_local_workers(count: int, *, may_fork: bool = False) -> Iterator[RemoteEvaluator]:
    """Yield an evaluator on the shared pool of `count` processes. An exception that leaves the block kills them."""
    try:
        yield RemoteEvaluator(get_shared_pool(count, may_fork=may_fork))
    except BaseException:
        stop_local_workers()  # they may have crashed, or still be running abandoned episodes
        raise


def score_on_local_workers(
    task: Task, count: int, score: Callable[[RemoteEvaluator], Scores], *, may_fork: bool = False
) -> Scores | None:
    """Return `score(workers)`, or None if `task` must run in this process, since workers cannot start or differ."""
    replica = _find_replica(task)
    if not can_start_workers() or (replica is not None and replica.is_rejected and not replica.is_stale()):
        return None
    for is_restarted in (False, True):  # the first workers may hold the state of an earlier task
        try:
            with use_local_workers(count, may_fork=may_fork) as workers:
                return score(workers)
        except WorkerMismatchError as error:
            if is_restarted:
                warnings.warn(format_mismatch(error, is_fatal=False), stacklevel=2)
    replica = _find_replica(task) or _add_replica(task)
    replica.record_state()
    replica.is_rejected = True
    return None


def _run_episodes(task: Task, networks: Networks, seeds: list[int]) -> Scores:
    return task.run_episodes(networks, seeds, 1)

"""Dispatches runs to this process, local workers or a cluster. A run depends only on its plan and seed."""

import dataclasses
import itertools
import math
import pickle
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import Any, NamedTuple

from bluesane._backend import core, get_default_thread_count
from bluesane.errors import BluesaneError
from bluesane.evolution.plan import Plan
from bluesane.evolution.result import Result
from bluesane.evolution.run import Run
from bluesane.networks.batch import Networks
from bluesane.parallel.executors import LocalPool, WorkerMismatchError, WorkerPool, iter_with_retries, open_dask_pool
from bluesane.parallel.worker_process import can_start_workers
from bluesane.settings.fields import is_self_contained
from bluesane.settings.validation import validate_value
from bluesane.tasks.base import Task, validate_threads
from bluesane.tasks.replica import Replica, format_mismatch

Job = tuple[Plan, int]  # a plan and a seed

MAX_JOBS = 1024
BATCH_SECONDS = 0.1  # long enough to hide the cost of sending a batch
SHARED_BATCH_SECONDS = 2.0  # for runs that share lanes, which are faster in large batches
MIN_SHARED_BATCH_SIZE = 4  # slower runs still share lanes in batches of this size
MAX_BATCH_SIZE = 128
BATCHES_AHEAD = 8  # for each worker: bounds the results that wait in memory behind a slow run
MIN_POOL_SECONDS = 0.4  # a shorter study does not repay the start-up time of workers
LOG_INTERVAL = 2  # seconds between updates of the progress bar, when stderr is not a terminal
SINGLE_PROCESS_NOTICE = (
    "bluesane: user-defined code runs in one process; if its copies can run side by side, pass --jobs {0} (jobs={0})"
)


def run_all(
    work: Iterable[Job],
    plans: Sequence[Plan],
    total: int,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    threads: int | None = None,
    is_saved: bool = False,
) -> Generator[Result]:
    """Yield the result of each (plan, seed) in order. `work` is read lazily, and has `total` jobs of these `plans`.

    By default all cores are used, unless the work is too short to gain from them or calls user-defined code. Each run
    has `threads` threads. `is_saved` is whether the caller saves each result as it arrives.
    """
    jobs, threads = check_workers(jobs=jobs, scheduler=scheduler, threads=threads)
    if jobs is None and scheduler is None and total and not all(map(_is_safe_in_parallel, plans)):
        jobs = 1
        threads = threads or get_default_thread_count()
        if progress and (count := min(total, get_default_thread_count())) > 1:
            print(SINGLE_PROCESS_NOTICE.format(count), file=sys.stderr)
    results = _iter_results(_JobQueue(work, total), plans, jobs, scheduler, threads, is_streamed=is_saved or progress)
    return _add_progress_bar(results, total) if progress else results


def check_workers(
    *, jobs: int | None = None, scheduler: str | None = None, threads: int | None = None, progress: bool = False
) -> tuple[int | None, int | None]:
    if scheduler is not None and not validate_value("scheduler", scheduler, str).strip():
        # Given no address, Dask would start a cluster.
        raise BluesaneError(f"scheduler must be an address, such as tcp://HOST:8786, got {scheduler!r}")
    return validate_value("jobs", jobs, int | None, 1, MAX_JOBS), validate_threads(threads)


def _has_built_in_search(plan: Plan) -> bool:
    return is_self_contained((plan.algorithm, *plan.blueprints))


def _is_safe_in_parallel(plan: Plan) -> bool:
    """User-defined code may read state that a worker lacks, or drive a simulator that its copies would share."""
    return _has_built_in_search(plan) and (is_self_contained(plan.task) or getattr(plan.task, "is_builtin_env", False))


def _can_interleave(plan: Plan) -> bool:
    """A compiled task runs no Python code of the user's, unless the user has subclassed it."""
    task = plan.task
    is_packaged = type(task).__module__.partition(".")[0] == "bluesane"
    is_reentrant = is_self_contained(task) if task.self_contained else is_packaged and task.traits.can_defer_episodes
    # A run's clock would advance while it waits.
    return is_reentrant and _has_built_in_search(plan) and not plan.max_seconds


class _UnpicklablePlanError(BluesaneError):
    pass


class _JobQueue:
    """The jobs that have not started. Those of a crashed worker are put back."""

    def __init__(self, work: Iterable[Job], total: int) -> None:
        self._work = iter(work)
        self._returned = deque[Job]()
        self.remaining = total

    def take(self, count: int) -> list[Job]:
        jobs = [self._returned.popleft() for _ in range(min(count, len(self._returned)))]
        jobs += itertools.islice(self._work, count - len(jobs))
        self.remaining = self.remaining - count if len(jobs) == count else 0
        return jobs

    def put_back(self, jobs: list[Job]) -> None:
        self._returned.extendleft(reversed(jobs))
        self.remaining += len(jobs)

    def __iter__(self) -> Iterator[Job]:
        while self.remaining:
            yield from self.take(1)


class WorkerConfig(NamedTuple):
    """How one process executes its runs."""

    threads: int
    may_share_lanes: bool

    @property
    def shares_lanes(self) -> bool:
        return self.may_share_lanes and self.threads == 1

    def choose_batch_size(self, runs_per_second: float, jobs_per_worker: float, total_per_worker: float) -> int:
        """Return a size that shrinks toward the end of the queue, so that the workers finish together.

        `runs_per_second` is 0 until a run has finished. `jobs_per_worker` remain, of `total_per_worker`.
        """
        size = min(BATCH_SECONDS * runs_per_second, jobs_per_worker / 4)
        if self.shares_lanes and runs_per_second:
            # Fewer runs than lanes take several times as long each, which costs more than an uneven finish.
            size = max(jobs_per_worker / 2, min(math.ceil(total_per_worker), core.LANE_COUNT))
            min_size = min(MIN_SHARED_BATCH_SIZE, jobs_per_worker)
            size = max(min(size, SHARED_BATCH_SECONDS * runs_per_second), min_size)
        return max(1, min(int(size), MAX_BATCH_SIZE))


def _iter_results(
    queue: _JobQueue,
    plans: Sequence[Plan],
    jobs: int | None,
    scheduler: str | None,
    threads: int | None,
    *,
    is_streamed: bool,
) -> Generator[Result]:
    if not queue.remaining:
        return
    may_share_lanes = all(map(_can_interleave, plans)) and any(plan.task.traits.can_defer_episodes for plan in plans)
    if scheduler is not None:
        config = WorkerConfig(threads or 1, may_share_lanes)
        try:
            yield from _run_on_workers(queue, plans, config, partial(open_dask_pool, scheduler))
        except WorkerMismatchError as error:
            raise BluesaneError(format_mismatch(error, is_fatal=True)) from None
        return
    is_built_in = all(map(is_self_contained, plans))  # such runs are safe to restart and to fork
    worker_count = min(jobs or get_default_thread_count(), queue.remaining) if can_start_workers() else 1
    threads = threads or (1 if jobs else max(1, get_default_thread_count() // worker_count))
    config = WorkerConfig(threads, may_share_lanes)
    if worker_count > 1 and is_built_in and not jobs:
        yield from _run_until_slow(queue, threads)
    if worker_count > 1 and queue.remaining:
        open_pool = partial(LocalPool, worker_count, threads, may_fork=is_built_in)
        try:
            yield from _run_on_workers(queue, plans, config, open_pool)
        except WorkerMismatchError as error:
            if jobs:
                warnings.warn(format_mismatch(error, is_fatal=False), stacklevel=2)
        except _UnpicklablePlanError:
            if jobs:
                raise
    yield from _run_in_process(iter(queue), config, is_streamed=is_streamed)


def _run_on_workers(
    queue: _JobQueue,
    plans: Sequence[Plan],
    config: WorkerConfig,
    open_pool: Callable[[], AbstractContextManager[WorkerPool]],
) -> Iterator[Result]:
    """Yield results from workers that score as this process does. If they do not, the jobs stay in `queue`."""
    plans_by_task = {id(plan.task): plan for plan in plans}
    try:
        replica = Replica(tuple(plans), [plan.task for plan in plans_by_task.values()])
    except pickle.PicklingError as error:
        message = f"the task or algorithm cannot be sent to a worker ({error}); use jobs=1"
        raise _UnpicklablePlanError(message) from error

    def sample_networks(task: Task) -> Networks:
        return Run(plans_by_task[id(task)], 0, 1).population.ask()

    def iter_verified_results(pool: WorkerPool) -> Iterator[Result]:
        try:
            if replica.reference is None:
                replica.measure_reference(pool, sample_networks, measure_noise=False)
            yield from _run_on_pool(queue, plans, replica, config, pool)
        except WorkerMismatchError:  # it may be noise
            replica.measure_reference(pool, sample_networks, measure_noise=True)
            yield from _run_on_pool(queue, plans, replica, config, pool)

    with closing(iter_with_retries(open_pool, iter_verified_results)) as results:
        yield from results


def _run_in_process(jobs: Iterator[Job], config: WorkerConfig, *, is_streamed: bool) -> Iterator[Result]:
    if config.shares_lanes:
        from bluesane.parallel.run_scheduler import RunScheduler

        factories = (partial(Run, plan, seed, 1) for plan, seed in jobs)
        yield from RunScheduler(factories, _get_corrected_result, is_streamed=is_streamed)
        return
    for plan, seed in jobs:
        run = Run(plan, seed, config.threads)
        for _ in run:
            pass
        yield run.result()


def _get_corrected_result(run: Run, extra_seconds: float) -> Result:
    result = run.result()
    return dataclasses.replace(result, seconds=result.seconds + extra_seconds)


def _run_until_slow(queue: _JobQueue, threads: int) -> Iterator[Result]:
    """Run jobs in this process, until the estimated time of the rest justifies starting workers."""
    finished_seconds = 0.0
    started_count = 0
    while queue.remaining and (job := queue.take(1)):
        run = Run(*job[0], threads)
        started_count += 1
        for _ in run:
            seconds = finished_seconds + run.seconds
            if seconds > MIN_POOL_SECONDS / 10 and seconds / started_count * queue.remaining > MIN_POOL_SECONDS:
                queue.put_back(job)
                return
        finished_seconds += run.seconds
        yield run.result()


def _run_on_pool(
    queue: _JobQueue, plans: Sequence[Plan], replica: Replica, config: WorkerConfig, pool: WorkerPool
) -> Iterator[Result]:
    """Yield results in order. If a worker crashes or differs, the jobs without a yielded result return to `queue`."""
    plan_indices = {id(plan): index for index, plan in enumerate(plans)}
    sent: deque[tuple[list[Job], Future[list[Result]]]] = deque()
    total_seconds = 0.0
    run_count = 0
    total = queue.remaining
    try:
        while queue.remaining or sent:
            busy = [future for _, future in sent if not future.done()]
            max_sent = BATCHES_AHEAD * pool.worker_count  # workers may join a cluster
            rate = run_count / total_seconds if total_seconds else 0
            # The runs that first measure the rate share no lanes, so there is only one for each worker.
            max_busy = pool.worker_count * (1 if config.shares_lanes and not rate else 2)
            while queue.remaining and len(busy) < max_busy and len(sent) < max_sent:
                size = config.choose_batch_size(rate, queue.remaining / pool.worker_count, total / pool.worker_count)
                batch = queue.take(size)
                indexed_jobs = [(plan_indices[id(plan)], seed) for plan, seed in batch]
                try:
                    busy.append(replica.submit(pool, _run_batch, indexed_jobs, config))
                except pool.crash_error_type:
                    queue.put_back(batch)
                    raise
                sent.append((batch, busy[-1]))
            if not sent[0][1].done():
                pool.wait(busy)
                continue
            results = pool.wait_for_result(sent[0][1])
            sent.popleft()
            total_seconds += sum(result.seconds for result in results)
            run_count += len(results)
            yield from results
    except pool.crash_error_type, WorkerMismatchError:
        pool.cancel(future for _, future in sent)
        queue.put_back([job for batch, _ in sent for job in batch])
        raise


def _run_batch(plans: Sequence[Plan], indexed_jobs: list[tuple[int, int]], config: WorkerConfig) -> list[Result]:
    return list(_run_in_process(((plans[index], seed) for index, seed in indexed_jobs), config, is_streamed=False))


def _add_progress_bar(results: Generator[Result], total: int) -> Generator[Result]:
    with closing(results):
        count = 0
        options: dict[str, Any] = {"unit": "run", "leave": False, "miniters": 1, "smoothing": 0}
        if not sys.stderr.isatty():  # a short study logs no bar, and so does not import tqdm
            options["mininterval"] = LOG_INTERVAL
            deadline = time.monotonic() + LOG_INTERVAL
            for count, result in enumerate(results, 1):
                yield result
                if count < total and time.monotonic() > deadline:
                    break
            else:
                return
        from bluesane._util.progress_bar import ProgressBar

        with ProgressBar(results, total=total, initial=count, **options) as bar:
            yield from bar

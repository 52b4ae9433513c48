"""Interleaves jobs on one thread, so that their episodes can share the kernel's lanes.

Each job runs in a greenlet: a separate call stack, which can be suspended in the middle of an iteration. A job starts
only when all the others wait for a pool that has vacant lanes.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from greenlet import getcurrent, greenlet

from bluesane.parallel.episode_batching import BatchClient, EpisodeBatcher, current_client

MAX_ACTIVE_JOBS = 256  # including finished jobs that wait for an earlier one
MAX_RUNNING_JOBS = 64
# Results are yielded in order, so the caller can save them promptly only if no job waits long. A job's timeout is the
# scheduler's age at the job's start, clamped to these bounds. While the first job is overdue, only its pool is stepped,
# and only those of the oldest MAX_OVERDUE_JOBS that use the same pool are resumed.
MIN_TIMEOUT, MAX_TIMEOUT = 1.0, 3.0  # seconds
UNSTREAMED_TIMEOUT = 30.0  # seconds, if no result is saved or shown as it arrives
MAX_OVERDUE_JOBS = 8
TIME_SLICE = 0.05  # seconds for which a later job may delay an overdue first job
MAX_SETUP_SECONDS = 0.005  # a job with a slower setup uses too much memory to wait beside many others


class _Coroutine[R: Iterable[object], T]:
    """One job in progress. Its `outcome` is set when it ends."""

    def __init__(self, create_run: Callable[[], R], scheduler: RunScheduler[R, T]) -> None:
        self.scheduler = scheduler
        self.client = BatchClient(scheduler.batcher, scheduler.greenlet.switch, self._mark_ready)
        self.outcome: T | Exception | None = None
        self.greenlet = greenlet(lambda: self._run(create_run))
        now = time.perf_counter()
        timeout = min(max(now - scheduler.start_time, MIN_TIMEOUT), MAX_TIMEOUT)
        self.deadline = now + (timeout if scheduler.is_streamed else UNSTREAMED_TIMEOUT)

    def _run(self, create_run: Callable[[], R]) -> None:
        scheduler = self.scheduler
        try:
            setup_start = time.thread_time()
            run = create_run()
            if time.thread_time() - setup_start < MAX_SETUP_SECONDS:
                current_client.set(self.client)
            for _ in run:
                first = scheduler.active[0]
                if self is not first and time.perf_counter() > max(first.deadline, scheduler.slice_end):
                    self._mark_ready()
                    scheduler.greenlet.switch()
            self.outcome = scheduler.get_result(run, self.client.extra_seconds)
        except Exception as error:  # raised after the results of the earlier jobs
            self.outcome = error
        finally:
            scheduler.running.remove(self)
            del self.client  # so that no reference cycle keeps the outcome in memory

    def _mark_ready(self) -> None:
        self.scheduler.ready.append(self)


class RunScheduler[R: Iterable[object], T]:
    """Iterating over it runs the jobs, and yields their results in order.

    Each of the `jobs` creates a run: an iterable that calls no user code. Once it is exhausted, its result is
    `get_result(run, extra_seconds)`, where `extra_seconds` corrects its timing for the shared lanes.
    `is_streamed` is whether the caller needs each result promptly.
    """

    def __init__(
        self, jobs: Iterator[Callable[[], R]], get_result: Callable[[R, float], T], *, is_streamed: bool = True
    ) -> None:
        self.is_streamed = is_streamed
        self.jobs = jobs
        self.get_result = get_result
        self.batcher = EpisodeBatcher()
        self.active: deque[_Coroutine[R, T]] = deque()  # started and not yet yielded, oldest first
        self.running: list[_Coroutine[R, T]] = []  # the unfinished ones of those
        self.ready: deque[_Coroutine[R, T]] = deque()  # the running ones that wait for no episode
        self.greenlet = getcurrent()
        self.start_time = self.slice_end = time.perf_counter()

    def __iter__(self) -> Iterator[T]:
        try:
            while self.active or self._start_next_job(1):
                if (outcome := self.active[0].outcome) is None:
                    self._advance()
                    continue
                self.active.popleft()
                if isinstance(outcome, Exception):
                    raise outcome
                yield outcome
        finally:
            for job in self.active:
                if job.greenlet:  # started, and not finished
                    job.greenlet.throw()

    def _advance(self) -> None:
        now = time.perf_counter()
        self.slice_end = now + TIME_SLICE
        if now > self.active[0].deadline:
            self._advance_overdue_job()
        elif self.ready:
            self.ready.popleft().greenlet.switch()
        elif not self._start_next_job(MAX_RUNNING_JOBS):
            self.batcher.advance()

    def _advance_overdue_job(self) -> None:
        pool_key = self.active[0].client.pool_key
        for job in islice(self.running, MAX_OVERDUE_JOBS):
            if not job.client.is_waiting and job.client.pool_key == pool_key:
                self.ready.remove(job)
                job.greenlet.switch()
                return
        if not self._start_next_job(MAX_OVERDUE_JOBS):
            self.batcher.advance(pool_key)

    def _start_next_job(self, max_running_count: int) -> bool:
        """Run a new job until it is suspended, if there is one and the limits allow it."""
        if len(self.running) >= max_running_count or len(self.active) >= MAX_ACTIVE_JOBS:
            return False
        if (create_run := next(self.jobs, None)) is None:
            return False
        job = _Coroutine(create_run, self)
        self.active.append(job)
        self.running.append(job)
        job.greenlet.switch()
        return True

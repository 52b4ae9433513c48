"""Decides when an environment is slow enough for worker processes, and whether they reproduce its episodes."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

from bluesane.tasks.base import Task

MIN_SLOW_SECONDS = 1.0  # seconds spent in slow batches
MIN_BATCH_SECONDS = 0.02  # seconds in a batch


class AutoParallelizer:
    """Starts workers in the background, and enables them once they reproduce an episode of this process."""

    def __init__(self) -> None:
        self.episode_seconds = self.slow_seconds = 0.0
        self.is_verified: bool | None = None
        self._probes: list[Future[Any]] = []

    def record_batch(self, episode_count: int, start_time: float, worker_count: int = 1) -> None:
        """Update the time per episode from a batch that has just ended."""
        seconds = (time.perf_counter() - start_time) * worker_count
        self.episode_seconds = seconds / episode_count
        self.slow_seconds += seconds * (seconds > MIN_BATCH_SECONDS)

    def should_use_workers(
        self, task: Task, episode_count: int, worker_count: int, fingerprint: Callable[[Any], Any]
    ) -> bool:
        """Return whether to use workers. `fingerprint(task)` is an episode's data, or None if it is irreproducible."""
        if min(worker_count, episode_count) < 2 or episode_count * self.episode_seconds < MIN_BATCH_SECONDS:
            return False
        if self.is_verified is None and self.slow_seconds > MIN_SLOW_SECONDS:
            from bluesane.tasks.remote_evaluation import use_local_workers

            try:
                with use_local_workers(worker_count) as workers:
                    self._probes = self._probes or [workers.submit(fingerprint, task) for _ in range(worker_count)]
                    if all(probe.done() for probe in self._probes):
                        expected = fingerprint(task)
                        matches = (np.array_equal(expected, probe.result()) for probe in self._probes)
                        self.is_verified = expected is not None and all(matches)
            except Exception:  # the user did not request workers, so their failure is not an error
                self.is_verified = False
        return bool(self.is_verified)

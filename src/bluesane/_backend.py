"""Selects the kernel variant for this processor, and distributes a batch of episodes over threads."""

import contextlib
import importlib
import math
import os
import threading
from collections.abc import Callable, Hashable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from bluesane import _cpu
from bluesane.errors import BluesaneError

MAX_THREADS = 1024
MAX_IDLE_WORKERS = 32
MAX_IDLE_WORKER_BYTES = 2**20
_CORE_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE")

VARIANTS = _cpu.detect_variants()
VARIANT = os.environ.get("BLUESANE_KERNEL", "").lower() or VARIANTS[-1]
if VARIANT not in VARIANTS:
    raise BluesaneError(f"BLUESANE_KERNEL is {VARIANT!r}, but this processor runs only {', '.join(VARIANTS)}")

if TYPE_CHECKING:
    from bluesane import _core as core
else:
    core = importlib.import_module("bluesane._core" + ("" if VARIANT == "baseline" else f"_{VARIANT}"))

__all__ = ["MAX_THREADS", "VARIANT", "VARIANTS", "SimulatorSpec", "core", "get_default_thread_count", "run_rollout"]


class SimulatorSpec(NamedTuple):
    """How to create a simulator. Specs with an equal `key` must create equivalent ones."""

    key: Hashable
    create: Callable[[], core.Simulator]


# A worker in use is removed, in one atomic step, so no two threads or nested calls ever share one.
_idle_workers: dict[Hashable, core.Worker] = {}


def get_default_thread_count() -> int:
    """Return the number of cores that CPU affinity, PYTHON_CPU_COUNT, cgroups, SLURM and OMP_NUM_THREADS allow."""
    limits = [os.process_cpu_count() or 1, _read_cpu_quota()]
    for name in _CORE_LIMIT_VARIABLES:
        if value := os.environ.get(name):
            with contextlib.suppress(ValueError):
                limits.append(int(value.partition(",")[0]))
    return min(limit for limit in limits if limit > 0)


@cache
def _read_cpu_quota(root: str = "/sys/fs/cgroup", membership_path: str = "/proc/self/cgroup") -> int:
    """Return the lowest quota, in cores, of this process's cgroup and its ancestors."""
    groups = {""}
    with contextlib.suppress(OSError, ValueError), open(membership_path) as file:
        for line in file:
            _, controllers, path = line.rstrip("\n").split(":", 2)
            while path and (not controllers or "cpu" in controllers.split(",")):
                groups.add(path)
                path = path.rpartition("/")[0]
    version_2 = ([f"{root}{group}/cpu.max"] for group in groups)
    version_1 = ([f"{root}/cpu{group}/cpu.cfs_{name}_us" for name in ("quota", "period")] for group in groups)
    return min(map(_read_quota_files, (*version_2, *version_1)))


def _read_quota_files(paths: list[str]) -> int:
    with contextlib.suppress(OSError, ValueError):
        tokens = []
        for path in paths:
            with open(path) as file:
                tokens += file.read().split()
        quota, period = map(int, tokens)
        if quota > 0:
            return math.ceil(quota / period)
    return MAX_THREADS


def run_rollout(rollout: core.Rollout, simulator: SimulatorSpec, threads: int | None) -> None:
    """Run every episode of `rollout`, on at most `threads` threads.

    Threads start only once a batch proves long, and end with it, so there is no pool for a fork to corrupt.
    """
    if threads == 1:
        _run_worker(rollout, simulator, None)
        return
    started: list[threading.Thread] = []
    errors: list[Exception] = []

    def run_thread() -> None:
        try:
            _run_worker(rollout, simulator, None)
        except Exception as error:
            errors.append(error)
            rollout.cancelled = True

    def request_threads(count: int) -> None:
        for _ in range(min(count, (threads or get_default_thread_count()) - 1)):
            thread = threading.Thread(target=run_thread, daemon=True)
            thread.start()
            started.append(thread)

    try:
        _run_worker(rollout, simulator, request_threads)
        for thread in started:
            while thread.is_alive():
                thread.join(0.1)  # on Windows, Ctrl-C cannot interrupt a wait without a timeout
    finally:
        rollout.cancelled = True
        for thread in started:
            thread.join()
    if errors:
        raise errors[0]


def _run_worker(rollout: core.Rollout, simulator: SimulatorSpec, request_threads: Callable[[int], None] | None) -> None:
    worker = _idle_workers.pop(simulator.key, None) or core.Worker(simulator.create())
    worker.submit(rollout)
    worker.run_until_finished(request_threads)
    if worker.is_idle and worker.byte_count <= MAX_IDLE_WORKER_BYTES:  # a cancelled worker is not idle
        if len(_idle_workers) >= MAX_IDLE_WORKERS:
            _idle_workers.clear()
        _idle_workers[simulator.key] = worker

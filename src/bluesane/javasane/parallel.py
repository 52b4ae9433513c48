"""Evaluation of a domain in several processes, with the same scores as in one.

A network starts from the previous network's state, and whether a domain reads that state is unknown. So each process
evaluates a chunk of the batch from the zero state, and then the first network of the next chunk. If that network has
the same fitness and final state both times, the next chunk's results equal those of a single process.
"""

import sys
import time
import traceback
import warnings
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.algorithms.hierarchical import Genes
from bluesane.errors import BluesaneError, attach_to_error
from bluesane.javasane.domains import BatchContext, BatchResult, Domain, Progress
from bluesane.javasane.networks import LabeledNetworks
from bluesane.parallel.worker_process import can_start_workers
from bluesane.tasks.base import Task
from bluesane.tasks.remote_evaluation import RemoteEvaluator, stop_local_workers, use_local_workers

MAX_CALL_SECONDS = 1.0  # between reports of progress
MIN_CALL_SECONDS = 0.05  # hides the cost of a call
MIN_SPLIT_SIZE = 4  # networks; a new chunk costs one extra evaluation
REPEAT_COUNT = 2  # evaluations from each initial state, to distinguish randomness from dependence on that state
NETWORKS_PER_JOB = 16
_WARNINGS = {
    "dependent": "the domain reads the input, sigout, sum or winner that an earlier network left, "
    "so one job evaluates the remaining networks sequentially",
    "nondeterministic": "the domain gives one network different scores. Randomness is harmless; but if the domain "
    "keeps state, each job has a separate copy, and the files differ from those of one job",
}


@dataclass
class DomainProfile:
    """The properties of a domain that earlier batches have revealed."""

    behavior: Literal["independent", "dependent", "nondeterministic"] = "independent"
    network_seconds: float = MAX_CALL_SECONDS


@dataclass(frozen=True, kw_only=True)
class SpreadDomain(Domain):
    domain: Domain
    jobs: int
    profile: DomainProfile = field(default_factory=DomainProfile, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_derived(domain=self.domain.replace(episodes=self.episodes, progress=Progress()))

    @property
    def batch_size(self) -> int:
        return NETWORKS_PER_JOB * self.jobs

    @property
    def zero_state(self) -> FloatArray:
        return self.domain.zero_state

    def check_arithmetic(self, genes: Genes) -> None:
        self.domain.check_arithmetic(genes)

    def new_situation(self) -> Task | None:
        return self.domain.new_situation()

    def score_batch(self, networks: LabeledNetworks, context: BatchContext) -> BatchResult:
        if len(networks) > 1 and self.profile.behavior != "dependent" and can_start_workers():
            self.domain.prepare()
            with use_local_workers(self.jobs, may_fork=self.domain.may_fork) as workers:
                result = _ChunkScheduler(self, workers, networks, context).run()
            if result is not None:
                return result
            stop_local_workers()
        return self.domain.score_batch(networks, context)


def distribute_domain(domain: Domain, jobs: int) -> Domain:
    """Return `domain` wrapped so that `jobs` processes evaluate it."""
    sizes: dict[str, Any] = {"n_inputs": domain.n_inputs, "n_outputs": domain.n_outputs, "episodes": domain.episodes}
    return SpreadDomain(**sizes, config=domain.config, domain=domain, jobs=jobs)


@dataclass
class _Chunk:
    start: int
    end: int
    state: FloatArray  # after its last evaluated network
    submitted: int = 0
    first_result: BatchResult | None = None  # of its first network
    overlap_result: BatchResult | None = None  # of the next chunk's first network

    @property
    def remaining(self) -> int:
        return self.end - self.start - self.submitted


class _ChunkScheduler:
    """Evaluates one batch. A chunk has one call in progress at a time, whose final state starts the next call."""

    def __init__(
        self, task: SpreadDomain, workers: RemoteEvaluator, networks: LabeledNetworks, context: BatchContext
    ) -> None:
        self.domain = task.domain
        self.profile = task.profile
        self.networks = networks
        self.context = context
        self.workers = workers
        self.fitness = np.empty(len(networks))
        self.done_count = 0
        jobs = min(task.jobs, len(networks))
        bounds = pairwise(len(networks) * job // jobs for job in range(jobs + 1))
        self.chunks = [_Chunk(start, end, task.zero_state if start else context.initial_state) for start, end in bounds]
        self.futures: dict[Future[tuple[BatchResult, float]], tuple[_Chunk, int]] = {}

    def run(self) -> BatchResult | None:
        """Return the batch's result, or None if the domain must run in one process."""
        pool = self.workers.pool
        try:
            for chunk in self.chunks:
                self._advance(chunk)
            while self.futures:
                pool.wait(self.futures)
                for future in [future for future in self.futures if future.done()]:
                    self._receive(*self.futures.pop(future), *future.result())
                if self.context.report_progress:
                    self.context.report_progress(self.done_count)
            self.chunks.sort(key=lambda chunk: chunk.start)
            self._check_boundaries()
        except pool.crash_error_type as error:
            raise BluesaneError("a worker process died; with jobs=1 the domain runs in this process") from error
        return None if self.profile.behavior == "dependent" else BatchResult(self.fitness, self.chunks[-1].state)

    def _submit(self, first: int, count: int, state: FloatArray) -> Future[tuple[BatchResult, float]]:
        first_index = self.context.first_index + first
        context = self.context._replace(
            first_index=first_index, initial_state=state, report_progress=None, is_parallel=True
        )
        return self.workers.submit(_score_in_worker, self.domain, self.networks[first : first + count], context)

    def _advance(self, chunk: _Chunk) -> None:
        """Submit the chunk's next networks. If it has none, split off half of the largest remainder as a new chunk."""
        first = chunk.start + chunk.submitted
        needs_overlap = chunk.end < len(self.networks) and self.profile.behavior == "independent"
        if chunk.remaining > 0 or (chunk.remaining == 0 and needs_overlap):
            count = self._choose_call_size(chunk)
            self.futures[self._submit(first, count, chunk.state)] = chunk, first
            chunk.submitted += count
        elif (longest := max(self.chunks, key=lambda other: other.remaining)).remaining >= MIN_SPLIT_SIZE:
            self.chunks.append(_Chunk(longest.end - longest.remaining // 2, longest.end, self.domain.zero_state))
            longest.end = self.chunks[-1].start
            self._advance(self.chunks[-1])

    def _choose_call_size(self, chunk: _Chunk) -> int:
        """Take a third of what remains, so that calls are few, and an idle worker still finds networks to take."""
        if chunk.start and not chunk.submitted:
            return 1  # for comparison with the previous chunk's overlap
        seconds = self.profile.network_seconds
        count = min(max(chunk.remaining / 3, MIN_CALL_SECONDS / seconds), MAX_CALL_SECONDS / seconds, chunk.remaining)
        return max(1, int(count))

    def _receive(self, chunk: _Chunk, first: int, result: BatchResult, seconds: float) -> None:
        count = len(result.fitness)
        self.profile.network_seconds = max(seconds / count, 1e-9)
        if first == chunk.end:
            chunk.overlap_result = result
        else:
            self.fitness[first : first + count] = result.fitness
            chunk.state = result.final_state
            chunk.first_result = chunk.first_result or result
            self.done_count += count
        self._advance(chunk)

    def _check_boundaries(self) -> None:
        for earlier, later in pairwise(self.chunks):
            overlap, first = earlier.overlap_result, later.first_result
            if overlap and first and not _is_same_result(overlap, first):
                trials = [(earlier.state, overlap), (self.domain.zero_state, first)] * REPEAT_COUNT
                futures = {self._submit(later.start, 1, state): expected for state, expected in trials}
                wait = self.workers.pool.wait_for_result
                matches = [_is_same_result(wait(future)[0], expected) for future, expected in futures.items()]
                self.profile.behavior = "dependent" if all(matches) else "nondeterministic"
                warnings.warn(_WARNINGS[self.profile.behavior], stacklevel=2)
                return


def _is_same_result(a: BatchResult, b: BatchResult) -> bool:
    return a.fitness.tobytes() == b.fitness.tobytes() and a.final_state.tobytes() == b.final_state.tobytes()


def _score_in_worker(domain: Domain, networks: LabeledNetworks, context: BatchContext) -> tuple[BatchResult, float]:
    start_time = time.perf_counter()
    try:
        return domain.score_batch(networks, context), time.perf_counter() - start_time
    except Exception as error:
        frames = [  # pickled code may have lost its file name
            traceback.FrameSummary(frame.f_globals.get("__file__", ""), line, frame.f_code.co_name)
            for frame, line in traceback.walk_tb(error.__traceback__)
        ]
        attach_to_error(error, frames_in_worker=frames)
        raise
    finally:
        sys.stdout.flush()  # a worker may be stopped at any time

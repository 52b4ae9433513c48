"""Runs the episodes of several runs in the same lanes.

An episode stays in its lane while its run is suspended, so no step is repeated. Lanes never affect each other, and
padding neurons add exact zeros, so no score changes.
"""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter

from bluesane._backend import SimulatorSpec, core, run_rollout

# Suspending a run costs about this many multiply-adds, mostly in cache misses. So a rollout continues beside vacant
# lanes until they have cost as much, and short episodes never suspend their run.
SUSPENSION_WORK = 400_000
MAX_BACKOFF = 8  # rollouts that a run suspends at once, after that allowance has proved too small
MAX_EMPTY_POOLS = 16
LONG_EPISODE_STEPS = 1024


@dataclass(eq=False, slots=True)
class BatchClient:
    """One run's handle on an `EpisodeBatcher`."""

    batcher: EpisodeBatcher
    suspend: Callable[[], object]  # returns some time after a call of `on_ready`
    on_ready: Callable[[], object]
    pool_key: Hashable = None  # of its latest rollout
    is_waiting: bool = False  # it is suspended, and its rollout is unfinished
    backoff: int = 0  # rollouts to skip after the next allowance that is too small
    skip_count: int = 0  # rollouts until the next allowance
    extra_seconds: float = 0.0  # its fraction of the pools' time, less the time that it has spent in `run`

    def run(self, rollout: core.Rollout, simulator: SimulatorSpec) -> None:
        """Run every episode of `rollout`, in a pool that it shares with other clients."""
        start_time = perf_counter()
        # Networks are padded to the widest in their pool, so pools are for up to 7 hidden neurons, 31, 127, and so on.
        self.pool_key = simulator.key, rollout.layout, max(rollout.hidden, 2).bit_length() // 2
        is_finished = self.batcher.submit(self, rollout, simulator, 0 if self.skip_count else SUSPENSION_WORK)
        if self.skip_count:
            self.skip_count -= 1
        elif is_finished:
            self.backoff = 0
        else:
            self.skip_count = self.backoff
            self.backoff = min(2 * self.backoff + 1, MAX_BACKOFF)
        if not is_finished:
            self.is_waiting = True
            self.suspend()
        self.extra_seconds -= perf_counter() - start_time
        if rollout.cancelled:  # the simulator failed, perhaps in another client's episode
            rollout.reset()
            run_rollout(rollout, simulator, 1)


current_client: ContextVar[BatchClient | None] = ContextVar("current_client", default=None)


def dispatch_rollout(rollout: core.Rollout, simulator: SimulatorSpec, threads: int | None) -> None:
    """Run `rollout` in shared lanes if the current run has a client, or else in its own, on `threads` threads."""
    if (client := current_client.get()) is None:
        run_rollout(rollout, simulator, threads)
    else:
        client.run(rollout, simulator)


class LanePool:
    """One worker's lanes, and the clients whose episodes are in them."""

    __slots__ = ("charged_steps", "clients", "simulator", "uncharged_seconds", "worker")

    def __init__(self, simulator: SimulatorSpec) -> None:
        self.simulator = simulator
        self.worker = core.Worker(simulator.create())
        self.clients: dict[core.Rollout, BatchClient] = {}
        self.charged_steps = 0
        self.uncharged_seconds = 0.0

    def advance(self, max_idle_work: int | None) -> None:
        """Step the lanes, and release the clients whose rollouts have finished or failed.

        It stops once vacant lanes have cost `max_idle_work`, or with None once a rollout has finished or the age
        of the youngest episode has doubled.
        """
        start_time = perf_counter()
        worker = self.worker
        try:
            if max_idle_work is None:
                finished = worker.run_until_finished(None, max(worker.min_age, LONG_EPISODE_STEPS))
            else:
                finished = worker.run_while_full(max_idle_work)
        except core.SimulatorError:
            finished = list(self.clients)
            for rollout in finished:
                rollout.cancelled = True
            self.worker = core.Worker(self.simulator.create())
            self.charged_steps = 0
        self.uncharged_seconds += perf_counter() - start_time
        for rollout in finished:
            client = self.clients.pop(rollout)
            if steps := rollout.steps:
                seconds = self.uncharged_seconds * steps / (worker.steps - self.charged_steps)
                client.extra_seconds += seconds
                self.uncharged_seconds -= seconds
                self.charged_steps += steps
            if client.is_waiting:
                client.is_waiting = False
                client.on_ready()


class EpisodeBatcher:
    """Holds a pool for each type of episode in progress. Between calls, every pool has a vacant lane."""

    def __init__(self) -> None:
        self._pools: dict[Hashable, LanePool] = {}

    def submit(self, client: BatchClient, rollout: core.Rollout, simulator: SimulatorSpec, max_idle_work: int) -> bool:
        """Add `rollout` to the pool of `client`, and advance that pool. Return whether `rollout` has finished."""
        pool = self._pools.get(client.pool_key) or self._create_pool(client.pool_key, simulator)
        pool.worker.submit(rollout)
        pool.clients[rollout] = client
        pool.advance(max_idle_work)
        return rollout not in pool.clients

    def advance(self, key: Hashable = None) -> None:
        """Step the pool with this `key`, or by default the one that wastes least, although it has vacant lanes."""
        pool = min(self._pools.values(), key=_rank_pool) if key is None else self._pools[key]
        pool.advance(None)

    def _create_pool(self, key: Hashable, simulator: SimulatorSpec) -> LanePool:
        empty_keys = [other for other, pool in self._pools.items() if not pool.clients]
        for other in empty_keys[:-MAX_EMPTY_POOLS]:
            del self._pools[other]
        pool = self._pools[key] = LanePool(simulator)
        return pool


def _rank_pool(pool: LanePool) -> tuple[bool, int, int]:
    """Return a key that prefers young episodes, since old ones tend to last longer still, and then full pools."""
    worker = pool.worker
    return worker.is_idle, (worker.min_age // LONG_EPISODE_STEPS).bit_length(), -worker.active_count

"""Running a task's episodes within a budget, in this process or on a cluster."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from bluesane._util.deadline import current_deadline
from bluesane._util.limits import check_array_size
from bluesane.evaluation.budget import Budget
from bluesane.networks.batch import Networks
from bluesane.tasks.base import Task, get_episode_cost, score_networks
from bluesane.tasks.episodic import EpisodicTask, make_episode_seeds
from bluesane.tasks.scores import Scores, concatenate_partial_scores, concatenate_scores, pop_partial_scores

if TYPE_CHECKING:
    from bluesane.tasks.remote_evaluation import RemoteEvaluator


class Meter:
    """Counts a run's episodes, and keeps them within its limits. Every episode runs through `spend`.

    Args:
        threads: The number of cores for each batch of episodes; by default all.
    """

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads
        self.budget = Budget()
        self.partial_scores: Scores | None = None  # of the latest batch, if an exception stopped it

    def spend(
        self,
        play: Callable[[slice], Scores],
        count: int,
        episodes: int,
        longest: int | None,
        *,
        is_test: bool,
        axis: int = 0,
    ) -> Scores:
        """Score `count` items, in chunks if a limit is near, so that no limit is exceeded by more than an episode.

        Args:
            play: Scores the items in a slice.
            count: The number of items: networks (axis 0), or episodes of one network (axis 1).
            episodes: The number of evaluations that each item costs.
            longest: The maximum steps in an episode, if known.
            is_test: Whether the items test a champion.
            axis: The axis of the scores' returns along which the items lie.

        Returns:
            The scores of all the items together.
        """
        budget = self.budget
        chunks: list[Scores] = []
        start = 0
        self.partial_scores = None
        token = current_deadline.set(budget.deadline)
        try:
            while start < count:
                size = (
                    count if budget.is_unlimited else min(count - start, budget.get_batch_capacity(episodes, longest))
                )
                start_time = time.perf_counter()
                scores = play(slice(start, start + size))
                budget.record(scores, size * episodes, is_test=is_test)
                budget.record_time(time.perf_counter() - start_time, size * episodes)
                if size == count:
                    return scores
                chunks.append(scores)
                start += size
        except BaseException as error:
            if (scores_so_far := pop_partial_scores(error)) is not None:
                budget.record(scores_so_far, episodes * int((~np.isnan(scores_so_far.fitness)).sum()), is_test=is_test)
                chunks.append(scores_so_far)
            if chunks and not is_test:
                self.partial_scores = concatenate_partial_scores(chunks)
            raise
        finally:
            current_deadline.reset(token)
        return concatenate_scores(chunks, axis)


class TaskEvaluator(Meter):
    """The only way by which a run calls its tasks."""

    _remote: RemoteEvaluator | None = None

    @contextlib.contextmanager
    def use_cluster(self, scheduler: str | None) -> Iterator[None]:
        """Within the block, run every episode on the workers of the Dask `scheduler`, if one is given."""
        if scheduler is None:
            yield
            return
        from bluesane.parallel.executors import open_dask_pool
        from bluesane.tasks.remote_evaluation import RemoteEvaluator

        with open_dask_pool(scheduler) as pool:
            self._remote = RemoteEvaluator(pool)
            try:
                yield
            finally:
                self._remote = None

    @contextlib.contextmanager
    def bypass_cluster(self) -> Iterator[None]:
        """Within the block, run episodes in this process."""
        remote, self._remote = self._remote, None
        try:
            yield
        finally:
            self._remote = remote

    def score(
        self, task: Task, networks: Networks, seed: int, *, episodes: int | None = None, is_test: bool = False
    ) -> Scores:
        """Return each network's fitness. Only an `EpisodicTask` uses `episodes`."""
        count = len(networks)
        episodes = resolve_episode_count(task, episodes)
        check_array_size(count * episodes, "these episodes")

        def score_chunk(indices: slice) -> Scores:
            chunk = networks if task.relative or indices.stop - indices.start == count else networks[indices]
            if episodes != task.episodes or (self._remote and isinstance(task, EpisodicTask)):
                return self._run_episodes(task, chunk, make_episode_seeds(seed, episodes))
            if self._remote:
                return self._remote.score(task, chunk, seed)
            return score_networks(task, chunk, seed, self.threads)

        if task.relative:  # it cannot be scored in chunks
            return self.spend(score_chunk, 1, count * episodes, task.traits.max_episode_steps, is_test=is_test)
        return self.spend(score_chunk, count, episodes, task.traits.max_episode_steps, is_test=is_test)

    def run_test(self, task: Task, network: Networks, seeds: list[int]) -> Scores:
        """Run one test episode of `network` under each of the `seeds`."""

        def run_chunk(indices: slice) -> Scores:
            return self._run_episodes(task, network, seeds[indices])

        max_steps = task.traits.max_episode_steps
        return self.spend(run_chunk, len(seeds), get_episode_cost(task), max_steps, is_test=True, axis=1)

    def iter_test_chunks(
        self, task: Task, network: Networks, seeds: list[int]
    ) -> Iterator[tuple[list[int], list[float]]]:
        """Like `run_test`, but yield seeds and their returns as they finish, so that a limit loses none."""
        while seeds:
            size = self.budget.get_batch_capacity(get_episode_cost(task), task.traits.max_episode_steps)
            chunk, seeds = seeds[:size], seeds[size:]
            yield chunk, self.run_test(task, network, chunk).get_returns()[0].tolist()

    def _run_episodes(self, task: Task, networks: Networks, seeds: list[int]) -> Scores:
        if self._remote:
            return self._remote.run_episodes(task, networks, seeds)
        return task.run_episodes(networks, seeds, self.threads)


def resolve_episode_count(task: Task, requested: int | None) -> int:
    """Return the number of evaluations that one network's fitness will cost."""
    default = task.episodes
    return requested if requested and requested != default and task.traits.has_separate_episodes else default

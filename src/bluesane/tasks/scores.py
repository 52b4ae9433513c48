"""The results of scoring networks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bluesane._util.arrays import BoolArray, FloatArray
from bluesane._util.fitness import compute_mean_fitness
from bluesane.errors import attach_to_error


class Scores(NamedTuple):
    """What a task's `measure` returns. Most tasks give only the first field, or the first two.

    Args:
        fitness: One value for each network. Minus infinity marks a failure.
        steps: The number of simulator steps, if the task has any.
        returns: Each episode's return, as [network, episode].
        moments: The moments of each episode's raw observations, as [network, episode, (count, mean, sum of squared
            deviations), input]. The count is the episode's length.
        cut: The number of episodes that seemed endless, and were truncated.
        near_misses: A mask of the networks that score as a solution does but failed on their last step, if any did.
    """

    fitness: FloatArray
    steps: int = 0
    returns: FloatArray | None = None
    moments: FloatArray | None = None
    cut: int = 0
    near_misses: BoolArray | None = None

    def get_returns(self) -> FloatArray:
        """Return the `returns`, or the fitness as one column if the task reports none."""
        return self.fitness[:, None] if self.returns is None else self.returns

    def get_near_misses(self) -> BoolArray:
        """Return the `near_misses`, as a boolean for every network."""
        return np.zeros(len(self.fitness), bool) if self.near_misses is None else self.near_misses


class Verdict(NamedTuple):
    """What a task's `judge` returns.

    Args:
        fitness: The fitness by which to compare and report this champion.
        solved: Whether it solves the task.
    """

    fitness: float
    solved: bool


def make_episode_scores(returns: FloatArray, steps: int, moments: FloatArray | None = None, cut: int = 0) -> Scores:
    return Scores(compute_mean_fitness(returns), steps, returns, moments, cut)


def concatenate_scores(chunks: Sequence[Scores], axis: int = 0) -> Scores:
    """Return the scores of more networks (axis 0), or of the same networks in more episodes (axis 1)."""
    if len(chunks) == 1:
        return chunks[0]
    fitness, steps, all_returns, all_moments, cut, all_near_misses = zip(*chunks, strict=True)
    returns, moments = (
        None if arrays[0] is None else np.concatenate(arrays, axis) for arrays in (all_returns, all_moments)
    )
    means = np.concatenate(fitness) if axis == 0 or returns is None else compute_mean_fitness(returns)
    near_misses = None
    if axis == 0 and any(mask is not None for mask in all_near_misses):
        near_misses = np.concatenate([chunk.get_near_misses() for chunk in chunks])
    return Scores(means, sum(steps), returns, moments, sum(cut), near_misses)


def concatenate_partial_scores(chunks: Sequence[Scores]) -> Scores:
    """Keep only the fields that an interrupted chunk has too."""
    return concatenate_scores([Scores(chunk.fitness, chunk.steps, near_misses=chunk.near_misses) for chunk in chunks])


def record_partial_scores(error: BaseException, chunks: Sequence[Scores]) -> None:
    """Send the scores of a batch's first networks up to the run's `Meter`, even from a worker process.

    They precede any that `error` already carries. A network that was skipped has NaN.
    """
    if (later := pop_partial_scores(error)) is not None:
        chunks = [*chunks, later]
    if chunks:
        attach_to_error(error, partial_scores=concatenate_partial_scores(chunks))


def pop_partial_scores(error: BaseException) -> Scores | None:
    scores: Scores | None = vars(error).pop("partial_scores", None)
    return scores

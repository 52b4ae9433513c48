"""Candidates for champion, and the races that tell a better one from an overestimated one on a noisy task."""

import math
import operator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from bluesane._util.checkpointable import Checkpointable, State
from bluesane._util.fitness import compute_mean_and_error, impute_failed_fitness
from bluesane.evaluation.evaluator import TaskEvaluator
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.settings.validation import validate_value
from bluesane.tasks.base import Task, get_episode_cost
from bluesane.tasks.episodic import make_episode_seeds

TEST_FRACTION = 0.1  # of a run's steps, or of its evaluations if it has no steps
MIN_HELD_OUT = 2  # so that an interrupted run can report an unbiased mean, and its error
WIN_MARGIN = 3  # standard errors by which a challenger wins early
PASS_MARGIN = 1.5  # standard errors by which a champion should be expected to pass the test that is reported
RACES_IN_TEST_BOUND = 5  # a race's sample is this many times smaller than a task's bound on tests
MAX_SAMPLE_FACTOR = 16  # a candidate keeps this many times the task's test_episodes

_LIST_DTYPES: dict[str, Any] = {"seeds": np.uint32, "returns": float, "held_out_seeds": np.uint32, "held_out": float}


@dataclass
class Candidate:
    """A network that is, or may become, a run's champion.

    On a noisy task, its `returns` select it and its `held_out` returns report it. No episode is in both.
    """

    network: Networks
    score: float = -math.inf  # ranks it, unless it races
    solved: bool = False
    seeds: list[int] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)  # one for each seed
    held_out_seeds: list[int] = field(default_factory=list)
    held_out: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.network.form.cascade:  # it need not keep the padding of its batch
            self.network = self.network.trimmed()

    @property
    def fitness(self) -> float:
        """The fitness that is reported."""
        return math.fsum(self.held_out) / len(self.held_out) if self.held_out else self.score

    @property
    def episode_count(self) -> int:
        return len(self.returns) + len(self.held_out)

    @property
    def has_failed(self) -> bool:
        """Whether any episode failed, which makes its mean minus infinity."""
        return -math.inf in self.returns or -math.inf in self.held_out

    def state(self) -> State:
        network = self.network
        return {
            "network": {"form": list(network.form), "hidden": network.hidden, "vectors": network.vectors},
            "score": self.score,
            "solved": self.solved,
            **{name: np.array(getattr(self, name), dtype) for name, dtype in _LIST_DTYPES.items()},
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        saved = state["network"]
        network = Networks.from_vectors(Form(*saved["form"]), saved["hidden"], saved["vectors"])
        seeds, returns, held_out_seeds, held_out = (
            state[name].astype(dtype, casting="no").tolist() for name, dtype in _LIST_DTYPES.items()
        )
        if (
            len(network) != 1
            or saved["vectors"].dtype != float
            or (len(seeds), len(held_out_seeds)) != (len(returns), len(held_out))
        ):
            raise ValueError("a champion's weights or episodes are inconsistent")
        score = validate_value("score", state["score"], float)
        solved = validate_value("solved", state["solved"], bool)
        return cls(network, score, solved, seeds, returns, held_out_seeds, held_out)


def compute_mean_difference(challenger: Candidate, champion: Candidate) -> tuple[float, float]:
    """Return the challenger's mean advantage in the champion's latest episodes, and its standard error."""
    count = len(challenger.returns)
    returns = _impute_failures(challenger.returns + champion.returns[: -count - 1 : -1])
    return compute_mean_and_error(list(map(operator.sub, returns[:count], returns[count:], strict=True)))


def _impute_failures(returns: list[float]) -> list[float]:
    return impute_failed_fitness(np.array(returns)).tolist() if -math.inf in returns else returns


class Race(Checkpointable):
    """Runs a challenger on the champion's episodes. It must be better over as many, or clearly better over fewer.

    The champion runs new episodes at each challenge, so an overestimate does not last.
    """

    saved = ("draw_count",)
    stored_keys = {"draw_count": "draws"}  # noqa: RUF012

    def __init__(self, seed: int, evaluator: TaskEvaluator) -> None:
        self.seed = seed
        self.evaluator = evaluator
        self.draw_count = 0

    @property
    def is_affordable(self) -> bool:
        """A test that has started is finished, and the next waits until the run has caught up."""
        budget = self.evaluator.budget
        training_cost = budget.steps or budget.evaluations
        test_cost = budget.test_steps if budget.steps else budget.test_evaluations
        return test_cost <= TEST_FRACTION * (training_cost + test_cost)

    def reevaluate(self, task: Task, champion: Candidate) -> None:
        """More episodes help only while they may decide a challenge, or show that the goal is met."""
        # A champion that was chosen by its score, without a race, gets a sample at once.
        count = len(champion.returns) or (self._get_sample_size(task) if champion.score > -math.inf else 0) - 1
        needs_more = count < self._get_sample_size(task) or self._can_solve(task, champion)
        self._run_new_episodes(task, champion, max(1, count // 4) if needs_more else 1)

    def ensure_min_sample(self, task: Task, champion: Candidate) -> None:
        """Give a trained network enough returns that the noise of an episode or two cannot beat it."""
        if (missing := self._get_sample_size(task) // 4 - len(champion.returns)) > 0:
            self._run_new_episodes(task, champion, missing)

    def is_better(self, task: Task, challenger: Candidate, champion: Candidate, *, wins_ties: bool = False) -> bool:
        sample_size = min(len(champion.returns), self._get_sample_size(task))
        seeds = champion.seeds[::-1]  # the latest had no part in choosing the champion
        recent = _impute_failures(champion.returns[-sample_size:])
        deviation = math.dist(recent, [math.fsum(recent) / len(recent)] * len(recent)) / math.sqrt(len(recent))
        difference = 0.0
        while (count := len(challenger.returns)) < sample_size:
            self._run_episodes(task, challenger, seeds[count : min(sample_size, max(2 * count, 2))])
            count = len(challenger.returns)
            difference, error = compute_mean_difference(challenger, champion)
            if challenger.has_failed and not champion.has_failed:
                return False
            if champion.has_failed and not challenger.has_failed:
                difference = math.inf  # unless the challenger fails later
                continue
            if count < 4:
                error = deviation / math.sqrt(count)
            elif difference > WIN_MARGIN * error:
                return True
            if difference + error / 2 < 0 or (count >= 4 and difference + error <= 0 and not wins_ties):
                return False
        return difference > 0 or (difference == 0 and wins_ties)

    def test_solution(self, task: Task, candidate: Candidate) -> None:
        """Set whether a candidate solves the task, if its returns suggest that it may.

        They must first make a pass likely. Otherwise the test that is reported would be the best of many.
        """
        size = task.test_episodes  # no bound weakens the claim that a task is solved
        goal = task.goal
        while goal is not None and self._can_solve(task, candidate):
            count = len(candidate.returns)
            mean, error = compute_mean_and_error(candidate.returns)
            test_size = max(size, count)
            margin = PASS_MARGIN * error * math.sqrt(1 + count / test_size)
            if count >= size // 2 and (size < 4 or mean - goal >= margin):
                self._confirm_solution(task, candidate, goal, test_size)
                return
            if count >= size:
                return  # it runs more episodes at later challenges
            next_size = size // 2 if count < size // 2 else size
            self._run_new_episodes(task, candidate, min(max(count, 4), next_size - count))

    def extend_held_out(self, task: Task, champion: Candidate, count: int) -> None:
        """Bring the number of episodes that report a champion up to `count`."""
        if (missing := count - len(champion.held_out)) > 0:
            for seeds, returns in self.evaluator.iter_test_chunks(task, champion.network, self._draw_seeds(missing)):
                champion.held_out_seeds += seeds
                champion.held_out += returns

    def ensure_min_held_out(self, task: Task, champion: Candidate) -> None:
        self.extend_held_out(
            task, champion, min(max(MIN_HELD_OUT, len(champion.returns) // 4), self._get_sample_size(task))
        )

    def count_remaining_test_episodes(self, task: Task) -> float:
        """Return the test episodes that the task's `max_test_fraction` still allows."""
        if (fraction := task.traits.max_test_fraction) is None:
            return math.inf
        budget = self.evaluator.budget
        return (fraction * budget.evaluations - budget.test_evaluations) // get_episode_cost(task)

    def run_final_test(self, task: Task, candidate: Candidate, *, stop_at_failure: bool = False) -> None:
        allowed_count = max(len(candidate.held_out) + self.count_remaining_test_episodes(task), MIN_HELD_OUT)
        size = int(min(allowed_count, task.test_episodes))
        while (count := len(candidate.held_out)) < size and not (stop_at_failure and candidate.has_failed):
            self.extend_held_out(task, candidate, min(2 * count + 4, size) if stop_at_failure else size)

    def _get_sample_size(self, task: Task) -> int:
        """Return the number of episodes on which a race is decided."""
        if (fraction := task.traits.max_test_fraction) is None:
            return task.test_episodes
        bound = fraction * self.evaluator.budget.evaluations / (RACES_IN_TEST_BOUND * get_episode_cost(task))
        return min(max(int(bound), MIN_HELD_OUT), task.test_episodes)

    def _confirm_solution(self, task: Task, candidate: Candidate, goal: float, size: int) -> None:
        for count in (size // 4, size // 2, size):
            self.extend_held_out(task, candidate, count)
            mean, error = compute_mean_and_error(candidate.held_out)
            if mean + 2 * error < goal:
                break
        candidate.solved = mean >= goal
        if not candidate.solved:  # these episodes have decided something, so they can no longer report it
            candidate.returns[:0] = candidate.held_out
            candidate.seeds[:0] = candidate.held_out_seeds
            candidate.held_out = []
            candidate.held_out_seeds = []

    def _can_solve(self, task: Task, candidate: Candidate) -> bool:
        goal = task.goal
        return goal is not None and not candidate.solved and compute_mean_and_error(candidate.returns)[0] >= goal

    def _run_new_episodes(self, task: Task, candidate: Candidate, count: int) -> None:
        self._run_episodes(task, candidate, self._draw_seeds(count))
        max_count = MAX_SAMPLE_FACTOR * task.test_episodes
        del candidate.seeds[:-max_count], candidate.returns[:-max_count]

    def _run_episodes(self, task: Task, candidate: Candidate, seeds: list[int]) -> None:
        for chunk, returns in self.evaluator.iter_test_chunks(task, candidate.network, seeds):
            candidate.seeds += chunk
            candidate.returns += returns

    def _draw_seeds(self, count: int) -> list[int]:
        self.draw_count += 1
        # Odd, unlike a generation's seed, and larger than that of a task's own test.
        return make_episode_seeds((self.draw_count << 128 | self.seed) << 1 | 1, count)

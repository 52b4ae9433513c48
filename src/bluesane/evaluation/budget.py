"""What a run has spent on its task, and its limits on steps and time."""

import contextlib
import math
import time
from collections.abc import Iterator

from bluesane._util.checkpointable import Checkpointable, State
from bluesane.errors import BudgetExhaustedError
from bluesane.settings.validation import validate_value
from bluesane.tasks.scores import Scores

MIN_EPISODES_IN_LIMIT = 20  # a step limit that holds fewer may be exceeded by the last episode
PEAK_DECAY = 0.9  # of the slowest time for an episode, with each batch
SLOWDOWN_FACTOR = 4  # an episode may take this many times as long as those before it


class Budget(Checkpointable):
    """Counts a run's evaluations and steps. It is the only writer of the limits on steps and time."""

    saved = ("evaluations", "steps", "test_evaluations", "test_steps", "cut_episodes")

    def __init__(self) -> None:
        self.evaluations = self.steps = self.test_evaluations = self.test_steps = self.cut_episodes = 0
        self.episode_seconds = 0.0  # in the latest batch
        self._peak_episode_seconds = 0.0
        self._largest_batch = 0  # in evaluations
        self._max_steps = math.inf  # test steps included
        self._deadline = math.inf  # by time.perf_counter

    @property
    def is_unlimited(self) -> bool:
        return self._max_steps == self._deadline == math.inf

    @property
    def deadline(self) -> float:
        return self._deadline

    @property
    def remaining_steps(self) -> float:
        return self._max_steps - self.steps - self.test_steps

    def set_limits(self, max_steps: float, deadline: float) -> None:
        self._max_steps = max_steps
        self._deadline = deadline

    @contextlib.contextmanager
    def reserve(self, fraction: float = 0.0, *, steps: float = 0, seconds: float = 0.0) -> Iterator[None]:
        """Within the block, withhold a `fraction` of what remains of each limit, and these `steps` and `seconds`."""
        max_steps, deadline = self._max_steps, self._deadline
        if fraction and max_steps < math.inf:
            steps += math.floor(fraction * self.remaining_steps)
        if fraction and deadline < math.inf:
            seconds += fraction * (deadline - time.perf_counter())
        self.set_limits(max_steps - steps, deadline - seconds)
        try:
            yield
        finally:
            self.set_limits(max_steps, deadline)

    @contextlib.contextmanager
    def set_timeout(self, seconds: float) -> Iterator[None]:
        """Within the block, the deadline is `seconds` from now."""
        with self.reserve():
            self._deadline = time.perf_counter() + seconds
            yield

    @contextlib.contextmanager
    def suspend_limits(self) -> Iterator[None]:
        with self.reserve():
            self.set_limits(math.inf, math.inf)
            yield

    def can_afford(self, steps: int, elapsed_seconds: float) -> bool:
        """Return whether `steps` more fit within the limits, given that those so far took `elapsed_seconds`."""
        seconds = SLOWDOWN_FACTOR * elapsed_seconds * steps / (self.steps + self.test_steps)
        return steps < self.remaining_steps and seconds < self._deadline - time.perf_counter()

    def get_batch_capacity(self, episodes: int, max_episode_steps: int | None) -> int:
        """Return how many items of `episodes` episodes each may start at once, or raise if none may."""
        capacity = 2.0**62
        if self._max_steps < math.inf and max_episode_steps:
            # If one episode is a large part of the limit, the last may exceed it; otherwise few would ever run.
            tolerance = max_episode_steps - 1 if max_episode_steps * MIN_EPISODES_IN_LIMIT > self._max_steps else 0
            capacity = (self.remaining_steps + tolerance) // (episodes * max_episode_steps)
        elif self._max_steps < math.inf:
            capacity = self.remaining_steps > 0
        if self._deadline < math.inf:
            remaining_seconds = self._deadline - time.perf_counter()
            is_first = self.evaluations + self.test_evaluations == 0  # a run needs one network to report
            has_time = remaining_seconds > (episodes - 1) * self.episode_seconds or is_first
            item_seconds = SLOWDOWN_FACTOR * episodes * self._peak_episode_seconds
            affordable_count = remaining_seconds // item_seconds if item_seconds else 0
            # Episodes may differ greatly in time, so a batch is at most twice the largest that has been timed.
            capacity = min(capacity, max(min(affordable_count, 2 * self._largest_batch // episodes), 1) * has_time)
        if capacity < 1:
            raise BudgetExhaustedError
        return int(capacity)

    def record(self, scores: Scores, evaluations: int, *, is_test: bool) -> None:
        if is_test:
            self.test_evaluations += evaluations
            self.test_steps += scores.steps
        else:
            self.evaluations += evaluations
            self.steps += scores.steps
        self.cut_episodes += scores.cut

    def record_time(self, seconds: float, evaluations: int) -> None:
        self.episode_seconds = seconds / evaluations
        self._peak_episode_seconds = max(self.episode_seconds, PEAK_DECAY * self._peak_episode_seconds)
        self._largest_batch = max(self._largest_batch, evaluations)

    def restore(self, state: State) -> None:
        for name in self.saved:
            validate_value(name, state[name], int, 0)
        super().restore(state)

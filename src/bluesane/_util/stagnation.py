"""Detection of stagnation in noisy fitness."""

import math
from typing import ClassVar

from bluesane._util.checkpointable import Checkpointable

SMOOTHING = 0.3  # the weight of the newest generation
GOAL_GAP_FACTOR = 5  # near the goal, this multiple of the remaining gap replaces the total gain as the scale
MIN_GAIN = 0.01  # the fraction of the total gain that blueprints count as progress


class StagnationTracker(Checkpointable):
    """Counts the generations since a running mean of the best fitness last set a record.

    Smoothing keeps one low score from counting as stagnation, and one high score from setting an unreachable record.
    """

    saved: ClassVar[tuple[str, ...]] = ("first_fitness", "smoothed_gain", "best_gain", "stall_count")
    stored_keys = dict(zip(saved, ("origin", "level", "peak", "stalled"), strict=True))  # noqa: RUF012

    def reset(self) -> None:
        self.first_fitness: float | None = None
        self.smoothed_gain = self.best_gain = 0.0
        self.stall_count = 0

    def observe(self, best: float, min_gain: float = 0.0, goal: float | None = None) -> None:
        """Add a generation's `best` fitness. A record needs `min_gain` times the total gain, or less near `goal`."""
        if self.first_fitness is None:
            self.first_fitness = best
        # Measured from the first fitness, so that adding a constant to all of them changes nothing.
        self.smoothed_gain += SMOOTHING * (best - self.first_fitness - self.smoothed_gain)
        gap = math.inf if goal is None else abs(goal - self.first_fitness - self.best_gain)
        scale = min(self.best_gain, GOAL_GAP_FACTOR * gap)
        if self.smoothed_gain > self.best_gain + min_gain * scale:
            self.best_gain, self.stall_count = self.smoothed_gain, 0
        else:
            self.stall_count += 1

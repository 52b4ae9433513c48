"""The regulator of a cart-pole with `random_starts`, which widens the box of training starts."""

from bluesane._util.stagnation import SMOOTHING
from bluesane.algorithms.base import Population
from bluesane.blueprints.base import Regulator, Trial
from bluesane.tasks.base import Task
from bluesane.tasks.cartpole.task import CartPole

WIDTHS = (0.0, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1.0)
# Thresholds on the running mean of the best fitness, as fractions of an episode's steps.
WIDEN_THRESHOLD = 0.7
NARROW_THRESHOLD = 0.2
# Generations at one width.
MIN_AGE_TO_WIDEN = 3
MIN_AGE_TO_NARROW = 10
MIN_AGE_TO_RESTART = 300  # until then, the noise of the starts is not taken for stagnation


def create_start_regulators(task: Task, population: Population) -> list[Regulator]:
    """Return the regulators that the settings of `task` require. They follow those of a run's blueprints."""
    return [StartRegulator(task, population)] if isinstance(task, CartPole) and task.random_starts else []


class StartRegulator(Regulator, fixed_shapes=True):
    """Widens the box while the best networks hold most of its starts, and narrows it if they hold few.

    While a blueprint substitutes an easier task, the width is 0. The history gains `start_width`.
    """

    saved = ("width_index", "age", "smoothed_best")

    def __init__(self, task: CartPole, population: Population) -> None:
        self.target = task
        self.population = population
        self.width_index = 0
        self.age = 0
        self.smoothed_best = 0.0
        self._source_task: Task | None = None
        self._training_task: Task = task
        self._training_width = 0.0

    def task(self, task: Task) -> Task:
        if task is not self.target:
            self._set_width_index(0)
        width = WIDTHS[self.width_index]
        if task is not self._source_task or width != self._training_width:
            self._training_task = (
                task.copy_with_start_width(width) if isinstance(task, CartPole) and task.random_starts else task
            )
            self._source_task = task
            self._training_width = width
        return self._training_task

    def respond(self, trial: Trial) -> None:
        if self._source_task is not self.target:
            return
        best = trial.best / self.target.episode_steps
        if self.width_index == 0:
            if best >= 1:
                self._set_width_index(1)
            return
        self.smoothed_best += (SMOOTHING if self.age else 1) * (best - self.smoothed_best)
        self.age += 1
        if self.age < MIN_AGE_TO_RESTART:
            self.population.persevere()
        if self.age >= MIN_AGE_TO_NARROW and self.smoothed_best < NARROW_THRESHOLD:
            self._set_width_index(self.width_index - 1)
        elif self.age >= MIN_AGE_TO_WIDEN and self.smoothed_best >= WIDEN_THRESHOLD and self._training_width < 1:
            self._set_width_index(self.width_index + 1)

    def record(self) -> dict[str, float]:
        return {"start_width": self._training_width}

    def _set_width_index(self, index: int) -> None:
        self.width_index = index
        self.age = 0

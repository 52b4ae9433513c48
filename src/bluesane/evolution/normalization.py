"""Lets a search work on normalized observations, while its task and its policies take raw ones."""

import math

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane._util.checkpointable import Checkpointable
from bluesane.networks._loops import blend_moments, compute_map
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.tasks.base import Task
from bluesane.tasks.scores import Scores

# Generation g has the weight FORGETTING / (g + FORGETTING). So the first generations, in which an unstable plant
# diverges, are soon forgotten, and yet the map settles.
FORGETTING = 3
TRAINED_AGE = 100  # the generations that a trained policy's episodes count as, since a moving map would spoil it
BINARY_TOLERANCE = 1e-9  # on the variance of a Bernoulli variable, for rounding


class ObservationNormalizer(Checkpointable, fixed_shapes=True):
    """Keeps the moments of the raw observations of training, and folds them into networks' weights.

    Episodes that diverge could make a scale so large that no network reacts in time. So in generation g a deviation
    counts as at most sqrt(g) times `max_deviation`: that of the first steps, or the task's unit if that is larger.
    A plant that settles could raise its own gain until it chatters. So `min_deviation` is half that of the first steps.
    """

    saved = ("is_active", "always_centers", "age", "mean", "variance", "min_deviation", "max_deviation")
    stored_keys = {"age": "count"}  # noqa: RUF012

    def __init__(self, task: Task, *, always_centers: bool = False, allows_bias: bool = True) -> None:
        mask = task.traits.normalized_inputs
        self.prefers_unit = task.traits.has_unit_inputs
        # Centering adds a bias, and a user's function may depend on the form that was asked for.
        self.may_center = not task.symmetric and (allows_bias or not self.prefers_unit)
        self.always_centers = always_centers and not self.prefers_unit
        self.is_active = mask is not None and bool(mask.any())
        self.age = 0.0
        self.mean = np.zeros(task.n_inputs * self.is_active)
        self.variance = np.zeros_like(self.mean)
        self.min_deviation = np.zeros_like(self.mean)
        self.max_deviation = np.where(mask, math.inf, 0) if mask is not None and self.is_active else np.zeros(0)

    def calibrate(self, task: Task, form: Form, scores: Scores, *, is_trained: bool) -> None:
        """Start from the `scores` of a few episodes, of a trained policy or else of their first steps."""
        self.update(scores)
        if is_trained and self.age:
            self.age = float(TRAINED_AGE)
        scale = np.abs(task.policy_maps(form).inputs[0])
        unit = 1 / np.where(scale > 0, scale, 1)
        deviation = np.sqrt(self.variance)
        self.min_deviation = deviation / 2
        self.max_deviation = np.minimum(self.max_deviation, np.maximum(deviation, unit))

    def count_sparse_inputs(self) -> int:
        """Return the mean number of zeros among the inputs that are 0 or 1, and that keep their size."""
        if not (self.prefers_unit and self.age):
            return 0
        rates = self.mean.clip(0, 1)
        is_binary = (rates == self.mean) & (np.abs(self.variance - rates * (1 - rates)) < BINARY_TOLERANCE)
        return round(float((1 - rates[is_binary]).sum()))

    def update(self, scores: Scores) -> None:
        if self.is_active and scores.moments is not None:
            weight = FORGETTING / (self.age + FORGETTING)
            self.age += blend_moments(
                scores.moments, weight, self.min_deviation, self.max_deviation, self.mean, self.variance
            )

    def fold(self, task: Task, networks: Networks) -> Networks:
        """Return the networks that compute on the task's inputs what `networks` compute on normalized ones."""
        return networks.fold_map(self._compute_map(task, networks.form)) if self.age else networks

    def unfold(self, task: Task, networks: Networks) -> Networks:
        """Invert `fold`."""
        if not self.age:
            return networks
        scale, offset = self._compute_map(task, networks.form)
        return networks.behind(1 / scale, -offset / scale)

    def _compute_map(self, task: Task, form: Form) -> FloatArray:
        """Return the scales and offsets from the task's inputs to the search's."""
        task_map = task.policy_maps(form).inputs
        options = self.may_center, self.always_centers, self.prefers_unit
        return compute_map(self.mean, self.variance, self.max_deviation, math.sqrt(self.age), task_map, *options)

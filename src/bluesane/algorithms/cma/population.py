"""Covariance matrix adaptation over all the weights of one small network, with restarts."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bluesane._util._fitness_loops import argsort_descending, find_extremes
from bluesane._util.arrays import FloatArray
from bluesane._util.checkpointable import State
from bluesane._util.limits import MAX_HIDDEN, MAX_POPULATION, check_array_size
from bluesane._util.stagnation import StagnationTracker
from bluesane.algorithms.base import Algorithm, Nominee, Population
from bluesane.algorithms.cma.distribution import SearchDistribution, sample_mirrored_normals
from bluesane.algorithms.flat import Rearrangement, ResizableFlatPopulation
from bluesane.errors import BluesaneError
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.settings.fields import setting

MIN_SPREAD, MAX_SPREAD = 1e-9, 1e7  # beyond these the search has converged or diverged, and restarts
PLATEAU_STEP_FACTOR = 1.2  # multiplies the step size when all networks have equal fitness
MIN_RELATIVE_SPREAD = 0.15  # the minimum spread, relative to the weights, after the task or the network has changed
RESTART_GROWTH, MAX_GROWING_RESTARTS = 1.3, 8  # so a generation grows about eightfold at most
NOISY_GROWTH_START, MAX_NOISY_GROWTH = 60, 2.5  # generations, and a factor on the number of samples
RESTART_STEPS = (1, 3, 3, 9)  # in turn, as multiples of step_size
FEW_INPUTS = 10  # with more, a bias adds little to the search, and its absence is slow to detect
LAYERED_STEP = 0.5  # the first step size without direct links
DIRECT_SUM_STD = 0.6  # with them: the initial standard deviation of an output's weighted sum, on inputs of unit size
MANY_INPUTS_SUM_STD = 0.4  # with many inputs, random weights are less often useful, and large ones take long to undo
SYMMETRIC_SUM_STD = 2.5  # a symmetric task is held near zero, where inputs are small and gains must be large
NEW_NEURON_SUM_STD = 2.0  # large enough to be nonlinear: a linear neuron only duplicates the direct links


@dataclass(frozen=True, kw_only=True)
class CMA(Algorithm, self_contained=True):
    """Active CMA-ES over all the weights of a network. Its name is `cma`, and with blueprints, `blue-cma`.

    By default it starts from the smallest network that can work. That is linear: direct links from the inputs to the
    outputs, with no bias unless there are over 10 inputs, not counting the zeros of one-hot or binary ones.
    If the task hides state, it is one recurrent neuron. Such a network has no direct links, and has its bias from the
    start. So does one whose `hidden` you set, and one for a function that reads only the hidden layer's weights.

    Its candidate for champion is the mean of its search, which averages out sampling noise. A generation whose
    networks all have equal fitness widens the search. A restart has 1.3 times the samples, up to eightfold, and 3, 3, 9
    and 1 times the first step size in turn. The history gains `step_size` and `restarts`.

    With direct links, the default step size is 0.6 / sqrt(inputs). The factor is 0.4 with over 10 inputs, and 2.5 on a
    symmetric task. The default number of samples is 4 + 3 ln(weights), and with direct links at least 6 ln(weights).
    On a noisy task with over 10 inputs it grows 2.5-fold from generation 60 to 150, or the search would settle early.

    Example:
        >>> bs.evolve("single-pole", bs.CMA(), seed=1).hidden
        0
    """

    hidden: int = setting(
        0, "hidden neurons, at the start; 0 becomes 1 if recurrent or without direct links", low=0, high=MAX_HIDDEN
    )
    bias: bool | None = setting(
        None,
        "whether there is a bias; by default none on a symmetric task, or at first in a small linear network",
    )
    direct: bool | None = setting(
        None, "whether inputs also link directly to the outputs; by default, if no hidden layer is then needed"
    )
    step_size: float | None = setting(
        None,
        "standard deviation of the first weights; by default 0.5, or with direct links, less for more inputs",
        low=1e-6,
        high=1e6,
    )
    output_gain: float = setting(
        2.0, "size of the first output weights, which is divided by the square root of hidden", low=0, high=1e6
    )
    samples: int | None = setting(
        None, "networks in a generation, at the start; by default more for more weights", low=4, high=MAX_POPULATION
    )
    mirrored: bool = setting(True, "whether samples come in opposite pairs, orthogonal to each other")
    patience: int = setting(30, "generations without progress before a restart", low=1)
    diagonal_above: int = setting(
        200, "with more weights than this, only their variances adapt, so that the cost stays linear", low=0, high=5000
    )

    def populate(self, form: Form, rng: np.random.Generator) -> Population:
        return CMAPopulation(self, form, rng)

    def populate_for(self, form: Form, rng: np.random.Generator, *, symmetric: bool, allow_direct: bool) -> Population:
        if self.direct and not allow_direct:
            raise BluesaneError("this task reads only the hidden layer's weights, so it cannot take direct=True")
        direct = allow_direct and not (self.hidden or form.recurrent) if self.direct is None else self.direct
        if not direct:
            return self.populate(form, rng)
        has_many_inputs = form.n_inputs > FEW_INPUTS
        sum_std = SYMMETRIC_SUM_STD if symmetric else MANY_INPUTS_SUM_STD if has_many_inputs else DIRECT_SUM_STD
        step = sum_std / math.sqrt(form.n_inputs)
        has_bias = form.bias and (bool(self.bias) or has_many_inputs)
        smallest = form._replace(direct=True, bias=has_bias)
        return CMAPopulation(self, smallest, rng, may_gain_bias=form.bias, default_step=step)


class CMAPopulation(StagnationTracker, ResizableFlatPopulation, fixed_shapes=True):
    saved = ("restarts",)
    nominates_unscored = True

    def __init__(
        self,
        settings: CMA,
        form: Form,
        rng: np.random.Generator,
        *,
        may_gain_bias: bool = False,
        default_step: float = LAYERED_STEP,
    ) -> None:
        self.settings = settings
        self.restarts = 0
        self.may_gain_bias = may_gain_bias
        self.form = form
        self.first_step = settings.step_size or default_step
        self.new_neuron_scale = NEW_NEURON_SUM_STD / math.sqrt(form.n_inputs) if form.direct else self.first_step
        super().__init__(form, max(settings.hidden, self.min_hidden), rng)
        self._updated_mean = self.distribution.mean

    @property
    def awaits_bias(self) -> bool:
        return self.may_gain_bias and not self.form.bias

    @property
    def needs_centered_inputs(self) -> bool:
        return self.form.direct and self.form.bias

    @property
    def size(self) -> int:
        return self._count_samples(len(self.distribution.mean))

    def adapt_to_sparse_inputs(self, sparse_count: int) -> None:
        # Beside a few active inputs, a bias would dominate the outputs, and the search would settle on one action.
        has_optional_bias = self.form.bias and self.may_gain_bias and self.settings.bias is None
        if has_optional_bias and self.form.n_inputs - sparse_count <= FEW_INPUTS:
            self.form, self._asked = self.form._replace(bias=False), None
            self.begin()
            self._updated_mean = self.distribution.mean

    def check_room(self, hidden: int) -> None:
        weight_count = self.form.dimension(hidden)
        check_array_size(self._count_samples(weight_count) * weight_count, "a generation's networks")

    def sample(self) -> FloatArray:
        shape = self.size, len(self.distribution.mean)
        check_array_size(shape[0] * shape[1], "a generation's networks")  # a restart brings more samples
        rng = self.rng
        self._normals = sample_mirrored_normals(rng, *shape) if self.settings.mirrored else rng.normal(size=shape)
        self._points = self.distribution.transform_normals(self._normals)
        return self._points

    def learn(self, networks: Networks, fitness: FloatArray) -> None:
        self.update(self._points, fitness)  # faster than reading them back from the networks

    def update(self, vectors: FloatArray, fitness: FloatArray) -> None:
        _, best, worst = find_extremes(fitness)
        if best == worst:
            self.distribution.sigma *= PLATEAU_STEP_FACTOR
        else:
            ranked = self._normals.take(argsort_descending(fitness), axis=0)
            self.distribution.update(ranked, mirrored=self.settings.mirrored)
        self._updated_mean = self.distribution.mean  # a restart replaces the distribution
        self.observe(best)
        if self.stall_count >= self.settings.patience or not MIN_SPREAD < self.distribution.spread < MAX_SPREAD:
            self.restarts += 1
            self.begin()

    def nominate(self, networks: Networks, fitness: FloatArray, champion: Networks | None) -> Nominee:
        """Return the distribution's mean, which averages out sampling noise, unless all samples tie."""
        _, best, worst = find_extremes(fitness)
        if best == worst:
            return super().nominate(networks, fitness, champion)
        return Nominee(self.as_networks(self._updated_mean[None]), None)

    def start_from(self, network: Networks) -> None:
        mean = network.vectors[0].copy()
        self.distribution.mean = self._updated_mean = mean
        if mean.any():
            self.distribution.sigma *= MIN_RELATIVE_SPREAD * _compute_rms(mean) / self.distribution.spread

    def rearrange(self, change: Rearrangement) -> None:
        self._updated_mean = change(self.distribution.mean)
        self.distribution.rearrange(change.sources, self._updated_mean)

    def add_neuron(self, *, silent: bool) -> None:
        super().add_neuron(silent=silent)
        if self.stall_count:  # a search that is still refining its optimum keeps its precision
            self._ensure_min_spread()

    def task_changed(self) -> None:
        self.reset()
        self._ensure_min_spread()

    def persevere(self) -> None:
        self.stall_count = min(self.stall_count, 1)

    def record(self) -> dict[str, float]:
        return {"step_size": self.distribution.spread, "restarts": self.restarts}

    def state(self) -> State:
        return super().state() | {"strategy": self.distribution.state()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.distribution.restore(state["strategy"])

    def begin(self) -> None:
        # Negating a tanh neuron's weights changes nothing, so a mean of zero would be a saddle.
        indices, mean, neuron_count = self.places, np.zeros(self.dimension), max(self.hidden, 1)
        signs = np.sign(self.rng.normal(size=indices.outputs.shape))
        mean[indices.outputs] = signs * self.settings.output_gain / math.sqrt(neuron_count)
        step_factor, variances = RESTART_STEPS[self.restarts % len(RESTART_STEPS)], np.ones(mean.shape)
        # Large recurrent weights cause chaos, so their total variance is the same at any size and after any restart.
        variances[indices.recurrent] = 1 / (neuron_count * step_factor**2)
        self.distribution = SearchDistribution(
            mean, self.first_step * step_factor, self.settings.diagonal_above, variances
        )
        self.reset()

    def _ensure_min_spread(self) -> None:
        distribution = self.distribution
        min_spread = MIN_RELATIVE_SPREAD * _compute_rms(distribution.mean)
        distribution.sigma *= max(1.0, min_spread / distribution.spread)

    def _count_samples(self, weight_count: int) -> int:
        count = _count_samples(self.settings.samples, weight_count, self.form.direct, self.restarts)
        if self.is_noisy and self.form.n_inputs > FEW_INPUTS and self.settings.samples is None:
            return int(count * min(max(self.distribution.updates / NOISY_GROWTH_START, 1), MAX_NOISY_GROWTH))
        return count


@lru_cache(maxsize=256)
def _count_samples(requested: int | None, weight_count: int, is_direct: bool, restarts: int) -> int:
    default = 4 + int(3 * math.log(weight_count))
    # Real tasks are noisy and rugged, and more samples than usual smooth both.
    initial = requested or max(default, int(6 * math.log(weight_count)) * is_direct)
    return int(initial * RESTART_GROWTH ** min(restarts, MAX_GROWING_RESTARTS))


def _compute_rms(vector: FloatArray) -> float:
    return math.hypot(*vector.tolist()) / math.sqrt(len(vector))

"""A task given by a Python function."""

import contextlib
import inspect
import math
import time
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from bluesane._backend import core
from bluesane._util.arrays import FloatArray
from bluesane._util.deadline import current_deadline
from bluesane._util.fitness import validate_fitness
from bluesane._util.limits import MAX_ARRAY, MAX_STEPS, check_array_size
from bluesane.errors import BluesaneError, BudgetExhaustedError
from bluesane.networks.access_tracking import AccessTrackedNetworks
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.networks.input_recording import InputRecorder
from bluesane.networks.scaling import Maps, make_linear_map, make_range_map
from bluesane.settings.fields import copy_with, setting, transient
from bluesane.tasks.base import Task, TaskTraits
from bluesane.tasks.episodic import PythonTask
from bluesane.tasks.scaling import MAX_NUMBER, check_units
from bluesane.tasks.scores import Scores, make_episode_scores, record_partial_scores

RECORDING_INTERVAL = 4  # about one network in this many records its inputs


@dataclass(frozen=True)
class FunctionTask(PythonTask):
    """A task whose fitness is a Python function. Recurrent state is clear at each call.

    Args:
        fitness: Takes a network, and gives one number; higher is better. `network(inputs)` gives the outputs for a
            vector, or for each row of a matrix. If the task is noisy and the function has a parameter `seed`, that is
            the episode's.
        n_inputs: The number of a network's inputs.
        n_outputs: The number of its outputs.
        batch: Whether the function takes `Networks`, and gives a number for each. `networks(inputs)` activates them
            all. Their weights take your inputs as they are, since any normalization is folded in.
        validation: A function like `fitness`, on data that it has not seen. The champion is chosen and reported on
            this one, and blueprints detect overfitting by it.

    Example:
        >>> task = bs.FunctionTask(lambda network: -abs(network([1.0])[0] - 0.5), 1, 1, goal=-0.01)
        >>> round(float(bs.evolve(task, seed=1).policy([1.0])[0]), 1)
        0.5
    """

    fitness: Callable[..., Any]
    n_inputs: int = field(metadata={"low": 1, "high": MAX_ARRAY})
    n_outputs: int = field(metadata={"low": 1, "high": MAX_ARRAY})
    goal: float | None = setting(None, "the fitness that solves the task")
    _: KW_ONLY
    batch: bool = False
    validation: Callable[..., Any] | None = None
    noisy: bool | None = setting(None, "whether fitness is random; by default a run detects it")  # type: ignore[assignment]
    relative: bool = setting(False, "whether a network's fitness depends on the rest of its batch, as in self-play")
    input_scale: tuple[float, ...] = setting(
        (1.0,), "a network's inputs are yours * input_scale + input_offset, which replaces normalization"
    )
    input_offset: tuple[float, ...] = setting((0.0,), "added to the scaled inputs: one number, or one for each input")
    standardise: bool | None = setting(
        None, "whether a run rescales inputs that are not near 1 in size; by default, unless their units are given"
    )
    output_low: tuple[float, ...] | None = setting(
        None, "the minimum output; by default -1, or 0 for logistic networks", low=-MAX_NUMBER, high=MAX_NUMBER
    )
    output_high: tuple[float, ...] | None = setting(
        None, "the maximum output; by default 1", low=-MAX_NUMBER, high=MAX_NUMBER
    )

    _max_recorded_calls = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_derived(noisy=bool(self.noisy))
        if self.relative and not self.batch:
            raise BluesaneError("a relative fitness compares networks, so it needs batch=True")
        if self.relative and self.jobs not in (None, 1):
            raise BluesaneError(
                f"a relative fitness needs the whole generation in one call, so jobs must be 1, got {self.jobs}"
            )
        if (self.output_low is None) != (self.output_high is None):
            raise BluesaneError("give both output_low and output_high, or neither")
        check_units(self, "output", self.output_low or (-1.0,), self.output_high or (1.0,))

    def _define_traits(self) -> TaskTraits:
        validation_task = None
        if self.validation is not None:
            validation_task = self.replace(fitness=self.validation, validation=None, relative=False)
        return (
            super()
            ._define_traits()
            ._replace(
                is_noise_declared="noisy" not in self._unset_fields,
                receives_batch=self.batch,
                validation_task=validation_task,
                normalized_inputs=np.ones(self.n_inputs, bool) if self._is_normalized else None,
                has_unit_inputs=not self._has_input_units,
            )
        )

    def _define_maps(self, form: Form) -> Maps:
        inputs = make_linear_map(self.input_scale, self.input_offset, self.n_inputs)
        outputs = make_linear_map(1, 0, self.n_outputs)
        if self.output_low is not None:
            outputs = make_range_map(form, np.array(self.output_low), np.array(self.output_high))
        return Maps(inputs, outputs)

    def _make_calibration_task(self, steps: int | None) -> Task:
        return copy_with(self, _max_recorded_calls=steps or MAX_STEPS)

    def _copy_with_output_range(self, low: FloatArray, high: FloatArray) -> Task:
        return self.replace(output_low=low, output_high=high)

    def new_situation(self) -> Task | None:
        return self.traits.validation_task

    def run_in_process(self, networks: Networks, seeds: list[int]) -> Scores:
        maps = self.policy_maps(networks.form) if self._has_input_units or self.output_low is not None else None
        keyword_sets = [{"seed": seed} if self._takes_seed else {} for seed in seeds]
        moments = None
        recorders: list[InputRecorder | None] = [None] * len(seeds)
        if self._is_normalized:
            check_array_size(len(networks) * len(seeds) * 3 * self.n_inputs, "the moments of these episodes")
            moments = np.zeros((len(seeds), len(networks), 3, self.n_inputs))
            recorders = [InputRecorder(each, self._max_recorded_calls) for each in moments]
            moments = moments.swapaxes(0, 1)
        episodes = list(zip(keyword_sets, recorders, strict=True))
        if self.batch:
            returns = np.empty((len(networks), len(seeds)))
            for index, (keywords, recorder) in enumerate(episodes):
                batch = AccessTrackedNetworks.from_networks(networks, maps, recorder)
                returns[:, index] = validate_fitness(self.fitness(batch, **keywords), len(networks))
            return make_episode_scores(returns, 0, moments)
        scaling = (None, None) if maps is None else maps[:2]
        values = []
        deadline = current_deadline.get()
        try:
            for index, is_recorded in enumerate(self._select_recorded(networks)):
                if index and deadline < math.inf and time.perf_counter() > deadline:
                    raise BudgetExhaustedError
                for keywords, recorder in episodes:
                    if recorder is None or not is_recorded:
                        network = core.Activator(networks.batch, index, 1, *scaling)
                    else:
                        network = recorder.make_activator(networks.batch, index, 1, scaling)
                    values.append(_to_scalar(self.fitness(network, **keywords)))
        except BaseException as error:
            with contextlib.suppress(BluesaneError):  # the first error matters more
                record_partial_scores(error, [_group_by_network(values, len(seeds), None)])
            raise
        return _group_by_network(values, len(seeds), moments)

    def _select_recorded(self, networks: Networks) -> list[bool]:
        """Recording costs as much as a small function, so it samples by bits of a weight, which no chunk changes."""
        if self._max_recorded_calls or not self._is_normalized:
            return [self._is_normalized] * len(networks)
        weights = networks.neurons[networks.teams[:, 0], 0] if networks.hidden else networks.vectors[:, 0].copy()
        is_recorded: list[bool] = ((weights.view(np.uint64) >> 32) % RECORDING_INTERVAL == 0).tolist()
        return is_recorded

    @property
    def _has_input_units(self) -> bool:
        return (self.input_scale, self.input_offset) != ((1.0,), (0.0,))

    @property
    def _is_normalized(self) -> bool:
        return not self._has_input_units if self.standardise is None else self.standardise

    @transient
    def _takes_seed(self) -> bool:
        try:
            seed = inspect.signature(self.fitness).parameters.get("seed")
        except ValueError:  # a compiled function may have no signature
            return False
        if seed is not None and seed.default is seed.empty and not self.noisy:
            raise BluesaneError("the fitness function takes a seed, so give the task noisy=True")
        return seed is not None and bool(self.noisy)


def _group_by_network(values: list[Any], episodes: int, moments: FloatArray | None) -> Scores:
    """Return the scores of the networks that have finished every episode."""
    count = len(values) // episodes
    columns = [validate_fitness(values[episode : count * episodes : episodes], count) for episode in range(episodes)]
    return make_episode_scores(np.array(columns).T, 0, moments)


def _to_scalar(value: Any) -> Any:
    """Arithmetic on a network's one output leaves an array, or a pandas Series, of one number."""
    if isinstance(value, float):
        return value
    return np.asanyarray(value).flat[0] if hasattr(value, "__array__") and np.size(value) == 1 else value

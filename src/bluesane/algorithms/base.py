"""The base classes of algorithms and populations, and the functions that initialize a population near a network."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, cast, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from bluesane._util.arrays import FloatArray, IndexArray
from bluesane._util.checkpointable import Checkpointable, State
from bluesane._util.fitness import to_finite_fitness
from bluesane._util.limits import MAX_ARRAY, MAX_HIDDEN, check_array_size
from bluesane.errors import BluesaneError
from bluesane.networks.batch import Networks
from bluesane.networks.form import Activation, Form
from bluesane.settings.fields import NamedSettings, setting
from bluesane.settings.validation import validate_value

# Noise of a start network's copies, relative to its weights. The precision needed is unknown, so they span this range.
MIN_RELATIVE_NOISE, MAX_RELATIVE_NOISE = 0.003, 0.3


class Nominee(NamedTuple):
    """A generation's candidate for champion.

    Args:
        network: A batch of one, as the result should hold it.
        fitness: Its score in the generation, or None if it was not one of those scored.
        wins_ties: Whether it should replace a champion of the same fitness.
    """

    network: Networks
    fitness: float | None
    wins_ties: bool = False


class Resizable(Protocol):
    """The interface of a population whose hidden size can change."""

    def add_neuron(self, *, silent: bool) -> None:
        """Append a slot and increment `hidden`. A `silent` neuron initially changes no network's outputs."""

    def remove_neuron(self, slot: int) -> None:
        """Remove this `slot` of the networks that `ask` last returned, and decrement `hidden`."""


@runtime_checkable
class Restructurable(Protocol):
    """The interface of a population whose mutations change the topology of its networks."""

    def set_rates(self, growth: float, pruning: float) -> None:
        """Add nodes and links at `growth` times the configured rates, and remove each with probability `pruning`."""


class Population(Checkpointable, ABC):
    """The mutable state of an algorithm. Call `ask`, score the networks, `tell`, and repeat.

    A subclass provides `size`, `propose` and `learn`, and names its state in the tuple `saved`. If it also has the two
    methods of `Resizable`, blueprints can change its hidden size.

    Args:
        form: The shape that its networks share.
        hidden: Their hidden neurons, at the start.
        rng: The generator of all its random numbers.

    Example:
        >>> task = bs.get_task("single-pole")
        >>> population = bs.ESP().start(task.n_inputs, task.n_outputs, seed=1)
        >>> for _ in range(3):
        ...     population.tell(task.evaluate(population.ask()))
    """

    saved: ClassVar[tuple[str, ...]] = ("rng", "hidden")
    nominates_unscored: ClassVar[bool] = False  # its nominee may be new, so a run asks for one in every generation
    is_noisy = False  # a run sets it if the task declares noise
    has_own_nominee: ClassVar[bool] = False  # only such a nominee can win a tie

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.has_own_nominee = cls.nominate is not Population.nominate

    def __init__(self, form: Form, hidden: int, rng: np.random.Generator) -> None:
        self.form = form
        self.hidden = hidden
        self.rng = rng
        self._asked: Networks | None = None

    @cached_property  # unlike a property, it can be overridden by `self.size = ...`
    def size(self) -> int:
        """The number of networks that the next `ask` returns. A subclass defines it as an attribute or a property."""
        raise BluesaneError(f"{type(self).__name__} must set `size`, the number of networks in a generation")

    @property
    def max_hidden(self) -> int:
        """The maximum number of hidden neurons that its networks can have."""
        return MAX_HIDDEN

    @property
    def min_hidden(self) -> int:
        """The minimum number of hidden neurons that its networks need."""
        return int(self.form.recurrent or not self.form.direct)

    @property
    def awaits_bias(self) -> bool:
        """Whether its networks started without a bias, which a blueprint may add with `add_bias`."""
        return False

    @property
    def needs_centered_inputs(self) -> bool:
        """Whether a run should center every normalized input, and not only those that are far from zero."""
        return False

    def adapt_to_sparse_inputs(self, sparse_count: int) -> None:
        """Allow for `sparse_count` inputs being zero at a time, as one-hot ones are. It precedes the first `tell`."""

    def add_bias(self) -> None:
        """Add a bias to the networks that initially changes no output."""
        raise BluesaneError(f"{type(self).__name__} cannot gain a bias; start it with bias=True")

    def start_from(self, network: Networks) -> None:
        """Search near this `network`, a batch of one that has the population's form and hidden size."""

    def ask(self) -> Networks:
        """Return this generation's networks. They stay the same until `tell`."""
        if self._asked is None:
            self._asked = self.propose()
        return self._asked

    def tell(self, fitness: ArrayLike) -> None:
        """Breed the next generation, given one `fitness` for each network asked for. Higher is better."""
        if self._asked is None:
            raise BluesaneError("call ask() before tell()")
        networks, scores = self._asked, to_finite_fitness(fitness, len(self._asked))
        self._asked = None
        self.learn(networks, scores)

    def resize(self, hidden: int) -> None:
        """Change the number of `hidden` neurons, between generations."""
        hidden = validate_value("hidden", hidden, int, self.min_hidden, self.max_hidden)
        self._check_between_generations("resize")
        self.check_room(hidden)
        while self.hidden < hidden:
            self.resizer().add_neuron(silent=False)
        while self.hidden > hidden:
            self.resizer().remove_neuron(self.hidden - 1)

    def resizer(self) -> Resizable:
        """Return this population as a `Resizable`, or raise `BluesaneError` if it is not one."""
        if not (hasattr(self, "add_neuron") and hasattr(self, "remove_neuron")):
            raise BluesaneError(
                f"{type(self).__name__} cannot change its hidden size, so it takes no blueprint that does; "
                "that needs add_neuron and remove_neuron, or in a ResizableFlatPopulation, rearrange"
            )
        return cast(Resizable, self)

    def check_room(self, hidden: int) -> None:
        """Raise `BluesaneError` if its arrays would be too large with `hidden` neurons. It allocates nothing."""

    def state(self) -> State:
        self._check_between_generations("state")
        return super().state()

    def _check_between_generations(self, method: str) -> None:
        if self._asked is not None:
            raise BluesaneError(f"call tell() before {method}()")

    @abstractmethod
    def propose(self) -> Networks:
        """Make the next generation's networks, `size` of them. `ask` calls this once a generation."""

    @abstractmethod
    def learn(self, networks: Networks, fitness: FloatArray) -> None:
        """Breed from the `networks` last proposed, and the `fitness` of each. `tell` calls this."""

    def task_changed(self) -> None:
        """Discard the fitness measured so far, because a blueprint has changed the task."""

    def persevere(self) -> None:
        """Postpone any restart for lack of progress, because a blueprint is handling the stagnation."""

    def nominate(self, networks: Networks, fitness: FloatArray, champion: Networks | None) -> Nominee:
        """Select the generation's candidate for the run's champion: by default, the first of its best networks.

        A run calls this after `tell` and before any blueprint responds. It may leave the call out if the generation's
        best score rules out a new champion, unless `nominates_unscored` is set.

        Args:
            networks: Those last asked for.
            fitness: Their scores.
            champion: The run's champion so far, if it has one.

        Returns:
            The candidate, which the run compares with its champion.
        """
        best = int(fitness.argmax())
        return Nominee(networks[best], float(fitness[best]))

    def record(self) -> dict[str, float]:
        """Return the history columns of the generation last passed to `tell`."""
        return {}

    def random_neurons(self, count: int, scale: float) -> FloatArray:
        """Draw `count` neurons, as [neuron, row], whose weights are normal with the standard deviation `scale`.

        The recurrent weights start smaller, or they would dominate the inputs.
        """
        length = self.form.row_length(self.hidden)
        check_array_size(count * length, "the population")
        neurons = self.rng.normal(0, scale, (count, length))
        if self.form.recurrent:
            neurons[:, self.form.recurrent_block] *= 0.6 / self.hidden**0.5
        return neurons

    def with_feedback_from_new_slot(self, rows: FloatArray, values: ArrayLike) -> FloatArray:
        """Return the neuron `rows` with the recurrent weights `values` from a new last slot."""
        return self.form.insert_feedback(rows, values)

    def without_feedback_from(self, rows: FloatArray, slot: int) -> FloatArray:
        """Return the neuron `rows` without their recurrent weights from `slot`."""
        return self.form.remove_feedback(rows, slot)


@dataclass(frozen=True, kw_only=True)
class Algorithm(NamedSettings, ABC):
    """The base of algorithms: frozen settings, from which `start` makes a `Population`. A subclass has `populate`."""

    hidden: int = setting(5, "hidden neurons, at the start", low=1, high=MAX_HIDDEN)
    activation: Activation = setting("tanh", "the function of the hidden and output neurons: tanh or logistic")
    bias: bool | None = setting(None, "whether hidden neurons have a bias; by default, unless the task is symmetric")
    recurrent: bool | None = setting(None, "whether the hidden layer is recurrent; by default, if the task hides state")

    def start(
        self,
        n_inputs: int,
        n_outputs: int,
        *,
        seed: int | None = None,
        symmetric: bool = False,
        needs_memory: bool = False,
        allow_direct: bool = True,
    ) -> Population:
        """Create a population for a problem of this shape.

        Args:
            n_inputs: The number of network inputs.
            n_outputs: The number of network outputs.
            seed: The seed of the population's random number generator.
            symmetric: Whether mirrored inputs should mirror the outputs, so that no bias is needed.
            needs_memory: Whether the inputs hide state, so that networks should be recurrent.
            allow_direct: False if the task would ignore direct links from inputs to outputs.

        Returns:
            The population, ready for `ask`.
        """
        form = Form(
            validate_value("n_inputs", n_inputs, int, 1, MAX_ARRAY),
            validate_value("n_outputs", n_outputs, int, 1, MAX_ARRAY),
            self.activation,
            not symmetric if self.bias is None else self.bias,
            needs_memory if self.recurrent is None else self.recurrent,
        )
        check_array_size(form.dimension(self.hidden), "one network")
        rng = np.random.default_rng(validate_value("seed", seed, int | None, 0))
        population = self.populate_for(form, rng, symmetric=symmetric, allow_direct=allow_direct)
        if not isinstance(population, Population):
            raise BluesaneError(f"{type(self).__name__}.populate must return a Population, got {population!r}")
        return population

    @abstractmethod
    def populate(self, form: Form, rng: np.random.Generator) -> Population:
        """Create a population of networks of this `form`, which draws its random numbers from `rng`."""

    def populate_for(self, form: Form, rng: np.random.Generator, *, symmetric: bool, allow_direct: bool) -> Population:
        """Call `populate`. An algorithm overrides this to adapt its networks to the problem, as with direct links.

        Args:
            form: The shape that the settings ask for.
            rng: The population's random number generator.
            symmetric: Whether mirrored inputs should mirror the outputs.
            allow_direct: False if the task would ignore direct links.

        Returns:
            The new population.
        """
        return self.populate(form, rng)


def perturb_copies(rng: np.random.Generator, copies: FloatArray, exact_count: int) -> FloatArray:
    """Return `copies` with Gaussian noise added to all but the first `exact_count`."""
    scales = np.exp(rng.uniform(math.log(MIN_RELATIVE_NOISE), math.log(MAX_RELATIVE_NOISE), (*copies.shape[:-1], 1)))
    noise = rng.normal(0, scales * (math.sqrt(np.square(copies).mean()) or 1.0), copies.shape)
    noise[:exact_count] = 0
    return copies + noise


def sample_copy_teams(rng: np.random.Generator, team_count: int, hidden: int, neuron_count: int) -> IndexArray:
    """Return teams from a pool in which neuron i is a copy of slot i % `hidden`. Team 0 has the originals."""
    copy_indices = rng.integers(neuron_count // hidden, size=(team_count, hidden), dtype=np.intp)
    copy_indices[0] = 0
    return copy_indices * hidden + np.arange(hidden)

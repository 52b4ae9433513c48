"""Bases for algorithms that treat each network as one flat vector of weights."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from bluesane._util.arrays import FloatArray, IndexArray
from bluesane._util.checkpointable import State
from bluesane._util.limits import check_array_size
from bluesane.algorithms.base import Population
from bluesane.errors import BluesaneError
from bluesane.networks.batch import Networks
from bluesane.networks.form import NO_SOURCE, Form, Places
from bluesane.settings.validation import validate_value


class FlatPopulation(Population):
    """The base of a population that sees each network as one vector of weights.

    A subclass provides `size`, `begin`, `sample` and `update`, and names its state in the tuple `saved`. It draws from
    `self.rng`, so that a seed repeats a run.

    Args:
        form: The shape that its networks share.
        hidden: Their hidden neurons, at the start. It may be 0 if the form has direct links.
        rng: The generator of all its random numbers.
    """

    def __init__(self, form: Form, hidden: int, rng: np.random.Generator) -> None:
        super().__init__(form, hidden, rng)
        self._first_form = form
        self.check_room(hidden)
        self.begin()

    @property
    def dimension(self) -> int:
        """The length of a vector."""
        return self.form.dimension(self.hidden)

    @property
    def places(self) -> Places:
        """The indices of each block of weights in a vector."""
        return self.form.places(self.hidden)

    @abstractmethod
    def begin(self) -> None:
        """Initialize the state of the search."""

    @abstractmethod
    def sample(self) -> FloatArray:
        """Return the vectors to evaluate, as [size, dimension]."""

    @abstractmethod
    def update(self, vectors: FloatArray, fitness: FloatArray) -> None:
        """Learn from the `vectors` last sampled, and the `fitness` of each."""

    def random_vector(self, scale: float = 1.0) -> FloatArray:
        """Return the vector of a random network, whose weights have the standard deviation `scale`."""
        rows = self.random_neurons(self.hidden, scale) if self.hidden else np.empty((0, 0))
        return self.form.join(rows, self.rng.normal(0, scale, self.form.direct_shape))

    def as_networks(self, vectors: FloatArray) -> Networks:
        """Convert `vectors`, as [count, dimension], to networks."""
        return Networks.from_vectors(self.form, self.hidden, vectors)

    def propose(self) -> Networks:
        return self.as_networks(self.sample())

    def learn(self, networks: Networks, fitness: FloatArray) -> None:
        self.update(networks.vectors, fitness)

    def check_room(self, hidden: int) -> None:
        check_array_size(self.form.dimension(hidden), "one network")

    def state(self) -> State:
        if self.form == self._first_form and not self.form.direct:  # the default for a state without these keys
            return super().state()
        return super().state() | {"bias": self.form.bias, "direct": self.form.direct}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.form = self._parse_form(state)

    def begin_like(self, state: State) -> None:
        """Reinitialize with the form and hidden size of a saved `state`, so that its shapes can be validated."""
        self.form = self._parse_form(state)
        self.hidden = validate_value("hidden", state["hidden"], int, 0 if self.form.direct else 1, self.max_hidden)
        self.check_room(self.hidden)
        self.begin()

    def _parse_form(self, state: State) -> Form:
        return self.form._replace(
            bias=validate_value("bias", state.get("bias", self._first_form.bias), bool),
            direct=validate_value("direct", state.get("direct", False), bool),
        )


class Rearrangement(NamedTuple):
    """The mapping of vectors when networks gain or lose a neuron, or gain a bias. Call it on a vector or on rows.

    Args:
        sources: For each new coordinate, the index of the old one that it copies, or -1.
        fresh: The values of the coordinates whose source is -1.
    """

    sources: IndexArray
    fresh: FloatArray

    def __call__(self, vectors: FloatArray) -> FloatArray:
        return np.where(self.sources == NO_SOURCE, self.fresh, vectors[..., self.sources])


class ResizableFlatPopulation(FlatPopulation):
    """A `FlatPopulation` that also provides `rearrange`, and so takes the blueprints that resize.

    Args:
        form: The shape that its networks share.
        hidden: Their hidden neurons, at the start.
        rng: The generator of all its random numbers.
    """

    new_neuron_scale = 1.0  # the standard deviation of a new neuron's weights

    @abstractmethod
    def rearrange(self, change: Rearrangement) -> None:
        """Pass each vector that the search keeps through `change`. `hidden` and `form` are already the new ones."""

    def add_neuron(self, *, silent: bool) -> None:
        """Add a last slot. A `silent` neuron starts with output weights of zero."""
        self.check_room(self.hidden + 1)
        sources = self.form.sources(self.hidden + 1, self.form, self.hidden)
        self.hidden += 1
        rows, direct = self.form.split(np.zeros(len(sources)), self.hidden)
        rows[-1] = self.random_neurons(1, self.new_neuron_scale)[0]
        if silent:
            rows[-1, self.form.output_block] = 0
        self.rearrange(Rearrangement(sources, self.form.join(rows, direct)))

    def remove_neuron(self, slot: int) -> None:
        """Remove this `slot` from every vector."""
        if self.hidden == 1 and not self.form.direct:
            raise BluesaneError("a network without direct links needs a hidden neuron")
        rows, direct = self.form.split(np.arange(self.dimension), self.hidden)
        sources = self.form.join(self.form.remove_slot(rows, slot), direct)
        self.hidden -= 1
        self.rearrange(Rearrangement(sources, np.zeros(len(sources))))

    def add_bias(self) -> None:
        """Give the networks a bias, unless they have one. It starts at zero, so it changes nothing that they do."""
        self._check_between_generations("add_bias")
        if not self.form.bias:
            form = self.form._replace(bias=True)
            check_array_size(form.dimension(self.hidden), "one network")
            sources = form.sources(self.hidden, self.form, self.hidden)
            self.form = form
            self.rearrange(Rearrangement(sources, np.zeros(len(sources))))

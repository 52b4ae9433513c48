"""NEAT's settings, and its generation: form species, choose parents, mate and mutate."""

from dataclasses import dataclass

import numpy as np

from bluesane._util._fitness_loops import argsort_descending
from bluesane._util.arrays import FloatArray, IndexArray
from bluesane._util.checkpointable import State
from bluesane._util.limits import MAX_HIDDEN, MAX_POPULATION, check_array_size
from bluesane.algorithms._loops.genomes import count_genes, delete_nodes, perturb_weights
from bluesane.algorithms._loops.selection import sample_parents, sample_rows, summarize_species
from bluesane.algorithms.base import Algorithm, Nominee, Population, perturb_copies
from bluesane.algorithms.neat import genomes
from bluesane.algorithms.neat.genomes import Genomes
from bluesane.algorithms.neat.operators import MUTATION_CAPACITY, Mutator, cross_genomes
from bluesane.algorithms.neat.species import THRESHOLD_RANGE, Compatibility, Species
from bluesane.errors import BluesaneError
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.settings.fields import setting
from bluesane.settings.validation import validate_value

INTERSPECIES_RATE = 0.001  # the fraction of matings between species
ELITISM_THRESHOLD = 5  # a species of more members than this has its best copied


@dataclass(frozen=True, kw_only=True)
class NEAT(Algorithm, self_contained=True):
    """Stanley and Miikkulainen's neuroevolution of augmenting topologies. Its name is `neat`.

    Networks start with links from the inputs straight to the outputs, and mutation adds nodes and links. Links have
    innovation numbers, by which genomes are crossed and sorted into species. Species earn children by their mean
    fitness, so a new structure has time to be tuned.

    Its networks are cascades: a hidden node receives the inputs and any earlier node, within one step. Recurrent links
    join hidden nodes, and no link starts at an output. So on a task that hides state, the first networks have one node
    with a link to itself. A generation is padded with zeros to its largest genome, which changes no score. A blueprint
    that resizes adds a node to every genome, or removes the same slot from each.

    A JavaSANE domain gets `layered` networks, as does a task that reads the weights but not `direct_weights` and
    `cascade_weights`.

    In the history, `hidden` is the most nodes that any genome has. `nodes` and `links` are those of the generation's
    best genome, and `species` counts the species.
    """

    hidden: int = setting(0, "hidden nodes, at the start; 0 becomes 1 if recurrent or layered", low=0, high=MAX_HIDDEN)
    max_hidden: int = setting(50, "no mutation adds a node to a genome of this size", low=0, high=MAX_HIDDEN)
    layered: bool = setting(False, "whether networks keep to one hidden layer, with no direct links")
    networks: int = setting(50, "networks in a generation", low=2, high=MAX_POPULATION)
    steepness: float = setting(
        1.0, "a factor on each unit's sum; the paper's logistic units have 4.9", low=1e-6, high=1e6
    )
    initial_scale: float = setting(2.0, "standard deviation of a new or redrawn weight", low=0, high=1e6)
    weight_rate: float = setting(0.8, "the probability that a child's weights are mutated", low=0, high=1)
    mutation_scale: float = setting(0.4, "standard deviation of the noise that a mutated weight gets", low=0, high=1e6)
    redraw_rate: float = setting(0.02, "the probability that a mutated weight is redrawn instead", low=0, high=1)
    node_rate: float = setting(0.02, "the probability that a child gains a node", low=0, high=1)
    link_rate: float = setting(0.15, "the probability that a child gains a link", low=0, high=1)
    mating_rate: float = setting(0.75, "the probability that a child has two parents", low=0, high=1)
    parents: float = setting(0.2, "the fraction of a species that breeds", low=0, high=1)
    threshold: float = setting(
        3.0, "genomes nearer than this are of one species, at the start; inf makes one species", low=THRESHOLD_RANGE[0]
    )
    species: int | None = setting(
        10, "the number of species that the threshold moves to give; none keeps it fixed", low=1
    )
    distance: tuple[float, ...] = setting(
        (1.0, 1.0, 0.4),
        "what an excess link, a disjoint link and the mean difference of weights add to a distance",
        low=0,
        high=1e6,
    )
    species_patience: int = setting(15, "generations without a record before a species stops breeding", low=1)
    patience: int = setting(20, "generations without any gain before only the best two species breed", low=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.distance) != len(Compatibility._fields):
            raise BluesaneError(f"distance takes three numbers, such as 1,1,0.4, got {self.distance}")

    def populate(self, form: Form, rng: np.random.Generator) -> Population:
        return NEATPopulation(self, form, rng)

    def populate_for(self, form: Form, rng: np.random.Generator, *, symmetric: bool, allow_direct: bool) -> Population:
        is_cascade = allow_direct and not self.layered
        return self.populate(form._replace(direct=is_cascade, cascade=is_cascade), rng)


class NEATPopulation(Population):
    """Its `hidden` is the most nodes that any genome has. The others' networks are padded to that."""

    saved = ("growth", "pruning")
    genomes: Genomes
    species: Species

    def __init__(self, settings: NEAT, form: Form, rng: np.random.Generator) -> None:
        self.settings, self.form = settings, form
        super().__init__(form, max(settings.hidden, self.min_hidden), rng)
        self.check_room(self.hidden)
        self.growth, self.pruning = 1.0, 0.0
        self.mutator = Mutator(form, settings.initial_scale, rng)
        blocks, is_first = form.places(self.hidden), np.ones(form.dimension(self.hidden), bool)
        is_first[blocks.cascade], is_first[blocks.direct] = False, not self.hidden
        indices, *links = genomes.find_links(form, self.hidden, is_first)
        self._initialize(links, rng.normal(0, settings.initial_scale, (self.size, len(indices))))
        self._columns: dict[str, float] = {}

    @property
    def size(self) -> int:
        return self.settings.networks

    def check_room(self, hidden: int) -> None:
        check_array_size(self.size * self.form.dimension(hidden), "a generation's networks")

    def propose(self) -> Networks:
        self.check_room(self.hidden)
        return genomes.as_networks(self.genomes, self.form, self.hidden, self.settings.steepness)

    def learn(self, networks: Networks, fitness: FloatArray) -> None:
        genomes, settings = self.genomes, self.settings
        members = self.species.assign(genomes, self.rng)
        counts = count_genes(genomes)
        nodes, links = counts[0], counts[2]
        # Under pruning, the smaller of equals comes first. Otherwise structure that is not yet of use may stay.
        ranked = np.lexsort((links, nodes, -fitness)) if self.pruning else argsort_descending(fitness)
        self._best = int(ranked[0])
        self._columns = {"species": len(self.species), "nodes": int(nodes[self._best]), "links": int(links[self._best])}
        sizes, maxima, means = summarize_species(members, fitness, len(self.species))
        child_counts = self.species.allocate_offspring(
            sizes, maxima, means, settings.species_patience, settings.patience
        )
        quotas = [
            (child_count, min(size, int(settings.parents * size) + 1), size > ELITISM_THRESHOLD)
            for child_count, size in zip(child_counts, sizes, strict=True)
        ]
        children = sample_parents(self.rng, ranked, members, quotas, settings.mating_rate, INTERSPECIES_RATE)
        self.genomes = cross_genomes(genomes, children[:2], fitness, self.rng)
        self._mutate(children[2])

    def nominate(self, networks: Networks, fitness: FloatArray, champion: Networks | None) -> Nominee:
        """Return the best network, without padding. It replaces a larger champion of equal fitness."""
        network = networks[self._best].trimmed()
        is_smaller = champion is not None and network.hidden < champion.hidden
        return Nominee(network, float(fitness[self._best]), is_smaller)

    def record(self) -> dict[str, float]:
        return dict(self._columns)

    def start_from(self, network: Networks) -> None:
        vector = network.vectors[0]
        indices, *links = genomes.find_links(self.form, self.hidden, vector != 0)
        copies = np.tile(vector[indices] / self.settings.steepness, (self.size, 1))
        self._initialize(links, perturb_copies(self.rng, copies, 1) if len(indices) else copies)

    def task_changed(self) -> None:
        self.species.reset()

    def persevere(self) -> None:
        self.species.global_stall_count = 0

    def set_rates(self, growth: float, pruning: float) -> None:
        self.growth, self.pruning = growth, pruning

    def add_neuron(self, *, silent: bool) -> None:
        """Add a node to every genome."""
        self.check_room(self.hidden + 1)
        self.genomes = self.genomes.take(np.arange(self.size), *MUTATION_CAPACITY)
        self.mutator.append_nodes(self.genomes, np.arange(self.size), silent=silent)
        self.hidden += 1

    def remove_neuron(self, slot: int) -> None:
        """Remove the node at `slot` from every genome that has one and is larger than `min_hidden`."""
        rows = np.flatnonzero(self.genomes.node_counts > max(slot, self.min_hidden))
        delete_nodes(self.genomes, rows, np.full(len(rows), slot), self.mutator.offsets)
        self.hidden = int(self.genomes.node_counts.max())

    def state(self) -> State:
        parts = {"genomes": self.genomes.state(), "species": self.species.state()}
        return super().state() | parts | {"next_number": self.mutator.next_number}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.set_rates(*(validate_value(name, state[name], float, 0) for name in NEATPopulation.saved))
        self.genomes = Genomes.from_state(state["genomes"], self.size)
        self.species.restore(state["species"])
        self.mutator.next_number = validate_value("next_number", state["next_number"], int, 0)
        if self.hidden != self.genomes.node_counts.max():
            raise ValueError(f"hidden must equal the node count of the largest genome, got {self.hidden}")

    def _initialize(self, links: list[IndexArray], weights: FloatArray) -> None:
        settings, self.genomes = self.settings, genomes.make_uniform_genomes(links, self.hidden, weights)
        self.mutator.next_number = self.hidden + weights.shape[1]
        representatives = self.genomes.take(np.arange(0))
        self.species = Species(Compatibility(*settings.distance), settings.threshold, settings.species, representatives)

    def _mutate(self, is_copy: IndexArray) -> None:
        settings, genomes, mutator = self.settings, self.genomes, self.mutator
        rates = settings.weight_rate, settings.node_rate * self.growth, settings.link_rate * self.growth
        samples = sample_rows(self.rng, is_copy, (*rates, self.pruning, self.pruning))
        perturbed, gain_node, gain_link, lose_node, lose_link = samples
        scale, redraw_scale = settings.mutation_scale, settings.initial_scale
        perturb_weights(self.rng, genomes, perturbed, scale, settings.redraw_rate, redraw_scale)
        if self.hidden >= settings.max_hidden:
            gain_node = gain_node[genomes.node_counts[gain_node] < settings.max_hidden]
        if len(lose_node):
            mutator.delete_nodes(genomes, lose_node[genomes.node_counts[lose_node] > self.min_hidden])
        if len(lose_link):
            mutator.delete_links(genomes, lose_link)
        if len(gain_node):
            mutator.add_nodes(genomes, gain_node)
        if len(gain_link):
            mutator.add_links(genomes, gain_link)
        self.hidden = max(genomes.node_counts.tolist())

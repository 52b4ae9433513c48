"""JavaSANE's evolution as an algorithm, with the same sequence of random draws."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bluesane._util.arrays import FloatArray
from bluesane._util.checkpointable import State
from bluesane.algorithms._loops.hierarchy import sample_genes
from bluesane.algorithms.base import Algorithm, Population
from bluesane.algorithms.hierarchical import BreedingParameters, Genes, TwoLevelPopulation
from bluesane.blueprints.base import Blueprint
from bluesane.errors import BluesaneError
from bluesane.evolution.plan import Plan
from bluesane.javasane._java import JavaHierarchy, JavaRandom
from bluesane.javasane.config import LOGGED_NEURONS, Config
from bluesane.javasane.loading import DomainLike, get_default_config, make_domain
from bluesane.javasane.networks import (
    GenerationChanges,
    GenerationState,
    LabeledNetworks,
    validate_form,
    validate_genes,
)
from bluesane.networks.batch import Networks
from bluesane.networks.form import Activation, Form
from bluesane.settings.fields import setting

INITIAL_SCALE = 2.0
MUTATION_SCALE = 1.0
BREEDING = ("POP_SIZE", "GENE_SIZE", "NUM_BREED", "ELITE", "MUT_RATE", "NUM_TRIALS", "TOP_NETS", "TOP_NETS_BREED")


def get_algorithm_settings(config: Config) -> dict[str, Any]:
    """Return the constants of `config` that are settings of the `JavaSANE` algorithm."""
    return {"hidden": config.NUM_HIDDEN} | {name.lower(): getattr(config, name) for name in BREEDING}


def _copy_config_setting(name: str) -> Any:
    constant = Config.__dataclass_fields__[name]
    return setting(constant.default, **constant.metadata)


@dataclass(frozen=True, kw_only=True)
class JavaSANE(Algorithm, self_contained=True):
    """JavaSANE 1.2's evolution, whose networks are logistic, with no bias or recurrent weights, on any task.

    Its settings are those of Config.java in lower case, except that NUM_HIDDEN is `hidden`.

    Args:
        save_cycle: `javasane.evolve` omits from `look` each generation whose number is 1 modulo this.
        first_neurons: The initial population, as [neuron, gene]; by default a random one.
    """

    hidden: int = _copy_config_setting("NUM_HIDDEN")
    activation: Activation = setting("logistic", "must be logistic")
    bias: bool | None = setting(None, "must not be true")
    recurrent: bool | None = setting(None, "must not be true, even where the task hides state")
    pop_size: int = _copy_config_setting("POP_SIZE")
    gene_size: int = _copy_config_setting("GENE_SIZE")
    num_breed: int = _copy_config_setting("NUM_BREED")
    elite: int = _copy_config_setting("ELITE")
    mut_rate: float = _copy_config_setting("MUT_RATE")
    num_trials: int = _copy_config_setting("NUM_TRIALS")
    top_nets: int = _copy_config_setting("TOP_NETS")
    top_nets_breed: int = _copy_config_setting("TOP_NETS_BREED")
    save_cycle: int = Config.SAVE_CYCLE
    first_neurons: Any = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_form(Form(1, 1, self.activation, bool(self.bias), bool(self.recurrent)))
        config = self.config
        if self.first_neurons is not None:
            genes = validate_genes(self.first_neurons)
            self._set_derived(first_neurons=genes)
            if genes.shape != (config.POP_SIZE, config.GENE_SIZE):
                raise BluesaneError(f"the neurons must have the shape [POP_SIZE, GENE_SIZE], got {list(genes.shape)}")

    @property
    def config(self) -> Config:
        """The settings as a `Config`, which validates them against each other."""
        breeding = {name: getattr(self, name.lower()) for name in BREEDING}
        return Config(NUM_HIDDEN=self.hidden, SAVE_CYCLE=self.save_cycle, **breeding)

    def populate(self, form: Form, rng: np.random.Generator) -> Population:
        seed_sequence: Any = rng.bit_generator.seed_seq  # its entropy is the run's seed
        return JavaPopulation(self, form._replace(bias=False, recurrent=False), rng, seed_sequence.entropy)


def _make_breeding_parameters(config: Config) -> BreedingParameters:
    return BreedingParameters(
        teams=config.NUM_TRIALS,
        kept_teams=config.TOP_NETS,
        parent_teams=config.TOP_NETS_BREED,
        elite=config.ELITE,
        matings=config.NUM_BREED,
        label_percent=config.MUT_RATE,
        weight_percent=2 * config.MUT_RATE,
        slot_per_mille=config.MUT_RATE,
        mutation_scale=MUTATION_SCALE,
    )


class JavaPopulation(TwoLevelPopulation, fixed_shapes=True):
    hierarchy_class = JavaHierarchy
    credit_above_worst = False
    choices: JavaRandom
    noise: JavaRandom
    best_network: Genes  # of the last evaluated generation, before breeding
    top_credits: list[float]
    popfile: str | None = None
    _generation: LabeledNetworks | None = None

    def __init__(self, settings: JavaSANE, form: Form, rng: np.random.Generator, seed: int) -> None:
        super().__init__(form, settings.hidden, rng)
        # JavaSANE leaves its second generator unseeded, and so cannot repeat a run.
        self.noise = JavaRandom(seed)
        self.choices = JavaRandom(seed + 1)
        config = self.config = settings.config.replace(NUM_INPUTS=form.n_inputs, NUM_OUTPUTS=form.n_outputs)
        self._initial_config = config
        labels = form.row_length(self.hidden)
        if settings.first_neurons is None:
            genes = sample_genes(self.noise, config.POP_SIZE, config.GENE_SIZE // 2, labels, INITIAL_SCALE)
        else:
            genes = validate_genes(settings.first_neurons, labels)
        self.initialize_genes(genes, _make_breeding_parameters(config))

    @property
    def neurons(self) -> Genes:
        """A copy of the genes in rank order, as POPFILE stores them."""
        return self.hierarchy.genes.take(self.hierarchy.order, axis=0)

    def start_from(self, network: Networks) -> None:
        if (min_gene_size := 2 * self.hierarchy.labels) > self.config.GENE_SIZE:
            raise BluesaneError(
                f"gene_size must be {min_gene_size} or more to hold the weights of start, got {self.config.GENE_SIZE}"
            )
        super().start_from(network)

    def propose(self) -> Networks:
        hierarchy = self.hierarchy
        # A Java domain applies its own assignment to TOP_NETS.
        kept_count = self._initial_config.TOP_NETS
        state = GenerationState(hierarchy.teams.copy(), hierarchy.order, self.noise.state, kept_count, self.popfile)
        hierarchy.refill_teams(kept_count)
        self._generation = LabeledNetworks(self.form, hierarchy.genes, hierarchy.teams)
        self._generation.generation_state = state
        return self._generation

    def _adopt_changes(self, generation: LabeledNetworks, changes: GenerationChanges) -> None:
        """Continue from what a Java domain has drawn, assigned, and written to the genes."""
        self.noise.state = changes.stream_state
        try:
            if changes.settings or self.config is not self._initial_config:
                self.config = self._initial_config.replace(**changes.settings)
                self.breeding = _make_breeding_parameters(self.config)
            if not (
                np.array_equal(changes.genes, generation.genes) and np.array_equal(changes.teams, generation.members)
            ):
                genes = validate_genes(changes.genes, self.hierarchy.labels)
                self.rebuild_hierarchy(genes, self.hierarchy.order, changes.teams)
                generation.members = changes.teams
        except BluesaneError as error:
            raise BluesaneError(f"the domain assigned an invalid value: {error}") from None

    def learn(self, networks: Networks, fitness: FloatArray) -> None:
        if self._generation is not None and (state := self._generation.generation_state) is not None:
            self._generation.generation_state = None
            if state.changes is not None:
                self._adopt_changes(self._generation, state.changes)
        self.best_network = self.hierarchy.genes.take(self.hierarchy.teams[fitness.argmax()], axis=0)
        super().learn(networks, fitness)
        self.top_credits = self.hierarchy.get_top_credits(LOGGED_NEURONS)

    def state(self) -> State:
        return super().state() | {"streams": [self.noise.state, self.choices.state]}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.noise.state, self.choices.state = state["streams"]


def make_plan(
    task: DomainLike = "stock",
    *,
    generations: int,
    velocities: bool = True,
    blueprints: Iterable[Blueprint] = (),
    config: Config | None = None,
    neurons: ArrayLike | None = None,
    **changes: Any,
) -> Plan:
    """Plan JavaSANE's evolution on a domain. Like JavaSANE, it never stops early.

    Args:
        task: A domain, or anything that `make_domain` takes.
        generations: The number of generations to run.
        velocities: False sets a cart-pole's velocity inputs to 0, as ESP-Java does by default.
        blueprints: Blueprints to add. A blueprint's `new_situation` may be a plain `CartPole`.
        config: JavaSANE's settings; by default the domain's own.
        neurons: The initial population, as [neuron, gene].
        changes: Changes to the settings, named as in Config.java.

    Returns:
        The plan, for `start`.
    """
    config = (config or get_default_config(task)).replace(**changes)
    domain = make_domain(task, config, velocities=velocities)
    config = config.replace(NUM_INPUTS=domain.n_inputs, NUM_OUTPUTS=domain.n_outputs)
    converted = []
    for blueprint in blueprints:
        situation = getattr(blueprint, "new_situation", None)
        if situation is not None:
            blueprint = blueprint.replace(new_situation=make_domain(situation, config, velocities=velocities))
        converted.append(blueprint)
    if neurons is not None:
        neurons = validate_genes(neurons, domain.n_inputs + domain.n_outputs)
    elif not config.RANDOM_POP:
        raise BluesaneError("RANDOM_POP is false, so the initial population must be given as neurons")
    algorithm = JavaSANE(**get_algorithm_settings(config), save_cycle=config.SAVE_CYCLE, first_neurons=neurons)
    return Plan(
        task=domain, algorithm=algorithm, blueprints=tuple(converted), generations=generations, stop_when_solved=False
    )

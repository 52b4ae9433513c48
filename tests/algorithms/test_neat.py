import functools
import itertools
import math
from collections import defaultdict

import numpy as np
import pytest
import reference

import bluesane as bs
from bluesane.algorithms._loops.genomes import assign_species
from bluesane.algorithms._loops.selection import sample_parents, sample_representatives, summarize_species
from bluesane.algorithms.neat.genomes import ABSENT
from bluesane.algorithms.neat.operators import MUTATION_CAPACITY, cross_genomes
from bluesane.algorithms.neat.species import SMALL_GENOME, Compatibility, Species

pytestmark = pytest.mark.filterwarnings("error", "ignore:::matplotlib")  # 3.8 warns as it is imported
HIGH_MUTATION = bs.NEAT(networks=40, node_rate=0.3, link_rate=0.9, initial_scale=0.7, mutation_scale=0.1, species=4)
CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def evolve_randomly(algorithm=HIGH_MUTATION, shape=(3, 2), generations=25, pruning=0.0, **options):
    """Return a population that has bred on random fitness."""
    population = algorithm.start(*shape, seed=1, **options)
    rng = np.random.default_rng(1)
    population.set_rates(1, pruning)
    for _ in range(generations):
        population.tell(rng.random(len(population.ask())))
    return population


def get_links(population, row, genomes=None):
    """Return (source, target, delayed, enabled, weight) by innovation number, with nodes named by id."""
    genomes = genomes or population.genomes
    form = population.form
    nodes = [("hidden", number) for number in genomes.nodes[row].tolist() if number != ABSENT]
    sources = [("input", index) for index in range(form.n_inputs + form.bias)] + nodes
    targets = [("output", index) for index in range(form.n_outputs)] + nodes
    genes = zip(genomes.links[row].tolist(), genomes.weight[row].tolist(), strict=True)
    return {
        number: (sources[a], targets[b], *flags, weight) for (number, a, b, *flags), weight in genes if number != ABSENT
    }


class Graph:
    """Evaluates a genome recursively from its outputs, independently of slots."""

    def __init__(self, population, row):
        self.links = [link for link in get_links(population, row).values() if link[3]]
        self.last = {}
        self.steepness = population.settings.steepness
        self.form = population.form
        self.is_tanh = self.form.activation == "tanh"
        self.nodes = [("hidden", number) for number in population.genomes.nodes[row].tolist()]

    def __call__(self, inputs):
        @functools.cache
        def compute_activation(node):
            if node[0] == "input":
                return [*inputs, 1][node[1]]
            total = self.steepness * math.fsum(
                weight * (self.last.get(source, 0) if delayed else compute_activation(source))
                for source, target, delayed, _, weight in self.links
                if target == node
            )
            return math.tanh(total) if self.is_tanh else 0.5 + 0.5 * math.tanh(total / 2)

        outputs = [compute_activation(("output", index)) for index in range(self.form.n_outputs)]
        self.last = {node: compute_activation(node) for node in self.nodes}
        return outputs


VARIANTS = {
    "feed-forward": {},
    "recurrent": {"recurrent": True},
    "published": {"recurrent": True, "activation": "logistic", "steepness": 4.9, "initial_scale": 0.3},
    "layered": {"layered": True, "recurrent": True},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_network_and_onnx_match_genome_graph(variant, rng, tmp_path):
    population = evolve_randomly(HIGH_MUTATION.replace(**VARIANTS[variant]), pruning=0.05)
    inputs = rng.normal(size=(5, 3))
    networks = population.ask()
    assert population.genomes.node_counts.min() < networks.hidden
    assert networks.cascade_weights is None if variant == "layered" else networks.cascade_weights.any()
    for row in range(len(networks)):
        expected = list(map(Graph(population, row), inputs))
        np.testing.assert_allclose(networks.network(row)(inputs), expected, rtol=0, atol=1e-12)
    pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    for row in population.genomes.node_counts.argsort()[-4:]:
        bs.Policy(networks[row]).save_onnx(tmp_path / "policy.onnx")
        session = runtime.InferenceSession(tmp_path / "policy.onnx")
        graph = Graph(population, row)
        state = [np.zeros((1, networks.hidden))] * networks.form.recurrent
        for each in inputs:
            action, *state = session.run(None, dict(zip(["observation", "state"], [each[None], *state], strict=False)))
            np.testing.assert_allclose(action[0], graph(each), rtol=0, atol=1e-12)


@pytest.mark.parametrize("variant", VARIANTS)
def test_kernel_lanes_match_genome_graphs(variant):
    """Gruau's fitness sums the last states, so it shows every output. The forces are weak, to keep out chaos."""
    task = bs.DampedCartPole(max_steps=100, max_force=0.01, least_force=0, gravity=9.8, cart_friction=0)
    population = evolve_randomly(HIGH_MUTATION.replace(networks=12, species=3, **VARIANTS[variant]), (3, 1))
    expected = []
    for row in range(population.size):
        graph = Graph(population, row)
        state = task.start_states()[0]
        swing = 0
        for _ in range(100):
            (output,) = graph(np.divide(state[::2], [4.8, 0.52, 0.52]).tolist())
            state = reference.step_cart(task, state, 0.01 * (output if graph.is_tanh else 2 * output - 1))
            swing += sum(map(abs, state[:4]))
        expected.append(0.1 + 0.9 * 0.75 / swing)
    assert np.ptp(expected) > 1e-6
    np.testing.assert_allclose(task.evaluate(population.ask()), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("variant", VARIANTS)
def test_innovation_numbers_and_links_are_unique(variant):
    population = evolve_randomly(HIGH_MUTATION.replace(**VARIANTS[variant]), generations=0, pruning=0.1)
    links_by_innovation = defaultdict(set)
    for _ in range(30):
        population.tell(population.rng.random(len(population.ask())))
        for row in range(population.size):
            links = get_links(population, row)
            assert list(links) == sorted(links)
            assert len({link[:3] for link in links.values()}) == len(links)
            for number, link in links.items():
                links_by_innovation[number].add(link[:3])
    assert len(links_by_innovation) > 100
    assert {len(each) for each in links_by_innovation.values()} == {1}


def test_add_nodes_splits_link_and_shares_innovations():
    population = bs.NEAT(networks=30).start(2, 1, seed=0)
    assert population.hidden == 0
    before = [get_links(population, row) for row in range(30)]
    population.genomes = population.genomes.take(np.arange(30), *MUTATION_CAPACITY)
    population.mutator.add_nodes(population.genomes, np.arange(30))
    numbers = defaultdict(set)
    for row, old in enumerate(before):
        links = get_links(population, row)
        ((split, (source, target, _, _, weight)),) = (item for item in links.items() if not item[1][3])
        inward, outward = (links[number] for number in sorted(links.keys() - old.keys()))
        assert (inward, outward) == ((source, inward[1], False, True, 1), (inward[1], target, False, True, weight))
        numbers[split].add(tuple(links))
    assert [len(each) for each in numbers.values()] == [1, 1]  # the bias's link is never split
    population.mutator.add_links(population.genomes, np.arange(30))
    newest = {max(get_links(population, row).items()) for row in range(30)}
    assert len({number for number, _ in newest}) == len({link[:3] for _, link in newest}) == 4


def test_crossover_mixes_matching_links_and_keeps_fitter_topology(rng):
    population = evolve_randomly()
    pairs = rng.integers(40, size=(2, 400))
    children = cross_genomes(population.genomes, pairs, -np.arange(40.0), rng)
    fitter, other = np.sort(pairs, axis=0)
    from_other = []
    still_disabled = []
    for row, pair in enumerate(zip(fitter.tolist(), other.tolist(), strict=True)):
        child = get_links(population, row, children)
        (first, second) = (get_links(population, each) for each in pair)
        assert child.keys() == first.keys()
        for number, link in child.items():
            inherited = first[number]
            match = second.get(number, first[number])
            assert link[4] in (inherited[4], match[4])
            assert link[3] or not (inherited[3] and match[3])
            from_other += [link[4] == match[4]] * (inherited[4] != match[4])
            still_disabled += [not link[3]] * (pair[0] != pair[1] and not (inherited[3] and match[3]))
    assert np.mean(from_other) == pytest.approx(0.5, abs=0.04)
    assert np.mean(still_disabled) == pytest.approx(0.75, abs=0.04)


def compute_distance(first, second, c1, c2, c3):
    matching = first.keys() & second.keys()
    last_shared = min(max(first), max(second))
    excess = sum(number > last_shared for number in first.keys() ^ second.keys())
    disjoint = len(first.keys() ^ second.keys()) - excess
    size = max(len(first), len(second))
    difference = sum(abs(first[number][4] - second[number][4]) for number in matching) / max(len(matching), 1)
    return (c1 * excess + c2 * disjoint) / (size if size >= 20 else 1) + c3 * difference


@pytest.mark.parametrize("generations", [6, 12, 25])
def test_assign_selects_first_species_within_threshold(generations, rng):
    population = evolve_randomly(generations=generations)
    coefficients = (1.5, 0.7, 0.4)
    genomes = population.genomes
    links = [get_links(population, row) for row in range(40)]
    expected = np.reshape(
        [compute_distance(*pair, *coefficients) for pair in itertools.product(links, links)], (40, 40)
    )
    singles = [genomes.take(np.array([row])) for row in range(40)]
    for (row, other), distance in np.ndenumerate(expected):
        pair = singles[row], singles[other]
        assert assign_species(*pair, coefficients, SMALL_GENOME, distance + 1e-12).tolist() == [0]
        assert assign_species(*pair, coefficients, SMALL_GENOME, distance - 1e-12).tolist() == [1]
    threshold = np.quantile(expected, 0.12) + 1e-9
    representatives = [30, 30, 7]
    assignments = []
    species = Species(Compatibility(*coefficients), threshold, None, genomes.take(np.array(representatives)))
    for row in range(40):
        representatives += [row] * (not (expected[row, representatives] < threshold).any())
        assignments.append((expected[row, representatives] < threshold).argmax())
    assert species.assign(genomes, rng).tolist() == np.unique(assignments, return_inverse=True)[1].tolist()
    assert len(species) == len(set(assignments)) > 4


def test_allocate_offspring_uses_shared_fitness_and_skips_stagnant():
    species = Species(Compatibility(1, 1, 1), 1, None, evolve_randomly(generations=0).genomes.take(np.arange(3)))
    members = np.repeat([0, 1, 2], [8, 2, 2])
    fitness = np.array([0.0, 2, 1, 1, 1, 1, 1, 1, 3, 3, 2, 2]) - 100
    sizes, maxima, means = summarize_species(members, fitness, 3)
    assert (sizes, maxima) == ([8, 2, 2], [-98, -97, -98])
    assert means == pytest.approx([1 / 3, 1, 2 / 3])

    def allocate_offspring(*best_fitness):
        return species.allocate_offspring(sizes, list(best_fitness), means, 2, 4)

    assert allocate_offspring(2.0, 3, 2) == allocate_offspring(2.1, 3, 2) == [2, 6, 4]
    assert allocate_offspring(2.2, 3, 2) == [3, 9, 0]  # the best species is exempt
    assert allocate_offspring(2.3, 3, 2.5) == [2, 6, 4]
    assert allocate_offspring(2.4, 3, 2.6) == [0, 7, 5]  # nothing has beaten 3 for four generations


def test_sample_representatives_draws_members_uniformly(rng):
    counts = np.zeros(6)
    for _ in range(600):
        members = np.array([4, 1, 4, 4, 1, 0])
        labels, rows = sample_representatives(rng, members, 7)
        counts[rows] += 1
    assert labels == [0, 1, 4]
    assert members.tolist() == [2, 1, 2, 2, 1, 0]
    assert members[rows].tolist() == [0, 1, 2]
    assert counts == pytest.approx([200, 300, 200, 200, 300, 600], abs=45)


@pytest.mark.parametrize("interspecies_rate", [0, 1])
def test_sample_parents_follows_quotas_and_rates(rng, interspecies_rate):
    members = np.arange(4000) % 2
    quotas = [(1000, 2, True), (3000, 3, False)]
    mothers, fathers, is_copy = sample_parents(
        rng, np.arange(4000)[::-1].copy(), members, quotas, 0.6, interspecies_rate
    )
    assert set(mothers[:1000]) == {3998, 3996}
    assert set(mothers[1000:]) == {3999, 3997, 3995}
    assert set(fathers) == set(mothers)
    assert np.flatnonzero(is_copy).tolist() == [0]
    assert mothers[0] == fathers[0] == 3998
    assert np.mean(members[fathers[:1000]]) == pytest.approx(interspecies_rate * 0.6 * 3 / 4, abs=0.05)
    expected = 0.6 * (1 - (3 / 4 if interspecies_rate else 1) / 3)
    assert np.mean(fathers[1000:] != mothers[1000:]) == pytest.approx(expected, abs=0.03)


def test_max_hidden_and_min_hidden_limit_mutations():
    algorithm = HIGH_MUTATION.replace(max_hidden=2, node_rate=1, recurrent=True)
    assert evolve_randomly(algorithm, generations=6).hidden == 2
    assert set(evolve_randomly(algorithm.replace(hidden=3, node_rate=0), pruning=1.0).genomes.node_counts) <= {1, 3}


@pytest.mark.parametrize("field", ["source", "target"])
@pytest.mark.parametrize("value", [-1, 10**6])
def test_ask_rejects_restored_link_outside_genome(field, value):
    population = bs.NEAT().start(3, 1, seed=0)
    state = population.state()
    state["genomes"][field][0, 0] = value
    population.restore(state)
    with pytest.raises(ValueError, match=f"{field} must be at least 0 and below"):
        population.ask()


@pytest.mark.parametrize(("networks", "copies"), [(5, 0), (6, 1)])
def test_species_keeps_champion_when_larger_than_five(networks, copies):
    population = bs.NEAT(networks=networks, weight_rate=1, threshold=math.inf, species=None).start(3, 1, seed=0)
    best = population.ask()[-1].trimmed().vectors.tolist()
    population.tell(np.arange(networks))
    assert sum(population.ask()[row].trimmed().vectors.tolist() == best for row in range(networks)) == copies


def test_xor_needs_growth_and_champion_is_trimmed():
    def fitness(network):
        errors = np.abs(network(CORNERS)[:, 0] - [0, 1, 1, 0])
        return 16 if errors.max() < 0.5 else (4 - errors.sum()) ** 2

    task = bs.FunctionTask(fitness, 2, 1, goal=16, output_low=0, output_high=1)
    for seed in range(3):
        result = bs.evolve(task, "neat", seed=seed, max_evaluations=30_000)
        assert fitness(result.policy) == 16
        assert 1 <= result.hidden <= result.history[-1]["nodes"] <= result.history[-1]["hidden"]
    assert not bs.evolve(task, bs.NEAT(node_rate=0), seed=0, generations=60).solved


def test_cascade_works_as_start_and_in_plots(tmp_path):
    task = bs.get_task("double-pole-no-velocity")
    grown = evolve_randomly(shape=(3, 1), needs_memory=True, symmetric=True)
    start = task.policy(grown.ask()[int(grown.genomes.node_counts.argmax())].trimmed())
    assert start.network.form.cascade
    run = bs.Run(bs.make_plan(task, "neat", start=start, generations=1), 0)
    run.population.start_from(start.network.embedded(run.population.form, run.population.hidden))
    assert run.population.ask()[0].trimmed().vectors.tolist() == start.network.vectors.tolist()
    bs.evolve(task, "neat", start=start, seed=0, generations=2, out=tmp_path)
    assert (
        bs.resume(tmp_path, generations=4).history
        == bs.evolve(task, "neat", start=start, seed=0, generations=4).history
    )
    with pytest.raises(bs.BluesaneError, match="a cascade"):
        bs.evolve(task, "cma", start=start)
    pytest.importorskip("matplotlib")
    from bluesane.plots.network import draw_network

    network = start.network
    edges = [edge for lines in draw_network(network).axes[0].collections for edge in lines.get_segments()]
    assert len(edges) == np.count_nonzero(network.vectors)
    assert all(edge[0, 0] < edge[-1, 0] for edge in edges)


def test_genomes_without_links_breed_and_grow():
    task = bs.FunctionTask(lambda network: network([1.0])[0], 1, 1)
    start = bs.Policy(bs.Networks(direct_weights=[[[0.0]]]))
    assert bs.evolve(task, "blue-neat", start=start, seed=0, generations=15).fitness > 0.5


def test_networks_are_layered_when_task_ignores_cascade():
    def fitness(networks):
        direct = 0 if networks.direct_weights is None else networks.direct_weights.sum(axis=(1, 2))
        return np.tanh(networks.input_weights).sum(axis=(1, 2)) + direct

    result = bs.evolve(bs.FunctionTask(fitness, 2, 1, batch=True), HIGH_MUTATION, seed=0, generations=10)
    assert not result.policy.network.form.direct
    assert result.history[-1]["hidden"] > 1

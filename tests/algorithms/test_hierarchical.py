"""Two-level SANE: its operators against what they are meant to do, and its results."""

import numpy as np
import pytest

import bluesane as bs
from bluesane.algorithms._loops.draws import GeneratorSource
from bluesane.algorithms._loops.hierarchy import Hierarchy, decode, fill_teams, sample_genes


@pytest.fixture
def source(rng):
    return GeneratorSource(rng)


@pytest.fixture
def make_hierarchy(source):
    def make(neurons, teams, connections=3, labels=4):
        genes = sample_genes(source, neurons, connections, labels, 1.0)
        return Hierarchy(genes, np.arange(neurons), teams, labels, source, source)

    return make


@pytest.mark.parametrize("spread", ["ties", "wide"])
def test_rank_uses_five_best_teams_and_puts_unused_neurons_last(make_hierarchy, rng, spread):
    for _ in range(30):
        teams = rng.integers(25, size=(40, 4))
        fitness = rng.choice([-9.0, -1, -0.0, 0, 2], 40) if spread == "ties" else rng.standard_cauchy(40) ** 5
        hierarchy = make_hierarchy(30, teams)
        hierarchy.rank(fitness, True)
        ranking = sorted(range(40), key=lambda team: -fitness[team])
        contributions = [
            [fitness[t] - fitness.min() for t in ranking for member in teams[t] if member == n] for n in range(30)
        ]
        credit = [np.cumsum(values[:5])[-1] if values else -np.inf for values in contributions]
        assert np.array_equal(hierarchy.teams, teams[ranking])
        assert hierarchy.order.tolist() == sorted(range(30), key=lambda neuron: -credit[neuron])


def test_breed_neurons_makes_copy_and_crossover(make_hierarchy):
    hierarchy = make_hierarchy(40, [[0]])
    before = hierarchy.genes.copy()
    hierarchy.breed_neurons(10, 10)
    assert np.array_equal(hierarchy.genes[:20], before[:20])
    for parent in range(10):
        parent_genes = before[parent].tolist()
        children = hierarchy.genes[38 - 2 * parent : 40 - 2 * parent].tolist()
        children.remove(parent_genes)
        mates = before[: parent or 10].tolist()
        pairs = [pair for mate in mates for pair in [(parent_genes, mate), (mate, parent_genes)]]
        assert children[0] in [head[:cut] + tail[cut:] for head, tail in pairs for cut in range(6)]


def test_breed_teams_inherits_neuron_or_its_offspring(make_hierarchy):
    inherited = []
    for _ in range(200):
        hierarchy = make_hierarchy(100, [[3, 7, 50], [0, 0, 0], [0, 0, 0]])
        hierarchy.breed_teams(1, 3, 10, False)
        inherited += hierarchy.teams[1:].tolist()
    inherited = np.array(inherited)
    assert [set(slot) for slot in inherited.T] == [{3, 92, 93}, {7, 84, 85}, {50}]
    assert np.mean(inherited[:, 0] == 3) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(("label_percent", "weight_percent"), [(2, 4), (30, 5), (0, 50), (50, 0), (100, 100), (0, 0)])
def test_mutate_neurons_keeps_per_gene_probability(make_hierarchy, label_percent, weight_percent):
    hierarchy = make_hierarchy(21_000, [[0]], labels=2**24)
    before = hierarchy.genes.copy()
    hierarchy.mutate_neurons(1000, label_percent, weight_percent, 0.25)
    changed = hierarchy.genes != before
    assert not changed[:1000].any()
    probabilities = np.tile([label_percent, weight_percent], 3) / 100
    assert (
        abs(changed[1000:].mean(axis=0) - probabilities)
        <= 4 * np.sqrt(probabilities * (1 - probabilities) / 20_000) + 1e-4
    ).all()
    assert changed[1000:, 1:3].all(axis=1).mean() == pytest.approx(probabilities[0] * probabilities[1], abs=0.004)
    if weight_percent:
        old, new = (genes[:, 1::2][changed[:, 1::2]] for genes in (before, hierarchy.genes))
        assert np.mean(new == -old) == pytest.approx(0.05, abs=0.015)
        assert (new - old)[new != -old].std() == pytest.approx(0.25, rel=0.05)


def test_decode_sums_repeated_labels(source, rng):
    genes = sample_genes(source, 50, 9, 5, 1.0)
    teams = rng.integers(50, size=(6, 4))
    rows, renumbered = decode(genes, teams, 5)
    expected = np.array([np.bincount(neuron[::2].astype(int), neuron[1::2], 5) for neuron in genes])
    assert np.array_equal(rows[renumbered], expected[teams])


def test_decode_multiplies_weights_by_scales(source, rng):
    genes = sample_genes(source, 9, 6, 4, 1.0)
    teams = rng.integers(9, size=(3, 2))
    scales = np.array([1, 0, 0.5, -2])
    assert np.array_equal(decode(genes, teams, 4, scales)[0], decode(genes, teams, 4)[0] * scales)
    with pytest.raises(ValueError, match="scales must have 4 values"):
        decode(genes, teams, 4, scales[:3])


def test_fill_teams_adds_distinct_neurons(source):
    teams = fill_teams(source, np.tile([4, 2], (20, 1)), 6, 6)
    assert (teams[:, :2] == [4, 2]).all()
    assert (np.sort(teams) == np.arange(6)).all()


def compute_outputs(networks, inputs):
    return np.array([[network(row) for row in inputs] for network in map(networks.network, range(len(networks)))])


@pytest.mark.parametrize("recurrent", [False, True])
def test_silent_neuron_preserves_outputs(rng, recurrent):
    population = bs.HierarchicalSANE(hidden=4, recurrent=recurrent).start(3, 2, seed=0)
    inputs = rng.normal(size=(4, 3))
    population.tell(rng.normal(size=len(population.ask())))
    before = compute_outputs(population.propose(), inputs)
    population.add_neuron(silent=True)
    assert population.propose().hidden == 5
    assert compute_outputs(population.propose(), inputs) == pytest.approx(before, abs=1e-12)
    population.remove_neuron(4)
    assert compute_outputs(population.propose(), inputs) == pytest.approx(before, abs=1e-12)


@pytest.mark.parametrize("slot", range(3))
def test_remove_neuron_drops_only_its_recurrent_weights(slot):
    population = bs.HierarchicalSANE(hidden=3, recurrent=True).start(2, 1, seed=0)
    before = population.propose().rows
    population.remove_neuron(slot)
    assert np.array_equal(population.propose().rows, np.delete(np.delete(before, slot, axis=1), 3 + slot, axis=2))


def test_minimal_population_evolves_and_grows():
    population = bs.HierarchicalSANE(neurons=4, teams=3, hidden=1, random_teams=1, connections=1).start(1, 1, seed=0)
    for _ in range(3):
        population.tell(np.arange(len(population.ask())))
        population.add_neuron(silent=True)
    assert population.ask().teams.shape == (4, 4)


@pytest.mark.parametrize(("name", "corrupt_value"), [("teams", 1000), ("teams", -1), ("order", 1), ("genes", 99)])
def test_restore_rejects_corrupt_state(name, corrupt_value):
    population = bs.HierarchicalSANE().start(2, 1, seed=0)
    state = population.state()
    state[name][:] = corrupt_value

    def resume():
        population.restore(state)
        population.ask()

    with pytest.raises(ValueError, match=r"neuron|label"):
        resume()


def test_double_pole_needs_half_of_published_evaluations():
    results = [bs.evolve("double-pole", "hierarchical-sane", seed=seed, threads=1) for seed in range(50)]
    assert all(result.solved for result in results)
    assert np.mean([result.evaluations for result in results]) <= 6300

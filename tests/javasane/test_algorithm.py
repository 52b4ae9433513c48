"""The algorithm against a slow reference implementation, on settings and domains that no recording covers."""

import math
import pickle

import numpy as np
import pytest
import reference

import bluesane as bs
from bluesane import javasane
from bluesane.javasane._java import JavaRandom
from bluesane.javasane._net import PoleEvaluator
from bluesane.javasane.networks import LabeledNetworks


class ReferenceRandom:
    def __init__(self, seed):
        self.state = (seed ^ 0x5DEECE66D) % 2**48

    def draw_bits(self, count):
        self.state = (self.state * 0x5DEECE66D + 11) % 2**48
        return self.state >> 48 - count

    def draw_below(self, limit):
        drawn = self.draw_bits(32)
        return min(drawn, 2**32 - drawn) % limit

    def draw_normal(self, mean, deviation):
        while True:
            u, v = (2 * ((self.draw_bits(26) << 27) + self.draw_bits(27)) / 2**53 - 1 for _ in range(2))
            if (r := u * u + v * v) < 1:
                return float(np.float32(v * math.sqrt(-2 * (math.log(r) / r)) * deviation + mean))


class Neuron:
    def __init__(self, genes):
        self.genes = genes
        self.fitness = 0


class ReferenceNet:
    def __init__(self, team, config):
        self.team = team
        self.input = np.zeros(config.NUM_INPUTS, np.float32)
        self.outputs = config.NUM_OUTPUTS

    def activate(self):
        def apply_logistic(value):
            return np.float32(1 / (1 + math.exp(-float(value))))

        sums = np.zeros(self.outputs, np.float32)
        inputs = len(self.input)
        for neuron in self.team:
            pairs = [(int(neuron.genes[i]), np.float32(neuron.genes[i + 1])) for i in range(0, len(neuron.genes), 2)]
            total = 0.0
            for label, weight in pairs:
                total += float(weight * self.input[label]) if label < inputs else 0
            for label, weight in pairs:
                if label >= inputs:
                    sums[label - inputs] += apply_logistic(np.float32(total)) * weight
        self.sum = sums.tolist()
        self.sigout = [float(apply_logistic(value)) for value in sums]
        self.winner = max(range(self.outputs), key=lambda output: (sums[output], output))


def sort_neurons(neurons, first, last):
    if first < last:
        pivot = neurons[first].fitness
        left, right = first - 1, last + 1
        while True:
            right = next(i for i in range(right - 1, -1, -1) if not neurons[i].fitness < pivot)
            left = next(i for i in range(left + 1, len(neurons)) if not neurons[i].fitness > pivot)
            if left >= right:
                break
            neurons[left], neurons[right] = neurons[right], neurons[left]
        sort_neurons(neurons, first, right)
        sort_neurons(neurons, right + 1, last)


def breed_neurons(population, config, noise, choices):
    for mating in range(config.NUM_BREED):
        position = mating % config.ELITE
        parent = population[position].genes
        mate = population[choices.draw_below(position or config.ELITE)].genes
        crossover_point = choices.draw_below(config.GENE_SIZE)
        first, second = population[-1 - 2 * mating].genes, population[-2 - 2 * mating].genes
        if choices.draw_below(2):
            first, second = second, first
        for gene in range(config.GENE_SIZE):
            first[gene] = (parent if gene < crossover_point else mate)[gene]
            second[gene] = (mate if gene < crossover_point else parent)[gene]
        (first if choices.draw_below(2) else second)[:] = parent
    for neuron in population[config.NUM_BREED :]:
        for gene, value in enumerate(neuron.genes):
            if gene % 2 == 0 and choices.draw_below(100) < config.MUT_RATE:
                neuron.genes[gene] = choices.draw_below(config.NUM_INPUTS + config.NUM_OUTPUTS)
            elif gene % 2 == 1 and choices.draw_below(100) < 2 * config.MUT_RATE:
                neuron.genes[gene] = noise.draw_normal(value, 1) if choices.draw_below(20) else -value


def breed_teams(teams, population, config, choices):
    def choose_inherited(neuron):
        if population.index(neuron) < config.ELITE and choices.draw_below(2) == 0:
            neuron = population[-1 - choices.draw_below(2)]
            choices.draw_bits(32)  # JavaSANE discards this draw
        return neuron

    for rank in range(config.TOP_NETS_BREED):
        mate = teams[choices.draw_below(rank or config.TOP_NETS_BREED)]
        crossover_point = choices.draw_below(config.NUM_HIDDEN)
        children = teams[config.TOP_NETS - 1 - 2 * rank], teams[config.TOP_NETS - 2 - 2 * rank]
        for slot in range(config.NUM_HIDDEN):
            children[slot >= crossover_point][slot] = choose_inherited(teams[rank][slot])
            children[slot < crossover_point][slot] = choose_inherited(mate[slot])
        for child in children if config.NUM_HIDDEN > 10 else ():
            slot = choices.draw_below(config.NUM_HIDDEN)
            child[slot] = population[choices.draw_below(config.POP_SIZE)]
    for team in teams[config.TOP_NETS_BREED : config.TOP_NETS]:
        for slot in range(config.NUM_HIDDEN):
            if choices.draw_below(1000) < config.MUT_RATE:
                team[slot] = population[choices.draw_below(config.POP_SIZE)]


def run_reference(config, domain, seed, generations, rows=None):
    """Return the final population, and the credit of its five best neurons."""
    noise = ReferenceRandom(seed)
    choices = ReferenceRandom(seed + 1)
    labels = config.NUM_INPUTS + config.NUM_OUTPUTS
    rows = rows or [
        [noise.draw_normal(0, 2) if gene % 2 else noise.draw_below(labels) for gene in range(config.GENE_SIZE)]
        for _ in range(config.POP_SIZE)
    ]
    population = [Neuron(row) for row in rows]
    teams = [[] for _ in range(config.NUM_TRIALS)]
    for team in teams:
        while len(team) < config.NUM_HIDDEN:
            if (neuron := population[choices.draw_below(config.POP_SIZE)]) not in team:
                team.append(neuron)
    for _ in range(generations):
        for team in teams[config.TOP_NETS :]:
            team[:] = [population[noise.draw_below(config.POP_SIZE)] for _ in team]
        attempts = [
            [np.float32(domain(ReferenceNet(team, config))) for _ in range(config.NUM_ATTEMPTS)] for team in teams
        ]
        scored = [(sum(scores, np.float32(0)), team) for scores, team in zip(attempts, teams, strict=True)]
        scored.sort(key=lambda pair: -pair[0])
        teams = [team for _, team in scored]
        for neuron in population:
            team_fitnesses = [fitness for fitness, team in scored for member in team if member is neuron]
            neuron.fitness = sum(team_fitnesses[:5], np.float32(0))
        sort_neurons(population, 0, config.POP_SIZE - 1)
        breed_neurons(population, config, noise, choices)
        breed_teams(teams, population, config, choices)
    return [neuron.genes for neuron in population], [float(neuron.fitness) for neuron in population[:5]]


def evaluate_smooth(net):
    net.input[:] = np.linspace(-1, 0.7, len(net.input))
    net.activate()
    return net.sum[0] - net.sigout[-1] / 3


def evaluate_with_ties(net):
    net.input[0] = 1
    net.activate()
    return net.winner - (net.sum[0] > 1)


@pytest.mark.parametrize("case", range(40))
def test_evolution_matches_reference_with_random_settings(case):
    rng = np.random.default_rng(case)

    def draw_integer(low, high):
        return int(rng.integers(low, high + 1))

    neurons = draw_integer(5, 40)
    trials = draw_integer(1, 14)
    # Odd cases use the maximum number of matings, so that children overwrite parents.
    matings, kept = (neurons // 2, trials) if case % 2 else (draw_integer(1, neurons // 2), draw_integer(0, trials))
    config = javasane.Config(
        POP_SIZE=neurons,
        GENE_SIZE=2 * draw_integer(1, 7),
        NUM_HIDDEN=draw_integer(1, min(neurons, 13)),
        NUM_INPUTS=draw_integer(1, 4),
        NUM_OUTPUTS=draw_integer(1, 3),
        NUM_BREED=matings,
        ELITE=draw_integer(matings // 2 + 1, matings),
        MUT_RATE=[0, 2, 17, 60, 2.5][case % 5],
        NUM_TRIALS=trials,
        TOP_NETS=kept,
        TOP_NETS_BREED=kept // 2 if case % 2 else draw_integer(0, kept // 2),
        NUM_ATTEMPTS=draw_integer(1, 3),
    )
    domain = (evaluate_smooth, evaluate_with_ties)[case // 2 % 2]
    seed = draw_integer(-(2**31), 2**31 - 2)
    rows = None
    for _ in range(2):  # the second run starts from the first one's population, as with RANDOM_POP=false
        run = javasane.start(javasane.make_plan(domain, generations=4, config=config, neurons=rows), seed)
        list(run)
        rows, credit = run_reference(config, domain, seed, 4, rows)
        assert run.population.neurons.tolist() == rows
        assert run.population.top_credits == credit


def test_java_random_matches_recorded_draws():
    random = JavaRandom(-7)
    assert [random.next_double(), random.next_double()] == [0.2691218093260761, 0.6731811902798038]


@pytest.mark.parametrize("name", ["single-pole", "double-pole", "thesis"])
def test_pole_evaluator_matches_reference_dynamics(name, rng):
    task = bs.get_task(name)
    forces = [0.0, *rng.uniform(-3, 3, 5).tolist()]
    state = task.start_states()[0]
    for force, exact in zip(forces, PoleEvaluator(task, True).simulate_trajectory(forces), strict=True):
        state = reference.step_cart(task, state, force)
        assert exact == pytest.approx(state, rel=1e-11, abs=1e-14)


def test_cached_fitness_equals_recomputed_fitness():
    run = bs.Run(javasane.make_plan("esp-java", generations=40), 3)
    for _ in run:
        networks = run.population.ask()
        cached, recomputed = (task.measure(networks, 0, 1) for task in (run.plan.task, run.plan.task.replace()))
        assert (cached.fitness.tolist(), cached.steps) == (recomputed.fitness.tolist(), recomputed.steps)


def test_pole_domain_scores_extra_step_when_network_never_fails():
    domain = javasane.make_plan(bs.CartPole(start_angle=0, least_force=0, max_steps=50), generations=1).task
    scores = domain.measure(LabeledNetworks.from_genes(bs.Form(7, 1, "logistic"), np.float32([[7, 0]]), 1), 0, 1)
    assert (scores.fitness[0], scores.steps, domain.goal) == (51, 50, 51)


@pytest.mark.parametrize("velocities", [True, False])
def test_pole_policy_reproduces_network_step_count(velocities):
    cart = bs.get_task("thesis")
    run = bs.Run(pickle.loads(pickle.dumps(javasane.make_plan(cart, generations=10, velocities=velocities))), 5)
    list(run)
    policy = run.result().policy
    state = cart.start_states()[0]
    steps = 0
    failed = False
    while not failed:
        state, failed = cart.step(state, policy(state)[0])
        steps += 1
    assert steps == run.fitness
    assert policy.network.input_weights[..., 1::2].any() == velocities


def test_load_policy_matches_reference_network(tmp_path):
    javasane.write_neurons(tmp_path / "net", genes := [[0, 1, 0, 0.5, 2, -2, 3, 1], [1, 3, 3, 1, 3, 2, 2, 0.25]])
    config = javasane.Config(NUM_OUTPUTS=2)
    net = ReferenceNet([Neuron(row) for row in genes], config)
    net.input[:] = 0.25, -0.5
    net.activate()
    assert javasane.load_policy(tmp_path / "net", config=config)([0.25, -0.5]) == pytest.approx(net.sigout, rel=1e-6)
    with pytest.raises(bs.BluesaneError, match="label 3"):
        javasane.load_policy(tmp_path / "net")


def test_run_with_blueprints_resumes_from_state():
    blueprints = [bs.SizeBlueprint(new_situation=bs.CartPole()), bs.RandomSizeBlueprint()]
    plan = javasane.make_plan("thesis", generations=40, blueprints=blueprints)
    uninterrupted = bs.Run(plan, 2)
    partial = bs.Run(plan.replace(generations=20), 2)
    resumed = bs.Run(plan, 2)
    list(uninterrupted)
    list(partial)
    resumed.restore(partial.state())
    list(resumed)
    assert resumed.history == uninterrupted.history
    assert len(set(uninterrupted.history.column("hidden"))) > 1
    assert np.array_equal(resumed.population.neurons, uninterrupted.population.neurons)

"""Other optimizers as bluesane algorithms, so that they use the same simulator, counting and tests."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import bluesane as bs

STAGNATION_LIMIT = 30  # generations without a new best before a peer's CMA-ES restarts, as bluesane's does


class PeerPopulation(bs.Population):
    def __init__(self, settings, form, rng):
        super().__init__(form, settings.hidden, rng)
        self.settings, self.shape = settings, (settings.hidden, form.row_length(settings.hidden))
        self.begin()

    def begin(self):
        pass

    def make_networks(self, vectors):
        return bs.Networks.from_rows(self.form, np.reshape(vectors, (-1, *self.shape)))


class RandomSearch(PeerPopulation):
    size = 20

    def propose(self):
        return self.make_networks(self.rng.normal(0, self.settings.scale, (self.size, *self.shape)))

    def learn(self, networks, fitness):
        pass


class RestartingCma(PeerPopulation):
    """A library's CMA-ES at its defaults, from a mean of zero."""

    def begin(self):
        self.best, self.stalled = -np.inf, 0
        self.optimizer = self.make_optimizer(np.zeros(np.prod(self.shape)), int(self.rng.integers(1, 2**31)))

    def learn(self, networks, fitness):
        stop = self.update(-fitness)
        self.best, self.stalled = max(self.best, fitness.max()), 0 if fitness.max() > self.best else self.stalled + 1
        if stop or self.stalled >= STAGNATION_LIMIT:
            self.begin()


class Pycma(RestartingCma):
    size = property(lambda self: self.optimizer.popsize)

    def make_optimizer(self, mean, seed):
        import cma

        return cma.CMAEvolutionStrategy(mean, self.settings.scale, {"seed": seed, "verbose": -9})

    def propose(self):
        self.vectors = self.optimizer.ask()
        return self.make_networks(self.vectors)

    def update(self, costs):
        self.optimizer.tell(self.vectors, costs.tolist())
        return self.optimizer.stop()


class Cmaes(RestartingCma):
    size = property(lambda self: self.optimizer.population_size)

    def make_optimizer(self, mean, seed):
        import cmaes

        return cmaes.CMA(mean, self.settings.scale, seed=seed)

    def propose(self):
        self.vectors = [self.optimizer.ask() for _ in range(self.size)]
        return self.make_networks(self.vectors)

    def update(self, costs):
        self.optimizer.tell(list(zip(self.vectors, costs, strict=True)))
        return self.optimizer.should_stop()


@dataclass(frozen=True, kw_only=True)
class Peer(bs.Algorithm):
    population_type: type
    hidden: int = 1
    scale: float = 1.0

    def populate(self, form, rng):
        return self.population_type(self, form, rng)


class NeatPython:
    """neat-python itself, with its own networks. `fitness` takes one of those."""

    def __init__(self, fitness, inputs, seed, *, genomes, scale, bias=0.0, recurrent=False):
        import neat

        text = Path(__file__).with_name("neat.ini").read_text()
        text = text.replace("feed_forward = False", f"feed_forward = {not recurrent}")
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "neat.ini")
            path.write_text(text.format(inputs=inputs, genomes=genomes, scale=scale, bias=bias))
            parts = neat.DefaultGenome, neat.DefaultReproduction, neat.DefaultSpeciesSet, neat.DefaultStagnation
            self.population = neat.Population(neat.Config(*parts, str(path)), seed=seed)
        self.network_type = neat.nn.RecurrentNetwork if recurrent else neat.nn.FeedForwardNetwork
        self.fitness, self.evaluations, self.solved = fitness, 0, False

    def evolve(self, budget, goal=np.inf):
        """Evolve until a generation exceeds `budget`. No genome is scored after one that reaches `goal`."""

        def score(genomes, config):
            for _, genome in genomes:
                genome.fitness = 0 if self.solved else self.fitness(self.network_type.create(genome, config))
                self.evaluations += not self.solved
                self.solved |= genome.fitness >= goal

        while self.evaluations < budget and not self.solved:
            self.population.run(score, 1)
        return self


def make_balance_fitness(task):
    """Return the cart-pole fitness of a neat-python network. It steps the kernel without the checks of `step`."""
    start, step, stride = task.start_states()[0], task._physics.step, 1 if task.velocities else 2
    scales = task.policy_maps(bs.Form(task.n_inputs, 1)).inputs[0]

    def compute_fitness(network):
        state = start.copy()
        for steps in range(1, task.max_steps):
            if step(state, task.max_force * network.activate((state[::stride] * scales).tolist())[0]):
                return steps
        return task.max_steps

    return compute_fitness

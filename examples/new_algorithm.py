"""An algorithm of your own: keep the best network, and try mutants of it. It works with every task and blueprint."""

import bluesane as bs


class Climb(bs.ResizableFlatPopulation):
    size = 30  # the networks in a generation
    saved = ("parent",)  # what a checkpoint keeps

    def begin(self):
        self.parent = self.random_vector()

    def sample(self):
        return [*self.rng.normal(self.parent, 0.5, (self.size - 1, self.dimension)), self.parent]

    def update(self, vectors, fitness):
        self.parent = vectors[fitness.argmax()]

    def rearrange(self, change):  # a blueprint has added or removed a neuron
        self.parent = change(self.parent)


class HillClimber(bs.Algorithm):
    def populate(self, form, rng):
        return Climb(form, self.hidden, rng)


if __name__ == "__main__":
    print(bs.evolve("double-pole", HillClimber(hidden=2), blueprints=[bs.GrowthBlueprint()], seed=1))

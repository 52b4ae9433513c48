"""Another library as an arm: bluesane compare double-pole -a cma -a examples/pycma_arm.py:PyCMA:hidden=2"""

import cma

import bluesane as bs


class Strategy(bs.FlatPopulation):
    told = ()  # every generation's fitness; a checkpoint cannot hold pycma's object, so `restore` replays these
    size = property(lambda self: self.es.popsize)
    saved = ("told",)

    def begin(self):
        options = {"randn": lambda *shape: self.rng.normal(size=shape), "seed": float("nan"), "verbose": -9}
        self.es = cma.CMAEvolutionStrategy(self.random_vector(), 1.0, options)

    def sample(self):
        return self.es.ask()

    def update(self, vectors, fitness):
        self.told += (fitness,)
        self.es.tell(list(vectors), list(-fitness))  # pycma minimises
        if self.es.stop():
            self.begin()

    def restore(self, state):
        for fitness in state["told"]:
            self.update(self.sample(), fitness)


class PyCMA(bs.Algorithm):
    def populate(self, form, rng):
        return Strategy(form, self.hidden, rng)

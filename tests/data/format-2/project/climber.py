from dataclasses import dataclass

import bluesane as bs


@dataclass(frozen=True, kw_only=True)
class Climber(bs.Algorithm):
    sigma: float = bs.setting(0.5, "standard deviation of a mutation", low=0)

    def populate(self, form, rng):
        return ClimberPopulation(self, form, rng)


class ClimberPopulation(bs.ResizableFlatPopulation):
    size = 8
    saved = ("parent",)

    def __init__(self, settings, form, rng):
        self.sigma = settings.sigma
        super().__init__(form, settings.hidden, rng)

    def begin(self):
        self.parent = self.random_vector()

    def sample(self):
        return self.rng.normal(self.parent, self.sigma, (self.size, self.dimension))

    def update(self, vectors, fitness):
        self.parent = vectors[fitness.argmax()]

    def rearrange(self, change):
        self.parent = change(self.parent)

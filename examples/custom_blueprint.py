"""A blueprint of your own: when a generation's best networks nearly tie, the search has stalled, so add a neuron."""

from dataclasses import dataclass

import numpy as np

import bluesane as bs


@dataclass(frozen=True, kw_only=True)
class TieBlueprint(bs.Blueprint):
    patience: int = bs.setting(3, "stressed generations in a row before a neuron is added", low=1)
    max_hidden: int = bs.setting(12, "none is added at this size", low=1)

    key = "tie"  # for settings={"tie.patience": 5}

    def start(self, task, population):
        return TieRegulator(self, population)


class TieRegulator(bs.Regulator):
    saved = ("stress",)  # what a checkpoint keeps

    def __init__(self, settings, population):
        self.settings = settings
        self.population = population
        self.stress = 0

    def respond(self, trial):
        worst, good = np.quantile(trial.fitness, [0, 0.9])
        self.stress = self.stress + 1 if trial.best - good <= 0.5 * (trial.best - worst) else 0
        if self.stress >= self.settings.patience and self.population.hidden < self.settings.max_hidden:
            self.population.resize(self.population.hidden + 1)
            self.stress = 0

    def record(self):
        return {"stress": self.stress}


if __name__ == "__main__":
    result = bs.evolve("double-pole", bs.SANE(hidden=1), blueprints=[TieBlueprint()], seed=1)
    print(f"solved: {result.solved}, in {result.evaluations} evaluations")
    print("hidden neurons:", result.history.column("hidden").astype(int))

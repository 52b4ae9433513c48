"""State that a user's component leaves out of `saved` resumes exactly, or is rejected by name."""

import random

import numpy as np
import pytest

import bluesane as bs


class Annealing(bs.FlatPopulation):
    saved = ("parent",)
    size = 6

    def begin(self):
        self.parent = self.random_vector()
        self.scales = np.ones(self.dimension)
        self.extra_rng = np.random.default_rng(5)
        self.constant = random.Random(0)  # never used, so it need not be saved

    def sample(self):
        return self.parent + self.scales * self.extra_rng.normal(size=(self.size, self.dimension))

    def update(self, vectors, fitness):
        self.parent = vectors[fitness.argmax()]
        self.update_count = getattr(self, "update_count", 0) + 1
        self.scales *= 0.5 if self.update_count % 3 == 0 else 1.1


class AnnealingWithObject(Annealing):
    def sample(self):
        return super().sample() * self.constant.random()


def make_algorithm(population_class):
    class Annealer(bs.Algorithm):
        def populate(self, form, rng):
            return population_class(form, self.hidden, rng)

    return Annealer()


class Counter(bs.Regulator):
    age = 0

    def respond(self, trial):
        self.age += 1

    def record(self):
        return {"age": self.age}


class CounterBlueprint(bs.Blueprint):
    def start(self, task, population):
        return Counter()


@pytest.mark.parametrize("limit", [{"generations": 4}, {"max_total_steps": 5000}])
def test_resume_is_exact_when_plain_attributes_are_unlisted(tmp_path, limit):
    task = bs.get_task("double-pole").replace(max_steps=100)
    components = {"algorithm": make_algorithm(Annealing), "blueprints": [CounterBlueprint()]}
    expected = bs.evolve(task, seed=1, generations=120, stop_when_solved=False, **components)
    first = bs.evolve(task, seed=1, out=tmp_path, stop_when_solved=False, **components, **limit)
    assert 0 < first.generations < 120
    assert bs.resume(tmp_path, generations=120, **components).history == expected.history


def test_resume_names_attribute_that_could_not_be_saved(tmp_path):
    algorithm = make_algorithm(AnnealingWithObject)
    bs.evolve("double-pole", algorithm, seed=1, generations=3, out=tmp_path)
    assert bs.load_run(tmp_path).summary["generations"] == 3
    with pytest.raises(bs.BluesaneError, match=r"AnnealingWithObject\.constant changed"):
        bs.resume(tmp_path, algorithm=algorithm, generations=5)


def test_state_has_no_unlisted_key_when_components_are_built_in():
    run = bs.Run(bs.make_plan("double-pole", "blue-cma", generations=3), seed=1)
    assert len(list(run)) == 3
    assert "unlisted" not in run.state()

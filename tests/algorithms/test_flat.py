import numpy as np
import pytest

import bluesane as bs


class RandomSearch(bs.FlatPopulation):
    size = 5
    saved = ("center",)

    def begin(self):
        self.center = self.random_vector()

    def sample(self):
        return self.rng.normal(self.center, 0.3, (self.size, self.dimension))

    def update(self, vectors, fitness):
        self.center = vectors[fitness.argmax()]


class ResizableRandomSearch(RandomSearch, bs.ResizableFlatPopulation):
    def rearrange(self, change):
        self.center = change(self.center)


class RandomSearchAlgorithm(bs.Algorithm):
    def populate(self, form, rng):
        return RandomSearch(form, self.hidden, rng)


def test_fixed_size_population_runs_and_resumes(tmp_path):
    components = {"algorithm": RandomSearchAlgorithm(), "blueprints": [bs.DifficultyBlueprint()]}
    bs.evolve("thesis", **components, seed=1, generations=20, out=tmp_path)
    uninterrupted = bs.evolve("thesis", **components, seed=1, generations=40)
    assert bs.resume(tmp_path, **components, generations=40).history == uninterrupted.history


@pytest.mark.parametrize("blueprint", [bs.SizeBlueprint(), bs.GrowthBlueprint(), bs.RandomSizeBlueprint()])
def test_resizing_blueprint_rejects_fixed_size_population(blueprint):
    with pytest.raises(bs.BluesaneError, match="RandomSearch cannot change its hidden size"):
        bs.Run(bs.make_plan("thesis", RandomSearchAlgorithm(), blueprints=[blueprint]))


@pytest.mark.parametrize("recurrent", [False, True])
def test_rearrangement_preserves_outputs(recurrent, rng):
    population = ResizableRandomSearch(bs.Form(3, 2, "logistic", True, recurrent), 2, rng)
    inputs = rng.normal(size=(6, 3))
    before = population.as_networks([population.center])
    population.add_neuron(silent=True)
    np.testing.assert_allclose(population.as_networks([population.center]).network()(inputs), before.network()(inputs))
    population.remove_neuron(2)
    assert population.center.tolist() == before.rows.ravel().tolist()


@pytest.mark.parametrize("recurrent", [False, True])
def test_linear_network_resize_preserves_outputs(recurrent, rng):
    population = ResizableRandomSearch(bs.Form(3, 2, recurrent=recurrent, direct=True), 0, rng)
    inputs = rng.normal(size=(6, 3))
    expected = np.tanh(inputs @ population.center[population.places.direct])
    grow, shrink = lambda: population.add_neuron(silent=True), lambda: population.remove_neuron(0)
    for change in (grow, population.add_bias, grow, population.add_bias, shrink, shrink):
        change()
        np.testing.assert_allclose(population.as_networks([population.center]).network()(inputs), expected, atol=1e-14)
    assert (population.hidden, population.form.bias, population.dimension) == (0, True, 8)
    asked = population.ask()
    population.tell([0, 0, 1, 0, 0])
    assert population.center.tolist() == asked.vectors[2].tolist()


def test_remove_neuron_rejects_last_neuron_without_direct_links(rng):
    with pytest.raises(bs.BluesaneError, match="needs a hidden neuron"):
        ResizableRandomSearch(bs.Form(3, 2), 1, rng).remove_neuron(0)


@pytest.mark.parametrize("direct", [False, True])
def test_state_includes_form(direct, rng):
    first, second, third = (
        ResizableRandomSearch(bs.Form(3, 2, direct=direct), 1, np.random.default_rng(i)) for i in range(3)
    )
    unbiased = first.state()
    first.add_bias()
    first.add_neuron(silent=False)
    third.begin_like(first.state())
    assert (third.form, third.center.shape) == (first.form, first.center.shape)
    second.restore(first.state())
    assert (second.form, second.ask().vectors.tolist()) == (first.form, first.ask().vectors.tolist())
    third.restore(unbiased)
    assert third.form == bs.Form(3, 2, direct=direct)


@pytest.mark.parametrize("bias", [False, True])
def test_restore_defaults_form_when_state_is_format_1(bias, rng):
    population = ResizableRandomSearch(bs.Form(1, 1, bias=bias, direct=True), 0, rng)
    population.restore({"rng": rng.bit_generator.state, "hidden": 1, "center": np.ones(2 + bias)})
    assert population.ask().form == bs.Form(1, 1, bias=bias)

"""Vectors, and the batches that are made from other batches."""

import itertools

import numpy as np
import pytest

import bluesane as bs

SHAPES = [
    {"hidden": hidden, "direct": direct, "bias": bias, "recurrent": recurrent}
    for (hidden, direct), bias, recurrent in itertools.product([(3, False), (3, True), (0, True)], *[[False, True]] * 2)
]
INPUTS = np.random.default_rng(1).normal(size=(5, 4))


@pytest.fixture(params=SHAPES, ids=str)
def networks(request, random_networks):
    return random_networks(3, n_inputs=4, n_outputs=2, activation="logistic", **request.param)


def compute_outputs(networks, inputs=INPUTS):
    return np.array([networks.network(index)(inputs) for index in range(len(networks))])


def test_block_indices_cover_each_weight_once(networks):
    form, vectors = networks.form, networks.vectors
    places = form.places(networks.hidden)
    names = ["input_weights", "bias", "recurrent_weights", "output_weights", "direct_weights", "output_bias"]
    for block, name in zip(places, [*names, "cascade_weights"], strict=True):
        weights = getattr(networks, name)
        assert block.size == 0 if weights is None else vectors[:, block].tolist() == weights.tolist()
    assert sorted(np.concatenate([block.ravel() for block in places])) == list(range(form.dimension(networks.hidden)))
    assert vectors[0, : networks.rows[0].size].tolist() == networks.rows[0].ravel().tolist()
    assert (
        compute_outputs(bs.Networks.from_vectors(form, networks.hidden, vectors)).tolist()
        == compute_outputs(networks).tolist()
    )
    with pytest.raises(bs.BluesaneError, match="vectors must have the shape"):
        bs.Networks.from_vectors(form, networks.hidden + 1, vectors)


def test_joined_keeps_order(networks):
    joined = bs.Networks.joined([networks[2], networks[:0], networks])
    assert compute_outputs(joined).tolist() == compute_outputs(networks)[[2, 0, 1, 2]].tolist()
    for mismatched in ([], [networks, networks.embedded(networks.form, 4)]):
        with pytest.raises(bs.BluesaneError, match="same form and hidden size"):
            bs.Networks.joined(mismatched)


def test_silenced_keeps_direct_links(networks):
    network = networks[1]
    unmasked, masked = compute_outputs(network.silenced(np.array([[False], [True]]).repeat(network.hidden, axis=1)))
    totals = INPUTS @ network.direct_weights[0] if network.form.direct else np.zeros((5, 2))
    totals += 0 if network.output_bias is None else network.output_bias
    assert unmasked.tolist() == compute_outputs(network)[0].tolist()
    np.testing.assert_allclose(masked, 1 / (1 + np.exp(-totals)), atol=1e-14)
    with pytest.raises(bs.BluesaneError, match="batch of one"):
        networks.silenced(np.zeros((2, network.hidden), bool))


@pytest.mark.parametrize("offset", [0, [0, 3, -1, 0.5]])
def test_behind_takes_raw_inputs(networks, offset):
    scale = np.array([2, -0.5, 0, 1e-3])
    behind = networks.behind(scale, offset)
    np.testing.assert_allclose(compute_outputs(behind), compute_outputs(networks, INPUTS * scale + offset), atol=1e-14)
    assert behind.form == networks.form._replace(bias=networks.form.bias or offset != 0)
    assert networks[1].behind(scale, offset).vectors.tolist() == behind[1].vectors.tolist()


def test_behind_keeps_neurons_shared(rng):
    behind = bs.Networks.from_teams(bs.Form(4, 1), rng.normal(size=(3, 5)), [[0, 1], [2, 1]]).behind(2, 1)
    assert (behind.neurons.shape, behind.teams.tolist()) == ((3, 6), [[0, 1], [2, 1]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("scale", "message"), [([1, 2], "one number, or 4"), (np.nan, "finite"), (1e308, "finite")])
def test_behind_rejects_invalid_map(random_networks, scale, message):
    with pytest.raises(bs.BluesaneError, match=message):
        random_networks(2, 3, 4, scale=10).behind(scale, 0)


@pytest.mark.parametrize("hidden", [3, 9])
def test_embedded_gives_identical_outputs(networks, hidden):
    form = bs.Form(4, 2, "logistic", bias=True, recurrent=True, direct=True)
    larger = networks.embedded(form, hidden)
    assert (larger.form, larger.hidden) == (form, hidden)
    assert compute_outputs(larger).tolist() == compute_outputs(networks).tolist()


@pytest.mark.parametrize(
    ("changes", "hidden", "message"),
    [
        ({"activation": "logistic"}, 3, "activation tanh, not logistic"),
        ({"n_inputs": 5}, 3, "4 inputs, not 5"),
        ({"n_outputs": 1}, 3, "2 outputs, not 1"),
        ({"bias": False}, 3, "a bias"),
        ({"recurrent": False}, 3, "feedback"),
        ({"direct": False}, 3, "direct links"),
        ({}, 2, "3 hidden neurons, where the maximum is 2"),
    ],
)
def test_embedded_names_mismatch(random_networks, changes, hidden, message):
    networks = random_networks(1, 3, 4, 2, bias=True, recurrent=True, direct=True)
    with pytest.raises(bs.BluesaneError, match=message):
        networks.embedded(networks.form._replace(**changes), hidden)

"""Policies with every type of space, and observations for them."""

import numpy as np

import bluesane as bs
from bluesane.networks.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

GRID = MultiDiscrete((Discrete(2), Discrete(3, -1)), (1, 2))
NESTED = Dict((Box((2, 2), "float32"), Tuple((Discrete(3, 5), MultiBinary((2,)), GRID, Box((), "int16")))), ("a", "b"))
SPACES = [None, Box((3,), "float32"), Discrete(4, -2), MultiBinary((2, 2)), GRID, NESTED]


def make_policy(random_networks, space, activation="tanh", recurrent=True, hidden=6, direct=False):
    size = space.size if space else 3
    rng = np.random.default_rng(1)
    return bs.Policy(
        random_networks(1, hidden, size, size, activation, bias=True, recurrent=recurrent, direct=direct),
        input_scale=rng.uniform(0.5, 2, size),
        input_offset=rng.normal(0, 0.2, size),
        output_scale=rng.uniform(3, 4, size),
        output_offset=-2 if activation == "logistic" else 0.1,
        observation_space=space,
        action_space=space,
    )


def sample_value(space, rng):
    return space.decode_action(rng.normal(size=space.size)) if space else rng.normal(size=3)


def flatten_value(value, name):
    """Return each array of a nested value, keyed by its dotted path."""
    if not isinstance(value, dict | tuple):
        return {name: np.asarray(value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {path: leaf for key, part in items for path, leaf in flatten_value(part, f"{name}.{key}").items()}

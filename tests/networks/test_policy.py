import json
import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from policies import NESTED, SPACES, make_policy, sample_value

import bluesane as bs
from bluesane.networks.scaling import make_range_map
from bluesane.networks.spaces import Box, Discrete, OneOf, Text


def test_policy_json_defines_actions(random_networks, rng):
    policy = make_policy(random_networks, None)
    data = {name: np.array(value) for name, value in json.loads(policy.to_json()).items()}
    for _ in range(2):
        hidden = np.zeros(6)
        for observation in rng.normal(size=(20, 3)):
            inputs = observation * data["input_scale"] + data["input_offset"]
            hidden = np.tanh(data["input_weights"] @ inputs + data["bias"] + data["recurrent_weights"] @ hidden)
            action = np.tanh(hidden @ data["output_weights"]) * data["output_scale"] + data["output_offset"]
            np.testing.assert_allclose(policy(observation), action, atol=1e-12)
        policy.reset()


@pytest.mark.parametrize("activation", ["tanh", "logistic"])
@pytest.mark.parametrize(("hidden", "direct"), [(3, False), (3, True), (0, True)])
def test_documented_port_runs_each_version(random_networks, rng, in_scratch, activation, hidden, direct):
    policy = make_policy(random_networks, None, activation, hidden=hidden, direct=direct)
    policy.save("policy.json")
    manual, port = (Path(__file__).parents[2] / "docs/guides/deploy.md").read_text("utf-8"), {"np": np}
    exec(manual[manual.index("import json") : manual.index("assert np.allclose(compute_action(")], port)
    assert (port["data"]["version"], "direct_weights" in port["data"]) == ((2, True) if direct else (1, False))
    loaded, state = bs.load_policy("policy.json"), np.zeros(hidden)
    assert loaded.network.form == policy.network.form
    for observation in rng.normal(size=(5, 3)):
        action, state = port["compute_action"](observation, state)
        assert loaded(observation).tolist() == policy(observation).tolist() == pytest.approx(action, abs=1e-12)


def test_nested_space_has_documented_layout():
    numbers = [1, 2, 3, 4, 0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 7]
    value = {"b": (7, [1, 0], [[1, -1]], 7), "a": [[1, 2], [3, 4]]}
    assert NESTED.encode([value]).tolist() == [numbers]
    np.testing.assert_equal(NESTED.decode_action(np.array(numbers) - 1e-9), value)
    assert OneOf((Discrete(2), Text("ab", 3))).encode([(1, "ba")]).tolist() == [[0, 1, 0, 0, 1, 0, 2]]


@pytest.mark.parametrize("space", SPACES)
def test_policy_round_trips_through_file_and_pickle(random_networks, rng, tmp_path, space):
    policy = make_policy(random_networks, space)
    policy.save(tmp_path / "policy.json")
    copies = bs.load_policy(tmp_path / "policy.json"), pickle.loads(pickle.dumps(policy))
    for observation in [sample_value(space, rng) for _ in range(10)]:
        np.testing.assert_equal([copy(observation) for copy in copies], [policy(observation)] * 2)


def test_load_policy_needs_no_gymnasium(random_networks, tmp_path, python):
    policy = make_policy(random_networks, Discrete(4, -2))
    policy.save(tmp_path / "policy.json")
    code = "import sys; sys.modules['gymnasium'] = None; import bluesane; print(bluesane.load_policy('policy.json')(1))"
    assert python(code) == str(policy(1))


def test_load_policy_reads_windows_encodings(random_networks, tmp_path):
    policy, path = make_policy(random_networks, NESTED), tmp_path / "policy.json"
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text(policy.to_json(), encoding, newline="\r\n")
        assert bs.load_policy(path).to_data() == policy.to_data()


@pytest.mark.parametrize("observation", [2, -3, 0.5, "a"])
def test_policy_rejects_out_of_range_choice(random_networks, observation):
    with pytest.raises(bs.BluesaneError, match="from -2 to 1"):
        make_policy(random_networks, Discrete(4, -2))(observation)


@pytest.mark.parametrize("activation", ["tanh", "logistic"])
def test_range_map_stays_in_bounds(rng, activation):
    low, high = np.sort(rng.normal(size=(2, 500)) * 10.0 ** rng.integers(-3, 4, (2, 500)), axis=0)
    scale, offset = make_range_map(bs.Form(1, 500, activation), low, high)
    for sign, bound in [(1, high), (-1 if activation == "tanh" else 0, low)]:
        reached = np.array([float(sign * Fraction(a) + Fraction(b)) for a, b in zip(scale, offset, strict=True)])
        assert ((low <= reached) & (reached <= high)).all()
        np.testing.assert_allclose(reached, bound, atol=1e-11, rtol=0)


@pytest.mark.parametrize(
    "shape",
    [
        pytest.param({}, marks=pytest.mark.slow),
        {"direct": True},
        pytest.param({"direct": True, "hidden": 0}, marks=pytest.mark.slow),
    ],
)
def test_load_policy_loads_or_rejects_corrupt_file(random_networks, rng, tmp_path, shape):
    text, path, rejected_count = make_policy(random_networks, NESTED, **shape).to_json(), tmp_path / "policy.json", 0
    invalid_values = [
        None,
        [],
        {},
        "x",
        -1,
        10**12,
        10**400,
        1.5,
        float("nan"),
        [[]],
        [10**9] * 50,
        True,
        {"type": "box"},
    ]
    for _ in range(600):
        data = parent = json.loads(text)
        key = rng.choice([*data, *["observation_space", "action_space"] * 8])
        while isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.8:
            parent = parent[key]
            key = rng.choice(list(parent)) if isinstance(parent, dict) else rng.integers(len(parent))
        if rng.random() < 0.2:
            del parent[key]
        else:
            parent[key] = invalid_values[rng.integers(len(invalid_values))]
        path.write_text(json.dumps(data))
        try:
            policy = bs.load_policy(path)
        except bs.BluesaneError:
            rejected_count += 1
        else:
            policy(sample_value(policy.observation_space, rng) if policy.observation_space else np.zeros(NESTED.size))
    assert 400 < rejected_count < 600


def test_policy_rejects_matrix_when_it_has_action_space(random_networks):
    with pytest.raises(bs.BluesaneError, match="one observation at a time"):
        make_policy(random_networks, Box((3,)))(np.zeros((2, 3)))


def test_load_policy_names_remedy_when_path_is_directory(tmp_path):
    with pytest.raises(bs.BluesaneError, match=r"load_run\(path\).policy"):
        bs.load_policy(tmp_path)

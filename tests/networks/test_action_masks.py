import itertools
import pickle

import numpy as np
import pytest
from c_policies import compile_policies, flatten_raw
from policies import flatten_value

import bluesane as bs
from bluesane.networks.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

PAIR = MultiDiscrete((Discrete(2), Discrete(3, 5)), (2,))
GRID = MultiDiscrete((Discrete(2),) * 4, (2, 2))
MIXED = Dict((Box((1,)), Tuple((Discrete(3, -1), MultiBinary((2,))))), ("a", "b"))


def make_identity_policy(actions, **options):
    """Return a policy whose outputs are the tanh of its observation."""
    return bs.Policy(bs.Networks(direct_weights=[np.eye(actions.size)]), action_space=actions, **options)


def test_policy_selects_best_allowed_choice():
    policy = make_identity_policy(Discrete(4, 10))
    sums = [0.2, 0.9, -50, 0.5]
    for mask in list(itertools.product([0, 1], repeat=4))[1:]:
        assert policy(sums, action_mask=mask) == 10 + max(np.flatnonzero(mask), key=sums.__getitem__)


@pytest.mark.parametrize(
    ("actions", "mask", "expected"),
    [
        (PAIR, np.array([1, 0, 1, 1, 0], np.float32), [0, 6]),
        (PAIR, ([True, False], np.array([1, 1, 0], np.int8)), [0, 6]),
        (PAIR, (None, [1, 0, 0]), [1, 5]),
        (GRID, (([1, 0], [1, 1]), ([0, 1], [1, 0])), [0, 1, 1, 0]),
        (GRID, np.array([[1, 0], [1, 1], [0, 1], [1, 0]]), [0, 1, 1, 0]),
        (MultiBinary((3,)), [0, 1, 1, 0, 1, 1], [1, 0, 1]),
        (MIXED, {"a": None, "b": ([1, 1, 0], [[1, 0], [1, 1]])}, [0, 0, 0, 1]),
        (MIXED, {"b": [1, 1, 0, 1, 0, 1, 1]}, [0, 0, 0, 1]),
    ],
)
def test_policy_accepts_flat_and_nested_masks(actions, mask, expected):
    action = make_identity_policy(actions)(np.arange(actions.size) / 10, action_mask=mask)
    assert flatten_raw(action).tolist() == expected


@pytest.mark.parametrize(
    ("actions", "mask", "cause"),
    [
        (Discrete(3), [1, 1], "must have 3 flags, one for each option, got 2"),
        (Discrete(3), [0, 0, 0], "allows no action"),
        (Discrete(3), [0, 1, 2], "1 for each allowed action"),
        (Discrete(3), [0, -np.inf, 0], "1 for each allowed action"),
        (Discrete(3), [1, np.nan, 0], "1 for each allowed action"),
        (Discrete(3), [[1], [0, 1]], "1 for each allowed action"),
        (Discrete(3), "101", "1 for each allowed action"),
        (PAIR, [1, 1, 0, 0, 0], "allows no action"),
        (PAIR, ([1, 1, 1], [1, 1]), "must have 2 flags"),
        (PAIR, ([1, 1],), "or have 2 parts, got 1"),
        (MultiBinary((2,)), [1, 0], "two for each bit"),
        (MIXED, {"c": [1]}, "keys among"),
        (Box((2,)), [1, 1], "needs discrete actions"),
    ],
)
def test_policy_rejects_invalid_mask_and_keeps_state(random_networks, actions, mask, cause):
    policy = bs.Policy(random_networks(1, 3, 1, actions.size, recurrent=True), action_space=actions)
    with pytest.raises(bs.BluesaneError, match=cause):
        policy([1.0], action_mask=mask)
    assert policy._activate([1.0]).tolist() == policy.network.network()([1.0]).tolist()


def test_policy_warns_once_when_mask_is_omitted(caplog):
    policy = make_identity_policy(Discrete(2), action_mask_source="argument")
    assert policy([0, 1], action_mask=[1, 0]) == 0
    assert caplog.messages == []
    assert [policy([0, 1]), policy([0, 1])] == [1, 1]
    assert ["trained with action masks" in message for message in caplog.messages] == [True]


def make_observing_policy(random_networks):
    observations = Dict((Box((2,)), MultiBinary((7,))), ("a", "action_mask"))
    network = random_networks(1, 4, observations.size, MIXED.size)
    return bs.Policy(network, observation_space=observations, action_space=MIXED, action_mask_source="observation")


def test_policy_stores_mask_source_in_version_3(random_networks, tmp_path):
    policy = make_observing_policy(random_networks)
    policy.save(tmp_path / "policy.json")
    assert policy.to_data()["version"] == 3
    for copy in (bs.load_policy(tmp_path / "policy.json"), pickle.loads(pickle.dumps(policy))):
        assert copy.action_mask_source == "observation"


def test_policy_combines_observed_mask_with_argument(random_networks):
    policy = make_observing_policy(random_networks)
    observation = {"a": [0, 0], "action_mask": [1, 1, 0, 1, 0, 1, 1]}
    assert flatten_raw(policy(observation, action_mask=[0, 1, 1, 1, 1, 0, 1])["b"]).tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("observations", "source", "cause"),
    [
        (None, "info", "action_mask_source"),
        (None, "observation", "a dict with the key 'action_mask'"),
        (Dict((Discrete(2),), ("action_mask",)), "observation", "must have 2 flags for these actions, got 1"),
    ],
)
def test_policy_rejects_unusable_mask_source(observations, source, cause):
    with pytest.raises(bs.BluesaneError, match=cause):
        make_identity_policy(Discrete(2), observation_space=observations, action_mask_source=source)


def sample_mixed_mask(rng):
    """Return a flat mask for MIXED, with at least one option in each group."""
    return np.concatenate([np.maximum(rng.permutation(np.eye(n)[0]), rng.random(n) < 0.3) for n in (3, 2, 2)]).astype(
        "i1"
    )


@pytest.mark.parametrize("float32", [False, True])
@pytest.mark.parametrize("export", ["c", "onnx"])
def test_exports_obey_masks(random_networks, rng, tmp_path, export, float32):
    policies = [
        bs.Policy(random_networks(1, 4, 2, MIXED.size), action_space=MIXED, action_mask_source="argument"),
        make_observing_policy(random_networks),
    ]
    if export == "c":
        exported = compile_policies(policies, tmp_path, float32)
    else:
        exported = [load_onnx_actor(policy, tmp_path / "policy.onnx", float32) for policy in policies]
    for _ in range(30):
        vector = rng.normal(size=2).astype(np.float32 if float32 else np.float64)
        mask = sample_mixed_mask(rng)
        arguments = [(vector, mask), ({"a": vector, "action_mask": mask}, None)]
        for policy, actor, pair in zip(policies, exported, arguments, strict=True):
            _, choice, first_bit, second_bit = action = actor(*pair)
            assert mask[[int(1 + choice), int(3 + first_bit), int(5 + second_bit)]].all()
            np.testing.assert_allclose(action, flatten_raw(policy(*pair)), atol=1e-5)


def load_onnx_actor(policy, path, float32):
    pytest.importorskip("onnx")
    policy.save_onnx(path, float32=float32)
    session = pytest.importorskip("onnxruntime").InferenceSession(path)

    def select_action(observation, mask):
        feed = flatten_value(observation, "observation") | ({} if mask is None else {"action_mask": mask})
        return flatten_raw(tuple(session.run(None, {name: value[None] for name, value in feed.items()})))

    return select_action

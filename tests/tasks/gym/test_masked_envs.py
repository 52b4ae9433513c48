import numpy as np
import pytest
from c_policies import compile_policies
from environments import Dock, gym

import bluesane as bs
from bluesane.storage.plan_serialization import deserialize_task, serialize_component

TAXI = f"Taxi-v{gym.envs.registration.find_highest_version(None, 'Taxi')}"


class Doors(gym.Env):
    """Two of four doors are open, and the reward is the door's index. A closed door raises an exception."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Discrete(4)

    def __init__(self, source="info", first_masked_step=0, length=5):
        self.source = source
        self.first_masked_step = first_masked_step
        self.length = length
        if source == "observation":
            parts = {"action_mask": gym.spaces.MultiBinary(4), "value": self.observation_space}
            self.observation_space = gym.spaces.Dict(parts)
        if source == "method":
            self.action_masks = lambda: self.mask.astype(bool).tolist()

    def observe(self):
        is_masked = self.step_count >= self.first_masked_step
        self.mask = np.roll(np.int8([1, 1, 0, 0]), self.start + self.step_count) if is_masked else np.ones(4, np.int8)
        if self.step_count == self.length:
            self.mask *= 0  # as in a game that is over
        value = np.array([self.start / 4])
        observation = {"action_mask": self.mask, "value": value} if self.source == "observation" else value
        return observation, {"action_mask": self.mask} if self.source == "info" and is_masked else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start = int(self.np_random.integers(4))
        self.step_count = 0
        return self.observe()

    def step(self, action):
        assert self.mask[action], "the door is closed"
        self.step_count += 1
        observation, info = self.observe()
        return observation, float(action), self.step_count == self.length, False, info


class LenientDoors(Doors):
    def step(self, action):
        self.mask[:] = 1
        return super().step(action)


def make_constant_network(task):
    """Return a network that prefers a higher index."""
    return bs.Networks(direct_weights=np.zeros((1, task.n_inputs, 4)), output_bias=[[0, 0.1, 0.2, 0.3]])


@pytest.mark.parametrize("max_steps", [None, 5])
@pytest.mark.parametrize("source", ["info", "method", "observation"])
def test_gym_task_takes_best_allowed_action(source, max_steps):
    task = bs.GymTask(lambda: gym.wrappers.TransformReward(Doors(source, length=4), float), max_steps=max_steps)
    network = make_constant_network(task)
    assert task.step_limit >= 5
    assert task.evaluate(network).tolist() == [1 + 2 + 3 + 3]
    assert task.policy(network).action_mask_source == ("observation" if source == "observation" else "argument")


def test_evolve_and_evaluate_obey_masks():
    task = bs.GymTask(Doors, options={"source": "observation"})
    policy = bs.evolve(task, seed=1, generations=2, threads=1).policy
    assert bs.evaluate(policy, task, episodes=5).mean > 0
    for door, mask in enumerate(np.eye(4)):
        assert policy({"action_mask": mask, "value": [0]}) == door


def test_gym_task_detects_masks_that_reset_lacks():
    task = bs.GymTask(Doors, options={"first_masked_step": 1})
    assert task.evaluate(make_constant_network(task)).tolist() == [3 + 9]


def test_gym_task_requires_setting_when_masks_start_late():
    task = bs.GymTask(LenientDoors, options={"first_masked_step": 200, "length": 204})
    network = make_constant_network(task)
    with pytest.raises(bs.BluesaneError, match="set action_masks=True"):
        task.evaluate(network)
    assert task.replace(action_masks=True).evaluate(network).tolist() == [200 * 3 + 9]
    assert task.replace(action_masks=False).evaluate(network).tolist() == [204 * 3]


def test_gym_task_reports_invalid_mask_with_remedy():
    class ShortMask(LenientDoors):
        def action_masks(self):
            return [1, 1]

    task = bs.GymTask(ShortMask)
    network = make_constant_network(task)
    with pytest.raises(bs.BluesaneError, match=r"must have 4 flags.*set action_masks=False"):
        task.evaluate(network)
    task = task.replace(action_masks=False)
    assert task.evaluate(network).tolist() == [15]
    assert task.policy(network).action_mask_source is None


def test_gym_task_rejects_masks_when_actions_are_continuous():
    with pytest.raises(bs.BluesaneError, match="action_masks=True needs discrete actions"):
        bs.GymTask(Dock, action_masks=True)


def make_vector_doors(num_envs, source, autoreset_mode, has_masks):
    def make_env():
        return UnevenDoors(source) if has_masks else UnevenDoors("none")

    env = gym.vector.SyncVectorEnv([make_env] * num_envs, autoreset_mode=autoreset_mode)
    if source == "method":
        env.action_masks = lambda: env.call("action_masks")
    return env


class UnevenDoors(Doors):
    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = 2 + self.start
        return result


@pytest.mark.parametrize(
    ("source", "autoreset_mode", "has_masks"),
    [("info", "NextStep", True), ("info", "Disabled", True), ("method", "SameStep", True), ("info", "NextStep", False)],
)
def test_vector_entry_point_obeys_masks(monkeypatch, random_networks, source, autoreset_mode, has_masks):
    def make_vector_env(num_envs, **_):
        return make_vector_doors(num_envs, source, autoreset_mode, has_masks)

    spec = gym.envs.registration.EnvSpec(
        "Doors-v0", UnevenDoors, max_episode_steps=9, kwargs={"source": source}, vector_entry_point=make_vector_env
    )
    monkeypatch.setitem(gym.registry, spec.id, spec)
    task = bs.GymTask(spec.id)
    networks = random_networks(6, 2, 1, 4, bias=True)
    assert (task._vector_runner is not None) == has_masks
    np.testing.assert_array_equal(task.evaluate(networks), task.replace(vector=False).evaluate(networks))


@pytest.mark.parametrize("runtime", ["python", "c", "onnx"])
def test_taxi_policy_takes_no_masked_action(random_networks, tmp_path, runtime):
    task = bs.GymTask(TAXI)
    network = random_networks(1, 3, 500, 6, scale=3)
    policy = compute_action = bs.Policy.from_data(task.policy(network).to_data())
    if runtime == "c":
        (compute_action,) = compile_policies([policy], tmp_path)
    elif runtime == "onnx":
        pytest.importorskip("onnx")
        policy.save_onnx(tmp_path / "policy.onnx")
        session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "policy.onnx")

        def compute_action(state, mask):
            return session.run(None, {"observation": [state], "action_mask": mask[None]})[0]

    taxi = gym.make(TAXI).unwrapped
    for state in range(500):
        mask = taxi.action_mask(state)
        action = int(np.ravel(compute_action(state, mask))[0])
        assert mask[action]
        assert action == policy(state, action_mask=mask)


@pytest.mark.parametrize("is_given", [False, True])
def test_saved_task_ignores_masks_when_it_lacks_setting(is_given):
    task = bs.GymTask(TAXI)
    data = serialize_component(task)
    assert deserialize_task(data, trusted=True).action_masks
    del data["settings"]["action_masks"]
    assert not deserialize_task(data, trusted=True, task=task if is_given else None).action_masks

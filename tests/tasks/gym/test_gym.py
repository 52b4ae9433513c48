import json
import pickle
import threading

import numpy as np
import pytest
from environments import CLIFF, run_plain_episode

import bluesane as bs
from bluesane.registry.components import TASKS

gym = pytest.importorskip("gymnasium")
spaces = gym.spaces
UNIT_BOX = spaces.Box(-1, 1, (1,))


class StrictEnv(gym.Env):
    """Gives random observations, asserts valid actions and seeds, and never ends."""

    def __init__(self, observations=UNIT_BOX, actions=UNIT_BOX):
        self.observation_space, self.action_space = pickle.loads(pickle.dumps((observations, actions)))

    def reset(self, *, seed=None, options=None):
        assert type(seed) is int
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        numbers = spaces.flatten(self.action_space, action)
        return self.observation_space.sample(), numbers @ np.arange(1.0, len(numbers) + 1), False, False, {}


def assert_matches_plain_loop(task, env, networks):
    policies = [bs.Policy.from_data(json.loads(task.policy(networks[i]).to_json())) for i in range(len(networks))]
    expected = [
        [run_plain_episode(env, policy, seed, task.step_limit) for seed in task.make_episode_seeds(3)]
        for policy in policies
    ]
    np.testing.assert_allclose(task.evaluate(networks, seed=3), np.mean(expected, axis=1), rtol=1e-12)


@pytest.mark.parametrize(
    "name",
    ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Blackjack-v1", CLIFF, "bluesane/RandomStartPole-v0"],
)
def test_fitness_is_mean_return_of_saved_policy(random_networks, name):
    task = bs.GymTask(name, max_steps=30)
    networks = random_networks(8, 3, task.n_inputs, task.n_outputs, bias=True, recurrent=True)
    assert_matches_plain_loop(pickle.loads(pickle.dumps(task)), gym.make(name), networks)


ACTION_SPACES = [
    spaces.Box(np.array([[-np.inf, 2, 0.1]]), np.array([[np.inf, np.inf, 0.7]]), dtype=np.float64),
    spaces.Box(0, 255, (2, 2), np.uint8),
    spaces.Discrete(3, start=-7),
    spaces.MultiDiscrete([[2, 3]], np.int32, start=[[1, -1]]),
    spaces.MultiBinary([2, 2]),
    spaces.Dict([("z", spaces.Discrete(2)), ("a", spaces.Tuple([UNIT_BOX, spaces.MultiBinary(2)]))]),
]
OBSERVATION_ONLY_SPACES = [spaces.Text(4), spaces.OneOf([UNIT_BOX, spaces.Discrete(3)]), spaces.Box(3, 3, ())]


@pytest.mark.filterwarnings("ignore:.*Box")
@pytest.mark.parametrize(
    "pair", [*zip(ACTION_SPACES, ACTION_SPACES, strict=True), *((space, UNIT_BOX) for space in OBSERVATION_ONLY_SPACES)]
)
@pytest.mark.parametrize("activation", ["tanh", "logistic"])
def test_task_supports_each_space(random_networks, pair, activation):
    task = bs.GymTask(lambda: StrictEnv(*pair), max_steps=4)
    assert task.n_outputs == spaces.flatdim(pair[1])
    networks = random_networks(4, 3, task.n_inputs, task.n_outputs, activation, scale=10)
    assert_matches_plain_loop(task, StrictEnv(*pair), networks)


def test_nested_discrete_keeps_dtype(random_networks):
    choice = spaces.Discrete(3, start=-1, dtype=np.int8)
    space = spaces.Dict(a=choice, b=spaces.Tuple([UNIT_BOX, choice]))
    task = bs.GymTask(lambda: StrictEnv(space, space), max_steps=4)
    networks = random_networks(4, 3, task.n_inputs, task.n_outputs, scale=10)
    assert_matches_plain_loop(task, StrictEnv(space, space), networks)
    action = task.policy(networks[0])(space.sample())
    assert action in space
    assert action["a"].dtype == action["b"][1].dtype == np.int8


def test_dict_space_ignores_key_order():
    items = [("z", spaces.Discrete(2)), ("a", UNIT_BOX)]
    first, second = (bs.GymTask(StrictEnv(spaces.Dict(order))) for order in (items, items[::-1]))
    assert first.observation_space == second.observation_space


def test_input_map_scales_bounded_and_unbounded_observations():
    rng, huge = np.random.default_rng(0), np.finfo(np.float32).max
    space = spaces.Box(np.float32([10, -np.inf, -huge, 0]), np.float32([30, np.inf, huge, np.inf]))

    def draw(_):
        return np.array([rng.uniform(10, 30), rng.normal(0, 1e-3), rng.normal(0, 500), rng.normal(1e4, 10)])

    scale, offset = bs.GymTask(lambda: gym.wrappers.TransformObservation(StrictEnv(), draw, space)).input_map
    inputs = np.array([draw(None) for _ in range(500)]) * scale + offset
    assert (scale[0], offset[0]) == (0.2, -4)
    assert (abs(inputs.mean(axis=0)) < 0.7).all()
    assert (abs(np.log2(inputs.std(axis=0))) < 0.7).all()


def test_goal_is_dropped_when_episodes_are_shortened():
    result = bs.evolve("gym:MountainCar-v0", "blue-cma", settings={"max_steps": 30}, seed=0, generations=1)
    assert (result.fitness, result.solved) == (-30, False)
    assert bs.GymTask(gym.make("MountainCar-v0"), max_steps=30).goal is None
    assert bs.GymTask("MountainCar-v0", max_steps=200).goal == -110
    assert bs.GymTask("MountainCar-v0", goal=-20).replace(max_steps=30).goal == -20


def test_replace_recomputes_defaults():
    task = bs.GymTask("gym:CartPole-v1")
    assert (task.episodes, task.goal) == (2, 475)
    assert task.replace(noisy=False).episodes == 1
    assert task.replace(env="Acrobot-v1").goal == -100


def test_task_uses_instance_unchanged(random_networks):
    env, networks = gym.make("CartPole-v1"), random_networks(4, 3, 4, 2)
    env.unwrapped.length = 2.0
    task = bs.GymTask(env, max_steps=60)
    task.evaluate(networks)
    assert_matches_plain_loop(task, env, networks)
    env.unwrapped.connection = threading.Lock()
    for source in (env, lambda: env):
        assert_matches_plain_loop(bs.GymTask(source, max_steps=60), env, networks)


def test_vector_entry_point_gives_same_scores(monkeypatch):
    plain, vector = bs.GymTask("CartPole-v1", vector=False), bs.GymTask("CartPole-v1")
    networks = bs.SANE(neurons=400, teams=400).start(4, 2, seed=0).ask()
    expected = plain.measure(networks, 7, 1)
    vector.measure(networks[:6], 7, 1)  # compares the vector environment with the scalar one
    monkeypatch.delattr(gym.envs.classic_control.CartPoleEnv, "step")
    scores = vector.measure(networks, 7, 1)
    np.testing.assert_equal(scores[:3], expected[:3])
    np.testing.assert_allclose(scores.moments, expected.moments, rtol=1e-12)


@pytest.mark.parametrize("mode", [*gym.vector.AutoresetMode, "fixed seed"])
def test_vector_env_is_used_when_seeded_by_lane(random_networks, monkeypatch, mode):
    class FixedSeedVectorEnv(gym.vector.SyncVectorEnv):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=0)

    def make(num_envs, **_):
        factories = [lambda: gym.make("FrozenLake-v1")] * num_envs
        return (
            FixedSeedVectorEnv(factories)
            if mode == "fixed seed"
            else gym.vector.SyncVectorEnv(factories, autoreset_mode=mode)
        )

    spec = gym.envs.registration.EnvSpec("Lake-v0", gym.spec("FrozenLake-v1").entry_point, vector_entry_point=make)
    monkeypatch.setitem(gym.registry, "Lake-v0", spec)
    task, networks = bs.GymTask("Lake-v0", max_steps=50), random_networks(5, 3, 16, 4, recurrent=True)
    np.testing.assert_equal(task.measure(networks, 0, 1)[:3], task.replace(vector=False).measure(networks, 0, 1)[:3])
    assert (task._vector_runner is None) == (mode == "fixed seed")


@pytest.mark.parametrize("algorithm", ["bluesane", pytest.param("blue-cma", marks=pytest.mark.slow)])
def test_cli_solves_cartpole(cli, tmp_path, algorithm):
    _, output, _ = cli("run", "gym:CartPole-v1", "-a", algorithm, "--seed", 1, "--json", "--out", tmp_path / "run")
    assert json.loads(output)["solved"]
    policy, env = bs.load_policy(tmp_path / "run/policy.json"), gym.make("CartPole-v1")
    assert np.mean([run_plain_episode(env, policy, seed, 500) for seed in range(10)]) > 450


def test_evolve_accepts_instance_or_factory():
    def make():
        return gym.make("Pendulum-v1", max_episode_steps=3)

    histories = [bs.evolve(env, "blue-cma", seed=0, generations=2).history for env in (make, make(), bs.GymTask(make))]
    assert histories[0] == histories[1] == histories[2]


def test_history_is_unchanged_by_resume_and_workers(tmp_path):
    task = bs.GymTask("Pendulum-v1", max_steps=5)
    uninterrupted = bs.evolve(task.replace(jobs=2), "blue-cma", seed=0, generations=4)
    bs.evolve(task, "blue-cma", seed=0, generations=2, out=tmp_path)
    assert bs.resume(tmp_path, generations=4).history == uninterrupted.history


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPol-v1", "CartPole"),
        ("", "cannot make"),
        (3, "expected a Gymnasium id"),
        (StrictEnv(spaces.Sequence(UNIT_BOX)), "TransformObservation"),
        (StrictEnv(UNIT_BOX, spaces.Text(3)), "TransformAction"),
        (gym.wrappers.TransformObservation(StrictEnv(), lambda x: x * np.nan, None), "NaN"),
        (gym.wrappers.TransformObservation(StrictEnv(), lambda x: [1, 2], None), "does not fit"),
        (gym.wrappers.TransformReward(StrictEnv(), lambda x: None), "reward must be one number"),
    ],
)
def test_invalid_env_error_gives_remedy(env, message):
    with pytest.raises(bs.BluesaneError, match=message):
        bs.evolve(bs.GymTask(env), seed=0, generations=1)


@pytest.mark.filterwarnings("ignore:.*Box")
@pytest.mark.parametrize("name", TASKS)
def test_cart_pole_envs_pass_env_checker(name):
    from gymnasium.utils.env_checker import check_env

    from bluesane.envs import get_environment_id

    check_env(gym.make(get_environment_id(name)).unwrapped)


@pytest.mark.parametrize(
    ("name", "identifier"),
    [("esp-java", "EspJava"), ("double-pole-damping", "DoublePoleDamping"), ("thesis", "Thesis")],
)
def test_cart_pole_env_return_equals_task_fitness(name, identifier):
    result = bs.evolve(name, "blue-cma", seed=1, max_evaluations=3000, settings={"max_steps": 300})
    env = gym.make(f"bluesane.envs:bluesane/{identifier}-v0", max_steps=300)
    assert run_plain_episode(env, result.policy, 0, 10**6) == pytest.approx(result.fitness, rel=1e-9)
    assert env.reset(options={"state": [1, 0, 0, 0, 0, 0]})[0][0] == 1


def test_resume_keeps_explicit_setting_equal_to_default(tmp_path):
    settings = {"noisy": False, "episodes": 2, "goal": 1e9}
    uninterrupted = bs.evolve("gym:CartPole-v1", "blue-cma", settings=settings, seed=0, generations=2)
    bs.evolve("gym:CartPole-v1", "blue-cma", settings=settings, seed=0, generations=1, out=tmp_path)
    assert bs.resume(tmp_path, generations=2).history == uninterrupted.history


@pytest.mark.parametrize(
    ("observations", "settings", "has_bias"),
    [
        (spaces.Discrete(16), {}, False),
        (spaces.Discrete(16), {"bias": True}, True),
        (spaces.MultiBinary(16), {}, False),
        (spaces.Tuple([spaces.Discrete(16), spaces.Box(-1, 1, (10,))]), {}, False),
        (spaces.Tuple([spaces.Discrete(16), spaces.Box(-1, 1, (11,))]), {}, True),
    ],
)
def test_cma_starts_with_bias_only_when_continuous_inputs_are_many(observations, settings, has_bias, tmp_path):
    task = bs.GymTask(StrictEnv(observations), max_steps=3, test_episodes=4)
    population = bs.Run(bs.make_plan(task, "cma", settings=settings), seed=0).population
    assert (population.ask().form.bias, population.awaits_bias) == (has_bias, not has_bias)
    bs.evolve(task, "cma", settings=settings, seed=0, generations=2, out=tmp_path)
    expected = bs.evolve(task, "cma", settings=settings, seed=0, generations=4)
    assert bs.resume(tmp_path, task=task, generations=4).history == expected.history

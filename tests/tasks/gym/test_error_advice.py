"""Each test provokes an error, follows its advice, and runs the result."""

import pickle
import re
import warnings

import cloudpickle
import numpy as np
import pytest
from environments import Dock, gym, make_dock

import bluesane as bs

spaces = gym.spaces
BOX = spaces.Box(-1, 1, (1,), np.float64)
ZERO = np.zeros(1)


class NoteSpace(spaces.Space):
    """Gymnasium cannot flatten it."""


class AngleSpace(spaces.Space):
    """Gymnasium can flatten it."""

    is_np_flattenable = True


spaces.flatten_space.register(AngleSpace, lambda space: BOX)
spaces.flatten.register(AngleSpace, lambda space, value: np.array([value]))


def get_error(source, **settings):
    with pytest.raises(bs.BluesaneError) as raised:
        assert_runs(source, **settings)
    return str(raised.value)


def assert_runs(source, **settings):
    task = bs.GymTask(source, max_steps=3, episodes=1, test_episodes=2, **settings)
    assert np.isfinite(bs.evolve(task, seed=0, generations=1).fitness)


@pytest.mark.parametrize(
    ("space", "observation", "path", "expected_wrappers"),
    [
        (spaces.Dict(a=BOX, b=NoteSpace()), {"a": ZERO, "b": "up"}, "['b']", "Filter Transform"),
        (spaces.Dict(a=BOX, b=spaces.Dict()), {"a": ZERO, "b": {}}, "['b']", "Filter Transform"),
        (spaces.Tuple([spaces.Sequence(BOX), BOX]), ((), ZERO), "[0]", "Filter Transform"),
        (spaces.Dict(a=BOX, b=spaces.Tuple([BOX, NoteSpace()])), {"a": ZERO, "b": ()}, "['b'][1]", "Filter Transform"),
        (spaces.Dict(a=spaces.Dict(b=BOX, c=NoteSpace())), {}, "['a']['c']", "Transform"),
        (spaces.Dict({1: BOX, 2: NoteSpace()}), {}, "[2]", "Transform"),
        (spaces.Sequence(BOX), (), "", "Transform"),
        (spaces.Graph(BOX, None), None, "", "Transform"),
        (spaces.Tuple([]), (), "", "Transform"),
        (AngleSpace(), 0.5, "", "Flatten"),
        (spaces.Dict(a=BOX, b=AngleSpace()), {"a": ZERO, "b": 0.5}, "['b']", "Flatten"),
    ],
)
def test_suggested_observation_wrappers_work(space, observation, path, expected_wrappers):
    make_env = make_dock(observation_space=space, observe=lambda env: observation)
    message = get_error(make_env)
    assert message.startswith(f"observation_space{path} is ")
    calls = re.findall(r"\w+Observation\(.*?\)", message)
    assert [call.partition("Observation")[0] for call in calls] == expected_wrappers.split()
    for call in calls:
        names = {"env": make_env(), "func": lambda _: ZERO, "observation_space": BOX}
        assert_runs(eval(f"gym.wrappers.{call}", {"gym": gym}, names))


class EzPickleDock(Dock, gym.utils.EzPickle):
    steps_taken = property(lambda env: 0, lambda env, count: None)  # a copy would lose the count

    def __init__(self, action_space=BOX):
        Dock.__init__(self)
        gym.utils.EzPickle.__init__(self, action_space)
        self.action_space = action_space


@pytest.mark.parametrize(
    ("space", "new_space"),
    [
        (spaces.Text(3), BOX),
        (NoteSpace(), spaces.Discrete(2)),
        (spaces.Dict(a=spaces.OneOf([BOX])), spaces.MultiDiscrete([2])),
        (spaces.Sequence(BOX), spaces.MultiBinary(1)),
    ],
)
def test_suggested_action_wrapper_works(space, new_space):
    env = EzPickleDock(space)
    assert "TransformAction(env, func, action_space)" in get_error(env)
    wrapped = gym.wrappers.TransformAction(env, np.atleast_1d, new_space)
    assert_runs(pickle.loads(cloudpickle.dumps(bs.GymTask(wrapped))).env)


@pytest.mark.parametrize("as_factory", [False, True])
def test_vector_env_error_suggests_id_or_factory(as_factory):
    env = gym.make_vec("CartPole-v1", 2, "sync")
    assert "pass its id, or a function that makes one" in get_error((lambda: env) if as_factory else env)
    assert env.closed == as_factory
    assert_runs(env.spec.id)
    assert_runs(lambda: gym.make(env.spec.id))


@pytest.mark.parametrize(
    ("method", "old_method", "advice"),
    [
        ("reset", lambda env: Dock.reset(env)[0], "reset(self, *, seed=None, options=None)"),
        ("reset", lambda env, seed=None: Dock.reset(env, seed=seed), "reset(self, *, seed=None, options=None)"),
        ("reset", lambda env, **options: Dock.reset(env, **options)[0], "return (observation, info)"),
        ("step", lambda env, action: Dock.step(env, action)[:4], "(observation, reward, terminated, truncated, info)"),
    ],
)
def test_old_api_error_names_method_to_port(method, old_method, advice):
    env = make_dock(**{method: old_method})()
    assert advice in get_error(gym.wrappers.TimeLimit(env, 3))
    setattr(type(env), method, getattr(Dock, method))
    assert_runs(env)


class PlainEnv:
    observation_space = action_space = BOX

    def reset(self, *, seed=None, options=None):
        return ZERO, {}

    def step(self, action):
        return ZERO, 1.0, True, False, {}


def test_plain_class_error_suggests_subclassing():
    assert "subclass gymnasium.Env" in get_error(PlainEnv())
    assert_runs(type("PortedEnv", (PlainEnv, gym.Env), {}))


@pytest.mark.parametrize(
    "methods",
    [{}, {"seed": lambda env, seed: None, "reset": lambda env: ZERO, "step": lambda env, _: (ZERO, 1.0, True, {})}],
)
def test_suggested_shimmy_adapter_works(methods):
    with warnings.catch_warnings(action="ignore"):
        old_gym = pytest.importorskip("gym")
        shimmy = pytest.importorskip("shimmy")
    box = old_gym.spaces.Box(-1, 1, (1,), np.float64)
    env = type("OldEnv", (PlainEnv, old_gym.Env), {"observation_space": box, "action_space": box, **methods})()
    assert_runs(eval(get_error(env).partition("wrap it in ")[2], {"shimmy": shimmy, "env": env}))


def test_missing_space_error_suggests_gymnasium_space():
    assert "action_space must be one of gymnasium.spaces, got None" in get_error(make_dock(action_space=None))
    assert_runs(make_dock(action_space=BOX))


def test_stateful_wrapper_error_suggests_removal():
    env = gym.wrappers.NormalizeObservation(Dock())
    count = env.obs_rms.count
    assert "Remove it" in get_error(env)
    assert env.obs_rms.count == count
    assert_runs(env.env)


def test_options_error_suggests_id_or_factory():
    assert "give an id or a function" in get_error(Dock(), options={"thrust": 1})
    assert_runs(Dock, options={"thrust": 1})
    assert_runs("Pendulum-v1", options={"g": 1})


def test_huge_bounds_error_suggests_action_reach():
    make_env = make_dock(action_space=spaces.Box(-1e6, 1e6, (1,)))
    assert "set action_reach" in get_error(make_env)
    assert_runs(make_env, action_reach=2)


def test_pickling_error_suggests_factory(random_networks):
    def make_env():
        env = EzPickleDock()
        env.thrust = 0.9
        return env

    task = bs.GymTask(make_env())
    with pytest.raises(pickle.PicklingError, match="pass a function that creates it"):
        cloudpickle.dumps(task)
    networks = random_networks(2, 2, 1)
    actual = pickle.loads(cloudpickle.dumps(bs.GymTask(make_env))).evaluate(networks)
    np.testing.assert_array_equal(actual, task.evaluate(networks))


@pytest.mark.parametrize(("task", "keyword"), [("gym:Pendulum-v1", "g"), ("gym:FrozenLake-v1", "is_slippery")])
def test_suggested_keyword_value_works(cli, task, keyword):
    arguments = "run", task, "--generations", 1, "--set", "max_steps=2", "--set"
    value = re.search("such as (.*), got", cli(*arguments, f"env.{keyword}=abc")[2])[1]
    assert cli(*arguments, f"env.{keyword}={value}")[0] == 0

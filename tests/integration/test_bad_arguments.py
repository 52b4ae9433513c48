"""Tests of how the Python interface handles invalid arguments and user-defined subclasses."""

import dataclasses
import json
import math

import numpy as np
import pytest

import bluesane as bs


def sum_weights(self, networks, seed, threads):
    return bs.Scores(networks.rows.sum(axis=(1, 2)))


def make_user_task(**attributes):
    return type("UserTask", (bs.Task,), {"n_inputs": 3, "n_outputs": 1, "measure": sum_weights} | attributes)()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": bs.ESP}, r"write ESP\(\)"),
        ({"algorithm": bs.SizeBlueprint()}, "of type Algorithm"),
        ({"blueprints": bs.SizeBlueprint}, r"write SizeBlueprint\(\)"),
        ({"blueprints": [bs.SizeBlueprint]}, r"write SizeBlueprint\(\)"),
        ({"blueprints": "size"}, "Blueprint, got 'size'"),
        ({"settings": "hidden=3"}, "must be a dict"),
        ({"settings": {"hidden": "3"}}, "hidden must be a number"),
        ({"max_evaluations": 10}, "one generation takes 201"),
    ],
)
def test_evolve_rejects_invalid_argument(arguments, message):
    with pytest.raises(bs.BluesaneError, match=message):
        bs.evolve("single-pole", **arguments)


def test_constructors_reject_wrong_type(random_networks):
    with pytest.raises(bs.BluesaneError, match="make_plan"):
        bs.Run("single-pole")
    with pytest.raises(bs.BluesaneError, match=r"networks\[0\]"):
        bs.Policy(random_networks(1, 2, 3).network())


def test_make_plan_accepts_single_blueprint():
    blueprint = bs.GrowthBlueprint()
    assert bs.make_plan("single-pole", blueprints=blueprint).blueprints == (blueprint,)


def test_network_index_follows_list_semantics(random_networks):
    networks = random_networks(3, 2, 1)
    assert networks.network(-1)([0.5]) == networks.network(2)([0.5]) != networks.network(0)([0.5])
    with pytest.raises(IndexError, match="index 3 is out of range for a batch of 3"):
        networks.network(3)


def test_cart_pole_step_accepts_policy_action():
    task = bs.CartPole()
    state = np.zeros(6)
    assert task.step(state, np.array([2.5]))[0].tolist() == task.step(state, 2.5)[0].tolist()


@pytest.mark.filterwarnings("ignore:.*masked element")
@pytest.mark.parametrize(("value", "cause"), [(10**400, "too large"), (np.ma.masked, "NaN")], ids=["huge", "masked"])
def test_fitness_is_rejected_when_not_convertible_to_float(value, cause):
    with pytest.raises(bs.BluesaneError, match=cause):
        bs.evolve(bs.FunctionTask(lambda network: value, 1, 1), generations=1)


def test_masked_fitness_of_batch_is_rejected():
    task = bs.FunctionTask(lambda networks: np.ma.masked_equal(np.arange(len(networks)), 1), 1, 1, batch=True)
    with pytest.raises(bs.BluesaneError, match="network 1 is NaN"):
        bs.evolve(task, generations=1)


# Subclasses of Task


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"n_inputs": property()}, "must set n_inputs"),
        ({"episodes": 0}, "episodes must be at least 1"),
        ({"goal": "high"}, "goal must be a number"),
        ({"measure": lambda *_: np.zeros(200)}, r"Scores\(fitness\), got ndarray"),
    ],
)
def test_invalid_task_subclass_is_rejected(attributes, cause):
    with pytest.raises(bs.BluesaneError, match=cause):
        bs.evolve(make_user_task(**attributes), generations=1)


def test_evaluate_validates_subclass_fitness(random_networks):
    with pytest.raises(bs.BluesaneError, match="NaN"):
        make_user_task(measure=lambda *_: bs.Scores([math.nan])).evaluate(random_networks(1, 1, 3))


def test_subclass_numpy_scalars_become_builtin_types():
    task = make_user_task(
        goal=np.float32(1), measure=lambda _, networks, *__: bs.Scores([1] * len(networks), np.int64(7))
    )
    result = bs.evolve(task, seed=0)
    summary, history = json.loads(json.dumps([result.summary(), result.history]))
    assert (summary["solved"], summary["steps"], history[0]["steps"]) == (True, 7, 7)


@pytest.mark.parametrize(("true_fitness", "solved"), [(-2, False), (0, True)])
@pytest.mark.filterwarnings("ignore:random networks")
def test_noisy_subclass_is_solved_only_by_true_fitness(true_fitness, solved):
    measured = []

    def measure(self, networks, seed, threads):
        measured.append(len(networks))
        return bs.Scores(np.random.default_rng(seed).normal(true_fitness, 1, len(networks)))

    result = bs.evolve(
        make_user_task(measure=measure, noisy=True, episodes=3, goal=-1), "bluesane", seed=0, generations=10
    )
    assert result.history[0]["best"] > true_fitness + 2
    assert result.solved == solved
    assert result.fitness == pytest.approx(true_fitness, abs=0.5)
    assert result.evaluations + result.test_evaluations == 3 * sum(measured)


class RatioCartPole(bs.CartPole):
    def __init__(self, ratio):
        super().__init__(half_lengths=(0.5, 0.5 * ratio), max_steps=300)
        self.ratio = ratio


@pytest.mark.parametrize("algorithm", ["bluesane", "blue-cma"])
def test_cart_pole_subclass_may_define_init(algorithm):
    plain = bs.CartPole(half_lengths=(0.5, 0.1), max_steps=300)
    actual, expected = (
        bs.evolve(task, algorithm, seed=0, generations=40).history for task in (RatioCartPole(0.2), plain)
    )
    assert actual == expected
    changed = RatioCartPole(0.2).replace(velocities=False)
    assert (type(changed), changed.ratio, changed.max_steps, changed.n_inputs) == (RatioCartPole, 0.2, 300, 3)


def test_class_attribute_is_rejected_when_setting_shadows_it():
    class ShortCartPole(bs.CartPole):
        max_steps = 50

    with pytest.raises(bs.BluesaneError, match="max_steps would be ignored"):
        ShortCartPole()


def test_plain_tasks_compare_by_identity():
    task = make_user_task()
    assert task != type(task)()


def test_dataclass_task_accepts_arbitrary_field_types():
    @dataclasses.dataclass(frozen=True)
    class LabeledTask(bs.Task):
        pair: tuple[int, str] = (1, "a")
        derived: int = dataclasses.field(init=False)
        n_inputs, n_outputs = 3, 1
        measure = sum_weights

    assert LabeledTask().replace(pair=(2, "b")).pair == (2, "b")


# Memory


def test_oversized_team_expansion_is_rejected_before_allocation():
    networks = bs.Networks.from_teams(bs.Form(10_000, 1), np.zeros((1, 10_001)), np.zeros((1000, 1000), int))
    for expand in (lambda: networks.rows, lambda: networks[:]):
        with pytest.raises(bs.BluesaneError, match="in memory"):
            expand()

"""Domain files as tasks for every algorithm, and `javasane` as an algorithm for every task."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from recordings import FEEDBACK, SMALL_SETTINGS, XOR

import bluesane as bs
from bluesane import javasane
from bluesane.registry.presets import ALGORITHMS
from bluesane.storage.plan_serialization import deserialize_task, serialize_component

JAVA_PATH = "sane/Domain.java"


@pytest.fixture
def write_domain(in_scratch, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(code=XOR + "evaluate_net = score", settings=f"{SMALL_SETTINGS} NUM_INPUTS=3"):
        Path("Config.java").write_text(f"int {', '.join(settings.split())};")
        Path("domain.py").write_text(code)
        return "domain.py"

    return write


def compute_xor_fitness(policy):
    return sum(1 - abs((a ^ b) - policy([a, b, 1])[0]) for a in (0, 1) for b in (0, 1))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_runs_domain_and_exports_champion(write_domain, cli, algorithm):
    result = bs.evolve(write_domain(), algorithm, seed=1, generations=6, out="run")
    assert result.policy.network.form == bs.Form(3, 1, "logistic")
    assert result.fitness == pytest.approx(compute_xor_fitness(result.policy), rel=1e-6)
    assert result.fitness_episodes is None
    assert cli("export", "run", "best.bin")[0] == 0
    assert javasane.evaluate("best.bin", "domain.py", javasane.Config(NUM_INPUTS=3)) == result.fitness


def test_domain_task_sets_form_and_rejects_other_forms(write_domain, random_networks):
    assert bs.evolve(write_domain(), bs.CMA(), seed=1, generations=1).policy.network.form == bs.Form(3, 1, "logistic")
    with pytest.raises(bs.BluesaneError, match="this has a bias"):
        bs.evolve("domain.py", bs.SANE(bias=True))
    with pytest.raises(bs.BluesaneError, match="this has tanh"):
        bs.evaluate(bs.Policy(random_networks(1, 2, 3)), "domain.py")


def test_javasane_defaults_to_config_beside_domain(write_domain, cli):
    plan = bs.make_plan(write_domain(), "javasane", settings={"NUM_TRIALS": 20})
    assert (plan.algorithm.pop_size, plan.algorithm.hidden, plan.algorithm.num_trials) == (40, 4, 20)
    assert bs.make_plan("domain.py", "esp").algorithm.hidden == bs.ESP().hidden
    command_line = "run domain.py -a javasane --generations 1 --set hidden=12 --set NUM_ATTEMPTS=3 --json"
    outcome = json.loads(cli(*command_line.split())[1])
    assert (outcome["hidden"], outcome["evaluations"]) == (12, 30)


def test_javasane_preset_matches_command_draws(write_domain):
    named = bs.Run(bs.make_plan(write_domain(), "javasane", generations=3), 7)
    exact = bs.Run(javasane.make_plan("domain.py", generations=3, config=javasane.Config.load("Config.java")), 7)
    assert [row["mean"] for row in named] == pytest.approx([row["mean"] for row in exact], rel=1e-6)
    assert np.array_equal(named.population.neurons, exact.population.neurons)


def test_domain_task_score_depends_only_on_network(write_domain, random_networks):
    task = bs.get_task(write_domain(FEEDBACK, "NUM_INPUTS=4"))
    networks = random_networks(6, 3, 4, activation="logistic")
    individual_scores = [task.evaluate(networks[index])[0] for index in range(6)]
    assert task.evaluate(networks).tolist() == task.replace(jobs=2).evaluate(networks).tolist() == individual_scores


def test_noisy_domain_reports_held_out_fitness(write_domain):
    task = write_domain("import random\nrng = random.Random(1)\ndef evaluate_net(net): return rng.gauss(0, 1)")
    result = bs.evolve(task, "javasane", seed=1, generations=30, settings={"test_episodes": 100})
    assert result.history.column("best").max() > 2
    assert (abs(result.fitness) < 0.4, result.fitness_episodes) == (True, 100)


def test_study_reports_error_when_domain_exits(write_domain, cli):
    status, _, errors = cli(
        "compare", write_domain("def evaluate_net(net): raise SystemExit"), "-a", "sane", "--jobs", 1
    )
    assert (status, "give the task a goal" in errors) == (2, True)


def test_solved_fitness_is_equal_across_arms():
    task = bs.get_task("single-pole").replace(max_steps=200)
    study = bs.compare(task, ["javasane", "blue-javasane", "sane"], runs=3, seed=1, jobs=1)
    assert {(run["solved"], run["fitness"]) for run in study.runs} == {(True, 200)}


def test_javasane_is_feedforward_and_learns_negative_fitness():
    assert not bs.evolve("single-pole-no-velocity", "javasane", seed=1, generations=1).policy.network.form.recurrent
    with pytest.raises(bs.BluesaneError, match="this has recurrent weights"):
        javasane.JavaSANE(recurrent=True)
    task = bs.FunctionTask(lambda network: -abs(network([0.5, -0.2])[0] - 0.3), 2, 1, goal=-1e-3)
    assert bs.evolve(task, "javasane", seed=1, generations=50).solved


def test_javasane_starts_from_policy():
    first = bs.evolve("double-pole", "javasane", seed=1, generations=10)
    restarted = bs.evolve("double-pole", "javasane", seed=2, generations=1, start=first.policy)
    assert restarted.history[0]["mean"] > 2 * first.history[0]["mean"]


def test_java_task_runs_resumes_evaluates_and_exports(run_steps):
    run = f"run {JAVA_PATH} -a blue-javasane --seed 1 --json"
    run += " --set constants=GAME=2 --set NUM_INPUTS=4 --set classpath=tools"

    def make_edit_step(old, new):
        return f"p = Path('tools/Bits.java'); p.write_text(p.read_text().replace({old!r}, {new!r}))"

    uninterrupted, _, resumed, evaluated, _, loaded, edited = run_steps(
        f"{run} --generations 8".split(),
        f"{run} --generations 4 --out run".split(),
        make_edit_step("Another package", "One more package") + "; os.chdir('run')",
        ["resume", ".", "--generations", "8", "--json"],
        "os.chdir('..')",
        ["evaluate", "run", "--episodes", "3", "--json"],
        ["export", "run", "best.bin"],
        f"javasane --evaluate best.bin --domain {JAVA_PATH} --set GAME=2 --set NUM_INPUTS=4".split(),
        make_edit_step("& 1", "& 3"),
        ["resume", "run", "--generations", "9"],
    )
    assert resumed[0] == 0, resumed[2]
    uninterrupted, resumed = (json.loads(outcome[1]) | {"seconds": 0} for outcome in (uninterrupted, resumed))
    assert uninterrupted == resumed
    assert json.loads(evaluated[1])["returns"] == [uninterrupted["fitness"]] * 3
    assert np.float32(loaded[1]) == uninterrupted["fitness"]
    assert edited[0] == 2
    assert "tools/Bits.java is not the code that it was saved with" in edited[2].replace("\\", "/")


@pytest.mark.slow
def test_java_study_gives_verdict_and_resets_static_state(run_steps):
    study = f"compare {JAVA_PATH} -a javasane -a bluesane -a esp --runs 3 --max-evaluations 1000"
    serial, parallel, counted = run_steps(
        f"{study} --jobs 1".split(),
        f"{study} --jobs 2 --json".split(),
        f"compare {JAVA_PATH} -a javasane --runs 2 --generations 1 --jobs 1 --set constants=GAME=3 --json".split(),
    )
    assert (serial[0], "javasane" in serial[1].partition("\n\n")[2], "not compared" in serial[1]) == (0, True, False)
    assert [2 < run["fitness"] <= 4 for run in json.loads(parallel[1])["runs"]] == [True] * 9
    first, second = json.loads(counted[1])["runs"]
    assert first["fitness"] == second["fitness"]


def test_java_task_requires_trust_to_deserialize(user_tree):
    data = serialize_component(bs.get_task(JAVA_PATH))
    assert (data["path"], sorted(data["source"]["files"])[:2]) == (
        os.path.abspath(JAVA_PATH),
        ["", "../tools/Bits.java"],
    )
    with pytest.raises(bs.BluesaneError, match="--trust"):
        deserialize_task(data)


@pytest.mark.parametrize("algorithm", ["javasane", "blue-cma", "cma"])
def test_checks_and_tests_add_at_most_quarter_when_domain_is_noisy(write_domain, algorithm):
    code = "import random\nrng = random.Random(1)\ndef evaluate_net(net):\n    print()\n    return rng.gauss(0, 1)"
    result = bs.evolve(write_domain(code, "NUM_INPUTS=3"), algorithm, seed=1, max_evaluations=100, out="run")
    call_count = len(Path("run/domain.log").read_text().splitlines()) - 1
    assert call_count == result.evaluations + result.test_evaluations <= 125
    assert 2 <= result.fitness_episodes < 25
    assert 0.3 < result.fitness_error * result.fitness_episodes**0.5 < 2


def test_explicit_test_episodes_are_not_bounded(write_domain):
    task = write_domain("import random\nrng = random.Random(1)\ndef evaluate_net(net): return rng.gauss(0, 1)")
    result = bs.evolve(task, "javasane", seed=1, generations=2, settings={"test_episodes": 100}, out="run")
    assert result.fitness_episodes == 100
    assert bs.load_run("run").task().traits.max_test_fraction is None
    bs.evolve(task, "javasane", seed=1, generations=2, out="default")
    assert bs.load_run("default").task().traits.max_test_fraction == 0.25


@pytest.mark.slow
def test_export_is_rejected_when_sane_nn_differs(run_steps):
    javasane.write_neurons("000best.bin", np.tile([0, 1, 1, -2, 3, 0.5], (12, 4)))
    bs.Policy(bs.Networks(np.ones((1, 2, 3)), np.ones((1, 2, 1)), "logistic")).save("policy.json")
    Path("elsewhere").mkdir()
    standard, *rejected, run, from_run, to_java, unchecked = run_steps(
        ["export", "000best.bin", "standard.json"],
        "p = Path('sane/Sane_NN.java'); p.write_text(p.read_text().replace('total = 0', 'total = neuron.sigout'))",
        ["export", "000best.bin", "rejected.json"],
        ["export", "policy.json", "rejected.bin", "--domain", JAVA_PATH],
        f"run {JAVA_PATH} -a javasane --generations 1 --seed 1 --out run".split(),
        ["export", "run", "rejected.json"],
        ["export", "run", "evolved.bin"],
        "os.chdir('elsewhere')",
        ["export", "../000best.bin", "unchecked.json"],
    )
    assert standard[::2] == (0, "")
    for status, _, errors in [*rejected, from_run]:
        assert (status, "Sane_NN does not compute" in errors) == (2, True)
    assert list(Path().glob("rejected.*")) == []
    assert (run[0], "Sane_NN does not compute" in run[2]) == (0, True)
    assert to_java[0] == 0
    assert (unchecked[0], "was not checked" in unchecked[2]) == (0, True)

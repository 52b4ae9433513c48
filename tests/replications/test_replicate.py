import itertools
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import bluesane as bs
from bluesane.replications import gomez2008, rezaee
from bluesane.replications.execution import RunningReplication
from bluesane.replications.replication import Request
from bluesane.replications.thesis import arms, evidence
from bluesane.replications.thesis.arms import (
    AS_WRITTEN,
    BASELINE,
    EXPERIMENT_1,
    EXPERIMENT_2,
    READINGS,
    Experiments,
    Reading,
    get_cart_pole,
)
from bluesane.storage.csv_export import read_csv
from bluesane.studies import session

QUICK = ("--jobs", 1, "--runs", 2)
SHORT = ("--set", "generations=6")


def read_runs(directory):
    return [row | {"seconds": 0} for row in read_csv(directory / "runs.csv")]


def run_experiments(directory, readings, **settings):
    request = Request(paper="thesis", runs=2, settings=settings)
    with RunningReplication(request, directory, resume=False, overwrite=False, workers={"jobs": 1}) as study:
        (results := Experiments(study)).run_original(readings)
    return results


def find_row_cells(report, prefix):
    """Return the cells of the first table row that starts with `prefix`."""
    line = next(line for line in report.splitlines() if line.startswith(f"| {prefix}"))
    return [cell.strip() for cell in line.strip("|").split("|")]


def find_linked_figures(directory):
    return [directory / name for name in re.findall(r"!\[.*\]\((.*)\)", (directory / "report.md").read_text("utf-8"))]


def test_original_study_matches_independent_runs(cli, tmp_path):
    status, out, _ = cli("replicate", "thesis", "--original", *QUICK, "--no-figures", "--out", tmp_path)
    assert status == 0
    task = bs.get_task("thesis").replace(max_steps=1000)
    sane = bs.SANE(hidden=12, activation="logistic", bias=True, credit="sum", neurons=200, teams=200, trials=1)
    sane = sane.replace(initial_scale=1, mutation_rate=0.1, mutation_scale=0.3)
    for arm, lengths in [(BASELINE, None), (EXPERIMENT_1, (0.1, 0.04)), (EXPERIMENT_2, (0.06, 0.06))]:
        blueprints = (
            [bs.SizeBlueprint(new_situation=task.replace(half_lengths=lengths), max_hidden=200)] if lengths else []
        )
        results = [bs.evolve(task, sane, blueprints=blueprints, generations=200, seed=seed) for seed in (1000, 1001)]
        last = [result.history[-1]["best"] for result in results]
        rows = [row for row in read_runs(tmp_path) if row["algorithm"] == arm]
        assert [row["last_best"] for row in rows] == last
        assert find_row_cells(out, f"{arm}, ours")[2].split()[0] == f"{np.mean(last):.1f}"
        if blueprints:
            stress = results[0].history.column("stress")
            assert (rows[0]["underfit"], rows[0]["overfit"]) == (sum(stress < 0), sum(stress > 0))
    assert find_row_cells(out, "experiment 1, thesis")[2:7] == ["46.7", "40", "67", "not given", "+37.8"]
    assert (tmp_path / "report.md").read_text("utf-8") == out


def test_thesis_runs_every_arm_under_every_reading(cli, tmp_path):
    status, out, _ = cli("replicate", "thesis", *QUICK, *SHORT, "--no-figures", "--out", tmp_path)
    assert status == 0
    finished_runs = [(row["task"], row["algorithm"], row["seed"]) for row in read_runs(tmp_path)]
    names = [
        "-".join(fields)
        for fields in itertools.product(*map(str.split, ("figure1 javasane", "velocity blind", "half full stock")))
    ]
    assert set(finished_runs) >= set(
        itertools.product(names, [BASELINE, EXPERIMENT_1, EXPERIMENT_2, "fixed 20", "random"], (1000, 1001))
    )
    assert len(finished_runs) == len(set(finished_runs)) == 2 * (12 * 5 + 2 * (14 + 3) + 2 + 3 + 3)
    assert len(re.findall(r"Hypothesis \d, [^*]*:\s+not\s+supported", out)) == 3  # two runs can show nothing
    assert cli("report", tmp_path, "--format=markdown")[1] == out


def test_report_is_independent_of_jobs(cli, tmp_path):
    command = (
        "replicate",
        "thesis",
        "--original",
        "--reading",
        "javasane-blind-half",
        "--runs",
        3,
        "--no-figures",
        *SHORT,
    )
    one, two = (cli(*command, "--jobs", jobs, "--out", tmp_path / str(jobs))[:2] for jobs in (1, 2))
    assert one == two
    assert (one[0], read_runs(tmp_path / "1")) == (0, read_runs(tmp_path / "2"))


@pytest.mark.slow
def test_thesis_report_links_its_figures(cli, tmp_path):
    pytest.importorskip("matplotlib")
    assert cli("replicate", "thesis", "--reading", "Figure1-blind-full", *QUICK, *SHORT, "--out", tmp_path)[0] == 0
    assert sorted(find_linked_figures(tmp_path)) == sorted(tmp_path.glob("*.png"))
    assert len(find_linked_figures(tmp_path)) == 4


def test_replicate_writes_tables_without_matplotlib(cli, tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.chdir(tmp_path)
    for directory in ("replication-thesis", "replication-thesis-2"):
        assert cli("replicate", "thesis", "--original", *QUICK, *SHORT)[0] == 0
        assert "pip install matplotlib" in caplog.text
        assert len(read_runs(tmp_path / directory)) == 6
        assert not find_linked_figures(tmp_path / directory)


def test_readings_interpret_pole_lengths():
    full, stock = (Reading("figure1", True, lengths) for lengths in ("full", "stock"))
    assert AS_WRITTEN.make_task().half_lengths == (0.07, 0.05)
    assert (full.make_task().half_lengths, full.get_pole_settings(EXPERIMENT_1)["half_lengths"]) == (
        (0.035, 0.025),
        (0.05, 0.02),
    )
    assert stock.make_task() == bs.get_task("esp-java")
    assert stock.get_pole_settings(EXPERIMENT_1) == {"start_angle": 0.1, "half_lengths": (0.5, 0.04)}


@pytest.mark.parametrize("reading", [reading for reading in arms.COMBINATIONS if reading.lengths == "half"], ids=str)
def test_held_out_scores_match_reference_loop(reading, tmp_path):
    results = run_experiments(tmp_path, [reading], generations=12)
    plan = results.get_plan(reading)
    policy = bs.evolve(plan.task, plan.algorithm, generations=12, seed=1000).policy
    assert (policy.network.form.activation, policy.network.form.recurrent) == ("logistic", False)
    task = get_cart_pole(plan)

    def count_steps(task, x=0.0, angle=0.07):
        state = np.array([x, 0, angle, 0, 0, 0])
        steps = 0
        failed = False
        while not failed:
            (state, failed), steps = task.step(state, policy(task.observe(state))[0]), steps + 1
        return steps

    lengths = [(0.07 * a, 0.05 * b) for a in (0.9, 1, 1.1) for b in (0.9, 1, 1.1) if (a, b) != (1, 1)]
    starts = itertools.product((-0.5, 0, 0.5), (-0.07, 0.035, 0.0525, 0.0875))
    row = results.study.get_rows((reading.name, BASELINE))[0]
    assert row["fitness"] == count_steps(task)
    assert row["unseen_lengths"] == np.mean([count_steps(task.replace(half_lengths=pair)) for pair in lengths])
    assert row["unseen_starts"] == np.mean([count_steps(task, *start) for start in starts])
    if not reading.velocities and reading.engine == "javasane":
        assert policy([0, 1, 0, 1, 0, 1]) == policy(np.zeros(6))


@pytest.mark.parametrize(
    ("shifts", "verdict", "counts"),
    [
        ((0, 0), "not supported", "better in 0 of 2 comparisons and worse in 0"),
        ((-9, 0), "not supported", "better in 0 of 2 comparisons and worse in 1"),
        ((9, 0), "supported under 1 of 2 readings", "better in 1 of 2 comparisons and worse in 0"),
        ((9, 9), "supported", "better in 2 of 2 comparisons and worse in 0"),
    ],
)
def test_verdict_follows_data(rng, shifts, verdict, counts):
    values = {}
    for reading, shift in zip(READINGS, shifts, strict=False):
        values[reading, BASELINE] = rng.normal(30, 5, 80)
        values[reading, EXPERIMENT_1] = rng.normal(30 + shift, 5, 40)
    results = SimpleNamespace(get_values=lambda reading, arm, column: values[reading, arm])
    family = evidence.compute_contrasts(results, [(reading, EXPERIMENT_1) for reading in READINGS[:2]], BASELINE)
    assert (evidence.format_verdict(family), evidence.describe_counts(family)) == (verdict, counts)


def test_signed_rank_test_matches_scipy(rng):
    for count in range(2, 10):
        differences = rng.normal(0.5, 1, count)
        assert evidence.run_signed_rank_test(differences)[0] == pytest.approx(
            stats.wilcoxon(differences, method="exact").pvalue
        )
    assert evidence.run_signed_rank_test(np.zeros(30)) == (1, 0)
    assert evidence.run_signed_rank_test(np.array([-1.0] * 20 + [100]))[1] == -1


def test_gain_interval_covers_true_gain(rng):
    intervals = [evidence.compute_gain_interval(rng.normal(36, 6, 30), rng.normal(30, 6, 30)) for _ in range(60)]
    assert 50 <= sum(low < 20 < high for _, low, high in intervals) < 60


def test_gain_probability_matches_binomial_sum():
    wins = np.arange(11)
    probabilities = np.outer(*[stats.binom.pmf(wins, 10, 0.5)] * 2)
    exact = probabilities[np.divide.outer(200 + 40 * wins, 200 + 40 * wins) >= 1.378].sum()
    sample = np.array([20.0, 60.0])
    assert evidence.estimate_gain_probability(sample, sample, 37.8, 10) == pytest.approx(exact, abs=0.003)


def test_gomez2008_reports_measured_and_published_means(cli, tmp_path):
    status, out, _ = cli(
        "replicate",
        "gomez2008",
        *QUICK,
        "--set=max_evaluations=1200",
        "--set=test_steps=200",
        "--set=test_passes=1",
        "--set=max_steps=200",
        "--format",
        "svg",
        "--out",
        tmp_path,
    )
    assert status == 0
    assert find_row_cells(out, "ESP, paper")[1:] == ["289", "589", "3,800", "7,374", "26,342"]
    mean = np.mean(
        [
            bs.evolve("single-pole", "esp", seed=seed, settings={"max_steps": 200}).evaluations_to_solve
            for seed in (1000, 1001)
        ]
    )
    assert find_row_cells(out, "ESP, our default")[1] == f"{mean:,.0f}"
    assert find_row_cells(out, "SANE, published form")[4] == "> 1,200 (0/2)"
    assert len(read_runs(tmp_path)) == 2 * (5 * 12 - 1)
    assert find_row_cells(out, "CMA-NeuroES, no bias")[3] == "585"
    assert cli("report", tmp_path, "--format=markdown")[1] == out
    assert all(path.exists() for path in find_linked_figures(tmp_path))


@pytest.mark.parametrize(
    ("method", "sizes"),
    [("SANE", [200, 200, 400, 400, 400]), ("ESP", [200, 200, 400, 1000, 1000]), ("NEAT", [150, 150, 150, 1000, 1000])],
)
def test_published_algorithm_has_paper_generation_size(method, sizes):
    populations = [
        bs.Run(bs.make_plan(task, gomez2008.make_published_algorithm(method, task)), 0).population
        for task in gomez2008.TASKS
    ]
    assert [population.size for population in populations] == sizes
    assert {(population.form.activation, population.form.bias) for population in populations} == {("logistic", True)}


def test_rezaee_reports_each_arm(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(rezaee, "BUDGET", 600)
    status, out, _ = cli("replicate", "rezaee", *QUICK, "--out", tmp_path)
    assert status == 0
    solved = sum(
        row["solved"]
        for row in read_runs(tmp_path)
        if (row["task"], row["algorithm"]) == (rezaee.UNTIL_SOLVED, rezaee.PAPER)
    )
    assert (solved, find_row_cells(out, "It balances")[1:]) == (
        0,
        ["not supported (low power)", "0 of 2 runs solve it"],
    )
    assert len(read_runs(tmp_path)) == 12
    assert cli("report", tmp_path, "--format=markdown")[1] == out
    assert all(path.exists() for path in find_linked_figures(tmp_path))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["thesys"], "did you mean 'thesis'"),
        (["thesis", "--runs", 0], "runs must be at least 2"),
        (["thesis", "--runs", 10**9], "runs must be at most"),
        (["thesis", "--seed", -1], "seed must be at least 0"),
        (["thesis", "--reading", "figure1-blind-hal"], "did you mean 'figure1-blind-half'"),
        (["rezaee", "--original"], "only to the thesis"),
        (["rezaee"], "not empty"),
        (["rezaee", "--set", "alhpa=0"], "did you mean 'alpha'"),
        (["thesis", "--set", "activation=tanh"], "javasane-velocity-half: "),
    ],
)
def test_replicate_rejects_bad_input_without_data_loss(cli, tmp_path, arguments, message):
    (tmp_path / "report.md").write_text("mine")
    status, _, errors = cli("replicate", *arguments, "--out", tmp_path)
    assert (status, message in errors, (tmp_path / "report.md").read_text()) == (2, True, "mine")


def test_report_reflects_user_settings(cli, tmp_path):
    _, out, _ = cli(
        "replicate", "thesis", "--original", *QUICK, *SHORT, "--set=hidden=7", "--no-figures", "--out", tmp_path
    )
    for text in ("best network of generation 6.", "7 hidden neurons", "not the usual replication", "`hidden=7`"):
        assert text in " ".join(out.split())
    assert {row["generations"] for row in read_runs(tmp_path)} == {6}


def test_user_setting_applies_unless_arm_overrides_it(tmp_path):
    java = arms.AS_SHIPPED
    fitted = AS_WRITTEN._replace(variant="threshold-10")
    results = run_experiments(tmp_path, [java, fitted], generations=3, gravity=-5, neurons=50, grow_threshold=1)
    (fitted_blueprint,), (java_blueprint,) = (
        results.get_plan(reading, EXPERIMENT_2).blueprints for reading in (fitted, java)
    )
    assert (
        fitted_blueprint.grow_threshold,
        java_blueprint.grow_threshold,
        results.get_plan(fitted).algorithm.neurons,
    ) == (10, 1, 50)
    assert {
        get_cart_pole(results.get_plan(java)).gravity,
        java_blueprint.new_situation.cart.gravity,
        fitted_blueprint.new_situation.gravity,
    } == {-5}
    assert results.load_hidden_sizes(java).shape == (2, 3)


def test_exact_javasane_reading_equals_javasane_plan(tmp_path):
    from bluesane.javasane import make_plan

    reading = arms.AS_SHIPPED
    expected = make_plan(reading.make_task(), velocities=False, generations=5, NUM_HIDDEN=12).replace(
        stop_when_solved=True
    )
    assert run_experiments(tmp_path, [reading], generations=5, exact=True).get_plan(reading) == expected


def test_variant_readings_change_one_setting_and_reuse_runs(tmp_path):
    fitted, short, so_far = READINGS[12:]
    results = run_experiments(tmp_path, [AS_WRITTEN, fitted, short, so_far], generations=20)
    assert len(read_runs(tmp_path)) == 2 * (3 + 2 + 3)
    plan = results.get_plan(AS_WRITTEN, EXPERIMENT_1)
    history = bs.evolve(plan.task, plan.algorithm, blueprints=plan.blueprints, generations=20, seed=1001).history
    assert results.get_values(so_far, EXPERIMENT_1)[1] == history.column("best").max()
    assert results.get_values(AS_WRITTEN, EXPERIMENT_1, "added")[1] == sum(np.diff(history.column("hidden")) > 0)
    assert (results.get_plan(short).task.time_step, results.get_plan(fitted)) == (0.005, results.get_plan(AS_WRITTEN))


@pytest.mark.parametrize("resume_command", ["resume", pytest.param("replicate", marks=pytest.mark.slow)])
def test_interrupted_replication_resumes_to_same_report(resume_command, cli, tmp_path, monkeypatch):
    command = ["replicate", "thesis", "--reading=figure1-velocity-half", *QUICK, *SHORT, "--no-figures", "--out"]
    complete = tmp_path / "complete"
    resumed = tmp_path / "resumed"
    finished_runs = []
    expected = cli(*command, complete)[1]
    run_all = session.run_all

    def run_with_interrupts(*arguments, **options):
        for result in run_all(*arguments, **options):
            finished_runs.append(result)
            yield result
            if len(finished_runs) in (1, 20, 42, 43):  # the last two at the end of a stage, and within the next
                raise KeyboardInterrupt

    monkeypatch.setattr(session, "run_all", run_with_interrupts)
    status, _, errors = cli(*command, resumed)
    assert (status, "bluesane resume" in errors) == (130, True)
    assert cli(*command, resumed, "--seed=5")[0] == 2
    outcomes = [
        cli(*(["resume", "--jobs=1"] if resume_command == "resume" else command), resumed)[:2] for _ in range(4)
    ]
    assert outcomes == [(130, "")] * 3 + [(0, expected)]
    assert (read_runs(resumed), len(finished_runs)) == (read_runs(complete), 44)
    assert "figure1-velocity-half" in cli("report", resumed)[1]
    with pytest.raises(bs.BluesaneError, match="holds a replication"):
        bs.resume_study(resumed)

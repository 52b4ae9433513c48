"""The javasane command against output recorded from JavaSANE 1.2, and what it does with bad input."""

import os
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from recordings import (
    COUNT,
    COUNT_SETTINGS,
    FEEDBACK,
    FEEDBACK_SETTINGS,
    LOGGED,
    RECORDED,
    SMALL_SETTINGS,
    XOR,
    compute_digest,
    compute_file_digests,
)

import bluesane as bs
from bluesane import javasane
from bluesane.javasane import program
from bluesane.javasane._net import PoleEvaluator
from bluesane.javasane.config import format_float

EXAMPLE = Path(__file__).parents[2] / "examples" / "javasane_poles.py"


@pytest.mark.parametrize(
    ("name", "command_line", "settings", "domain"),
    [
        ("xor", "pop 30 12345", "NUM_INPUTS=3", XOR + LOGGED),
        ("count", "pop 40 -7 errors.txt", COUNT_SETTINGS, COUNT + LOGGED),
        ("feedback", "pop 30 4242", FEEDBACK_SETTINGS, FEEDBACK),
        ("pole", "pop 30 12345 --domain esp-java", "", None),
    ],
)
def test_command_reproduces_recording(run_javasane, name, command_line, settings, domain):
    assert run_javasane(command_line, settings, domain) == (0, "", "")
    assert compute_file_digests(RECORDED[name]) == RECORDED[name]


def test_command_reproduces_initial_population(run_javasane):
    assert run_javasane("pop 0 12345") == (0, "", "")
    assert compute_file_digests(os.listdir()) == {"pop": "62f6a33a0be0ef7b468879a6"}


def test_pole_domain_reproduces_recorded_episodes():
    plan = javasane.make_plan("esp-java", generations=30)
    population = bs.Run(plan, 12345).population
    lines = []
    for _ in range(30):
        population.tell(fitness := plan.task.evaluate(population.ask()))
        lines += [f"{format_float(value)}\n" for value in fitness]
    assert compute_digest("".join(lines).encode()) == "c3aa8510880e488b127e57b7"


@pytest.mark.skipif(not EXAMPLE.exists(), reason="needs the examples")
def test_python_pole_example_matches_builtin_domain(run_javasane):
    assert (
        run_javasane("ported 6 9", "NUM_INPUTS=7", EXAMPLE.read_text())[0]
        == run_javasane("pop 6 9 --domain esp-java")[0]
        == 0
    )
    assert Path("ported").read_bytes() == Path("pop").read_bytes()


def test_thesis_run_matches_recorded_step_count():
    *_, last = bs.Run(javasane.make_plan("thesis", generations=200), 1)
    assert (last["evaluations"], last["steps"]) == (20_000, 346_033)


@pytest.mark.parametrize(
    ("forces", "recorded"),
    [
        ([0] * 23, [-0.007111623309415294, 0.8405605050767417, 0.7251048356736731, 8.726792908921421]),
        ([10] * 5, [0.04843885259505307, -1.381230716399147, -0.801861713201304, -17.241564395044023]),
        ([5, -4] * 5 + [5], [0.020404092367173474, -0.06745858276164932, -0.6580215233581569, -8.878623672803784]),
    ],
)
def test_pole_trajectory_matches_esp_java_bitwise(forces, recorded):
    x, _, _, *rest = PoleEvaluator(bs.get_task("esp-java"), True).simulate_trajectory(forces)[-1]
    assert [x, *rest] == recorded


def test_stock_domain_is_reproducible_and_learns(run_javasane):
    def run(seed):
        assert run_javasane(f"pop 30 {seed}", "NUM_ATTEMPTS=5")[0] == 0
        return compute_file_digests(["pop", "029best.bin"])

    assert run(1) == run(1) != run(2)
    config = javasane.Config(NUM_ATTEMPTS=500)
    first, last = (javasane.evaluate(name, config=config) / 500 for name in ("000best.bin", "029best.bin"))
    assert first < last < 100


def test_look_skips_one_generation_per_save_cycle(run_javasane):
    run_javasane("pop 5 1", f"{SMALL_SETTINGS} SAVE_CYCLE=3")
    assert [line.split()[1] for line in Path("look").read_text().splitlines()] == ["0", "2", "3"]
    run = bs.Run(
        javasane.make_plan(generations=5, **{k: int(v) for k, v in (s.split("=") for s in SMALL_SETTINGS.split())}), 1
    )
    list(run)
    assert np.array_equal(javasane.read_neurons("pop"), run.population.neurons)


def test_best_files_wrap_around_and_are_truncated(run_javasane):
    Path("000best.bin").write_bytes(bytes(5000))
    run_javasane("pop 1001 1", SMALL_SETTINGS)
    assert len(list(Path().glob("*best.bin"))) == 1000
    assert javasane.read_neurons("000best.bin").shape == (4, 24)


def test_champion_search_reports_running_best_and_skips_missing_files(run_javasane):
    for index, weight in [(0, -1), (1, 2), (7, 1), (999, 4)]:
        javasane.write_neurons(f"{index:03}best.bin", [[2, weight]])
    domain = "def evaluate_net(net):\n    net.activate()\n    return net.sum[0]"
    assert run_javasane("x", "NUM_HIDDEN=1 GENE_SIZE=2", domain) == (0, "1000  2.0\n\n", "")
    assert Path("report.txt").read_text() == "0\t-0.5\n1\t1.0\n7\t1.0\n999\t2.0\n"
    assert Path("analyze.out").read_text() == "1000\t2.0\n"
    status, _, errors = run_javasane("x", "GENE_SIZE=2", domain)
    assert (status, "NUM_HIDDEN is 12" in errors) == (1, True)


def test_champion_search_shares_one_network_object(run_javasane):
    for index, neurons in enumerate([1, 1, 2]):
        javasane.write_neurons(f"{index:03}best.bin", [[2, 1]] * neurons)
    domain = "def evaluate_net(net):\n    net.input[0] += 1\n    return net.input[0]"
    assert run_javasane("x --blueprint", "GENE_SIZE=2", domain)[0] == 0
    assert Path("report.txt").read_text() == "0\t25.5\n1\t75.5\n2\t125.5\n"


def test_champion_search_requires_x_as_only_argument(run_javasane):
    assert run_javasane("x")[0] == 1
    assert run_javasane("xor")[0] == 2
    assert run_javasane("x 1 1", SMALL_SETTINGS)[0] == run_javasane("xor.pop 1 1", SMALL_SETTINGS)[0] == 0
    assert Path("x").read_bytes() == Path("xor.pop").read_bytes()


def test_size_blueprint_respects_max_hidden(run_javasane):
    assert (
        run_javasane("pop 80 3 --domain thesis --blueprint", "size.max_hidden=14 size.new_situation=esp-java")[0] == 0
    )
    sizes = [len(javasane.read_neurons(f"{index:03}best.bin")) for index in range(80)]
    assert sizes[0] == 12
    assert len(set(sizes)) > 1
    assert max(sizes) <= 14
    assert set(np.diff(sizes)) <= {-1, 0, 1}
    assert run_javasane("x --domain thesis --blueprint")[0] == 0


def test_size_blueprint_uses_new_situation_from_domain_file(run_javasane):
    domain = "calls = []\ndef evaluate_net(net): return 0\n"
    domain += "def evaluate_new_situation(net):\n    calls.append(1)\n    return -len(calls)"
    assert run_javasane("pop 6 1 --blueprint", "", domain)[0] == 0
    assert [len(javasane.read_neurons(f"00{index}best.bin")) for index in range(6)] == [12, 12, 12, 11, 10, 9]


def test_inspect_and_evaluate_print_results(run_javasane):
    javasane.write_neurons("net", [[0, 1.5, 7, -2], [6, 1e-4, 7, 2]])
    assert run_javasane("--inspect net")[1].splitlines()[1:] == ["0: 0=1.5 7=-2.0", "1: 6=1.0E-4 7=2.0"]
    javasane.write_neurons("idle", [[7, 0]])
    assert run_javasane("--evaluate idle --domain esp-java") == (0, "23.0\n", "")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data[:-3], "truncated"),
        (lambda data: data[:5], "truncated"),
        (lambda data: data + b"\0", "too long"),
        (lambda data: struct.pack(">2i", 2**31 - 1, 2**31 - 2) + data[8:], "truncated"),
        (lambda data: struct.pack(">2i", 39, 24) + data[8:-96], "39 neurons, but POP_SIZE is 40"),
        (lambda data: struct.pack(">2i", 40, 2) + data[8:328], "GENE_SIZE is 24"),
        (lambda data: data[:8] + struct.pack(">f", 3) + data[12:], "label 3"),
        (lambda data: data[:8] + struct.pack(">f", -1) + data[12:], "label -1"),
        (lambda data: data[:-4] + struct.pack(">f", np.nan), "weight nan"),
    ],
)
def test_invalid_popfile_is_reported_and_kept(run_javasane, corrupt, message):
    run_javasane("pop 0 1", SMALL_SETTINGS)
    Path("pop").write_bytes(corrupted := corrupt(Path("pop").read_bytes()))
    status, _, errors = run_javasane("pop 3 1", f"{SMALL_SETTINGS} RANDOM_POP=false")
    assert (status, message in errors, "pop" in errors) == (1, True, True)
    assert Path("pop").read_bytes() == corrupted


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / (25 - len(calls))", "ZeroDivisionError: division by zero\n  at domain.py, line 4"),
        ("net.input[2] = 1", "IndexError"),
        ("net.input = [1]", "NUM_INPUTS is 2"),
        ("open('absent')", "raised FileNotFoundError"),
        ("pass", "None"),
        ("return 'high'", "not a float"),
        ("return float('nan')", "NaN"),
        ("return (", "SyntaxError"),
    ],
)
def test_domain_error_is_reported_and_keeps_popfile(run_javasane, body, message):
    Path("pop").write_bytes(b"original")
    status, _, errors = run_javasane(
        "pop 5 1", SMALL_SETTINGS, f"calls = []\ndef evaluate_net(net):\n    calls.append(1)\n    {body}\n"
    )
    assert status == 1
    assert message in errors
    assert Path("pop").read_bytes() == b"original"


def make_raising_domain(error):
    return (
        f"calls = []\ndef evaluate_net(net):\n    calls.append(1)\n    if len(calls) > 25: raise {error}\n    return 1"
    )


@pytest.mark.parametrize(
    ("error", "status", "existing", "save_seconds"),
    [("KeyboardInterrupt", 130, True, 99), ("ValueError", 1, False, 99), ("ValueError", 1, True, 0)],
)
def test_interrupted_run_saves_last_complete_generation(
    run_javasane, monkeypatch, error, status, existing, save_seconds
):
    monkeypatch.setattr(program, "SAVE_INTERVAL_SECONDS", save_seconds)
    run_javasane("expected 2 1", SMALL_SETTINGS, make_raising_domain(error))
    if existing:
        Path("pop").write_bytes(b"old")
    assert run_javasane("pop 9 1", SMALL_SETTINGS, make_raising_domain(error))[0] == status
    assert Path("pop").read_bytes() == Path("expected").read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_sigint_interrupts_endless_episode(tmp_path):
    (tmp_path / "endless.py").write_text(
        "import bluesane as bs\n"
        "task = bs.CartPole(start_angle=0, max_force=0, least_force=0, max_steps=10**12)\n"
        "print(flush=True)"
    )
    command = [sys.executable, "-m", "bluesane", "javasane", "pop", "1", "1", "--domain", "endless.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            process.stdout.readline()
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("command_line", "settings", "status", "message"),
    [
        ("", "", 2, "POPFILE GENERATIONS SEED"),
        ("pop 3", "", 2, "POPFILE GENERATIONS SEED"),
        ("pop many 1", "", 2, "GENERATIONS"),
        ("pop 1 2147483648", "", 2, "SEED"),
        ("pop 1 1 --domain thessis", "", 2, "'thesis'"),
        ("pop 1 1 --domain absent.py", "", 2, "absent.py"),
        ("pop 1 1 --config absent.java", "", 2, "absent.java"),
        ("pop 1 1", "NUM_INPUTS=1", 2, "two inputs"),
        ("pop 1 1", "size.max_hidden=9", 2, "--blueprint"),
        ("pop 1 1", "RANDOM_POP=false", 1, "No such file"),
        ("absent/pop 1 1", "", 1, str(Path("absent/pop"))),
    ],
)
def test_invalid_arguments_are_rejected_before_writing(run_javasane, command_line, settings, status, message):
    actual_status, _, errors = run_javasane(command_line, settings)
    assert (actual_status, message in errors, os.listdir()) == (status, True, [])


def test_compiled_domain_matches_python_equivalent(run_javasane):
    compiled_source = """
import ctypes
import bluesane as bs
Doubles = ctypes.POINTER(ctypes.c_double)

@ctypes.CFUNCTYPE(ctypes.c_int, Doubles, Doubles, ctypes.c_uint64)
def reset(state, observation, seed):
    state[0] = observation[0] = 1
    return 1

@ctypes.CFUNCTYPE(ctypes.c_int, Doubles, Doubles, Doubles, Doubles)
def step(state, action, observation, reward):
    state[0] = observation[0] = state[0] + action[0]
    reward[0] = -abs(state[0])
    return 1 if abs(state[0]) < 2 else 2

task = bs.CompiledTask(reset, step, state_size=1, n_inputs=1, n_outputs=1, max_steps=5, input_scale=0.5)
"""
    python_source = """
def evaluate_net(net):
    position = 1
    total = 0
    for _ in range(5):
        net.input[0] = position / 2
        net.activate()
        position += net.sigout[0] * 2 - 1
        total -= abs(position)
        if abs(position) >= 2:
            break
    return total
"""
    assert run_javasane("compiled 8 1", f"{SMALL_SETTINGS} NUM_ATTEMPTS=2", compiled_source) == (0, "", "")
    assert run_javasane("plain 8 1", f"{SMALL_SETTINGS} NUM_ATTEMPTS=2 NUM_INPUTS=1", python_source) == (0, "", "")
    assert Path("compiled").read_bytes() == Path("plain").read_bytes()
    lines = Path("look").read_text().splitlines()
    assert lines[:7] == lines[7:]
    status, _, errors = run_javasane("pop 1 1", SMALL_SETTINGS, compiled_source.replace("else 2", "else 0"))
    assert (status, "neither 1 nor 2" in errors) == (1, True)


def test_domain_log_is_flushed_at_exit(python, tmp_path):
    (tmp_path / "domain.py").write_text("log = open('log', 'w')\ndef evaluate_net(net):\n    return log.write('.')\n")
    python("from bluesane.cli.main import main; main('javasane pop 3 1 --domain domain.py'.split())")
    assert (tmp_path / "log").read_text() == "." * 300

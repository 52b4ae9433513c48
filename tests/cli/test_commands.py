import json
import os
import subprocess
import sys

import pytest

import bluesane as bs
from bluesane.cli.main import COMMANDS
from bluesane.registry.components import TASKS
from bluesane.registry.presets import ALGORITHMS


def test_run_matches_evolve(cli):
    status, output, errors = cli("run", "Double-Pole", "-a", "SANE", "--seed", 0, "--set", "hidden=4", "--json")
    expected = bs.evolve("double-pole", bs.SANE(hidden=4), seed=0).summary()
    assert (status, errors) == (0, "")
    assert json.loads(output).items() >= {key: value for key, value in expected.items() if key != "seconds"}.items()


def test_run_exits_0_when_unsolved(cli):
    status, output, _ = cli("run", "thesis", "--generations", 3, "--set", "half_lengths=0.07,0.06", "--seed", 5)
    assert status == 0
    assert "not solved" in output
    assert "603 in 3 generations" in output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("rnu", "did you mean 'run'"),
        ("run", "task"),
        ("run doubel-pole", "did you mean 'double-pole'"),
        ("run thesis -a bluesan", "did you mean 'bluesane'"),
        ("run thesis --set hiden=3", "did you mean 'hidden'"),
        ("run thesis --set hidden", "KEY=VALUE"),
        ("run thesis --set hidden=0", "hidden must be at least 1"),
        ("run thesis --set hidden=2.5", "an integer"),
        ("run thesis --set hidden=300", "hidden must not exceed neurons (200), got 300"),
        ("run thesis --set hidden=1e12", "at most"),
        ("run thesis --set neurons=1e7 --set hidden=9000 --set recurrent=true", "the limit is"),
        ("run thesis --set task.half_lengths=0.5,-1", "half_lengths must be at least"),
        ("run thesis --set new_situation=single-pole", "the new situation has 4 inputs"),
        ("run thesis --max-evaluations 10", "one generation takes 201"),
        ("run thesis --generations 0", "generations must be at least 1"),
        ("run thesis --seed -1", "seed must be at least 0"),
        ("run thesis --threads 0", "threads must be at least 1"),
        ("javasane pop 1 1 --blueprint --set size.key=3", "unknown SizeBlueprint setting"),
        ("list nothing", "unknown task or algorithm"),
    ],
)
def test_user_error_prints_one_line_and_exits_2(cli, arguments, cause):
    status, output, errors = cli(*arguments.split())
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert cause in errors


def test_list_and_info_show_all_entries(cli):
    assert all(name in cli("list")[1] for name in [*TASKS, *ALGORITHMS])
    assert all("hidden=" in cli("list", name)[1] for name in ALGORITHMS)
    assert all("half_lengths=" in cli("list", name)[1] for name in TASKS)
    assert json.loads(cli("info", "--json")[1]).keys() >= {"version", "kernel", "threads"}


@pytest.mark.parametrize("command", COMMANDS)
def test_command_has_help(cli, command):
    with pytest.raises(SystemExit, match="0"):
        cli(command, "--help")


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_run_shows_progress_on_terminal():
    reader, terminal = os.openpty()
    script = "from bluesane.evolution import progress; progress.REDRAW_SECONDS = 0; import bluesane.__main__"
    command = [sys.executable, "-c", script, "run", "thesis", "--generations", "3", "--json"]
    output = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True).stdout
    os.set_blocking(reader, False)
    progress = os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)
    assert b"\rgeneration 1  evaluations 201" in progress
    assert json.loads(output)["generations"] == 3

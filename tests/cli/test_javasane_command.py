"""How `bluesane javasane` treats users' files and domains."""

import math
import os
from pathlib import Path

import pytest

from bluesane.javasane.files import read_look
from bluesane.plots.saved import draw_look

pytestmark = pytest.mark.usefixtures("in_scratch")


def test_oversized_config_is_rejected(cli):
    Path("Config.java").write_text("int POP_SIZE = 1000;" + " " * 2**20)
    status, _, errors = cli("javasane", "pop", 1, 1, "--config", "Config.java")
    assert status == 2
    assert "Config.java is larger than 1,048,576 characters" in errors


def test_output_paths_are_fixed_when_domain_changes_directory(cli, tmp_path):
    Path("elsewhere").mkdir()
    Path("domain.py").write_text(
        f"import os\ndef evaluate_net(net):\n    os.chdir({str(tmp_path / 'elsewhere')!r})\n    return 1.0"
    )
    for arguments in ("pop 1 1", "x"):
        os.chdir(tmp_path)
        assert cli("javasane", *arguments.split(), "--domain", "domain.py")[0] == 0
    assert os.listdir(tmp_path / "elsewhere") == []
    assert {"pop", "look", "000best.bin", "report.txt", "analyze.out"} <= set(os.listdir(tmp_path))


def test_population_is_saved_when_domain_exits(cli):
    Path("domain.py").write_text(
        "import sys\ncalls = iter(range(250))\n"
        "def evaluate_net(net):\n    return next(calls, -1) + 1 or sys.exit(0)"  # in the third generation
    )
    assert cli("javasane", "expected", 2, 1, "--domain", "domain.py")[0] == 0
    Path("pop").write_bytes(b"old")
    with pytest.raises(SystemExit):
        cli("javasane", "pop", 9, 1, "--domain", "domain.py")
    assert Path("pop").read_bytes() == Path("expected").read_bytes()


@pytest.mark.parametrize("name", ["pop", "look", "017best.bin"])
def test_default_domain_does_not_overwrite_files(name, cli):
    Path(name).write_bytes(b"trained")
    status, _, errors = cli("javasane", "pop", 1, 1)
    assert (status, "--domain stock" in errors, os.listdir(), Path(name).read_bytes()) == (2, True, [name], b"trained")
    assert cli("javasane", "pop", 0, 1)[0] == (2 if name == "pop" else 0)
    assert cli("javasane", "pop", 1, 1, "--domain", "stock")[0] == 0


@pytest.mark.parametrize("command_line", ["pop 1 1", "x", "--evaluate net"])
def test_config_option_requires_domain(command_line, cli):
    Path("Config.java").write_text("int NUM_INPUTS = 7;")
    status, _, errors = cli("javasane", *command_line.split(), "--config", "Config.java")
    assert (status, "--domain stock" in errors, os.listdir()) == (2, True, ["Config.java"])


def test_plot_draws_each_run_in_look(cli):
    pytest.importorskip("matplotlib")
    bests = [(0, 5.5), (2, 7.0), (0, 6.0)]
    lines = [f"cycle: {cycle} top 5: {best}, 4.0, 3.0, 1.0E-4, -Infinity" for cycle, best in bests]
    Path("look").write_text("\n".join([*lines, "cycle: 2 top"]))
    runs = read_look("look")
    assert [run.tolist() for run in runs[1:]] == [[[0, 6, 4, 3, 1e-4, -math.inf]]]
    assert [line.get_xydata().tolist() for line in draw_look(runs).axes[0].lines] == [[[0, 5.5], [2, 7]], [[0, 6]]]
    assert cli("plot", ".")[:2] == (0, "fitness.png\n")
    Path("look").write_text(f"{lines[0]}\ncycle: 2 top 5: 7.{lines[2]}\n")
    assert [run[:, :2].tolist() for run in read_look("look")] == [[[0, 5.5]], [[0, 6]]]
    Path("look").write_text(f"{lines[0]}\ncycle: two\n")
    status, _, errors = cli("plot", "look")
    assert (status, "line 2" in errors) == (2, True)


def test_trials_option_sets_evaluations_of_champion_search(cli):
    Path("domain.py").write_text("calls = iter(range(1, 999))\ndef evaluate_net(net):\n    return next(calls)")
    assert cli("javasane", "pop", 1, 1, "--domain", "stock")[0] == 0
    assert cli("javasane", "x", "--domain", "domain.py", "--trials", 4)[:2] == (0, "1000  2.5\n\n")
    for arguments in [("x", "--trials", 0), ("pop", 1, 1, "--trials", 4)]:
        status, _, errors = cli("javasane", *arguments, "--domain", "stock")
        assert (status, "--trials" in errors) == (2, True)

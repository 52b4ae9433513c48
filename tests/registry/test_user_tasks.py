import json
import sys

import pytest

import bluesane as bs

SOURCE = """
from dataclasses import dataclass
import bluesane as bs

@dataclass
class Target:
    value: "float" = 0.3

def fitness(network):
    return -abs(network([1.0])[0] - Target().value)

def make():
    return bs.FunctionTask(fitness, 1, 1, goal=-0.01)

mine = make()
if __name__ == "__main__":
    raise SystemExit("not to be run as a script")
"""


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    (tmp_path / "user_problem.py").write_text(SOURCE, "utf-8-sig", newline="\r\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("user_problem", None)


@pytest.mark.parametrize("name", ["user_problem.py", "user_problem.py:make", "user_problem:mine", "user_problem:make"])
def test_task_loads_from_file_or_module(cli, name):
    status, output, _ = cli("run", name, "--seed", 1, "--json")
    assert status == 0
    assert -0.01 <= json.loads(output)["fitness"] < 0


def test_task_file_imports_sibling_modules(project_directory, monkeypatch):
    (project_directory / "outer.py").write_text("from user_problem import make as task")
    monkeypatch.chdir(project_directory.parent)
    assert bs.get_task(str(project_directory / "outer.py")).goal == -0.01


def test_task_file_is_sent_to_workers(cli):
    outputs = [
        cli("compare", "user_problem.py", "-a", "sane", "--runs", 2, "--seed", 1, "--jobs", jobs, "--json")
        for jobs in (1, 2)
    ]
    serial, parallel = ([run["fitness"] for run in json.loads(output)["runs"]] for _, output, _ in outputs)
    assert serial == parallel
    assert len(set(serial)) == 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.py", "no file absent.py"),
        ("absent.inner:task", "no module 'absent.inner'"),
        ("user_problem:mien", "did you mean 'mine'"),
        ("user_problem:fitness", "FunctionTask"),
        ("user_problem:bs", "got type module"),
        ("empty.py", "must define `task`"),
        ("a/b:task", "neither"),
        (":", "neither"),
    ],
)
def test_invalid_task_name_is_rejected(cli, project_directory, name, message):
    (project_directory / "empty.py").touch()
    status, _, errors = cli("run", name)
    assert status == 2
    assert message in errors


def test_missing_extra_error_shows_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    status, _, errors = cli("run", "gym:CartPole-v1")
    assert status == 2
    assert "pip install gymnasium" in errors


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("open('absent.csv')", FileNotFoundError),
        ("import absent_package", ModuleNotFoundError),
        ("import bluesane; task = bluesane.FunctionTask(lambda network: open('absent.csv'), 1, 1)", FileNotFoundError),
    ],
)
def test_user_exception_keeps_traceback(cli, project_directory, source, error):
    (project_directory / "broken.py").write_text(source)
    with pytest.raises(error) as caught:
        cli("run", "broken.py")
    assert caught.traceback[-1].path.name == "broken.py"


def test_task_file_log_is_flushed(project_directory, python):
    (project_directory / "logging_task.py").write_text(
        "import bluesane\nlog = open('log.txt', 'w')\n"
        "def fitness(network): return log.write('.')\ntask = bluesane.FunctionTask(fitness, 1, 1)"
    )
    python("import bluesane; bluesane.evolve('logging_task.py', 'sane', generations=1)")
    assert (
        project_directory / "log.txt"
    ).read_text() == "." * 205  # a calibration, a generation, and the reevaluations that check for noise

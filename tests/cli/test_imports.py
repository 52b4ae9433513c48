"""What the commands import, which is most of the time of a short one."""

import json

import pytest

import bluesane as bs

LIBRARIES = {"scipy", "matplotlib", "gymnasium", "numba", "loky", "cloudpickle", "numpy.ma", "importlib.metadata"}
# Unless a command saves files or has workers, it needs none of these.
SLOW_MODULES = LIBRARIES | {"tqdm", "concurrent.futures", "multiprocessing", "logging", "_colorize"}
REPORT_MODULES = """
import json, sys
preloaded = set(sys.modules)
from bluesane.cli.main import main
sys.argv[1:] = {arguments!r}
assert main() == 0
print(json.dumps(list(sys.modules.keys() - preloaded)))
"""


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    bs.evolve("single-pole", "sane", seed=1, generations=1, out=directory / "run")
    bs.compare("single-pole", ["sane", "esp"], runs=2, generations=1, jobs=1, out=directory / "study")
    return directory


@pytest.mark.parametrize(
    ("command", "forbidden"),
    [
        ("--help", SLOW_MODULES | {"numpy"}),
        ("run double-pole --generations 2", SLOW_MODULES | {"shutil", "bluesane.storage"}),
        ("run Pendulum-v1 --generations 2 --out new", SLOW_MODULES),
        ("compare single-pole -a sane -a esp --runs 10 --jobs 1", LIBRARIES - {"importlib.metadata"}),
        ("report {}/study --full", SLOW_MODULES | {"bluesane.studies.csv_import"}),
        ("resume {}/run", SLOW_MODULES | {"bluesane.studies"}),
        ("evaluate {}/run --episodes 2", SLOW_MODULES),
        ("export {}/run policy.json", SLOW_MODULES),
    ],
)
def test_command_imports_no_unused_slow_module(python, results_directory, command, forbidden):
    arguments = [argument.format(results_directory) for argument in command.split()]
    imported = json.loads(python(REPORT_MODULES.format(arguments=arguments)).splitlines()[-1])
    assert "bluesane.cli.main" in imported
    assert forbidden.intersection(imported) == set()


@pytest.mark.parametrize("user_timeout", [None, "26"])
def test_main_sets_blas_timeout_only_during_imports(python, monkeypatch, user_timeout):
    monkeypatch.delenv("OPENBLAS_THREAD_TIMEOUT", raising=False)
    code = """
import gc, os, sys
from bluesane.cli.main import main
timeouts = []
def record_timeout(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        timeouts.append(os.environ.get("OPENBLAS_THREAD_TIMEOUT"))
sys.addaudithook(record_timeout)
sys.argv[1:] = ["info"]
main()
print(timeouts[0], os.environ.get("OPENBLAS_THREAD_TIMEOUT"), gc.isenabled())
"""
    output = python(code, **({"OPENBLAS_THREAD_TIMEOUT": user_timeout} if user_timeout else {}))
    assert output.splitlines()[-1] == f"{user_timeout or 22} {user_timeout} True"

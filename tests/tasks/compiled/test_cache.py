import math
import pickle
import sys
import types

import cloudpickle
import numpy as np
import pytest

import bluesane as bs
from bluesane.tasks.compiled import cache, python_function
from bluesane.tasks.compiled.fingerprint import compute_fingerprint

pytest.importorskip("numba")

SOURCE = """
import dataclasses, math, numba, numpy as np

CONSTANT = 1.0
TABLE = np.array([0.0, 2.0])
OPTIONS = {"gain": [3.0]}

@dataclasses.dataclass(slots=True)
class Plant:
    mass: float
    drag = 4.0

    @property
    def weight(self):
        return self.mass * 5.0

PLANT = Plant(6.0)

@numba.njit
def read_module(module, default=7.0):
    return module.LENGTH + default + 8.0

def make_step(captured):
    def step(state, action, observation, reward):
        reward[0] = CONSTANT + TABLE[1] + OPTIONS["gain"][0] + PLANT.drag + PLANT.weight + captured
        reward[0] += read_module(constants) + math.floor(0.5)
        return 2
    return step

step = make_step(9.0)
constants.LENGTH = 10.0
"""


def reset(state, observation, seed):
    return 1


def load_step(source=SOURCE, module_name=__name__):
    namespace = {"__name__": module_name, "constants": types.ModuleType("constants")}
    exec(source, namespace)
    return namespace["step"]


def compute_fitness(step):
    task = bs.CompiledTask(reset, step, state_size=1, n_inputs=1, n_outputs=1)
    return task.evaluate(bs.Networks([[[1.0]]], [[[1.0]]]))[0]


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("BLUESANE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("edit", [*((f"{number}.0", f"{number}.5") for number in range(1, 11)), ("floor", "ceil")])
def test_fingerprint_changes_when_dependency_is_edited(edit):
    expected = compute_fingerprint(load_step())
    assert expected is not None
    assert compute_fingerprint(load_step()) == expected
    assert compute_fingerprint(load_step(SOURCE.replace(*edit))) not in (expected, None)


@pytest.mark.parametrize("number", ["4.0", "8.0"])
def test_fingerprint_reads_user_file_with_name_of_standard_module(number):
    expected = compute_fingerprint(load_step(module_name="types"))
    assert compute_fingerprint(load_step(SOURCE.replace(number, "0.5"), "types")) not in (expected, None)


def test_fingerprint_reads_imported_library_functions():
    digests = {compute_fingerprint(lambda f=function: f) for function in (np.sum, np.prod, np.sin, np.ones, math.sin)}
    assert len(digests - {None}) == 5


def test_fingerprint_is_none_when_state_cannot_be_read():
    assert compute_fingerprint(lambda stream=sys.stdin: 1) is None


def test_cache_is_used_until_helper_is_edited(monkeypatch):
    assert compute_fitness(load_step()) == 74
    assert compute_fitness(load_step(SOURCE.replace("8.0", "8.5"))) == 74.5
    monkeypatch.setattr(python_function, "_compile_program", None)
    assert compute_fitness(load_step()) == 74


def test_cache_recompiles_when_file_is_damaged(directory):
    compute_fitness(load_step())
    for path in directory.iterdir():
        path.write_bytes(path.read_bytes()[:-100] + bytes(100))
    assert compute_fitness(load_step()) == 74


def test_task_compiles_when_cache_cannot_be_written(directory):
    directory.write_text("a file")
    assert compute_fitness(load_step()) == 74


def test_cache_deletes_entries_beyond_limit(directory, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRY_COUNT", 1)
    compute_fitness(load_step())
    assert len(list(directory.iterdir())) == 1


def test_pickled_task_keeps_code_when_global_changes():
    namespace = {"GAIN": 1.0}
    exec("def step(state, action, observation, reward):\n    reward[0] = GAIN\n    return 2", namespace)
    task = bs.CompiledTask(reset, namespace["step"], state_size=1, n_inputs=1, n_outputs=1)
    namespace["GAIN"] = 2.0
    assert bs.evolve(pickle.loads(cloudpickle.dumps(task)), seed=0, generations=1).fitness == 1
    assert compute_fitness(namespace["step"]) == 2


SCALAR_SCRIPT = """
import math, sys, numpy as np, bluesane as bs

def step(state, action, observation, reward):
    while reward[0] < 3 + action[0]:
        reward[0] += math.exp(np.ones(2)[0])
    return 2

task = bs.CompiledTask(lambda state, observation, seed: 1, step, state_size=1, n_inputs=1, n_outputs=1)
print(round(task.evaluate(bs.Networks([[[1.0]]], [[[1.0]]]))[0], 3), "bluesane.tasks.compiled.tracing" in sys.modules)
"""


def test_new_process_loads_vector_and_scalar_code_from_cache(python):
    assert python(SCALAR_SCRIPT) == "5.437 True"
    assert python(SCALAR_SCRIPT) == "5.437 False"

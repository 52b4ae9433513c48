"""Every later release must read format version 1. The files in data/format-1 are never written again."""

import shutil
from pathlib import Path

import pytest

import bluesane as bs

DATA = Path(__file__).parents[1] / "data" / "format-1"
STATE = [0.1, 0, 0.05, 0, -0.02, 0]

pytestmark = pytest.mark.filterwarnings("ignore:this was saved with")


@pytest.mark.parametrize(
    ("algorithm", "evaluations", "fitness", "force"),
    [
        ("bluesane", 33, 36, 0.0533602077),
        ("blue-esp", 27, 50, 2.33844509),
        ("blue-cma", 27, 68, -0.557944315),
        ("hierarchical-sane", 30, 40, -0.017619409),
        ("es-sane", 30, 37, -1.2472092),
    ],
)
def test_run_loads_and_resumes(algorithm, evaluations, fitness, force, tmp_path):
    directory = shutil.copytree(DATA / algorithm, tmp_path / "run")
    saved = bs.load_run(directory)
    assert (saved.summary["evaluations"], saved.summary["fitness"]) == (evaluations, fitness)
    assert [row["generation"] for row in saved.history] == [1, 2, 3]
    assert saved.policy(STATE) == pytest.approx([force])
    assert saved.task().max_steps == 200

    unchanged = bs.resume(directory)
    assert unchanged.summary() | {"seconds": 0} == saved.summary | {"seconds": 0}
    assert unchanged.seconds >= saved.summary["seconds"]
    assert unchanged.policy(STATE) == pytest.approx([force])
    resumed = bs.resume(directory, generations=4)
    assert resumed.generations == 4
    assert resumed.history[:3] == saved.history
    assert resumed.evaluations > evaluations


def test_study_loads_and_resumes(tmp_path):
    directory = shutil.copytree(DATA / "study", tmp_path / "study")
    saved = bs.load_study(directory).runs
    assert [(run["seed"], run["fitness"]) for run in saved] == [(1, 36), (1, 68), (2, 68), (2, 58)]
    assert bs.load_champion(directory, "blue-cma", seed=1)(STATE) == pytest.approx([-0.557944315])

    journal = directory / "champions.jsonl"
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-1]))
    resumed = bs.resume_study(directory, jobs=1)
    assert resumed.runs[:3] == saved[:3]
    assert [(entry["algorithm"], entry["runs"]) for entry in resumed.summary] == [
        ("bluesane:hidden=3,neurons=10,teams=10", 2),
        ("blue-cma", 2),
    ]

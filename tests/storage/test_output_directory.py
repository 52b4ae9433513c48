"""--overwrite removes only files that bluesane wrote, and only once their replacements exist."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import bluesane as bs
from bluesane._util import atomic_io
from bluesane.storage.layout import RUN_FILES, STUDY_FILES

pytestmark = pytest.mark.usefixtures("in_scratch")
FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"
FILE_NAMES = {"run": set(RUN_FILES), "study": set(STUDY_FILES)}


def write_results(kind, task="thesis", seed=1):
    options = {"seed": seed, "generations": 2, "out": "out", "overwrite": True}
    return bs.evolve(task, "sane", **options) if kind == "run" else bs.compare(task, "sane", runs=2, jobs=1, **options)


def read_files():
    return {path.name: path.read_bytes() for path in Path("out").iterdir() if path.name != ".lock"}


@pytest.mark.parametrize("new", FILE_NAMES)
@pytest.mark.parametrize("old", [*FILE_NAMES, "bluesane-1", "study-1"])
def test_overwrite_removes_all_previous_files(old, new):
    write_results(old) if old in FILE_NAMES else shutil.copytree(FORMAT_1 / old[:-2], "out")
    write_results(new, seed=5)
    assert read_files().keys() == FILE_NAMES[new]
    assert (bs.resume("out").seed if new == "run" else bs.resume_study("out").runs[0]["seed"]) == 5


@pytest.mark.parametrize("kind", FILE_NAMES)
@pytest.mark.parametrize("error", [NameError, KeyboardInterrupt])
def test_overwrite_keeps_previous_results_when_start_fails(kind, error):
    def compute_fitness(network):
        raise error

    write_results(kind)
    before = read_files()
    with pytest.raises(error):
        write_results(kind, bs.FunctionTask(compute_fitness, 1, 1))
    assert read_files() == before


@pytest.mark.parametrize("kind", FILE_NAMES)
def test_overwrite_keeps_previous_results_when_disk_is_full(kind, monkeypatch):
    def sync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_results(kind)
    before = read_files()
    monkeypatch.setattr(atomic_io.os, "fsync", sync)
    with pytest.raises(OSError, match="No space"):
        write_results(kind, seed=5)
    assert read_files() == before


@pytest.mark.parametrize("kind", FILE_NAMES)
@pytest.mark.parametrize("name", ["runs.csv", "history.csv", "result.json", "manifest.json", "policy.json"])
def test_overwrite_keeps_user_file_with_reserved_name(kind, name):
    os.mkdir("out")
    Path("out", name).write_text("mine")
    if name in FILE_NAMES[kind]:
        with pytest.raises(bs.BluesaneError, match=f"{name} is in the way"):
            write_results(kind)
    else:
        write_results(kind)
        write_results(kind)
        (bs.resume if kind == "run" else bs.resume_study)("out")
    assert Path("out", name).read_text() == "mine"


def test_overwrite_backs_up_edited_export():
    write_results("study")
    edited = Path("out/runs.csv").read_bytes() + b"my note\n"
    Path("out/runs.csv").write_bytes(edited)
    write_results("study")
    assert read_files()["runs.kept.csv"] == edited


def test_overwrite_removes_only_unedited_figures(cli):
    pytest.importorskip("matplotlib")
    write_results("run")
    Path("out/fitness.svg").write_text("mine")
    assert cli("plot", "out", "--format=svg")[0] == 0
    Path("out/network.svg").write_text("retouched")
    write_results("run", seed=2)
    remaining = {name: data for name, data in read_files().items() if name not in RUN_FILES}
    assert remaining == {"fitness.kept.svg": b"mine", "network.svg": b"retouched"}


def test_replicate_overwrites_results_but_not_user_csv(cli):
    command = ["replicate", "thesis", "--original", "--runs=2", "--jobs=1", "--no-figures", "--out=out", "--overwrite"]
    write_results("run")
    Path("out/runs.csv").write_text("mine")
    before = read_files()
    assert (cli(*command)[0], read_files()) == (2, before)
    Path("out/runs.csv").rename("out/mine.csv")
    for _ in range(2):
        assert cli(*command)[0] == 0
        assert read_files().keys() == {"mine.csv", "report.md", ".derived.json"} | FILE_NAMES["study"] - {
            "summary.json"
        }


def test_lock_excludes_other_thread():
    def compute_fitness(network):
        with ThreadPoolExecutor() as pool:
            raise RuntimeError(pool.submit(write_results, "run").exception())

    with pytest.raises(RuntimeError, match="another thread"):
        write_results("run", bs.FunctionTask(compute_fitness, 1, 1))
    write_results("run")


@pytest.mark.parametrize("has_results", [False, True])
def test_interrupt_in_first_generation_saves_champion_without_overwriting(has_results):
    calls = iter(range(10**6))

    def compute_fitness(network):
        if next(calls) == 50:
            raise KeyboardInterrupt
        return network([1.0])[0]

    task = bs.FunctionTask(compute_fitness, 1, 1)
    before = write_results("run") and read_files() if has_results else {}
    result = write_results("run", task)
    name = "policy.unfinished.json" if has_results else "policy.json"
    assert bs.load_policy(Path("out", name)).to_data() == result.policy.to_data()
    assert before.items() <= read_files().items()
    if not has_results:
        assert (bs.load_run("out").history, bs.load_run("out").summary["fitness"]) == ([], result.fitness)
        assert bs.resume("out", task=task).history == bs.evolve(task, "sane", seed=1, generations=2).history

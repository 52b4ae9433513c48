"""A command that is killed at any file operation loses nothing, and mixes no results.

A killed process leaves its files as they are. So each command is executed once, and its directory is copied at every
audit event that changes a file. Writes raise no event, so seeded truncations of appended data stand for those.
"""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import bluesane as bs
from bluesane._util.atomic_io import STAGING, has_committed_files
from bluesane.javasane.files import read_look
from bluesane.storage.csv_export import read_csv
from bluesane.storage.layout import RUN_FILES, STUDY_FILES, contains_run, is_study
from bluesane.storage.study_store import read_generations

pytestmark = [pytest.mark.usefixtures("in_scratch"), pytest.mark.filterwarnings("ignore:this was saved with")]
FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"
WRITE_EVENTS = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.truncate", "os.chmod"}
COMMANDS = {
    "run": "run thesis -a cma --generations 2 --checkpoint-seconds 0",
    "compare": "compare thesis -a cma --generations 2 --runs 2 --jobs 1",
    "replicate": "replicate thesis --original --runs 2 --jobs 1 --no-figures --set generations=2",
}
APPENDED_SUFFIXES = (".jsonl", ".csv", "look")
USER_DATA = b"the user's work"
listeners = []


def mark_slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def notify_listener(event, arguments):
    if listeners and (event in WRITE_EVENTS or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))):
        listener = listeners.pop()
        listener(event, arguments)
        listeners.append(listener)


@pytest.fixture(scope="session")
def audit_hook():
    sys.addaudithook(notify_listener)  # a hook cannot be removed, so it is idle without a listener


def read_tree(directory):
    """Return the content of each file by relative path, and None for each directory."""
    paths = Path(directory).rglob("*")
    return {path.relative_to(directory).as_posix(): path.read_bytes() if path.is_file() else None for path in paths}


def write_tree(directory, tree):
    shutil.rmtree(directory, ignore_errors=True)
    os.mkdir(directory)
    for name, content in sorted(tree.items()):
        Path(directory, name).mkdir() if content is None else Path(directory, name).write_bytes(content)


@pytest.fixture
def run_command(cli):
    def run_successfully(command):
        status, _, errors = cli(*command.split())
        assert status == 0, errors

    return run_successfully


@pytest.fixture
def iter_kills(audit_hook, run_command, rng):
    """Return a function that runs a command, then restores each state of `directory` that a kill could leave."""

    def record_states(command, directory):
        trees = []

        def record_state(event, arguments):
            trees.append(tree := read_tree(directory))
            if event == "open" and not isinstance(arguments[0], int):
                path, flags = Path(os.fsdecode(arguments[0])).resolve(), arguments[2]
                is_emptied = flags & os.O_TRUNC or (flags & os.O_CREAT and not path.exists())
                if is_emptied and path.is_relative_to(directory):
                    trees.append(tree | {path.relative_to(directory).as_posix(): b""})

        listeners.append(record_state)
        try:
            run_command(command)
        finally:
            listeners.clear()
        return [*trees, read_tree(directory)]

    def iter_truncations(before, after):
        for name in sorted(before.keys() & after.keys()):
            old, new = before[name], after[name]
            if name.endswith(APPENDED_SUFFIXES) and len(new) > len(old) and new.startswith(old):
                yield before | {name: new[: rng.integers(len(old), len(new))]}

    def restore_states(trees, directory):
        for tree in trees:
            write_tree(directory, tree)
            yield tree

    def run_and_restore(command, directory="out"):
        trees = record_states(command, Path(directory).resolve())
        truncated = [tree for pair in itertools.pairwise(trees) for tree in iter_truncations(*pair)]
        # No reader opens a temporary file, so states that differ only in those are checked once.
        distinct = {
            frozenset((name, content) for name, content in tree.items() if not is_temporary(name)): tree
            for tree in truncated + trees
        }
        assert len(distinct) > 1
        return restore_states(distinct.values(), directory if directory != "." else "../killed")

    return run_and_restore


def is_temporary(name):
    return name.endswith(".part") and not name.endswith(STAGING)


def drop_seconds(rows):
    return [{name: value for name, value in row.items() if "seconds" not in name} for row in rows]


def load_results(directory="out"):
    """Return the type of the saved results, their rows, and their champions or histories."""
    if is_study(directory):
        runs = bs.load_study(directory).runs
        return "study", drop_seconds(runs), drop_seconds(read_generations(directory))
    run = bs.load_run(directory)
    assert bs.evaluate(run.policy, run.task(), episodes=1).mean == run.summary["fitness"]
    assert len(run.history) == run.summary["generations"]
    return "run", drop_seconds(run.history), [run.summary["seed"]]


def is_prefix(actual, expected):
    return actual[0] == expected[0] and all(a == e[: len(a)] for a, e in zip(actual[1:], expected[1:], strict=True))


def assert_exports_match_journals():
    _, rows, generations = load_results()
    if is_study("out"):
        assert [row["fitness"] for row in read_csv("out/runs.csv")] == [row["fitness"] for row in rows]
        assert drop_seconds(read_csv("out/generations.csv")) == generations
    else:
        assert drop_seconds(read_csv("out/history.csv")) == rows


def list_files():
    return set(os.listdir("out")) - {".lock", ".derived.json"}


@pytest.mark.parametrize(
    ("old", "new", "seed"),
    [
        ("run", "run", 2),
        mark_slow("compare", "run", 2),
        mark_slow("run", "compare", 2),
        mark_slow("compare", "compare", 2),
        mark_slow("replicate", "run", 2),
        mark_slow("run", "replicate", 2),
        mark_slow("replicate", "replicate", 2),
        *(mark_slow("run", "run", seed) for seed in range(3, 8)),
    ],
)
def test_overwrite_leaves_old_or_new_results_when_killed(old, new, seed, run_command, iter_kills):
    run_command(f"{COMMANDS[old]} --seed 100 --out out")
    Path("out/notes").write_bytes(USER_DATA)
    old_results, old_files = load_results(), list_files()
    kills = iter_kills(f"{COMMANDS[new]} --seed {seed} --out out --overwrite")
    new_results, new_files = load_results(), list_files()
    outcomes = set()
    for _ in kills:
        results = load_results()
        outcomes.add(is_old := results == old_results)
        assert is_old or (results[1] and is_prefix(results, new_results))
        run_command("resume out" + " --jobs 1" * is_study("out"))
        assert load_results() == (old_results if is_old else new_results)
        assert list_files() == (old_files if is_old else new_files)
        assert Path("out/notes").read_bytes() == USER_DATA
        assert_exports_match_journals()
    assert outcomes == {False, True}


@pytest.mark.parametrize("name", [mark_slow("run"), "compare", mark_slow("replicate")])
def test_new_directory_is_resumable_or_reusable_when_killed(name, run_command, iter_kills):
    kills = iter_kills(command := f"{COMMANDS[name]} --seed 1 --out out")
    expected, expected_files = load_results(), list_files()
    for _ in kills:
        if is_study("out") or Path("out/result.json").exists():
            assert is_prefix(load_results(), expected)
        has_started = is_study("out") or contains_run(Path("out"))
        run_command("resume out" + " --jobs 1" * is_study("out") if has_started else command)
        assert load_results() == expected
        assert list_files() == expected_files
        assert_exports_match_journals()


@pytest.mark.slow
def test_resume_keeps_saved_generations_and_edited_export_when_killed(run_command, iter_kills):
    run_command(f"{COMMANDS['run']} --seed 1 --out out")
    Path("out/history.csv").write_bytes(USER_DATA)
    before = load_results()
    kills = iter_kills(command := "resume out --generations 4 --checkpoint-seconds 0")
    expected = load_results()
    for _ in kills:
        assert is_prefix(before, results := load_results())
        assert is_prefix(results, expected)
        run_command(command)
        assert load_results() == expected
        assert Path("out/history.kept.csv").read_bytes() == USER_DATA
        assert list_files() == {*RUN_FILES, "history.kept.csv"}


@pytest.mark.parametrize("name", ["blue-cma", mark_slow("study")])
def test_resume_keeps_format_1_history_when_killed(name, run_command, iter_kills):
    def read_history():
        return list(read_generations("out") if name == "study" else bs.load_run("out").history)

    shutil.copytree(FORMAT_1 / name, "out")
    expected = read_history()
    for _ in iter_kills("resume out"):
        assert read_history() == expected
        run_command("resume out")
        assert read_history() == expected


@pytest.mark.slow
@pytest.mark.parametrize("command", ["resume out --jobs 1", f"{COMMANDS['run']} --seed 3 --out out --overwrite"])
def test_recovery_keeps_results_when_killed_again(command, run_command, iter_kills):
    run_command(f"{COMMANDS['run']} --seed 100 --out out")
    kills = iter_kills(f"{COMMANDS['compare']} --seed 1 --out out --overwrite")
    study = load_results()
    next(tree for tree in kills if has_committed_files("out") and "result.json" not in tree)
    kills = iter_kills(command)
    final = load_results()
    for _ in kills:
        results = load_results()
        assert results[1]
        assert is_prefix(results, study) or is_prefix(results, final)


@pytest.fixture
def killed_overwrite(run_command, iter_kills):
    """Leave a run in `out`, whose replacement by a study is committed but not yet applied."""
    run_command(f"{COMMANDS['run']} --seed 100 --out out")
    kills = iter_kills(f"{COMMANDS['compare']} --seed 1 --out out --overwrite")
    next(tree for tree in kills if has_committed_files("out") and tree.keys() >= set(RUN_FILES))


def test_recovery_keeps_files_that_are_edited_after_kill(killed_overwrite, run_command):
    for name in ("history.csv", "runs.csv"):
        Path("out", name).write_bytes(USER_DATA)
    run_command("resume out --jobs 1")
    assert list_files() == {*STUDY_FILES, "history.csv", "runs.kept.csv"}
    assert Path("out/history.csv").read_bytes() == USER_DATA
    assert Path("out/runs.kept.csv").read_bytes() == USER_DATA


def test_report_reads_committed_study_without_writing(killed_overwrite, cli):
    before = read_tree("out")
    status, output, _ = cli("report", "out")
    assert status == 0
    assert "1 of 2 runs" in output
    assert read_tree("out") == before


@pytest.mark.slow
def test_plot_finishes_committed_overwrite(killed_overwrite, run_command):
    pytest.importorskip("matplotlib")
    run_command("plot out --format svg")
    assert {name for name in list_files() if not name.endswith(".svg")} == set(STUDY_FILES) - {"summary.json"}


@pytest.mark.slow
@pytest.mark.parametrize("command", ["play out --steps 2 --format svg", "plot out --format svg"])
@pytest.mark.parametrize("has_figures", [False, True])
def test_figures_remain_removable_when_killed(command, has_figures, run_command, iter_kills):
    pytest.importorskip("matplotlib")
    run_command(f"{COMMANDS['run']} --seed 1 --out out")
    if has_figures:
        run_command(command.replace("--steps 2", "--steps 1"))
    before = read_tree("out")
    kills = iter_kills(command)
    after = read_tree("out")
    for tree in kills:
        for name in after.keys() - {".derived.json"}:
            assert tree.get(name) in (before.get(name), after[name])
        run_command(f"{COMMANDS['run']} --seed 2 --out out --overwrite")
        assert set(itertools.filterfalse(is_temporary, list_files())) == set(RUN_FILES)


@pytest.mark.parametrize(
    "command",
    [
        "export {} out/policy.json",
        mark_slow("play {} --steps 2 --format svg --out out"),
        mark_slow("plot {} --format svg --out out"),
    ],
)
@pytest.mark.parametrize("overwrite", [False, True])
def test_named_output_is_old_or_new_when_killed(command, overwrite, run_command, iter_kills):
    if not command.startswith("export"):
        pytest.importorskip("matplotlib")
    os.mkdir("out")
    if overwrite:
        run_command(f"{COMMANDS['run']} --seed 1 --out old")
        run_command(command.format("old"))
    run_command(f"{COMMANDS['run']} --seed 2 --out new")
    before = read_tree("out")
    kills = iter_kills(command.format("new") + " --overwrite" * overwrite)
    after = read_tree("out")
    for tree in kills:
        for name in after:
            assert tree.get(name) in (before.get(name), after[name])


@pytest.mark.parametrize("old_hidden", [None, 4, 6])
def test_javasane_files_are_old_or_new_when_killed(old_hidden, run_command, iter_kills, monkeypatch):
    os.mkdir("work")
    monkeypatch.chdir("work")
    if old_hidden:
        run_command(f"javasane pop 3 1 --domain stock --set NUM_HIDDEN={old_hidden}")
    before = read_tree(".")
    kills = iter_kills("javasane pop 3 2 --domain stock --set NUM_HIDDEN=4", ".")
    after = read_tree(".")
    for tree in kills:
        for name in after.keys() - {"look"}:
            assert tree.get(name) in (before.get(name), after[name])
        assert tree.get("look", b"").startswith(before.get("look", b""))
        if "look" in tree:
            rows = [row.tolist() for run in read_look("../killed/look") for row in run]
            expected = [row.tolist() for run in read_look("look") for row in run]
            complete_count = tree["look"].count(b"\n")
            assert rows[:complete_count] == expected[:complete_count]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGKILL")
def test_resume_finishes_overwrite_after_sigkill(run_command):
    run_command(f"{COMMANDS['run']} --seed 100 --out out")
    run_command(f"{COMMANDS['run']} --seed 1 --out expected")
    code = f"""
import os, signal, sys
from bluesane.cli.main import main

def kill_before_move(event, arguments):
    if event == "os.rename" and os.fspath(arguments[1]) == os.path.abspath("out/policy.json"):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill_before_move)
main("{COMMANDS["run"]} --seed 1 --out out --overwrite".split())
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == -signal.SIGKILL
    run_command("resume out")
    assert load_results() == load_results("expected")

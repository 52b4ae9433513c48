"""A file that another program has open neither stops a run nor loses data."""

import builtins
import contextlib
import errno
import io
import os
import sys
import threading
from pathlib import Path

import pytest

import bluesane as bs
from bluesane import javasane
from bluesane._util import atomic_io
from bluesane.storage.checkpoints import open_checkpoint_writer
from bluesane.storage.csv_export import read_csv
from bluesane.storage.layout import RUN_FILES, STUDY_FILES
from bluesane.storage.study_store import read_generations

pytestmark = pytest.mark.usefixtures("in_scratch")
SHARE_MODES = {"viewer": 3, "spreadsheet": 1, "backup": 0}  # 1 permits reading and 2 writing; none permits deleting
for_each_program = pytest.mark.parametrize("program", ["viewer", "spreadsheet"])


@contextlib.contextmanager
def lock_files(program, *paths):
    """Open `paths` as `program` would on Windows. On other systems, make the same calls fail."""
    paths = {os.path.realpath(path) for path in paths}
    share_mode = SHARE_MODES[program]
    assert all(map(os.path.isfile, paths))
    with contextlib.ExitStack() as stack:
        if sys.platform == "win32":
            import _winapi as api

            for path in paths:
                stack.callback(
                    api.CloseHandle, api.CreateFile(path, api.GENERIC_READ, share_mode, 0, api.OPEN_EXISTING, 0, 0)
                )
        else:
            patch = stack.enter_context(pytest.MonkeyPatch.context())

            def wrap_with_lock(call, is_denied):
                def call_unless_locked(*args, **options):
                    path_args = (arg for arg in args[:2] if isinstance(arg, str | Path))
                    if paths & set(map(os.path.realpath, path_args)) and is_denied(*args, **options):
                        raise PermissionError(errno.EACCES, "Permission denied", args[0])
                    return call(*args, **options)

                return call_unless_locked

            def is_unshared(path, mode="r", *_, **__):
                return not share_mode & (2 if set(mode) & set("wa+") else 1)

            for module in (builtins, io):
                patch.setattr(module, "open", wrap_with_lock(module.open, is_unshared))
            for name in ("replace", "rename", "unlink"):
                patch.setattr(os, name, wrap_with_lock(getattr(os, name), lambda *_, **__: True))
        yield


def read_files(directory, names):
    return {name: Path(directory, name).read_bytes() for name in names}


def list_visible_files(directory):
    return {name for name in os.listdir(directory) if not name.startswith(".")}


def evolve(out, seed=1, generations=6, **options):
    return bs.evolve("thesis", "sane", seed=seed, generations=generations, out=out, checkpoint_seconds=0, **options)


def assert_saved_run_equals(directory, expected):
    saved = bs.load_run(directory)
    assert (saved.history, saved.policy.to_data()) == (expected.history, expected.policy.to_data())
    assert saved.summary["evaluations"] == expected.evaluations


@for_each_program
@pytest.mark.parametrize("names", [*zip(RUN_FILES), RUN_FILES], ids="+".join)
def test_resume_succeeds_when_files_are_locked(program, names, caplog):
    expected = evolve("expected")
    evolve("run", generations=2)
    with lock_files(program, *(f"run/{name}" for name in names)):
        bs.resume("run", generations=4, checkpoint_seconds=0)
        bs.resume("run", generations=6, checkpoint_seconds=0)
        assert_saved_run_equals("run", expected)
    assert all((name in caplog.text) == (program == "spreadsheet") for name in names)
    if program == "spreadsheet":
        bs.resume("run")
    identical_names = ["policy.json", "history.csv", "history.jsonl"]
    assert (list_visible_files("run"), read_files("run", identical_names)) == (
        set(RUN_FILES),
        read_files("expected", identical_names),
    )


@for_each_program
def test_run_overwrites_locked_files(program):
    expected = evolve("expected")
    evolve("run", seed=2, generations=9)
    with lock_files(program, *(f"run/{name}" for name in RUN_FILES)):
        evolve("run", overwrite=True)
        assert_saved_run_equals("run", expected)
    assert bs.resume("run").history == list(read_csv("run/history.csv")) == expected.history


@for_each_program
def test_study_overwrites_locked_files(program):
    def compare(out, seed):
        return bs.compare("thesis", "sane", runs=3, generations=2, seed=seed, jobs=1, out=out, overwrite=True)

    compare("expected", 1)
    compare("study", 7)
    with lock_files(program, *(f"study/{name}" for name in STUDY_FILES)):
        runs = compare("study", 1).runs
        assert bs.load_study("study").runs == runs
        assert list(read_generations("study")) == list(read_generations("expected"))
    assert bs.resume_study("study").runs == runs
    assert [row["seed"] for row in read_csv("study/runs.csv")] == [1, 2, 3]
    assert read_files("study", ["generations.csv"]) == read_files("expected", ["generations.csv"])
    assert not list(Path("study").glob(f"*{atomic_io.PENDING_SUFFIX}"))


def test_export_is_backed_up_when_saved_after_overwrite():
    evolve("run", seed=2)
    with lock_files("spreadsheet", "run/history.csv"):
        evolve("run", overwrite=True)
    Path("run/history.csv").write_text("mine")
    bs.resume("run")
    assert Path("run/history.kept.csv").read_text() == "mine"


def test_pending_files_are_committed_when_lock_is_released():
    run = bs.Run(bs.make_plan("thesis", "sane", generations=9), seed=1)
    with open_checkpoint_writer(run, "run", overwrite=False, every=0) as writer:
        generations = iter(writer)
        next(generations)
        with lock_files("spreadsheet", *(f"run/{name}" for name in RUN_FILES)):
            next(generations)
            assert len(list_visible_files("run")) == 2 * len(RUN_FILES) - 1  # a CSV export has no pending file
        list(generations)
    assert list_visible_files("run") == set(RUN_FILES)
    assert list(read_csv("run/history.csv")) == run.history
    assert_saved_run_equals("run", run.result())


def test_append_waits_when_journal_is_unreadable(monkeypatch):
    Path("journal").write_bytes(b"1")
    with contextlib.ExitStack() as stack:
        stack.enter_context(lock_files("backup", "journal"))
        monkeypatch.setattr(atomic_io, "RETRIES_BEFORE_WARNING", 1)
        monkeypatch.setattr(atomic_io, "log_warning", lambda message: threading.Timer(0, stack.close).start())
        with atomic_io.commit_pending_on_exit(Path()), atomic_io.open_to_append("journal") as file:
            file.write(b"2")
    assert (os.listdir(), Path("journal").read_bytes()) == (["journal"], b"12")


@for_each_program
def test_javasane_resumes_when_files_are_locked(program, cli, monkeypatch):
    names = ["pop", "look", "000best.bin"]
    for directory in ("expected", "locked"):
        Path(directory).mkdir()
        with monkeypatch.context() as patch:
            patch.chdir(directory)
            assert cli("javasane", "pop", 2, 1, "--domain=stock")[0] == 0
            with lock_files(program, *names * (directory == "locked")):
                assert cli("javasane", "pop", 3, 2, "--domain=stock")[0] == 0
    for name in ("pop", "000best.bin"):
        assert (javasane.read_neurons(f"locked/{name}") == javasane.read_neurons(f"expected/{name}")).all()
    with atomic_io.commit_pending_on_exit(Path("locked")):
        pass
    assert read_files("locked", os.listdir("locked")) == read_files("expected", os.listdir("expected"))


def test_policy_save_overwrites_shared_file_and_reports_locked_file(cli):
    policy = evolve("run").policy
    Path("mine.json").write_text("old")
    with (
        lock_files("spreadsheet", "mine.json"),
        pytest.raises(PermissionError, match=f"{atomic_io.LOCKED_REASON}: 'mine.json'"),
    ):
        policy.save("mine.json")
    assert Path("mine.json").read_text() == "old"
    with lock_files("viewer", "mine.json"):
        policy.save("mine.json")
    assert (Path("mine.json").read_text(), sorted(os.listdir())) == (policy.to_json(), ["mine.json", "run"])

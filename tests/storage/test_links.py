"""No command changes a file through a link in a directory, unless the user names that link."""

import hashlib
import json
import os
import shutil
import sys
import threading
from pathlib import Path

import pytest

import bluesane as bs
from bluesane import javasane
from bluesane._util.atomic_io import COMMIT_MARKER, PENDING_SUFFIX, REMOVED_SUFFIX, STAGING
from bluesane.storage.layout import JOURNALS, RUN_FILES, STUDY_FILES

pytestmark = [
    pytest.mark.usefixtures("in_scratch"),
    pytest.mark.skipif(sys.platform == "win32", reason="symbolic links need a privilege"),
]
RUN = "run thesis -a cma --generations 2 --seed 1 --out received"
COMPARE = "compare thesis -a cma --generations 2 --runs 2 --jobs 1 --out received"
for_each_link_type = pytest.mark.parametrize("link_type", ["symbolic", "hard", "dangling"])


def make_link(path, link_type):
    """Move the file at `path` to the directory `outside`, or create one there, and link `path` to it."""
    path, target = Path(path), Path("outside", Path(path).name).absolute()
    target.parent.mkdir(exist_ok=True)
    source = path.with_name(path.name.removesuffix(PENDING_SUFFIX))
    if link_type != "dangling":
        target.write_bytes(source.read_bytes() if source.exists() else b"")
    path.unlink(missing_ok=True)
    path.hardlink_to(target) if link_type == "hard" else path.symlink_to(target)


def read_outside():
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path("outside").iterdir()}


def assert_outside_is_unchanged(cli, command):
    """Return the exit status and the errors of `command`."""
    before = read_outside()
    status, _, errors = cli(*command.split())
    assert read_outside() == before
    return status, errors


@for_each_link_type
@pytest.mark.parametrize(
    ("first", "second", "names"),
    [
        (RUN, "resume received --generations 4", RUN_FILES),
        pytest.param(RUN, f"{RUN} --overwrite", RUN_FILES, marks=pytest.mark.slow),
        (COMPARE, "resume received --jobs 1", STUDY_FILES),
        pytest.param(COMPARE, f"{COMPARE} --overwrite", STUDY_FILES, marks=pytest.mark.slow),
    ],
    ids=["resume-run", "overwrite-run", "resume-study", "overwrite-study"],
)
def test_command_writes_through_no_link(first, second, names, link_type, cli):
    cli(*first.split())
    if first == COMPARE:
        journal = Path("received/champions.jsonl")
        journal.write_bytes(journal.read_bytes().splitlines(keepends=True)[0])
    os.rename("received", "original")
    for name in [*names, *(name + PENDING_SUFFIX for name in names), ".lock", ".derived.json", STAGING]:
        for directory in ("received", "outside"):
            shutil.rmtree(directory, ignore_errors=True)
        shutil.copytree("original", "received")
        make_link(f"received/{name}", link_type)
        status, errors = assert_outside_is_unchanged(cli, second)
        if link_type == "symbolic" and name.startswith(JOURNALS) and second.startswith("resume"):
            assert status == 2
            assert f"{name}, which is a symbolic link" in errors
        elif link_type != "dangling":
            assert status == 0, errors


def test_resume_leaves_hard_linked_copy_unchanged():
    bs.evolve("thesis", "sane", seed=1, generations=2, out="outside")
    shutil.copytree("outside", "received", copy_function=os.link)
    before = read_outside()
    expected = bs.evolve("thesis", "sane", seed=1, generations=4).history
    assert bs.resume("received", generations=4).history == expected
    assert bs.load_run("received").history == expected
    assert read_outside() == before


def test_run_leaves_copy_unchanged_when_it_is_hard_linked_during_run():
    copies = []

    def compute_fitness(network):
        if Path("run/history.csv").exists() and not copies:
            shutil.copytree("run", "outside", copy_function=os.link)
            copies.append(read_outside())
        return network([1.0])[0]

    bs.evolve(bs.FunctionTask(compute_fitness, 1, 1), "cma", seed=1, generations=4, out="run", checkpoint_seconds=0)
    assert read_outside() == copies[0]


@for_each_link_type
@pytest.mark.parametrize("options", ["", "--out figures --overwrite"])
def test_play_writes_through_no_link(options, link_type, cli, monkeypatch):
    monkeypatch.setattr("bluesane.cli.play.can_draw", lambda: False)
    cli(*RUN.split())
    cli(*(command := f"play received --steps 2 {options}").split())
    make_link(path := Path("figures" if options else "received", "states.csv"), link_type)
    make_link("received/.derived.json", link_type)
    make_link("received/states.kept.csv", "dangling")
    assert assert_outside_is_unchanged(cli, f"{command} --steps 1")[0] == 0
    assert not path.is_symlink()
    assert len(path.read_text().splitlines()) == 3


@pytest.mark.slow
def test_plot_writes_through_no_link_when_index_lists_its_target(cli):
    pytest.importorskip("matplotlib")
    cli(*RUN.split())
    make_link("received/fitness.svg", "symbolic")
    files = dict.fromkeys(["fitness.svg", "../outside/fitness.svg"], hashlib.sha256().hexdigest()) | {"..": None}
    Path("received/.derived.json").write_text(json.dumps({"format": "bluesane-ledger", "version": 2, "files": files}))
    assert assert_outside_is_unchanged(cli, "plot received --format svg")[0] == 0
    assert assert_outside_is_unchanged(cli, f"{RUN} --overwrite")[0] == 0


def test_resume_ignores_linked_staging_directory(cli):
    cli(*RUN.split())
    os.mkdir("outside")
    for name in (COMMIT_MARKER, "notes.txt", f"result.json{REMOVED_SUFFIX}"):
        Path("outside", name).touch()
    Path("received", STAGING).symlink_to("../outside")
    assert assert_outside_is_unchanged(cli, "resume received")[0] == 0
    assert set(os.listdir("received")) == {*RUN_FILES, ".lock"}


def test_resume_ignores_staged_and_pending_names_of_directories(cli):
    cli(*RUN.split())
    os.symlink("received", "alias")
    Path("received", STAGING).mkdir()
    for name in (COMMIT_MARKER, REMOVED_SUFFIX, f"..{REMOVED_SUFFIX}"):
        Path("received", STAGING, name).touch()
    Path("received", PENDING_SUFFIX).touch()
    assert cli("resume", "alias")[0] == 0
    assert os.readlink("alias") == "received"


@for_each_link_type
@pytest.mark.parametrize("name", ["look", "000best.bin", "report.txt", "analyze.out", "temporary"])
def test_javasane_writes_through_no_link(name, link_type, cli):
    cli("javasane", "pop", 1, 1, "--domain=stock")
    make_link(f".pop.{os.getpid()}-{threading.get_native_id()}.part" if name == "temporary" else name, link_type)
    words = "x" if name in ("report.txt", "analyze.out") else "pop 1 2"
    status, errors = assert_outside_is_unchanged(cli, f"javasane {words} --domain=stock")
    is_rejected = link_type != "hard" and name not in ("000best.bin", "temporary")
    assert status == is_rejected
    assert ("which is a symbolic link" in errors) == is_rejected


def test_named_paths_may_be_links(cli):
    os.mkdir("run")
    os.symlink("run", "received")
    for name in ("policy.json", "pop"):
        make_link(name, "symbolic")
    assert cli(*RUN.split())[0] == 0
    assert cli("export", "received", "policy.json", "--overwrite")[0] == 0
    assert cli("javasane", "pop", 1, 1, "--domain=stock")[0] == 0
    assert Path("outside/policy.json").read_bytes() == Path("run/policy.json").read_bytes()
    assert javasane.read_neurons("outside/pop").shape == (1000, 24)

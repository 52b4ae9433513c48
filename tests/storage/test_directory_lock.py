"""A directory's lock lasts exactly as long as its writer, and needs little of the file system."""

import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import bluesane as bs
from bluesane.storage.output_directory import OutputDirectory

pytestmark = pytest.mark.usefixtures("in_scratch")
requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, flock or permission bits")


def evolve(**options):
    return bs.evolve("thesis", "sane", seed=1, generations=2, out="run", checkpoint_seconds=0, **options)


@pytest.mark.parametrize("copy_file", [shutil.copy2, pytest.param(os.link, marks=requires_posix)])
def test_lock_covers_original_and_not_copy(copy_file, python):
    code = """
import bluesane as bs

for name in ("run", "copy", "run"):
    try:
        print(bs.resume(name).generations)
    except bs.BluesaneError as error:
        print(str(error).partition(" to ")[0])
"""
    evolve()
    with OutputDirectory.open_for_resume(Path("run")):
        shutil.copytree("run", "copy", copy_function=copy_file)
        assert python(code).splitlines() == ["another process is writing", "2", "another process is writing"]


@requires_posix
def test_lock_is_released_when_forked_child_outlives_killed_writer():
    code = """
import os, pathlib, signal, sys
from bluesane.storage.output_directory import OutputDirectory

output = OutputDirectory.open_for_resume(pathlib.Path("run"))
if os.fork():
    os.kill(os.getpid(), signal.SIGKILL)
print("forked", flush=True)
sys.stdin.read()
"""
    expected = evolve().history
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"forked\n"
        assert process.wait(60) == -signal.SIGKILL
        assert bs.resume("run").history == expected


@requires_posix
def test_lock_is_kept_when_forked_child_leaves_block(python):
    code = """
import os, pathlib
from bluesane.storage.output_directory import OutputDirectory

with OutputDirectory.open_for_resume(pathlib.Path("run")):
    if os.fork():
        os.wait()
        if not os.fork():
            try:
                OutputDirectory.open_for_resume(pathlib.Path("run"))
            except ValueError as error:
                print(error)
        else:
            os.wait()
"""
    evolve()
    assert python(code) == "another process is writing to run"


@requires_posix
@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOTSUP])
def test_run_is_saved_when_chmod_and_flock_are_unsupported(code, monkeypatch):
    def raise_unsupported(*arguments, **options):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "chmod", raise_unsupported)
    monkeypatch.setattr("fcntl.flock", raise_unsupported)
    evolve()
    evolve(overwrite=True)
    result = bs.resume("run", generations=3)
    Path("private.json").touch(0o600)
    result.policy.save("private.json")
    assert bs.load_run("run").history == result.history
    assert stat.S_IMODE(os.stat("private.json").st_mode) == 0o600


@requires_posix
def test_resume_preserves_permissions():
    evolve()
    for path in Path("run").glob("[!.]*"):
        path.chmod(0o660)
    bs.resume("run", generations=3)
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("run").glob("[!.]*")} == {0o660}

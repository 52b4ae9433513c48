import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.usefixtures("in_scratch")
def test_worker_ignores_sigint_during_startup(python):
    Path("sitecustomize.py").write_text(
        "import os, signal, sys\n"
        "if any('popen_loky' in word for word in sys.orig_argv):\n"
        "    open('interrupted', 'w').close()\n"
        "    os.kill(os.getpid(), signal.SIGINT)\n"
    )
    code = (
        "import signal, bluesane as bs\n"
        "from bluesane.parallel import executors\n"
        "executors.MAX_CRASHES = 1\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "task = bs.FunctionTask(lambda network: 0.0, n_inputs=1, n_outputs=1)\n"
        "print(len(bs.compare(task, runs=2, generations=1, jobs=2).runs), signal.pthread_sigmask(signal.SIG_BLOCK, []))"
    )
    assert python(code, PYTHONPATH=os.pathsep.join([os.getcwd(), *sys.path])) == "2 set()"
    assert Path("interrupted").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a worker needs the GIL to end itself")
@pytest.mark.usefixtures("in_scratch")
def test_worker_exits_with_parent_when_holding_gil():
    Path("stuck.py").write_text(
        "import ctypes, bluesane as bs\n"
        "def fitness(network):\n    print('started', flush=True)\n    ctypes.PyDLL(None).sleep(100)\n"
        "task = bs.FunctionTask(fitness, 1, 1)\n"
    )
    command = [sys.executable, "-m", "bluesane", "compare", "stuck.py", "--runs=2", "--jobs=2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline().startswith(b"started")
        process.kill()
        process.communicate(timeout=60)  # the pipe closes only when the workers have gone too


@pytest.mark.usefixtures("in_scratch")
def test_pool_stops_quietly_without_psutil_or_pgrep():
    Path("psutil.py").write_text("raise ImportError")
    Path("failing.py").write_text(
        "import bluesane as bs\n"
        "def fitness(network):\n    raise bs.BluesaneError('no good')\n"
        "task = bs.FunctionTask(fitness, 1, 1)\n"
    )
    command = [sys.executable, "-m", "bluesane", "compare", "failing.py", "--runs=9", "--jobs=2"]
    environment = os.environ | {"PATH": os.path.dirname(sys.executable)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1), process.stderr


def test_workers_start_when_stderr_redirected(python):
    """This needs a new process, since pytest has enabled faulthandler in its own."""
    code = (
        "import contextlib, io, bluesane as bs\n"
        "with contextlib.redirect_stderr(io.StringIO()):\n"
        "    print(len(bs.compare('thesis', runs=4, generations=1, jobs=2).runs))"
    )
    assert python(code) == "4"

"""The commands' handling of standard streams and signals."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import bluesane as bs

pytestmark = pytest.mark.usefixtures("in_scratch")
posix = pytest.mark.skipif(os.name != "posix", reason="needs a shell and signals")
COMMAND = [sys.executable, "-m", "bluesane"]
PRINTING_TASK = """
import os
import bluesane as bs
print("loading")
def fitness(network):
    print("from Python", flush=True)
    os.write(1, b"from a simulator")
    return 0.0
task = bs.FunctionTask(fitness, n_inputs=1, n_outputs=1)
"""


def test_json_output_excludes_task_prints():
    Path("printing.py").write_text(PRINTING_TASK)
    for arguments, key in [
        ("run printing.py --generations 1 --out run", "fitness"),
        ("resume run --generations 2", "fitness"),
        ("compare printing.py --generations 1 --runs 2 --jobs 2", "runs"),
    ]:
        completed = subprocess.run([*COMMAND, *arguments.split(), "--json"], capture_output=True, text=True, check=True)
        assert key in json.loads(completed.stdout)
        assert all(text in completed.stderr for text in ("loading", "from Python", "from a simulator"))


@posix
@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_run_succeeds_with_closed_streams(redirection):
    script = f'"$@" run thesis --generations 2 --json --out run {redirection}'
    subprocess.run(["sh", "-c", script, "sh", *COMMAND], check=True)
    assert len(bs.load_run("run").history) == 2


@posix
@pytest.mark.parametrize("command_line", ["run slow.py --out out", "compare slow.py --jobs 2 --runs 9999 --out out"])
def test_repeated_sigterm_interrupts_once(command_line):
    Path("slow.py").write_text("import bluesane as bs\ntask = bs.FunctionTask(lambda net: net([1.0])[0], 1, 1)")
    is_run = command_line.startswith("run")
    saved = Path("out", "history.csv" if is_run else "runs.csv")
    command = [*COMMAND, *command_line.split(), f"--generations={10**9 if is_run else 2}", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        # Wait for a row below the header: with no finished run, there is nothing to resume.
        while process.poll() is None and not (saved.exists() and saved.read_text().count("\n") > 1):
            time.sleep(0.01)
        time.sleep(0.2)
        process.terminate()
        os.killpg(process.pid, signal.SIGTERM)
        output, errors = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in errors, "bluesane resume out" in errors) == (130, False, True), errors
    assert json.loads(output)["interrupted" if is_run else "runs"]


def test_main_restores_sigterm_and_runs_in_any_thread(cli):
    assert (cli("info")[0], signal.getsignal(signal.SIGTERM)) == (0, signal.SIG_DFL)
    with ThreadPoolExecutor() as pool:
        assert pool.submit(cli, "info").result()[0] == 0

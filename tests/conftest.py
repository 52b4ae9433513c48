import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import bluesane as bs
from bluesane.cli.main import main

# A shell starts background jobs with SIGINT ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def use_temporary_cache(tmp_path_factory):
    """Keep compiled simulators out of the user's cache directory."""
    os.environ["BLUESANE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def random_networks(rng):
    def make_networks(
        count, hidden, n_inputs, n_outputs=1, activation="tanh", bias=False, recurrent=False, scale=1.0, direct=False
    ):
        return bs.Networks(
            rng.normal(0, scale, (count, hidden, n_inputs)),
            rng.normal(0, scale, (count, hidden, n_outputs)),
            activation,
            bias=rng.normal(0, scale / 10, (count, hidden)) if bias else None,
            recurrent_weights=rng.normal(0, 0.5 / max(hidden, 1) ** 0.5, (count, hidden, hidden))
            if recurrent
            else None,
            direct_weights=rng.normal(0, scale, (count, n_inputs, n_outputs)) if direct else None,
            output_bias=rng.normal(0, scale / 10, (count, n_outputs)) if direct and bias else None,
        )

    return make_networks


@pytest.fixture
def cli(capsys):
    """Return a function that runs the command in-process, and returns its exit code, stdout and stderr."""

    def run_command(*arguments):
        exit_code = main([str(argument) for argument in arguments])
        return exit_code, *capsys.readouterr()

    return run_command


@pytest.fixture
def python(tmp_path):
    """Return a function that runs code in a new interpreter, and returns its stdout."""

    def run_code(code, **environment):
        process = subprocess.run(
            [sys.executable, "-c", code],
            env=os.environ | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    return run_code


@pytest.fixture
def in_scratch(tmp_path, monkeypatch):
    """Make `tmp_path` the working directory."""
    monkeypatch.chdir(tmp_path)

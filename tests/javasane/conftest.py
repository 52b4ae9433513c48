import json
import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from recordings import make_arguments


@pytest.fixture
def run_javasane(cli, tmp_path, monkeypatch):
    """Return a function that runs `bluesane javasane` in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(command_line, settings="", domain=None):
        if domain is not None:
            Path("domain.py").write_text(domain)
            command_line += " --domain domain.py"
        elif "--domain" not in command_line:
            command_line += " --domain stock"
        return cli(*make_arguments(command_line, settings))

    return run


RUN_STEPS_SCRIPT = """
import json, os, sys
from pathlib import Path
from bluesane.cli.main import main

outcomes = []
console = os.dup(1)
for stream, name in enumerate(["out.txt", "errors.txt"], 1):  # once, since on Windows Java keeps its streams
    os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0)), stream)
out, errors = open("out.txt"), open("errors.txt")
for step in json.loads(os.environ["STEPS"]):
    if isinstance(step, str):
        exec(step)
        continue
    try:
        status = main(step)
    except SystemExit as system_exit:
        status = system_exit.code
    sys.stdout.flush()
    outcomes.append((status, out.read(), errors.read()))
os.write(console, json.dumps(outcomes).encode())
"""


@pytest.fixture(scope="session")
def class_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def user_tree(tmp_path, monkeypatch, class_cache):
    """Change to a directory that has a JavaSANE user's sources in sane/ and tools/."""
    for layer in ("examples/javasane", "tests/data/java"):
        shutil.copytree(Path(__file__).parents[2] / layer, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", os.fspath(class_cache))
    monkeypatch.delenv("CLASSPATH", raising=False)


@pytest.fixture
def run_steps(user_tree, python):
    """Return a function that runs commands and Python statements in one subprocess, to keep the JVM out of this one."""
    if not (shutil.which("javac") and find_spec("jpype")):
        pytest.skip("needs a JDK and JPype")
    return lambda *steps: [tuple(outcome) for outcome in json.loads(python(RUN_STEPS_SCRIPT, STEPS=json.dumps(steps)))]

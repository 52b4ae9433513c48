"""The docs' Python and shell commands run, as do the examples, and their link targets exist."""

import contextlib
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
# Each optional package, and a pattern that matches code which needs it.
OPTIONAL_PACKAGES = {
    "gymnasium": "gym",
    "numba": "CompiledTask",
    "sklearn": "sklearn",
    "onnxruntime": "onnx",
    "matplotlib": "plot",
    "cma": "import cma",
    "Box2D": "LunarLander",
    "jpype": r"\.java\b",
    "distributed": "--scheduler",
}
SETUP_COMMAND = re.compile(
    r"^(python3 -m venv|\. \.venv|pip install|sphinx-build|dask ).*$", re.MULTILINE
)  # as `.ci/run` does
REDUCED_LAUNCHER = """#!/bin/sh
case $1 in
    run) set -- "$@" --generations 2 ;;
    compare) case "$*" in *manifest.json*) ;; *) set -- "$@" --runs 2 --generations 2 --jobs 1 ;; esac ;;
    replicate) set -- "$@" --runs 2 --set generations=2 --jobs 1 ;;
esac
exec PYTHON -m bluesane "$@"
"""
FULL_LAUNCHER = '#!/bin/sh\nexec PYTHON -m bluesane "$@"\n'


class Block(NamedTuple):
    file: str  # that the reader is told to save it as, or ""
    language: str
    code: str
    expected_output: str  # the output that follows it, or ""


def parse_blocks(page, language=None):
    pattern = r"(?:as `(\S+)`:\n\n)?^```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    found = map(Block._make, re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE))
    return [block for block in found if language is None or (block.language == language and not block.file)]


def parse_commands(page):
    scripts = [block._replace(code=SETUP_COMMAND.sub("", block.code)) for block in parse_blocks(page, "sh")]
    return [block for block in scripts if block.code.strip()]


def find_missing_packages(code):
    required = [package for package, pattern in OPTIONAL_PACKAGES.items() if re.search(pattern, code)]
    return [
        name
        for name in required
        if not importlib.util.find_spec(name) or (name == "jpype" and not shutil.which("javac"))
    ]


def skip_without_extras(code):
    if packages := find_missing_packages(code):
        pytest.skip(f"needs {packages[0]}")


def save_files(page, directory):
    for block in parse_blocks(page):
        if block.file:
            (directory / block.file).write_text(block.code, "utf-8")


def get_first_words(output):
    """Return the first word of each line. Numbers are skipped, since they depend on the processor's last bits."""
    return sorted(re.findall(r"^[\W\d]*([^\W\d]+)", output, re.MULTILINE))


def select_pages(predicate=bool, slow_names=()):
    pages = [
        pytest.param(page, id=page.relative_to(ROOT).as_posix(), marks=[pytest.mark.slow] * (page.name in slow_names))
        for page in filter(predicate, PAGES)
    ]
    return pytest.mark.parametrize("page", pages)


@select_pages(lambda page: parse_blocks(page, "python"), slow_names=["gymnasium.md", "reports.md"])
def test_page_python_runs(python, page, tmp_path):
    code = "\n".join(block.code for block in parse_blocks(page, "python"))
    skip_without_extras(code)
    save_files(page, tmp_path)
    (tmp_path / "page.py").write_text(code, "utf-8")
    assert python("import runpy; runpy.run_path('page.py', run_name='__main__'); print('done')").endswith("done")


@contextlib.contextmanager
def use_local_cluster(script):
    if "--scheduler" not in script:
        yield script
        return
    from distributed import LocalCluster

    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        yield re.sub(r"(?<=--scheduler )\S+", cluster.scheduler_address, script)


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
@select_pages(
    parse_commands,
    slow_names=(
        "clusters.md",
        "compiled.md",
        "gymnasium.md",
        "javasane.md",
        "reports.md",
        "running.md",
        "replication.md",
        "studies.md",
    ),
)
def test_page_commands_run(page, tmp_path):
    """A command whose output the page shows is run at its full size."""
    directory = tmp_path / "clone"
    launcher = tmp_path / "bluesane"
    shutil.copytree(ROOT / "examples", directory / "examples")
    save_files(page, directory)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "XDG_CACHE_HOME": str(tmp_path)}
    for block in parse_commands(page):
        skip_without_extras(block.code)
        launcher.write_text(
            (FULL_LAUNCHER if block.expected_output else REDUCED_LAUNCHER).replace(
                "PYTHON", shlex.quote(sys.executable)
            )
        )
        launcher.chmod(0o755)
        with use_local_cluster(block.code) as script:
            process = subprocess.run(
                ["sh", "-ec", script], cwd=directory, env=environment, capture_output=True, text=True, timeout=300
            )
        assert process.returncode == 0, block.code + process.stderr
        assert not block.expected_output or get_first_words(process.stdout) == get_first_words(block.expected_output)


@select_pages()
def test_text_blocks_contain_no_commands(page):
    assert [
        block for block in parse_blocks(page, "text") if re.search("^(\\$ )?bluesane [a-z]+ ", block.code, re.M)
    ] == []


def test_output_directories_are_unique_across_pages():
    """`--out` rejects a directory that an earlier page has filled."""
    code = "".join(block.code for page in PAGES for block in parse_blocks(page))
    directories = re.findall(r'(?:--out |\bout=")([\w-]+)', code)
    assert [directory for directory, count in Counter(directories).items() if count > 1] == []


def test_java_domain_in_guide_matches_example():
    (block,) = parse_blocks(ROOT / "docs/guides/javasane.md", "java")
    assert block.code == (ROOT / "examples/javasane/sane/Domain.java").read_text("utf-8")


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(
            path,
            id=path.name,
            marks=[pytest.mark.slow] * (path.name in ("gym_task.py", "pid_gains.py", "pycma_arm.py")),
        )
        for path in sorted(ROOT.glob("examples/*.py"))
    ],
)
def test_example_runs(python, example):
    skip_without_extras(example.read_text("utf-8"))
    code = f"import runpy; runpy.run_path({str(example)!r}, run_name='__main__'); print('done')"
    assert python(code).endswith("done")


@pytest.mark.skipif(not (ROOT / "src").exists(), reason="needs the whole source tree")
@select_pages()
def test_link_targets_exist(page):
    """Building the site checks their anchors too."""
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []

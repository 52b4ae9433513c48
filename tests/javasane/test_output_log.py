"""What a domain prints goes to a log in the directory of its run or study."""

import json
import os
import sys
import threading
from pathlib import Path

import pytest

import bluesane as bs
from bluesane._util.output_log import append_to_log, redirect_to_log

OPTIONS = {"seed": 1, "generations": 1, "settings": {"num_trials": 10, "top_nets": 10, "top_nets_breed": 2}}
JAVA_OPTIONS = "sane/Live.java -a javasane --set constants=GAME=13 --json"


@pytest.fixture
def write_domain(in_scratch, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(word, result="1"):
        Path(f"{word}.py").write_text(f"def evaluate_net(net):\n    print({word!r})\n    return {result}")
        return f"{word}.py"

    return write


def read_log(path):
    return Path(path).read_text("utf-8").splitlines()[1:]


def test_log_receives_every_line_of_run_and_its_resumption(write_domain, capfd):
    first = bs.evolve(write_domain("hand"), "javasane", out="run", **OPTIONS)
    assert read_log("run/domain.log") == ["hand"] * (first.evaluations + first.test_evaluations)
    second = bs.resume("run", generations=2)
    assert len(read_log("run/domain.log")) >= second.evaluations + second.test_evaluations
    assert capfd.readouterr().out == ""
    bs.evolve("hand.py", "javasane", **OPTIONS)
    assert "hand" in capfd.readouterr().out


@pytest.mark.parametrize("jobs", [1, 2])
def test_log_receives_output_of_study(write_domain, capfd, jobs):
    study = bs.compare(write_domain("hand"), ["javasane"], runs=2, generations=1, jobs=jobs, out="study")
    assert read_log("study/domain.log") == ["hand"] * sum(
        run["evaluations"] + run["test_evaluations"] for run in study.runs
    )
    assert capfd.readouterr().out == ""


def test_overwrite_replaces_log_only_with_results(write_domain):
    bs.evolve(write_domain("old"), "javasane", out="run", **OPTIONS)
    with pytest.raises(ZeroDivisionError):
        bs.evolve(write_domain("broken", "1 / 0"), "javasane", out="run", overwrite=True, **OPTIONS)
    assert set(read_log("run/domain.log")) == {"old"}
    bs.evolve(write_domain("new"), "javasane", out="run", overwrite=True, **OPTIONS)
    assert [set(read_log(path)) for path in Path("run").glob("*.log")] == [{"new"}]
    bs.evolve("single-pole", seed=1, generations=1, out="run", overwrite=True)
    assert list(Path("run").glob("*.log")) == []


def test_log_of_failed_run_does_not_block_directory(write_domain):
    with pytest.raises(ZeroDivisionError):
        bs.evolve(write_domain("broken", "1 / 0"), "javasane", out="run", **OPTIONS)
    assert read_log("run/domain.log") == ["broken"]
    bs.evolve(write_domain("fixed"), "javasane", out="run", **OPTIONS)
    assert set(read_log("run/domain.log")) == {"fixed"}


@pytest.mark.skipif(sys.platform == "win32", reason="makes links")
@pytest.mark.parametrize("create", [os.symlink, os.link, lambda source, path: Path(path).write_text("notes")])
def test_log_leaves_link_or_user_file_unchanged(write_domain, create):
    Path("notes").write_text("notes")
    Path("run").mkdir()
    create(Path("notes").absolute(), "run/domain.log")
    bs.evolve(write_domain("hand"), "javasane", out="run", overwrite=True, **OPTIONS)
    assert Path("notes").read_text() == Path("run/domain.log").read_text() == "notes"
    assert set(read_log("run/domain-2.log")) == {"hand"}


@pytest.mark.skipif(sys.platform == "win32", reason="makes links")
@pytest.mark.parametrize("create", [os.symlink, os.link])
def test_append_uses_stderr_when_log_becomes_link(tmp_path, capsys, create):
    (tmp_path / "notes").write_text("notes")
    create(tmp_path / "notes", tmp_path / "domain.log")
    append_to_log(tmp_path / "domain.log", b"line\n")
    assert (tmp_path / "notes").read_text() == "notes"
    assert capsys.readouterr().err == "line\n"


def test_redirection_leaves_other_threads_unchanged(tmp_path, capsys):
    original = sys.stdout
    with redirect_to_log(tmp_path / "domain.log"):
        print("domain")
        thread = threading.Thread(target=print, args=["other"])
        thread.start()
        thread.join()
    assert sys.stdout is original
    assert read_log(tmp_path / "domain.log") == ["domain"]
    assert capsys.readouterr().out == "other\n"


@pytest.mark.slow
def test_java_workers_log_output_and_keep_static_state(run_steps):
    run, study = run_steps(
        f"run {JAVA_OPTIONS} --generations 3 --set jobs=2 --out run".split(),
        f"compare {JAVA_OPTIONS} --generations 1 --runs 2 --jobs 2 --out study".split(),
    )
    for name, (status, printed, errors) in {"run": run, "study": study}.items():
        assert (status, "stderr" in errors) == (0, False)
        rows = json.loads(printed).get("runs") or [json.loads(printed)]
        call_count = sum(row["evaluations"] + row["test_evaluations"] for row in rows)
        assert read_log(f"{name}/domain.log").count("stderr é") == call_count
    calls = [tuple(map(int, line.split(":"))) for line in read_log("run/domain.log") if ":" in line]
    assert len({(process, count) for process, count, _ in calls}) == len(calls)
    assert len({process for process, _, _ in calls}) <= 3  # two workers, and the caller for single networks
    assert all(sum(call[2] == generation for call in calls) >= 100 for generation in range(3))

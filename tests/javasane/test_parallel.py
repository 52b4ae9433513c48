"""Several jobs write the same files as one job, or warn that they do not."""

import sys
from pathlib import Path

import pytest
from recordings import FEEDBACK, FEEDBACK_SETTINGS, RECORDED, SMALL_SETTINGS, XOR, compute_file_digests

from bluesane.javasane import domains

RANDOM_DOMAIN = """
import os, time
def evaluate_net(net):
    open(f"process-{os.getpid()}", "w").close()
    time.sleep(0.004 * (net.random() < 0.5))
    net.input[:] = net.random(), net.random()
    net.activate()
    return net.sigout[0] + (net.random() if net.winner or net.sum[0] > 0 else 0)
"""


def test_jobs_give_same_files_when_domain_is_stateless(run_javasane, monkeypatch):
    monkeypatch.setattr("bluesane.javasane.parallel.MIN_CALL_SECONDS", 0.002)  # so that chunks are split
    outcomes = []
    for jobs in (1, 2):
        assert run_javasane(f"pop 3 5 --jobs {jobs}", f"{SMALL_SETTINGS} NUM_TRIALS=60", RANDOM_DOMAIN) == (0, "", "")
        assert run_javasane(f"x --jobs {jobs}", SMALL_SETTINGS, RANDOM_DOMAIN.replace("0.004", "0"))[::2] == (0, "")
        outcomes.append(compute_file_digests(["pop", "look", "002best.bin", "report.txt"]))
        Path("look").unlink()
        Path("report.txt").unlink()
    assert outcomes[0] == outcomes[1]
    assert len(list(Path().glob("process-*"))) > 1


def test_jobs_warn_once_when_domain_keeps_state(run_javasane):
    domain = "calls = []\ndef evaluate_net(net):\n    calls.append(1)\n    return len(calls) + 0.5 * (id(calls) % 997)"
    status, _, errors = run_javasane("pop 4 1 --jobs 2", SMALL_SETTINGS, domain)
    assert (status, errors.count("bluesane: warning:"), "differ from those of one job" in errors) == (0, 1, True)


def test_jobs_match_recording_when_domain_reads_previous_state(run_javasane):
    status, _, errors = run_javasane("pop 30 4242 --jobs 2", FEEDBACK_SETTINGS, FEEDBACK)
    assert (status, errors.count("one job evaluates")) == (0, 1)
    assert compute_file_digests(RECORDED["feedback"]) == RECORDED["feedback"]


@pytest.mark.parametrize(
    ("body", "message"),
    [("return 1 / 0", "ZeroDivisionError: division by zero\n  at domain.py, line 3"), ("os._exit(3)", "worker")],
)
def test_worker_failure_is_reported_and_keeps_popfile(run_javasane, body, message):
    Path("pop").write_bytes(b"original")
    status, _, errors = run_javasane(
        "pop 2 1 --jobs 2", SMALL_SETTINGS, f"import os\ndef evaluate_net(net):\n    {body}"
    )
    assert (status, message in errors, Path("pop").read_bytes()) == (1, True, b"original")


def test_jobs_rejects_invalid_count(run_javasane):
    assert run_javasane("pop 1 1 --jobs 0")[0] == run_javasane("pop 1 1 --jobs -2")[0] == 2


@pytest.mark.parametrize(
    ("is_terminal", "delay_seconds", "is_shown"), [(True, 0, True), (True, 99, False), (False, 0, False)]
)
def test_progress_is_shown_only_for_slow_generation_on_terminal(
    run_javasane, monkeypatch, is_terminal, delay_seconds, is_shown
):
    monkeypatch.setattr(domains, "PROGRESS_DELAY_SECONDS", delay_seconds)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    errors = run_javasane("pop 2 1", f"{SMALL_SETTINGS} NUM_INPUTS=3", XOR + "evaluate_net = score")[2]
    assert ("cycle 1" in errors and "/10" in errors) if is_shown else errors == ""

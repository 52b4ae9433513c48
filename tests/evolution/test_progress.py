import io
import os
import sys
from types import SimpleNamespace

import pytest

from bluesane.evolution import progress


def run_generations(monkeypatch, count, seconds, **columns):
    """Run generations that take this many seconds each on a fake clock."""
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)

    def iter_generations():
        for number in range(1, count + 1):
            clock.now += seconds
            yield {"generation": number, "evaluations": 1000 * number, "fitness": 0.5, "hidden": 2} | columns

    assert [row["generation"] for row in progress.report_progress(iter_generations())] == list(range(1, count + 1))


def test_log_gets_line_every_few_seconds(monkeypatch, capsys):
    run_generations(monkeypatch, 7, 2, steps=1500, test_steps=500)
    assert capsys.readouterr() == (
        "",
        "generation 3  evaluations 3,000  fitness 0.5  hidden 2  steps 2,000  6 s\n"
        "generation 6  evaluations 6,000  fitness 0.5  hidden 2  steps 2,000  12 s\n",
    )


def test_log_is_empty_when_run_is_short(monkeypatch, capsys):
    run_generations(monkeypatch, 400, 0.01)
    assert capsys.readouterr() == ("", "")


def test_run_continues_when_log_fails(monkeypatch):
    class Full(io.StringIO):
        def write(self, text):
            raise OSError("no space left")

    for stream in (Full(), None):
        monkeypatch.setattr(sys, "stderr", stream)
        run_generations(monkeypatch, 3, 10)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("width", "ending"), [(40, "1,000"), (100, "steps 7  1 s")])
def test_terminal_line_fits_width_and_is_erased(monkeypatch, width, ending):
    import termios

    reader, writer = os.openpty()
    termios.tcsetwinsize(writer, (24, width))
    with open(reader, "rb", buffering=0) as screen, open(writer, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        run_generations(monkeypatch, 1, 1, steps=7)
        print(flush=True, file=terminal)
        line, blank = screen.readline().decode().strip("\r\n").split("\r")
    assert line.endswith(ending)
    assert len(line) < width
    assert blank == " " * len(line)


def test_notebook_redraws_one_line_and_keeps_last(monkeypatch):
    cell = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    monkeypatch.setattr(sys, "stdout", cell)
    run_generations(monkeypatch, 5, 0.06, steps=0)
    lines = [f"\rgeneration {n}  evaluations {n},000  fitness 0.5  hidden 2" for n in (2, 4, 5, 5)]
    assert cell.getvalue() == "\r" + "".join(lines) + "\n"

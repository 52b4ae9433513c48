"""Showing a run's progress on a terminal, in a notebook or in a log."""

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Any

from bluesane.evolution.result import Generation

REDRAW_SECONDS = 0.1
LOG_SECONDS = 5.0


def report_progress(generations: Iterable[Generation]) -> Iterator[Generation]:
    """Yield `generations`, and show the latest.

    A terminal and a notebook have one line that is redrawn. A log gets a new line every few seconds.
    """
    is_notebook = type(sys.stdout).__module__.startswith("ipykernel.")
    is_log = not is_notebook and not (sys.stderr is not None and sys.stderr.isatty())
    interval = LOG_SECONDS if is_log else REDRAW_SECONDS
    start_time = time.monotonic()
    next_time = start_time + interval  # a shorter run never imports tqdm
    row = bar = None
    try:
        for row in generations:
            if (now := time.monotonic()) >= next_time:
                next_time = now + interval
                line = _format_row(row, now - start_time)
                with contextlib.suppress(OSError):  # a log that is full or has no reader must not end the run
                    if not is_log:
                        bar = _draw_line(bar, line, is_notebook=is_notebook)
                    elif sys.stderr is not None:
                        print(line, file=sys.stderr, flush=True)
            yield row
    finally:
        with contextlib.suppress(OSError):
            if is_notebook and row is not None:
                bar = _draw_line(bar, _format_row(row, time.monotonic() - start_time), is_notebook=True)
            if bar is not None:
                bar.close()


def _draw_line(bar: Any, line: str, *, is_notebook: bool) -> Any:
    if bar is None:
        from bluesane._util.progress_bar import ProgressBar

        stream = sys.stdout if is_notebook else sys.stderr  # a notebook would color stderr as a warning
        bar = ProgressBar(bar_format="{desc}", file=stream, leave=is_notebook)
    if 0 < (width := bar.ncols or 0) < len(line):
        line = line[:width].rpartition("  ")[0]  # half of a number would mislead
    bar.set_description_str(line)
    return bar


def _format_row(row: Generation, seconds: float) -> str:
    """A narrow terminal truncates the line, so the least important figures come last."""
    figures = [f"generation {row['generation']:,}", f"evaluations {row['evaluations']:,}"]
    figures += [f"fitness {row['fitness']:,.6g}", f"hidden {row['hidden']}"]
    if steps := row.get("steps", 0) + row.get("test_steps", 0):
        figures.append(f"steps {steps:,}")
    if seconds >= 1:
        figures.append(f"{seconds:,.0f} s")
    return "  ".join(figures)

"""The result of a study: its runs and their statistics."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bluesane.reporting import Format
from bluesane.settings.validation import validate_value
from bluesane.studies.design import Design
from bluesane.studies.histories import RunHistory


@dataclass(frozen=True)
class Study:
    """The runs of some arms on some tasks.

    Args:
        runs: Each run's summary, with its `task`, its arm's label as `algorithm`, and the varied settings.
        planned: The number of runs in the whole study.
        design: How its arms relate, with the baseline and the measure.
        histories: Pairs of a run and its history, from which `plot_results` draws learning curves.
    """

    runs: list[dict[str, Any]] = field(repr=False)
    planned: int
    design: Design = field(default_factory=Design, repr=False)
    histories: Iterable[RunHistory] = field(default=(), repr=False, compare=False)

    @property
    def interrupted(self) -> bool:
        """Whether some of the planned runs are missing."""
        return len(self.runs) < self.planned

    @cached_property
    def summary(self) -> list[dict[str, Any]]:
        """For each arm on each task, its estimates, its rank and its `comparisons`."""
        from bluesane.studies.summary import summarize_runs  # only a table or a summary needs it

        return summarize_runs(self.runs, self.design)

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The summary as flat rows with the same keys, as `pandas.DataFrame` takes them."""
        from bluesane.reporting.tables import flatten_summary

        return flatten_summary(self.summary)

    def table(self, format: Format = "text", *, full: bool = False) -> str:
        """Return the conclusion, and the tables that support it.

        Args:
            format: "text", "markdown", "latex" (with booktabs), "html", or "csv" for the flat `rows`.
            full: Whether to add the medians, the success rates, and the costs in steps and seconds.

        Returns:
            The text, to print or to save.
        """
        from bluesane.reporting.renderers import render_csv, render_report
        from bluesane.reporting.tables import build_report

        if (format := validate_value("format", format, Format)) == "csv":
            return render_csv(self.rows)
        if not self.runs:
            return "No run has finished."
        return render_report(build_report(self.summary, full=full, split_labels=format != "text"), format)

    def __str__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        note = f"<p>Only {len(self.runs):,} of {self.planned:,} runs have finished.</p>\n"
        return note * self.interrupted + self.table("html")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.table())

"""A replication's report: its prose, tables and figures."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from bluesane._util.atomic_io import try_unless_locked, write_atomically
from bluesane.plots.style import save_figure
from bluesane.reporting import Format
from bluesane.reporting.document import Block, Heading, Image, Paragraph, list_cells, render_document
from bluesane.reporting.renderers import Table, render_csv
from bluesane.settings.validation import validate_value
from bluesane.storage.layout import REPORT, REPORT_MARK
from bluesane.storage.output_directory import track_generated_files, warn_stale_file
from bluesane.studies.design import ArmKey
from bluesane.studies.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LOW_POWER_NOTE = (
    "With {:,} runs an arm, the power of these tests is low: they are more likely to miss a large effect than to "
    "detect it. A result that is not significant is then no evidence of equality."
)


class ReportFigure(NamedTuple):
    name: str
    caption: str
    draw: Callable[[], Figure]


class ReportBuilder:
    """Collects the blocks of a report. A paragraph may have Markdown's code, bold and italic spans."""

    def __init__(self, title: str, notes: Iterable[str]) -> None:
        self.blocks: list[Block | ReportFigure] = [Heading(1, title), *map(Paragraph, notes)]
        self.arm_values: dict[ArmKey, dict[str, Any]] = {}

    def add_heading(self, title: str) -> None:
        self.blocks.append(Heading(2, title))

    def add_paragraph(self, text: str) -> None:
        self.blocks.append(Paragraph(text))

    def add_table(
        self, caption: str, header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1
    ) -> None:
        """Add a table whose first `text_columns` columns are text, and whose other columns are numbers."""
        self.blocks.append(Table(caption, header, rows, range(text_columns)))

    def add_arm_values(self, key: ArmKey, **values: Any) -> None:
        """Add published values, or the results of the paper's tests, as columns of the flat row of the arm `key`."""
        self.arm_values.setdefault(key, {}).update(values)

    def add_figure(self, name: str, caption: str, draw: Callable[[], Figure]) -> None:
        self.blocks.append(ReportFigure(name, caption, draw))


class ReplicationReport:
    """A paper's experiments, repeated, with its published values beside the measured ones.

    `replicate_paper` and `load_replication` return one. A notebook displays it, and `plot_results` draws its figures.

    Args:
        study: Its runs.
        content: Its headings, paragraphs, tables and figures.
        environment: The versions, the kernel and the platform that produced the runs.
    """

    def __init__(self, study: Study, content: ReportBuilder, environment: Mapping[str, str]) -> None:
        self.study = study
        self._arm_values = content.arm_values
        versions = ", ".join(f"{name} {value}" for name, value in environment.items())
        versions = re.sub(r"[^\w ,.+-]", "", versions)  # a manifest's text must not become markup
        self._blocks = [*content.blocks, Paragraph(f"{REPORT_MARK} {versions}.")]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The study's flat rows, with further columns for the published values and the paper's own tests."""
        empty = dict.fromkeys(name for values in self._arm_values.values() for name in values)
        return [row | empty | self._arm_values.get((row["task"], row["algorithm"]), {}) for row in self.study.rows]

    @property
    def cells(self) -> list[dict[str, Any]]:
        """A record for each cell of the tables, as `pandas.DataFrame` takes them."""
        return list_cells(self._get_blocks())

    def table(self, format: Format = "text") -> str:
        """Return the tables, with the verdicts and the text that explains them.

        Args:
            format: "text", "markdown", "latex" (with booktabs), "html", or "csv" for the flat `rows`.

        Returns:
            The text, to print or to save.
        """
        if (format := validate_value("format", format, Format)) == "csv":
            return render_csv(self.rows)
        return render_document(self._get_blocks(), format)

    def __str__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        return self.table("html")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.table())

    def _get_blocks(self, figure_format: str | None = None) -> list[Block]:
        return [
            Image(f"{block.name}.{figure_format}", block.caption) if isinstance(block, ReportFigure) else block
            for block in self._blocks
            if figure_format or not isinstance(block, ReportFigure)
        ]


def get_figure_factories(report: ReplicationReport) -> dict[str, Callable[[], Figure]]:
    return {block.name: block.draw for block in report._blocks if isinstance(block, ReportFigure)}


def write_report(report: ReplicationReport, directory: Path, figure_format: str | None) -> None:
    """Write the figures, then the report, whose presence marks the replication as complete."""
    for name, draw in get_figure_factories(report).items() if figure_format else ():
        _write_generated_file(directory / f"{name}.{figure_format}", partial(save_figure, draw()))
    text = render_document(report._get_blocks(figure_format), "markdown") + "\n"
    _write_generated_file(directory / REPORT, partial(write_atomically, data=text.encode()))


def _write_generated_file(path: Path, write: Callable[[Path], object]) -> None:
    with track_generated_files(path.parent, [path.name]):
        if not try_unless_locked(partial(write, path), path):
            warn_stale_file(path)


def format_interval(interval: tuple[float, float, float], spec: str = ",.1f") -> str:
    estimate, low, high = interval
    return f"{estimate:{spec}} ({low:{spec}} to {high:{spec}})" if math.isfinite(high - low) else f"{estimate:{spec}}"


def format_p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"

"""Renders a report as plain text, Markdown, LaTeX or HTML, escaping its content."""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from html import escape as escape_html
from typing import NamedTuple

from bluesane._util.html_tables import join_html_blocks, render_html_table
from bluesane.storage.csv_export import format_csv
from bluesane.storage.study_rows import Row

LINE_WIDTH = 120
LATEX_HEADER = r"% This needs \usepackage{booktabs}."
BOLD_NOTE = "Bold marks the first in rank."

# An underscore within a word, and a bracket that opens no link, are already plain.
_MARKDOWN = re.compile(r"[\\`*|<&~$^@]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|\[(?=\[)|:(?=//|\w+:)|(?<=www)\.")
_MARKDOWN_START = re.compile(r"^(\d*)([#>+=-]|(?<=\d)[.)](?= |$))")
_LATEX = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # after a line's end, these would be its options
    "*": "{*}",
    "\N{MINUS SIGN}": "$-$",
    "\N{GREATER-THAN OR EQUAL TO}": r"$\geq$",
    "\N{LESS-THAN OR EQUAL TO}": r"$\leq$",
}
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega",
    "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega",
)
_LATEX |= {  # pdfLaTeX has these only in mathematics
    unicodedata.lookup(f"greek {case} letter {name}".upper().replace("LAMBDA", "LAMDA")): f"$\\{name}$"
    for case, names in zip(("small", "capital"), _GREEK, strict=True)
    for name in names.split()
}


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left_aligned: Collection[int] = (0,)  # the columns of text; the others hold numbers
    bold: Collection[tuple[int, int]] = ()  # by row and column

    def get_numeric_cells(self) -> list[str]:
        return [cell for row in self.rows for column, cell in enumerate(row) if column not in self.left_aligned]


class Note(NamedTuple):
    text: str
    tables: Sequence[Table]  # that it explains


class Report(NamedTuple):
    conclusions: Sequence[str]
    tables: Sequence[Table]
    notes: Sequence[Note]


def render_report(report: Report, format: str) -> str:
    renderers = {"text": _render_text, "markdown": _render_markdown, "latex": _render_latex, "html": _render_html}
    return renderers[format](report)


def render_csv(rows: Sequence[Row]) -> str:
    return format_csv(rows).decode().removesuffix("\n")


def render_markdown_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left_aligned: Collection[int] = (0,)
) -> str:
    """Render cells that are already Markdown, padded so that they also align as plain text."""
    lines = _pad_cells([header, *rows], left_aligned, min_width=3)
    rule = ["-" * (len(cell) - 1) + ("-" if index in left_aligned else ":") for index, cell in enumerate(lines[0])]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [lines[0], rule, *lines[1:]])


def _pad_cells(lines: Sequence[Sequence[str]], left_aligned: Collection[int], min_width: int = 0) -> list[list[str]]:
    widths = [max(min_width, *map(len, column)) for column in zip(*lines, strict=True)]
    return [
        [(str.ljust if index in left_aligned else str.rjust)(cell, widths[index]) for index, cell in enumerate(line)]
        for line in lines
    ]


def _escape_cells(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """Return the escaped header and rows. `bold` is a format string for the bold cells."""
    return [
        [bold % escape(cell) if (row, column) in table.bold else escape(cell) for column, cell in enumerate(line)]
        for row, line in enumerate([table.header, *table.rows], -1)
    ]


def render_text_table(table: Table) -> str:
    lines = _pad_cells([table.header, *table.rows], table.left_aligned)
    return "\n".join([table.title, *("  ".join(cells).rstrip() for cells in lines)])


def wrap_paragraph(text: str) -> str:
    return textwrap.fill(text, LINE_WIDTH, break_on_hyphens=False, break_long_words=False)


def _render_text(report: Report) -> str:
    notes = wrap_paragraph(" ".join(note.text for note in report.notes))
    return "\n\n".join(["\n".join(report.conclusions), *map(render_text_table, report.tables), notes]).rstrip()


def _render_markdown(report: Report) -> str:
    blocks = list(map(_escape_paragraph, report.conclusions))
    for table in report.tables:
        header, *rows = _escape_cells(table, _escape_markdown, "**%s**")
        blocks += [_escape_paragraph(table.title), render_markdown_table(header, rows, table.left_aligned)]
    return "\n\n".join([*blocks, _escape_paragraph(_join_notes(report))]).rstrip()


def _render_html(report: Report) -> str:
    blocks = [f"<p>{escape_html(line)}</p>" for line in report.conclusions]
    blocks += [render_html_table(*table) for table in report.tables]
    return join_html_blocks([*blocks, f"<p><small>{escape_html(_join_notes(report))}</small></p>"])


def _join_notes(report: Report) -> str:
    return " ".join([note.text for note in report.notes] + [BOLD_NOTE] * any(table.bold for table in report.tables))


def _escape_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text)


def _escape_paragraph(text: str) -> str:
    return _MARKDOWN_START.sub(r"\1\\\2", _escape_markdown(text.strip()))


def _render_latex(report: Report) -> str:
    blocks = [LATEX_HEADER, *map(escape_latex, report.conclusions)]
    for number, table in enumerate(report.tables, 1):
        # Each table floats by itself, so it has its own notes.
        notes = [note.text for note in report.notes if table in note.tables] + [BOLD_NOTE] * bool(table.bold)
        blocks.append(render_latex_table(table, number, notes))
    return "\n\n".join(blocks)


def render_latex_table(table: Table, number: int, notes: Sequence[str] = ()) -> str:
    """Render a `table` environment. `number` makes its label unique."""
    head, *body = _escape_cells(table, escape_latex, r"\textbf{%s}")
    body = [[cell if i in table.left_aligned else _format_powers(cell) for i, cell in enumerate(r)] for r in body]
    header, *rows = (" & ".join(line) + r" \\" for line in _pad_cells([head, *body], table.left_aligned))
    columns = "".join("l" if index in table.left_aligned else "r" for index in range(len(table.header)))
    lines = [r"\begin{table}[htbp]", r"\centering\footnotesize\setlength{\tabcolsep}{4pt}"]
    lines += [rf"\caption{{{escape_latex(table.title)}}}\label{{{make_latex_label(table, number)}}}\smallskip"]
    lines.append(rf"\makebox[\linewidth]{{\begin{{tabular}}{{{columns}}}")  # centred, even if it is wider
    lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}}"]
    if notes:
        lines.append(rf"\par\smallskip\raggedright {escape_latex(' '.join(notes))}")
    return "\n".join([*lines, r"\end{table}"])


def make_latex_label(table: Table, number: int) -> str:
    subject = re.sub(r"[^a-z0-9]+", "-", re.split(r"[:.] ", table.title.lower())[0])[:40].strip("-")
    return f"tab:{subject}-{number}"


def _format_powers(cell: str) -> str:
    return re.sub(r"(?<=\d)e\+?(-?)0*(\d+)", r"$\\times10^{\1\2}$", cell)


def escape_latex(text: str) -> str:
    text = "".join(_LATEX.get(character, character) for character in unicodedata.normalize("NFC", text))
    text = re.sub(r"([-',])(?=\1)", r"\1{}", text)  # two of these would be joined into one sign
    # Empty braces keep booktabs from taking a row's first bracket for an option.
    return "{}" * text.startswith("(") + re.sub(r"(?<![^\s{}])-(?=\d)", "$-$", text)

"""A document of headings, paragraphs and tables, and its rendering in each format."""

import re
from collections.abc import Callable, Iterator, Sequence
from html import escape as escape_html
from typing import Any, NamedTuple

from bluesane._util.html_tables import join_html_blocks, render_html_table
from bluesane.reporting.renderers import (
    LATEX_HEADER,
    Table,
    escape_latex,
    make_latex_label,
    render_latex_table,
    render_markdown_table,
    render_text_table,
    wrap_paragraph,
)

_SPAN = re.compile(r"(?P<fence>`+) ?(?P<code>.+?) ?(?P=fence)|\*\*(?P<bold>.+?)\*\*|\*(?P<italic>.+?)\*")
_TEXT_SPANS = {"code": "`%s`", "bold": "%s", "italic": "%s"}
_LATEX_SPANS = {"code": r"\texttt{%s}", "bold": r"\textbf{%s}", "italic": r"\emph{%s}"}
_HTML_SPANS = {"code": "<code>%s</code>", "bold": "<b>%s</b>", "italic": "<i>%s</i>"}
_NUMBER = r"[-+]?\d[\d,]*(?:\.\d+)?"
_ESTIMATE = re.compile(rf"(?P<value>{_NUMBER})%?\*?(?: \((?P<low>{_NUMBER}) to (?P<high>{_NUMBER})\))?")


class Heading(NamedTuple):
    level: int
    text: str


class Paragraph(NamedTuple):
    text: str  # Markdown, with only code, bold and italic spans


class Image(NamedTuple):
    file_name: str
    caption: str


Block = Heading | Paragraph | Table | Image


def format_code_span(text: str) -> str:
    """Return a user's `text` as a span of a `Paragraph`, in which no character is markup."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * (len(fence) > 1)
    return f"{fence}{padding}{' '.join(text.split())}{padding}{fence}"


def render_document(blocks: Sequence[Block], format: str) -> str:
    """Render `blocks`. Only Markdown has the images."""
    if format == "markdown":
        return "\n\n".join(map(_render_markdown, blocks))
    shown = [block for block in blocks if not isinstance(block, Image)]
    if format == "html":
        return join_html_blocks(map(_render_html, shown))
    return "\n\n".join([LATEX_HEADER, *_iter_latex(shown)] if format == "latex" else map(_render_text, shown))


def list_cells(blocks: Sequence[Block]) -> list[dict[str, Any]]:
    """Return a record for each cell that is not empty, apart from the first of each row, which is its `label`."""
    return [
        {"table": table.title, "row": number, "label": label, "column": column, "text": cell} | _parse_estimate(cell)
        for table in blocks
        if isinstance(table, Table)
        for number, (label, *cells) in enumerate(table.rows, 1)
        for column, cell in zip(table.header[1:], cells, strict=True)
        if cell
    ]


def _parse_estimate(cell: str) -> dict[str, float | None]:
    """Return the number in `cell` and its interval. Each is None if the cell has none, or has only a bound."""
    parts = match.groupdict() if (match := _ESTIMATE.fullmatch(cell)) else dict.fromkeys(_ESTIMATE.groupindex)
    return {name: float(text.replace(",", "")) if text else None for name, text in parts.items()}


def _convert_spans(text: str, escape: Callable[[str], str], templates: dict[str, str]) -> str:
    parts = []
    offset = 0
    for match in _SPAN.finditer(text):
        style = str(match.lastgroup)
        parts += [escape(text[offset : match.start()]), templates[style] % escape(match[style])]
        offset = match.end()
    return "".join([*parts, escape(text[offset:])])


def _render_markdown(block: Block) -> str:
    match block:
        case Heading(level, text):
            return f"{'#' * level} {text}"
        case Paragraph(text):
            return wrap_paragraph(text)
        case Image(file_name, caption):
            return f"![{file_name.rpartition('.')[0]}]({file_name})\n\n*{caption}*"
        case Table():
            return render_markdown_table(block.header, block.rows, block.left_aligned)


def _render_text(block: Heading | Paragraph | Table) -> str:
    match block:
        case Heading(level, text):
            return f"{text}\n{('=' if level == 1 else '-') * len(text)}"
        case Paragraph(text):
            return wrap_paragraph(_convert_spans(text, str, _TEXT_SPANS))
        case Table():
            return render_text_table(block)


def _render_html(block: Heading | Paragraph | Table) -> str:
    match block:
        case Heading(level, text):
            return f"<h{level + 2}>{escape_html(text)}</h{level + 2}>"  # below a notebook's own headings
        case Paragraph(text):
            return f"<p>{_convert_spans(text, escape_html, _HTML_SPANS)}</p>"
        case Table():
            return render_html_table(*block)


def _iter_latex(blocks: Sequence[Heading | Paragraph | Table]) -> Iterator[str]:
    table_count = 0
    for block in blocks:
        match block:
            case Heading(level, text):
                yield rf"\{'sub' * (level - 1)}section*{{{escape_latex(text)}}}"
            case Paragraph(text):
                yield _convert_spans(text, escape_latex, _LATEX_SPANS)
            case Table():
                table_count += 1
                yield rf"See Table~\ref{{{make_latex_label(block, table_count)}}}."  # it may float out of its section
                yield render_latex_table(block, table_count)

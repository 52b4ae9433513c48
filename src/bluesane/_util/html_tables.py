"""HTML tables for notebooks. All text is escaped."""

from collections.abc import Collection, Iterable, Sequence
from html import escape
from numbers import Integral, Real


def render_html_table(
    title: str,
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    left_aligned: Collection[int] = (0,),
    bold: Collection[tuple[int, int]] = (),
) -> str:
    """Render a table. `left_aligned` has column indices, and `bold` has (row, column) pairs."""

    def render_row(tag: str, row_index: int, cells: Sequence[str]) -> str:
        elements = []
        for column, cell in enumerate(cells):
            style = "text-align:left" if column in left_aligned else "text-align:right;white-space:nowrap"
            text = f"<b>{escape(cell)}</b>" if (row_index, column) in bold else escape(cell)
            elements.append(f'<{tag} style="{style}">{text}</{tag}>')
        return f"<tr>{''.join(elements)}</tr>"

    caption = f'<caption style="caption-side:top;text-align:left">{escape(title)}</caption>' if title else ""
    head = f"<thead>{render_row('th', -1, header)}</thead>" if header else ""
    body = "\n".join(render_row("td", index, cells) for index, cells in enumerate(rows))
    return f"<table>{caption}{head}<tbody>\n{body}\n</tbody></table>"


def join_html_blocks(blocks: Iterable[str]) -> str:
    """Join `blocks` in an element that MathJax skips, so that dollar signs in a label remain text."""
    return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *blocks, "</div>"])


def format_cell(value: object) -> str:
    """Format a number with thousands separators, and with six significant digits unless it is an integer."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return "" if value is None else str(value)
    return f"{value:,}" if isinstance(value, Integral) else f"{value:,.6g}"

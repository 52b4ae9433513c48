"""Sizes, colors, axis formatting and saving, shared by all figures."""

import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from numpy.typing import ArrayLike

from bluesane._util.arrays import FloatArray
from bluesane._util.atomic_io import write_atomically
from bluesane.errors import BluesaneError, import_extra, log_warning

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which color-blind readers can distinguish.
ORANGE, BLUE, GREEN, PURPLE, SKY, AMBER, GRAY = COLORS = (
    "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#56B4E9", "#E69F00", "#666666",
)  # fmt: skip
BLACK = "#222222"
PAGE_WIDTH = 7.0  # inches: the two columns of a journal's page
COLUMN_WIDTH = 3.4
CHARACTER_WIDTH = 0.06  # approximate, at SMALL_SIZE
LOWER_BOUND_LABEL = "only a lower bound"
DOTS_PER_INCH = 200
PIXELS_PER_INCH = 110  # at which a notebook displays a figure
LABEL_SIZE, SMALL_SIZE = 9, 8
FigureFormat = Literal["png", "pdf", "svg"]
FIGURE_FORMATS = get_args(FigureFormat)
_UNNAMED = re.compile(r"(_(child|container)\d+|_nolegend_)?")


def has_matplotlib(warn: Callable[[str], None] = log_warning) -> bool:
    """Return whether matplotlib is installed. If it is not, tell `warn` how to install it."""
    try:
        import_extra("matplotlib", "plot")
    except BluesaneError as error:
        warn(f"no figures will be drawn; {error}")
        return False
    return True


def create_figure(
    rows: int = 1,
    columns: int = 1,
    *,
    height: float,
    width: float = PAGE_WIDTH,
    sharex: bool = False,
    sharey: bool = False,
) -> tuple[Figure, list[Axes]]:
    """Return a new figure and its axes, in row-major order."""
    figure: Figure = import_extra("matplotlib.figure", "plot").Figure(figsize=(width, height), layout="constrained")
    # Without pyplot, a notebook has no formatter for a Figure.
    vars(figure)["_repr_png_"] = partial(render_for_notebook, figure)
    grid: list[Axes] = list(figure.subplots(rows, columns, sharex=sharex, sharey=sharey, squeeze=False).flat)
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(which="both", labelsize=SMALL_SIZE)
        axes.grid(axis="y", color="#E8E8E8", linewidth=0.6)
        axes.set_axisbelow(True)
    return figure, grid


def set_labels(axes: Axes, x: str = "", y: str = "", title: str = "") -> None:
    axes.set_xlabel(x, fontsize=LABEL_SIZE, parse_math=False)
    axes.set_ylabel(y, fontsize=LABEL_SIZE, parse_math=False)
    axes.set_title(title, fontsize=LABEL_SIZE, loc="left", parse_math=False)


def add_legend(figure: Figure, axes: Axes) -> None:
    """Add the legend of `axes` below all panels, where it hides no data."""
    # matplotlib's own search would skip a user's name that starts with an underscore.
    artists: list[Any] = [*axes.lines, *axes.collections, *axes.containers]
    handles = [artist for artist in artists if not _UNNAMED.fullmatch(str(artist.get_label()))]
    names = [str(handle.get_label()) for handle in handles]
    widths = sorted(0.55 + CHARACTER_WIDTH * len(name) for name in names)
    column_counts = (-(-len(names) // rows) for rows in range(1, len(names)))
    columns = next((count for count in column_counts if sum(widths[-count:]) < figure.get_figwidth()), 1)
    figure_legend = figure.legend(
        handles, names, loc="outside lower center", ncols=columns, frameon=False, fontsize=SMALL_SIZE
    )
    for text in figure_legend.get_texts():
        text.set_parse_math(False)  # a user's name may have dollar signs


def iter_line_styles() -> Iterator[tuple[str, str]]:
    """Yield a color and a line style for each of any number of series."""
    return ((color, linestyle) for linestyle in itertools.cycle(("-", "--", ":", "-.")) for color in COLORS)


def use_integer_ticks(axes: Axes, name: Literal["x", "y"]) -> None:
    axes.locator_params(name, integer=True, min_n_ticks=1, steps=(1, 2, 5, 10))


def set_fitness_scale(axes: Axes) -> None:
    """Use a logarithmic y axis if the data spans orders of magnitude, as step counts do."""
    low, high = axes.dataLim.intervaly
    if low > 0 and high > 50 * low:
        set_value_scale(axes, "y", log=True)


def set_count_scale(axes: Axes, *, log: bool) -> None:
    """Format the x axis for evaluation counts."""
    set_value_scale(axes, "x", log=log, integer=True)


def set_value_scale(axes: Axes, name: Literal["x", "y"], *, log: bool, integer: bool = False) -> None:
    """Set the scale of the axis `name`, with as many plain-number ticks as fit."""
    from matplotlib.ticker import LogLocator, MaxNLocator

    axis = axes.xaxis if name == "x" else axes.yaxis
    is_narrow = name == "x" and axes.figure.bbox.width / axes.figure.dpi < 5
    if log:
        (axes.set_xscale if name == "x" else axes.set_yscale)("log")
        low, high = sorted(axis.get_view_interval())
        subs = (1,) if high > 300 * low else (1, 3) if is_narrow and high > 30 * low else (1, 2, 5)
        axis.set_major_locator(LogLocator(subs=subs, numticks=6 if is_narrow else 9))
    else:
        bin_count = 6 - is_narrow - (is_narrow and axis.get_view_interval()[1] > 1e5)
        axis.set_major_locator(MaxNLocator(bin_count, integer=integer, steps=(1, 2, 5, 10)))
    axis.set_major_formatter("{x:,.10g}")
    axis.set_minor_formatter("")


def set_tick_labels(axes: Axes, name: Literal["x", "y"], positions: ArrayLike, names: Sequence[str]) -> None:
    """Label the ticks at `positions` with `names`, without math parsing, and rotated if they would overlap."""
    is_crowded = name == "x" and len(names) * (1 + max(map(len, names))) > 12 * axes.figure.bbox.width / axes.figure.dpi
    rotation: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    (axes.xaxis if name == "x" else axes.yaxis).set_ticks(positions, names, parse_math=False, **rotation)


def compute_width(names: Iterable[str], margin: float = 0.6) -> float:
    """Return `COLUMN_WIDTH`, or the width of the longest of `names` plus `margin` inches if that is larger."""
    return max(COLUMN_WIDTH, margin + CHARACTER_WIDTH * max(map(len, names)))


def draw_band(
    axes: Axes, band: Sequence[FloatArray], name: str, color: str, linestyle: str, steps: bool = False
) -> None:
    """Draw a line inside its confidence band. `band` is (x, y, low, high)."""
    x, y, low, high = band
    axes.fill_between(x, low, high, color=color, alpha=0.16, linewidth=0, step="post" if steps else None)
    drawstyle = "steps-post" if steps else "default"
    axes.plot(x, y, linestyle, color=color, linewidth=1.4, label=name, drawstyle=drawstyle, marker="o" * (len(x) == 1))


def draw_lower_bounds(axes: Axes, x: ArrayLike, y: ArrayLike, marker: str, color: str, name: str = "") -> None:
    """Draw hollow arrowheads, which mark values that are only lower bounds."""
    axes.plot(x, y, marker, color=color, markersize=6, markerfacecolor="white", label=name)


def render_for_notebook(figure: Figure) -> tuple[bytes, dict[str, int]]:
    """Return a PNG of `figure`, and the width in pixels at which to display it."""
    return render_figure(figure, "png"), {"width": round(PIXELS_PER_INCH * figure.get_figwidth())}


def render_figure(figure: Figure, file_format: str) -> bytes:
    """Return the content of a file of `figure`. Equal figures give equal bytes."""
    import matplotlib

    data = io.BytesIO()
    metadata = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(file_format)
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.hashsalt": "bluesane"}):  # journals reject Type 3 fonts
        figure.savefig(data, format=file_format, dpi=DOTS_PER_INCH, metadata=metadata)
    return data.getvalue()


def save_figure(figure: Figure, path: Path) -> Path:
    """Save `figure` in the format of the suffix of `path`."""
    write_atomically(path, render_figure(figure, path.suffix[1:]))
    return path

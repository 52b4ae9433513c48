"""A network as a graph."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.networks.batch import Networks
from bluesane.networks.weight_packing import compute_depths
from bluesane.plots.edge_routing import route_edges
from bluesane.plots.style import BLACK, BLUE, ORANGE, SMALL_SIZE, add_legend, create_figure, set_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_EDGES = 2000  # per layer; more would be illegible
MAX_LABELS = 40
MARGINS = (1.5, 0.7)  # inches of a figure's width and height that the labels, the title and the legend take


class EdgeGroup(NamedTuple):
    """The drawn links between two sets of nodes."""

    paths: FloatArray  # [edge, point, xy]
    weights: FloatArray
    omitted_count: int
    is_dashed: bool


def draw_network(network: Networks, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> Figure:
    """Draw inputs on the left and outputs on the right. Recurrent weights start at a copy of the hidden layer.

    Where there is a hidden layer, direct links are dashed, since they may pass behind its neurons. A cascade
    has a column for each of its layers. Hidden neurons are numbered from 1.
    """
    form = network.form
    rows = network.rows[0]
    cascade = network.cascade_weights
    sources = [
        *(inputs or [f"input {number + 1}" for number in range(form.n_inputs)]),
        *["bias"] * form.bias,
        *(f"hidden {number + 1}, last step" for number in range(network.hidden * form.recurrent)),
    ]
    targets = outputs or [f"output {number + 1}" for number in range(form.n_outputs)]
    max_nodes = max(len(sources), network.hidden, form.n_outputs)
    depths = None if cascade is None or not network.hidden else compute_depths(cascade[0])
    width = 5.5 if depths is None else min(max(0.6 * depths.max() + 4, 5.5), 12)
    height = min(max((0.3 if depths is None else 0.45) * max_nodes + 1, 2.8), 9)
    figure, (axes,) = create_figure(width=width, height=height)
    counts = (len(sources), network.hidden, form.n_outputs)
    left, middle, right = (_compute_node_positions(x, count) for x, count in enumerate(counts))
    max_weight = float(np.abs(network.vectors).max()) or 1.0
    groups = []
    if cascade is not None and depths is not None:
        middle[:, 0] = 2 * (depths + 1) / (depths.max() + 2)
        groups.append(_select_edges(middle, middle, cascade[0].T))
    incoming = np.hstack([rows[:, block] for block in (form.input_block, form.bias_block, form.recurrent_block)])
    groups += [_select_edges(left, middle, incoming.T), _select_edges(middle, right, rows[:, form.output_block])]
    if network.direct_rows is not None:
        groups.append(_select_edges(left, right, network.direct_rows[0].T, is_dashed=network.hidden > 0))
    if depths is not None:
        inches_per_unit = (np.array([width, height]) - MARGINS) / (2.2, 1)
        paths = route_edges(np.concatenate([group.paths for group in groups]), middle, inches_per_unit)
        parts = np.split(paths, np.cumsum([len(group.weights) for group in groups])[:-1])
        groups = [group._replace(paths=part) for group, part in zip(groups, parts, strict=True)]
    for group in groups:
        _draw_edges(axes, group, max_weight)
    omitted_count = sum(group.omitted_count for group in groups)
    size = min(15, 400 / max_nodes)
    if max_nodes <= MAX_LABELS:
        for number, (x, y) in enumerate(middle.tolist(), 1):
            axes.text(x, y, str(number), ha="center", va="center_baseline", size=0.55 * size, color=BLACK)
    for nodes, fill in ((left, "white"), (middle, "#DDDDDD"), (right, "white")):
        axes.plot(*nodes.T, "o", color=fill, markeredgecolor=BLACK, markersize=size, markeredgewidth=size / 15)
    for nodes, names, side, offset in ((left, sources, "right", -12), (right, targets, "left", 12)):
        for node, name in list(zip(nodes.tolist(), names, strict=True))[:: -(-len(names) // MAX_LABELS)]:
            axes.annotate(name, node, (offset, 0), textcoords="offset points", ha=side, va="center", size=SMALL_SIZE)
    axes.plot([], color=BLUE, linewidth=3, label="positive weight")
    axes.plot([], color=ORANGE, linewidth=3, label="negative")
    if form.direct and network.hidden:
        axes.plot([], color=BLACK, linestyle="dashed", label="direct")
    axes.plot([], " ", label=f"widest line: ±{max_weight:.3g}")
    add_legend(figure, axes)
    omitted = f"; the {omitted_count:,} weakest weights are not drawn" if omitted_count else ""
    sizes = "-".join(str(size) for size in (form.n_inputs, network.hidden, form.n_outputs) if size)
    title = f"{sizes}{' cascade' * form.cascade}{' with direct links' * form.direct}, {form.activation}{omitted}"
    set_labels(axes, title=title)
    axes.set(xlim=(-0.1, 2.1), ylim=(0, 1))
    axes.set_axis_off()
    return figure


def _compute_node_positions(x: float, count: int) -> FloatArray:
    return np.column_stack([np.full(count, x), 1 - (np.arange(count) + 0.5) / count])


def _select_edges(starts: FloatArray, ends: FloatArray, weights: FloatArray, *, is_dashed: bool = False) -> EdgeGroup:
    """Return straight paths for the strongest of the nonzero weights[start, end], in order of strength."""
    nonzero = np.flatnonzero(weights)
    drawn = nonzero[np.abs(weights.flat[nonzero]).argsort(kind="stable")][-MAX_EDGES:]
    start, end = np.divmod(drawn, max(len(ends), 1))
    paths = np.stack([starts[start], ends[end]], axis=1)
    return EdgeGroup(paths, weights[start, end], len(nonzero) - len(drawn), is_dashed)


def _draw_edges(axes: Axes, group: EdgeGroup, max_weight: float) -> None:
    from matplotlib.collections import LineCollection

    if not len(group.weights):
        return
    lines = LineCollection(
        list(group.paths),
        colors=[BLUE if weight > 0 else ORANGE for weight in group.weights],
        linewidths=0.2 + 2.8 * np.abs(group.weights) / max_weight,
        linestyles="dashed" if group.is_dashed else "solid",
        alpha=0.75,
        zorder=1,
        clip_on=False,
    )
    axes.add_collection(lines)

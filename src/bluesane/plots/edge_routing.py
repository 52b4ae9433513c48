"""Curved paths for the links of a cascade, which avoid the other nodes and each other."""

import numpy as np

from bluesane._util.arrays import FloatArray

MAX_ROUTED_EDGES = 300  # the cost is quadratic, and no routing makes more legible
BENDS = np.array([0, *(sign * step / 50 for step in range(1, 13) for sign in (1, -1))])  # offset per unit of length
FRACTIONS = np.linspace(0, 1, 25)
NODE_CLEARANCE, EDGE_CLEARANCE = 0.2, 0.09  # inches
NODE_PENALTY, BEND_PENALTY = 30.0, 5.0  # relative to one point of a path that lies on another path


def route_edges(edges: FloatArray, nodes: FloatArray, size: FloatArray) -> FloatArray:
    """Return paths[edge, point, xy] for edges[edge, start | end, xy], which run from left to right.

    Each edge, shortest first, takes the parabola of least penalty. `size` is the inches per unit of x and of y.
    """
    starts, spans = edges[:, 0], edges[:, 1] - edges[:, 0]
    paths = starts[:, None] + FRACTIONS[:, None] * spans[:, None]
    lengths = np.linalg.norm(spans * size, axis=1)
    arcs = BENDS[:, None] * 4 * FRACTIONS * (1 - FRACTIONS) / size[1]
    if len(edges) > MAX_ROUTED_EDGES:
        paths[..., 1] += arcs[3] * lengths[:, None]  # collinear edges of unequal lengths still separate
        return paths
    order = lengths.argsort(kind="stable")
    for count, index in enumerate(order):
        x = paths[index, :, 0]
        candidates = paths[index, :, 1] + arcs * lengths[index]  # [bend, point]
        obstacles = nodes[(nodes[:, None] != edges[index]).any(axis=2).all(axis=1)]
        distances = np.hypot(
            (x[:, None] - obstacles[:, 0]) * size[0], (candidates[..., None] - obstacles[:, 1]) * size[1]
        )
        penalties = BEND_PENALTY * np.abs(BENDS) + NODE_PENALTY * _sum_overlaps(distances, NODE_CLEARANCE)
        penalties += NODE_PENALTY * ((candidates < 0) | (candidates > 1)).sum(axis=1)
        if count:
            routed = paths[order[:count]]
            heights = np.transpose([np.interp(x, path[:, 0], path[:, 1], np.inf, np.inf) for path in routed])
            penalties += _sum_overlaps(np.abs(candidates[..., None] - heights) * size[1], EDGE_CLEARANCE)
        paths[index, :, 1] = candidates[penalties.argmin()]
    return paths


def _sum_overlaps(distances: FloatArray, clearance: float) -> FloatArray:
    """Return, for each bend, how far distances[bend, point, obstacle] fall short of `clearance` in total."""
    overlaps: FloatArray = ((1 - distances / clearance).clip(min=0) ** 2).sum(axis=(1, 2))
    return overlaps

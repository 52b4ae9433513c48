"""Elementwise loops over the genes of es-sane's neurons."""

from cython cimport view
from libc.string cimport memcpy

from bluesane.algorithms._loops.members cimport check_indices
from bluesane.algorithms._loops.random cimport BitGenerator, draw_uniform, get_bit_generator, to_index

import numpy as np


def mask_weights(rng, const double[:, ::1] weights not None, const double[:, ::1] probabilities not None):
    """Return a copy of `weights` in which each is kept with its probability, and is otherwise 0."""
    if weights.shape[0] != probabilities.shape[0] or weights.shape[1] != probabilities.shape[1]:
        raise ValueError(f"probabilities must have the shape [{weights.shape[0]}, {weights.shape[1]}]")
    result = np.empty((weights.shape[0], weights.shape[1]))
    cdef double[:, ::1] masked = result
    cdef BitGenerator* bits = get_bit_generator(rng)
    cdef double[2] options = [0, 0]  # an index, unlike a branch, is never mispredicted
    cdef Py_ssize_t row, column
    for row in range(weights.shape[0]):
        for column in range(weights.shape[1]):
            options[1] = weights[row, column]
            masked[row, column] = options[draw_uniform(bits) < probabilities[row, column]]
    return result


def inherit_genes(
    const double[:, :, ::1] genes not None, const Py_ssize_t[::1] survivors not None,
    const Py_ssize_t[::1] families not None, const double[:, ::1] defaults not None,
):
    """Return genes[component, survivors[families[neuron]], column], and the neurons whose family has no survivor.

    Those get defaults[component, column].
    """
    cdef Py_ssize_t component, neuron, parentless_count = 0, length = genes.shape[2]
    check_indices(survivors, genes.shape[1])
    check_indices(families, families.shape[0])
    if defaults.shape[0] != genes.shape[0] or not 0 < defaults.shape[1] == length:
        raise ValueError(f"defaults must have the shape [{genes.shape[0]}, {length}], with at least 1 column")
    result, indices = np.empty((genes.shape[0], families.shape[0], length)), np.empty(families.shape[0], np.intp)
    cdef double[:, :, ::1] inherited = result
    cdef Py_ssize_t[::1] parentless = indices
    cdef const double* source
    for neuron in range(families.shape[0]):
        parentless[parentless_count] = neuron
        parentless_count += families[neuron] >= survivors.shape[0]
        for component in range(genes.shape[0]):
            if families[neuron] < survivors.shape[0]:
                source = &genes[component, survivors[families[neuron]], 0]
            else:
                source = &defaults[component, 0]
            memcpy(&inherited[component, neuron, 0], source, length * sizeof(double))
    return result, indices[:parentless_count]


def cross_and_flip(
    double[:, ::1] rows not None, Py_ssize_t first, const double[:, ::1] draws not None, double cut_range,
    double flip_range,
):
    """Give each row from `first` the tail of an earlier row, and flip one of its values p to 1 - p.

    The uniform draws[:, row - first] are for the source, the cut and the flipped column. The last two are multiplied
    by their ranges, and are skipped if they are then not columns.
    """
    cdef Py_ssize_t row, source, column, length = rows.shape[1]
    if draws.shape[0] != 3 or not 0 <= first == rows.shape[0] - draws.shape[1]:
        raise ValueError(f"draws must have the shape [3, {rows.shape[0] - first}]")
    for row in range(first, rows.shape[0]):
        source = to_index(draws[0, row - first] * first, first, row)
        for column in range(to_index(draws[1, row - first] * cut_range, length, length), length):
            rows[row, column] = rows[source, column]
        if (column := to_index(draws[2, row - first] * flip_range, length, -1)) >= 0:
            rows[row, column] = 1 - rows[row, column]


def mirror_noise(
    const double[:, :, ::1] normals not None, double scale, const double[:, ::1] offsets not None, Py_ssize_t count
):
    """Return normals[group, row, column] * scale + offsets[group, row], then its negation, up to `count` rows."""
    cdef Py_ssize_t group, row, column, half = normals.shape[1], length = normals.shape[2]
    if offsets.shape[0] != normals.shape[0] or not offsets.shape[1] == half == (count + 1) // 2:
        raise ValueError(f"normals and offsets must have the same groups, each with half of {count} rows")
    result = np.empty((normals.shape[0], count, length))
    cdef double[:, :, ::1] noise = result
    for group in range(normals.shape[0]):
        for row in range(half):
            for column in range(length):
                noise[group, row, column] = normals[group, row, column] * scale + offsets[group, row]
        for row in range(half, count):
            for column in range(length):
                noise[group, row, column] = -noise[group, row - half, column]
    return result


def scale_steps(
    double[:, :, ::view.contiguous] steps not None, const double[:, :, ::1] factors not None, min_steps, double max_step
):
    """Multiply steps[group, row, column] by `factors` in place, and clip them to min_steps[group] .. `max_step`."""
    cdef Py_ssize_t group, row, column
    cdef double step, min_step
    if steps.shape[0] != factors.shape[0] or steps.shape[1] != factors.shape[1] or steps.shape[2] != factors.shape[2]:
        raise ValueError("factors must have the shape of steps")
    for group in range(steps.shape[0]):
        min_step = min_steps[group]
        for row in range(steps.shape[1]):
            for column in range(steps.shape[2]):
                step = steps[group, row, column] * factors[group, row, column]
                steps[group, row, column] = min(max(step, min_step), max_step)


def add_mirrored_noise(
    double[:, :, ::view.contiguous] values not None, const double[:, :, ::view.contiguous] steps not None,
    const double[:, :, ::1] normals not None, ranges,
):
    """Add `steps` times `normals` to values[group, row, column], and clip them to the pair ranges[group].

    The later half of the rows take `normals` negated.
    """
    cdef Py_ssize_t group, row, source, column, count = values.shape[1], half = (count + 1) // 2
    cdef double sign, value, low, high
    if not (
        values.shape[0] == steps.shape[0] == normals.shape[0] and values.shape[2] == steps.shape[2] == normals.shape[2]
        and steps.shape[1] == count and normals.shape[1] == half
    ):
        raise ValueError("steps must have the shape of values, and normals must have half of its rows")
    for group in range(values.shape[0]):
        low, high = ranges[group]
        for row in range(count):
            source, sign = (row, 1.0) if row < half else (row - half, -1.0)
            for column in range(values.shape[2]):
                value = values[group, row, column] + sign * normals[group, source, column] * steps[group, row, column]
                values[group, row, column] = min(max(value, low), high)

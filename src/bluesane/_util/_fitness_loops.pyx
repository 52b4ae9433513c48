"""Scans of a generation's fitness. NumPy's calls would take longer, since each runs once between other work."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport fabs

from bluesane._util.ranking cimport Ranked, sort_best_first

cdef object dtype, empty, ndarray
from numpy import dtype, empty, ndarray

cdef object FLOAT = dtype("float64"), INDEX = dtype("intp")


def is_bounded_vector(values, Py_ssize_t count, double limit):
    """Return whether `values` is a contiguous float64 array of `count` numbers, none NaN or beyond `limit`."""
    if type(values) is not ndarray or values.dtype is not FLOAT:
        return False
    cdef Py_buffer view
    PyObject_GetBuffer(values, &view, PyBUF_STRIDES)
    cdef bint is_bounded = (
        view.ndim == 1 and view.shape[0] == count and view.strides[0] == sizeof(double)
        and <size_t>view.buf % sizeof(double) == 0
    )
    cdef Py_ssize_t i
    for i in range(count if is_bounded else 0):
        is_bounded &= fabs((<const double*>view.buf)[i]) <= limit
    PyBuffer_Release(&view)
    return is_bounded


def find_extremes(const double[:] values not None):
    """Return the index of the first maximum of `values`, that maximum, and the minimum. No value may be NaN."""
    if values.shape[0] == 0:
        raise ValueError("values must not be empty")
    cdef Py_ssize_t i, best_index = 0
    cdef double high = values[0], low = values[0]
    for i in range(1, values.shape[0]):
        if values[i] > high:
            best_index, high = i, values[i]
        low = min(low, values[i])
    return best_index, high, low


def argsort_descending(const double[:] values not None):
    """Return the indices of `values` from the highest to the lowest. Ties keep their order. No value may be NaN."""
    cdef Py_ssize_t i, count = values.shape[0]
    result = empty(count, INDEX)
    cdef Py_ssize_t[::1] order = result
    cdef Ranked* items = <Ranked*>PyMem_Malloc(2 * count * sizeof(Ranked))
    if items == NULL:
        raise MemoryError
    for i in range(count):
        items[i].score, items[i].index = values[i], i
    cdef Ranked* ranking = sort_best_first(items, count)
    for i in range(count):
        order[i] = ranking[i].index
    PyMem_Free(items)
    return result

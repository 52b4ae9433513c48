from bluesane._util.ranking cimport Ranked
from bluesane.algorithms._loops.draws cimport RandomSource


cdef class Hierarchy:
    cdef readonly object genes, order, teams
    cdef readonly Py_ssize_t labels
    cdef RandomSource choices, noise
    cdef Py_ssize_t neurons, length, count, hidden
    cdef float[:, ::1] _genes
    cdef Py_ssize_t[::1] _order, positions, uses
    cdef Py_ssize_t[:, ::1] _teams, team_buffer
    cdef double[::1] credit
    cdef Ranked* ranked
    cdef bint single_precision

    cdef void accumulate_credit(self, const Py_ssize_t* team, double fitness) noexcept
    cdef void rank_neurons(self) noexcept
    cdef Py_ssize_t choose_replacement(self, Py_ssize_t position) noexcept
    cdef Py_ssize_t inherit_neuron(self, Py_ssize_t neuron, Py_ssize_t elite) noexcept
    cdef inline void prefetch_neuron(self, Py_ssize_t position) noexcept
    cdef Py_ssize_t draw_neuron(self) noexcept

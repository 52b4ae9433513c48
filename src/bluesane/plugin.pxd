# The functions of a compiled simulator. A numba cfunc that raises returns 0, so 0 always means failure.

from libc.stdint cimport uint64_t

cdef enum:
    FAILED = 0
    RUNNING = 1
    ENDED = 2

# Fills in `state` and the first `observation`. Returns RUNNING.
ctypedef int (*reset_function)(double* state, double* observation, uint64_t seed) noexcept nogil

# Advances `state`, and fills in `observation` and `reward[0]`. Returns RUNNING or ENDED.
ctypedef int (*step_function)(double* state, const double* action, double* observation, double* reward) noexcept nogil

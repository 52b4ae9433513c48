# Draws from a NumPy Generator through its documented C interface, without compiling against NumPy.

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport uint32_t, uint64_t

cdef struct BitGenerator:
    void* state
    uint64_t (*next_uint64)(void*) noexcept nogil
    uint32_t (*next_uint32)(void*) noexcept nogil
    double (*next_double)(void*) noexcept nogil
    uint64_t (*next_raw)(void*) noexcept nogil


cdef inline BitGenerator* get_bit_generator(object rng) except NULL:
    """Return a pointer that is valid while `rng` lives."""
    return <BitGenerator*>PyCapsule_GetPointer(rng.bit_generator.capsule, "BitGenerator")


cdef inline Py_ssize_t draw_below(BitGenerator* bits, Py_ssize_t limit) noexcept nogil:
    """Draw an integer in 0 .. limit - 1. Its bias, limit / 2 ** 32, is negligible."""
    return (<uint64_t>bits.next_uint32(bits.state) * <uint64_t>limit) >> 32


cdef inline double draw_uniform(BitGenerator* bits) noexcept nogil:
    return bits.next_double(bits.state)


cdef inline Py_ssize_t draw_index(BitGenerator* bits, Py_ssize_t limit) noexcept nogil:
    """Draw `int(rng.random() * limit)`."""
    return <Py_ssize_t>(draw_uniform(bits) * limit)


cdef inline Py_ssize_t to_index(double draw, Py_ssize_t count, Py_ssize_t default) noexcept nogil:
    """Return the integer part of a scaled `draw`, or `default` if that is not an index below `count`."""
    return <Py_ssize_t>draw if 0 <= draw < count else default


cdef inline double draw_cauchy(BitGenerator* bits) noexcept nogil:
    """Return the slope of a random point in a half disc. It calls no libm, so every platform draws the same."""
    cdef double x, y
    while True:
        x, y = 1 - draw_uniform(bits), 2 * draw_uniform(bits) - 1
        if x * x + y * y <= 1:
            return y / x

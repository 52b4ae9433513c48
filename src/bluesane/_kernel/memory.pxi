# Scratch memory, and the widths that the lane loops share.

from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

cdef enum:
    GROUP = 8  # lanes in the widest vector
    LANES = 32  # concurrent episodes: enough independent work to hide each operation's latency


cdef inline Py_ssize_t pad_to_groups(Py_ssize_t count) noexcept nogil:
    return (count + GROUP - 1) & ~<Py_ssize_t>(GROUP - 1)


cdef inline void copy_strided(
    double* target, Py_ssize_t target_stride, const double* source, Py_ssize_t source_stride, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        target[i * target_stride] = source[i * source_stride]


cdef class ScratchBuffer:
    """The owner of one zeroed block, aligned so that no vector straddles two cache lines."""

    cdef void* block
    cdef Py_ssize_t size  # in doubles

    cdef double* allocate(self, Py_ssize_t size) except NULL:
        self.block = calloc(size + GROUP, sizeof(double))
        if self.block == NULL:
            raise MemoryError(f"cannot allocate {size * sizeof(double):,} bytes")
        self.size = size
        return <double*>((<size_t>self.block + 63) & ~<size_t>63)

    def __dealloc__(self):
        free(self.block)

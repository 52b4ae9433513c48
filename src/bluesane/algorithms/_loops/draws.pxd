cdef class RandomSource:
    cdef Py_ssize_t draw_below(self, Py_ssize_t limit) noexcept
    cdef double draw_normal(self) noexcept
    cdef Py_ssize_t find_next_mutation(self, Py_ssize_t start, Py_ssize_t end, double even, double odd, int out_of) noexcept

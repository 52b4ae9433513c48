"""The random draws that two-level SANE makes, behind an interface that JavaSANE's generator also implements."""

cimport cython
from libc.math cimport log, log1p, sqrt
from libc.stdint cimport uint64_t

from bluesane.algorithms._loops.random cimport BitGenerator, draw_below, draw_uniform, get_bit_generator

cdef enum:
    GAP_BUFFER_SIZE = 16


cdef class RandomSource:
    """The interface of a source of random draws."""

    cdef Py_ssize_t draw_below(self, Py_ssize_t limit) noexcept:
        return 0

    cdef double draw_normal(self) noexcept:
        """Draw a number with a mean of 0 and a standard deviation of 1."""
        return 0

    cdef Py_ssize_t find_next_mutation(self, Py_ssize_t start, Py_ssize_t end, double even, double odd, int out_of) noexcept:
        """Return the first selected index from `start`, or `end`. The rates are `even` and `odd` in `out_of`."""
        return end


@cython.final
cdef class GeneratorSource(RandomSource):
    """Draws from a NumPy generator, as few times as possible."""

    cdef object rng
    cdef BitGenerator* bits
    cdef double even, odd, out_of, pairs_per_hit, even_fraction
    cdef double[GAP_BUFFER_SIZE] gaps  # drawn together, so that no branch waits for a logarithm
    cdef int gap_count

    def __cinit__(self, rng):
        self.rng, self.bits = rng, get_bit_generator(rng)

    def __reduce__(self):
        return GeneratorSource, (self.rng,)

    cdef Py_ssize_t draw_below(self, Py_ssize_t limit) noexcept:
        return draw_below(self.bits, limit)

    cdef double draw_normal(self) noexcept:
        # The sum of a draw's four quarters is close enough to normal for a mutation, at a fifth of the cost.
        cdef uint64_t drawn = self.bits.next_uint64(self.bits.state)
        cdef int total = (drawn & 0xFFFF) + (drawn >> 16 & 0xFFFF) + (drawn >> 32 & 0xFFFF) + (drawn >> 48)
        return (total - 2 * 0xFFFF) * (sqrt(3) / 0x10000)

    cdef Py_ssize_t find_next_mutation(self, Py_ssize_t start, Py_ssize_t end, double even, double odd, int out_of) noexcept:
        # Hits are a Poisson process along a line on which each index is as long as its hazard, so one draw finds the
        # next. The line is measured in pairs of an even and an odd index.
        if not (even > 0 or odd > 0):
            return end
        if even != self.even or odd != self.odd or out_of != self.out_of:
            self.even, self.odd, self.out_of = even, odd, out_of
            self.pairs_per_hit = 1 / (compute_hazard(even / out_of) + compute_hazard(odd / out_of))
            self.even_fraction = compute_hazard(even / out_of) * self.pairs_per_hit
        cdef int i
        if self.gap_count == 0:
            for i in range(GAP_BUFFER_SIZE):
                self.gaps[i] = -log(1 - draw_uniform(self.bits))
            self.gap_count = GAP_BUFFER_SIZE
        self.gap_count -= 1
        cdef double gap = (start & 1) * self.even_fraction + self.gaps[self.gap_count] * self.pairs_per_hit
        cdef Py_ssize_t pairs = <Py_ssize_t>gap if gap < end else end
        start = (start & ~1) + 2 * pairs + (gap - pairs >= self.even_fraction)
        if start < end:
            return start
        self.gap_count = 0  # between passes, the generator's state must be all that there is to save
        return end


cdef inline double compute_hazard(double probability) noexcept:
    if not probability > 0:
        return 0
    return -log1p(-probability) if probability < 1 else 50  # no exponential draw exceeds 37

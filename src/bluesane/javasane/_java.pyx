"""Where JavaSANE's breeding differs from `hierarchical-sane`: its generator, its order of ties, and one bug."""

cimport cython
from libc.math cimport ceil, log, sqrt
from libc.stdint cimport UINT64_MAX, int32_t, int64_t, uint32_t, uint64_t

from bluesane.algorithms._loops.draws cimport RandomSource
from bluesane.algorithms._loops.hierarchy cimport Hierarchy

cdef extern from *:
    """
    #define BS_MULTIPLIER 0x5DEECE66DULL
    #define BS_MASK 0xFFFFFFFFFFFFULL
    """
    const uint64_t MULTIPLIER "BS_MULTIPLIER"
    const uint64_t MASK "BS_MASK"

cdef enum:
    INCREMENT = 11

cdef struct Credited:
    float credit
    int32_t neuron


cdef inline uint64_t advance_state(uint64_t state) noexcept:
    return (state * MULTIPLIER + INCREMENT) & MASK


cdef inline uint32_t to_abs_int(uint64_t state) noexcept:
    """Return abs(nextInt()) for `state`. For -2 ** 31 that is 2 ** 31, where Java's result would stay negative."""
    cdef int64_t value = <int32_t>(state >> 16)
    return -value if value < 0 else value


@cython.final
cdef class JavaRandom(RandomSource):
    """The 48-bit generator of java.util.Random."""

    cdef public uint64_t state
    cdef double even, odd  # the latest rates of mutation, from which the next two derive
    cdef int out_of
    cdef uint64_t reciprocal
    cdef uint64_t[2] bounds

    def __cinit__(self, seed):
        self.state = (seed ^ MULTIPLIER) & MASK

    def __reduce__(self):
        return JavaRandom, (self.state ^ MULTIPLIER,)

    cdef Py_ssize_t draw_below(self, Py_ssize_t limit) noexcept:
        self.state = advance_state(self.state)
        if limit <= 2:  # most draws, and a division takes longer than the rest of one
            return to_abs_int(self.state) & (limit - 1)
        return to_abs_int(self.state) % <uint32_t>limit

    cpdef double next_double(self) noexcept:
        cdef uint64_t high = advance_state(self.state)
        self.state = advance_state(high)
        return <int64_t>((high >> 22 << 27) + (self.state >> 21)) / 9007199254740992.0

    cdef double draw_normal(self) noexcept:
        """Draw from the standard normal distribution, by Marsaglia's polar method."""
        cdef double u, v, radius = 0
        while not 0 < radius < 1:
            u = 2 * self.next_double() - 1
            v = 2 * self.next_double() - 1
            radius = u * u + v * v
        return v * sqrt(-2 * (log(radius) / radius))

    cdef Py_ssize_t find_next_mutation(self, Py_ssize_t start, Py_ssize_t end, double even, double odd, int out_of) noexcept:
        # One draw for each index is most of breeding's time. So two draws are made at once from one state, and
        # `draw % out_of < rate` is tested on the fractional part of `draw / out_of` (Lemire, Kaser and Kurz 2019).
        if even != self.even or odd != self.odd or out_of != self.out_of:
            self.even, self.odd, self.out_of = even, odd, out_of
            self.reciprocal = UINT64_MAX // <uint64_t>out_of + 1
            self.bounds = [self.compute_bound(even), self.compute_bound(odd)]
        if start >= end:
            return end
        cdef uint64_t first = 0, second = self.state, reciprocal = self.reciprocal
        cdef uint64_t first_bound = self.bounds[start & 1], second_bound = self.bounds[~start & 1]
        while start < end:  # the bits above the 48th affect no draw, so they are masked only at the end
            first = second * MULTIPLIER + INCREMENT
            if to_abs_int(first) * reciprocal < first_bound:
                self.state = first & MASK
                return start
            second = second * (MULTIPLIER * MULTIPLIER) + (MULTIPLIER + 1) * INCREMENT
            start += 2
            if to_abs_int(second) * reciprocal < second_bound and start <= end:
                self.state = second & MASK
                return start - 1
        self.state = (first if start > end else second) & MASK  # the last draw may be one too many
        return end

    cdef uint64_t compute_bound(self, double rate) noexcept:
        if rate > self.out_of - 1:
            return UINT64_MAX
        return <uint64_t>ceil(rate) * self.reciprocal if rate > 0 else 0


@cython.final
cdef class JavaHierarchy(Hierarchy):
    def __cinit__(self):
        self.single_precision = True

    cdef void rank_neurons(self) noexcept:
        """Sort the neurons by credit. An unused neuron has a credit of 0, so it outranks any negative credit."""
        cdef Py_ssize_t position, count = self.neurons
        cdef Credited* items = <Credited*>self.ranked  # whose entries are larger
        for position in range(count):
            items[position] = Credited(<float>self.credit[self._order[position]], self._order[position])
        sort_descending(items, count)
        for position in range(count):
            self._order[position] = items[position].neuron

    cdef Py_ssize_t choose_replacement(self, Py_ssize_t position) noexcept:
        """Return a child of the best neuron. JavaSANE's port from SANE-C ignores `position`, so this does too."""
        cdef Py_ssize_t child = self.choices.draw_below(2)
        self.choices.draw_below(1)
        return self.neurons - 1 - child


cdef void sort_descending(Credited* items, Py_ssize_t count) noexcept:
    """Quicksort with Hoare's partition. Recursing into the shorter side only bounds the stack and moves no tie."""
    cdef Credited* left
    cdef Credited* right
    cdef Py_ssize_t split
    cdef float pivot
    while count > 1:
        pivot, left, right = items[0].credit, items, items + count - 1
        while right > left and right.credit == pivot:
            right -= 1
        if right == left:  # most neurons are unused, and have a credit of 0
            permute_ties(items, count)
            return
        right = items + count - 1
        while True:
            while right.credit < pivot:
                right -= 1
            while left.credit > pivot:
                left += 1
            if left >= right:
                break
            left[0], right[0] = right[0], left[0]
            left, right = left + 1, right - 1
        split = right - items + 1
        if 2 * split < count:
            sort_descending(items, split)
            items, count = items + split, count - split
        else:
            sort_descending(items + split, count - split)
            count = split


cdef void permute_ties(Credited* items, Py_ssize_t count) noexcept:
    """Move equal `items` as the quicksort does: each partition reverses them, and splits them in the middle."""
    cdef Py_ssize_t i
    while count > 1:
        for i in range(count // 2):
            items[i], items[count - 1 - i] = items[count - 1 - i], items[i]
        if count > 3:
            permute_ties(items + (count + 1) // 2, count // 2)
        count = (count + 1) // 2

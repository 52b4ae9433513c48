from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy, memset

cdef struct Ranked:
    double score
    uint64_t key
    Py_ssize_t index


cdef inline uint64_t compute_sort_key(double score) noexcept:
    """Return a key that is smaller for a higher score."""
    cdef uint64_t bits
    score += 0.0  # -0 ties with 0
    memcpy(&bits, &score, sizeof(bits))
    return bits if score < 0 else bits ^ (<uint64_t>-1 >> 1)


cdef inline Ranked* sort_best_first(Ranked* items, Py_ssize_t count) noexcept:
    """Radix-sort `items` stably, using `count` more entries after them as a buffer. Return the sorted half.

    It passes over only the bits in which scores differ, which for step counts are few.
    """
    cdef Ranked* output = items + count
    cdef uint32_t[257] starts
    cdef uint64_t differing = 0
    cdef Py_ssize_t i, digit, shift = 0
    for i in range(count):
        items[i].key = compute_sort_key(items[i].score)
        differing |= items[i].key ^ items[0].key
    while shift < 64 and differing >> shift:
        while not differing >> shift & 1:
            shift += 1
        memset(starts, 0, sizeof(starts))
        for i in range(count):
            starts[(items[i].key >> shift & 255) + 1] += 1
        for digit in range(255):
            starts[digit + 1] += starts[digit]
        for i in range(count):
            digit = items[i].key >> shift & 255
            output[starts[digit]] = items[i]
            starts[digit] += 1
        items, output, shift = output, items, shift + 8
    return items

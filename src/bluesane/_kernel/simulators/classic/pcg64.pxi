# The first numbers of numpy.random.default_rng(seed), from which Gymnasium makes a start: O'Neill's seed sequence,
# and her PCG64. NumPy takes longer to make one generator than the lanes take to run an episode.

from cpython.number cimport PyNumber_Index
from libc.stdint cimport INT32_MAX, uint32_t

cdef struct UInt128:  # not every compiler has this type
    uint64_t high
    uint64_t low


cdef inline UInt128 add_uint128(UInt128 a, UInt128 b) noexcept nogil:
    return UInt128(a.high + b.high + (a.low + b.low < a.low), a.low + b.low)


cdef UInt128 advance_pcg(UInt128 state, UInt128 increment) noexcept nogil:
    cdef uint64_t high = 0x2360ED051FC65DA4ULL, low = 0x4385DF649FCCF645ULL
    cdef uint64_t a = state.low >> 32, b = <uint32_t>state.low, c = low >> 32, d = <uint32_t>low
    cdef uint64_t middle = a * d + (b * d >> 32)
    cdef uint64_t carry = a * c + (middle >> 32) + ((b * c + <uint32_t>middle) >> 32)
    return add_uint128(UInt128(carry + state.high * low + state.low * high, state.low * low), increment)


cdef inline uint32_t hash_word(uint32_t word, uint32_t* key, uint32_t multiplier) noexcept nogil:
    """Return the hash of `word`, and advance key[0] in place."""
    word ^= key[0]
    key[0] *= multiplier
    word *= key[0]
    return word ^ (word >> 16)


cdef void expand_seed(const uint32_t* entropy, Py_ssize_t size, uint32_t* words, Py_ssize_t count) noexcept nogil:
    """Write SeedSequence(entropy[size]).generate_state(count) to words[count]."""
    cdef uint32_t pool[4]
    cdef uint32_t word, mixed, key = 0x43B0D7E5U
    cdef Py_ssize_t i, source
    for i in range(4):
        pool[i] = hash_word(entropy[i] if i < size else 0, &key, 0x931E8875U)
    for source in range(max(size, 4)):
        word = pool[source] if source < 4 else entropy[source]
        for i in range(4):
            if i != source:
                mixed = 0xCA01F9DDU * pool[i] - 0x4973F715U * hash_word(word, &key, 0x931E8875U)
                pool[i] = mixed ^ (mixed >> 16)
    key = 0x8B51F9DDU
    for i in range(count):
        words[i] = hash_word(pool[i & 3], &key, 0x58F38DEDU)


def generate_seeds(seed, Py_ssize_t count):
    """Return SeedSequence(seed).generate_state(count) as a list, for a non-negative integer `seed` of any size."""
    seed = PyNumber_Index(seed)
    if seed < 0 or not 0 <= count <= INT32_MAX:
        raise ValueError(f"seed must be at least 0, and count from 0 to {INT32_MAX}, got {seed} and {count}")
    cdef Py_ssize_t i, size = (seed.bit_length() + 31) // 32
    cdef bytes digits = seed.to_bytes(4 * size, "little")
    cdef ScratchBuffer scratch = ScratchBuffer()
    cdef uint32_t* entropy = <uint32_t*>scratch.allocate((size + count) // 2 + 1)
    for i in range(4 * size):
        entropy[i // 4] |= <uint32_t>(<const unsigned char*>digits)[i] << 8 * (i % 4)
    expand_seed(entropy, size, entropy + size, count)
    return [entropy[size + i] for i in range(count)]


def sample_uniform(list seeds not None, Py_ssize_t count, tuple bounds=None):
    """Return an array [seed, count] whose rows equal default_rng(seed).uniform(low, high), for seeds below 2 ** 64.

    `bounds` has a pair (low, high) for each column, by default (0, 1).
    """
    if bounds is not None and len(bounds) != count:
        raise ValueError(f"bounds must have {count} pairs, got {len(bounds)}")
    samples = empty((len(seeds), count))
    cdef double[:, ::1] rows = samples
    cdef uint64_t words[4]
    cdef uint32_t entropy[2]
    cdef uint32_t halves[8]
    cdef uint64_t seed, bits, rotation
    cdef UInt128 state, increment
    cdef double low, high
    cdef Py_ssize_t row, i
    for row, seed in enumerate(seeds[: rows.shape[0]]):
        entropy[0] = <uint32_t>seed
        entropy[1] = seed >> 32
        expand_seed(entropy, 2, halves, 8)
        for i in range(4):
            words[i] = <uint64_t>halves[2 * i + 1] << 32 | halves[2 * i]
        increment = UInt128(words[2] << 1 | words[3] >> 63, words[3] << 1 | 1)
        state = advance_pcg(add_uint128(increment, UInt128(words[0], words[1])), increment)
        for i in range(count):
            state = advance_pcg(state, increment)
            bits, rotation = state.high ^ state.low, state.high >> 58
            rows[row, i] = ((bits >> rotation | bits << ((64 - rotation) & 63)) >> 11) / 9007199254740992.0
    for i in range(0 if bounds is None else count):
        low, high = bounds[i]
        for row in range(rows.shape[0]):
            rows[row, i] = low + (high - low) * rows[row, i]
    return samples

# Branch-free sine, cosine and activation functions. A call into libm would prevent vectorization.

from libc.math cimport copysign, fabs
from libc.stdint cimport int64_t, uint64_t

cdef extern from "<math.h>" nogil:
    """
    /* Without the instruction, fma() is emulated and a thousand times slower. */
    #if defined(__FMA__) || defined(__AVX2__) || defined(__aarch64__) || defined(_M_ARM64)
    #define BS_FUSED 1
    #define BS_MULTIPLY_ADD(a, b, c) fma(a, b, c)
    #else
    #define BS_FUSED 0
    #define BS_MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
    #endif

    #ifdef __AVX512F__
    #define BS_INTEGER_MINIMUM 1
    #else
    #define BS_INTEGER_MINIMUM 0
    #endif

    /* Clang would vectorize the loop around a group of lanes, with gathers, instead of the group itself. */
    #ifdef __clang__
    #define BS_DISABLE_VECTORIZATION() __asm__ volatile("")
    #else
    #define BS_DISABLE_VECTORIZATION() (void)0
    #endif

    /* The lane loops vectorize only if everything that they call is inlined. */
    #undef CYTHON_INLINE
    #ifdef _MSC_VER
    #define CYTHON_INLINE __forceinline
    #else
    #define CYTHON_INLINE inline __attribute__((always_inline))
    #endif
    """
    const bint FUSED "BS_FUSED"
    const bint INTEGER_MINIMUM "BS_INTEGER_MINIMUM"
    void disable_vectorization "BS_DISABLE_VECTORIZATION"()
    bint unlikely(bint condition)  # defined by Cython
    double multiply_add "BS_MULTIPLY_ADD"(double a, double b, double c)
    ctypedef double* Writable "double *__restrict"
    ctypedef const double* Readable "const double *__restrict"

HAS_FMA = FUSED

cdef union DoubleBits:
    double value
    uint64_t bits

cdef struct SineCosine:  # in units of SINE_UNIT and COSINE_UNIT, except from compute_sincos
    double sine
    double cosine

# The leading coefficients of the two polynomials. Callers fold them into their own constants.
cdef const double SINE_UNIT = 1.489750943273385e-10
cdef const double COSINE_UNIT = 2.063007882335554e-09
# Adding this rounds a double to an integer, which is then in the low bits of the result.
cdef const double ROUNDING_BIAS = 6755399441055744.0
cdef const double PI = 3.141592653589793
# Sums are clamped here, long after a unit has saturated. As a constant it would make GCC branch on it.
cdef double SUM_LIMIT = 300.0


cdef inline double evaluate_sextic(double z, double w, double b, double c, double d, double e, double f) noexcept nogil:
    """Evaluate a monic polynomial of degree 6 in z, given w = z * (z + a), in half the multiplications of Horner's rule."""
    return multiply_add(multiply_add(w + b, w, c), multiply_add(z + d, z, e), f)


cdef inline SineCosine compute_small_sincos(double angle) noexcept nogil:
    """Evaluate fits at Chebyshev nodes, accurate to 5e-16 within pi / 4 and to 4e-11 within 1.2. Both use the same w."""
    cdef double z = angle * angle, w = z * (z - 32.764535738187206)
    cdef SineCosine result
    result.sine = angle * evaluate_sextic(
        z, w, 7458.973176981924, 3169068.4564282284, -102.50047004432673, 3248.598143773142, -3582498494.9083257
    )
    result.cosine = evaluate_sextic(
        z, w, 4958.547125840385, -94661.22130621607, -68.03914096152337, 1531.443716667779, 629697454.8318205
    )
    return result


cdef inline SineCosine compute_scaled_sincos(double angle) noexcept nogil:
    """Handle angles up to about 1e8. Within pi / 4, the result equals compute_small_sincos to the bit."""
    cdef DoubleBits rounded, sine, cosine, swapped_sine, swapped_cosine
    rounded.value = multiply_add(angle, 0.6366197723675814, ROUNDING_BIAS)
    cdef double quarters = rounded.value - ROUNDING_BIAS
    # pi / 2 in three parts, the first two short enough that their products are exact.
    angle = multiply_add(quarters, -1.570796325802803, angle)
    angle = multiply_add(quarters, -9.920935184482005e-10, angle)
    angle = multiply_add(quarters, -6.123233995736766e-17, angle)
    cdef SineCosine result = compute_small_sincos(angle)
    sine.value, swapped_sine.value = result.sine, result.cosine * (COSINE_UNIT / SINE_UNIT)
    cosine.value, swapped_cosine.value = result.cosine, result.sine * (SINE_UNIT / COSINE_UNIT)
    cdef uint64_t odd = 0 - (rounded.bits & 1)
    sine.bits ^= ((sine.bits ^ swapped_sine.bits) & odd) ^ ((rounded.bits & 2) << 62)
    cosine.bits ^= ((cosine.bits ^ swapped_cosine.bits) & odd) ^ (((rounded.bits + 1) & 2) << 62)
    result.sine = sine.value
    result.cosine = cosine.value
    return result


cdef inline SineCosine compute_sincos(double angle) noexcept nogil:
    cdef SineCosine scaled = compute_scaled_sincos(angle)
    return SineCosine(scaled.sine * SINE_UNIT, scaled.cosine * COSINE_UNIT)


cdef inline double wrap_angle(double angle) noexcept nogil:
    return multiply_add(multiply_add(angle, 0.5 / PI, ROUNDING_BIAS) - ROUNDING_BIAS, -2 * PI, angle)


cdef inline double to_float32(double value) noexcept nogil:
    """Round a value in float32's normal range to float32. GCC's vectorizer can drop a cast there and back."""
    cdef DoubleBits number
    number.value = value
    number.bits = (number.bits + 0x0FFFFFFF + (number.bits >> 29 & 1)) >> 29 << 29  # ties round to even
    return number.value


cdef inline double select_max(double a, double b) noexcept nogil:
    return a if a > b else b


cdef inline double clamp(double value, double limit, bint is_vectorized) noexcept nogil:
    cdef DoubleBits number, high, low
    if not (INTEGER_MINIMUM and is_vectorized):
        value = value if value < limit else limit
        return value if value > -limit else -limit
    # Doubles of one sign order like their bits. GCC makes this two instructions, and the form above four.
    number.value, high.value, low.value = value, limit, -limit
    number.bits = min(<int64_t>number.bits, <int64_t>high.bits)
    number.bits = min(number.bits, low.bits)
    return number.value


cdef inline double compute_activation(double total, bint is_tanh) noexcept nogil:
    """Return tanh as (e - 1) / (e + 1) with e = exp(2 total), or the logistic function as e / (e + 1) with e = exp(total).

    e is kept as power * upper / lower, a power of two times a rational fit, so that one division serves both.
    """
    cdef double gain = 1.4426950408889634 * (1 + is_tanh)
    cdef DoubleBits power
    power.value = multiply_add(total, gain, ROUNDING_BIAS + 1023)  # 1023 is the bias of a double's exponent
    cdef double r = multiply_add(total, gain, (ROUNDING_BIAS + 1023) - power.value), z = r * r
    cdef double odd = multiply_add(z + 874.8001404202922, z, 65555.96262442159)
    cdef double even = multiply_add(multiply_add(z, 43.30251068623498, 10097.461425708074), z, 189154.52435791053)
    cdef double upper = multiply_add(r, odd, even), lower = multiply_add(-r, odd, even)
    power.bits <<= 52
    return (
        multiply_add(power.value, upper, -lower) if is_tanh else power.value * upper
    ) / multiply_add(power.value, upper, lower)


cdef inline void apply_activation(Writable results, Readable totals, Py_ssize_t count, bint is_tanh) noexcept nogil:
    """Write the activations of totals[count] to results[count]."""
    cdef double limit = SUM_LIMIT
    cdef Py_ssize_t i
    if is_tanh:
        for i in range(count):
            results[i] = compute_activation(clamp(totals[i], limit, True), True)
    else:
        for i in range(count):
            results[i] = compute_activation(clamp(totals[i], limit, True), False)


cdef inline double apply_scalar_activation(double total, bint is_tanh) noexcept nogil:
    if unlikely(not fabs(total) < SUM_LIMIT):
        total = clamp(total, SUM_LIMIT, True)  # as in a lane, even for a NaN
    return compute_activation(total, True) if is_tanh else compute_activation(total, False)


def compute_sine_cosine(double angle):
    """Return the kernel's sine and cosine of `angle`."""
    cdef SineCosine result = compute_sincos(angle)
    return result.sine, result.cosine

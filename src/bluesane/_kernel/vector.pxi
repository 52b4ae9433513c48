# A vector of WIDTH lanes, for code that branches on all its lanes at once, which no compiler vectorizes by itself.
#
# Cython takes a Vector for a double. In C it is the vector type of GCC and Clang, and a double with other compilers.
# An operator or a function below accepts a double for a Vector, but an assignment needs `broadcast`.

cdef extern from * nogil:
    """
    #if !defined(__GNUC__)
    #define BS_WIDTH 1
    #elif defined(__AVX512F__)
    #define BS_WIDTH 8
    #include <immintrin.h>
    #define BS_FUSE _mm512_fmadd_pd
    #define BS_ANY_LESS(a, b) _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ)
    #elif defined(__AVX2__) && defined(__FMA__)
    #define BS_WIDTH 4
    #include <immintrin.h>
    #define BS_FUSE _mm256_fmadd_pd
    #define BS_ANY_LESS(a, b) _mm256_movemask_pd(_mm256_cmp_pd(a, b, _CMP_LT_OQ))
    #else
    #define BS_WIDTH 2
    #define BS_FUSE(a, b, c) (bs_vector){BS_MULTIPLY_ADD(a[0], b[0], c[0]), BS_MULTIPLY_ADD(a[1], b[1], c[1])}
    #define BS_ANY_LESS(a, b) ((a[0] < b[0]) | (a[1] < b[1]))
    #endif

    #if BS_WIDTH == 1
    typedef double bs_vector;
    #define BS_BROADCAST(a) (a)
    #define BS_FUSE BS_MULTIPLY_ADD
    #define BS_ANY_LESS(a, b) (a < b)
    #define BS_SELECT_LESS(a, b, c, d) (a < b ? c : d)
    #else
    typedef double bs_vector __attribute__((vector_size(8 * BS_WIDTH)));
    typedef int64_t bs_mask __attribute__((vector_size(8 * BS_WIDTH)));
    #define BS_BROADCAST(a) ((a) - (bs_vector){0})
    #define BS_SELECT_LESS(a, b, c, d) (bs_vector)((bs_mask)d ^ ((bs_mask)(a < b) & ((bs_mask)c ^ (bs_mask)d)))
    #endif

    static CYTHON_INLINE bs_vector bs_fuse(bs_vector a, bs_vector b, bs_vector c) { return BS_FUSE(a, b, c); }
    static CYTHON_INLINE int bs_any_less(bs_vector a, bs_vector b) { return BS_ANY_LESS(a, b) != 0; }
    static CYTHON_INLINE bs_vector bs_select_less(bs_vector a, bs_vector b, bs_vector c, bs_vector d) {
        return BS_SELECT_LESS(a, b, c, d);
    }
    #define BS_VECTOR_FUSE(a, b, c) bs_fuse(BS_BROADCAST(a), BS_BROADCAST(b), BS_BROADCAST(c))
    #define BS_VECTOR_ANY(a, b) bs_any_less(BS_BROADCAST(a), BS_BROADCAST(b))
    #define BS_VECTOR_SELECT(a, b, c, d) bs_select_less(BS_BROADCAST(a), BS_BROADCAST(b), BS_BROADCAST(c), BS_BROADCAST(d))
    """
    enum:
        WIDTH "BS_WIDTH"
    ctypedef double Vector "bs_vector"
    Vector broadcast "BS_BROADCAST"(double value)
    Vector fuse "BS_VECTOR_FUSE"(Vector a, Vector b, Vector c)  # `multiply_add` in each lane
    bint is_any_less "BS_VECTOR_ANY"(Vector a, Vector b)
    Vector select_less "BS_VECTOR_SELECT"(Vector a, Vector b, Vector if_less, Vector otherwise)

from libc.math cimport sqrt


cdef inline Vector load_vector(const double* source) noexcept nogil:
    cdef Vector result
    memcpy(&result, source, sizeof(Vector))
    return result


cdef inline void store_vector(double* target, Vector value) noexcept nogil:
    memcpy(target, &value, sizeof(Vector))


cdef inline double get_lane(const Vector* vector, Py_ssize_t index) noexcept nogil:
    return (<const double*>vector)[index]


cdef inline Vector compute_absolute(Vector value) noexcept nogil:
    return select_less(value, 0.0, -value, value)


cdef inline Vector clamp_vector(Vector value, double limit) noexcept nogil:
    return select_less(value, -limit, -limit, select_less(limit, value, limit, value))


cdef inline Vector compute_square_root(Vector value) noexcept nogil:
    cdef double roots[WIDTH]
    cdef Py_ssize_t i
    for i in range(WIDTH):
        roots[i] = sqrt(get_lane(&value, i))
    return load_vector(roots)

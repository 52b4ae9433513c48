"""Detection of the kernel variants that this processor and its operating system support."""

cdef extern from *:
    """
    #if !BS_X86_VARIANTS
    #define bs_cpuid(leaf, r) (r[0] = r[1] = r[2] = r[3] = 0)
    #define bs_saved_registers(low) (*(low) = 0)
    #elif defined(_MSC_VER)
    #include <intrin.h>
    #define bs_cpuid(leaf, r) __cpuidex((int*)r, leaf, 0)
    #define bs_saved_registers(low) (*(low) = (unsigned int)_xgetbv(0))
    #else
    #include <cpuid.h>
    #define bs_cpuid(leaf, r) __cpuid_count(leaf, 0, r[0], r[1], r[2], r[3])
    #define bs_saved_registers(low) __asm__ volatile("xgetbv" : "=a"(*(low)) : "c"(0) : "edx")
    #endif
    """
    void cpuid "bs_cpuid"(int leaf, unsigned int* registers)
    void get_saved_registers "bs_saved_registers"(unsigned int* low_half)

cdef enum:
    EAX, EBX, ECX


cdef bint has_bits(unsigned int flags, tuple bits):
    return all([flags >> bit & 1 for bit in bits])


def detect_variants():
    """Return the names of the usable variants, slowest first."""
    cdef unsigned int max_leaf[4]
    cdef unsigned int basic[4]
    cdef unsigned int extended[4]
    cdef unsigned int saved
    cpuid(0, max_leaf)
    cpuid(1, basic)
    if max_leaf[EAX] < 7 or not has_bits(basic[ECX], (12, 27, 28)):  # FMA, OSXSAVE, AVX
        return ["baseline"]
    cpuid(7, extended)
    get_saved_registers(&saved)  # those that the operating system preserves across a context switch
    if not (has_bits(extended[EBX], (5,)) and has_bits(saved, (1, 2))):  # AVX2
        return ["baseline"]
    if not (has_bits(extended[EBX], (16, 17, 28, 30, 31)) and has_bits(saved, (5, 6, 7))):  # AVX-512 F, DQ, CD, BW, VL
        return ["baseline", "avx2"]
    return ["baseline", "avx2", "avx512"]

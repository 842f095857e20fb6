"""Which vector levels this processor and its operating system can run."""

cdef extern from *:
    """
    #if defined(__x86_64__) && defined(__GNUC__)
    #define HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define HAS(feature) 0
    #endif
    #define RUNS_AVX2 (HAS("avx2") && HAS("bmi2") && HAS("fma"))
    #define RUNS_AVX512 (RUNS_AVX2 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") \\
        && HAS("avx512dq") && HAS("avx512vl"))
    """
    bint RUNS_AVX2
    bint RUNS_AVX512


def levels():
    """The usable levels, narrowest first."""
    runs = {"baseline": True, "avx2": RUNS_AVX2, "avx512": RUNS_AVX512}
    return [level for level in runs if runs[level]]

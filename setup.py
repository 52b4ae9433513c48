"""Builds every .pyx under src/, the kernel once for each CPU variant of the target."""

import os
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

BOUNDS_CHECKS = os.environ.get("BLUESANE_CHECKED") == "1"  # for .ci/sanitize
IS_QUICK = os.environ.get("BLUESANE_QUICK_BUILD") == "1"  # for .ci/run: only the baseline kernel, not optimized
COMPILER = os.environ.get("BLUESANE_COMPILER")  # a setuptools compiler type; Windows wheels use mingw32
# The target architecture, also when cross-compiling. A universal macOS build has only the baseline kernel.
IS_X86 = sysconfig.get_platform().endswith(("x86_64", "amd64"))
HAS_VARIANTS = IS_X86 and not IS_QUICK
JOB_COUNT = min(os.process_cpu_count() or 1, 10)  # at most one job per .pyx file
SHARED_UTILITY_MODULE = "bluesane._util._cython"  # Cython's utility code, compiled once instead of per module

# Multiply-adds are explicit, so that every variant and compiler rounds identically.
MSVC_FLAGS = ["/O2", "/fp:precise"]
GCC_FLAGS = [
    # Under sanitizers, the unrolled loops take many minutes to compile.
    *(["-O0"] if IS_QUICK else ["-O1", "-fno-unroll-loops"] if BOUNDS_CHECKS else ["-O3", "-funroll-loops"]),
    "-g" if BOUNDS_CHECKS else "-g0",
    "-ffp-contract=off",
    "-fno-trapping-math",  # lets the compiler vectorise a clamp
    "-fno-math-errno",
    "-fno-wrapv",  # overrides Python's -fwrapv, which hinders loop analysis
]
MINGW_FLAGS = [
    "-DNDEBUG",
    "-Wa,-muse-unaligned-vector-move",  # on Windows, GCC spills wide vectors to a stack that it has not aligned
]
X86_VARIANTS = {
    "_core_avx2": {"msvc": ["/arch:AVX2"], "gcc": ["-mavx2", "-mfma"]},
    "_core_avx512": {
        "msvc": ["/arch:AVX512"],
        "gcc": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma", "-mprefer-vector-width=512"],
    },
}


class BuildWithFlags(build_ext):
    def build_extensions(self) -> None:
        compiler_type = self.compiler.compiler_type
        if compiler_type == "msvc":
            family, flags = "msvc", [*MSVC_FLAGS, self.disable_msvc_contraction()]
        else:
            family, flags = "gcc", GCC_FLAGS
        for extension in self.extensions:
            variant = X86_VARIANTS.get(extension.name.rpartition(".")[2])
            extension.extra_compile_args = flags + (variant[family] if variant else [])
            if compiler_type == "mingw32":
                extension.extra_compile_args += MINGW_FLAGS
                extension.extra_link_args = ["-static-libgcc"]  # users have none of MinGW's DLLs
        super().build_extensions()

    def disable_msvc_contraction(self) -> str:
        """Writes a header that disables floating-point contraction, and returns the flag that force-includes it.

        Before Visual Studio 2022, /fp:precise fuses multiply-adds, and only a pragma disables that.
        """
        header = Path(self.build_temp, "no_fp_contract.h").absolute()
        header.parent.mkdir(parents=True, exist_ok=True)
        header.write_text("#pragma fp_contract(off)\n", encoding="ascii")
        return f"/FI{header}"


def create_extensions() -> list[Extension]:
    modules = [
        Extension(
            ".".join(source.relative_to("src").with_suffix("").parts),
            [source.as_posix()],
            define_macros=[("BS_X86_VARIANTS", str(int(HAS_VARIANTS)))],
        )
        for source in sorted(Path("src").rglob("*.pyx"))
        if HAS_VARIANTS or source.stem not in X86_VARIANTS
    ]
    return cythonize(
        [*modules, Extension(SHARED_UTILITY_MODULE, [])],
        build_dir="build/cython-checked" if BOUNDS_CHECKS else "build/cython",
        include_path=["src"],
        nthreads=JOB_COUNT,
        shared_utility_qualified_name=SHARED_UTILITY_MODULE,
        # Directives in a file's header do not apply to the files that it includes.
        compiler_directives={
            "language_level": 3,
            "boundscheck": BOUNDS_CHECKS,
            "initializedcheck": BOUNDS_CHECKS,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
        },
    )


if __name__ == "__main__":  # Cython's worker processes may import this file
    setup(
        ext_modules=create_extensions(),
        cmdclass={"build_ext": BuildWithFlags},
        options={"build_ext": {"parallel": JOB_COUNT} | ({"compiler": COMPILER} if COMPILER else {})},
    )

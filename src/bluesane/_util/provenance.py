"""The properties of this installation that determine whether a run is exactly reproducible."""

import platform
import sys

import numpy as np

from bluesane._backend import VARIANT, core
from bluesane._version import __version__


def get_provenance() -> dict[str, str]:
    blas = np.show_config(mode="dicts").get("Build Dependencies", {}).get("blas", {})
    return {
        "version": __version__,
        "kernel": VARIANT,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "blas": f"{blas.get('name', 'unknown')} {blas.get('version', '')}".strip(),
        "platform": f"{platform.system()} {platform.machine()}",
    }


def describe_arithmetic() -> str:
    """Describe what must match between a worker and its parent for their results to be equal."""
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"  # pickled functions hold its bytecode
    return f"{python}, NumPy {np.__version__} and bluesane {__version__} {'with' if core.HAS_FMA else 'without'} FMA"

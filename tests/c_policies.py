"""Compiles an exported policy with warnings as errors, and calls it through ctypes."""

import ctypes
import itertools
import shutil
import subprocess
import sys

import numpy as np
import pytest

COMPILER = shutil.which("gcc") or shutil.which("cc")
WARNINGS = [
    *("-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wconversion", "-Wdouble-promotion", "-Wfloat-equal"),
    *("-Wundef", "-Wvla", "-Wcast-qual"),
]
_library_numbers = itertools.count()  # a process loads each path only once


def compile_library(*sources, flags=()):
    if COMPILER is None or sys.platform == "win32":
        pytest.skip("needs a C compiler for POSIX")
    library = sources[0].with_name(f"library{next(_library_numbers)}.so")
    command = [COMPILER, "-std=c99", *WARNINGS, "-Wmissing-prototypes", *flags, "-shared", "-fPIC", "-o", library]
    process = subprocess.run([*command, *sources, "-lm"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return ctypes.CDLL(str(library))


def flatten_raw(value):
    """Return the numbers of a nested value, with a dict's entries in the order of their sorted keys."""
    if isinstance(value, dict):
        value = tuple(value[key] for key in sorted(value, key=str))
    return np.concatenate([*map(flatten_raw, value)]) if isinstance(value, tuple) else np.ravel(value).astype(float)


class CompiledPolicy:
    def __init__(self, library, action_size, prefix="policy", float32=False):
        self.library = library
        self.action_size = action_size
        self.prefix = prefix
        self.dtype = np.float32 if float32 else np.float64
        self.state = np.full(100, np.nan)
        self.reset()

    def reset(self):
        self._call("reset", self.state)

    def __call__(self, observation, action_mask=None):
        observation = flatten_raw(observation).astype(self.dtype)
        action = np.full(self.action_size + 1, np.nan, self.dtype)
        if action_mask is None:
            self._call("step", self.state, observation, action)
        else:
            self._call("step_masked", self.state, observation, np.array(action_mask, np.uint8), action)
        assert np.isnan(action[-1])
        return action[:-1]

    def _call(self, name, *arrays):
        self.library[f"{self.prefix}_{name}"](*(ctypes.c_void_p(array.ctypes.data) for array in arrays))


def compile_policies(policies, directory, float32=False, flags=()):
    """Export the `policies`, and link them into one library."""
    sources = [directory / f"policy{index}.c" for index in range(len(policies))]
    for policy, source in zip(policies, sources, strict=True):
        policy.save_c(source, float32=float32)
    library = compile_library(*sources, flags=flags)
    compiled = []
    for policy, source in zip(policies, sources, strict=True):
        outputs = np.zeros(policy.network.form.n_outputs)
        action = policy.action_space.decode_action(outputs) if policy.action_space else outputs
        compiled.append(CompiledPolicy(library, len(flatten_raw(action)), source.stem, float32))
    return compiled

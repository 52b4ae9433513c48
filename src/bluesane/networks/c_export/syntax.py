"""C identifiers, comments and constants, from arbitrary names and numbers."""

import re
import textwrap
import unicodedata
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bluesane.errors import BluesaneError

LINE_WIDTH = 116
MAX_NAME_LENGTH = 200  # C99 guarantees only 4,095 characters in a line


def make_identifier(name: str) -> str:
    """Return the ASCII letters, digits and underscores of `name`. The result may be empty, or start with a digit."""
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.sub(r"\W+", "_", letters)[:MAX_NAME_LENGTH]


def make_prefix(stem: str) -> str:
    """Return the prefix of the public names. It starts with a letter, since C reserves a leading underscore."""
    identifier = make_identifier(stem)
    return identifier if identifier[:1].isalpha() else f"policy_{identifier.strip('_')}".rstrip("_")


def quote_for_comment(value: Any) -> str:
    """Return `value` as one line of ASCII that can neither open nor close a comment, and has no trigraph."""
    return ascii(value)[:MAX_NAME_LENGTH].replace("*", r"\x2a").replace("?", r"\x3f")


def can_include(file_name: str) -> bool:
    """Return whether `file_name` is portable in an #include directive."""
    return re.fullmatch(r"[\w .+-]+", file_name, re.ASCII) is not None


def format_real_array(name: str, values: ArrayLike, dimensions: str, *, float32: bool) -> str:
    """Return the definition of a constant array, whose literals convert back to the same bits."""
    array = np.asarray(values, np.float64)
    if float32 and np.abs(array).max() > np.finfo(np.float32).max:
        raise BluesaneError(f"the policy's {name} has numbers too large for float32; export it in double precision")
    literals = np.char.add(array.astype(np.float32).astype(str), "f") if float32 else array.astype(str)
    return format_array(f"real {name}{dimensions}", literals)


def format_array(declarator: str, literals: NDArray[np.str_]) -> str:
    """Return the definition of a constant vector or matrix of `literals`."""
    rows = [", ".join(literals)] if literals.ndim == 1 else [f"{{{', '.join(row)}}}" for row in literals]
    indent = " " * (3 + literals.ndim)
    lines = [
        textwrap.fill(row, LINE_WIDTH, initial_indent=" " * 4, subsequent_indent=indent, break_on_hyphens=False)
        for row in rows
    ]
    return f"static const {declarator} = {{\n" + ",\n".join(lines) + "\n};"

"""The options and output paths of the commands that draw figures."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from bluesane.errors import BluesaneError
from bluesane.plots.style import FIGURE_FORMATS, has_matplotlib
from bluesane.storage.output_directory import track_generated_files


def add_format_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format", type=str.lower, choices=FIGURE_FORMATS, default="png", help="figure format (default: png)"
    )


def can_draw() -> bool:
    """Return whether matplotlib is installed. If it is not, print how to install it."""
    return has_matplotlib(lambda message: print(f"bluesane: {message}", file=sys.stderr))


def add_figure_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", help="the output directory (default: that of the saved results)")
    parser.add_argument("--overwrite", action="store_true", help="replace files of the same names in --out")
    add_format_option(parser)


@contextlib.contextmanager
def prepare_output_paths(
    arguments: argparse.Namespace, names: Sequence[str], source: Path | None
) -> Iterator[list[Path]]:
    """Yield a path for each of `names`. Generated files in the `source` directory are replaced without --overwrite."""
    directory = Path(arguments.out) if arguments.out else source or Path()
    paths = [directory / name for name in names]
    if source and directory.resolve() == source.resolve():
        with track_generated_files(source, names):
            yield paths
        return
    if not arguments.overwrite:
        for path in filter(os.path.lexists, paths):
            raise BluesaneError(f"{path} exists; choose another directory (--out), or ask to overwrite (--overwrite)")
    directory.mkdir(parents=True, exist_ok=True)
    for path in filter(Path.is_symlink, paths):  # the user named the directory, but not these files
        path.unlink()
    yield paths

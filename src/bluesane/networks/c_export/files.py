"""Writes the source and the header of an exported policy."""

from pathlib import Path

from bluesane._util.atomic_io import PathLike, write_atomically
from bluesane.errors import BluesaneError
from bluesane.networks.action_masks import count_flags
from bluesane.networks.batch import Networks
from bluesane.networks.c_export.header import build_header
from bluesane.networks.c_export.interface import Interface
from bluesane.networks.c_export.source import SourceBuilder
from bluesane.networks.c_export.syntax import can_include, make_prefix
from bluesane.networks.scaling import Maps, MaskSource
from bluesane.networks.spaces import Box


def get_header_path(path: PathLike) -> Path:
    """Return the path of the header that belongs to the source file `path`."""
    if Path(path).suffix.lower() != ".c":
        raise BluesaneError(f"the name of a C source file must end in .c, got {path}; its header is written beside it")
    return Path(path).with_suffix(".h")


def write_c_files(
    path: PathLike, network: Networks, maps: Maps, mask_source: MaskSource | None, *, float32: bool
) -> None:
    header_path = get_header_path(path)
    form = network.form
    actions = maps.action_space or Box((form.n_outputs,))
    interface = Interface(
        prefix=make_prefix(header_path.stem),
        float32=bool(float32),
        observations=maps.observation_space or Box((form.n_inputs,)),
        actions=actions,
        state_size=network.hidden * form.recurrent,
        flag_count=count_flags(actions),
        mask_source=mask_source,
    )
    header = build_header(interface)
    declarations = f'#include "{header_path.name}"' if can_include(header_path.name) else header.rstrip()
    write_atomically(path, SourceBuilder(network, maps, interface).build_source(declarations).encode())
    write_atomically(header_path, header.encode())

"""The header of an exported policy: its sizes, the indices of its spaces' parts, and its functions."""

from bluesane._version import __version__
from bluesane.networks import spaces
from bluesane.networks.c_export.interface import Interface
from bluesane.networks.c_export.syntax import make_identifier, quote_for_comment
from bluesane.networks.space_layout import list_fields

_MASK_NOTES = {
    None: "",
    "argument": "\n   The policy was trained with action masks, so call {prefix}_step_masked instead.",
    "observation": "\n   The action obeys the action_mask that is part of the observation.",
}


def build_header(interface: Interface) -> str:
    prefix = interface.prefix
    macro_prefix = prefix.upper()
    state = f"{interface.real} hidden[{interface.state_size}];"
    if not interface.state_size:
        state = "char unused; /* the network has no recurrent state, and C has no empty struct */"
    masked_step = f"""
/* Like {prefix}_step, but takes only an action that action_mask allows; NULL allows all. It has one flag for each
   option of each choice, and two for each bit: whether it may be 0, and whether it may be 1. Each choice and bit
   needs at least one nonzero flag. */
#define {macro_prefix}_ACTION_MASK_SIZE {interface.flag_count}
{interface.masked_step_signature};
"""
    return f"""\
/* A policy, exported by bluesane {__version__}. It is C99, needs only libm, and allocates no memory. */
#ifndef BLUESANE_{prefix}_H
#define BLUESANE_{prefix}_H

#ifdef __cplusplus
extern "C" {{
#endif

{_describe_space(interface.observations, f"{macro_prefix}_OBSERVATION", "observation")}

{_describe_space(interface.actions, f"{macro_prefix}_ACTION", "action")}

/* Each episode that runs at the same time needs its own state. */
typedef struct {prefix}_state {{
    {state}
}} {prefix}_state;

/* Clears the state. Call it at the start of each episode. */
{interface.reset_signature};

/* Writes the action for a raw observation, and updates the state.\
{_MASK_NOTES[interface.mask_source].format(prefix=prefix)} */
{interface.step_signature};
{masked_step if interface.flag_count else ""}
#ifdef __cplusplus
}}
#endif

#endif
"""


def _describe_space(space: spaces.Space, macro_prefix: str, role: str) -> str:
    """Return a macro for the length of the raw array, and one for the first index of each part."""
    fields = list_fields(space, split_choices=False)
    size_macro = f"#define {macro_prefix}_SIZE {sum(field.raw_size for field in fields)}"
    if not fields[0].path:
        return f"{size_macro} /* {_describe_leaf(space)} */"
    lines = [size_macro]
    names: set[str] = set()
    for field in fields:
        name = f"{macro_prefix}_{make_identifier('_'.join(map(str, field.path))).upper()}_INDEX"
        name = f"{name}_{field.raw_offset}" if name in names else name
        names.add(name)
        subscripts = quote_for_comment(field.path[0] if len(field.path) == 1 else field.path)
        lines.append(f"#define {name} {field.raw_offset} /* {role} {subscripts}: {_describe_leaf(field.space)} */")
    return "\n".join(lines)


def _describe_leaf(space: spaces.Space) -> str:
    if isinstance(space, spaces.Discrete):
        return f"an integer from {space.start} to {space.start + space.n - 1}"
    if isinstance(space, spaces.Array | spaces.MultiDiscrete):
        return f"{space.type_name} of shape {list(space.shape)}" + ", in row-major order" * (len(space.shape) > 1)
    return f"{space.type_name}, encoded as {space.size} numbers"

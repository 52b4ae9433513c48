"""What the header and the source of an exported policy must agree on."""

from typing import NamedTuple

from bluesane.networks.scaling import MaskSource
from bluesane.networks.spaces import Space


class Interface(NamedTuple):
    prefix: str
    float32: bool
    observations: Space
    actions: Space
    state_size: int
    flag_count: int  # of an action mask
    mask_source: MaskSource | None

    @property
    def real(self) -> str:
        return "float" if self.float32 else "double"

    @property
    def reset_signature(self) -> str:
        return f"void {self.prefix}_reset({self.prefix}_state *state)"

    @property
    def step_signature(self) -> str:
        return f"void {self.prefix}_step({self._leading_parameters}, {self.real} *action)"

    @property
    def masked_step_signature(self) -> str:
        parameters = f"{self._leading_parameters}, const unsigned char *action_mask, {self.real} *action"
        return f"void {self.prefix}_step_masked(\n    {parameters})"

    @property
    def _leading_parameters(self) -> str:
        return f"{self.prefix}_state *state, const {self.real} *observation"

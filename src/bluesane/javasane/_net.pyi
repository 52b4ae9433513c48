from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bluesane._util.arrays import FloatArray, IndexArray
from bluesane.networks.form import Form
from bluesane.tasks.cartpole.task import CartPole
from bluesane.tasks.compiled.task import CompiledTask

class Net:
    sigout: FloatArray
    sum: FloatArray
    winner: int
    random: Callable[[], float]
    @property
    def input(self) -> NDArray[np.float32]: ...
    @input.setter
    def input(self, values: ArrayLike) -> None: ...
    def activate(self) -> None: ...

class Evaluator:
    steps: int
    def score(
        self,
        genes: NDArray[np.float32],
        teams: IndexArray,
        n_inputs: int,
        n_outputs: int,
        attempts: int,
        random: Callable[[], float],
    ) -> FloatArray: ...

class FunctionEvaluator(Evaluator):
    def __init__(
        self,
        function: Callable[[Net], float],
        initial_state: FloatArray,
        carries_state: bool,
        on_team_start: Callable[[int], None],
    ) -> None: ...
    def get_final_state(self) -> FloatArray: ...

class StockEvaluator(Evaluator): ...

class PoleEvaluator(Evaluator):
    def __init__(self, task: CartPole, velocities: bool, cache: dict[object, int] | None = None) -> None: ...
    def simulate_trajectory(self, forces: Iterable[float]) -> list[list[float]]: ...

class PluginEvaluator(Evaluator):
    def __init__(self, task: CompiledTask, form: Form, seeds: NDArray[np.uint64]) -> None: ...

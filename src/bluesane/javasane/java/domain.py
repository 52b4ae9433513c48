"""A user's `Domain.Evaluate_net`, run on their copy of JavaSANE's network."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane._util.atomic_io import PathLike
from bluesane._util.limits import check_array_size
from bluesane._util.output_log import append_to_log
from bluesane.algorithms.hierarchical import Genes
from bluesane.errors import BluesaneError
from bluesane.javasane.config import SETTING_NAMES, Config, resolve_changes
from bluesane.javasane.domains import BatchContext, BatchResult, Domain, hash_seed
from bluesane.javasane.java.inspection import check_arithmetic, load_config, parse_assignments
from bluesane.javasane.java.jdk import compile_domain, import_jpype, load_bridge_class, suspend_garbage_collection
from bluesane.javasane.java.sources import Sources, collect_sources, format_java_literal
from bluesane.javasane.networks import GenerationChanges, LabeledNetworks
from bluesane.settings.fields import get_field_values

POLL_MILLISECONDS = 100  # between checks for Ctrl-C
ARRAY_SIZES = ("POP_SIZE", "GENE_SIZE", "NUM_HIDDEN", "NUM_INPUTS", "NUM_OUTPUTS", "NUM_TRIALS")
_ASSIGNABLE_NAMES = [f"Config.{name}" for name in SETTING_NAMES if name not in ARRAY_SIZES]


@dataclass(eq=False)
class JavaProgram:
    """The user's classes, with separate static state. They are compiled and loaded on first use."""

    sources: Sources
    constants: Mapping[str, Any]  # the values to assign to the fields of Java's Config
    is_compiled: bool = False
    _bridge: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.sources, self.constants)

    def reset_state(self) -> None:
        """Discard all static state."""
        self._bridge = None

    def load_bridge(self, context: BatchContext) -> Any:
        if self._bridge is None:
            import_jpype()  # report a missing JPype before compiling
            classpath = compile_domain(self.sources)
            bridge = load_bridge_class("Bridge")(classpath, self.sources.prefix)
            if not context.carries_state:  # a task, which may have a log now or later
                bridge.installCapture()
            values = list(map(format_java_literal, self.constants.values()))
            self.run_job(bridge, context, lambda: bridge.initialize(list(self.constants), values, SETTING_NAMES))
            self._bridge = bridge
        return self._bridge

    def run_job(self, bridge: Any, context: BatchContext, submit: Callable[[], None], batch: Any = None) -> None:
        """Call `submit`, wait for its job on the bridge's thread, and raise the job's error or exit status."""

        def write_log(*, is_final: bool) -> None:
            if context.log_path is not None:
                append_to_log(context.log_path, bytes(bridge.drainOutput(is_final)))

        if context.log_path is not None:
            bridge.startCapture()
        try:
            with suspend_garbage_collection():
                submit()
                while not bridge.awaitCompletion(POLL_MILLISECONDS):
                    write_log(is_final=False)
                    if batch is not None and context.report_progress:
                        context.report_progress(int(batch.evaluatedCount))
        except BaseException:
            bridge.cancel()
            self.reset_state()
            raise
        finally:
            write_log(is_final=True)
        if bridge.hasExited:
            self.reset_state()
            raise SystemExit(int(bridge.exitStatus))
        if batch is not None and batch.conflict is not None:
            raise BluesaneError(_explain_conflict(str(batch.conflict), context))
        if bridge.errorMessage is not None:
            raise BluesaneError(str(bridge.errorMessage))


def _explain_conflict(conflict: str, context: BatchContext) -> str:
    if conflict.startswith("assigns ") and conflict.split()[1] not in _ASSIGNABLE_NAMES:
        reason = "which must not change during a run; set it before the run, and keep changing values in another field"
    elif context.is_parallel:
        reason = "which several jobs cannot share; use --jobs 1"
    else:
        reason = "which only `bluesane javasane` applies; for a task, remove the assignment and use --set"
    return f"the domain {conflict}, {reason}"


@dataclass(frozen=True, kw_only=True)
class JavaDomain(Domain):
    program: JavaProgram

    @property
    def may_fork(self) -> bool:
        return not import_jpype().isJVMStarted()

    @property
    def zero_state(self) -> FloatArray:
        """The state of a new network object, and then the `sigout` of a new neuron."""
        return np.append(super().zero_state, 0)

    def prepare(self) -> None:
        import_jpype()
        if not self.program.is_compiled:
            compile_domain(self.program.sources)
            self.program.is_compiled = True

    def check_arithmetic(self, genes: Genes) -> None:
        check_arithmetic(self.program.sources, self.program.constants, genes)

    def score_batch(self, networks: LabeledNetworks, context: BatchContext) -> BatchResult:
        check_array_size(networks.members.size * networks.genes.shape[1], "these networks' genes")
        if not len(networks):
            return BatchResult(np.empty(0), context.initial_state)
        bridge = self.program.load_bridge(context)
        batch = self._make_batch(networks, context)
        self.program.run_job(bridge, context, lambda: bridge.score(batch), batch)
        if networks.generation_state is not None:
            networks.generation_state.changes = GenerationChanges(
                genes=np.array(memoryview(batch.genes), np.float32).reshape(networks.genes.shape),
                teams=np.array(memoryview(batch.teams), np.intp).reshape(networks.members.shape),
                stream_state=int(batch.streamState),
                settings=parse_assignments(map(str, batch.assignments)),
            )
        return BatchResult(np.array(memoryview(batch.fitness)), np.array(memoryview(batch.state)))

    def _make_batch(self, networks: LabeledNetworks, context: BatchContext) -> Any:
        to_java = import_jpype().JArray.of
        state = networks.generation_state
        batch = load_bridge_class("Batch")()
        batch.genes = to_java(networks.genes.ravel())
        batch.teams = to_java((networks.members if state is None else state.teams).astype(np.int32).ravel())
        batch.hidden = networks.hidden
        batch.geneSize = networks.genes.shape[1]
        batch.inputCount = self.n_inputs
        batch.attempts = self.episodes
        batch.state = to_java(context.initial_state)
        batch.seed = hash_seed(context.seed)
        batch.generation = -1 if context.generation is None else context.generation
        batch.savefile = context.popfile
        batch.carriesState = context.carries_state
        batch.isContinuation = context.first_index > 0
        batch.isParallel = context.is_parallel
        if context.carries_state and not context.is_parallel:
            batch.assignableNames = _ASSIGNABLE_NAMES
        if state is not None:
            batch.order = to_java(state.order.astype(np.int32))
            batch.keptCount = state.kept_count
            batch.streamState = state.stream_state
        return batch


def make_java_domain(
    path: PathLike,
    config: Config | None,
    config_file: PathLike | None,
    constants: Mapping[str, Any],
    classpath: str | None,
    class_name: str = "Domain",
) -> JavaDomain:
    """Make the domain of a Java file. The arguments are those of `make_domain`.

    With another `class_name`, the file declares that class, and the result serves only for `check_arithmetic`.
    """
    file_config = load_config(path, config_file, constants, classpath, class_name)
    config = config or file_config
    settings = get_field_values(config)
    changes = resolve_changes(config_file, constants)
    changes |= {name: value for name, value in settings.items() if value != getattr(file_config, name)}
    sources = collect_sources(path, config_file, classpath, class_name).apply_constants(changes)
    return JavaDomain(
        n_inputs=config.NUM_INPUTS,
        n_outputs=config.NUM_OUTPUTS,
        episodes=config.NUM_ATTEMPTS,
        config=config,
        program=JavaProgram(sources, changes | settings),
    )

"""What the user's compiled classes hold and compute: the values of `Config`, and the outputs of `Sane_NN`."""

import struct
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane._util.atomic_io import PathLike
from bluesane.algorithms.hierarchical import Genes
from bluesane.errors import BluesaneError, log_warning
from bluesane.javasane._net import Net
from bluesane.javasane.config import (
    SETTING_NAMES,
    Config,
    evaluate_expression,
    has_only_literal_settings,
    resolve_changes,
)
from bluesane.javasane.domains import BatchContext, FunctionDomain
from bluesane.javasane.java.jdk import JavaError, MissingJdkError, run_inspector
from bluesane.javasane.java.sources import Sources, collect_sources, format_java_literal
from bluesane.javasane.networks import LabeledNetworks
from bluesane.networks.form import Form

PROBE_SCALES = (0, 0.01, 0.1, 1, 10, 100)  # of the inputs, so that some leave a network unsaturated
PROBES_PER_SCALE = 16
OUTPUT_TOLERANCE = 1e-4  # allows for another order of rounding


def load_config(
    source: PathLike,
    config_file: PathLike | None,
    constants: Mapping[str, Any],
    classpath: str | None,
    class_name: str = "Domain",
) -> Config:
    """Return the values of the compiled Config that the file `source` uses, with the changes in `constants`.

    A Config.java of plain literals is parsed instead, which gives the same values without starting Java.
    """
    if config_file is not None and has_only_literal_settings(config_file):
        return Config.load(config_file, constants)
    changes = resolve_changes(config_file, constants)
    sources = collect_sources(source, config_file, classpath, class_name).apply_constants(changes)
    try:
        values = parse_assignments(run_inspector("constants", sources, SETTING_NAMES)) | changes
    except MissingJdkError:  # an export needs no JDK, and an evaluation reports this itself
        return Config.load(config_file, constants)
    return Config(**{name: value for name, value in values.items() if name in SETTING_NAMES})


def parse_assignments(lines: Iterable[str]) -> dict[str, Any]:
    """Parse lines such as `Config.MUT_RATE = 2`. A value that is not a finite literal stays a string."""
    values = {}
    for name, _, text in (line.partition("=") for line in lines):
        value = evaluate_expression(text, {})
        values[name.strip().removeprefix("Config.")] = text.strip() if value is None else value
    return values


def check_arithmetic(sources: Sources, constants: Mapping[str, Any], genes: Genes) -> None:
    """Raise if the user's `Sane_NN` and JavaSANE's give different outputs for the network of these `genes`.

    `constants` are assigned in Config, and must include the network's sizes. The inputs are applied in sequence
    to one network object, so recurrence is detected too.
    """
    form = Form(constants["NUM_INPUTS"], constants["NUM_OUTPUTS"], "logistic")
    scales = np.repeat(PROBE_SCALES, PROBES_PER_SCALE)[:, None]
    inputs = np.float32(scales * np.random.default_rng(0).uniform(-1, 1, (len(scales), form.n_inputs)))
    shape = {"NUM_HIDDEN": len(genes), "GENE_SIZE": genes.shape[1]}
    resized = {name: value for name, value in shape.items() if value != constants[name]}
    arguments = [f"{name}={format_java_literal(value)}" for name, value in {**constants, **shape}.items()]
    data = struct.pack(">3i", *genes.shape, form.n_inputs) + np.append(genes, inputs).astype(">f4").tobytes()
    try:
        lines = run_inspector("outputs", sources.apply_constants(resized), arguments, data)
    except MissingJdkError:
        return warn_unchecked_arithmetic("that needs a JDK")
    except JavaError as error:
        raise JavaError(f"cannot check the outputs of Sane_NN: {error}") from None
    actual = np.array([line.split()[: form.n_outputs] for line in lines], float)
    expected = _compute_standard_outputs(form, genes, inputs)
    if not (errors := np.abs(actual - expected)).max() <= OUTPUT_TOLERANCE:
        index = np.unravel_index(errors.argmax(), errors.shape)
        raise BluesaneError(
            f"Sane_NN does not compute JavaSANE's logistic network, so a policy cannot match it: for a test input, "
            f"its sigout[{index[1]}] is {actual[index]:.6g}, and the policy's is {expected[index]:.6g}"
        )


def warn_unchecked_arithmetic(reason: str) -> None:
    log_warning(f"Sane_NN is assumed to compute JavaSANE's logistic network, and was not checked: {reason}")


def _compute_standard_outputs(form: Form, genes: Genes, inputs: Any) -> FloatArray:
    outputs = []

    def record_outputs(net: Net) -> float:
        for vector in inputs:
            net.input = vector
            net.activate()
            outputs.append(net.sigout.copy())
        return 0

    domain = FunctionDomain(n_inputs=form.n_inputs, n_outputs=form.n_outputs, evaluate_net=record_outputs)
    domain.score_batch(LabeledNetworks.from_genes(form, genes, len(genes)), BatchContext(0, domain.zero_state))
    return np.array(outputs)

"""`bluesane javasane`."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bluesane import javasane
from bluesane.blueprints.base import Blueprint
from bluesane.errors import BluesaneError
from bluesane.javasane.config import MAX_INT, find_config_file, format_float
from bluesane.javasane.domains import Domain
from bluesane.javasane.files import read_matching_neurons
from bluesane.javasane.loading import get_default_config, is_java_file, make_domain
from bluesane.javasane.program import CHAMPION_TRIALS, MAX_BEST_FILES, find_overwritten_file
from bluesane.settings.parsing import parse_settings
from bluesane.settings.validation import validate_value

FAILURE_STATUS = 1  # JavaSANE's exit status for a bad file or a domain that throws
BLUEPRINT_PREFIX = "size."
USAGE = """%(prog)s POPFILE GENERATIONS SEED [options]   evolve; 0 generations only create POPFILE
       %(prog)s x [options]                          find the champion among the NNNbest.bin files
       %(prog)s --inspect FILE
       %(prog)s --evaluate FILE [options]"""


class ExecutionError(Exception):
    """An error that JavaSANE would also raise only at run time, and that gives its exit status."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = USAGE
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("--config", metavar="Config.java", help="read JavaSANE's constants from this file")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="change one of them")
    parser.add_argument("--domain", help="Domain.java (default: beside --config), FILE.py, stock, esp-java, thesis")
    parser.add_argument("--classpath", metavar="PATH", help="a Java domain's libraries, and classes already built")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="processes for a slow domain; -1 is all cores")
    parser.add_argument("--blueprint", action="store_true", help="add the size blueprint; --set size.NAME tunes it")
    parser.add_argument(
        "--trials", type=int, metavar="N", help=f"evaluations of each network in `x` (default: {CHAMPION_TRIALS})"
    )
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--inspect", metavar="FILE", help="list the neurons of a population or a network")
    modes.add_argument("--evaluate", metavar="FILE", help="print the fitness of a saved network")


def execute(arguments: argparse.Namespace) -> int:
    words = arguments.words
    has_file_option = arguments.inspect is not None or arguments.evaluate is not None
    if words if has_file_option else len(words) < 3 and words != ["x"]:
        raise BluesaneError(f"expected one of\n       {USAGE % {'prog': 'bluesane javasane'}}")
    if arguments.trials is not None:
        if words != ["x"]:
            raise BluesaneError("--trials applies only to `x`; elsewhere use --set NUM_ATTEMPTS=N")
        validate_value("--trials", arguments.trials, int, 1, MAX_INT)
    try:
        if arguments.inspect is not None:
            _print_neurons(arguments.inspect)
        else:
            with _format_worker_warnings(arguments.jobs):
                _run_with_domain(arguments)
    except ExecutionError as error:
        print(f"bluesane: error: {error}", file=sys.stderr)
        return FAILURE_STATUS
    return 0


def _format_worker_warnings(jobs: int) -> AbstractContextManager[None]:
    """Only worker processes cause warnings, so a single job skips this import."""
    if jobs == 1:
        return nullcontext()
    from bluesane.cli.output import show_plain_warnings

    return show_plain_warnings()


def _run_with_domain(arguments: argparse.Namespace) -> None:
    settings = parse_settings(arguments.set)
    keys = [key for key in settings if key.lower().startswith(BLUEPRINT_PREFIX)]
    if keys and not arguments.blueprint:
        raise BluesaneError(f"the setting {keys[0]} needs --blueprint")
    size_settings = {key.lower().removeprefix(BLUEPRINT_PREFIX).replace("-", "_"): settings.pop(key) for key in keys}
    _infer_domain_and_config(arguments)
    uses_java = any(is_java_file(str(source)) for source in (arguments.domain, size_settings.get("new_situation")))

    def load_domain(source: str, config: javasane.Config | None, jobs: int = 1) -> Domain:
        # A Python domain may have a new situation in Java, and vice versa.
        classpath = arguments.classpath if is_java_file(source) or not uses_java else None
        with _convert_errors(source, includes_input_errors=False):
            return make_domain(
                source, config, jobs=jobs, classpath=classpath, config_file=arguments.config, constants=settings
            )

    # A Java domain takes its settings from the compiled Config.
    config = None if is_java_file(arguments.domain or "") else javasane.Config.load(arguments.config, settings)
    if arguments.domain is None:
        _check_stock_is_intended(arguments)
        arguments.domain = "stock"
    domain = load_domain(arguments.domain, config, arguments.jobs)
    config = config or get_default_config(domain)
    load_situation = partial(load_domain, config=config)
    blueprints = [_make_size_blueprint(size_settings, load_situation)] if arguments.blueprint else []
    domain.progress.is_shown = sys.stderr.isatty()
    if arguments.evaluate is not None:
        with _convert_errors(arguments.domain):
            fitness = javasane.evaluate(arguments.evaluate, domain)
        print(format_float(fitness))
    elif arguments.words == ["x"]:
        with _convert_errors(arguments.domain):
            trials = arguments.trials or CHAMPION_TRIALS
            _, mean = javasane.search_champion(domain, config, any_size=arguments.blueprint, trials=trials)
        print(f"{MAX_BEST_FILES}  {format_float(mean)}\n")
    else:
        _evolve(arguments, domain, config, blueprints)


def _infer_domain_and_config(arguments: argparse.Namespace) -> None:
    """Default --domain to the Domain.java beside --config, or --config to the Config.java beside --domain."""
    if arguments.domain is None and arguments.config is not None:
        if (domain := Path(arguments.config).parent / "Domain.java").is_file():
            arguments.domain = str(domain)
    elif arguments.config is None and is_java_file(arguments.domain or ""):
        arguments.config = find_config_file(arguments.domain)


def _check_stock_is_intended(arguments: argparse.Namespace) -> None:
    """Reject a default domain that is probably unintended: JavaSANE's users are not used to naming one."""
    hint = "name your domain with --domain, or pass --domain stock for JavaSANE's toy problem"
    writes_files = len(arguments.words) > 1
    only_creates = writes_files and _parse_integer("GENERATIONS", arguments.words[1], 0) == 0
    if arguments.config is not None and not only_creates:
        raise BluesaneError(f"{arguments.config} does not say which domain it is for; {hint}")
    if writes_files and (existing := find_overwritten_file(arguments.words[0], is_training=not only_creates)):
        raise BluesaneError(f"{existing} exists, and may come from another domain; {hint}")


def _evolve(
    arguments: argparse.Namespace, domain: Domain, config: javasane.Config, blueprints: list[Blueprint]
) -> None:
    popfile = arguments.words[0]
    neurons = None
    generations = _parse_integer("GENERATIONS", arguments.words[1], 0)
    seed = _parse_integer("SEED", arguments.words[2], -MAX_INT - 1)
    if not config.RANDOM_POP:
        with _convert_errors():
            neurons = read_matching_neurons(popfile, config, domain.n_inputs + domain.n_outputs, "POP_SIZE")
    plan = javasane.make_plan(
        domain, generations=generations or 1, config=config, blueprints=blueprints, neurons=neurons
    )
    run = javasane.start(plan, seed)
    with _convert_errors(arguments.domain):
        (javasane.evolve if generations else javasane.create)(run, popfile)


def _parse_integer(name: str, text: str, min_value: int) -> int:
    if not (re.fullmatch(r"[-+]?\d{1,30}", text) and min_value <= int(text) <= MAX_INT):
        raise BluesaneError(f"{name} must be an integer from {min_value} to {MAX_INT}, got {text!r}")
    return int(text)


def _make_size_blueprint(settings: dict[str, Any], load_domain: Callable[[str], Domain]) -> Blueprint:
    from bluesane.blueprints.size import SizeBlueprint

    if isinstance(situation := settings.get("new_situation"), str):
        settings["new_situation"] = load_domain(situation)
    return SizeBlueprint(**settings)


def _print_neurons(path: str) -> None:
    with _convert_errors():
        genes = javasane.read_neurons(path)
    labels = genes[:, ::2].astype(np.intp)
    print(f"{path}: {len(genes)} neurons of {genes.shape[1]} genes, with labels from {labels.min()} to {labels.max()}")
    for index, weights in enumerate(genes[:, 1::2]):
        pairs = zip(labels[index], weights, strict=True)
        print(f"{index}:", *(f"{label}={format_float(weight)}" for label, weight in pairs))


@contextmanager
def _convert_errors(domain: str = "", *, includes_input_errors: bool = True) -> Iterator[None]:
    """Raise ExecutionError for an error in the domain's file, and for bad input if `includes_input_errors`."""
    try:
        yield
    except Exception as error:
        if (location := _format_location(domain, error)) is not None:
            raise ExecutionError(f"the domain raised {type(error).__name__}: {error}{location}") from None
        from bluesane.javasane.java.jdk import JavaError

        if isinstance(error, BluesaneError if includes_input_errors else JavaError):
            raise ExecutionError(error) from None
        if includes_input_errors and isinstance(error, OSError):
            raise ExecutionError(f"{error.filename}: {error.strerror}" if error.filename else error) from None
        raise


def _format_location(domain: str, error: Exception) -> str | None:
    """Describe the innermost frame of `error` in the domain's file. Return None if it arose elsewhere."""
    import traceback

    frames = getattr(error, "frames_in_worker", None) or traceback.extract_tb(error.__traceback__)
    matches = [frame for frame in frames if os.path.realpath(frame.filename) == os.path.realpath(domain)]
    if matches:
        return f"\n  at {domain}, line {matches[-1].lineno}, in {matches[-1].name}: {matches[-1].line}"
    # A syntax error, or a function that takes the wrong arguments, has no frame in the file.
    is_from_domain = domain.lower().endswith(".py") and isinstance(error, SyntaxError | TypeError)
    return "" if is_from_domain else None

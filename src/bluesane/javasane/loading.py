"""Construction of a domain from a name, a file, a function or a task."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeGuard

from bluesane._backend import MAX_THREADS, get_default_thread_count
from bluesane._util.atomic_io import PathLike
from bluesane._util.user_files import run_file
from bluesane.errors import BluesaneError, make_unknown_name_error
from bluesane.javasane._net import Net
from bluesane.javasane.config import Config, find_config_file
from bluesane.javasane.domains import Domain, FunctionDomain, NativeDomain, PoleDomain, StockDomain
from bluesane.settings.validation import validate_value
from bluesane.tasks.base import Task
from bluesane.tasks.cartpole.presets import CART_POLES
from bluesane.tasks.cartpole.task import CartPole

type DomainLike = PathLike | Task | Callable[[Net], float]

POLES = ("esp-java", "thesis")


def is_java_file(source: DomainLike) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".java")


def get_default_config(source: DomainLike) -> Config:
    """Return the domain's `config`, else the values of a Java file's Config, else JavaSANE's defaults."""
    if isinstance(source, Domain) and source.config is not None:
        return source.config
    if is_java_file(source):
        from bluesane.javasane.java.inspection import load_config

        return load_config(source, find_config_file(source), {}, None)
    return Config()


def resolve_job_count(jobs: int) -> int:
    if validate_value("jobs", jobs, int, -1, MAX_THREADS) == 0:
        raise BluesaneError("jobs must be at least 1, or -1 for all cores, got 0")
    return get_default_thread_count() if jobs == -1 else jobs


def make_domain(
    source: DomainLike,
    config: Config | None = None,
    *,
    velocities: bool = True,
    jobs: int = 1,
    classpath: str | None = None,
    config_file: PathLike | None = None,
    constants: Mapping[str, Any] | None = None,
) -> Domain:
    """Make a domain for `make_plan`, `search_champion` and `evaluate`.

    Args:
        source: A built-in name, a Java or Python file, an `evaluate_net` function, a CartPole or a CompiledTask.
        config: By default the `config_file`, with the `constants`; without one, JavaSANE's defaults.
        velocities: False sets a cart-pole's velocity inputs to 0.
        jobs: Worker processes for a Java or Python domain; -1 is one for each core.
        classpath: A Java domain's libraries and built classes, written as for `java`; by default $CLASSPATH.
        config_file: A Config.java; by default the one beside a Java domain.
        constants: Changes to that file's constants, including user-defined ones.

    Returns:
        The domain, which is a `Task`.
    """
    jobs = resolve_job_count(jobs)
    if is_java_file(source):
        from bluesane.javasane.java.domain import make_java_domain

        config_file = config_file or find_config_file(source)
        domain: Domain = make_java_domain(source, config, config_file, constants or {}, classpath)
    elif classpath is not None:
        raise BluesaneError(f"classpath is only for a Java domain, such as Domain.java; got {classpath!r}")
    else:
        domain = _make_non_java_domain(source, config or Config.load(config_file, constants), velocities)
    if jobs == 1 or isinstance(domain, NativeDomain):
        return domain
    from bluesane.javasane.parallel import distribute_domain

    return distribute_domain(domain, jobs)


def _make_non_java_domain(source: DomainLike, config: Config, velocities: bool) -> Domain:
    options: dict[str, Any] = {"episodes": config.NUM_ATTEMPTS, "config": config}
    sized_options: dict[str, Any] = options | {"n_inputs": config.NUM_INPUTS, "n_outputs": config.NUM_OUTPUTS}
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source).lower()
        if name == "stock":
            return StockDomain(**sized_options)
        if name.endswith(".py"):
            definition, new_situation = _read_domain_file(os.fspath(source))
            domain = _make_non_java_domain(definition, config, velocities)
            return domain if new_situation is None else domain.replace(evaluate_new_situation=new_situation)
        if name not in POLES:
            raise make_unknown_name_error("domain", source, ["stock", *POLES, "Domain.java", "FILE.py"])
        source = CART_POLES[name][1]()
    if isinstance(source, Domain):
        return source
    if isinstance(source, CartPole):
        return PoleDomain(n_inputs=source.state_size + 1, n_outputs=1, cart=source, velocities=velocities, **options)
    if callable(source):
        return FunctionDomain(**sized_options, evaluate_net=source)
    from bluesane.javasane.compiled import CompiledDomain
    from bluesane.tasks.compiled.task import CompiledTask

    if isinstance(source, CompiledTask):
        return CompiledDomain(n_inputs=source.n_inputs, n_outputs=source.n_outputs, task=source, **options)
    raise BluesaneError(f"a domain must be a function, a CompiledTask or a CartPole, got {type(source).__name__}")


def _read_domain_file(path: str) -> tuple[DomainLike, Callable[[Net], float] | None]:
    """Return the domain that a Python file defines, and its `evaluate_new_situation` or None."""
    namespace = run_file(path)
    if callable(namespace.get("evaluate_net")):
        return namespace["evaluate_net"], namespace.get("evaluate_new_situation")
    if isinstance(namespace.get("task"), Task):
        return namespace["task"], None
    raise BluesaneError(f"{path} must define a function `evaluate_net(net)`, or a bluesane.CompiledTask named `task`")

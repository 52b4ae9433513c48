"""The `bluesane export` command."""

import argparse
import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from bluesane._util.atomic_io import is_saved_file
from bluesane.errors import BluesaneError
from bluesane.networks.policy import Policy
from bluesane.settings.parsing import parse_settings
from bluesane.storage.layout import RESULT, RUN_FILES
from bluesane.storage.run_store import SavedRun, find_policy, load_run

if TYPE_CHECKING:
    from bluesane.javasane.config import Config
    from bluesane.javasane.loading import DomainLike

FORMATS = ("json", "onnx", "c", "bin")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, metavar="DIR|POLICY", help="the --out directory of `run`, a policy file, or an NNNbest.bin"
    )
    parser.add_argument("file", type=Path, nargs="?", metavar="FILE", help="the output file (default: print JSON)")
    parser.add_argument("-o", "--out", type=Path, metavar="FILE", help="another way to give FILE")
    parser.add_argument("--format", type=str.lower, choices=FORMATS, help="default: from the extension of FILE")
    parser.add_argument("--float32", action="store_true", help="ONNX or C in single precision, instead of double")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace FILE, and the header of a C file, if they exist"
    )
    parser.add_argument("--trust", action="store_true", help="check a Sane_NN from elsewhere, which runs its code")
    group = parser.add_argument_group("for JavaSANE's .bin files")
    group.add_argument("--config", type=Path, metavar="Config.java", help="default: next to the file or the domain")
    group.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="change one of its constants")
    group.add_argument("--domain", help="the network's domain, such as esp-java or Domain.java")
    group.add_argument("--classpath", metavar="PATH", help="the libraries that its Java sources need")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.file and arguments.out:
        raise BluesaneError(f"give the file to write only once, got FILE {arguments.file} and --out {arguments.out}")
    target: Path | None = arguments.file or arguments.out
    file_format = arguments.format or (target.suffix.lower().lstrip(".") if target else "json")
    if file_format not in FORMATS:
        raise BluesaneError(
            f"cannot infer the format of {target}; end it in .json, .onnx, .c or .bin, or give --format"
        )
    if arguments.float32 and file_format not in ("onnx", "c"):
        raise BluesaneError(f"--float32 applies only to ONNX and C, got the format {file_format}")
    is_from_java = arguments.source.suffix.lower() == ".bin" and not arguments.source.is_dir()
    uses_bin = is_from_java or file_format == "bin"
    if (arguments.config or arguments.set or arguments.domain or arguments.classpath) and not uses_bin:
        raise BluesaneError("--config, --set, --domain and --classpath apply only to JavaSANE's .bin files")
    policy = _read_javasane_policy(arguments) if is_from_java else find_policy(arguments.source)
    if file_format != "bin" and (run := _find_java_run(arguments)):
        _check_run_arithmetic(run, policy)
    if target is None:
        if file_format != "json":
            raise BluesaneError(f"name a file to write, as in `bluesane export DIR policy.{file_format}`")
        print(policy.to_json(), end="")
        return 0
    paths = [target]
    if file_format == "c":
        from bluesane.networks.c_export.files import get_header_path

        paths.append(get_header_path(target))
    for path in paths:
        if path.exists() and not arguments.overwrite:
            raise BluesaneError(f"{path} exists; choose another name, or ask to overwrite (--overwrite)")
    if file_format == "onnx":
        policy.save_onnx(target, float32=arguments.float32)
    elif file_format == "c":
        policy.save_c(target, float32=arguments.float32)
    elif file_format == "bin":
        _write_javasane_policy(arguments, policy, target)
    else:
        policy.save(target)
    print(*paths, sep="\n")
    return 0


def _find_run(arguments: argparse.Namespace) -> SavedRun | None:
    source = arguments.source
    is_run = source.is_dir() or (source.name in RUN_FILES and is_saved_file(source.with_name(RESULT)))
    return load_run(source, trust=arguments.trust) if is_run else None


def _find_java_run(arguments: argparse.Namespace) -> SavedRun | None:
    with contextlib.suppress(BluesaneError):  # the policy is usable even if result.json is not
        run = _find_run(arguments)
        return run if run and run.plan_data["task"].get("class", "").endswith("JavaDomainTask") else None
    return None


def _check_run_arithmetic(run: SavedRun, policy: Policy) -> None:
    from bluesane.javasane.java.inspection import warn_unchecked_arithmetic
    from bluesane.javasane.networks import convert_to_genes
    from bluesane.javasane.task import DomainTask

    try:
        task = run.task()
    except BluesaneError as error:  # it is untrusted, or its sources are gone
        return warn_unchecked_arithmetic(str(error))
    assert isinstance(task, DomainTask)
    task.domain.check_arithmetic(convert_to_genes(policy.network))


def _load_settings(
    arguments: argparse.Namespace, domain: DomainLike | None, config_file: Path | None, *, may_run_code: bool
) -> tuple[DomainLike | None, Config]:
    """Return the domain and its settings. Without a domain, the Java classes beside `config_file` serve as one."""
    from bluesane.javasane import Config, make_domain
    from bluesane.javasane.loading import get_default_config, is_java_file

    overrides = parse_settings(arguments.set)
    if domain is not None and is_java_file(domain):
        domain = make_domain(domain, classpath=arguments.classpath, config_file=config_file, constants=overrides)
        return domain, get_default_config(domain)
    if domain is None and config_file and (source := config_file.with_name("Sane_NN.java")).is_file() and may_run_code:
        from bluesane.javasane.java.domain import make_java_domain

        domain = make_java_domain(source, None, config_file, overrides, arguments.classpath, "Sane_NN")
        return domain, get_default_config(domain)
    return domain, Config.load(config_file, overrides)


def _read_javasane_policy(arguments: argparse.Namespace) -> Policy:
    from bluesane import javasane
    from bluesane.javasane.config import find_config_file

    source, domain = arguments.source, arguments.domain
    javasane.read_neurons(source)  # report a missing or corrupt file first
    search_paths = [*([domain] if Path(domain or "").is_file() else []), source, source.parent / "sane" / "Domain.java"]
    config_file = arguments.config or next(filter(None, map(find_config_file, search_paths)), None)
    if not (config_file or arguments.set or domain):
        raise BluesaneError(
            f"{source} does not say how many inputs it has; add --config Config.java, "
            "--set NUM_INPUTS=N --set NUM_OUTPUTS=N, or --domain esp-java"
        )
    # Sources that were only found beside a file in another directory may not be the user's.
    may_run_code = bool(arguments.config or arguments.trust) or source.parent.samefile(".")
    domain, config = _load_settings(arguments, domain, config_file, may_run_code=may_run_code)
    if domain is None and config_file and config_file.with_name("Sane_NN.java").is_file():
        from bluesane.javasane.java.inspection import warn_unchecked_arithmetic

        warn_unchecked_arithmetic(f"add --config {config_file} to run the code beside it")
    return javasane.load_policy(source, domain, config)


def _write_javasane_policy(arguments: argparse.Namespace, policy: Policy, target: Path) -> None:
    from bluesane import javasane
    from bluesane.javasane.config import find_config_file
    from bluesane.javasane.loading import POLES, is_java_file

    domain = arguments.domain
    run = _find_run(arguments)
    task = run.plan_data["task"] if run else {}
    if run and domain is None and str(task.get("name")).lower() in POLES:
        domain = run.rebuild_cart_pole()
    domain_paths = [arguments.domain, task.get("path") if "DomainTask" in task.get("class", "") else None]
    config_file = arguments.config or next(filter(None, map(find_config_file, filter(None, domain_paths))), None)
    is_java_run = _find_java_run(arguments) is not None
    may_run_code = bool(arguments.config or (run and run.trusted and is_java_run))
    domain, config = _load_settings(arguments, domain, config_file, may_run_code=may_run_code)
    if is_java_run and (arguments.domain is None or is_java_file(arguments.domain)):
        domain = None  # the weights were evolved on the user's Sane_NN, so they suit it whatever it computes
    required = javasane.save_policy(target, policy, domain, config, exact=bool(arguments.config or arguments.set))
    constants = ", ".join(f"{name} = {value}" for name, value in required.items())
    print(f"bluesane: load it with {constants}", file=sys.stderr)

"""Imports point one way, the architecture page lists every module, and the public names load."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import bluesane as bs

PACKAGE = Path(bs.__file__).parent
ARCHITECTURE = Path(__file__).parents[2] / "docs" / "architecture.md"
LAYERS = [  # lowest first
    {"errors", "_version", "_core", "_cpu"},
    {"_backend"},
    {"_util"},
    {"settings"},
    {"networks"},
    {"parallel"},
    {"algorithms", "tasks"},
    {"evaluation"},
    {"blueprints"},
    {"evolution"},
    {"javasane"},
    {"registry"},
    {"storage"},
    {"api", "reporting"},
    {"studies"},
    {"plots"},
    {"replications"},
    {"plotting"},
    {"cli"},
    {"__main__"},
]
LAYER_INDICES = {package: index for index, layer in enumerate(LAYERS) for package in layer}
PACKAGE_ALIASES = {"envs": "tasks"}  # a released module path, which belongs with the tasks


def find_imports(source, module, modules):
    """Return the package's modules that `source` imports: also for types, in a function, or by a string."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = [*module.split(".")[: -node.level], node.module] if node.level else [node.module]
            base = ".".join(filter(None, base))
            names += [f"{base}.{alias.name}" if f"{base}.{alias.name}" in modules else base for alias in node.names]
        elif isinstance(node, ast.Constant) and (name := str(node.value).partition(":")[0]) in modules - {"bluesane"}:
            names.append(name)
        elif isinstance(node, ast.Call) and (match := re.search(r"import_module\(f'([\w.]+)\{", ast.unparse(node))):
            names += [name for name in modules if name.startswith(match[1])]
    return {name for name in names if name.partition(".")[0] == "bluesane"} - {module}


def get_package(module):
    package = module.split(".")[1]
    return PACKAGE_ALIASES.get(package, package)


@pytest.fixture(scope="module")
def graph():
    paths = [*PACKAGE.rglob("*.pyi"), *PACKAGE.rglob("*.py")]
    names = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in paths}
    modules = {name.removesuffix(".__init__") for name in names}
    return {
        name.removesuffix(".__init__"): find_imports(path.read_bytes(), name, modules)
        for name, path in names.items()
        if name != "bluesane.__init__"
    }


@pytest.mark.parametrize(
    "line",
    [
        "import bluesane.cli",
        "import os, bluesane.cli as c",
        "from bluesane import cli",
        "from ..cli import x",
        "import_module('bluesane.cli')",
        "import_module(f'bluesane.{name}')",
        "gymnasium.make(f'bluesane.cli:{name}')",
    ],
)
def test_find_imports_detects_every_form(line):
    assert find_imports(f"def f():\n    {line}", "bluesane.tasks.base", {"bluesane.cli"}) == {"bluesane.cli"}


def test_imports_point_to_lower_layers(graph):
    assert set(map(get_package, graph)) == LAYER_INDICES.keys()
    for module, targets in graph.items():
        assert "bluesane" not in targets, f"{module} uses the public names as a registry"
        package = get_package(module)
        for other in set(map(get_package, targets)) - {package}:
            assert LAYER_INDICES[other] < LAYER_INDICES[package], f"{module} imports from {other}"


def test_imports_have_no_cycle(graph):
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)  # a cycle raises


def test_architecture_page_lists_every_module(graph):
    listed = {"bluesane": set()}
    for directory, cell in re.findall(r"^\| `([\w/]+)/` \|(.*)", ARCHITECTURE.read_text("utf-8"), re.MULTILINE):
        package = ".".join(["bluesane", *directory.split("/")]).removesuffix(".bluesane")
        listed[package] = set(re.findall(r"`(\w+)`", cell))
    for module in graph.keys() - listed.keys():
        package, _, name = module.rpartition(".")
        assert name in listed.get(package, ()), module


def test_public_names_load():
    assert {"evolve", "Task", "FlatPopulation"} < set(bs.__all__) == set(dir(bs)) - {"__version__"}
    assert [name for name in bs.__all__ if getattr(bs, name).__name__ != name] == []
    assert bs.__version__[0].isdigit()
    assert not hasattr(bs, "evolv")

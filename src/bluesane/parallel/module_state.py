"""The state of the user's modules. A worker imports them again, and so loses whatever the caller has changed."""

import ast
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, reduce
from pathlib import PurePath
from types import ModuleType

type ConstantName = tuple[str, ...]  # a module's name, any class names, and an attribute's name


def get_user_modules() -> dict[str, ModuleType]:
    """Return the imported modules that belong neither to the standard library nor to an installed package."""
    return {
        name: module
        for name, module in sys.modules.copy().items()
        if type(module) is ModuleType and _is_user_module(name, vars(module).get("__file__"))
    }


@cache
def _is_user_module(name: str, path: str | None) -> bool:
    if not path or name.partition(".")[0] in ("bluesane", "__main__", "__mp_main__"):
        return False
    is_installed = "site-packages" in path or "dist-packages" in path
    return not (is_installed or PurePath(path).is_relative_to(_get_standard_library_path()))


@cache
def _get_standard_library_path() -> str:
    return sysconfig.get_path("stdlib")


def hash_module_bindings() -> int:
    """Return a hash that changes when an attribute of a user's module is assigned."""
    return hash(tuple(id(value) for module in get_user_modules().values() for value in vars(module).copy().values()))


def find_constants() -> list[ConstantName]:
    """Return the attributes to which a user's module assigns a literal, and which it never assigns again."""
    names: list[ConstantName] = []
    for name, module in get_user_modules().items():
        with suppress(OSError, SyntaxError, ValueError), open(str(module.__file__), "rb") as file:
            tree = ast.parse(file.read())
            names += _iter_constants(tree.body, (name,), _count_assignments(tree))
    return names


def _count_assignments(tree: ast.Module) -> Counter[str]:
    return Counter(
        node.id if isinstance(node, ast.Name) else node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store)
    )


def _iter_constants(body: list[ast.stmt], prefix: ConstantName, counts: Counter[str]) -> Iterator[ConstantName]:
    for node in body:
        match node:
            case ast.ClassDef():
                yield from _iter_constants(node.body, (*prefix, node.name), counts)
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                if counts[name] == 1 and _is_constant_literal(value):
                    yield *prefix, name


def _is_constant_literal(node: ast.expr) -> bool:
    """An empty container is a cache or a log, and the order of a set differs between processes."""
    with suppress(ValueError, TypeError):
        return ast.literal_eval(node) not in ([], {}) and not any(isinstance(each, ast.Set) for each in ast.walk(node))
    return False


def describe_constants(names: Iterable[ConstantName]) -> dict[ConstantName, str]:
    """Return the `repr` of each of these attributes that exists in this process."""
    values = {}
    for name in names:
        with suppress(KeyError, AttributeError):
            values[name] = repr(reduce(getattr, name[1:], sys.modules[name[0]]))
    return values

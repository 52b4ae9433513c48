"""Checks for faults that would appear only on another platform or with a later library."""

import ast
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import bluesane as bs
from bluesane.errors import format_resume_hint, import_extra

PACKAGE = Path(bs.__file__).parent


def find_calls(name, *packages):
    for path in (path for package in packages for path in (PACKAGE / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == name:
                yield f"{path.name}:{node.lineno}", node


def test_import_extra_names_existing_extras():
    from importlib.metadata import metadata

    extras = {ast.literal_eval(call.args[1]) for _, call in find_calls("import_extra", ".")}
    assert {"gym", "plot"} < extras - {None} <= set(metadata("bluesane").get_all("Provides-Extra"))
    with pytest.raises(bs.BluesaneError, match=r"run `pip install absent`$"):
        import_extra("absent", None)


@pytest.mark.parametrize("category", [DeprecationWarning, PendingDeprecationWarning, FutureWarning])
def test_deprecation_warning_in_package_fails_test(category):
    with pytest.raises(category):
        warnings.warn_explicit("deprecated", category, "json_codec.py", 1, module="bluesane.storage.json_codec")


@pytest.mark.parametrize(
    "directory", ["run1", "my runs/it's 1", "a&b (2)", "-1", str(Path("my runs", "x")), "end of\\"]
)
def test_resume_hint_is_quoted_for_shell(directory):
    argument = format_resume_hint(directory).partition("`bluesane resume ")[2].removesuffix("`")
    python = f'"{sys.executable}"' if sys.platform == "win32" else shlex.quote(sys.executable)
    command = f'{python} -S -c "import sys; print(*sys.argv[1:], sep=chr(10))" {argument}'
    (received,) = subprocess.check_output(command, shell=True, text=True).splitlines()
    assert Path(received) == Path(directory)
    assert not received.startswith("-")

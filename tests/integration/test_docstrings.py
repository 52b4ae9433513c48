"""Every public name has a docstring that covers its parameters, an entry in the reference, and working examples."""

import doctest
import functools
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import bluesane as bs
from bluesane import javasane

PUBLIC_OBJECTS = {
    f"{module.__name__}.{name}": getattr(module, name) for module in (bs, javasane) for name in module.__all__
}
PAGES = Path(__file__).parents[2].glob("docs/reference/*.rst")
INTERNAL_PARAMETERS = {"self", "cls", "force_range"}  # no user gives these


def is_from_package(value):
    return (getattr(value, "__module__", None) or "").startswith("bluesane")


def find_undocumented_parameters(value, doc):
    """Return the parameters that are neither listed nor named within backticks."""
    named = re.findall(r"^ +(\w+):", doc, re.MULTILINE) + re.findall(r"\w+", " ".join(re.findall("`(.*?)`", doc)))
    return set(inspect.signature(value).parameters) - INTERNAL_PARAMETERS - set(named)


def test_find_undocumented_parameters_detects_omission():
    assert find_undocumented_parameters(
        lambda left, right, size: None, "Adds `left`, of any size.\n\nArgs:\n    right: x"
    ) == {"size"}


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_public_name_documents_parameters_and_result(name):
    value = PUBLIC_OBJECTS[name]
    doc = value.__doc__
    assert doc
    assert not doc.startswith(f"{value.__name__}(")  # the docstring that `dataclass` generates
    if inspect.isfunction(value):
        assert "Returns:" in doc or inspect.signature(value).return_annotation is None
    if value not in (
        bs.BluesaneError,
        bs.History,
        javasane.Net,
        bs.Resizable,
        bs.Restructurable,
    ):  # no user calls these
        assert find_undocumented_parameters(value, doc) == set()


@pytest.mark.parametrize("name", [name for name, value in PUBLIC_OBJECTS.items() if inspect.isclass(value)])
def test_public_methods_document_parameters(name):
    omissions = {}
    public_class = PUBLIC_OBJECTS[name]
    for member in (attribute for attribute in dir(public_class) if not attribute.startswith("_")):
        owners = [vars(base)[member] for base in public_class.__mro__ if is_from_package(base) and member in vars(base)]
        if owners and isinstance(owners[-1], property | functools.cached_property):
            omissions[member] = not any(
                owner.__doc__ for owner in owners if inspect.isdatadescriptor(owner) or hasattr(owner, "func")
            )
        elif owners and inspect.isroutine(value := getattr(public_class, member)):
            doc = inspect.getdoc(value)
            omissions[member] = not doc or find_undocumented_parameters(value, doc)
    assert {member: omission for member, omission in omissions.items() if omission} == {}


def test_settings_are_documented_from_declarations():
    assert "\n    neurons: Neurons in the population. Default: `200`.\n" in bs.SANE.__doc__
    assert "\n    hidden: Hidden neurons, at the start. Default: `12`.\n" in bs.HierarchicalSANE.__doc__


def test_reference_lists_every_public_name():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert PUBLIC_OBJECTS.keys() - set(re.findall(r"^\.\. auto\w+:: (\S+)", text, re.MULTILINE)) == set()


@pytest.mark.usefixtures("in_scratch")
@pytest.mark.parametrize("name", [name for name, value in PUBLIC_OBJECTS.items() if ">>>" in value.__doc__])
def test_docstring_example_gives_shown_output(name):
    if PUBLIC_OBJECTS[name] is bs.GymTask:
        pytest.importorskip("gymnasium")
    if PUBLIC_OBJECTS[name] is bs.plot_results:
        pytest.importorskip("matplotlib")
    names = {"bs": bs, "np": np, "javasane": javasane, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest(PUBLIC_OBJECTS[name].__doc__, names, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0

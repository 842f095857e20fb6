"""What `help` says of the public names. The doctests run the examples."""

import doctest
import inspect
import re

import pytest

import jrf
from jrf import evidence, experiments, registry, testing

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (jrf, evidence, experiments, testing)
    for name in module.__all__
    if callable(getattr(module, name))
}
FUNCTIONS = {name: each for name, each in PUBLIC.items() if inspect.isfunction(each)}
COMPONENTS = {
    f"{hook.__name__}:{name}": type(registry.get(hook, name))
    for hook, factories in registry.built_in().factories.items()
    for name in factories
}
DOCUMENTED = PUBLIC | COMPONENTS


def needs_example(public):
    is_exception = inspect.isclass(public) and issubclass(public, Exception)
    return not is_exception and public is not jrf.hookimpl


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_public_name_has_a_docstring_with_an_example(name):
    text = DOCUMENTED[name].__doc__  # its own: `inspect.getdoc` would take a base class's

    assert text
    assert not needs_example(DOCUMENTED[name]) or doctest.DocTestParser().get_examples(text)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_function_describes_each_of_its_parameters(name):
    text = inspect.getdoc(FUNCTIONS[name])
    section = re.search(r"^Parameters\n-+\n(.*?)(?=^\w+\n-+$|\Z)", text, re.MULTILINE | re.DOTALL)
    entries = re.findall(r"^(\S.*?) : ", section[1] if section else "", re.MULTILINE)
    described = [each.lstrip("*") for entry in entries for each in entry.split(", ")]

    assert sorted(described) == sorted(inspect.signature(FUNCTIONS[name]).parameters)

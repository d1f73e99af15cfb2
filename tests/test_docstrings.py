"""Every public callable describes its arguments and its result, and its examples run."""

import doctest
import inspect
import re
import typing

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from public_names import public_members, public_objects

import mocax

OBJECTS = public_objects()
MEMBERS = {
    f"{name}.{member_name}": (cls, member)
    for name, cls in OBJECTS.items()
    if inspect.isclass(cls)
    for member_name, member in public_members(cls).items()
}
EVERYTHING = [
    pytest.param(name, value, id=f"{owner.__module__}:{name.removeprefix('mocax.')}")
    for name, (owner, value) in ({k: (v, v) for k, v in OBJECTS.items()} | MEMBERS).items()
]


def section(text, title):
    match = re.search(rf"^{title}:\n((?:(?:    .*)?\n)*)", text + "\n", re.MULTILINE)
    return match[1] if match else ""


def parameters(value):
    if typing.is_typeddict(value):
        return set(value.__annotations__)
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return set()
    return {x for x in inspect.signature(value).parameters if not x.startswith("_")} - {"self"}


@pytest.mark.parametrize(("name", "value"), EVERYTHING)
def test_the_docstring_is_complete(name, value):
    text = inspect.getdoc(value)
    assert text
    entries = section(text, "Args") + section(text, "Attributes")
    described = set(re.findall(r"^    \*{0,2}(\w+):", entries, re.MULTILINE))
    assert not parameters(value) - described
    if inspect.isroutine(value):
        assert described == parameters(value)
        gives_nothing = inspect.signature(value).return_annotation in (None, "None")
        assert gives_nothing or section(text, "Returns") or section(text, "Yields")
    assert name in MEMBERS or ">>>" in section(text, "Example")


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize(
    ("name", "value"), [x for x in EVERYTHING if ">>>" in (x.values[1].__doc__ or "")]
)
def test_the_example_runs(name, value):
    scope = {"jax": jax, "jnp": jnp, "np": np, "mocax": mocax}
    scope |= {"clip": mocax.samples.walk(), "key": jax.random.key(0)}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(value), scope, name, None, None)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.DocTestRunner(verbose=False, optionflags=flags).run(example).failed == 0

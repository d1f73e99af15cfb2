"""Recognising a preprocessor: a hash of its pickle, which holds the user's code by value.

All that the code refers to is in that pickle, but for installed libraries. So a change may be
reported where there was none, which only costs time.
"""

import dis
import functools
import hashlib
import importlib.util
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import cloudpickle
import jax

from mocax.data.channels.preprocessors import Preprocessor

_PREFIX = "pickle:"
# These change no result, and their own pickles hold only a name, or a line number too.
_WRAPPERS = type(functools.cache(abs)), type(jax.jit(abs))
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_INSTALLED = {"site-packages", "dist-packages"}


def identity_of(preprocessor: Preprocessor) -> str | None:
    """None if it cannot be pickled, so that nothing it stored is taken to be up to date."""
    key, digest = preprocessor.cache_key, hashlib.sha256()
    pickler = _ByValue(digest.update, type(preprocessor).__module__.partition(".")[0])
    try:
        pickler.dump(preprocessor if key is None else key)
    except Exception:
        # Each object refuses in its own way.
        return None
    return _PREFIX + digest.hexdigest()[:16]


def is_identity(text: str) -> bool:
    return text.startswith(_PREFIX)


class _ByValue(cloudpickle.Pickler):
    """Writes the same bytes in every process. They are only hashed, and never loaded."""

    def __init__(self, write: Callable[[bytes], None], package: str) -> None:
        super().__init__(types.SimpleNamespace(write=write), protocol=4)
        self._package = package

    def reducer_override(self, value: Any) -> Any:
        """Code that can be imported is otherwise written as just its name."""
        if isinstance(value, _WRAPPERS):
            return list, (), cast(Any, value).__wrapped__
        if isinstance(value, types.FunctionType) and self._is_users(value.__module__):
            parts = value.__code__, value.__globals__, None, value.__defaults__, value.__closure__
            unimportable = types.FunctionType(*parts)
            imports = [*self._own_imports(value.__code__, value.__globals__)]
            vars(unimportable).update(vars(value), keywords=value.__kwdefaults__, imports=imports)
            return super().reducer_override(unimportable)
        if isinstance(value, type) and self._is_users(value.__module__):
            return list, (), (value.__bases__, _members(value))
        if isinstance(value, types.ModuleType) and self._is_users(value.__name__):
            return list, (), _members(value)
        # A tensor's own pickle holds its address.
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            values = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            return list, (), (str(value.dtype), tuple(value.shape), values)
        return super().reducer_override(value)

    def persistent_id(self, value: Any) -> Any:
        """Leave out what differs between runs: shared strings, a set's order, line numbers."""
        if type(value) is str:
            return repr(value).encode()
        if type(value) in (set, frozenset) and all(type(x) is str for x in value):
            return sorted(value)
        if isinstance(value, types.CodeType) and value.co_filename:
            return [value.replace(co_filename="", co_firstlineno=1, co_linetable=b"")]
        return None

    def _own_imports(self, code: types.CodeType, scope: dict[str, Any]) -> Iterator[Any]:
        """The user's modules that the `import` statements inside a function would give it."""
        steps = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and (level.argval or self._is_users(step.argval)):
                yield __import__(step.argval, scope, None, names.argval, level.argval)
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                yield from self._own_imports(constant, scope)

    def _is_users(self, module: str | None) -> bool:
        """Whether it is in the preprocessor's own package, or else in no installed library."""
        package = (module or "__main__").partition(".")[0]
        return package in (self._package, "__main__") or _is_local(package)


def _is_local(package: str) -> bool:
    module = sys.modules.get(package)
    spec = importlib.util.find_spec(package) if module is None else module.__spec__
    if spec is None or package == "mocax":
        return False
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
    return not all(
        _INSTALLED & {*path.parts} or path.is_relative_to(_STANDARD_LIBRARY)
        for path in map(Path, map(str, places))
    )


def _members(owner: Any) -> dict[str, Any]:
    members = vars(owner).items()
    return {x: y for x, y in members if not x.startswith(("__", "_abc_")) or callable(y)}

"""Recognising a preprocessor: a hash of its pickle, which holds the user's code by value.

Whatever the code can reach is in that pickle. So a change may be reported where there was none,
which only costs time, but none goes unnoticed.
"""

import functools
import hashlib
import inspect
import io
import sys
import sysconfig
import types
from pathlib import Path
from typing import Any

import cloudpickle
import jax

from mocax.data.channels.preprocessors import Preprocessor

_PREFIX = "pickle:"
# These change no result, and their own pickles hold only a name, or a line number too.
_WRAPPERS = type(functools.cache(abs)), type(jax.jit(abs))
_LIBRARIES = (
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
    Path(__file__).parents[2],
)


def identity_of(preprocessor: Preprocessor) -> str | None:
    """None if it cannot be pickled, so that nothing it stored is taken to be up to date."""
    key, buffer = preprocessor.cache_key, io.BytesIO()
    pickler = _ByValue(buffer, type(preprocessor).__module__.partition(".")[0])
    try:
        pickler.dump(preprocessor if key is None else key)
    except Exception:
        # Each object refuses in its own way.
        return None
    return _PREFIX + hashlib.sha256(buffer.getbuffer()).hexdigest()[:16]


def is_identity(text: str) -> bool:
    return text.startswith(_PREFIX)


class _ByValue(cloudpickle.Pickler):
    """Writes the same bytes in every process. They are only hashed, and never loaded."""

    def __init__(self, file: io.BytesIO, package: str) -> None:
        super().__init__(file, protocol=4)
        self._package = package

    def reducer_override(self, value: Any) -> Any:
        """Code that can be imported is otherwise written as just its name."""
        if isinstance(value, _WRAPPERS):
            return list, (), inspect.unwrap(value, stop=inspect.isfunction)
        if isinstance(value, types.FunctionType) and self._is_users(value.__module__):
            parts = value.__code__, value.__globals__, None, value.__defaults__, value.__closure__
            unimportable = types.FunctionType(*parts)
            vars(unimportable).update(vars(value), keywords=value.__kwdefaults__)
            return super().reducer_override(unimportable)
        if isinstance(value, type) and self._is_users(value.__module__):
            return list, (), (value.__bases__, _members(value))
        if isinstance(value, types.ModuleType) and self._is_users(value.__name__):
            return list, (), _members(value)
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

    def _is_users(self, module: str | None) -> bool:
        """Whether it is the preprocessor's own package, or else not an installed library."""
        file = getattr(sys.modules.get(module or ""), "__file__", None)
        is_local = file is not None and not any(map(Path(file).is_relative_to, _LIBRARIES))
        return is_local or (module or "").partition(".")[0] in (self._package, "__main__")


def _members(owner: Any) -> dict[str, Any]:
    members = vars(owner).items()
    return {x: y for x, y in members if not x.startswith(("__", "_abc_")) or callable(y)}

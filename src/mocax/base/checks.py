"""Value checks: a bad concrete value raises, and a bad traced one is reported as a flag."""

import math
import operator
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, Flag, Scalar, as_array, is_traced, namespace
from mocax.base.backend import as_threefry

# Frame indices stay exact in float32 up to here: 38 hours at 120 frames a second.
MAX_FRAMES = 2**24

# One number, or the ends of a uniform draw.
Range = Scalar | Sequence[Scalar]

# Part of jit's cache key, so a function traced outside `debug_checks` is traced again inside.
_debugging = jax.make_user_context(default_value=False)


class Rule(NamedTuple):
    """What a scalar parameter must be, and a harmless value that stands in for a bad one."""

    description: str
    holds: Callable[[Any], Any]
    stand_in: float


FINITE = Rule("finite", lambda x: abs(x) < math.inf, 0.0)
NON_NEGATIVE = Rule("finite and >= 0", lambda x: (x >= 0) & (x < math.inf), 0.0)
POSITIVE = Rule("finite and > 0", lambda x: (x > 0) & (x < math.inf), 1.0)
PROBABILITY = Rule("in [0, 1]", lambda x: (x >= 0) & (x <= 1), 0.0)
SHARE = Rule("in (0, 1]", lambda x: (x > 0) & (x <= 1), 1.0)
BELOW_ONE = Rule("in [0, 1)", lambda x: (x >= 0) & (x < 1), 0.0)


def debug_checks() -> AbstractContextManager[Any]:
    """Make bad traced values raise named errors under `checkify.checkify`.

    Outside this context, a bad traced value makes the clip NaN. The checks are off by default,
    because a single one slows the dispatch of every jitted call.

    Returns:
        A context manager.

    Example:
        >>> from jax.experimental import checkify
        >>> checked = checkify.checkify(lambda factor: mocax.scale(clip, factor=factor))
        >>> with mocax.debug_checks():
        ...     error, _ = jax.jit(checked)(-1.0)
        >>> "factor" in error.get()
        True
    """
    return _debugging(True)


def report(ok: Array, message: str) -> None:
    """Name a failed traced check, if inside `debug_checks`."""
    if _debugging.value:
        from jax.experimental import checkify

        checkify.debug_check(jnp.asarray(ok), message)


def check_scalar(name: str, value: Any, rule: Rule) -> tuple[Scalar, bool | Array]:
    """A usable value, and whether the one given was good. Raises if it is concrete and bad."""
    array = as_array(value)
    is_real = array.dtype.kind in "iub" or jnp.issubdtype(array.dtype, jnp.floating)
    if not is_real or array.ndim != 0:
        raise ValueError(f"{name} must be a single number, got {value!r}")
    message = f"{name} must be {rule.description}"
    if not is_traced(array):
        number = float(np.asarray(array))
        if not rule.holds(number):
            raise ValueError(f"{message}, got {number}")
        return number, True
    array = array.astype(np.float64 if array.dtype == np.float64 else np.float32)
    ok = rule.holds(array)
    report(ok, message)
    return jnp.where(ok, array, rule.stand_in), ok


def checked_range(name: str, value: Range, rule: Rule) -> tuple[Array, Flag]:
    """(2,) the ends of a range, and whether they are good. Raises if they are concrete and bad."""
    is_pair = isinstance(value, Sequence) or np.ndim(value) > 0
    ends: Any = value if is_pair else (value, value)
    if len(ends) != 2:
        raise ValueError(f"{name} must be one number or (low, high), got {value!r}")
    (low, is_low_good), (high, is_high_good) = (check_scalar(name, x, rule) for x in ends)
    if not is_traced(low, high) and low > high:
        raise ValueError(f"{name} must be (low, high), got {value!r}")
    pair = namespace(low, high).asarray([low, high], np.float32)
    return pair, is_low_good & is_high_good & (low <= high)


def check_count(name: str, value: Any) -> int:
    """`value` as a concrete whole number from 1, as a size that fixes a shape must be."""
    try:
        count = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be a concrete whole number, got {value!r}") from None
    if not 1 <= count <= MAX_FRAMES:
        raise ValueError(f"{name} must be between 1 and {MAX_FRAMES:,}, got {count:,}")
    return count


def check_natural(name: str, value: Any) -> int:
    """`value` as a whole number from 0 that fits in 32 bits, such as a seed or a counter."""
    if not isinstance(value, int | np.integer) or not 0 <= value < 2**31:
        raise ValueError(f"{name} must be a whole number from 0 to 2**31 - 1, got {value!r}")
    return int(value)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, got {value!r}")


def check_key(key: Any, *shapes: tuple[int, ...]) -> jax.Array:
    """Any kind of JAX key as a typed Threefry key, or an array of them in one of `shapes`."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and dtype == np.uint32 and key.ndim > 0:
        key = jax.random.wrap_key_data(key)
    elif dtype is None or not jnp.issubdtype(dtype, jax.dtypes.prng_key):
        raise ValueError(f"key must be a JAX key, such as jax.random.key(0), got {key!r}")
    if shapes and key.shape not in shapes:
        raise ValueError(f"key must have shape {' or '.join(map(str, shapes))}, got {key.shape}")
    return as_threefry(key)

"""Raising in place of a hang, in a process that was forked after JAX had started.

A fork copies JAX's thread pools without their threads, so work that is given to them never ends.
"""

import os
import re
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import jax

T = TypeVar("T")

_ADVICE = (
    "this needs JAX, which cannot run in a process that was forked after JAX had started. Start "
    "the workers with 'spawn', as in DataLoader(multiprocessing_context='spawn'); or leave the "
    "transform out of the dataset, and apply it to each batch; or use dataset.stream()"
)
_GUARD_ERROR = re.compile("no_tracing|no_execution|Disallowed host-to-device")

_is_jax_lost = False


def require_jax() -> None:
    if _is_jax_lost:
        raise RuntimeError(_ADVICE)


def call_without_hanging(fn: Callable[..., T], *arguments: Any) -> T:
    """For a function that may need only NumPy. If JAX is lost, the first use of it raises."""
    if not _is_jax_lost:
        return fn(*arguments)
    no_transfer = jax.transfer_guard_host_to_device("disallow_explicit")
    try:
        with jax.no_tracing(True), jax.no_execution(True), no_transfer:
            return fn(*arguments)
    except RuntimeError as error:
        if not _GUARD_ERROR.search(str(error)):
            raise
        raise RuntimeError(_ADVICE) from error


def _note_fork() -> None:
    global _is_jax_lost
    # No public call tells whether JAX has started, and the private one waits for a lock.
    _is_jax_lost = bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)

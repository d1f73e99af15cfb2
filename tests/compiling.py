"""The two ways in which tests compile. Compiling is most of the suite's time.

By default XLA's optimisations are off, and it uses its older CPU emitters where it still has them,
which are four times as quick. Those miscompile a transpose through an axis of size 1.
"""

import contextlib
import os

import jax

# XLA then reads its flags at each compilation, so that they can be changed.
_FLAGS = os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_flags_reset=true"
_QUICK = "--xla_cpu_use_fusion_emitters=false" if jax.__version_info__ < (0, 11) else ""


def is_quick():
    return jax.config.read("jax_disable_most_optimizations")


def set_quick(quick):
    """It leaves what is already compiled as it is."""
    if jax.default_backend() == "cpu":
        os.environ["XLA_FLAGS"] = f"{_FLAGS} {_QUICK}" if quick else _FLAGS
        jax.config.update("jax_disable_most_optimizations", quick)


@contextlib.contextmanager
def _as_users():
    before = is_quick()
    set_quick(False)
    try:
        yield
    finally:
        set_quick(before)


def compiled_as_users(fn, *arguments, **keywords):
    """`fn` compiled for these arguments with JAX's own defaults, in any test."""
    with _as_users():
        # A new function, so that no cache has seen it.
        return jax.jit(lambda *x, **y: fn(*x, **y)).lower(*arguments, **keywords).compile()

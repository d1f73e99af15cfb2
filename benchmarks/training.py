"""The layers and the training loop that `evidence.py` and `lifting.py` share.

The networks are dense layers alone, which XLA runs far faster on a CPU than convolutions.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

# One compiled call takes this many steps, so one compilation serves trainings of any length.
STEPS_PER_CALL = 50
Layer = tuple[jax.Array, jax.Array]


def new_layers(key: jax.Array, shapes: Sequence[tuple[int, int]]) -> list[Layer]:
    keys = jax.random.split(key, len(shapes))
    return [
        (jax.random.normal(own, shape) / shape[0] ** 0.5, jnp.zeros(shape[1]))
        for own, shape in zip(keys, shapes, strict=True)
    ]


def dense(layer: Layer, x: jax.Array) -> jax.Array:
    weights, bias = layer
    return (x.reshape(-1, len(weights)) @ weights + bias[None]).reshape(*x.shape[:-1], -1)


def train(
    loss: Callable[..., jax.Array], layers: Any, fixed: Any, calls: Iterable[Any], steps: int
) -> Any:
    """Minimise `loss(layers, fixed, batch)`. Each of `calls` holds `STEPS_PER_CALL` batches."""
    state = layers, _optimiser(steps).init(layers)
    for batches in calls:
        # Waiting keeps the next batches from piling up in memory.
        state = jax.block_until_ready(_steps(loss, state, fixed, batches, float(steps)))
    return state[0]


def in_batches(samples: Any) -> Any:
    return jax.tree.map(lambda x: x.reshape(STEPS_PER_CALL, -1, *x.shape[1:]), samples)


def summary(scores: Sequence[float]) -> str:
    return f"{np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}"


def _optimiser(steps: Any) -> optax.GradientTransformation:
    def rate(step: jax.Array) -> jax.Array:
        step = step.astype(np.float32)
        return 3e-3 * jnp.minimum((step + 1) / 50, 1) * (1 + jnp.cos(np.pi * step / steps)) / 2

    return optax.adamw(rate, weight_decay=0.1)


@functools.partial(jax.jit, static_argnames="loss")
def _steps(loss: Any, state: Any, fixed: Any, batches: Any, steps: jax.Array) -> Any:
    def step(state: Any, batch: Any) -> tuple[Any, None]:
        layers, moments = state
        gradients = jax.grad(loss)(layers, fixed, batch)
        updates, moments = _optimiser(steps).update(gradients, moments, layers)
        return (optax.apply_updates(layers, updates), moments), None

    return jax.lax.scan(step, state, batches)[0]

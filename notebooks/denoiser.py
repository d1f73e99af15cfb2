"""A small diffusion model of motion windows, conditioned on a caption."""

import jax
import jax.numpy as jnp
from flax import nnx

_FRAME_WIDTH = 24


class Denoiser(nnx.Module):
    """Predicts clean (B, T, D) rows from noisy ones, given (B,) noise levels and captions.

    It narrows each frame to a few numbers, so that an MLP can see the whole window at once.
    """

    def __init__(
        self, shape: tuple[int, int], num_captions: int, rngs: nnx.Rngs, width: int = 128
    ) -> None:
        self.shape = num_frames, num_columns = shape
        self.narrow = nnx.Linear(num_columns, _FRAME_WIDTH, rngs=rngs)
        self.gather = nnx.Linear(num_frames * _FRAME_WIDTH, width, rngs=rngs)
        self.level = nnx.Linear(1, width, rngs=rngs)
        self.caption = nnx.Embed(num_captions, width, embedding_init=jax.random.normal, rngs=rngs)
        self.mlp = nnx.Sequential(
            nnx.LayerNorm(width, rngs=rngs),
            nnx.Linear(width, 2 * width, rngs=rngs),
            nnx.silu,
            nnx.Linear(2 * width, width, rngs=rngs),
            nnx.silu,
            nnx.Linear(width, num_frames * _FRAME_WIDTH, rngs=rngs),
        )
        self.widen = nnx.Linear(_FRAME_WIDTH, num_columns, rngs=rngs)

    def __call__(self, noisy: jax.Array, level: jax.Array, caption: jax.Array) -> jax.Array:
        window = self.gather(self.narrow(noisy).reshape(len(noisy), -1))
        frames = self.mlp(window + self.level(level[:, None]) + self.caption(caption))
        return self.widen(frames.reshape(*noisy.shape[:2], _FRAME_WIDTH))


def denoising_loss(
    model: Denoiser, rows: jax.Array, mask: jax.Array, caption: jax.Array, key: jax.Array
) -> jax.Array:
    """The squared error on the real rows, at noise levels from 0 (clean) to 1 (pure noise)."""
    level_key, noise_key = jax.random.split(key)
    # The cube root favours high levels, at which the model decides what the motion is.
    level = jnp.cbrt(jax.random.uniform(level_key, caption.shape))
    noisy = rows + level[:, None, None] * (jax.random.normal(noise_key, rows.shape) - rows)
    return jnp.square(model(noisy, level, caption) - rows).mean(where=mask[..., None])


@nnx.jit(static_argnames="num_steps")
def generate(model: Denoiser, caption: jax.Array, key: jax.Array, num_steps: int = 20) -> jax.Array:
    """(B, T, D) rows for (B,) captions, by removing the noise in equal steps."""

    def step(noisy: jax.Array, remaining: jax.Array) -> tuple[jax.Array, None]:
        clean = model(noisy, jnp.full(caption.shape, remaining / num_steps), caption)
        return noisy + (clean - noisy) / remaining, None

    noise = jax.random.normal(key, (len(caption), *model.shape))
    return jax.lax.scan(step, noise, jnp.arange(num_steps, 0.0, -1))[0]

"""Running a step on some clips only. Every branch must give the same shapes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.occlusion import all_visible
from mocax.augment.streams import step_name
from mocax.base.arrays import Array
from mocax.motion.working import WorkingClip
from mocax.pipeline.step import AugmentationStep

# A clip, in either form, and what is visible of it if the step hides anything.
Outcome = tuple[Any, Array | None]
Branch = Callable[[Any], Outcome]


def gated(step: AugmentationStep, condition: Array | None, apply: Branch, clip: Any) -> Outcome:
    """`apply` where `condition` holds. A skipped clip is padded or cut to the same capacity."""
    if condition is None and step.prob == 1:
        return apply(clip)
    applied, mask = jax.eval_shape(apply, clip)
    skip = functools.partial(_fitted, lambda x: (x, None), applied.frame_count, mask is not None)
    if condition is None:
        return skip(clip)
    _require_one_layout([(applied, mask), jax.eval_shape(skip, clip)], step_name(step.fn))
    return jax.lax.cond(condition, apply, skip, clip)


def switch(index: Array, options: Sequence[Branch], clip: Any) -> Outcome:
    """One of `options`, padded to the largest capacity that any gives."""
    outcomes = [jax.eval_shape(option, clip) for option in options]
    capacity = max(out.frame_count for out, _ in outcomes)
    has_mask = any(mask is not None for _, mask in outcomes)
    fitted = [functools.partial(_fitted, option, capacity, has_mask) for option in options]
    _require_one_layout([jax.eval_shape(option, clip) for option in fitted], "a step of one_of")
    return jax.lax.switch(index, fitted, clip)


def _fitted(branch: Branch, capacity: int, has_mask: bool, clip: Any) -> Outcome:
    clip, mask = branch(clip)
    if capacity != clip.frame_count:
        if mask is not None:
            mask = jnp.pad(mask, [(0, capacity - clip.frame_count), (0, 0)])
        frames = jnp.minimum(jnp.arange(capacity, dtype=np.int32), clip.length - 1)
        axis, length = (
            -1 if isinstance(clip, WorkingClip) else 0,
            jnp.minimum(clip.length, capacity),
        )
        clip = clip.map_frames(lambda x: jnp.take(x, frames, axis, mode="clip"), length=length)
    return clip, all_visible(clip) if has_mask and mask is None else mask


def _require_one_layout(outcomes: Sequence[Outcome], name: str) -> None:
    flat = map(jax.tree.flatten, outcomes)
    layouts = {(structure, tuple((x.shape, x.dtype) for x in leaves)) for leaves, structure in flat}
    if len(layouts) > 1:
        raise ValueError(
            f"{name} changes the clip's streams, representation, frame rate or dtypes, so it "
            "cannot be applied to some clips only; give it prob 1"
        )

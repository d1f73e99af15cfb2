"""Running a step as one compiled call.

Outside `jit` the clip is first padded to a round capacity, so that many lengths share a program.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.keywords import (
    SECOND_CLIPS,
    TREE_KEYWORDS,
    Step,
)
from mocax.augment.results import Masked, map_result
from mocax.augment.traits import (
    capacity_after,
    traits_of,
)
from mocax.base.arrays import default_float
from mocax.base.checks import Rule
from mocax.base.partition import Template, as_plain, partition
from mocax.base.sharding import on_any_mesh
from mocax.motion.capacity import can_pad_on_host, resized, rounded_up, with_capacity
from mocax.motion.scene import Motion
from mocax.motion.working import WorkingClip

FixSizes = Callable[[Motion, dict[str, Any]], dict[str, Any]]


def capacity_if_padded(step: Step, clip: Motion, kwargs: Mapping[str, Any]) -> int | None:
    """The result's capacity, if the call is outside `jit` and the clip may be padded for it."""
    seconds = (kwargs[name] for name in SECOND_CLIPS if name in kwargs)
    if not can_pad_on_host(clip, kwargs) or any(x.frame_count != clip.frame_count for x in seconds):
        return None
    return capacity_after(step, traits_of(step).checked(kwargs)[0], clip.frame_count)


def call_padded(
    step: Step,
    clip: Motion,
    kwargs: dict[str, Any],
    capacity: int,
    traces_zeros: bool,
    fix_sizes: FixSizes | None,
) -> Any:
    """Run a step on the clip padded to a round capacity, and cut the result to `capacity`."""
    traits, padded = traits_of(step), rounded_up(clip.frame_count)
    kwargs = traits.checked(kwargs)[0]
    kwargs = fix_sizes(clip, kwargs) if fix_sizes else kwargs
    kwargs |= {name: with_capacity(kwargs[name], padded) for name in SECOND_CLIPS if name in kwargs}
    traced = [x for x in traits.rules or () if x in kwargs and (traces_zeros or kwargs[x] != 0)]
    numbers = {name: np.asarray(kwargs.pop(name), default_float()) for name in traced}
    result = call_whole(step, with_capacity(clip, padded), kwargs, numbers)
    if isinstance(result, Masked):
        result = result._replace(visible=resized(result.visible, capacity, -2))
    return map_result(lambda out: with_capacity(out, capacity), result)


def call_compiled(body: Step, rules: Mapping[str, Rule], clip: WorkingClip, **kwargs: Any) -> Any:
    numbers = {name: jnp.asarray(kwargs.pop(name), clip.dtype) for name in rules.keys() & kwargs}
    return call_whole(body, clip, kwargs, numbers)


def call_whole(fn: Step, clip: Any, kwargs: Mapping[str, Any], numbers: Mapping[str, Any]) -> Any:
    """One compiled call, in which only the clips, the rig, the key and the `numbers` are traced."""
    trees = {name: kwargs[name] for name in TREE_KEYWORDS & kwargs.keys()}
    settings = {name: x for name, x in kwargs.items() if name not in trees}
    return _call(fn, partition(jax.tree.map(as_plain, settings))[1], clip, {**numbers, **trees})


@functools.partial(jax.jit, static_argnames=("fn", "settings"))
def _call(fn: Any, settings: Template, clip: Any, arrays: Any) -> Any:
    return on_any_mesh(lambda own, rest: fn(own, **settings.fill(()), **rest), clip, arrays)

"""Channels that say left or right, such as captions. Each keeps its mirror image beside it.

A mirror exchanges the two, so that a second one gives back exactly what was there.
"""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from mocax.base.arrays import Array, is_traced, namespace
from mocax.base.messages import listed
from mocax.data.fields import Channels
from mocax.data.sample import MOTION, Sample
from mocax.data.source import Source, Unpaired, is_captions


def with_label_pairs(source: Source, pairs: Mapping[Any, Any], channel: str) -> Source:
    """`source`, with each class of `pairs` as the mirror image of the other.

    Any other class is paired by its name, unless there are no `pairs` at all.
    """
    column = source.column(channel)
    if channel not in source.numbering.counts:
        raise ValueError(f"{channel!r} has no classes, so it has none to exchange")
    images: dict[Any, Any] = {}
    for pair in pairs.items():
        for own, other in (pair, pair[::-1]):
            if images.setdefault(own, other) != other:
                raise ValueError(f"{own!r} is paired with both {images[own]!r} and {other!r}")
    known = source.numbering.ids.get(channel, range(source.numbering.counts[channel]))
    if unknown := [x for x in images if x not in known]:
        raise ValueError(
            f"{listed(map(repr, unknown))}: not among the classes of {channel!r}. A class that "
            "only mirrored clips have must be listed in the dataset's classes="
        )
    images = dict.fromkeys(source.named_pairs(channel) if pairs else ()) | images
    others = [images.get(value, value) for value in column]
    return dataclasses.replace(source, other_sides={**source.other_sides, channel: others})


def unpaired(others: Channels) -> dict[str, Unpaired]:
    return {name: other for name, other in others.items() if isinstance(other, Unpaired)}


def first_unpaired(images: Iterable[Any]) -> Unpaired | None:
    return next((image for image in images if isinstance(image, Unpaired)), None)


def refuse_unpaired(others: Channels, is_mirrored: Array | bool = True) -> None:
    """Raise if any of the mirror images is unknown. A traced flag makes the running step fail."""
    for other in unpaired(others).values():
        refuse = functools.partial(_refuse, other.message)
        if not is_traced(is_mirrored):
            refuse(is_mirrored)
            continue
        # Only a step that fails waits for the host.
        call = functools.partial(jax.debug.callback, refuse, is_mirrored)
        jax.lax.cond(is_mirrored, call, lambda: None)


def exchanged(own: Channels, others: Channels, flips: Array) -> tuple[Channels, Channels]:
    """The channels that have `others`, and those others, exchanged in the rows that `flips`."""

    def pick(kept: Array, flipped: Array) -> Array:
        xp = namespace(kept, flipped, flips)
        return xp.where(xp.expand_dims(flips, tuple(range(1, kept.ndim))), flipped, kept)

    known = {name: x for name, x in others.items() if not isinstance(x, Unpaired)}
    own = {name: own[name] for name in known}
    return jax.tree.map(pick, own, known), others | jax.tree.map(pick, known, own)


def exchange_sides(sample: Sample) -> None:
    refuse_unpaired(sample.other_sides)
    for name, other in sample.other_sides.items():
        sample.data[name], sample.other_sides[name] = other, sample.data[name]


def keeping_sides(fn: Callable[[Sample], Sample], sample: Sample) -> Sample:
    """`fn(sample)`, whose channels change sides if it has mirrored the motion and left them."""
    if not sample.other_sides:
        return fn(sample)
    own = copy.deepcopy({name: sample[name] for name in sample.other_sides})
    others, was_mirrored = dict(sample.other_sides), _is_mirrored(sample)
    sample = fn(sample)
    is_flipped, sample.other_sides = was_mirrored != _is_mirrored(sample), {}
    for name in own.keys() & sample.data.keys():
        now = (others[name], own[name]) if is_flipped else (own[name], others[name])
        if not any(np.array_equal(sample[name], x) for x in (own[name], now[0])):
            message = (
                f"a function of the whole sample changed {name!r}, whose mirror image is then "
                f"unknown; use transform({name!r}, fn), which changes both"
            )
            now = sample[name], _unknown(own[name], message)
        refuse_unpaired({name: now[0]})
        sample.data[name], sample.other_sides[name] = now
    return sample


def transformed_side(fn: Callable[[Any], Any], other: Any, name: str) -> Any:
    """`fn` of a mirror image. Its table may lack that class, which matters only to a mirror."""
    try:
        return other if isinstance(other, Unpaired) else fn(other)
    except (LookupError, ValueError) as error:
        return _unknown(other, f"a transform of {name!r} fails on its mirror image: {error!r}")


def _unknown(value: Any, message: str) -> Unpaired:
    """Captions are always drawn together with their images."""
    if is_captions(value):
        raise ValueError(message)
    return Unpaired(message)


def _refuse(message: str, is_mirrored: Any) -> None:
    if is_mirrored:
        raise ValueError(message)


def _is_mirrored(sample: Sample) -> bool:
    return bool(getattr(sample.data.get(MOTION), "mirrored", False))

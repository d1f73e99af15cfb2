"""Channels that say left or right, such as captions. Each keeps its mirror image beside it.

A mirror exchanges the two, so that a second one gives back exactly what was there.
"""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.base.text import listed
from mocax.data.sample import MOTION, Sample
from mocax.data.source import Source

Channels = dict[str, Any]


def with_label_pairs(source: Source, pairs: Mapping[Any, Any], channel: str) -> Source:
    """`source`, with each class of `pairs` as the mirror image of the other."""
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
    others = [images.get(value, value) for value in column]
    return dataclasses.replace(source, other_sides={**source.other_sides, channel: others})


def exchanged(own: Channels, others: Channels, flips: Array) -> tuple[Channels, Channels]:
    """The channels that have `others`, and those others, exchanged in the rows that `flips`."""

    def pick(kept: Array, flipped: Array) -> Array:
        xp = namespace(kept, flipped, flips)
        return xp.where(xp.expand_dims(flips, tuple(range(1, kept.ndim))), flipped, kept)

    own = {name: own[name] for name in others}
    return jax.tree.map(pick, own, others), jax.tree.map(pick, others, own)


def exchange_sides(sample: Sample) -> None:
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
            raise ValueError(
                f"a function of the whole sample changed {name!r}, whose mirror image is then "
                f"unknown; use transform({name!r}, fn), which changes both"
            )
        sample.data[name], sample.other_sides[name] = now
    return sample


def _is_mirrored(sample: Sample) -> bool:
    return bool(getattr(sample.data.get(MOTION), "mirrored", False))

"""Checking a prepared file's header, before any size in it is used to allocate or to read."""

import math
import sys
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from mocax.data.source import is_captions
from mocax.motion.tracks import KINDS
from mocax.motion.validation import STREAMS

FORMAT_VERSION = 3


def check_header(header: Any, num_bytes: int) -> None:
    """Raise a `ValueError` unless the header is well formed for records of `num_bytes` in all.

    The rig is checked when it is built, and the sizes of the motions when they are laid out.
    """
    if header["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"its format version {header['format_version']} needs a newer mocax")
    for field, is_good in _rules(header, num_bytes).items():
        if field in header and not is_good(header[field]):
            raise ValueError(f"its header's {field!r} is damaged. Copy or prepare the file again")
    required = {"id", "names", "lengths", "digests", "labels", "bounds", "shapes", "fps"}
    if header["format_version"] > 1:
        required.add("checksums")
    if missing := required - {*header}:
        raise ValueError(f"its header has no {min(missing)!r}. Copy or prepare the file again")


def _rules(header: dict[str, Any], num_bytes: int) -> dict[str, Callable[[Any], Any]]:
    """A test for each field. Each may rely on those before it."""
    clips, people = len(header["names"]), header.get("people") or 1
    records = clips * (2 if header.get("arrays") else 1)

    def are_flags(flags: Any) -> bool:
        return _is_list(flags, bool, clips)

    def are_columns(columns: Any) -> bool:
        return all(isinstance(x, list) and len(x) == clips for x in columns.values())

    return {
        "names": lambda x: clips and _is_list(x, str, clips),
        "digests": lambda x: _is_list(x, str, clips),
        "people": lambda x: x is None or (type(x) is int and 0 < x * clips <= num_bytes),
        "lengths": lambda x: (
            _is_list(x, int, clips) and min(x) > 0 and sum(x) * people <= num_bytes
        ),
        "bounds": lambda x: _is_list(x, int, records + 1) and x == sorted([0, *x[1:-1], num_bytes]),
        "checksums": lambda x: _is_list(x, int, records),
        **dict.fromkeys(("slides", "mirrored", "retimed"), are_flags),
        "fps": _is_rate,
        "shapes": lambda x: (
            x["root_pos"] in ([2], [3])
            and all(name in STREAMS and _is_shape(shape, num_bytes) for name, shape in x.items())
        ),
        "dtype": _is_dtype,
        "other_dtypes": lambda x: all(map(_is_dtype, x.values())),
        "tracks": lambda x: all(
            kind in KINDS and _is_rate(rate) and _is_dtype(dtype) and _is_shape(shape, num_bytes)
            for kind, rate, dtype, shape in x.values()
        ),
        "arrays": lambda x: are_columns(x) and _arrays_fill_records(x, header["bounds"]),
        "timed": lambda x: all(kind is None or _is_rate(kind[1]) for kind in x.values()),
        "labels": are_columns,
        "other_sides": lambda x: (
            are_columns(x) and all(_are_images(y, header["labels"][k]) for k, y in x.items())
        ),
        "classes": lambda x: all({*header["labels"][k]} <= {*classes} for k, classes in x.items()),
    }


def _arrays_fill_records(arrays: dict[str, list[Any]], bounds: list[int]) -> bool:
    """Each clip's arrays lie in its second record."""
    for clip, formats in enumerate(zip(*arrays.values(), strict=True)):
        size = bounds[2 * clip + 2] - bounds[2 * clip + 1]
        if not all(_is_dtype(dtype) and _is_shape(shape, size) for dtype, *shape in formats):
            return False
        if sum(math.prod(shape) * jnp.dtype(dtype).itemsize for dtype, *shape in formats) != size:
            return False
    return True


def _are_images(images: list[Any], labels: list[Any]) -> bool:
    """A clip that has a list of captions has a mirror image of each."""
    pairs = zip(images, labels, strict=True)
    return all(_is_list(image, str, len(own)) for image, own in pairs if is_captions(own))


def _is_list(values: Any, kind: type, length: int) -> bool:
    return isinstance(values, list) and len(values) == length and {*map(type, values)} <= {kind}


def _is_shape(shape: Any, most: int) -> bool:
    return (
        _is_list(shape, int, len(shape)) and min(shape, default=0) >= 0 and math.prod(shape) <= most
    )


def _is_rate(rate: Any) -> bool:
    return rate is None or (type(rate) in (int, float) and 0 < rate <= sys.float_info.max)


def _is_dtype(name: Any) -> bool:
    """Bytes that were read as Python objects would be taken for pointers."""
    return isinstance(name, str) and not jnp.dtype(name).hasobject

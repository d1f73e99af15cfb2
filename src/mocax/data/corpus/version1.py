"""What a prepared file of format version 1 needs when it is opened."""

import zlib
from collections.abc import Iterable

import jax
import numpy as np

from mocax.data.reading.sources import UNIT_GAP
from mocax.skeleton.skeleton import Skeleton


def running_checksums(records: Iterable[memoryview], total: int) -> list[int]:
    """The CRC-32 of all that precedes each record and the end. Only that `total` was stored."""
    running = [0]
    for record in records:
        running.append(zlib.crc32(record, running[-1]))
    if running[-1] != total:
        raise ValueError("its frames are damaged. Copy or prepare the file again")
    return running


def in_units_of_clips(rig: Skeleton, clips_bones: Iterable[np.ndarray]) -> Skeleton:
    """Its rig was stored in the units of the source files, even where the clips were rescaled.

    The factor was not stored. But the rig's bones are those of one clip, which gives it back.
    """
    own = _lengths(np.asarray(rig.bone_offsets))
    if not own.any():
        return rig
    factors, exact = [], []
    for lengths in map(_lengths, clips_bones):
        if np.allclose(lengths, own, rtol=1e-5, atol=0):
            return rig
        factors.append(float(lengths.sum() / own.sum()))
        if np.allclose(lengths, own * factors[-1], rtol=1e-5, atol=0):
            exact.append(factors[-1])
    factor = exact[0] if exact else float(np.median(factors))
    # With no such clip, the rig came from `skeleton=`, and may just be another person's.
    if not exact and 1 / UNIT_GAP < factor < UNIT_GAP:
        return rig
    return jax.tree.map(lambda bones: bones * factor, rig)


def _lengths(bones: np.ndarray) -> np.ndarray:
    return np.linalg.norm(bones[1:].astype(np.float64), axis=-1)

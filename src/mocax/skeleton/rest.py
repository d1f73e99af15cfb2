"""A rig's rest pose and its soles, in the hashable form in which a `Skeleton` holds them."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from mocax.rotations import convert_rotations
from mocax.skeleton.parts import norm
from mocax.skeleton.tree import depth_first, find_joint

RestPose: TypeAlias = tuple[tuple[float, ...], ...]
Soles: TypeAlias = tuple[tuple[int, tuple[float, ...]], ...]

# Files of one character differ in their last digits, and must still share a compilation.
_ROTATION_DECIMALS, _POINT_DECIMALS = 5, 3
_SQUARE_TURNS = np.array(
    [
        turn
        for axes in itertools.permutations(np.eye(3))
        for signs in itertools.product((1, -1), repeat=3)
        if np.linalg.det(turn := np.multiply(axes, signs)) > 0
    ]
)


def checked_rest_pose(given: Any, num_joints: int) -> RestPose:
    quats = np.asarray(given, np.float64)
    if quats.shape != (num_joints, 4) or not (np.abs(norm(quats) - 1) < 0.01).all():
        raise ValueError(
            f"rest_pose must be a unit quaternion for each joint, of shape ({num_joints}, 4); "
            f"got shape {quats.shape}"
        )
    quats = quats.round(_ROTATION_DECIMALS)
    leading = np.take_along_axis(quats, (np.abs(quats) > 0.3).argmax(axis=1)[:, None], axis=1)
    return tuple(map(tuple, (quats * np.sign(leading) + 0.0).tolist()))


def checked_soles(given: Iterable[Any], names: tuple[str, ...]) -> Soles:
    soles = []
    for entry in given:
        if len(entry) != 2 or np.shape(entry[1]) != (3,) or not np.isfinite(entry[1]).all():
            raise ValueError(f"each of soles must be (joint, (x, y, z)), got {entry!r}")
        point = tuple(round(float(x), _POINT_DECIMALS) + 0.0 for x in entry[1])
        soles.append((find_joint(entry[0], names), point))
    return tuple(soles)


@functools.lru_cache(maxsize=64)
def rest_turns(pose: RestPose, parents: tuple[int, ...]) -> np.ndarray:
    """(J, 3, 3) each joint's world rotation at rest. The array is shared, and read-only."""
    turns = world_turns(as_matrices(np.array(pose)), parents)
    turns.flags.writeable = False
    return turns


def world_turns(local: np.ndarray, parents: Sequence[int]) -> np.ndarray:
    """(J, 3, 3) world rotations, from those that each joint has in its parent's frame."""
    turns = local.copy()
    for joint in depth_first(parents)[1:]:
        turns[joint] = turns[parents[joint]] @ local[joint]
    return turns


def local_turns(world: np.ndarray, parents: Sequence[int]) -> np.ndarray:
    """The inverse of `world_turns`."""
    local = world[list(parents)].swapaxes(1, 2) @ world
    local[0] = world[0]
    return local


def nearest_square_turn(turns: np.ndarray) -> np.ndarray:
    """For each (3, 3) rotation, the nearest one that takes axes to axes."""
    return _SQUARE_TURNS[np.einsum("...ij,kij->...k", turns, _SQUARE_TURNS).argmax(axis=-1)]


def as_matrices(quats: np.ndarray) -> np.ndarray:
    entries = np.asarray(convert_rotations(quats / norm(quats)[..., None], "quat", "rotmat"))
    return entries.reshape(*quats.shape[:-1], 3, 3)


def as_quats(matrices: np.ndarray) -> np.ndarray:
    entries = matrices.reshape(*matrices.shape[:-2], 9)
    return np.asarray(convert_rotations(entries, "rotmat", "quat"))

"""Missing joints: where they are, and what the streams hold there."""

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import CONFIDENCE, READERS_TRACKS, RESERVED_KINDS, Track, Tracks
from mocax.skeleton.skeleton import Skeleton

_IDENTITY = {"quat": (1, 0, 0, 0), "6d": (1, 0, 0, 0, 1, 0), "rotmat": tuple(np.eye(3).ravel())}


def filled(clip: MotionArrays, representation: str | None = None) -> MotionArrays:
    """`clip` with zero positions and identity rotations wherever its confidence is zero.

    An end site goes with its joint, and the root's path with the root. It takes a batch too.
    """
    if CONFIDENCE not in clip.tracks:
        return clip
    xp, known, streams = namespace(clip), clip.track(CONFIDENCE) > 0, clip.streams
    for name, stream in streams.items():
        if name == "joint_rot":
            streams[name] = fill_rotations(stream, known, representation or clip.representation)
        else:
            keep = known[..., 0] if name == "root_pos" else known
            if name == "node_pos":
                keep = known[..., node_joints(clip.skeleton, known.shape[-1], stream.shape[-2])]
            streams[name] = xp.where(keep[..., None], stream, 0)
    return clip._unchecked_replace(**streams)


def fill_rotations(rotations: Array, known: Array, representation: str | None) -> Array:
    """The identity where a rotation is not `known`. With no representation, nothing changes."""
    if representation is None:
        return rotations
    identity = np.array(_IDENTITY.get(representation, 0), rotations.dtype, ndmin=rotations.ndim)
    return namespace(rotations, known).where(known[..., None], rotations, identity)


def node_joints(rig: Skeleton | None, num_joints: int, num_nodes: int) -> np.ndarray:
    """For each node, the joint that it is or that it is the end site of."""
    if num_nodes == num_joints:
        return np.arange(num_nodes)
    if rig is None:
        raise ValueError("to tell which nodes are missing, the clip needs a skeleton")
    return bone_joints(rig)[rig.node_bones]


def bone_joints(rig: Skeleton) -> np.ndarray:
    """`node_joints` in the order of the bones: the joints, and then the end sites."""
    return np.array([*range(rig.num_joints), *rig.bone_parents[rig.num_joints :]])


def with_reserved_tracks(tracks: Tracks, like: Tracks, frames: int) -> dict[str, Track]:
    """`tracks`, with those of `like` that can be filled in: nothing is missing, and nothing read.

    A reader's track also gets as many columns as that of `like`.
    """
    filled_in = dict(tracks)
    for name in like.keys() & {*RESERVED_KINDS, *READERS_TRACKS}:
        model, own = like[name].values, tracks.get(name)
        if own is None:
            values = np.full((frames, *model.shape[1:]), name in RESERVED_KINDS, model.dtype)
            filled_in[name] = Track(values, like[name].kind)
        elif name in READERS_TRACKS and (spare := model.shape[-1] - own.values.shape[-1]) > 0:
            wider = namespace(own).pad(own.values, [(0, 0), (0, spare)])
            filled_in[name] = Track(wider, own.kind)
    return filled_in


def first_known(values: Array, is_known: Array, axis: int) -> Array:
    """`values` in the first frame that `is_known`, or in frame 0 if none is. `axis` stays."""
    xp = namespace(values, is_known)
    is_first = xp.arange(len(is_known), dtype=np.int32) == is_known.argmax().astype(np.int32)
    others = tuple(dim for dim in range(values.ndim) if dim != axis % values.ndim)
    # A reduction rather than an index, which an Explicit mesh would refuse under `vmap`.
    return xp.where(xp.expand_dims(is_first, others), values, 0).sum(axis=axis, keepdims=True)

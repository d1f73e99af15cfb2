"""What a camera has before it: a clip's joints in the world."""

from typing import NamedTuple

import numpy as np

from mocax.base.arrays import Array, Flag, namespace
from mocax.base.backend import materialize
from mocax.kinematics.positions import find_positions, known_joint_positions, zero_unless
from mocax.motion.working import WorkingClip
from mocax.ops.missing import known_joints
from mocax.rotations import planes
from mocax.rotations.planes import Planes


class Subject(NamedTuple):
    """(J, F) world positions, which are zero unless `known`; and whether the clip is sound."""

    points: Planes
    known: Array
    is_valid: Flag


def subject_of(clip: WorkingClip, caller: str) -> Subject:
    """The positions that the clip carries, or else those of its rotations."""
    xp, found = namespace(clip), find_positions(clip, clip.rig, "joint_pos")
    points = materialize(found.centered("world", clip, caller))
    known = known_joint_positions(clip, clip.rig, known_joints(clip))
    if found.centering == "skeleton":
        known = known & clip.has_root[None]
    # An earlier bad value made the clip NaN throughout. That must not pass for an empty picture.
    expects_some = np.True_ if clip.known is None else clip.known.any()
    is_spoilt = xp.isnan(planes.total(points)).all() & expects_some
    return Subject(zero_unless(known, points), known, clip.valid & ~is_spoilt)

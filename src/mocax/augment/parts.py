"""Turning and scaling chosen parts of a body, each about the joint at which it starts."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, Scalar
from mocax.base.backend import in_one_kernel, materialize
from mocax.kinematics.positions import accumulate
from mocax.motion import resolve
from mocax.motion.working import WorkingClip, node_joints
from mocax.ops.missing import known_rows
from mocax.ops.space import Linear, recentered_after, refuse_lifting_target
from mocax.rotations import planes, quaternion
from mocax.rotations.planes import Planes, zero_unless
from mocax.skeleton.lookups import linked_parents, part_joints, part_names
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import ancestors

Parts = str | Sequence[str]


class Selection(NamedTuple):
    """Some parts of a rig.

    Attributes:
        anchors: (J,) the joint that each joint moves about, or -1 if it stays.
    """

    rig: Skeleton
    anchors: np.ndarray
    caller: str


def select(clip: WorkingClip, parts: Parts, caller: str, *, has_pivot: bool) -> Selection:
    """`has_pivot` says that the caller was also given `about`."""
    if has_pivot:
        raise ValueError(f"{caller} moves each of parts about its own first joint; drop about=")
    refuse_lifting_target(clip, f"{caller}, with parts=,")
    rig = resolve.rig(clip.skeleton, f"{caller}, with parts=,")
    has_bones = clip.has_rotations or rig.offsets is not None
    anchors = np.array([_anchors(rig, name, has_bones) for name in part_names(parts)])
    if len(shared := np.flatnonzero((anchors >= 0).sum(axis=0) > 1)):
        raise ValueError(
            f"parts must not overlap, but several of them move {rig.joint_names[shared[0]]!r}; "
            "use a step for each"
        )
    return Selection(rig, anchors.max(axis=0), caller)


def _anchors(rig: Skeleton, part: str, has_bones: bool) -> list[int]:
    """The part's highest joint above each joint that it moves. Bones carry all that is below."""
    parents, members = linked_parents(rig), part_joints(rig, part)

    def highest(joint: int) -> int:
        return [-1, *(x for x in (joint, *ancestors(parents, joint)) if members[x])][-1]

    return [highest(x) if has_bones or members[x] else -1 for x in range(rig.num_joints)]


def turned_parts(clip: WorkingClip, turn: Planes, chosen: Selection) -> WorkingClip:
    """Turn the parts by a unit quaternion of (1, 1) planes, given along the world's axes."""
    out = mapped_parts(clip, functools.partial(quaternion.rotate, turn), chosen)
    if clip.joint_rot is None:
        return out
    parents, tops = np.array(chosen.rig.parents), np.unique(chosen.anchors[chosen.anchors >= 0])
    rotations, above = materialize(clip.joint_rot), np.maximum(parents[tops], 0)
    frames = accumulate(chosen.rig.parents, rotations, quaternion.multiply, above)
    # In its parent's frame it is the same angle, about the axis as the parent sees it.
    axes = planes.where(
        (tops == 0)[:, None], turn[1:], quaternion.rotate(quaternion.conjugate(frames), turn[1:])
    )
    turned = quaternion.multiply((turn[0], *axes), planes.take(rotations, tops, axis=0))
    return out.replace(joint_rot=planes.with_rows(rotations, tops.tolist(), in_one_kernel(turned)))


def scaled_parts(clip: WorkingClip, factor: Scalar, chosen: Selection) -> WorkingClip:
    """Scale the parts' positions, and their bones with them."""
    out, rig = mapped_parts(clip, lambda x: planes.scale(x, factor), chosen), chosen.rig
    if rig.offsets is None and clip.joint_trans is None:
        return out
    parents = np.array(rig.bone_parents)
    factors = jnp.where((parents >= 0) & (chosen.anchors[parents] >= 0), factor, 1)[:, None]
    joints, tips = factors[: rig.num_joints], factors[rig.num_joints :]
    if rig.offsets is not None:
        rig = rig.replace(
            offsets=rig.offsets * joints.astype(rig.offsets.dtype),
            end_site_offsets=rig.end_site_offsets * tips.astype(rig.end_site_offsets.dtype),
        )
    translations = clip.joint_trans and planes.scale(clip.joint_trans, joints)
    return out.replace(skeleton=rig, joint_trans=translations)


def mapped_parts(clip: WorkingClip, linear: Linear, chosen: Selection) -> WorkingClip:
    """Apply a linear map to the parts' positions. A part stays while its anchor is missing."""
    shifts = {name: _shifts(clip, name, linear, chosen) for name in clip.positions}
    out = clip.replace(**{name: planes.add(clip.positions[name], x) for name, x in shifts.items()})
    if chosen.anchors[0] <= 0 or not shifts:
        return out
    # Joint 0 is a hand that moved with its arm, or a face that moved with the head.
    own = tuple(x[:1] for x in next(iter(shifts.values())))
    out = out.replace(root_pos=planes.add(clip.root_pos, own))
    if resolve.centering(clip.position_centering, chosen.caller) == "skeleton":
        return out.replace(**{name: planes.subtract(x, own) for name, x in out.positions.items()})
    return recentered_after(out, clip)


def _shifts(clip: WorkingClip, stream: str, linear: Linear, chosen: Selection) -> Planes:
    points, rig, anchors = clip.positions[stream], chosen.rig, chosen.anchors
    if stream == "node_pos":
        anchors = anchors[node_joints(rig, rig.num_joints, rig.num_nodes)]
        anchors = np.where(anchors >= 0, np.array(rig.bone_nodes)[anchors], -1)
    known, rows = known_rows(clip, stream), np.flatnonzero(anchors >= 0)
    own, pivots = (planes.take(points, x, axis=0) for x in (rows, anchors[rows]))
    reach = zero_unless(known[rows] & known[anchors[rows]], planes.subtract(own, pivots))
    return spread(planes.subtract(linear(reach), reach), anchors >= 0)


def spread(values: Planes, members: Array, fill: Sequence[float] = (0, 0, 0)) -> Planes:
    """Planes with a row of `values` for each of the `members`, and `fill` in the other rows."""
    rows = planes.take(in_one_kernel(values), np.maximum(members.cumsum() - 1, 0), axis=0)
    return tuple(jnp.where(members[:, None], x, y) for x, y in zip(rows, fill, strict=False))


def joints_in(clip: WorkingClip, parts: Parts, caller: str) -> np.ndarray:
    """(J,) True for the joints of any of the `parts`."""
    rig = resolve.rig(clip.skeleton, f"{caller}, with parts=,")
    return np.any([part_joints(rig, name) for name in part_names(parts)], axis=0)

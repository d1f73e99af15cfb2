"""Hanging a rig's feet from its shins, where the file has them beside the legs.

In an IK rig the foot is the handle that the leg reaches for, and so it hangs from the root. Noise,
planting and retargeting all need a leg that carries its foot.
"""

import functools

import numpy as np

from mocax.io.bind_pose import BindPose
from mocax.kinematics.positions import forward_kinematics
from mocax.kinematics.selection import with_parents
from mocax.motion.arrays import MotionArrays
from mocax.skeleton.parts import ANKLE, Body, limb_roots, named_parts, norm
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.symmetry import SIDES, pairs_by_name
from mocax.skeleton.tree import ancestors, depth_first, named_side


def with_feet_on_shins(
    clip: MotionArrays, pose: BindPose | None, like: Skeleton | None
) -> MotionArrays:
    """The same poses, with any loose feet on the legs. They stay loose if they are so in `like`."""
    rig = clip.skeleton
    assert rig is not None
    loose = _loose_feet(rig.joint_names, rig.parents)
    if not loose or (like and _loose_feet(like.joint_names, like.parents)):
        return clip
    places = np.asarray(forward_kinematics(clip[:1]))[0] if pose is None else pose.places
    is_skinned = None if pose is None else pose.is_skinned
    parents = list(rig.parents)
    for leg, handles in loose:
        foot = _foot_among(handles, rig, is_skinned)
        if foot is None or (shin := _shin_in(leg, places, places[foot])) is None:
            return clip
        parents[foot] = shin
    return with_parents(clip, parents)


@functools.lru_cache(maxsize=64)
def _loose_feet(
    names: tuple[str, ...], parents: tuple[int, ...]
) -> list[tuple[list[int], list[int]]]:
    """For each side, a leg with no foot, and the joints elsewhere that are named as its foot."""
    body, parts = Body(names, parents), named_parts(names, parents, pairs_by_name(names, parents))
    ankles = {x for x, name in enumerate(body.bare_names) if ANKLE.search(name.lower())}
    found = []
    for side in SIDES:
        tops = [x for x in limb_roots(body, parts, f"{side}_leg") if x not in ankles]
        legs = [body.chain(top) for top in tops if len(body.chain(top)) > 1]
        feet = sorted(x for x in ankles if named_side(body.bare_names[x]) == side)
        if len(legs) != 1 or not feet or ankles & {*depth_first(parents, legs[0][0])}:
            return []
        found.append((legs[0], [x for x in feet if x not in ancestors(parents, legs[0][0])]))
    return found


def _foot_among(handles: list[int], rig: Skeleton, is_skinned: np.ndarray | None) -> int | None:
    """The topmost that moves a mesh or, without one, that is not named as a control."""
    controls = Body(rig.joint_names, rig.parents).controls
    feet = [x for x in handles if (x not in controls if is_skinned is None else is_skinned[x])]
    return min(feet, key=lambda x: len([*ancestors(rig.parents, x)]), default=None)


def _shin_in(leg: list[int], places: np.ndarray, ankle: np.ndarray) -> int | None:
    """The leg's last joint that is well above the ankle, if the leg is long enough to reach it."""
    gaps = norm(places[leg] - ankle)
    last = np.flatnonzero(gaps >= 0.25 * gaps[0]).max()
    return leg[last] if gaps[last] < 3 * norm(places[leg[last]] - places[leg[0]]) else None

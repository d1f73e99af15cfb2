"""Taking a `pybvh.Bvh` wherever a skeleton is asked for."""

from typing import TYPE_CHECKING

from mocax.skeleton.skeleton import Skeleton

if TYPE_CHECKING:
    from pybvh import Bvh


def as_skeleton(rig: "Skeleton | Bvh") -> Skeleton:
    from mocax.motion.interchange import skeleton_of_bvh

    return rig if isinstance(rig, Skeleton) else skeleton_of_bvh(rig)

"""Keeping a clip's positions true once its rotations or its first frame have changed."""

import functools

import jax

from mocax.kinematics.forward import place, pose
from mocax.motion import resolve
from mocax.motion.resolve import RigKeywords
from mocax.motion.working import WorkingClip
from mocax.rig.axes import Axis
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.skeleton.skeleton import Skeleton


def rig_of(clip: WorkingClip, given: RigKeywords) -> Skeleton | None:
    return given.get("fk_topology") or clip.skeleton


def centering_axis(clip: WorkingClip, given: RigKeywords) -> Axis | None:
    """The up axis, if the positions are centred on the first frame and so need it."""
    if not clip.positions or clip.position_centering != "first":
        return None
    return resolve.up_axis(given.get("world_up"), rig_of(clip, given), "world_up")


def can_pose(clip: WorkingClip, given: RigKeywords) -> bool:
    rig = rig_of(clip, given)
    has_bones = rig is not None and rig.offsets is not None
    return has_bones and clip.joint_rot is not None and clip.position_centering is not None


def posed(clip: WorkingClip, given: RigKeywords, caller: str) -> WorkingClip:
    """`clip` with any positions derived again from its rotations."""
    if not clip.positions:
        return clip
    rig = resolve.bones(rig_of(clip, given), caller)
    centering = resolve.centering(clip.position_centering, caller)
    return _posed(clip, rig, centering, centering_axis(clip, given))


def settled(clip: WorkingClip, before: WorkingClip, given: RigKeywords) -> WorkingClip:
    """A clip made of blends of the frames `before`. Blended positions would shorten its bones."""
    return (
        posed(clip, given, "this step") if can_pose(clip, given) else restarted(clip, before, given)
    )


def restarted(clip: WorkingClip, before: WorkingClip, given: RigKeywords) -> WorkingClip:
    """Positions that were centred on the first frame `before`, centred on the clip's own."""
    if (up := centering_axis(clip, given)) is None:
        return clip
    shift = planes.subtract(start_on_ground(before, up), start_on_ground(clip, up))
    return clip.replace(**{name: planes.add(x, shift) for name, x in clip.positions.items()})


def start_on_ground(clip: WorkingClip, up: Axis) -> Planes:
    return tuple(x[:, :1] * float(dim != up.dim) for dim, x in enumerate(clip.root_pos))


@functools.partial(jax.jit, static_argnames=("centering", "up"))
def _posed(clip: WorkingClip, rig: Skeleton, centering: str, up: Axis | None) -> WorkingClip:
    relative = pose(clip, rig, list(clip.positions))
    return clip.replace(
        **{name: place(x, clip.root_pos, centering, up) for name, x in relative.items()}
    )

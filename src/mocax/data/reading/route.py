"""Taking one file's body to the rig that its folder is pooled onto."""

from typing import NamedTuple

from mocax.data.reading.floor import on_the_floor
from mocax.data.reading.target import Target
from mocax.inference.mirror import with_world_up
from mocax.io.extract import on_hierarchy
from mocax.io.recording import Recording, body_of
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.retargeting.retargeter import Retargeter
from mocax.skeleton.skeleton import Skeleton


class Route(NamedTuple):
    """How a file gets onto the target.

    Attributes:
        label: The name of the file's own rig.
        skeleton: That rig, whose root, joint order, pairs and feet the file takes.
        up: The file's up axis.
        is_floor_at_zero: Whether a file of this rig stands on a floor at height 0.
        digest: It changes with the target, the joint map and the files that showed the rig.
        shows_up: False if `up` is only that of the rig's other files.
    """

    label: str
    skeleton: Skeleton
    up: str
    retargeter: Retargeter
    target: Target
    is_floor_at_zero: bool
    digest: str
    shows_up: bool = True

    def followed(self, body: MotionArrays, *, find_floor: bool) -> tuple[MotionArrays, float]:
        """A clip from `source_body` on the target, and any height that it was found to keep."""
        clip = retargeted(body, self.retargeter, self.target)
        if not find_floor:
            return clip, 0.0
        return on_the_floor(clip, is_floor_at_zero=self.is_floor_at_zero)


def retargeted(body: MotionArrays, retargeter: Retargeter, target: Target) -> MotionArrays:
    """In float64 quaternions."""
    body = body if body.joint_rot is None else convert_arrays(body, to_repr="quat")
    return target.served(retargeter(body))


def source_body(
    recording: Recording, root: str | int | None, rig: Skeleton, up: str | None
) -> MotionArrays:
    """The recorded body on `rig`, with its own bones and with the up axis `up`."""
    clip = on_hierarchy(body_of(recording, root, rig), rig)
    assert clip.skeleton is not None
    return clip if up is None else clip.replace(skeleton=with_world_up(clip.skeleton, up))

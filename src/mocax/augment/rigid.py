"""Moving a whole clip rigidly."""

from mocax.base.arrays import Array, Scalar, jit_unless_numpy, namespace
from mocax.base.backend import materialize
from mocax.kinematics.forward import place
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.rig.axes import Axis
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.rotations.turns import Turn


@jit_unless_numpy("up")
def turn_about(clip: WorkingClip, angle: Scalar, up: Axis) -> WorkingClip:
    """Turn the clip about the up axis through the origin."""
    turn = Turn.by(namespace(clip).asarray(angle, clip.dtype) * up.sign, up.dim)
    places = {"root_pos": clip.root_pos, **clip.positions}
    changes = {name: turn.apply(vectors) for name, vectors in places.items()}
    if clip.joint_rot is not None:
        changes["joint_rot"] = turn.apply_to_root(materialize(clip.joint_rot))
    return clip.replace(**changes)


def move(clip: WorkingClip, shift: Planes, up: Axis | None, caller: str) -> WorkingClip:
    """Move the body by `shift`, one offset or one a frame. Only "first" centring needs `up`."""
    moved = {"root_pos": planes.add(clip.root_pos, shift)}
    if clip.positions:
        centering = resolve.centering(clip.position_centering, caller)
        moved |= {name: place(x, shift, centering, up) for name, x in clip.positions.items()}
    return clip.replace(**moved)


def as_shift(vector: Array, clip: WorkingClip) -> Planes:
    """A (3,) offset as planes that broadcast against the clip's."""
    return tuple(vector.astype(clip.dtype).reshape(3, 1, 1))

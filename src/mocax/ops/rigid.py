"""Moving, turning, stretching and reflecting a whole clip, along with its tracks."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from mocax.base.arrays import Array, Scalar, jit_unless_numpy, namespace
from mocax.base.backend import materialize
from mocax.base.checks import check_choice
from mocax.motion import resolve
from mocax.motion.tracks import CAMERA, KINDS, UNDECLARED, Track
from mocax.motion.validation import joint_count
from mocax.motion.working import WorkingClip
from mocax.ops.centering import centering_axis, on_ground, place
from mocax.ops.scenes import of_lead
from mocax.rotations import planes, quaternion
from mocax.rotations.encoding import SIXD
from mocax.rotations.planes import Planes
from mocax.rotations.turns import Turn
from mocax.skeleton.axes import Axis
from mocax.skeleton.landmarks import foot_joints

Linear = Callable[[Planes], Planes]


def move(clip: WorkingClip, shift: Planes, caller: str) -> WorkingClip:
    """Move the body and its points by `shift`, one offset or one for each frame."""
    moved = {"root_pos": planes.add(clip.root_pos, shift)}
    if clip.positions:
        centering, up = resolve.centering(clip.position_centering, caller), centering_axis(clip)
        moved |= {name: place(x, shift, centering, up, clip) for name, x in clip.positions.items()}
    return map_tracks(clip, point=functools.partial(planes.add, shift)).replace(**moved)


@jit_unless_numpy("up")
def turn_about(clip: WorkingClip, angle: Scalar, up: Axis) -> WorkingClip:
    """Turn the clip about the up axis through the origin. It is far cheaper than `rotated`."""
    turn = Turn.by(namespace(clip).asarray(angle, clip.dtype) * up.sign, up.dim)
    quat = tuple(x.reshape(1, 1) for x in turn.quat) if clip.tracks else ()
    out = _linear(clip, turn.apply, functools.partial(quaternion.multiply, quat))
    if clip.stored_rot is not None:
        return out.replace(stored_rot=_with_turned_root(clip, turn))
    if clip.joint_rot is None:
        return out
    return out.replace(joint_rot=turn.apply_to_root(materialize(clip.joint_rot)))


def _with_turned_root(clip: WorkingClip, turn: Turn) -> Array:
    """The stored 6D rotations, of which only the root's is computed anew."""
    assert clip.stored_rot is not None
    assert clip.can_keep_sixd
    stored, is_root = clip.stored_rot, np.arange(clip.num_joints)[None, :, None] == 0
    root = clip.replace(stored_rot=stored[:, :1]).decoded(SIXD).joint_rot
    assert root is not None
    turned = materialize(planes.join(SIXD.encode(turn.apply_to_root(root))))
    return namespace(turned).where(is_root, turned.astype(stored.dtype), clip.checked_sixd())


def rotated(clip: WorkingClip, turn: Planes, about: str) -> WorkingClip:
    """Turn the clip by a unit quaternion of (1, 1) planes, about the "origin" or the "body"."""
    rotate, multiply = (
        functools.partial(x, turn) for x in (quaternion.rotate, quaternion.multiply)
    )
    out = _about(clip, _linear(clip, rotate, multiply), rotate, about)
    if clip.joint_rot is None:
        return out
    return out.replace(joint_rot=quaternion.turn_root(turn, materialize(clip.joint_rot)))


def stretched(clip: WorkingClip, linear: Linear, about: str) -> WorkingClip:
    """Apply any linear map to a clip of positions alone."""
    if names := [name for name, track in clip.tracks.items() if track.kind == "rotation"]:
        raise ValueError(f"no rotation can express a stretch or a shear; drop the tracks {names}")
    return _about(clip, _linear(clip, linear, None), linear, about)


def mapped(clip: WorkingClip, linear: Linear) -> WorkingClip:
    """Apply a linear map about zero to a clip of world positions alone."""
    return _linear(clip, linear, None)


def scaled(clip: WorkingClip, factor: Scalar, about: str = "origin") -> WorkingClip:
    """Make the actor, the path and every length in the tracks `factor` times as large."""
    xp = namespace(clip, factor)
    grow = functools.partial(jax.tree.map, lambda x: x * xp.asarray(factor, x.dtype))
    out = _linear(clip, grow, None).replace(
        joint_trans=grow(clip.joint_trans), skeleton=grow(clip.skeleton)
    )
    return out if about == "origin" else _about(clip, out, grow, about)


def reflected(clip: WorkingClip, dim: int, partner: np.ndarray) -> WorkingClip:
    """The part of a mirror that needs no joint frames: the path, the tracks and the flag.

    The plane is normal to the axis `dim`, and each joint takes the place of its `partner`.
    """
    _refuse_undeclared(clip, "a value for each joint or foot", lambda x: _may_have_sides(clip, x))
    mirror = functools.partial(flip, dim=dim)
    # A rotation's axis is a pseudovector, so it is the other two components that change sign.
    out = _map_vectors(clip, mirror, lambda q: (q[0], *planes.scale(mirror(q[1:]), -1)))
    out = map_tracks(out, **{CAMERA: mirror})
    tracks = {name: _swap_sides(clip, track, partner) for name, track in out.tracks.items()}
    return out.replace(root_pos=mirror(clip.root_pos), tracks=tracks, mirrored=~clip.mirrored)


def flip(vectors: Planes, dim: int) -> Planes:
    return tuple(-x if i == dim else x for i, x in enumerate(vectors))


def as_shift(vector: Array, clip: WorkingClip) -> Planes:
    """An offset as planes that broadcast against the clip's."""
    return tuple(vector.astype(clip.dtype).reshape(-1, 1, 1))


def refuse_lifting_target(clip: WorkingClip, caller: str) -> None:
    """Raise if the clip has 3D positions that would no longer project onto its keypoints."""
    if names := [name for name, track in clip.tracks.items() if track.kind == CAMERA]:
        raise ValueError(
            f"{caller} would move the keypoints away from their 3D positions in {names}; "
            "change the clip or the camera before projecting, or drop the track"
        )


def _linear(clip: WorkingClip, linear: Linear, turn: Linear | None) -> WorkingClip:
    places = {name: linear(x) for name, x in {"root_pos": clip.root_pos, **clip.positions}.items()}
    return _map_vectors(clip, linear, turn).replace(**places)


def _about(before: WorkingClip, out: WorkingClip, linear: Linear, about: str) -> WorkingClip:
    """Finish a `linear` map, which took `before` to `out` about the origin of each stream."""
    check_choice("about", about, ("origin", "body"))
    xp, has_root = namespace(before), before.has_root.any()

    def start(points: Planes) -> Planes:
        return tuple(
            xp.where(has_root, x, 0) for x in before.at_start(tuple(x[:1] for x in points))
        )

    def way_back(points: Planes) -> Planes:
        pivot = of_lead(start(points), has_root)
        return planes.subtract(pivot, linear(pivot))

    if up := centering_axis(before):
        old, new = (on_ground(start(x.root_pos), up) for x in (before, out))
        shift = planes.subtract(linear(old), new)
        out = out.replace(**{name: planes.add(x, shift) for name, x in out.positions.items()})
    if about == "origin":
        return out
    # Where it is unknown how positions follow the path, each stream keeps its own root in place.
    unknown = {} if before.position_centering else before.positions
    moved = move(out.replace(**dict.fromkeys(unknown)), way_back(before.root_pos), "about='body'")
    return moved.replace(
        **{k: planes.add(out.positions[k], way_back(x)) for k, x in unknown.items()}
    )


def _map_vectors(clip: WorkingClip, linear: Linear, turn: Linear | None) -> WorkingClip:
    return map_tracks(clip, point=linear, vector=linear, joint_velocity=linear, rotation=turn)


def map_tracks(clip: WorkingClip, **by_kind: Linear | None) -> WorkingClip:
    """Apply to each track the function of planes that is given for its kind."""

    def apply(fn: Linear, values: Array) -> Array:
        rows = values.astype(clip.dtype).reshape(len(values), -1, values.shape[-1])
        return planes.join(fn(planes.split(rows))).reshape(*values.shape[:-1], -1)

    _refuse_undeclared(clip, "points, vectors or rotations", lambda x: _may_be_spatial(clip, x))
    functions = {name: by_kind.get(track.kind) for name, track in clip.tracks.items()}
    changed = {
        k: clip.tracks[k].map(functools.partial(apply, x)) for k, x in functions.items() if x
    }
    return clip.replace(tracks=clip.tracks | changed)


def _swap_sides(clip: WorkingClip, track: Track, partner: np.ndarray) -> Track:
    rows = KINDS[track.kind].rows
    if rows == "foot":
        feet = foot_joints(resolve.rig(clip.rig, "a 'foot' track"))
        if not {*partner[feet]} <= {*feet}:
            raise ValueError("a 'foot' track cannot be mirrored, because a foot has no partner")
        partner = np.array([feet.index(joint) for joint in partner[feet]], int)
    return track.map(lambda values: values[:, partner]) if rows else track


def _refuse_undeclared(clip: WorkingClip, what: str, may_be: Callable[[Track], bool]) -> None:
    for name, track in clip.tracks.items():
        if track.kind == UNDECLARED and track.values.ndim > 1 and may_be(track):
            raise ValueError(
                f"the channel {name!r}, with rows of shape {track.values.shape[1:]}, may hold "
                f"{what}, which this step would leave behind. Declare it with kind=, such as "
                "'point' or 'joint', or 'signal' if it has nothing to do with space"
            )


def _may_be_spatial(clip: WorkingClip, track: Track) -> bool:
    flat = [clip.dims * count for count in _vertex_counts(clip)]
    return track.is_float and track.values.shape[-1] in (clip.dims, 3, 4, 6, 9, *flat)


def _may_have_sides(clip: WorkingClip, track: Track) -> bool:
    feet = len(foot_joints(clip.rig)) if clip.rig else 0
    return track.values.shape[1] in (*_vertex_counts(clip), feet, 2 * bool(feet))


def _vertex_counts(clip: WorkingClip) -> set[int]:
    return {joint_count(clip), clip.rig.num_nodes if clip.rig else 0} - {0, 1}

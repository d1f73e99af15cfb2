"""Moving a clip or a scene in space, with its centring and its tracks."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base import backend
from mocax.base.arrays import Array, Flag, Scalar, compute_dtype, jit_unless_numpy, namespace
from mocax.base.backend import materialize
from mocax.base.checks import check_choice
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.tracks import CAMERA, CONFIDENCE, KINDS, UNDECLARED, Track
from mocax.motion.validation import joint_count
from mocax.motion.working import WorkingClip, filled, first_known, is_ever_known
from mocax.rotations import planes, quaternion
from mocax.rotations.encoding import SIXD
from mocax.rotations.planes import Planes
from mocax.rotations.quaternion import Turn
from mocax.skeleton.axes import Axis
from mocax.skeleton.lookups import center_joints, foot_joints

# --- Keeping positions in the frame that a clip's `position_centering` names.

C = TypeVar("C", MotionArrays, WorkingClip)


class Start(NamedTuple):
    """The root's (3,) position in the first frame that has one, and whether any frame does."""

    place: Array
    is_known: Flag


def root_start(clip: MotionArrays | WorkingClip) -> Start:
    xp = namespace(clip.root_pos, clip.length, *clip.tracks.values())
    if isinstance(clip, WorkingClip):
        path, has_root = xp.concatenate(clip.root_pos).T, clip.has_root
    else:
        path = clip.root_pos.astype(compute_dtype(clip.root_pos))
        has_root = clip.mask & ~xp.isnan(path).any(axis=1)
        if CONFIDENCE in clip.tracks:
            has_root = has_root & (clip.track(CONFIDENCE)[:, 0] > 0)
    return Start(first_known(path, has_root, 0)[0], is_ever_known(has_root))


def has_loose_root(clip: MotionArrays | WorkingClip) -> bool:
    """Whether the clip holds world keypoints whose joint 0 is only a hand or a face."""
    has_points = clip.joint_pos is not None and clip.position_centering == "world"
    return has_points and clip.skeleton is not None and bool(center_joints(clip.skeleton))


def body_path(clip: WorkingClip) -> WorkingClip:
    """A clip whose root says where the body is, for `root_start` and the like.

    That is `clip` itself, unless its root is loose. It is then the middle of the `center_joints`
    that are known in each frame, and NaN if none is.
    """
    if not has_loose_root(clip):
        return clip
    assert clip.skeleton is not None
    xp, rows = namespace(clip), center_joints(clip.skeleton)
    points = planes.take(clip.positions["joint_pos"], rows, axis=0)
    known = ~xp.isnan(planes.total(points))
    if CONFIDENCE in clip.tracks:
        known = known & (clip.tracks[CONFIDENCE].values[:, np.array(rows)].T > 0)
    count = known.sum(axis=0, keepdims=True, dtype=clip.dtype)
    sums = (xp.where(known, x, 0).sum(axis=0, keepdims=True) for x in points)
    path = tuple(xp.where(count > 0, x / xp.maximum(count, 1), np.nan) for x in sums)
    return clip.replace(root_pos=path, tracks={})


def ground_shift(old: Start, new: Start, up: Axis) -> Array:
    """(3,) what to add to positions that are centred on `old` to centre them on `new`.

    It is zero if the root is missing throughout, which leaves the other joints where they were.
    """
    is_moved = (up.vector == 0) & old.is_known & new.is_known
    return namespace(old, new).where(is_moved, old.place.astype(new.place.dtype) - new.place, 0)


def recentered(clip: C, old: Start, up: Axis | None) -> C:
    """A clip whose "first" positions were centred on `old`, centred on its own start.

    `up` is None for a clip with any other centring, which stays as it is.
    """
    if up is None:
        return clip
    shift = ground_shift(old, root_start(clip), up)
    if isinstance(clip, WorkingClip):
        column = tuple(shift.reshape(3, 1, 1))
        return clip.replace(**{name: planes.add(x, column) for name, x in clip.positions.items()})
    names = sorted(clip.streams.keys() & {"joint_pos", "node_pos"})
    moved = {name: shifted(clip.streams[name], shift) for name in names}
    return filled(clip._unchecked_replace(**moved))


def recentered_after(clip: WorkingClip, before: WorkingClip) -> WorkingClip:
    """Centre any "first" positions on the clip's new start, given the clip `before` a change."""
    up = centering_axis(clip)
    return clip if up is None else recentered(clip, root_start(before), up)


def centering_axis(clip: MotionArrays | WorkingClip, world_up: str | None = None) -> Axis | None:
    """The up axis, if the positions are centred on the first frame and so need it."""
    if clip.position_centering != "first" or (clip.joint_pos is None and clip.node_pos is None):
        return None
    if isinstance(clip, WorkingClip) and world_up is None:
        return clip.up_axis()
    return resolve.up_axis(world_up, clip.skeleton, "world_up")


def shifted(points: Array, shift: Array) -> Array:
    """(F, ..., 3) `points` moved by the (3,) `shift`, in their own dtype."""
    wide = compute_dtype(points, shift)
    step = shift.astype(wide).reshape((1,) * (points.ndim - 1) + (-1,))
    return (points.astype(wide) + step).astype(points.dtype)


def place(
    points: Planes, path: Planes, centering: str, up: Axis | None, clip: WorkingClip
) -> Planes:
    """Add the root's `path` to `points`, as far as the `centering` lets them follow it.

    Only "first" needs `up`, and `clip` to say in which frame it starts. This is linear, so it also
    carries a change of path over to positions.
    """
    if centering == "skeleton":
        return points
    if centering == "first":
        assert up is not None
        path = planes.subtract(path, on_ground(clip.at_start(path), up))
    return planes.add(points, path)


def on_ground(point: Planes, up: Axis) -> Planes:
    return tuple(np.zeros((1, 1), x.dtype) if dim == up.dim else x for dim, x in enumerate(point))


# --- Running a function of one clip on everyone in a scene, and what they then share.

T = TypeVar("T")

_PEOPLE = "mocax_people"


def over_people(fn: Callable[..., T], *by_person: Any) -> T:
    """`vmap(fn)` over a scene's people, in which `personal_key` and `of_lead` know of the scene."""
    return jax.vmap(fn, axis_name=_PEOPLE)(*by_person)


def personal_key(key: jax.Array) -> jax.Array:
    """In a scene, another key for each person. Elsewhere, `key` itself."""
    person = _person()
    return key if person is None else backend.fold_in(key, person.astype(np.uint32))


def of_lead(value: T, is_present: Flag) -> T:
    """In a scene, the `value` of the first person who `is_present`. Elsewhere, `value` itself.

    One origin or pivot for everyone keeps the distances between them.
    """
    if namespace(value, is_present) is np or (person := _person()) is None:
        return value
    count = jax.lax.axis_size(_PEOPLE)
    rank = jnp.where(is_present, person, count + person)
    is_lead = rank == jax.lax.pmin(rank, _PEOPLE)
    return jax.lax.psum(jax.tree.map(lambda x: jnp.where(is_lead, x, 0), value), _PEOPLE)


def of_everyone(value: Array) -> Array:
    """In a scene, each person's `value` along a new first axis. Elsewhere that axis has size 1."""
    if namespace(value) is np or _person() is None:
        return value[None]
    return jax.lax.all_gather(value, _PEOPLE)


def own_entry(by_person: Array) -> Array:
    """In a scene, this person's entry along the first axis. Elsewhere, the only one."""
    person = None if namespace(by_person) is np else _person()
    return by_person[0 if person is None else person]


def _person() -> Array | None:
    try:
        return jax.lax.axis_index(_PEOPLE)
    except NameError:
        return None


# --- Moving, turning, stretching and reflecting a whole clip, along with its tracks.

Linear = Callable[[Planes], Planes]


def move(clip: WorkingClip, shift: Planes, caller: str) -> WorkingClip:
    """Move the body and its points by `shift`, one offset or one for each frame."""
    moved = {"root_pos": planes.add(clip.root_pos, shift)}
    if clip.positions:
        centering, up = resolve.centering(clip.position_centering, caller), centering_axis(clip)
        moved |= {name: place(x, shift, centering, up, clip) for name, x in clip.positions.items()}
    return map_tracks(clip, point=functools.partial(planes.add, shift)).replace(**moved)


@jit_unless_numpy("up", "about")
def turn_about(clip: WorkingClip, angle: Scalar, up: Axis, about: str = "origin") -> WorkingClip:
    """Turn the clip about a vertical line. It is far cheaper than `rotated`."""
    turn = Turn.by(namespace(clip).asarray(angle, clip.dtype) * up.sign, up.dim)
    quat = tuple(x.reshape(1, 1) for x in turn.quat) if clip.tracks else ()
    out = _linear(clip, turn.apply, functools.partial(quaternion.multiply, quat))
    out = out if about == "origin" else _about(clip, out, turn.apply, about)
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
    out = with_lengths_scaled(_linear(clip, grow, None), factor).replace(
        joint_trans=grow(clip.joint_trans), skeleton=grow(clip.skeleton)
    )
    return out if about == "origin" else _about(clip, out, grow, about)


def with_lengths_scaled(clip: WorkingClip, factor: Scalar) -> WorkingClip:
    def grow(values: Array) -> Array:
        return values.astype(clip.dtype) * namespace(factor).asarray(factor, clip.dtype).reshape(())

    lengths = {name: x.map(grow) for name, x in clip.tracks.items() if x.kind == "length"}
    return clip.replace(tracks=clip.tracks | lengths)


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
    body = body_path(before)
    xp, has_root = namespace(before), is_ever_known(body.has_root)

    def start(points: Planes) -> Planes:
        return tuple(xp.where(has_root, x, 0) for x in body.at_start(tuple(x[:1] for x in points)))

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
    moved = move(out.replace(**dict.fromkeys(unknown)), way_back(body.root_pos), "about='body'")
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
        feet = foot_joints(resolve.rig(clip.skeleton, "a 'foot' track"))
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
    feet = len(foot_joints(clip.skeleton)) if clip.skeleton else 0
    return track.values.shape[1] in (*_vertex_counts(clip), feet, 2 * bool(feet))


def _vertex_counts(clip: WorkingClip) -> set[int]:
    return {joint_count(clip), clip.skeleton.num_nodes if clip.skeleton else 0} - {0, 1}

"""Computing each stream from a clip, along with which of its values are known."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from mocax.base.arrays import Array, Scalar, jit_unless_numpy, namespace
from mocax.base.backend import materialize
from mocax.base.checks import POSITIVE, check_scalar
from mocax.features import humanml3d
from mocax.features.humanml3d import Block
from mocax.features.layouts import HUMANML3D, VOCABULARY, track_name
from mocax.features.track_frames import BODY_FRAMES, BodyFrame
from mocax.kinematics import contacts
from mocax.kinematics.origin import Heading, find_heading
from mocax.kinematics.positions import (
    Positions,
    accumulate,
    between,
    find_positions,
    known_joint_positions,
    posing_encoding,
)
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, per_person
from mocax.motion.tracks import CAMERA, CONFIDENCE, KINDS, PRESENT, RESERVED_KINDS, Track
from mocax.motion.working import (
    WorkingClip,
    enter,
    hold_last_frame,
    is_ever_known,
    nan_unless,
    node_joints,
    zero_padding,
)
from mocax.ops.missing import known_joints
from mocax.ops.space import body_path, has_loose_root, on_ground
from mocax.rotations import encoding, planes, quaternion
from mocax.rotations.planes import Planes, wrap, zero_unless
from mocax.rotations.quaternion import Turn
from mocax.skeleton.axes import left_and_forward
from mocax.skeleton.lookups import foot_joints, linked_parents
from mocax.skeleton.skeleton import parents_of_nodes

# --- Telling a clip's missing joints, which are packed as zero, from its errors, which stay NaN.


class Gaps:
    """Which values of a clip are known, as flags of shape (vertices, frames).

    `rotations` is the clip's (F, J, C) `joint_rot`, if it has one.
    """

    def __init__(self, clip: WorkingClip, rotations: Array | None) -> None:
        self._clip, self._rotations, self._xp = clip, rotations, namespace(clip)

    @cached_property
    def known_joints(self) -> Array:
        """(J, F) False where the confidence is zero or the position is NaN."""
        known = self._measured
        if self._clip.positions and self._rotations is not None:
            is_below_root = np.arange(len(known))[:, None] > 0
            known = known | (self._has_bad_rotation & is_below_root & self._is_confident)
        return materialize(known) if self._clip.positions else known

    @cached_property
    def known_root(self) -> Array:
        """(1, F) the first row of `known_joints`, without the others where it can be had so."""
        return self.known_joints[:1] if self._clip.positions else self._clip.has_root[None]

    @cached_property
    def known_nodes(self) -> Array:
        """(N, F) the same for the nodes of `node_pos`. An end site may be missing on its own."""
        nodes, joints, rig = self._clip.node_pos, self.known_joints, self._clip.skeleton
        assert nodes is not None
        is_number = ~self._xp.isnan(planes.total(nodes)) | self._has_bad_rotation
        if rig is None and len(is_number) != len(joints):
            return is_number
        return is_number & joints[node_joints(rig, len(joints), len(is_number))]

    def known_positions(self, stream: str) -> Array:
        """(V, F) where the positions that `find_positions` gives for `stream` are known."""
        clip, rig = self._clip, self._clip.skeleton
        if stream == "joint_pos":
            return known_joint_positions(clip, rig, self.known_joints)
        if clip.node_pos is not None:
            return self.known_nodes
        assert rig is not None
        joints = known_joint_positions(clip, rig, self.known_joints, by_kinematics=True)
        return joints[node_joints(rig, rig.num_joints, rig.num_nodes)]

    @property
    def present(self) -> Array:
        """(F,) False in the frames that this person is absent from."""
        track = self._clip.tracks.get(PRESENT)
        return track.values if track else self._xp.ones(self._clip.frame_count, bool)

    @property
    def confidence(self) -> Array:
        """(F, J) the clip's own, or else ones; and zero wherever a joint is missing."""
        known, track = self.known_joints.T, self._clip.tracks.get(CONFIDENCE)
        values = self._xp.where(known, track.values, 0) if track else known
        return values.astype(self._clip.dtype)

    @property
    def is_valid(self) -> Array:
        """False for a clip with a bad length, and for one that a bad value turned wholly NaN."""
        clip = self._clip
        by_frame: Any = self.known_joints.any(axis=0) if clip.positions else clip.has_root
        has_value = is_ever_known(by_frame)
        if not clip.positions and self._rotations is not None:
            has_value = has_value | ~self._xp.isnan(self._rotations[0]).all()
        return clip.valid & (has_value | ~self._is_confident.any())

    def marked(self, clip: WorkingClip) -> WorkingClip:
        """`clip`, with zero confidence in every gap and a root that is zero where it is missing."""
        root = tuple(self._xp.where(self.known_root, x, 0) for x in clip.root_pos)
        confidence = Track(self.confidence, "joint")
        return clip.replace(root_pos=root, tracks=clip.tracks | {CONFIDENCE: confidence})

    @cached_property
    def _measured(self) -> Array:
        return known_joints(self._clip)

    @property
    def _is_confident(self) -> Array:
        return np.ones((1, 1), bool) if self._clip.known is None else self._clip.known

    @cached_property
    def _has_bad_rotation(self) -> Array:
        """(1, F) True where a known joint has a NaN rotation, which explains any NaN positions."""
        if self._rotations is None:
            return np.zeros((1, 1), bool)
        # A step spreads NaN over all of a rotation's channels, so one of them tells.
        is_nan = hold_last_frame(self._xp.isnan(self._rotations[..., 0]), self._clip.length).T
        return self._xp.any(is_nan & self._measured, axis=0, keepdims=True)


# --- Computing each stream from a clip, along with which of its values are known.


class Derived(NamedTuple):
    """A stream with its frames first. The flags `known` have the leading axes of `values`."""

    values: Array
    known: Array

    @property
    def known_entries(self) -> Array:
        """`known`, with trailing axes so that it broadcasts against `values`."""
        return self.known.reshape(self.known.shape + (1,) * (self.values.ndim - self.known.ndim))

    def filled(self, value: float) -> Array:
        """The values, with `value` where they are not known."""
        return namespace(self).where(
            self.known_entries, self.values, np.asarray(value, self.values.dtype)
        )

    def zeroed(self) -> Self:
        return self._replace(values=self.filled(0))


class Vectors(NamedTuple):
    """Planes of shape (V, F), and (V, F) flags for the vectors that are known."""

    values: Planes
    known: Array

    def only_where(self, known: Array) -> Self:
        return self._replace(known=self.known & known)


class Derivation:
    """The streams of one clip. What several of them need, such as kinematics, is computed once.

    A value that needs a missing joint is not known. Padding frames hold anything.

    Args:
        centering: The frame of the positions and their differences.
        contact_limits: The greatest speed and height of a planted foot.
        work: The same clip in working form, if a pipeline has that already.
        anchor: A path to measure those positions from, such as another person's.
        track_frame: The frame of the spatial tracks. By default it is that of the positions.
    """

    def __init__(
        self,
        clip: MotionArrays,
        centering: str | None,
        contact_limits: tuple[Scalar, Scalar] = (contacts.MAX_SPEED, contacts.MAX_HEIGHT),
        work: WorkingClip | None = None,
        anchor: Vectors | None = None,
        track_frame: str | None = None,
    ) -> None:
        self._clip, self._centering, self._contact_limits = clip, centering, contact_limits
        self._given, self._anchor = work or enter(clip, None), anchor
        self._track_frame = track_frame
        self._found: dict[str, tuple[Positions, Array]] = {}
        self.gaps = Gaps(self._given, clip.joint_rot)

    def __call__(self, name: str) -> Derived:
        """(F, V, C); or (F, C) for the root's streams, and (F, K) for the contacts.

        All but the tracks are zero where they are not known.
        """
        if track := track_name(name):
            return self._track(track)
        if name == CONFIDENCE:
            return Derived(self.gaps.confidence, self.gaps.present)
        if name in HUMANML3D:
            return self._humanml3d_stream(name)
        space = VOCABULARY[name].space
        if is_carried(name, self._clip, None if self._anchor else self._centering):
            values = self._clip.streams[name].astype(self._given.dtype)
            if space == "root":
                return Derived(values, self.gaps.known_root[0]).zeroed()
            known = self.gaps.known_nodes if space == "node" else self.gaps.known_joints
            return Derived(values, known.T).zeroed()
        vectors, known = self.vectors(name)
        if space == "foot":
            return Derived(zero_unless(known, vectors)[0].T, known.T)
        joined = _joined(vectors, known)
        return Derived(joined[:, 0], known[0]) if space == "root" else Derived(joined, known.T)

    def vectors(self, name: str) -> Vectors:
        """A stream that is computed from positions, as planes. Padding repeats the last pose."""
        match name.split("_", 1):
            case ["foot", "contact"]:
                return self._contacts()
            case ["root" | "facing", _]:
                return self._facing(name)
            case ["world", "rot"]:
                rotations, known = self._world_rotations
                return Vectors(quaternion.make_positive(rotations), known)
            case ["world", "vel"]:
                return self._per_second(difference(self._points("joint", "world", name), 1), name)
            case ["world", "ang_vel"]:
                return self._per_second(_turns(self._world_rotations), name)
            case [space, "pos" | "vel" | "acc" as kind]:
                points = self._anchored(self._points(space, self._centering, name))
                return self._difference(points, ("pos", "vel", "acc").index(kind))
            case [space, "bone" | "bone_vel" as kind]:
                return self._difference(self._bones(space), int(kind == "bone_vel"))
        raise ValueError(f"this clip has no {name}; it carries {list(self._clip.streams)}")

    @cached_property
    def work(self) -> WorkingClip:
        """The clip with quaternions, and with its gaps marked in its confidence."""
        work = self.gaps.marked(self._given.decoded(posing_encoding(self._clip)))
        return work.replace(joint_rot=materialize(work.joint_rot))

    @cached_property
    def center(self) -> Vectors:
        """The root's path in the world, or what stands in for a loose root."""
        if has_loose_root(self._given):
            return center_of(self._given)
        return Vectors(self.work.root_pos, self.gaps.known_root)

    def _difference(self, vectors: Vectors, order: int) -> Vectors:
        places = self._given.places if self._given.is_excerpt else None
        if self._given.known is not None or self._given.positions:
            return difference(vectors, order, places)
        # Only the root can be missing, and one row of flags is far cheaper than one for each joint.
        values, known = difference(vectors._replace(known=vectors.known[:1]), order, places)
        return Vectors(values, namespace(known).broadcast_to(known, vectors.known.shape))

    def _steps(self, vectors: Vectors) -> Vectors:
        """Backward differences. Frame 0 repeats frame 1, so that steady motion is steady."""
        steps, known = difference(vectors, 1)
        has_own = _has_history(self._given.places, 1)
        *values, known = planes.where(has_own, (*steps, known), planes.next_frame((*steps, known)))
        return Vectors(tuple(values), known)

    def _per_second(self, steps: Vectors, caller: str) -> Vectors:
        """The mean rate of the steps to and from each frame. An end has only one of those."""
        if self._clip.fps is None:
            raise ValueError(f"{caller} needs the frame rate; set it with clip.replace(fps=)")
        xp, places = namespace(self._given), (self._given.places[None],)
        (elapsed,) = planes.subtract(planes.next_frame(places), planes.previous_frame(places))
        values, known = materialize(steps)
        onward = zero_unless(
            self._given.frames[None] < self._given.length - 1, planes.next_frame(values)
        )
        rates = planes.scale(planes.add(values, onward), self._clip.fps / xp.maximum(elapsed, 1))
        return Vectors(rates, known & planes.next_frame((known,))[0])

    @cached_property
    def _world_rotations(self) -> Vectors:
        rig, local = resolve.rig(self._clip.skeleton, "a world rotation"), self.work.joint_rot
        if local is None:
            raise ValueError(
                "world_rot and world_ang_vel need joint_rot, in a known representation"
            )
        known = known_joint_positions(self._given, rig, self.gaps.known_joints, by_kinematics=True)
        return Vectors(accumulate(rig.parents, local, quaternion.multiply), known)

    def _track(self, name: str) -> Derived:
        track, stored = self._given.tracks[name], self._stored_track(name)
        if self._track_frame in BODY_FRAMES and track.has_world_axes:
            return Derived(*self._body_frame.view(track.kind, *stored))
        if track.kind == "point" and self._track_frame != "world":
            return self._like_positions(stored, f"track:{name}")
        if track.is_cyclic:
            is_number = ~namespace(track).isnan(track.values)
            return Derived(track.values, stored.known_entries & is_number)
        return stored

    def _stored_track(self, name: str) -> Derived:
        track, gaps = self._given.tracks[name], self.gaps
        rows = None if name in RESERVED_KINDS else KINDS[track.kind].rows
        # A lifting target is wanted most where the keypoint is hidden.
        if track.kind in ("point", CAMERA):
            values = track.values.astype(self._given.dtype)
            is_number = ~namespace(values).isnan(values).any(axis=-1)
            return Derived(values, is_number & Derived(is_number, gaps.present).known_entries)
        if rows is None:
            return Derived(track.values, gaps.present)
        if rows == "joint":
            return Derived(track.values, gaps.known_joints.T)
        feet = np.array(foot_joints(resolve.rig(self._clip.skeleton, "a 'foot' track")), int)
        return Derived(track.values, gaps.known_joints[feet].T)

    def _like_positions(self, track: Derived, caller: str) -> Derived:
        work, shape = self.gaps.marked(self._given), track.values.shape
        world = Positions(planes.split(track.values.reshape(shape[0], -1, work.dims)), "world")
        known = track.known.reshape(shape[0], -1).T
        centered = self._centered(world, known, self._centering or "world", work, caller)
        points, known = self._anchored(centered)
        return Derived(planes.join(points).reshape(shape), known.T.reshape(shape[:-1]))

    @cached_property
    def _body_frame(self) -> BodyFrame:
        if self._track_frame == "humanml3d":
            return self._humanml3d[1]
        up = resolve.upright_rig(self._clip.skeleton, "the heading")[1]
        ground, unit = on_ground(self.center.values, up), np.ones((1, 1), self.work.dtype)
        has_root, has_heading = self.center.known, self._heading.is_known
        return BodyFrame(ground, self._unturn.quat, unit, has_root, has_heading)

    def _humanml3d_stream(self, name: str) -> Derived:
        (values, known), shape = self._humanml3d[0][name], HUMANML3D[name].shape or ()
        joined = _joined(values, known)
        return Derived(joined.reshape(len(joined), *shape), known.T if len(known) > 1 else known[0])

    @cached_property
    def _humanml3d(self) -> tuple[dict[str, Block], BodyFrame]:
        up = resolve.upright_rig(self._clip.skeleton, "humanml3d")[1]
        return humanml3d.clip_blocks(*self._points("joint", "world", "humanml3d"), self.work, up)

    def _contacts(self) -> Vectors:
        rig, up = resolve.upright_rig(self._clip.skeleton, "foot_contact")
        needs_tips = contacts.uses_end_sites(self.work, rig)
        world, known = self._points("node" if needs_tips else "joint", "world", "foot_contact")
        if needs_tips:
            rows = np.array(rig.bone_nodes)
            world, known = planes.take(world, rows, axis=0), known[rows]
        limits = self._contact_limits
        labels, known = contacts.known_contacts(self.work, world, known, rig, up, *limits)
        return Vectors((labels,), known)

    def _facing(self, name: str) -> Vectors:
        """The streams that are measured from the body's own heading and place."""
        up, work = resolve.upright_rig(self._clip.skeleton, name)[1], self.work
        root = self.center
        match name:
            case "root_height":
                return Vectors((up.component(root.values),), root.known)
            case "root_turn":
                (turn,), known = self._steps(
                    Vectors((self._heading.angle,), self._heading.is_known)
                )
                return Vectors((wrap(turn),), known)
            case "root_vel":
                step, known = self._unturned(self._steps(root))
                return Vectors(tuple(axis.component(step) for axis in left_and_forward(up)), known)
            case "facing_vel":
                return self._unturned(self._steps(self._points("joint", "world", name)))
            case "facing_pos":
                pose, known = self._unturned(self._points("joint", "skeleton", name))
                pose = tuple(x + root.values[i] if i == up.dim else x for i, x in enumerate(pose))
                return Vectors(pose, known & root.known)
        if work.joint_rot is None:
            raise ValueError(f"{name} needs joint_rot, in a known representation")
        sixd = encoding.quat_to_sixd(materialize(self._unturn.apply_to_root(work.joint_rot)))
        is_local = np.arange(work.num_joints)[:, None] > 0
        return Vectors(sixd, self.gaps.known_joints & (is_local | self._heading.is_known))

    @cached_property
    def _heading(self) -> Heading:
        rig, up = resolve.upright_rig(self._clip.skeleton, "the heading")
        joints, known = self._positions("joint")
        return materialize(find_heading(self.work, rig, up, joints.points, known))

    @cached_property
    def _unturn(self) -> Turn:
        up = resolve.upright_rig(self._clip.skeleton, "the heading")[1]
        return Turn.by(-up.sign * self._heading.angle, up.dim)

    def _unturned(self, vectors: Vectors) -> Vectors:
        return Vectors(self._unturn.apply(vectors.values), vectors.known & self._heading.is_known)

    def _positions(self, space: str) -> tuple[Positions, Array]:
        if space not in self._found:
            found = find_positions(self.work, self._clip.skeleton, f"{space}_pos")
            known = self.gaps.known_positions(f"{space}_pos")
            if self.work.positions:
                # A NaN would reach the gradients of the points that are known.
                found = found._replace(points=materialize(zero_unless(known, found.points)))
            self._found[space] = found, known
        return self._found[space]

    def _points(self, space: str, centering: str | None, caller: str) -> Vectors:
        centering = resolve.centering(centering, caller)
        return self._centered(*self._positions(space), centering, self.work, caller)

    def _centered(
        self, positions: Positions, known: Array, centering: str, work: WorkingClip, caller: str
    ) -> Vectors:
        if centering == "skeleton" and has_loose_root(work):
            path, has_center = self.center
            return Vectors(planes.subtract(positions.points, path), known & has_center)
        points = Vectors(positions.centered(centering, work, caller), known)
        needs_root = (positions.centering == "skeleton") != (centering == "skeleton")
        return points.only_where(self.gaps.known_root) if needs_root else points

    def _anchored(self, points: Vectors) -> Vectors:
        if self._anchor is None:
            return points
        path, known = self._anchor
        return Vectors(planes.subtract(points.values, path), points.known & known)

    def _bones(self, space: str) -> Vectors:
        rig = resolve.rig(self._clip.skeleton, f"{space}_bone")
        parents = linked_parents(rig) if space == "joint" else parents_of_nodes(rig)
        positions, known = self._positions(space)
        ends = range(len(parents))
        starts = [parents[x] if parents[x] >= 0 else x for x in ends]
        return Vectors(between(positions.points, starts, ends), known & known[np.array(starts)])


def center_of(clip: WorkingClip) -> Vectors:
    """Where the body is in each frame, or zero if that is not known."""
    body = body_path(clip)
    return Vectors(zero_unless(body.has_root[None], body.root_pos), body.has_root[None])


def _joined(vectors: Planes, known: Array) -> Array:
    """(F, V, C), zero where not `known`. No choice would vectorise in the kernel that joins."""
    return materialize(planes.join(zero_unless(known, vectors)))


def is_carried(name: str, clip: MotionArrays, centering: str | None) -> bool:
    """Whether the clip holds the stream just as it is wanted."""
    is_position = name in ("joint_pos", "node_pos")
    return name in clip.streams and (not is_position or centering == clip.position_centering)


def difference(vectors: Vectors, order: int, places: Array | None = None) -> Vectors:
    """Backward differences. The first `order` frames have too few before them, and are zero.

    Those of an excerpt are told by its `places`.
    """
    values, known = vectors
    for _ in range(order):
        values = materialize(values)
        values = planes.subtract(values, planes.previous_frame(values))
        known = materialize(known & planes.previous_frame((known,))[0])
    xp = namespace(values)
    places = xp.arange(values[0].shape[-1], dtype=np.float32) if places is None else places
    return Vectors(zero_unless(_has_history(places, order), values), known)


def _has_history(places: Array, frames: int) -> Array:
    """(1, F) whether that many frames come before each place, which may have been rounded down."""
    return places[None] > frames - 1e-3


def _turns(rotations: Vectors) -> Vectors:
    """The shortest rotation vector from the previous frame to each, in the world's axes."""
    (steps, known), before = difference(rotations, 1), planes.previous_frame(rotations.values)
    # By way of the difference, so that a joint that stands still gives exactly zero.
    w, *axis = quaternion.multiply(steps, quaternion.conjugate(before))
    return Vectors(encoding.quat_log(quaternion.make_positive((w + 1, *axis))), known)


def foot_contacts(
    clip: Motion,
    *,
    max_speed: Scalar = contacts.MAX_SPEED,
    max_height: Scalar = contacts.MAX_HEIGHT,
) -> Array:
    """Label the frames in which each foot joint is planted on the floor.

    A joint is planted if it is both slow and low. The limits are relative to the length of the leg,
    so the clip's unit and frame rate do not matter. The floor is found from the motion.

    Args:
        clip: A 3D clip or scene with `fps`, and a skeleton that knows its feet and its up axis.
        max_speed: The highest speed of a planted joint, in leg lengths a second.
        max_height: Its greatest height above the floor, in leg lengths.

    Returns:
        (F, K) floats for the K joints of `get_feet`, in that order: 1 where the joint is planted,
        0 where it is not and in the padding, and NaN where the label needs a missing joint. A scene
        gives (M, F, K).

    Raises:
        ValueError: If the frame rate, the feet or the up axis is unknown, or a limit is not
            positive.

    Example:
        >>> contacts = mocax.foot_contacts(mocax.samples.wave())
        >>> contacts.shape, bool(contacts.all())
        ((90, 4), True)
    """
    resolve.require_one(clip, "foot_contacts")
    resolve.require_dims(clip, 3, "foot_contacts")
    speed, speed_ok = check_scalar("max_speed", max_speed, POSITIVE)
    height, height_ok = check_scalar("max_height", max_height, POSITIVE)

    def labels(person: MotionArrays) -> Array:
        posing_encoding(person)
        return _contact_labels(person, (speed, height), speed_ok & height_ok)

    return per_person(labels, clip)


@jit_unless_numpy()
def _contact_labels(
    clip: MotionArrays, limits: tuple[Scalar, Scalar], valid: bool | Array
) -> Array:
    derive = Derivation(clip, None, limits)
    labels = zero_padding(derive("foot_contact").filled(np.nan), clip.mask)
    return nan_unless(labels, derive.gaps.is_valid & valid).astype(clip.root_pos.dtype)

"""`mocax.Retargeter` and `mocax.retarget`."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, is_traced, jit_unless_numpy, namespace
from mocax.base.checks import POSITIVE, check_key, check_scalar
from mocax.base.pytree import rows_of, stack_rows
from mocax.base.sharding import on_any_mesh
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import check_rotations
from mocax.motion.scene import Motion, Scene, is_batch, per_person
from mocax.motion.working import WorkingClip, enter, leave
from mocax.ops.space import over_people, personal_key
from mocax.retargeting.calibration import calibrate
from mocax.retargeting.fit import fit_rotations
from mocax.retargeting.keypoint_body import KeypointBody
from mocax.retargeting.observed import ObservedRig, observe_clips, observe_skeleton
from mocax.retargeting.plan import TransferPlan
from mocax.retargeting.robot.plan import RobotPlan
from mocax.retargeting.robot.stand_in import StandIn
from mocax.retargeting.transfer import path_scale, transfer, transfer_together
from mocax.rigging.mirror import with_world_up
from mocax.rigging.posture import STANDING_COSINE, body_up, rest_axes
from mocax.skeleton.axes import nearest_axis
from mocax.skeleton.compare import HIERARCHY, require_same_fields, require_same_frames
from mocax.skeleton.ready import READY_SKELETONS, SMPL_JOINT_COUNTS, ready_skeleton
from mocax.skeleton.skeleton import Skeleton, parts_of, require_skeleton


class HasSkeleton(Protocol):
    """Such as a `mocax.robots.Robot`."""

    skeleton: Skeleton


Rig: TypeAlias = str | Skeleton | Motion | HasSkeleton | Iterable[Skeleton | Motion]
Sample: TypeAlias = Skeleton | MotionArrays
M = TypeVar("M", MotionArrays, Scene)
JointNames = Mapping[str | int, str | int | None]


class Retargeter:
    """Retarget many clips from one rig to another.

    Building a retargeter analyses both rigs once, on the host. Calling it is then a pure function
    of a clip, which works under `jit`, `vmap` and `grad`, and as a step of a pipeline. A NumPy clip
    is processed with NumPy, so nothing is compiled.

    Args:
        source: The rig that the clips will have: a `Skeleton`, a clip, or a list or a batch of
            clips. Prefer clips, which show how the knees and elbows bend and how the feet stand.
        target: The rig to put the clips on, in any of the same forms, or a `Robot`. If it holds the
            bones of several actors, a call with a `key` draws one of them, and other calls use the
            first.
        joint_map: `{source joint: target joint}`, by name or index. Between humanoids it overrides
            entries of the automatic map, and a value of None leaves a source joint out. For other
            rigs it is required, and is the whole map.
        plant_feet: Whether to hold a foot still wherever it is planted in the source. This needs
            the clip's `fps`.
        keep_contacts: Whether hands and feet go on touching what they do in the source, as
            `mocax.keep_contacts` describes. It applies between humanoids, but not onto a robot.
        max_joint_speed: For a robot, the most radians a second that any hinge may turn. Faster
            moves are spread over the frames around them, and the clip keeps its length.

    Attributes:
        source: The source rig's skeleton.
        target: The skeleton of the results.

    Raises:
        ValueError: If a rig is not a humanoid and there is no `joint_map`, if the map is invalid,
            or if a rig is traced or has no bones.
        TypeError: If `source` or `target` is not a skeleton or a clip.

    Example:
        >>> to_smpl = mocax.Retargeter(clip, mocax.ready_skeleton("smpl22"))
        >>> to_smpl.joint_map["LeftForeArm"]
        'left_elbow'
        >>> to_smpl(mocax.samples.wave(30)).joint_rot.shape
        (30, 22, 4)
    """

    def __init__(
        self,
        source: Rig,
        target: Rig,
        *,
        joint_map: JointNames | None = None,
        plant_feet: bool = True,
        keep_contacts: bool = True,
        max_joint_speed: float | None = None,
    ) -> None:
        sources, targets = _samples(source, "source"), _samples(target, "target")
        robot = _robot_of(targets[0])
        speed = _checked_speed(max_joint_speed, robot)
        if is_copy := speed is None and _is_on(robot, sources[0]):
            # Any repair would take a robot's own clip off its hinges.
            robot, plant_feet, keep_contacts = None, False, False
        follower = None if robot is None else RobotPlan.of(robot)
        self._body = None if is_copy else _source_body(sources, targets[0])
        ours, _ = _observe_rig([*map(self._as_body, sources)], "source")
        theirs, actors = _observe_rig([follower.person] if follower else targets, "target")
        plan, found = calibrate(ours, theirs, joint_map, plant_feet, keep_contacts)
        self._plan = follower.taking_over(plan, speed) if follower else plan
        actors, self._target_names = [robot] if robot else actors, theirs.rig.joint_names
        self.source, self.target = ours.rig, _with_known_up(actors[0], theirs)
        self._matches = sorted((own, joint) for joint, own in found.matches.items())
        self._bones = [
            np.stack([getattr(rig, x) for rig in actors]) for x in ("offsets", "end_site_offsets")
        ]

    @property
    def joint_map(self) -> dict[str, str]:
        """The joint map in use, from the source's joint names to the target's.

        For a robot, the names are those of body parts, such as "left_forearm".
        """
        return {self.source.joint_names[a]: self._target_names[b] for a, b in self._matches}

    def __call__(self, clip: M, *, to: Skeleton | None = None, key: jax.Array | None = None) -> M:
        """Put a clip or a scene on the target rig.

        Args:
            clip: One clip or scene of the source rig. It may have any actor's bones, any unit, up
                axis and rotation representation, or only positions.
            to: A skeleton of the target rig, whose bones are used instead of those of `target`.
            key: A random key that draws one of the actors in `target`. Each person in a scene gets
                a separate draw.

        Returns:
            The motion in the target's unit and up axis, with the clip's streams, tracks and
            `length`. A clip that has only positions gains quaternions.

        Raises:
            ValueError: If the clip is not of the source rig, if it lacks an up axis or the `fps`
                that foot planting needs, or if both `to` and `key` are given.
        """
        resolve.require_one(clip, "retarget")
        resolve.require_dims(clip, 3, "retarget")
        if to is not None and key is not None:
            raise ValueError("pass to= or key=, not both: each chooses the target's bones")
        rig = self.target if to is None else self._checked_actor(to)
        key = None if key is None else check_key(key)
        return on_any_mesh(self._apply, clip, rig, key)

    def _on_working_clip(self, clip: WorkingClip, key: jax.Array) -> WorkingClip:
        """What a pipeline calls, with the rotations decoded."""
        rig = clip.skeleton
        if clip.joint_rot is None or rig is None or rig.offsets is None or self._body:
            arrays = self._prepared(leave(clip.replace(skeleton=rig)))
            clip = enter(arrays, resolve.encoding(arrays)).replace(valid=clip.valid)
        else:
            clip = clip.replace(skeleton=_checked_source(rig, self.source), given_rig=None)
        return transfer(clip, self._plan, self._drawn(personal_key(key), clip))

    def __repr__(self) -> str:
        counts = self.source.num_joints, self.target.num_joints, len(self._matches)
        return "Retargeter(from {} joints to {}, {} matched)".format(*counts)

    def _apply(self, clip: M, rig: Skeleton, key: jax.Array | None) -> M:
        if isinstance(clip, Scene):
            return clip.with_people(self._on_scene(clip, rig, key))
        rig = rig if key is None else self._drawn(key, clip)
        return _retarget(self._prepared(clip), self._plan, rig)

    def _prepared(self, clip: MotionArrays) -> MotionArrays:
        prepared = _with_rotations_and_bones(self._as_body(clip), self.source)
        check_rotations(prepared, resolve.encoding(prepared))
        # The result's positions are derived again, and centred as the clip's were.
        centering = clip.position_centering or prepared.position_centering
        return prepared._unchecked_replace(position_centering=centering)

    def _as_body(self, sample: Any) -> Any:
        """A robot's or a pose estimator's clip as one of an ordinary rig."""
        if self._body is None:
            return sample
        if isinstance(sample, Skeleton):
            return self._body.rig if isinstance(self._body, StandIn) else sample
        own = self._body.robot if isinstance(self._body, StandIn) else self._body.keypoints
        _require_same_joints(resolve.rig(sample.skeleton, "retarget"), own)
        return self._body(sample)

    def _on_scene(self, scene: Scene, rig: Skeleton, key: jax.Array | None) -> MotionArrays:
        """The people on the target rig, with paths scaled as that of the first who is there."""
        scene = scene.with_people(per_person(self._prepared, scene))

        def actor(clip: MotionArrays, person: Array) -> Skeleton:
            return rig if key is None else self._drawn(jax.random.fold_in(key, person), clip)

        actors = per_person(actor, scene, np.arange(scene.num_people, dtype=np.uint32))
        scales = per_person(lambda x, to: _path_scale(x, self._plan, to), scene, actors)
        ground_scale = scales[_present_people(scene).argmax()]
        return _retarget_people(scene.people, self._plan, actors, ground_scale)

    def _drawn(self, key: jax.Array, like: MotionArrays | WorkingClip) -> Skeleton:
        if (count := len(self._bones[0])) == 1:
            return self.target
        row = jax.random.randint(key, (), 0, count, np.int32)
        is_on_host = namespace(like) is np and not is_traced(row)
        offsets, tips = (x[int(row)] if is_on_host else jnp.asarray(x)[row] for x in self._bones)
        return self.target._unchecked_replace(offsets=offsets, end_site_offsets=tips)

    def _checked_actor(self, rig: Skeleton) -> Skeleton:
        rig = require_skeleton(rig, "to")
        if self._plan.robot is not None:
            raise ValueError("a robot has only its own bones, so leave out to=")
        _require_one_rig({"this retargeter's target": self.target, "to=": rig})
        if rig.bone_offsets.ndim != 2:
            raise ValueError("to= takes one actor's bones; map over a batch of them with jax.vmap")
        return self.target._unchecked_replace(
            offsets=rig.offsets, end_site_offsets=rig.end_site_offsets
        )


def retarget(
    clip: M,
    to: Rig,
    *,
    joint_map: JointNames | None = None,
    plant_feet: bool = True,
    keep_contacts: bool = True,
    max_joint_speed: float | None = None,
) -> M:
    """Put a clip or a scene on another rig.

    Between humanoids, no joint map, reference pose or scale is needed. Each call analyses both rigs
    on the host, so use a `Retargeter` for many clips, or under `jit`.

    Args:
        clip: One 3D clip or scene. If it has only positions, rotations are fitted to them first.
        to: The target rig: a `Skeleton` with bones, the name of a ready one, a `Robot`, a clip, or
            a list or a batch of clips. Prefer clips, which show how the knees and elbows bend.
        joint_map: `{source joint: target joint}`, by name or index. Between humanoids it overrides
            entries of the automatic map, and a value of None leaves a source joint out. For other
            rigs it is required, and is the whole map.
        plant_feet: Whether to hold a foot still wherever it is planted in `clip`. This needs the
            clip's `fps`.
        keep_contacts: Whether hands and feet go on touching what they do in `clip`, as
            `mocax.keep_contacts` describes. It applies between humanoids, but not onto a robot.
        max_joint_speed: For a robot, the most radians a second that any hinge may turn. Faster
            moves are spread over the frames around them, and the clip keeps its length.

    Returns:
        The motion in the target's unit and up axis, with the clip's representation, streams,
        tracks, `length` and `fps`.

    Raises:
        ValueError: If a rig is not a humanoid and there is no `joint_map`, if the map is invalid,
            or if a rig is traced or has no bones.
        TypeError: If `to` is not a skeleton or a clip.

    Example:
        >>> on_smpl = mocax.retarget(clip, to=mocax.ready_skeleton("smpl22"))
        >>> clip.joint_rot.shape, on_smpl.joint_rot.shape
        ((90, 21, 4), (90, 22, 4))
    """
    resolve.require_one(clip, "retarget")
    resolve.require_dims(clip, 3, "retarget")
    source = resolve.rig(clip.skeleton, "retarget") if is_traced(clip) else clip
    return Retargeter(
        source,
        to,
        joint_map=joint_map,
        plant_feet=plant_feet,
        keep_contacts=keep_contacts,
        max_joint_speed=max_joint_speed,
    )(clip)


@jit_unless_numpy()
def _retarget(
    clip: MotionArrays, plan: TransferPlan, target: Skeleton, ground_scale: Array | None = None
) -> MotionArrays:
    return leave(transfer(enter(clip, resolve.encoding(clip)), plan, target, ground_scale))


@jit_unless_numpy()
def _retarget_people(
    people: MotionArrays, plan: TransferPlan, targets: Skeleton, ground_scale: Array
) -> MotionArrays:
    if namespace(people, targets, ground_scale) is jnp:
        return over_people(lambda x, to: _retarget(x, plan, to, ground_scale), people, targets)
    clips = [enter(x, resolve.encoding(x)) for x in rows_of(people)]
    return stack_rows([*map(leave, transfer_together(clips, plan, rows_of(targets), ground_scale))])


@jit_unless_numpy()
def _path_scale(clip: MotionArrays, plan: TransferPlan, target: Skeleton) -> Array:
    return path_scale(enter(clip, None), plan, target)


# --- Checking and completing the rigs and clips that a user passes

# Calibration learns no more from further clips, which are picked evenly.
_MAX_CLIPS = 64


def _robot_of(sample: Sample) -> Skeleton | None:
    rig = sample if isinstance(sample, Skeleton) else sample.skeleton
    return rig if rig is not None and rig.mechanism is not None else None


def _is_on(robot: Skeleton | None, sample: Sample) -> bool:
    """Whether `sample` is that robot, or holds its rotations."""
    own = _robot_of(sample) if isinstance(sample, Skeleton) or not _needs_fit(sample) else None
    return robot is not None and own is not None and own.mechanism == robot.mechanism


def _source_body(sources: Sequence[Sample], target: Sample) -> StandIn | KeypointBody | None:
    """What makes an ordinary rig of the source. A robot's bare positions are fitted like any."""
    if (robot := _robot_of(sources[0])) is not None and _is_on(robot, sources[0]):
        return RobotPlan.of(robot).stand_in
    return _keypoint_body(sources, target)


def _checked_speed(speed: float | None, robot: Skeleton | None) -> float | None:
    if speed is not None and robot is None:
        raise ValueError("max_joint_speed is for a robot's hinges, and the target is no robot")
    return None if speed is None else float(check_scalar("max_joint_speed", speed, POSITIVE)[0])


def _keypoint_body(sources: Sequence[Sample], target: Sample) -> KeypointBody | None:
    """How to make a body of the source, if it is a pose estimator's and the target is not it."""
    clips = [x for x in sources if isinstance(x, MotionArrays) and x.skeleton is not None]
    found = KeypointBody.of(clips) if clips else None
    rig = target if isinstance(target, Skeleton) else target.skeleton
    return None if found and rig and rig.joint_names == found.keypoints.joint_names else found


def _observe_rig(given: Sequence[Sample], role: str) -> tuple[ObservedRig, list[Skeleton]]:
    """Observe the "source" or the "target", and list the skeleton of each actor in it."""
    samples = [
        x if isinstance(x, Skeleton) or not _needs_fit(x) else fit_rotations(x) for x in given
    ]
    if role == "source":
        samples = [with_smpl_bones(x) for x in samples]
    rigs = [
        x if isinstance(x, Skeleton) else resolve.rig(x.skeleton, f"the {role}") for x in samples
    ]
    if any(rig.offsets is None for rig in rigs):
        raise ValueError(
            f"the {role} has no bones; pass a clip that has positions, a skeleton with offsets, "
            "or a ready one such as mocax.ready_skeleton('smpl22')"
        )
    for index, rig in enumerate(rigs[1:], start=1):
        _require_one_rig({f"{role} 0": rigs[0], f"{role} {index}": rig})
    clips = [x for x in samples if isinstance(x, MotionArrays)]
    clips = clips[:: -(-len(clips) // _MAX_CLIPS) or 1]
    if not clips:
        return observe_skeleton(rigs[0]), rigs
    is_fitted = all(isinstance(x, MotionArrays) and _needs_fit(x) for x in given)
    return dataclasses.replace(observe_clips(clips, f"the {role}"), is_fitted=is_fitted), rigs


def _with_known_up(target: Skeleton, observed: ObservedRig) -> Skeleton:
    """A target that does not say which way is up gets the axis that its clips or its rest show."""
    if target.world_up is not None:
        return target
    # With no up axis, a rig is observed along the world's own axes.
    top = body_up(observed.body, parts_of(observed.rig)).mean(axis=0)
    up = nearest_axis(top) if np.abs(top).max() > STANDING_COSINE else None
    if not observed.takes and target.rest_pose is None:
        up = rest_axes(target)[0]
    if up is None:
        raise ValueError("the target's up axis is unknown; set it with skeleton.replace(world_up=)")
    return with_world_up(target, str(up))


def _with_rotations_and_bones(clip: MotionArrays, source: Skeleton) -> MotionArrays:
    """`clip` with rotations and bones. It raises if the clip is not of the `source` rig."""
    _require_same_joints(resolve.rig(clip.skeleton, "retarget"), source)
    clip = fit_rotations(clip) if _needs_fit(clip) else with_smpl_bones(clip, source)
    return clip._unchecked_replace(
        skeleton=_checked_source(resolve.rig(clip.skeleton, "retarget"), source)
    )


def _checked_source(rig: Skeleton, source: Skeleton) -> Skeleton:
    """A clip's skeleton, with any bones that it lacks from `source`, which must be its rig."""
    _require_same_joints(rig, source)
    if rig.offsets is None or rig.end_sites != source.end_sites:
        rig = rig._unchecked_replace(
            offsets=source.offsets if rig.offsets is None else rig.offsets,
            end_sites=source.end_sites,
            end_site_offsets=source.end_site_offsets,
        )
    require_same_frames({"this retargeter's source": source, "the clip": rig})
    return rig


def _require_one_rig(rigs: Mapping[str, Skeleton]) -> None:
    """Raise unless `rigs` differ only in their actors' bones. Keys label the error."""
    require_same_fields(rigs, HIERARCHY)
    require_same_frames(rigs)


def _present_people(scene: Scene) -> Any:
    """(M,) who is there in any frame."""
    return scene.present.reshape(scene.num_people, -1).any(axis=1)


def _require_same_joints(rig: Skeleton, source: Skeleton) -> None:
    rigs = {"this retargeter's source": source, "the clip": rig}
    require_same_fields(rigs, ("joint_names", "parents"), "this is a clip of another rig: ")


def _samples(given: Any, role: str) -> list[Skeleton | MotionArrays]:
    """Each single skeleton or clip in a list, a batch or a scene, on the host."""
    if isinstance(given, Skeleton | MotionArrays | Scene):
        if is_traced(given):
            raise ValueError(
                f"the {role} is traced, but a rig is worked out on the host; build a "
                "mocax.Retargeter outside jit, vmap or the pipeline, and use that inside"
            )
        return _single(jax.device_get(given))
    if isinstance(given, str) and given in READY_SKELETONS:
        return [ready_skeleton(given)]
    if not isinstance(given, Iterable) and isinstance(getattr(given, "skeleton", None), Skeleton):
        return [given.skeleton]
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise TypeError(
            f"the {role} must be a mocax.Skeleton, a clip or several clips, got {given!r}; "
            "see mocax.load and mocax.ready_skeleton"
        )
    items = given.values() if isinstance(given, Mapping) else given
    if not (samples := [x for item in items for x in _samples(item, role)]):
        raise ValueError(f"the {role} needs at least one clip")
    return samples


def _single(sample: Skeleton | Motion) -> list[Skeleton | MotionArrays]:
    if isinstance(sample, Skeleton):
        is_one = sample.offsets is None or sample.offsets.ndim == 2
        return [sample] if is_one else [x for row in rows_of(sample) for x in _single(row)]
    if is_batch(sample):
        return [x for row in rows_of(sample) for x in _single(row)]
    if isinstance(sample, MotionArrays):
        return [sample]
    people, there = sample.each_person(), _present_people(sample)
    return [people[x] for x in (np.flatnonzero(there) if there.any() else [0])]


def _needs_fit(clip: MotionArrays) -> bool:
    """Positions give a clip the rotations that it lacks, and better bones than an average's."""
    has_bones = clip.skeleton is not None and clip.skeleton.offsets is not None
    return clip.joint_rot is None or (clip.has_positions and not has_bones)


def with_smpl_bones(sample: Any, source: Skeleton | None = None) -> Any:
    """Give an SMPL skeleton or clip that has no bones those of `source`, or an average adult's."""
    rig = sample if isinstance(sample, Skeleton) else sample.skeleton
    if rig is None or rig.offsets is not None or rig.num_joints not in SMPL_JOINT_COUNTS:
        return sample
    average = ready_skeleton(f"smpl{rig.num_joints}")
    if rig.joint_names != average.joint_names:
        return sample
    rig = rig.replace(offsets=(source or average).bone_offsets[: rig.num_joints])
    return rig if isinstance(sample, Skeleton) else sample.replace(skeleton=rig)

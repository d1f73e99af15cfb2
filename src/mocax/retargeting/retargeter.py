"""`mocax.Retargeter` and `mocax.retarget`."""

from collections.abc import Mapping
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, is_traced, jit_unless_numpy, namespace
from mocax.base.checks import check_key
from mocax.base.sharding import on_any_mesh
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import check_rotations
from mocax.motion.people import per_person
from mocax.motion.scene import Scene
from mocax.motion.working import WorkingClip, enter, leave
from mocax.ops.scenes import personal_key
from mocax.retargeting import inputs
from mocax.retargeting.calibration import calibrate
from mocax.retargeting.inputs import Rig
from mocax.retargeting.plan import Plan
from mocax.retargeting.transfer import path_scale, transfer
from mocax.skeleton.skeleton import Skeleton, require_skeleton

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
        target: The rig to put the clips on, in any of the same forms. If it holds the bones of
            several actors, a call with a `key` draws one of them, and other calls use the first.
        joint_map: `{source joint: target joint}`, by name or index. Between humanoids it overrides
            entries of the automatic map, and a value of None leaves a source joint out. For other
            rigs it is required, and is the whole map.
        plant_feet: Whether to hold a foot still wherever it is planted in the source. This needs
            the clip's `fps`.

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
    ) -> None:
        (ours, _), (theirs, actors) = (
            inputs.read_rig(source, "source"),
            inputs.read_rig(target, "target"),
        )
        self._plan, found = calibrate(ours, theirs, joint_map, plant_feet)
        self.source, self.target = ours.rig, inputs.with_up_axis(actors[0])
        self._matches = sorted((own, joint) for joint, own in found.matches.items())
        self._bones = [
            np.stack([getattr(rig, x) for rig in actors]) for x in ("offsets", "end_site_offsets")
        ]

    @property
    def joint_map(self) -> dict[str, str]:
        """The joint map in use, from the source's joint names to the target's."""
        return {self.source.joint_names[a]: self.target.joint_names[b] for a, b in self._matches}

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
        rig = clip.rig
        if clip.joint_rot is None or rig is None or rig.offsets is None:
            arrays = self._prepared(leave(clip.replace(skeleton=rig)))
            clip = enter(arrays, resolve.encoding(arrays)).replace(valid=clip.valid)
        else:
            clip = clip.replace(skeleton=inputs.checked_rig(rig, self.source), given_rig=None)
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
        clip = inputs.posable(clip, self.source)
        check_rotations(clip, resolve.encoding(clip))
        return clip

    def _on_scene(self, scene: Scene, rig: Skeleton, key: jax.Array | None) -> MotionArrays:
        """The people on the target rig, with paths scaled as that of the first who is there."""
        scene = scene.with_people(per_person(self._prepared, scene))

        def actor(clip: MotionArrays, person: Array) -> Skeleton:
            return rig if key is None else self._drawn(jax.random.fold_in(key, person), clip)

        actors = per_person(actor, scene, np.arange(scene.num_people, dtype=np.uint32))
        scales = per_person(lambda x, to: _scale(x, self._plan, to), scene, actors)
        pace = scales[inputs.present_people(scene).argmax()]
        return per_person(lambda x, to: _retarget(x, self._plan, to, pace), scene, actors)

    def _drawn(self, key: jax.Array, like: MotionArrays | WorkingClip) -> Skeleton:
        if (count := len(self._bones[0])) == 1:
            return self.target
        row = jax.random.randint(key, (), 0, count, np.int32)
        is_on_host = namespace(like) is np and not is_traced(row)
        offsets, tips = (x[int(row)] if is_on_host else jnp.asarray(x)[row] for x in self._bones)
        return self.target._unchecked_replace(offsets=offsets, end_site_offsets=tips)

    def _checked_actor(self, rig: Skeleton) -> Skeleton:
        rig = require_skeleton(rig, "to")
        inputs.require_one_rig({"this retargeter's target": self.target, "to=": rig})
        if rig.bone_offsets.ndim != 2:
            raise ValueError("to= takes one actor's bones; map over a batch of them with jax.vmap")
        return self.target._unchecked_replace(
            offsets=rig.offsets, end_site_offsets=rig.end_site_offsets
        )


def retarget(
    clip: M, to: Rig, *, joint_map: JointNames | None = None, plant_feet: bool = True
) -> M:
    """Put a clip or a scene on another rig.

    Between humanoids, no joint map, reference pose or scale is needed. Each call analyses both rigs
    on the host, so use a `Retargeter` for many clips, or under `jit`.

    Args:
        clip: One 3D clip or scene. If it has only positions, rotations are fitted to them first.
        to: The target rig: a `Skeleton` with bones, a clip, or a list or a batch of clips. Prefer
            clips, which show how the knees and elbows bend and how the feet stand.
        joint_map: `{source joint: target joint}`, by name or index. Between humanoids it overrides
            entries of the automatic map, and a value of None leaves a source joint out. For other
            rigs it is required, and is the whole map.
        plant_feet: Whether to hold a foot still wherever it is planted in `clip`. This needs the
            clip's `fps`.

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
    return Retargeter(source, to, joint_map=joint_map, plant_feet=plant_feet)(clip)


@jit_unless_numpy()
def _retarget(
    clip: MotionArrays, plan: Plan, target: Skeleton, pace: Array | None = None
) -> MotionArrays:
    return leave(transfer(enter(clip, resolve.encoding(clip)), plan, target, pace))


@jit_unless_numpy()
def _scale(clip: MotionArrays, plan: Plan, target: Skeleton) -> Array:
    return path_scale(enter(clip, None), plan, target)

"""From what a user passes as a rig or a clip to what retargeting works on."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np

from mocax.base.arrays import is_traced
from mocax.base.pytree import rows_of
from mocax.inference.posture import rest_axes
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene, is_batch
from mocax.retargeting.fit import fit_rotations
from mocax.retargeting.study import Study, study_clips, study_skeleton
from mocax.skeleton.compare import HIERARCHY, require_same, require_same_frames
from mocax.skeleton.ready import SMPL_JOINT_COUNTS, ready_skeleton
from mocax.skeleton.skeleton import Skeleton

Rig: TypeAlias = Skeleton | Motion | Iterable[Skeleton | Motion]

# Calibration learns no more from further clips, which are picked evenly.
_MAX_CLIPS = 64


def read_rig(given: Rig, role: str) -> tuple[Study, list[Skeleton]]:
    """Study the "source" or the "target", and list the skeleton of each actor in it."""
    samples = [
        x if isinstance(x, Skeleton) or not _needs_fit(x) else fit_rotations(x)
        for x in _samples(given, role)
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
        require_one_rig({f"{role} 0": rigs[0], f"{role} {index}": rig})
    clips = [x for x in samples if isinstance(x, MotionArrays)]
    clips = clips[:: -(-len(clips) // _MAX_CLIPS) or 1]
    return study_clips(clips, f"the {role}") if clips else study_skeleton(rigs[0]), rigs


def with_up_axis(target: Skeleton) -> Skeleton:
    """A target that does not say which way is up gets that of its zero pose."""
    if target.world_up is not None:
        return target
    if (up := rest_axes(target)[0]) is None:
        raise ValueError("the target's up axis is unknown; set it with skeleton.replace(world_up=)")
    return target.replace(world_up=str(up))


def posable(clip: MotionArrays, source: Skeleton) -> MotionArrays:
    """`clip` with rotations and bones. It raises if the clip is not of the `source` rig."""
    _require_same_joints(resolve.rig(clip.skeleton, "retarget"), source)
    clip = fit_rotations(clip) if _needs_fit(clip) else with_smpl_bones(clip, source)
    return clip._unchecked_replace(
        skeleton=checked_rig(resolve.rig(clip.skeleton, "retarget"), source)
    )


def checked_rig(rig: Skeleton, source: Skeleton) -> Skeleton:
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


def require_one_rig(rigs: Mapping[str, Skeleton]) -> None:
    """Raise unless `rigs` differ only in their actors' bones. Keys label the error."""
    for field in HIERARCHY:
        require_same(field, {label: getattr(rig, field) for label, rig in rigs.items()})
    require_same_frames(rigs)


def present_people(scene: Scene) -> Any:
    """(M,) who is there in any frame."""
    return scene.present.reshape(scene.num_people, -1).any(axis=1)


def _require_same_joints(rig: Skeleton, source: Skeleton) -> None:
    for field in ("joint_names", "parents"):
        values = {
            "this retargeter's source": getattr(source, field),
            "the clip": getattr(rig, field),
        }
        require_same(f"this is a clip of another rig: {field}", values)


def _samples(given: Any, role: str) -> list[Skeleton | MotionArrays]:
    """Each single skeleton or clip in a list, a batch or a scene, on the host."""
    if isinstance(given, Skeleton | MotionArrays | Scene):
        if is_traced(given):
            raise ValueError(
                f"the {role} is traced, but a rig is worked out on the host; build a "
                "mocax.Retargeter outside jit, vmap or the pipeline, and use that inside"
            )
        return _single(jax.device_get(given))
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
    people, there = sample.each_person(), present_people(sample)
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

"""What a clip needs before it can leave mocax, as a file or as a `pybvh.Bvh`."""

from typing import NamedTuple

import jax
import numpy as np

from mocax.io.recording import moving_joints
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.convert import convert_arrays
from mocax.motion.scene import Motion, Scene
from mocax.motion.stacking import trim
from mocax.motion.tracks import CONFIDENCE, PRESENT


class Person(NamedTuple):
    """Someone's place in their scene, their clip in float64, and the (F,) frames they are in."""

    number: int
    clip: MotionArrays
    is_present: np.ndarray


def require_exportable(clip: Motion, caller: str) -> None:
    """Raise unless `clip` is one person whose pose is known in every real frame."""
    resolve.require_one_clip(clip, caller)
    resolve.require_dims(clip, 3, caller)
    assert isinstance(clip, MotionArrays)
    if absent := [name for name in ("joint_rot", "skeleton", "fps") if getattr(clip, name) is None]:
        raise ValueError(
            f"{caller} needs a clip with {' and '.join(absent)}; "
            f"add what you know with clip.replace({absent[-1]}=...)"
        )
    real = trim(clip)
    _refuse_missing_joints(real, caller)
    for name in real.streams.keys() & {"root_pos", "joint_trans"}:
        if len(bad := np.argwhere(~np.isfinite(real.streams[name]))):
            raise ValueError(f"{name} holds NaN or infinity in frame {bad[0, 0]}")


def people_of(motion: Motion) -> list[Person]:
    """A clip's one person, or those of a scene who are ever present, each fit to be exported."""
    if not isinstance(motion, Scene):
        return [Person(0, in_float64(motion), np.ones(int(motion.length), bool))]
    resolve.require_one(motion, "save")
    people = []
    for number, clip in enumerate(trim(motion).each_person()):
        if PRESENT not in clip.tracks:
            is_present = np.ones(clip.frame_count, bool)
        elif not (is_present := np.asarray(clip.track(PRESENT))).any():
            continue
        elif CONFIDENCE in clip.tracks:
            # Whoever is absent is hidden, so their placeholders cannot be taken for motion.
            known = np.where(is_present[:, None], clip.track(CONFIDENCE), 1)
            clip = clip.with_track(CONFIDENCE, known)
        require_exportable(clip, "save")
        people.append(Person(number, in_float64(clip), is_present))
    if not people:
        raise ValueError("nobody is present in the scene, so there is nothing to save")
    return people


def in_float64(clip: MotionArrays) -> MotionArrays:
    """The real frames of the root, the rotations and any translations, without tracks."""
    real = trim(clip).replace(joint_pos=None, node_pos=None, tracks={})
    wide = jax.tree.map(lambda x: x.astype(np.float64), (real.streams, real.skeleton))
    return real.replace(**wide[0], skeleton=wide[1])


def as_euler_clip(clip: MotionArrays) -> MotionArrays:
    """The real frames as float64 Euler angles, in the skeleton's orders or else ZYX."""
    assert clip.skeleton is not None
    # Angles that are already Euler cannot be read without their own orders.
    fallback = None if clip.representation == "euler" else "ZYX"
    orders = clip.skeleton.euler_orders or fallback
    return convert_arrays(in_float64(clip), to_repr="euler", euler_orders=orders)


def bones_of(clip: MotionArrays) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Each bone's rest offset, and the translations of the root and of the joints that slide."""
    assert clip.skeleton is not None
    offsets = np.array(clip.skeleton.bone_offsets, np.float64)
    translations = {0: np.asarray(clip.root_pos)}
    if clip.joint_trans is not None:
        slides, moves = np.asarray(clip.joint_trans), moving_joints(clip)
        for joint in range(1, clip.skeleton.num_joints):
            if moves[joint]:
                translations[joint] = slides[:, joint]
            else:
                offsets[joint] = slides[:, joint].mean(axis=0)
    return offsets, translations


def _refuse_missing_joints(clip: MotionArrays, caller: str) -> None:
    """A file has no confidence, so whoever read it would take the placeholders for real motion."""
    if CONFIDENCE not in clip.tracks:
        return
    assert clip.skeleton is not None
    if len(missing := np.argwhere(~(clip.track(CONFIDENCE) > 0))):
        frame, joint = missing[0]
        raise ValueError(
            f"{caller} cannot mark joints as missing, and {clip.skeleton.joint_names[joint]!r} has "
            f"zero confidence in frame {frame} ({len(missing)} such values in all); cut those "
            f"frames, or call clip.without_tracks({CONFIDENCE!r}) to write the placeholders as "
            "if they were real; after fit_rotations, those are interpolated from other frames"
        )

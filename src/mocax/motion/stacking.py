"""Ragged clips to a padded batch and back, in NumPy, so that no shape is ever compiled."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from mocax.base.arrays import namespace
from mocax.base.checks import check_count
from mocax.base.pytree import rows_of
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.missing import with_reserved_tracks
from mocax.motion.scene import Scene, clips_of, is_batch
from mocax.motion.tracks import READERS_TRACKS, RESERVED_KINDS
from mocax.skeleton.compare import common_fields, require_same, require_same_frames

M = TypeVar("M", MotionArrays, Scene)


def stack(clips: Iterable[M] | Mapping[str, M], num_frames: int | None = None) -> M:
    """Pad clips or scenes of one rig to the same capacity, and stack them into a batch.

    Each clip keeps its own length and its actor's bones. Scenes with fewer people than the others
    are filled up with absent ones. It works in NumPy, so nothing is compiled.

    Args:
        clips: The clips or the scenes. If they come as a mapping, errors name them by their keys.
        num_frames: The capacity of the batch. By default the longest clip's length.

    Returns:
        A `MotionArrays` or a `Scene` with a leading batch axis on every array. The padding repeats
        each clip's last frame.

    Raises:
        ValueError: If a clip is longer than `num_frames`, or if the clips differ in their rig,
            streams, tracks, representation or frame rate.

    Example:
        >>> batch = mocax.stack([clip, mocax.samples.wave(60)])
        >>> batch.root_pos.shape, batch.length.tolist()
        ((2, 90, 3), [90, 60])
    """
    labelled = dict(named_clips(clips))
    matched = on_common_ground(labelled)
    lengths = {label: int(clip.length) for label, clip in labelled.items()}
    longest = max(lengths, key=lambda label: lengths[label])
    capacity = lengths[longest] if num_frames is None else check_count("num_frames", num_frames)
    if lengths[longest] > capacity:
        raise ValueError(
            f"{longest} has {lengths[longest]} frames, more than num_frames={capacity}; "
            "raise num_frames, or cut the clip first"
        )
    padded = [pad(clip, capacity) for clip in matched]
    return _stacked(padded)


def on_common_ground(clips: Mapping[str, M]) -> list[M]:
    """The clips, or scenes, with one pytree structure. Raises, by label, if there is none."""
    if not clips:
        raise ValueError("at least one clip is needed")
    kinds = {x: "a Scene" if isinstance(y, Scene) else "one person" for x, y in clips.items()}
    require_same("the kind of sample", kinds)
    given: Any = clips
    return (_common_scenes if "a Scene" in kinds.values() else _common_clips)(given)  # type: ignore[return-value]


def _common_clips(clips: Mapping[str, MotionArrays]) -> list[MotionArrays]:
    for clip in clips.values():
        resolve.require_one_clip(clip, "stack")
    if any(clip.joint_trans is not None for clip in clips.values()):
        clips = {label: with_translations(clip) for label, clip in clips.items()}
    clips = with_same_reserved_tracks(clips)
    _require_same_layout(clips)
    matched = _on_one_rig(clips)
    require_comparable_rotations(clips)
    return matched


def _common_scenes(scenes: Mapping[str, Scene]) -> list[Scene]:
    for scene in scenes.values():
        resolve.require_one(scene, "stack")
    count = max(scene.num_people for scene in scenes.values())
    people = {
        f"{label}, person {number}": person
        for label, scene in scenes.items()
        for number, person in enumerate(with_num_people(scene, count).each_person())
    }
    common, is_per_frame = _common_clips(people), any(x.is_per_frame for x in scenes.values())
    groups = (common[start : start + count] for start in range(0, len(common), count))
    return [
        scene._unchecked_replace(people=_stacked(group), is_per_frame=is_per_frame)
        for scene, group in zip(scenes.values(), groups, strict=True)
    ]


def with_num_people(scene: Scene, count: int) -> Scene:
    """`scene`, filled up to `count` people with absent ones."""
    if scene.num_people == count:
        return scene
    rows = np.minimum(np.arange(count), scene.num_people - 1)
    larger = Scene(jax.tree.map(lambda x: x[rows], scene.people), rows == np.arange(count))
    return larger._unchecked_replace(is_per_frame=scene.is_per_frame)


def with_same_reserved_tracks(clips: Mapping[str, MotionArrays]) -> Mapping[str, MotionArrays]:
    """Where some clips say what is missing, or have a reader's tracks, fill in the others."""
    names = {*RESERVED_KINDS, *READERS_TRACKS}
    found = [(k, x) for clip in clips.values() for k, x in clip.tracks.items() if k in names]
    # The widest of each name comes last.
    reserved = dict(sorted(found, key=lambda item: item[1].values.shape[1:]))
    if not reserved:
        return clips
    return {
        label: clip.replace(tracks=with_reserved_tracks(clip.tracks, reserved, clip.frame_count))
        for label, clip in clips.items()
    }


def require_mixable(clips: Mapping[str, MotionArrays]) -> None:
    """Raise unless the labelled clips have the same streams, of one rig. They may be traced."""
    clips = with_same_reserved_tracks(clips)
    _require_same_layout(clips)
    for field in ("parents", "end_sites", "world_up"):
        rigs = {label: getattr(clip.skeleton, field, None) for label, clip in clips.items()}
        require_same(field, rigs)
    require_comparable_rotations(clips)


def require_comparable_rotations(clips: Mapping[str, MotionArrays]) -> None:
    """Raise if a rotation means different poses in the labelled clips. Positions never do."""
    rigs = {x: y.skeleton for x, y in clips.items() if y.skeleton and y.joint_rot is not None}
    if rigs:
        require_same_frames(rigs)


def named_clips(clips: Iterable[M] | Mapping[str, M]) -> Iterator[tuple[str, M]]:
    if isinstance(clips, Mapping):
        return iter(clips.items())
    return ((f"clip {index}", clip) for index, clip in enumerate(clips))


def unstack(batch: M) -> list[M]:
    """Split a batch into its clips or scenes, without their padding.

    Args:
        batch: A batch, as from `stack` or a pipeline. It cannot be traced.

    Returns:
        A list of clips or scenes that hold NumPy arrays.

    Raises:
        ValueError: If `batch` is a single clip.

    Example:
        >>> batch = mocax.stack([clip, mocax.samples.wave(60)])
        >>> [x.frame_count for x in mocax.unstack(batch)]
        [90, 60]
    """
    if not is_batch(batch):
        shape = clips_of(batch).root_pos.shape
        raise ValueError(f"unstack takes a batch, but root_pos has shape {shape}")
    return [trim(clip) for clip in rows_of(jax.device_get(batch))]


def trim(clip: M) -> M:
    """Remove the padding from one clip or scene.

    Args:
        clip: A clip or a scene. It cannot be traced.

    Returns:
        The clip or scene in NumPy arrays, with a capacity that equals its length.

    Raises:
        ValueError: If `clip` is a batch.

    Example:
        >>> mocax.trim(clip.replace(length=40)).frame_count
        40
    """
    resolve.require_one(clip, "trim")
    return pad(clip, int(clip.length))


def pad(clip: M, capacity: int) -> M:
    """A clip or a scene on the host, with its last real frame repeated up to `capacity`."""
    if namespace(clip) is not np:
        clip = jax.device_get(clip)
    if isinstance(clip, Scene):
        return clip.map_people(lambda person: pad(person, capacity))
    frames = np.minimum(np.arange(capacity), int(clip.length) - 1)
    return clip.map_frames(lambda stream: stream[frames], length=clip.length)


def _stacked(rows: Sequence[M]) -> M:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)


def with_translations(clip: MotionArrays) -> MotionArrays:
    """A clip in which no bone happens to slide, with its offsets as `joint_trans`."""
    if clip.joint_trans is not None or clip.skeleton is None or clip.skeleton.offsets is None:
        return clip
    offsets = np.asarray(clip.skeleton.offsets).astype(clip.root_pos.dtype)
    return clip.replace(joint_trans=np.broadcast_to(offsets, (clip.frame_count, *offsets.shape)))


def _require_same_layout(clips: Mapping[str, MotionArrays]) -> None:
    layouts = {label: _layout(clip) for label, clip in clips.items()}
    for field in next(iter(layouts.values())):
        require_same(field, {label: layout.get(field) for label, layout in layouts.items()})


def _layout(clip: MotionArrays) -> dict[str, object]:
    is_euler = clip.joint_rot is not None and clip.representation in ("euler", None)
    return {
        "the number of coordinates": clip.dims,
        "image_size": "unknown" if clip.image_box is None else "known",
        "the set of streams": list(clip.streams),
        "the set of tracks": sorted(clip.tracks),
        "representation": clip.representation,
        "position_centering": clip.position_centering,
        "fps": clip.fps,
        "skeleton": "present" if clip.skeleton else "absent",
        "offsets": "absent"
        if clip.skeleton is None or clip.skeleton.offsets is None
        else "present",
        "joint_names": clip.skeleton and clip.skeleton.joint_names,
        # Orders only matter where they say how to read the angles.
        "euler_orders": clip.skeleton and is_euler and clip.skeleton.euler_orders,
        **{name: f"{x.dtype} frames of shape {x.shape[1:]}" for name, x in clip.streams.items()},
        **{
            f"the track {name!r}": (
                x.kind,
                x.rate,
                f"{x.values.dtype} rows of {x.values.shape[1:]}",
            )
            for name, x in clip.tracks.items()
        },
    }


def _on_one_rig(clips: Mapping[str, MotionArrays]) -> list[MotionArrays]:
    skeletons = {label: clip.skeleton for label, clip in clips.items() if clip.skeleton}
    if not skeletons:
        return list(clips.values())
    decisions = common_fields(skeletons)
    # The decisions are those of one valid skeleton with the same hierarchy, so they need no checks.
    return [
        clips[label]._unchecked_replace(skeleton=skeleton._unchecked_replace(**decisions))
        for label, skeleton in skeletons.items()
    ]

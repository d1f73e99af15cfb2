"""Batches of clips: stacking them, mapping over them, and choosing their capacity."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, is_traced, namespace
from mocax.base.backend import batch_jit
from mocax.base.checks import check_count, check_key
from mocax.base.pytree import rows_of
from mocax.base.sharding import clip_keys, is_on_one_device, over_clips
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import M, Motion, Scene, clips_of, is_batch
from mocax.motion.tracks import READERS_TRACKS, RESERVED_KINDS
from mocax.motion.working import with_reserved_tracks
from mocax.skeleton.compare import common_fields, require_same, require_same_frames

# --- Ragged clips to a padded batch and back, in NumPy, so that no shape is ever compiled.


def stack(clips: Iterable[M] | Mapping[str, M], num_frames: int | None = None) -> M:
    """Pad clips or scenes of one rig to the same capacity, and stack them into a batch.

    Each clip keeps its own length and its actor's bones. Scenes with fewer people than the others
    are filled up with absent ones. It works in NumPy, so nothing is compiled.

    Small differences are reconciled. Where the clips differ in their inferred reflections, body
    parts or feet, or in their rest pose or soles, the commonest wins. A clip with no up axis takes
    that of the others. If only some clips have `joint_trans` or a confidence, the others get their
    skeleton's offsets or a confidence of 1.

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
    clips = _with_same_reserved_tracks(clips)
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


def _with_same_reserved_tracks(clips: Mapping[str, MotionArrays]) -> Mapping[str, MotionArrays]:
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
    clips = _with_same_reserved_tracks(clips)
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


# --- Mapping a function of one clip over a batch, on any device layout.

T = TypeVar("T")


def map_batch(fn: Callable[[M], T], batch: M, *, chunk_size: int | None = None) -> T:
    """Apply a function of one clip to each clip of a batch.

    The result is that of `jax.vmap(fn)(batch)`. It runs as `AugmentationPipeline.batch` does, so it
    is faster on a CPU and keeps a sharded batch sharded.

    Args:
        fn: A pure JAX function of one clip or scene.
        batch: A batch from `stack`.
        chunk_size: How many clips to work on at a time. By default that is one on a single CPU
            device, and the whole batch anywhere else.

    Returns:
        What `fn` returns, with a leading batch axis on every array.

    Raises:
        ValueError: If `batch` is a single clip.

    Example:
        >>> mocax.map_batch(mocax.forward_kinematics, mocax.stack([clip, clip])).shape
        (2, 90, 21, 3)
    """
    chunk_size = checked_batch(batch, None, chunk_size)[1]
    return (_map_batch if is_traced(batch) else _map_batch_compiled)(fn, batch, chunk_size)


def _map_batch(fn: Callable[[M], T], batch: M, chunk_size: int | None) -> T:
    return map_samples(fn, batch, (batch,), chunk_size)


# Outside `jit`, the loop over the clips would otherwise be compiled again on every call.
_map_batch_compiled = batch_jit("fn", "chunk_size")(_map_batch)


def checked_batch(
    batch: Motion, key: jax.Array | None, chunk_size: int | None
) -> tuple[jax.Array | None, int | None]:
    """The `key` and `chunk_size` for `map_clips`, if they suit `batch`."""
    if not is_batch(batch):
        raise ValueError(f"this takes a batch from mocax.stack, got {batch!r}")
    keys = None if key is None else check_key(key, (), batch.length.shape)
    return keys, None if chunk_size is None else check_count("chunk_size", chunk_size)


def map_clips(
    fn: Callable[[M, Any], T], batch: M, key: jax.Array | None, chunk_size: int | None
) -> T:
    """`vmap(fn)(batch, split(key, B))`. `key` may also hold one key a clip already."""
    keys = None if key is None else clip_keys(key, batch.length)
    return map_samples(fn, batch, (batch, keys), chunk_size)


def map_samples(
    fn: Callable[..., T],
    batch: Motion,
    arguments: tuple[Any, ...],
    chunk_size: int | None,
    *,
    is_one_pass: bool = False,
) -> T:
    """`vmap(fn)(*arguments)`, sharded like `batch`, and `chunk_size` samples at a time.

    By default a CPU takes one sample at a time: its planes stay in the cache, and a `cond` runs one
    side only. That does not pay if `fn` `is_one_pass` over the sample. Any other platform takes all
    samples at once.
    """

    def mapped(rows: jax.Array, *arguments: Any) -> Any:
        if chunk_size is not None:
            return _in_chunks(fn, chunk_size, *arguments)
        # A loop would gather a sharded batch.
        if is_one_pass or not is_on_one_device():
            return jax.vmap(fn)(*arguments)
        traced_once = jax.jit(fn)
        in_turn = functools.partial(_in_chunks, traced_once, 1)
        return jax.lax.platform_dependent(*arguments, cpu=in_turn, default=jax.vmap(traced_once))

    return over_clips(mapped, clips_of(batch).root_pos, *arguments)


def _in_chunks(fn: Callable[..., T], size: int, *arguments: Any) -> T:
    """Unlike `lax.map(batch_size=)`, it compiles `fn` once, even where there is a remainder."""
    if size == 1:
        return jax.lax.map(lambda sample: fn(*sample), arguments)
    count = len(jax.tree.leaves(arguments)[0])
    if size >= count:
        return jax.vmap(fn)(*arguments)
    chunks = -(-count // size)

    def cut(leaf: jax.Array) -> jax.Array:
        if count % size:
            leaf = leaf[np.minimum(np.arange(chunks * size), count - 1)]
        return leaf.reshape(chunks, size, *leaf.shape[1:])

    results = jax.lax.map(lambda chunk: jax.vmap(fn)(*chunk), jax.tree.map(cut, arguments))
    return jax.tree.map(lambda x: x.reshape(chunks * size, *x.shape[2:])[:count], results)


# --- Rounding a capacity up outside `jit`, so that many lengths share a compilation.
#
# A clip's result does not depend on its capacity, so the padding can be cut off again afterwards.

Padded = TypeVar("Padded", bound=Motion)

# A shorter clip costs no more to run than this, and a longer one costs more to run than to compile.
_SMALLEST, _LARGEST = 64, 2**17


def rounded_up(frame_count: int) -> int:
    """The next power of two."""
    if frame_count > _LARGEST:
        return frame_count
    return max(_SMALLEST, 1 << (frame_count - 1).bit_length())


def bucket_size(frame_count: int) -> int:
    """A coarser rounding, to 128 times a power of four, for running through a whole dataset."""
    capacity = 128
    while capacity < frame_count:
        capacity *= 4
    return capacity


def can_pad_on_host(*arguments: Any) -> bool:
    """Whether nothing is traced, and no array is split over devices."""
    arrays = [x for x in jax.tree.leaves(arguments) if isinstance(x, jax.Array)]
    return not is_traced(arrays) and all(x.is_fully_replicated for x in arrays)


def with_capacity(sample: Padded, capacity: int) -> Padded:
    """A clip or a scene with its last frame repeated, or its padding cut, to `capacity` frames."""
    if sample.frame_count == capacity:
        return sample
    clip, axis = clips_of(sample), int(isinstance(sample, Scene))
    arrays = {**clip.streams, "source_frame": clip.source_frame}
    tracks = {
        name: dataclasses.replace(
            x, values=resized(x.values, x.row_count(capacity, clip.fps), axis)
        )
        for name, x in clip.tracks.items()
    }
    clip = clip._unchecked_replace(
        **{name: resized(x, capacity, axis) for name, x in arrays.items()}, tracks=tracks
    )
    result: Any = sample.with_people(clip) if isinstance(sample, Scene) else clip
    return result


def resized(array: Array, count: int, axis: int) -> Array:
    """The first `count` rows along `axis`, with the last one repeated if there are fewer."""
    if array.shape[axis] == count:
        return array
    rows = np.minimum(np.arange(count), array.shape[axis] - 1)
    if is_traced(array):
        return jnp.take(array, rows, axis=axis)
    # In NumPy, since JAX would compile even a slice for each size.
    taken = np.take(np.asarray(array), rows, axis=axis)
    if not isinstance(array, jax.Array):
        return taken
    return jax.device_put(taken, array.sharding if array.committed else None)

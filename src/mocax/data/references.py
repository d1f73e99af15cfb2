"""References: windows of a resident dataset at any time, which are pieces of one augmented motion.

The pipelines' draws say which moments of the stored clip a window shows. Those are interpolated
into an excerpt, as `ops/excerpts.py` describes, and the pipelines then run on that as on any batch.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mocax.base.arrays import Array, compute_dtype
from mocax.base.backend import in_one_kernel
from mocax.data.batch import Batch
from mocax.data.columns import MotionColumns, pick_rows
from mocax.data.sample import MOTION
from mocax.data.table import Table
from mocax.data.transforms import DeviceSteps
from mocax.features.spec import for_excerpts
from mocax.kinematics.positions import with_derived_positions_if_possible
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene, clips_of, per_person
from mocax.motion.tracks import CONFIDENCE, PLACES, Track
from mocax.motion.working import enter, leave
from mocax.ops.space import has_loose_root
from mocax.ops.time import Picks, TimeMap, interpolate, map_of_times, take_frames
from mocax.pipeline.timeline import Timeline, check_runs_on_excerpts
from mocax.skeleton.lookups import center_joints


class References:
    """A resident's table and steps, if windows at any time can be cut from them.

    Each row of a call is an episode, with a key for its pipelines.

    Args:
        sightings: The table's `first_sightings`.
    """

    def __init__(self, table: Table, steps: DeviceSteps, sightings: Array | None) -> None:
        example = jax.eval_shape(lambda x: x.cut(jnp.zeros(1, np.int32), 1), table)
        self._table, self._sightings, self._clips = table, sightings, clips_of(example.motion)
        self._fps, self._dtype = _frame_rate(example), compute_dtype(*self._clips.streams.values())
        _check_steps(steps)
        pipelines = [
            dataclasses.replace(x, spec=None) for x in steps.steps if x.pipeline is not None
        ]
        for step in pipelines:
            check_runs_on_excerpts(step.fn.config, self._clips, sightings is not None)
        self._pipelines = DeviceSteps(tuple(pipelines), steps.first_slot, ())
        self._spec, self._dropped = steps.steps[-1].spec if steps.steps else None, steps.dropped

    def durations(self, rows: Array, keys: jax.Array) -> Array:
        def duration(row: Array, key: jax.Array) -> Array:
            timeline = self._timeline(row, key)
            seconds = (timeline.length - 1).astype(self._dtype) / self._fps
            return jnp.where(timeline.valid, seconds, np.nan)

        return jax.vmap(duration)(rows, keys)

    def windows(
        self, rows: Array, seconds: Array, keys: jax.Array, caption_places: Array, count: int
    ) -> Batch:
        spec, margin = for_excerpts(self._spec, count, self._fps) if self._spec else (None, 0)
        offsets = np.arange(-margin, count + margin, dtype=self._dtype)
        times = seconds.astype(self._dtype)[:, None] * self._fps + offsets[None]
        batch = self._pipelines(self._excerpts(rows, times, keys, caption_places), keys)
        shown = np.arange(batch.motion.frame_count, dtype=np.int32)[-len(offsets) :]
        batch = batch._changed(_picked, shown)[0]
        batch = batch if spec is None else batch.with_features(spec)
        motion = _without_places(batch.motion)
        return batch.with_channels({MOTION: motion} | dict.fromkeys(self._dropped))

    def _excerpts(self, rows: Array, times: Array, keys: jax.Array, caption_places: Array) -> Batch:
        places, speeds, valid = jax.vmap(self._moments)(rows, times, keys)
        # Stored, since two kernels may round a place to either side of a whole frame.
        places = in_one_kernel(places, on_gpu_too=True)
        before, after, fraction = map_of_times(places[..., 0])
        pairs = jnp.stack([before, after], axis=-1).reshape(len(rows), -1)
        batch = self._table.cut(rows, pairs.shape[1], pairs, caption_places)
        return batch._changed(_blended_batch, fraction, places, speeds, valid)[0]

    def _moments(self, row: Array, times: Array, key: jax.Array) -> tuple[Array, Array, Array]:
        """An excerpt's `PLACES`, its speeds, and whether it can be trusted."""
        timeline, is_finite = self._timeline(row, key), jnp.isfinite(times).all()
        times = jnp.where(is_finite, times, 0)
        places, speeds = timeline.places(times), timeline.speeds(times)
        if self._sightings is not None:
            # If frame 0 lacks the body, a step finds its start here, and not in the window.
            seen = pick_rows(self._sightings, row).astype(self._dtype)[:, None]
            places = _inserted(places, seen.repeat(places.shape[1], axis=1), len(times))
            speeds = _inserted(speeds, jnp.zeros_like(seen[:, 0]), len(times))
        return places, speeds, is_finite & timeline.valid

    def _timeline(self, row: Array, key: jax.Array) -> Timeline:
        timeline = Timeline(pick_rows(self._table.spans.counts, row), self._dtype)
        for slot, step in enumerate(self._pipelines.steps, self._pipelines.first_slot):
            timeline = timeline.through(step.fn.config, self._clips, jax.random.fold_in(key, slot))
        return timeline


def _frame_rate(example: Batch) -> float:
    """That of the motion, if it and all else that runs through time have a row for each frame."""
    clips = clips_of(example.motion)
    names = [x for x, y in example.items() if x != MOTION and isinstance(y, MotionArrays | Scene)]
    names += [name for name, field in example.schema if field.rate]
    names += [name for name, track in clips.tracks.items() if track.rate]
    if names:
        raise ValueError(
            f"resident.at cannot cut {names}, which have a timing of their own; leave a channel "
            "out of keys=, and drop a track with without_tracks"
        )
    if clips.fps is None:
        raise ValueError("resident.at needs the frame rate; set it with clip.replace(fps=)")
    return clips.fps


def _check_steps(steps: DeviceSteps) -> None:
    for number, step in enumerate(steps.steps, 1):
        if step.view or step.loader or (step.spec and number < len(steps.steps)):
            kind = "a pipeline with a channel or an output=" if step.view else repr(step.fn)
            raise ValueError(
                "resident.at runs pipelines on the motion, and then at most one FeatureSpec; "
                f"it cannot run the transform at this place: {kind}"
            )


def _inserted(values: Array, more: Array, from_end: int) -> Array:
    return jnp.concatenate([values[:-from_end], more, values[-from_end:]])


def _blended_batch(pairs: Motion, *by_row: Array) -> tuple[Motion, None]:
    def blended(motion: Motion, *own: Any) -> Motion:
        clips = per_person(functools.partial(_blended, *own), motion)
        return motion.with_people(clips) if isinstance(motion, Scene) else clips

    # Even on a CPU, since so few frames are too little work for one turn of a loop.
    return jax.vmap(blended)(pairs, *by_row), None


def _blended(
    fraction: Array, places: Array, speeds: Array, valid: Array, pairs: MotionArrays
) -> MotionArrays:
    """The excerpt with a frame between each of the `pairs` of frames."""
    encoding, firsts = resolve.encoding(pairs), 2 * jnp.arange(len(places), dtype=np.int32)
    work = enter(pairs, encoding and encoding.strict())
    time_map = TimeMap(firsts, firsts + (fraction > 0).astype(np.int32), fraction)
    work = interpolate(work, time_map, work.length // 2, speeds=speeds)
    work = work.replace(tracks=work.tracks | {PLACES: Track(places, "signal")}, valid=valid)
    return leave(with_derived_positions_if_possible(work))


def _picked(batch: Motion, frames: Array) -> tuple[Motion, None]:
    chosen = Picks(frames, jnp.asarray(len(frames), np.int32))
    return jax.vmap(lambda motion: take_frames(motion, chosen))(batch), None


def _without_places(batch: Motion) -> Motion:
    clips = clips_of(batch).without_tracks(PLACES)
    return batch.with_people(clips) if isinstance(batch, Scene) else clips


def first_sightings(table: Table) -> np.ndarray | None:
    """(samples, people) the first frame that shows where each person is, in ascending order.

    None if no joint is ever missing. The `table` is a joined one, on the host.
    """
    columns: MotionColumns = table.by_take[MOTION]
    clips, (takes, starts, counts) = columns.clips, table.spans
    points = [x.values for x in (clips.root_pos, clips.joint_pos, clips.node_pos) if x is not None]
    scores = clips.tracks[CONFIDENCE].values.values if CONFIDENCE in clips.tracks else None
    if not any(np.isnan(x).any() for x in points) and (scores is None or (scores > 0).all()):
        return None
    people = takes[:, None] * columns.num_people + np.arange(columns.num_people)
    firsts = clips.root_pos.starts[people] + starts[:, None]
    shown = np.append(np.flatnonzero(_shows_body(clips, scores)), len(points[0]))
    waits = shown[np.searchsorted(shown, firsts)] - firsts
    return np.sort(np.where(waits < counts[:, None], waits, 0), axis=1).astype(np.int32)


def _shows_body(clips: Any, scores: np.ndarray | None) -> np.ndarray:
    """For each stored frame, whether `body_path` is known in it."""
    joints, points = [0], clips.root_pos.values[:, None]
    if has_loose_root(clips):
        joints = list(center_joints(clips.skeleton))
        points = clips.joint_pos.values[:, joints]
    is_known = ~np.isnan(points).any(axis=-1)
    return np.any(is_known if scores is None else is_known & (scores[:, joints] > 0), axis=1)

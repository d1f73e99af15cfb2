"""Steps that users write, and steps that mix clips within a batch."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import (
    KEY,
    assert_all_nan,
    assert_close,
    assert_consistent,
    assert_same_leaves,
    conversions,
    matrices_of,
)

import mocax
from mocax import steps

Pipeline = mocax.AugmentationPipeline
WALK = mocax.samples.walk(20, include_positions=True)
NUMBERED = mocax.stack(
    [mocax.MotionArrays(root_pos=np.full((3, 3), i, np.float32)) for i in range(8)]
)
BLEND = (mocax.mixup, 1.0, {"weight": mocax.Uniform(0, 1), "align": False})


@steps.step
def stutter(clip, *, every):
    return steps.retime(clip, times=clip.frames // every * every, length=clip.length)


@steps.step(perturbs=True)
def lean(clip, *, key):
    return steps.turn_joints(clip, rotations=0.1 * jax.random.normal(key, (clip.num_joints, 3)))


@mocax.handles_streams("root_pos", "joint_rot", "joint_pos")
def calls_mirror(clip):
    return mocax.mirror(clip)


@pytest.mark.parametrize(
    "fn",
    [functools.partial(mocax.mirror, lateral_axis="+x"), calls_mirror, steps.step(calls_mirror)],
)
def test_a_mirror_is_recorded_however_it_is_called(fn):
    wave = mocax.samples.wave(30, include_positions=True)
    left, right = (wave.skeleton.joint_index(f"{side}Hand") for side in ("Left", "Right"))
    out, records = Pipeline([(fn, 0.5), (fn, 0.5)]).batch(
        mocax.stack([wave] * 12), key=KEY, return_params=True
    )
    truth = out.joint_pos[:, -1, left, 1] > out.joint_pos[:, -1, right, 1]
    assert set(truth.tolist()) == {True, False}
    assert out.mirrored.tolist() == mocax.was_mirrored(records).tolist() == truth.tolist()


def test_a_function_that_builds_a_new_clip_does_not_undo_the_record_of_a_mirror():
    def rebuild(clip):
        return mocax.MotionArrays(root_pos=clip.root_pos)

    out, records = Pipeline([mocax.mirror, rebuild])(
        mocax.samples.walk(4), key=KEY, return_params=True
    )
    assert out.mirrored
    assert mocax.was_mirrored(records)


def test_a_custom_retiming_keeps_source_frame_and_tracks():
    clip = WALK.with_track("phase", np.arange(20), "label")
    pipeline = pickle.loads(pickle.dumps(Pipeline([(stutter, 1, {"every": 3})])))
    for out in (stutter(clip, every=3), pipeline(clip, key=KEY)):
        frames = np.arange(20) // 3 * 3
        assert out.source_frame.tolist() == out.track("phase").tolist() == frames.tolist()
        assert_close(out.joint_pos, clip.joint_pos[frames], 1e-5)


def test_custom_steps_fuse_and_count_as_noise():
    pipeline = Pipeline([mocax.mirror, (stutter, 0.5, {"every": 2}), lean, mocax.plant_feet])
    noise = mocax.add_joint_rotation_noise, {"sigma": 0.1}
    built_in = Pipeline([mocax.mirror, noise, mocax.plant_feet])
    ours, usual = (functools.partial(x, key=KEY) for x in (pipeline, built_in))
    assert conversions(ours, WALK) == conversions(usual, WALK) > 0
    people = lean(mocax.Scene(mocax.stack([WALK] * 2)), key=KEY).people
    assert np.abs(np.diff(people.joint_rot, axis=0)).max() > 0.01


def test_the_primitives_do_what_they_say():
    vector, shift = np.float32([0.3, -1, 0.2]), np.float32([1, 2, 3])
    turn = Rotation.from_rotvec(vector)
    moved = steps.move(WALK, rotation=vector, translation=shift)
    assert_close(moved.joint_pos, np.asarray(WALK.joint_pos) @ turn.as_matrix().T + shift, 1e-5)
    turned = steps.turn_joints(WALK, rotations=np.tile(vector, (21, 1)))
    assert_close(matrices_of(turned), turn.as_matrix() @ matrices_of(WALK), 1e-5)
    for clip in (moved, turned):
        assert_consistent(clip)
    on_floor = steps.step(
        lambda clip: steps.move(
            clip, translation=jnp.float32([0, -1, 0]) * steps.positions(clip)[..., 1].min()
        )
    )
    assert_close(on_floor(moved).joint_pos[..., 1].min(), 0, 1e-5)


def test_bad_arrays_raise_or_give_nan():
    for call, message in [
        (lambda: steps.retime(WALK, times=[0, np.nan]), "times must be finite"),
        (lambda: steps.retime(WALK, times=[0, 1], length=3), "length must be"),
        (lambda: steps.move(WALK, translation=[1, 2]), "translation of move must have shape"),
        (lambda: steps.turn_joints(WALK, rotations=np.zeros((3, 3))), "rotations must have shape"),
        (lambda: steps.hide(WALK, hidden=np.zeros(21)), "must broadcast"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_all_nan(jax.jit(lambda x: steps.retime(WALK, times=x))(np.float32([0, np.nan])))
    with pytest.raises(TypeError, match="must return a clip"):
        steps.step(lambda clip: clip.length)(WALK)


def test_a_plain_function_is_refused_tracks_in_space_and_no_others():
    clip, pipeline = WALK.with_track("phase", np.arange(20), "label"), Pipeline([calls_mirror])
    assert pipeline(clip, key=KEY).track("phase").tolist() == list(range(20))
    with pytest.raises(ValueError, match=r"mocax\.steps\.step"):
        pipeline(clip.with_track("ball", clip.root_pos, "point"), key=KEY)


def test_a_plain_function_may_return_its_own_mask():
    def hide_root(clip):
        return mocax.Masked(clip, jnp.broadcast_to(np.arange(21)[None] > 0, (20, 21)))

    pipeline = Pipeline([hide_root, (mocax.center_crop, 1, {"num_frames": 4})])
    _, records = pipeline(mocax.samples.walk(20), key=KEY, return_params=True)
    assert_close(mocax.visibility(records), [np.arange(21) > 0] * 4, 0)


def test_a_skipped_random_crop_still_shows_all_of_a_long_clip():
    batch = mocax.stack([mocax.MotionArrays(root_pos=np.zeros((10, 3), np.float32))] * 200)
    out = Pipeline([(mocax.random_crop, 1e-9, {"num_frames": 4})]).batch(batch, key=KEY)
    assert set(out.source_frame[:, 0].tolist()) == set(range(7))


def test_each_mixing_step_takes_partners_as_the_steps_before_it_left_them():
    lift = (mocax.translate, 1.0, {"x": mocax.Uniform(0, 9)})
    pipeline = Pipeline([lift, BLEND, (mocax.one_of([BLEND, (mocax.translate, 1, {})]), 0.8)])
    out, (lifted, *mixes) = pipeline.batch(NUMBERED, key=KEY, return_params=True, chunk_size=3)
    values = np.arange(8) + np.asarray(lifted.params["x"])
    for record in mixes:
        assert (record.partner != np.arange(8)).all()
        values = record.weight * values + (1 - record.weight) * values[record.partner]
    assert_close(out.root_pos[:, 0, 0], values, 1e-5)
    assert_close(mixes[0].weight, mixes[0].params["weight"], 1e-6)
    assert (mixes[1].weight == 1).tolist() == (~mixes[1].steps[0].applied).tolist()


def test_partners_are_drawn_uniformly():
    def partners(key):
        return Pipeline([BLEND]).batch(NUMBERED, key=key, return_params=True)[1][0].partner

    drawn = jax.vmap(partners)(jax.random.split(KEY, 2000))
    assert_close(np.bincount(drawn[:, 0], minlength=8) / 2000, [0] + [1 / 7] * 7, 0.03)
    with pytest.raises(ValueError, match=r"pipeline\.batch"):
        Pipeline([BLEND])(WALK, key=KEY)


def test_pack_is_the_pipeline_and_then_the_spec_with_one_conversion():
    pipeline = Pipeline([(mocax.mirror, 0.5), lean])
    spec, clip = (
        mocax.FeatureSpec(["joint_rot", "joint_vel"]),
        mocax.samples.walk(8, representation="6d"),
    )
    batch = mocax.stack([clip] * 2)
    assert_same_leaves(pipeline.pack(clip, spec, key=KEY), spec(pipeline(clip, key=KEY)))
    assert_same_leaves(
        pipeline.pack(batch, spec, key=KEY), spec.batch(pipeline.batch(batch, key=KEY))
    )
    apart = conversions(lambda x: spec.batch(pipeline.batch(x, key=KEY)), batch)
    assert conversions(lambda x: pipeline.pack(x, spec, key=KEY), batch) < apart

"""Calls outside `jit` share compilations between lengths, and give what `jit` gives."""

import functools

import jax
import numpy as np
import pytest
from support import KEY, assert_same_leaves, tumbling
from timing import count_compilations

import mocax
from mocax import AugmentationPipeline as Pipeline

SPEED = mocax.speed_perturbation_arrays


def path(frames):
    root = np.random.default_rng(frames).normal(size=(frames, 3)).astype(np.float32)
    clip = mocax.MotionArrays(root_pos=root, fps=30)
    return clip.with_track("sound", np.arange(frames * 10 // 3, dtype="f4"), "signal", rate=100)


def speed(low, high, prob=1.0):
    return SPEED, prob, {"factor": mocax.Uniform(low, high)}


CALLS = {
    "pipeline": functools.partial(Pipeline([speed(0.8, 1.2), mocax.reverse_time]), key=KEY),
    "one_of": functools.partial(mocax.one_of([speed(0.5, 1), mocax.time_warp]), key=KEY),
    "noise": functools.partial(mocax.add_root_position_noise, sigma=0.1, key=KEY),
    "speed": functools.partial(SPEED, factor=1.2),
    "smooth": functools.partial(mocax.smooth_time, sigma=1.0),
    "crop": functools.partial(mocax.random_crop, num_frames=40, key=KEY),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_many_lengths_compile_once_and_each_gets_what_jit_gives_it(call):
    with count_compilations() as compilations:
        results = {frames: call(path(frames)) for frames in range(33, 65, 3)}
    assert len(compilations) == 1
    # 57 / 1.2 is a tie, which float32 would round the other way.
    expected = jax.jit(call)(path(57))
    assert jax.tree.map(np.shape, results[57]) == jax.tree.map(np.shape, expected)
    assert_same_leaves(results[57], expected, 1e-6)


def test_a_speed_change_compiles_once_even_if_its_results_straddle_a_power_of_two():
    with count_compilations() as compilations:
        lengths = [int(SPEED(path(frames), factor=1.1).length) for frames in (132, 220)]
    assert (lengths, len(compilations)) == ([120, 200], 1)


def test_a_new_number_does_not_compile_again():
    SPEED(path(30), factor=0.9)
    with count_compilations() as compilations:
        assert [int(SPEED(path(30), factor=x).length) for x in (0.75, 1.5)] == [40, 20]
    assert not compilations


def test_a_scene_and_its_records_are_cut_back():
    scene = mocax.Scene(mocax.stack([tumbling(frames=9, seed=seed) for seed in range(2)]))
    pipeline = Pipeline([Pipeline([(mocax.mask_joints, 1.0, {"rate": 0.3})])])
    out, (record,) = pipeline(scene, key=KEY, return_params=True)
    assert out.people.track("confidence").shape == record.steps[0].visible.shape == (2, 9, 21)


def test_a_step_that_may_look_at_the_capacity_sees_the_clips_own():
    def centred(clip):
        return clip.replace(root_pos=clip.root_pos - clip.root_pos.mean(axis=0, keepdims=True))

    assert_same_leaves(Pipeline([centred])(path(9), key=KEY).root_pos, centred(path(9)).root_pos)


def test_a_clip_that_skips_a_shortening_step_is_cut_as_under_jit():
    call = functools.partial(Pipeline([speed(2, 3, prob=0.0)]), key=KEY)
    assert_same_leaves(call(path(40)), jax.jit(call)(path(40)))


def test_constants_work_inside_someone_elses_jit():
    out = jax.jit(lambda: mocax.reverse_time(path(9)))()
    assert_same_leaves(out.root_pos, path(9).root_pos[::-1], 0)

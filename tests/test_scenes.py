"""Several people as one sample. test_step_side_data.py runs a scene through every step."""

import jax
import numpy as np
import pytest
from support import KEY, assert_all_nan, assert_close, assert_same_leaves

import mocax

Pipeline = mocax.AugmentationPipeline
OPTIONS = {"representation": None, "include_positions": True}
WALKER = jax.device_get(mocax.translate(mocax.samples.walk(20, **OPTIONS), x=5))
WAVER = jax.device_get(mocax.translate(mocax.samples.wave(20, **OPTIONS), x=6.28))
PEOPLE = mocax.stack([WALKER, WAVER])
SCENE = mocax.Scene(PEOPLE)
ARRIVES = np.array([[True] * 20, [False] * 8 + [True] * 12])


def distances(scene):
    return np.linalg.norm(np.diff(scene.people.joint_pos, axis=-4), axis=-1)


def test_canonicalize_gives_everyone_one_origin():
    turned = mocax.rotate_vertical(SCENE, angle=2)
    out = mocax.canonicalize(turned)
    assert_close(distances(out), distances(SCENE), 1e-5)
    assert_close(out.people.joint_pos[0], mocax.canonicalize(WALKER).joint_pos, 1e-5)
    assert_same_leaves(mocax.restore_origin(out, origin=mocax.find_origin(turned)), turned)
    wrapped = mocax.handles_streams("root_pos", "joint_pos")(lambda clip: mocax.canonicalize(clip))
    assert_same_leaves(Pipeline([wrapped])(turned, key=KEY), out)


def test_views_keep_people_in_step():
    crop = Pipeline([(mocax.random_crop, 1, {"num_frames": 5}), (mocax.mirror, 0.5)])
    for source in (SCENE, mocax.stack([SCENE] * 6)):
        first, second = mocax.views([crop, crop], source, key=jax.random.key(1))
        assert first != second
        for view in (first, second):
            assert not np.diff(view.people.source_frame, axis=-2).any()
            assert not np.diff(view.people.mirrored, axis=-1).any()


def test_presence_for_each_frame_follows_time_and_hides_the_absent():
    pipeline = Pipeline(
        [
            mocax.reverse_time,
            (mocax.shift_time, 1, {"frames": -0.5}),
            (mocax.translate, 1, {"y": 1}),
        ]
    )
    out = pipeline(mocax.Scene(PEOPLE, ARRIVES), key=KEY)
    expected = np.array([[True] * 20, [True] * 11 + [False] * 9])
    assert_close(out.present, expected, 0)
    assert_close(out.people.joint_pos.any(axis=(2, 3)), expected, 0)


def test_an_absent_body_may_hold_anything():
    walk = mocax.samples.walk(6)
    zeros = walk.replace(root_pos=0 * walk.root_pos, joint_rot=0 * walk.joint_rot)
    out = mocax.mirror(mocax.Scene(mocax.stack([walk, zeros]), [True, False]))
    assert_close(out.people.joint_rot[0], mocax.mirror(walk).joint_rot, 1e-6)
    assert np.isfinite(out.people.joint_rot).all()


def test_mixup_with_an_absent_body_leaves_the_other_whole():
    alone = mocax.Scene(mocax.stack([WALKER]))
    for pair in ((SCENE, alone), (alone, SCENE)):
        out, weight = mocax.mixup(*pair, weight=0.5)
        assert (out.present.tolist(), weight) == ([True, True], 0.5)
        assert_close(out.people.joint_pos, PEOPLE.joint_pos, 1e-5)


@pytest.mark.parametrize("present", [[True, False], ARRIVES], ids=["never", "late"])
def test_the_scene_with_the_larger_share_says_who_is_there(present):
    fewer = mocax.Scene(PEOPLE, np.broadcast_to(np.reshape(present, (2, -1)), (2, 20)))
    for pair, weight, larger in [
        ((fewer, SCENE), 0.99, fewer),
        ((SCENE, fewer), 0.01, fewer),
        ((fewer, SCENE), 0.4, SCENE),
        ((SCENE, fewer), 0.6, SCENE),
    ]:
        out, kept = mocax.mixup(*pair, weight=weight)
        assert_close(kept, weight, 1e-7)
        assert_close(out.people.joint_pos, larger.people.joint_pos, 1e-5)
        is_there = np.asarray(larger.people.joint_pos).any(axis=(2, 3))
        assert_close(out.track("present"), is_there, 0)


def test_a_span_of_a_scene_with_fewer_people_shows_fewer():
    out, weight = mocax.swap_time_span(
        SCENE, mocax.Scene(mocax.stack([WALKER])), fraction=0.9, key=KEY
    )
    assert_close(out.track("present").mean(axis=1), [1, weight], 1e-6)
    assert_close(out.people.joint_pos[0], WALKER.joint_pos, 1e-5)


def test_a_sample_that_shows_nobody_has_no_share_in_the_label():
    walk = mocax.samples.walk(6)
    hidden = mocax.mask_joints(walk, rate=1.0, key=KEY).clip
    assert mocax.mixup(walk, hidden, weight=0.3).weight == 1
    assert mocax.mixup(hidden, walk, weight=0.3).weight == 0
    assert mocax.swap_time_span(walk, hidden, fraction=0.5, key=KEY).weight == 1
    assert mocax.swap_body_parts(walk, hidden, key=KEY).weight == 1


def test_scenes_of_any_size_and_length_stack():
    short = mocax.Scene(mocax.stack([mocax.pad(WALKER, num_frames=7)]))
    batch = mocax.stack([SCENE, short])
    assert batch.people.joint_pos.shape == (2, 2, 20, 21, 3)
    assert (batch.present.tolist(), batch.length.tolist()) == (
        [[True, True], [True, False]],
        [20, 7],
    )
    assert_close(mocax.unstack(batch)[1].people.joint_pos[0], WALKER.joint_pos[:7], 0)
    assert mocax.stack([SCENE, mocax.Scene(PEOPLE, ARRIVES)]).present.shape == (2, 2, 20)
    windows, is_real = mocax.sliding_window(SCENE, 10, 5)
    assert (windows.people.root_pos.shape, is_real.tolist()) == ((3, 2, 10, 3), [True] * 3)


def test_a_batch_of_scenes_mixes_whole_scenes():
    batch = mocax.stack([mocax.translate(SCENE, y=height) for height in range(3)])
    pipeline = Pipeline([(mocax.mixup, 1, {"weight": 0.0})])
    out, (record,) = pipeline.batch(batch, key=KEY, return_params=True)
    assert_close(out.people.joint_pos, batch.people.joint_pos[record.partner], 1e-5)


def test_mistakes_are_named():
    uneven = mocax.stack([WALKER, mocax.pad(WAVER, num_frames=7)])
    for call, error, message in [
        (lambda: mocax.Scene(uneven), ValueError, "one length"),
        (lambda: mocax.Scene(WALKER), ValueError, "mocax.stack"),
        (lambda: mocax.Scene(PEOPLE, [True]), ValueError, "present must have shape"),
        (lambda: mocax.stack([SCENE, WALKER]), ValueError, "kind of sample"),
        (lambda: mocax.mixup(SCENE, WALKER, weight=0.5), TypeError, "one of each"),
        (lambda: mocax.mirror(mocax.stack([SCENE] * 2)), ValueError, "one scene"),
        (lambda: mocax.steps.positions(SCENE), TypeError, "not a Scene"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert_all_nan(mocax.unstack(jax.jit(mocax.Scene)(uneven).people)[1])

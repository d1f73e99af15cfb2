"""Nested pipelines, choices, views, scenes and recipes."""

import functools
import json
import pickle

import jax
import numpy as np
import pytest
from support import KEY, assert_all_nan, assert_close, assert_same_leaves, padded

import mocax
from mocax.pipeline.step import may_mirror, will_mirror

Pipeline = mocax.AugmentationPipeline
# Each sets a bit of the root's height, which so tells which ones ran.
LIFTS = [(mocax.translate, 1.0, {"y": 2.0**bit}) for bit in range(3)]


def run(pipeline, count=2000):
    batch = mocax.stack([mocax.MotionArrays(root_pos=np.zeros((2, 3), np.float32))] * count)
    out, records = pipeline.batch(batch, key=KEY, return_params=True)
    return np.int32(out.root_pos[:, 0, 1]), records


def bits(records):
    return sum(np.int32(record.applied) << bit for bit, record in enumerate(records))


def keypoints(frames, perform=mocax.samples.walk):
    return perform(frames, representation=None, include_positions=True)


def test_one_of_follows_its_weights_and_its_records_say_which():
    heights, records = run(mocax.one_of(LIFTS, [1, 0, 3]))
    assert_close(np.bincount(heights) / 2000, [0, 0.25, 0, 0, 0.75], 0.03)
    assert_close(bits(records), heights, 0)


def test_some_of_runs_that_many():
    heights, records = run(mocax.some_of(LIFTS, 2))
    assert_close(np.bincount(heights) / 2000, np.array([0, 0, 0, 1, 0, 1, 1]) / 3, 0.03)
    assert_close(bits(records), heights, 0)
    with pytest.raises(ValueError, match="more than the 3"):
        mocax.some_of(LIFTS, 4)


def test_a_nested_pipeline_has_one_gate_and_its_own_records():
    inner = Pipeline([LIFTS[0], (mocax.translate, 0.5, {"y": 2.0})])
    pipeline = pickle.loads(pickle.dumps(Pipeline([(inner, 0.5)])))
    heights, (record,) = run(pipeline)
    assert_close(np.bincount(heights) / 2000, [0.5, 0.25, 0, 0.25], 0.03)
    assert_close(bits(record.steps), heights, 0)
    assert json.loads(json.dumps(record.to_dict()))["steps"][1]["name"] == "translate"


def test_the_branch_that_is_not_taken_cuts_nothing():
    crops = mocax.one_of(
        [(mocax.pad, 1, {"num_frames": 4}), (mocax.center_crop, 1, {"num_frames": 6})]
    )
    out = crops.batch(mocax.stack([keypoints(20)] * 16), key=KEY)
    assert {tuple(x.source_frame) for x in mocax.unstack(out)} == {
        (0, 1, 2, 3),
        (7, 8, 9, 10, 11, 12),
    }


def test_traced_settings_reach_a_nested_step_and_a_bad_one_shows_even_if_skipped():
    @jax.jit
    def lifted(weight, height):
        steps = [(mocax.translate, 1, {"y": height}), LIFTS[0]]
        return Pipeline([mocax.one_of(steps, [weight, 1e-9])])(keypoints(2), key=KEY)

    assert_close(lifted(1.0, 5.0).root_pos - keypoints(2).root_pos, [[0, 5, 0]] * 2, 1e-6)
    assert_all_nan(lifted(0.0, np.nan))
    assert_all_nan(lifted(-1.0, 5.0))


def test_streams_are_checked_inside_nested_pipelines_before_anything_runs():
    with pytest.raises(ValueError, match="shear handles"):
        Pipeline([(mocax.one_of([mocax.mirror, mocax.shear]), 0.0)])(mocax.samples.walk(2), key=KEY)


def test_a_caller_can_read_whether_a_clip_ended_up_mirrored():
    flip = (mocax.mirror, 0.5)
    pipeline, clip = (
        Pipeline([flip, mocax.one_of([flip, LIFTS[0]])]),
        keypoints(30, mocax.samples.wave),
    )
    dataset = mocax.MotionDataset.from_clips([clip] * 40).transform(pipeline)
    out, records = pipeline.batch(mocax.stack([clip] * 40), key=KEY, return_params=True)
    batch, sample = dataset.resident().sample(KEY, 40), dataset[3]
    left, right = (clip.skeleton.joint_index(f"{side}Hand") for side in ("Left", "Right"))
    for clips, flags in [
        (out, mocax.was_mirrored(records)),
        (batch.motion, batch["mirrored"]),
        (sample["motion"], sample["mirrored"]),
    ]:
        assert_close(
            clips.joint_pos[..., -1, left, 1] > clips.joint_pos[..., -1, right, 1], flags, 0
        )


def test_masks_are_returned_through_a_pipeline():
    masks = [
        (mocax.mask_joints, 0.5, {"rate": 0.3}),
        mocax.one_of([(mocax.mask_frames, 1, {"rate": 0.3}), mocax.mask_body_parts]),
    ]
    pipeline, clips = Pipeline([LIFTS[0], *masks]), [keypoints(n) for n in range(5, 13)]
    out, records = pipeline.batch(mocax.stack(clips), key=KEY, return_params=True)
    assert_close(mocax.visibility(records), (out.joint_pos[..., 1] > 0) & out.mask[..., None], 0)
    sample = mocax.MotionDataset.from_clips(clips).transform(pipeline)[7]
    assert_close(sample["visible"], sample["motion"].joint_pos[..., 1] > 0, 0)


def test_views_are_independent_draws():
    turn, clip = (
        Pipeline([(mocax.rotate_vertical, 1, {"angle": mocax.Uniform(0, 6)})]),
        keypoints(4),
    )
    for source in (clip, mocax.stack([clip] * 2)):
        first, second = mocax.views([turn, turn], source, key=KEY)
        assert first.root_pos.shape == source.root_pos.shape
        assert first != second


def test_the_people_of_a_scene_share_all_but_their_noise():
    walker, waver = keypoints(30), mocax.translate(keypoints(30, mocax.samples.wave), x=1.5)
    people = mocax.stack([walker, waver, walker, keypoints(3)])
    steps = [
        mocax.recipes.ctr_gcn(12),
        (mocax.mirror, 0.5),
        (mocax.add_joint_position_noise, 1, {"sigma": 0.01}),
    ]
    out = Pipeline(steps)(mocax.Scene(people, [True, True, True, False]), key=KEY).people
    assert_close(out.source_frame[1], out.source_frame[0], 0)
    before = [mocax.align(x.root_pos, mocax.unstack(out)[0]) for x in (walker, waver)]
    gaps = (np.linalg.norm(a - b, axis=-1) for a, b in (out.root_pos[:2], before))
    assert_close(*gaps, 1e-5)
    assert_close((out.joint_pos[0] - out.joint_pos[2]).std(), 0.01 * np.sqrt(2), 1e-3)
    assert not out.joint_pos[3].any()
    with pytest.raises(ValueError, match="one length"):
        mocax.Scene(people)


def test_a_scene_turns_about_the_first_person_who_is_present():
    walker = jax.device_get(mocax.translate(keypoints(8), x=20))
    partner = walker.replace(root_pos=walker.root_pos + 1, joint_pos=walker.joint_pos + 1)
    # A gate, since the pivot must also be shared from inside a `cond`.
    turn = Pipeline([(mocax.rotate_3d, 0.999, {"z": np.pi / 2, "about": "body"})])
    people = mocax.stack([keypoints(3), walker, partner])
    out = turn(mocax.Scene(people, [False, True, True]), key=KEY).people
    assert_close(out.root_pos[1:, 0] - walker.root_pos[:1], [[0, 0, 0], [-1, 1, 1]], 1e-5)
    assert_close(out.joint_pos[1:, :, 0], out.root_pos[1:], 1e-5)


@pytest.mark.parametrize(
    ("recipe", "lengths"),
    [
        (mocax.recipes.ctr_gcn(), {64}),
        (mocax.recipes.pyskl(), {100}),
        (mocax.recipes.aimclr()[0], {70}),
        (mocax.recipes.aimclr()[1], {70}),
        (mocax.recipes.motion_generation(), {65, 69}),
    ],
    ids=["ctr_gcn", "pyskl", "aimclr_normal", "aimclr_extreme", "motion_generation"],
)
@pytest.mark.exhaustive
def test_a_recipe_gives_its_lengths_whatever_the_padding(recipe, lengths):
    batch, clip = (
        jax.tree.map(lambda x: np.stack([x] * 16), padded(keypoints(70), 80)),
        keypoints(70),
    )
    out = pickle.loads(pickle.dumps(recipe)).batch(batch, key=KEY)
    assert set(out.length.tolist()) == lengths
    assert_same_leaves(
        mocax.unstack(out)[5], mocax.trim(recipe(clip, key=jax.random.split(KEY, 16)[5]))
    )


@pytest.mark.parametrize(("extra", "rows_lost"), [({}, 1), ({"extra_frames": 0}, 0)])
def test_motion_generation_gives_the_row_counts_that_mdm_trains_on(extra, rows_lost):
    recipe, clip = mocax.recipes.motion_generation(**extra), keypoints(300)
    assert jax.eval_shape(recipe, clip, key=KEY).frame_count - rows_lost == 196

    @jax.jit
    def rows(length):
        lengths = jax.vmap(lambda key: recipe(clip.replace(length=length), key=key).length)
        return lengths(jax.random.split(KEY, 900)) - rows_lost

    for available, most in [(40, 40), (43, 40), (195, 192), (196, 196), (299, 196)]:
        counts, times = np.unique(rows(available + rows_lost), return_counts=True)
        assert counts.tolist() == [most - 4, most]
        assert_close(times / 900, [1 / 3, 2 / 3], 0.05)


@pytest.mark.parametrize(
    "recipe",
    [mocax.recipes.ctr_gcn(), mocax.recipes.pyskl(), *mocax.recipes.aimclr()],
    ids=["ctr_gcn", "pyskl", "aimclr_normal", "aimclr_extreme"],
)
def test_a_recipe_keeps_the_hips_of_a_distant_body_at_their_height(recipe):
    clip = keypoints(8).replace(root_pos=np.tile(np.float32([20, 0.9, -30]), (8, 1)))
    paths = jax.jit(jax.vmap(lambda key: recipe(clip, key=key).root_pos))(jax.random.split(KEY, 64))
    # A mirror changes the sign of x.
    assert_close(abs(paths), np.broadcast_to([20, 0.9, 30], paths.shape), 1e-4)


def test_recipes_draw_from_the_published_ranges():
    def limits(recipe, step, name):
        return np.round(recipe.augmentations[step].kwargs[name].limits(), 3).tolist()

    assert limits(mocax.recipes.ctr_gcn(), 0, "fraction") == [0.5, 1]
    assert (
        limits(mocax.recipes.ctr_gcn(), 1, "z")
        == limits(mocax.recipes.pyskl(), 1, "x")
        == [-0.3, 0.3]
    )
    assert limits(mocax.recipes.pyskl(), 0, "y") == [0.9, 1.1]
    assert limits(mocax.recipes.aimclr()[0], 1, "zy") == [-0.5, 0.5]


@mocax.steps.step
def _custom(clip):
    return clip


@functools.wraps(mocax.reverse_time)
def _wrapper(clip):
    return mocax.mirror(mocax.reverse_time(clip))


@pytest.mark.parametrize(
    ("step", "may", "will"),
    [
        (mocax.reverse_time, False, False),
        ((mocax.pad, 1.0, {"num_frames": 4}), False, False),
        (functools.partial(mocax.steps.move, translation=[0, 1, 0]), False, False),
        ((mocax.mirror, 0.5), True, True),
        (functools.partial(mocax.mirror, lateral_axis="+x"), True, True),
        ((mocax.mirror, 0.0), True, False),
        (mocax.one_of([mocax.reverse_time, mocax.mirror]), True, True),
        ((mocax.AugmentationPipeline([mocax.mirror]), 0.0), True, False),
        (_custom, True, False),
        (_wrapper, True, False),
        (lambda clip: clip, True, False),
    ],
)
def test_whether_a_pipeline_mirrors_follows_from_what_its_steps_declare(step, may, will):
    pipeline = mocax.AugmentationPipeline([step])
    assert (may_mirror(pipeline), will_mirror(pipeline)) == (may, will)


def test_a_step_with_arguments_needs_no_probability():
    short, full = (mocax.translate, {"y": 2.0}), (mocax.translate, 1.0, {"y": 2.0})
    builders = [
        lambda step: Pipeline([step]),
        lambda step: Pipeline([list(step)]),
        Pipeline([]).then,
        lambda step: mocax.one_of([step]),
        lambda step: mocax.some_of([step], 1),
    ]
    for build in builders:
        assert build(short).augmentations == (full,)
    assert run(Pipeline([short]), 2)[0].tolist() == [2, 2]
    with pytest.raises(ValueError, match="kwargs of translate must be a dict"):
        Pipeline([(*short, 0.5)])

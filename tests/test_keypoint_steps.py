"""`mocax.keypoints`, against plain NumPy statements of what PYSKL and MotionBERT do."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from aliasing import kernels_at_risk
from image_clips import PARTNERS, RIG, SIZE, keypoints, pair, pose
from support import KEY, assert_all_nan, assert_close, assert_same_leaves, padded, primitives

import mocax
from mocax import keypoints as kp

XY, SCORES = keypoints()
SEEN = SCORES > 0
STEPS = {
    kp.rotate_2d: {"angle": 0.3, "about": "body"},
    kp.crop_to_body: {},
    kp.resize_image: {"size": (90, 60)},
    kp.add_estimator_noise: {"confidence_loss": 0.3, "swap_rate": 0.3, "correlation_frames": 2.0},
    kp.fill_gaps: {"max_frames": 1},
    kp.random_resized_crop: {"size": (56, 56)},
    kp.mask_outside_image: {},
    kp.normalize_to_image: {},
    kp.normalize_to_body: {"margin": 1.2},
}
EVERY_STEP = mocax.AugmentationPipeline([(fn, 1.0, kwargs) for fn, kwargs in STEPS.items()])


def test_every_public_step_is_listed():
    others = kp.heatmaps, kp.convert, kp.Converter
    assert {getattr(kp, name) for name in kp.__all__} == {*STEPS, *others}


@pytest.mark.parametrize("fn", STEPS)
def test_a_step_traces_on_gated_scenes_with_no_loop_or_matrix_product(fn):
    pipeline = mocax.AugmentationPipeline([(fn, 0.5, STEPS[fn])])
    names = set(primitives(functools.partial(pipeline, key=KEY), pair()))
    assert not names & {"dot_general", "while", "scan"}
    in_space = mocax.samples.walk(24, representation=None, include_positions=True)
    if fn in (kp.add_estimator_noise, kp.fill_gaps):
        assert jax.eval_shape(functools.partial(pipeline, key=KEY), in_space).dims == 3
    else:
        with pytest.raises(ValueError, match=f"{fn.__name__} needs 2D"):
            pipeline(in_space, key=KEY)


def test_neither_padding_nor_missing_values_reach_a_result_or_a_gradient():
    def loss(points, clip):
        out = EVERY_STEP(clip.replace(joint_pos=points), key=KEY)
        return jnp.sin(out.joint_pos).sum(), out

    run = jax.jit(jax.grad(loss, has_aux=True))
    clean = padded(pose(), 32, fill=0)
    dirty = padded(pose().replace(joint_pos=np.where(SEEN[..., None], XY, np.nan)), 32)
    results = [run(x.joint_pos, x) for x in (clean, dirty)]
    assert_same_leaves(*results, 0)
    gradient, out = results[0]
    assert gradient[:24][SEEN].any()
    assert_close(out.joint_pos[24:], np.broadcast_to(out.joint_pos[23], (8, 17, 2)), 0)
    assert_same_leaves(mocax.trim(out), EVERY_STEP(pose(), key=KEY))


@pytest.mark.optimised
def test_gated_steps_compile_safely():
    gated = mocax.AugmentationPipeline([(fn, 0.5, kwargs) for fn, kwargs in STEPS.items()])
    batch = mocax.stack([pose(0), pose(1)])
    assert not kernels_at_risk(jax.jit(gated.batch).lower(batch, key=KEY).compile())


def test_a_bad_range_raises_or_if_traced_gives_nan():
    crop = functools.partial(kp.random_resized_crop, pose(), size=(56, 56), key=KEY)
    for area in [(0.9, 0.5), (0, 1), (0.1, 0.2, 0.3), "all"]:
        with pytest.raises(ValueError, match="area"):
            crop(area=area)
    assert_all_nan(jax.jit(lambda low: crop(area=(low, 0.5)))(0.9))


def test_rotation_is_clockwise_about_the_middle_of_the_image():
    out = kp.rotate_2d(pose(), angle=90, degrees=True)
    x, y = (XY[SEEN] - (320, 240)).T
    assert_close(out.joint_pos[SEEN], np.stack([320 - y, 240 + x], axis=1), 1e-3)


def test_crop_to_body_is_pose_compact_for_everyone_in_a_scene():
    scene = pair()
    seen = scene.track("confidence") > 0
    points = scene.people.joint_pos[seen]
    middle, half = (points.min(0) + points.max(0)) / 2, 1.25 * np.ptp(points, axis=0).max() / 2
    low, high = (middle - half).astype(int), (middle + half).astype(int)
    out = kp.crop_to_body(scene, min_size=10, whole_pixels=True)
    assert_close(out.people.joint_pos[seen], points - low, 1e-4)
    assert_close(out.people.image_size, [high - low] * 3, 0)


def test_a_body_that_is_too_small_or_missing_is_not_cropped():
    nobody = mocax.from_keypoints(XY, RIG, confidence=0 * SCORES, image_size=SIZE)
    assert_same_leaves(kp.crop_to_body(pose(), min_size=400), pose(), 1e-4)
    assert_same_leaves(kp.crop_to_body(nobody), nobody, 0)
    assert not kp.normalize_to_body(nobody).joint_pos.any()


def test_resizing_and_normalising_match_their_sources():
    points = XY[SEEN]
    middle, sides = (points.min(0) + points.max(0)) / 2, np.ptp(points, axis=0)
    for out, expected, size in [
        (kp.resize_image(pose(), size=(64, 96)), points * (0.1, 0.2), (64, 96)),
        (kp.normalize_to_image(pose()), points / 640 * 2 - (1, 480 / 640), (2, 1.5)),
        (kp.normalize_to_image(pose(), keep_aspect=False), points / (320, 240) - 1, (2, 2)),
        (kp.normalize_to_body(pose(), margin=1.5), (points - middle) / sides.max() / 0.75, (2, 2)),
        (kp.normalize_to_body(pose(), keep_aspect=False), (points - middle) / sides * 2, (2, 2)),
    ]:
        assert_close(out.joint_pos[SEEN], expected, 1e-5)
        assert_close(out.image_size, size, 1e-6)
        assert not out.joint_pos[~SEEN].any()


def test_a_mirror_after_normalising_negates_x():
    normal = kp.normalize_to_image(pose())
    assert_close(mocax.mirror(normal).joint_pos, normal.joint_pos[:, PARTNERS] * (-1, 1), 1e-6)


def plain_window(random, size, area=(0.56, 1.0), aspect=(3 / 4, 4 / 3)):
    """The left, top, width and height of `RandomResizedCrop`, without its rounding."""
    for _ in range(10):
        ratio, share = np.exp(random.uniform(*np.log(aspect))), random.uniform(*area)
        sides = np.sqrt(share * np.prod(size) * np.array([ratio, 1 / ratio]))
        if (sides <= size).all():
            return *random.uniform(0, size - sides), *sides
    return *(np.array(size) - min(size)) / 2, min(size), min(size)


def test_random_windows_are_distributed_as_in_the_source():
    corners = np.float32([[[0, 0], [1, 1]]])

    @jax.jit
    @functools.partial(jax.vmap, in_axes=(0, None))
    def window(key, clip):
        out = kp.random_resized_crop(clip, size=(1, 1), key=key, around="image")
        low, high = out.joint_pos[0]
        return jnp.concatenate([-low, jnp.ones(2)]) / jnp.tile(high - low, 2)

    for size in [(4, 3), (8, 2)]:
        clip = mocax.from_keypoints(corners, confidence=[[1, 1]], image_size=size)
        ours = window(jax.random.split(KEY, 4000), clip)
        random = np.random.default_rng(0)
        plain = [plain_window(random, size) for _ in range(4000)]
        assert_close(*(np.quantile(x, [0.1, 0.5, 0.9], axis=0) for x in (ours, plain)), 0.04)


def test_a_random_crop_around_the_body_starts_from_its_square():
    whole = kp.random_resized_crop(pose(), size=(56, 56), key=KEY, area=1, aspect=1)
    assert_same_leaves(whole, kp.resize_image(kp.crop_to_body(pose()), size=(56, 56)), 1e-4)


def test_joints_outside_the_image_can_be_hidden():
    out, visible = kp.mask_outside_image(pose(size=(640, 200)))
    assert_close(visible, SEEN & (XY[..., 1] <= 200), 0)
    assert_close(out.track("confidence"), SCORES * visible, 0)


def test_gaps_are_filled_from_the_nearest_frames():
    scores = SCORES.copy()
    scores[:3, 0] = scores[8:14, 4] = scores[:, 9] = scores[22:, 10] = 0
    clip = mocax.from_keypoints(XY, RIG, confidence=scores)
    out, frames = kp.fill_gaps(clip), np.arange(24)
    for joint, dim in itertools.product({*range(17)} - {9}, range(2)):
        known = scores[:, joint] > 0
        expected = np.interp(frames, frames[known], XY[known, joint, dim])
        assert_close(out.joint_pos[:, joint, dim], expected, 1e-4)
    assert_close(out.root_pos, out.joint_pos[:, 0], 0)
    filled = np.asarray(out.track("confidence"))
    assert_close(filled[scores > 0], scores[scores > 0], 0)
    assert filled[10, 4] == min(scores[:8, 4][SEEN[:8, 4]][-1], scores[14:, 4][SEEN[14:, 4]][0])
    assert np.flatnonzero((filled == 0).any(axis=0)).tolist() == [9]
    short = np.asarray(kp.fill_gaps(clip, max_frames=5, hold_ends=False).track("confidence"))
    assert not np.concatenate([short[:3, 0], short[8:14, 4], short[22:, 10]]).any()
    assert (short > 0).sum() > (scores > 0).sum()


def test_filling_gaps_does_not_bring_back_someone_absent():
    present = np.arange(24) // 4 != np.array([[9], [2]])
    out = kp.fill_gaps(mocax.Scene(mocax.stack([pose(0), pose(1)]), present))
    assert_close(out.track("confidence") > 0, np.repeat(present[..., None], 17, axis=-1), 0)


STILL = np.broadcast_to(keypoints()[0].max(axis=0), (2000, 17, 2))
LEVELS = np.broadcast_to(np.resize(np.float32([1, 0.5, 0.25, 0.01]), 17), (2000, 17))


def noisy(**amounts):
    clip = mocax.from_keypoints(STILL, RIG, confidence=LEVELS)
    quiet = dict.fromkeys(("sigma", "drop_rate", "swap_rate", "confidence_loss"), 0.0)
    return jax.device_get(_add_noise(clip, quiet | amounts))


@jax.jit
def _add_noise(clip, amounts):
    return kp.add_estimator_noise(clip, key=KEY, swap_frames=4, **amounts)


def test_jitter_grows_as_confidence_falls_and_moves_the_root():
    out, body = noisy(sigma=0.01), np.ptp(STILL[0], axis=0).max()
    spread = (out.joint_pos - STILL).std(axis=(0, 2))
    assert_close(spread / (0.01 * body) * np.maximum(LEVELS[0], 0.1), np.ones(17), 0.05)
    assert_close(out.root_pos, out.joint_pos[:, 0], 1e-4)


def test_joints_are_dropped_and_scores_lowered_at_their_rates():
    shares = noisy(drop_rate=0.2, confidence_loss=0.5).track("confidence") / LEVELS
    assert_close((shares == 0).mean(), 0.2, 0.01)
    assert_close(np.quantile(shares[shares > 0], [0, 0.5, 1]), [0.5, 0.75, 1], 0.01)


def test_whole_limbs_swap_with_their_scores_for_a_few_frames():
    out = noisy(swap_rate=0.2)
    is_swapped = (out.joint_pos != STILL).any(axis=-1)
    assert_close(out.joint_pos, np.where(is_swapped[..., None], STILL[:, PARTNERS], STILL), 0)
    assert_close(out.track("confidence"), np.where(is_swapped, LEVELS[:, PARTNERS], LEVELS), 0)
    head, arms, legs = np.split(is_swapped, [5, 11], axis=1)
    assert not head.any()
    assert (arms != legs).any()
    for limbs in (arms, legs):
        assert (limbs == limbs[:, :1]).all()
        assert_close(limbs.mean(), 0.2, 0.06)
        assert not (np.diff(np.flatnonzero(np.diff(limbs[:, 0]))) % 4).any()


def plain_heatmap(start, end, peak, size, sigma):
    """One limb as `GeneratePoseTarget` draws it, cell by cell. A joint is a limb of no length."""
    out, along = np.zeros(size[::-1]), end - start
    lows, highs = np.minimum(start, end) - 3 * sigma, np.maximum(start, end) + 3 * sigma
    spans = (
        range(max(int(a), 0), min(int(b) + 1, n)) for a, b, n in zip(lows, highs, size, strict=True)
    )
    for x, y in itertools.product(*spans):
        share = (
            np.clip((np.array([x, y]) - start) @ along / (along @ along), 0, 1)
            if along.any()
            else 0
        )
        out[y, x] = peak * np.exp(-np.square(start + share * along - (x, y)).sum() / 2 / sigma**2)
    return out


@pytest.mark.parametrize("limbs", [False, True, [("left_hip", 12), (5, 5)]])
def test_heatmaps_match_the_source(limbs):
    scene, size = mocax.pad(pair(3), num_frames=4), (32, 20)
    # Some joints then lie beyond the image's edge.
    scene = scene.with_people(scene.people.replace(image_box=[[[0, 0], [400, 300]]] * 3))
    pairs = {
        False: [(x, x) for x in range(17)],
        True: [*zip(RIG.parents, range(17), strict=True)][1:],
    }
    pairs = pairs[limbs] if isinstance(limbs, bool) else [(11, 12), (5, 5)]
    points, scores = scene.people.joint_pos * np.divide(size, (400, 300)), scene.track("confidence")
    expected = np.zeros((len(pairs), 4, *size[::-1]))
    for (channel, (a, b)), person, frame in itertools.product(enumerate(pairs), range(3), range(3)):
        (start, end), peaks = points[person, frame, [a, b]], scores[person, frame, [a, b]]
        is_short = np.square(end - start).sum() < 1 and peaks.all()
        end, peak = (start, peaks[0]) if is_short else (end, peaks.min())
        blob = plain_heatmap(start, end, peak, size, 0.6)
        expected[channel, frame] = np.maximum(expected[channel, frame], blob)
    draw = functools.partial(kp.heatmaps, size=size, limbs=limbs)
    assert expected.max() > 0.5
    assert_close(draw(scene), expected, 1e-5)
    assert_close(jax.jit(draw)(scene), expected, 1e-5)

"""CTR-GCN's and PYSKL's loading, against the same steps in plain NumPy."""

import functools
import pickle

import jax
import numpy as np
import plain_recipes as plain
import pytest
from support import KEY, assert_close, padded, primitives

import mocax
from mocax.ops import time

recipes = mocax.recipes
STREAMS = ("joint", "bone", "joint_motion", "bone_motion")
KINECT, COCO = mocax.ready_skeleton("kinect25"), mocax.ready_skeleton("coco17")
CAPACITY, FRAMES, IMAGE = 48, 12, (640, 360)
# Shorter than the sample, less than twice as long, and longer.
LENGTHS = (7, 18, 40, 48)
KEYS = jax.random.split(KEY, len(LENGTHS))
CTR_GCN = recipes.CtrGcnInputs(STREAMS, num_frames=FRAMES, min_frames=10)
PYSKL = recipes.PysklInputs(STREAMS, num_frames=FRAMES)
PYSKL_2D = recipes.Pyskl2dInputs(STREAMS, num_frames=FRAMES)


def samples_3d():
    """(M, T, V, 3) arrays. The second has one person, and in the third the first comes and goes."""
    random = np.random.default_rng(0)
    samples = [np.float32(random.normal(2, 0.5, (2, length, 25, 3))) for length in LENGTHS]
    samples[1][1] = 0
    samples[2][0, :9] = samples[2][1, [0, 20, 21]] = 0
    return samples


def samples_2d():
    random = np.random.default_rng(0)
    low, high = [100, 50, 0.1], [500, 300, 1]
    samples = [np.float32(random.uniform(low, high, (2, length, 17, 3))) for length in LENGTHS]
    samples[0][..., :2] /= 100
    samples[1][1] = 0
    samples[2][0, 3:30, 9] = 630, 5, 0.005
    return samples


def as_scene(x):
    if x.shape[2] == 17:
        people = [mocax.from_keypoints(one, COCO, image_size=IMAGE) for one in x]
    else:
        people = [mocax.from_keypoints(one, KINECT, confidence=one.any(axis=2)) for one in x]
    return mocax.Scene(mocax.stack([padded(one, CAPACITY) for one in people], CAPACITY))


@functools.cache
def scenes(samples):
    return mocax.stack([*map(as_scene, samples())], CAPACITY)


def seeded_frames(length):
    return plain.uniform_sample(length, np.random.RandomState(255), FRAMES, test_clips=10)


def drawn_frames(key):
    return lambda length: np.array(time.random_segments(np.int32(length), FRAMES, key)[0])[None]


def assert_same_where_known(actual, oracle, x, tolerance=2e-5):
    """The sources compute with the zeros of a gap, where mocax gives zero.

    So a value may differ only if it is zero, and in a sample that has a gap in someone.
    """
    is_known = x[..., 2] > 0.01 if x.shape[2] == 17 else x.any(axis=-1)
    has_gap = (is_known.any(axis=(1, 2)) & ~is_known.all(axis=(1, 2))).any()
    is_zero = (np.asarray(actual) == 0) & has_gap
    assert is_zero.mean() < 0.3
    assert_close(actual, np.where(is_zero, 0, oracle), tolerance)


def test_ctr_gcn_trains_on_the_sources_tensor():
    for out, x, key in zip(
        CTR_GCN.batch(scenes(samples_3d), key=KEYS), samples_3d(), KEYS, strict=True
    ):
        start, size, angles = map(np.asarray, CTR_GCN._draw(np.int32(x.shape[1]), key))
        assert_same_where_known(out, plain.ctr_gcn(x, STREAMS, (start, size), angles, FRAMES), x)


def test_ctr_gcn_tests_on_the_middle_of_the_clip():
    outs = CTR_GCN.replace(mode="test").batch(scenes(samples_3d))
    for out, x in zip(outs, samples_3d(), strict=True):
        assert_same_where_known(out, plain.ctr_gcn(x, STREAMS, num_frames=FRAMES), x)


def test_pyskl_trains_on_the_sources_tensor():
    for out, x, key in zip(
        PYSKL.batch(scenes(samples_3d), key=KEYS), samples_3d(), KEYS, strict=True
    ):
        *amounts, time_key = PYSKL._draw(key)
        expected = plain.pyskl(x, STREAMS, drawn_frames(time_key), *map(np.asarray, amounts))
        assert_same_where_known(out, expected, x)


@pytest.mark.parametrize("align_spine", [True, False])
def test_pyskl_tests_on_the_sources_ten_seeded_clips(align_spine):
    outs = PYSKL.replace(mode="test", align_spine=align_spine).batch(scenes(samples_3d))
    assert outs.shape == (4, 10, 2, FRAMES, 25, 12)
    for out, x in zip(outs, samples_3d(), strict=True):
        expected = plain.pyskl(x, STREAMS, seeded_frames, align_spine=align_spine)
        assert_same_where_known(out, expected, x)


@pytest.mark.parametrize(
    ("mode", "fit", "size"), [("train", "image", IMAGE), ("test", "body", None)]
)
def test_pyskl_2d_gives_the_sources_tensor_with_its_scores(mode, fit, size):
    outs = PYSKL_2D.replace(mode=mode, fit=fit).batch(scenes(samples_2d), key=KEYS)
    for out, x, key in zip(outs, samples_2d(), KEYS, strict=True):
        frames = seeded_frames if mode == "test" else drawn_frames(key)
        assert_same_where_known(out, plain.pyskl_2d(x, STREAMS, frames, size), x)


def test_the_draws_have_the_published_ranges():
    keys = jax.random.split(KEY, 4000)
    start, size, angles = jax.vmap(lambda key: recipes.CtrGcnInputs()._draw(np.int32(200), key))(
        keys
    )
    assert (size.min(), size.max(), start.min(), (start + size).max()) == (100, 199, 0, 200)
    sizes = jax.vmap(lambda key: recipes.CtrGcnInputs()._draw(np.int32(80), key)[1])(keys)
    assert sizes.min() == 64
    factors, more_angles, _ = jax.vmap(recipes.PysklInputs()._draw)(keys)
    for draws, ends in ((angles, (-0.3, 0.3)), (more_angles, (-0.3, 0.3)), (factors, (0.9, 1.1))):
        expected = np.linspace(ends[:1] * 3, ends[1:] * 3, 5)
        assert_close(np.percentile(draws, range(0, 101, 25), axis=0), expected, 0.02)


@pytest.mark.parametrize("as_nan", [False, True])
def test_a_gap_is_zero_in_every_value_that_needs_it_and_reaches_no_other(as_nan):
    points = samples_3d()[3][0, :FRAMES]
    whole = mocax.from_keypoints(points, KINECT)
    is_known = np.ones((FRAMES, 25), bool)
    is_known[5, 6] = False
    clip = whole.replace(joint_pos=np.where(is_known[..., None], points, np.float32(np.nan)))
    clip = clip if as_nan else clip.with_track("confidence", np.float32(is_known))
    inputs = CTR_GCN.replace(mode="test", test_keep=1)
    expected = np.array(inputs(whole))
    expected[0:3, 5, 6] = expected[3:6, 5, 6:8] = expected[6:9, 4:6, 6] = expected[9:, 4:6, 6:8] = 0
    assert_close(inputs(clip), expected, 1e-6)
    assert expected.shape[-1] == 2
    assert not expected[..., 1].any()


def kinect_walk():
    """Someone who walks at an angle, three metres from the camera, and a partner beside them."""
    walk = mocax.keypoints.convert(mocax.samples.walk(FRAMES), "kinect25")
    walk = mocax.translate(mocax.rotate_vertical(walk, angle=1), z=3)
    return jax.device_get(mocax.Scene(mocax.stack([walk, mocax.translate(walk, x=0.8)])))


@pytest.mark.parametrize("recipe", [CTR_GCN, PYSKL])
def test_the_tensor_is_centred_and_turned_whichever_joints_are_missing(recipe):
    scene, parts = kinect_walk(), mocax.get_body_partitions(KINECT)
    limbs = [parts[x] for x in ("left_arm", "right_arm", "left_leg", "right_leg")]
    hidden = [
        [],
        [0],
        [1],
        [0, 1],
        parts["torso"],
        *limbs,
        limbs[0] + limbs[1],
        limbs[0] + limbs[3],
    ]
    batch = mocax.stack([scene] * len(hidden))
    scores = np.array(batch.track("confidence"))
    for sample, joints in enumerate(hidden):
        # The partner is whole, and must not become the centre.
        scores[sample, 0, :, joints] = 0
    batch = batch.with_people(batch.people.with_track("confidence", scores))
    whole, *others = np.asarray(recipe.replace(streams=["joint"], mode="test").batch(batch))
    for out, joints in zip(others, hidden[1:], strict=True):
        assert 0 < (out == 0).sum() - (whole == 0).sum() < out.size / 4
        # Without arms the hips give the heading, and a walker's are turned against the shoulders.
        assert_close(out[out != 0], whole[out != 0], 0.2 if {4, 8} <= {*joints} else 0.06)


def test_ctr_gcn_leaves_out_the_frames_with_nobody_as_its_source_does():
    x = samples_3d()[3]
    is_shown = ~np.isin(np.arange(48), [0, 1, 2, 20, 21, 47])
    scene = mocax.Scene(as_scene(x).people, present=[is_shown] * 2)
    expected = plain.ctr_gcn(x[:, is_shown], STREAMS, num_frames=FRAMES)
    assert_close(CTR_GCN.replace(mode="test")(scene), expected, 2e-5)


def test_ctr_gcns_resizing_keeps_the_share_of_known_joints_and_blends_no_other():
    is_known = np.random.default_rng(0).random((CAPACITY, 25)) < 0.58
    clip = mocax.from_keypoints(np.ones((CAPACITY, 25, 3)), KINECT, confidence=is_known)
    clip = clip.replace(joint_pos=np.where(is_known[..., None], clip.joint_pos, np.float32(50)))
    out = np.asarray(recipes.CtrGcnInputs(mode="test", normalize=False, num_people=1)(clip))
    assert set(out.ravel().tolist()) == {0, 1}
    assert_close(out.mean(), is_known.mean(), 0.02)


def test_a_bad_traced_value_shows_and_an_empty_scene_is_zero():
    batch = scenes(samples_3d)
    points, scores = np.array(batch.people.joint_pos), np.array(batch.track("confidence"))
    points[0], scores[1] = np.nan, 0
    people = batch.people.replace(root_pos=points[..., 0, :], joint_pos=points)
    people = people.with_track("confidence", scores)
    lengths = np.where(np.arange(4)[:, None] == 2, np.int32(CAPACITY + 1), people.length)
    batch = batch.with_people(jax.tree.map(lambda x: lengths if x is people.length else x, people))
    for inputs in (CTR_GCN, PYSKL):
        failed, empty, too_long, sound = inputs.batch(batch, key=KEYS)
        assert np.isnan(failed).all()
        assert np.isnan(too_long).all()
        assert not empty.any()
        assert np.isfinite(sound).all()


def test_one_scene_gets_what_it_gets_in_a_batch_and_further_people_are_left_out():
    inputs = pickle.loads(pickle.dumps(PYSKL.replace(num_people=1)))
    alone = inputs(as_scene(samples_3d()[2]), key=KEYS[2])
    assert_close(alone, PYSKL.batch(scenes(samples_3d), key=KEYS)[2, :, :1], 1e-5)


def test_the_program_suits_an_accelerator():
    for inputs, samples in ((CTR_GCN, samples_3d), (PYSKL, samples_3d), (PYSKL_2D, samples_2d)):
        used = primitives(inputs, as_scene(samples()[0]), key=KEY)
        assert not {"dot_general", "while", "scan", "pure_callback"} & set(used)


@pytest.mark.parametrize("align_spine", [True, False])
def test_pre_normalize_3d_is_the_sources(align_spine):
    step = mocax.AugmentationPipeline([(recipes.pre_normalize_3d, 1, {"align_spine": align_spine})])
    outs = step.batch(scenes(samples_3d), key=KEY)
    assert outs.skeleton.world_up == ("+z" if align_spine else "+y")
    for out, x in zip(mocax.unstack(outs), samples_3d(), strict=True):
        assert_close(out.people.joint_pos, plain.pre_normalize_3d(x, align_spine), 2e-5)
    assert outs.source_frame[2, :37].tolist() == [*range(1, 20), *range(22, 40)]


def test_pre_normalize_3d_carries_rotations_tracks_and_any_centring():
    clip = mocax.samples.wave(9, include_positions=True, position_centering="first")
    clip = clip.with_track("ball", mocax.forward_kinematics(clip)[:, 12], "point")
    out = recipes.pre_normalize_3d(clip)
    world, index = mocax.forward_kinematics(out), clip.skeleton.joint_index
    assert_close(world[0, index("Spine")], np.zeros(3), 1e-5)
    assert_close(
        (world[0, index("RightShoulder")] - world[0, index("LeftShoulder")])[1:], [0, 0], 1e-5
    )
    assert_close(out.track("ball"), world[:, 12], 1e-5)
    assert_close(out.joint_pos, world - (out.root_pos[0] * np.float32([1, 1, 0]))[None, None], 1e-5)


@pytest.mark.parametrize(("fit", "size"), [("image", IMAGE), ("body", None)])
def test_pre_normalize_2d_is_the_sources(fit, size):
    step = mocax.AugmentationPipeline([(recipes.pre_normalize_2d, 1, {"fit": fit})])
    for out, x in zip(
        mocax.unstack(step.batch(scenes(samples_2d), key=KEY)), samples_2d(), strict=True
    ):
        assert_close(out.people.joint_pos, plain.pre_normalize_2d(x, size)[..., :2], 1e-5)
        assert ((out.track("confidence") > 0) == (x[..., 2] > 0.01)).all()


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        (recipes.CtrGcnInputs, {"streams": ["joint_pos"]}),
        (recipes.CtrGcnInputs, {"streams": []}),
        (recipes.CtrGcnInputs, {"keep": (1, 0.5)}),
        (recipes.CtrGcnInputs, {"keep": 0.95}),
        (recipes.CtrGcnInputs, {"test_keep": 0}),
        (recipes.PysklInputs, {"mode": "val"}),
        (recipes.PysklInputs, {"test_clips": 0}),
        (recipes.PysklInputs, {"angle": np.nan}),
        (recipes.Pyskl2dInputs, {"fit": "auto"}),
    ],
)
def test_a_bad_option_is_named(recipe, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        recipe(**options)


def test_a_clip_that_does_not_suit_is_refused_with_the_cause():
    flat, solid = as_scene(samples_2d()[0]), as_scene(samples_3d()[0])
    headless = mocax.from_keypoints(samples_3d()[0][0, :, :17], COCO)
    for inputs, motion, cause in [
        (PYSKL, flat, "PysklInputs needs a 3D clip"),
        (PYSKL_2D, solid, "needs 2D keypoints"),
        (PYSKL_2D, mocax.from_keypoints(samples_2d()[0][0, ..., :2], COCO), "size of the image"),
        (CTR_GCN, mocax.samples.walk(8), "include_positions"),
        (CTR_GCN, scenes(samples_3d), "batch"),
        (PYSKL, headless, "no spine"),
    ]:
        with pytest.raises(ValueError, match=cause):
            inputs(motion, key=KEY)
    with pytest.raises(ValueError, match="key"):
        PYSKL(solid)


def test_of_two_who_are_seen_equally_often_pyskl_leads_with_the_first_to_appear():
    """As `gen_keypoint_array` in PYSKL's `ntu_preproc.py` orders them."""
    points = np.random.default_rng(0).normal(size=(2, 12, 25, 3)).astype(np.float32)
    rig, present = (
        mocax.ready_skeleton("kinect25"),
        np.array([np.arange(12) > 2, np.arange(12) < 9]),
    )
    people = [mocax.from_keypoints(x, rig, up_axis="+y") for x in points]
    late_first = mocax.Scene(mocax.stack(people), present)
    early_first = mocax.Scene(mocax.stack(people[::-1]), present[::-1])
    inputs, key = mocax.recipes.PysklInputs(num_frames=8), jax.random.key(0)
    np.testing.assert_array_equal(inputs(late_first, key=key), inputs(early_first, key=key))


@pytest.mark.parametrize(
    ("loader", "samples"), [(CTR_GCN, samples_3d), (PYSKL, samples_3d), (PYSKL_2D, samples_2d)]
)
def test_a_dataset_takes_a_loader_as_a_transform(loader, samples):
    dataset = mocax.MotionDataset.from_clips(mocax.unstack(scenes(samples)))
    testing = loader.replace(mode="test")
    fed, expected = dataset.transform(testing), testing.batch(scenes(samples))
    assert_close(fed[2]["features"], expected[2], 1e-6)
    assert_close(fed.resident().take(np.arange(4), KEY)["features"], expected, 1e-6)
    training = dataset.transform(loader)
    (batch,) = training.stream(4, epoch=1, shuffle=False)
    (drawn,) = training.drawn(2, epoch=1)
    assert_close(batch["features"][2], loader(dataset[2]["motion"], key=drawn.key), 1e-5)
    assert_close(training.get(2, epoch=1)["features"], batch["features"][2], 1e-5)
    assert not np.allclose(training.get(2, epoch=0)["features"], batch["features"][2])

"""HumanML3D's vectors as a `FeatureSpec`, and back to a clip with rotations."""

import jax
import numpy as np
import pytest

import mocax
from mocax.features.humanml3d import clip_from_humanml3d

BODY = mocax.ready_skeleton("smpl22")
SPEC = mocax.FeatureSpec("humanml3d")


def take(frames=30, seed=0, rig=BODY):
    random, times = np.random.default_rng(seed), np.arange(frames)[:, None, None] / 20
    speeds, phases = random.uniform(1, 4, (2, 24, 3))[:, : rig.num_joints]
    return mocax.MotionArrays(
        root_pos=np.linspace((1, 0.9, 2), (1.2, 1, 2.5), frames, dtype="f4"),
        joint_rot=np.float32(0.4 * np.sin(times * speeds + 2 * phases)),
        skeleton=rig,
        representation="axisangle",
        fps=20,
    )


CLIP = take()
POINTS = mocax.forward_kinematics(CLIP)
ROWS = mocax.to_humanml3d(POINTS)


def of_points(points, rig=BODY, **options):
    return mocax.from_keypoints(points, rig.replace(offsets=None), fps=20, **options)


def assert_rows(packed, rows=ROWS):
    tensor, mask = packed
    np.testing.assert_array_equal(mask, np.arange(len(mask)) < len(rows))
    np.testing.assert_allclose(tensor[: len(rows)], rows, atol=5e-5)
    assert not tensor[len(rows) :].any()


@pytest.mark.parametrize(
    "clip",
    [
        CLIP,
        take(rig=mocax.ready_skeleton("smpl24")),
        of_points(POINTS),
        of_points(POINTS * 100),
        of_points(POINTS * 1000),
        of_points(POINTS / 0.0254),
        of_points(POINTS[..., [0, 2, 1]] * (1, -1, 1), up_axis="+z"),
        of_points(POINTS * (1, -1, -1), up_axis="-y"),
        CLIP.replace(joint_pos=POINTS - POINTS[:, :1], position_centering="skeleton"),
        mocax.stack([CLIP, take(40)]),
    ],
    ids=["rotations", "smpl24", "m", "cm", "mm", "in", "z up", "y down", "centred", "padded"],
)
def test_any_smpl_clip_gives_the_formats_rows(clip):
    assert_rows(SPEC(jax.tree.map(lambda x: x[0], clip) if clip.length.ndim else clip))


@pytest.mark.parametrize(
    ("temporal", "count", "rows"),
    [("pad", 29, ROWS), ("pad", 40, ROWS), ("pad", 9, ROWS[:9]), ("crop", 10, ROWS[9:19])],
)
def test_the_mask_and_the_shown_frames_count_rows(temporal, count, rows):
    spec = SPEC.replace(num_frames=count, temporal=temporal)
    assert_rows(spec(CLIP), rows)
    shown = spec.frames(CLIP)
    assert shown.length == len(rows)
    np.testing.assert_allclose(shown.root_pos[: len(rows), 1], rows[:, 3])


def test_a_child_in_centimetres_is_not_an_adult_in_inches():
    child = POINTS * 0.9 / 1.7
    assert_rows(SPEC(of_points(child * 100)), mocax.to_humanml3d(child))


def test_a_single_frame_has_no_row():
    assert_rows(SPEC(take(1)), ROWS[:0])


def test_the_blocks_have_names_and_shapes():
    where, streams = SPEC.describe(CLIP), SPEC.derive(CLIP)
    assert [stop for _, stop in where.ranges.values()] == [1, 3, 4, 67, 193, 259, 263]
    assert streams["humanml3d_rot"].shape == (30, 21, 6)
    for unpacked in (
        SPEC.unpack(SPEC(CLIP)[0], CLIP),
        mocax.unpack_from_flat(SPEC(CLIP)[0], streams="humanml3d"),
    ):
        jax.tree.map(np.testing.assert_array_equal, unpacked, streams)


@pytest.mark.parametrize("joint", [0, 2, 7, 13, 21])
def test_a_missing_joint_reaches_no_known_value(joint):
    scores = np.ones(POINTS.shape[:2])
    scores[12, joint] = 0
    tensor, known = SPEC.replace(mask="entries")(of_points(POINTS, confidence=scores))
    assert not tensor[~known].any()
    assert known[:11].all()
    assert known[13:29].all()
    assert not known[12, 193 + 3 * joint]
    # Without a hip, the heading is smoothed over one frame fewer.
    tolerance = 0.03 if joint == 2 else 5e-5
    np.testing.assert_allclose(tensor[known], ROWS[known[:29]], atol=tolerance)


def test_each_person_of_a_scene_has_their_own_rows():
    scene = mocax.Scene(mocax.stack([take(seed=1), CLIP, CLIP]), present=[True, True, False])
    tensor, mask = SPEC(scene)
    assert_rows((tensor[1], mask))
    assert not tensor[2].any()


@pytest.mark.parametrize(
    ("clip", "message"),
    [
        (CLIP.replace(fps=30), r"resample\(clip, fps=20\)"),
        (CLIP.replace(fps=None), "fps is None"),
        (mocax.samples.walk().replace(fps=20), "retarget"),
        (CLIP.replace(skeleton=BODY.replace(world_up=None)), "up axis"),
        (CLIP.replace(skeleton=BODY.replace(offsets=None)), "no bones"),
        (CLIP.replace(skeleton=BODY.replace(offsets=BODY.offsets * 17)), "convert the unit"),
        (of_points(POINTS[..., :2]), "needs a 3D clip"),
        (of_points(POINTS * 17), "convert the unit"),
        (of_points(POINTS[:, ::-1]), "reorder the joints"),
    ],
)
def test_a_clip_that_does_not_fit_the_format_is_refused(clip, message):
    for pack, given in ((SPEC, clip), (SPEC.batch, mocax.stack([clip, clip]))):
        with pytest.raises(ValueError, match=message):
            pack(given)


def test_modes_that_part_the_rows_are_refused():
    with pytest.raises(ValueError, match="with HumanML3D's streams, temporal must be"):
        SPEC.replace(num_frames=8, temporal="interpolate")


def test_a_compiled_batch_has_exact_row_counts_and_shows_a_wrong_unit():
    giant = CLIP.replace(skeleton=BODY.replace(offsets=BODY.offsets * 17))
    batch = mocax.stack([CLIP, take(12, seed=1), giant])
    tensors, masks = jax.device_get(jax.jit(SPEC.batch)(batch))
    assert_rows((tensors[0], masks[0]))
    assert_rows((tensors[1], masks[1]), mocax.to_humanml3d(mocax.forward_kinematics(take(12, 1))))
    assert np.isnan(tensors[2, :29]).all()


def test_a_dataset_augments_and_encodes_in_one_step():
    # The rows are the same wherever a clip stands.
    pipeline = mocax.AugmentationPipeline([(mocax.translate, 1.0, {"x": 2.0})])
    dataset = mocax.MotionDataset.from_clips([CLIP]).transform(pipeline).transform(SPEC)
    batch = jax.device_get(dataset.resident().sample(jax.random.key(0), 2, 32))
    assert_rows((batch["features"][1], batch["mask"][1]))
    np.testing.assert_array_equal(batch.motion.mask, batch["mask"])


@pytest.mark.parametrize("rig", [None, BODY.replace(world_up=None)])
def test_vectors_decode_to_a_clip_that_is_saved(rig, tmp_path):
    padded = np.concatenate([ROWS, np.full((3, 263), np.nan, "f4")])
    clip = clip_from_humanml3d(padded, rig, length=29, representation="6d")
    assert (clip.length, clip.fps, clip.representation) == (29, 20, "6d")
    mocax.save(clip, tmp_path / "sample.bvh")
    loaded = mocax.load(tmp_path / "sample.bvh", skeleton=clip.skeleton)
    expected = mocax.from_humanml3d(ROWS)
    np.testing.assert_allclose(mocax.forward_kinematics(loaded), expected, atol=1e-4)


def test_decoding_refuses_another_rig():
    with pytest.raises(ValueError, match="pass the clip on to retarget"):
        clip_from_humanml3d(ROWS, mocax.ready_skeleton("mixamo"))


def test_the_real_sample_survives_decoding_and_encoding(mocap):
    vectors = np.load(mocap / "humanml3d/new_joint_vecs/012314.npy")
    clip = clip_from_humanml3d(vectors).replace(joint_pos=None)
    joints = np.load(mocap / "humanml3d/new_joints/012314.npy")
    np.testing.assert_allclose(mocax.forward_kinematics(clip), joints, atol=1e-4)
    # Later rows are smoothed with the frame that the decoded clip lacks.
    np.testing.assert_allclose(SPEC(clip)[0][:80], vectors[:80], atol=1e-3)

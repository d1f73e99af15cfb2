"""A clip of 2D keypoints either goes through the code that 3D clips do, or is refused by name."""

import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from image_clips import PARTNERS, RIG, SIZE, keypoints, pair, pose
from step_cases import CASES, for_each
from support import KEY, assert_close, assert_same_leaves

import mocax
from mocax.features.layouts import VOCABULARY
from mocax.pictures.drawing import make_drawing

WALK = mocax.samples.walk(24)
WALK_3D = mocax.forward_kinematics(WALK)
WALK_2D = mocax.from_keypoints(WALK_3D[..., :2] + 3, WALK.skeleton, image_size=(6, 6), fps=30)
NEED_3D = {
    *("yaw", "rotate_3d", "canonicalize", "restore", "plant_feet", "turn_joints"),
    *("keep_contacts", "displace", "turn_parts", "part_noise", "part_jitter"),
    *("white_noise", "smooth_noise", "node_noise"),
    # With the arguments of their cases.
    *("shear", "move"),
}


@for_each(CASES)
def test_every_step_keeps_a_2d_clip_and_its_image_or_refuses_it_by_name(case):
    if case.name in NEED_3D:
        with pytest.raises(ValueError, match="2D") as error:
            jax.eval_shape(case.__call__, WALK_2D)
        assert case.fn.__name__ in str(error.value)
        return
    out = jax.eval_shape(case.__call__, WALK_2D)
    assert (out.joint_pos.shape[1:], out.image_box.shape) == ((21, 2), (2, 2))


@pytest.mark.parametrize("stream", VOCABULARY)
def test_every_stream_is_packed_from_two_coordinates_or_refused_by_name(stream):
    spec = mocax.FeatureSpec([stream], center_root=False)
    if stream.removeprefix("joint_") not in ("root_pos", "pos", "vel", "acc", "bone", "bone_vel"):
        if stream != "confidence":
            with pytest.raises(ValueError, match=f"'{stream}' needs a 3D clip"):
                spec(WALK_2D)
        return
    in_space = mocax.from_keypoints(WALK_3D + 3, WALK.skeleton)
    tensor = spec(WALK_2D)[0]
    assert spec.describe(WALK_2D).total_dim == tensor.shape[-1]
    assert_close(spec.unpack(tensor, WALK_2D)[stream], spec.derive(in_space)[stream][..., :2], 1e-6)


@pytest.mark.parametrize(
    "fn",
    [
        *(mocax.find_origin, mocax.foot_contacts, mocax.to_frame_vectors, mocax.infer_rig),
        *(mocax.foot_sliding, mocax.floor_penetration, mocax.metrics.foot_skate),
        *(mocax.fit_rotations, mocax.MotionArrays.to_bvh),
    ],
)
def test_what_needs_3d_says_so(fn):
    with pytest.raises(ValueError, match=f"{fn.__name__} needs a 3D clip"):
        fn(WALK_2D)


def test_saving_retargeting_and_centring_on_the_ground_need_3d(tmp_path):
    for call in (
        lambda: mocax.save(WALK_2D, tmp_path / "a.glb"),
        lambda: mocax.retarget(WALK_2D, to=WALK.skeleton),
        lambda: mocax.FeatureSpec(["joint_pos"], position_centering="first")(WALK_2D),
    ):
        with pytest.raises(ValueError, match="needs a 3D clip"):
            call()


def test_mirror_flips_about_the_middle_of_the_image_and_swaps_scores():
    (xy, scores), ball = keypoints(), np.full((24, 2), 100, np.float32)
    out = mocax.mirror(pose().with_track("ball", ball, "point").with_track("kick", ball, "vector"))
    flipped = np.where(scores[..., None] > 0, xy * (-1, 1) + (SIZE[0], 0), 0)
    assert_close(out.joint_pos, flipped[:, PARTNERS], 1e-4)
    assert_close(out.root_pos, flipped[:, 0], 1e-4)
    assert_close(out.track("confidence"), scores[:, PARTNERS], 0)
    assert (out.track("ball")[0].tolist(), out.track("kick")[0].tolist()) == (
        [540, 100],
        [-100, 100],
    )
    with pytest.raises(ValueError, match="mirror needs the size of the image"):
        mocax.mirror(pose(size=None))


def test_scaling_keeps_the_middle_of_the_image_in_place():
    xy, scores = keypoints()
    out = mocax.scale(pose(), factor=0.5)
    assert_close(out.joint_pos[scores > 0], xy[scores > 0] / 2 + (160, 120), 1e-4)
    assert out.image_size.tolist() == [640, 480]


def test_scaling_a_3d_clip_about_its_body_keeps_its_start():
    moved = WALK.replace(root_pos=WALK.root_pos + 2)
    out = mocax.scale(moved, factor=3, about="body")
    assert_close(out.root_pos, 3 * moved.root_pos - 2 * moved.root_pos[:1], 1e-5)


def test_mixing_lays_the_other_image_over_this_one():
    xy = keypoints()[0] + 1
    first = mocax.from_keypoints(xy, RIG, image_size=SIZE)
    larger = mocax.from_keypoints(2 * xy + (40, 0), RIG, image_size=(1280, 960))
    halfway = mocax.mixup(first, larger, weight=0.5, align=False).clip
    assert_close(halfway.joint_pos, np.add(xy, (10, 0)), 1e-3)
    assert_close(mocax.mixup(first, larger, weight=0.5).clip.joint_pos, xy, 1e-3)


def test_a_scene_shares_one_image_and_packs_as_graph_networks_take_it():
    spec = mocax.FeatureSpec(["joint_pos", "confidence"], "ctvm", center_root=False)
    tensor, (xy, scores) = spec(pair())[0], keypoints(1)
    assert_close(tensor[..., 1], np.concatenate([xy.transpose(2, 0, 1), scores[None]]), 0)
    assert not tensor[..., 2].any()
    assert pair().image_size.tolist() == [640, 480]
    with pytest.raises(ValueError, match="one image"):
        mocax.Scene(mocax.stack([pose(), pose(size=(64, 48))]))


def test_clips_of_other_dimensions_or_with_no_image_size_do_not_stack():
    with pytest.raises(ValueError, match="number of coordinates"):
        mocax.stack([WALK_2D, mocax.from_keypoints(WALK_3D, WALK.skeleton, fps=30)])
    with pytest.raises(ValueError, match="image_size"):
        mocax.stack([pose(), pose(size=None)])


def test_each_clip_keeps_its_image_in_batches_datasets_files_and_on_the_device(tmp_path):
    sizes = [[640, 480], [320, 900], [1920, 1080]]
    clips = [pose(seed, 20 + seed, size) for seed, size in enumerate(sizes)]
    assert mocax.unstack(mocax.stack(clips)) == clips
    in_memory = mocax.MotionDataset.from_clips(clips)
    in_memory.to_preprocessed(tmp_path / "poses.npz")
    stored = mocax.load_preprocessed(tmp_path / "poses.npz")
    assert list(stored["clips"]) == clips
    for dataset in (in_memory, mocax.MotionDataset.from_preprocessed(tmp_path / "poses.npz")):
        batch = next(iter(dataset.stream(3, num_frames=8, shuffle=False)))
        assert batch.motion.image_size.tolist() == sizes
    drawn = dataset.resident().sample(KEY, 6, 8)
    assert drawn.motion.image_size.tolist() == [sizes[row] for row in drawn.index]


def test_a_prepared_file_of_version_2_opens():
    (clip,) = mocax.load_preprocessed(Path(__file__).parent / "stored/prepared_v2.npz")["clips"]
    assert clip.root_pos.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert (clip.track("beat").tolist(), clip.image_box) == ([7, 8], None)


def test_a_clip_that_was_pickled_without_an_image_opens():
    old = pickle.loads(pickle.dumps(WALK))
    del vars(old)["image_box"]
    assert pickle.loads(pickle.dumps(old)) == WALK


def test_only_a_clip_with_an_image_has_that_child_even_where_leaves_are_blanked():
    def paths(clip):
        return str(jax.tree.flatten_with_path(clip, is_leaf=lambda x: x is None)[0])

    assert "image_box" not in paths(WALK)
    assert "image_box" in paths(jax.tree.map(lambda _: None, WALK_2D))


def test_a_plain_step_that_picks_frames_takes_a_2d_clip():
    @mocax.handles_streams("root_pos", "joint_pos")
    def backwards(clip):
        return clip.replace(
            source_frame=clip.source_frame[::-1],
            **{name: x[::-1] for name, x in clip.streams.items()},
        )

    out = mocax.AugmentationPipeline([backwards])(pose(), key=KEY)
    assert_close(out.track("confidence"), keypoints()[1][::-1], 0)


def test_a_picture_shows_keypoints_where_they_are_beside_a_3d_clip():
    (xy, scores), drawing = keypoints(), make_drawing(pose())
    assert_close(drawing.points[scores > 0], xy[scores > 0], 0)
    assert np.isnan(drawing.points[scores == 0]).all()
    flat, _ = mocax.plot(pair(), WALK).axes
    assert flat.yaxis_inverted()
    assert flat.get_xlim()[1] > SIZE[0]


def with_scores(xy, scores):
    return np.concatenate([xy, scores[..., None]], axis=-1)


def test_a_third_number_is_a_score_if_there_is_an_image():
    given = mocax.from_keypoints(with_scores(*keypoints()), RIG, image_size=SIZE, fps=30)
    assert_same_leaves(given, pose(), 0)


@pytest.mark.parametrize("unit", [1, 320, 640], ids=["pixels", "2 wide", "1 wide"])
def test_scores_are_not_taken_for_depth(unit):
    xy, scores = keypoints()
    with pytest.raises(ValueError, match=r"\(x, y, score\)"):
        mocax.from_keypoints(with_scores(xy / unit, scores), RIG)
    assert mocax.from_keypoints(with_scores(xy / unit, scores), RIG, up_axis="+z").dims == 3


def test_the_scores_of_a_real_estimator_are_not_taken_for_depth(mocap):
    people = json.loads((mocap / "estimators" / "alphapose_halpe26.json").read_text())
    points = np.array([x["keypoints"] for x in people])
    with pytest.raises(ValueError, match=r"\(x, y, score\)"):
        mocax.from_keypoints(points.reshape(len(points), -1, 3))


def test_a_body_that_lies_between_0_and_1_is_3d():
    assert mocax.from_keypoints(WALK_3D[..., [2, 0, 1]] / 2).dims == 3


@pytest.mark.parametrize("dims", [2, 3])
def test_zeros_are_gaps_and_leave_no_ghosts(dims):
    points = WALK_3D[..., :dims] + 5
    points[0, 3] = points[4:6, 8] = points[9] = points[:, 20] = 0
    clip = mocax.from_keypoints(points, WALK.skeleton, fps=30)
    assert_close(clip.track("confidence"), points.any(axis=-1), 0)
    slow = mocax.resample(clip, fps=70)
    assert slow.joint_pos[slow.track("confidence") > 0].min() > 4


@pytest.mark.parametrize("rig", [WALK.skeleton, None], ids=["rig", "no rig"])
def test_the_joint_that_data_is_centred_on_is_no_gap(rig):
    still_root = np.concatenate([np.zeros((24, 1, 3)), WALK_3D[:, 1:] + 5], axis=1)
    for points in (WALK_3D - WALK_3D[:, :1], WALK_3D - WALK_3D[:1, 1:2], still_root):
        assert not mocax.from_keypoints(points, rig).tracks
        points[5:7, 8] = points[9] = 0
        is_missing = mocax.from_keypoints(points, rig).track("confidence") == 0
        assert is_missing[9].all()
        assert is_missing.sum() == 21 + 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_size": 640}, "width, height"),
        ({"image_size": (640, 0)}, "width, height"),
        ({"up_axis": "+y"}, "no up_axis"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        mocax.from_keypoints(keypoints()[0], RIG, **options)


def test_a_2d_clip_holds_only_what_an_image_can():
    for change, message in [
        (lambda x: x.with_track("ball", np.zeros((24, 3)), "point"), r"\(24, \.\.\., 2\)"),
        (lambda x: x.with_track("spin", np.zeros((24, 4)), "rotation"), "2D clip cannot carry"),
        (lambda x: x.replace(position_centering="skeleton"), "image's coordinates"),
        (lambda x: x.replace(image_box=[[1, 0], [0, 1]]), "width and height"),
        (lambda x: mocax.translate(x, z=1), "no z axis"),
    ]:
        with pytest.raises(ValueError, match=message):
            change(pose())

"""OpenPose's and AlphaPose's JSON and PYSKL's annotations become scenes of linked people."""

import json

import numpy as np
import pytest
from fuzzing import check_mutations, mutated_json
from keypoint_generator import body, in_image, person, write, write_alphapose, write_openpose

import mocax

LEFT, RIGHT = in_image(body(12, 0, sway=0.2)), in_image(body(12, 1, x=3))


def assert_person(scene, number, poses, frames):
    assert np.flatnonzero(scene.present[number]).tolist() == list(frames)
    seen = np.dstack([scene.people.joint_pos[number], scene.track("confidence")[number]])
    np.testing.assert_allclose(seen[list(frames)], poses[list(frames)], rtol=1e-6)


def shuffled(*people):
    """Each frame's poses, in an order that changes."""
    frames = enumerate(zip(*people, strict=True))
    return {f: list(np.random.default_rng(f).permutation(poses)) for f, poses in frames}


def test_an_openpose_folder_is_one_clip_in_numerical_order_with_its_gaps(tmp_path):
    frames = shuffled(LEFT, RIGHT) | {3: [], 7: [LEFT[7]]}
    write_openpose(tmp_path, {f + 1: x for f, x in frames.items() if f != 5}, "{}_keypoints.json")
    write(tmp_path / "notes.json", '{"people": 2}')
    write(tmp_path / "._1_keypoints.json", "\0")
    scene = mocax.load(tmp_path, fps=25, image_size=(1920, 1080))
    assert scene.skeleton.joint_names == mocax.ready_skeleton("body25").joint_names
    assert (scene.fps, scene.image_size.tolist(), scene.num_people) == (25, [1920, 1080], 2)
    assert_person(scene, 0, LEFT, [0, 1, 2, 4, 6, 7, 8, 9, 10, 11])
    assert_person(scene, 1, RIGHT, [0, 1, 2, 4, 6, 8, 9, 10, 11])


@pytest.mark.parametrize(
    ("count", "rig"), [(17, "coco17"), (26, "halpe26"), (68, "halpe26"), (136, "halpe26")]
)
def test_alphapose_results_get_the_rig_of_their_size(tmp_path, count, rig):
    people = [
        in_image(body(12, x, x=3 * x, sway=0.2 / (x + 1), joints=count), 1.2) for x in range(2)
    ]
    frames = dict(reversed(shuffled(*people).items()))
    scene = mocax.load(write_alphapose(tmp_path / "results.json", frames))
    assert scene.skeleton.joint_names == mocax.ready_skeleton(rig).joint_names
    assert (scene.fps, scene.image_size) == (None, None)
    for number, poses in enumerate(people):
        assert_person(scene, number, poses[:, :26], range(12))


def test_another_size_needs_a_skeleton(tmp_path):
    path = write_alphapose(tmp_path / "a.json", {0: [LEFT[0, :3]]})
    with pytest.raises(ValueError, match="for its 3 keypoints; pass skeleton="):
        mocax.load(path)
    rig = mocax.Skeleton.from_parents(["a", "b", "c"], [-1, 0, 1])
    assert mocax.load(path, skeleton=rig).people.joint_pos.shape == (1, 1, 3, 2)
    with pytest.raises(ValueError, match="3 keypoints, and skeleton= has 17"):
        mocax.load(path, skeleton=mocax.ready_skeleton("coco17"))


def test_a_keypoint_without_a_score_is_missing(tmp_path):
    pose = LEFT[0].copy()
    pose[0], pose[1, 2], pose[2, 2], pose[3, 0], pose[4, :2] = 0, 0, -0.01, np.nan, 0
    scene = mocax.load(write_openpose(tmp_path, {0: [pose, 0 * pose]}))
    assert (scene.track("confidence")[:, 0, :6] > 0).tolist() == [[False] * 4 + [True] * 2]
    assert not scene.people.joint_pos[0, 0, :5].any()


def test_twins_who_cross_are_told_apart_by_their_speed(tmp_path):
    path = np.linspace(-2.4, 2.4, 24)[:, None, None] * np.array([[[1, 0, 0]]])
    twins = [in_image(body(24, sway=0) + path * x) for x in (1.1, -1)]
    # One hides the other as they pass.
    frames = shuffled(*twins) | {f: [twins[0][f]] for f in (11, 12, 13)}
    scene = mocax.load(write_openpose(tmp_path, frames))
    assert_person(scene, 0, twins[0], range(24))
    assert_person(scene, 1, twins[1], [*range(11), *range(14, 24)])


def test_a_newcomer_does_not_take_the_place_of_someone_who_left(tmp_path):
    row = [in_image(body(6, x=0.5 * x, sway=0.03 - x / 100)) for x in range(3)]
    frames = {f: [x[f] for x in (row[:2] if f < 3 else row[1:])] for f in range(6)}
    scene = mocax.load(write_openpose(tmp_path, frames))
    assert sorted(scene.present.sum(axis=1)) == [3, 3, 6]
    assert_person(scene, scene.present.sum(axis=1).argmax(), row[1], range(6))


def test_source_frame_is_the_number_in_the_name(tmp_path):
    frames = {50: [LEFT[0]], 53: [LEFT[3]]}
    results = write_alphapose(tmp_path / "a.json", {f: [x[:17]] for f, (x,) in frames.items()})
    for path in (results, write_openpose(tmp_path / "frames", frames)):
        scene = mocax.load(path)
        assert scene.source_frame.tolist() == [50, 51, 52, 53]
        assert mocax.align(np.arange(60) // 2, scene).tolist() == [25, 25, 26, 26]
    stamped = write_openpose(tmp_path / "stamped", {10**12 + f: x for f, x in frames.items()})
    assert mocax.load(stamped).source_frame.tolist() == [0, 1, 2, 3]


# They change places halfway, which their poses alone would never tell.
SWAPPING = np.concatenate([LEFT[:6], RIGHT[6:]]), np.concatenate([RIGHT[:6], LEFT[6:]])


def tracked(path, ids):
    entries = [
        {"image_id": f"{f}.jpg", "keypoints": poses[f, :17].ravel().tolist(), "idx": ids(f, number)}
        for f in range(12)
        for number, poses in enumerate(SWAPPING)
    ]
    return mocax.load(write(path / "a.json", json.dumps(entries)))


def starting_as(scene, poses):
    return np.abs(scene.people.joint_pos[:, 0, 0] - poses[None, 0, 0, :2]).sum(axis=1).argmin()


# As AlphaPose writes them with --pose_track, with --detector tracker, and after merging two.
@pytest.mark.parametrize("form", [int, lambda x: [float(x)], lambda x: [[float(x)], [9.0]]])
def test_alphaposes_track_ids_say_who_is_who(tmp_path, form):
    scene = tracked(tmp_path, lambda _, number: form(number + 1))
    for poses in SWAPPING:
        assert_person(scene, starting_as(scene, poses), poses[:, :17], range(12))


def test_track_ids_of_any_size_stay_distinct(tmp_path):
    scene = tracked(tmp_path, lambda _, number: 2**70 + number)
    assert_person(scene, starting_as(scene, SWAPPING[0]), SWAPPING[0][:, :17], range(12))


def test_poses_that_no_id_tells_apart_are_linked(tmp_path):
    for ids in (lambda *_: [[0.0], [0.0]], lambda *_: 1):
        assert_person(tracked(tmp_path, ids), 0, LEFT[:, :17], range(12))
    once_alike = tracked(tmp_path, lambda f, number: 1 if f == 3 else number + 1)
    assert sorted(once_alike.present.sum(axis=1)) == [1, 11, 12]


def test_openposes_person_ids_say_who_is_who(tmp_path):
    for f in range(12):
        people = [
            {"person_id": [number], "pose_keypoints_2d": poses[f].ravel().tolist()}
            for number, poses in enumerate(SWAPPING)
        ]
        write(tmp_path / f"{f}_keypoints.json", json.dumps({"people": people}))
    scene = mocax.load(tmp_path)
    assert_person(scene, starting_as(scene, LEFT), SWAPPING[0], range(12))


@pytest.mark.parametrize("rig", ["body25", "body25b"])
@pytest.mark.parametrize("lowest", [1000, 180, 130], ids=["whole", "to the hips", "bust"])
def test_the_order_of_25_keypoints_is_told_from_the_body(tmp_path, rig, lowest):
    poses = person(rig)
    poses[poses[..., 1] > lowest] = 0
    write_openpose(tmp_path, {f: [x] for f, x in enumerate(poses)})
    assert mocax.load(tmp_path).skeleton == mocax.ready_skeleton(rig)
    given = mocax.ready_skeleton("body25" if rig == "body25b" else "body25b")
    assert mocax.load(tmp_path, skeleton=given).skeleton == given


@pytest.mark.parametrize("split", [[0], [2], [2, 3], [5]])
def test_someone_who_is_reported_in_two_halves_stays_one_person(tmp_path, split):
    poses = person("body25b")
    neighbour = poses + np.array([[[70, 0, 0]]])
    neighbour[:, :11] = 0
    frames = {f: [x, neighbour[f]] for f, x in enumerate(poses)}
    for f in split:
        is_upper = poses[f, :, 1:2] < 160
        upper, lower = poses[f] * is_upper, poses[f] * ~is_upper
        lower[7] = 310, 150, 0.1
        frames[f] = [lower, neighbour[f], upper]
    scene = mocax.load(write_openpose(tmp_path, frames))
    assert scene.num_people == 2
    assert_person(scene, 0, poses, range(6))
    assert_person(scene, 1, neighbour, range(6))


def test_several_videos_in_one_place_need_a_choice(tmp_path):
    write_openpose(tmp_path, {0: [LEFT[0]]}, "cam1_{:012}_keypoints.json")
    write_openpose(tmp_path, {0: [RIGHT[0]]}, "cam2_{:012}_keypoints.json")
    with pytest.raises(ValueError, match="frames of 'cam1', 'cam2'; pick one of those with take="):
        mocax.load(tmp_path)
    assert_person(mocax.load(tmp_path, take="cam2"), 0, RIGHT, [0])


def detections(*images, keypoints=(1, 2, 1) * 17):
    return json.dumps([{"image_id": x, "keypoints": keypoints} for x in images])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"fps": 30}', "no output of OpenPose or AlphaPose"),
        ("a.json", detections(1, 2)[:-9], "not valid JSON"),
        ("a.json", detections(1, keypoints=[1, 2]), "must list the numbers x, y and score"),
        ("a.json", detections(1, keypoints=["1", 2, 3]), "must list the numbers"),
        ("a.json", detections(1, None), 'detection 1 has no "image_id"'),
        ("a.json", detections("1.jpg", "01.jpg"), "1.jpg and 01.jpg are both frame 1"),
        ("a.json", detections(0, 10**9), "more than the limit of 500,000"),
        ("a.json", detections(*[0] * 201), "201 people, more than the limit"),
        ("alphapose-results.json", "[]", "nobody is seen"),
        ("alphapose-results.json", "[" * 100_000, "not valid JSON"),
        ("0_keypoints.json", '{"people": 3}', 'list of "people"'),
        ("0_keypoints.json", '{"people": [{}]}', '"pose_keypoints_2d" of person 0 must list'),
    ],
    ids=range(12),
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        mocax.load(write(tmp_path / name, text))


def test_a_bad_frame_is_named_within_its_folder(tmp_path):
    write(write_openpose(tmp_path, {0: [LEFT[0]]}, "{}_keypoints.json") / "1_keypoints.json", "")
    with pytest.raises(ValueError, match=r"1_keypoints\.json: not valid JSON"):
        mocax.load(tmp_path)


def test_a_damaged_file_loads_or_is_refused_by_name(tmp_path):
    (frame,) = write_openpose(tmp_path, {0: [LEFT[0], RIGHT[0]]}).iterdir()
    results = write_alphapose(tmp_path / "a.json", shuffled(LEFT[:3, :17], RIGHT[:3, :17]))
    for path in (frame, results):
        assert check_mutations(path, mocax.load, mutated_json)


def test_the_real_samples_have_whole_people(mocap):
    scene = mocax.load(mocap / "estimators/alphapose_halpe26.json")
    assert (scene.present.sum(axis=1).tolist(), scene.source_frame[0]) == ([150, 76, 54], 401)
    for is_present, pelvis in zip(scene.present, scene.people.joint_pos[:, :, 19], strict=True):
        assert np.abs(np.diff(pelvis[is_present, 0])).max() < 30
    frame = mocax.load(mocap / "estimators/openpose_body25_000000000000_keypoints.json")
    assert np.argwhere(frame.track("confidence")[:, 0] == 0).tolist() == [[1, 0], [1, 15], [1, 16]]


def test_the_real_body25b_sample_has_its_rig_and_a_whole_actor(mocap):
    scene = mocax.load(mocap / "landmarks/pose2sim_body25b")
    assert scene.skeleton == mocax.ready_skeleton("body25b")
    # The other is a bystander. In frame 37 the actor is in halves, which both have a right wrist.
    assert scene.present.sum(axis=1).tolist() == [100, 100]
    assert scene.track("confidence")[0, 37].all()
    np.testing.assert_allclose(scene.people.joint_pos[0, 37, 10], [479, 405.3], atol=0.1)


def test_a_2d_annotation_keeps_its_order_scores_and_image():
    people = np.stack([RIGHT, LEFT])[:, :, :17]
    people[1, :4] = 0
    shared = {"img_shape": (1080, 1920), "total_frames": 12}
    scene = mocax.from_pyskl(
        {"keypoint": people[..., :2], "keypoint_score": people[..., 2]} | shared
    )
    assert scene.image_size.tolist() == [1920, 1080]
    assert_person(scene, 0, people[0], range(12))
    assert_person(scene, 1, people[1], range(4, 12))
    assert mocax.from_pyskl({"keypoint": people} | shared) == scene


def test_a_3d_annotation_has_gaps_where_it_has_zeros():
    points = np.stack([body(5), np.zeros((5, 25, 3))]).astype(np.float16)
    points[0, 2, 7] = 0
    scene = mocax.from_pyskl({"keypoint": points, "img_shape": (1080, 1920)}, fps=30)
    assert (scene.dims, scene.skeleton.world_up, scene.fps) == (3, "+y", 30)
    assert np.argwhere(scene.track("confidence")[0] == 0).tolist() == [[2, 7]]
    assert scene.present.any(axis=1).tolist() == [True, False]
    np.testing.assert_array_equal(scene.people.joint_pos, points.astype(np.float32))


@pytest.mark.parametrize("rig", ["coco17", "h36m17"])
@pytest.mark.parametrize("shift", [0, 1, 3], ids=["centred", "as small as scores", "from a camera"])
def test_a_3d_annotation_stays_3d_beside_an_image_shape(rig, shift):
    walk = mocax.samples.walk(12, include_positions=True)
    points = mocax.keypoints.convert(walk, rig).joint_pos
    points = points + points.any(axis=-1, keepdims=True) * np.float32([[[0, 0, shift]]])
    scene = mocax.from_pyskl({"keypoint": points[None], "img_shape": (1080, 1920)})
    assert scene.skeleton.joint_names == mocax.ready_skeleton(rig).joint_names
    np.testing.assert_array_equal(scene.people.joint_pos[0], points)


def test_scores_a_little_below_zero_are_still_scores():
    poses = LEFT[None, :, :17].copy()
    poses[0, 3, 4, 2] = -0.004
    scene = mocax.from_pyskl({"keypoint": poses, "img_shape": (1080, 1920)})
    assert (scene.dims, np.argwhere(scene.track("confidence") == 0).tolist()) == (2, [[0, 3, 4]])


def test_a_packed_annotation_is_linked_and_has_the_frames_that_pyskl_keeps():
    # As in the Kinetics annotations: the odd frames, of which the last is "total_frames" itself.
    poses = np.concatenate([*shuffled(LEFT[:, :17], RIGHT[:, :17]).values()])
    frames = np.arange(24, dtype=np.int16) | 1
    scene = mocax.from_pyskl({"keypoint": poses, "frame_inds": frames, "total_frames": 23})
    assert scene.source_frame.tolist() == [*range(1, 24, 2)]
    assert_person(scene, 0, LEFT[:, :17], range(12))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, 'no "keypoint"'),
        ({"keypoint": np.ones((4, 17, 2))}, "must be .people, frames"),
        ({"keypoint": np.ones((1, 4, 17, 2)), "total_frames": 5}, "has 4 frames"),
        ({"keypoint": np.ones((1, 4, 17, 2)), "keypoint_score": np.ones(3)}, "keypoint_score"),
        ({"keypoint": np.ones((1, 4, 25, 2))}, "pass skeleton="),
        ({"keypoint": np.zeros((0, 4, 17, 2))}, "nobody"),
        ({"keypoint": np.ones((2, 17, 3)), "frame_inds": [0, -1]}, "frame of each"),
    ],
)
def test_a_bad_annotation_is_named_with_its_cause(fields, message):
    with pytest.raises(ValueError, match=f"clip7: .*{message}"):
        mocax.from_pyskl({"frame_dir": "clip7"} | fields)

"""The keypoint rigs have their makers' joint order, and their pairs, parts and feet."""

import pytest

import mocax

# The indices of the left, then the right, shoulder, elbow, wrist, hip, knee and ankle.
LIMBS = {
    "coco17": ([5, 7, 9, 11, 13, 15], [6, 8, 10, 12, 14, 16]),
    "coco18": ([5, 6, 7, 11, 12, 13], [2, 3, 4, 8, 9, 10]),
    "body25": ([5, 6, 7, 12, 13, 14], [2, 3, 4, 9, 10, 11]),
    "body25b": ([5, 7, 9, 11, 13, 15], [6, 8, 10, 12, 14, 16]),
    "halpe26": ([5, 7, 9, 11, 13, 15], [6, 8, 10, 12, 14, 16]),
    "h36m17": ([11, 12, 13, 4, 5, 6], [14, 15, 16, 1, 2, 3]),
    "mediapipe33": ([11, 13, 15, 23, 25, 27], [12, 14, 16, 24, 26, 28]),
    "kinect20": ([4, 5, 6, 12, 13, 14], [8, 9, 10, 16, 17, 18]),
    "kinect25": ([4, 5, 6, 12, 13, 14], [8, 9, 10, 16, 17, 18]),
}
OTHER_PAIRS = {
    "coco17": [(1, 2), (3, 4)],
    "coco18": [(15, 14), (17, 16)],
    "body25": [(16, 15), (18, 17), (19, 22), (20, 23), (21, 24)],
    "body25b": [(1, 2), (3, 4), (19, 22), (20, 23), (21, 24)],
    "halpe26": [(1, 2), (3, 4), (20, 21), (22, 23), (24, 25)],
    "h36m17": [],
    "mediapipe33": [(1, 4), (2, 5), (3, 6), *((x, x + 1) for x in (7, 9, 17, 19, 21, 29, 31))],
    "kinect20": [(7, 11), (15, 19)],
    "kinect25": [(7, 11), (15, 19), (21, 23), (22, 24)],
}


@pytest.mark.parametrize("name", LIMBS)
def test_a_keypoint_rig_has_its_makers_order_with_pairs_parts_and_feet(name):
    rig, (left, right) = mocax.ready_skeleton(name), LIMBS[name]
    assert rig.num_joints == int(name.removesuffix("b")[-2:])
    assert set(rig.lr_pairs) == {*zip(left, right, strict=True), *OTHER_PAIRS[name]}
    parts = mocax.get_body_partitions(rig)
    assert not parts["other"]
    for side, joints in (("left", left), ("right", right)):
        assert set(joints[:3]) <= set(parts[f"{side}_arm"])
        assert set(joints[3:]) <= set(parts[f"{side}_leg"])
        assert [rig.parents[joints[x]] for x in (1, 2, 4, 5)] == [joints[x] for x in (0, 1, 3, 4)]
    assert [foot[0] for foot in mocax.get_feet(rig)] == [left[-1], right[-1]]


def test_the_face_is_the_head_although_the_body_hangs_from_it():
    parts = mocax.get_body_partitions(mocax.ready_skeleton("halpe26"))
    assert (parts["head"], parts["torso"]) == ([0, 1, 2, 3, 4, 17], [18, 19])


def test_only_kinect_keypoints_have_a_usual_up_axis():
    assert mocax.ready_skeleton("kinect25") == mocax.kinect_skeleton(world_up="+y")
    assert mocax.ready_skeleton("h36m17").world_up is None
    assert mocax.ready_skeleton("h36m17", up_axis="+z").world_up == "+z"

"""Reading glTF and VRM animations."""

import copy
import hashlib
import json
import os
import re
import struct

import numpy as np
import pytest
from fuzzing import check_mutations, mutated, mutated_json
from gltf_generator import Gltf, matrix, quats, walking
from support import assert_close

import mocax

NAMES = ("Hips", "Spine", "Head", "Leg")
TIMES = np.arange(5) / 30


@pytest.fixture
def path(tmp_path):
    return tmp_path / "clip.glb"


def assert_plays(gltf, path, *, start=0, nodes=(1, 2, 3, 4), tolerance=2e-6, **options):
    clip = mocax.load(gltf.save(path), **options)
    times = start + np.arange(clip.frame_count) / clip.fps
    assert_close(mocax.forward_kinematics(clip), gltf.positions(times, nodes), tolerance)
    return clip


@pytest.mark.parametrize("name", ["a.glb", "a.gltf", "a.vrm", "a.vrma", "A.GLB"])
def test_each_container_gives_the_keys_as_frames(name, tmp_path):
    clip = assert_plays(walking(), tmp_path / name)
    assert (clip.frame_count, clip.fps, clip.joint_trans) == (5, 30, None)
    assert (clip.skeleton.joint_names, clip.skeleton.world_up) == (NAMES, "+y")


@pytest.mark.parametrize("start", [b"\xef\xbb\xbf{", b'{"extras": NaN,', b'{"extras": "\xe9\t",'])
def test_json_that_exporters_get_slightly_wrong_is_read(start, tmp_path):
    valid = walking().save(tmp_path / "valid.gltf")
    (tmp_path / "a.gltf").write_bytes(valid.read_bytes().replace(b"{", start, 1))
    assert mocax.load(tmp_path / "a.gltf") == mocax.load(valid)


@pytest.mark.parametrize("interpolation", ["STEP", "LINEAR", "CUBICSPLINE"])
@pytest.mark.parametrize("fps", [None, 17])
def test_curves_are_interpolated_between_keys_and_held_outside_them(interpolation, fps, path):
    count = 12 if interpolation == "CUBICSPLINE" else 4
    numbers = np.random.default_rng(0).uniform(0.5, 1.5, (2, count, 3))
    gltf = Gltf().animate(1, "translation", [0, 0.2, 0.7, 1], numbers[0], interpolation)
    # The signs alternate, so the shorter arc has to be looked for.
    turns = quats(1, count) * (-1) ** (np.arange(count)[:, None] * (count == 4))
    gltf.animate(1, "rotation", [0.3, 0.4, 0.5, 0.8], turns, interpolation)
    gltf.animate(2, "scale", [0, 0.1, 0.6, 1], numbers[1], interpolation)
    clip = assert_plays(gltf, path, fps=fps)
    assert (clip.fps, clip.frame_count) == (fps or 30, (fps or 30) + 1)


@pytest.mark.parametrize(
    ("times", "fps", "frames"),
    [
        (np.arange(1, 9) / 24, 24, 8),
        (np.arange(9) * 1001 / 30000, 29.97, 9),
        (np.round(np.arange(61) / 60, 3), 60, 61),
        (1000 + np.arange(600) / 120, 120, 600),
        (np.arange(9) / 1000, 1000, 9),
        (np.array([0, 1, 2, 7, 20]) / 25, 25, 21),
        (np.array([0, 7, 20]) / 24, 24, 21),
        ([0, 0.5, 1], 30, 31),
        ([0, 0.4995, 0.5, 1], 30, 31),
        ([0, 0.013, 0.031, 0.044, 0.065], 65, 5),
        ([2.5], 30, 1),
    ],
)
def test_the_rate_comes_from_the_key_times(times, fps, frames, path):
    gltf = walking(times).animate(3, "rotation", [0], quats(0, 1))
    clip = mocax.load(gltf.save(path))
    assert (clip.fps, clip.frame_count) == (fps, frames)
    keys = gltf.curves[0, 1, "translation"][1]
    count = frames if len(keys) == frames and fps != 65 else 1
    assert_close(clip.root_pos[:count], keys[:count], 1e-6)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_normalised_integers(dtype, path):
    limits = np.iinfo(dtype)
    stored = np.random.default_rng(0).integers(limits.min, limits.max, (5, 4))
    stored[0, 0] = limits.min
    gltf = walking()
    output = gltf.accessor(stored, dtype, normalized=True)
    gltf.animate(2, "rotation", TIMES, np.maximum(stored / limits.max, -1), output=output)
    assert_plays(gltf, path)


def test_rotations_keep_the_last_bits_that_stored_channels_depend_on(path):
    keys = np.abs(quats(0, 200)).astype("f4")
    gltf = walking(times := np.arange(200) / 30).animate(3, "rotation", times, keys)
    # Every release has summed the squares plane by plane, in the file's order.
    planes = np.ascontiguousarray(keys.T, "f8")
    expected = (planes / np.sqrt(np.einsum("if,if->f", planes, planes)))[[3, 0, 1, 2]].T
    clip = mocax.load(gltf.save(path), dtype=np.float64)
    assert np.array_equal(clip.joint_rot[:, 2], expected)


def test_rotations_between_keys_keep_their_last_bits_too():
    turns = np.array([[1, 2, 2, 4], [4, -1, 2, 2], [0, 3, 0, 4], [2, 4, -1, -2]]) / 5
    between = mocax.rotations.quat_slerp(turns[:, None, None], turns[:, None], np.arange(64) / 63)
    assert hashlib.sha256(between.tobytes()).hexdigest()[:16] == "aa3dade177687550"


def test_interleaved_accessors(path):
    gltf, rows = Gltf(), np.column_stack([TIMES[:, None] * [1, 2, 3], quats(0, 5), TIMES])
    view = gltf.view(rows.astype("f4").tobytes(), byteStride=32)
    for key, start, values in (("translation", 0, rows[:, :3]), ("rotation", 12, rows[:, 3:7])):
        output = gltf.accessor(0 * values, bufferView=view, byteOffset=start)
        gltf.animate(1, key, TIMES, values, output=output)
    assert_plays(gltf, path)


@pytest.mark.parametrize("base", [0, 1])
def test_sparse_accessors_replace_stored_values_or_zeros(base, path):
    gltf, values = Gltf(), np.full((5, 3), base, "f4")
    values[[1, 4]] = [[2, 3, 4], [5, 6, 7]]
    sparse = {
        "count": 2,
        "indices": {
            "bufferView": gltf.view(bytes([9, 1, 4])),
            "byteOffset": 1,
            "componentType": 5121,
        },
        "values": {"bufferView": gltf.view(values[[1, 4]].tobytes())},
    }
    output = gltf.accessor(np.ones((5, 3)), sparse=sparse, **({} if base else {"bufferView": None}))
    assert_plays(gltf.animate(1, "translation", TIMES, values, output=output), path)


@pytest.mark.parametrize("scale", [(0.01,) * 3, (-1, 1, 1), (-2,) * 3, (1, 2, 0.5)])
@pytest.mark.parametrize("as_matrix", [False, True])
def test_scaled_ancestors_go_into_the_bones(scale, as_matrix, path):
    gltf = walking()
    pose = {"translation": [1, 2, 3], "rotation": quats(5, 1)[0].tolist(), "scale": list(scale)}
    gltf.nodes[0] |= {"matrix": matrix(**pose).T.ravel().tolist()} if as_matrix else pose
    clip = assert_plays(gltf, path)
    assert (clip.joint_trans is None) == (len(set(np.abs(scale))) == 1)


def test_nodes_that_are_no_joints_still_move_those_below(path):
    gltf = walking().animate(0, "rotation", TIMES, quats(7, 5))
    gltf.root["skins"] = [{"joints": [4, 1]}, {"joints": [1, 3]}]
    assert assert_plays(gltf, path, nodes=(1, 3, 4)).skeleton.parents == (-1, 0, 0)


def test_a_sliding_joint_keeps_its_rest_offset(path):
    clip = assert_plays(walking().animate(3, "translation", TIMES, quats(0, 5)[:, :3]), path)
    assert_close(clip.skeleton.offsets[2], [0, 0.4, 0], 1e-7)


def test_without_a_skin_the_joints_are_the_animated_branches(path):
    gltf = walking().animate(5, "rotation", TIMES, quats(0, 5))
    gltf.nodes += [{"camera": 0}, {"name": "Hat", "mesh": 0}]
    gltf.nodes[3]["children"] = [6]
    del gltf.root["skins"]
    assert assert_plays(gltf, path).skeleton.joint_names == NAMES


def test_unnamed_and_repeated_joints_get_names_of_their_own(path):
    gltf = walking()
    for node, name in zip(gltf.nodes[1:], [None, "Bone", "Bone", "Bone_1"], strict=True):
        node["name"] = name
    assert assert_plays(gltf, path).skeleton.joint_names == ("Node_1", "Bone", "Bone_2", "Bone_1")


def twins():
    gltf = walking().animate(5, "translation", TIMES, quats(0, 5)[:, :3], take=1)
    for node in copy.deepcopy(gltf.nodes[1:]):
        gltf.nodes.append(node | {"children": [x + 4 for x in node.get("children", [])]})
    gltf.root["skins"].append({"joints": [5, 6, 7, 8]})
    return gltf


def test_two_hands_are_one_character(path):
    gltf = twins()
    gltf.nodes[1]["name"], gltf.nodes[5]["name"] = "LeftHand", "RightHand"
    assert_plays(gltf, path, nodes=range(1, 9))


@pytest.mark.parametrize("is_named", [True, False])
def test_of_two_characters_one_must_be_picked(is_named, path):
    gltf = twins()
    for node in [] if is_named else gltf.nodes:
        del node["name"]
    with pytest.raises(ValueError, match=r"2 characters, .* \(or 5\); pick one with root="):
        mocax.load(gltf.save(path))
    # Each has an animation of its own.
    for take, nodes in enumerate([(1, 2, 3, 4), (5, 6, 7, 8)]):
        clip = mocax.load(path, root=nodes[0], include_positions=True)
        assert_close(clip.joint_pos, gltf.positions(TIMES, nodes, take), 1e-6)


def with_a_dog():
    """A second character in nodes 6 to 10, with an animation of its own. Its paw is a root too."""
    gltf = walking().animate(6, "rotation", TIMES, quats(6, 5), take=1)
    gltf.animate(10, "translation", TIMES, quats(0, 5)[:, :3], take=1)
    names = ["DogArmature", "Body", "Neck", "Snout", "Tail", "Paw.L"]
    for name, children in zip(names, [[6, 10], [7, 9], [8], [], [], []], strict=True):
        gltf.nodes.append({"name": name, "children": children, "translation": [0.2, 0.1, 0]})
    gltf.root["skins"].append({"joints": [6, 7, 8, 9, 10]})
    return gltf


@pytest.mark.parametrize("scenes", [[[0, 5]], [[0], [5]]])
def test_two_different_characters_are_not_fused(scenes, path):
    gltf = changed(with_a_dog(), {"scenes": [{"nodes": nodes} for nodes in scenes]})
    with pytest.raises(ValueError, match=r"2 characters, 'Hips' \(or 1\), 'Body' \(or 5\); pick"):
        mocax.load(gltf.save(path))
    for take, (root, nodes) in enumerate({"Hips": range(1, 5), "Body": range(6, 11)}.items()):
        clip = mocax.load(path, root=root, include_positions=True)
        assert_close(clip.joint_pos, gltf.positions(TIMES, nodes, take), 1e-6)


def test_without_skins_the_scenes_tell_characters_apart(path):
    gltf = changed(with_a_dog(), {"skins": [], "scenes": [{"nodes": [0]}, {"nodes": [5]}]})
    with pytest.raises(ValueError, match="2 characters"):
        mocax.load(gltf.save(path))


def test_a_skeleton_does_not_pick_a_character_that_the_take_leaves_still(path):
    dog = mocax.load(with_a_dog().save(path), root="Body")
    assert mocax.load(path, skeleton=dog.skeleton, take=1) == dog
    with pytest.raises(ValueError, match="pick one with root="):
        mocax.load(path, skeleton=dog.skeleton)


@pytest.mark.parametrize(
    ("changes", "count"),
    [
        ({"skins": [{"joints": [*range(1, 5), *range(6, 11)]}]}, 9),
        ({"nodes/0/children": [1, 6, 10], "nodes/5/children": []}, 9),
        ({"nodes/3/children": [5]}, 9),
        ({"skins/1/joints": [6, 7, 8]}, 7),
    ],
    ids=["one skin", "one armature", "held", "prop"],
)
def test_several_trees_or_skins_may_be_one_character(changes, count, path):
    assert mocax.load(changed(with_a_dog(), changes).save(path)).skeleton.num_joints == count


def test_takes_are_the_animations_that_move_the_skeleton(path):
    gltf = Gltf().animate(4, "weights", TIMES, TIMES)
    for take in (1, 2):
        gltf.animate(1, "rotation", TIMES, quats(take, 5), take=take)
    gltf.root["animations"][2]["name"] = "Run"
    gltf.save(path)
    for wanted, take in {None: 1, "animation_1": 1, "Run": 2, 1: 2, "1": 2}.items():
        clip = mocax.load(path, take=wanted, include_positions=True)
        assert_close(clip.joint_pos, gltf.positions(TIMES, take=take), 1e-6)
    with pytest.raises(ValueError, match=r"take=2 is not among .* \['animation_1', 'Run'\]"):
        mocax.load(path, take=2)


def test_an_animation_pointer_to_a_node_moves_it(path):
    gltf, pointer = walking(), {"KHR_animation_pointer": {"pointer": "/nodes/2/rotation"}}
    gltf.root["animations"][0]["channels"][2]["target"] = {"path": "pointer", "extensions": pointer}
    assert_plays(gltf, path)


def test_a_vrm_has_standard_names_and_its_rest_pose_has_no_rotation(tmp_path):
    gltf, names = Gltf(), ("hips", "spine", "head", "leftUpperLeg")
    gltf.nodes.append({"name": "an expression"})
    gltf.animate(5, "translation", [0, 9], np.eye(3)[:2])
    gltf.animate(2, "rotation", TIMES, [gltf.nodes[2]["rotation"], *quats(0, 4)])
    bones = {name: {"node": node} for node, name in enumerate(names, 1)} | {"jaw": {"node": -1}}
    gltf.root["extensions"] = {"VRMC_vrm_animation": {"humanoid": {"humanBones": bones}}}
    del gltf.root["skins"]
    clip = assert_plays(gltf, tmp_path / "clip.vrma")
    assert (clip.skeleton.joint_names, clip.frame_count) == (names, 5)
    assert_close(clip.joint_rot[0], [[1, 0, 0, 0]] * 4, 1e-6)


@pytest.mark.parametrize("extension", ["VRM", "VRMC_vrm"])
def test_a_vrm_character_with_no_animation_is_one_frame_and_no_clip_of_a_folder(
    extension, tmp_path
):
    for name, gltf in {"still.vrm": Gltf(), "walks.vrm": walking()}.items():
        changed(gltf, {"extensions": {extension: {"humanoid": {}}}}).save(tmp_path / name)
    still = mocax.forward_kinematics(mocax.load(tmp_path / "still.vrm"))
    assert_close(still, Gltf().positions([0]), 1e-6)
    with pytest.raises(ValueError, match=r"still\.vrm: .*no animation that moves it"):
        mocax.load(tmp_path / "still.vrm", take=0)
    assert mocax.MotionDataset(tmp_path).names == ["walks"]


@pytest.mark.parametrize("spelling", [r"\1.0", r"\1e0"])
@pytest.mark.parametrize("is_vrm", [False, True])
def test_every_whole_number_may_be_written_as_a_float(spelling, is_vrm, tmp_path):
    # The specification allows both, and Khronos's validator and three.js take them.
    gltf = walking()
    if is_vrm:
        bones = {name: {"node": node} for node, name in enumerate("abcd", 1)}
        gltf.root["extensions"] = {"VRMC_vrm_animation": {"humanoid": {"humanBones": bones}}}
    gltf.root["scenes"] = [{"nodes": [0]}]
    clean = mocax.load(path := gltf.save(tmp_path / "clip.gltf"))
    text, count = re.subn(r"(?<= )(\d+)(?=,?\n)", spelling, path.read_text())
    path.write_text(text)
    assert count > 60
    assert mocax.load(path) == clean
    assert clean.skeleton.parents == (-1, 0, 1, 0)


def test_faults_that_leave_the_motion_alone_are_ignored(path):
    gltf = walking().animate(99, "rotation", TIMES, quats(0, 5))
    gltf.animate(3, "rotation", TIMES, 1.01 * quats(0, 5), "linear")
    gltf.root["accessors"].append({"count": -1, "bufferView": 99})
    gltf.root["skins"][0] |= {"inverseBindMatrices": 99, "joints": [1, 2, 3, 3, None, 4]}
    gltf.nodes.append({"matrix": "none", "children": [5, 77]})
    gltf.root |= {
        "asset": {},
        "buffers": [{"byteLength": 1}, {"uri": "missing.bin"}],
        "images": [{"uri": "missing.png"}],
        "meshes": [None],
        "scenes": [{"nodes": "all"}],
        "extensionsRequired": ["KHR_draco_mesh_compression", "EXT_meshopt_compression"],
    }
    clean = assert_plays(gltf, path)
    data = path.read_bytes().replace(b"Armature", b"Arm\xe4ture")
    path.write_bytes(data[:8] + struct.pack("<I", 7) + data[12:] + b"more")
    assert_close(mocax.load(path).joint_rot, clean.joint_rot, 0)


def test_text_as_windows_saves_it(tmp_path):
    path = walking().save(tmp_path / "clip.gltf")
    clean = mocax.load(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_close(mocax.load(path).joint_rot, clean.joint_rot, 0)


def changed(gltf, changes):
    for place, value in changes.items():
        *keys, last = (int(key) if key.isdecimal() else key for key in place.split("/"))
        entry = gltf.root
        for key in keys:
            entry = entry[key]
        entry[last] = value
    return gltf


MESHOPT = {"EXT_meshopt_compression": {"buffer": 0}}
SHEAR = [1, 0, 0, 0, 0.5, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"asset/version": "1.0"}, "only version 2"),
        ({"animations": [], "skins": []}, "no skeleton"),
        ({"skins/0/joints": [1, 9]}, r"nodes\[9\], which does not exist"),
        ({"nodes/2/children": [3.5]}, r"'children' must hold whole numbers, got \[3.5\]"),
        ({"skins/0/joints": [1, "2"]}, "'joints' must hold whole numbers"),
        ({"nodes/3/children": [0]}, "form a cycle"),
        ({"nodes/4/children": [3]}, "node 3 has several parents"),
        ({"nodes/3/translation": [0, float("nan"), 0]}, "translation of node 3 must be 3 finite"),
        ({"nodes/3/rotation": [0] * 4}, "all zeros"),
        ({"nodes/0/matrix": SHEAR}, "matrix of node 0 shears"),
        ({"animations/0/samplers/0/interpolation": "BEZIER"}, "'BEZIER' is none of"),
        ({"accessors/0/count": 10**12}, "1,000,000,000,000 values for 5 LINEAR keys"),
        ({"accessors/1/count": 10**12, "accessors/1/bufferView": None}, "limit of 20,000,000"),
        ({"accessors/1/count": 10**6}, "accessor 1: it ends at byte 4,000,060"),
        ({"accessors/1/count": -1}, "'count' must be a whole number"),
        ({"accessors/0/type": "VEC2"}, "accessor 0: its type must be VEC3"),
        ({"accessors/0/byteOffset": 4}, "do not fit"),
        ({"bufferViews/0/byteStride": 4}, "do not fit"),
        ({"accessors/1/bufferView": 0}, "must be finite and in order"),
        (
            {"bufferViews/0/extensions": MESHOPT, "bufferViews/0/buffer": 1, "buffers": [{}, {}]},
            "compressed with EXT_meshopt_compression; export the file without compression",
        ),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(changes, message, path):
    with pytest.raises(ValueError, match=rf"clip\.glb: .*{message}"):
        mocax.load(changed(walking(), changes).save(path))


def test_limits_and_values_that_are_no_numbers(path):
    deep = walking()
    deep.nodes += [{"children": [node + 1]} for node in range(5, 5000)] + [{"children": [0]}]
    for gltf, message in (
        (walking([0, 1e9]), "more than the limit of 20,000,000 poses"),
        (walking().animate(3, "scale", [0], [[1, np.inf, 1]]), "scale of node 3 holds NaN"),
        (deep, "limit of 4096 joints"),
    ):
        with pytest.raises(ValueError, match=message):
            mocax.load(gltf.save(path))


@pytest.mark.parametrize("length", [0, 10, 100, -4])
def test_a_cut_off_file(length, path):
    path.write_bytes(walking().save(path).read_bytes()[:length])
    with pytest.raises(ValueError, match=r"clip\.glb: .*cut off"):
        mocax.load(path)


@pytest.fixture
def inner(tmp_path):
    """A folder with a buffer in it, and another beside it."""
    (tmp_path / "in" / "sub").mkdir(parents=True)
    for name in ("outside.bin", "in/sub/a b.bin"):
        (tmp_path / name).write_bytes(walking().data)
    (tmp_path / "in" / "link.bin").symlink_to(tmp_path / "outside.bin")
    (tmp_path / "in" / "up").symlink_to(tmp_path)
    return tmp_path / "in"


@pytest.mark.parametrize(
    "uri", ["sub/a%20b.bin", "./sub/a b.bin", "sub\\a b.bin", "x/../sub/a b.bin"]
)
def test_a_buffer_may_lie_below_the_file(uri, inner):
    clip = mocax.load(walking().save(inner / "clip.gltf", uri), include_positions=True)
    assert_close(clip.joint_pos, walking().positions(TIMES), 1e-6)


@pytest.mark.parametrize(
    "uri",
    [
        *("../outside.bin", "..\\outside.bin", "%2e%2e%2Foutside.bin", "sub/../../outside.bin"),
        *("{top}/outside.bin", "/{top}/outside.bin", "file://{top}/outside.bin", "C:\\outside.bin"),
        *("any-scheme://{top}/outside.bin", "link.bin", "up/outside.bin"),
    ],
)
@pytest.mark.parametrize("name", ["clip.gltf", "clip.glb"])
def test_a_buffer_outside_the_folder_is_never_read(uri, name, inner):
    with pytest.raises(ValueError, match="is outside the file's folder"):
        mocax.load(walking().save(inner / name, uri.format(top=inner.parent)))


def linked(link, target):
    for path in (link, target):
        path.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(os.path.relpath(target, link.parent))
    return target


@pytest.mark.parametrize("shared", [(), ("bin",), ("gltf",), ("bin", "gltf")])
def test_the_links_of_a_hubs_cache_are_followed(shared, tmp_path):
    # The layout of huggingface_hub 2.9. A blob may be a link in turn, into the shared store.
    repository = tmp_path / "hub/datasets--lab--motion"
    snapshot = repository / "snapshots/1110a243"
    text = walking().save(tmp_path / "a.gltf", "data/a.bin").read_bytes()
    for kind, name, data in (("gltf", "a.gltf", text), ("bin", "data/a.bin", walking().data)):
        blob = linked(snapshot / "walks" / name, repository / "blobs" / f"{kind}0")
        if kind in shared:
            blob = linked(blob, tmp_path / "hub/blobs" / kind[:2] / f"{kind}1")
        blob.write_bytes(data)
    (sample,) = mocax.MotionDataset(snapshot, include_positions=True)
    assert sample.name == "walks/a"
    assert_close(sample["motion"].joint_pos, walking().positions(TIMES), 1e-6)


def test_a_file_and_its_buffer_may_be_links_into_one_folder(inner):
    text = walking().save(inner / "plain.gltf", "a.bin").read_bytes()
    linked(inner / "a.gltf", inner.parent / "store/1").write_bytes(text)
    linked(inner / "a.bin", inner.parent / "store/2").write_bytes(walking().data)
    assert_close(mocax.load(inner / "a.gltf").root_pos, walking().positions(TIMES)[:, 0], 1e-6)
    with pytest.raises(ValueError, match="is outside the file's folder"):
        mocax.load(inner / "plain.gltf")


@pytest.mark.parametrize("uri", ["link.bin", "blob.bin", "../../blobs/2"])
@pytest.mark.parametrize("real", ["hub/repo/blobs/1", "1"])
def test_a_linked_file_reads_nothing_outside_its_store(uri, real, tmp_path):
    snapshot, outside = tmp_path / "hub/repo/snapshots/main", tmp_path / "private/outside.bin"
    text = walking().save(tmp_path / "a.gltf", uri).read_bytes()
    linked(snapshot / "a.gltf", tmp_path / real).write_bytes(text)
    linked(snapshot / "link.bin", outside).write_bytes(walking().data)
    linked(tmp_path / "hub/blobs", outside.parent)
    linked(snapshot / "blob.bin", tmp_path / "hub/blobs/outside.bin")
    (tmp_path / "hub/repo/blobs").mkdir(exist_ok=True)
    (tmp_path / "hub/repo/blobs/2").write_bytes(walking().data)
    with pytest.raises(ValueError, match="is outside the file's folder"):
        mocax.load(snapshot / "a.gltf")


def test_a_buffer_must_be_an_ordinary_file_within_the_limit(inner, monkeypatch):
    os.mkfifo(inner / "pipe.bin")
    for uri in ("absent.bin", "sub", "pipe.bin", "x" * 5000):
        with pytest.raises(ValueError, match="is missing from the file's folder"):
            mocax.load(walking().save(inner / "clip.gltf", uri))
    monkeypatch.setattr("mocax.io.gltf_document.MAX_SIDE_BYTES", 16)
    with pytest.raises(ValueError, match="buffers exceed the limit"):
        mocax.load(walking().save(inner / "clip.gltf", "sub/a b.bin"))


def test_a_dataset_notices_a_changed_buffer_and_leaves_out_props(inner):
    walking().save(inner / "clip.gltf", "sub/a b.bin")
    Gltf().save(inner / "prop.glb")
    before = mocax.MotionDataset(inner)
    (inner / "sub/a b.bin").write_bytes(bytes(4) + walking().data[4:])
    assert before.names == ["clip"]
    assert mocax.MotionDataset(inner).store.source.digests != before.store.source.digests
    (inner / "prop.glb").write_bytes((inner / "prop.glb").read_bytes()[:50])
    with pytest.raises(ValueError, match=r"prop\.glb: the file is cut off"):
        mocax.MotionDataset(inner)


@pytest.mark.parametrize(("name", "mutate"), [("a.gltf", mutated_json), ("a.glb", mutated)])
def test_a_damaged_file_loads_or_is_refused_by_name(tmp_path, name, mutate):
    gltf = walking().animate(3, "scale", [0, 0.1], np.ones((6, 3)), "CUBICSPLINE")
    gltf.nodes[0]["matrix"] = np.eye(4).ravel().tolist()
    assert check_mutations(gltf.save(tmp_path / name), mocax.load, mutate)


def test_a_damaged_scene_loads_or_is_refused_by_name(path):
    mocax.save(mocax.Scene(mocax.stack([mocax.samples.walk(2)] * 2), np.eye(2)), path)
    data = path.read_bytes()
    text = data[20 : 20 + struct.unpack_from("<I", data, 12)[0]]
    root = json.loads(text)
    root["buffers"][0]["uri"] = "scene.bin"
    path.with_name("scene.bin").write_bytes(data[28 + len(text) :])
    (path := path.with_name("scene.gltf")).write_text(json.dumps(root))
    assert check_mutations(path, mocax.load, mutated_json, cases=30)


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("CesiumMan.glb", [24]),
        ("RiggedFigure_named.glb", [24]),
        ("Fox.glb", [24, 24, 120]),
        ("three_vrm_test.vrma", [30]),
        ("interpolation_test.gltf", [24] * 9),
    ],
)
def test_real_files_agree_with_three_js(name, rates, mocap):
    path = mocap / "gltf" / name
    with np.load(path.with_suffix(".ref.npz")) as file:
        names, times, positions = file["names"].tolist(), file["times"], file["positions"]
    for take, rate in enumerate(rates):
        clip = mocax.load(path, take=take)
        assert clip.fps == rate
        # The reference times are hundredths of a take that is a whole number of 120ths long.
        fine = mocax.load(path, take=take, fps=2400)
        frames = np.rint(times[take] * 12000) / 5
        before = np.minimum(frames.astype(int), fine.frame_count - 2)
        start, end = (
            mocax.forward_kinematics(fine.map_frames(lambda x, at=at: x[at], length=len(at)))
            for at in (before, before + 1)
        )
        points = start + (frames - before)[:, None, None] * (end - start)
        expected = positions[take][:, [names.index(x) for x in clip.skeleton.joint_names]]
        assert_close(points, expected, 1e-5 * np.ptp(expected[0], axis=0).max())

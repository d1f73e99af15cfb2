"""The container: building, replacing, stacking, converting and packing."""

import dataclasses
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pybvh
import pytest
from support import (
    assert_close,
    assert_same_leaves,
    assert_same_motion,
    bare,
    padded,
    tumbling,
    with_sliding_joints,
)

import mocax
from mocax import MotionArrays

ROOT, QUATS = np.zeros((5, 3), "f4"), np.ones((5, 2, 4), "f4")


def test_defaults():
    clip = MotionArrays(root_pos=ROOT, joint_rot=QUATS)
    assert (clip.length, clip.length.dtype, clip.frame_count) == (5, np.int32, 5)
    assert clip.source_frame.tolist() == [0, 1, 2, 3, 4]
    assert clip.replace(length=2).mask.tolist() == [True, True, False, False, False]
    assert clip.present_streams == {"root_pos", "joint_rot"}
    assert repr(clip) == "MotionArrays(root_pos=(5, 3), joint_rot=(5, 2, 4))"


def test_is_frozen_and_holds_read_only_views():
    clip = MotionArrays(root_pos=ROOT)
    with pytest.raises(dataclasses.FrozenInstanceError):
        clip.root_pos = ROOT
    with pytest.raises(ValueError, match="read-only"):
        clip.root_pos[0] = 1
    assert np.shares_memory(clip.root_pos, ROOT)
    assert ROOT.flags.writeable


def test_floats_keep_their_dtype_and_integers_become_floats():
    clip = MotionArrays(root_pos=[[1, 2, 3]], joint_rot=np.ones((1, 2, 4), "f2"))
    assert (clip.root_pos.dtype, clip.joint_rot.dtype) == (np.float32, np.float16)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"root_pos": np.zeros((5, 2))}, r"root_pos must have shape \(F, 3\)"),
        ({"root_pos": np.zeros((0, 3))}, "empty"),
        ({"root_pos": None}, "root_pos is required"),
        ({"root_pos": [["a", "b", "c"]]}, "real numbers"),
        ({"joint_rot": QUATS[:4]}, "frame count: 5 and 4"),
        ({"joint_rot": QUATS[:, :0]}, "joint count is 0"),
        ({"joint_rot": np.ones((5, 2, 3, 3))}, "flatten"),
        ({"joint_rot": QUATS, "joint_pos": np.ones((5, 3, 3))}, "joint count: 2 and 3"),
        ({"joint_rot": QUATS, "node_pos": np.ones((5, 1, 3))}, "fewer than"),
        ({"joint_rot": QUATS, "representation": "6d"}, "6 channels"),
        ({"joint_rot": QUATS, "skeleton": tumbling().skeleton}, "joint count: 21 and 2"),
        ({"representation": "quat"}, "no joint_rot"),
        ({"position_centering": "world"}, "no positions"),
        ({"joint_pos": np.ones((5, 2, 3)), "position_centering": "hips"}, "one of"),
        ({"length": 6}, "between 1 and"),
        ({"length": 0}, "between 1 and"),
        ({"length": 2.5}, "whole number"),
        ({"source_frame": np.arange(4)}, "frame count"),
        ({"fps": 0}, "fps"),
    ],
)
def test_refusals_when_built(fields, message):
    with pytest.raises(ValueError, match=message):
        MotionArrays(**{"root_pos": ROOT} | fields)


def test_replace():
    clip = tumbling(include_positions=True)
    assert clip.replace(joint_pos=None).position_centering is None
    assert clip.replace(joint_rot=None).representation is None
    short = {name: x[:3] for name, x in clip.streams.items()}
    with pytest.raises(ValueError, match="length= and source_frame="):
        clip.replace(**short, length=3)
    assert clip.replace(**short, length=3, source_frame=[4, 5, 6]).frame_count == 3
    with pytest.raises(TypeError, match="no field"):
        clip.replace(rotations=None)


def test_is_a_pytree_that_survives_placeholders_and_pickling():
    clip = tumbling()
    assert jax.eval_shape(lambda c: c, clip).joint_rot.shape == (24, 21, 4)
    assert "root_pos=None" not in repr(jax.tree.map(lambda _: 0, clip))
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(clip)]
    assert ".skeleton.offsets" in paths
    assert pickle.loads(pickle.dumps(clip)) == clip


def test_a_stack_keeps_each_actors_length_and_bones():
    clips = mocax.samples.clips(3)
    batch = mocax.stack(clips, num_frames=128)
    assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(batch))
    assert batch.mask.sum(axis=1).tolist() == [clip.frame_count for clip in clips]
    assert mocax.stack(clips).frame_count == max(clip.frame_count for clip in clips)
    for positions, clip in zip(jax.vmap(mocax.forward_kinematics)(batch), clips, strict=True):
        assert_close(positions[: clip.frame_count], mocax.forward_kinematics(clip), 1e-5)
    assert batch.replace(root_pos=batch.root_pos + 1).root_pos.shape == (3, 128, 3)
    with pytest.raises(ValueError, match="must have shape"):
        batch.replace(joint_rot=batch.joint_rot[0])


def with_rig(**changes):
    return tumbling().replace(skeleton=tumbling().skeleton.replace(**changes))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (tumbling(frames=25), "clip 1 has 25 frames"),
        (tumbling("6d"), "representation differs"),
        (tumbling(include_positions=True), "streams differs"),
        (tumbling(dtype=np.float16), "root_pos differs"),
        (tumbling().replace(fps=60), "fps differs: 30.0 in clip 0, but 60.0 in clip 1"),
        (tumbling().replace(skeleton=None), "skeleton differs"),
        (with_rig(world_up="+z"), "world_up differs"),
        (with_rig(lr_pairs=[(5, 9)]), "lr_pairs differs"),
        (with_rig(joint_names=map(str, range(21))), "joint_names differs: 'Hips' at index 0"),
    ],
)
def test_stack_names_what_differs(other, message):
    with pytest.raises(ValueError, match=message):
        mocax.stack([tumbling(), other], num_frames=24)


def test_stack_settles_what_was_inferred():
    odd = with_rig(world_up=None, reflections=["-x-y-z"] * 21, euler_orders="XYZ")
    batch = mocax.stack([odd, tumbling(), tumbling(seed=1)])
    assert mocax.unstack(batch)[0].skeleton == tumbling().skeleton
    with pytest.raises(ValueError, match="euler_orders differs"):
        mocax.stack([tumbling("euler"), mocax.samples.walk(representation="euler")])


def test_stack_and_unstack_refuse_the_wrong_rank():
    with pytest.raises(ValueError, match="at least one"):
        mocax.stack([])
    with pytest.raises(ValueError, match="takes a batch"):
        mocax.unstack(tumbling())


def test_converting_to_other_euler_orders_updates_the_skeleton():
    clip = tumbling()
    out = mocax.convert_arrays(clip, to_repr="euler", euler_orders=["YXZ"] * 21)
    assert_close(mocax.forward_kinematics(out), mocax.forward_kinematics(clip), 1e-5)


def test_one_representation_is_the_target_and_two_are_the_source_and_the_target():
    clip = tumbling()
    sixd = mocax.convert_arrays(clip, "6d")
    assert sixd.representation == "6d"
    assert sixd == mocax.convert_arrays(clip, to_repr="6d")
    assert sixd == mocax.convert_arrays(clip, "quat", "6d")
    assert mocax.convert_arrays(mocax.Scene(mocax.stack([clip])), "6d").each_person() == [sixd]


def test_conversion_refusals():
    clip = tumbling()
    for call, message in [
        (lambda: mocax.convert_arrays(clip), "needs a target"),
        (lambda: mocax.convert_arrays(clip, "6d", "quat"), "contradicts"),
        (lambda: mocax.convert_arrays(bare(clip), "quat", "euler"), "euler_orders="),
        (lambda: mocax.convert_arrays(clip.replace(joint_rot=None), to_repr="6d"), "joint_rot"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_steady_turn_stays_continuous_in_every_representation():
    turn = np.linspace(3, 8.5, 50)[:, None, None] * np.array([0, 1.0, 0])
    clip = MotionArrays(root_pos=np.zeros((50, 3)), joint_rot=turn, representation="axisangle")
    sixd = mocax.convert_arrays(clip, to_repr="6d")
    for target in ("quat", "axisangle", "euler"):
        out = mocax.convert_arrays(sixd, to_repr=target, euler_orders="ZYX")
        assert np.abs(np.diff(out.joint_rot, axis=0)).max() < 0.12


def test_a_converted_quaternion_track_starts_with_positive_w():
    assert (tumbling("quat").joint_rot[0, :, 0] >= 0).all()


@pytest.mark.parametrize("target", ["quat", "axisangle", "euler"])
def test_continuity_has_finite_gradients_at_rest_at_a_half_turn_and_at_gimbal_lock(target):
    poses = np.float32([[1, 0, 0, 0, 1, 0], [1, 0, 0, 0, -1, 0], [0, 0, -1, 0, 1, 0]])

    def loss(rotations):
        clip = MotionArrays(root_pos=ROOT, joint_rot=rotations, representation="6d")
        return jnp.sin(mocax.convert_arrays(clip, None, target, "ZYX").joint_rot).sum()

    assert np.isfinite(jax.jit(jax.grad(loss))(np.tile(poses, (5, 1, 1)))).all()


def test_forward_kinematics_honours_joint_trans_and_names_what_it_lacks():
    clip = with_sliding_joints(tumbling())
    positions = mocax.forward_kinematics(clip)
    bones = positions[:, 1:] - positions[:, clip.skeleton.parents[1:]]
    assert_close(*(np.linalg.norm(x, axis=-1) for x in (bones, clip.joint_trans[:, 1:])), 1e-6)
    with pytest.raises(ValueError, match="fk_topology="):
        mocax.forward_kinematics(clip.replace(skeleton=None))
    told = {"representation": "quat", "fk_topology": clip.skeleton}
    assert_close(mocax.forward_kinematics(bare(clip), **told), positions, 0)


@pytest.mark.parametrize("fn", [mocax.forward_kinematics, mocax.pack_to_flat])
def test_nan_padding_reaches_no_feature_and_no_gradient(fn):
    clip = padded(tumbling(), 30)
    assert_close(jax.jit(fn)(clip)[:24], fn(tumbling()), 1e-5)
    gradient = jax.grad(lambda r: jnp.square(fn(clip.replace(joint_rot=r))).sum())(clip.joint_rot)
    assert np.isfinite(gradient).all()


def test_packing_zeroes_the_padding_and_refuses_an_unknown_centring():
    packed = mocax.pack_to_flat(padded(tumbling(dtype=np.float16), 30))
    assert (packed.shape, packed.dtype) == ((30, 3 + 21 * 4), np.float16)
    assert not packed[24:].any()
    assert not packed[0, :3].any()
    unknown = tumbling(include_positions=True).replace(position_centering=None)
    assert mocax.pack_to_flat(unknown, center_root=False)[0, 0] == unknown.root_pos[0, 0]
    with pytest.raises(ValueError, match="position_centering"):
        mocax.pack_to_flat(unknown)


def test_from_bvh_can_centre_the_root():
    clip = tumbling(include_positions=True, center_root=True)
    assert not clip.root_pos[0].any()
    assert_close(clip.joint_pos, mocax.forward_kinematics(clip), 1e-5)


def test_to_bvh_writes_the_real_frames_to_a_file_that_pybvh_reads(tmp_path):
    clip = mocax.mirror(padded(tumbling("6d"), 30))
    clip.to_bvh().write(tmp_path / "out.bvh")
    assert_same_motion(MotionArrays.from_bvh(pybvh.read_bvh_file(tmp_path / "out.bvh"), "6d"), clip)


def test_to_bvh_puts_joints_in_depth_first_order(tmp_path):
    offsets = np.random.default_rng(0).normal(size=(4, 3))
    rig = mocax.Skeleton(joint_names="abcd", parents=[-1, 3, 0, 0], offsets=offsets, world_up="+y")
    source = tumbling()
    clip = source.replace(joint_rot=source.joint_rot[:, :4], skeleton=rig)
    clip.to_bvh().write(tmp_path / "out.bvh")
    back = mocax.load(tmp_path / "out.bvh")
    assert back.skeleton.joint_names == tuple("acdb")
    assert_close(
        mocax.forward_kinematics(back), mocax.forward_kinematics(clip)[:, [0, 2, 3, 1]], 1e-5
    )


def test_to_bvh_refuses_to_lose_anything():
    with pytest.raises(ValueError, match="joint_trans"):
        with_sliding_joints(tumbling()).to_bvh()
    with pytest.raises(ValueError, match="fps"):
        tumbling().replace(fps=None).to_bvh()


def test_a_clip_that_the_first_release_pickled_opens():
    stored = Path(__file__).with_name("stored") / "clip_v1.pickle"
    clip = pickle.loads(stored.read_bytes())
    assert_same_leaves(clip, mocax.samples.walk(2))


def test_map_batch_compiles_once_outside_jit(caplog):
    batch = mocax.stack([tumbling(), tumbling(seed=1)])

    def start(clip):
        return clip.root_pos[0]

    with jax.log_compiles():
        first = mocax.map_batch(start, batch)
        assert "Compiling" in caplog.text
        caplog.clear()
        mocax.map_batch(start, batch)
    assert "Compiling" not in caplog.text
    assert_close(first, batch.root_pos[:, 0], 0)

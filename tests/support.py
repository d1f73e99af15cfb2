"""Generated clips, and comparisons that do not rely on the code under test."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
from scipy.spatial.transform import Rotation

import mocax

REPRESENTATIONS = ("quat", "6d", "axisangle", "rotmat", "euler")
CENTERINGS = ("world", "skeleton", "first")
ORDERS = ("XYZ", "YZX", "ZXY", "XZY", "YXZ", "ZYX")
FRAMES = 24
KEY = jax.random.key(0)


def tumbling_bvh(seed=0, frames=FRAMES):
    """A lopsided actor with mixed Euler orders, whose joints wander through large rotations."""
    random = np.random.default_rng(seed)
    walk = mocax.samples.walk(frames, representation="euler", dtype=np.float64)
    rig = walk.skeleton
    rig = rig.replace(
        offsets=rig.offsets + random.normal(0, 0.003, rig.offsets.shape),
        end_site_offsets=rig.end_site_offsets + random.normal(0, 0.003, (5, 3)),
        euler_orders=[ORDERS[joint % 6] for joint in range(rig.num_joints)],
    )
    angles = random.uniform(-3, 3, (1, rig.num_joints, 3))
    angles = angles + random.normal(0, 0.1, walk.joint_rot.shape).cumsum(axis=0)
    moved = walk.root_pos + np.array([0.7, 0, -0.4])
    return walk.replace(root_pos=moved, joint_rot=angles, skeleton=rig).to_bvh()


def tumbling(representation="quat", seed=0, frames=FRAMES, **options):
    return _tumbling(representation, seed, frames, jax.config.jax_enable_x64, **options)


@functools.cache
def _tumbling(representation, seed, frames, is_x64, **options):
    bvh = tumbling_bvh(seed, frames)
    return mocax.MotionArrays.from_bvh(bvh, representation, **options)


def with_every_stream(representation="quat", seed=0, frames=FRAMES, centering="world"):
    options = {"include_positions": True, "position_centering": centering}
    clip = tumbling(representation, seed, frames, **options)
    nodes = tumbling(representation, seed, frames, position_space="node", **options).node_pos
    return clip.replace(node_pos=nodes)


def with_sliding_joints(clip, seed=0):
    shape = (clip.frame_count, *clip.skeleton.offsets.shape)
    slide = np.random.default_rng(seed).normal(0, 0.01, shape)
    return clip.replace(joint_trans=(clip.skeleton.offsets + slide).astype(clip.root_pos.dtype))


def uninferred(clip, **changes):
    """`clip` with nothing worked out about its rig."""
    blank = dict.fromkeys(["world_up", "lateral_axis", "reflections", "body_parts", "feet"])
    return clip.replace(skeleton=clip.skeleton.replace(lr_pairs=(), **blank | changes))


def anonymous(clip):
    names = [f"Bone.{joint:03}" for joint in range(clip.skeleton.num_joints)]
    return uninferred(clip, joint_names=names)


def tipped(clip, turn, lift=(0, 0, 0)):
    """The same rig, with its motion turned in the world."""
    quats = np.array(clip.joint_rot)
    quats[:, 0] = mocax.rotations.quat_multiply(turn.as_quat(scalar_first=True), quats[:, 0])
    return clip.replace(root_pos=turn.apply(np.array(clip.root_pos)) + lift, joint_rot=quats)


def positions_by_name(clip, names):
    return mocax.forward_kinematics(clip)[:, [clip.skeleton.joint_names.index(x) for x in names]]


def bend_axis(clip, joint):
    """The mean axis about which a knee or an elbow is bent, in its parent's frame."""
    rig = clip.skeleton
    below = rig.bone_offsets[np.equal(rig.bone_parents, joint)]
    lower = matrices_of(clip)[:, joint] @ below[np.linalg.norm(below, axis=1).argmax()]
    axis = np.cross(rig.offsets[joint], lower).mean(axis=0)
    return axis / np.linalg.norm(axis)


def bare(clip):
    """`clip` as someone would build it from arrays alone."""
    return clip.replace(skeleton=None, representation=None)


def padded(clip, capacity, fill=np.nan):
    def pad(array):
        widths = [(0, capacity - clip.frame_count)] + [(0, 0)] * (array.ndim - 1)
        return np.pad(array, widths, constant_values=fill)

    return clip.map_frames(pad, length=clip.length)


def matrices(rotations, representation, orders=None):
    """(F, J, 3, 3) by SciPy. 6D and matrices are taken as they are, not repaired."""
    values = np.asarray(rotations).astype(np.float64)
    if representation == "rotmat":
        return values.reshape(*values.shape[:-1], 3, 3)
    if representation == "6d":
        x, y = values[..., :3], values[..., 3:]
        return np.stack([x, y, np.cross(x, y)], axis=-1)
    decode = {
        "quat": lambda joint, x: Rotation.from_quat(x, scalar_first=True),
        "axisangle": lambda joint, x: Rotation.from_rotvec(x),
        "euler": lambda joint, x: Rotation.from_euler(orders[joint], x),
    }[representation]
    return np.stack([decode(j, values[:, j]).as_matrix() for j in range(values.shape[1])], axis=1)


def matrices_of(clip):
    return matrices(clip.joint_rot, clip.representation, clip.skeleton.euler_orders)


def body_height(clip):
    """The median over frames of the body's longest extent."""
    points = clip.node_pos if clip.node_pos is not None else clip.joint_pos
    points = mocax.forward_kinematics(mocax.trim(clip)) if points is None else points
    return float(np.median(np.ptp(np.asarray(points, np.float64), axis=1).max(axis=-1)))


def to_peer(clip):
    # Here, so that the core tests also run where the peer cannot be installed.
    import pybvh_ml

    streams = mocax.trim(clip).streams
    return pybvh_ml.MotionArrays(**streams, position_centering=clip.position_centering)


def assert_close(actual, expected, tolerance):
    actual, expected = (np.asarray(x).astype(np.float64) for x in (actual, expected))
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max(initial=0) <= tolerance


def assert_same_motion(clip, expected, tolerance=1e-5):
    """The real frames agree: rotations as rotations, and positions relative to body height."""
    clip = mocax.trim(clip)
    if isinstance(expected, mocax.MotionArrays):
        expected = mocax.trim(expected)
    assert clip.present_streams == expected.present_streams
    for name, stream in clip.streams.items():
        if name == "joint_rot":
            theirs = matrices(expected.joint_rot, clip.representation, clip.skeleton.euler_orders)
            assert_close(matrices_of(clip), theirs, tolerance)
        else:
            assert_close(stream, getattr(expected, name), tolerance * body_height(clip))


def assert_same_leaves(actual, expected, tolerance=1e-5):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    jax.tree.map(lambda a, b: assert_close(a, b, tolerance), actual, expected)


def assert_all_nan(clip):
    assert all(np.isnan(stream).all() for stream in clip.streams.values())
    assert 1 <= clip.length <= clip.frame_count


def reflected(positions, pairs, lateral_axis):
    order = np.arange(positions.shape[1])
    for left, right in pairs:
        order[[left, right]] = right, left
    flip = np.where(np.arange(3) == "xyz".index(lateral_axis[1]), -1, 1)
    return np.asarray(positions)[:, order] * flip


def equations(jaxpr):
    """Every equation that a CPU runs, those of nested jaxprs included."""
    for equation in jaxpr.eqns:
        yield equation
        inner = equation.params
        if platforms := inner.get("branches_platforms"):
            inner = inner["branches"][platforms.index(("cpu",))]
        for value in jax.tree.leaves(inner):
            if hasattr(value, "eqns"):
                yield from equations(value)


def primitives(fn, *args, **kwargs):
    return [eq.primitive.name for eq in equations(jax.make_jaxpr(fn)(*args, **kwargs))]


def conversions(fn, clip):
    """How often `fn` widens the rotations of a bfloat16 `clip`, to compute with them.

    Each step would do that, and round its result, unless it is fused with its neighbours.
    """
    narrow = clip.replace(joint_rot=clip.joint_rot.astype(jax.numpy.bfloat16))
    return sum(
        x.primitive.name == "convert_element_type" and x.invars[0].aval.dtype.name == "bfloat16"
        for x in equations(jax.make_jaxpr(fn)(narrow))
    )


def run_script(name, *arguments, devices=None):
    """What one of this folder's scripts prints, in a process with that many CPU `devices`."""
    # Sharding is decided before LLVM runs, so its optimisations would only cost time.
    settings = {"XLA_FLAGS": f"{os.environ['XLA_FLAGS']} --xla_backend_optimization_level=0"}
    if devices:
        settings |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, Path(__file__).with_name(name), *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, timeout=500
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def world(clip):
    """The joint positions that a clip carries, in the world's frame."""
    root = np.asarray(clip.root_pos)[:, None]
    origins = {"world": 0, "skeleton": root, "first": root[:1] * (1, 0, 1)}
    return np.asarray(clip.joint_pos) + origins[clip.position_centering]


def assert_consistent(clip):
    """Its positions are those of its rotations and bones."""
    clip = jax.device_get(clip)
    assert_close(world(clip), mocax.forward_kinematics(clip), 1e-5)
    if clip.node_pos is not None:
        nodes = mocax.forward_kinematics(clip, position_space="node")
        assert_close(clip.node_pos - clip.node_pos[:, :1], nodes - nodes[:, :1], 1e-5)
        assert_close(clip.node_pos[:, 0], clip.joint_pos[:, 0], 1e-5)

"""Deterministic results agree with pybvh-ml: to 1e-9 under x64, and to 1e-5 in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pybvh
import pybvh_ml
import pytest
from support import (
    CENTERINGS,
    REPRESENTATIONS,
    assert_close,
    assert_same_motion,
    body_height,
    tumbling_bvh,
)

import mocax

# Files that pybvh reads and pairs correctly, and whose joints share one lateral axis.
REAL = {
    "cmu": [f"actions/{name}.bvh" for name in ("02_01", "05_02", "16_01", "14_02_part1")],
    "z_up_mixed_orders": ["bvh/pybvh_test1.bvh"],
}


@pytest.fixture(
    scope="module",
    params=["generated", *(pytest.param(x, marks=pytest.mark.exhaustive) for x in REAL)],
)
def bvhs(request):
    if request.param == "generated":
        return [tumbling_bvh(frames=57)]
    folder = request.getfixturevalue("mocap")
    return [pybvh.read_bvh_file(folder / name)[:57] for name in REAL[request.param]]


def both(bvh, representation, **options):
    """The same clip from each library, with positions in both spaces."""

    def extract(library, name):
        joints, nodes = (
            library.MotionArrays.from_bvh(
                bvh, name, include_positions=True, position_space=space, **options
            )
            for space in ("joint", "node")
        )
        return joints.replace(node_pos=nodes.node_pos)

    if representation == "rotmat":
        # pybvh-ml reaches matrices only by conversion.
        theirs = pybvh_ml.convert_arrays(extract(pybvh_ml, "quat"), "quat", "rotmat")
        return extract(mocax, "rotmat"), theirs
    return extract(mocax, representation), extract(pybvh_ml, representation)


def run_both(bvh, name, ours, theirs, representation, **kwargs):
    """mocax takes the rig from the clip, where pybvh-ml is told."""
    told = {"representation": representation, "euler_orders": bvh.euler_orders} | {
        "rotate_vertical": {"up_axis": bvh.world_up},
        "mirror": {
            "lr_joint_pairs": pybvh_ml.get_lr_pairs(bvh),
            "lr_node_pairs": pybvh_ml.get_node_lr_pairs(bvh),
            "lateral_axis": "+x",
        },
    }.get(name, {})
    return getattr(mocax, name)(ours, **kwargs), getattr(pybvh_ml, name)(theirs, **told | kwargs)


@pytest.mark.parametrize(
    "representation", [pytest.param("euler", marks=pytest.mark.exhaustive), None]
)
def test_deterministic_steps_on_each_rig(bvhs, representation, tolerance):
    assert_steps_agree(bvhs, representation, tolerance)


@pytest.mark.parametrize(
    "representation",
    [
        "quat",
        pytest.param("axisangle", marks=pytest.mark.exhaustive),
        pytest.param("rotmat", marks=pytest.mark.exhaustive),
        pytest.param("6d", marks=[pytest.mark.optimised, pytest.mark.exhaustive]),
    ],
)
def test_deterministic_steps_in_the_other_representations(representation, tolerance):
    assert_steps_agree([tumbling_bvh(frames=57)], representation, tolerance)


def assert_steps_agree(bvhs, representation, tolerance):
    steps = [
        ("rotate_vertical", {"angle": 2.4}),
        ("rotate_vertical", {"angle": -400, "degrees": True}),
        ("mirror", {}),
        ("speed_perturbation_arrays", {"factor": 1.2}),
    ]
    for bvh, centering in zip(bvhs * 3, sorted(CENTERINGS * len(bvhs)), strict=True):
        clips = both(bvh, representation, position_centering=centering)
        assert_same_motion(*clips, tolerance)
        for name, kwargs in steps:
            assert_same_motion(*run_both(bvh, name, *clips, representation, **kwargs), tolerance)


@pytest.mark.parametrize(
    ("name", "kwargs"),
    [
        ("speed_perturbation_arrays", {"factor": 0.37}),
        ("speed_perturbation_arrays", {"factor": 100}),
        ("rotate_vertical", {"angle": 1, "up_axis": "-z"}),
        ("mirror", {"lateral_axis": "-z"}),
    ],
)
def test_extreme_speeds_and_other_axes(name, kwargs, tolerance):
    bvh = tumbling_bvh(frames=57)
    ours, theirs = both(bvh, "quat")
    if name == "mirror":
        # pybvh-ml flips the given axis in every joint, which is right for such a rig alone.
        ours = ours.replace(skeleton=ours.skeleton.replace(lateral_axis="+z", reflections=None))
    assert_same_motion(*run_both(bvh, name, ours, theirs, "quat", **kwargs), tolerance)


def test_conversion(bvhs, tolerance):
    for bvh in bvhs:
        for source in REPRESENTATIONS:
            ours, theirs = both(bvh, source)
            for target in REPRESENTATIONS:
                expected = pybvh_ml.convert_arrays(theirs, source, target, bvh.euler_orders)
                assert_same_motion(mocax.convert_arrays(ours, source, target), expected, tolerance)


@pytest.mark.parametrize("space", ["joint", "node"])
def test_forward_kinematics(bvhs, space, tolerance):
    for bvh in bvhs:
        clip = mocax.MotionArrays.from_bvh(bvh, "6d")
        expected = bvh.joint_positions() if space == "joint" else bvh.node_positions()
        for leaves in (clip, jax.tree.map(jnp.asarray, clip)):
            out = mocax.forward_kinematics(leaves, position_space=space)
            assert_close(out, expected, tolerance * body_height(clip))


@pytest.mark.parametrize("centering", CENTERINGS)
def test_the_refresh_after_rotation_noise(bvhs, centering, tolerance):
    bvh = bvhs[0]
    clip, _ = both(bvh, "euler", position_centering=centering)
    noisy = mocax.add_joint_rotation_noise(clip, sigma=0.3, key=jax.random.key(0))
    moved = noisy.to_bvh()
    limit = tolerance * body_height(clip)
    assert_close(noisy.joint_pos, moved.joint_positions(centered=centering), limit)
    assert_close(noisy.node_pos, moved.node_positions(centered=centering), limit)


@pytest.mark.parametrize("center_root", [True, False])
def test_packing(bvhs, center_root, x64):
    ours, theirs = both(bvhs[0], "6d")
    expected = pybvh_ml.pack_to_flat(theirs, center_root)
    assert_close(mocax.pack_to_flat(ours, center_root), expected, 1e-9)


def test_skeleton_info(bvhs):
    for bvh in bvhs:
        expected = pybvh_ml.get_skeleton_info(bvh, include_partitions=True)
        info = mocax.get_skeleton_info(bvh, include_partitions=True)
        assert {key: info[key] for key in expected} == expected
        rebuilt = mocax.build_fk_topology(expected)
        assert rebuilt == mocax.MotionArrays.from_bvh(bvh, dtype=np.float64).skeleton

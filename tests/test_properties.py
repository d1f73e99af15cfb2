"""Seeded property tests."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from support import (
    CENTERINGS,
    ORDERS,
    REPRESENTATIONS,
    assert_close,
    assert_same_leaves,
    assert_same_motion,
    matrices,
    padded,
    reflected,
    tumbling,
    with_every_stream,
)

import mocax
from mocax.skeleton.skeleton import parents_of_nodes

seeds = st.integers(0, 2**31 - 1)
angles = st.floats(-10, 10)
representations = st.sampled_from(REPRESENTATIONS)


@st.composite
def clips(draw):
    """Any length at one capacity, so that all examples share their compilations."""
    clip = with_every_stream(draw(representations), draw(seeds), draw(st.integers(1, 12)))
    return padded(clip, 12)


def bone_lengths(clip):
    parents = parents_of_nodes(clip.skeleton)[1:]
    nodes = np.asarray(mocax.trim(clip).node_pos)
    return np.linalg.norm(nodes[:, 1:] - nodes[:, parents], axis=-1)


@given(clips())
def test_mirroring_twice_is_the_identity(clip):
    twice = mocax.mirror(mocax.mirror(clip))
    assert_same_motion(twice, clip)
    assert twice.skeleton == clip.skeleton


@given(clips())
def test_the_kinematics_of_a_mirror_are_the_reflection(clip):
    nodes = mocax.forward_kinematics(mocax.trim(mocax.mirror(clip)), position_space="node")
    expected = reflected(mocax.trim(clip).node_pos, mocax.get_node_lr_pairs(clip.skeleton), "+x")
    assert_close(nodes, expected, 1e-5)


@given(clips(), angles, angles)
def test_yaws_add(clip, first, second):
    in_turn = mocax.rotate_vertical(mocax.rotate_vertical(clip, angle=first), angle=second)
    assert_same_motion(in_turn, mocax.rotate_vertical(clip, angle=first + second))


@given(clips(), angles, st.floats(0, 2), seeds)
@pytest.mark.exhaustive
def test_bone_lengths_hold(clip, angle, sigma, seed):
    out = mocax.rotate_vertical(clip, angle=angle)
    out = mocax.add_joint_rotation_noise(out, sigma=sigma, key=jax.random.key(seed))
    out = mocax.add_root_position_noise(out, sigma=sigma, key=jax.random.key(seed))
    assert_close(bone_lengths(out), bone_lengths(clip), 1e-5)


@given(clips(), representations)
def test_conversion_round_trips(clip, other):
    there = mocax.convert_arrays(clip, to_repr=other)
    assert_same_motion(mocax.convert_arrays(there, to_repr=clip.representation), clip)


@given(
    array_shapes(min_dims=0, max_dims=3, max_side=3).flatmap(
        lambda shape: arrays(np.float64, (*shape, 1, 3), elements=angles)
    ),
    st.sampled_from(ORDERS),
    representations,
)
def test_euler_angles_round_trip_in_any_batch_shape(euler, order, other):
    there = mocax.convert_rotations(euler, "euler", other, order)
    back = mocax.convert_rotations(there, other, "euler", order)
    assert back.shape == euler.shape
    assert_close(*(matrices(x.reshape(-1, 1, 3), "euler", [order]) for x in (back, euler)), 1e-9)


@given(representations, seeds, st.sampled_from(CENTERINGS))
def test_pybvh_round_trips(representation, seed, centering):
    options = {"include_positions": True, "position_centering": centering}
    clip = tumbling(representation, seed, **options)
    back = mocax.MotionArrays.from_bvh(clip.to_bvh(), representation, **options)
    assert_same_motion(back, clip)
    assert back.skeleton == clip.skeleton


@given(st.lists(st.tuples(seeds, st.integers(1, 9)), min_size=1, max_size=4))
def test_stacking_round_trips(specs):
    originals = [tumbling("6d", seed, frames) for seed, frames in specs]
    assert_same_leaves(mocax.unstack(mocax.stack(originals, 9)), originals, 0)

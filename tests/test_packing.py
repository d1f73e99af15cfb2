"""Packers, descriptors and unpackers."""

import itertools

import jax
import numpy as np
import pybvh_ml
import pytest
from support import (
    CENTERINGS,
    REPRESENTATIONS,
    assert_close,
    padded,
    to_peer,
    tumbling,
    with_every_stream,
    with_sliding_joints,
)

import mocax
from mocax.features.layouts import HUMANML3D, VOCABULARY

LAYOUTS = ("flat", "ctv", "tvc")
PEER_STREAMS = [
    ("root_pos", "joint_rot"),
    ("joint_rot",),
    ("root_pos",),
    ("joint_pos",),
    ("joint_rot", "root_pos", "joint_pos"),
    ("joint_acc", "joint_vel", "joint_pos"),
    ("root_pos", "node_pos", "node_vel", "node_acc"),
]
# HumanML3D's streams need its rig, and have tests of their own.
OF_ANY_RIG = {name: stream for name, stream in VOCABULARY.items() if name not in HUMANML3D}
JOINT_STREAMS = tuple(name for name, stream in OF_ANY_RIG.items() if stream.space != "node")
NODE_STREAMS = tuple(name for name, stream in OF_ANY_RIG.items() if stream.space != "joint")


def pack(module, layout, *args, **kwargs):
    return getattr(module, f"pack_to_{layout}")(*args, **kwargs)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("centering", CENTERINGS)
def test_packers_equal_the_peers(layout, centering, tolerance):
    clip = with_every_stream("6d", centering=centering)
    for streams, center_root in itertools.product(PEER_STREAMS, (True, False)):
        ours = pack(mocax, layout, clip, center_root, streams=streams)
        assert_close(
            ours, pack(pybvh_ml, layout, to_peer(clip), center_root, streams=streams), tolerance
        )


@pytest.mark.parametrize("representation", REPRESENTATIONS)
def test_descriptors_equal_the_peers(representation):
    for streams in PEER_STREAMS:
        options = {"representation": representation, "streams": streams, "num_nodes": 26}
        ours, theirs = (x.describe_features(21, **options) for x in (mocax, pybvh_ml))
        assert (ours.ranges, ours.total_dim) == (theirs.ranges, theirs.total_dim)
        ours, theirs = (x.describe_graph_features(21, **options) for x in (mocax, pybvh_ml))
        assert vars(theirs).items() <= vars(ours).items()
        assert ours.shape(7, "tvc") == theirs.shape(7, "tvc")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "streams",
    [*PEER_STREAMS, JOINT_STREAMS, NODE_STREAMS, JOINT_STREAMS[::-1], ("foot_contact",)],
    ids=lambda streams: f"{len(streams)}_from_{streams[0]}",
)
def test_unpacking_inverts_any_streams_and_the_descriptor_fits(layout, streams):
    clip = with_sliding_joints(with_every_stream("quat"))
    spec = mocax.FeatureSpec(streams, layout)
    tensor, where, expected = spec(clip)[0], spec.describe(clip), spec.derive(clip)
    assert tensor.shape == ((24, where.total_dim) if layout == "flat" else where.shape(24, layout))
    unpack = getattr(mocax, f"unpack_from_{layout}")
    rig = {"skeleton": clip.skeleton} if "foot_contact" in streams else {}
    for data, index in ((tensor, ...), (np.stack([0 * tensor, tensor]), 1)):
        unpacked = unpack(data, streams=streams, representation="quat", **rig)
        assert tuple(unpacked) == streams
        for name in streams:
            np.testing.assert_array_equal(unpacked[name][index], expected[name])


def test_the_default_streams_unpack_to_a_clip():
    clip = tumbling("6d")
    streams = mocax.unpack_from_ctv(mocax.pack_to_ctv(clip, center_root=False))
    assert clip.replace(**streams) == clip


def test_a_tensor_that_does_not_fit_or_is_ambiguous_is_refused():
    flat = mocax.pack_to_flat(tumbling("6d"))
    with pytest.raises(ValueError, match="representation="):
        mocax.unpack_from_flat(flat)
    with pytest.raises(ValueError, match="does not fit"):
        mocax.unpack_from_flat(flat, representation="quat")
    with pytest.raises(ValueError, match="too few axes"):
        mocax.unpack_from_ctv(flat)
    with pytest.raises(ValueError, match="skeleton="):
        mocax.unpack_from_flat(flat, streams=["foot_contact"])


@pytest.mark.parametrize(
    ("streams", "edges", "shift"),
    [
        (("joint_pos",), "edges", 0),
        (("node_pos",), "node_edges", 0),
        (("root_pos", "joint_pos"), "edges", 1),
    ],
)
def test_which_edges_index_which_packing(streams, edges, shift):
    clip = tumbling()
    rig, tvc = clip.skeleton, mocax.pack_to_tvc(clip, streams=streams)
    children, parents = np.transpose(mocax.get_skeleton_info(rig)[edges])
    assert tvc.shape[1] == len(children) + 1 + shift
    assert mocax.FeatureSpec(streams, "tvc").describe(clip).first_vertex == shift
    offsets = rig.offsets if edges == "edges" else rig.bone_offsets[np.array(rig.node_bones)]
    lengths = np.linalg.norm(tvc[:, children + shift] - tvc[:, parents + shift], axis=-1)
    assert_close(lengths, np.tile(np.linalg.norm(offsets[children], axis=-1), (24, 1)), 1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_jitted_batch_packs_like_its_clips_with_zero_padding(layout):
    clips = [tumbling("6d", seed, frames) for seed, frames in enumerate((24, 9))]
    batch = jax.tree.map(lambda *x: np.stack(x), *(padded(clip, 30) for clip in clips))
    packed = jax.jit(jax.vmap(lambda clip: pack(mocax, layout, clip)))(batch)
    for row, clip in zip(packed, clips, strict=True):
        widths = [(0, 0)] * row.ndim
        widths[layout == "ctv"] = (0, 30 - clip.frame_count)
        assert_close(row, np.pad(pack(mocax, layout, clip), widths), 1e-6)


@pytest.mark.parametrize(
    ("streams", "message"),
    [
        ([], "at least one"),
        (["joint_pos", "joint_pos"], "twice"),
        (["joint_velocity"], "one of"),
        (["joint_rot", "node_pos"], "separately"),
        (["joint_trans"], "no joint_trans"),
    ],
)
def test_bad_streams_are_refused(streams, message):
    with pytest.raises(ValueError, match=message):
        mocax.pack_to_flat(tumbling(), streams=streams)

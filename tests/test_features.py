"""Derived streams, and `FeatureSpec`."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import (
    CENTERINGS,
    KEY,
    assert_close,
    assert_same_leaves,
    equations,
    padded,
    tipped,
    tumbling,
    with_every_stream,
)

import mocax
from mocax.features.framing import TEMPORAL

GCN = ("joint_pos", "joint_bone", "joint_vel", "joint_bone_vel")
MANY = ("root_pos", "joint_rot", "joint_acc", *GCN, *mocax.FRAME_VECTOR)
UPS = {"+z": ("x", 90), "-y": ("x", 180), "+x": ("z", -90), "-z": ("x", -90)}


def derive(clip, *streams, **options):
    return mocax.FeatureSpec(streams, center_root=False, **options).derive(clip).values()


def with_up(clip, up):
    turned = tipped(clip, Rotation.from_euler(*UPS[up], degrees=True))
    return turned.replace(skeleton=clip.skeleton.replace(world_up=up, lateral_axis=None))


def backward(values, order):
    return np.concatenate([np.zeros_like(values[:order]), np.diff(values, order, axis=0)])


@pytest.mark.parametrize("space", ["joint", "node"])
def test_differences_come_from_kinematics_and_have_no_spike_at_the_end(space):
    clip = tumbling()
    world = mocax.forward_kinematics(clip, position_space=space)
    streams = derive(padded(clip, 30), *(f"{space}_{kind}" for kind in ("pos", "vel", "acc")))
    for order, stream in enumerate(streams):
        assert_close(stream[:24], backward(world, order), 1e-5)
        assert not stream[24:].any()


def test_the_four_streams_of_an_ensemble():
    clip = tumbling()
    joints, bones, motion, bone_motion = derive(clip, *GCN)
    assert_close(bones, joints - joints[:, [0, *clip.skeleton.parents[1:]]], 1e-6)
    assert_close(motion, backward(joints, 1), 1e-6)
    assert_close(bone_motion, backward(bones, 1), 1e-6)


@pytest.mark.parametrize("carried", CENTERINGS)
@pytest.mark.parametrize("wanted", CENTERINGS)
def test_positions_can_be_had_in_any_frame_from_any_stream(carried, wanted):
    expected = with_every_stream(centering=wanted).joint_pos
    clip = with_every_stream(centering=carried)
    for dropped in (["joint_rot"], ["joint_rot", "joint_pos"], ["joint_pos", "node_pos"]):
        source = clip.replace(**dict.fromkeys(dropped))
        assert_close(*derive(source, "joint_pos", position_centering=wanted), expected, 1e-5)


@pytest.mark.parametrize("frames", [1, 2])
def test_the_shortest_clips_have_every_stream(frames):
    tensor, mask = mocax.FeatureSpec(MANY)(mocax.samples.walk(frames))
    assert np.isfinite(tensor).all()
    assert mask.tolist() == [True] * frames


def test_root_channels_of_a_walk():
    turn, velocity, height = derive(mocax.samples.walk(100), "root_turn", "root_vel", "root_height")
    assert abs(turn.mean()) < 1e-3
    assert_close(velocity.mean(axis=0), [0, 0.68 * 1.75 * 0.9 / 30], 1e-3)
    assert_close(height[:, 0], mocax.samples.walk(100).root_pos[:, 1], 0)


@pytest.mark.parametrize("up", UPS)
def test_facing_streams_do_not_depend_on_the_up_axis_place_or_heading(up):
    clip, names = mocax.samples.walk(40), ("root_turn", "root_vel", "root_height", "foot_contact")
    moved = with_up(tipped(clip, Rotation.from_euler("y", 2.9), (3, 0, -5)), up)
    assert_same_leaves([*derive(moved, *names)], [*derive(clip, *names)], 1e-5)


@pytest.mark.parametrize("up", UPS)
def test_canonicalize_removes_the_origin_and_restore_puts_it_back(up):
    walk = mocax.samples.walk(40)
    clip = with_up(tipped(walk, Rotation.from_euler("y", 2.0), (3, 0, -5)), up)
    origin, canonical = mocax.find_origin(clip), mocax.canonicalize(clip)
    assert_same_leaves(mocax.find_origin(canonical), mocax.Origin(np.zeros(3), np.zeros(())))
    unmoved = mocax.canonicalize(with_up(walk, up))
    assert_close(mocax.forward_kinematics(canonical), mocax.forward_kinematics(unmoved), 1e-5)
    restored = mocax.restore_origin(canonical, origin=origin)
    assert_close(mocax.forward_kinematics(restored), mocax.forward_kinematics(clip), 1e-5)


@pytest.mark.parametrize(("up", "forward"), [("+y", (0, 0, 1)), ("+z", (0, -1, 0))])
def test_a_canonical_walk_goes_forward(up, forward):
    clip = tipped(mocax.samples.walk(100), Rotation.from_euler("y", -2.5))
    path = mocax.canonicalize(clip if up == "+y" else with_up(clip, up)).root_pos
    travel = path[-1] - path[0]
    assert travel @ forward > 0.99 * np.linalg.norm(travel)


@pytest.mark.parametrize("temporal", TEMPORAL)
@pytest.mark.parametrize("frames", [7, 24])
def test_a_spec_gives_its_length_and_shows_the_frames_that_it_names(temporal, frames):
    clip = padded(with_every_stream("6d", frames=frames, centering="first"), 24)
    streams = ("root_pos", "joint_rot", "joint_pos")
    spec = mocax.FeatureSpec(streams, "ctv", num_frames=10, temporal=temporal, center_root=False)
    (tensor, mask), shown = spec(clip, key=KEY), spec.frames(clip, key=KEY)
    fills = temporal in ("interpolate", "segments", "segments_test")
    assert mask.tolist() == [fills or frame < frames for frame in range(10)]
    assert_close(tensor, mocax.pack_to_ctv(shown, False, streams=streams), 1e-5)


def test_velocities_are_taken_before_segments_are_sampled():
    clip = mocax.samples.walk(90)
    spec = mocax.FeatureSpec(["joint_vel", "foot_contact"], num_frames=8, temporal="segments")
    frames = np.asarray(spec.frames(clip, key=KEY).source_frame).astype(int)
    assert_close(
        spec(clip, key=KEY)[0], mocax.pack_to_flat(clip, streams=spec.streams)[frames], 1e-6
    )


def test_a_crop_is_centred_on_its_own_first_frame():
    spec = mocax.FeatureSpec(["root_pos", "joint_pos"], num_frames=10, temporal="crop")
    root, joints = spec.derive(mocax.samples.walk()).values()
    assert not root[0].any()
    assert_close(joints[:, 0], root, 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": "vtc"}, "layout"),
        ({"temporal": "crop"}, "num_frames"),
        ({"temporal": "stretch", "num_frames": 4}, "temporal"),
        ({"num_frames": 0}, "num_frames"),
        ({"contact_speed": np.nan}, "contact_speed"),
        ({"position_centering": "root"}, "position_centering"),
    ],
)
def test_a_bad_spec_is_refused_when_built(options, message):
    with pytest.raises(ValueError, match=message):
        mocax.FeatureSpec(**options)


def test_what_a_spec_lacks_is_named():
    clip = tumbling()
    with pytest.raises(ValueError, match="key"):
        mocax.FeatureSpec(num_frames=4, temporal="segments")(clip)
    with pytest.raises(ValueError, match="vmap"):
        mocax.FeatureSpec()(mocax.stack([clip]))
    with pytest.raises(ValueError, match="skeleton"):
        derive(clip.replace(skeleton=None), "joint_vel")
    with pytest.raises(ValueError, match="up_axis="):
        derive(clip.replace(skeleton=clip.skeleton.replace(world_up=None)), "root_vel")


@pytest.mark.parametrize(
    "temporal", [pytest.param("pad", marks=pytest.mark.optimised), "interpolate", "segments"]
)
@pytest.mark.exhaustive
def test_a_compiled_batch_matches_its_clips_whatever_the_padding(temporal):
    spec = mocax.FeatureSpec(MANY, "tvc", num_frames=16, temporal=temporal)
    clips = [padded(mocax.samples.walk(n, representation="6d"), 32) for n in (30, 9, 17)]
    tensors, masks = spec.batch(jax.tree.map(lambda *x: np.stack(x), *clips), key=KEY)
    for i, (clip, key) in enumerate(zip(clips, jax.random.split(KEY, 3), strict=True)):
        alone = clip if spec.is_random else mocax.trim(clip)
        assert_same_leaves((tensors[i], masks[i]), spec(alone, key=key), 2e-5)


def test_map_batch_is_vmap_in_chunks():
    clips = [tumbling("6d", seed) for seed in range(3)]
    chunked = jax.jit(lambda batch: mocax.map_batch(mocax.forward_kinematics, batch, chunk_size=2))
    assert_close(chunked(mocax.stack(clips)), [*map(mocax.forward_kinematics, clips)], 1e-5)


def test_gradients_are_finite_and_ignore_padding():
    spec = mocax.FeatureSpec(MANY)
    gradient = jax.jit(jax.grad(lambda clip: jnp.sin(spec(clip)[0]).sum(), allow_int=True))
    clip = tumbling("6d")
    rest = np.broadcast_to(np.float32([1, 0, 0, 0, 1, 0]), clip.joint_rot.shape)
    for source in (clip, clip.replace(joint_rot=rest, root_pos=0 * clip.root_pos)):
        dirty, clean = (gradient(padded(source, 30, fill)).streams for fill in (np.nan, 0))
        chex.assert_tree_all_finite(dirty)
        chex.assert_trees_all_equal(dirty, clean)
        assert np.any(dirty["joint_rot"][:24])
        assert not np.any(dirty["joint_rot"][24:])


def test_half_types_stay_and_the_jaxpr_has_no_effects_or_matrix_product():
    clip = tumbling("6d", dtype=jnp.bfloat16)
    jaxpr = jax.make_jaxpr(mocax.FeatureSpec(MANY))(clip)
    assert jaxpr.out_avals[0].dtype == jnp.bfloat16
    assert not jaxpr.effects
    assert not {x.primitive.name for x in equations(jaxpr)} & {
        "dot_general",
        "conv_general_dilated",
    }


def test_no_intermediate_grows_faster_than_the_frames():
    def elements(frames):
        spec = mocax.FeatureSpec(MANY, num_frames=frames // 2, temporal="segments")
        jaxpr = jax.make_jaxpr(spec)(padded(tumbling("6d"), frames), key=KEY)
        vectors = jax.make_jaxpr(mocax.to_humanml3d)(np.zeros((frames, 22, 3), np.float32))
        steps = [*equations(jaxpr), *equations(vectors)]
        return sum(x.aval.size for step in steps for x in step.outvars)

    assert elements(20_000) < 10.1 * elements(2_000)

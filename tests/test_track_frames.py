"""A spatial track is packed in the frame of the streams beside it, and can be taken back."""

from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import CENTERINGS, KEY, assert_close, assert_same_leaves, padded

import mocax
from mocax import FeatureSpec, Normalizer

FRAMES, HAND, ELBOW, WRIST = 24, 12, 11, 20
TRACKS = ["track:ball", "track:forearm", "track:pelvis", "track:steps"]
# It passes a half turn, where an angle wraps.
HEADINGS = np.linspace(2.0, 4.5, FRAMES)
TEMPORAL = ["pad", "crop", "interpolate", "segments_test"]


def turns(quats):
    return Rotation.from_quat(np.array(quats, np.float64), scalar_first=True)


def holding(clip, hand=HAND):
    """With tracks that repeat what the body does, so that its streams can check them."""
    joints = mocax.forward_kinematics(clip)
    return (
        clip.with_track("ball", joints[:, hand], "point")
        .with_track("forearm", joints[:, hand] - joints[:, ELBOW], "vector")
        .with_track("pelvis", clip.joint_rot[:, 0], "rotation")
        .with_track("steps", np.diff(joints, axis=0, prepend=joints[:1]), "joint_velocity")
    )


def spinning(clip, shift=(3, 0, -2)):
    quats, spin = np.array(clip.joint_rot), Rotation.from_rotvec(np.outer(HEADINGS, [0, 1, 0]))
    quats[:, 0] = (spin * turns(quats[:, 0])).as_quat(scalar_first=True)
    return clip.replace(joint_rot=quats, root_pos=clip.root_pos + np.float32(shift))


def dancer(centering=None, shift=(3, 0, -2)):
    clip = holding(spinning(mocax.samples.walk(FRAMES), shift))
    if centering is None:
        return clip
    root = clip.root_pos[:, None]
    origin = {"world": 0, "skeleton": root, "first": root[:1] * np.float32([1, 0, 1])}[centering]
    joints = mocax.forward_kinematics(clip) - origin
    return clip.replace(joint_pos=joints, position_centering=centering)


def smpl_dancer():
    body = mocax.retarget(mocax.samples.walk(FRAMES, fps=20), to=mocax.ready_skeleton("smpl22"))
    return spinning(jax.device_get(body))


def with_z_up(clip, scale=1):
    """Positions alone, with the tracks, in another world."""
    tip = Rotation.from_rotvec([np.pi / 2, 0, 0])

    def tipped(vectors):
        return np.float32(scale * vectors @ tip.as_matrix().T)

    rig = clip.skeleton.replace(world_up="+z")
    out = mocax.from_keypoints(tipped(mocax.forward_kinematics(clip)), rig, fps=clip.fps)
    for name, track in clip.tracks.items():
        if track.kind == "rotation":
            values = np.float32((tip * turns(track.values)).as_quat(scalar_first=True))
        else:
            values = tipped(track.values)
        out = out.with_track(name, values, track.kind)
    return out


def assert_same_tracks(tracks, clip, tolerance=1e-5):
    for name, values in tracks.items():
        if name == "pelvis":
            assert (turns(values) * turns(clip.track(name)).inv()).magnitude().max() < tolerance
        else:
            assert_close(values, clip.track(name), tolerance)


def test_the_facing_frame_is_the_one_that_scipy_gives():
    random = np.random.default_rng(0)
    spin = Rotation.from_rotvec(np.outer(HEADINGS, [0, 1, 0]))
    still = mocax.samples.walk(FRAMES)
    path = np.float32(random.normal(size=(FRAMES, 3)))
    quats = np.tile(np.float32([1, 0, 0, 0]), (FRAMES, 21, 1))
    quats[:, 0] = spin.as_quat(scalar_first=True)
    ball, gaze = np.float32(random.normal(size=(2, FRAMES, 3)))
    box = Rotation.random(FRAMES, random_state=0)
    clip = (
        still.replace(root_pos=path, joint_rot=quats)
        .with_track("ball", ball, "point")
        .with_track("gaze", gaze, "vector")
        .with_track("box", np.float32(box.as_quat(scalar_first=True)), "rotation")
    )
    streams = FeatureSpec(["facing_rot", "track:ball", "track:gaze", "track:box"]).derive(clip)
    assert_close(streams["track:ball"], spin.inv().apply(ball - path * [1, 0, 1]), 1e-5)
    assert_close(streams["track:gaze"], spin.inv().apply(np.float64(gaze)), 1e-5)
    assert_close(turns(streams["track:box"]).as_matrix(), (spin.inv() * box).as_matrix(), 1e-5)


@pytest.mark.parametrize("temporal", TEMPORAL)
@pytest.mark.parametrize("centering", [None, *CENTERINGS])
def test_every_kind_agrees_with_the_facing_streams(centering, temporal):
    names = ["root_pos", "facing_pos", "facing_rot", "facing_vel", *TRACKS]
    streams = FeatureSpec(names, num_frames=10, temporal=temporal).derive(dancer(centering))
    pose, (x, y) = streams["facing_pos"], np.split(streams["facing_rot"][:, 0], 2, axis=1)
    assert_close(streams["track:ball"], pose[:, HAND], 1e-5)
    assert_close(streams["track:forearm"], pose[:, HAND] - pose[:, ELBOW], 1e-5)
    # Unlike a step for each of the clip's frames, a velocity follows the speed of play.
    speed = (FRAMES - 1) / 9 if temporal == "interpolate" else 1
    assert_close(streams["track:steps"][1:], speed * streams["facing_vel"][1:], 1e-5)
    assert_close(turns(streams["track:pelvis"]).as_matrix()[..., :2], np.stack([x, y], -1), 1e-5)


def test_the_numbers_do_not_depend_on_the_world_and_a_quaternion_never_flips():
    clip, spec = dancer(), FeatureSpec(["facing_pos", *TRACKS])
    for angle in (1.0, 3.0, -2.5):
        moved = mocax.translate(mocax.rotate_vertical(clip, angle=angle), x=2.0)
        assert_close(spec(moved)[0], spec(clip)[0], 1e-5)
    assert (spec.derive(clip)["track:pelvis"][:, 0] > 0.9).all()
    streams = spec.derive(with_z_up(clip))
    assert_close(streams["track:ball"], streams["facing_pos"][:, HAND], 1e-5)


@pytest.mark.parametrize("has_heading_track", [False, True])
def test_tracks_beside_humanml3d_have_its_heading_axes_and_unit(has_heading_track):
    clip = smpl_dancer()
    if has_heading_track:
        rows = mocax.to_humanml3d(mocax.forward_kinematics(clip))
        clip = jax.device_get(mocax.clip_from_humanml3d(rows))
        clip = mocax.convert_arrays(clip.replace(joint_pos=None), to_repr="quat")
        assert "humanml3d_heading" in clip.tracks
    clip, spec = holding(clip, WRIST), FeatureSpec(["humanml3d", *TRACKS])
    streams, other = spec.derive(clip), with_z_up(clip, scale=100)
    pose = streams["humanml3d_pos"]
    assert_close(streams["track:ball"], pose[:, WRIST - 1], 1e-5)
    assert_close(streams["track:forearm"], pose[:, WRIST - 1] - pose[:, ELBOW - 1], 1e-5)
    for name in TRACKS:
        assert_close(spec.derive(other)[name], streams[name], 1e-5)
    back = spec.unpack_tracks(spec(other)[0], other)
    assert_same_tracks({name: x[:-1] for name, x in back.items()}, other[:-1], 1e-3)


@pytest.mark.parametrize("center_root", [False, True])
@pytest.mark.parametrize("wanted", [None, *CENTERINGS])
@pytest.mark.parametrize("carried", [None, *CENTERINGS])
def test_a_point_follows_the_positions_or_else_the_root(carried, wanted, center_root):
    clip = dancer(carried)
    options = {"position_centering": wanted, "center_root": center_root}
    spec = FeatureSpec(
        ["root_pos", "joint_vel", *TRACKS], num_frames=10, temporal="crop", **options
    )
    shown, streams = clip[7:17], spec.derive(clip)
    assert_close(streams["track:ball"], shown.track("ball") - center_root * shown.root_pos[0], 1e-5)
    assert_same_tracks(spec.unpack_tracks(spec(clip)[0], clip), shown)
    spec = spec.replace(streams=["facing_pos", "root_pos", "joint_pos", *TRACKS])
    streams = spec.derive(clip)
    assert_close(streams["track:ball"], streams["joint_pos"][:, HAND], 1e-5)
    assert_same_tracks(spec.unpack_tracks(spec(clip)[0], clip), shown)


@pytest.mark.parametrize(
    ("streams", "frame"),
    [
        ([], "skeleton"),
        (["joint_rot"], "skeleton"),
        (["root_pos", "joint_rot"], "world"),
        (["facing_pos", "root_pos", "joint_pos"], "skeleton"),
        (["joint_rot", "facing_pos"], "facing"),
        (["root_pos", "facing_rot"], "facing"),
        (["root_vel", "joint_rot", "root_pos"], "world"),
        (["root_turn", "foot_contact"], "facing"),
        (["humanml3d", "facing_pos"], "facing"),
        (["humanml3d", "joint_rot"], "humanml3d"),
    ],
)
def test_the_order_of_the_streams_does_not_decide_the_frame(streams, frame):
    for names in (streams, streams[::-1]):
        assert FeatureSpec([*names, "track:ball"]).track_frame(dancer("skeleton")) == frame


@pytest.mark.parametrize("layout", ["flat", "ctv", "tvc", "ctvm"])
def test_unpacking_gives_the_world_back_from_the_tensor_alone(layout):
    clip, spec = dancer(), FeatureSpec(["facing_pos", *TRACKS], layout)
    blank = clip.replace(tracks=jax.tree.map(np.zeros_like, clip.tracks))
    assert_same_tracks(spec.unpack_tracks(spec(clip)[0], blank), clip)
    with pytest.raises(ValueError, match="pass the clip that was packed"):
        spec.unpack_tracks(spec(clip)[0], clip[:10])


def test_a_compiled_batch_unpacks_its_own_windows_and_pads_with_zero():
    batch = mocax.stack([dancer(), dancer()[:6]])
    spec = FeatureSpec(["facing_pos", *TRACKS], num_frames=8, temporal="random_crop")
    keys = jax.random.split(KEY)
    tensors = spec.batch(batch, key=keys)[0]
    back = jax.jit(jax.vmap(lambda x, y, z: spec.unpack_tracks(x, y, key=z)))(tensors, batch, keys)
    assert_same_tracks({k: x[0] for k, x in back.items()}, spec.frames(dancer(), key=keys[0]))
    assert_same_tracks({k: x[1, :6] for k, x in back.items()}, dancer()[:6])
    assert not any(x[1, 6:].any() for x in back.values())


def test_generated_frame_vectors_decode_along_with_their_object():
    clip, spec = dancer(), FeatureSpec([*mocax.FRAME_VECTOR, "track:ball"])
    tensor = spec(clip)[0]
    body = mocax.from_frame_vectors(tensor[:, :-3], clip.skeleton, fps=30)
    body = body.with_track("ball", np.zeros((FRAMES, 3), np.float32), "point")
    ball = spec.unpack_tracks(tensor, body)["ball"]
    assert_close(ball, mocax.forward_kinematics(body)[:, HAND], 1e-5)


@pytest.mark.parametrize("centering", CENTERINGS)
def test_each_person_of_a_scene_sees_the_object_from_their_own_place(centering):
    people = [dancer(centering), mocax.rotate_vertical(dancer(centering, (1, 0, 1)), angle=1.0)]
    scene = jax.device_get(mocax.Scene(mocax.stack(people)))
    streams = FeatureSpec(["facing_pos", *TRACKS]).derive(scene)
    assert_close(streams["track:ball"], streams["facing_pos"][:, :, HAND], 1e-5)
    streams = FeatureSpec(["root_pos", *TRACKS]).derive(scene)
    assert_close(streams["track:ball"], scene.track("ball") - people[0].root_pos[0], 1e-5)
    for body in ("facing_pos", "root_pos", "joint_pos"):
        spec = FeatureSpec([body, "track:ball", "track:steps"], "ctvm")
        assert_same_tracks(spec.unpack_tracks(spec(scene)[0], scene), scene)


def test_a_track_is_missing_with_the_heading_and_no_nan_reaches_a_gradient():
    clean, spec = dancer("world"), FeatureSpec(["facing_pos", *TRACKS], mask="entries")
    scores, ball = np.ones((FRAMES, 21), np.float32), np.array(clean.track("ball"))
    scores[8:14, clean.skeleton.joint_index("LeftUpLeg")], ball[3] = 0, np.nan
    clip = clean.with_track("confidence", scores).with_track("ball", ball, "point")
    tensor, known = spec(clip)
    assert not tensor[8:14].any()
    assert not known[8:14].any()
    assert not known[3, spec.describe(clip).slice("track:ball")].any()
    assert_close(tensor[known], spec(clean)[0][known], 1e-6)
    assert np.isnan(spec.unpack_tracks(tensor, clip)["ball"][8:14]).all()
    gradient = jax.jit(jax.grad(lambda x: spec(clip.replace(joint_pos=x))[0].sum()))(clip.joint_pos)
    assert np.isfinite(gradient).all()


def test_pipelines_and_datasets_pack_a_channel_in_the_same_frame():
    clip, spec = dancer(), FeatureSpec(["facing_pos", "track:ball"])
    pipeline = mocax.AugmentationPipeline([(mocax.rotate_vertical, 1, {"angle": 1.0})])
    dataset = mocax.MotionDataset.from_clips([clip.without_tracks()])
    dataset = dataset.transform("motion", lambda _: clip.track("ball"), "ball", kind="point")
    dataset = dataset.transform(pipeline).transform(spec)
    for tensor in (
        pipeline.pack(padded(clip, 32, fill=0), spec, key=KEY)[0],
        next(iter(dataset.stream(1, FRAMES)))["features"],
        dataset.resident().take([0], KEY, FRAMES)["features"],
        mocax.pack_to_flat(clip, streams=spec.streams),
    ):
        streams = spec.unpack(tensor, clip)
        assert_close(streams["track:ball"], streams["facing_pos"][..., HAND, :], 1e-5)


@pytest.mark.optimised
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("body", ["facing_pos", "humanml3d"])
def test_compiled_steps_and_packing_agree_with_numpy_whatever_a_tracks_dtype(body, dtype):
    clip = holding(smpl_dancer(), WRIST).with_track("gait", HEADINGS, "phase")
    clip = clip.replace(tracks=jax.tree.map(lambda x: x.astype(dtype), clip.tracks))
    spec = FeatureSpec([body, *TRACKS, "track:gait"])

    def there_and_back(clip):
        tensor = spec(clip)[0]
        first = spec.describe(clip)[TRACKS[0]][0]
        return tensor[:, first:], spec.unpack_tracks(tensor, clip)

    out = mocax.smooth_time(mocax.dropout_arrays(clip, drop_rate=0.3, key=KEY), sigma=1.0)
    assert all(x.values.dtype == dtype for x in out.tracks.values())
    assert_same_leaves(jax.jit(there_and_back)(out), there_and_back(jax.device_get(out)), 1e-5)


def test_statistics_record_the_frame_of_their_tracks(tmp_path):
    clip, spec = dancer(), FeatureSpec(["facing_pos", "track:ball"])
    fitted = Normalizer.fit(clip, spec)
    assert_close(fitted.mean[-3:], fitted.mean[3 * HAND : 3 * HAND + 3], 1e-5)
    fitted.save(tmp_path / "stats.npz")
    loaded = Normalizer.load(tmp_path / "stats.npz")
    assert loaded == fitted
    loaded.check(spec, clip)
    with pytest.raises(ValueError, match=r"in the 'facing' frame.*in the 'world' frame"):
        loaded.check(FeatureSpec(["joint_pos", "track:ball"]), clip)
    with pytest.raises(ValueError, match=r"shape \(66,\).*shape \(63,\)"):
        loaded.check(FeatureSpec(["facing_pos"]), clip)


@pytest.mark.parametrize(
    ("streams", "centering", "is_stale"),
    [
        (["facing_pos", "track:ball"], "world", True),
        (["facing_pos", "track:pelvis"], "world", True),
        (["root_pos", "track:ball"], "first", True),
        (["root_pos", "track:ball"], "world", False),
        (["root_pos", "track:forearm"], "first", False),
        (["joint_pos", "track:ball"], "skeleton", False),
        (["facing_pos", "track:heat"], "world", False),
    ],
)
def test_statistics_that_record_no_frame_are_refused_only_if_stale(streams, centering, is_stale):
    clip, spec = dancer(centering).with_track("heat", HEADINGS, "signal"), FeatureSpec(streams)
    assert Normalizer.load(Path(__file__).parent / "stored/normalizer_v1.npz").track_frame is None
    ones = np.ones(spec.describe(clip).total_dim)
    if not is_stale:
        Normalizer(ones, ones).check(spec, clip)
        return
    with pytest.raises(ValueError, match="Fit them again"):
        Normalizer(ones, ones).check(spec, clip)

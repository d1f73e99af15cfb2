"""Windows at any time: `Resident.at` and `Resident.duration`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp
from support import KEY, assert_close, assert_same_leaves, matrices, tumbling

import mocax
from mocax import AugmentationPipeline, FeatureSpec, Uniform
from mocax.augment.traits import BUILT_IN_STEPS, traits_of

FPS, LENGTHS = 30, (40, 64, 53)
ROWS = np.array([0, 1, 2, 1, 0, 2], np.int32)
KEYS = jax.random.split(KEY, len(ROWS))
SPEED = (mocax.speed_perturbation_arrays, {"factor": Uniform(0.7, 1.4)})
TURN = (mocax.rotate_vertical, {"angle": Uniform(-3, 3), "about": "body"})
NOISE = (mocax.add_joint_rotation_noise, {"sigma": 0.05, "correlation_frames": 8})


@functools.cache
def walks(**options):
    """Away from the origin and turned, so that a step that misplaces the start shows."""
    clips = (mocax.samples.walk(n, height=1.5 + n / 200, **options) for n in LENGTHS)
    origin = mocax.Origin(np.float32([2, 0, -1]), 0.7)
    return [mocax.restore_origin(clip, origin=origin) for clip in clips]


def resident_of(clips, *transforms):
    dataset = mocax.MotionDataset.from_clips(clips)
    for transform in transforms:
        is_steps = isinstance(transform, list)
        dataset = dataset.transform(AugmentationPipeline(transform) if is_steps else transform)
    return dataset.resident()


def standard(**options):
    return AugmentationPipeline.standard(walks()[0].skeleton, **options)


def rows_at(values, frames):
    """(B, T, ...) the `frames` of each row's (B, F, ...) `values`."""
    return np.asarray(values)[np.arange(len(frames))[:, None], frames]


def frames_of(lengths, share, count):
    """Whole frames from a `share` of the way through each clip: their time, and their numbers."""
    last = np.asarray(lengths)[:, None] - 1
    frames = np.round(share * last).astype(int) + np.arange(count)
    return np.float32(frames[:, 0] / FPS), np.minimum(frames, last)


def assert_pieces_of_the_whole(resident, tolerance):
    """Windows at the start, the middle and over the end show what `take` makes of whole clips."""
    whole = resident.take(ROWS, KEY).motion
    assert_close(resident.duration(ROWS, KEY), (np.asarray(whole.length) - 1) / FPS, 1e-6)
    for share in (0, 0.43, 0.97):
        seconds, frames = frames_of(whole.length, share, 4)
        window = resident.at(ROWS, seconds, KEY, 4).motion
        assert window.length.tolist() == [4] * len(ROWS)
        assert_same_leaves(*((x.mirrored, x.skeleton) for x in (window, whole)), 1e-6)
        assert window.tracks.keys() == whole.tracks.keys()
        assert_close(window.source_frame, rows_at(whole.source_frame, frames), 1e-4)
        for name, stream in window.streams.items():
            assert_close(stream, rows_at(whole.streams[name], frames), tolerance)


@pytest.mark.parametrize("representation", ["quat", "6d", "euler"])
def test_a_window_is_interpolated_as_scipy_does_and_held_beyond_the_ends(representation):
    clip = tumbling(representation, include_positions=True)
    resident, orders = resident_of([clip]), clip.skeleton.euler_orders
    stored = matrices(clip.joint_rot, representation, orders)
    for seconds in (-0.05, 0.3123, 0.71):
        window = resident.at(0, seconds, KEY, 5).motion
        times = np.clip(seconds * clip.fps + np.arange(5), 0, 23)
        curves = (Slerp(range(24), Rotation.from_matrix(x)) for x in stored.swapaxes(0, 1))
        expected = np.stack([curve(times).as_matrix() for curve in curves], axis=1)
        assert_close(matrices(window.joint_rot, representation, orders), expected, 1e-5)
        path = np.transpose([np.interp(times, range(24), x) for x in clip.root_pos.T])
        assert_close(window.root_pos, path, 1e-5)
        assert_close(window.joint_pos, mocax.forward_kinematics(jax.device_get(window)), 1e-5)


CUTS = [
    (mocax.random_crop, {"num_frames": 45}),
    (mocax.canonicalize, 0.5),
    (mocax.reverse_time, 0.5),
    TURN,
    (mocax.add_root_position_noise, {"sigma": 0.02}),
    (mocax.center_crop, {"num_frames": 41}),
    NOISE,
    (mocax.random_trim, {"unit": 6}),
    (mocax.pad, {"num_frames": 33}),
    (mocax.mirror, 0.5, {"about": "body"}),
]
IN_SPACE = [
    (mocax.scale_bones, {"keep_contacts": False}),
    (mocax.rotate_3d, {"x": Uniform(-0.3, 0.3), "about": "body"}),
    (mocax.scale, {"factor": Uniform(0.8, 1.2), "about": "body"}),
    (mocax.translate, {"x": Uniform(-1, 1)}),
    (mocax.restore_origin, {"origin": mocax.Origin(np.float32([1, 0, 2]), 0.3)}),
    (mocax.add_joint_rotation_noise, {"sigma": 0.05}),
    (mocax.add_root_position_noise, {"sigma": 0.05, "correlation_frames": 3}),
    SPEED,
]
OF_POINTS = [
    (mocax.scale_axes, {"x": Uniform(0.5, 2), "about": "body"}),
    (mocax.shear, {"xy": Uniform(-1, 1)}),
    (mocax.add_joint_position_noise, {"sigma": 0.02}),
    mocax.mask_body_parts,
    (mocax.mask_joints, {"rate": 0.2, "per_frame": False}),
]
IN_IMAGE = [
    (mocax.keypoints.rotate_2d, {"angle": Uniform(-1, 1)}),
    (mocax.keypoints.resize_image, {"size": (4, 3)}),
    mocax.keypoints.mask_outside_image,
    mocax.keypoints.normalize_to_image,
]
RETIMINGS = [
    (mocax.time_warp, {"strength": 0.6}),
    (mocax.shift_time, {"frames": Uniform(-9, 9), "edge": "reflect"}),
    (mocax.resample, {"num_frames": 50}),
    (mocax.random_crop_resize, {"fraction": Uniform(0.5, 1), "num_frames": 48}),
]


def test_cuts_move_the_start_and_the_noise_as_they_do_in_a_whole_clip():
    assert_pieces_of_the_whole(resident_of(walks(), CUTS[:4], CUTS[4:]), 2e-5)


def test_steps_in_space_and_white_noise_do_what_they_do_to_a_whole_clip():
    assert_pieces_of_the_whole(resident_of(walks(), IN_SPACE[:-1]), 2e-5)
    points = walks(representation=None, include_positions=True)
    assert_pieces_of_the_whole(resident_of(points, OF_POINTS), 2e-5)


def test_each_retiming_shows_the_moments_that_it_does_in_a_whole_clip():
    pairs = (mocax.one_of(RETIMINGS[:2]), mocax.one_of(RETIMINGS[2:]))
    for choice in pairs:
        _, records = choice.batch(mocax.stack(walks() * 2), key=KEY, return_params=True)
        assert all(record.applied.any() for record in records)
        assert_pieces_of_the_whole(resident_of(walks(), [choice, mocax.canonicalize]), 2e-5)


@pytest.mark.optimised
@pytest.mark.parametrize("num_frames", [None, 32])
def test_the_standard_pipeline_gives_pieces_of_the_whole(num_frames):
    # The whole clip's noise is interpolated between frames, and a window's is evaluated there.
    # A quaternion then differs by at most 2e-5 in root mean square.
    assert_pieces_of_the_whole(resident_of(walks(), standard(num_frames=num_frames)), 1e-4)


@pytest.mark.parametrize("representation", ["quat", "euler"])
def test_windows_that_overlap_have_the_same_numbers_at_any_time(representation):
    steps = [*IN_SPACE, RETIMINGS[0], (mocax.reverse_time, 0.5), TURN, NOISE]
    resident = resident_of([tumbling(representation, seed) for seed in range(3)], steps)
    for seconds in (0.0, 0.217, 0.55):
        now, later = (resident.at(ROWS, seconds + x / FPS, KEYS, 5).motion for x in (0, 3))
        assert_close(now.root_pos[:, 3:], later.root_pos[:, :2], 1e-5)
        assert_close(now.joint_rot[:, 3:], later.joint_rot[:, :2], 1e-4)


@pytest.mark.optimised
def test_one_environment_under_vmap_equals_a_batch_and_keys_decide_the_draws():
    resident, seconds = resident_of(walks(), standard()), np.linspace(0, 1, 6, dtype=np.float32)
    batch = resident.at(ROWS, seconds, KEYS, 3)
    each = jax.jit(jax.vmap(lambda x, *own: x.at(*own, num_frames=3), (None, 0, 0, 0)))
    assert_same_leaves(each(resident, ROWS, seconds, jax.random.key_data(KEYS)), batch)
    durations = jax.vmap(resident.duration)(ROWS, KEYS)
    assert_close(durations, resident.duration(ROWS, KEYS), 0)
    assert durations[1] != durations[3]
    assert 0 < batch["mirrored"].sum() < len(ROWS)
    episode = resident.at(2, seconds, KEYS[2], 3)
    assert_same_leaves(*jax.tree.map(lambda x: x[2], (episode, batch)))
    assert len({*episode["mirrored"].tolist()}) == 1


def test_features_are_those_of_the_whole_motion_in_every_frame_of_a_window():
    streams = ["joint_pos", "joint_vel", "joint_acc", "root_vel", "root_turn", "foot_contact"]
    spec = FeatureSpec([*streams, "world_rot", "world_vel", "world_ang_vel"], center_root=False)
    steps = [TURN, (mocax.mirror, 0.5), NOISE, (mocax.reverse_time, 0.5)]
    resident = resident_of(walks(), steps, spec)
    whole = resident.take(ROWS, KEY)
    for seconds, frames in (frames_of(whole.motion.length, x, 3) for x in (0, 0.43, 0.97)):
        # The last frames of some windows lie past the end, where a whole clip has no features.
        is_real = np.diff(frames, prepend=-1)[..., None] > 0
        window = resident.at(ROWS, seconds, KEY, 3)
        assert window["mask"].all()
        assert_close(window.motion.root_pos, rows_at(whole.motion.root_pos, frames), 1e-5)
        # A velocity is 30 times a difference.
        expected = rows_at(whole["features"], frames)
        assert_close(np.where(is_real, window["features"], expected), expected, 3e-4)


def test_velocities_are_those_of_the_augmented_motion_and_end_with_it():
    path = np.arange(50, dtype=np.float32)[:, None] * np.float32([0.03, 0, 0.04])
    glide = mocax.samples.walk(50).replace(root_pos=path)
    glide = glide.with_track("v", np.tile(path[1] * FPS, (50, 21, 1)), kind="joint_velocity")
    spec = FeatureSpec(["world_vel"], "tvc")
    resident = resident_of(
        [glide] * 3, [TURN, SPEED, (mocax.reverse_time, 0.5), mocax.mirror], spec
    )
    durations = np.asarray(resident.duration(ROWS, KEYS))
    start, end = (
        resident.at(ROWS, x, KEYS, 1).motion.root_pos[:, 0] for x in (0 * durations, durations)
    )
    expected = np.asarray(end - start) / durations[:, None]
    assert_close(np.linalg.norm(expected, axis=1) * durations, [49 * 0.05] * 6, 1e-5)
    for share, moves in {0: 1, 0.004: 1, 0.517: 1, 1: 1, 1.1: 0}.items():
        window = resident.at(ROWS, share * durations, KEYS, 1)
        assert_close(window["features"][:, 0, 0], moves * expected, 1e-4)
        assert_close(window.motion.track("v")[:, 0, 0], moves * expected, 1e-4)


def test_channels_and_labels_follow_and_a_span_counts_from_its_own_start():
    def with_channels(clip):
        return np.asarray(mocax.forward_kinematics(clip))[:, 0]

    dataset = mocax.MotionDataset.from_clips(walks(), labels=["a", "b", "c"]).windows(20, stride=15)
    dataset = dataset.transform("motion", with_channels, output="hips", kind="point")
    dataset = dataset.transform("motion", lambda x: x.source_frame, output="clock", per_frame=True)
    resident = dataset.transform(standard()).resident()
    rows = np.arange(len(resident))
    first, batch = (resident.at(rows, x, KEY, 3) for x in (0.0, 0.31))
    assert_close(batch["hips"], batch.motion.root_pos, 1e-5)
    assert_close(batch["clock"], batch.motion.source_frame, 1e-4)
    assert first["clock"][:, 0].tolist() == [x["motion"].source_frame[0] for x in dataset]
    assert [dataset.classes()[x] for x in batch["label"]] == [x["label"] for x in dataset]


def test_a_scene_of_keypoints_turns_about_where_its_first_person_appears():
    def scene(clip):
        present = np.arange(clip.frame_count) >= np.array([[7], [3]])
        people = mocax.stack(
            [clip, clip.replace(root_pos=clip.root_pos + 1, joint_pos=clip.joint_pos + 1)]
        )
        return mocax.Scene(people, present)

    scenes = [*map(scene, walks(representation=None, include_positions=True))]
    resident = resident_of(scenes, [TURN, SPEED])
    whole = resident.take(ROWS, KEY).motion
    for seconds, frames in (frames_of(whole.length, x, 4) for x in (0.05, 0.6)):
        window = resident.at(ROWS, seconds, KEY, 4).motion
        ours, theirs = (x.people.joint_pos.swapaxes(1, 2) for x in (window, whole))
        assert_close(ours, rows_at(theirs, frames), 1e-5)
    with pytest.raises(ValueError, match="canonicalize: some joints are missing"):
        resident_of(scenes, [mocax.canonicalize]).at(0, 0.0, KEY)


def test_positions_that_are_centred_on_the_first_frame_are_so_in_each_window():
    clips = walks(include_positions=True, position_centering="first")
    window = jax.device_get(resident_of(clips, [TURN, SPEED]).at(1, 0.77, KEY, 3).motion)
    start = window.root_pos[0] * np.float32([1, 0, 1])
    assert_close(window.joint_pos, mocax.forward_kinematics(window) - start, 1e-5)


@pytest.mark.usefixtures("x64")
def test_double_precision_is_kept():
    clips = [mocax.samples.walk(n, dtype=np.float64) for n in LENGTHS]
    resident = resident_of(clips, [SPEED, TURN, NOISE])
    now, later = (resident.at(1, x, KEY, 4).motion for x in (0.61, 0.71))
    assert_close(now.joint_rot[3], later.joint_rot[0], 1e-12)


def test_every_step_that_claims_to_run_on_excerpts_is_tried_here():
    tried = {
        x if callable(x) else x[0] for x in (*CUTS, *IN_SPACE, *OF_POINTS, *RETIMINGS, *IN_IMAGE)
    }
    claiming = {x for x in BUILT_IN_STEPS.values() if traits_of(x).on_excerpts}
    # That one is `add_joint_position_noise` on another stream.
    assert claiming - tried == {mocax.add_node_position_noise}


def test_steps_in_an_image_do_what_they_do_to_a_whole_clip():
    points = (mocax.forward_kinematics(x)[..., :2] for x in walks())
    clips = [
        mocax.from_keypoints(x, walks()[0].skeleton, fps=FPS, image_size=(3, 2)) for x in points
    ]
    assert_pieces_of_the_whole(resident_of(clips, IN_IMAGE), 1e-5)
    with pytest.raises(ValueError, match="mirror: about='body'"):
        resident_of(clips, [CUTS[-1]]).at(0, 0.0, KEY)


@functools.wraps(mocax.mirror)
def wrapped(clip):
    return mocax.mirror(clip)


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ([[NOISE, mocax.keep_contacts]], "keep_contacts"),
        ([[NOISE, mocax.plant_feet]], "plant_feet"),
        ([[mocax.one_of([mocax.mirror, (mocax.smooth_time, {"sigma": 1})])]], "smooth_time"),
        ([[mocax.scale_bones]], "scale_bones.*keep_contacts=False"),
        ([[(mocax.mask_joints, {"rate": 0.1})]], "mask_joints.*per_frame=False"),
        ([[(mocax.resample, {"fps": 10})]], "resample"),
        ([[(mocax.mixup, {"weight": 0.5})]], "mixup"),
        ([[wrapped]], "mirror"),
        ([FeatureSpec(), [mocax.mirror]], "at most one FeatureSpec"),
        ([FeatureSpec(num_frames=8)], "num_frames=8"),
        ([FeatureSpec(["humanml3d"])], "HumanML3D"),
    ],
)
def test_what_needs_the_whole_clip_is_refused_by_name(transforms, message):
    with pytest.raises(ValueError, match=message):
        resident_of(walks(), *transforms).at(0, 0.0, KEY)


def test_bad_arguments_raise_or_give_nan_if_they_are_traced():
    resident = resident_of(walks())
    for arguments, message in [
        ((3, 0.0, KEY), "from 0 to 2"),
        (([0, -1], 0.0, KEY), "from 0 to 2"),
        ((0.5, 0.0, KEY), "whole numbers"),
        ((0, np.nan, KEY), "finite"),
        ((ROWS, [0.0, 1.0], KEY), "shapes"),
        ((ROWS[None], 0.0, KEY), "shapes"),
        ((0, 0.0, 7), "JAX key"),
        ((0, 0.0, KEY, 0), "num_frames"),
    ]:
        with pytest.raises(ValueError, match=message):
            resident.at(*arguments)
    sound = walks()[0].with_track("sound", np.zeros(80), kind="signal", rate=60)
    for clip, message in ((walks()[0].replace(fps=None), "frame rate"), (sound, "sound")):
        with pytest.raises(ValueError, match=message):
            resident_of([clip]).at(0, 0.0, KEY)
    index, seconds = np.int32([0, 3, -1, 1]), np.float32([0, 0, 0, np.inf])
    batch = jax.jit(resident.at)(index, seconds, KEY)
    assert np.isnan(batch.motion.joint_rot).all(axis=(1, 2, 3)).tolist() == [0, 1, 1, 1]
    assert batch.valid.tolist() == [1, 0, 0, 1]
    assert np.isnan(jax.jit(resident.duration)(index, KEY)).tolist() == [0, 1, 1, 0]


def test_a_bad_traced_speed_gives_nan():
    step = (mocax.speed_perturbation_arrays, {"factor": jnp.float32(1), "num_frames": 50})
    resident = resident_of(walks(), [step])
    broken = resident._unchecked_replace(steps=jax.tree.map(jnp.negative, resident.steps))
    assert np.isnan(broken.at(0, 0.1, KEY).motion.root_pos).all()
    assert np.isnan(broken.duration(0, KEY))

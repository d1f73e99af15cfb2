"""Side data on a clip. test_step_side_data.py runs it through every step."""

import jax
import numpy as np
import pytest
from support import KEY, assert_close, assert_consistent, padded, world

import mocax

WAVE = mocax.samples.wave(40, include_positions=True)
WALK = mocax.samples.walk(40, include_positions=True)
LEFT, RIGHT = (WAVE.skeleton.joint_index(f"{side}Hand") for side in ("Left", "Right"))
POINTS = WALK.replace(joint_rot=None)


def clock(clip, rate):
    """A signal that holds the time, in frames."""
    rows = np.arange(np.ceil(clip.frame_count * rate / clip.fps), dtype=np.float32)
    return clip.with_track("clock", rows * np.float32(clip.fps / rate), "signal", rate=rate)


def test_an_object_stays_in_the_hand_through_a_mirror_a_turn_and_a_speed_change():
    clip = WAVE.with_track("ball", WAVE.joint_pos[:, RIGHT], kind="point")
    pipeline = mocax.AugmentationPipeline.standard(clip.skeleton, noise_sigma=None, num_frames=20)
    out = pipeline.batch(mocax.stack([clip] * 8), key=KEY)
    assert set(out.mirrored.tolist()) == {True, False}
    hands = out.joint_pos[np.arange(8), :, np.where(out.mirrored, LEFT, RIGHT)]
    assert_close(out.track("ball"), hands, 1e-5)


def test_stored_contacts_agree_with_those_of_the_mirrored_motion():
    out = mocax.mirror(WALK.with_track("contacts", mocax.foot_contacts(WALK), kind="foot"))
    assert_close(out.track("contacts"), mocax.foot_contacts(out), 0)
    assert np.any(out.track("contacts") != mocax.foot_contacts(WALK))


def test_velocities_turn_swap_sides_and_follow_the_speed_and_direction_of_play():
    frames = np.arange(40, dtype=np.float32)[:, None, None]
    velocity = np.random.default_rng(0).normal(size=(1, 21, 3)).astype(np.float32)
    clip = POINTS.replace(
        joint_pos=frames * velocity / 30, root_pos=frames[:, 0] * velocity[:, 0] / 30
    )
    clip = clip.with_track("velocity", np.repeat(velocity, 40, 0), "joint_velocity")
    steps = [
        (mocax.rotate_vertical, 1, {"angle": 1}),
        mocax.mirror,
        (mocax.speed_perturbation_arrays, 1, {"factor": 1.3}),
        mocax.reverse_time,
        (mocax.resample, 1, {"fps": 20}),
    ]
    out = mocax.trim(mocax.AugmentationPipeline(steps)(clip, key=KEY))
    assert_close(out.track("velocity")[1:], np.diff(out.joint_pos, axis=0) * 20, 1e-4)


@pytest.mark.parametrize(("rate", "rows"), [(120, 80), (100, 67), (7, 5)])
def test_a_signal_keeps_its_own_rate_in_a_window(rate, rows):
    clip = clock(WALK, rate)
    window = mocax.center_crop(clip, num_frames=20)
    assert_close(window.track("clock"), 10 + np.arange(rows) * 30 / rate, 1e-5)
    assert mocax.unstack(mocax.stack([clip, window]))[1] == window
    assert mocax.trim(padded(clip, 50, fill=0)) == clip


def test_a_cut_keeps_the_infinities_of_a_log_spectrum():
    spectrum = np.where(np.arange(160) % 3, 1, -np.inf).astype(np.float32)
    with np.errstate(all="raise"):
        window = mocax.center_crop(
            WALK.with_track("mel", spectrum, "signal", rate=120), num_frames=4
        )
    assert np.array_equal(window.track("mel"), spectrum[72:88])


def test_a_track_may_cover_just_the_real_frames_and_a_signal_may_be_a_row_off():
    clip = mocax.pad(WALK, num_frames=50).with_track("phase", np.arange(40), "label")
    assert clip.track("phase").tolist() == [*range(40), *[39] * 10]
    for rows in (159, 161):
        assert len(WALK.with_track("mel", np.zeros(rows), "signal", rate=120).track("mel")) == 160
    assert clip.without_tracks("phase") == clip.without_tracks() == mocax.pad(WALK, num_frames=50)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("x", np.zeros((40, 3))), "kind must be one of"),
        (("x", np.zeros((40, 2)), "point"), r"\(40, \.\.\., 3\)"),
        (("x", np.zeros((40, 20)), "joint"), r"\(40, 21, \.\.\.\)"),
        (("x", np.zeros((40, 3)), "foot"), r"\(40, 4, \.\.\.\)"),
        (("x", np.zeros((160, 8)), "signal"), "rate="),
        (("x", np.array(["a"] * 40), "label"), "must hold numbers"),
        (("confidence", np.ones((40, 21, 1))), r"\(40, 21\)"),
        (("confidence", np.ones((40, 21)), "label"), "reserved"),
    ],
)
def test_a_bad_track_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        WALK.with_track(*arguments)


def test_what_cannot_keep_a_track_right_refuses_it():
    turns = POINTS.with_track("bat", np.tile(np.float32([1, 0, 0, 0]), (40, 1)), "rotation")
    with pytest.raises(ValueError, match=r"drop the tracks \['bat'\]"):
        mocax.shear(turns, xy=0.1)
    with pytest.raises(ValueError, match="the set of tracks differs"):
        mocax.stack([turns, POINTS])
    with pytest.raises(KeyError, match="only"):
        turns.track("ball")


def test_clips_with_and_without_confidence_stack():
    hidden = mocax.steps.hide(WALK, hidden=np.eye(40, 21)).clip
    assert_close(
        mocax.stack([WALK, hidden]).track("confidence"), [np.ones((40, 21)), 1 - np.eye(40, 21)], 0
    )


def with_gaps(clip, rate=0.03):
    is_lost = np.random.default_rng(0).random((40, 21)) < rate
    points = np.where(is_lost[..., None], np.float32(np.nan), clip.joint_pos)
    return clip.replace(joint_pos=points, root_pos=points[:, 0]), is_lost


def test_smoothing_neither_grows_gaps_nor_is_pulled_into_them():
    still = POINTS.replace(joint_pos=np.repeat(POINTS.joint_pos[:1], 40, 0))
    gappy, is_lost = with_gaps(still)
    out = mocax.smooth_time(gappy, sigma=1)
    assert_close(np.isnan(out.joint_pos).any(axis=-1), is_lost, 0)
    hidden = mocax.smooth_time(mocax.steps.hide(gappy, hidden=[[False]]).clip, sigma=1)
    assert_close(hidden.track("confidence"), ~is_lost, 0)
    for result in (out, hidden):
        assert_close(result.joint_pos[~is_lost], still.joint_pos[~is_lost], 1e-6)


def test_a_mask_reports_nan_joints_as_hidden():
    gappy, is_lost = with_gaps(POINTS)
    out, visible = mocax.mask_joints(gappy, rate=0, key=KEY)
    assert_close(visible, ~is_lost, 0)
    assert not out.joint_pos[is_lost].any()


@pytest.mark.parametrize("centering", ["world", "first"])
@pytest.mark.parametrize("fill", ["zero", "keep"])
def test_a_mask_need_not_come_last(centering, fill):
    clip = mocax.translate(
        mocax.samples.walk(40, include_positions=True, position_centering=centering), x=30
    )
    hidden = np.eye(40, 21, dtype=bool)
    later = [
        mocax.mirror,
        (mocax.rotate_3d, 1, {"y": 1}),
        (mocax.shift_time, 1, {"frames": -0.5}),
        (mocax.center_crop, 1, {"num_frames": 38}),
    ]
    pipeline = mocax.AugmentationPipeline(
        [(mocax.steps.hide, 1, {"hidden": hidden.tolist(), "fill": fill}), *later]
    )
    out, records = jax.device_get(pipeline(clip, key=KEY, return_params=True))
    swapped = mocax.mirror(clip.with_track("hidden", hidden, "joint")).track("hidden")
    # Halfway between two frames, the later one counts as the nearer.
    visible = np.asarray(~swapped[2:])
    assert_close(mocax.visibility(records), visible, 0)
    clean = mocax.AugmentationPipeline(later)(clip, key=KEY)
    # Below a missing joint, positions are blended rather than derived from blended rotations.
    is_blend = visible & ~np.asarray(swapped[1:39])
    assert_close(world(out)[is_blend], world(clean)[is_blend], 2e-3)
    assert out.joint_pos[~visible].any() == (fill == "keep")


def test_hiding_the_first_frame_moves_nothing_by_more_than_a_frame_of_travel():
    clip = mocax.translate(
        mocax.samples.walk(40, include_positions=True, position_centering="first"), x=30
    )
    out = mocax.steps.hide(clip, hidden=np.arange(40)[:, None] == 0).clip
    step = (clip.root_pos[1] - clip.root_pos[0]) * np.float32([1, 0, 1])
    assert_close(out.joint_pos[1:], clip.joint_pos[1:] - step[None, None], 1e-5)
    later = clip.map_frames(lambda x: x[1:], length=39)
    assert_close(mocax.find_origin(out).place, later.root_pos[0] * np.float32([1, 0, 1]), 1e-5)
    assert_close(mocax.find_origin(out).heading, mocax.find_origin(later).heading, 1e-5)
    rootless = mocax.steps.hide(clip, hidden=np.arange(21)[None] == 0).clip
    assert_close(rootless.joint_pos[:, 1:], clip.joint_pos[:, 1:], 0)


def test_a_hidden_hand_and_foot_do_not_change_the_heading():
    clip = mocax.translate(mocax.rotate_vertical(POINTS, angle=1), x=30)
    hidden = np.isin(np.arange(21), [LEFT, *mocax.get_feet(clip.skeleton)[0]])[None]
    out = mocax.steps.hide(clip, hidden=hidden).clip
    assert_close(mocax.find_origin(out).heading, mocax.find_origin(clip).heading, 1e-5)


def test_noise_after_a_mask_derives_no_position_from_a_hidden_rotation():
    arm = np.arange(21)[None] == WAVE.skeleton.parents[RIGHT]
    out = mocax.add_joint_rotation_noise(mocax.steps.hide(WAVE, hidden=arm).clip, sigma=0, key=KEY)
    assert_close(out.joint_pos[:, RIGHT], WAVE.joint_pos[:, RIGHT], 1e-5)
    assert_consistent(
        mocax.add_joint_rotation_noise(
            WAVE.with_track("confidence", np.ones((40, 21), "f4")), sigma=0.1, key=KEY
        )
    )

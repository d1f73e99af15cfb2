"""Keypoints that are missing stay missing, and take no others with them."""

import jax
import numpy as np
import pytest
from image_clips import keypoints
from support import KEY, assert_close

import mocax
from mocax.pictures.drawing import make_drawing

WALK = mocax.samples.walk()
RIG = mocax.Skeleton.from_parents(WALK.skeleton.joint_names, WALK.skeleton.parents)
POINTS = np.array(mocax.forward_kinematics(WALK)) + 5


def with_gap(frames, joints, points=POINTS):
    points = points.copy()
    points[frames, joints] = np.nan
    return mocax.from_keypoints(points, RIG, fps=30)


def test_selecting_joints_selects_their_confidence():
    clip = with_gap(3, [0, 2])
    picked = mocax.select_joints(clip, [1, 2, 3])
    assert_close(picked.track("confidence"), clip.track("confidence")[:, 1:4], 0)
    assert_close(picked.root_pos, POINTS[:, 1], 1e-6)


def test_inference_skips_frames_with_missing_keypoints():
    upside_down_at_first = np.concatenate([-POINTS[:60], POINTS[60:]])
    clip = with_gap(slice(60), 2, upside_down_at_first)
    assert mocax.infer_rig(clip.replace(skeleton=RIG)).skeleton.world_up == "+y"


def test_a_picture_leaves_missing_keypoints_out():
    clip = with_gap(3, 2)
    assert np.argwhere(np.isnan(make_drawing(clip).points[..., 0])).tolist() == [[3, 2]]


def halfway(clip):
    """A plain function that knows nothing of gaps."""
    arrays = {**clip.streams, "source_frame": clip.source_frame}
    return clip.replace(**{name: (x + jax.numpy.roll(x, -1, 0)) / 2 for name, x in arrays.items()})


RETIMINGS = {
    "resample": lambda x: mocax.resample(x, num_frames=131),
    "resample by rate": lambda x: mocax.resample(x, fps=24),
    "speed": lambda x: mocax.speed_perturbation_arrays(x, factor=0.8),
    "time_warp": lambda x: mocax.time_warp(x, key=KEY),
    "twice": lambda x: mocax.time_warp(mocax.resample(x, num_frames=100), key=KEY),
    "shift_time": lambda x: mocax.shift_time(x, frames=0.3),
    "crop and resize": lambda x: mocax.random_crop_resize(x, fraction=0.9, num_frames=99, key=KEY),
    "dropout": lambda x: mocax.dropout_arrays(x, drop_rate=0.5, key=KEY),
}


@pytest.mark.parametrize("name", RETIMINGS)
def test_retiming_keeps_the_share_that_is_known(name):
    random = np.random.default_rng(0)
    present = random.random((2, 90)) < np.array([[1], [0.6]])
    is_known = (random.random((2, 90, 21)) < 0.58) & present[..., None]
    # Every value is its own frame's number, and what is missing is NaN.
    times = np.float32(np.broadcast_to(np.arange(90)[None, :, None, None], (2, 90, 21, 3)))
    points = np.where(is_known[..., None], times, np.float32(np.nan))
    clip = mocax.from_keypoints(POINTS, RIG, fps=30)
    people = [
        clip.replace(root_pos=x[:, 0], joint_pos=x)
        .with_track("confidence", np.float32(0.8) * known)
        .with_track("by joint", x[..., 0], "joint")
        .with_track("ball", np.where(there[:, None], times[0, :, 0], np.float32(np.nan)), "point")
        for x, known, there in zip(points, is_known, present, strict=True)
    ]
    out = jax.device_get(RETIMINGS[name](mocax.Scene(mocax.stack(people), present)))
    scores = out.track("confidence")
    assert_close((scores > 0).mean(), is_known.mean(), 0.03)
    assert_close(out.present.mean(), present.mean(), 0.03)
    assert_close(scores[scores > 0], np.full((scores > 0).sum(), 0.8), 1e-6)
    assert (out.present == scores.any(axis=-1)).all()
    shown, reach = out.source_frame[None, :, None], 1 if name == "twice" else 0.5
    for values, counts in [
        (out.people.joint_pos[..., 0], scores > 0),
        (out.people.root_pos[..., :1], scores[..., :1] > 0),
        (out.track("by joint"), scores > 0),
        (out.track("ball")[..., :1], out.present[..., None]),
    ]:
        errors = np.abs(values - shown)[counts]
        assert errors.max() <= reach + 1e-4
        assert (errors < 1e-4).mean() > 0.15


def test_a_plain_function_that_retimes_blends_no_missing_value():
    is_known = np.random.default_rng(0).random((90, 21)) < 0.58
    clip = mocax.from_keypoints(np.full((90, 21, 3), 7.0), RIG, confidence=is_known)
    step = mocax.handles_streams("root_pos", "joint_pos")(halfway)
    out = mocax.AugmentationPipeline([step])(clip, key=KEY)
    assert_close(out.track("confidence")[:-1], is_known[1:], 0)
    assert_close(out.joint_pos[..., 0], 7 * out.track("confidence"), 0)


def coco(seed, dims, frames=(), joints=()):
    """A clip on COCO's joints, which lacks the `joints` in the `frames`."""
    xy, scores = keypoints(seed)
    xy = np.where(scores[..., None] > 0, xy, np.nan)
    xy = np.where(np.isnan(xy), np.nanmean(xy, axis=0, keepdims=True), xy)
    points = xy if dims == 2 else np.dstack([xy * [[[0.01, -0.01]]], np.sin(xy[..., 0] / 50)])
    scores = np.ones((24, 17))
    scores[np.ix_(frames, joints)] = 0
    options = {"image_size": (640, 480)} if dims == 2 else {"up_axis": "+y"}
    return mocax.from_keypoints(
        points, mocax.ready_skeleton("coco17"), confidence=scores, **options
    )


@pytest.mark.parametrize("dims", [2, 3])
def test_scaling_bones_loses_no_joint_below_a_missing_one(dims):
    whole = mocax.scale_bones(coco(0, dims), key=KEY, keep_contacts=False).joint_pos
    size = np.ptp(whole[0], axis=0).max()
    for frames, joints in [(range(8, 11), [0]), (range(24), [0]), (range(8, 11), [7, 11])]:
        clip = coco(0, dims, frames, joints)
        out = mocax.scale_bones(clip, key=KEY, keep_contacts=False)
        assert_close(out.track("confidence"), clip.track("confidence"), 0)
        # The shins are scaled as ever, and nothing jumps at a gap.
        assert_close(out.joint_pos[:, 15] - out.joint_pos[:, 13], whole[:, 15] - whole[:, 13], 1e-3)
        is_known = clip.track("confidence") > 0
        tolerance = 0.01 if len(frames) == 3 else 0.05
        assert_close(out.joint_pos[is_known], whole[is_known], tolerance * size)
        kept = mocax.scale_bones(clip, key=KEY)
        assert_close(kept.track("confidence"), clip.track("confidence"), 0)
        assert np.isfinite(kept.joint_pos).all()


@pytest.mark.parametrize("dims", [2, 3])
def test_swapping_a_part_loses_only_what_hangs_from_a_missing_seam(dims):
    def swapped(own=(), theirs=()):
        clips = coco(0, dims, range(24), own), coco(1, dims, range(24), theirs)
        return mocax.swap_body_parts(*clips, parts=["left_arm"], key=KEY).clip

    whole = swapped().joint_pos
    # The left hip hangs from the left shoulder, but is no part of the arm.
    assert np.flatnonzero((whole != coco(0, dims).joint_pos).any(axis=(0, 2))).tolist() == [7, 9]
    for own, theirs, lost in [
        ([0], [0], [0]),
        ([], [0, 16], []),
        ([], [7], [7]),
        ([], [5], [5, 7, 9]),
    ]:
        out = swapped(own, theirs)
        is_known = np.asarray(out.track("confidence")) > 0
        assert (is_known == ~np.isin(np.arange(17), lost)[None]).all()
        assert_close(out.joint_pos[is_known], whole[is_known], 1e-3)


def test_a_nose_that_is_nan_takes_no_other_joint_with_it():
    clip = coco(0, 2).without_tracks("confidence")
    points = np.where(np.arange(17)[None, :, None] == 0, np.float32(np.nan), clip.joint_pos)
    clip = clip.replace(root_pos=points[:, 0], joint_pos=points)
    for out in (mocax.scale_bones(clip, key=KEY), mocax.swap_body_parts(clip, clip, key=KEY).clip):
        assert np.isfinite(out.joint_pos[:, 1:]).all()


def test_a_clip_that_never_has_its_root_is_still_brought_to_the_origin():
    clip = mocax.from_keypoints(POINTS, RIG, up_axis="+y")
    rootless = mocax.steps.hide(clip, hidden=np.arange(21)[None] == 0).clip
    assert_close(
        mocax.canonicalize(rootless).joint_pos[:, 1:],
        mocax.canonicalize(clip).joint_pos[:, 1:],
        0.05,
    )
    assert_close(mocax.mixup(clip, rootless, weight=0.5).clip.joint_pos[:, 1:], POINTS[:, 1:], 0.05)

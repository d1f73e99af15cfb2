"""What every step does to tracks, to missing joints and to scenes."""

import functools

import jax
import numpy as np
from step_cases import CASES, for_each_kind
from support import KEY, assert_close, assert_same_leaves, matrices, matrices_of, padded

import mocax

CAPACITY = 32
MIXERS = {"mixup", "swap_parts", "swap_span"}
# These move the root towards what the hands and feet touch, which stays where it is.
REACH = {"scale_bones", "keep_contacts", "displace"}
TURN_JOINTS = {"white_noise", "smooth_noise", "mixup", "turn_joints"}


def with_tracks(clip):
    """Tracks that repeat what the streams and `source_frame` say, so that these can check them."""
    frames, rig = np.arange(clip.frame_count, dtype=np.float32), clip.skeleton
    reach = np.sin(frames[:, None] / 3 + np.float32([0, 1, 2]))
    rows = {"joint": np.arange(rig.num_joints), "foot": np.concatenate(mocax.get_feet(rig))}
    clip = (
        clip.with_track("points", np.stack([clip.root_pos, clip.root_pos + reach], 1), "point")
        .with_track("reach", reach, "vector")
        .with_track("clock", np.arange(4 * len(frames), dtype=np.float32) / 4, "signal", rate=120)
        .with_track("phase", frames / 7, "phase")
        .with_track("frame", np.int32(frames), "label")
        .with_track("confidence", np.ones((len(frames), rig.num_joints), np.float32))
    )
    for kind, joints in rows.items():
        clip = clip.with_track(kind, np.tile(np.int32(joints), (len(frames), 1)), kind)
    if clip.joint_rot is None:
        return clip
    return clip.with_track(
        "root", mocax.convert_rotations(clip.joint_rot[:, 0], "6d", "quat"), "rotation"
    )


@functools.cache
def jitted(name):
    """One compilation for each step, shared by the rules below."""
    return jax.jit(next(case for case in CASES if case.name == name).__call__)


def run(case, clip):
    return jax.device_get(jitted(case.name)(clip, KEY, case.numbers))


def with_padding(clip, fill=np.nan):
    """`clip` with room to spare, and junk in it."""
    roomy = mocax.pad(clip, num_frames=CAPACITY)

    def spoil(values):
        is_real = np.arange(len(values)) < len(values) * int(clip.length) // CAPACITY
        junk = fill if values.dtype.kind == "f" else -1
        return np.where(is_real.reshape(-1, *[1] * (values.ndim - 1)), values, junk).astype(
            values.dtype
        )

    return roomy.replace(**jax.tree.map(spoil, {**roomy.streams, "tracks": roomy.tracks}))


@for_each_kind(CASES)
def test_tracks_follow_the_motion_by_their_kind(case):
    clip = with_tracks(case.clip())
    whole = run(case, with_padding(clip))
    out = mocax.trim(whole)
    assert_same_leaves(whole, mocax.pad(out, num_frames=whole.frame_count))
    seen, (root, tip) = out.track("confidence")[:, 0] > 0, np.moveaxis(out.track("points"), 1, 0)
    assert_close(tip - root, out.track("reach"), 1e-5)
    if case.name not in REACH:
        assert_close(root[seen], out.root_pos[seen], 1e-5)
    if clip.joint_rot is not None and case.name not in TURN_JOINTS:
        assert_close(
            matrices(out.track("root")[:, None], "quat")[seen, 0], matrices_of(out)[seen, 0], 1e-5
        )
    partner = np.arange(clip.skeleton.num_joints)
    for pair in clip.skeleton.lr_pairs if case.name == "mirror" else ():
        partner[list(pair)] = pair[::-1]
    assert out.mirrored == (case.name == "mirror")
    for kind in ("joint", "foot"):
        assert (out.track(kind) == partner[clip.track(kind)[0]]).all()
    if case.name not in MIXERS:
        assert_close(out.track("frame"), out.source_frame, 0.5 + 1e-5)
        turns = np.exp(2j * np.pi * (out.track("phase") - out.source_frame / 7))
        # Like the body, a blurred phase lags at the clip's ends.
        assert np.abs(turns - 1)[slice(4, -4) if case.name == "smooth" else ...].max() < 1e-4
        rows = np.arange(len(out.track("clock"))) * out.fps / 120
        inside = rows <= out.length - 1
        expected = np.interp(rows, np.arange(out.length), out.source_frame)
        assert len(rows) == np.ceil(out.length * 120 / out.fps - 1e-6)
        assert_close(out.track("clock")[inside], expected[inside], 1e-4)


@for_each_kind(CASES)
def test_a_missing_value_reaches_no_other_value(case):
    clip = with_tracks(case.clip())
    known = np.random.default_rng(0).random(clip.track("confidence").shape) > 0.03
    known[0, 0] = known[5] = False
    joints = np.array([*range(21), *clip.skeleton.bone_parents[21:]])[clip.skeleton.node_bones]
    rows = {"root_pos": known[:, 0], "node_pos": known[:, joints]}

    def result(junk):
        streams = {
            k: np.where(rows.get(k, known)[..., None], x, np.float32(junk))
            for k, x in clip.streams.items()
        }
        out = mocax.trim(
            run(
                case,
                with_padding(clip.replace(**streams).with_track("confidence", np.float32(known))),
            )
        )
        # Steps that only pick frames leave the junk where it is, and a mask then clears it.
        return (
            mocax.steps.hide(out, hidden=[[False]])
            if case.picks_frames
            else (out, out.track("confidence") > 0)
        )

    (clean, visible), (dirty, _) = result(0), result(np.nan)
    assert_same_leaves(dirty, clean, 0)
    assert np.any(visible)
    assert not np.all(visible) or case.picks_frames
    assert not np.asarray(clean.root_pos)[~np.asarray(visible)[:, 0]].any()


@for_each_kind(CASES)
def test_a_scene_shares_its_draw_and_keeps_its_people_apart(case):
    clip = padded(case.clip(), CAPACITY, fill=0)
    shift = np.float32([1, 0, 2])
    beside = clip.replace(root_pos=clip.root_pos + shift)
    scene = mocax.Scene(mocax.stack([beside, clip, beside], CAPACITY), present=[False, True, True])
    out = mocax.trim(jax.jit(case.__call__)(scene))
    absent, first, second = mocax.unstack(out.people)
    assert out.present.tolist() == [False, True, True]
    assert not absent.root_pos.any()
    if case.fn.traits.perturbs:
        moved = second.replace(root_pos=second.root_pos - shift)
        assert max(np.abs(x - first.streams[k]).max() for k, x in moved.streams.items()) > 0.01
        return
    alone = mocax.trim(case(clip))
    for name, stream in alone.streams.items():
        assert_close(first.streams[name], stream, 1e-5)
    seen = first.track("confidence")[:, 0] > 0
    assert_same_leaves(second.skeleton, first.skeleton)
    if case.name == "mixup":
        # The other scene is turned to match, and blending two directions shortens the distance.
        return
    gaps = np.linalg.norm((second.root_pos - first.root_pos)[seen], axis=-1)
    stretched = {"scale": 1.2 * shift, "scale_axes": [1.2, 0, 2], "shear": [1, 0.4, 1.7]}
    assert_close(gaps, np.full(gaps.shape, np.linalg.norm(stretched.get(case.name, shift))), 1e-5)

"""Hands and feet go on touching what they did: in scale_bones, retarget and the two steps."""

import contact_measures as measures
import jax
import numpy as np
import pytest
from contact_measures import contact_changes, landmarks, people, points_of
from scipy.spatial.transform import Rotation
from support import assert_close, assert_same_motion

import mocax
from mocax.metrics import contact_error, self_penetration

CLAP, LIFT, WALK = mocax.samples.clap(), mocax.samples.lift(), mocax.samples.walk()
KEYS = [jax.random.key(x) for x in range(6)]
RIG = CLAP.skeleton
LEFT, RIGHT = (RIG.joint_index(x) for x in ("LeftHand", "RightHand"))
TOES = [RIG.joint_index(x) for x in ("LeftToe", "RightToe")]


def with_bones(clip, **factors):
    """Each joint whose name ends in a keyword gets that factor for its bone."""
    scales = [
        next((x for end, x in factors.items() if name.endswith(end)), 1) for name in RIG.joint_names
    ]
    return clip.replace(
        skeleton=clip.skeleton.replace(offsets=RIG.offsets * np.float32(scales)[:, None])
    )


def as_points(clip):
    points = np.float32(points_of(clip))
    return clip.replace(joint_rot=None, joint_pos=points, position_centering="world")


def hand_gaps(clip):
    return np.linalg.norm(np.subtract(*points_of(clip)[:, [LEFT, RIGHT]].swapaxes(0, 1)), axis=-1)


def facing(clip, distance):
    """A scene of the clip and of a copy that faces it."""
    turned = mocax.translate(mocax.rotate_vertical(clip, angle=np.pi), z=distance)
    return jax.device_get(mocax.Scene(mocax.stack([clip, turned])))


WIDE = with_bones(CLAP, tArm=1.7)
TOGETHER = hand_gaps(CLAP) < 0.12
# The open hands of the two meet, as in a clapping game.
PARTNERS = facing(CLAP, 0.8)


@pytest.mark.parametrize("form", [lambda x: x, as_points], ids=["rotations", "positions"])
def test_a_clap_closes_on_wider_shoulders(form):
    kept = mocax.keep_contacts(form(WIDE), reference=form(CLAP))
    assert np.abs(hand_gaps(WIDE) - hand_gaps(CLAP))[TOGETHER].min() > 0.2
    assert_close(hand_gaps(kept)[TOGETHER], hand_gaps(CLAP)[TOGETHER], 0.02)
    bones = [
        np.linalg.norm(
            x[:, 1:]
            - x[
                :,
                RIG.parents[1:],
            ],
            axis=-1,
        )
        for x in map(points_of, (kept, WIDE))
    ]
    assert_close(*bones, 1e-5)


def test_positions_alone_move_as_rotations_do():
    short = with_bones(LIFT, ForeArm=0.7, Hand=0.7)
    posed = mocax.keep_contacts(short, reference=LIFT)
    moved = mocax.keep_contacts(as_points(short), reference=as_points(LIFT))
    assert_close(moved.joint_pos, points_of(posed), 1e-4)
    assert_close(moved.root_pos, posed.root_pos, 1e-4)


def test_the_trunk_helps_short_arms_and_the_feet_stay():
    short = with_bones(LIFT, ForeArm=0.7, Hand=0.7)
    kept = mocax.keep_contacts(short, reference=LIFT)
    before, after = (points_of(x) for x in (LIFT, kept))
    assert np.abs(points_of(short) - before)[35:, LEFT].max() > 0.1
    assert_close(after[35:, [LEFT, RIGHT]], before[35:, [LEFT, RIGHT]], 0.025)
    assert_close(after[:, TOES, ::2], before[:, TOES, ::2], 0.001)
    # Knees that are nearly straight give way only in part, so that they cannot pop.
    assert_close(after[:, TOES, 1], before[:, TOES, 1], 0.012)
    shoulder = RIG.joint_index("LeftArm")
    assert np.linalg.norm(after - before, axis=-1)[35, shoulder] > 0.1


def test_a_clip_that_is_its_own_reference_is_unchanged():
    for clip in (CLAP, LIFT, WALK):
        assert_same_motion(mocax.keep_contacts(clip, reference=clip), clip, 1e-4)


def test_arms_that_are_near_nothing_keep_their_rotations():
    for clip in (WALK, mocax.samples.wave()):
        kept = mocax.scale_bones(clip, key=KEYS[0])
        above_the_hips = slice(1, RIG.joint_index("LeftUpLeg"))
        assert_close(kept.joint_rot[:, above_the_hips], clip.joint_rot[:, above_the_hips], 1e-4)


def test_without_it_no_joint_turns():
    plain = mocax.scale_bones(CLAP, key=KEYS[0], keep_contacts=False)
    assert_close(plain.joint_rot, CLAP.joint_rot, 1e-6)


@pytest.mark.parametrize("motion", [CLAP, LIFT, PARTNERS], ids=["clap", "lift", "partners"])
def test_scale_bones_keeps_contacts_by_default(motion):
    calls = [(mocax.scale_bones, {"key": key}) for key in KEYS]
    changes = [
        np.concatenate(
            [contact_changes(fn(motion, keep_contacts=x, **own), motion, True) for fn, own in calls]
        )
        for x in (False, True)
    ]
    assert np.quantile(changes[1], 0.95) < 0.03 < np.quantile(changes[0], 0.95)


def test_scaled_feet_stay_on_the_floor_and_in_their_footprints():
    before = points_of(WALK)[:, TOES]
    is_still = np.linalg.norm(np.diff(before, axis=0), axis=-1) < 5e-4
    for key in KEYS:
        after = points_of(mocax.scale_bones(WALK, key=key))[:, TOES]
        assert np.linalg.norm(np.diff(after, axis=0)[..., ::2], axis=-1)[is_still].max() < 0.002
        assert np.abs(after[1:, :, 1] - before[1:, :, 1])[is_still].max() < 0.015


@pytest.mark.parametrize("lost", [0, 40, 90])
def test_keypoints_keep_their_stride_when_the_nose_that_is_their_root_is_lost(lost):
    points = np.array(mocax.keypoints.convert(WALK, "coco17").joint_pos)
    points[:, :5] = points_of(WALK)[:, [RIG.joint_index("Head")]]
    points[:lost, 0] = np.nan
    clip = mocax.from_keypoints(points, mocax.ready_skeleton("coco17"), fps=30, up_axis="+y")
    for key in KEYS:
        after = np.asarray(mocax.scale_bones(clip, key=key).joint_pos)
        reach = [np.abs(x[:, 15:, 2] - x[:, 11:13, 2]).max() for x in (after, points)]
        assert reach[0] < 1.25 * reach[1]
        assert np.abs(np.diff(after[:, 11:], 2, axis=0)).max() < 0.05


def test_a_scene_has_one_scale_for_its_paths():
    beside = mocax.Scene(mocax.stack([WALK, jax.device_get(mocax.translate(WALK, x=0.6))]))

    def distances(scene):
        return np.linalg.norm(np.subtract(*np.asarray(scene.people.root_pos))[:, ::2], axis=-1)

    plain = [mocax.scale_bones(beside, key=key, keep_contacts=False) for key in KEYS]
    assert max(np.ptp(distances(x)) for x in plain) > 0.1
    for key, loose in zip(KEYS, plain, strict=True):
        kept = mocax.scale_bones(beside, key=key)
        assert np.ptp(distances(kept)) < 0.05
        assert np.ptp(distances(mocax.keep_contacts(loose, reference=beside))) < 0.05
        for scene in (kept, mocax.plant_feet(kept, reference=beside)):
            assert mocax.foot_sliding(scene) < mocax.foot_sliding(beside) + 0.03


def test_someone_who_is_absent_is_not_touched_and_sets_no_scale():
    alone = mocax.Scene(PARTNERS.people, present=[True, False])
    wide = mocax.Scene(mocax.stack([WIDE, people(PARTNERS)[1]]), present=[True, False])
    kept = people(mocax.keep_contacts(wide, reference=alone))[0]
    assert_close(points_of(kept), points_of(mocax.keep_contacts(WIDE, reference=CLAP)), 1e-4)


def test_a_resting_object_stays_still_and_keeps_its_size():
    corners = np.float32(np.random.default_rng(0).normal(0, 0.1, (8, 3)))
    clip = WALK.with_track("box", np.tile(corners + np.float32([2, 0.3, 1]), (90, 1, 1)), "point")
    box = np.asarray(mocax.scale_bones(clip, key=KEYS[0]).track("box"))
    assert np.ptp(box, axis=0).max() < 1e-6
    assert_close(box[0] - box[0, 0], corners - corners[0], 1e-5)
    assert_close(box[..., 1], clip.track("box")[..., 1], 1e-6)


def crawling():
    """Bent over so far that the hands, with their fingers flat, are on the floor."""
    clip = mocax.samples.lift(20, tempo=1e-3, representation="euler").without_tracks()
    angles = np.array(clip.joint_rot)
    for name, pitch in {"Spine": 100, "LeftArm": -95, "RightArm": -95}.items():
        joint = RIG.joint_index(name)
        turn = Rotation.from_euler("x", pitch, True) * Rotation.from_euler("ZXY", angles[:, joint])
        angles[:, joint] = turn.as_euler("ZXY")
    angles[:, [RIG.joint_index(x) for x in ("LeftUpLeg", "RightUpLeg")], 1] -= 1.1
    angles[:, [RIG.joint_index(x) for x in ("LeftLeg", "RightLeg")], 1] += 1.7
    clip = mocax.convert_arrays(clip.replace(joint_rot=angles), to_repr="quat")
    lowest = mocax.forward_kinematics(clip, position_space="node")[..., 1].min()
    return clip.replace(root_pos=clip.root_pos - np.float32([0, lowest, 0]))


def test_long_arms_do_not_go_through_the_floor():
    clip = crawling()
    long = with_bones(clip, ForeArm=1.4, Hand=1.4)
    plain, kept = (mocax.retarget(clip, to=long.skeleton, keep_contacts=x) for x in (False, True))
    lows = [mocax.forward_kinematics(x, position_space="node")[..., 1].min() for x in (plain, kept)]
    assert lows[0] < -0.1
    assert lows[1] > -0.01


@pytest.mark.parametrize("motion", [CLAP, LIFT, PARTNERS], ids=["clap", "lift", "partners"])
def test_retargeting_keeps_contacts_on_the_host_and_when_compiled(motion):
    target = with_bones(mocax.samples.walk(2), tArm=1.5, Hand=0.8).skeleton
    target = jax.device_get(
        mocax.scale(mocax.samples.walk(2).replace(skeleton=target), factor=100.0)
    ).skeleton
    retargeter = mocax.Retargeter(motion, target)
    kept, plain = retargeter(motion), mocax.retarget(motion, to=target, keep_contacts=False)
    assert isinstance(jax.tree.leaves(kept)[0], np.ndarray)
    assert np.quantile(contact_changes(kept, motion), 0.95) < 0.03
    assert np.quantile(contact_changes(plain, motion), 0.95) > 0.05
    for ours, theirs in zip(people(jax.jit(retargeter)(motion)), people(kept), strict=True):
        assert_close(points_of(ours), points_of(theirs), 0.05)


def test_labels_override_what_is_found():
    never = CLAP.with_track("contact", np.zeros((90, 21), bool), "joint")
    assert_same_motion(mocax.keep_contacts(WIDE, reference=never).without_tracks(), WIDE, 1e-4)
    always = CLAP.with_track("grip", np.tile(np.isin(range(21), [LEFT, RIGHT]), (90, 1)), "joint")
    # The hands open far beyond the range at which they would be found to touch.
    held = LIFT.replace(tracks={}).with_track(
        "box", LIFT.track("box")[:, None] + np.float32([[0, 0, 0.3], [0, 0, 0.4]]), "point"
    )
    moved = held.with_track("box", held.track("box") + np.float32([0, 0.1, 0]), "point")
    labelled = held.with_track("grip", always.track("grip"), "joint")
    rises = [
        (points_of(mocax.keep_contacts(moved, reference=labelled, labels=x)) - points_of(LIFT))[
            -1, LEFT, 1
        ]
        for x in (None, "grip")
    ]
    assert abs(rises[0]) < 1e-3
    assert rises[1] > 0.05


def test_a_missing_hand_is_not_held_and_spoils_nothing():
    confidence = np.ones((90, 21), np.float32)
    confidence[:, RIGHT] = 0
    wide, clap = (as_points(x).with_track("confidence", confidence) for x in (WIDE, CLAP))
    points = np.array(wide.joint_pos)
    points[:, RIGHT] = np.nan
    kept = mocax.keep_contacts(wide.replace(joint_pos=points), reference=clap)
    assert np.isfinite(kept.joint_pos).all()
    assert not np.asarray(kept.joint_pos)[:, RIGHT].any()
    assert_close(kept.joint_pos[:, RIGHT - 1], points[:, RIGHT - 1], 0.01)
    assert_close(kept.track("confidence"), confidence, 0)


def test_a_dropped_frame_does_not_jolt_the_hand():
    scores = np.ones((90, 21), np.float32)
    frame = int(np.flatnonzero(TOGETHER)[len(np.flatnonzero(TOGETHER)) // 2])
    results = []
    for score in (1, 0):
        scores[frame, LEFT - 1] = score
        wide, clap = (as_points(x).with_track("confidence", scores) for x in (WIDE, CLAP))
        results.append(mocax.keep_contacts(wide, reference=clap).joint_pos[:, [LEFT, RIGHT]])
    assert_close(*results, 0.015)


def test_arms_that_swing_past_the_hips_in_a_brisk_walk_touch_nothing():
    narrow = with_bones(WALK, tArm=0.3).replace(fps=45)
    points = points_of(narrow)
    assert np.linalg.norm(points[:, LEFT] - points[:, TOES[0] - 3], axis=-1).min() < 0.13
    smpl = mocax.ready_skeleton("smpl22")
    kept, plain = (mocax.retarget(narrow, to=smpl, keep_contacts=x) for x in (True, False))
    assert_close(points_of(kept), points_of(plain), 0.02)


def test_a_point_inside_the_trunk_is_no_object():
    smpl, marked = mocax.ready_skeleton("smpl22"), WALK.with_track("mass", WALK.root_pos, "point")
    assert_close(*(points_of(mocax.retarget(x, to=smpl)) for x in (marked, WALK)), 1e-5)


def test_a_point_inside_the_trunk_goes_along_with_new_bones():
    out = mocax.scale_bones(WALK.with_track("mass", WALK.root_pos, "point"), key=KEYS[0])
    loose = mocax.scale_bones(WALK, key=KEYS[0], keep_contacts=False)
    assert abs(loose.root_pos - WALK.root_pos)[:, 1].max() > 0.02
    assert_close(out.track("mass"), loose.root_pos, 1e-5)


def test_labels_of_another_kind_get_a_warning():
    with pytest.warns(UserWarning, match="no 'joint' or 'foot' track"):
        mocax.retarget(
            CLAP.with_track("contact", np.zeros((90, 21), int), "label"), to=WIDE.skeleton
        )


def test_real_runners_keep_their_elbows_and_a_lying_one_stays_above_the_floor(mocap):
    run, smpl = mocax.load(mocap / "actions/09_01.bvh"), mocax.ready_skeleton("smpl22")
    kept, plain = (mocax.retarget(run, to=smpl, keep_contacts=x) for x in (True, False))
    assert_close(points_of(kept), points_of(plain), 0.03)
    lying = mocax.load(mocap / "fbx/mixamo_stand_up_rig1.fbx")
    for key in KEYS:
        assert landmarks(mocax.scale_bones(lying, key=key))[:, [7, 10], 1].min() > -0.02


def test_gradients_are_finite_and_lead_from_the_object_to_the_hand():
    def hand(box, rotations):
        clip = LIFT.replace(joint_rot=rotations).with_track("box", box, "point")
        return mocax.forward_kinematics(mocax.keep_contacts(clip, reference=LIFT))[-1, LEFT, 1]

    by_box, by_rotations = jax.grad(hand, (0, 1))(LIFT.track("box"), LIFT.joint_rot)
    assert np.isfinite(by_rotations).all()
    assert_close(by_box.sum(axis=0), [0, 1, 0], 0.15)


def test_a_pipeline_supplies_the_reference():
    noise = (mocax.add_joint_rotation_noise, {"sigma": 0.08, "correlation_frames": 10})
    noisy, kept = (
        mocax.AugmentationPipeline(x)(CLAP, key=KEYS[0])
        for x in ([noise], [noise, mocax.keep_contacts])
    )
    assert contact_changes(kept, CLAP).mean() < contact_changes(noisy, CLAP).mean() / 3
    displace = (mocax.displace_track, {"name": "box"})
    once, twice = (
        mocax.AugmentationPipeline(x)(LIFT, key=KEYS[0])
        for x in ([displace], [displace, mocax.keep_contacts])
    )
    assert_same_motion(twice, once, 1e-3)


def test_bad_requests_are_named():
    arms = [x for x in range(21) if not RIG.joint_names[x].endswith(("Leg", "Foot", "Toe"))]
    upper = mocax.select_joints(CLAP, arms)
    cases = {
        "two arms and two legs": lambda: mocax.keep_contacts(upper, reference=upper),
        "same streams of the same joints": lambda: mocax.keep_contacts(CLAP, reference=upper),
        "has length 30": lambda: mocax.keep_contacts(CLAP, reference=CLAP[:30]),
        "labels='touch'": lambda: mocax.keep_contacts(CLAP, reference=CLAP, labels="touch"),
        r"tracks \['box'\], got 'ball'": lambda: mocax.displace_track(
            LIFT, name="ball", key=KEYS[0]
        ),
        "along_with": lambda: mocax.displace_track(
            LIFT, name="box", along_with=["lid"], key=KEYS[0]
        ),
        "one shape": lambda: contact_error(CLAP, CLAP[:30]),
    }
    for message, call in cases.items():
        with pytest.raises(ValueError, match=message):
            call()


# --- displace_track

UPRIGHT = np.tile(np.float32([1, 0, 0, 0]), (90, 1))
BOXED = LIFT.with_track("box_rot", UPRIGHT, "rotation").with_track(
    "box_size", np.full(90, 0.4, np.float32), "length"
)


@pytest.mark.parametrize("key", KEYS[:4], ids=range(4))
def test_the_hands_keep_their_places_on_a_displaced_box(key):
    out = jax.device_get(mocax.displace_track(BOXED, name="box", amount=0.2, key=key))
    turn, factor = (
        Rotation.from_quat(out.track("box_rot")[0], scalar_first=True),
        out.track("box_size")[0] / 0.4,
    )
    before, after = points_of(LIFT), points_of(out)
    for hand in (LEFT, RIGHT):
        wanted = out.track("box") + factor * turn.apply(before[:, hand] - LIFT.track("box"))
        assert_close(after[35:, hand], wanted[35:], 0.025)
    assert_close(after[:, TOES], before[:, TOES], 0.005)
    assert np.ptp(out.track("box")[:15], axis=0).max() < 1e-6
    assert_close(out.track("box")[0, 1], LIFT.track("box")[0, 1], 1e-6)
    assert np.abs(out.track("box") - LIFT.track("box")).max() > 0.03


def test_draws_fill_their_ranges_and_no_box_enters_the_trunk():
    keys = jax.random.split(KEYS[0], 200)
    out = jax.vmap(lambda key: mocax.displace_track(BOXED, name="box", distance=0.3, key=key))(keys)
    out = jax.device_get(out)
    shifts = np.linalg.norm(out.track("box")[:, 0] - LIFT.track("box")[0], axis=-1)
    assert 0.9 < shifts.max() / (0.3 * measures.leg_length(LIFT)) <= 1
    assert 0.28 < 2 * np.arcsin(np.abs(out.track("box_rot")[..., 2])).max() <= 0.3
    assert out.track("box")[:, -1, 2].min() > LIFT.track("box")[-1, 2] - 0.05


def test_a_resized_object_still_rests_on_its_underside():
    corners = np.float32(np.random.default_rng(0).uniform(-0.2, 0.2, (8, 3)))
    clip = LIFT.with_track("box_points", LIFT.track("box")[:, None] + corners, "point")
    out = mocax.displace_track(clip, name="box_points", amount=0.3, key=KEYS[1])
    before, after = (np.asarray(x.track("box_points")) for x in (clip, out))
    assert abs(np.ptp(after[0, :, 1]) / np.ptp(before[0, :, 1]) - 1) > 0.05
    assert_close(after[0, :, 1].min(), before[0, :, 1].min(), 1e-5)
    assert np.abs(out.track("box") - clip.track("box")).max() > 0.01


def test_the_people_of_a_scene_share_one_displaced_object():
    tall = mocax.samples.lift(height=1.9).with_track("box", LIFT.track("box"), "point")
    out = mocax.displace_track(mocax.Scene(mocax.stack([LIFT, tall])), name="box", key=KEYS[0])
    assert_close(*out.track("box"), 1e-6)


# --- The measures


def test_contact_error_is_the_mean_change_in_legs():
    points = np.float32(points_of(LIFT))
    box = LIFT.track("box") + 0 * points[:, 0]
    source = as_points(LIFT)[70:].with_track("box", box[70:], "point")
    moved = source.with_track("box", box[70:] + np.float32([0, 0, 0.1]), "point")
    gaps = [
        np.linalg.norm(points[70:, [LEFT, RIGHT]] - x.track("box")[:, None], axis=-1)
        for x in (moved, source)
    ]
    expected = np.abs(np.subtract(*gaps)).mean() / measures.leg_length(LIFT)
    assert_close(contact_error(moved, source), expected, 1e-6)
    assert_close(contact_error(mocax.scale(moved, factor=100.0), source), expected, 1e-5)
    batches = (mocax.stack([x, source[:8]]) for x in (moved, source))
    assert_close(jax.jit(contact_error)(*batches), [expected, 0], 1e-6)


def test_contact_error_sees_a_partner_leave():
    apart = facing(CLAP, 1.0)
    assert contact_error(PARTNERS, PARTNERS) == 0
    assert contact_error(apart, PARTNERS) > 0.05
    both = contact_error(mocax.stack([apart, PARTNERS]), mocax.stack([PARTNERS] * 2))
    assert_close(both, [contact_error(apart, PARTNERS), 0], 1e-6)


def test_self_penetration_is_the_overlap_of_two_capsules():
    clip = as_points(WALK[:4])
    points, marks = np.array(clip.joint_pos), landmarks(clip)
    middle = marks[:, [0, 3, 6, 9]].mean(axis=1)
    spine = marks[:, [6, 9]].mean(axis=1) - marks[:, [0, 3]].mean(axis=1)
    ahead = np.cross([1, 0, 0], spine)
    ahead /= np.linalg.norm(ahead, axis=1, keepdims=True)
    # A forearm that crosses in front of the spine, 4 cm from it.
    for joint, side in ((LEFT - 1, 0.12), (LEFT, -0.12)):
        points[:, joint] = middle + 0.04 * ahead + [side, 0, 0]
    depth = (0.1 + 0.025) * measures.leg_length(clip) - 0.04
    assert self_penetration(clip) == 0
    assert_close(self_penetration(clip.replace(joint_pos=points)), depth, 1e-5)


# --- Real files


@pytest.mark.parametrize("way", ["scale_bones", "smpl22", "a game character"])
def test_real_contacts_are_kept_smoothly(way, mocap):
    calls, motions = measures.ways_to_another_body(mocap, keys=3)[way], measures.real_motions(mocap)
    rows = [measures.measured(motion, calls) for motion in motions.values()]
    plain, kept, growths, slides = map(np.concatenate, zip(*rows, strict=True))
    assert np.quantile(kept, 0.95) < 0.03 < np.quantile(plain, 0.95) / 2
    assert growths.max() < 1.5
    assert slides.mean() < 1.01


def test_a_large_object_is_held_by_its_middle_while_it_is_carried():
    table = LIFT.with_track("box", LIFT.track("box") + np.float32([0, 0, 0.4]), "point")
    wide = with_bones(table, tArm=1.7).skeleton

    def grips(clip):
        hands = points_of(clip)[60:, [LEFT, RIGHT]]
        return np.linalg.norm(hands - clip.track("box")[60:, None], axis=-1)

    kept, loose = (mocax.retarget(table, to=wide, keep_contacts=x) for x in (True, False))
    assert grips(table).min() > 0.4
    assert np.abs(grips(loose) - grips(table)).max() > 0.02
    assert_close(grips(kept), grips(table), 0.005)
    assert contact_error(kept, table) < contact_error(loose, table) / 4


def test_an_objects_size_follows_it_into_another_unit():
    sized = LIFT.with_track("box_size", np.full(90, 0.4, np.float32), "length")
    in_cm = mocax.scale(sized, factor=100.0)
    for out in in_cm, mocax.retarget(sized, to=in_cm.skeleton):
        assert_close(out.track("box_size"), np.full(90, 40), 1e-3)
    assert_close(mocax.mirror(sized).track("box_size"), np.full(90, 0.4), 1e-7)


def test_hands_that_touch_at_the_fingers_stay_together():
    def gaps(scene):
        first, second = map(points_of, people(scene))
        return np.linalg.norm(first[:, LEFT] - second[:, RIGHT], axis=-1)

    # The wrists come to 0.29 legs from each other.
    scene = facing(CLAP, 0.8 + 0.24 - gaps(PARTNERS).min())
    short, frame = with_bones(CLAP, Hand=0.8).skeleton, gaps(scene).argmin()
    kept, loose = (gaps(mocax.retarget(scene, to=short, keep_contacts=x)) for x in (True, False))
    assert abs(loose - gaps(scene))[frame] > 0.05
    assert abs(kept - gaps(scene))[frame] < 0.02


def test_a_crowd_keeps_the_contacts_that_its_couples_keep_alone():
    couples = [mocax.translate(PARTNERS, x=3.0 * place) for place in range(3)]
    crowd = mocax.Scene(mocax.stack([people(x)[side] for side in (0, 1) for x in couples]))
    short = with_bones(CLAP, Hand=0.8).skeleton
    alone, together = (mocax.retarget(jax.device_get(x), to=short) for x in (PARTNERS, crowd))
    for person, own in enumerate(people(together)):
        assert_close(own.joint_rot, people(alone)[person // 3].joint_rot, 1e-3)


def test_the_work_for_each_person_does_not_grow_with_the_crowd():
    def operations(count):
        crowd = mocax.Scene(mocax.stack([CLAP[:16]] * count))
        step = jax.jit(lambda x: mocax.scale_bones(x, key=KEYS[0]))
        return step.lower(crowd).cost_analysis()["flops"] / count

    assert operations(20) < 1.2 * operations(5)

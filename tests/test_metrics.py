"""Each metric against plain NumPy or SciPy, and with padding, gaps, scenes and gradients."""

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import mocax
from mocax import metrics

FPS, FRAMES, JOINTS = 20, 12, 22
RANDOM = np.random.default_rng(0)
TARGET = RANDOM.normal(size=(3, FRAMES, JOINTS, 3))
GUESS = TARGET + 0.3 * RANDOM.normal(size=TARGET.shape)
SCORES = np.float64(RANDOM.uniform(size=TARGET.shape[:-1]) > 0.2)
RIG = mocax.ready_skeleton("smpl22")


def clip_of(points, **options):
    return mocax.from_keypoints(points, RIG, fps=FPS, dtype="f8", **options)


def aligned(points, target):
    ours, theirs = points - points.mean(axis=0), target - target.mean(axis=0)
    turned = Rotation.align_vectors(theirs, ours)[0].apply(ours)
    return target.mean(axis=0) + turned * (turned * theirs).sum() / (ours**2).sum()


def plain_pa(guess, target, known):
    frames = zip(guess, target, known, strict=True)
    gaps = [aligned(a[keep], b[keep]) - b[keep] for a, b, keep in frames]
    return np.linalg.norm(np.concatenate(gaps), axis=-1)


def plain_difference(order):
    def errors(guess, target, known):
        gaps = np.diff(np.where(known[..., None], guess - target, np.nan), order, axis=0)
        lengths = np.linalg.norm(gaps, axis=-1) * FPS**order
        return lengths[~np.isnan(lengths)]

    return errors


def plain_root_relative(guess, target, known):
    return plain_difference(0)(guess - guess[:, :1], target - target[:, :1], known & known[:, :1])


def root_relative(*sides, **options):
    return metrics.mpjpe(*sides, root_relative=True, **options)


PLAIN = {
    metrics.mpjpe: plain_difference(0),
    root_relative: plain_root_relative,
    metrics.pa_mpjpe: plain_pa,
    metrics.velocity_error: plain_difference(1),
    metrics.acceleration_error: plain_difference(2),
}
each_error = pytest.mark.parametrize("error", PLAIN, ids=lambda x: x.__name__)


def expected(error, lengths=(FRAMES,) * 3):
    rows = zip(GUESS, TARGET, SCORES > 0, lengths, strict=True)
    return [PLAIN[error](*(x[:length] for x in row)) for *row, length in rows]


@each_error
def test_an_error_leaves_out_padding_and_missing_joints(error):
    lengths = (FRAMES, 7, 9)
    clips = [
        clip_of(x[:n], confidence=y[:n]) for x, y, n in zip(TARGET, SCORES, lengths, strict=True)
    ]
    batch, each = mocax.stack(clips), expected(error, lengths)
    guess = np.where(batch.mask[..., None, None] & (SCORES[..., None] > 0), GUESS, np.nan)
    np.testing.assert_allclose(error(guess, batch), [x.mean() for x in each], rtol=1e-9)
    assert error(guess, batch, pooled=True) == pytest.approx(np.concatenate(each).mean())
    assert error(clip_of(GUESS[1, :7]), clips[1]) == pytest.approx(each[1].mean())


@each_error
def test_the_people_of_a_scene_count_together(error):
    people = mocax.stack([clip_of(x, confidence=y) for x, y in zip(TARGET, SCORES, strict=True)])
    scene = mocax.Scene(people, present=[True, False, True])
    mean = np.concatenate(expected(error)[::2]).mean()
    assert error(GUESS, scene) == pytest.approx(mean)
    both = error(np.stack([GUESS, TARGET]), mocax.stack([scene, scene]))
    np.testing.assert_allclose(both, [mean, 0], atol=1e-9)
    early = np.concatenate(expected(error, [6] * 3)[::2]).mean()
    assert error(GUESS, scene, mask=np.arange(FRAMES) < 6) == pytest.approx(early)


@each_error
def test_nan_is_a_gap_in_the_target_and_an_error_in_the_prediction(error):
    holed = np.where(SCORES[0, ..., None] > 0, TARGET[0], np.nan)
    assert error(clip_of(GUESS[0]), holed) == pytest.approx(expected(error)[0].mean())
    clip = clip_of(TARGET[0])
    assert np.isnan(error(holed, clip))
    assert np.isnan(error(clip.replace(joint_pos=holed), clip))
    assert np.isnan(error(GUESS[0], clip, mask=np.zeros(FRAMES)))


def test_a_mask_of_numbers_weighs_the_joints():
    weights = RANDOM.uniform(size=SCORES.shape)
    mean = np.average(np.linalg.norm(GUESS - TARGET, axis=-1), weights=weights)
    assert metrics.mpjpe(GUESS, TARGET, mask=weights, pooled=True) == pytest.approx(mean)
    flat = np.linalg.norm((GUESS - TARGET)[..., :2], axis=-1).mean(axis=(1, 2))
    np.testing.assert_allclose(metrics.mpjpe(GUESS[..., :2], TARGET[..., :2]), flat)


def test_procrustes_removes_a_turn_a_scale_and_a_shift_but_no_reflection():
    moved = 3 * TARGET @ Rotation.random(None, 1).as_matrix() + 5
    assert metrics.pa_mpjpe(moved, TARGET).max() < 1e-12
    mirrored, known = TARGET[0] * (-1, 1, 1), np.ones((FRAMES, JOINTS), bool)
    mean = plain_pa(mirrored, TARGET[0], known).mean()
    assert metrics.pa_mpjpe(mirrored, TARGET[0]) == pytest.approx(mean)
    assert np.isnan(metrics.pa_mpjpe(GUESS[0, :, :2], TARGET[0, :, :2]))


def test_a_clip_of_rotations_is_compared_by_its_kinematics():
    walk = mocax.samples.walk()
    assert metrics.mpjpe(mocax.forward_kinematics(walk) + 0.5, walk) == pytest.approx(0.75**0.5)


@pytest.mark.parametrize("representation", ["quat", "6d", "axisangle", "rotmat", "euler"])
def test_the_geodesic_error_is_scipys_angle(representation):
    ours, theirs = (Rotation.from_rotvec(x[0].reshape(-1, 3)) for x in (GUESS, TARGET))
    angles = (ours.inv() * theirs).magnitude().reshape(FRAMES, JOINTS)
    known = (SCORES[0] > 0) & (np.arange(FRAMES) < 9)[:, None]
    clip = mocax.MotionArrays(
        root_pos=TARGET[0, :, 0], joint_rot=TARGET[0], representation="axisangle", length=9
    ).with_track("confidence", SCORES[0])
    guess = mocax.convert_rotations(GUESS[0], "axisangle", representation, "ZYX") * known[..., None]
    found = metrics.geodesic_error(guess, clip, representation=representation, euler_orders="ZYX")
    assert found == pytest.approx(angles[known].mean())


def test_the_geodesic_error_takes_scenes_in_other_representations():
    walk = mocax.samples.walk()
    scene = mocax.Scene(mocax.stack([walk, walk]))
    batches = [mocax.stack([x, x]) for x in (scene, mocax.convert_arrays(scene, to_repr="6d"))]
    np.testing.assert_allclose(metrics.geodesic_error(*batches), [0, 0], atol=1e-6)


def test_gradients_are_finite_at_zero_error_and_exact_elsewhere(x64):
    line = TARGET[0] * (1, 0, 0)
    targets = np.stack([TARGET[0], TARGET[0], TARGET[0], line, 0 * line])
    guesses = np.stack([GUESS[0], TARGET[0], 0 * line, line, 0 * line])
    known = np.broadcast_to(SCORES[0], targets.shape[:-1])
    holed = np.where(known[..., None] > 0, targets, np.nan)

    def loss(x):
        errors = [metrics.mpjpe(x, holed), root_relative(x, holed), metrics.pa_mpjpe(x, holed)]
        errors += [
            metrics.acceleration_error(x, holed, fps=1),
            metrics.velocity_error(x, holed, fps=1),
        ]
        return sum(errors, metrics.geodesic_error(x, holed, representation="axisangle")).sum()

    value, gradient = jax.jit(jax.value_and_grad(loss))(guesses)
    assert value == pytest.approx(loss(guesses))
    assert np.isfinite(gradient).all()
    assert not gradient[known == 0].any()
    change = np.zeros_like(guesses)
    change[0] = 1e-6 * RANDOM.normal(size=GUESS[0].shape)
    slope = (loss(guesses + change) - loss(guesses - change)) / 2
    assert (gradient * change).sum() == pytest.approx(slope, rel=1e-5)


def test_sides_that_do_not_match_are_named():
    clip = clip_of(TARGET[0])
    for other, message in [
        (clip.replace(fps=30), "frame rate"),
        (clip.replace(skeleton=RIG.replace(world_up="+z")), "up axis"),
        (clip.replace(skeleton=RIG.replace(parents=[-1] + [0] * 21)), "joint order"),
        (TARGET[0, 1:], "one shape"),
        (TARGET[0, 0], "an axis of one frame"),
        (TARGET[0, ..., :2], "predicted has shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            metrics.mpjpe(other, clip)
    with pytest.raises(ValueError, match="mask must have shape"):
        metrics.mpjpe(clip, clip, mask=np.ones(JOINTS))
    with pytest.raises(ValueError, match="not negative"):
        metrics.mpjpe(clip, clip, mask=-SCORES[0])
    with pytest.raises(ValueError, match="pass fps="):
        metrics.velocity_error(GUESS, TARGET)
    with pytest.raises(ValueError, match="pass representation="):
        metrics.geodesic_error(GUESS, TARGET)
    with pytest.raises(ValueError, match="fit_rotations"):
        metrics.geodesic_error(clip, clip)
    with pytest.raises(ValueError, match="needs a 3D clip"):
        metrics.foot_skate(
            mocax.from_keypoints(TARGET[0, ..., :2], RIG.replace(offsets=None), fps=FPS)
        )
    with pytest.raises(TypeError, match="from_keypoints"):
        metrics.jerk(TARGET)


def plain_skate(points, height=0.5, floor=-0.2):
    toes = points[:, [10, 11]]
    level = np.clip(((toes[1:] + toes[:-1])[..., 1] / 2 - floor) / height, 0, 1)
    return FPS * np.linalg.norm(np.diff(toes[..., ::2], axis=0), axis=-1) * (2 - 2**level)


def plain_drift(points):
    lengths = np.linalg.norm(points[:, 1:] - points[:, RIG.parents[1:]], axis=-1)
    return np.abs(lengths - lengths.mean(axis=0)) / lengths.mean()


def plain_sliding(points):
    return FPS * np.linalg.norm(np.diff(points[:, [7, 10, 8, 11], ::2], axis=0), axis=-1)


def sliding(clip, **options):
    return metrics.foot_sliding(clip, contacts=np.ones((*clip.mask.shape, 4)), **options)


@pytest.mark.parametrize(
    ("measure", "plain"),
    [
        (lambda x, **more: metrics.foot_skate(x, height=0.5, floor=-0.2, **more), plain_skate),
        (sliding, plain_sliding),
        (metrics.jerk, lambda x: FPS**3 * np.linalg.norm(np.diff(x, 3, axis=0), axis=-1)),
        (metrics.floor_penetration, lambda x: np.maximum(-x[:, 1:, 1].min(axis=1), 0)),
        (metrics.bone_length_drift, plain_drift),
    ],
    ids=["skate", "sliding", "jerk", "penetration", "drift"],
)
def test_a_measure_of_a_batch_is_numpys_for_each_clip(measure, plain):
    clips = [TARGET[0], TARGET[1, :7]]
    batch, each = mocax.stack([*map(clip_of, clips)]), [*map(plain, clips)]
    np.testing.assert_allclose(measure(batch), [x.mean() for x in each], rtol=1e-9)
    if plain is not plain_drift:
        assert measure(batch, pooled=True) == pytest.approx(np.concatenate(each).mean())


def test_foot_skate_needs_no_unit_and_skips_a_missing_toe():
    walk = mocax.samples.walk()
    points = mocax.forward_kinematics(walk)
    drifting = points + np.arange(len(points))[:, None, None] * np.float32([1 / walk.fps, 0, 0])

    def skate(x):
        return metrics.foot_skate(mocax.from_keypoints(x, walk.skeleton, fps=walk.fps))

    assert skate(points) < 0.4 * skate(drifting)
    assert skate(100 * drifting) == pytest.approx(100 * skate(drifting), rel=1e-4)
    assert skate(drifting + np.float32([0, 0.1, 0])) == 0
    holed = drifting.copy()
    holed[20, mocax.get_feet(walk.skeleton)[0][1]] = np.nan
    assert skate(holed) == pytest.approx(skate(drifting), rel=0.05)


def test_a_compiled_batch_of_still_clips_has_finite_gradients():
    still = mocax.from_keypoints(np.repeat(TARGET[0, :1], FRAMES, axis=0), RIG, fps=FPS)
    batch = mocax.stack([still, mocax.from_keypoints(TARGET[1, :7], RIG, fps=FPS)])

    def scores(points):
        clips = batch.replace(joint_pos=points)
        measures = (metrics.foot_skate, metrics.jerk, metrics.bone_length_drift)
        each = sum((x(clips) for x in measures), metrics.mpjpe(clips, batch))
        return each.sum(), each

    gradient, each = jax.jit(jax.grad(scores, has_aux=True))(batch.joint_pos)
    assert np.isfinite(gradient).all()
    np.testing.assert_allclose(each, scores(batch.joint_pos)[1], rtol=1e-4, atol=1e-5)

"""Making the errors of a pose estimator, and repairing its gaps. For 2D and 3D positions alike."""

from typing import Unpack

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment import draws
from mocax.augment.occlusion import happens, random_runs
from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import TRACKS
from mocax.base.arrays import Array, Flag, Scalar, is_traced
from mocax.base.backend import materialize, unrolled
from mocax.base.checks import BELOW_ONE, NON_NEGATIVE, PROBABILITY, check_count
from mocax.kinematics.positions import zero_unless
from mocax.motion import resolve
from mocax.motion.tracks import CONFIDENCE, PRESENT, Track
from mocax.motion.working import WorkingClip, hold_last_frame
from mocax.ops.missing import Bridge, hide, known_joints
from mocax.ops.space import restarted
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.skeleton.landmarks import parts_of
from mocax.skeleton.symmetry import find_symmetry

_KEYPOINTS = frozenset({"root_pos", "joint_pos", TRACKS})
# A joint with a lower confidence than this jitters no further.
_LEAST_CONFIDENCE = 0.1


@augmentation(
    streams=_KEYPOINTS,
    requires="joint_pos",
    perturbs=True,
    hides=True,
    is_compiled=False,
    sigma=NON_NEGATIVE,
    correlation_frames=NON_NEGATIVE,
    confidence_loss=BELOW_ONE,
    drop_rate=PROBABILITY,
    swap_rate=PROBABILITY,
)
def add_estimator_noise(
    clip: WorkingClip,
    *,
    key: jax.Array,
    sigma: Scalar = 0.005,
    correlation_frames: Scalar = 0.0,
    confidence_loss: Scalar = 0.0,
    drop_rate: Scalar = 0.02,
    swap_rate: Scalar = 0.01,
    swap_frames: int = 3,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Jitter joints by more the lower their confidence is, drop some, and briefly swap sides.

    Tracks other than the confidence stay as they are, since they describe what really happened.

    Args:
        clip: A clip or a scene of `joint_pos`.
        key: A JAX key.
        sigma: The jitter along each axis at a confidence of 1, as a share of the body's size. It
            is divided by the confidence, as far as that is between 0.1 and 1. The size is the mean
            over frames of the longest side of the box around the joints.
        correlation_frames: Above 0, the jitter is smooth over about this many frames.
        confidence_loss: First lower each confidence by a uniformly random share of up to this.
            It gives varied scores to a clip that has none, such as a projected one.
        drop_rate: The chance that a joint goes missing, in each frame anew.
        swap_rate: The chance that the two arms are swapped, in each run of frames anew; and
            likewise for the legs. Above 0, it needs a skeleton with left/right pairs.
        swap_frames: How long such a run is.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene with noisy `joint_pos` and a "confidence" track, which is zero where a
        joint was dropped.

    Raises:
        ValueError: If the clip has rotations, or `swap_rate` is above 0 and the rig has no paired
            arms or legs.

    Example:
        >>> pose = mocax.camera.random_view(clip, key=key, with_target=False)
        >>> noisy = mocax.keypoints.add_estimator_noise(pose, key=key, drop_rate=0.5)
        >>> bool((noisy.track("confidence") == 0).any())
        True
    """
    jitter_key, score_key, drop_key, swap_key = jax.random.split(unrolled(key), 4)
    known = known_joints(clip)
    points = zero_unless(known, clip.positions["joint_pos"])
    shares = jax.random.uniform(unrolled(score_key), known.T.shape, np.float32).astype(clip.dtype)
    scores = _scores(clip, known) * (1 - confidence_loss * hold_last_frame(shares, clip.length).T)
    spread = sigma * _body_size(clip, points, known) / jnp.clip(scores, _LEAST_CONFIDENCE, 1)
    unit = draws.gaussian(jitter_key, clip, len(known), correlation_frames)[: clip.dims]
    jitter = planes.scale(unit, spread)
    values = (*planes.add(clip.positions["joint_pos"], jitter), scores)
    if is_traced(swap_rate) or swap_rate > 0:
        values = _with_swaps(clip, materialize(values), swap_key, swap_rate, swap_frames)
    out = _with_scores(clip, values[-1]).replace(joint_pos=values[:-1])
    if clip.position_centering == "world":
        # Otherwise centring on the root would give its true place away.
        out = out.replace(root_pos=tuple(x[:1] for x in values[:-1]))
    out = out.replace(valid=out.valid & _has_values(clip, known))
    return hide(out, happens(drop_key, known.T.shape, drop_rate))


@augmentation(streams=_KEYPOINTS, requires="joint_pos")
def fill_gaps(
    clip: WorkingClip,
    *,
    max_frames: int | None = None,
    hold_ends: bool = True,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Interpolate each missing joint linearly between the nearest frames that have it.

    It gets the lower confidence of those two. A joint that no frame has stays missing, and so does
    a person of a scene while they are absent.

    Args:
        clip: A clip or a scene of `joint_pos`.
        max_frames: Leave gaps that are longer than this. By default none is too long.
        hold_ends: Fill a gap at the start or the end with the nearest position.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene with the gaps filled, and a "confidence" track.

    Raises:
        ValueError: If the clip has rotations, or no `joint_pos`.

    Example:
        >>> points = np.array([[[2.0, 2.0]], [[np.nan, np.nan]], [[4.0, 8.0]]])
        >>> mocax.keypoints.fill_gaps(mocax.from_keypoints(points)).joint_pos[1].tolist()
        [[3.0, 5.0]]
    """
    known = known_joints(clip)
    bridge = Bridge.over(known, clip.dtype)
    # A gap at an end has the same frame on both sides.
    before, after = bridge.ends
    is_filled = hold_ends | (before < after)
    if max_frames is not None:
        frames = clip.frames[None]
        start = jnp.where(before < frames, before + 1, 0)
        end = jnp.where(after > frames, after, clip.length)
        is_filled = is_filled & (end - start <= check_count("max_frames", max_frames))
    if PRESENT in clip.tracks:
        is_filled = is_filled & clip.tracks[PRESENT].values[None]
    scores = jnp.where(is_filled | known, jnp.minimum(*bridge.at_ends(_scores(clip, known))), 0)
    out = _with_scores(clip, scores).replace(**jax.tree.map(bridge.filled, clip.streams))
    return restarted(out.replace(valid=out.valid & _has_values(clip, known)), clip)


def _scores(clip: WorkingClip, known: Array) -> Array:
    """(J, F) the confidence, or else ones; and zero wherever a joint is not `known`."""
    track = clip.tracks.get(CONFIDENCE)
    return jnp.where(known, track.values.T if track else 1, 0).astype(clip.dtype)


def _with_scores(clip: WorkingClip, scores: Array) -> WorkingClip:
    track = clip.tracks.get(CONFIDENCE, Track(scores.T, "joint"))
    return clip.replace(tracks=clip.tracks | {CONFIDENCE: track.map(lambda _: scores.T)})


def _has_values(clip: WorkingClip, known: Array) -> Flag:
    """False if an earlier bad value made the clip NaN throughout, which is no gap."""
    return known.any() if clip.known is None else known.any() | ~clip.known.any()


def _body_size(clip: WorkingClip, points: Planes, known: Array) -> Array:
    """(1, 1) the mean over frames of the longest side of the box around the known joints."""
    has_body = jnp.any(known, axis=0, keepdims=True)
    counts, stacked = (known | ~has_body)[None], jnp.stack(points)
    high, low = (jnp.where(counts, x, -np.inf).max(axis=1) for x in (stacked, -stacked))
    return clip.mean((high + low).max(axis=0, keepdims=True), has_body)


def _with_swaps(
    clip: WorkingClip, values: Planes, key: jax.Array, rate: Scalar, span: int
) -> Planes:
    rig = resolve.rig(clip.skeleton, "add_estimator_noise, with a swap_rate above 0,")
    partner = find_symmetry(rig.lr_pairs, rig.num_joints, None).partner
    limbs = np.array([part.removeprefix("left_").removeprefix("right_") for part in parts_of(rig)])
    members = [(limbs == x) & (limbs[partner] == x) for x in ("arm", "leg")]
    if not any((x & (partner != np.arange(len(partner)))).any() for x in members):
        raise ValueError("add_estimator_noise finds no paired arms or legs; pass swap_rate=0")
    span = check_count("swap_frames", span)
    runs = (random_runs(own, clip, span, rate) for own in jax.random.split(key))
    arms, legs = (x[:, None] & y[None] for x, y in zip(members, runs, strict=True))
    is_swapped = hold_last_frame(arms | legs, clip.length, axis=1)
    return planes.where(is_swapped, materialize(planes.take(values, partner, axis=0)), values)

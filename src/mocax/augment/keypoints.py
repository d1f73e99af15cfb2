"""Steps for the keypoints of pose estimators: their image, their errors and their gaps."""

import math
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment import noise
from mocax.augment.occlusion import happens, masked, random_runs
from mocax.augment.parts import Parts, mapped_parts, select
from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import augmentation
from mocax.augment.traits import TRACKS, Masked, on_excerpts, only_2d
from mocax.base.arrays import Array, Flag, Scalar, is_traced, namespace
from mocax.base.backend import in_one_kernel, materialize, unrolled
from mocax.base.checks import (
    BELOW_ONE,
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    SHARE,
    Range,
    check_choice,
    check_count,
    checked_range,
)
from mocax.motion import resolve
from mocax.motion.tracks import CONFIDENCE, PRESENT, Track
from mocax.motion.validation import box_of_size
from mocax.motion.working import WorkingClip, first_known, hold_last_frame
from mocax.ops import image
from mocax.ops.missing import Gaps, find_gaps, known_joints
from mocax.ops.space import recentered_after, refuse_lifting_target
from mocax.rotations import planes
from mocax.rotations.planes import Planes, zero_unless
from mocax.skeleton.skeleton import parts_of
from mocax.skeleton.symmetry import find_symmetry

# --- Steps that turn, crop, resize and normalise the image of a 2D clip.
#
# The people of a scene share one image, so "the body" is then all of them together.

# How many windows a random crop tries before it takes the central square.
_ATTEMPTS = 10
_PADDING = 0.25


@on_excerpts()
@only_2d
@augmentation(angle=FINITE)
def rotate_2d(
    clip: WorkingClip,
    *,
    angle: Scalar,
    degrees: bool = False,
    about: str = "image",
    parts: Parts | None = None,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Turn the keypoints within their image.

    Args:
        clip: A 2D clip or scene.
        angle: From x towards y, which is clockwise on a screen.
        degrees: Whether `angle` is in degrees.
        about: The point that stays: the middle of the "image" or of the "body", or the "origin".
        parts: Turn only these parts, named as for `mask_body_parts`. Each moves about its own first
            joint in each frame, as "left_hand" does about its wrist. Leave `about` out then.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene with turned keypoints, in the same image.

    Raises:
        ValueError: If the clip is 3D, or has a lifting target, which would no longer match the
            keypoints.

    Example:
        >>> pose = mocax.from_keypoints([[[100.0, 50.0], [140.0, 70.0]]], image_size=(200, 100))
        >>> mocax.keypoints.rotate_2d(pose, angle=180, degrees=True).joint_pos.round().tolist()
        [[[100.0, 50.0], [60.0, 30.0]]]
    """
    refuse_lifting_target(clip, "rotate_2d")
    radians = jnp.asarray(angle * (math.pi / 180 if degrees else 1), clip.dtype)
    sine, cosine = jnp.sin(radians), jnp.cos(radians)

    def turn(point: Planes) -> Planes:
        return cosine * point[0] - sine * point[1], sine * point[0] + cosine * point[1]

    if parts is not None:
        chosen = select(clip, parts, "rotate_2d", has_pivot=about != "image")
        return mapped_parts(clip, turn, chosen)
    return image.mapped_about(clip, turn, about, "rotate_2d")


@only_2d
@augmentation(keeps_numpy=True, padding=NON_NEGATIVE, min_size=NON_NEGATIVE)
def crop_to_body(
    clip: WorkingClip,
    *,
    padding: Scalar = _PADDING,
    square: bool = True,
    min_size: Scalar = 0.0,
    whole_pixels: bool = False,
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Make the image the box around the known joints of all frames, as PYSKL's `PoseCompact` does.

    The new image starts at (0, 0), and may reach beyond the old one. Nothing is scaled.

    Args:
        clip: A 2D clip or scene.
        padding: By what share the box is wider and taller than the joints.
        square: Lengthen the shorter side to match the longer one.
        min_size: If the joints span less than this in either direction, nothing is cropped.
        whole_pixels: Cut the box's corners to whole numbers, as PYSKL does.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene in the coordinates of the new image.

    Raises:
        ValueError: If the clip is 3D.

    Example:
        >>> pose = mocax.from_keypoints([[[100.0, 50.0], [140.0, 70.0]]], image_size=(200, 100))
        >>> mocax.keypoints.crop_to_body(pose, padding=0).joint_pos.tolist()
        [[[0.0, 10.0], [40.0, 30.0]]]
    """
    xp, body = namespace(clip, padding), image.body_box(clip)
    window = _around(body, 1 + padding, square)
    window = xp.trunc(window) if whole_pixels else window
    has_room = (image.size(body) >= min_size).all() & (image.size(window) > 0).all()
    whole = _around(body, 1 + padding, square, 1) if clip.image_box is None else clip.image_box
    window = xp.where(has_room, window, whole)
    return image.reframed(clip, window, window - window[:1], "crop_to_body")


@on_excerpts()
@only_2d
@augmentation(keeps_numpy=True)
def resize_image(clip: WorkingClip, *, size: Any, **rig: Unpack[RigKeywords]) -> WorkingClip:
    """Stretch the image to another size, and the keypoints with it.

    Args:
        clip: A 2D clip or scene.
        size: The new `(width, height)`, which must be concrete.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene in the coordinates of the new image.

    Raises:
        ValueError: If the clip is 3D, or its image has no known size.

    Example:
        >>> pose = mocax.from_keypoints([[[100.0, 50.0], [140.0, 70.0]]], image_size=(200, 100))
        >>> mocax.keypoints.resize_image(pose, size=(100, 100)).joint_pos.tolist()
        [[[50.0, 50.0], [70.0, 70.0]]]
    """
    box = box_of_size(size, "size").astype(clip.dtype)
    return image.reframed(clip, resolve.image_box(clip, "resize_image"), box, "resize_image")


@only_2d
@augmentation(is_compiled=False)
def random_resized_crop(
    clip: WorkingClip,
    *,
    size: Any,
    key: jax.Array,
    area: Range = (0.56, 1.0),
    aspect: Range = (3 / 4, 4 / 3),
    around: str = "body",
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Cut one random window out of all frames, and stretch it to `size`, as PoseC3D does.

    Joints that fall outside keep their coordinates; see `mask_outside_image`.

    Args:
        clip: A 2D clip or scene.
        size: The new image's `(width, height)`, which must be concrete.
        key: A JAX key.
        area: The range of the window's share of the area. The draw is uniform.
        aspect: The range of its width over its height. The draw is log-uniform.
        around: What the window is cut from: the square that `crop_to_body` gives around the
            "body", or the whole "image".
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene in the coordinates of the new image.

    Raises:
        ValueError: If the clip is 3D, or a range is out of bounds.

    Example:
        >>> pose = mocax.from_keypoints([[[100.0, 50.0], [140.0, 70.0]]], image_size=(200, 100))
        >>> mocax.keypoints.random_resized_crop(pose, size=(56, 56), key=key).image_size.tolist()
        [56.0, 56.0]
    """
    check_choice("around", around, ("body", "image"))
    areas, has_area = checked_range("area", area, SHARE)
    aspects, has_aspect = checked_range("aspect", aspect, POSITIVE)
    if around == "body":
        whole = _around(image.body_box(clip), 1 + _PADDING, True, least=1)
    else:
        whole = resolve.image_box(clip, "random_resized_crop")
    window = _random_window(whole, key, areas, aspects)
    box = box_of_size(size, "size").astype(clip.dtype)
    clip = clip.replace(valid=clip.valid & has_area & has_aspect)
    return image.reframed(clip, window, box, "random_resized_crop")


@on_excerpts()
@only_2d
@augmentation(keeps_numpy=True)
def normalize_to_image(
    clip: WorkingClip, *, keep_aspect: bool = True, **rig: Unpack[RigKeywords]
) -> WorkingClip:
    """Put the middle of the image at 0, and its left and right edges at -1 and 1.

    Args:
        clip: A 2D clip or scene.
        keep_aspect: Scale y as much as x, as lifting models expect. Otherwise the top and the
            bottom are at -1 and 1 too, as in PYSKL's `PreNormalize2D`.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene in the new coordinates. Its `image_box` is in those too.

    Raises:
        ValueError: If the clip is 3D, or its image has no known size.

    Example:
        >>> pose = mocax.from_keypoints([[[100.0, 50.0], [140.0, 70.0]]], image_size=(200, 100))
        >>> np.allclose(mocax.keypoints.normalize_to_image(pose).joint_pos, [[0, 0], [0.4, 0.2]])
        True
    """
    window = resolve.image_box(clip, "normalize_to_image")
    sides = image.size(window)
    sides = 2 * sides / (sides[0] if keep_aspect else sides)
    return image.reframed(clip, window, image.box_around(0 * sides, sides), "normalize_to_image")


@only_2d
@augmentation(keeps_numpy=True, margin=POSITIVE)
def normalize_to_body(
    clip: WorkingClip, *, margin: Scalar = 1.0, keep_aspect: bool = True, **rig: Unpack[RigKeywords]
) -> WorkingClip:
    """Fit the known joints of all frames into -1 to 1, as MotionBERT's `crop_scale` does.

    That square becomes the image, so the clip need not know its own.

    Args:
        clip: A 2D clip or scene.
        margin: How many times as large as the joints' box the square is.
        keep_aspect: Scale both axes by the longer side of the box. Otherwise each fills the square.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene in the new coordinates.

    Raises:
        ValueError: If the clip is 3D.

    Example:
        >>> pose = mocax.from_keypoints([[[100.0, 50.0], [140.0, 70.0]]], image_size=(200, 100))
        >>> np.allclose(mocax.keypoints.normalize_to_body(pose).joint_pos, [[-1, -0.5], [1, 0.5]])
        True
    """
    window = _around(image.body_box(clip), margin, keep_aspect, least=2)
    box = np.array([[-1, -1], [1, 1]], clip.dtype)
    return image.reframed(clip, window, box, "normalize_to_body")


@on_excerpts()
@only_2d
@augmentation(hides=True, keeps_numpy=True)
def mask_outside_image(
    clip: WorkingClip, *, fill: str = "zero", **rig: Unpack[RigKeywords]
) -> Masked:
    """Hide the joints that lie outside the image, such as after a crop or a shift.

    Args:
        clip: A 2D clip or scene.
        fill: What takes the place of a hidden joint, as in `mocax.mask_joints`.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        A `mocax.Masked` pair of the clip and its (F, J) visible joints.

    Raises:
        ValueError: If the clip is 3D, or its image has no known size.

    Example:
        >>> pose = mocax.from_keypoints([[[100.0, 50.0], [140.0, 70.0]]], image_size=(200, 100))
        >>> mocax.keypoints.mask_outside_image(mocax.translate(pose, x=80)).visible.tolist()
        [[True, False]]
    """
    box = resolve.image_box(clip, "mask_outside_image")
    return masked(clip, image.is_outside(clip.positions["joint_pos"], box).T, fill)


def _around(box: Array, factor: Scalar, square: bool, least: float = 0) -> Array:
    """`box` grown by `factor` about its middle. A side of no length becomes `least` long."""
    xp, sides = namespace(box, factor), image.size(box) * factor
    sides = xp.broadcast_to(sides.max(), (2,)) if square else sides
    return image.box_around(image.middle(box), xp.where(sides > 0, sides, least))


@jax.jit
def _random_window(box: Array, key: jax.Array, areas: Array, aspects: Array) -> Array:
    """The first of several windows that fits into `box`, at a uniformly random place."""
    draws = jax.random.uniform(unrolled(key), (2, _ATTEMPTS + 1), np.float32).astype(box.dtype)
    (least, most), (narrow, wide) = areas.astype(box.dtype), jnp.log(aspects).astype(box.dtype)
    whole = image.size(box)
    side = jnp.sqrt((least + (most - least) * draws[0, 1:]) * whole[0] * whole[1])
    stretch = jnp.exp((narrow + (wide - narrow) * draws[1, 1:]) / 2)
    candidates = jnp.stack([side * stretch, side / stretch], axis=1)
    # Rounding must not rule out the whole box.
    fits = (candidates <= whole[None] * (1 + 1e-6)).all(axis=1)
    sides = jnp.where(fits.any(), first_known(candidates, fits, 0)[0], whole.min())
    corner = box[0] + (whole - sides) * jnp.where(fits.any(), draws[:, 0], 0.5)
    return jnp.stack([corner, corner + sides])


# --- Making the errors of a pose estimator, and repairing its gaps. For 2D and 3D positions alike.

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
    scores = _scores(clip, known)
    if is_traced(confidence_loss) or confidence_loss > 0:
        draws = jax.random.uniform(unrolled(score_key), known.T.shape, np.float32)
        shares = planes.transposed(hold_last_frame(draws.astype(clip.dtype), clip.length))
        scores = scores * (1 - confidence_loss * shares)
    spread = sigma * _body_size(clip, points, known) / jnp.clip(scores, _LEAST_CONFIDENCE, 1)
    unit = noise.gaussian_field(jitter_key, clip, len(known), correlation_frames)[: clip.dims]
    jitter = planes.scale(unit, spread)
    values = (*planes.add(clip.positions["joint_pos"], jitter), scores)
    if is_traced(swap_rate) or swap_rate > 0:
        values = _with_swaps(clip, in_one_kernel(values), swap_key, swap_rate, swap_frames)
    out = clip.replace(joint_pos=values[:-1])
    if clip.position_centering == "world":
        # Otherwise centring on the root would give its true place away.
        out = out.replace(root_pos=tuple(x[:1] for x in values[:-1]))
    out = out.replace(valid=out.valid & _has_values(clip, known))
    is_dropped = planes.transposed(happens(drop_key, known.T.shape, drop_rate))
    scores = jnp.where(hold_last_frame(is_dropped, clip.length, axis=1), 0, values[-1])
    return recentered_after(_with_scores(out, scores), _with_scores(out, values[-1]))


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
    gaps = find_gaps(known, clip.dtype)
    # A gap at an end has the same frame on both sides.
    before, after, _ = gaps
    is_filled = hold_ends | (before < after)
    if max_frames is not None:
        frames = clip.frames[None]
        start = jnp.where(before < frames, before + 1, 0)
        end = jnp.where(after > frames, after, clip.length)
        is_filled = is_filled & (end - start <= check_count("max_frames", max_frames))
    if PRESENT in clip.tracks:
        is_filled = is_filled & clip.tracks[PRESENT].values[None]
    (first,), (second,), _ = gaps.around((_scores(clip, known),))
    out = _with_scores(clip, jnp.where(is_filled | known, jnp.minimum(first, second), 0))
    points = gaps.bridged(zero_unless(known, clip.positions["joint_pos"]))
    path = Gaps(*planes.rows(gaps, [0])).bridged(zero_unless(known[:1], clip.root_pos))
    out = out.replace(root_pos=path, joint_pos=in_one_kernel(points))
    return recentered_after(out.replace(valid=out.valid & _has_values(clip, known)), clip)


def _scores(clip: WorkingClip, known: Array) -> Array:
    """(J, F) the confidence, or else ones; and zero wherever a joint is not `known`."""
    track = clip.tracks.get(CONFIDENCE)
    return jnp.where(known, planes.transposed(track.values) if track else 1, 0).astype(clip.dtype)


def _with_scores(clip: WorkingClip, scores: Array) -> WorkingClip:
    values = planes.transposed(scores)
    track = clip.tracks.get(CONFIDENCE, Track(values, "joint"))
    return clip.replace(tracks=clip.tracks | {CONFIDENCE: track.map(lambda _: values)})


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
    runs = [random_runs(own, clip, span, rate) for own in jax.random.split(key)]
    runs = materialize([hold_last_frame(x, clip.length) for x in runs])
    arms, legs = (x[:, None] & y[None] for x, y in zip(members, runs, strict=True))
    is_swapped = arms | legs
    return in_one_kernel(
        planes.where(is_swapped, materialize(planes.take(values, partner, axis=0)), values)
    )

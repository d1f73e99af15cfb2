"""PoseC3D's input: a Gaussian blob for each joint or limb, in each frame."""

from collections.abc import Sequence

import numpy as np

from mocax.base.arrays import Array, Scalar, jit_unless_numpy, namespace
from mocax.base.backend import materialize
from mocax.base.checks import POSITIVE, check_count, check_scalar
from mocax.features.derive import Derivation
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene, clips_of, per_person
from mocax.motion.validation import joint_count
from mocax.motion.working import nan_unless
from mocax.ops import image
from mocax.rotations import planes
from mocax.rotations.planes import Planes
from mocax.skeleton.lookups import linked_parents, links
from mocax.skeleton.tree import find_joint

Limbs = tuple[tuple[int, int], ...]

# As in PYSKL, a blob ends this many sigmas from its middle, and a lower score draws none.
_REACH, _LEAST_SCORE = 3, 1e-3


def heatmaps(
    clip: Motion,
    *,
    size: tuple[int, int],
    sigma: Scalar = 0.6,
    limbs: bool | Sequence[Sequence[int | str]] = False,
    use_confidence: bool = True,
) -> Array:
    """The heatmap volume of a 2D clip or scene, as PYSKL's `GeneratePoseTarget` draws it.

    Args:
        clip: One clip or scene. Its image is stretched over the heatmap, so crop it first.
        size: The heatmap's `(width, height)` in cells.
        sigma: The blobs' standard deviation in cells.
        limbs: Draw limbs in place of joints. True gives one from each joint but the root to its
            parent. Or list the two joints of each, by name or index.
        use_confidence: A blob peaks at its joint's confidence, or the lower of its limb's two.
            Otherwise it peaks at 1.

    Returns:
        (C, F, height, width), with a channel for each joint or limb. People share the channels,
        and the highest value wins. Missing joints and padding frames are zero.

    Raises:
        ValueError: If the clip is 3D, or its image has no known size.

    Example:
        >>> pose = mocax.camera.random_view(clip, key=key, with_target=False)
        >>> cropped = mocax.keypoints.crop_to_body(pose)
        >>> mocax.keypoints.heatmaps(cropped, size=(32, 24)).shape == (21, clip.frame_count, 24, 32)
        True
    """
    resolve.require_one(clip, "heatmaps")
    resolve.require_dims(clip, 2, "heatmaps")
    resolve.image_box(clips_of(clip), "heatmaps")
    if np.shape(size) != (2,):
        raise ValueError(f"size must be (width, height), got {size!r}")
    cells = check_count("size", size[0]), check_count("size", size[1])
    ends, sigma_and_flag = _limb_ends(clips_of(clip), limbs), check_scalar("sigma", sigma, POSITIVE)
    return _volume(clip, *sigma_and_flag, cells, ends, use_confidence)


def _limb_ends(clip: MotionArrays, limbs: bool | Sequence[Sequence[int | str]]) -> Limbs | None:
    if limbs is False:
        return None
    if limbs is True:
        parents = linked_parents(resolve.rig(clip.skeleton, "heatmaps with limbs=True"))
        return tuple((parent, joint) for joint, parent in links(parents))
    if not len(limbs) or any(np.shape(limb) != (2,) for limb in limbs):
        raise ValueError(f"limbs must be True, False or a list of pairs of joints, got {limbs!r}")
    names = clip.skeleton.joint_names if clip.skeleton else ("",) * joint_count(clip)
    return tuple((find_joint(start, names), find_joint(end, names)) for start, end in limbs)


@jit_unless_numpy("cells", "limbs", "use_confidence")
def _volume(
    motion: Motion,
    sigma: Scalar,
    is_valid: bool | Array,
    cells: tuple[int, int],
    limbs: Limbs | None,
    use_confidence: bool,
) -> Array:
    def draw(clip: MotionArrays) -> Array:
        points, scores = _in_cells(clip, cells, use_confidence)
        width = namespace(points, sigma).asarray(sigma, scores.dtype)
        if limbs is None:
            return _joint_blobs(points, scores, width, cells)
        return _limb_blobs(points, scores, width, cells, limbs)

    volume = per_person(draw, motion)
    return nan_unless(volume.max(axis=0) if isinstance(motion, Scene) else volume, is_valid)


def _in_cells(
    clip: MotionArrays, cells: tuple[int, int], use_confidence: bool
) -> tuple[Planes, Array]:
    """The joints' places in the heatmap and their peaks, all (J, F, 1, 1)."""
    derive, box = Derivation(clip, "world"), resolve.image_box(clip, "heatmaps")
    (points, known), xp = derive.vectors("joint_pos"), namespace(clip)
    factors = np.array(cells, box.dtype) / image.size(box)
    points = tuple(
        (x - low) * factor for x, low, factor in zip(points, box[0], factors, strict=True)
    )
    scores = derive.gaps.confidence.T if use_confidence else known.astype(box.dtype)
    scores = xp.where(clip.mask[None] & (scores >= _LEAST_SCORE), scores, 0)
    scores = nan_unless(scores, derive.gaps.is_valid)
    return tuple(x[..., None, None] for x in points), scores[..., None, None]


def _grid(cells: tuple[int, int], dtype: np.dtype) -> Planes:
    width, height = (np.arange(count, dtype=dtype) for count in cells)
    return width.reshape(1, 1, 1, -1), height.reshape(1, 1, -1, 1)


def _is_near(grid: Array, low: Array, high: Array, sigma: Array) -> Array:
    """Whether the cells along one axis are within reach of the stretch from `low` to `high`."""
    xp = namespace(low, high, sigma)
    return (grid >= xp.trunc(low - _REACH * sigma)) & (grid <= xp.trunc(high + _REACH * sigma))


def _joint_blobs(points: Planes, scores: Array, sigma: Array, cells: tuple[int, int]) -> Array:
    """A round blob is the product of a row and a column, so few exponentials are needed."""
    xp = namespace(points, sigma)
    row, column = (
        xp.where(_is_near(grid, x, x, sigma), xp.exp(-0.5 * xp.square((grid - x) / sigma)), 0)
        for grid, x in zip(_grid(cells, scores.dtype), points, strict=True)
    )
    return materialize(row * scores) * materialize(column)


def _limb_blobs(
    points: Planes, scores: Array, sigma: Array, cells: tuple[int, int], limbs: Limbs
) -> Array:
    xp = namespace(points, sigma)
    grids = _grid(cells, scores.dtype)
    first, second = np.array(limbs).T
    start, end = (planes.take(points, joints, axis=0) for joints in (first, second))
    peak = xp.minimum(scores[first], scores[second])
    # PYSKL draws a limb that is shorter than a cell as its first joint.
    is_short = planes.dot(*[planes.subtract(end, start)] * 2) < 1
    end = planes.where(is_short, start, end)
    peak = xp.where(is_short & (peak > 0), scores[first], peak)
    along, offset = planes.subtract(end, start), planes.subtract(grids, start)
    share = xp.clip(planes.dot(offset, along) / xp.maximum(planes.dot(along, along), 1), 0, 1)
    gap = planes.subtract(offset, planes.scale(along, share))
    in_row, in_column = (
        _is_near(grid, xp.minimum(a, b), xp.maximum(a, b), sigma)
        for grid, a, b in zip(grids, start, end, strict=True)
    )
    return xp.where(in_row & in_column, xp.exp(-0.5 * planes.dot(gap, gap) / sigma**2), 0) * peak

"""The image that a 2D clip lies in: its middle, the body's box in it, and changes of coordinates.

A box is a (2, 2) array of its low corner and its high one, each as (x, y).
"""

import numpy as np

from mocax.base.arrays import Array, namespace
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.ops.missing import known_joints
from mocax.ops.space import Linear, as_shift, mapped, move, of_everyone
from mocax.rotations import planes


def middle(box: Array) -> Array:
    return (box[0] + box[1]) / 2


def size(box: Array) -> Array:
    return box[1] - box[0]


def box_around(center: Array, sides: Array) -> Array:
    return namespace(center, sides).stack([center - sides / 2, center + sides / 2])


def body_box(clip: WorkingClip) -> Array:
    return bounds(clip.positions["joint_pos"], known_joints(clip))


def bounds(points: planes.Planes, known: Array) -> Array:
    """The tight box around the `known` points of all frames, and of everyone in a scene.

    It has a column for each plane. If no point is known, it is a single point at zero.
    """
    xp = namespace(points, known)
    stacked = xp.stack(points)
    low, high = (
        of_everyone(xp.where(known[None], x, np.inf).min(axis=(1, 2))).min(axis=0)
        for x in (stacked, -stacked)
    )
    box = xp.stack([low, -high])
    return xp.where(xp.isfinite(box), box, 0)


def mapped_about(clip: WorkingClip, linear: Linear, about: str | None, caller: str) -> WorkingClip:
    """Apply a linear map that keeps one point in place. The image stays where it is.

    The point is the middle of the "image", which is the default; that of the "body"; or the
    "origin" of the coordinates.
    """
    resolve.pivot(about, 2)
    out = mapped(clip, linear)
    if about == "origin":
        return out
    point = as_shift(pivot(clip, about, caller), clip)
    return move(out, planes.subtract(point, linear(point)), caller)


def pivot(clip: WorkingClip, about: str | None, caller: str) -> Array:
    if about == "origin":
        return np.zeros(2, clip.dtype)
    return middle(body_box(clip) if about == "body" else resolve.image_box(clip, caller))


def reframed(clip: WorkingClip, window: Array, box: Array, caller: str) -> WorkingClip:
    """Cut the box `window` out, and give it the coordinates of `box` as the clip's new image."""
    factors = as_shift(size(box) / size(window), clip)
    centered = move(clip, as_shift(-middle(window), clip), caller)
    out = mapped(centered, lambda point: tuple(x * y for x, y in zip(point, factors, strict=True)))
    return move(out, as_shift(middle(box), clip), caller).replace(image_box=box.astype(clip.dtype))


def in_image_of(clip: WorkingClip, model: WorkingClip, caller: str) -> WorkingClip:
    """`clip`, with its image laid over that of `model` at the same area, and not distorted."""
    if clip.image_box is None or model.image_box is None:
        return clip
    own, wanted = size(clip.image_box), size(model.image_box)
    shrink = namespace(own, wanted).sqrt(own[0] * own[1] / (wanted[0] * wanted[1]))
    window = box_around(middle(clip.image_box), wanted * shrink)
    return reframed(clip, window, model.image_box, caller)


def is_outside(points: planes.Planes, box: Array) -> Array:
    """Whether each of the points is beyond the box's edge. NaN is not."""
    (x, y), ((left, top), (right, bottom)) = points, box
    return (x < left) | (x > right) | (y < top) | (y > bottom)

"""The building blocks for steps of your own. docs/augmentations.md shows how to use them."""

from collections.abc import Callable
from typing import Any, Concatenate, Unpack, overload

import jax.numpy as jnp
import numpy as np

from mocax.augment.occlusion import masked
from mocax.augment.rig_keywords import RigKeywords
from mocax.augment.step import P, PublicStep, Step, augmentation
from mocax.augment.traits import Masked, declare, only_3d
from mocax.base.arrays import Array, as_float_array, is_traced
from mocax.base.checks import check_count, report
from mocax.kinematics.positions import (
    find_positions,
    posing_encoding,
    turned_joints,
    with_derived_positions_if_possible,
)
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.validation import joint_count
from mocax.motion.working import WorkingClip, bounded_length, enter, hold_last_frame
from mocax.ops import space
from mocax.ops.time import interpolate, map_of_times
from mocax.rotations import encoding, planes
from mocax.rotations.planes import Planes

__all__ = ["RigKeywords", "hide", "move", "positions", "retime", "step", "turn_joints"]


@overload
def step(fn: Step, /) -> Step: ...


@overload
def step(*, perturbs: bool = False) -> Callable[[Step], Step]: ...


def step(fn: Step | None = None, /, *, perturbs: bool = False) -> Any:
    """Make a step like the built-in ones from a function that calls primitives and other steps.

    The function gets the clip in an internal form. It may read the clip's `length`, `frame_count`,
    `frames`, `num_joints`, `fps`, `skeleton` and `mirrored`. The step that results takes clips and
    scenes, keeps tracks and `source_frame` correct, and runs in a pipeline with no conversion
    around it.

    Args:
        fn: A function that takes the clip and keyword arguments, and returns a clip. A pipeline
            passes it a `key` if it names one. If it names `other`, it gets a partner from the batch
            and must return a `Mixed`.
        perturbs: Whether it adds noise. Each person of a scene then gets their own `key`, and
            `plant_feet` corrects what it does to the feet.

    Returns:
        The step or, without `fn`, a decorator that makes one.

    Raises:
        TypeError: If `fn` takes `*args`, or names one of the `RigKeywords` but `up_axis`.

    Example:
        >>> @mocax.steps.step
        ... def stutter(clip, *, every):
        ...     times = clip.frames // every * every
        ...     return mocax.steps.retime(clip, times=times, length=clip.length)
        >>> stutter(clip, every=2).source_frame[:4].tolist()
        [0.0, 0.0, 2.0, 2.0]
    """

    def decorate(body: Step) -> Step:
        made = augmentation(is_compiled=False, perturbs=perturbs, mirrors=None)(body)
        return declare(made, rules=None)

    return decorate if fn is None else decorate(fn)


def _primitive(body: Callable[Concatenate[WorkingClip, P], WorkingClip]) -> PublicStep[P]:
    """A step like a user's, except that it is known not to mirror."""
    return declare(step(body), mirrors=False)


@_primitive
def retime(
    clip: WorkingClip, *, times: Any, length: Any = None, **rig: Unpack[RigKeywords]
) -> WorkingClip:
    """Build a clip whose frame i shows the old clip at `times[i]`.

    Args:
        clip: A clip or a scene.
        times: (T,) frame numbers, which may be fractional. Before the first frame and after the
            last real one, the motion stands still.
        length: How many of the T frames are real, from 1 to T. By default all.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        A clip or scene with a capacity of T.

    Raises:
        ValueError: If `times` is not a finite vector, or `length` is out of range.

    Example:
        >>> mocax.steps.retime(clip, times=[10, 10.5, 200]).source_frame.tolist()
        [10.0, 10.5, 89.0]
    """
    times, clip = _checked(clip, "times", times, (None,))
    count = check_count("the number of times", len(times))
    if length is not None and not is_traced(length) and not 1 <= length <= count:
        raise ValueError(f"length must be between 1 and the {count} times, got {length}")
    # Like the clip's own length, so that it is sharded like that too.
    length = jnp.zeros_like(clip.length) + jnp.asarray(
        count if length is None else length, np.int32
    )
    length, has_length = bounded_length(length, count)
    times = jnp.clip(hold_last_frame(times, length), 0, (clip.length - 1).astype(clip.dtype))
    return with_derived_positions_if_possible(
        interpolate(clip.replace(valid=clip.valid & has_length), map_of_times(times), length)
    )


@_primitive
def move(
    clip: WorkingClip,
    *,
    rotation: Any = None,
    translation: Any = None,
    about: str = "origin",
    **rig: Unpack[RigKeywords],
) -> WorkingClip:
    """Turn the whole clip, and then shift it.

    Args:
        clip: A clip or a scene. A 2D clip takes no rotation, and its offsets have only x and y.
        rotation: A (3,) rotation vector in the world's axes: the axis times the angle in radians.
        translation: A (3,) offset in the clip's units, or (F, 3) for one in each frame.
        about: The point that the turn leaves in place: the world's "origin", or the "body", which
            is where the root starts.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The moved clip or scene.

    Raises:
        ValueError: If an array has the wrong shape, or is not finite.

    Example:
        >>> raised = mocax.steps.move(clip, translation=[0, 1, 0])
        >>> np.allclose(raised.root_pos[:, 1], clip.root_pos[:, 1] + 1)
        True
    """
    if rotation is not None:
        resolve.require_dims(clip, 3, "move with rotation=")
        rotation, clip = _checked(clip, "rotation", rotation, (3,))
        clip = space.rotated(
            clip, encoding.axis_angle_to_quat(space.as_shift(rotation, clip)), about
        )
    if translation is not None:
        shapes = (clip.dims,), (clip.frame_count, clip.dims)
        translation, clip = _checked(clip, "the translation of move", translation, *shapes)
        clip = space.move(clip, _as_planes(translation[..., None, :], clip), "move")
    return clip


@only_3d
@_primitive
def turn_joints(clip: WorkingClip, *, rotations: Any, **rig: Unpack[RigKeywords]) -> WorkingClip:
    """Turn each joint by a further rotation.

    Args:
        clip: A 3D clip or scene with rotations.
        rotations: (J, 3) or (F, J, 3) rotation vectors in radians, each in its parent's frame.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        The clip or scene. Any positions are derived again from the new rotations.

    Raises:
        ValueError: If the clip has no rotations, or `rotations` has the wrong shape.

    Example:
        >>> bent = mocax.steps.turn_joints(clip, rotations=np.tile([0.5, 0, 0], (21, 1)))
        >>> angles = mocax.rotations.quat_distance(bent.joint_rot, clip.joint_rot)
        >>> round(float(angles.mean()), 3)
        0.5
    """
    if clip.joint_rot is None:
        raise ValueError("turn_joints needs joint_rot, and this clip has none")
    shape = (clip.frame_count, clip.num_joints, 3)
    rotations, clip = _checked(clip, "rotations", rotations, shape[1:], shape)
    return turned_joints(
        clip, encoding.axis_angle_to_quat(_as_planes(rotations, clip)), "turn_joints"
    )


@augmentation(is_compiled=False, hides=True, reads_rotations=False)
def hide(
    clip: WorkingClip, *, hidden: Any, fill: str = "zero", **rig: Unpack[RigKeywords]
) -> Masked:
    """Hide the joints that you choose, as the built-in masks do.

    Args:
        clip: A clip or a scene.
        hidden: (F, J) flags that are True where a joint is to be hidden. Pass (F, 1) to hide whole
            frames, or (1, J) to hide joints throughout.
        fill: With "zero", hidden joints become missing: their confidence and position are zero, and
            their rotation is the identity. With "keep", the values stay, and the track "visible"
            says which are hidden.
        **rig: For a clip of bare arrays. See `mocax.steps.RigKeywords`.

    Returns:
        A `Masked`: the clip, and (F, J) flags that are True where a joint is visible.

    Raises:
        ValueError: If `hidden` does not broadcast to (F, J).

    Example:
        >>> _, visible = mocax.steps.hide(clip, hidden=np.arange(90)[:, None] >= 80)
        >>> int(visible[:, 0].sum())
        80
    """
    hidden, wanted = jnp.asarray(hidden, bool), (clip.frame_count, joint_count(clip))
    if hidden.ndim != 2 or any(x not in (1, y) for x, y in zip(hidden.shape, wanted, strict=True)):
        raise ValueError(f"hidden must broadcast to the shape {wanted}, got {hidden.shape}")
    return masked(clip, hidden, fill)


# Its flags have a row for each frame, so a call outside `jit` must not pad the clip.
declare(hide, rules=None)


def positions(clip: MotionArrays | WorkingClip) -> Array:
    """Compute the world positions of a clip's joints, for a step that depends on the pose.

    Args:
        clip: The clip that a custom step was given, or any clip of one person. It needs positions,
            or rotations and bones.

    Returns:
        (F, J, 3) positions in the clip's units, or (F, J, 2) for a 2D clip.

    Example:
        >>> mocax.steps.positions(clip).shape
        (90, 21, 3)
    """
    if not isinstance(clip, WorkingClip):
        resolve.require_one_clip(clip, "positions")
        clip = enter(clip, posing_encoding(clip))
    found = find_positions(clip, clip.skeleton, "joint_pos")
    return planes.join(found.centered("world", clip, "positions"))


def _checked(
    clip: WorkingClip, name: str, value: Any, *shapes: tuple[int | None, ...]
) -> tuple[Array, WorkingClip]:
    """`value` in the clip's dtype. If it is traced and not finite, the clip is marked as bad."""
    array = jnp.asarray(value) if is_traced(value) else as_float_array(value, name)
    if array.shape not in shapes and shapes != ((None,) * array.ndim,):
        wanted = " or ".join(str(shape).replace("None", "T") for shape in shapes)
        raise ValueError(f"{name} must have shape {wanted}, got {array.shape}")
    if not is_traced(array):
        if not np.isfinite(np.asarray(array)).all():
            raise ValueError(f"{name} must be finite")
        return jnp.asarray(array, clip.dtype), clip
    is_finite = jnp.isfinite(array).all()
    report(is_finite, f"{name} must be finite")
    return jnp.where(is_finite, array, 0).astype(clip.dtype), clip.replace(
        valid=clip.valid & is_finite
    )


def _as_planes(values: Array, clip: WorkingClip) -> Planes:
    """(V, 3) or (F, V, 3) values as planes that broadcast against the clip's."""
    return planes.split(values[None] if values.ndim == 2 else hold_last_frame(values, clip.length))

"""What a step returns when a clip alone does not say enough."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mocax.base.arrays import Array


class Masked(NamedTuple):
    """The result of a step that hides joints: the clip, and which joints can still be seen.

    Attributes:
        clip: The clip or the scene, with the hidden joints marked in it.
        visible: (F, J) flags, or (M, F, J) for a scene. They are False where a joint is hidden
            or was already missing, and in the padding.

    Example:
        >>> hidden, visible = mocax.mask_joints(clip, rate=0.1, key=key)
        >>> visible.shape == (clip.frame_count, clip.skeleton.num_joints)
        True
    """

    clip: Any
    visible: Array


class Mixed(NamedTuple):
    """The result of a step that mixes two clips: the mixture, and how to mix their labels.

    Attributes:
        clip: The mixed clip or scene.
        weight: The weight of the first clip's label, from 0 to 1. The other clip's label gets
            `1 - weight`.

    Example:
        >>> mixed, weight = mocax.mixup(clip, mocax.samples.wave(), weight=0.75)
        >>> float(weight)
        0.75
    """

    clip: Any
    weight: Array


def clip_in(result: Any) -> Any:
    """The clip that a step returned, alone or in a `Masked` or a `Mixed`."""
    return result.clip if isinstance(result, Masked | Mixed) else result


def map_result(fn: Callable[[Any], Any], result: Any) -> Any:
    clip = fn(clip_in(result))
    return result._replace(clip=clip) if isinstance(result, Masked | Mixed) else clip

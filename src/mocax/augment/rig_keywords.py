"""The keywords that describe a clip's rig to a step, and how they are resolved before it runs.

A step's body never sees them. It gets a clip with one skeleton and with rotations that are already
read, and its result gets the clip's own skeleton back.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from mocax.augment.traits import Traits
from mocax.motion import resolve
from mocax.motion.working import WorkingClip
from mocax.rotations.encoding import Encoding, make_encoding
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.skeleton import Skeleton, require_skeleton


class RigKeywords(TypedDict, total=False):
    """The keywords that tell a step what a clip of bare arrays does not say about itself.

    A loaded clip needs none of them. They hold for one call, and are not stored in its result.

    Attributes:
        representation: How `joint_rot` is stored, such as "6d". It must not contradict the clip.
        euler_orders: Each joint's order of Euler angles, such as "ZYX". By default the skeleton's.
        fk_topology: A `Skeleton` whose bones, axes and left/right pairs to use. By default the
            clip's. A step that may change the bones works on the clip's own, if it has any.
        world_up: The world's signed up axis, such as "+y". By default the skeleton's.
        up_axis: The same as `world_up`. pybvh-ml uses both names.

    Example:
        >>> bare = mocax.MotionArrays(root_pos=clip.root_pos, joint_rot=clip.joint_rot)
        >>> rig: mocax.steps.RigKeywords = {"representation": "quat", "up_axis": "+y"}
        >>> mocax.rotate_vertical(bare, angle=1.0, **rig).joint_rot.shape
        (90, 21, 4)
    """

    representation: str | None
    euler_orders: Sequence[str] | None
    fk_topology: Skeleton | None
    world_up: str | None
    up_axis: str | None


RIG_KEYWORDS = frozenset(RigKeywords.__annotations__)


def with_rig(
    clip: WorkingClip, keywords: Mapping[str, Any], traits: Traits
) -> tuple[WorkingClip, Callable[[WorkingClip], WorkingClip]]:
    """`clip` as the `keywords` describe it to a step, and what undoes that on the step's result."""
    rig, up = _checked_rig(clip, keywords.get("fk_topology")), _checked_up(keywords)
    # A mask writes the identity, and must be told what that is if the clip does not say.
    is_told = traits.hides and clip.representation is None and keywords.get("representation")
    if is_told or (traits.reads_rotations and not _stays_sixd(clip, keywords, traits)):
        clip = clip.decoded(_encoding(clip, keywords))
    own, has_given_bones = clip.skeleton, clip.given_rig == "bones"
    if rig is None and up is None and not (has_given_bones and traits.resizes_bones):
        return clip, lambda out: out
    up = up or clip.bare_world_up
    if traits.resizes_bones:
        # The result could not keep a change to bones that are not the clip's own.
        up, rig = up or getattr(rig or own, "world_up", None), None if has_given_bones else own
        uses_own_bones = rig is not None
    elif rig and own and own.offsets is not None and traits.mirrors is not False:
        rig, uses_own_bones = _with_bones_of(own, rig), True
    else:
        rig, uses_own_bones = rig or own, rig is None

    def undo(out: WorkingClip) -> WorkingClip:
        out = out.replace(bare_world_up=clip.bare_world_up)
        if out.given_rig is None:
            return out
        is_changed = uses_own_bones and own and out.skeleton
        skeleton = _with_bones_of(out.skeleton, own) if is_changed else own
        return out.replace(skeleton=skeleton, given_rig=clip.given_rig)

    described = clip.replace(
        skeleton=rig._unchecked_replace(world_up=up) if rig and up else rig,
        bare_world_up=None if rig else up,
        given_rig=(clip.given_rig or "fields") if uses_own_bones else "bones",
    )
    return described, undo


def _with_bones_of(source: Any, rig: Any) -> Skeleton:
    bones = ("offsets", "end_sites", "end_site_offsets")
    return rig._unchecked_replace(**{name: getattr(source, name) for name in bones})


def _checked_rig(clip: WorkingClip, rig: Skeleton | None) -> Skeleton | None:
    if rig is None:
        return None
    counts = require_skeleton(rig, "fk_topology").num_joints, rig.num_nodes
    own = clip.num_joints or counts[0], len(clip.node_pos[0]) if clip.node_pos else counts[1]
    if own != counts:
        raise ValueError(f"fk_topology has {counts} joints and nodes, and the clip has {own}")
    return rig


def _checked_up(keywords: Mapping[str, Any]) -> str | None:
    names = (name for name in ("world_up", "up_axis") if keywords.get(name) is not None)
    axes = {str(parse_axis(keywords[name], name)) for name in names}
    if len(axes) > 1:
        raise ValueError(f"world_up and up_axis name one axis, but are {sorted(axes)}; pass one")
    return axes.pop() if axes else None


def _stays_sixd(clip: WorkingClip, keywords: Mapping[str, Any], traits: Traits) -> bool:
    is_agreed = keywords.get("representation") in (None, "6d")
    return traits.keeps_sixd and clip.can_keep_sixd and is_agreed


def _encoding(clip: WorkingClip, keywords: Mapping[str, Any]) -> Encoding | None:
    """How to read the clip's rotations, if they have yet to be read."""
    representation, orders = keywords.get("representation"), keywords.get("euler_orders")
    orders = orders if isinstance(orders, str | None) else tuple(orders)
    if clip.stored_rot is not None:
        # The clip's own skeleton describes its angles, even where other bones are supplied.
        shape, rig = clip.stored_rot.shape, clip.skeleton or keywords.get("fk_topology")
        # Strict, because steps are given data, where a zero rotation is damage that must show.
        return resolve.stored_as(shape, clip.representation, rig, representation, orders).strict()
    if (used := clip.encoding) is not None and (representation or orders):
        name, orders = representation or used.representation, orders or used.euler_orders or "XYZ"
        if make_encoding(name, orders, clip.num_joints).strict() != used:
            raise ValueError(
                f"representation={name!r} or its euler_orders contradicts the clip, which an "
                f"earlier step read as {used.representation!r}"
            )
    return None

"""The keywords that every step takes, for clips that do not describe their own rig."""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

from mocax.augment.results import Masked, Mixed
from mocax.augment.traits import (
    step_name,
)
from mocax.motion import resolve
from mocax.motion.scene import Motion
from mocax.motion.working import Overrides, WorkingClip
from mocax.rotations.encoding import Encoding, make_encoding
from mocax.skeleton.skeleton import Skeleton, require_skeleton

# What every step may be told about a clip that does not carry it, beside the up axis.
RIG_KEYWORDS = {
    "representation": str | None,
    "euler_orders": Sequence[str] | None,
    "fk_topology": Skeleton | None,
}
# The clips that a step may take beside its own.
SECOND_CLIPS = ("other", "reference")
# Arrays in any other keyword decide a shape or an index, and so must not be traced.
TREE_KEYWORDS = frozenset({"key", "fk_topology", "origin", "camera", *SECOND_CLIPS})

Step = Callable[..., Any]

_DESCRIPTIONS = """\
representation: How `joint_rot` is stored, such as "6d", if the clip does not say.
euler_orders: Each joint's order of Euler angles, such as "ZYX". By default the skeleton's.
fk_topology: A `Skeleton` whose bones, axes and left/right pairs to use. By default the clip's.
{up_keyword}: The world's signed up axis, such as "+y". By default the skeleton's.
"""


def bound_arguments(
    step: Step, signature: inspect.Signature, args: Any, keywords: Mapping[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """The clip, and every other argument by name. A wrong call fails before anything compiles."""
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        raise TypeError(f"{step_name(step)}: {error}") from None
    named = {**dict(zip(signature.parameters, args, strict=False)), **keywords}
    return named.pop(next(iter(signature.parameters))), named


def public_signature(body: Step, up_keyword: str) -> inspect.Signature:
    clip, *own = inspect.signature(body).parameters.values()
    shared = {**RIG_KEYWORDS, up_keyword: str | None}
    if clashes := [x.name for x in own if x.name in shared or x.kind is Parameter.VAR_POSITIONAL]:
        raise TypeError(f"{step_name(body)} cannot take {clashes}; the decorator sees to the rig")
    own = [x.replace(annotation=Motion) if x.name in SECOND_CLIPS else x for x in own]
    own += [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in shared.items()
    ]
    result = inspect.signature(body).return_annotation
    return inspect.Signature(
        [clip.replace(annotation=Motion), *sorted(own, key=lambda x: x.kind)],
        return_annotation=result if result in (Masked, Mixed) else Motion,
    )


def with_keywords_described(docstring: str | None, up_keyword: str) -> str | None:
    """`docstring` with the rig keywords at the end of its `Args:`, if it has that section."""
    if docstring is None:
        return None
    added = textwrap.indent(_DESCRIPTIONS.format(up_keyword=up_keyword), " " * 4)
    # The section ends at the first line that is not indented.
    section = r"^Args:\n(?:\n* +.*\n)+"
    text = inspect.cleandoc(docstring) + "\n"
    return re.sub(section, lambda found: found[0] + added, text, count=1, flags=re.MULTILINE)


def with_rig_keywords(
    clip: WorkingClip,
    representation: str | None,
    euler_orders: Sequence[str] | None,
    rig: Skeleton | None,
    up: str | None,
) -> WorkingClip:
    """`clip` with a step's rig keywords, on top of those of any step that it is called from."""
    if rig is not None:
        counts = require_skeleton(rig, "fk_topology").num_joints, rig.num_nodes
        own = clip.num_joints or counts[0], len(clip.node_pos[0]) if clip.node_pos else counts[1]
        if own != counts:
            raise ValueError(f"fk_topology has {counts} joints and nodes, and the clip has {own}")
    if not isinstance(euler_orders, str | None):
        euler_orders = tuple(euler_orders)
    pairs = zip((representation, euler_orders, up), clip.overrides, strict=True)
    overrides: list[Any] = [old if new is None else new for new, old in pairs]
    return clip.replace(given_rig=rig or clip.given_rig, overrides=Overrides(*overrides))


def pending_encoding(clip: WorkingClip) -> Encoding | None:
    """How to read the clip's rotations, if they have yet to be read."""
    representation, orders, _ = clip.overrides
    if clip.stored_rot is not None:
        # The clip's own skeleton describes its angles, even where other bones are supplied.
        shape, rig = clip.stored_rot.shape, clip.skeleton or clip.given_rig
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

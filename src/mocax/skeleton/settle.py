"""One description for a rig that was loaded many times."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from mocax.skeleton.skeleton import Skeleton

HIERARCHY = ("joint_names", "parents", "end_sites")
DECISIONS = (
    *("lr_pairs", "euler_orders", "world_up", "lateral_axis", "reflections"),
    *("body_parts", "feet"),
)


def settle(skeletons: Mapping[str, Skeleton]) -> dict[str, Any]:
    """The decisions that all `skeletons` can share. Raises, by label, where they truly differ.

    Any reflections give an exact mirror and any Euler orders can store a pose, so the
    commonest win. An up axis that a clip left open is taken from the others.
    """
    for field in (*HIERARCHY, "lr_pairs"):
        require_same(field, {label: getattr(s, field) for label, s in skeletons.items()})
    decided = {label: s for label, s in skeletons.items() if s.world_up} or skeletons
    require_same("world_up", {label: s.world_up for label, s in decided.items()})
    choices = Counter(tuple(getattr(s, field) for field in DECISIONS) for s in decided.values())
    return dict(zip(DECISIONS, choices.most_common(1)[0][0], strict=True))


def adopt(skeleton: Skeleton, rig: Skeleton) -> Skeleton:
    """The bones of `skeleton`, with the decisions of `rig`."""
    skeleton = _tips_ordered_like(skeleton, rig)
    for field in HIERARCHY:
        require_same(
            field, {"skeleton=": getattr(rig, field), "the clip": getattr(skeleton, field)}
        )
    # Both are known to be good, and to have one hierarchy.
    return skeleton._unchecked_replace(**{field: getattr(rig, field) for field in DECISIONS})


def _tips_ordered_like(skeleton: Skeleton, rig: Skeleton) -> Skeleton:
    """A file lists its end sites depth first, and a rig that was built by hand need not."""
    ours, theirs = ([site.joint for site in x.end_sites] for x in (skeleton, rig))
    is_alike = skeleton.num_joints == rig.num_joints and sorted(ours) == sorted(theirs)
    if not is_alike or skeleton.end_sites == rig.end_sites:
        return skeleton
    order = np.argsort(ours, stable=True)[np.argsort(np.argsort(theirs, stable=True))]
    return skeleton.replace(
        end_sites=rig.end_sites, end_site_offsets=skeleton.end_site_offsets[order]
    )


def require_same(field: str, values: Mapping[str, object]) -> None:
    """Raise unless the labelled `values` of `field` are all equal."""
    first_label = next(iter(values))
    for label, value in values.items():
        if value != values[first_label]:
            mine, theirs = _first_difference(values[first_label], value)
            raise ValueError(f"{field} differs: {mine} in {first_label}, but {theirs} in {label}")


def _first_difference(a: object, b: object) -> tuple[str, str]:
    if not (isinstance(a, tuple) and isinstance(b, tuple)):
        return repr(a), repr(b)
    if len(a) != len(b):
        return f"{len(a)} entries", f"{len(b)} entries"
    index = next(i for i in range(len(a)) if a[i] != b[i])
    return f"{a[index]!r} at index {index}", repr(b[index])

"""Telling whether skeletons are one rig, and which rig most of them are."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from mocax.base.arrays import is_traced
from mocax.skeleton.skeleton import CHARACTER, HIERARCHY, Skeleton
from mocax.skeleton.symmetry import Pairs, find_symmetry
from mocax.skeleton.tree import ancestors, find_controls

# The static fields besides `HIERARCHY`, which may come out differently for each file of one rig.
INFERRED = (
    *("lr_pairs", "euler_orders", "world_up", "lateral_axis", "reflections"),
    *("body_parts", "feet", "limbs", *CHARACTER),
)

# The distance allowed between a bone's two unit directions, if it is the longest bone: 29 degrees.
# Short bones vary more between actors, so they get 41 degrees at half that length and 90 at an
# eighth. The 18 CMU actors use two thirds of this, and an A-pose against a T-pose exceeds it.
_MAX_DIRECTION_GAP = 0.5
# In degrees. Standing poses differ by up to a right angle at a shoulder, and no more anywhere.
_MAX_REST_GAP = 120
_ONE_IMAGE_WIDTH = (
    "3D keypoints in images need one width, so divide each clip's pixels by its own width, and "
    "leave out image_size=; their "
)


def common_fields(skeletons: Mapping[str, Skeleton]) -> dict[str, Any]:
    """Choose the inferred fields for several skeletons of one rig. Keys label the errors.

    The hierarchy, the pairs and any known up axes must be equal. For the other fields the most
    common choice wins: any reflections give an exact mirror, and any Euler orders can store a pose.
    A skeleton with no up axis gets that of the others.
    """
    require_same_fields(skeletons, (*HIERARCHY, "lr_pairs"))
    require_same_fields(skeletons, ["mirror_plane"], _ONE_IMAGE_WIDTH)
    with_up = {label: s for label, s in skeletons.items() if s.world_up} or skeletons
    require_same_fields(with_up, ["world_up"])
    choices = Counter(tuple(getattr(s, field) for field in INFERRED) for s in with_up.values())
    return dict(zip(INFERRED, choices.most_common(1)[0][0], strict=True))


def with_fields_of(skeleton: Skeleton, rig: Skeleton) -> Skeleton:
    """Return `skeleton` with its own bones and the inferred fields of `rig`."""
    skeleton = _reorder_end_sites(skeleton, rig)
    require_same_fields({"skeleton=": rig, "the clip": skeleton}, HIERARCHY)
    # A rest pose that shows other joint frames stays, for `require_same_frames` to find.
    fields = {*INFERRED} - {*CHARACTER} if _rest_difference(rig, skeleton) else INFERRED
    # Both skeletons are valid and have one hierarchy, so the result needs no checks.
    return skeleton._unchecked_replace(**{field: getattr(rig, field) for field in fields})


def _reorder_end_sites(skeleton: Skeleton, rig: Skeleton) -> Skeleton:
    """Put the end sites in the order of `rig`, which may differ from a file's if built in code."""
    if skeleton.end_sites == rig.end_sites:
        return skeleton
    ours, theirs = ([site.joint for site in x.end_sites] for x in (skeleton, rig))
    if skeleton.num_joints != rig.num_joints or sorted(ours) != sorted(theirs):
        return skeleton
    order = np.argsort(ours, stable=True)[np.argsort(np.argsort(theirs, stable=True))]
    return skeleton.replace(
        end_sites=rig.end_sites, end_site_offsets=skeleton.end_site_offsets[order]
    )


def require_same_fields(
    rigs: Mapping[str, Skeleton], fields: Iterable[str], hint: str = ""
) -> None:
    """Raise unless `rigs` have equal `fields`. Their keys label the error, after any `hint`."""
    for field in fields:
        require_same(hint + field, {label: getattr(rig, field) for label, rig in rigs.items()})


def require_same(field: str, values: Mapping[str, object]) -> None:
    """Raise unless all `values` of `field` are equal. Their keys label the error."""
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


def require_same_frames(rigs: Mapping[str, Skeleton]) -> None:
    """Raise if the rigs show that they have different joint frames. Keys label the error.

    A joint's frame is its own set of axes. A rotation means the same pose on two rigs only if their
    bones and their rest poses agree within these frames, whatever the joints are called.
    """
    (first_label, first), *others = rigs.items()
    for label, rig in others:
        if difference := frame_difference(first, rig):
            raise ValueError(
                f"the joint frames of {first_label} and {label} differ, so a rotation does not "
                f"mean the same pose on both: {difference}"
            )


def frame_difference(a: Skeleton, b: Skeleton) -> str | None:
    """Describe the bone whose direction differs most between two rigs, or None if all agree."""
    if (
        a.offsets is None
        or b.offsets is None
        or a.bone_parents != b.bone_parents
        or is_traced(a.offsets, a.end_site_offsets, b.offsets, b.end_site_offsets)
    ):
        return None
    bones = np.array([a.bone_offsets, b.bone_offsets], np.float64)
    difference = _bone_difference(a.joint_names, a.bone_parents, a.lr_pairs, bones.tobytes())
    return difference or _rest_difference(a, b)


def _rest_difference(a: Skeleton, b: Skeleton) -> str | None:
    """Bones cannot show a frame that is rolled about its bone, but the rest poses do."""
    if a.rest_pose is None or b.rest_pose is None or a.rest_pose == b.rest_pose:
        return None
    for joint in (x for limb in a.limbs or () for x in limb.joints if x < a.num_joints):
        cosine = min(abs(np.dot(a.rest_pose[joint], b.rest_pose[joint])), 1)
        if (degrees := 2 * math.degrees(math.acos(cosine))) > _MAX_REST_GAP:
            return f"their rest poses turn {a.joint_names[joint]!r} {degrees:.0f} degrees apart"
    return None


# All of an actor's clips have the same bones.
@functools.lru_cache(maxsize=64)
def _bone_difference(
    names: tuple[str, ...], bone_parents: tuple[int, ...], pairs: Pairs, both_bones: bytes
) -> str | None:
    bones = np.frombuffer(both_bones).reshape(2, -1, 3).copy()
    bones[:, _ignored_bones(names, bone_parents, pairs)] = 0
    lengths = np.linalg.norm(bones, axis=-1, keepdims=True)
    directions = bones / np.where(lengths > 0, lengths, 1)
    longest = lengths.max(axis=1, keepdims=True)
    shares = (lengths / np.where(longest > 0, longest, 1)).min(axis=0)[:, 0]
    gaps = np.linalg.norm(directions[0] - directions[1], axis=-1) * np.sqrt(shares)
    if gaps[bone := gaps.argmax()] <= _MAX_DIRECTION_GAP:
        return None
    degrees = np.degrees(np.arccos(np.clip(directions[0, bone] @ directions[1, bone], -1, 1)))
    joint = names[bone_parents[bone]]
    return f"at rest, their bones below {joint!r} point {degrees:.0f} degrees apart"


@functools.lru_cache
def _ignored_bones(
    names: tuple[str, ...], bone_parents: tuple[int, ...], pairs: Pairs
) -> list[int]:
    """List the bones that may differ by take: IK controls, props, and those down to the hips."""
    parents = bone_parents[: len(names)]
    controls = find_controls(names, parents)
    props = np.flatnonzero(find_symmetry(pairs, len(names), parents).is_attachment)
    ignored = {*controls, *props.tolist()}
    tips = {tip for tip in range(len(names), len(bone_parents)) if bone_parents[tip] in ignored}
    above_limbs = [{*ancestors(parents, left)} for left, _ in pairs if left not in controls]
    return sorted(ignored | tips | set.intersection(*above_limbs or [{0}]))


# --- Grouping many files by their rig

T = TypeVar("T")
SameFrames = Callable[[Skeleton, Skeleton], bool]

# Comparing every pair of files would take time quadratic in the size of the folder.
_MAX_CANDIDATES = 15


def group_by(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items grouped by `key`, largest group first. Ties keep the order of the items."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return sorted(groups.values(), key=len, reverse=True)


def have_same_frames(a: Skeleton, b: Skeleton) -> bool:
    return frame_difference(a, b) is None


def group_by_rig(
    rigs: Mapping[T, Skeleton],
    key: Callable[[T], Hashable],
    same_frames: SameFrames = have_same_frames,
) -> list[list[T]]:
    """The names in `rigs`, grouped by `key` and by joint frames, largest group first.

    Joint frames match within a tolerance, so two rigs may each match a third but not each other.
    A group therefore starts with a member that all the others match, as `stack` requires.
    """
    groups = []
    for names in group_by(rigs, key):
        ungrouped = {name: rigs[name] for name in names}
        while ungrouped:
            groups.append(_largest_group(ungrouped, same_frames))
            for name in groups[-1]:
                del ungrouped[name]
    return sorted(groups, key=len, reverse=True)


def _largest_group(rigs: Mapping[T, Skeleton], same_frames: SameFrames) -> list[T]:
    largest: list[T] = []
    for leader in list(rigs)[:: math.ceil(len(rigs) / _MAX_CANDIDATES)]:
        matches = (x for x in rigs if x != leader and same_frames(rigs[x], rigs[leader]))
        largest = max(largest, [leader, *matches], key=len)
        if len(largest) == len(rigs):
            break
    return largest

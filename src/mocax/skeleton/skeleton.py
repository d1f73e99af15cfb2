"""The `Skeleton` pytree, and what follows from its fields."""

import dataclasses
import functools
import operator
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple, Self

import numpy as np

from mocax.base.arrays import Array, as_float_array, is_traced, namespace
from mocax.base.checks import FINITE, check_choice, check_scalar
from mocax.base.pytree import STATIC, FrozenPytree
from mocax.rotations.encoding import check_euler_orders
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.limbs import (
    Limbs,
    checked_limbs,
    find_limbs,
    is_named,
    limb_above,
    named_joints,
    without_overlaps,
)
from mocax.skeleton.mechanism import Mechanism, checked_mechanism
from mocax.skeleton.parts import PARTS, Body, Feet, named_feet, named_parts, rest_body
from mocax.skeleton.rest import RestPose, Soles, checked_rest_pose, checked_soles
from mocax.skeleton.symmetry import (
    Pairs,
    axis_reflection,
    check_pairs,
    find_symmetry,
    format_reflection,
    parse_reflection,
    sides_of,
)
from mocax.skeleton.tree import check_tree, find_joint

# The fields of `Skeleton` that must be equal for two clips to be of one rig.
HIERARCHY = ("joint_names", "parents", "end_sites")
# The fields that only a character's or a robot's file can give.
CHARACTER = ("rest_pose", "soles", "mechanism")
# The fields that the limbs follow from.
_BEHIND_LIMBS = ("parents", "end_sites", "lr_pairs", "body_parts", "feet")


class EndSite(NamedTuple):
    """A tip with no rotation of its own: its index in node space, and the joint it hangs from."""

    node: int
    joint: int


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Skeleton(FrozenPytree):
    """A rig: its joints, its bones, and how it is mirrored.

    A skeleton is an immutable pytree. Its bones are array leaves and its other fields are static,
    so actors of different sizes can share a batch and a compiled function. The constructor infers
    nothing, so prefer `Skeleton.from_parents` to build one.

    Attributes:
        joint_names: The name of each of the J joints. Joint 0 is the root.
        parents: The index of each joint's parent, and -1 for the root.
        offsets: (J, 3) bones: each joint's rest position in its parent's frame, in the clip's unit.
            It is None if the bones are unknown.
        end_sites: A `(node, joint)` pair of indices for each of the E end sites, in node order. An
            end site is a tip that has no rotation, such as the top of the head.
        end_site_offsets: (E, 3) position of each end site in its joint's frame.
        lr_pairs: The `(left, right)` indices of the joints that swap in a mirror image. Names may
            be given instead.
        euler_orders: The Euler order of each joint, such as "ZYX", or None.
        world_up: The signed axis that points up, such as "+y", or None if it is unknown.
        lateral_axis: The horizontal world axis that `mirror` flips, such as "+x".
        mirror_plane: Where the mirror stands along `lateral_axis`, for 3D clips. It is 0.5 for
            points whose x is a fraction of an image, so that x becomes 1 - x.
        reflections: How each joint's own frame is mirrored, such as "-x+y+z". None means that
            every joint flips `lateral_axis`.
        body_parts: Each joint's body part, or None if the joint names give the parts. A dict like
            that of `get_body_partitions` may be given instead.
        feet: The indices `(ankle, toe)` or `(ankle,)` of each foot, or None if the joint names give
            the feet. Names may be given instead.
        limbs: Each leg and then each arm, as a `Limb`, or None if the joint names give the limbs.
            Names may be given for their joints.
        rest_pose: The (J, 4) quaternions of a T-pose or another standing pose, like one frame of
            `joint_rot`, or None. FBX and glTF files give their bind pose. Retargeting learns from
            it how each joint's axes lie in the body.
        soles: A `(joint, (x, y, z))` for each point on the underside of a skinned character's feet,
            or None. A point is in its joint's frame, in multiples of the length of that joint's
            offset. Retargeting puts these points on the floor.
        mechanism: A robot's hinges, limits and collision shapes, which `mocax.robots.Robot` reads,
            or None. Steps and retargeting keep the joints of such a rig on its hinges.

    Raises:
        ValueError: If `parents` is not a tree with its root first, or a field does not fit it.

    Example:
        >>> rig = clip.skeleton
        >>> rig.joint_names[:3], rig.parents[:3], rig.offsets.shape
        (('Hips', 'Spine', 'Chest'), (-1, 0, 1), (21, 3))
    """

    joint_names: tuple[str, ...] = dataclasses.field(metadata=STATIC)
    parents: tuple[int, ...] = dataclasses.field(metadata=STATIC)
    offsets: Array | None = None
    end_sites: tuple[EndSite, ...] = dataclasses.field(default=(), metadata=STATIC)
    end_site_offsets: Array = dataclasses.field(default_factory=lambda: np.zeros((0, 3), "f4"))
    lr_pairs: Pairs = dataclasses.field(default=(), metadata=STATIC)
    euler_orders: tuple[str, ...] | None = dataclasses.field(default=None, metadata=STATIC)
    world_up: str | None = dataclasses.field(default=None, metadata=STATIC)
    lateral_axis: str | None = dataclasses.field(default=None, metadata=STATIC)
    mirror_plane: float = dataclasses.field(default=0.0, metadata=STATIC)
    reflections: tuple[str, ...] | None = dataclasses.field(default=None, metadata=STATIC)
    body_parts: tuple[str, ...] | None = dataclasses.field(default=None, metadata=STATIC)
    feet: Feet | None = dataclasses.field(default=None, metadata=STATIC)
    limbs: Limbs | None = dataclasses.field(default=None, metadata=STATIC)
    rest_pose: RestPose | None = dataclasses.field(default=None, metadata=STATIC)
    soles: Soles | None = dataclasses.field(default=None, metadata=STATIC)
    mechanism: Mechanism | None = dataclasses.field(default=None, metadata=STATIC)

    def __post_init__(self) -> None:
        self._validate(vars(self).keys())

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._assign(**dict.fromkeys(("limbs", *CHARACTER)) | {"mirror_plane": 0.0} | state)
        if "limbs" not in state:
            # The pickle is of a release that had no limbs.
            self._assign(limbs=inferred_limbs(self))

    @classmethod
    def from_parents(
        cls, names: Sequence[str], parents: Iterable[Any], offsets: Any = None, **fields: Any
    ) -> "Skeleton":
        """Build a skeleton, and infer its left and right pairs, parts, limbs, feet and mirror.

        Args:
            names: The name of each joint, with the root first.
            parents: Each joint's parent, as an index or a name. The root's is -1 or None.
            offsets: (J, 3) rest position of each joint in its parent's frame, if known.
            **fields: Any other fields of `Skeleton`. `world_up` stays None unless you give it.

        Returns:
            The skeleton.

        Raises:
            ValueError: If `parents` is not a tree with its root first, or a field does not fit it.

        Example:
            >>> names, parents = ["hips", "left_leg", "right_leg"], [None, "hips", "hips"]
            >>> mocax.Skeleton.from_parents(names, parents, world_up="+y").lr_pairs
            ((1, 2),)
        """
        from mocax.rigging.infer import from_parents

        return from_parents(names, parents, offsets, fields)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed.

        `lateral_axis` is an axis of the world. If you change it, the joints keep their reflections,
        unless you also pass `reflections` or the bones fit the new axis much better than the old.

        If you change the tree, the pairs, the body parts or the feet and do not pass `limbs`, any
        limb that no longer fits them is found again. If you change the tree or remove the bones,
        `rest_pose`, `soles` and `mechanism` are dropped unless you pass them.

        Args:
            **changes: The new value of each field to change.

        Returns:
            The new skeleton.

        Raises:
            ValueError: If a new value does not fit the other fields.

        Example:
            >>> clip.skeleton.replace(feet=["LeftFoot", "RightFoot"]).feet
            ((15,), (19,))
        """
        has_bones = changes.get("offsets", ...) is not None
        if not has_bones or tuple(changes.get("parents", self.parents)) != self.parents:
            changes = dict.fromkeys(CHARACTER) | changes
        new = self._unchecked_replace(**changes)
        changed = {name for name, x in changes.items() if x is not getattr(self, name)}
        if "limbs" in changes or self.limbs is None or changed.isdisjoint(_BEHIND_LIMBS):
            new._validate(changed)
        else:
            new._assign(limbs=None)
            new._validate(changed)
            new._assign(limbs=_updated_limbs(self, new))
        if "reflections" in changes or self.reflections or self.lateral_axis is None:
            return new
        old_dim = parse_axis(self.lateral_axis).dim
        dims = [parse_axis(new.lateral_axis).dim] if new.lateral_axis else range(3)
        if dims == [old_dim] or any(new._bones_prefer(dim, over=old_dim) for dim in dims):
            return new
        flip = format_reflection(axis_reflection(old_dim))
        return new._unchecked_replace(reflections=(flip,) * new.num_joints)

    def joint_index(self, name: str) -> int:
        """Look up a joint by name.

        Args:
            name: The joint's name. Letter case and prefixes such as "mixamorig:" are ignored.

        Returns:
            The joint's index.

        Raises:
            ValueError: If no joint has that name, or several do.

        Example:
            >>> mocax.ready_skeleton("mixamo").joint_index("head")
            5
        """
        return find_joint(name, self.joint_names)

    @property
    def num_joints(self) -> int:
        """The number of joints, J."""
        return len(self.parents)

    @property
    def num_nodes(self) -> int:
        """The number of nodes, N, which counts the joints and the end sites."""
        return self.num_joints + len(self.end_sites)

    @property
    def bone_parents(self) -> tuple[int, ...]:
        """The parent joint of each of the N bones. The joints come first, then the end sites."""
        return self.parents + tuple([site.joint for site in self.end_sites])

    @property
    def bone_offsets(self) -> Array:
        """(N, 3) `offsets` followed by `end_site_offsets`. It raises if there are no bones."""
        if self.offsets is None:
            raise ValueError(
                "this skeleton has no bones; pass offsets= where you build it, "
                "or body_models= where you read SMPL files, or give it some with replace(offsets=)"
            )
        parts = self.offsets, self.end_site_offsets.astype(self.offsets.dtype)
        return namespace(parts).concatenate(parts, axis=-2)

    @property
    def bone_nodes(self) -> list[int]:
        """The index in `node_pos` of each bone's joint or end site."""
        tips = [site.node for site in self.end_sites]
        return sorted(set(range(self.num_nodes)) - set(tips)) + tips

    @property
    def node_bones(self) -> list[int]:
        """The index in `bone_offsets` of each node. This is the inverse of `bone_nodes`."""
        return np.argsort(self.bone_nodes).tolist()

    def __repr__(self) -> str:
        return (
            f"Skeleton({self.num_joints} joints, {len(self.end_sites)} end sites, "
            f"{len(self.lr_pairs)} pairs, world_up={self.world_up!r}, "
            f"lateral_axis={self.lateral_axis!r})"
        )

    def _flatten(self) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        # Orbax refuses an array of size zero, so empty end site offsets are left out.
        children, static = super()._flatten()
        return children if self.end_sites else children[:1], static

    @classmethod
    def _unflatten(cls, static: Any, children: Iterable[Any]) -> Self:
        offsets, *tips = children
        tips = tips or [np.zeros((*getattr(offsets, "shape", ())[:-2], 0, 3), np.float32)]
        return super()._unflatten(static, [offsets, *tips])

    def _bones_prefer(self, dim: int, over: int) -> bool:
        """Whether flipping `dim` takes the left bones to the right ones much better than `over`."""
        if self.offsets is None or is_traced(self.offsets) or not self.lr_pairs:
            return False
        left, right = (np.asarray(self.offsets)[..., x, :] for x in np.transpose(self.lr_pairs))
        error, other_error = (np.abs(left @ axis_reflection(x) - right).sum() for x in (dim, over))
        return bool(error < other_error / 2)

    def _validate(self, changed: Set[str]) -> None:
        """Run the checks that read a `changed` field. All of them read the hierarchy."""
        checks = (
            (self._validate_hierarchy, ()),
            (self._validate_pairs, ("lr_pairs",)),
            (self._validate_orders, ("euler_orders",)),
            (self._validate_bones, ("offsets", "end_site_offsets")),
            (self._validate_axes, ("world_up", "lateral_axis", "mirror_plane")),
            (self._validate_reflections, ("reflections", "lr_pairs")),
            (self._validate_anatomy, ("body_parts", "feet", "limbs")),
            (self._validate_character, CHARACTER),
        )
        for check, fields in checks:
            if not changed.isdisjoint(HIERARCHY + fields):
                check()

    def _validate_hierarchy(self) -> None:
        self._assign(
            joint_names=tuple(map(str, self.joint_names)),
            parents=tuple(map(operator.index, self.parents)),
            end_sites=tuple(EndSite(*map(operator.index, site)) for site in self.end_sites),
        )
        check_tree(self.parents)
        _check_one_per_joint("joint_names", self.joint_names, self.num_joints)
        _check_end_sites(self.end_sites, self.num_joints)

    def _validate_pairs(self) -> None:
        pairs = check_pairs(self.lr_pairs, self.num_joints, "lr_pairs", self.joint_names)
        self._assign(lr_pairs=pairs)

    def _validate_orders(self) -> None:
        if self.euler_orders is not None:
            self._assign(euler_orders=check_euler_orders(self.euler_orders, self.num_joints))

    def _validate_bones(self) -> None:
        if self.offsets is not None:
            self._assign(offsets=_checked_offsets("offsets", self.offsets, self.num_joints))
        tips = _checked_offsets("end_site_offsets", self.end_site_offsets, len(self.end_sites))
        self._assign(end_site_offsets=tips)

    def _validate_axes(self) -> None:
        self._assign(mirror_plane=float(check_scalar("mirror_plane", self.mirror_plane, FINITE)[0]))
        given = [name for name in ("world_up", "lateral_axis") if getattr(self, name) is not None]
        axes = {name: parse_axis(getattr(self, name), name) for name in given}
        self._assign(**{name: str(axis) for name, axis in axes.items()})
        if len({axis.dim for axis in axes.values()}) < len(axes):
            raise ValueError(
                f"lateral_axis {self.lateral_axis!r} must be horizontal, "
                f"but world_up is {self.world_up!r}"
            )

    def _validate_reflections(self) -> None:
        if self.reflections is None:
            return
        self._assign(reflections=tuple(self.reflections))
        _check_one_per_joint("reflections", self.reflections, self.num_joints)
        matrices = np.array([parse_reflection(text) for text in self.reflections])
        partner = find_symmetry(self.lr_pairs, self.num_joints, None).partner
        if not np.array_equal(matrices[partner], matrices.swapaxes(1, 2)):
            raise ValueError(
                "each joint's reflection must undo its partner's; "
                "change reflections along with lr_pairs, or set them to None"
            )

    def _validate_anatomy(self) -> None:
        if self.body_parts is not None:
            self._assign(body_parts=_checked_parts(self.body_parts, self.joint_names))
        if self.feet is not None:
            self._assign(feet=tuple(_checked_foot(foot, self.joint_names) for foot in self.feet))
        if self.limbs is not None:
            self._assign(limbs=checked_limbs(self.limbs, self.joint_names, self.bone_parents))

    def _validate_character(self) -> None:
        if self.rest_pose is not None:
            self._assign(rest_pose=checked_rest_pose(self.rest_pose, self.num_joints))
        if self.soles is not None:
            self._assign(soles=checked_soles(self.soles, self.joint_names) or None)
        if self.mechanism is not None:
            self._assign(mechanism=checked_mechanism(self.mechanism, self.num_joints))


def require_skeleton(value: object, keyword: str) -> Skeleton:
    if not isinstance(value, Skeleton):
        hint = "build_fk_topology makes one from a skeleton_info dict"
        if isinstance(value, str):
            hint = "mocax.ready_skeleton makes one from a name, and mocax.load reads a file"
        elif hasattr(value, "skeleton"):
            hint = "pass its .skeleton"
        raise TypeError(f"{keyword} must be a mocax.Skeleton, got {type(value).__name__}; {hint}")
    return value


def _check_one_per_joint(name: str, values: Sequence[str], num_joints: int) -> None:
    if len(values) != num_joints:
        raise ValueError(f"{name} has {len(values)} entries for {num_joints} joints")


def _checked_parts(parts: Any, names: tuple[str, ...]) -> tuple[str, ...]:
    for part in dict.fromkeys(parts):
        check_choice("each of body_parts", part, PARTS)
    if isinstance(parts, Mapping):
        given = [(find_joint(joint, names), part) for part in parts for joint in parts[part]]
        by_joint = dict(given)
        if len(by_joint) < len(given):
            raise ValueError("body_parts holds a joint more than once")
        parts = [by_joint.get(joint, "other") for joint in range(len(names))]
    _check_one_per_joint("body_parts", parts, len(names))
    return tuple(parts)


def _checked_foot(foot: Any, names: tuple[str, ...]) -> tuple[int, ...]:
    joints = [foot] if np.ndim(foot) == 0 else foot
    if len(joints) not in (1, 2):
        raise ValueError(f"each of feet must be (ankle, toe) or (ankle,), got {foot!r}")
    return tuple(find_joint(joint, names) for joint in joints)


def _check_end_sites(end_sites: Sequence[EndSite], num_joints: int) -> None:
    bounds = [0, *(site.node for site in end_sites), num_joints + len(end_sites)]
    ascending = all(map(operator.lt, bounds, bounds[1:]))
    if not ascending or not all(0 <= site.joint < num_joints for site in end_sites):
        raise ValueError(
            f"end_sites must be (node, joint) indices in node order, got {list(end_sites)}"
        )


def _checked_offsets(name: str, value: Any, count: int) -> Array:
    offsets = as_float_array(value, name)
    if offsets.shape[-2:] != (count, 3):
        raise ValueError(f"{name} must have shape ({count}, 3), got {offsets.shape}")
    if not is_traced(offsets) and not np.isfinite(np.asarray(offsets)).all():
        raise ValueError(f"{name} must be finite")
    return offsets


# --- Parts, feet and limbs: as stated, or else as the names give them


def parts_of(rig: Skeleton) -> tuple[str, ...]:
    """Return each joint's body part: the skeleton's `body_parts`, or else what the names say."""
    return rig.body_parts or named_parts(rig.joint_names, rig.parents, rig.lr_pairs)


def feet_of(rig: Skeleton) -> Feet:
    """Return the skeleton's `feet`, or else those that the names give, which may be none."""
    if rig.feet is not None:
        return rig.feet
    return named_feet(rig.joint_names, rig.parents, rig.lr_pairs, parts_of(rig))


def limbs_of(rig: Skeleton) -> Limbs:
    """Return the skeleton's `limbs`, or else what the names say. The bones are not read."""
    if rig.limbs is not None:
        return rig.limbs
    return _limbs_in(rig, rest_body(rig.joint_names, rig.bone_parents, None))


def inferred_limbs(rig: Skeleton, observed: Body | None = None) -> Limbs | None:
    """Find the limbs to store in `rig`, or return None if it shows none.

    Limbs belong to the rig and not to a take, so the `observed` motion is read only if the names do
    not confirm them. With no lengths at all, such limbs are a guess that is not worth storing.
    """
    rest = _first_actor_at_rest(rig)
    body = rest if observed is None or observed.positions is None else observed
    if any(named_joints(rest.bare_names)):
        limbs = _limbs_in(rig, rest)
        if limbs and all(is_named(limb.joints, rest.bare_names) for limb in limbs):
            return limbs
    return None if body.positions is None else _limbs_in(rig, body) or None


def _first_actor_at_rest(rig: Skeleton) -> Body:
    bones = None
    if rig.offsets is not None and not is_traced(rig.offsets, rig.end_site_offsets):
        bones = np.asarray(rig.bone_offsets, np.float64).reshape(-1, 3)[: rig.num_nodes].tobytes()
    return rest_body(rig.joint_names, rig.bone_parents, bones)


def _limbs_in(rig: Skeleton, body: Body) -> Limbs:
    """Find the limbs of `body`, which shows `rig` with or without its end sites."""
    pairs = bone_pairs(rig, rig.lr_pairs) if len(body.parents) > rig.num_joints else rig.lr_pairs
    # Only bodies at rest come again, and keeping the others would keep their frames.
    is_at_rest = body.positions is None or len(body.positions) == 1
    return (_remembered_limbs if is_at_rest else find_limbs)(
        body, pairs, parts_of(rig), feet_of(rig)
    )


_remembered_limbs = functools.lru_cache(maxsize=128)(find_limbs)


def _updated_limbs(old: Skeleton, new: Skeleton) -> Limbs | None:
    """Keep the limbs of `old` that fit `new`, which may be a user's own, and find the others."""
    sides, parts, old_parts = sides_of(new.lr_pairs), parts_of(new), parts_of(old)
    kept = [
        limb
        for limb in (limbs_of(old) if old.bone_parents == new.bone_parents else ())
        if sides.get(middle := limb.joints[1], limb.side) == limb.side
        and parts[middle] in (old_parts[middle], f"{limb.side}_{limb.kind}")
    ]
    found, parents = _limbs_in(new, _first_actor_at_rest(new)), new.parents
    ankles = [foot[0] for foot in feet_of(new) if not limb_above(kept, parents, foot[0])]
    added = [
        limb
        for limb in found
        if (
            limb[:2] not in [x[:2] for x in kept]
            or any(limb_above([limb], parents, x) for x in ankles)
        )
    ]
    return without_overlaps([*kept, *added]) or None


# --- Node space, which indexes `node_pos`: the joints and end sites, in the order of the file


def parents_of_nodes(skeleton: Skeleton) -> list[int]:
    parents, nodes = skeleton.bone_parents, skeleton.bone_nodes
    return [nodes[parents[bone]] if bone else -1 for bone in skeleton.node_bones]


def node_names(skeleton: Skeleton) -> list[str]:
    names = skeleton.joint_names
    names += tuple(f"EndSite{names[site.joint]}" for site in skeleton.end_sites)
    return [names[bone] for bone in skeleton.node_bones]


def bone_pairs(skeleton: Skeleton, joint_pairs: Pairs) -> Pairs:
    """Add to `joint_pairs` their end sites, as bone indices, if both sides have equally many."""
    return _bone_pairs(skeleton.num_joints, skeleton.end_sites, joint_pairs)


@functools.lru_cache(maxsize=64)
def _bone_pairs(num_joints: int, end_sites: tuple[EndSite, ...], joint_pairs: Pairs) -> Pairs:
    tips = _end_site_bones(num_joints, end_sites)
    matched = [(tips[a], tips[b]) for a, b in joint_pairs if len(tips[a]) == len(tips[b])]
    return joint_pairs + tuple(pair for sides in matched for pair in zip(*sides, strict=True))


def pairs_of_nodes(skeleton: Skeleton, joint_pairs: Pairs) -> Pairs:
    """Return the paired joints and end sites as node indices."""
    return in_node_space(skeleton, bone_pairs(skeleton, joint_pairs))


def mismatched_pairs(skeleton: Skeleton, joint_pairs: Pairs) -> Pairs:
    """Return the joint pairs whose sides have different numbers of end sites."""
    tips = _end_site_bones(skeleton.num_joints, skeleton.end_sites)
    return tuple((a, b) for a, b in joint_pairs if len(tips[a]) != len(tips[b]))


def in_node_space(skeleton: Skeleton, pairs: Pairs) -> Pairs:
    """Convert pairs of joint or bone indices to node indices."""
    nodes = skeleton.bone_nodes
    return tuple((nodes[a], nodes[b]) for a, b in pairs)


def _end_site_bones(num_joints: int, end_sites: Sequence[EndSite]) -> list[list[int]]:
    """List the bone indices of each joint's end sites."""
    tips: list[list[int]] = [[] for _ in range(num_joints)]
    for bone, site in enumerate(end_sites, start=num_joints):
        tips[site.joint].append(bone)
    return tips

"""Describe a rig as plain data: index lists for models, and a dict that JSON can store."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mocax.rigging.infer import as_skeleton, skeleton_of_nodes
from mocax.rigging.mirror import with_mirror
from mocax.rigging.posture import rest_axes
from mocax.skeleton import lookups
from mocax.skeleton.limbs import Limb
from mocax.skeleton.parts import group_parts
from mocax.skeleton.skeleton import (
    CHARACTER,
    Skeleton,
    in_node_space,
    inferred_limbs,
    limbs_of,
    mismatched_pairs,
    node_names,
    pairs_of_nodes,
    parents_of_nodes,
    parts_of,
)

if TYPE_CHECKING:
    from pybvh import Bvh


FORMAT_VERSION = 1

_OPTIONAL_FIELDS = ("world_up", "lateral_axis", "reflections", "body_parts", "feet", "limbs")


def get_edge_list(rig: "Skeleton | Bvh", include_end_sites: bool = False) -> list[tuple[int, int]]:
    """List the edges of a rig's tree, as a graph network needs them.

    Args:
        rig: A `Skeleton` or a `pybvh.Bvh`.
        include_end_sites: Whether to include the end sites. The indices are then those of nodes,
            as in `node_pos`, and not those of joints.

    Returns:
        A `(child, parent)` pair of indices for each joint or node except the root. Where
        joint 0 is a hand or a face, the edges are the body's own, which hang from the nose.

    Example:
        >>> mocax.get_edge_list(clip.skeleton)[:3]
        [(1, 0), (2, 1), (3, 2)]
    """
    skeleton = as_skeleton(rig)
    if include_end_sites and skeleton.end_sites:
        return lookups.links(parents_of_nodes(skeleton))
    return lookups.links(lookups.linked_parents(skeleton))


def get_lr_pairs(rig: "Skeleton | Bvh") -> list[tuple[int, int]]:
    """List the joints that swap places in a mirror image.

    Args:
        rig: A `Skeleton` or a `pybvh.Bvh`.

    Returns:
        `(left, right)` pairs of joint indices.

    Example:
        >>> left, right = mocax.get_lr_pairs(clip.skeleton)[0]
        >>> clip.skeleton.joint_names[left], clip.skeleton.joint_names[right]
        ('LeftShoulder', 'RightShoulder')
    """
    return list(as_skeleton(rig).lr_pairs)


def get_node_lr_pairs(rig: "Skeleton | Bvh") -> list[tuple[int, int]]:
    """List the nodes, which are joints and end sites, that swap places in a mirror image.

    Args:
        rig: A `Skeleton` or a `pybvh.Bvh`.

    Returns:
        `(left, right)` pairs of indices into `node_pos`. The pairs of joints come first, and then
        those of end sites.

    Example:
        >>> len(mocax.get_lr_pairs(clip.skeleton)), len(mocax.get_node_lr_pairs(clip.skeleton))
        (8, 10)
    """
    skeleton = as_skeleton(rig)
    return list(pairs_of_nodes(skeleton, skeleton.lr_pairs))


def find_mismatched_end_site_pairs(rig: "Skeleton | Bvh") -> list[tuple[int, int]]:
    """List the paired joints whose two sides have different numbers of end sites.

    `mirror` cannot swap the end sites of such joints, so it refuses `node_pos` on such a rig.

    Args:
        rig: A `Skeleton` or a `pybvh.Bvh`.

    Returns:
        `(left, right)` pairs of node indices. The list is empty for most rigs.

    Example:
        >>> mocax.find_mismatched_end_site_pairs(clip.skeleton)
        []
    """
    skeleton = as_skeleton(rig)
    return list(in_node_space(skeleton, mismatched_pairs(skeleton, skeleton.lr_pairs)))


def get_body_partitions(rig: "Skeleton | Bvh") -> dict[str, list[int]]:
    """Group a rig's joints by body part.

    Args:
        rig: A `Skeleton` or a `pybvh.Bvh`.

    Returns:
        The joint indices under each of the keys "torso", "head", "left_arm", "right_arm",
        "left_leg", "right_leg" and "other". Props and IK controls belong to "other".

    Example:
        >>> mocax.get_body_partitions(clip.skeleton)["left_leg"]
        [13, 14, 15, 16]
    """
    return group_parts(parts_of(as_skeleton(rig)))


def get_feet(rig: "Skeleton | Bvh") -> list[tuple[int, ...]]:
    """List the joints of each foot.

    Args:
        rig: A `Skeleton` or a `pybvh.Bvh`.

    Returns:
        The joint indices `(ankle, toe)` of each foot, or `(ankle,)` if it has no toe. Left comes
        before right, and a quadruped's hind feet come before its front feet.

    Raises:
        ValueError: If no feet are found. Name them with `skeleton.replace(feet=...)`.

    Example:
        >>> mocax.get_feet(clip.skeleton)
        [(15, 16), (19, 20)]
    """
    return lookups.get_feet(as_skeleton(rig))


def get_limbs(rig: "Skeleton | Bvh") -> list[Limb]:
    """List a rig's legs and arms.

    Args:
        rig: A `Skeleton` or a `pybvh.Bvh`.

    Returns:
        The skeleton's `limbs`, or those that its joint names give if it has none. Legs come before
        arms. The list is empty for a rig that has neither, such as a hand.

    Example:
        >>> leg = mocax.get_limbs(clip.skeleton)[0]
        >>> leg.kind, leg.side, [clip.skeleton.joint_names[joint] for joint in leg.joints]
        ('leg', 'left', ['LeftUpLeg', 'LeftLeg', 'LeftFoot'])
    """
    return list(limbs_of(as_skeleton(rig)))


def get_skeleton_info(rig: "Skeleton | Bvh", include_partitions: bool = False) -> dict[str, Any]:
    """Describe a rig as a dict that JSON can store.

    `build_fk_topology` turns the dict back into a `Skeleton`.

    Args:
        rig: One clip's `Skeleton`, or a `pybvh.Bvh`.
        include_partitions: Whether to add the joints of each body part, as "body_partitions".

    Returns:
        The rig's names, edges and pairs by joint and by node, its bones under "fk_topology", and
        its axes.

    Example:
        >>> info = mocax.get_skeleton_info(clip.skeleton)
        >>> info["num_joints"], info["world_up"], info["rest_forward"]
        (21, '+y', '+z')
    """
    skeleton = as_skeleton(rig)
    info = {
        "format_version": FORMAT_VERSION,
        **_joint_space(skeleton),
        **_axes(skeleton),
        "body_parts": _as_list(skeleton.body_parts),
        "feet": _as_list(skeleton.feet),
        "limbs": None if skeleton.limbs is None else [list(limb) for limb in skeleton.limbs],
        **{name: list(value) for name in CHARACTER if (value := getattr(skeleton, name))},
        **({"mirror_plane": skeleton.mirror_plane} if skeleton.mirror_plane else {}),
        **_node_space(skeleton),
    }
    if include_partitions:
        info["body_partitions"] = get_body_partitions(skeleton)
    return info


def build_fk_topology(skeleton_info: Mapping[str, Any]) -> Skeleton:
    """Rebuild a `Skeleton` from the dict that `get_skeleton_info` returns.

    Args:
        skeleton_info: The dict, from mocax or from pybvh-ml 0.6.0. pybvh-ml's does not say how the
            rig is mirrored. That and the limbs are inferred from the bones if the dict lacks them.

    Returns:
        The skeleton.

    Raises:
        ValueError: If the dict lacks "fk_topology" or "joint_names", or has an unknown format
            version.

    Example:
        >>> mocax.build_fk_topology(mocax.get_skeleton_info(clip.skeleton)) == clip.skeleton
        True
    """
    if skeleton_info.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise ValueError(
            f"this skeleton_info has format version {skeleton_info['format_version']!r}, "
            f"and this mocax reads version {FORMAT_VERSION}; upgrade mocax"
        )
    if missing := [key for key in ("fk_topology", "joint_names") if not skeleton_info.get(key)]:
        raise ValueError(
            f"skeleton_info has no {missing[0]!r}, which cannot be recovered from its other "
            "keys; call get_skeleton_info on a source clip again"
        )
    topology = skeleton_info["fk_topology"]
    skeleton = skeleton_of_nodes(
        topology["offsets"],
        topology["parent_idx"],
        topology["joint_idx"],
        joint_names=skeleton_info["joint_names"],
        euler_orders=topology["euler_orders"],
        lr_pairs=skeleton_info.get("lr_pairs") or (),
        **{key: skeleton_info.get(key) for key in (*_OPTIONAL_FIELDS, *CHARACTER)},
        mirror_plane=skeleton_info.get("mirror_plane", 0.0),
    )
    if "limbs" not in skeleton_info:
        skeleton = skeleton.replace(limbs=inferred_limbs(skeleton))
    return skeleton if "lateral_axis" in skeleton_info else with_mirror(skeleton)


def _joint_space(skeleton: Skeleton) -> dict[str, Any]:
    names = skeleton.joint_names
    mapping = {names[a]: names[b] for pair in skeleton.lr_pairs for a, b in (pair, pair[::-1])}
    return {
        "num_joints": skeleton.num_joints,
        "joint_names": list(names),
        "edges": get_edge_list(skeleton),
        "euler_orders": _as_list(skeleton.euler_orders),
        "lr_pairs": get_lr_pairs(skeleton),
        "lr_mapping": mapping or None,
    }


def _node_space(skeleton: Skeleton) -> dict[str, Any]:
    bones, offsets = skeleton.node_bones, None
    if skeleton.offsets is not None:
        offsets = np.asarray(skeleton.bone_offsets, np.float64)[bones].tolist()
    return {
        "num_nodes": skeleton.num_nodes,
        "node_names": node_names(skeleton),
        "node_edges": get_edge_list(skeleton, include_end_sites=True),
        "node_lr_pairs": get_node_lr_pairs(skeleton),
        "end_site_indices": [site.node for site in skeleton.end_sites],
        "mismatched_end_site_pairs": find_mismatched_end_site_pairs(skeleton),
        "fk_topology": {
            "offsets": offsets,
            "parent_idx": parents_of_nodes(skeleton),
            "joint_idx": [bone if bone < skeleton.num_joints else -1 for bone in bones],
            "euler_orders": _as_list(skeleton.euler_orders),
        },
    }


def _axes(skeleton: Skeleton) -> dict[str, Any]:
    up, forward = rest_axes(skeleton)
    return {
        "world_up": skeleton.world_up,
        "rest_forward": str(forward) if forward else None,
        "rest_up": str(up) if up else None,
        "lateral_axis": skeleton.lateral_axis,
        "reflections": _as_list(skeleton.reflections),
    }


def _as_list(values: tuple[Any, ...] | None) -> list[Any] | None:
    return None if values is None else list(values)

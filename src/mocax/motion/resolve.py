"""The one place where a keyword is weighed against what a clip carries. Nothing is assumed."""

from collections.abc import Sequence
from typing import Any

from mocax.base.arrays import Array
from mocax.base.checks import check_choice
from mocax.motion.arrays import MotionArrays
from mocax.motion.validation import check_rig_fits
from mocax.rotations.encoding import Encoding, check_channels, make_encoding
from mocax.skeleton.axes import Axis, parse_axis
from mocax.skeleton.lookups import is_one_hand
from mocax.skeleton.skeleton import Skeleton, mismatched_pairs, pairs_of_nodes
from mocax.skeleton.symmetry import Pairs, check_pairs, mirror_obstacle

PairList = Sequence[Sequence[int | str]]


def require_one_clip(clip: object, caller: str) -> None:
    """Raise unless `clip` is a single clip of one person."""
    if hasattr(clip, "people"):
        raise TypeError(
            f"{caller} takes one person, and not a Scene; mocax.unstack(scene.people) gives each"
        )
    require_one(clip, caller)


def require_one(motion: object, caller: str) -> None:
    """Raise unless `motion` is a single clip or a single scene."""
    clip = getattr(motion, "people", motion)
    if not isinstance(clip, MotionArrays):
        raise TypeError(f"{caller} takes a mocax.MotionArrays, got {type(clip).__name__}")
    if clip.root_pos.ndim != (2 if clip is motion else 3):
        raise ValueError(
            f"{caller} takes one {'clip' if clip is motion else 'scene'}, but root_pos has shape "
            f"{clip.root_pos.shape}; "
            "map it over a batch with jax.vmap, or use pipeline.batch"
        )


def require_dims(motion: Any, dims: int, caller: str) -> None:
    """Raise unless the positions of a clip in any form, or of a scene, have `dims` coordinates."""
    if motion.dims == dims:
        return
    if dims == 3:
        raise ValueError(f"{caller} needs a 3D clip, and this one holds 2D keypoints")
    raise ValueError(
        f"{caller} needs 2D keypoints, and this clip is 3D; see mocax.camera.project, or build "
        "landmarks that lie in an image from points[..., :2]"
    )


def image_box(clip: Any, caller: str) -> Array:
    if clip.image_box is None:
        raise ValueError(
            f"{caller} needs the size of the image, and this 2D clip does not know it; "
            "pass image_size= where you read or build the clip"
        )
    return clip.image_box


def pivot(about: str | None, dims: int) -> str:
    """The point that a turn or a stretch keeps in place."""
    choices = ("origin", "body") if dims == 3 else ("image", "body", "origin")
    if about is None:
        return choices[0]
    check_choice("about", about, choices)
    return about


def encoding(
    clip: MotionArrays,
    representation: str | None = None,
    euler_orders: Sequence[str] | None = None,
    fk_topology: Skeleton | None = None,
) -> Encoding | None:
    """How `clip.joint_rot` is stored, or None if the clip has no rotations."""
    if fk_topology is not None:
        check_rig_fits(clip, fk_topology, "fk_topology")
    if clip.joint_rot is None:
        return None
    # The clip's own skeleton describes its angles, even where other bones are supplied.
    rig = clip.skeleton or fk_topology
    return stored_as(clip.joint_rot.shape, clip.representation, rig, representation, euler_orders)


def stored_as(
    shape: Sequence[int],
    carried: str | None,
    rig: Skeleton | None,
    representation: str | None,
    euler_orders: Sequence[str] | None,
) -> Encoding:
    """The encoding of rotations of that `shape`, from what the clip carries and the keywords."""
    name = representation or carried
    if name is None:
        raise ValueError("this clip does not say how joint_rot is stored; pass representation=")
    if carried not in (None, name):
        raise ValueError(
            f"representation={name!r} contradicts the clip, which is in {carried!r}; "
            "leave it out, or call convert_arrays first"
        )
    check_channels(name, shape)
    if euler_orders is None and rig is not None:
        euler_orders = rig.euler_orders
    return make_encoding(name, euler_orders, shape[-2])


def up_axis(given: str | None, rig: Skeleton | None, keyword: str) -> Axis:
    return _axis(given, rig.world_up if rig else None, keyword)


def lateral_axis(given: str | None, rig: Skeleton | None) -> Axis:
    return _axis(given, rig.lateral_axis if rig else None, "lateral_axis")


def joint_pairs(
    given: PairList | None, rig: Skeleton | None, num_joints: int, *, has_rotations: bool = True
) -> Pairs:
    """Joint-space pairs. A clip with no stream in joint space (`num_joints` 0) can do without."""
    if rig is None and not num_joints:
        return ()
    if given is not None:
        count, names = (rig.num_joints, rig.joint_names) if rig else (num_joints, ())
        return check_pairs(given, count, "lr_joint_pairs", names)
    if rig is None or (num_joints and not rig.lr_pairs and not is_one_hand(rig)):
        raise _no_pairs("lr_joint_pairs")
    are_points = rig.offsets is None and not has_rotations
    if obstacle := mirror_obstacle(
        rig.lr_pairs, rig.joint_names, rig.parents, are_points=are_points
    ):
        raise ValueError(
            f"this rig has no exact mirror, because {obstacle}; load it with lr_pairs=, "
            "or pass lr_joint_pairs="
        )
    return rig.lr_pairs


def node_pairs(given: PairList | None, rig: Skeleton | None, pairs: Pairs, num_nodes: int) -> Pairs:
    """Node-space pairs, by default those that follow from the joint `pairs`."""
    if rig is not None and (mismatched := mismatched_pairs(rig, pairs)):
        raise ValueError(
            f"node_pos cannot be mirrored, because the pairs {_named(mismatched, rig)} have "
            "mismatched end sites; fix the rig, or use position_space='joint'"
        )
    if given is not None:
        return check_pairs(given, num_nodes, "lr_node_pairs")
    if rig is None or not pairs:
        raise _no_pairs("lr_node_pairs")
    return pairs_of_nodes(rig, pairs)


def bones(rig: Skeleton | None, caller: str) -> Skeleton:
    if rig is None:
        raise ValueError(
            f"{caller} needs bones to compute positions, and this clip has no skeleton; "
            "pass fk_topology=, such as build_fk_topology(skeleton_info)"
        )
    return rig


def rig(skeleton: Skeleton | None, caller: str) -> Skeleton:
    if skeleton is None:
        raise ValueError(
            f"{caller} needs a skeleton, and this clip has none; see clip.replace(skeleton=)"
        )
    return skeleton


def upright_rig(skeleton: Skeleton | None, caller: str) -> tuple[Skeleton, Axis]:
    """A skeleton and its up axis, for a caller that has no keyword for either."""
    skeleton = rig(skeleton, caller)
    if skeleton.world_up is None:
        raise ValueError(
            f"{caller} needs the up axis, and this clip's skeleton does not know it; "
            "load the clip with up_axis=, or call infer_rig(clip, up_axis=)"
        )
    return skeleton, parse_axis(skeleton.world_up)


def centering(position_centering: str | None, caller: str) -> str:
    if position_centering is None:
        raise ValueError(
            f"{caller} must know which frame the positions are in; build the clip with "
            "position_centering='world', 'skeleton' or 'first'"
        )
    return position_centering


def _axis(given: str | None, carried: str | None, keyword: str) -> Axis:
    if given is None and carried is None:
        raise ValueError(
            f"this clip's skeleton is missing or does not know the axis; pass {keyword}=, "
            "a signed axis such as '+x' or '+y'"
        )
    return parse_axis(carried if given is None else given, keyword)


def _no_pairs(keyword: str) -> ValueError:
    return ValueError(
        f"no left/right pairs are known for this clip; load it with lr_pairs=, or pass {keyword}=: "
        "an empty list if everything is on the midline"
    )


def _named(pairs: Pairs, rig: Skeleton) -> list[tuple[str, str]]:
    return [(rig.joint_names[left], rig.joint_names[right]) for left, right in pairs]

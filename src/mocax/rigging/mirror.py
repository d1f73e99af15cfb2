"""Infer how a rig is mirrored: its lateral axis, and the reflection of each joint's frame.

Any reflections give an exact mirror image, because the bones are mirrored along with the rotations;
`skeleton/symmetry.py` has the formula. But a network sees only the rotations. So the reflections
chosen here keep the mirrored bones close to the rig's own, and the mirrored rotations then give the
mirror image on the original rig too.
"""

import functools

import numpy as np

from mocax.rigging.posture import at_rest, find_rest_up
from mocax.skeleton.axes import Axis, horizontal_axes, parse_axis
from mocax.skeleton.landmarks import parts_of
from mocax.skeleton.parts import Body
from mocax.skeleton.skeleton import Skeleton, bone_pairs
from mocax.skeleton.symmetry import (
    REFLECTIONS,
    Pairs,
    axis_reflection,
    find_symmetry,
    format_reflection,
)
from mocax.skeleton.tree import depth_first, path_sums

_IS_DIAGONAL = np.count_nonzero(np.diagonal(REFLECTIONS, axis1=1, axis2=2), axis=1) == 3
_IS_OWN_INVERSE = (REFLECTIONS.swapaxes(1, 2) == REFLECTIONS).all(axis=(1, 2))


def with_mirror(skeleton: Skeleton, mean_pose: np.ndarray | None = None) -> Skeleton:
    """Fill in `reflections` and, if it is missing, `lateral_axis`. This needs pairs and bones.

    `mean_pose` is each joint's mean local rotation matrix, (J, 3, 3). The default is the rest pose.
    """
    if not skeleton.lr_pairs or skeleton.offsets is None:
        return skeleton
    matrices = _reflection_matrices(skeleton, mean_pose)
    lateral = skeleton.lateral_axis
    if lateral is None and skeleton.world_up is not None:
        lateral = str(_lateral_axis(skeleton, parse_axis(skeleton.world_up), matrices[0]))
    shared = lateral is not None and (matrices == axis_reflection(parse_axis(lateral).dim)).all()
    reflections = None if shared else tuple(map(format_reflection, matrices))
    return skeleton.replace(lateral_axis=lateral, reflections=reflections)


def _lateral_axis(skeleton: Skeleton, up: Axis, root_reflection: np.ndarray) -> Axis:
    """Choose the world axis to flip: the one that the root flips, if the rest pose is upright.

    Otherwise the root's axes are not the world's, and the first horizontal axis is used. For
    example, a 3ds Max Biped has every bone along X, and flips its own Z whichever way it faces.
    """
    usual, other = horizontal_axes(up)
    if root_reflection[other.dim, other.dim] >= 0:
        return usual
    return other if find_rest_up(at_rest(skeleton), parts_of(skeleton)) == up else usual


def _reflection_matrices(skeleton: Skeleton, mean_pose: np.ndarray | None) -> np.ndarray:
    if mean_pose is None:
        mean_pose = np.broadcast_to(np.eye(3), (skeleton.num_joints, 3, 3))
    bones = _fit_of(at_rest(skeleton), bone_pairs(skeleton, skeleton.lr_pairs))
    return _with_fitting_root(bones, mean_pose, _choose_reflections(bones, mean_pose))


class _BoneFit:
    """How well reflections fit a rig's bones, whatever its motion. End sites count as bones."""

    def __init__(self, rest: Body, pairs: Pairs) -> None:
        assert rest.offsets is not None
        self.parents, self.children = rest.parents, rest.children
        self.offsets = rest.offsets.copy()
        # IK controls may be placed anywhere, so they say nothing about their parent's frame.
        self.offsets[list(rest.controls)] = 0
        self.symmetry = find_symmetry(pairs, len(rest.parents), rest.parents)
        self.reach = path_sums(rest.parents, np.linalg.norm(self.offsets, axis=1)).max()
        flips = [np.broadcast_to(axis_reflection(x), (len(rest.names), 3, 3)) for x in range(3)]
        errors = [self.chain_errors(flip) for flip in flips]
        best = int(np.argmin(np.sum(errors, axis=1)))
        # The one axis that is best for all joints to flip, and the largest error that it leaves.
        self.shared, self.shared_error = flips[best], errors[best].max()
        # No choice of reflections leaves less, since here each bone gets its own best one.
        images = self.offsets[self.symmetry.partner] @ REFLECTIONS
        self.least_error = self._summed(np.linalg.norm(images - self.offsets, axis=-1).min(0)).max()

    def chain_errors(self, reflections: np.ndarray) -> np.ndarray:
        """Bound each vertex's distance from its mirror image if the bones were left unmirrored."""
        partners = self.offsets[self.symmetry.partner, None]
        mirrored = (partners @ reflections[list(self.parents)])[:, 0]
        return self._summed(np.linalg.norm(mirrored - self.offsets, axis=1))

    def _summed(self, errors: np.ndarray) -> np.ndarray:
        return path_sums(self.parents, np.where(self.symmetry.is_attachment, 0, errors))

    @functools.cached_property
    def candidates(self) -> dict[int, np.ndarray]:
        """Flags for the `REFLECTIONS` that fit each joint, or one of each pair, from the top."""
        partner, is_attachment = self.symmetry.partner, self.symmetry.is_attachment
        fits: dict[int, np.ndarray] = {}
        for joint in depth_first(self.parents[: len(self.shared)]):
            if partner[joint] not in fits:
                bones = [child for child in self.children[joint] if not is_attachment[child]]
                allowed = _IS_OWN_INVERSE | (partner[joint] != joint)
                fits[joint] = _best_fitting(
                    self.offsets[bones], self.offsets[partner[bones]], allowed
                )
        return fits


_fit_of = functools.lru_cache(maxsize=64)(_BoneFit)


def _choose_reflections(bones: _BoneFit, mean_pose: np.ndarray) -> np.ndarray:
    """Return (J, 3, 3) reflections. All joints flip one axis if that fits about as well as any."""
    excess = bones.shared_error - 0.02 * bones.reach
    if excess <= 1.5 * bones.least_error:
        return bones.shared
    own = _per_joint_reflections(bones, mean_pose)
    return bones.shared if excess <= 1.5 * bones.chain_errors(own).max() else own


def _with_fitting_root(
    bones: _BoneFit, mean_pose: np.ndarray, reflections: np.ndarray
) -> np.ndarray:
    """Choose the root's reflection so that mirroring keeps a constant quarter turn below it.

    A Biped's root has one child, the pelvis, at no distance, so its bones fit any reflection. A
    root that never turns is left alone, since the turn below it is then the body's heading.
    """
    below, offsets = bones.children[0], bones.offsets
    if len(below) != 1 or below[0] >= len(mean_pose) or np.allclose(mean_pose[0], np.eye(3)):
        return reflections
    turn, bone = mean_pose[below[0]].round(), offsets[below[0]]
    if not np.allclose(turn, mean_pose[below[0]], atol=0.2) or np.linalg.det(turn) < 0.5:
        return reflections
    root = turn @ reflections[below[0]] @ turn.T
    fits = np.linalg.norm(root @ bone - bone) <= 1e-3 * np.abs(offsets[1:]).max()
    return np.array([root, *reflections[1:]]) if fits else reflections


def _per_joint_reflections(bones: _BoneFit, mean_pose: np.ndarray) -> np.ndarray:
    """Choose the best reflection for each joint by itself, from the root down."""
    chosen: dict[int, np.ndarray] = {}
    for joint, fits in bones.candidates.items():
        partner, above = bones.symmetry.partner[joint], chosen.get(bones.parents[joint])
        preference = _tie_break_scores(above, mean_pose[joint], mean_pose[partner])
        chosen[joint] = REFLECTIONS[np.argmax(np.where(fits, preference, -np.inf))]
        chosen[partner] = chosen[joint].T
    return np.array([chosen[joint] for joint in range(len(mean_pose))])


def _best_fitting(bones: np.ndarray, partner_bones: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Flag the `allowed` reflections that map `partner_bones` onto `bones` nearly best."""
    errors = np.linalg.norm(partner_bones @ REFLECTIONS - bones, axis=-1).sum(axis=-1)
    slack = 0.02 * np.linalg.norm(bones, axis=-1).sum()
    return allowed & (errors <= 1.5 * errors[allowed].min() + slack)


def _tie_break_scores(
    above: np.ndarray | None, pose: np.ndarray, partner_pose: np.ndarray
) -> np.ndarray:
    """Score each of `REFLECTIONS`, to choose among those that fit a joint's bones equally.

    A bone along one axis fits several. A body's mean pose is about symmetric, so the best one maps
    the partner's mean rotation onto this joint's. Bonuses for plain axis flips, and for the
    parent's reflection `above`, keep a one-sided clip from forcing a choice that no real rig has.
    """
    plain = 2.0 * _IS_DIAGONAL
    if above is None:
        return plain + (np.trace(REFLECTIONS, axis1=1, axis2=2) == 1)
    similarity = (above.T @ partner_pose @ REFLECTIONS * pose).sum(axis=(1, 2))
    return similarity + plain + 0.5 * (above == REFLECTIONS).all(axis=(1, 2))


def with_world_up(skeleton: Skeleton, up: str | None) -> Skeleton:
    """Set the up axis, and drop the lateral axis if that makes it vertical."""
    lateral = skeleton.lateral_axis
    if up and lateral and parse_axis(up, "up_axis").dim == parse_axis(lateral).dim:
        reflections = joint_reflections(skeleton)
        return skeleton.replace(world_up=up, lateral_axis=None, reflections=reflections)
    return skeleton.replace(world_up=up)


def joint_reflections(skeleton: Skeleton) -> tuple[str, ...] | None:
    """Return each joint's reflection, spelled out even if all joints flip the lateral axis.

    The result is None if the rig has neither `reflections` nor `lateral_axis`.
    """
    if skeleton.reflections is not None or skeleton.lateral_axis is None:
        return skeleton.reflections
    shared = format_reflection(axis_reflection(parse_axis(skeleton.lateral_axis).dim))
    return (shared,) * skeleton.num_joints

"""A simple body for a skeleton, so that a viewer has something to draw."""

from typing import NamedTuple

import numpy as np

from mocax.skeleton.body import unit
from mocax.skeleton.landmarks import parts_of
from mocax.skeleton.names import find_controls
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import path_sums

# Each bone and each joint is an octahedron: a base, a tip, and a ring of four corners between.
_RING = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
_FACES = np.array(
    [face for a, b in ((2, 3), (3, 4), (4, 5), (5, 2)) for face in ((1, a, b), (0, b, a))]
)
# Linear RGB, as glTF's vertex colours are.
_COLOURS = {"left": (0.05, 0.25, 0.8), "right": (0.9, 0.25, 0.04)}
_GREY = (0.55, 0.55, 0.55)


class Figure(NamedTuple):
    """(V, 3) points and their colours, the (V,) joints that move them, and (T, 3) triangles."""

    points: np.ndarray
    colours: np.ndarray
    joints: np.ndarray
    triangles: np.ndarray


def figure_of(rig: Skeleton, places: np.ndarray, slides: np.ndarray) -> Figure:
    """The body around joints and end sites that lie at (B, 3) `places`.

    `slides` says how far each of these moves in its parent's frame.
    """
    parents = np.maximum(rig.bone_parents, 0)
    movers = np.where(np.arange(len(parents)) < rig.num_joints, np.arange(len(parents)), parents)
    lengths = np.linalg.norm(places - places[parents], axis=-1)
    is_shown = ~np.isin(movers, list(find_controls(rig.joint_names, rig.parents)))
    # What slides further than its own length, as hips do below a root on the floor, is no bone.
    bones = np.flatnonzero(is_shown & (lengths > slides))
    reach = path_sums(rig.bone_parents, lengths).max() or 1.0
    widths = np.minimum(0.16 * lengths[bones], 0.05 * reach)
    joints = np.flatnonzero(is_shown[: rig.num_joints])
    radii = _joint_radii(rig, lengths, reach)[joints]
    lift = radii[:, None] * np.array([[0, 1, 0]])
    points = [
        _octahedra(places[parents[bones]], places[bones], widths, 0.25),
        _octahedra(places[joints] - lift, places[joints] + lift, radii, 0.5),
    ]
    owners = np.concatenate([movers[bones], joints])
    moved_by = np.repeat(np.concatenate([parents[bones], joints])[:, None], 6, axis=1)
    # A bone's tip goes with the joint there, so that the bone stretches if that joint slides.
    moved_by[:, 1] = owners
    colours = np.array([_COLOURS.get(part.partition("_")[0], _GREY) for part in parts_of(rig)])
    triangles = 6 * np.arange(len(owners))[:, None, None] + _FACES[None]
    return Figure(
        np.concatenate(points).reshape(-1, 3),
        np.repeat(colours[owners], 6, axis=0),
        moved_by.ravel(),
        triangles.reshape(-1, 3),
    )


def _joint_radii(rig: Skeleton, lengths: np.ndarray, reach: float) -> np.ndarray:
    """Small for fingers, and large for the head, which many rigs give no bone of its own."""
    radii = np.clip(0.2 * lengths[: rig.num_joints], 0.005 * reach, 0.03 * reach)
    heads = (x for x, name in enumerate(rig.joint_names) if name.lower().endswith("head"))
    if (head := next(heads, None)) is not None:
        radii[head] = 0.1 * reach
    return radii


def _octahedra(bases: np.ndarray, tips: np.ndarray, widths: np.ndarray, waist: float) -> np.ndarray:
    """(N, 6, 3) corners. The ring lies a fraction `waist` of the way from the base to the tip."""
    along = unit(tips - bases)
    across = unit(np.cross(along, np.eye(3)[np.abs(along).argmin(axis=-1)]))
    ring = _RING @ np.stack([across, np.cross(along, across)], axis=1) * widths[:, None, None]
    middles = bases + waist * (tips - bases)
    return np.concatenate([bases[:, None], tips[:, None], middles[:, None] + ring], axis=1)

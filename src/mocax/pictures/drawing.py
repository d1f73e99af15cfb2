"""A clip or a scene as coloured lines on a page."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from mocax.features.derive import Derivation
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.batching import trim
from mocax.motion.scene import Motion, Scene, clips_of
from mocax.motion.tracks import CAMERA_TRACKS
from mocax.motion.working import node_joints
from mocax.ops.missing import visible_joints
from mocax.skeleton.axes import standard_axes
from mocax.skeleton.lookups import has_separate_depths, linked_parents, links
from mocax.skeleton.skeleton import bone_pairs
from mocax.skeleton.symmetry import sides_of

COLOURS = {"left": "#0072b2", "right": "#d55e00", "midline": "#333333"}
_TRACK_COLOURS = ("#009e73", "#cc79a7", "#e69f00", "#56b4e9")

_AZIMUTH, _ELEVATION = np.radians(-55), np.radians(15)
# From (sideways, up, depth) to the page.
CAMERA = np.array(
    [
        [np.cos(_AZIMUTH), -np.sin(_ELEVATION) * np.sin(_AZIMUTH)],
        [0, np.cos(_ELEVATION)],
        [-np.sin(_AZIMUTH), -np.sin(_ELEVATION) * np.cos(_AZIMUTH)],
    ]
)


class Drawing(NamedTuple):
    """What a panel shows, with Y up and the floor at 0, around the middle of the motion.

    A 2D clip keeps the two coordinates that it has.

    Attributes:
        points: (F, V, 3) everyone's joints and end sites. A hidden or missing one is NaN.
        edges: (E, 2) the two points of each bone, which has its entry in `colours`.
        roots: The point that is each person's root.
        tracks: (F, P, 3) for each point track, by name.
        track_colours: The colour of each of those.
        origin: Where the world's origin lies.
        image_box: That of a 2D clip, if it is known.
    """

    points: np.ndarray
    edges: np.ndarray
    colours: list[str]
    roots: np.ndarray
    tracks: dict[str, np.ndarray]
    track_colours: dict[str, str]
    origin: np.ndarray
    fps: float | None
    image_box: np.ndarray | None = None

    @property
    def is_flat(self) -> bool:
        return self.points.shape[-1] == 2

    @property
    def all_points(self) -> np.ndarray:
        """(N, 3) every point of the bodies and the tracks, in every frame."""
        return np.concatenate([self.points, *self.tracks.values()], axis=1).reshape(
            -1, len(self.origin)
        )

    @property
    def radius(self) -> float:
        """That of a floor which holds the whole motion."""
        reach = np.nanmax(np.linalg.norm(self.points[..., ::2], axis=-1), initial=0)
        return float(max(reach, 0.7 * np.nanmax(self.points[..., 1], initial=0))) or 1.0

    def bones(self, frame: int) -> list[np.ndarray]:
        return list(self._on_page(self.points, frame)[self.edges])

    def markers(self, track: str, frame: int) -> np.ndarray:
        return self._on_page(self.tracks[track], frame)

    def _on_page(self, points: np.ndarray, frame: int) -> np.ndarray:
        shown = points[min(frame, len(points) - 1)]
        return shown if self.is_flat else shown @ CAMERA


def make_drawing(motion: Motion, visible: Any = None, floor_of: Drawing | None = None) -> Drawing:
    """The floor is where the bodies mostly rest, unless it is taken from another drawing."""
    resolve.require_one(motion, "plot")
    rig = resolve.rig(motion.skeleton, "a picture")
    is_flat = motion.dims == 2 or has_separate_depths(rig)
    if is_flat:
        upright = np.eye(motion.dims)[:, :2]
    else:
        # A rotation, so left stays left.
        upright = standard_axes(resolve.upright_rig(rig, "a picture")[1]).T
    points, tracks, count = _everyone(motion, visible)
    points = points @ upright
    seen = points[np.isfinite(points).all(axis=-1).any(axis=-1)]
    if not len(seen):
        raise ValueError("there is nothing to draw: every position is hidden or NaN")
    middle = np.zeros(2) if is_flat else _middle_of_floor(seen, floor_of)
    box = clips_of(motion).image_box
    parents = linked_parents(rig) + rig.bone_parents[rig.num_joints : count]
    bones = np.array(links(parents), int).reshape(-1, 2)
    sides, roots = sides_of(bone_pairs(rig, rig.lr_pairs)), np.arange(0, points.shape[1], count)
    return Drawing(
        points=points - middle,
        edges=np.concatenate([bones + root for root in roots]),
        colours=[COLOURS[sides.get(child, "midline")] for child, _ in bones] * len(roots),
        roots=roots,
        tracks={name: values @ upright - middle for name, values in tracks.items()},
        track_colours=track_colours(tracks),
        origin=-middle,
        fps=motion.fps,
        image_box=None if box is None else np.reshape(box, (-1, 2, 2))[0],
    )


def _middle_of_floor(points: np.ndarray, floor_of: Drawing | None) -> np.ndarray:
    middle = (np.nanmin(points, axis=(0, 1)) + np.nanmax(points, axis=(0, 1))) / 2
    lowest = np.median(np.nanmin(points[..., 1], axis=1))
    middle[1] = -floor_of.origin[1] if floor_of else lowest
    return middle


def track_colours(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(sorted({*names}), itertools.cycle(_TRACK_COLOURS)))


def _everyone(motion: Motion, visible: Any) -> tuple[np.ndarray, dict[str, np.ndarray], int]:
    """The people's points side by side, their point tracks, and how many points a person has."""
    people = trim(motion).each_person() if isinstance(motion, Scene) else [trim(motion)]
    flags = [visible_joints(person) for person in people]
    if visible is not None:
        given = np.asarray(visible)[..., : int(motion.length), :]
        flags = list(np.array(flags) & given)
    bodies, tracks = zip(*map(_world_points, people, flags), strict=True)
    joined = {name: np.concatenate([x[name] for x in tracks], axis=1) for name in tracks[0]}
    return np.concatenate(bodies, axis=1), joined, bodies[0].shape[1]


def _world_points(clip: MotionArrays, visible: Any) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The joints and then any end sites, as carried or else by kinematics; and the point tracks."""
    rig = resolve.rig(clip.skeleton, "a picture")
    if clip.has_positions:
        clip = clip.replace(position_centering=clip.position_centering or "world")
    derive = Derivation(clip, "world")

    def read(stream: str) -> np.ndarray:
        return np.array(derive(stream).filled(np.nan), np.float64).reshape(
            clip.frame_count, -1, clip.dims
        )

    has_nodes = clip.node_pos is not None or clip.joint_pos is None
    points = read("node_pos" if has_nodes else "joint_pos")
    points[~visible[:, node_joints(rig, rig.num_joints, points.shape[1])]] = np.nan
    shown = (k for k, x in clip.tracks.items() if x.kind == "point" and k not in CAMERA_TRACKS)
    tracks = {name: read(f"track:{name}") for name in shown}
    return points[:, rig.bone_nodes] if has_nodes else points, tracks

"""`mocax.plot`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mocax.augment.traits import Masked
from mocax.base.checks import check_count
from mocax.motion import resolve
from mocax.motion.scene import Motion
from mocax.pictures.drawing import Drawing, make_drawing, track_colours

STILL_SUFFIXES = (".png", ".pdf", ".svg")
# Bodies whose sizes differ by more are in other units: first on two rigs, then on one.
_TWO_RIGS_GAP, _ONE_RIG_GAP = 2, 10


def plot(
    *clips: Motion | Masked,
    titles: Sequence[str] | None = None,
    columns: int | None = None,
    animate: bool = False,
    path: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Any:
    """Draw clips or scenes side by side at one scale, such as before and after augmentation.

    The left side is blue and the right side orange, and later poses are darker. A clip in another
    unit than the first, as after retargeting, is drawn as large as the first.

    Args:
        *clips: Clips or scenes with a skeleton, or the `Masked` results of a mask.
        titles: A title for each. Two clips are called "before" and "after" by default.
        columns: How many panels stand in a row. By default up to three.
        animate: Play the clips in real time, instead of drawing several poses of each.
        path: Also save the picture, as .png, .pdf or .svg. A .gif is animated.
        overwrite: Replace the file if it exists.

    Returns:
        A matplotlib figure or, if animated, an animation. A notebook shows either.

    Raises:
        ValueError: If a clip has no skeleton, or `path` has another suffix.
        FileExistsError: If `path` exists and `overwrite` is False.

    Example:
        >>> figure = mocax.plot(clip, mocax.samples.wave(), titles=["walk", "wave"])
        >>> [axes.get_title() for axes in figure.axes]
        ['walk', 'wave']
    """
    from mocax.pictures import figures

    if titles is None:
        titles = ["before", "after"] if len(clips) == 2 else [""] * len(clips)
    if not clips or len(titles) != len(clips):
        raise ValueError("plot needs at least one clip, and as many titles as clips")
    if path is not None:
        check_picture_path(Path(path), animate=animate, overwrite=overwrite)
    columns = min(len(clips), 3) if columns is None else check_count("columns", columns)
    draw = figures.animated if animate or _is_gif(path) else figures.still
    picture = draw(make_drawings(clips), titles, columns)
    if path is not None:
        figures.save(picture, Path(path), overwrite=overwrite)
    return picture


def make_drawings(clips: Sequence[Motion | Masked]) -> list[Drawing]:
    """A pair of one rig and unit shares a floor, so that sinking and floating show."""
    shown: list[tuple[Motion, Any]] = [x if isinstance(x, Masked) else (x, None) for x in clips]
    drawings = [make_drawing(*x) for x in shown]
    # 2D clips are left out, since each is drawn in the coordinates of its own image.
    in_space = [index for index, drawing in enumerate(drawings) if not drawing.is_flat]
    for index in in_space[1:]:
        first = drawings[in_space[0]]
        is_one_rig = _joints(shown[index][0]) == _joints(shown[in_space[0]][0])
        factor = _size(first) / _size(drawings[index])
        if max(factor, 1 / factor) > (_ONE_RIG_GAP if is_one_rig else _TWO_RIGS_GAP):
            drawings[index] = _enlarged(drawings[index], factor)
        elif is_one_rig and len(clips) == 2:
            drawings[index] = make_drawing(*shown[index], first)
    # A track has one colour in all the panels.
    colours = track_colours(name for drawing in drawings for name in drawing.tracks)
    return [x._replace(track_colours={y: colours[y] for y in x.tracks}) for x in drawings]


def check_picture_path(path: Path, *, animate: bool, overwrite: bool) -> None:
    suffixes = (".gif",) if animate else (*STILL_SUFFIXES, ".gif")
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{path} must end in {' or '.join(suffixes)}")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; pass overwrite=True to replace it")


def _joints(clip: Motion) -> tuple[str, ...]:
    return resolve.rig(clip.skeleton, "a picture").joint_names


def _size(drawing: Drawing) -> float:
    """How far the first person reaches from the root, or NaN if that does not show."""
    body = drawing.points[:, : drawing.points.shape[1] // len(drawing.roots)]
    reach = np.fmax.reduce(np.linalg.norm(body - body[:, :1], axis=-1), axis=1)
    return float(np.median(reach[reach > 0])) if (reach > 0).any() else np.nan


def _enlarged(drawing: Drawing, factor: float) -> Drawing:
    tracks = {name: points * factor for name, points in drawing.tracks.items()}
    return drawing._replace(
        points=drawing.points * factor, tracks=tracks, origin=drawing.origin * factor
    )


def _is_gif(path: str | os.PathLike[str] | None) -> bool:
    return path is not None and Path(path).suffix.lower() == ".gif"

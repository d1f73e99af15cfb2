"""Rendering with matplotlib, without pyplot, so that no window or global state is involved."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.animation import FuncAnimation, PillowWriter
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mocax.base.files import atomic_write
from mocax.pictures.drawing import CAMERA, COLOURS, Drawing

_POSES = 6
# A GIF counts time in hundredths of a second, and a long one is slow to make and to load.
_ANIMATION_FPS, _MOST_FRAMES = 20, 400


class Sheet(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        with tempfile.TemporaryFile() as file:
            self.savefig(file, format="png")
            file.seek(0)
            return file.read()


class Animation(FuncAnimation):
    fps: float = _ANIMATION_FPS

    def _repr_html_(self) -> str:
        return self.to_jshtml()


def still(drawings: Sequence[Drawing], titles: Sequence[str], columns: int) -> Figure:
    figure, panels = _sheet(drawings, titles, columns)
    for axes, drawing in zip(panels, drawings, strict=True):
        draw_poses(axes, drawing)
    return figure


def animated(drawings: Sequence[Drawing], titles: Sequence[str], columns: int) -> Animation:
    """In real time, each at its own rate. One that has ended holds its last pose."""
    figure, panels = _sheet(drawings, titles, columns)
    rates = [drawing.fps or 30 for drawing in drawings]
    seconds = max(
        (len(drawing.points) - 1) / rate for drawing, rate in zip(drawings, rates, strict=True)
    )
    fps = min(_ANIMATION_FPS, _MOST_FRAMES / max(seconds, 1))
    poses = [_PoseArtists(axes, drawing, 1) for axes, drawing in zip(panels, drawings, strict=True)]
    # Laying the page out anew for each frame would take most of the time.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")

    def show(step: int) -> list[Artist]:
        return [
            x
            for pose, rate in zip(poses, rates, strict=True)
            for x in pose.show(round(step * rate / fps))
        ]

    animation = Animation(figure, show, math.ceil(seconds * fps) + 1, interval=1000 / fps)
    animation.fps = fps
    return animation


def save(picture: Figure | Animation, path: Path, *, overwrite: bool) -> None:
    with atomic_write(path, overwrite=overwrite) as file:
        if isinstance(picture, Figure):
            picture.savefig(file, format=path.suffix[1:].lower(), dpi=110)
            return
        with tempfile.TemporaryDirectory() as scratch:
            # The writer takes only a name, and tells the format by it.
            picture.save(draft := Path(scratch, "draft.gif"), PillowWriter(picture.fps), dpi=70)  # type: ignore[arg-type]
            file.write(draft.read_bytes())


def draw_poses(axes: Axes, drawing: Drawing) -> None:
    """A few poses, later ones darker."""
    for rank, frame in enumerate(np.linspace(0, len(drawing.points) - 1, _POSES).round(), 1):
        _PoseArtists(axes, drawing, 0.15 + 0.85 * (rank / _POSES) ** 2).show(int(frame))


def set_stage(panels: Sequence[Axes], drawings: Sequence[Drawing], titles: Sequence[str]) -> None:
    """Titles, and behind the poses a floor or an image."""
    floors = []
    for axes, drawing, title in zip(panels, drawings, titles, strict=True):
        axes.set_title(title, fontsize=10, parse_math=False)
        if drawing.is_flat:
            _set_image(axes, drawing)
        else:
            floors.append((axes, drawing))
    if floors:
        _set_floors(*zip(*floors, strict=True))


def _set_image(axes: Axes, drawing: Drawing) -> None:
    """The image as a grey area, in its own coordinates, with y down."""
    page = drawing.all_points
    if drawing.image_box is not None:
        page = np.concatenate([page, drawing.image_box])
        axes.fill_between(drawing.image_box[:, 0], *drawing.image_box[:, 1], color="#f0f0f0")
    for name, colour in drawing.track_colours.items():
        axes.plot(*np.moveaxis(drawing.tracks[name], -1, 0), color=colour, lw=0.7, alpha=0.5)
    low, high = np.nanmin(page, axis=0), np.nanmax(page, axis=0)
    margin = 0.02 * (high - low).max() or 1
    low, high = low - margin, high + margin
    axes.set(xlim=(low[0], high[0]), ylim=(high[1], low[1]), aspect="equal", frame_on=False)
    axes.tick_params(labelsize=7, colors="#777777")


def _set_floors(panels: Sequence[Axes], drawings: Sequence[Drawing]) -> None:
    """Floors and paths, all at one scale."""
    radius, turn = max(drawing.radius for drawing in drawings), np.linspace(0, 2 * np.pi, 64)
    rim = radius * np.stack([np.cos(turn), 0 * turn, np.sin(turn)], axis=-1) @ CAMERA
    page = np.concatenate([rim, *(drawing.all_points @ CAMERA for drawing in drawings)])
    low, high = np.nanmin(page, axis=0) - 0.04 * radius, np.nanmax(page, axis=0) + 0.04 * radius
    for axes, drawing in zip(panels, drawings, strict=True):
        axes.fill(*rim.T, color="#f0f0f0", zorder=0)
        paths = drawing.points[:, drawing.roots] * (1, 0, 1) @ CAMERA
        axes.plot(paths[..., 0], paths[..., 1], color="#999999", lw=1, zorder=1)
        for name, colour in drawing.track_colours.items():
            trails = drawing.tracks[name] @ CAMERA
            axes.plot(trails[..., 0], trails[..., 1], color=colour, lw=0.7, alpha=0.5, zorder=1)
        if np.linalg.norm(drawing.origin[::2]) < radius:
            axes.plot(*(drawing.origin * (1, 0, 1) @ CAMERA), "+", color="#777777", zorder=1)
        axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
        axes.set_axis_off()


def _sheet(
    drawings: Sequence[Drawing], titles: Sequence[str], columns: int
) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(len(drawings) / columns)
    figure = Sheet(figsize=(4.4 * columns, 2.9 * rows + 0.4), layout="constrained")
    FigureCanvasAgg(figure)
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(len(drawings))]
    set_stage(panels, drawings, titles)
    sides = [Line2D([], [], color=COLOURS[side], label=side) for side in ("left", "right")]
    tracks = {x: y for drawing in drawings for x, y in drawing.track_colours.items()}
    keys = sides + [Line2D([], [], color=y, label=x, marker="o", lw=0) for x, y in tracks.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=min(len(keys), 4), frameon=False)
    return figure, panels


class _PoseArtists:
    """The bones and the point tracks of one frame at a time."""

    def __init__(self, axes: Axes, drawing: Drawing, alpha: float) -> None:
        self._drawing = drawing
        self._bones = LineCollection([], colors=drawing.colours, alpha=alpha, capstyle="round")
        axes.add_collection(self._bones, autolim=False)
        self._markers = {
            name: axes.plot([], [], "o", color=colour, alpha=alpha, markersize=5)[0]
            for name, colour in drawing.track_colours.items()
        }

    def show(self, frame: int) -> list[Artist]:
        self._bones.set_segments(self._drawing.bones(frame))
        for name, markers in self._markers.items():
            markers.set_data(*self._drawing.markers(name, frame).T)
        return [self._bones, *self._markers.values()]

"""Drawing scenes with matplotlib, without pyplot, so that no window or global state is involved."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.animation import FuncAnimation, PillowWriter
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mocax.io.atomic import atomic_write
from mocax.pictures.scene import CAMERA, COLOURS, Scene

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


def still(scenes: Sequence[Scene], titles: Sequence[str], columns: int) -> Figure:
    figure, panels = _sheet(scenes, titles, columns)
    for axes, scene in zip(panels, scenes, strict=True):
        draw_poses(axes, scene)
    return figure


def animated(scenes: Sequence[Scene], titles: Sequence[str], columns: int) -> Animation:
    """In real time, each at its own rate. One that has ended holds its last pose."""
    figure, panels = _sheet(scenes, titles, columns)
    rates = [scene.fps or 30 for scene in scenes]
    seconds = max((len(scene.points) - 1) / rate for scene, rate in zip(scenes, rates, strict=True))
    fps = min(_ANIMATION_FPS, _MOST_FRAMES / max(seconds, 1))
    lines = [_add_pose(axes, scene, 0, 1) for axes, scene in zip(panels, scenes, strict=True)]
    # Laying the page out anew for each frame would take most of the time.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")

    def show(step: int) -> list[LineCollection]:
        for bones, scene, rate in zip(lines, scenes, rates, strict=True):
            bones.set_segments(scene.bones(round(step * rate / fps)))
        return lines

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


def draw_poses(axes: Axes, scene: Scene) -> None:
    """A few poses, later ones darker."""
    for rank, frame in enumerate(np.linspace(0, len(scene.points) - 1, _POSES).round(), 1):
        _add_pose(axes, scene, int(frame), 0.15 + 0.85 * (rank / _POSES) ** 2)


def set_stage(panels: Sequence[Axes], scenes: Sequence[Scene], titles: Sequence[str]) -> None:
    """Floors, paths and titles, all at one scale."""
    radius, turn = max(scene.radius for scene in scenes), np.linspace(0, 2 * np.pi, 64)
    rim = radius * np.stack([np.cos(turn), 0 * turn, np.sin(turn)], axis=-1) @ CAMERA
    page = np.concatenate([rim, *((scene.points @ CAMERA).reshape(-1, 2) for scene in scenes)])
    low, high = np.nanmin(page, axis=0) - 0.04 * radius, np.nanmax(page, axis=0) + 0.04 * radius
    for axes, scene, title in zip(panels, scenes, titles, strict=True):
        axes.fill(*rim.T, color="#f0f0f0", zorder=0)
        axes.plot(*(scene.points[:, 0] * (1, 0, 1) @ CAMERA).T, color="#999999", lw=1, zorder=1)
        if np.linalg.norm(scene.origin[::2]) < radius:
            axes.plot(*(scene.origin * (1, 0, 1) @ CAMERA), "+", color="#777777", zorder=1)
        axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
        axes.set_title(title, fontsize=10, parse_math=False)
        axes.set_axis_off()


def _sheet(
    scenes: Sequence[Scene], titles: Sequence[str], columns: int
) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(len(scenes) / columns)
    figure = Sheet(figsize=(4.4 * columns, 2.9 * rows + 0.4), layout="constrained")
    FigureCanvasAgg(figure)
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(len(scenes))]
    set_stage(panels, scenes, titles)
    sides = [Line2D([], [], color=COLOURS[side], label=side) for side in ("left", "right")]
    figure.legend(handles=sides, loc="outside lower center", ncols=2, frameon=False)
    return figure, panels


def _add_pose(axes: Axes, scene: Scene, frame: int, alpha: float) -> LineCollection:
    bones = LineCollection(scene.bones(frame), colors=scene.colours, alpha=alpha, capstyle="round")
    axes.add_collection(bones, autolim=False)
    return bones

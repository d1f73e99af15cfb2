"""Draw robots beside their source, from MuJoCo's own shapes.

python docs/draw_robots.py docs/robots.png actions/05_02.bvh unitree_g1.xml booster_t1.xml
"""

import itertools
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import mujoco
import numpy as np
from scipy.spatial import ConvexHull

import mocax
from mocax.skeleton.axes import parse_axis, standard_axes

COLUMNS, SPACING = 9, 0.85
COLOURS = {"left": "tab:blue", "right": "tab:orange"}
CIRCLE = np.array([(np.cos(x), np.sin(x)) for x in np.linspace(0, 2 * np.pi, 24)])
# The direction to the right of the picture, and that towards its viewer.
RIGHT, NEAR = np.array([0.8, 0.6, 0]), np.array([0.6, -0.8, 0])


def outline(model, data, geom):
    """The points around a geom in the picture's plane."""
    kind, size = mujoco.mjtGeom(model.geom_type[geom]).name[7:], model.geom_size[geom]
    radius = size[0] * (kind in ("SPHERE", "CAPSULE"))
    if kind == "MESH":
        mesh = model.mesh(model.geom_dataid[geom])
        points = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
    elif kind == "CYLINDER":
        points = np.array([(*size[0] * x, z) for x in CIRCLE for z in (size[1], -size[1])])
    elif radius:
        points = np.outer([1, -1], [0, 0, size[1] * (kind == "CAPSULE")])
    else:
        points = size * [*itertools.product((1, -1), repeat=3)]
    flat = in_picture(points @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom])
    flat = (flat[:, None] + radius * CIRCLE).reshape(-1, 2)
    return flat[ConvexHull(flat).vertices]


def in_picture(points):
    return np.stack([points @ RIGHT, points[..., 2]], axis=-1)


def draw_bones(axes, rig, points, shift, width):
    parts = mocax.get_body_partitions(rig)
    for bone, parent in list(enumerate(rig.bone_parents))[1:]:
        part = next(name for name, joints in parts.items() if parent in joints)
        colour = COLOURS.get(part.split("_")[0], "0.35")
        axes.plot(*(in_picture(points[[parent, bone]]) + shift).T, color=colour, linewidth=width)


def draw(path, source, robots):
    figure, rows = plt.subplots(len(robots) + 1, figsize=(11, 1.9 * len(robots) + 1.9))
    frames = np.linspace(0, source.frame_count - 1, COLUMNS + 2).astype(int)[1:-1]
    for axes, (name, robot) in zip(rows, [("source", None), *robots.items()], strict=True):
        clip = source if robot is None else mocax.retarget(source, to=robot)
        rig, qpos = clip.skeleton, robot and robot.qpos(clip)
        upright = standard_axes(parse_axis("+z")).T @ standard_axes(parse_axis(rig.world_up))
        points = (
            mocax.forward_kinematics(clip, position_space="node")[:, rig.bone_nodes] @ upright.T
        )
        leg = np.linalg.norm(np.diff(points[0, [*rig.limbs[0].joints]], axis=0), axis=1).sum()
        for column, frame in enumerate(frames):
            shift = np.array([2 * SPACING * leg * column - points[frame, 0] @ RIGHT, 0])
            draw_bones(axes, rig, points[frame], shift, 1 if robot else 2.5)
            if robot:
                draw_shapes(axes, robot, qpos[frame], shift)
        axes.axhline(0, color="0.6", linewidth=1)
        axes.set(xlim=(-leg, (2 * SPACING * COLUMNS - 0.7) * leg), ylim=(-0.1 * leg, 2.7 * leg))
        axes.set_aspect("equal")
        axes.set_axis_off()
        axes.text(0, 0.97, name, transform=axes.transAxes, verticalalignment="top")
    figure.subplots_adjust(0, 0, 1, 1, hspace=0)
    figure.savefig(path, dpi=100)


def draw_shapes(axes, robot, qpos, shift):
    model, data = robot.model, mujoco.MjData(robot.model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    geoms = np.flatnonzero(model.body_weldid[model.geom_bodyid])
    for geom in geoms[np.argsort(data.geom_xpos[geoms] @ NEAR)]:
        joint = model.body_jntadr[model.body_weldid[model.geom_bodyid[geom]]]
        colour = COLOURS.get(robot.skeleton.body_parts[joint].split("_")[0], "0.7")
        points = outline(model, data, geom) + shift
        axes.fill(*points.T, facecolor=colour, edgecolor="0.2", linewidth=0.3, zorder=3)


if __name__ == "__main__":
    picture, clip, *models = map(Path, sys.argv[1:])
    draw(picture, mocax.load(clip), {x.stem: mocax.robots.Robot(x) for x in models})

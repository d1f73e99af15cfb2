"""How well a robot follows its source, as MuJoCo sees it. The tests use this too."""

import mujoco
import numpy as np

import mocax
from mocax.skeleton.axes import parse_axis, standard_axes
from mocax.skeleton.tree import depth_first, path_sums

_FLOOR = np.array([0, 0, 1.0])


def in_z_up(points, clip):
    """Points of a clip's world, along the axes that a robot's result has."""
    up, z = (standard_axes(parse_axis(x)) for x in (clip.skeleton.world_up, "+z"))
    return np.asarray(points, np.float64) @ (z.T @ up).T


class Played:
    """A robot's `qpos`, run through `mj_kinematics`."""

    def __init__(self, robot, qpos):
        self.robot, self.model, rig = robot, robot.model, robot.skeleton
        data = mujoco.MjData(self.model)
        data.qpos[3:7] = rig.mechanism.joints[0].frame
        mujoco.mj_kinematics(self.model, data)
        self._zero = data.xpos.copy(), data.xmat.reshape(-1, 3, 3).copy()
        self._points = path_sums(rig.parents, np.asarray(rig.offsets, "f8")) + data.xanchor[0]
        frames = []
        for data.qpos in np.asarray(qpos, np.float64):
            mujoco.mj_kinematics(self.model, data)
            frames.append(
                [x.copy() for x in (data.xpos, data.xmat, data.geom_xpos, data.geom_xmat)]
            )
        self.xpos, xmat, self.geom_xpos, geom_xmat = map(np.array, zip(*frames, strict=True))
        self.xmat, self.geom_xmat = (x.reshape(*x.shape[:2], 3, 3) for x in (xmat, geom_xmat))

    def body_of(self, joint):
        parents = self.robot.skeleton.parents
        return self.model.jnt_bodyid[joint if joint < self.model.njnt else parents[joint]]

    def joint(self, joint):
        """(F, 3) a joint of the skeleton, as a point of the body that it is fixed in."""
        body = self.body_of(joint)
        if joint < self.model.njnt and self.model.body_jntadr[body] == joint and joint:
            body = self.model.body_parentid[body]
        local = (self._points[joint] - self._zero[0][body]) @ self._zero[1][body]
        return self.xpos[:, body] + self.xmat[:, body] @ local

    def limbs(self):
        """(F, limbs, 3, 3) with the legs first, and each left one before the right."""
        limbs = self.robot.skeleton.limbs
        return np.array([[self.joint(x) for x in limb.joints] for limb in limbs]).transpose(
            2, 0, 1, 3
        )

    def solid_geoms(self):
        model = self.model
        is_paired = np.isin(np.arange(model.ngeom), [model.pair_geom1, model.pair_geom2])
        is_solid = is_paired | ((model.geom_contype | model.geom_conaffinity) != 0)
        return np.flatnonzero(is_solid & (model.body_weldid[model.geom_bodyid] > 0))

    def foot_geoms(self, side):
        rig, model = self.robot.skeleton, self.model
        bodies = [
            model.body_weldid[self.body_of(x)] for x in depth_first(rig.parents, rig.feet[side][0])
        ]
        return [x for x in self.solid_geoms() if model.body_weldid[model.geom_bodyid[x]] in bodies]

    def bottom(self, geom):
        """(F,) the height of a geom's lowest point."""
        kind, size = mujoco.mjtGeom(self.model.geom_type[geom]).name, self.model.geom_size[geom]
        down = self.geom_xmat[:, geom, 2]
        if kind == "mjGEOM_MESH":
            mesh = self.model.mesh(self.model.geom_dataid[geom])
            vertices = self.model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
            return self.geom_xpos[:, geom, 2] + (down @ vertices.T).min(axis=1)
        reach = {
            "mjGEOM_SPHERE": size[0],
            "mjGEOM_CAPSULE": size[0] + size[1] * abs(down[:, 2]),
            "mjGEOM_CYLINDER": size[0] * np.hypot(*down.T[:2]) + size[1] * abs(down[:, 2]),
            "mjGEOM_ELLIPSOID": np.linalg.norm(down * size, axis=1),
            "mjGEOM_BOX": abs(down) @ size,
        }[kind]
        return self.geom_xpos[:, geom, 2] - reach

    def sole(self, side):
        """(F,) the sole's height and its tilt in degrees, and (F, 2, 3) its ankle and its toe."""
        rig, geoms = self.robot.skeleton, self.foot_geoms(side)
        ankle = rig.feet[side][0]
        body = self.model.geom_bodyid[geoms[-1]]
        turns = self.xmat[:, body] @ self._zero[1][body].T
        tips = zip(rig.end_sites, rig.end_site_offsets, strict=True)
        joint, tip = next(
            (x.joint, y) for x, y in tips if x.joint in depth_first(rig.parents, ankle)
        )
        toe = self.xpos[:, body] + turns @ (self._points[joint] + tip - self._zero[0][body])
        tilt = np.degrees(np.arccos(np.clip(turns[:, 2] @ _FLOOR, -1, 1)))
        return (
            np.min([*map(self.bottom, geoms)], axis=0),
            tilt,
            np.stack([self.joint(ankle), toe], 1),
        )


def degrees_between(a, b):
    a, b = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (a, b))
    return np.degrees(np.arccos(np.clip((a * b).sum(axis=-1), -1, 1)))


def limb_errors(source_limbs, robot_limbs):
    """(F, limbs, 2) in degrees, between the bones of (F, limbs, 3, 3) points."""
    own = source_limbs[:, : robot_limbs.shape[1]]
    return degrees_between(np.diff(own, axis=2), np.diff(robot_limbs, axis=2))


def source_limbs(source, names):
    """(4, 3) joints, from a file's entry in the test data's `limbs.json`."""
    index = source.skeleton.joint_index
    return np.array([[*map(index, names[x][at : at + 3])] for at in (0, 3) for x in names])


def measure(robot, source, result, limbs=None):
    """The figures of one clip. `limbs` holds the source's twelve joints, if not its skeleton's."""
    qpos, rig = np.asarray(robot.qpos(result), np.float64), source.skeleton
    played = Played(robot, qpos)
    points = in_z_up(mocax.forward_kinematics(source, position_space="node"), source)[
        :, rig.bone_nodes
    ]
    ours = points[:, np.array([x.joints for x in rig.limbs]) if limbs is None else limbs]
    theirs, limits = played.limbs(), robot.limits
    errors, (low, high) = limb_errors(ours, theirs), limits.T
    at_limit = (qpos < low + 1e-3) | (qpos > high - 1e-3)
    is_free = np.ones(errors.shape[:2], bool)
    for index, limb in enumerate(robot.skeleton.limbs):
        part = f"{limb.side}_{limb.kind}"
        own = [x for x in range(limb.joints[1] + 1) if robot.skeleton.body_parts[x] == part]
        is_free[:, index] = ~at_limit[:, robot.model.jnt_qposadr[own]].any(axis=1)
    hinges = robot.model.jnt_qposadr[robot.model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE]
    steps = abs(np.diff(qpos[:, hinges], axis=0)).max(axis=1, initial=0)
    turns = mocax.convert_arrays(source, to_repr="quat").joint_rot
    own_steps = mocax.rotations.quat_distance(turns[1:], turns[:-1]).max(axis=1, initial=0)
    return {
        "limbs": errors.mean(),
        "free limbs": errors[is_free].mean() if is_free.any() else np.nan,
        "legs": errors[:, :2].mean(),
        "passed": max((low - qpos).max(), (qpos - high).max(), 0),
        "jump": (steps - own_steps).max(initial=0),
        "sunk": max(0, -min(played.bottom(x).min() for x in played.solid_geoms())),
        "overlap": robot.overlap(result).max(),
        **_of_the_feet(played, source, points, ours, theirs),
    }


def _of_the_feet(played, source, points, ours, theirs):
    """A foot is planted where `foot_contacts` says that the source's is."""
    own_leg, leg = (
        np.linalg.norm(np.diff(x[:, :2], axis=2), axis=3).mean() for x in (ours, theirs)
    )
    labels, feet = np.asarray(mocax.foot_contacts(source)) > 0.5, mocax.get_feet(source.skeleton)
    heights, tilts, slides, own_slides = [], [], [], []
    for side, foot in enumerate(feet[:2]):
        down = labels[:, len(feet[0]) * side :][:, : len(foot)]
        height, tilt, ends = played.sole(side)
        heights += [*height[down.any(axis=1)]]
        tilts += [*tilt[down.all(axis=1)]]
        held = down.any(axis=1)[1:] & down.any(axis=1)[:-1]
        for found, own, size in ((slides, ends, leg), (own_slides, points[:, list(foot)], own_leg)):
            found += [
                *np.linalg.norm(np.diff(own[..., :2], axis=0), axis=2).min(axis=1)[held] / size
            ]
    return {
        "hover": np.mean(heights) if heights else np.nan,
        "tilt": np.mean(tilts) if tilts else np.nan,
        "sliding": np.sum(slides) / np.sum(own_slides) if np.sum(own_slides) > 0.01 else np.nan,
    }

"""Opening a MuJoCo model, refusing what mocax does not cover, and reading its zero pose."""

import dataclasses
import os
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from mocax.base.messages import import_extra
from mocax.rotations import quat_multiply
from mocax.skeleton.mechanism import Joint
from mocax.skeleton.tree import depth_first

MAX_JOINTS = 256

# In the order of MuJoCo's mjtJoint and mjtEq.
_JOINT_KINDS = ("free", "ball", "slide", "hinge")
_EQUALITIES = ("a closed loop", "a weld", "coupled joints", "coupled tendons")


def mujoco() -> ModuleType:
    return import_extra("mujoco", "robots")


def is_robot_model(path: Path) -> bool:
    return path.suffix.lower() in (".xml", ".mjcf", ".urdf")


def opened(given: Any) -> Any:
    """The `MjModel` itself, or that of a file."""
    if isinstance(given, mujoco().MjModel):
        return given
    if not isinstance(given, str | os.PathLike):
        raise TypeError(
            "a robot is a mujoco.MjModel or the path of an MJCF or URDF file, "
            f"got a {type(given).__name__}"
        )
    path = Path(given)
    path.stat()  # A file that is not there gets the usual error.
    if path.suffix.lower() != ".urdf":
        return mujoco().MjModel.from_xml_path(str(path))
    # `MjSpec.from_file` knows only suffixes in lower case.
    spec = mujoco().MjSpec.from_string(path.read_text("utf-8-sig"))
    spec.modelfiledir = f"{path.parent}{os.sep}"
    # URDF describes a robot, and leaves it to the simulator to set it free.
    is_fixed = all(x.type != mujoco().mjtJoint.mjJNT_FREE for x in spec.joints)
    if is_fixed and spec.worldbody.bodies:
        spec.worldbody.first_body().add_freejoint()
    return spec.compile()


def refuse_uncovered(model: Any) -> None:
    kinds = [_JOINT_KINDS[x] for x in model.jnt_type]
    if model.njnt > MAX_JOINTS:
        raise ValueError(f"it has {model.njnt} joints, and the limit is {MAX_JOINTS}")
    for index in np.flatnonzero(model.eq_active0):
        kind = dict(enumerate(_EQUALITIES)).get(model.eq_type[index], "a deformable part")
        raise ValueError(
            f"the equality constraint {_name(model.eq(index))!r} makes {kind}, and only trees of "
            "independent joints are covered"
        )
    if "slide" in kinds:
        raise ValueError(
            f"{_name(model.joint(kinds.index('slide')))!r} is a slide joint, and only hinges, ball "
            "joints and one free joint are covered; a base that slides needs a <freejoint/> instead"
        )
    if "free" not in kinds:
        raise ValueError("it has a fixed base; give its first body a <freejoint/>")
    trees = model.body_rootid[model.jnt_bodyid]
    if len(others := trees[trees != np.bincount(trees).argmax()]):
        raise ValueError(
            f"the body {_name(model.body(others[0]))!r} moves too, and is no part of the robot; "
            "pass a model of the robot alone"
        )


def joint_names(model: Any) -> list[str]:
    """MuJoCo's names. The root and any joint that has none are called after their bodies."""
    names: list[str] = []
    for index, body in enumerate(model.jnt_bodyid):
        name = (index and model.joint(index).name) or model.body(body).name or f"joint_{index}"
        names.append(f"{name}_{index}" if name in names else name)
    return names


def _name(element: Any) -> str:
    return element.name or f"number {element.id}"


@dataclasses.dataclass(frozen=True)
class ZeroPose:
    """A model at its `qpos0`. Positions are along the world's axes, and count from the root.

    Attributes:
        data: The `MjData` in that pose.
        parents: For each of MuJoCo's joints, the one before it. Several may be in one body.
        carriers: For each body, the last joint that moves it, or -1 if none does.
    """

    model: Any
    data: Any
    parents: tuple[int, ...]
    carriers: np.ndarray

    @classmethod
    def of(cls, model: Any, turn: Any = (1.0, 0.0, 0.0, 0.0)) -> "ZeroPose":
        """The whole robot is first turned by the quaternion `turn`."""
        data = mujoco().MjData(model)
        data.qpos[3:7] = quat_multiply(turn, data.qpos[3:7])
        mujoco().mj_kinematics(model, data)
        carriers, parents = np.full(model.nbody, -1), []
        for body in range(1, model.nbody):
            carriers[body] = carriers[model.body_parentid[body]]
            for joint in model.body_jntadr[body] + np.arange(model.body_jntnum[body]):
                parents.append(int(carriers[body]))
                carriers[body] = joint
        return cls(model, data, tuple(parents), carriers)

    @property
    def origin(self) -> np.ndarray:
        return self.data.xanchor[0]

    @property
    def anchors(self) -> np.ndarray:
        return self.data.xanchor - self.origin

    @property
    def axes(self) -> np.ndarray:
        """Zero for all but the hinges."""
        return self.data.xaxis * (self.model.jnt_type == _JOINT_KINDS.index("hinge"))[:, None]

    def joint(self, index: int) -> Joint:
        model, kind = self.model, _JOINT_KINDS[self.model.jnt_type[index]]
        zero = model.qpos0[model.jnt_qposadr[index]] if kind == "hinge" else 0.0
        limits = tuple(model.jnt_range[index] - zero) if model.jnt_limited[index] else None
        if kind == "hinge":
            return Joint(kind, tuple(self.axes[index]), limits, zero)
        frame = tuple(self.data.xquat[model.jnt_bodyid[index]])
        return Joint(kind, limits=limits if kind == "ball" else None, frame=frame)

    def landmarks(self, top: int) -> np.ndarray:
        """(K, 3) points within all that the joint `top` moves: its bodies, masses and shapes."""
        is_moved = np.isin(self.carriers, depth_first(self.parents, top))
        data, geoms = self.data, is_moved[self.model.geom_bodyid]
        is_capsule = self.model.geom_type == int(mujoco().mjtGeom.mjGEOM_CAPSULE)
        halves = data.geom_xmat[:, 2::3] * (self.model.geom_size[:, 1] * is_capsule)[:, None]
        ends = (data.geom_xpos[geoms] + sign * halves[geoms] for sign in (1, -1))
        masses = data.xipos[is_moved & (self.model.body_mass > 0)]
        joints = data.xanchor[depth_first(self.parents, top)]
        return np.concatenate([joints, data.xpos[is_moved], masses, *ends]) - self.origin

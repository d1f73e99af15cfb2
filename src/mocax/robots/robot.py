"""`mocax.robots.Robot`."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from mocax.base.arrays import Array, as_float_array, compute_dtype, is_traced, namespace
from mocax.base.checks import check_choice
from mocax.base.pytree import rows_of, stack_rows
from mocax.kinematics.hinges import Coordinates, path_and_rotations, table_of
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Motion, Scene
from mocax.motion.working import WorkingClip, enter, nan_unless
from mocax.robots import model as models
from mocax.robots.anatomy import find_sides, standing
from mocax.robots.bodies import Bodies, BodyFrames, arm_overlaps
from mocax.robots.mirror import MIRRORED_ARRAYS, SignedPermutation, signed_permutation
from mocax.robots.rig import RigBuilder
from mocax.rotations import planes
from mocax.skeleton.compare import require_same_fields

T = TypeVar("T")


class Robot:
    """A MuJoCo model as a rig, and the way between its clips and MuJoCo's arrays.

    A robot's clip is an ordinary `MotionArrays` on `skeleton`, in metres with Z up. Get one with
    `mocax.retarget(clip, to=robot)`, or with `target_skeleton=robot` in a dataset. The methods take
    one clip, a batch or a scene. NumPy gives NumPy, and JAX works under `jit` and `vmap`.

    Args:
        model: A `mujoco.MjModel`, or the path of an MJCF or URDF file. It must hold one robot, with
            a free joint and any hinges and ball joints. A URDF file is given the free joint.

    Attributes:
        model: The `mujoco.MjModel`.
        skeleton: It has a joint for each of MuJoCo's, in the same order, and then a fixed one for
            each hand or foot that has no hinge.

    Raises:
        ValueError: If MuJoCo cannot read the file, or the model has a closed loop, coupled joints,
            a slide joint, a fixed base, a second moving body or over 256 joints.
        ModuleNotFoundError: If `mocax[robots]` is not installed.

    Example:
        >>> robot = mocax.robots.Robot(mocax.robots.SAMPLE_HUMANOID)
        >>> walk = mocax.retarget(clip, to=robot)
        >>> robot.qpos(walk).shape, robot.qvel(walk).shape
        ((90, 30), (90, 29))
    """

    def __init__(self, model: Any) -> None:
        self._name = os.fspath(model) if isinstance(model, str | os.PathLike) else "this model"
        with self._errors_named():
            self.model = models.opened(model)
            models.refuse_uncovered(self.model)
            self._zero = standing(self.model)
            builder = RigBuilder(self._zero, find_sides(self._zero))
            self._exact, self._asymmetry = builder.skeleton(), builder.asymmetry()
        self.skeleton = jax.tree.map(
            lambda x: x.astype(jax.dtypes.canonicalize_dtype(float)), self._exact
        )
        self._table = table_of(self.skeleton, "Robot")
        self._frames = BodyFrames.of(self._zero, self._exact)

    def __repr__(self) -> str:
        return f"Robot({self.model.njnt - 1} joints, {len(self.skeleton.limbs or ())} limbs)"

    @property
    def limits(self) -> np.ndarray:
        """(nq, 2) the least and the greatest value of each entry of `qpos`, or infinities."""
        limits, model = np.tile([-np.inf, np.inf], (self.model.nq, 1)), self.model
        hinges = [x for x in self._table.rows("hinge") if model.jnt_limited[x]]
        limits[model.jnt_qposadr[hinges]] = model.jnt_range[hinges]
        return limits

    def qpos(self, clip: Motion) -> Array:
        """Read MuJoCo's positions from a clip. They are always within the limits.

        Args:
            clip: A clip of this robot, a batch or a scene. If its bones were scaled, its path is
                brought back to the robot's size.

        Returns:
            (..., F, nq): the root's position, its quaternion as w, x, y, z, and then each hinge's
            angle or each ball joint's quaternion.

        Raises:
            ValueError: If the clip is not of this robot.
        """
        return self._for_each(_qpos, clip, "qpos")

    def qvel(self, clip: Motion) -> Array:
        """Compute MuJoCo's velocities, as `mj_differentiatePos` does from each frame to the next.

        Args:
            clip: A clip of this robot with `fps`, a batch or a scene.

        Returns:
            (..., F, nv): the root's velocity along the world's axes, its angular velocity along its
            own, and then those of the joints. The last frame repeats the one before it.

        Raises:
            ValueError: If the clip is not of this robot, or has no `fps`.
        """
        return self._for_each(_qvel, clip, "qvel")

    def bodies(self, clip: Motion) -> Bodies:
        """Compute each body's pose and velocity, as MuJoCo does from `qpos` and `qvel`.

        Args:
            clip: A clip of this robot with `fps`, a batch or a scene.

        Returns:
            Their positions, orientations, and linear and angular velocities.

        Raises:
            ValueError: If the clip is not of this robot, or has no `fps`.
        """
        return self._for_each(_bodies, clip, "bodies")

    def clip(self, qpos: Any, *, fps: float) -> MotionArrays:
        """Make a clip of MuJoCo's positions. This is the inverse of `qpos`.

        Args:
            qpos: (F, nq) positions. For a batch, map over it with `jax.vmap`.
            fps: Frames per second.

        Returns:
            The clip, with quaternions.

        Raises:
            ValueError: If `qpos` has another shape, or is not finite.
        """
        qpos = as_float_array(qpos, "qpos")
        if qpos.ndim != 2 or qpos.shape[1] != self.model.nq or not len(qpos):
            raise ValueError(f"qpos must have shape (frames, {self.model.nq}), got {qpos.shape}")
        if not is_traced(qpos) and not (np.isfinite(qpos).all() and qpos[:, 3:7].any(axis=1).all()):
            raise ValueError("qpos must be finite, with a quaternion for the root in qpos[:, 3:7]")
        convert = _from_qpos if namespace(qpos) is np else _compiled(_from_qpos)
        path, rotations = convert(self, qpos.astype(compute_dtype(qpos)))
        rig = jax.tree.map(lambda bones: bones.astype(path.dtype), self._exact)
        return MotionArrays(
            root_pos=path, joint_rot=rotations, skeleton=rig, representation="quat", fps=fps
        )

    def mirror(self, array: str = "qpos") -> SignedPermutation:
        """Describe the mirror of one of MuJoCo's arrays, for your own observations and actions.

        It is the same mirror as `mocax.mirror` applies to a clip.

        Args:
            array: "qpos", "qvel", "ctrl", or "bodies" for anything that has a value for each body.

        Returns:
            The permutation and the signs. Call it to mirror an array.

        Raises:
            ValueError: If the robot is not symmetric, or no permutation mirrors that array.
        """
        check_choice("array", array, MIRRORED_ARRAYS)
        with self._errors_named(f" has no mirror for {array}"):
            if self._asymmetry:
                raise ValueError(self._asymmetry)
            return signed_permutation(self._zero, self.skeleton, array)

    def overlap(self, clip: MotionArrays) -> np.ndarray:
        """Measure how deep the arms are in the trunk and the head, by MuJoCo's collision shapes.

        Shapes that already touch in the model's zero pose are left out.

        Args:
            clip: One concrete clip of this robot.

        Returns:
            (F,) the deepest overlap in each frame, in metres. It is 0 where there is none.

        Raises:
            ValueError: If the clip is not of this robot.
        """
        resolve.require_one_clip(clip, "overlap")
        return arm_overlaps(self._zero, self.skeleton, np.asarray(self.qpos(clip)))

    @contextlib.contextmanager
    def _errors_named(self, verb: str = "") -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self._name}{verb}: {' '.join(str(error).split())}") from None

    def _for_each(self, fn: Callable[["Robot", MotionArrays], T], motion: Any, caller: str) -> T:
        clips = motion.people if isinstance(motion, Scene) else motion
        if not isinstance(clips, MotionArrays):
            raise TypeError(
                f"{caller} takes a clip, a batch or a scene, got a {type(motion).__name__}"
            )
        table_of(clips.skeleton, caller)
        rigs = {"the robot": self.skeleton, "the clip": resolve.rig(clips.skeleton, caller)}
        require_same_fields(rigs, ("joint_names", "parents", "world_up"), "this is not its clip: ")
        for name in ("joint_rot",) if fn is _qpos else ("joint_rot", "fps"):
            if getattr(clips, name) is None:
                raise ValueError(f"{caller} needs a clip with {name}")
        if namespace(clips) is np:
            return _on_host(functools.partial(fn, self), clips)
        return _compiled(fn, clips.length.ndim)(self, clips)

    def _entered(self, clip: MotionArrays) -> WorkingClip:
        """The clip with its path at the robot's size, which goes by the legs if there are any."""
        work, rig = enter(clip, resolve.encoding(clip)), resolve.bones(clip.skeleton, "a robot")
        legs = [x.joints for x in self.skeleton.limbs or () if x.kind == "leg"]
        rows = np.array(
            [x for leg in legs for x in range(leg[0] + 1, leg[2] + 1)] or range(rig.num_nodes)
        )
        own, given = (
            planes.norm(tuple(x.bone_offsets[rows].astype(work.dtype).T)).sum()
            for x in (self._exact, rig)
        )
        factor = namespace(given).where(abs(own / given - 1) < 1e-5, 1, own / given)
        return work.replace(root_pos=planes.scale(work.root_pos, factor.astype(work.dtype)))


def _on_host(fn: Callable[[MotionArrays], T], clips: MotionArrays) -> T:
    return stack_rows([_on_host(fn, x) for x in rows_of(clips)]) if clips.length.ndim else fn(clips)


@functools.cache
def _compiled(fn: Callable[..., T], batch_axes: int = 0) -> Callable[..., T]:
    for _ in range(batch_axes):
        fn = jax.vmap(fn, in_axes=(None, 0))
    return jax.jit(fn, static_argnums=0)


def _qpos(robot: Robot, clip: MotionArrays) -> Array:
    work = robot._entered(clip)
    return nan_unless(Coordinates.of(work, robot._table).packed(robot._table), work.valid)


def _qvel(robot: Robot, clip: MotionArrays) -> Array:
    work = robot._entered(clip)
    rates = Coordinates.of(work, robot._table).rates(work.length, clip.fps or 0)
    return nan_unless(rates.packed(robot._table), work.valid)


def _bodies(robot: Robot, clip: MotionArrays) -> Bodies:
    work = robot._entered(clip)
    bodies = robot._frames.moving(work, robot._exact, robot._table, clip.fps or 0)
    return nan_unless(bodies, work.valid)


def _from_qpos(robot: Robot, qpos: Array) -> tuple[Array, Array]:
    return path_and_rotations(qpos, robot._table)

"""A robot's mirror as a permutation and signs, for arrays in MuJoCo's order."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mocax.base.arrays import Array, as_float_array
from mocax.robots.model import ZeroPose, mujoco
from mocax.rotations import quat_apply, quat_inverse, quat_multiply
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.parts import norm
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.symmetry import axis_reflection, find_symmetry


class SignedPermutation(NamedTuple):
    """A mirror for the last axis of an array: the image of `x` is `x[..., permutation] * signs`.

    Attributes:
        permutation: (N,) the entry that each one takes its value from.
        signs: (N,) 1 or -1 for each entry of the result.

    Example:
        >>> swap = mocax.robots.SignedPermutation(np.array([1, 0, 2]), np.array([1, 1, -1]))
        >>> swap([1.0, 2.0, 3.0]).tolist()
        [2.0, 1.0, -3.0]
    """

    permutation: np.ndarray
    signs: np.ndarray

    def __call__(self, values: Any) -> Array:
        """Mirror an array.

        Args:
            values: (..., N) NumPy or JAX values.

        Returns:
            (..., N) their mirror image.

        Raises:
            ValueError: If the last axis has another size.
        """
        values = as_float_array(values, "values")
        if values.shape[-1:] != self.signs.shape:
            raise ValueError(f"expected shape (..., {len(self.signs)}), got {values.shape}")
        return values[..., self.permutation] * np.array(self.signs, values.dtype, ndmin=values.ndim)


class _Mirror:
    """Each method gives the matrix that mirrors one of MuJoCo's arrays."""

    def __init__(self, zero: ZeroPose, rig: Skeleton) -> None:
        self.zero, self.model = zero, zero.model
        symmetry = find_symmetry(rig.lr_pairs, rig.num_joints, rig.parents)
        self.partners, self.stays = symmetry.partner, symmetry.is_attachment
        self.flip = axis_reflection(parse_axis(rig.lateral_axis).dim)

    def qpos(self) -> np.ndarray:
        matrix = self._by_joint(self.model.jnt_qposadr, self.model.nq, self._quaternion)
        frame, turns = self.zero.joint(0).frame, np.diag([1, *-np.diag(self.flip)])
        turned = quat_multiply(np.eye(4), quat_inverse(frame)) @ turns
        matrix[:3, :3], matrix[3:7, 3:7] = self.flip, quat_multiply(turned, frame).T
        zeros = self.model.qpos0[7:]
        if np.abs(matrix[7:, 7:] @ zeros - zeros).max(initial=0) > 1e-3:
            raise ValueError("its two sides count their angles from different values of ref")
        return matrix

    def qvel(self) -> np.ndarray:
        matrix = self._by_joint(self.model.jnt_dofadr, self.model.nv, self._spin)
        matrix[:3, :3], matrix[3:6, 3:6] = self.flip, self._spin(0)
        return matrix

    def ctrl(self) -> np.ndarray:
        model, matrix = self.model, np.zeros((self.model.nu, self.model.nu))
        joints, gears = model.actuator_trnid[:, 0], np.sign(model.actuator_gear[:, 0])
        for index, joint in enumerate(joints):
            name = model.actuator(index).name or f"number {index}"
            on_joint = model.actuator_trntype == int(mujoco().mjtTrn.mjTRN_JOINT)
            if not on_joint[index] or not self.zero.axes[joint].any():
                raise ValueError(f"the actuator {name!r} does not drive one hinge")
            own, others = (
                np.flatnonzero(on_joint & (joints == x)) for x in (joint, self.partners[joint])
            )
            if len(own) != len(others):
                raise ValueError(f"the actuator {name!r} has no partner")
            other = others[own.tolist().index(index)]
            matrix[index, other] = self._sign(joint) * gears[index] * gears[other]
        return matrix

    def bodies(self) -> np.ndarray:
        """Bodies that one joint carries are paired by their places, and then by their order."""
        from scipy.optimize import linear_sum_assignment

        points, carriers = self.zero.data.xpos - self.zero.origin, self.zero.carriers
        sources = np.arange(self.model.nbody)
        for joint in range(self.model.njnt):
            own, others = (np.flatnonzero(carriers == x) for x in (joint, self.partners[joint]))
            order = 1e-6 * np.abs(np.subtract.outer(np.arange(len(own)), np.arange(len(others))))
            gaps = norm(points[own, None] @ self.flip - points[None, others]) ** 2 + order
            rows, columns = linear_sum_assignment(gaps)
            sources[own[rows]] = others[columns]
        return np.eye(len(sources))[sources]

    def _by_joint(
        self, starts: np.ndarray, size: int, of_ball: Callable[[int], np.ndarray]
    ) -> np.ndarray:
        matrix = np.zeros((size, size))
        for joint in range(1, self.model.njnt):
            block = (
                np.array([[self._sign(joint)]]) if self.zero.axes[joint].any() else of_ball(joint)
            )
            row, column = starts[joint], starts[self.partners[joint]]
            matrix[row : row + len(block), column : column + len(block)] = block
        return matrix

    def _sign(self, joint: int) -> float:
        """A mirror reverses the sense of a turn."""
        axes = self.zero.axes
        return (
            1
            if self.stays[joint]
            else -np.sign(axes[joint] @ self.flip @ axes[self.partners[joint]])
        )

    def _spin(self, joint: int) -> np.ndarray:
        if self.stays[joint]:
            return np.eye(3)
        own, other = (self.zero.joint(x).frame for x in (joint, self.partners[joint]))
        return np.asarray(
            quat_apply(quat_inverse(own), -quat_apply(other, np.eye(3)) @ self.flip)
        ).T

    def _quaternion(self, joint: int) -> np.ndarray:
        matrix = np.eye(4)
        matrix[1:, 1:] = self._spin(joint)
        return matrix


MIRRORED_ARRAYS = ("qpos", "qvel", "ctrl", "bodies")


def signed_permutation(zero: ZeroPose, rig: Skeleton, array: str) -> SignedPermutation:
    matrix = getattr(_Mirror(zero, rig), array)()
    if np.abs(matrix - matrix.round()).max(initial=0) > 0.01:
        raise ValueError("the axes of its root or of a ball joint are askew to the mirror")
    rows, permutation = np.nonzero(matrix.round())
    return SignedPermutation(permutation, matrix.round()[rows, permutation].astype(np.float32))

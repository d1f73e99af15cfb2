"""A model's geoms as the simpler shapes that retargeting keeps apart and off the floor."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from mocax.robots.model import ZeroPose, mujoco
from mocax.skeleton.mechanism import Shape
from mocax.skeleton.parts import unit
from mocax.skeleton.rest import as_quats

_CORNERS = np.array([*itertools.product((-1.0, 1.0), repeat=3)])
_DIRECTIONS = unit(np.array([x for x in itertools.product(range(-3, 4), repeat=3) if any(x)], "f8"))
# A foot mostly meets the floor with its sole, at a small tilt.
_DOWNWARD = unit(_DIRECTIONS - [0, 0, 1.1])
# For each joint: how many spheres stand for its shapes, and by how many metres they may fall short.
_MOST_SUPPORTS, _SOLE_MISS, _OTHER_MISS = 24, 0.001, 0.004


def collision_geoms(model: Any) -> np.ndarray:
    """True for the geoms that can touch anything."""
    is_paired = np.isin(np.arange(model.ngeom), [model.pair_geom1, model.pair_geom2])
    return is_paired | ((model.geom_contype | model.geom_conaffinity) != 0)


def collision_shapes(zero: ZeroPose) -> Iterator[Shape]:
    """Their centres count from the root."""
    for geom in np.flatnonzero(collision_geoms(zero.model)).tolist():
        if (joint := int(zero.carriers[zero.model.geom_bodyid[geom]])) >= 0:
            yield _rounded_box(zero, geom, joint)


def surface(zero: ZeroPose, joints: list[int]) -> np.ndarray:
    """(K, 4) centres and radii of spheres whose hull is that of the geoms that `joints` carry.

    Geoms that are only drawn count if there are no others.
    """
    own = np.isin(zero.carriers[zero.model.geom_bodyid], joints)
    solid = own & collision_geoms(zero.model)
    geoms = np.flatnonzero(solid if solid.any() else own).tolist()
    return np.concatenate([np.zeros((0, 4)), *(_spheres(zero, geom) for geom in geoms)])


def outermost(spheres: np.ndarray, *, is_sole: bool) -> np.ndarray:
    """A few of the (K, 4) `spheres`, which reach nearly as far as all in any direction."""
    directions = np.concatenate([_DIRECTIONS, _DOWNWARD]) if is_sole else _DIRECTIONS
    reaches = spheres[:, :3] @ directions.T + spheres[:, 3:]
    weights = np.where(directions[:, 2] < 0, 1, 0.1) if is_sole else 1
    chosen = [int((spheres[:, 2] - spheres[:, 3]).argmin())]
    while len(chosen) < _MOST_SUPPORTS:
        missed = (reaches.max(axis=0) - reaches[chosen].max(axis=0)) * weights
        if missed.max() < (_SOLE_MISS if is_sole else _OTHER_MISS):
            break
        chosen.append(int(reaches[:, missed.argmax()].argmax()))
    return spheres[chosen]


def _kind(zero: ZeroPose, geom: int) -> str:
    return mujoco().mjtGeom(zero.model.geom_type[geom]).name.removeprefix("mjGEOM_").lower()


def _spheres(zero: ZeroPose, geom: int) -> np.ndarray:
    model, kind, size = zero.model, _kind(zero, geom), zero.model.geom_size[geom]
    radius = size[0] if kind in ("sphere", "capsule") else 0
    if kind == "mesh":
        start, count = (
            x[model.geom_dataid[geom]] for x in (model.mesh_vertadr, model.mesh_vertnum)
        )
        vertices = model.mesh_vert[start : start + count]
        points = vertices[np.unique([(vertices @ x).argmax() for x in _DIRECTIONS.astype("f4")])]
    elif kind in ("sphere", "capsule"):
        points = np.outer([1, -1], [0, 0, size[1] * (kind == "capsule")])
    elif kind == "cylinder":
        rim = size[0] * np.exp(1j * np.linspace(0, 2 * np.pi, 16, endpoint=False))
        points = np.array([(x.real, x.imag, z) for x in rim for z in (size[1], -size[1])])
    else:
        points = (_DIRECTIONS if kind == "ellipsoid" else _CORNERS) * size
    placed = points @ zero.data.geom_xmat[geom].reshape(3, 3).T + zero.data.geom_xpos[geom]
    return np.column_stack([placed - zero.origin, np.full(len(points), radius)])


def _rounded_box(zero: ZeroPose, geom: int, joint: int) -> Shape:
    """Exact for a sphere, a capsule and a box. The rest get their bounds, with round edges."""
    kind, (centre, half) = _kind(zero, geom), zero.model.geom_aabb[geom].reshape(2, 3)
    turn = zero.data.geom_xmat[geom].reshape(3, 3)
    rounding = {"sphere": 1, "capsule": 1, "ellipsoid": 0.8, "cylinder": 0.8, "box": 0}
    radius = half.min() * rounding.get(kind, 0.5)
    inner = half - radius
    if kind == "cylinder":
        inner[2] += radius / 3  # Or its rims would stick out.
    place = turn @ centre + zero.data.geom_xpos[geom] - zero.origin
    return Shape(joint, tuple(place), radius, tuple(inner), tuple(as_quats(turn)))

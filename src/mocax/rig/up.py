"""Which way is up."""

from collections.abc import Sequence

import numpy as np

from mocax.rig.axes import AXIS_NAMES, Axis, parse_axis
from mocax.rig.body import Body, agreement, unit
from mocax.rig.parts import LIMBS, group_parts, limb_tops

_AXES = np.array([parse_axis(name).vector for name in AXIS_NAMES])
# Tools put +Y or +Z up, and pictures -Y. Someone who points along another axis is lying down.
_USUAL = np.array([{"+y": 1, "+z": 1, "-y": 0.6}.get(name, 0) for name in AXIS_NAMES])
_MARGIN = 0.4


def find_up_axis(body: Body, rest: Body | None, parts: Sequence[str]) -> Axis | None:
    """Weigh the clues in the world positions of `body` and in its `rest` pose; None if they tie.

    No one clue is enough: people lie down, rest poses are often not upright, and the floor
    is not always at zero.
    """
    # Even a few frames on the feet say a lot, hence the root.
    upright = np.sqrt(_upright_share(body, parts))
    scores = _USUAL + upright + _floor_scores(body, parts, upright > 0)
    if rest is not None and _stands(rest, parts):
        scores += 0.75 * _upright_share(rest, parts)
    second, best = np.sort(scores)[-2:]
    return parse_axis(AXIS_NAMES[scores.argmax()]) if best - second >= _MARGIN else None


def _upright_share(body: Body, parts: Sequence[str]) -> np.ndarray:
    """For each axis, the share of frames in which the body stands along it."""
    # Limbs hang or carry, so this suits a sitter and a quadruped too.
    weights = dict(zip(LIMBS, (0.5, 0.5, 1, 1), strict=True))
    limbs = sum(weight * _up_the_limbs(body, parts, limb) for limb, weight in weights.items())
    return np.mean(unit(limbs + _up_the_spine(body, parts)) @ _AXES.T > 0.8, axis=0)


def _stands(rest: Body, parts: Sequence[str]) -> bool:
    """Whether a rest pose is a pose at all, and not every bone laid along one axis."""
    left, right = (_up_the_limbs(rest, parts, leg) for leg in ("left_leg", "right_leg"))
    if not left.any():
        return True
    return agreement(left, right) > 0.5 and agreement(left, _up_the_spine(rest, parts)) > -0.5


def _up_the_limbs(body: Body, parts: Sequence[str], limb: str) -> np.ndarray:
    chains = [body.chain(top) for top in limb_tops(body, parts, limb)]
    return sum((body.between(chain[-1], chain[0]) for chain in chains), body.between(0, 0))


def _up_the_spine(body: Body, parts: Sequence[str]) -> np.ndarray:
    joints = group_parts(parts)
    return body.between(_hips(body, parts), (joints["head"][:1] or joints["torso"])[-1])


def _hips(body: Body, parts: Sequence[str]) -> int:
    """Where the legs start, since the root may lie on the ground."""
    legs = limb_tops(body, parts, "left_leg")
    return body.parents[legs[0]] if legs else 0


def _floor_scores(body: Body, parts: Sequence[str], stands: np.ndarray) -> np.ndarray:
    """For each axis, how well the body's lowest point behaves like one that rests on a floor."""
    assert body.positions is not None
    # Neither a root on the ground nor an animator's handles are flesh.
    joints = {joint for joint, part in enumerate(parts) if joint and part != "other"}
    flesh = [v for v, parent in enumerate(body.parents) if {v, parent} & joints] or [0]
    size = np.median(np.linalg.norm(np.ptp(body.positions[:, flesh], axis=1), axis=-1))
    heights = body.positions @ _AXES.T / (size or 1)
    low, high = np.quantile(heights[:, flesh].min(axis=1), [0.1, 0.7], axis=0)
    hips = np.median(heights[:, _hips(body, parts)], axis=0)
    # Someone who never stands along an axis can only be sitting or lying on its floor.
    is_on_top = (high < 0.15) & (hips > 0.03) & (stands | (hips < 0.2))
    at_zero = np.clip(2 - np.abs(low) / 0.04, 0, 1) * is_on_top
    wander = high - low
    return 1.5 * at_zero - 1.5 * wander / (wander + 0.1)

"""The measures by which a retargeting is judged. They use positions and known joint names alone."""

import json
import warnings
from typing import NamedTuple

import numpy as np

import mocax
from mocax.rotations import quat_apply, quat_distance, quat_inverse, quat_multiply
from mocax.skeleton.lookups import sole_bones
from mocax.skeleton.parts import unit
from mocax.skeleton.tree import depth_first

# The last rules out flips: in no frame may a joint turn much faster than the source's fastest.
LIMITS = {
    "limb degrees": 3,
    "hinge degrees": 15,
    "toe speed ratio": 1.2,
    "toe height gap": 0.08,
    "extra degrees a frame": 15,
}


class Labelled(NamedTuple):
    """A clip, and the (4, 3) joints of its left leg, left arm, right leg and right arm."""

    clip: mocax.MotionArrays
    limbs: np.ndarray


def load_labelled(folder):
    labelled = {}
    for name, sides in json.loads((folder / "limbs.json").read_text()).items():
        with warnings.catch_warnings(action="ignore"):
            clip = mocax.load(folder / name)
        joints = [clip.skeleton.joint_index(x) for side in sides.values() for x in side]
        labelled[name] = Labelled(clip, np.reshape(joints, (4, 3)))
    return labelled


def upright_points(clip):
    """(F, V, 3) the joints and then the end sites, turned so that Y is up."""
    points = np.float64(mocax.forward_kinematics(clip, position_space="node"))
    points = points[:, clip.skeleton.bone_nodes]
    return points if clip.skeleton.world_up == "+y" else points[..., [0, 2, 1]] * (1, 1, -1)


def world_rotations(clip):
    local = np.float64(mocax.convert_arrays(clip, to_repr="quat").joint_rot)
    world = local.copy()
    for joint in depth_first(clip.skeleton.parents)[1:]:
        world[:, joint] = quat_multiply(world[:, clip.skeleton.parents[joint]], local[:, joint])
    return world


def degrees_apart(a, b):
    """(F, J) the angle between each joint's world rotations in two clips of one rig."""
    return np.degrees(quat_distance(world_rotations(a), world_rotations(b)))


def degrees_between(a, b):
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=-1), (a * b).sum(axis=-1)))


def limb_bones(clip, limbs):
    """(F, 4, 2, 3) the upper and the lower bone of each limb."""
    return np.diff(upright_points(clip)[:, limbs], axis=2)


def hinges(clip, limbs):
    """(4, 3) each limb's mean hinge, in its upper bone's frame. Zero if it never bends."""
    bones = unit(np.diff(np.float64(mocax.forward_kinematics(clip))[:, limbs], axis=2))
    is_bent = degrees_between(bones[:, :, 0], bones[:, :, 1]) > 20
    normals = np.cross(bones[:, :, 0], bones[:, :, 1]) * is_bent[..., None]
    frames = world_rotations(clip)[:, np.take(clip.skeleton.parents, limbs[:, 1])]
    return unit(quat_apply(quat_inverse(frames), normals).sum(axis=0))


class Observed(NamedTuple):
    """What is measured on one clip. Lengths are in legs."""

    bones: np.ndarray
    hinges: np.ndarray
    soles: np.ndarray
    has_toes: bool
    fastest_turns: np.ndarray


def observe(clip, limbs):
    bones, soles = limb_bones(clip, limbs), sole_bones(clip.skeleton)
    leg = np.linalg.norm(bones[:, ::2], axis=-1).sum(axis=-1).mean()
    feet = upright_points(clip)[:, [(foot[0], foot[-1]) for foot in soles]] / leg
    world = world_rotations(clip)
    turns = np.degrees(quat_distance(world[1:], world[:-1]))
    has_toes = np.linalg.norm(feet[0, 0, 0] - feet[0, 0, 1]) > 0.01
    return Observed(bones, hinges(clip, limbs), feet, has_toes, turns.max(axis=1))


def planted_steps(clip):
    """(F - 1, 2) where each toe is planted in both of two frames."""
    lasts = np.cumsum([len(foot) for foot in mocax.get_feet(clip.skeleton)]) - 1
    is_down = mocax.foot_contacts(clip)[:, lasts] > 0
    return is_down[1:] & is_down[:-1]


def errors(source, target, result, is_planted):
    """Compare what `observe` gives for a source, for a target's own clip, and for the result."""
    # Where a rig has nothing below its ankle, the ankles stand for the toes.
    toes = [x.soles[:, :, int(source.has_toes and result.has_toes)] for x in (source, result)]
    before, after = (np.linalg.norm(np.diff(x, axis=0), axis=-1)[is_planted].sum() for x in toes)
    heights = np.abs(toes[1] - toes[0])[1:, :, 1][is_planted]
    return {
        "limb degrees": degrees_between(source.bones, result.bones).mean(),
        "hinge degrees": degrees_between(target.hinges, result.hinges).max(),
        "toe speed ratio": after / before if before > 1e-4 else np.nan,
        "toe height gap": heights.mean() if heights.size else np.nan,
        "extra degrees a frame": (result.fastest_turns - source.fastest_turns).max(initial=0),
    }


def errors_of_pairs(labelled, pairs):
    """`errors` for each (source, target) of `pairs`, which are keys of `labelled`."""
    seen = {name: observe(*labelled[name]) for name in {x for pair in pairs for x in pair}}
    table = {}
    for source, target in pairs:
        clip, (to, limbs) = labelled[source].clip, labelled[target]
        result = observe(mocax.retarget(clip, to=to), limbs)
        table[source, target] = errors(seen[source], seen[target], result, planted_steps(clip))
    return table


def assert_within_limits(table):
    for measure, limit in LIMITS.items():
        values = {pair: row[measure] for pair, row in table.items() if not np.isnan(row[measure])}
        # Only the toes' measures may be lacking, for a clip in which no foot is planted.
        assert len(values) > len(table) / 2 if "toe" in measure else len(values) == len(table)
        assert max(values.values()) < limit, (measure, max(values, key=values.get))

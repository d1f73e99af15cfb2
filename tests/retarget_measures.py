"""The measures by which a retargeting is judged. They use nothing that it has inferred."""

import itertools
import json
import subprocess
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from retarget_rigs import random_turns, reframed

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
        # These measures go by joints. `sole_heights` is the one for a mesh.
        clip = clip.replace(skeleton=clip.skeleton.replace(soles=None))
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
        result = observe(mocax.retarget(clip, to=to, keep_contacts=False), limbs)
        table[source, target] = errors(seen[source], seen[target], result, planted_steps(clip))
    return table


# In these takes a knee or an elbow bends far from its rig's axis. A result follows the rig and not
# the take, so it cannot also have such a take's hinge.
ODD_HINGES = {
    *("bvh/lafan1_excerpt.bvh", "bvh/smpl_to_bvh_aistpp.bvh", "bvh/assimp_boxing_toes.bvh"),
    *("fbx/mixamo_walking.fbx", "fbx/unreal_walk.fbx"),
}


def with_rigs_hinges(table):
    return {pair: row for pair, row in table.items() if pair[1] not in ODD_HINGES}


def assert_within_limits(whole):
    for measure, limit in LIMITS.items():
        table = with_rigs_hinges(whole) if "hinge" in measure else whole
        values = {pair: row[measure] for pair, row in table.items() if not np.isnan(row[measure])}
        # Only the toes' measures may be lacking, for a clip in which no foot is planted.
        assert len(values) > len(table) / 2 if "toe" in measure else len(values) == len(table)
        assert max(values.values()) < limit, (measure, max(values, key=values.get))


# --- What positions do not show


def cuts_of(clip, count):
    bounds = [clip.frame_count * part // count for part in range(count + 1)]
    return [slice(a, b) for a, b in itertools.pairwise(bounds) if a < b]


def cut_errors(clip, other, count, **options):
    """How far any joint turns if `clip` is cut in `count`: as the source, and as the target."""
    options = {"keep_contacts": False} | options
    onto, back = (
        mocax.retarget(clip, to=other, **options),
        mocax.retarget(other, to=clip, **options),
    )
    errors = [
        (
            degrees_apart(mocax.retarget(clip[cut], to=other, **options), onto[cut]).max(),
            degrees_apart(mocax.retarget(other, to=clip[cut], **options), back).max(),
        )
        for cut in cuts_of(clip, count)
    ]
    return np.max(errors, axis=0)


def frame_errors(clip, rest):
    """(J,) each joint's mean error on its own body with random joint frames, where truth is known.

    The first half of the clip is retargeted, and the target shows just the second. `rest` is the
    (J, 4) pose to give the target as its rest pose, or None.
    """
    clip, frames = clip.replace(joint_trans=None), random_turns(clip.skeleton.num_joints, 0)
    first, second = cuts_of(clip, 2)
    truth = reframed(clip, frames)
    if rest is not None:
        rest = reframed(clip[:1].replace(joint_rot=np.float32([rest])), frames).joint_rot[0]
        truth = truth.replace(skeleton=truth.skeleton.replace(rest_pose=rest))
    return degrees_apart(mocax.retarget(clip[first], to=truth[second]), truth[first]).mean(axis=0)


def open_in_viewers(paths, fps, frames):
    """What Khronos's validator and three.js make of each file."""
    command = [
        "node",
        Path(__file__).with_name("viewers") / "open.js",
        str(fps),
        str(frames),
        *paths,
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def dance_and_serve(folder):
    """A CMU dance, and HumanML3D's sample, which has positions alone."""
    joints = np.load(folder / "humanml3d/new_joints/012314.npy")
    serve = mocax.from_keypoints(joints, mocax.smpl_skeleton(22, world_up="+y"), fps=20)
    return {"dance": mocax.load(folder / "actions/05_02.bvh"), "serve": serve}


def sole_heights(source, seen):
    """The height of the mesh's lowest sole in three.js, in the frames where `source` stands."""
    heights = np.array([pose["sole"] for pose in seen["poses"]])
    return heights[mocax.foot_contacts(source).max(axis=1) > 0] / seen["height"]

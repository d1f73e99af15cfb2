"""How often is the up axis found, left open or wrong?

    python benchmarks/up_axis.py FOLDER

FOLDER holds the real files of the tests. Each take is judged whole, centred, and cut into windows.
Each window is left upright or laid down, put on a floor at zero or off it, and turned to each up
axis.
"""

import functools
import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer
from scipy.spatial.transform import Rotation

import mocax
from mocax.data.reading.rigs import stood_up
from mocax.skeleton.axes import AXIS_NAMES, parse_axis
from mocax.skeleton.lookups import limb_chains, supporting_joints
from mocax.skeleton.parts import unit

# Degrees about the body's long axis, from lying on the back.
ROLLS = {"supine": 0, "prone": 180, "on the side": 90, "on a bench": 180}
WINDOW_SECONDS = (1, 3)
KINECT_SETS = ("msr_action3d", "nw_ucla", "utkinect")
UP = np.array([0, 1.0, 0])
SMPL_PELVIS = np.array([0, -0.22, 0.03])


def inferred_up(clip: mocax.MotionArrays) -> str | None:
    blank = clip.skeleton.replace(world_up=None, lateral_axis=None)
    return mocax.infer_rig(clip.replace(skeleton=blank)).skeleton.world_up


def amass_up(clip: mocax.MotionArrays) -> str | None:
    """What `from_smpl` makes of the clip under AMASS's keys, with no bones to go by."""
    poses = mocax.convert_rotations(clip.joint_rot, "quat", "axisangle")
    return mocax.from_smpl({"poses": poses, "trans": clip.root_pos - SMPL_PELVIS}).skeleton.world_up


class Take(NamedTuple):
    """A clip with Y up, the up axes to turn it to, and how its up axis is asked for."""

    group: str
    clip: mocax.MotionArrays
    axes: tuple[str, ...] = AXIS_NAMES
    judge: Callable[[mocax.MotionArrays], str | None] = inferred_up


class Case(NamedTuple):
    row: str
    clip: mocax.MotionArrays
    up: str
    posture: str


def joints_of(clip: mocax.MotionArrays) -> np.ndarray:
    joints = clip.joint_pos if clip.joint_rot is None else mocax.forward_kinematics(clip)
    return np.asarray(joints, np.float64)


def points_of(clip: mocax.MotionArrays) -> np.ndarray:
    """(F, V, 3): the root, then the joints that may touch a floor."""
    return joints_of(clip)[:, [0, *supporting_joints(clip.skeleton)]]


def size_of(points: np.ndarray) -> float:
    return float(np.median(np.linalg.norm(np.ptp(points, axis=1), axis=-1)))


def moved(clip: mocax.MotionArrays, turn: Rotation, root: np.ndarray) -> mocax.MotionArrays:
    """The clip turned about its root, by one turn or one a frame, with its root at `root`."""
    quats = np.broadcast_to(turn.as_quat(scalar_first=True), (clip.frame_count, 4))
    if clip.joint_rot is None:
        local = mocax.rotations.quat_apply(quats[:, None], clip.joint_pos - clip.root_pos[:, None])
        return clip.replace(root_pos=root, joint_pos=local + root[:, None])
    rotations = np.array(clip.joint_rot, np.float64)
    rotations[:, 0] = mocax.rotations.quat_multiply(quats, rotations[:, 0])
    return clip.replace(root_pos=root, joint_rot=rotations)


def shifted(clip: mocax.MotionArrays, shift: np.ndarray) -> mocax.MotionArrays:
    return moved(clip, Rotation.identity(), clip.root_pos + shift)


def spun(clip: mocax.MotionArrays, turn: Rotation) -> mocax.MotionArrays:
    """The clip turned about the world's origin."""
    return moved(clip, turn, turn.apply(np.array(clip.root_pos)))


def about(axis: str, degrees: np.ndarray | float) -> Rotation:
    return Rotation.from_euler(axis, np.asarray(degrees)[..., None], degrees=True)


def standing(clip: mocax.MotionArrays) -> mocax.MotionArrays:
    """The clip facing +Z on average, on a floor at zero."""
    joints, (left, right) = joints_of(clip), limb_chains(clip.skeleton)[0]
    x, _, z = (joints[:, left] - joints[:, right]).sum(axis=(0, 1))
    floor = np.quantile(points_of(clip)[..., 1].min(axis=1), 0.1)
    return spun(shifted(clip, -floor * UP), about("y", np.degrees(np.arctan2(z, x))))


def laid(clip: mocax.MotionArrays, posture: str) -> mocax.MotionArrays:
    """A `standing` clip, lying in one place on the same floor with its head towards -Z."""
    points = points_of(clip)
    size, local = size_of(points), points - points[:, :1]
    turn = about("x", -90) * about("y", ROLLS[posture])
    if posture == "on a bench":
        return moved(clip, turn, np.tile(0.3 * size * UP, (clip.frame_count, 1)))
    # In each frame the body tips until it rests: its joints are then lowest above the floor.
    pitches = np.arange(-40, 41, 2)
    heights = local @ (about("x", pitches) * turn).as_matrix()[:, 1].T
    best = (heights.mean(axis=1) - heights.min(axis=1)).argmin(axis=1)
    lowest = heights.min(axis=1)[np.arange(len(best)), best]
    # It touches the floor as unevenly as its feet did, but does not jump.
    # Its joints are a little way inside it.
    unevenness = np.clip(points[..., 1].min(axis=1), 0, 0.03 * size) + 0.03 * size
    return moved(clip, about("x", pitches[best]) * turn, np.outer(unevenness - lowest, UP))


def placed(
    clip: mocax.MotionArrays, at_zero: bool, random: np.random.Generator
) -> mocax.MotionArrays:
    """The clip with any heading, at the origin or away from it, with its floor moved or not."""
    # Headings along an axis are the hard ones, so they get half of the cases.
    heading = random.choice([90 * random.integers(4), random.uniform(0, 360)])
    clip, size = spun(clip, about("y", heading)), size_of(points_of(clip))
    shift = random.integers(2) * random.uniform(-2, 2, 3) * size - clip.root_pos[0]
    raised, far = random.uniform(0.15, 0.6), random.choice([-1, 1]) * random.uniform(0.6, 3)
    # The last choice puts the root at zero, as centring does.
    shift[1] = 0 if at_zero else random.choice([raised * size, far * size, -clip.root_pos[0, 1]])
    return shifted(clip, shift)


def with_up(clip: mocax.MotionArrays, up: str, turn_rig: bool) -> mocax.MotionArrays:
    """Some exporters turn the rest pose with the world, and others only the root."""
    if turn_rig and up != "+y" and clip.joint_rot is not None:
        return stood_up(clip, parse_axis("+y"), parse_axis(up), None)
    turns = {"+x": ("z", -90), "-x": ("z", 90), "+z": ("x", 90), "-z": ("x", -90), "-y": ("x", 180)}
    return spun(clip, about(*turns[up])) if up in turns else clip


def postures_of(clip: mocax.MotionArrays) -> dict[str, mocax.MotionArrays]:
    points = points_of(clip)
    if np.median(points[:, 0, 1]) < 0.2 * size_of(points):
        return {"on the floor": clip}
    # Tipping a quadruped forward or back would stand it on its nose or its tail.
    rolls = ["on the side"] if len(mocax.get_feet(clip.skeleton)) > 2 else ROLLS
    return {"upright": clip} | {posture: laid(clip, posture) for posture in rolls}


def cases_of(take: Take, window: mocax.MotionArrays, random: np.random.Generator) -> Iterator[Case]:
    for posture, clip in postures_of(standing(window)).items():
        for up in take.axes:
            for at_zero in (True, False):
                turn_rig = take.judge is inferred_up and random.random() < 0.5
                case = with_up(placed(clip, at_zero, random), up, turn_rig)
                yield Case(row_of(take, case, up, posture, at_zero), case, up, posture)


def row_of(take: Take, clip: mocax.MotionArrays, up: str, posture: str, at_zero: bool) -> str:
    """The rows follow from how a case was made, and never from the answer."""
    kind = "upright" if posture == "upright" else "lying"
    if other := confusable_with(take, clip, up, posture):
        return f"ambiguous: {other}"
    axes = "+Y or +Z" if up in ("+y", "+z") else "another axis"
    return f"{kind}, floor {'at' if at_zero else 'off'} zero, {axes} up"


def confusable_with(take: Take, clip: mocax.MotionArrays, up: str, posture: str) -> str | None:
    """The kind of everyday take, with another up axis, whose numbers this case has by chance."""
    points = points_of(clip)
    points /= size_of(points)
    x, y, z = root = points[:, 0].mean(axis=0)
    top = top_of(clip)
    for wall in (parse_axis(axis).vector for axis in AXIS_NAMES if axis != up):
        low, high = np.quantile((points @ wall).min(axis=1), [0.1, 0.7])
        if -0.07 < low < 0.15 and high < 0.2 and root @ wall > 0.02:
            return "resting against another axis's zero"
    if posture == "upright":
        return None
    has_bones = clip.joint_rot is not None and take.judge is inferred_up
    if not has_bones and abs(top[1]) > 0.5 and z > 0.65 and max(abs(x), abs(y)) < 0.75 * z:
        return "standing before a depth camera"
    if take.judge is amass_up and top[2] > 0.5 and 0.15 < z < 1.2:
        return "standing in AMASS"
    is_centred = abs(root @ parse_axis(up).vector) < 0.12
    is_unusual = up not in ("+y", "+z") or posture == "on a bench"
    if has_bones and is_centred and is_unusual and top @ rest_top_of(clip) > 0.5:
        return "standing with the root at zero"
    return None


def top_of(clip: mocax.MotionArrays) -> np.ndarray:
    """The direction from the legs to the head."""
    parts, joints = mocax.get_body_partitions(clip.skeleton), joints_of(clip)
    head, legs = joints[:, parts["head"]], joints[:, parts["left_leg"] + parts["right_leg"]]
    return unit(head.mean(axis=(0, 1)) - legs.mean(axis=(0, 1)))


def rest_top_of(clip: mocax.MotionArrays) -> np.ndarray:
    return top_of(clip.replace(joint_rot=np.broadcast_to([1.0, 0, 0, 0], clip.joint_rot.shape)))


def windows_of(
    clip: mocax.MotionArrays, random: np.random.Generator
) -> Iterator[mocax.MotionArrays]:
    for seconds in WINDOW_SECONDS:
        count = min(round(seconds * clip.fps), clip.frame_count)
        start = random.integers(clip.frame_count - count + 1)
        frames = np.unique(np.linspace(start, start + count - 1, 64).astype(int))
        yield clip.map_frames(lambda stream, frames=frames: stream[frames], length=len(frames))
        if count == clip.frame_count:
            return


def recorded(folder: Path) -> Iterator[tuple[str, mocax.MotionArrays, str]]:
    """Each real take as it comes: its group, its clip and its true up axis."""
    expected = json.loads((folder / "bvh/expected.json").read_text())
    for name, facts in expected.items():
        yield "files", mocax.load(folder / "bvh" / name), facts["up"]
    for path in sorted([*folder.glob("fbx/*.fbx"), *folder.glob("hard/*")]):
        # These two are a chain and a hand.
        if not path.name.startswith(("maya", "leap")):
            yield "files", mocax.load(path), "+y"
    for path in sorted(folder.glob("actions/*.bvh")):
        yield "actions", mocax.load(path), "+y"
    for path in sorted(folder.glob("keypoints/*Kinect*.txt")):
        points = np.loadtxt(path).reshape(-1, 25, 7)[..., :3]
        yield "keypoints", mocax.from_keypoints(points, mocax.kinect_skeleton(), fps=30), "+y"
    for path in sorted(folder.glob("humanml3d/new_joints/*.npy")):
        yield (
            "keypoints",
            mocax.from_keypoints(np.load(path), mocax.smpl_skeleton(22), fps=20),
            "+y",
        )
    for path in (folder / "recognition" / f"{name}.npz" for name in KINECT_SETS):
        with np.load(path) as data:
            takes = np.split(data["points"] / 1000, np.cumsum(data["lengths"])[:-1])
        for points in takes:
            if len(seen := points[np.ptp(points, axis=1).any(axis=-1)]):
                yield path.stem, mocax.from_keypoints(seen, kinect_v1(), fps=15), "+y"
    for path in sorted([*folder.glob("keypoints/*smpl.npz"), *folder.glob("smplx/*.npz")]):
        yield "smpl", mocax.from_smpl(path, offsets=smpl_bones(folder)), "+y"


@functools.cache
def kinect_v1() -> mocax.Skeleton:
    limbs = (("Shoulder", "Elbow", "Wrist", "Hand"), ("Hip", "Knee", "Ankle", "Foot"))
    names = [side + joint for limb in limbs for side in ("Left", "Right") for joint in limb]
    parents = [-1, 0, 1, 2, 2, 4, 5, 6, 2, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18]
    return mocax.Skeleton.from_parents(["Hips", "Spine", "Neck", "Head", *names], parents)


def smpl_bones(folder: Path) -> np.ndarray:
    """SMPL's 22 bones, from a BVH file that lists them depth first."""
    offsets = mocax.load(folder / "bvh/smpl_to_bvh_aistpp.bvh").skeleton.offsets
    return offsets[[0, 1, 5, 9, 2, 6, 10, 3, 7, 11, 4, 8, 12, 14, 18, 13, 15, 19, 16, 20, 17, 21]]


def take_of(group: str, clip: mocax.MotionArrays, up: str) -> Take:
    if group == "smpl":
        return Take(group, clip, ("+y", "+z"), amass_up)
    if up != "+y":
        clip = stood_up(clip, parse_axis(up), parse_axis("+y"), None)
    return Take(group, clip)


def centred(take: Take) -> Iterator[tuple[str, mocax.MotionArrays]]:
    """The whole take without its floor, as exporters and preprocessing leave it."""
    kind = "keypoints" if take.clip.joint_rot is None else "bones"
    yield f"{kind}, root starts at the origin", shifted(take.clip, -take.clip.root_pos[0])
    yield f"{kind}, root pinned to the origin", shifted(take.clip, -take.clip.root_pos)


def verdict(found: str | None, up: str) -> str:
    return "open" if found is None else "right" if found == up else "wrong"


def report(title: str, counts: dict[str, Counter[str]]) -> None:
    typer.echo(f"\n| {title} | Cases | Right | Open | Wrong |\n|---|---|---|---|---|")
    for row, count in sorted(counts.items()):
        figures = [count.total(), *(count[x] for x in ("right", "open", "wrong"))]
        typer.echo(f"| {row} | {' | '.join(f'{x:,}' for x in figures)} |")


def main(folder: Path, seed: int = 4, takes_per_group: int = 34) -> None:
    """Judge every take whole, and windows of up to `takes_per_group` takes of each group."""
    warnings.simplefilter("ignore")
    random, groups = np.random.default_rng(seed), defaultdict(list)
    whole, rows = defaultdict(Counter), defaultdict(Counter)
    for group, clip, up in recorded(folder):
        found = clip.skeleton.world_up if group == "smpl" else inferred_up(clip)
        whole[group][verdict(found, up)] += 1
        groups[group].append(take_of(group, clip, up))
    report("Whole takes", whole)
    at_origin = defaultdict(Counter)
    for take in (x for takes in groups.values() for x in takes if x.judge is inferred_up):
        for row, clip in centred(take):
            at_origin[row][verdict(inferred_up(clip), "+y")] += 1
    report("Centred takes", at_origin)
    for takes in groups.values():
        for index in np.resize(random.permutation(len(takes)), takes_per_group):
            take = takes[index]
            for window in windows_of(take.clip, random):
                for case in cases_of(take, window, random):
                    rows[case.row][verdict(take.judge(case.clip), case.up)] += 1
    report("Windows", rows)


if __name__ == "__main__":
    typer.run(main)

"""The real files with contacts, and measures of them that use only NumPy and forward kinematics."""

import jax
import numpy as np
from scipy.spatial.transform import Rotation

import mocax

# In legs. OMOMO's box is given by its middle, and its sides are about this far from that.
TOUCHING, BOX_RADIUS = 0.15, 0.2
WRISTS = (8, 11)


def carrying(path):
    """An OMOMO file, which holds world rotations, as a clip with the box's pose as tracks."""
    data = np.load(path)
    points, above = data["joint_pos"], np.maximum(data["parents"], 0)
    world = Rotation.from_quat(data["joint_world_quat_xyzw"].reshape(-1, 4)).as_matrix()
    world = world.reshape(*points.shape, 3)
    local = world[:, above].swapaxes(2, 3) @ world
    local[:, 0] = world[:, 0]
    bones = np.einsum("fjab,fja->fjb", world[:, above], points - points[:, above]).mean(axis=0)
    rig = mocax.Skeleton.from_parents(
        data["joint_names"].tolist(), data["parents"].tolist(), np.float32(bones), world_up="+z"
    )
    quats = Rotation.from_matrix(local.reshape(-1, 3, 3)).as_quat(scalar_first=True)
    clip = mocax.MotionArrays(
        root_pos=np.float32(points[:, 0]),
        joint_rot=np.float32(quats.reshape(len(points), -1, 4)),
        skeleton=rig,
        representation="quat",
        fps=30,
    )
    turns = np.float32(data["object_quat_xyzw"][:, [3, 0, 1, 2]])
    clip = mocax.infer_rig(clip).with_track("box", np.float32(data["object_pos"]), "point")
    return clip.with_track("box_rot", turns, "rotation")


def real_motions(mocap):
    folder = mocap / "contact"
    motions = {x.stem: mocax.load(x) for x in sorted(folder.glob("cmu_*.bvh"))}
    for take in ("02", "14"):
        pair = [mocax.load(folder / f"salsa_{subject}_{take}.bvh") for subject in (60, 61)]
        motions[f"salsa_{take}"] = mocax.Scene(mocax.stack(pair))
    return motions | {x.stem: carrying(x) for x in sorted(folder.glob("omomo_*.npz"))}


def people(motion):
    motion = jax.device_get(motion)
    return motion.each_person() if isinstance(motion, mocax.Scene) else [motion]


def points_of(clip):
    has_rotations = clip.joint_rot is not None
    return np.float64(mocax.forward_kinematics(clip) if has_rotations else clip.joint_pos)


def landmarks(clip):
    """(F, 13, 3): the three joints of each leg and arm, and then the head."""
    rig = clip.skeleton
    head = next(x for x, name in enumerate(rig.joint_names) if "head" in name.lower())
    return points_of(clip)[:, [*(x for limb in rig.limbs for x in limb.joints), head]]


def leg_length(clip):
    legs = landmarks(clip)[:, :6].reshape(-1, 3, 3)
    return np.linalg.norm(np.diff(legs, axis=1), axis=-1).sum(axis=1).mean()


def wrist_distances(motion, box_leg=None):
    """In legs, from each wrist to everyone's landmarks, to any box, and to height 0.

    A box that kept its size is measured in the `box_leg` of its first holder.
    """
    clips, columns = people(motion), []
    marks = [landmarks(x) for x in clips]
    for clip, own in zip(clips, marks, strict=True):
        leg, up = leg_length(clip), "xyz".index(clip.skeleton.world_up[1])
        for wrist in WRISTS:
            others = [np.delete(own, [wrist - 1, wrist], 1), *(x for x in marks if x is not own)]
            gaps = np.concatenate(others, axis=1) - own[:, [wrist]]
            columns += [np.linalg.norm(gaps, axis=-1) / leg, own[:, [wrist], up] / leg]
            if "box" in clip.tracks:
                gap = np.linalg.norm(clip.track("box") - own[:, wrist], axis=-1, keepdims=True)
                columns.append(gap / (box_leg or leg) - BOX_RADIUS)
    return np.concatenate(columns, axis=1)


def contact_changes(result, source, keeps_sizes=False):
    """How much each distance that was a contact has changed."""
    before = wrist_distances(source)
    after = wrist_distances(result, leg_length(people(source)[0]) if keeps_sizes else None)
    return np.abs(after - before)[before < TOUCHING]


def acceleration_growth(result, plain):
    """The most that any joint's largest acceleration has grown, as a factor."""

    def largest(clip):
        return np.linalg.norm(np.diff(points_of(clip), 2, axis=0), axis=-1).max(axis=0)

    pairs = zip(people(result), people(plain), strict=True)
    return max((largest(a) / largest(b)).max() for a, b in pairs)


def ways_to_another_body(mocap, keys):
    """Each way's name, and the calls that take `keep_contacts=`."""
    targets = {
        "smpl22": mocax.ready_skeleton("smpl22"),
        "a game character": mocax.load(mocap / "characters/mesh2motion_human.glb"),
        "a short-armed one": mocax.load(mocap / "characters/quaternius_casual.glb"),
    }
    ways = {"scale_bones": [(mocax.scale_bones, {"key": jax.random.key(x)}) for x in range(keys)]}
    return ways | {name: [(mocax.retarget, {"to": x})] for name, x in targets.items()}


def measured(motion, calls):
    """The contacts' changes without and with `keep_contacts`, and two ratios for each call."""
    changes, growths, slides = ([], []), [], []
    for fn, options in calls:
        plain, kept = (fn(motion, keep_contacts=x, **options) for x in (False, True))
        for own, result in zip(changes, (plain, kept), strict=True):
            own.append(contact_changes(result, motion, keeps_sizes=fn is mocax.scale_bones))
        growths.append(acceleration_growth(kept, plain))
        slides.append(float(mocax.foot_sliding(kept) / mocax.foot_sliding(plain)))
    return *map(np.concatenate, changes), growths, slides

"""Draw a clap, a dance hold and a carried box on three bodies, with and without their contacts.

Usage: python docs/draw_contacts.py LEADER.bvh FOLLOWER.bvh FRAME

The gallery's dancers are CMU's takes 60_02 and 61_02, at frame 237 of the test data.
"""

import itertools
import sys
from typing import Any

import jax
import numpy as np
from draw_gallery import HERE, save_small
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import mocax

SMPL = mocax.ready_skeleton("smpl22")
CORNERS = np.array([*itertools.product((-1, 1), repeat=3)])
EDGES = [(a, b) for a, b in itertools.combinations(range(8), 2) if (a ^ b).bit_count() == 1]


def built(shoulders: float, arms: float) -> mocax.Skeleton:
    factors = {"collar": shoulders, "shoulder": shoulders, "elbow": arms, "wrist": arms}
    scales = np.float32([factors.get(x.split("_")[-1], 1) for x in SMPL.joint_names])
    return SMPL.replace(offsets=SMPL.offsets * scales[:, None])


BODIES = {
    "smpl22": SMPL,
    "broad, short arms": built(1.4, 0.8),
    "narrow, long arms": built(0.7, 1.3),
}


def people(motion: Any) -> list[mocax.MotionArrays]:
    motion = jax.device_get(motion)
    return mocax.unstack(motion.people) if isinstance(motion, mocax.Scene) else [motion]


def draw(axes: Axes, motion: Any, frame: int, heading: float) -> None:
    """Seen from a little above, in units of the first person's leg, with a dot on each wrist."""
    across, depth = np.cos(heading), np.sin(heading)
    view = np.array([[across, -0.3 * depth], [0, 0.95], [-depth, -0.3 * across]])
    clips = people(motion)
    poses = [mocax.forward_kinematics(x)[frame] for x in clips]
    leg = poses[0][[*clips[0].skeleton.limbs[0].joints]]
    view /= np.linalg.norm(np.diff(leg, axis=0), axis=1).sum()
    origin = np.mean([x[0] for x in poses], axis=0) * [1, 0, 1]
    for clip, pose, colour in zip(clips, poses, ("#1f77b4", "#ff7f0e"), strict=False):
        page, rig = (pose - origin) @ view, clip.skeleton
        for bone in [*enumerate(rig.parents)][1:]:
            axes.plot(*page[[*bone]].T, color=colour, linewidth=2, solid_capstyle="round")
        axes.plot(*page[[x.joints[2] for x in rig.limbs[2:]]].T, "o", color=colour, markersize=6)
    if "box" in clips[0].tracks:
        page = (clips[0].track("box")[frame] - origin) @ view
        for edge in EDGES:
            axes.plot(*page[[*edge]].T, color="#8c564b", linewidth=1)


def picture(motion: Any, frame: int, heading: float) -> Figure:
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    rows = figure.subplots(2, 1 + len(BODIES), sharex=True, sharey=True)
    for panels, keeps in zip(rows, (False, True), strict=True):
        shown = {"source": motion} | {
            f"{name}\nkeep_contacts={keeps}": mocax.retarget(motion, to=rig, keep_contacts=keeps)
            for name, rig in BODIES.items()
        }
        for axes, (title, own) in zip(panels, shown.items(), strict=True):
            draw(axes, own, frame, heading)
            axes.set_title(title, fontsize=10)
            axes.set_aspect("equal")
            axes.set_axis_off()
    return figure


def main() -> None:
    clap, lift = mocax.samples.clap(), mocax.samples.lift()
    wrists = [x.joints[2] for x in clap.skeleton.limbs[2:]]
    gaps = [np.ptp(mocax.forward_kinematics(x)[:, wrists, 0], axis=1) for x in (clap, lift)]
    corners = lift.track("box")[:, None] + CORNERS * [gaps[1][-1] / 2, 0.12, 0.12]
    dancers = mocax.Scene(mocax.stack([mocax.load(x) for x in sys.argv[1:3]]))
    frame = int(sys.argv[3])
    apart = np.subtract(*dancers.people.root_pos[:, frame])
    pictures = {
        "clap": picture(clap, int(gaps[0].argmin()), 0.2),
        "dance": picture(dancers, frame, np.arctan2(-apart[2], apart[0])),
        "box": picture(lift.with_track("box", np.float32(corners), "point"), -1, 0.6),
    }
    for name, figure in pictures.items():
        save_small(figure, HERE / "gallery" / f"contacts_{name}.png")


if __name__ == "__main__":
    main()

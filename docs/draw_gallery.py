"""Draw the gallery's pictures: python docs/draw_gallery.py"""

import io
from functools import partial, reduce
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

import mocax
from mocax import camera, keypoints
from mocax.pictures import figures
from mocax.pictures.drawing import Drawing
from mocax.pictures.plot import make_drawings
from mocax.rigging.humanoid import find_humanoid
from mocax.rigging.posture import at_rest
from mocax.skeleton.tree import ancestors

HERE, KEY = Path(__file__).parent, jax.random.key(3)
WALK, WAVE = mocax.samples.walk(60), mocax.samples.wave(60)
POINTS = mocax.samples.walk(60, representation=None, include_positions=True)
NODES = mocax.samples.walk(60, representation=None, include_positions=True, position_space="node")
ASIDE = mocax.translate(mocax.rotate_vertical(WALK, angle=3.6), x=-0.6, z=0.5)
TILTED = mocax.rotate_3d(ASIDE, x=0.3, about="body")
NOISY = mocax.add_joint_rotation_noise(WALK, sigma=0.06, correlation_frames=8, key=KEY)
CLAP = mocax.samples.clap(60)
MISSED = mocax.add_joint_rotation_noise(CLAP, sigma=0.12, correlation_frames=12, key=KEY)
ROUGH = mocax.add_joint_rotation_noise(WALK, sigma=0.1, key=KEY)

# Each step with the clip that shows it best. Amounts are larger than usual, so that they show.
STEPS: list[tuple[mocax.MotionArrays, Any]] = [
    (WALK, partial(mocax.rotate_vertical, angle=3.6)),
    (WALK, partial(mocax.rotate_3d, x=-0.2, z=0.3)),
    (WAVE, partial(mocax.translate, x=0.7, y=0.3)),
    (WALK, partial(mocax.scale, factor=0.7)),
    (POINTS, partial(mocax.scale_axes, y=0.7, z=1.2)),
    (POINTS, partial(mocax.shear, zy=0.5)),
    (WAVE, partial(mocax.mirror)),
    (ASIDE, partial(mocax.canonicalize)),
    (WALK, partial(mocax.restore_origin, origin=mocax.find_origin(ASIDE))),
    (TILTED, partial(mocax.recipes.pre_normalize_3d)),
    (WALK, partial(mocax.scale_bones, amount=0.4, key=KEY)),
    (NOISY, partial(mocax.plant_feet, reference=WALK)),
    (MISSED, partial(mocax.keep_contacts, reference=CLAP)),
    (mocax.samples.lift(), partial(mocax.displace_track, name="box", distance=0.3, key=KEY)),
    (WALK, partial(mocax.add_joint_rotation_noise, sigma=0.15, correlation_frames=8, key=KEY)),
    (WALK, partial(mocax.add_root_position_noise, sigma=0.05, key=KEY)),
    (POINTS, partial(mocax.add_joint_position_noise, sigma=0.05, correlation_frames=4, key=KEY)),
    (NODES, partial(mocax.add_node_position_noise, sigma=0.03, key=KEY)),
    (WALK, partial(mocax.speed_perturbation_arrays, factor=1.5)),
    (WALK, partial(mocax.dropout_arrays, drop_rate=0.85, key=KEY)),
    (WALK, partial(mocax.random_crop_resize, fraction=0.5, num_frames=60, key=KEY)),
    (WALK, partial(mocax.time_warp, strength=0.9, key=KEY)),
    (WAVE, partial(mocax.reverse_time)),
    (WAVE, partial(mocax.shift_time, frames=15)),
    (ROUGH, partial(mocax.smooth_time, sigma=2)),
    (WALK, partial(mocax.pad, num_frames=30)),
    (WALK, partial(mocax.center_crop, num_frames=30)),
    (WALK, partial(mocax.random_crop, num_frames=30, key=KEY)),
    (WALK, partial(mocax.random_trim, unit=25, key=KEY)),
    (WALK, partial(mocax.resample, fps=10)),
    (WALK, partial(mocax.sample_temporal, clip_length=20, key=KEY)),
    (WALK, partial(mocax.mask_joints, rate=0.15, fill="keep", key=KEY)),
    (WALK, partial(mocax.mask_body_parts, count=2, key=KEY)),
    (WALK, partial(mocax.mask_frames, rate=0.4, span=6, key=KEY)),
    (WALK, partial(mocax.mask_between, gap=30, before=10, key=KEY)),
    (WALK, partial(mocax.mask_patches, num_kept=160, motion_weight=4, key=KEY)),
    (WALK, partial(mocax.mixup, other=WAVE, weight=0.5)),
    (WALK, partial(mocax.swap_body_parts, other=WAVE, parts=["right_arm"], key=KEY)),
    (WALK, partial(mocax.swap_time_span, other=WAVE, fraction=0.4, key=KEY)),
]


CAMERA = camera.Camera.look_at(
    [4, 1.5, 3], [0, 0.9, 1], up_axis="+y", focal_length=600, image_size=(640, 400)
)
SEEN = camera.project(WALK, CAMERA, with_target=False)
KEYPOINT_STEPS: list[tuple[mocax.MotionArrays, Any]] = [
    (WALK, partial(camera.project, camera=CAMERA)),
    (WALK, partial(camera.random_view, image_size=(640, 400), key=KEY)),
    (SEEN, partial(keypoints.rotate_2d, angle=0.4)),
    (SEEN, partial(keypoints.crop_to_body)),
    (SEEN, partial(keypoints.resize_image, size=(64, 64))),
    (SEEN, partial(keypoints.random_resized_crop, size=(56, 56), key=KEY)),
    (SEEN, partial(keypoints.normalize_to_image)),
    (SEEN, partial(keypoints.normalize_to_body)),
    (SEEN, partial(mocax.recipes.pre_normalize_2d)),
    (mocax.translate(SEEN, y=150), partial(keypoints.mask_outside_image)),
    (SEEN, partial(keypoints.add_estimator_noise, sigma=0.02, swap_rate=0.2, key=KEY)),
    (mocax.mask_joints(SEEN, rate=0.4, key=KEY).clip, partial(keypoints.fill_gaps)),
]


def step_picture(clip: mocax.MotionArrays, step: Any) -> Figure:
    out = step(clip)
    drawings = make_drawings([clip, out.clip if isinstance(out, mocax.Mixed) else out])
    figure = Figure(figsize=(9, 2.3), layout="constrained")
    *panels, chart = figure.subplots(1, 3)
    figures.set_stage(panels, drawings, ["before", step.func.__name__])
    for axes, drawing in zip(panels, drawings, strict=True):
        figures.draw_poses(axes, drawing)
    if isinstance(out, mocax.Masked):
        chart.imshow(np.transpose(out.visible), cmap="gray", aspect="auto", interpolation="none")
        chart.set(xlabel="frame", ylabel="joint", title="hidden, in black")
    else:
        draw_heights(chart, drawings, "RightToe" if step.func is mocax.plant_feet else "RightHand")
    chart.title.set_fontsize(10)
    return figure


def draw_heights(chart: Axes, drawings: list[Drawing], joint: str) -> None:
    for drawing, label, colour in zip(
        drawings, ("before", "after"), ("#aaaaaa", "black"), strict=True
    ):
        heights = drawing.points[:, WALK.skeleton.joint_index(joint), 1]
        chart.plot(heights, ".-", color=colour, label=label, markersize=3, linewidth=1)
    chart.set(xlabel="frame", title=f"height of {joint}, m")
    chart.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    chart.spines[["top", "right"]].set_visible(False)


def keypoint_picture(clip: mocax.MotionArrays, step: Any) -> Figure:
    figure = mocax.plot(clip, step(clip), titles=["before", step.func.__name__])
    figure.legends.clear()
    figure.set_size_inches(7, 2.3)
    return figure


def heatmap_picture() -> Figure:
    pose = keypoints.crop_to_body(mocax.center_crop(SEEN, num_frames=1))
    figure = mocax.plot(pose, pose, pose, titles=["before", "", ""])
    figure.legends.clear()
    figure.set_size_inches(7, 2.3)
    for axes, limbs in zip(figure.axes[1:], (False, True), strict=True):
        axes.clear()
        axes.imshow(keypoints.heatmaps(pose, size=(56, 56), limbs=limbs)[:, 0].max(axis=0))
        axes.set_title(f"heatmaps, limbs={limbs}", fontsize=10)
    return figure


def retargeting() -> Figure:
    """The ready rigs and the generated one have the body's own axes at every joint."""
    clip = mocax.swap_body_parts(WALK, WAVE, parts=["right_arm"], key=KEY).clip
    clip, smpl = jax.device_get(clip), mocax.ready_skeleton("smpl22")
    stocky = smpl.replace(offsets=smpl.offsets * np.float32([1.3, 0.7, 1.3]))
    rigs = {"smpl22": smpl, "other bones": stocky, "mixamo": mocax.ready_skeleton("mixamo")}
    clips = {"source": clip} | {name: mocax.retarget(clip, to=x) for name, x in rigs.items()}
    figure = Figure(figsize=(11, 2.6), layout="constrained")
    panels = figure.subplots(1, len(clips), sharex=True, sharey=True)
    for axes, (title, own) in zip(panels, clips.items(), strict=True):
        for frame in (8, 32, 56):
            draw_with_axes(axes, own, frame)
        axes.axhline(0, color="#cccccc", linewidth=1)
        axes.set(title=title, aspect="equal")
        axes.axis("off")
    return figure


def draw_with_axes(axes: Axes, clip: mocax.MotionArrays, frame: int) -> None:
    """One pose, with X, Y and Z in red, green and blue on the head, the hands and the feet."""
    rig, view = clip.skeleton, np.array([[0.6, 0], [0, 1], [0.8, 0]])
    points = mocax.forward_kinematics(clip, position_space="node")[frame, rig.bone_nodes]
    for bone in [*enumerate(rig.bone_parents)][1:]:
        axes.plot(*(points[[*bone]] @ view).T, color="#555555", linewidth=1)
    turns = mocax.convert_rotations(clip.joint_rot[frame], "quat", "rotmat").reshape(-1, 3, 3)
    body = find_humanoid(rig, at_rest(rig))
    for joint in (*body.chains["head"], *body.both("hand"), *body.both("foot")):
        world = reduce(np.matmul, turns[[joint, *ancestors(rig.parents, joint)][::-1]])
        for axis, colour in zip(world.T, "rgb", strict=True):
            axes.plot(*((points[joint] + [0 * axis, 0.13 * axis]) @ view).T, color=colour)


def save_small(figure: Figure, path: Path) -> None:
    """With a palette, which takes a third of the bytes."""
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=90)
    path.parent.mkdir(exist_ok=True)
    Image.open(buffer).convert("RGB").quantize(128, Image.Quantize.MEDIANCUT).save(
        path, optimize=True
    )


if __name__ == "__main__":
    save_small(retargeting(), HERE / "gallery" / "retarget.png")
    for clip, step in STEPS:
        save_small(step_picture(clip, step), HERE / "gallery" / f"{step.func.__name__}.png")
    for clip, step in KEYPOINT_STEPS:
        save_small(keypoint_picture(clip, step), HERE / "gallery" / f"{step.func.__name__}.png")
    save_small(heatmap_picture(), HERE / "gallery" / "heatmaps.png")

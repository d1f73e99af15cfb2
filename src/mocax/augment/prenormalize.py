"""The two steps with which PYSKL's pipelines begin."""

import jax
import jax.numpy as jnp
import numpy as np

from mocax.augment.step import augmentation
from mocax.augment.traits import only_2d, only_3d
from mocax.base.arrays import Array, Scalar
from mocax.base.checks import NON_NEGATIVE, check_choice
from mocax.kinematics.positions import Positions, find_positions, known_joint_positions
from mocax.kinematics.upright import main_person_first, upright_start
from mocax.motion import resolve
from mocax.motion.tracks import CONFIDENCE
from mocax.motion.working import WorkingClip
from mocax.ops import image
from mocax.ops.missing import hide, known_joints
from mocax.ops.rigid import move, rotated
from mocax.ops.scenes import of_everyone, own_entry
from mocax.ops.windows import take_frames
from mocax.rotations import planes

FITS = ("image", "body")
_UNIT_BOX = np.array([[-1, -1], [1, 1]])
# In pixels. PYSKL leaves a body as it is unless its box is larger than this both ways.
_LEAST_SIDE = 10


@only_3d
@augmentation()
def pre_normalize_3d(clip: WorkingClip, *, align_spine: bool = True) -> WorkingClip:
    """Centre a clip or a scene on its main person and stand them upright: `PreNormalize3D`.

    Whoever is in the most frames goes first, and the frames without them are dropped. In their
    first pose, the joint above the root then lies at the origin.

    Args:
        clip: A 3D clip or scene, of a rig whose root is the pelvis.
        align_spine: Also turn that pose's spine to +Z, and then its line from the left shoulder to
            the right one to +X. The skeleton's up axis becomes "+z".

    Returns:
        The moved clip or scene. Its `length` counts the frames that were kept.

    Raises:
        ValueError: If the rig has no spine at its root, or no arms.

    Example:
        >>> mocax.recipes.pre_normalize_3d(clip).skeleton.world_up
        '+z'
    """
    name = "pre_normalize_3d"
    rig = resolve.rig(clip.rig, name)
    world = find_positions(clip, rig, "joint_pos").centered("world", clip, name)
    known = known_joint_positions(clip, rig, known_joints(clip)) & (clip.frames < clip.length)[None]
    points, known = of_everyone(planes.join(world)), of_everyone(known.T)
    order, shown = main_person_first(known)
    origin, turn = jax.tree.map(
        lambda x: x.reshape(1, 1), upright_start(points, known, order, rig, align_spine)
    )
    if len(order) > 1:
        clip = jax.tree.map(lambda x: of_everyone(jnp.asarray(x))[own_entry(order)], clip)
    out = move(take_frames(clip, shown), planes.scale(origin, -1), name)
    return _turned_to_z_up(out, turn) if align_spine else out


def _turned_to_z_up(clip: WorkingClip, turn: planes.Planes) -> WorkingClip:
    if clip.positions and clip.position_centering == "first":
        # That centring is measured along the ground, and the ground changes.
        return _centered(_turned_to_z_up(_centered(clip, "world"), turn), "first")
    out = rotated(clip, turn, "origin")
    return out.replace(skeleton=out.skeleton and out.skeleton._unchecked_replace(world_up="+z"))


def _centered(clip: WorkingClip, centering: str) -> WorkingClip:
    streams = {
        name: Positions(x, clip.position_centering).centered(centering, clip, "pre_normalize_3d")
        for name, x in clip.positions.items()
    }
    return clip.replace(**streams, position_centering=centering)


@only_2d
@augmentation(threshold=NON_NEGATIVE)
def pre_normalize_2d(
    clip: WorkingClip, *, fit: str = "image", threshold: Scalar = 0.01
) -> WorkingClip:
    """Hide doubtful keypoints, and bring x and y each to -1 to 1: PYSKL's `PreNormalize2D`.

    Args:
        clip: A 2D clip or scene, in pixels.
        fit: What reaches from -1 to 1: the "image", or the box around everyone's "body" in all
            frames. PYSKL calls these modes "fix" and "auto".
        threshold: A keypoint with at most this confidence becomes missing.

    Returns:
        The clip or scene in the new coordinates.

    Raises:
        ValueError: If the "image" has no known size.

    Example:
        >>> pose = mocax.from_keypoints([[[100.0, 50.0], [140.0, 70.0]]], image_size=(200, 100))
        >>> np.allclose(mocax.recipes.pre_normalize_2d(pose).joint_pos, [[0, 0], [0.4, 0.4]])
        True
    """
    name = "pre_normalize_2d"
    check_choice("fit", fit, FITS)
    if CONFIDENCE in clip.tracks:
        clip = hide(clip, clip.tracks[CONFIDENCE].values.astype(clip.dtype) <= threshold)
    window = resolve.image_box(clip, name) if fit == "image" else body_window(image.body_box(clip))
    return image.reframed(clip, window, _UNIT_BOX.astype(clip.dtype), name)


def body_window(box: Array) -> Array:
    """What `fit="body"` brings to -1 to 1, given the `box` around the keypoints."""
    return jnp.where((image.size(box) > _LEAST_SIDE).all(), box, _UNIT_BOX.astype(box.dtype))

"""What text-to-motion models write: HumanML3D's vectors, or SMPL's 22 joints, in an `.npy` file."""

from pathlib import Path

import numpy as np

from mocax.features.humanml3d import (
    COLUMNS,
    FPS,
    JOINTS,
    PARENTS,
    check_lengths,
    from_humanml3d,
)
from mocax.io.keypoints import from_keypoints
from mocax.io.npz import parse_array, stored_shape
from mocax.io.recording import Recording, Request
from mocax.kinematics.positions import usual_lengths
from mocax.retargeting.fit import fit_rotations
from mocax.skeleton.ready import smpl_skeleton

# In metres. It is far beyond any real path, and decoding cannot overflow below it.
LARGEST_VALUE = 1e4


def read_motion_array(path: Path, request: Request) -> Recording:
    array, up_axis = _motion_in(request.bytes_of(path)), request.up_axis
    if array.ndim == 2:
        array, up_axis = np.asarray(from_humanml3d(array)), up_axis or "+y"
    elif request.fps is None:
        raise ValueError(f"joints have no frame rate; pass fps={FPS} for a model of HumanML3D")
    check_lengths(usual_lengths(array, PARENTS), "a motion that is not normalised")
    rig, fps = smpl_skeleton(JOINTS), request.fps or FPS
    clip = fit_rotations(from_keypoints(array, rig, fps=fps, up_axis=up_axis, dtype=np.float64))
    clip = clip.replace(joint_pos=None, position_centering=None, tracks={})
    return Recording(clip, is_rigged=True)


def may_hold_vectors(path: Path) -> bool | None:
    """It is never sure, since arrays beside other motion files were usually derived from those."""
    shape = stored_shape(path)
    return None if len(shape) > 1 and shape[-1] == COLUMNS else False


def _motion_in(data: bytes) -> np.ndarray:
    """(T, 263) vectors or (T, 22, 3) joints. Models often save a batch of one."""
    try:
        array = parse_array(memoryview(data))
    except ValueError as error:
        raise ValueError(f"it {error}") from None
    for frame in (COLUMNS,), (JOINTS, 3):
        is_motion = array.shape[1:] == frame or (array.shape[:1], array.shape[2:]) == ((1,), frame)
        if is_motion and array.size and array.dtype.kind == "f":
            if not (np.abs(array) < LARGEST_VALUE).all():
                raise ValueError("it holds NaN, infinity or an absurd value")
            return array.reshape(-1, *frame).astype(np.float64)
    raise ValueError(
        f"it holds {array.dtype} of shape {array.shape}, and load reads HumanML3D's (frames, 263) "
        "vectors or (frames, 22, 3) joints; for other arrays, use from_keypoints or from_smpl"
    )

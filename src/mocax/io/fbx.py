"""Reading an FBX file's bones as a rigid hierarchy, in metres with Y up.

`fbx_worker` parses the file in a child process, so that a crash or a hang is an ordinary error.
"""

import codecs
import importlib.util
import json
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mocax.io.recording import MAX_NODES, Recording, Request
from mocax.motion.arrays import MotionArrays
from mocax.motion.rates import frame_rate
from mocax.rotations import convert_rotations
from mocax.skeleton.body import unit
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.tree import ancestors

WORKER = Path(__file__).with_name("fbx_worker.py")
# Joints times frames: 40 minutes of a Mixamo rig at 120 frames a second.
MAX_SAMPLES = 20_000_000
# The time allowed grows with the file. A Mixamo file needs a fraction of a second.
BASE_SECONDS, SECONDS_PER_MIB = 60.0, 1.0

_STRING_OR_COMMENT = re.compile(rb'"[^"\r\n]*"|;[^\r\n]*')


class _Placement(NamedTuple):
    """A node in the world, by frame. `axes` (F, 3, 3) leave out the (F, 3) `scale`."""

    origin: np.ndarray
    axes: np.ndarray
    scale: np.ndarray
    # What reaches children that ignore this node's own scale.
    scale_above: np.ndarray


def read_fbx(path: Path, request: Request) -> Recording:
    data = request.bytes_of(path)
    is_binary = data.startswith(b"Kaydara FBX Binary")
    header, samples = _sample_take(data if is_binary else _whole_text(data), request.take)
    if not np.isfinite(samples).all():
        raise ValueError("its curves hold NaN or infinity")
    nodes = header["nodes"]
    joints = [0, *(index for index, node in enumerate(nodes) if node["is_bone"])]
    parents = _joint_parents(nodes, joints)
    placed = _placements(nodes, samples)
    rotations, translations = _rigid_locals([placed[joint] for joint in joints], parents)
    skeleton = Skeleton(
        joint_names=tuple(" ".join(nodes[joint]["name"].split()) for joint in joints),
        parents=parents,
        offsets=translations.mean(axis=0),
        # What FBX calls XYZ, its default.
        euler_orders=("ZYX",) * len(joints),
        world_up="+y",
    )
    clip = MotionArrays(
        root_pos=translations[:, 0],
        joint_rot=rotations.reshape(*rotations.shape[:2], 9),
        joint_trans=translations,
        skeleton=skeleton,
        representation="rotmat",
        fps=frame_rate(1 / header["fps"]),
    )
    return Recording(clip, has_world_root=True, takes=tuple(header["takes"]))


def _sample_take(data: bytes, take: str | int | None) -> tuple[dict[str, Any], np.ndarray]:
    """The worker's description of the file, and its (nodes, frames, 10) local transforms."""
    if importlib.util.find_spec("ufbx") is None:
        raise ModuleNotFoundError("FBX needs ufbx; pip install 'mocax[fbx]'", name="ufbx")
    request = {"take": take, "max_nodes": MAX_NODES, "max_samples": MAX_SAMPLES}
    seconds = BASE_SECONDS + SECONDS_PER_MIB * len(data) / 2**20
    output = _run_worker(b"%b\n%b" % (json.dumps(request).encode(), data), seconds)
    end = output.index(b"\n") + 1
    header = json.loads(output[:end])
    if "error" in header:
        raise ValueError(header["error"])
    return header, np.frombuffer(output, offset=end).reshape(len(header["nodes"]), -1, 10)


def _run_worker(message: bytes, seconds: float) -> bytes:
    # As a script, since importing it from the package would import JAX.
    command = [sys.executable, "-P", str(WORKER)]
    try:
        done = subprocess.run(command, input=message, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise ValueError(f"the FBX reader did not finish in {seconds:.0f} s") from None
    if done.returncode != 0:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_line or f"exit status {done.returncode}"
        raise ValueError(f"the FBX reader crashed, so the file may be damaged ({cause})")
    return done.stdout


def _whole_text(data: bytes) -> bytes:
    """ufbx reads a cut-off text file without complaint, and leaves curves unconnected."""
    text = _STRING_OR_COMMENT.sub(b"", data)
    if b"FBXHeaderExtension" not in text and b"Objects" not in text:
        raise ValueError("it is not an FBX file")
    if text.count(b"{") > text.count(b"}") or not re.search(rb"Connections\s*:\s*{", text):
        raise ValueError("the file is cut off")
    # ufbx takes neither a byte-order mark nor carriage returns for line ends.
    return b"\n".join([*data.removeprefix(codecs.BOM_UTF8).splitlines(), b""])


def _joint_parents(nodes: Sequence[dict[str, Any]], joints: Sequence[int]) -> tuple[int, ...]:
    parents, place = [node["parent"] for node in nodes], {x: i for i, x in enumerate(joints)}
    above = ((place[x] for x in ancestors(parents, joint) if x in place) for joint in joints)
    return tuple(next(candidates, -1) for candidates in above)


def _placements(nodes: Sequence[dict[str, Any]], samples: np.ndarray) -> list[_Placement]:
    ones = np.ones((samples.shape[1], 3))
    placed = {-1: _Placement(0 * ones, ones[:, None] * np.eye(3), ones, ones)}
    for index, (node, local) in enumerate(zip(nodes, samples, strict=True)):
        placed[index] = _placed_below(placed[node["parent"]], local, node["inherit"])
    return [placed[index] for index in range(len(nodes))]


def _placed_below(parent: _Placement, local: np.ndarray, inherit: str) -> _Placement:
    """FBX has three ways to inherit scale: before the child turns, after it, or not at all."""
    turn = convert_rotations(local[:, [6, 3, 4, 5]], "quat", "rotmat").reshape(-1, 3, 3)
    # Animators hide a bone by scaling it to zero, which would leave its children no axes.
    scale = np.where(np.abs(local[:, 7:]) < 1e-6, 1e-6, local[:, 7:])
    scaled_axes = parent.axes * parent.scale[:, None]
    origin = parent.origin + (scaled_axes @ local[:, :3, None])[..., 0]
    if inherit == "NORMAL":
        return _Placement(origin, scaled_axes @ turn, scale, np.ones_like(scale))
    above = parent.scale if inherit == "COMPONENTWISE_SCALE" else parent.scale_above
    return _Placement(origin, parent.axes @ turn, scale * above, above)


def _rigid_locals(
    placed: Sequence[_Placement], parents: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """(F, J, 3, 3) rotations and (F, J, 3) translations that put every origin where it is.

    Scale, negative too, goes into the translations.
    """
    origins = np.stack([placement.origin for placement in placed], axis=1)
    frames = np.stack([_nearest_rotation(placement.axes) for placement in placed], axis=1)
    above = np.maximum(parents, 0)
    undo = frames[:, above].swapaxes(-1, -2)
    return undo @ frames, (undo @ (origins - origins[:, above])[..., None])[..., 0]


def _nearest_rotation(axes: np.ndarray) -> np.ndarray:
    # Minus a mirrored frame is a right-handed one.
    axes = np.where(np.linalg.det(axes)[:, None, None] < 0, -axes, axes)
    x = unit(axes[..., 0])
    z = unit(np.cross(x, axes[..., 1]))
    return np.stack([x, np.cross(z, x), z], axis=-1)

"""Reading an FBX file's bones as a rigid hierarchy, in metres with Y up.

`fbx_worker` parses the file in a child process, so that a crash or a hang is an ordinary error.
"""

import codecs
import contextlib
import importlib.util
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from mocax.io.bind_pose import BindPose, bind_moves
from mocax.io.recording import MAX_NODES, Recording, Request, Take, frame_rate
from mocax.io.scene_graph import MAX_POSES, LocalTransforms, RigidJoints, rigid_joints
from mocax.motion.arrays import MotionArrays
from mocax.skeleton.skeleton import Skeleton

WORKER = Path(__file__).with_name("fbx_worker.py")
# The time allowed grows with the file. A Mixamo file needs a fraction of a second.
BASE_SECONDS, SECONDS_PER_MIB = 60.0, 1.0

# What begins a take in binary and in text files, from version 7 on and before it.
_TAKE_MARKS = (b"\x00\x01AnimStack", b"AnimationStack:", b"\x04TakeS", b"Take:")
_BINARY_START = b"Kaydara FBX Binary"
_BINARY_END = bytes.fromhex("f85a8c6adef5d97eece90ce3758f290b")
# What every curve has, from version 7 on and before it.
_CURVE_MARKS = (b"KeyTime", b"KeyCount")
# Without a curve by then, a larger file counts as cut off, and reading it says what it is.
_SEARCHED_BYTES = 2**28
_STRING_OR_COMMENT = re.compile(rb'"[^"\r\n]*"|;[^\r\n]*')


def read_fbx(path: Path, request: Request) -> Recording:
    data = request.bytes_of(path)
    header, samples = _sample_take(
        data if data.startswith(_BINARY_START) else _whole_text(data), request
    )
    if not np.isfinite(samples).all():
        raise ValueError("its curves hold NaN or infinity")
    nodes = header["nodes"]
    joints = [0, *(index for index, node in enumerate(nodes) if node["is_bone"])]
    above, inherit = ([node[key] for node in nodes] for key in ("parent", "inherit"))
    saved = rigid_joints(above, LocalTransforms.of(samples[:, :1]), joints, inherit)
    parents, rotations, translations = rigid_joints(
        above, LocalTransforms.of(samples[:, 1:]), joints, inherit
    )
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
        joint_rot=rotations,
        joint_trans=translations,
        skeleton=skeleton,
        representation="quat",
        fps=frame_rate(1 / header["fps"]),
    )
    pose = _bind_pose(saved, [(joints.index(x), *y) for x, *y in header["skin"] if x in joints])
    return Recording(clip, has_world_root=True, takes=tuple(header["takes"]), bind_pose=pose)


def _bind_pose(saved: RigidJoints, skin: list[tuple[Any, ...]]) -> BindPose:
    """The mesh itself is not read, since ufbx's binding makes an object of every vertex."""
    pose = BindPose.as_saved(saved)
    if not skin:
        return pose
    joints, *columns = zip(*skin, strict=True)
    bound, own = np.tile(np.eye(4), (2, len(joints), 1, 1))
    bound[:, :3], own[:, :3] = np.swapaxes(columns, 2, 3)
    with contextlib.suppress(np.linalg.LinAlgError):
        moves = bind_moves(saved.parents, pose.places, joints, bound @ np.linalg.inv(own))
        pose = pose if moves is None else pose.moved(moves)
    is_skinned = np.isin(range(len(pose.places)), joints)
    return pose._replace(is_skinned=is_skinned, has_unread_mesh=True)


def holds_curves(path: Path) -> bool:
    """False for a whole file that has no animation. Reading a damaged one names its fault."""
    with path.open("rb") as file:
        data = file.read(_SEARCHED_BYTES)
    if any(mark in data for mark in _CURVE_MARKS):
        return True
    if data.startswith(_BINARY_START):
        return not data.endswith(_BINARY_END)
    with contextlib.suppress(ValueError):
        return not _whole_text(data)
    return True


def fbx_takes(path: Path, request: Request) -> list[Take]:
    # Counting spares most files a second process.
    if max(map(request.bytes_of(path).count, _TAKE_MARKS)) < 2:
        return []
    return [Take(name, number) for number, name in enumerate(read_fbx(path, request).takes)]


def _sample_take(data: bytes, request: Request) -> tuple[dict[str, Any], np.ndarray]:
    """The worker's description of the file, and its (nodes, frames, 10) local transforms."""
    if importlib.util.find_spec("ufbx") is None:
        raise ModuleNotFoundError("FBX needs ufbx; pip install 'mocax[fbx]'", name="ufbx")
    asked = {"take": request.take, "needs_motion": request.motion_only}
    limits = {"max_nodes": MAX_NODES, "max_samples": MAX_POSES}
    seconds = BASE_SECONDS + SECONDS_PER_MIB * len(data) / 2**20
    output = _run_worker(b"%b\n%b" % (json.dumps(asked | limits).encode(), data), seconds)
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

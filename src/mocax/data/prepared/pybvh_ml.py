"""Reading the `.npz` and `.hdf5` files that pybvh-ml 0.6.0 wrote."""

import hashlib
import io
import json
import warnings
import weakref
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mocax.base.arrays import default_float
from mocax.base.messages import import_extra
from mocax.data.columns import LazyClips
from mocax.data.fields import JOINT_QUATS, PER_FRAME, Field
from mocax.data.prepared.format import STATIC_FIELDS
from mocax.data.prepared.record_file import OpenFile
from mocax.data.source import Source
from mocax.io.recording import frame_rate, skeleton_of
from mocax.kinematics.positions import accumulate
from mocax.motion import resolve
from mocax.motion.arrays import MotionArrays
from mocax.motion.validation import STREAMS
from mocax.motion.working import enter
from mocax.rigging.infer import infer_rig
from mocax.rigging.info import build_fk_topology, get_skeleton_info
from mocax.rotations import planes, quat_apply, quat_inverse, quaternion
from mocax.skeleton.skeleton import Skeleton

HDF5_SUFFIXES = (".h5", ".hdf5")

_EXTRAS = ("joint_quats", "velocities", "foot_contacts")
_STATISTICS = ("mean", "std", "constant_channels")


class PybvhMlFile:
    """Either kind of file, behind the flat keys of the `.npz` kind."""

    def __init__(self, path: Path, expected_id: int | None = None) -> None:
        self._raw, self._is_zip = OpenFile(path), path.suffix.lower() not in HDF5_SUFFIXES
        if self._is_zip:
            self._file: Any = np.lib.npyio.NpzFile(io.BufferedReader(self._raw))
        else:
            self._file = import_extra("h5py", "hdf5").File(self._raw, "r")
        weakref.finalize(self, self._file.close)
        # It stores no id, but the mean of its frames tells it from another file.
        self._id = zlib.crc32(repr(np.asarray(self.get("mean")).tolist()).encode())
        if expected_id not in (None, self._id):
            raise ValueError(f"{path} was replaced after it was opened; open it again")

    def get(self, key: str) -> Any:
        try:
            if not self._is_zip and key in self._file.attrs:
                return self._file.attrs[key]
            if (item := self._file.get(key)) is None:
                return None
            return item.asstr()[()] if item.dtype.hasobject else item[()]
        except (zipfile.BadZipFile, OSError) as error:
            raise ValueError(f"{self._raw.path} is damaged at {key}: {error}") from error
        finally:
            # HDF5 may take a read that failed for a missing key.
            self._raw.require_unwritten()

    def arrays(self, index: int, names: Sequence[str]) -> dict[str, Any]:
        found = {x: self.get(f"clip_{index}{'_' if self._is_zip else '/'}{x}") for x in names}
        return {name: array for name, array in found.items() if array is not None}

    def extras(self, index: int) -> dict[str, np.ndarray]:
        return self.arrays(index, _EXTRAS)

    def __reduce__(self) -> tuple[Any, ...]:
        return PybvhMlFile, (self._raw.path, self._id)


class PybvhMlClips(LazyClips):
    """The file holds only its first actor's bones, so each clip's are measured if they can be."""

    def __init__(
        self, file: PybvhMlFile, count: int, rig: Skeleton, header: dict[str, Any]
    ) -> None:
        super().__init__(count)
        self._file, self._rigs, self._dtype = file, {0: rig}, default_float()
        self._fields = {key: header[key] for key in STATIC_FIELDS}

    def _read(self, index: int) -> MotionArrays:
        streams = self._file.arrays(index, STREAMS)
        narrow = {name: stream.astype(self._dtype) for name, stream in streams.items()}
        return MotionArrays(**narrow, **self._fields, skeleton=self._rig(index, streams))

    def _rig(self, index: int, streams: dict[str, Any]) -> Skeleton:
        rig = self._rigs[0]
        if not streams.keys() & {"joint_pos", "node_pos"}:
            return rig
        if index not in self._rigs:
            first = {name: stream[:1] for name, stream in streams.items()}
            pose = MotionArrays(**first, **self._fields, skeleton=rig)
            self._rigs[index] = measured_bones(pose, rig)
        return self._rigs[index]


def read_pybvh_ml(path: Path, home: Path) -> tuple[Source, dict[str, Any]]:
    file = PybvhMlFile(path)
    if file.get("skeleton_info_json") is None:
        raise ValueError("it was written by neither mocax nor pybvh-ml")
    header, names = _header(file), [str(name) for name in file.get("filenames")]
    rig = jax.tree.map(
        lambda x: x.astype(default_float()), build_fk_topology(header["skeleton_info"])
    )
    rig = _with_all_pairs(PybvhMlClips(file, 1, rig, header)[0])
    header["skeleton_info"] |= get_skeleton_info(rig)
    paths = (file.arrays(index, ["root_pos"])["root_pos"] for index in range(len(names)))
    lengths, digests = zip(
        *((len(x), hashlib.sha256(x.tobytes()).hexdigest()[:32]) for x in paths), strict=True
    )
    labels = file.get("labels")
    source = Source(
        names=names,
        clips=PybvhMlClips(file, len(names), rig, header),
        lengths=np.array(lengths),
        skeleton=rig,
        labels={} if labels is None else {"label": labels.tolist()},
        digests=digests,
        home=home,
        extras=file.extras,
        timed=_kinds_of_extras(rig, header["skeleton_info"].get("foot_joints") or ()),
    )
    return source, header


def _kinds_of_extras(rig: Skeleton, feet: Sequence[str]) -> dict[str, Field]:
    """Its velocities are in the world's axes, per second.

    Its contacts have a column for each of `feet`, which by default are the toes alone, lowest
    first. That is not the order of a "foot" track, so each column is tied to its joint.
    """
    joints = [rig.joint_index(name) for name in feet if name in rig.joint_names]
    # A mirror needs the other foot's column.
    has_both_sides = all((a in joints) == (b in joints) for a, b in rig.lr_pairs)
    is_known = has_both_sides and 0 < len(joints) == len(feet)
    return {
        "joint_quats": Field(JOINT_QUATS),
        "velocities": Field("joint_velocity"),
        "foot_contacts": Field("joint", joints=tuple(feet)) if is_known else PER_FRAME,
    }


def _header(file: PybvhMlFile) -> dict[str, Any]:
    uniformity = json.loads(file.get("uniformity_json") or "{}")
    centering = file.get("position_centering")
    return {
        "skeleton_info": json.loads(file.get("skeleton_info_json")),
        "representation": str(file.get("representation")),
        "position_centering": centering and str(centering),
        "center_root": bool(file.get("center_root")),
        "fps": _frame_rate(uniformity),
        "uniformity": uniformity,
        **{key: file.get(key) for key in _STATISTICS},
        "position_stats": centering and {key: file.get(f"position_{key}") for key in _STATISTICS},
    }


def _frame_rate(uniformity: dict[str, Any]) -> float | None:
    applied = uniformity.get("applied_targets") or uniformity.get("harmonized_to", {})
    target = applied.get("target_fps") or applied.get("targets", {}).get("target_fps")
    rates = {frame_rate(1 / float(x)) for x in ([target] if target else uniformity.get("fps", ()))}
    if len(rates) > 1:
        warnings.warn(
            f"its clips mix the frame rates {sorted(rates)}, so fps is None", stacklevel=5
        )
    return rates.pop() if len(rates) == 1 else None


def _with_all_pairs(clip: MotionArrays) -> Skeleton:
    """pybvh misses the pairs of some rigs, which would then mirror wrongly."""
    own = skeleton_of(clip)
    blank = own.replace(lr_pairs=(), reflections=None, lateral_axis=None)
    found = skeleton_of(infer_rig(clip.replace(skeleton=blank)))
    return found if set(found.lr_pairs) >= set(own.lr_pairs) else own


# --- Recovering an actor's bones from a clip that has both rotations and positions.


def measured_bones(clip: MotionArrays, rig: Skeleton) -> Skeleton:
    """`rig` with the bones that lead from the clip's rotations to its positions in frame 0.

    Joint positions do not show the end sites, so those are scaled with the rest of the body.
    """
    work, usual = enter(clip, resolve.encoding(clip)), np.asarray(rig.bone_offsets)
    assert work.joint_rot is not None
    world = planes.join(accumulate(rig.parents, work.joint_rot, quaternion.multiply))[0]
    if clip.node_pos is not None:
        points = np.asarray(clip.node_pos)[0, rig.bone_nodes]
    else:
        points = np.asarray(clip.joint_pos)[0]
    parents = list(rig.bone_parents[1 : len(points)])
    measured = quat_apply(quat_inverse(world[parents]), points[1:] - points[parents])
    size, usual_size = (
        np.linalg.norm(x, axis=-1).sum() for x in (measured, usual[1 : len(points)])
    )
    tips = usual[len(points) :] * (size / usual_size if usual_size else 1)
    bones = np.concatenate([usual[:1], measured, tips]).astype(usual.dtype)
    # Rounding must not give a direction to a bone of no length.
    bones[np.abs(bones) < 1e-9 * size] = 0
    return rig.replace(offsets=bones[: rig.num_joints], end_site_offsets=bones[rig.num_joints :])

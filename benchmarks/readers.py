"""Time the readers beside their peers, on one file and on a folder of small ones.

    python benchmarks/readers.py [--files 10000] [--only ntu]

The files are generated, and a folder's files are hard links to one of them. A peer only has to
hand over the arrays as they are stored. mocax also checks them, finds the rig and its up axis,
converts the rotations and follows people from frame to frame. "json and NumPy" is the least that
any reader must do. pygltflib and gltflib are timed if they are installed. For BVH, see loading.py.
"""

import functools
import importlib.util
import json
import struct
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from scipy.spatial.transform import Rotation
from timing import describe_machine, median_seconds

import mocax

SHORT_FRAMES = 60
WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4}
# A peer reads one file at a time, so this many of a folder's files show its speed.
PEER_FILES = 200
# Linking people takes so much longer than parsing that these folders are kept smaller.
MOST_VIDEOS = 500

Reader = Callable[[Path], Any]


class Case(NamedTuple):
    """A format, the length of its single file, how to write one, and its peers by name."""

    suffix: str
    frames: int
    write: Callable[[Path, int], None]
    peers: Mapping[str, Reader]


def main(
    files: Annotated[int, typer.Option(help="The size of each folder.")] = 1000,
    only: Annotated[list[str] | None, typer.Option(help="A format, such as ntu.")] = None,
) -> None:
    print(describe_machine())
    libraries = {"pygltflib": with_pygltflib, "gltflib": with_gltflib}
    installed = {name: read for name, read in libraries.items() if importlib.util.find_spec(name)}
    smpl = {"np.load": with_numpy, "np.load and SciPy's quaternions": with_scipy}
    ntu = {"line by line": by_line, "line by line, x, y and z alone": by_line_positions}
    cases = {
        "glb": Case(".glb", 7200, write_glb, {"json and NumPy": with_json, **installed}),
        "smpl": Case(".npz", 7200, write_amass, smpl),
        # The data set's clips have up to 300 frames, and 85 on average.
        "ntu": Case(".skeleton", 300, write_ntu, ntu),
        "alphapose": Case(".json", 1800, write_alphapose, {"json and NumPy": detections}),
    }
    for name in only or [*cases, "openpose"]:
        with tempfile.TemporaryDirectory() as scratch:
            if name == "openpose":
                compare_openpose(Path(scratch), files)
            else:
                count = min(files, MOST_VIDEOS) if name == "alphapose" else files
                compare(name, cases[name], Path(scratch), count)


def compare(title: str, case: Case, scratch: Path, count: int) -> None:
    case.write(long := scratch / f"long{case.suffix}", case.frames)
    # The peer converts the body's 22 joints, as a dataset does.
    load = functools.partial(mocax.load, num_joints=22 if case.suffix == ".npz" else None)
    readers = {"mocax": load, **case.peers}
    one = median_seconds({name: each(read, [long]) for name, read in readers.items()}, rounds=7)
    case.write(short := scratch / f"short{case.suffix}", SHORT_FRAMES)
    (folder := scratch / "folder").mkdir()
    paths = [folder / f"{x:05}{case.suffix}" for x in range(count)]
    for path in paths:
        path.hardlink_to(short)
    jobs = {name: each(read, paths[:PEER_FILES]) for name, read in case.peers.items()}
    dataset = functools.partial(mocax.MotionDataset, folder, representation="quat", max_workers=1)
    many = median_seconds({"mocax": dataset, **jobs}, rounds=1)
    per_file = {x: many[x] / (count if x == "mocax" else min(count, PEER_FILES)) for x in many}
    report(title, {f"{case.frames:,} frames": one, f"each of {count:,} files": per_file})


def compare_openpose(folder: Path, count: int) -> None:
    """OpenPose writes a file for each frame, so its folder is one clip."""
    paths = [folder / f"video_{x:012}_keypoints.json" for x in range(count)]
    for path, poses in zip(paths, people_in_image(count, 25), strict=True):
        people = [{"person_id": [-1], "pose_keypoints_2d": x.ravel().tolist()} for x in poses]
        path.write_text(json.dumps({"version": 1.3, "people": people}))
    jobs = {"mocax": lambda: mocax.load(folder), "json and NumPy": each(openpose_frame, paths)}
    per_file = {name: x / count for name, x in median_seconds(jobs, rounds=1).items()}
    report("openpose", {f"each of {count:,} files": per_file})


def report(title: str, columns: Mapping[str, Mapping[str, float]]) -> None:
    print(f"\n| {title}: ms, and times mocax's | {' | '.join(columns)} |")
    print(f"|---|{'---|' * len(columns)}")
    for name in next(iter(columns.values())):
        cells = (f"{1000 * x[name]:.2f} ({x[name] / x['mocax']:.2f})" for x in columns.values())
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def each(read: Reader, paths: Iterable[Path]) -> Callable[[], list[Any]]:
    return lambda: [read(path) for path in paths]


def write_glb(path: Path, frames: int) -> None:
    mocax.save(mocax.samples.walk(frames), path, overwrite=True)


def write_amass(path: Path, frames: int) -> None:
    """Someone who stands on the floor with Z up, with the keys of AMASS's SMPL-H files."""
    random = np.random.default_rng(0)
    poses = random.normal(0, 0.05, (frames, 156))
    poses[:, 0] += np.pi / 2
    np.savez(
        path,
        trans=random.normal((0, 0, 0.95), 0.01, (frames, 3)),
        gender="female",
        mocap_framerate=120.0,
        betas=random.normal(size=16),
        dmpls=random.normal(size=(frames, 8)),
        poses=poses,
    )


def two_people(frames: int, joints: int) -> np.ndarray:
    """(F, 2, J, 3) swaying clouds of points, side by side and three metres from the camera."""
    random = np.random.default_rng(0)
    shapes = random.uniform(-1, 1, (2, joints, 3)) * (0.25, 0.85, 0.1)
    phases = np.arange(frames).reshape(-1, 1, 1, 1) / 5 + random.uniform(0, 6, shapes.shape)
    return shapes + 0.1 * np.sin(phases) + np.array([[[-0.6, 0, 3]], [[0.6, 0, 3]]])


def write_ntu(path: Path, frames: int) -> None:
    """Each number has seven digits, as in the data set."""
    random, lines = np.random.default_rng(0), [str(frames)]
    for bodies in two_people(frames, 25):
        lines.append("2")
        for number, points in enumerate(bodies):
            lines += [f"7205759403793110{number} 0 1 1 1 1 0 0.02764709 0.05745083 2", "25"]
            rows = np.hstack(
                [points, random.uniform(0, 999, (25, 4)), random.uniform(-1, 1, (25, 4))]
            )
            lines += [" ".join(f"{x:.7g}" for x in row) + " 2" for row in rows]
    path.write_text("\n".join(lines) + "\n", newline="\r\n")


def people_in_image(frames: int, joints: int) -> np.ndarray:
    points = two_people(frames, joints)
    return np.round(points * (200, 200, 0.25) + (600, 600, 0), 3)


def write_alphapose(path: Path, frames: int) -> None:
    entries = [
        {"image_id": f"{frame}.jpg", "keypoints": pose.ravel().tolist(), "score": 2.9, "idx": [0.0]}
        for frame, poses in enumerate(people_in_image(frames, 26))
        for pose in poses
    ]
    path.write_text(json.dumps(entries))


def by_line(path: Path, columns: slice = slice(None)) -> list[np.ndarray]:
    """Each body's joints, with every field, as the data set's usual scripts read them."""
    bodies = []
    with path.open() as file:
        for _ in range(int(next(file))):
            for _ in range(int(next(file))):
                next(file)
                lines = [next(file) for _ in range(int(next(file)))]
                bodies.append(np.array([[*map(float, x.split()[columns])] for x in lines]))
    return bodies


def by_line_positions(path: Path) -> list[np.ndarray]:
    return by_line(path, slice(3))


def detections(path: Path) -> np.ndarray:
    return np.array([entry["keypoints"] for entry in json.loads(path.read_bytes())])


def openpose_frame(path: Path) -> np.ndarray:
    return np.array([x["pose_keypoints_2d"] for x in json.loads(path.read_bytes())["people"]])


def with_scipy(path: Path) -> np.ndarray:
    body = with_numpy(path)[0][:, :66].reshape(-1, 3)
    return Rotation.from_rotvec(body).as_quat().astype(np.float32)


def with_numpy(path: Path) -> list[np.ndarray]:
    with np.load(path) as file:
        return [file[key] for key in ("poses", "trans", "mocap_framerate")]


def with_json(path: Path) -> list[np.ndarray]:
    data = path.read_bytes()
    end = 20 + struct.unpack_from("<I", data, 12)[0]
    return curves(json.loads(data[20:end]), data[end + 8 :], dict.get)


def with_pygltflib(path: Path) -> list[np.ndarray]:
    import pygltflib

    gltf = pygltflib.GLTF2().load(path)
    return curves(gltf, gltf.binary_blob(), getattr)


def with_gltflib(path: Path) -> list[np.ndarray]:
    import gltflib

    gltf = gltflib.GLTF.load(str(path))
    return curves(gltf.model, gltf.get_glb_resource().data, getattr)


def curves(root: Any, buffer: bytes, get: Callable[[Any, str], Any]) -> list[np.ndarray]:
    """The times and values of the first animation. `get` reads a field of the parsed file."""

    def array(index: int) -> np.ndarray:
        accessor = get(root, "accessors")[index]
        start = get(get(root, "bufferViews")[get(accessor, "bufferView")], "byteOffset")
        shape = get(accessor, "count"), WIDTHS[get(accessor, "type")]
        return np.ndarray(shape, "<f4", buffer, start)

    samplers = get(get(root, "animations")[0], "samplers")
    return [array(get(sampler, key)) for sampler in samplers for key in ("input", "output")]


if __name__ == "__main__":
    typer.run(main)

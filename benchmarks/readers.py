"""Time the glTF and SMPL readers beside their peers, on one long file and on many small ones.

    python benchmarks/readers.py

The files are generated. A peer only has to hand over the arrays as they are stored, while mocax
also checks them, finds the rig and its up axis, and converts the rotations. "json and NumPy" is the
least that any glTF reader must do. pygltflib and gltflib are timed if they are installed.
"""

import importlib.util
import json
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from timing import describe_machine, median_seconds

import mocax

LONG_FRAMES, SHORT_FRAMES = 7200, 60
WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4}
# The slower peers would need minutes for a whole folder, so they read this many of its files.
SLOW_PEER_FILES = 100

Reader = Callable[[Path], Any]


def main(files: Annotated[int, typer.Option(help="The size of each folder.")] = 10_000) -> None:
    print(describe_machine())
    libraries = {"pygltflib": with_pygltflib, "gltflib": with_gltflib}
    installed = {name: read for name, read in libraries.items() if importlib.util.find_spec(name)}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        compare(folder / "clip.glb", write_glb, {"json and NumPy": with_json}, installed, files)
        compare(folder / "clip.npz", write_amass, {"np.load": with_numpy}, {}, files)


def compare(
    path: Path,
    write: Callable[[Path, int], None],
    peers: dict[str, Reader],
    slow_peers: dict[str, Reader],
    count: int,
) -> None:
    write(path, LONG_FRAMES)
    readers = {"mocax": mocax.load, **peers, **slow_peers}
    one = median_seconds({name: each(read, [path]) for name, read in readers.items()}, rounds=7)
    write(path, SHORT_FRAMES)
    folder = path.with_name(path.suffix[1:])
    folder.mkdir()
    paths = [shutil.copyfile(path, folder / f"{x:05}{path.suffix}") for x in range(count)]
    samples = dict.fromkeys(slow_peers, paths[:SLOW_PEER_FILES])
    jobs = {name: each(read, samples.get(name, paths)) for name, read in readers.items()}
    jobs["mocax"] = lambda: mocax.MotionDataset(folder, representation="quat", max_workers=1)
    many = median_seconds(jobs, rounds=1)
    print(f"\n| {path.suffix} | {LONG_FRAMES:,} frames, ms | {count:,} files, ms a file |")
    print("|---|---|---|")
    for name in readers:
        each_file = many[name] / len(samples.get(name, paths))
        print(f"| {name} | {1000 * one[name]:.1f} | {1000 * each_file:.2f} |", flush=True)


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

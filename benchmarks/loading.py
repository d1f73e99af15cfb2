"""Time reading motion files, beside pybvh and beside `np.loadtxt` on their numbers alone.

    python benchmarks/loading.py [FOLDER]

FOLDER holds the real files of the tests. Without it, only generated files are timed. Every round
starts with mocax's caches empty, as a new process does, and everything runs in this one process.
Memory is the peak that `tracemalloc` sees during one `load`, which includes NumPy's arrays.
To time another format, add a `Row` to `real_rows` or `generated_rows`, with its peers.
"""

import functools
import gc
import importlib.util
import itertools
import tempfile
import tracemalloc
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pybvh
import typer
from timing import describe_machine, median_seconds

import mocax

Job = Callable[[], Any]
GENERATED_FILES = 12
LARGE_FILE_FRAMES = 20_000


class Row(NamedTuple):
    """A task, how mocax does it, and how others do, by the title of their column."""

    title: str
    ours: Job
    peers: Mapping[str, Job]


def main(
    folder: Annotated[Path | None, typer.Argument(exists=True, file_okay=False)] = None,
    rounds: int = 5,
) -> None:
    warnings.simplefilter("ignore")
    print(describe_machine())
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        rows = [*(real_rows(folder, scratch) if folder else ()), *generated_rows(scratch)]
        report(rows, rounds)
        report_memory(large_files(folder, scratch))


def report(rows: Sequence[Row], rounds: int) -> None:
    peers, caches = list(dict.fromkeys(x for row in rows for x in row.peers)), mocax_caches()

    def from_cold(job: Job) -> None:
        for cache in caches:
            cache.cache_clear()
        job()

    columns = ["mocax", *peers]
    print(f"\n| Milliseconds | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for row in rows:
        jobs = {"mocax": functools.partial(from_cold, row.ours), **row.peers}
        seconds = median_seconds(jobs, rounds)
        cells = (f"{1000 * seconds[x]:,.0f}" if x in seconds else "" for x in columns)
        print(f"| {row.title} | {' | '.join(cells)} |", flush=True)


def report_memory(files: Mapping[str, Path]) -> None:
    print("\n| Peak memory over the file's size | MiB | mocax | pybvh |\n|---|---|---|---|")
    for title, path in files.items():
        size, readers = (
            path.stat().st_size,
            (mocax.load, lambda x: pybvh.read_bvh_file(x).to_quat()),
        )
        cells = (f"{peak_bytes(functools.partial(read, path)) / size:.1f}" for read in readers)
        print(f"| {title} | {size / 2**20:.0f} | {' | '.join(cells)} |", flush=True)


def peak_bytes(job: Job) -> int:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def large_files(folder: Path | None, scratch: Path) -> dict[str, Path]:
    """A generated walk, and real files with their rows repeated, since spellings differ in size."""
    files = {"Generated": scratch / "long.bvh"}
    mocax.save(mocax.samples.walk(LARGE_FILE_FRAMES), files["Generated"])
    for name in ("actions", "bvh") if folder else ():
        source = max(
            filter(pybvh_reads, files_in(folder / name, ".bvh")), key=lambda x: x.stat().st_size
        )
        lines, start = source.read_bytes().strip().splitlines(), header_lines(source)
        rows = list(itertools.islice(itertools.cycle(lines[start:]), LARGE_FILE_FRAMES))
        lines[start - 2] = b"Frames: %d" % len(rows)
        files[f"The largest of `{name}`, repeated"] = path = scratch / f"long-{name}.bvh"
        path.write_bytes(b"\n".join(lines[:start] + rows))
    return files


def mocax_caches() -> list[Any]:
    kind = type(functools.lru_cache(print))
    return [x for x in gc.get_objects() if type(x) is kind and x.__module__.startswith("mocax")]


def real_rows(folder: Path, scratch: Path) -> Iterator[Row]:
    actions, prepared = folder / "actions", scratch / "prepared.npz"
    yield from bvh_folder_rows("`actions`", actions)
    yield Row(
        "`actions`: `preprocess_directory`",
        lambda: mocax.preprocess_directory(actions, prepared, overwrite=True, max_workers=1),
        bvh_peers(files_in(actions, ".bvh"), "to_6d"),
    )
    many_rigs = [path for path in files_in(folder / "bvh", ".bvh") if pybvh_reads(path)]
    yield loading_row("`bvh`, many rigs", many_rigs, bvh_peers(many_rigs, "to_quat"))
    if importlib.util.find_spec("ufbx"):
        yield loading_row("`fbx`", files_in(folder / "fbx", ".fbx"), {})


def generated_rows(scratch: Path) -> Iterator[Row]:
    for joints, frames in itertools.product((22, 75), (16, 1200)):
        folder = scratch / f"{joints}-{frames}"
        folder.mkdir()
        # Each actor has other bones, so no two files share a header.
        for index, height in enumerate(np.linspace(1.5, 1.9, GENERATED_FILES)):
            clip = with_joints(mocax.samples.walk(frames, height=height), joints)
            mocax.save(clip, folder / f"{index}.bvh")
        yield from bvh_folder_rows(f"{joints} joints, {frames:,} frames", folder)


def bvh_folder_rows(title: str, folder: Path) -> Iterator[Row]:
    paths = files_in(folder, ".bvh")
    dataset = functools.partial(mocax.MotionDataset, folder, max_workers=1)
    yield Row(f"{title}: `MotionDataset`", dataset, bvh_peers(paths, "to_6d"))
    yield loading_row(title, paths, bvh_peers(paths, "to_quat"))


def loading_row(title: str, paths: Sequence[Path], peers: Mapping[str, Job]) -> Row:
    return Row(f"{title}: `load` on {len(paths)} files", lambda: [*map(mocax.load, paths)], peers)


def bvh_peers(paths: Sequence[Path], conversion: str) -> dict[str, Job]:
    headers = {path: header_lines(path) for path in paths}
    return {
        "pybvh": lambda: [getattr(pybvh.read_bvh_file(x), conversion)() for x in paths],
        "`np.loadtxt`": lambda: [np.loadtxt(x, skiprows=n) for x, n in headers.items()],
    }


def header_lines(path: Path) -> int:
    lines = path.read_bytes().splitlines()
    return next(number for number, line in enumerate(lines, 1) if b"Frame Time" in line)


def pybvh_reads(path: Path) -> bool:
    try:
        pybvh.read_bvh_file(path).to_quat()
    except ValueError:
        return False
    return True


def files_in(folder: Path, suffix: str) -> list[Path]:
    return sorted(folder.glob(f"*{suffix}"))


def with_joints(clip: mocax.MotionArrays, count: int) -> mocax.MotionArrays:
    """The clip with fingers of three joints added to each hand in turn, up to `count` joints."""
    rig = clip.skeleton
    names, parents, offsets = [*rig.joint_names], [*rig.parents], [*rig.offsets]
    sources = list(range(rig.num_joints))
    for index in range(count - rig.num_joints):
        (finger, bone), side = divmod(index // 2, 3), ("Left", "Right")[index % 2]
        hand = rig.joint_index(f"{side}Hand")
        parents.append(len(names) - 2 if bone else hand)
        names.append(f"{side}Finger{finger}_{bone}")
        offsets.append(0.1 * rig.offsets[hand])
        sources.append(rig.parents[hand])
    skeleton = mocax.Skeleton.from_parents(names, parents, offsets, world_up=rig.world_up)
    return clip.replace(joint_rot=clip.joint_rot[:, sources], skeleton=skeleton)


if __name__ == "__main__":
    typer.run(main)

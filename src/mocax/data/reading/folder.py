"""Loading the clips of a folder that can share a batch."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mocax.io.load import FILE_ERRORS, SUFFIXES, load
from mocax.motion.arrays import MotionArrays
from mocax.skeleton.settle import HIERARCHY


class Loaded(NamedTuple):
    """The clips that were kept, by path, and a line for each file that was not."""

    clips: dict[Path, MotionArrays]
    skipped: list[str]


def find_clip_files(folder: Path) -> list[Path]:
    """Every BVH and FBX file at any depth, but for hidden ones such as `._walk.bvh`."""
    paths = (path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    return sorted(path for path in paths if not path.name.startswith(".") and not path.is_dir())


def load_commonest_rig(paths: Iterable[Path], **options: Any) -> Loaded:
    """Load `paths`, and keep the largest group that has one hierarchy, up axis and frame rate."""
    groups: dict[Hashable, dict[Path, MotionArrays]] = defaultdict(dict)
    skipped = []
    for path in paths:
        try:
            clip = load(path, **options)
        except FILE_ERRORS as error:
            skipped.append(str(error))
        else:
            groups[_kind(clip)][path] = clip
    kept = max(groups.values(), key=len, default={})
    others = sorted(path for group in groups.values() if group is not kept for path in group)
    skipped += [
        f"{path}: another rig, up axis or frame rate than the clips kept" for path in others
    ]
    return Loaded(kept, skipped)


def cut_windows(clips: Sequence[MotionArrays], count: int, num_frames: int) -> list[MotionArrays]:
    """`count` windows of at most `num_frames`, from each clip in turn, spread evenly along it."""
    rounds = -(-count // len(clips))
    windows = []
    for index in range(count):
        round_, clip = index // len(clips), clips[index % len(clips)]
        length = min(int(clip.length), num_frames)
        start = (int(clip.length) - length) * (2 * round_ + 1) // (2 * rounds)
        windows.append(_frames(clip, np.arange(start, start + length)))
    return windows


def _frames(clip: MotionArrays, frames: np.ndarray) -> MotionArrays:
    return clip.map_frames(lambda stream: stream[frames], length=len(frames))


def _kind(clip: MotionArrays) -> Hashable:
    rig = tuple(getattr(clip.skeleton, field) for field in (*HIERARCHY, "world_up"))
    return rig, clip.fps

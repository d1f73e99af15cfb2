"""Settling one rig description for a folder, from a sample of its files."""

import itertools
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from mocax.data.reading import unify
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.reader import FolderRig, for_clip, read_take
from mocax.io.load import FILE_ERRORS, RigChoice
from mocax.motion.arrays import MotionArrays
from mocax.motion.inference import infer_rig
from mocax.rig.axes import parse_axis
from mocax.rig.names import bare_names
from mocax.skeleton.settle import DECISIONS
from mocax.skeleton.skeleton import Skeleton

# Working a rig out costs as much as reading its file, and a few files outvote an odd one.
_SAMPLE_FILES = 15


def settle_folder(files: Mapping[str, Path], options: ReadOptions) -> FolderRig:
    """The commonest rig of the sample, with the commonest decisions about it."""
    with warnings.catch_warnings(action="ignore"):
        clips = list(itertools.islice(_readable(files, options), _SAMPLE_FILES))
    joints = Counter(map(_joints, clips)).most_common(1)[0][0]
    clips = [clip for clip in clips if _joints(clip) == joints]
    ups = Counter(up for clip in clips if (up := _rig(clip).world_up))
    usual_up = ups.most_common(1)[0][0] if ups else None
    target = str(parse_axis(options.target_world_up)) if options.target_world_up else usual_up
    if options.skeleton is not None and options.skeleton.world_up is not None:
        if options.target_world_up and target != options.skeleton.world_up:
            raise ValueError(f"target_world_up={target!r} contradicts skeleton=")
        return FolderRig(options.skeleton, usual_up)
    upright = [clip for clip in clips if _rig(clip).world_up == target]
    upright = upright or [_stood_up(clip, usual_up, target) for clip in clips]
    votes = Counter(_decisions(clip) for clip in upright)
    return FolderRig(_rig(max(upright, key=lambda clip: votes[_decisions(clip)])), usual_up)


def _readable(files: Mapping[str, Path], options: ReadOptions) -> Iterator[MotionArrays]:
    """The files that load, in an order that spreads the first few over the folder."""
    names, stride, errors = list(files), max(len(files) // _SAMPLE_FILES, 1), []
    # Without its up axis, so that the files' own shows.
    like = options.skeleton and options.skeleton.replace(world_up=None, lateral_axis=None)
    for name in itertools.chain.from_iterable(names[start::stride] for start in range(stride)):
        choice = RigChoice(options.root, for_clip(options.up_axis, name), options.lr_pairs, like)
        try:
            clip = choice.apply(read_take(files[name], options))
        except FILE_ERRORS as error:
            errors.append(f"{name}: {error}")
        else:
            yield infer_rig(clip) if like else clip
    if len(errors) == len(names):
        raise ValueError("\n".join(["no file could be read:", *errors[:20]]))


def _stood_up(clip: MotionArrays, usual_up: str | None, target: str | None) -> MotionArrays:
    old = _rig(clip).world_up or usual_up
    if old is None:
        raise ValueError("the files' own up axis cannot be told, so pass up_axis= too")
    if old != target:
        clip = unify.stood_up(clip, parse_axis(old), parse_axis(target), None)
    rig = _rig(clip).replace(world_up=target, lateral_axis=None, reflections=None)
    return infer_rig(clip.replace(skeleton=rig), lr_pairs=rig.lr_pairs)


def _rig(clip: MotionArrays) -> Skeleton:
    assert clip.skeleton is not None
    return clip.skeleton


def _joints(clip: MotionArrays) -> frozenset[str]:
    return frozenset(bare_names(_rig(clip).joint_names))


def _decisions(clip: MotionArrays) -> tuple[object, ...]:
    return tuple(getattr(_rig(clip), field) for field in ("joint_names", *DECISIONS))

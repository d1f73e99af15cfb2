"""Choosing one rig for a folder, by a vote among a sample of its files."""

import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from mocax.data.reading import unify
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.reader import FolderRig, Parsed, parse_file, shares_up_axis, unified
from mocax.inference.from_motion import infer_rig
from mocax.inference.mirror import with_world_up
from mocax.io.formats import format_of
from mocax.io.load import FILE_ERRORS
from mocax.motion.arrays import MotionArrays
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.compare import INFERRED
from mocax.skeleton.names import bare_names
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.voting import group_by, group_by_rig, have_same_frames

# Inferring a rig costs as much as reading its file, and a few files outvote an odd one.
_SAMPLE_FILES = 15


def choose_folder_rig(
    files: Mapping[str, Path], options: ReadOptions
) -> tuple[FolderRig, dict[str, Parsed]]:
    """The sample's commonest rig, with its commonest pairs, axes and feet, and one clip's bones.

    The sample's files come with it, by name, so that they need not be read again.
    """
    with warnings.catch_warnings(action="ignore"):
        readable = _readable(files, options)
        first = list(itertools.islice(readable, _SAMPLE_FILES))
        parsed = {name: file for name, _, file in first}
        everyone = {name: clip for name, clip, _ in first}
        sample = _clips_of_commonest_rig(everyone, options)
        has_body_model = any(format_of(files[name]).has_body_model for name in sample)
        rig = _elect_rig(list(sample.values()), options, has_body_model)
        rig = rig._replace(confirms_up=shares_up_axis(files, options))
        winner_first = sorted(sample.items(), key=lambda x: _rig(x[1]) is not rig.skeleton)
        others = itertools.chain(everyone.items(), ((name, clip) for name, clip, _ in readable))
        spares = others if options.skip_errors else ()
        for name, clip in itertools.chain(winner_first, spares):
            # A file that fails here fails again when it is read, and is reported then.
            with contextlib.suppress(ValueError):
                served = unified(name, files[name], clip, rig, options).clip
                return rig._replace(skeleton=_rig(served)), parsed
    return rig, parsed


def _clips_of_commonest_rig(
    sample: Mapping[str, MotionArrays], options: ReadOptions
) -> dict[str, MotionArrays]:
    rigs = {name: _rig(clip) for name, clip in sample.items()}

    def joints(name: str) -> frozenset[str]:
        return frozenset(bare_names(rigs[name].joint_names))

    if options.representation is None:
        # Positions do not depend on joint frames, so every file with these joints will be served.
        rigs = {name: rigs[name] for name in group_by(rigs, joints)[0]}
    winners = group_by_rig(rigs, joints, _have_same_frames_upright)[0]
    return {name: clip for name, clip in sample.items() if name in winners}


def _have_same_frames_upright(rig: Skeleton, other: Skeleton) -> bool:
    """Whether the joint frames match, as they are or with `rig` turned to the other's up axis."""
    if have_same_frames(rig, other):
        return True
    if not rig.world_up or not other.world_up or rig.world_up == other.world_up:
        return False
    turned = unify.turned_bones(rig, parse_axis(rig.world_up), parse_axis(other.world_up))
    return have_same_frames(turned, other)


def _elect_rig(
    clips: Sequence[MotionArrays], options: ReadOptions, has_body_model: bool
) -> FolderRig:
    ups = group_by((up for clip in clips if (up := _rig(clip).world_up)), str)
    usual_up = ups[0][0] if ups else None
    target = str(parse_axis(options.target_world_up)) if options.target_world_up else usual_up
    if options.skeleton is not None and options.skeleton.world_up is not None:
        if options.target_world_up and target != options.skeleton.world_up:
            raise ValueError(f"target_world_up={target!r} contradicts skeleton=")
        return FolderRig(options.skeleton, usual_up)
    upright = [clip for clip in clips if _rig(clip).world_up == target]
    if has_body_model and not upright:
        # Its joints have the model's frames, whichever way the world stands.
        upright = [clip.replace(skeleton=with_world_up(_rig(clip), target)) for clip in clips]
    upright = upright or [_stood_up(clip, usual_up, target) for clip in clips]
    return FolderRig(group_by(map(_rig, upright), _inferred_fields)[0][0], usual_up)


def _readable(
    files: Mapping[str, Path], options: ReadOptions
) -> Iterator[tuple[str, MotionArrays, Parsed]]:
    """The files that load, in an order that spreads the first few over the folder."""
    names, stride, errors = list(files), max(len(files) // _SAMPLE_FILES, 1), []
    # Leave out the given rig's axes and bones, so that each file's own are inferred.
    like = options.skeleton and options.skeleton.replace(
        world_up=None, lateral_axis=None, offsets=None
    )
    for name in itertools.chain.from_iterable(names[start::stride] for start in range(stride)):
        try:
            loading = dataclasses.replace(options.for_clip(name, files[name]), skeleton=like)
            parsed = parse_file(files[name], loading)
            if parsed.recording.is_rigged:
                loading = dataclasses.replace(loading, skeleton=None)
            clip = loading.rigged_body(parsed.recording)
        except FILE_ERRORS as error:
            errors.append(f"{name}: {error}")
        else:
            yield name, infer_rig(clip) if loading.skeleton else clip, parsed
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


def _inferred_fields(rig: Skeleton) -> tuple[object, ...]:
    return tuple(getattr(rig, field) for field in ("joint_names", *INFERRED))

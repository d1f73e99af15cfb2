"""`mocax inspect`: what mocax makes of some files, and what is wrong with them."""

import dataclasses
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from mocax.augment.mirror import mirrored_skeleton
from mocax.cli import console
from mocax.cli.console import RIG_CHOICES, with_load_flags
from mocax.cli.inputs import Inputs
from mocax.data.reading.clips import find_jumps, keypoint_rig_name
from mocax.data.reading.rigs import hierarchy_of
from mocax.io.formats import format_names
from mocax.io.load import LoadOptions
from mocax.io.recording import skeleton_of
from mocax.kinematics.positions import forward_kinematics
from mocax.motion.arrays import MotionArrays
from mocax.motion.scene import Scene
from mocax.motion.tracks import CONFIDENCE
from mocax.rigging.info import get_body_partitions
from mocax.skeleton.compare import group_by
from mocax.skeleton.lookups import get_feet
from mocax.skeleton.skeleton import Skeleton
from mocax.skeleton.symmetry import mirror_obstacle


@dataclasses.dataclass(frozen=True)
class _Summary:
    """What the report needs of a clip. It has no frames, so any folder fits in memory."""

    path: Path
    rig: Skeleton
    frames: int
    fps: float | None
    takes: tuple[str, ...]
    sliding: list[int]
    problems: list[str]


@with_load_flags()
def inspect(
    source: Annotated[
        Path,
        typer.Argument(metavar="PATH", help=f"A {format_names()} file, or a folder."),
    ],
    to: Annotated[
        str, typer.Option(metavar="RIG", help=f"Show the joint map to {RIG_CHOICES}.")
    ] = "smpl22",
    joint_maps: console.JointMaps = None,
    *,
    loading: LoadOptions,
) -> None:
    """Show each rig's joints, axes, pairs, parts, feet and joint map, and each file's problems."""
    with console.errors_end_the_command(), console.warnings_as_notes():
        inputs = Inputs.find(source, loading)
        inputs.retarget_to(to, joint_maps, find_floor=False)
    summaries: list[_Summary] = []

    def work(path: Path) -> None:
        motion, takes = inputs.read_with_takes(path)
        if isinstance(motion, Scene):
            _print(str(path), _scene_lines(motion, inputs.clips[path].file_format.name))
        else:
            summaries.append(_summarise(path, motion, takes))

    def printed_rig(summary: _Summary) -> Hashable:
        """The vote tells the rigs apart. Files of one rig may still differ in what is printed."""
        rig, label = summary.rig, inputs.rig_label(summary.path)
        return label, hierarchy_of(rig), rig.lr_pairs, rig.world_up, rig.lateral_axis

    done = console.for_each_file(inputs.clips, "Reading", work)
    for group in group_by(summaries, printed_rig):
        first, others = group[0], len(group) - 1
        maps = _joint_maps(inputs, [summary.path for summary in group])
        lines = (*_timing(group), *_anatomy(first.rig), *maps, *_oddities(group))
        _print(f"{first.path}" + f" and {others} more of the same rig" * (others > 0), lines)
    console.finish("Read", done, inputs.clips)


def _print(heading: str, lines: Iterable[tuple[str, str]]) -> None:
    console.say(heading)
    for label, text in lines:
        console.say(f"  {label:<10}{text}")
    console.say("")


def _scene_lines(scene: Scene, format_name: str) -> Iterator[tuple[str, str]]:
    rig = skeleton_of(scene)
    rate = f"{scene.fps:g} fps" if scene.fps else "an unknown rate; --fps gives it"
    yield "format", f"{format_name}, {scene.dims}D"
    yield "frames", f"{scene.frame_count}, at {rate}"
    yield "rig", keypoint_rig_name(rig.joint_names) or f"{rig.num_joints} joints"
    for is_present, scores in zip(scene.present, scene.track(CONFIDENCE), strict=True):
        if (frames := np.flatnonzero(is_present)).size:
            lost = np.mean(scores[frames] == 0)
            span = f"{len(frames)} of the frames {frames[0]} to {frames[-1]}"
            yield "person", f"in {span}, with {lost:.0%} of the joints missing"
    if empty := np.count_nonzero(~scene.present.any(axis=0)):
        yield "problem", f"nobody is in {empty} of the frames"


def _summarise(path: Path, clip: MotionArrays, takes: tuple[str, ...]) -> _Summary:
    rig = skeleton_of(clip)
    moves = [] if clip.joint_trans is None else np.ptp(clip.joint_trans, axis=0).any(axis=-1)
    sliding = np.flatnonzero(moves).tolist()
    return _Summary(path, rig, clip.frame_count, clip.fps, takes, sliding, _find_problems(clip))


def _timing(summaries: Sequence[_Summary]) -> Iterator[tuple[str, str]]:
    counts = [summary.frames for summary in summaries]
    rates = " or ".join(f"{fps:g}" for fps in sorted({x.fps or 0 for x in summaries}))
    yield "frames", f"{' to '.join(map(str, sorted({min(counts), max(counts)})))}, at {rates} fps"
    if takes := dict.fromkeys(take for summary in summaries for take in summary.takes):
        yield "takes", ", ".join(takes)


def _anatomy(rig: Skeleton) -> Iterator[tuple[str, str]]:
    frames = "; each joint has its own reflection" if rig.reflections else ""
    yield "joints", f"{rig.num_joints}: {_named(rig, range(rig.num_joints))}"
    if rig.offsets is None:
        yield "bones", "none; --body-models gives them"
    yield "axes", f"up {rig.world_up or 'unknown'}, lateral {rig.lateral_axis or 'unknown'}{frames}"
    yield "pairs", ", ".join(_named(rig, pair, "=") for pair in rig.lr_pairs) or "none"
    parts = get_body_partitions(rig).items()
    yield "parts", ", ".join(f"{name} {len(joints)}" for name, joints in parts if joints)
    try:
        yield "feet", ", ".join(_named(rig, foot, " + ") for foot in get_feet(rig))
    except ValueError:
        yield "feet", "none found"


def _joint_maps(inputs: Inputs, paths: Sequence[Path]) -> Iterable[tuple[str, str]]:
    """Each rig label and joint map that a dataset would give these files, once."""
    assert inputs.pool is not None
    lines, target = [], inputs.pool.target
    for path in paths:
        try:
            pooled = inputs.pooled_rig(path)
        except ValueError as error:
            cause = console.in_options(error).removeprefix(f"{path}: ")
            lines.append(("map", f"none to {target.name}: {cause}"))
            continue
        matches = pooled.retargeter.joint_map
        entries = ", ".join(f"{own} -> {other}" for own, other in matches.items())
        lines += [("rig", str(inputs.rig_label(path))), ("map", f"to {target.name}: {entries}")]
        if rest := [x for x in pooled.retargeter.source.joint_names if x not in matches]:
            lines.append(("unmatched", ", ".join(rest)))
    return dict.fromkeys(lines)


def _oddities(summaries: Sequence[_Summary]) -> Iterator[tuple[str, str]]:
    if sliding := sorted({joint for summary in summaries for joint in summary.sliding}):
        yield "sliding", _named(summaries[0].rig, sliding)
    if len({summary.fps for summary in summaries}) > 1:
        yield "problem", "the frame rates differ, so these clips cannot share a batch"
    for summary in summaries:
        yield from (("problem", f"{summary.path}: {problem}") for problem in summary.problems)


def _named(rig: Skeleton, joints: Iterable[int], separator: str = ", ") -> str:
    return separator.join(rig.joint_names[joint] for joint in joints)


def _find_problems(clip: MotionArrays) -> list[str]:
    rig = skeleton_of(clip)
    blocking = [problem for problem in (up_axis_problem(rig), mirror_problem(rig)) if problem]
    if rig.offsets is None:
        # The poses of a body model have no positions to check.
        return blocking
    points = np.asarray(forward_kinematics(clip))
    size = float(np.median(np.ptp(points, axis=1).max(axis=-1)))
    oddities = [None if blocking else _asymmetry(clip, rig, points, size), _jump(points)]
    return blocking + [oddity for oddity in oddities if oddity]


def up_axis_problem(rig: Skeleton) -> str | None:
    return None if rig.world_up else "its up axis cannot be told; pass --up-axis"


def mirror_problem(rig: Skeleton) -> str | None:
    obstacle = mirror_obstacle(rig.lr_pairs, rig.joint_names, rig.parents)
    cause = obstacle if rig.lr_pairs else "no left/right pairs were found"
    return cause and f"it cannot be mirrored: {cause}; give each --pair, or augment --no-mirror"


def _asymmetry(clip: MotionArrays, rig: Skeleton, points: np.ndarray, size: float) -> str | None:
    """The mirror is exact with its own bones, but a network may see the rotations alone."""
    swapped = np.asarray(forward_kinematics(clip, fk_topology=mirrored_skeleton(rig)))
    error = np.linalg.norm(swapped - points, axis=-1).max()
    if error <= 0.05 * size:
        return None
    return (
        f"its sides differ: mirrored rotations are {error / size:.0%} of its size off on its bones"
    )


def _jump(points: np.ndarray) -> str | None:
    """A step far larger than the clip's others, as after a T-pose that a converter added."""
    if len(points) < 10:
        return None
    jumps = np.flatnonzero(find_jumps(points)[1]).tolist()
    if jumps == [0]:
        return "the pose jumps after frame 0, which may be an added rest pose; datasets replace it"
    return f"the pose jumps after the frames {jumps[:5]}" if jumps else None

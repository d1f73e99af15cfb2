"""What the commands do with files of keypoints, which hold scenes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mocax.cli import console
from mocax.cli.files import Outputs
from mocax.data.reading.folder import find_clip_files
from mocax.data.reading.keypoint_folder import named_keypoint_clips
from mocax.io.files import atomic_write
from mocax.io.formats import FORMATS, alternatives, format_names
from mocax.io.load import LoadOptions
from mocax.io.people import KeypointClip, find_people, holds_keypoints, load_people
from mocax.io.save import save
from mocax.motion.scene import Scene
from mocax.motion.tracks import CONFIDENCE
from mocax.retargeting.keypoints import convert, keypoint_rig
from mocax.skeleton.ready import KEYPOINT_RIGS, ready_skeleton

# By its file or folder, to which the name of its video is added if that holds several.
Clips = dict[Path, KeypointClip]


def keypoint_inputs(source: Path) -> Clips:
    """The keypoint file, or those of a folder that has no file with bones. Otherwise nothing."""
    if source.is_dir():
        found = {} if find_clip_files(source) else named_keypoint_clips(source)
        return {clip.path / (clip.video or ""): clip for clip in found.values()}
    return {source: find_people(source)} if source.exists() and holds_keypoints(source) else {}


def refuse_keypoints(source: Path, command: str) -> None:
    for clip in keypoint_inputs(source).values():
        raise ValueError(
            f"{source}: {command} takes {format_names()} files, and {clip.file_format.name} files "
            "hold keypoints without rotations; augment those in Python"
        )


def read_scene(clip: KeypointClip, loading: LoadOptions, rig: str | None = None) -> Scene:
    """The scene, on the keypoint rig of that name if there is one."""
    scene = load_people(clip, vars(loading))
    return scene if rig is None else convert(scene, keypoint_rig(rig, "--to"))


def inspect_people(clips: Clips, loading: LoadOptions) -> None:
    def work(path: Path) -> None:
        scene = read_scene(clips[path], loading)
        console.say(f"{path}")
        for label, text in _description(scene, clips[path].file_format.name):
            console.say(f"  {label:<10}{text}")
        console.say("")

    console.finish("Read", console.for_each_file([*clips], "Reading", work), [*clips])


def convert_people(
    clips: Clips,
    source: Path,
    output: Path,
    suffix: str,
    rig: str | None,
    loading: LoadOptions,
    overwrite: bool,
) -> None:
    """Write each scene as an array, with NaN for what is missing, or through `save`."""
    if suffix != ".npy" and not FORMATS[suffix].writes_scenes:
        choices = alternatives(
            [".npy", *(x for x, entry in FORMATS.items() if entry.writes_scenes)]
        )
        raise ValueError(f"keypoints are scenes, which a {suffix} file cannot hold; use {choices}")
    outputs = Outputs([x for clip in clips.values() for x in clip.files], overwrite=overwrite)
    is_named = output.suffix.lower() == suffix and not output.is_dir()

    def work(path: Path) -> None:
        name = path.relative_to(source) if path != source else Path(source.absolute().name)
        bare = name if clips[path].path.is_dir() else name.with_suffix("")
        target = output if is_named else output / f"{bare}{suffix}"
        outputs.claim([target], path)
        scene = read_scene(clips[path], loading, rig)
        target.parent.mkdir(parents=True, exist_ok=True)
        if suffix != ".npy":
            save(scene, target, overwrite=overwrite, unit="m")
            return
        is_known = np.asarray(scene.track(CONFIDENCE))[..., None] > 0
        with atomic_write(target, overwrite=overwrite) as file:
            np.save(file, np.where(is_known, scene.people.streams["joint_pos"], np.nan))

    console.finish("Converted", console.for_each_file([*clips], "Converting", work), [*clips])


def _description(scene: Scene, format_name: str) -> Iterator[tuple[str, str]]:
    rig = scene.skeleton
    assert rig is not None
    rate = f"{scene.fps:g} fps" if scene.fps else "an unknown rate; --fps gives it"
    yield "format", f"{format_name}, {scene.dims}D"
    yield "frames", f"{scene.frame_count}, at {rate}"
    ready = (x for x in KEYPOINT_RIGS if ready_skeleton(x).joint_names == rig.joint_names)
    yield "rig", next(ready, f"{rig.num_joints} joints")
    for is_present, scores in zip(scene.present, scene.track(CONFIDENCE), strict=True):
        if (frames := np.flatnonzero(is_present)).size:
            lost = np.mean(scores[frames] == 0)
            span = f"{len(frames)} of the frames {frames[0]} to {frames[-1]}"
            yield "person", f"in {span}, with {lost:.0%} of the joints missing"
    if empty := np.count_nonzero(~scene.present.any(axis=0)):
        yield "problem", f"nobody is in {empty} of the frames"

"""What the commands that put clips on another rig share."""

import dataclasses
import fnmatch
import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from mocax.cli.files import read_take, relative_name
from mocax.data.reading.folder import clip_name, takes_of_files
from mocax.data.reading.options import ReadOptions
from mocax.data.reading.pool import Pool
from mocax.data.reading.route import Route, source_body
from mocax.io.load import LoadOptions
from mocax.motion.arrays import MotionArrays

RIG_CHOICES = "a ready rig such as smpl22 or mixamo, or the rig of a file"

JointMaps = Annotated[
    list[str] | None,
    typer.Option(
        "--joint-map",
        metavar="[PATTERN=]FILE",
        help="A JSON file of source joints and their target joints, for the clips that match.",
    ),
]
FindFloor = Annotated[
    bool, typer.Option(help="Move a retargeted clip to height 0 if its floor is elsewhere.")
]


class Retargeting:
    """A command's input files, each with its route to the rig `to`."""

    def __init__(
        self,
        paths: Sequence[Path],
        source: Path,
        to: str,
        joint_maps: Sequence[str] | None,
        loading: LoadOptions,
        find_floor: bool = False,
    ) -> None:
        maps, self._root = parsed_joint_maps(joint_maps), loading.root
        options = ReadOptions(**vars(loading), target_skeleton=to, find_floor=find_floor)
        takes = takes_of_files(paths, options)
        # With their suffixes, since a command takes walk.bvh beside walk.fbx.
        self._names = {
            (path, ending): relative_name(path, source).as_posix() + ending
            for path in paths
            for ending in takes.get(path, [""])
        }
        self._first = {path: next(iter(endings)) for path, endings in takes.items()}
        files = {name: path for (path, _), name in self._names.items()}
        if maps:
            stems = {x: clip_name(relative_name(y, source).as_posix()) for x, y in files.items()}
            options = dataclasses.replace(options, joint_map=lambda name: maps(stems[name]))
        by_name = {self._names[x, y]: take for x in takes for y, take in takes[x].items()}
        self._pool = Pool(files, options.with_takes(by_name))
        self.target = self._pool.target

    def route(self, path: Path, ending: str = "") -> Route:
        """That of the take with this `ending`, or else of the first. It raises if there is none."""
        name = self._names[path, ending or self._first.get(path, "")]
        if name in self._pool.failures:
            raise ValueError(self._pool.failures[name])
        return self._pool.routes[name]

    def result(self, path: Path, ending: str = "") -> MotionArrays:
        route, options = self.route(path, ending), self._pool.options
        recording = read_take(path, options.for_clip(self._names.get((path, ending), ""), path))
        body = source_body(recording, self._root, route.skeleton, route.up)
        return route.followed(body, find_floor=options.find_floor)[0]


def parsed_joint_maps(flags: Sequence[str] | None) -> Callable[[str], Any] | None:
    """A function from a clip's name to the map of the first flag that matches it, or None."""
    if not flags:
        return None
    parts = (("*", x) if Path(x).is_file() else x.rpartition("=")[::2] for x in flags)
    maps = [(clip_name(pattern or "*"), _read_joint_map(Path(file))) for pattern, file in parts]
    return functools.partial(_first_match, maps)


def require_rig(to: str | None, joint_maps: Sequence[str] | None) -> None:
    if joint_maps and to is None:
        raise ValueError("--joint-map is for retargeting; also pass --to with a rig")


def _first_match(maps: Sequence[tuple[str, Any]], name: str) -> Any:
    return next(
        (x for pattern, x in maps if fnmatch.fnmatchcase(name.lower(), pattern.lower())), None
    )


def _read_joint_map(path: Path) -> dict[str, Any]:
    try:
        joints = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except ValueError as error:
        raise ValueError(f"{path} is not a joint map in JSON: {error}") from None
    if not isinstance(joints, dict):
        raise ValueError(f'{path} must hold one object, such as {{"Hips": "pelvis", "Tail": null}}')
    return joints


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"it names {twice[0]!r} twice")
    return dict(pairs)

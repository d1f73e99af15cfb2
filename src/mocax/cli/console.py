"""What the commands share: their flags, and what they print."""

import contextlib
import fnmatch
import functools
import inspect
import json
import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from mocax.base.checks import POSITIVE, check_scalar
from mocax.base.messages import with_progress
from mocax.data.reading.search import clip_name
from mocax.io.body_models import GENDERS, BodyModels
from mocax.io.formats import format_names
from mocax.io.load import FILE_ERRORS, LoadOptions
from mocax.robots.robot import Robot
from mocax.skeleton.axes import AXIS_NAMES

# --- What the commands print: progress, and one plain line for each thing that goes wrong.

_KEYWORD = re.compile(
    r"\b(root|take|fps|unit|up_axis|target_\w+|file_pattern|skip_errors|classes|overwrite"
    r"|num_joints|body_models|num_people|image_size|joint_map|encoding|max_joint_speed)="
    # The second group is the start of a value, which needs a space before it.
    r"(?:True|(?=([^\s,;.)]))|)"
)


def say(line: str, *, err: bool = False) -> None:
    """Print one line. A file's or a joint's name cannot break it or steer the terminal."""
    plain = "".join(x if x.isprintable() else ascii(x)[1:-1] for x in line)
    # The current stream, through which a progress bar keeps lines above itself.
    print(plain, file=sys.stderr if err else sys.stdout, flush=True)


@contextlib.contextmanager
def errors_end_the_command() -> Iterator[None]:
    try:
        yield
    except FILE_ERRORS as error:
        _say_lines(f"error: {in_options(error)}")
        raise typer.Exit(1) from None


@contextlib.contextmanager
def warnings_as_notes() -> Iterator[None]:
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
        yield
    for note in notes:
        _say_lines(f"note: {in_options(note.message)}")


def for_each_file(paths: Collection[Path], label: str, work: Callable[[Path], None]) -> int:
    """Do `work` on every file, whatever happens to the others. Returns how many went well."""
    done = 0
    for path in with_progress(paths, label):
        try:
            with warnings_as_notes():
                work(path)
        except BrokenPipeError:
            raise
        except FILE_ERRORS as error:
            cause = in_options(error)
            say(f"error: {cause if str(path) in cause else f'{path}: {cause}'}", err=True)
        else:
            done += 1
    return done


def finish(verb: str, done: int, paths: Collection[Path]) -> None:
    say(f"{verb} {done} of {len(paths)} file{'s' * (len(paths) != 1)}")
    raise typer.Exit(0 if done == len(paths) else 1)


def _say_lines(message: str) -> None:
    """A message that lists files has an indented line for each."""
    for line in re.split(r"\n(?=  |the files differ)", message):
        say(line, err=True)


def in_options(error: Exception | str) -> str:
    """The message, with Python's keywords spelt as the command's options."""
    message = re.sub(r"joint_map=\{[^}]*\}", "joint_map=FILE", str(error))
    return _KEYWORD.sub(_as_flag, message.replace("skeleton=robot.skeleton", "--robot FILE"))


def _as_flag(keyword: re.Match[str]) -> str:
    return f"--{keyword[1].replace('_', '-')}" + " " * bool(keyword[2])


# --- The flags that the commands share.

Command = Callable[..., None]


def _checked_fps(fps: float | None) -> float | None:
    """Check the rate while the flags are parsed, so that the error names the flag."""
    if fps is not None:
        with errors_end_the_command():
            check_scalar("--fps", fps, POSITIVE)
    return fps


InputPath = Annotated[
    Path,
    typer.Argument(
        metavar="IN", help=f"A {format_names()} file, or a folder of them at any depth."
    ),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")]
PipelineFile = Annotated[
    Path | None,
    typer.Option(
        "--pipeline", metavar="FILE", help="A pipeline's YAML file, in place of the standard one."
    ),
]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The random seed.")]
TargetFps = Annotated[float | None, typer.Option(help="Resample to this rate.")]
LabelFile = Annotated[Path | None, typer.Option(help="A CSV file with a row a clip.")]
LabelEncoding = Annotated[
    str | None, typer.Option(help="The encoding of the labels file, such as gbk.")
]
SkipErrors = Annotated[bool, typer.Option("--skip-errors", help="Leave bad files out.")]

RIG_CHOICES = (
    "a ready rig such as smpl22 or mixamo, the rig of a file, or a robot's MJCF or URDF file"
)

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

_TAKE_HELP = (
    f"The {format_names(lambda x: x.has_takes)} take, by name or index. "
    "By default all for a folder of results, and otherwise the first."
)
_FPS_HELP = "The true frame rate of files that state a wrong one."
_PAIR_HELP = "Two joints that swap in a mirror. Give every pair."
_JOINTS_HELP = "Of SMPL files: 22 for the body, 24, or with fingers 52 or 55."
_MODELS_HELP = "Your .npz model that gives SMPL files their bones. Give it once for each model."
# By the name of their field in `LoadOptions`.
_LOAD_FLAGS = {
    "take": Annotated[str | None, typer.Option(help=_TAKE_HELP)],
    "fps": Annotated[float | None, typer.Option(callback=_checked_fps, help=_FPS_HELP)],
    "root": Annotated[str | None, typer.Option(help="Keep just this joint and those below it.")],
    "up_axis": Annotated[str | None, typer.Option(help=f"One of {', '.join(AXIS_NAMES)}.")],
    "lr_pairs": Annotated[
        list[str] | None, typer.Option("--pair", metavar="LEFT=RIGHT", help=_PAIR_HELP)
    ],
    "skeleton": Annotated[
        Path | None,
        typer.Option("--robot", metavar="FILE", help="Of CSV files: their robot's MJCF or URDF."),
    ],
    "num_joints": Annotated[int | None, typer.Option(help=_JOINTS_HELP)],
    "body_models": Annotated[
        list[str] | None, typer.Option(metavar="GENDER=FILE", help=_MODELS_HELP)
    ],
    "num_people": Annotated[
        int | None, typer.Option(min=1, help="Of keypoints: how many people to keep.")
    ],
    "image_size": Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="WIDTH HEIGHT", help="Of 2D keypoints: the size of their image."),
    ],
}


def parsed_unit(text: str | None) -> str | float | None:
    """A unit's name, or its length in metres."""
    return text if text is None or text.isalpha() else float(text)


def with_load_flags(*names: str) -> Callable[[Command], Command]:
    """Give a command the flags `names` of `load`, by default all of them.

    They take the place of its parameter `loading`, which receives them as `LoadOptions`.
    """
    flags = [
        inspect.Parameter(
            x, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_LOAD_FLAGS[x]
        )
        for x in names or _LOAD_FLAGS
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            with errors_end_the_command():
                loading = _load_options({flag.name: arguments.pop(flag.name) for flag in flags})
            command(**arguments, loading=loading)

        own = inspect.signature(command).parameters.values()
        parameters = [x for old in own for x in (flags if old.name == "loading" else [old])]
        # Typer reads both.
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {x.name: x.annotation for x in parameters}
        return run

    return decorate


def _load_options(flags: dict[str, Any]) -> LoadOptions:
    if (root := flags.get("root")) and root.isdecimal():
        flags["root"] = int(root)
    pairs = flags.get("lr_pairs") or []
    if any(pair.count("=") != 1 for pair in pairs):
        raise ValueError(f"each --pair must be LEFT=RIGHT, got {pairs}")
    flags["lr_pairs"] = [pair.split("=") for pair in pairs] or None
    if models := flags.pop("body_models", None):
        flags["body_models"] = _body_models(models)
    if model := flags.get("skeleton"):
        flags["skeleton"] = Robot(model).skeleton
    return LoadOptions(**flags)


def _body_models(flags: list[str]) -> BodyModels:
    paths: dict[str, list[str]] = {gender: [] for gender in GENDERS}
    for flag in flags:
        gender, _, path = flag.partition("=")
        if gender.lower() not in paths or not path:
            raise ValueError(f"each --body-models must be {'|'.join(GENDERS)}=FILE, got {flag!r}")
        paths[gender.lower()].append(path)
    return BodyModels(**paths)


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

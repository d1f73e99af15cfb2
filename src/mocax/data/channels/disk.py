"""Stored channels on the disk: the manifest that lists them, and each clip's entry."""

import contextlib
import dataclasses
import hashlib
import io
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mocax.base.checks import check_choice
from mocax.base.files import atomic_write
from mocax.data.fields import Field, declared
from mocax.data.prepared.record_file import Stamp
from mocax.data.sample import MOTION

# --- `.mocax/channels.yaml`: which channels there are. Changing it is what publishes a write.

FORMAT_VERSION = 2
LOADERS = ("npy", "npys", "bin")

_NAME = re.compile(r"\w[\w.+ -]{0,49}")
_DIRECTORY = re.compile(_NAME.pattern + r"\.[0-9a-f]{16}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Channel:
    """A stored channel's entry in the manifest.

    Attributes:
        kind: What made it: "preprocess" or "written".
        inputs: The channels whose change makes it stale.
        dtype, shape: Those of a frame, for the loader "bin".
        value_kind, rate: What it declares about its values. A change to them makes nothing stale.
    """

    kind: str
    loader: str
    directory: str
    inputs: list[str]
    sources: list[str] | None = None
    timestamps_from: str | None = None
    dtype: str | None = None
    shape: list[int] | None = None
    value_kind: str | None = None
    rate: float | None = None

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, ("preprocess", "written"))
        check_choice("loader", self.loader, LOADERS)
        if not _DIRECTORY.fullmatch(str(self.directory)):
            raise ValueError(f"{self.directory!r} is not the directory of a channel")
        if self.declaration and self.rate and self.loader != "npy":
            raise ValueError(
                f"rate= needs the loader 'npy', and {self.loader!r} has a file a frame"
            )

    @property
    def declaration(self) -> Field | None:
        return declared(self.value_kind, self.rate)

    @property
    def is_per_frame(self) -> bool:
        return bool(self.timestamps_from or self.value_kind) and self.rate is None

    def declaring(self, kind: Field | None) -> "Channel":
        value_kind, rate = (kind.kind, kind.rate) if kind else (None, None)
        return dataclasses.replace(self, value_kind=value_kind, rate=rate)

    @property
    def form(self) -> tuple[Any, ...]:
        """What all its entries must share."""
        return self.kind, self.loader, self.inputs, self.timestamps_from


def check_channel_name(name: Any) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name) or name == MOTION:
        raise ValueError(
            f"a channel's name is up to 50 letters, digits, spaces and '_.+-', and is not "
            f"{MOTION!r}; got {name!r}"
        )
    return name


def directory_for(name: str, identity: object) -> str:
    return f"{name}.{hashlib.sha256(repr((name, identity)).encode()).hexdigest()[:16]}"


def read_manifest(home: Path) -> dict[str, Channel]:
    path = home / "channels.yaml"
    if not path.exists():
        return {}
    import yaml

    try:
        stored = yaml.safe_load(path.read_bytes())
        if (version := stored["version"]) in (1, FORMAT_VERSION):
            return {check_channel_name(x): Channel(**y) for x, y in stored["channels"].items()}
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    raise ValueError(f"{path} has format version {version!r}, which needs a newer mocax")


def publish(home: Path, changes: Mapping[str, Channel | None]) -> None:
    """Add, replace or with None remove some channels, and keep all that others have added."""
    import yaml

    with locked(home, ".manifest"):
        channels = {
            name: {key: value for key, value in vars(channel).items() if value is not None}
            for name, channel in {**read_manifest(home), **changes}.items()
            if channel is not None
        }
        stored = {"version": FORMAT_VERSION, "channels": channels}
        with atomic_write(inside(home, "channels.yaml"), overwrite=True) as file:
            yaml.safe_dump(stored, file, encoding="utf-8", allow_unicode=True, sort_keys=False)


@contextlib.contextmanager
def locked(home: Path, *names: str) -> Iterator[None]:
    """Hold each name's lock, which a killed process lets go of. Order prevents a deadlock."""
    import filelock

    inside(home, "locks").mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as held:
        for name in sorted(names):
            held.enter_context(
                filelock.FileLock(inside(home, "locks", directory_for(name, "lock")))
            )
        yield


def inside(home: Path, *parts: str) -> Path:
    """A path below `home`, which no name and no link may lead out of."""
    path = home.joinpath(*parts)
    if not path.resolve().is_relative_to(home.resolve()):
        raise ValueError(f"{path} leads outside {home}")
    return path


# --- One clip's value of a channel, on the disk. Each write is whole or absent.
#
# It is `<directory>/<clip>.clip/<fingerprint>.npy`, or a folder of that name with a file a frame.
# The fingerprint is that of its inputs, so a stale entry is one that is no longer found.

CLIP_SUFFIX = ".clip"


class Sparse(NamedTuple):
    """The values that a `ChannelWriter` stored for some of a clip's frames.

    Attributes:
        frames: (N,) the frame numbers, in increasing order.
        values: (N, ...) the value of each. If their shapes differ, this is a list.

    Example:
        >>> mocax.Sparse(np.array([1, 3]), np.array([7, 9])).dense(5, fill=-1).tolist()
        [-1, 7, -1, 9, -1]
    """

    frames: np.ndarray
    values: Any

    def dense(self, num_frames: int, fill: Any = 0) -> np.ndarray:
        """Expand the values to one row for each frame.

        Args:
            num_frames: The length of the clip.
            fill: The value for frames that have none.

        Returns:
            A (num_frames, ...) array.
        """
        values = np.asarray(self.values)
        rows = np.full((num_frames, *values.shape[1:]), fill, np.result_type(values, fill))
        rows[self.frames] = values
        return rows


def channel_folder(home: Path, channel: Channel) -> Path:
    return inside(home, "channels", channel.directory)


def stored_clips(folder: Path) -> list[str]:
    """The names of the clips that have an entry in a channel's folder, stale or not."""
    paths = (x.relative_to(folder).as_posix() for x in folder.rglob(f"*{CLIP_SUFFIX}"))
    return sorted(path.removesuffix(CLIP_SUFFIX) for path in paths)


def entry_path(home: Path, channel: Channel, clip: str, fingerprint: str) -> Path:
    name = f"{fingerprint}.npy" if channel.loader == "npy" else fingerprint
    return inside(channel_folder(home, channel), clip + CLIP_SUFFIX, name)


def frame_path(entry: Path, channel: Channel, frame: int) -> Path:
    return entry / f"{frame:08}.{'bin' if channel.loader == 'bin' else 'npy'}"


def as_stored(value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in "biufcSU":
        raise ValueError(f"only arrays of NumPy's numbers or of text are stored, not {array.dtype}")
    return array


def with_format(channel: Channel, row: np.ndarray) -> Channel:
    """A "bin" channel with the dtype and shape of `row`, which all its rows must have."""
    if channel.loader != "bin":
        return channel
    own = dataclasses.replace(channel, dtype=row.dtype.str, shape=list(row.shape))
    if channel.dtype is not None and own != channel:
        raise ValueError(
            f"a frame is {row.dtype} of shape {row.shape}, and the others of this 'bin' channel "
            f"are {np.dtype(channel.dtype)} of shape {channel.shape}; 'npys' lets them differ"
        )
    return own


def encoded(channel: Channel, array: np.ndarray) -> bytes:
    if channel.loader == "bin":
        return array.tobytes()
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def write_file(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, overwrite=True) as file:
        file.write(data)


def write_entry(entry: Path, channel: Channel, value: Any) -> None:
    """A whole clip's value. Frames gather in a hidden folder, which then takes its name."""
    if channel.loader == "npy":
        write_file(entry, encoded(channel, value))
        return
    draft = entry.with_name(f".{entry.name}")
    shutil.rmtree(draft, ignore_errors=True)
    for frame, row in enumerate(value):
        write_file(frame_path(draft, channel, frame), encoded(channel, row))
    draft.rename(entry)


def read_entry(entry: Path, channel: Channel) -> Any:
    try:
        if channel.loader == "npy":
            return _read_file(entry, channel)
        frames = sorted(int(path.stem) for path in visible(entry))
        rows = stacked([_read_file(frame_path(entry, channel, x), channel) for x in frames])
        if channel.kind == "written":
            return Sparse(np.array(frames, np.int32), rows)
        if frames != list(range(len(frames))):
            raise ValueError("some of its frames are missing")
    except (EOFError, ValueError) as error:
        raise ValueError(f"{entry} is damaged: {error}") from None
    return rows


def is_written(entry: Path) -> bool:
    return entry.is_file() or bool(visible(entry))


def visible(folder: Path) -> list[Path]:
    """What a folder holds, but for the drafts that a killed writer left."""
    return [x for x in folder.iterdir() if not x.name.startswith(".")] if folder.is_dir() else []


def stacked(rows: list[np.ndarray]) -> Any:
    return np.stack(rows) if len({row.shape for row in rows}) == 1 else rows


def _read_file(path: Path, channel: Channel) -> np.ndarray:
    """A file that was written to meanwhile may have given half of each version, so is read anew."""
    while True:
        stamp = Stamp.of(path)
        if channel.loader == "bin":
            array = np.fromfile(path, channel.dtype).reshape(channel.shape or ())
        else:
            array = np.load(path)
        if Stamp.of(path) == stamp:
            return array

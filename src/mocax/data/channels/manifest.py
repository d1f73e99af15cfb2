"""`.mocax/channels.yaml`: which channels there are. Changing it is what publishes a write."""

import contextlib
import dataclasses
import hashlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mocax.base.checks import check_choice
from mocax.data.kinds import ChannelKind, declared
from mocax.data.sample import MOTION
from mocax.io.files import atomic_write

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
    def declaration(self) -> ChannelKind | None:
        return declared(self.value_kind, self.rate)

    @property
    def is_per_frame(self) -> bool:
        return bool(self.timestamps_from or self.value_kind) and self.rate is None

    def declaring(self, kind: ChannelKind | None) -> "Channel":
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

"""The options with which a folder is read, and what they come to for each of its clips."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from mocax.base.arrays import default_float
from mocax.base.checks import POSITIVE, check_count, check_scalar
from mocax.io.formats import StoredClip
from mocax.io.load import LoadOptions
from mocax.io.recording import Take
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.lookups import metres_in

# Every family of SMPL has these joints, so that a folder may mix them.
SMPL_BODY_JOINTS = 22


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions(LoadOptions):
    """The options of `mocax.load`, and those for a folder. Creating them checks them.

    `fps`, `up_axis` and `unit` say what the files have: one value, or a function of a clip's name.
    So may `joint_map` and `image_size` be.
    """

    representation: str | None = "6d"
    fps: Any = None
    up_axis: Any = None
    unit: str | float | Callable[[str], str | float | None] | None = None
    target_fps: float | None = None
    target_world_up: str | None = None
    target_unit: str | float | None = None
    target_skeleton: Any = None
    joint_map: Any = None
    find_floor: bool = True
    max_joint_speed: float | None = None
    center_root: bool = False
    file_pattern: str = "*"
    filter_fn: Callable[[str], bool] | None = None
    skip_errors: bool = False
    max_workers: int | None = None

    def __post_init__(self) -> None:
        # Chosen here, because a worker process does not know whether x64 is on.
        vars(self)["dtype"] = default_float() if self.dtype is None else self.dtype
        if self.lr_pairs is not None:
            vars(self)["lr_pairs"] = list(self.lr_pairs)
        # This checks the options of `load`. What a function returns is checked for each clip.
        _ = self._shared_options
        checks: dict[str, Callable[[Any, str], object]] = {
            "target_world_up": parse_axis,
            **dict.fromkeys(("unit", "target_unit"), metres_in),
            **dict.fromkeys(
                ("target_fps", "max_joint_speed"),
                lambda value, name: check_scalar(name, value, POSITIVE),
            ),
            "max_workers": lambda value, name: check_count(name, value),
        }
        for name, check in checks.items():
            if (value := getattr(self, name)) is not None and not callable(value):
                check(value, name)
        if self.unit is not None and self.target_unit is None:
            raise ValueError(
                "unit= says what the files are in; also pass target_unit=, such as 'm'"
            )
        self._check_pooling()

    def for_name(self, name: str) -> LoadOptions:
        """The options of `load`, with what any functions give for this clip."""
        if any(map(callable, (self.fps, self.up_axis, self.image_size))):
            return self._load_options(lambda function: function(name))
        return self._shared_options

    def unit_of(self, name: str) -> str | float | None:
        return self.unit(name) if callable(self.unit) else self.unit

    def joint_map_of(self, name: str) -> Any:
        return self.joint_map(name) if callable(self.joint_map) else self.joint_map

    @functools.cached_property
    def _shared_options(self) -> LoadOptions:
        return self._load_options(lambda function: None)

    def _check_pooling(self) -> None:
        for name in ("joint_map", "max_joint_speed"):
            if self.target_skeleton is None and getattr(self, name) is not None:
                raise ValueError(f"{name}= is for retargeting; also pass target_skeleton=")
        # A robot's skeleton only says whose the CSV files are.
        if self.target_skeleton is not None and self.skeleton is not None and not self.robot:
            raise ValueError(
                "skeleton= says that all files have one rig, and target_skeleton= works out each "
                "file's own; pass just one of them"
            )
        if not (isinstance(self.joint_map, Mapping | None) or callable(self.joint_map)):
            raise TypeError(
                "joint_map must be a dict from source joints to target joints, or a function of a "
                f"clip's name that gives one or None; got {self.joint_map!r}"
            )

    def _load_options(self, evaluate: Callable[[Callable[[str], Any]], Any]) -> LoadOptions:
        per_clip = {"fps": self.fps, "up_axis": self.up_axis, "image_size": self.image_size}
        values = {name: evaluate(value) for name, value in per_clip.items() if callable(value)}
        return LoadOptions.picked_from(vars(self) | values)


class FolderClip(NamedTuple):
    """One clip of a folder, with all that a worker process needs to read it.

    Attributes:
        take: Which of its file's takes it is, if the file has several.
        is_one_of_many: Whether other files are read with the same options.
        keeps_all_joints: Whether an SMPL file keeps its hands and face by default.
    """

    name: str
    stored: StoredClip
    options: ReadOptions
    take: Take | None = None
    is_one_of_many: bool = False
    keeps_all_joints: bool = False

    @property
    def checks_up_axis(self) -> bool:
        """Whether its motion must agree with `up_axis=`. For a single file, that is final."""
        return self.is_one_of_many and isinstance(self.options.up_axis, str)

    def load_options(self) -> LoadOptions:
        file_format = self.stored.file_format
        own = self.options.for_name(self.name)
        loading = own.for_format(file_format)
        if callable(self.options.fps):
            loading = dataclasses.replace(loading, fps=own.fps)
        if self.take:
            fps = loading.fps or (self.take.fps if self.options.target_fps is None else None)
            return dataclasses.replace(loading, take=self.take.number, fps=fps)
        if file_format.has_body_model and not (loading.smpl_joints or self.keeps_all_joints):
            return dataclasses.replace(loading, num_joints=SMPL_BODY_JOINTS)
        return loading

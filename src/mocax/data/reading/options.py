"""How a folder is read."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from mocax.base.arrays import default_float
from mocax.base.checks import POSITIVE, check_count, check_scalar
from mocax.io.formats import format_of
from mocax.io.load import LoadOptions
from mocax.io.recording import Take
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.landmarks import metres_in
from mocax.skeleton.skeleton import Skeleton

# Every family of SMPL has these joints, so that a folder may mix them.
_BODY = 22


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
    center_root: bool = False
    file_pattern: str = "*"
    filter_fn: Callable[[str], bool] | None = None
    skip_errors: bool = False
    max_workers: int | None = None
    _takes: Mapping[str, Take] = dataclasses.field(default_factory=dict, init=False, repr=False)
    _keeps_all_joints: bool = dataclasses.field(default=False, init=False, repr=False)
    _shared_options: LoadOptions = dataclasses.field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        # Chosen here, because a worker process does not know whether x64 is on.
        vars(self)["dtype"] = default_float() if self.dtype is None else self.dtype
        if self.lr_pairs is not None:
            vars(self)["lr_pairs"] = list(self.lr_pairs)
        # What a function returns is checked later, for each clip.
        vars(self)["_shared_options"] = self._load_options(lambda function: None)
        checks: dict[str, Callable[[Any, str], object]] = {
            "target_world_up": parse_axis,
            **dict.fromkeys(("unit", "target_unit"), metres_in),
            "target_fps": lambda value, name: check_scalar(name, value, POSITIVE),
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

    def for_target(self, target: Skeleton) -> Self:
        """What a worker needs to pool a file, which is not the clips that may show the target."""
        options = copy.copy(self)
        vars(options).update(target_skeleton=None, _keeps_all_joints=target.num_joints > _BODY)
        return options

    def with_takes(self, takes: Mapping[str, Take]) -> Self:
        """The options for clips of which some, by name, are one of their file's takes."""
        options = copy.copy(self)
        vars(options)["_takes"] = takes
        return options

    def for_worker(self, name: str) -> Self:
        """The options without the other clips' takes, which would be sent along with every job."""
        return self.with_takes({name: self._takes[name]} if name in self._takes else {})

    def for_clip(self, name: str, path: Path) -> LoadOptions:
        """The options with which to load one clip."""
        loading = self.for_name(name).for_file(path)
        if take := self._takes.get(name):
            fps = loading.fps or (take.fps if self.target_fps is None else None)
            return dataclasses.replace(loading, take=take.number, fps=fps)
        if format_of(path).has_body_model and not (loading.smpl_joints or self._keeps_all_joints):
            return dataclasses.replace(loading, num_joints=_BODY)
        return loading

    def for_name(self, name: str) -> LoadOptions:
        if any(map(callable, (self.fps, self.up_axis, self.image_size))):
            return self._load_options(lambda function: function(name))
        return self._shared_options

    def up_axis_of(self, name: str) -> str | None:
        return self.up_axis(name) if callable(self.up_axis) else self.up_axis

    def unit_of(self, name: str) -> str | float | None:
        return self.unit(name) if callable(self.unit) else self.unit

    def joint_map_of(self, name: str) -> Any:
        return self.joint_map(name) if callable(self.joint_map) else self.joint_map

    def _check_pooling(self) -> None:
        if self.target_skeleton is None and self.joint_map is not None:
            raise ValueError("joint_map= is for retargeting; also pass target_skeleton=")
        if self.target_skeleton is not None and self.skeleton is not None:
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

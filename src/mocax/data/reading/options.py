"""How a folder is read."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mocax.base.arrays import default_float
from mocax.base.checks import POSITIVE, check_count, check_scalar
from mocax.io.load import LoadOptions
from mocax.skeleton.axes import parse_axis
from mocax.skeleton.units import metres_in


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions(LoadOptions):
    """The options of `mocax.load`, and those for a folder. Creating them checks them.

    `fps`, `up_axis` and `unit` say what the files have: one value, or a function of a clip's name.
    """

    representation: str | None = "6d"
    fps: Any = None
    up_axis: Any = None
    unit: str | float | Callable[[str], str | float | None] | None = None
    target_fps: float | None = None
    target_world_up: str | None = None
    target_unit: str | float | None = None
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
        # What a function returns is checked later, for each clip.
        self._load_options(lambda function: None)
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

    def for_clip(self, name: str, path: Path) -> LoadOptions:
        """The options with which to load one clip."""
        return self._load_options(lambda function: function(name)).for_file(path)

    def up_axis_of(self, name: str) -> str | None:
        return self.up_axis(name) if callable(self.up_axis) else self.up_axis

    def unit_of(self, name: str) -> str | float | None:
        return self.unit(name) if callable(self.unit) else self.unit

    def _load_options(self, evaluate: Callable[[Callable[[str], Any]], Any]) -> LoadOptions:
        per_clip = {"fps": self.fps, "up_axis": self.up_axis}
        values = {name: evaluate(value) for name, value in per_clip.items() if callable(value)}
        return LoadOptions.picked_from(vars(self) | values)

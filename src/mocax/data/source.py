"""The clips and labels behind a dataset, wherever they came from."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mocax.motion.arrays import MotionArrays
from mocax.skeleton.skeleton import Skeleton


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Source:
    """Clips of one rig without padding, and one entry a clip in each other sequence.

    A clip's digest changes with its file, and with any option that moves or retimes it. `home`
    is the folder for stored channels, and `extras` gives a clip's other per-frame arrays.
    """

    names: Sequence[str]
    clips: Sequence[MotionArrays]
    lengths: np.ndarray
    skeleton: Skeleton | None
    labels: Mapping[str, Sequence[Any]]
    digests: Sequence[str] = ()
    skipped: Mapping[str, str] = dataclasses.field(default_factory=dict)
    home: Path | None = None
    extras: Callable[[int], dict[str, np.ndarray]] | None = None

    @functools.cached_property
    def indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    @functools.cached_property
    def class_ids(self) -> dict[str, dict[str, int]]:
        """For each label that is text, a number for each of its values, in sorted order."""
        return {
            channel: {text: number for number, text in enumerate(sorted(set(values)))}
            for channel, values in self.labels.items()
            if all(isinstance(value, str) for value in values)
        }

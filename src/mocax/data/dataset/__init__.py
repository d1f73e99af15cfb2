"""`MotionDataset`. Its methods are grouped by job into base classes, one in each module."""

from mocax.data.dataset.opening import MotionDataset

__all__ = ["MotionDataset"]

"""A step handles every stream that a clip carries, or refuses the clip."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from mocax.base.checks import check_choice
from mocax.motion.arrays import MotionArrays
from mocax.motion.validation import STREAMS

F = TypeVar("F", bound=Callable[..., Any])

_UNDECLARED = frozenset({"root_pos", "joint_rot"})
_ALTERNATIVES = {
    "joint_rot": "no rotation can express what it does, "
    "so use a step for rotations such as add_joint_rotation_noise",
    "joint_pos": "use add_joint_position_noise",
    "node_pos": "use add_node_position_noise",
}


def handles_streams(*streams: str) -> Callable[[F], F]:
    """Declare the streams that a custom step leaves correct. It is refused any other."""
    for stream in streams:
        check_choice("each stream in handles_streams", stream, STREAMS)

    def declare(fn: F) -> F:
        fn.handled_streams = frozenset(streams)  # type: ignore[attr-defined]
        return fn

    return declare


def stream_support(fn: Callable[..., Any]) -> frozenset[str]:
    """The streams that `fn` handles: `root_pos` and `joint_rot`, unless it declares others."""
    declared = _declared(fn)
    return _UNDECLARED if declared is None else declared


def step_name(fn: Callable[..., Any]) -> str:
    if isinstance(fn, functools.partial):
        return step_name(fn.func)
    return getattr(fn, "__name__", type(fn).__name__)


def check_streams(fn: Callable[..., Any], clip: MotionArrays, *, is_builtin: bool = False) -> None:
    supported = stream_support(fn)
    unhandled = [name for name in clip.streams if name not in supported]
    if not unhandled:
        return
    names = ", ".join(repr(name) for name in STREAMS if name in supported | {*unhandled})
    fix = f"once it transforms them, decorate it with @handles_streams({names})"
    if is_builtin:
        fix = _ALTERNATIVES.get(unhandled[0], "use another step")
    raise ValueError(
        f"{step_name(fn)} handles {sorted(supported)}, but this clip also carries {unhandled}; "
        f"{fix}, or drop them from the clip"
    )


def _declared(fn: Callable[..., Any]) -> frozenset[str] | None:
    declared = getattr(fn, "handled_streams", None)
    if declared is None and isinstance(fn, functools.partial):
        return _declared(fn.func)
    return declared

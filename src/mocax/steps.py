"""Writing your own steps. docs/custom-steps.md shows how."""

from mocax.augment.primitives import hide, move, positions, retime, step, turn_joints
from mocax.augment.rig_keywords import RigKeywords

__all__ = ["RigKeywords", "hide", "move", "positions", "retime", "step", "turn_joints"]

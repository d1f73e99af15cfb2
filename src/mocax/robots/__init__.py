"""Robots from MuJoCo models: their skeletons, their `qpos` and `qvel`, and their mirrors.

It needs MuJoCo, which `mocax[robots]` installs.
"""

from mocax.robots.bodies import Bodies
from mocax.robots.mirror import SignedPermutation
from mocax.robots.robot import Robot

__all__ = ["Bodies", "Robot", "SignedPermutation"]

"""Robots from MuJoCo models: their skeletons, their `qpos` and `qvel`, and their mirrors.

It needs MuJoCo, which `mocax[robots]` installs.
"""

from pathlib import Path

from mocax.robots.bodies import Bodies
from mocax.robots.mirror import SignedPermutation
from mocax.robots.robot import Robot

# The MJCF file of a plain humanoid, for trying things out.
SAMPLE_HUMANOID = Path(__file__).with_name("humanoid.xml")

__all__ = ["SAMPLE_HUMANOID", "Bodies", "Robot", "SignedPermutation"]

"""Retargeting onto a robot's hinges, and from them."""

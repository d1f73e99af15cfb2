"""Carrying a motion from one rig to another, and from positions to rotations."""

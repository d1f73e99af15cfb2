"""Infer what a file does not say about its rig, from its names, bones and motion.

Everything here runs on the host, in NumPy. `infer.py` is the entry point. It finds the left/right
pairs, then the body parts, limbs and feet, then the up axis, and last the mirror.
"""

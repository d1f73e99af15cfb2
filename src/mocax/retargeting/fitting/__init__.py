"""The parts of `fit_rotations`, which finds joint rotations from positions."""

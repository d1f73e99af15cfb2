"""A whole dataset in one file."""

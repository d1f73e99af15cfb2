"""From a dataset to a training step."""

"""Statistics of model inputs."""

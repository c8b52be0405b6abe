"""Chooses the sizes and values of a model's inputs."""

"""Chooses the sizes and the values of a model's inputs."""

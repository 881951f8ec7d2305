"""Conditional circuits, whose parameters a neural network computes from each row's inputs."""

"""Ops that are no more than a PyTorch function and a function that makes its inputs."""

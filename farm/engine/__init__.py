"""Hands jobs to slots, and makes sure that each job gives one set of rows. Only `worker/` may import torch."""

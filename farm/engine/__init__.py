"""Hands jobs to slots, and sees that each ends in one set of rows. Only `worker/` may import torch."""

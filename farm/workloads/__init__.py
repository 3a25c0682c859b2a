"""Reads users' command lists, logs and pasted text into distinct, counted cases."""

from farm.workloads.reader import read_workload
from farm.workloads.records import Case, InputFile, Rejection, Workload

__all__ = ["Case", "InputFile", "Rejection", "Workload", "read_workload"]

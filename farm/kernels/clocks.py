"""Binds Python's clocks before any plugin is loaded, so a kernel that replaces them cannot change a time."""

from time import perf_counter, process_time, thread_time

__all__ = ["perf_counter", "process_time", "thread_time"]

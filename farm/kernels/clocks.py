"""Python's clocks, bound before any plugin is loaded. A kernel that replaces them changes no time."""

from time import perf_counter, process_time, thread_time

__all__ = ["perf_counter", "process_time", "thread_time"]

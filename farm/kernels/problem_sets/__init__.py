"""Reads KernelBench, FlashInfer Trace and SOL-ExecBench in the form in which they are published."""

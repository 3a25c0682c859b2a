"""KernelBench, FlashInfer Trace and SOL-ExecBench, read as they are published."""

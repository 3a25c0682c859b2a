"""What a machine has: cores, memory and GPUs. Imports neither torch nor Ray."""

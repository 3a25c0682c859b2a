"""What farm keeps in a folder or an object store: formats, and nothing else."""

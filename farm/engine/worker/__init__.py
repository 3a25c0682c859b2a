"""The code that runs on a slot's node. docs/architecture.md has a picture of its processes."""

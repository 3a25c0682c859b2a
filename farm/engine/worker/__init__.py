"""What runs on a slot: a supervisor, and the child process that builds, checks and times cases."""

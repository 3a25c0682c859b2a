"""A backend builds an implementation's function into the kernel that is checked and timed."""

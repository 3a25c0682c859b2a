"""This package measures two sides in pairs of processes, for `ab`, `bisect` and a night with --base."""

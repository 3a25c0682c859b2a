"""`farm ab` and `farm bisect`, which measure two sides in pairs of processes."""

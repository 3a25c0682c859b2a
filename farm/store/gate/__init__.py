"""What the nightly gate keeps: each night's verdicts, and the baseline of its series."""

"""`farm doctor --self-test` shows on every device that farm's checks and timers can be trusted."""

"""Settings, statuses and the typed records that the other layers pass to each other."""

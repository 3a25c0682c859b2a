"""From a signature, a candidate and a target to a kernel: devices, backends and plugins."""

"""Turns a signature, a candidate and a target into a kernel. Devices, backends and plugins are here."""

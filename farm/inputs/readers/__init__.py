"""The input formats: each module here exposes a `READER`, which is a subclass of `Reader`."""

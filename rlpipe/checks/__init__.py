"""Holds all that inspects a plugin or a run: before training, during it, and for `rlpipe plugins`."""

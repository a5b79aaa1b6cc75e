"""Implements `rlpipe tune`."""

"""Trying plugins out: before a run trains, and for `rlpipe plugins check`."""

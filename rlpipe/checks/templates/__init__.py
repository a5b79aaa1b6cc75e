"""Holds what `rlpipe plugins new` copies, a file for each kind."""

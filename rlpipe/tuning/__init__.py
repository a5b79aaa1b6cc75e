"""Chooses the runs of `rlpipe tune`, and writes what a search has found."""

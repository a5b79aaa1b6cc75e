"""Reads and draws results. Nothing here imports torch or runs code from a run folder."""

"""Defines the algorithms, which say how to act and how to learn from the buffer."""

"""Defines the ring that holds every step, its samplers, and the maths on what it holds."""

from rlpipe.buffer import batch as batch

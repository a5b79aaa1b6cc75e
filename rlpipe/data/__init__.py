"""The buffer, its samplers, and the maths on what it holds."""

from rlpipe.data import batch as batch
